"""PGM and PPM files, whose header gives the value of white."""

import re

import numpy as np
import PIL.Image
from PIL.ImageFile import ImageFile

from samepix.core.dtypes import Array
from samepix.errors import InputError
from samepix.io.depth import bits_up_to
from samepix.io.formats.base import TRUNCATED, Feature, PillowHeader, StrictStream

_WHITE = 0xFFFF


class Netpbm(PillowHeader):
    """A PGM or PPM file. 16-bit samples are read here, because Pillow rescales them slowly."""

    def __init__(self, image: ImageFile, file: StrictStream) -> None:
        super().__init__(image, file)
        self._maxval = maxval_of(image)
        self._is_deep = self._maxval > 255 and self.mode in ("I", "RGB")
        if self._is_deep:
            self.mode = "I;16" if self.mode == "I" else self.mode
            self.has_low_bytes, self.bytes_per_pixel = self.mode == "RGB", 32
            if self._maxval < _WHITE:
                self.stated_bits = bits_up_to(self._maxval) or 16

    def features(self) -> dict[Feature, bool]:
        return {Feature.MAXVAL: self._maxval not in (255, _WHITE), Feature.FLOAT: self.mode == "F"}

    def load(self) -> PIL.Image.Image:
        if not self._is_deep:
            return super().load()
        self._samples = self._read_samples()
        if self.stated_bits == 16:  # the maxval is not 2**n - 1
            self._samples = np.rint(self._samples / self._maxval * _WHITE).astype(np.uint16)
        if self.mode == "I;16":
            return PIL.Image.fromarray(self._samples[..., 0])
        return PIL.Image.fromarray((self._samples >> 8).astype(np.uint8))

    def load_low_bytes(self) -> PIL.Image.Image:
        return PIL.Image.fromarray(self._samples.astype(np.uint8))

    def _read_samples(self) -> Array:
        (tile,) = self.image.tile
        count = self.size[0] * self.size[1] * len(self.image.getbands())
        data = self.file.read_at(tile.offset)
        if tile.codec_name == "ppm_plain":
            samples = np.array(re.sub(rb"#[^\r\n]*", b"", data).split()[:count], np.uint32)
        else:
            samples = np.frombuffer(data, ">u2", min(count, len(data) // 2))
        if len(samples) < count:
            raise InputError(TRUNCATED)
        if samples.max() > self._maxval:
            raise InputError(f"it has the value {samples.max()}, over its maxval of {self._maxval}")
        return samples.astype(np.uint16).reshape(*self.size, -1)


def maxval_of(image: PIL.Image.Image) -> int:
    """Return the value that is white in the file. Pillow discards it once the image is loaded."""
    tiles = getattr(image, "tile", None)
    if tiles and tiles[0].codec_name != "raw" and image.mode != "1":
        return int(tiles[0].args[-1])
    return _WHITE if image.mode == "I" else 255

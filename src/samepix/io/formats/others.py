"""Reads the properties of GIF, AVIF, JPEG 2000, BMP and SGI files that Pillow does not report."""

import re

import numpy as np
import PIL.Image
from PIL.ImageFile import ImageFile

from samepix.core.geometry import Orientation
from samepix.io.formats.base import Feature, PillowHeader, StrictStream

_CODESTREAM_START = b"\xff\x4f\xff\x51"
_EXIF_ITEM = re.compile(rb"\0\0\0\0(?=II\*\0|MM\0\*)")  # one whose TIFF header has no prefix
_PRECISION_OFFSET = 42
_MAX_HEADER_BYTES = 1 << 20


class Gif(PillowHeader):
    def features(self) -> dict[Feature, bool]:
        return {
            Feature.PARTIAL_FRAME: self.image.tile[0].extents != (0, 0, *self.image.size),
            Feature.FRAMES: getattr(self.image, "is_animated", False),
        }

    def background(self) -> tuple[int, ...]:
        """Return the colour of the canvas, which Pillow does not show behind transparent pixels."""
        flags, index = self.file.read_at(10, 2)
        has_palette = flags & 0x80 and index < 2 << (flags & 7)
        return tuple(self.file.read_at(13 + 3 * index, 3)) if has_palette else (0, 0, 0)


class Avif(PillowHeader):
    """An AVIF file. Pillow replaces its EXIF orientation with the container's rotation."""

    bytes_per_pixel = 16

    def metadata(self, place: str) -> bytes | Orientation | None:
        if place != "stored exif":
            return super().metadata(place)
        data = self.file.read_at(0)
        item = _EXIF_ITEM.search(data) if "exif" in self.image.info else None
        return data[item.end() :] if item else None

    def features(self) -> dict[Feature, bool]:
        start = self.file.read_at(0, _MAX_HEADER_BYTES)
        flags = int.from_bytes(start.partition(b"av1C")[2][2:3])
        is_deep, is_gray = bool(flags & 0x40), bool(flags & 0x10)
        is_full_range = start.partition(b"colrnclx")[2][6:7] >= b"\x80"
        return {
            Feature.ALPHA: self.has_alpha,
            Feature.DEEP: is_deep and is_gray,
            Feature.LIMITED_GRAY: is_gray and not is_full_range,
        }


class Jpeg2000(PillowHeader):
    bytes_per_pixel = 24

    def __init__(self, image: ImageFile, file: StrictStream) -> None:
        super().__init__(image, file)
        start = file.read_at(0, _MAX_HEADER_BYTES)
        found = start.find(_CODESTREAM_START)
        self._depth = (start[found + _PRECISION_OFFSET] & 0x7F) + 1 if found >= 0 else 8
        color_box = start[: max(found, 0)].partition(b"colr")[2]
        self._is_ycbcr = color_box[:7] == b"\1\0\0\0\0\0\x12"
        if self.mode == "I;16":
            self.stated_bits = self._depth if self._depth < 16 else None
        else:
            self.has_low_bytes = self._depth == 16

    def features(self) -> dict[Feature, bool]:
        is_rounded = self._depth != 8 and self.mode != "I;16"
        return {Feature.YCBCR: self._is_ycbcr, Feature.DEEP: is_rounded}

    def load(self) -> PIL.Image.Image:
        return unscaled(super().load(), self.stated_bits)


class Bmp(PillowHeader):
    def features(self) -> dict[Feature, bool]:
        packing = self.image.tile[0].args
        return {Feature.PACKED_COLOR: packing is not None and packing[0] in ("BGR;15", "BGR;16")}


class Sgi(PillowHeader):
    def __init__(self, image: ImageFile, file: StrictStream) -> None:
        super().__init__(image, file)
        self.has_low_bytes = file.read_at(3, 1) == b"\2"


def unscaled(image: PIL.Image.Image, bits: int | None) -> PIL.Image.Image:
    """Return the stored values of gray that a decoder has shifted to the top of 16 bits."""
    return image if bits is None else PIL.Image.fromarray(np.asarray(image) >> (16 - bits))

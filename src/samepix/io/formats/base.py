"""The base classes of headers, which describe a file before it is decoded."""

import io
from abc import ABC, abstractmethod
from enum import Enum
from typing import IO

import PIL.Image
from PIL.ImageFile import ImageFile

from samepix.core.dtypes import Array
from samepix.core.geometry import UPRIGHT, Orientation, Size
from samepix.core.limits import size_error
from samepix.errors import InputError
from samepix.io.modes import has_transparency

TRUNCATED = "the file is truncated"
# Pillow's decoders that ask for more bytes only while pixels are missing.
_STREAMING_CODECS = ("jpeg", "zip", "raw", "gif", "pcx", "tga_rle", "sun_rle", "packbits", "xbm")


class Feature(Enum):
    """A property of a file on which decoders disagree, worded for an error message."""

    ALPHA = "alpha"
    ASSOCIATED_ALPHA = "associated alpha"
    DEEP = "more than 8 bits"
    DEEP_PLANES = "uncompressed 16-bit planes"
    FLOAT = "float samples"
    FRAMES = "several frames"
    HIDDEN_IMAGE = "a first image that is not part of the animation"
    LAB = "Lab samples"
    LIMITED_GRAY = "limited-range gray"
    MAXVAL = "a maxval other than 255 or 65535"
    MIRRORED_TILES = "tiles and an orientation that reverses their columns"
    PACKED_COLOR = "16 bits per pixel"
    PARTIAL_FRAME = "a frame smaller than its canvas"
    PLANAR_GRAY_ALPHA = "gray and alpha in separate planes"
    SHALLOW_PALETTE = "a palette of 8-bit entries"
    SIGNED = "signed samples"
    SWAPPED = "compressed big-endian samples that are signed or float"
    YCBCR = "YCbCr samples"


class StrictStream(io.BufferedReader):
    """A file that raises at its end, in case a module has told Pillow to pad truncated files."""

    needs_more = False

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if self.needs_more and not data and not self.peek():  # Pillow may ask for 0 bytes there
            raise InputError(TRUNCATED)
        return data

    def read_at(self, offset: int, size: int = -1) -> bytes:
        self.seek(offset)
        return self.read(size)


class Header(ABC):
    """A file's first image, which is not yet decoded.

    Attributes:
        format: Pillow's name for the format.
        mode: Pillow's mode for the pixels.
        size: The size of the image that `load` gives.
        has_alpha: Whether it has alpha or a transparent colour.
        has_low_bytes: Whether `load` gives only the high bytes of 16-bit samples.
        stated_bits: How many of a sample's 16 bits are in use, if the file says so.
        is_inverted: Whether `load` gives 16-bit values in which 0 is white.
        applied: The rotation that `load` applies itself.
        bytes_per_pixel: An estimate of the peak memory of decoding.
    """

    format: str
    mode: str
    size: Size
    has_alpha = False
    has_low_bytes = False
    stated_bits: int | None = None
    is_inverted = False
    applied: Orientation = UPRIGHT
    bytes_per_pixel = 4

    @property
    def layout(self) -> tuple[object, ...]:
        return self.format, self.mode, self.size

    @abstractmethod
    def metadata(self, place: str) -> bytes | Orientation | None:
        """Return the metadata in one of the places where `tools` looks for an orientation."""

    def features(self) -> dict[Feature, bool]:
        """Return whether the file has each of the features that apply to its format."""
        return {}

    @abstractmethod
    def load(self) -> PIL.Image.Image:
        """Decode the pixels."""

    def direct_pixels(self) -> Array | None:
        """Return `load`'s pixels as HWC bytes, if there is a faster way. RGB is padded to four."""
        return None

    def load_low_bytes(self) -> PIL.Image.Image | None:
        """Decode the bytes that `load` drops, if Pillow can provide them."""
        return None


class InMemory(Header):
    """A header that is parsed here, and whose pixels are decoded from all of the file's bytes.

    ``data`` must be exactly the bytes that were parsed, because decoders trust the parsed size.
    """

    data: bytes

    @abstractmethod
    def __init__(self, file: IO[bytes]) -> None: ...


class PillowHeader(Header):
    """A file that Pillow has opened."""

    bytes_per_pixel = 8

    def __init__(self, image: ImageFile, file: StrictStream) -> None:
        self.image, self.file = image, file
        self.format, self.mode = image.format or "", image.mode
        self.size, self.has_alpha = checked_size(image.height, image.width), has_transparency(image)

    def metadata(self, place: str) -> bytes | Orientation | None:
        block = self.image.info.get(place)
        return block if isinstance(block, bytes) else None

    def load(self) -> PIL.Image.Image:
        return self._loaded(self.image)

    def _loaded(self, image: ImageFile) -> PIL.Image.Image:
        self.file.needs_more = bool(image.tile) and image.tile[0][0] in _STREAMING_CODECS
        image.load()
        self.file.needs_more = False
        return image


def checked_size(height: int, width: int) -> Size:
    if error := size_error(height, width):
        raise error
    return height, width


def damaged_header(cause: object) -> InputError:
    return InputError(f"the header is truncated or damaged ({cause})")

"""WebP files. A still image goes straight to the libwebp that Pillow has loaded.

Pillow reads every WebP as an animation, which fills two canvases and copies the pixels three times.
"""

import ctypes
import io
import re
from functools import cache
from typing import IO

import numpy as np
import PIL.Image

from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.core.views import address_of
from samepix.io.formats.base import InMemory, PillowHeader, StrictStream, checked_size
from samepix.io.shortage import retried

_EXTENDED, _IS_ANIMATION = b"VP8X", 0x02
_FIRST_CHUNK, _CHUNK_DATA, _SIZE_BYTES = 12, 20, 18
# A key frame's start code, and then sides that are not zero.
SIMPLE_START = re.compile(
    rb"RIFF....WEBPVP8 .{7}\x9d\x01\x2a(?:(?!\0[\0\x40\x80\xc0])..){2}", re.DOTALL
)


class WebP(PillowHeader):
    """Any WebP file, with the header as Pillow reads it."""

    bytes_per_pixel = 16

    def __init__(self, file: StrictStream) -> None:
        # libwebp allocates the canvases as the file is opened, so the size is checked first.
        height, width = checked_size(*_canvas_size(file.read_at(_FIRST_CHUNK, _SIZE_BYTES)))
        image = retried(lambda: PIL.Image.open(file), height * width * self.bytes_per_pixel)
        super().__init__(image, file)

    def direct_pixels(self) -> Array | None:
        data = self.file.read_at(0)
        is_animation = (
            data.startswith(_EXTENDED, _FIRST_CHUNK) and data[_CHUNK_DATA] & _IS_ANIMATION
        )
        return None if is_animation else _decode_still(data, self.size)


class SimpleWebP(InMemory):
    """A lossy file without alpha or metadata, as most are. Pillow need not open it."""

    format, mode = "WEBP", "RGB"
    bytes_per_pixel = 8

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(_FIRST_CHUNK)
        self.size = checked_size(*_canvas_size(file.read(_SIZE_BYTES)))

    def metadata(self, place: str) -> None:
        return None

    def direct_pixels(self) -> Array | None:
        # Pillow is stricter than the decoder about a container that has more than this one chunk.
        chunk_bytes = int.from_bytes(self.data[_CHUNK_DATA - 4 : _CHUNK_DATA], "little")
        is_only_chunk = _declared_bytes(self.data) == _CHUNK_DATA + chunk_bytes + chunk_bytes % 2
        return _decode_still(self.data, self.size) if is_only_chunk else None

    def load(self) -> PIL.Image.Image:
        return WebP(StrictStream(io.BytesIO(self.data))).load()


def _declared_bytes(data: bytes) -> int:
    return int.from_bytes(data[4:8], "little") + 8


def _decode_still(data: bytes, size: Size) -> Array | None:
    """Return RGBA pixels, or None if Pillow must decode the file or say what is wrong with it."""
    if (library := _libwebp()) is None:
        return None
    height, width, nbytes = ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t(len(data))
    is_valid = library.WebPGetInfo(data, nbytes, ctypes.byref(width), ctypes.byref(height))
    if not is_valid or (height.value, width.value) != size or len(data) < _declared_bytes(data):
        return None
    pixels = np.empty((*size, 4), np.uint8)
    target = ctypes.c_void_p(address_of(pixels)), ctypes.c_size_t(pixels.nbytes)
    return pixels if library.WebPDecodeRGBAInto(data, nbytes, *target, pixels.strides[0]) else None


@cache
def _libwebp() -> ctypes.CDLL | None:
    """Return libwebp's public functions, unless Pillow's build hides them, as on Windows."""
    try:
        from PIL import _webp

        library = ctypes.CDLL(_webp.__file__)
        library.WebPDecodeRGBAInto.restype = ctypes.c_void_p
        library.WebPGetInfo.restype = ctypes.c_int
    except (ImportError, OSError, AttributeError):
        return None
    return library


def _canvas_size(chunk: bytes) -> tuple[int, int]:
    fields = int.from_bytes(chunk[8:], "little")
    if chunk.startswith(_EXTENDED):
        return (fields >> 56 & 0xFFFFFF) + 1, (fields >> 32 & 0xFFFFFF) + 1
    if chunk.startswith(b"VP8L"):
        return (fields >> 22 & 0x3FFF) + 1, (fields >> 8 & 0x3FFF) + 1
    return fields >> 64 & 0x3FFF, fields >> 48 & 0x3FFF

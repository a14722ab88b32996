"""PNG files, whose chunks are parsed here.

Pillow's reader is bypassed: it inflates every profile and text, and fails if one is corrupt.
"""

import struct
import zlib
from contextlib import suppress
from typing import IO

import numpy as np
import PIL.Image

from samepix.core.dtypes import Array
from samepix.errors import InputError
from samepix.io.formats.base import TRUNCATED, Feature, InMemory, checked_size, damaged_header
from samepix.io.modes import ALPHA_MODES
from samepix.kernels.cpu import png_filters
from samepix.kernels.lang.isa import chosen_isa

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GRAY, _RGB, _PALETTE, _GRAY_ALPHA, _RGBA = 0, 2, 3, 4, 6
# Pillow's mode and raw mode for each colour type and depth.
_MODES = {
    (_GRAY, 1): ("1", "1"),
    (_GRAY, 2): ("L", "L;2"),
    (_GRAY, 4): ("L", "L;4"),
    (_GRAY, 8): ("L", "L"),
    (_GRAY, 16): ("I;16", "I;16B"),
    (_RGB, 8): ("RGB", "RGB"),
    (_RGB, 16): ("RGB", "RGB;16B"),
    **{(_PALETTE, depth): ("P", f"P;{depth}") for depth in (1, 2, 4)},
    (_PALETTE, 8): ("P", "P"),
    (_GRAY_ALPHA, 8): ("LA", "LA"),
    (_GRAY_ALPHA, 16): ("RGBA", "LA;16B"),
    (_RGBA, 8): ("RGBA", "RGBA"),
    (_RGBA, 16): ("RGBA", "RGBA;16B"),
}
_DIRECT_PACKINGS = ("L", "RGB", "RGBA")
_CHUNK_START = struct.Struct(">I4s")
_CRC_BYTES = 4
_MAX_KEYWORD_BYTES = 80
_MAX_METADATA_BYTES = 1 << 24  # bounds what a corrupt length or a zip bomb can allocate
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
# ImageMagick writes EXIF as hexadecimal text.
_KEYWORDS = {b"Raw profile type exif": "exif text", b"XML:com.adobe.xmp": "xmp"}


class Png(InMemory):
    format = "PNG"

    def __init__(self, file: IO[bytes]) -> None:
        self._pixel_spans: list[tuple[int, int]] = []
        self._early: dict[bytes, bytes] = {}  # the chunks before the pixels that affect them
        self._metadata: dict[str, tuple[bytes, bytes]] = {}
        self._is_truncated = True
        self._read_chunks(file)
        if len(self._early.get(b"IHDR", b"")) < 13 or not self._pixel_spans:
            raise damaged_header("it ends before the pixels")
        fields = struct.unpack_from(">IIBBxB?", self._early[b"IHDR"])
        width, height, self._depth, self._color_type, filtering, self._is_interlaced = fields
        if not width or not height or filtering or (self._color_type, self._depth) not in _MODES:
            raise damaged_header("its size or pixel type is invalid")
        if self._color_type == _PALETTE and b"PLTE" not in self._early:
            raise damaged_header("it has no palette")
        self.size = checked_size(height, width)
        self.mode, self._packing = _MODES[self._color_type, self._depth]
        self.key = self._transparency()
        self.has_alpha = self.mode in ALPHA_MODES or self.key is not None
        self.has_low_bytes = self._depth == 16 and self._color_type != _GRAY
        # Its compressed bytes are held too, and other modes are converted.
        self.bytes_per_pixel = 32 if self.has_low_bytes else 4 if self.mode == "L" else 8

    def _read_chunks(self, file: IO[bytes]) -> None:
        position = len(SIGNATURE)
        while True:
            file.seek(position)
            if len(head := file.read(_CHUNK_START.size)) < _CHUNK_START.size:
                return
            length, kind = _CHUNK_START.unpack(head)
            start = position + _CHUNK_START.size
            position = start + length + _CRC_BYTES
            self._is_truncated = kind == b"IDAT"
            if kind == b"IDAT":
                self._pixel_spans.append((start, start + length))
            elif kind == b"IEND" or not kind.isalpha():
                return
            elif kind in (b"IHDR", b"PLTE", b"tRNS") and not self._pixel_spans:
                if (body := _body(file, kind, length)) is None:
                    raise damaged_header(f"the checksum of {kind.decode()} is wrong")
                self._early[kind] = body
            elif kind in (b"acTL", b"fcTL") and not self._pixel_spans:
                self._early[kind] = b""
            elif place := self._place_of(file, kind):
                file.seek(start)
                if body := _body(file, kind, length):
                    self._metadata[place] = kind, body

    def _place_of(self, file: IO[bytes], kind: bytes) -> str | None:
        if kind == b"eXIf":
            return "late exif" if self._pixel_spans else "exif"
        if kind in _TEXT_CHUNKS:
            return _KEYWORDS.get(file.read(_MAX_KEYWORD_BYTES).partition(b"\0")[0])
        return None

    def _transparency(self) -> bytes | int | tuple[int, ...] | None:
        """Return the palette's alpha values, or the colour or index that is transparent."""
        table = self._early.get(b"tRNS")
        if table is None or self.mode in ALPHA_MODES:
            return None
        if self._color_type == _PALETTE:
            is_one_index = table[:256].strip(b"\xff") == b"\0"
            return table.index(0) if is_one_index else table[:256]
        if len(table) < (6 if self._color_type == _RGB else 2):
            raise damaged_header("its transparent colour is incomplete")
        if self._color_type == _RGB:
            return struct.unpack_from(">3H", table)
        level, white = int.from_bytes(table[:2]), (1 << self._depth) - 1
        return level if self._depth >= 8 else (level & white) * 255 // white

    def metadata(self, place: str) -> bytes | None:
        if place not in self._metadata:
            return None
        kind, body = self._metadata[place]
        if kind == b"eXIf":
            return body
        with suppress(
            ValueError, IndexError, zlib.error
        ):  # corrupt text does not affect the pixels
            text = _text(kind, body)
            return text if place == "xmp" else bytes.fromhex(text.split(b"\n", 3)[3].decode())
        return None

    def features(self) -> dict[Feature, bool]:
        return {Feature.HIDDEN_IMAGE: b"acTL" in self._early and b"fcTL" not in self._early}

    def load(self) -> PIL.Image.Image:
        image = self._decoded(self._packing)
        if self._color_type == _PALETTE:
            palette = self._early[b"PLTE"]
            image.putpalette(palette[: min(len(palette) // 3, 256) * 3])
        if self.key is not None:
            image.info["transparency"] = self.key
        return image

    def load_low_bytes(self) -> PIL.Image.Image:
        if self._color_type != _GRAY_ALPHA:
            return self._decoded(self._packing.replace("16B", "16L"))
        # Pillow has no raw mode for these, but a pixel's four bytes can be read as RGBA.
        return PIL.Image.fromarray(np.asarray(self._decoded("RGBA")).take([1, 1, 1, 3], axis=-1))

    def direct_pixels(self) -> Array | None:
        """Inflate with zlib, and undo the filters in a kernel. Any damage is left to Pillow."""
        if self._packing not in _DIRECT_PACKINGS or self._is_interlaced or self.key is not None:
            return None
        (height, width), channels = self.size, len(self._packing)
        row_bytes = 1 + width * channels
        try:
            rows = zlib.decompressobj().decompress(self._compressed(), height * row_bytes)
        except zlib.error:
            return None
        if len(rows) < height * row_bytes or max(rows[::row_bytes]) >= png_filters.FILTER_COUNT:
            return None
        pixels = np.empty((1 + height, width, png_filters.pixel_bytes(channels)), np.uint8)
        pixels[0] = 0
        png_filters.unfilter(channels, chosen_isa())(rows, pixels.ctypes.data, height, width)
        return pixels[1:]

    def _compressed(self) -> bytes:
        view = memoryview(self.data)
        return b"".join([view[start:end] for start, end in self._pixel_spans])

    def _decoded(self, packing: str) -> PIL.Image.Image:
        stream, (height, width) = self._compressed(), self.size
        image = PIL.Image.new(self.mode, (width, height), None)
        # Pillow leaves the rest black if the stream ends between rows, so the last one is marked.
        last_row = (height - 2) | 1 if self._is_interlaced and height > 1 else height - 1
        place = min(1, width - 1), last_row
        for mark in (0xA5, 0):  # the real pixel may equal one of the marks
            image.putpixel(place, mark)
            marked = image.getpixel(place)
            try:
                image.frombytes(stream, "zip", packing, self._is_interlaced)
            except ValueError as error:
                if self._is_truncated:
                    break
                raise ValueError("its PNG data is damaged") from error
            if image.getpixel(place) != marked:
                return image
        raise InputError(TRUNCATED)


def _body(file: IO[bytes], kind: bytes, length: int) -> bytes | None:
    """Read a chunk's contents, or return None if they do not match its checksum."""
    if length > _MAX_METADATA_BYTES:
        return None
    body = file.read(length)
    return body if zlib.crc32(kind + body).to_bytes(_CRC_BYTES) == file.read(_CRC_BYTES) else None


def _text(kind: bytes, body: bytes) -> bytes:
    _, text = body.split(b"\0", 1)
    is_compressed = kind == b"zTXt" or (kind == b"iTXt" and text[0] != 0)
    if kind == b"zTXt":
        text = text[1:]
    elif kind == b"iTXt":
        _language, _keyword, text = text[2:].split(b"\0", 2)
    return zlib.decompressobj().decompress(text, _MAX_METADATA_BYTES) if is_compressed else text

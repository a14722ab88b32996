"""JPEG headers, and decoding by Pillow for the files that samepix's own decoder does not take.

Pillow's reader is bypassed, because it spends a tenth of a small photo's time on unneeded metadata.
"""

import os
import re
from contextlib import suppress
from itertools import islice
from typing import IO

import numpy as np
import PIL.Image

from samepix.core.dtypes import Array
from samepix.errors import InputError
from samepix.io.exif import EXIF_PREFIX
from samepix.io.formats.base import TRUNCATED, InMemory, checked_size, damaged_header
from samepix.io.formats.jpeg_scans import (
    END,
    MAX_SCANS,
    START_OF_SCAN,
    check_scans,
    has_every_coefficient,
    scans_in,
)
from samepix.io.formats.jpeg_tables import TABLE_MARKERS, NeedsPillow, baseline_scan
from samepix.kernels.jpeg.decoder import BaselineScan

SIGNATURE = b"\xff\xd8\xff"
_FIRST_MARKER, _FIRST_RESTART, _APP1 = 0xC0, 0xD0, 0xE1
_END_MARKER = bytes([0xFF, END])
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL_MARKERS, _PROGRESSIVE_MARKERS = (0xC0, 0xC1), (0xC2, 0xC6, 0xCA, 0xCE)
_PROGRESSIVE_HUFFMAN = 0xC2
_UPSAMPLING_ROWS = 2  # below a pixel, whose chroma it depends on
_SKIPPED_MARKERS = frozenset([*range(0xE2, 0xEE), 0xEF, 0xFE])  # application data and comments
_MAX_TABLE_BYTES = 16 << 10  # real files have under 2 kB
_WITHOUT_LENGTH = range(0xD0, 0xDA)
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_BLOCK_SIDE, _MAX_SIDE, _EMPTY_BLOCK_LEVEL = 8, 65500, 128
_PADDING = bytes(64)
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
# For each mode, the mode in which Pillow can decode into our memory, and the decoder's raw mode.
_PACKINGS = {"L": ("L", "L"), "RGB": ("RGBX", "RGBX"), "CMYK": ("CMYK", "CMYK;I")}
# Data to append to a scan: all ones (a byte 255 is followed by 0), and three mixed patterns.
_FILLERS = (
    b"\xff\0" * 32,
    bytes(range(0xD3, 0xF3)) * 2,
    bytes(range(0x9B, 0xDB)),
    bytes(range(0x6D, 0x2D, -1)),
)


class Jpeg(InMemory):
    format = "JPEG"

    def __init__(self, file: IO[bytes], start: int = 0) -> None:
        """Read the segments before the first scan. Like libjpeg, skip stray bytes between them."""
        self._frame, self._frame_marker, self._is_regular = b"", 0, True
        self._app1: list[bytes] = []
        self._tables: list[tuple[int, bytes]] = []
        table_bytes = 0
        file.seek(start + 2)
        while len(head := file.read(4)) == 4:
            lead, marker, high, low = head
            length = (high << 8 | low) - 2
            if length < 0:
                length, self._is_regular = 0, False
            if lead != 0xFF or marker in (0, 0xFF):
                self._is_regular &= lead == marker == 0xFF  # fill bytes are allowed
                file.seek(-3, os.SEEK_CUR)
            elif marker in TABLE_MARKERS and table_bytes < _MAX_TABLE_BYTES:
                self._tables.append((marker, file.read(length)))
                table_bytes += len(head) + length
            elif marker == START_OF_SCAN:
                self._scan_header, self.scan_start = file.read(length or 1), file.tell()
                self._describe(self._frame, int.from_bytes(self._scan_header[:1]))
                return
            elif marker in _FRAME_MARKERS:
                self._is_regular &= not self._frame_marker
                self._height_at = file.tell() + 1
                self._frame, self._frame_marker = file.read(length), marker
            elif marker == _APP1:
                self._app1.append(file.read(length))
            elif marker < _FIRST_MARKER:
                raise damaged_header(f"{marker:#04x} is not a JPEG marker")
            else:
                self._is_regular &= marker in _SKIPPED_MARKERS
                file.seek(-2 if marker in _WITHOUT_LENGTH else length, os.SEEK_CUR)
        raise damaged_header("it ends before the pixels")

    def _describe(self, frame: bytes, components_in_scan: int) -> None:
        height, width = int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
        if len(frame) < 6 or not height or not width:
            raise damaged_header("it gives no size")
        bits, components = frame[0], frame[5]
        if bits != 8 or components not in _MODES:
            raise InputError(
                f"it is a JPEG with {components} components of {bits} bits, "
                "and Pillow decodes only 1, 3 or 4 components of 8 bits"
            )
        self.size, self.mode = checked_size(height, width), _MODES[components]
        self._components, self._sampling = components, frame[7::3]
        self._is_progressive = self._frame_marker in _PROGRESSIVE_MARKERS
        self.has_several_scans = self._is_progressive or components_in_scan < components
        if self.has_several_scans:  # libjpeg then keeps every coefficient, in two bytes
            self.bytes_per_pixel += 2 * components

    def baseline_scan(self, luma_only: bool) -> BaselineScan:
        """Return what samepix's own decoder needs to know, or raise `NeedsPillow`."""
        if self._frame_marker not in _SEQUENTIAL_MARKERS:
            raise NeedsPillow("progressive" if self._is_progressive else "not baseline")
        if not self._is_regular:
            raise NeedsPillow("an irregular header")
        return baseline_scan(self._frame, tuple(self._tables), self._scan_header, luma_only)

    def metadata(self, place: str) -> bytes | None:
        if not self._app1:
            return None
        if place == "xmp":
            return next((each for each in self._app1[::-1] if each.startswith(_XMP_PREFIX)), None)
        segments = {"exif": self._app1, "first exif": self._app1[:1]}.get(place, ())
        blocks = [each[len(EXIF_PREFIX) :] for each in segments if each.startswith(EXIF_PREFIX)]
        return b"".join(blocks)

    def load(self) -> PIL.Image.Image:
        return _pillow_view(self.pixels(self.mode), self.mode)

    def pixels(self, mode: str, bottom: int | None = None) -> Array:
        """Decode to the file's own mode, with RGB padded to four bytes, or to ``L`` for luma.

        The rows from ``bottom`` on may be undefined.
        """
        if bottom is not None and self._can_stop_at(bottom + _UPSAMPLING_ROWS):
            with suppress(ValueError):
                return self._decoded(self.data, mode, bottom + _UPSAMPLING_ROWS)
        if self.has_several_scans:
            check_scans(self.data)
        # An unfinished download may be padded with zeros, which libjpeg would decode as pixels.
        if not self.data.endswith(_PADDING) or any(scan.is_closed for scan in scans_in(self.data)):
            with suppress(ValueError):
                return self._decoded(self.data, mode)
        try:
            return self._decoded_without_end(mode)
        except InputError:
            raise
        except ValueError as error:
            raise ValueError("its JPEG data is damaged or of a rare kind") from error

    def _can_stop_at(self, height: int) -> bool:
        """Return whether stating a lower height changes no pixel above it.

        libjpeg then skips the rest of each scan. In an incomplete file it smooths across blocks.
        """
        if self._frame_marker != _PROGRESSIVE_HUFFMAN or height >= self.size[0]:
            return False
        scans = list(islice(scans_in(self.data), MAX_SCANS))
        is_closed = bool(scans) and scans[-1].is_closed
        return is_closed and has_every_coefficient(scans, self._components, True)

    def _decoded(self, data: bytes, mode: str, height: int | None = None) -> Array:
        """Decode with libjpeg. If ``height`` is given, it replaces the height in the header.

        Rows between that and the file's own height are undefined.
        """
        if height is not None:
            data = data[: self._height_at] + height.to_bytes(2) + data[self._height_at + 2 :]
        # Decode into our own memory, since Pillow cannot export a large image without a copy.
        shape = max(height or 0, self.size[0]), self.size[1], 1 if mode == "L" else 4
        pixels = np.empty(shape, np.uint8)
        image = _pillow_view(pixels[:height], mode)
        image.frombytes(data, "jpeg", _PACKINGS[mode][1], "")
        if not image.readonly:  # it has moved to memory of its own
            pixels[:height] = np.atleast_3d(np.asarray(image))
        return pixels

    def _decoded_without_end(self, mode: str) -> Array:
        """Decode a file that lacks its end marker, provided that nothing else is missing.

        libjpeg reads ahead, so it needs a marker after the last pixel. Given one, it invents
        whatever is missing, and Pillow hides its warning.
        """
        scans = list(scans_in(self.data))
        if scans and scans[-1].is_closed:
            raise ValueError("the end marker is there")
        if not has_every_coefficient(scans, self._components, self._is_progressive):
            raise InputError(TRUNCATED)
        data, start = self.data[: scans[-1].end].rstrip(b"\xff"), scans[-1].start
        # Zeros that encode a flat area end just where the image does, and padding goes on.
        if data.endswith(_PADDING) and self._is_whole(data[:-1], start):
            data = data.rstrip(b"\0")
            data += b"\0" if data.endswith(b"\xff") else b""
        if not self._is_whole(data, start):
            raise InputError(TRUNCATED)
        return self._decoded(data + _END_MARKER, mode)

    def _is_whole(self, data: bytes, start: int) -> bool:
        """Return whether the last scan, from ``start`` to the end, covers every block."""
        verdict = self._fills_added_block(data, start)
        if verdict is not None:
            return verdict
        # It is whole if no appended data changes a pixel. If it ends at a restart, libjpeg skips
        # everything before the marker that it expects.
        pixels = self._decoded(data + _END_MARKER, self.mode)
        restart = bytes([0xFF, _FIRST_RESTART + len(_RESTART.findall(data, start)) % 8])
        continued = (data + filler + restart + filler + _END_MARKER for filler in _FILLERS)
        return all(np.array_equal(pixels, self._decoded(each, self.mode)) for each in continued)

    def _fills_added_block(self, data: bytes, start: int) -> bool | None:
        """Return whether the data suffices for every block, or None if this test cannot tell.

        libjpeg finishes the block in which the data runs out with zero bits, and leaves all later
        ones empty. So a block that is added below the image is empty if an earlier one lacked data.
        """
        tallest = max(factors & 0x0F for factors in self._sampling) if self._components > 1 else 1
        rows = self.size[0] + -self.size[0] % (_BLOCK_SIDE * tallest)
        if self.has_several_scans or rows + _BLOCK_SIDE > _MAX_SIDE:
            return None

        def block_at(top: int, data: bytes) -> Array:
            # Luma and black are not subsampled, so they do not spread to the next block.
            mode = "CMYK" if self.mode == "CMYK" else "L"
            pixels = self._decoded(data + _END_MARKER, mode, top + _BLOCK_SIDE)
            block = pixels[top : top + _BLOCK_SIDE, :_BLOCK_SIDE, -1]
            return ~block if mode == "CMYK" else block

        if (block_at(rows, data) != _EMPTY_BLOCK_LEVEL).any():
            return True
        # Under some Huffman tables zero bits make a flat block, which may look empty.
        return None if np.ptp(block_at(0, data[:start])) == 0 else False


def _pillow_view(pixels: Array, mode: str) -> PIL.Image.Image:
    (mode, _), (height, width, _) = _PACKINGS[mode], pixels.shape
    return PIL.Image.frombuffer(mode, (width, height), pixels, "raw", mode, 0, 1)

"""JPEG files, straight to Pillow's decoder.

Its own reader spends a tenth of a small photo's time on tables and metadata that we do not need.
"""

import os
from typing import IO, NamedTuple

import numpy as np
import PIL.Image

from samepix.errors import InputError
from samepix.form import Form, Provenance
from samepix.geometry import Orientation
from samepix.io.exif import EXIF_PREFIX
from samepix.io.modes import as_planes, planes_of
from samepix.memory import host_view
from samepix.planes import Planes

SIGNATURE = b"\xff\xd8\xff"
_FIRST_MARKER, _START_OF_SCAN, _APP1 = 0xC0, 0xDA, 0xE1
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_WITHOUT_LENGTH = range(0xD0, 0xDA)
# Pillow's mode for each number of components, and its name for the decoder's bytes.
_MODES = {1: ("L", "L"), 3: ("RGBX", "RGBX"), 4: ("CMYK", "CMYK;I")}


class Header(NamedTuple):
    height: int
    width: int
    components: int

    def form(self, turn: Orientation) -> Form:
        channels, format, axes = (1, "gray", "HW") if self.components == 1 else (3, "rgb", "HWC")
        form = Form(self.height, self.width, channels, "uint8", format, axes)
        return form._replace(orientation=turn, provenance=Provenance("file"))


def read_header(file: IO[bytes]) -> tuple[Header, bytes]:
    """The header and the EXIF block. Stray bytes between segments are skipped, as libjpeg does."""
    frame = b""
    exif: list[bytes] = []
    file.seek(2)
    while len(start := file.read(4)) == 4:
        lead, marker, high, low = start
        length = max((high << 8 | low) - 2, 0)
        if lead != 0xFF or marker in (0, 0xFF):
            file.seek(-3, os.SEEK_CUR)
        elif marker == _START_OF_SCAN:
            return _header_of(frame), b"".join(exif)
        elif marker in _FRAME_MARKERS:
            frame = file.read(length)
        elif marker == _APP1:
            if (segment := file.read(length)).startswith(EXIF_PREFIX):
                exif.append(segment[len(EXIF_PREFIX) :])
        elif marker < _FIRST_MARKER:
            raise _damaged(f"{marker:#04x} is no JPEG marker")
        else:
            file.seek(-2 if marker in _WITHOUT_LENGTH else length, os.SEEK_CUR)
    raise _damaged("it ends before the pixels")


def _header_of(frame: bytes) -> Header:
    height, width = int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
    if len(frame) < 6 or not height or not width:
        raise _damaged("it gives no size")
    bits, components = frame[0], frame[5]
    if bits != 8 or components not in _MODES:
        raise InputError(
            f"it is a JPEG with {components} components of {bits} bits, "
            "and Pillow decodes only 1, 3 or 4 components of 8 bits"
        )
    return Header(height, width, components)


def _damaged(cause: str) -> InputError:
    return InputError(f"the header is truncated or damaged ({cause})")


def decode(data: bytes, header: Header, form: Form) -> Planes:
    """``header`` must be that of these very bytes: the decoder trusts the size that it is given."""
    mode, packing = _MODES[header.components]
    pixels = np.empty((header.height, header.width, len(mode)), np.uint8)
    # Over our own memory, since Pillow cannot export a large image of its own without a copy.
    image = PIL.Image.frombuffer(mode, (header.width, header.height), pixels, "raw", mode, 0, 1)
    try:
        image.frombytes(data, "jpeg", packing, "")
    except ValueError as error:
        if "not enough" in str(error):
            raise InputError("the file is truncated") from None
        raise InputError("cannot be decoded: its JPEG data is damaged or of a rare kind") from error
    # An image that is no longer read-only has moved to memory of its own.
    if mode == "CMYK" or not image.readonly:
        return planes_of(image, form)
    return as_planes(host_view(pixels, "uint8"), form)

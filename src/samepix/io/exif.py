"""Reads the orientation from an EXIF block or an XMP packet."""

import re
import struct
from contextlib import suppress

from samepix.core.geometry import UPRIGHT, Orientation

_ORIENTATIONS = {
    2: Orientation(flip_x=True),
    3: Orientation(flip_y=True, flip_x=True),
    4: Orientation(flip_y=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, flip_x=True),
    7: Orientation(transpose=True, flip_y=True, flip_x=True),
    8: Orientation(transpose=True, flip_y=True),
}
EXIF_PREFIX = b"Exif\0\0"
_ORIENTATION_TAG = 0x0112
_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
_INTEGER_TYPES = {3: "H", 4: "I", 8: "h", 9: "i"}  # from TIFF's type codes to `struct`'s
_ENTRY_BYTES = 12
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')


def orientation_for_tag(tag: object) -> Orientation:
    """Return the orientation for a value of the EXIF tag. An invalid value means upright."""
    return _ORIENTATIONS.get(tag, UPRIGHT) if isinstance(tag, int) else UPRIGHT


def orientation_in(block: bytes, naively: bool = False) -> Orientation | None:
    """Return the orientation in the first directory of an EXIF block, if it has a readable one.

    With ``naively``, read it as OpenCV and torchvision do: allow no prefix, and assume 16 bits.
    """
    if not naively:
        block = block.removeprefix(EXIF_PREFIX).removeprefix(EXIF_PREFIX)  # some writers double it
    order = _BYTE_ORDERS.get(block[:2])
    if order is None:
        return None
    with suppress(struct.error):
        (directory,) = struct.unpack_from(order + "I", block, 4)
        (entries,) = struct.unpack_from(order + "H", block, directory)
        for place in range(directory + 2, directory + 2 + entries * _ENTRY_BYTES, _ENTRY_BYTES):
            tag, kind, count, value = struct.unpack_from(order + "HHI4s", block, place)
            if tag == _ORIENTATION_TAG and naively:
                return orientation_for_tag(struct.unpack_from(order + "H", value)[0])
            if tag == _ORIENTATION_TAG and kind in _INTEGER_TYPES and count:
                number = struct.Struct(order + _INTEGER_TYPES[kind])
                if count * number.size > len(value):  # then the entry holds their offset
                    value = block[struct.unpack(order + "I", value)[0] :]
                return orientation_for_tag(number.unpack_from(value)[0])
    return None


def orientation_in_xmp(packet: bytes) -> Orientation | None:
    """Return the orientation that Pillow's ``exif_transpose`` finds in an XMP packet."""
    match = _XMP_ORIENTATION.search(packet)
    return orientation_for_tag(int(match[1])) if match else None

"""Which way up a file says that its image is."""

import struct
from contextlib import suppress
from typing import IO

import PIL.Image

from samepix.geometry import UPRIGHT, Orientation

_TURNS = {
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
_INTEGER_TYPES = {3: "H", 4: "I", 8: "h", 9: "i"}  # TIFF's numbers for them, and `struct`'s letters
_ENTRY_BYTES = 12
_PNG_SIGNATURE_BYTES = 8
_PNG_CRC_BYTES = 4
_MOST_EXIF_BYTES = 1 << 24  # a damaged length must not become an allocation
_PNG_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_RAW_PROFILE = "Raw profile type exif"  # ImageMagick's way: EXIF as hexadecimal text


def turn_of(tag: object) -> Orientation:
    """What the value of an orientation tag asks for. An invalid one asks for nothing."""
    return _TURNS.get(tag, UPRIGHT) if isinstance(tag, int) else UPRIGHT


def orientation_of(image: PIL.Image.Image, file: IO[bytes]) -> Orientation:
    """The EXIF orientation of an image just opened from ``file``."""
    try:
        block = image.info.get("exif") or (_png_exif(image, file) if image.format == "PNG" else b"")
        return orientation_in(block)
    except Exception:
        # Damaged chunks raise errors of many types, and say nothing about the pixels.
        return UPRIGHT


def orientation_in(block: bytes) -> Orientation:
    """The orientation in the first directory of an EXIF block. Damage there counts as upright."""
    block = block.removeprefix(EXIF_PREFIX).removeprefix(EXIF_PREFIX)  # some writers double it
    order = _BYTE_ORDERS.get(block[:2])
    if order is None:
        return UPRIGHT
    with suppress(struct.error):
        (directory,) = struct.unpack_from(order + "I", block, 4)
        (entries,) = struct.unpack_from(order + "H", block, directory)
        for place in range(directory + 2, directory + 2 + entries * _ENTRY_BYTES, _ENTRY_BYTES):
            tag, kind, count, value = struct.unpack_from(order + "HHI4s", block, place)
            if tag == _ORIENTATION_TAG and kind in _INTEGER_TYPES and count:
                number = struct.Struct(order + _INTEGER_TYPES[kind])
                if count * number.size > len(value):  # then the entry holds their offset
                    value = block[struct.unpack(order + "I", value)[0] :]
                return turn_of(number.unpack_from(value)[0])
    return UPRIGHT


def _png_exif(image: PIL.Image.Image, file: IO[bytes]) -> bytes:
    """Step over the chunks to find EXIF after the pixels; Pillow would decode them to get there."""
    position = _PNG_SIGNATURE_BYTES
    while _RAW_PROFILE not in image.info:
        file.seek(position)
        length, kind = struct.unpack(">I4s", file.read(8))
        position = file.tell() + length + _PNG_CRC_BYTES
        if kind == b"IEND":
            return b""
        if kind == b"eXIf":
            return file.read(min(length, _MOST_EXIF_BYTES))
        if kind in _PNG_TEXT_CHUNKS and file.read(len(_RAW_PROFILE)) == _RAW_PROFILE.encode():
            image.load()  # rare enough to leave the three encodings of text to Pillow
            break
    _, _, _, digits = image.info[_RAW_PROFILE].split("\n", 3)
    return bytes.fromhex(digits)

"""Describes the containers that are a chain of records, each of which states its own length."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

Read = Callable[[int, int], bytes]  # takes a position and a count


class Chain(NamedTuple):
    """A file's records.

    Attributes:
        length: Returns the length of the record at a position, or 0 if there is no valid one.
        start: The first record's position, or None for that of the first video packet.
        end: Where the header says that the records end.
        has_filler: Whether an intact file may have other bytes between its records.
        can_resume: Whether each packet's position is that of a record.
    """

    length: Callable[[int], int]
    start: int | None = None
    end: int | None = None
    has_filler: bool = False
    can_resume: bool = True


def _little(data: bytes) -> int:
    return int.from_bytes(data, "little")


_ASF_HEADER = bytes.fromhex("3026B2758E66CF11A6D900AA0062CE6C")
_ASF_FILE_PROPERTIES = bytes.fromhex("A1DCAB8C47A9CF118EE400C00C205365")
_ASF_DATA_HEADER_BYTES, _ASF_MAX_BYTES = 50, 1 << 20


def _asf(read: Read) -> Chain | None:
    data_object = _little(read(16, 8))
    header = read(0, min(data_object, _ASF_MAX_BYTES))
    properties = header.partition(_ASF_FILE_PROPERTIES)[2]
    smallest, size = _little(properties[76:80]), _little(properties[80:84])
    if not header.startswith(_ASF_HEADER) or not 0 < smallest == size <= _ASF_MAX_BYTES:
        return None
    is_live = properties[72] & 1  # its sizes were not known when it was written
    start = data_object + _ASF_DATA_HEADER_BYTES
    end = data_object + _little(read(data_object + 16, 8))

    def length(position: int) -> int:
        packet = read(position, size)
        return size if _is_asf_packet(packet) or (len(packet) < size and packet[0] == 0x82) else 0

    return Chain(length, start, None if is_live or end <= start else end)


def _is_asf_packet(packet: bytes) -> bool:
    """Return whether each payload belongs to a stream, and lies within the data packet."""
    position = 1 + (packet[0] & 0x0F) if packet[0] & 0x80 else 0  # after any error correction

    def field(kind: int) -> int:
        """Read a number. Two bits give its width."""
        nonlocal position
        start, position = position, position + (0, 1, 2, 4)[kind & 3]
        return _little(packet[start:position])

    widths, payload_widths = field(1), field(1)
    length, _sequence, padding = field(widths >> 5), field(widths >> 1), field(widths >> 3)
    position += 6  # the send time and the duration
    payloads = field(1) if widths & 1 else 1
    for _ in range(payloads & 0x3F):
        if not field(1) & 0x7F:  # the stream's number
            return False
        _number, _offset = field(payload_widths >> 4), field(payload_widths >> 2)
        replicated = field(payload_widths)
        position += replicated
        size = field(payloads >> 6)
        position += size
    return payload_widths >> 6 == 1 and position + padding <= (length or len(packet)) <= len(packet)


def _unindexed_avi(read: Read) -> Chain | None:
    """A file has no size and no index if it went through a pipe, or if its writer was stopped."""

    def length(position: int) -> int:
        head = read(position, 8)
        if head[:4] in (b"RIFF", b"LIST"):  # its chunks follow its header
            return 12
        size = _little(head[4:])
        return 8 + size + size % 2 if head[:4].replace(b" ", b"").isalnum() else 0

    return Chain(length, 0, can_resume=False) if read(4, 4) == b"\xff" * 4 else None


def _flv_tag(read: Read, position: int) -> int:
    head = read(position, 11)
    if head.startswith(b"FLV"):  # also where files are joined
        return int.from_bytes(head[5:9]) + 4
    is_tag = head[0] & 0xDF in (8, 9, 15, 18) and not any(head[8:])
    return 11 + int.from_bytes(head[1:4]) + 4 if is_tag else 0


# A Video CD has empty sectors, and zeros after each audio pack.
_VCD_SECTOR_BYTES, _VCD_FILLER_BYTES = 2324, 20


def _program_stream_packet(read: Read, position: int) -> int:
    head = read(position, 14).ljust(14, b"\0")
    if not head.startswith(b"\0\0\1") or head[3] < 0xB9:
        if read(position, _VCD_SECTOR_BYTES) == bytes(_VCD_SECTOR_BYTES):
            return _VCD_SECTOR_BYTES
        is_filler = read(position, _VCD_FILLER_BYTES + 3) == bytes(_VCD_FILLER_BYTES) + b"\0\0\1"
        return _VCD_FILLER_BYTES if is_filler else 0
    if head[3] == 0xBA:  # a pack header, of MPEG-2 or of MPEG-1
        return 14 + (head[13] & 7) if head[4] & 0x40 else 12
    return 4 if head[3] == 0xB9 else 6 + int.from_bytes(head[4:6])


_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_ALL_ONES = 0xFFFFFFFF


def _ogg(read: Read) -> Chain:
    page_numbers: dict[bytes, int] = {}  # the last of each stream

    def length(position: int) -> int:
        head = read(position, 27 + 255).ljust(27, b"\0")
        size = 27 + head[26] + sum(head[27 : 27 + head[26]])
        page = read(position, size)
        if not head.startswith(b"OggS") or (len(page) == size and not _has_ogg_checksum(page)):
            page_numbers.clear()
            return 0
        stream, number, is_first = head[14:18], _little(head[18:22]), head[5] & 2
        if not is_first and number > page_numbers.get(stream, number) + 1:
            page_numbers.clear()
            return 0
        page_numbers[stream] = number
        return size

    return Chain(length, 0)


def _has_ogg_checksum(page: bytes) -> bool:
    """Ogg's CRC is zlib's with the bits of each byte reversed, and without the inversions."""
    reversed_page = (page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS)
    stored = int.from_bytes(page[22:26].translate(_REVERSED_BITS))
    return zlib.crc32(reversed_page, _ALL_ONES) ^ _ALL_ONES == stored


def _mxf_triplet(read: Read, position: int) -> int:
    head = read(position, 25).ljust(25, b"\0")
    if not head.startswith(b"\x06\x0e\x2b\x34") or head[16] > 0x88:
        return 0
    width = head[16] - 0x80
    return 17 + head[16] if width < 0 else 17 + width + int.from_bytes(head[17 : 17 + width])


def _gif(read: Read) -> Chain:
    def palette_bytes(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    def length(position: int) -> int:
        head = read(position, 10).ljust(10, b"\0")
        if head[0] not in b"!,":  # an extension or an image
            return 0
        end = position + (2 if head[0] == ord("!") else 11 + palette_bytes(head[9]))
        while size := _little(read(end, 1)):
            end += 1 + size
        return end + 1 - position

    return Chain(length, 13 + palette_bytes(_little(read(10, 1))), can_resume=False)


def _real_media(read: Read) -> Chain:
    def length(position: int) -> int:
        head = read(position, 8)
        if head.startswith(b"DATA"):  # its packets follow its header
            return 18
        if head[:4] in (b".RMF", b"PROP", b"MDPR", b"CONT", b"INDX"):
            return int.from_bytes(head[4:])
        size = int.from_bytes(head[2:4])
        return size if int.from_bytes(head[:2]) <= 1 and size >= 12 else 0

    return Chain(length, 0, can_resume=False)


def _swf(read: Read) -> Chain | None:
    head = read(0, 9)
    if not head.startswith(b"FWS"):  # it is compressed
        return None
    end = _little(head[4:8])

    def length(position: int) -> int:
        kind, size = divmod(_little(read(position, 2)), 64)
        size = 2 + size if size < 63 else 6 + _little(read(position + 2, 4))
        return size if 0 < kind < 128 or position + size == end else 0

    return Chain(length, None, end)


def mp4_box(read: Read, position: int) -> int:
    """Return the length of the box at a position, or 0 if there is no valid one."""
    head = read(position, 16)
    size = int.from_bytes(head[:4])
    size = int.from_bytes(head[8:]) if size == 1 else size
    return size if size >= 8 and head[4:8].replace(b" ", b"").isalnum() else 0


# For each of FFmpeg's demuxers, a function that returns a file's chain, if it has one.
CHAINS: dict[str, Callable[[Read], Chain | None]] = {
    "asf": _asf,
    "avi": _unindexed_avi,
    "flv": lambda read: Chain(partial(_flv_tag, read), 0),
    "gif": _gif,
    "mpeg": lambda read: Chain(partial(_program_stream_packet, read), has_filler=True),
    "mxf": lambda read: Chain(partial(_mxf_triplet, read)),
    "ogg": _ogg,
    "rm": _real_media,
    "swf": _swf,
}

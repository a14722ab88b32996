"""Finds damage in a container's structure, where FFmpeg would skip it or end without an error."""

import os
from typing import IO, NamedTuple

import av

DAMAGED = "the video is damaged here"
MP4, MATROSKA, MPEG_TS, AVI = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm", "mpegts", "avi"


class Damage(NamedTuple):
    reason: str
    reaches_back: bool = False  # whether it may begin inside the packet before it
    next_dts: int | None = None  # of the packet after it, if the demuxer has lost count


class ContainerCheck:
    """Checks nothing. Its subclasses are shown a stream's packets in order."""

    def __init__(self, stream: av.VideoStream, file: IO[bytes] | None, size: int | None) -> None:
        self._stream, self._file = stream, file
        self._size = file.seek(0, os.SEEK_END) if file else size or 0

    def before(self, position: int) -> Damage | None:
        """Return any damage between the previous packet and the one at this byte position."""
        return None

    def at_end(self, last_position: int, last_dts: int | None) -> Damage | None:
        """Return any damage after the last packet."""
        return None

    def starts_segment(self, position: int) -> bool:
        """Return whether a muxer began a new file at the packet at this byte position."""
        return False

    def _read(self, position: int, count: int) -> bytes:
        if self._file is None or position < 0:
            return b""
        self._file.seek(position)
        return self._file.read(count)

    def _truncation(self, declared_size: int) -> Damage | None:
        if not 0 < self._size < declared_size:
            return None
        return Damage(
            f"the video is truncated: it has {self._size:,} bytes of at least {declared_size:,}"
        )


class _Mp4Check(ContainerCheck):
    def at_end(self, last_position: int, last_dts: int | None) -> Damage | None:
        entries = self._stream.index_entries
        return self._truncation(entries[-1].pos + entries[-1].size) if len(entries) else None


class _AviCheck(ContainerCheck):
    """The demuxer searches for the next chunk header, and so skips damaged chunks."""

    _CHUNK_HEADER_BYTES, _UNKNOWN_SIZE = 8, 0xFFFFFFFF
    _next_entry = 0  # the first entry of the index that has had no packet

    def before(self, position: int) -> Damage | None:
        entries, is_missing, dts = self._stream.index_entries, False, None
        while (
            self._next_entry < len(entries) and (entry := entries[self._next_entry]).pos < position
        ):
            is_earlier = entry.pos + self._CHUNK_HEADER_BYTES < position
            is_missing |= entry.size > 0 and is_earlier
            dts = None if is_earlier else entry.timestamp
            self._next_entry += 1
        return Damage(DAMAGED, reaches_back=True, next_dts=dts) if is_missing else None

    def at_end(self, last_position: int, last_dts: int | None) -> Damage | None:
        size = int.from_bytes(self._read(4, 4), "little")
        if size != self._UNKNOWN_SIZE and (damage := self._truncation(size + 8)):
            return damage
        # The index is at the end of the file, so a zeroed tail leaves only the header's count.
        ends_early = last_dts is not None and last_dts + 1 < self._stream.frames
        if ends_early and self._read(self._size - 16, 16) == bytes(16):
            return Damage(DAMAGED, reaches_back=True)
        return self.before(self._size)


class _MpegTsCheck(ContainerCheck):
    _PACKET_BYTES, _PADDED_PACKET_BYTES, _SYNC_BYTE = 188, (192, 204), 0x47

    def at_end(self, last_position: int, last_dts: int | None) -> Damage | None:
        sizes = (self._PACKET_BYTES, *self._PADDED_PACKET_BYTES)
        stride = next((size for size in sizes if self._has_stride(last_position, size)), None)
        if stride is None:
            return None
        if self._size % stride and (self._size - last_position) % stride:
            return Damage("the video is truncated: it ends inside a packet", reaches_back=True)
        is_zeroed = self._read(self._size - stride, stride) == bytes(stride)
        return Damage(DAMAGED, reaches_back=True) if is_zeroed else None

    def _has_stride(self, position: int, stride: int) -> bool:
        first = position - 2 * stride + (4 if stride == 192 else 0)  # M2TS puts a time code first
        return self._read(first, 2 * stride + 1)[::stride] == bytes([self._SYNC_BYTE]) * 3

    def starts_segment(self, position: int) -> bool:
        """A muxer starts the continuity counters of its tables and of the video at 0."""
        headers = [self._read(start, 4) for start in (position - self._PACKET_BYTES, position)]
        return all(len(h) == 4 and h[0] == self._SYNC_BYTE and h[3] & 0x0F == 0 for h in headers)


class _MatroskaCheck(ContainerCheck):
    """Follows the headers of the EBML elements. The demuxer only logs an invalid one."""

    _SEGMENT, _CLUSTER = bytes.fromhex("18538067"), bytes.fromhex("1F43B675")
    _OTHER_IDS = frozenset(
        map(
            bytes.fromhex,
            (
                *("1A45DFA3", "EC", "BF"),  # the file's header, padding and checksums
                *("114D9B74", "1549A966", "1654AE6B", "1C53BB6B"),  # in a segment
                *("1941A469", "1043A770", "1254C367"),
                *("E7", "5854", "A7", "AB", "A3", "A0", "AF"),  # in a cluster
            ),
        )
    )
    _SEARCH_BYTES = 1 << 16
    _position = 0  # of the next element
    _segment_end: int | None = None

    def before(self, position: int) -> Damage | None:
        damage = None
        end = min(position, self._segment_end or position)
        while self._file is not None and self._position < end:
            if not self._step():
                damage = Damage(DAMAGED, reaches_back=True)
                self._position = self._next_cluster(self._position + 1)
            end = min(position, self._segment_end or position)
        return damage

    def at_end(self, last_position: int, last_dts: int | None) -> Damage | None:
        damage = self.before(self._size)
        return self._truncation(max(self._segment_end or 0, self._position)) or damage

    def _step(self) -> bool:
        """Enter a segment or a cluster, or pass any other element. Return whether it is valid."""
        head = self._read(self._position, 12).ljust(12, b"\x80")  # a cut header is truncation
        # The leading zeros of an ID or a size count its further bytes.
        id_bytes = 9 - head[0].bit_length()
        element = head[:id_bytes]
        is_parent = element in (self._SEGMENT, self._CLUSTER)
        if not (is_parent or element in self._OTHER_IDS) or head[id_bytes] == 0:
            return False
        size_bytes = 9 - head[id_bytes].bit_length()
        unknown = (1 << 7 * size_bytes) - 1
        size = int.from_bytes(head[id_bytes : id_bytes + size_bytes], "big") & unknown
        content = self._position + id_bytes + size_bytes
        if element == self._SEGMENT:
            self._segment_end = None if size == unknown else content + size
        elif not is_parent and content + size > (self._segment_end or content + size):
            return False
        self._position = content if is_parent else content + size
        return True

    def _next_cluster(self, position: int) -> int:
        """Return where FFmpeg resumes after damage."""
        while position < self._size:
            data = self._read(position, self._SEARCH_BYTES + len(self._CLUSTER))
            if (found := data.find(self._CLUSTER)) >= 0:
                return position + found
            position += self._SEARCH_BYTES
        return self._size


_CHECKS = {MP4: _Mp4Check, AVI: _AviCheck, MPEG_TS: _MpegTsCheck, MATROSKA: _MatroskaCheck}


def container_check(
    stream: av.VideoStream, file: IO[bytes] | None, size: int | None
) -> ContainerCheck:
    """Return the check for a stream's container. Without ``file``, it finds less."""
    return _CHECKS.get(stream.container.format.name, ContainerCheck)(stream, file, size)

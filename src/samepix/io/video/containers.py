"""Finds damage in a container's structure, where FFmpeg would skip it or end without an error."""

import os
from typing import IO, NamedTuple

import av

from samepix.io.video.records import CHAINS, Chain, mp4_box

DAMAGED = "the video is damaged here"
MP4, MATROSKA, MPEG_TS, AVI = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm", "mpegts", "avi"
MPEG_PS = "mpeg"
_MAX_TRAILER_BYTES = 1024  # of a tag or a signature that a program has appended to the file


class Damage(NamedTuple):
    reason: str
    reaches_back: bool = False  # whether it may begin inside the packet before it
    next_dts: int | None = None  # of the packet after it, if the demuxer has lost count
    is_certain: bool = True  # if not, it counts only where the timestamps jump as well


class ContainerCheck:
    """Checks nothing. Its subclasses are shown a stream's packets in order."""

    counts_bytes = False  # whether it needs `count`, and so the packets of the other streams

    def __init__(self, stream: av.VideoStream, file: IO[bytes] | None, size: int | None) -> None:
        self._stream, self._file = stream, file
        self._size = file.seek(0, os.SEEK_END) if file else size or 0

    def count(self, position: int | None, size: int) -> None:
        """Record a packet of any stream."""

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
        if self._file is None or not 0 <= position < self._size:
            return b""
        self._file.seek(position)
        return self._file.read(count)

    def _truncation(self, declared_size: int) -> Damage | None:
        if not 0 < self._size < declared_size:
            return None
        return Damage(
            f"the video is truncated: it has {self._size:,} bytes of at least {declared_size:,}"
        )

    def _damage_in_tail(self, position: int) -> Damage | None:
        """Return any damage after the last valid record, which ends at this position."""
        tail = self._read(position, _MAX_TRAILER_BYTES + 1)
        is_lost = len(tail) > _MAX_TRAILER_BYTES or tail.endswith(bytes(16))
        return Damage(DAMAGED, reaches_back=True) if is_lost else self._truncation(position)


class _Mp4Check(ContainerCheck):
    def at_end(self, last_position: int, last_dts: int | None) -> Damage | None:
        entries = self._stream.index_entries
        end = entries[-1].pos + entries[-1].size if len(entries) else 0
        return self._truncation(end) or self._lost_fragments()

    def _lost_fragments(self) -> Damage | None:
        """The demuxer takes a fragment's invalid header for the end of the file."""
        position, has_fragments = 0, False
        while length := mp4_box(self._read, position):
            has_fragments |= self._read(position + 4, 4) == b"moof"
            position += length
        is_open_ended = self._read(position, 8) == b"\0\0\0\0mdat"
        return self._damage_in_tail(position) if has_fragments and not is_open_ended else None


class _Y4mCheck(ContainerCheck):
    """The demuxer takes an incomplete frame for the end of the file."""

    _last = _stride = 0

    def before(self, position: int) -> Damage | None:
        self._last, self._stride = position, self._last and position - self._last
        return None

    def at_end(self, last_position: int, last_dts: int | None) -> Damage | None:
        end = last_position + self._stride
        is_cut = self._stride and self._read(end - 6, 6) == b"FRAME\n"
        return self._truncation(end + self._stride - 6) if is_cut else None


class _ChainCheck(ContainerCheck):
    """Follows a chain of records. The demuxers search for the next valid one, without an error."""

    def __init__(self, stream: av.VideoStream, file: IO[bytes] | None, size: int | None) -> None:
        super().__init__(stream, file, size)
        self._chain: Chain | None = CHAINS[stream.container.format.name](self._read)
        self._position = self._chain.start if self._chain else None

    def before(self, position: int) -> Damage | None:
        if self._position is None:
            self._position = position
        if (chain := self._chain) is None or self._follow(chain, position):
            return None
        self._position, self._chain = position, chain if chain.can_resume else None
        return Damage(DAMAGED, reaches_back=True, is_certain=not chain.has_filler)

    def at_end(self, last_position: int, last_dts: int | None) -> Damage | None:
        if (chain := self._chain) is None or self._position is None:
            return None
        is_whole = self._follow(chain, chain.end or self._size)
        if chain.end is not None and not is_whole:
            return Damage(DAMAGED, reaches_back=True)
        if damage := self._truncation(chain.end or self._position):
            return damage._replace(reaches_back=self._position > self._size)
        return None if chain.end or chain.has_filler else self._damage_in_tail(self._position)

    def _follow(self, chain: Chain, end: int) -> bool:
        """Pass the records that start before ``end``. Return whether all of them are valid."""
        assert self._position is not None
        while self._position < min(end, self._size):
            if not (length := chain.length(self._position)):
                return False
            self._position += length
        return True


class _ByteCountCheck(ContainerCheck):
    """Finds the bytes that went into no packet. It needs no access to the file."""

    counts_bytes = True
    _HEADER_BYTES, _HEADER_SHARE = 256, 1 / 8  # the most that a container adds to a packet

    def __init__(self, stream: av.VideoStream, file: IO[bytes] | None, size: int | None) -> None:
        super().__init__(stream, file, size)
        self._uncounted: list[tuple[int, int]] = []  # a parser delays its stream's packets
        self._last: int | None = None
        self._has_pages = stream.container.format.name == "asf"
        self._page = self._largest = 0  # the shortest step and the largest packet so far

    def count(self, position: int | None, size: int) -> None:
        self._uncounted.append((position or 0, size + self._HEADER_BYTES))
        self._largest = max(self._largest, size)

    def before(self, position: int) -> Damage | None:
        last, self._last = self._last, position
        if last is None or position <= last:
            return None
        step = position - last
        counted = sum(size for start, size in self._uncounted if start < position)
        self._uncounted = [(start, size) for start, size in self._uncounted if start >= position]
        allowed = self._HEADER_BYTES + self._HEADER_SHARE * counted
        if self._has_pages:  # one is padded, and may hold part of a packet from another
            self._page = min(self._page or step, step)
            allowed += self._page + self._largest
        is_lost = step - counted > allowed
        return Damage(DAMAGED, reaches_back=True, is_certain=False) if is_lost else None


class _NutCheck(_ByteCountCheck):
    """After damage, the demuxer ends without an error if no sync point follows."""

    _INDEX_SHARE = 1 / 256  # the most that the index at the end adds to a file
    _HEADER_COPIES = 2  # that may precede the index
    _first = 0

    def count(self, position: int | None, size: int) -> None:
        super().count(position, size)
        self._first = self._first or position or 0

    def at_end(self, last_position: int, last_dts: int | None) -> Damage | None:
        trailer = round(self._size * self._INDEX_SHARE) + self._HEADER_COPIES * self._first
        damage = self.before(self._size - trailer)
        return damage and damage._replace(is_certain=True)


class _AviCheck(_ChainCheck):
    """The demuxer searches for the next chunk header, and so skips damaged chunks."""

    _CHUNK_HEADER_BYTES = 8

    def __init__(self, stream: av.VideoStream, file: IO[bytes] | None, size: int | None) -> None:
        super().__init__(stream, file, size)
        self._is_unindexed = self._chain is not None
        self._next_entry = 0  # the first entry of the index that has had no packet

    def before(self, position: int) -> Damage | None:
        if self._is_unindexed:
            return super().before(position)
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
        if self._is_unindexed:
            return super().at_end(last_position, last_dts)
        if damage := self._truncation(int.from_bytes(self._read(4, 4), "little") + 8):
            return damage
        # The index is at the end of the file, so a zeroed tail leaves only the header's count.
        ends_early = last_dts is not None and last_dts + 1 < self._stream.frames
        if ends_early and self._read(self._size - 16, 16) == bytes(16):
            return Damage(DAMAGED, reaches_back=True)
        return self.before(self._size)


class _MpegTsCheck(ContainerCheck):
    """FFmpeg's packet counter has four bits, so it misses one loss in 16."""

    _PACKET_BYTES, _SYNC_BYTE = 188, 0x47
    _SYNC_OFFSETS = ((188, 0), (192, 4), (204, 0))  # for each stride; M2TS puts a time code first
    _MAX_CHECKED_BYTES = 16 << 20
    _last = 0

    def before(self, position: int) -> Damage | None:
        last, self._last = self._last, position
        stride, offset = self._layout_at(last)
        if not stride or position <= last:
            return None
        count = min(position - last, self._MAX_CHECKED_BYTES)
        is_whole = (position - last) % stride == 0 and self._is_synced(last + offset, count, stride)
        return None if is_whole else Damage(DAMAGED, reaches_back=True, is_certain=False)

    def at_end(self, last_position: int, last_dts: int | None) -> Damage | None:
        if not (stride := self._layout_at(last_position)[0]):
            return None
        if self._size % stride and (self._size - last_position) % stride:
            return Damage("the video is truncated: it ends inside a packet", reaches_back=True)
        is_zeroed = self._read(self._size - stride, stride) == bytes(stride)
        return Damage(DAMAGED, reaches_back=True) if is_zeroed else None

    def _layout_at(self, position: int) -> tuple[int, int]:
        """Return the stride of the packets before here and their sync byte's offset, or zeros."""
        for stride, offset in self._SYNC_OFFSETS:
            if self._is_synced(position + offset - 2 * stride, 2 * stride + 1, stride):
                return stride, offset
        return 0, 0

    def _is_synced(self, position: int, count: int, stride: int) -> bool:
        return set(self._read(position, count)[::stride]) == {self._SYNC_BYTE}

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


_CHECKS_WITHOUT_FILE: dict[str, type[ContainerCheck]] = {
    MP4: _Mp4Check,
    AVI: _AviCheck,
    MPEG_TS: _MpegTsCheck,
    MATROSKA: _MatroskaCheck,
    "yuv4mpegpipe": _Y4mCheck,
    "nut": _NutCheck,
    **dict.fromkeys(("asf", "flv", "wtv"), _ByteCountCheck),
}
_CHECKS = _CHECKS_WITHOUT_FILE | dict.fromkeys(CHAINS, _ChainCheck) | {AVI: _AviCheck}


def container_check(
    stream: av.VideoStream, file: IO[bytes] | None, size: int | None
) -> ContainerCheck:
    """Return the check for a stream's container. Without ``file``, it finds less."""
    checks = _CHECKS_WITHOUT_FILE if file is None else _CHECKS
    return checks.get(stream.container.format.name, ContainerCheck)(stream, file, size)

"""Predicts each packet's frame index from timestamps, so as to decode only what a sample needs.

The prediction assumes that each packet gives one frame. Every decoded frame is checked against
it, and `UnpredictableError` tells the caller to decode everything instead.
"""

import heapq
from collections import deque
from collections.abc import Iterator
from itertools import count

import av
import numpy as np
from av.video.frame import PictureType

from samepix.io.video.bitstream import disposable_test
from samepix.io.video.containers import AVI, MATROSKA, MP4, MPEG_PS, MPEG_TS
from samepix.io.video.decoder import Decoded, decode
from samepix.io.video.demuxer import MAX_REORDER, Demuxer, Packet, PacketData
from samepix.io.video.selection import Sampler

_FORMATS = (MP4, MATROSKA, MPEG_TS, AVI, "flv", "ivf", "mxf", "nut", MPEG_PS, "image2")
_CODECS = ("h264", "hevc", "vp8", "vp9", "av1", "mpeg1video", "mpeg2video", "mpeg4")
_PROGRESSIVE_FIELD_ORDERS = (0, 1)  # unknown and progressive
_MAX_MPEG4_PLACEHOLDER_BYTES = 19  # FFmpeg's limit for a packet that may code no frame
_MAX_PACKETS_BEFORE_B_FRAME = 300
_MAX_DEFERRED_BYTES = 64 << 20


class UnpredictableError(Exception):
    """The stream's frames cannot be told from its packets."""


def check_predictable(demuxer: Demuxer) -> None:
    """Raise `UnpredictableError` unless each packet should give one frame, at its timestamp."""
    context = demuxer.stream.codec_context
    is_known = context.codec.canonical_name in _CODECS or context.codec.intra_only
    # Each field of an interlaced H.264 frame may be a packet.
    has_fields = demuxer.codec == "h264" and context.field_order not in _PROGRESSIVE_FIELD_ORDERS
    if demuxer.format not in _FORMATS or not is_known or has_fields or demuxer.peek(0) is None:
        raise UnpredictableError
    # A program stream times only some frames, and FFmpeg infers the others' only for these codecs.
    if demuxer.format == MPEG_PS and demuxer.codec not in ("mpeg1video", "mpeg2video"):
        raise UnpredictableError
    if context.reorder_depth and not _has_display_times(demuxer):
        raise UnpredictableError


def _has_display_times(demuxer: Demuxer) -> bool:
    """Return whether the timestamps show B-frames. In some files they are in decoding order."""
    latest = None
    for distance in range(_MAX_PACKETS_BEFORE_B_FRAME):
        packet = demuxer.peek(distance)
        if packet is None or packet.timestamp is None:
            return False
        if latest is not None and packet.timestamp < latest and packet.is_shown:
            return True
        latest = packet.timestamp if packet.is_shown else latest
    return False


def starts_cleanly(demuxer: Demuxer) -> bool:
    """Return whether the first packet is a key frame with no frames to be shown before it."""
    first, *others = filter(None, map(demuxer.peek, range(MAX_REORDER)))
    return first.is_key and not any(packet.is_leading and packet.is_shown for packet in others)


def decode_selected(
    demuxer: Demuxer, sampler: Sampler, first_timestamp: int | None, threads: int
) -> Iterator[Decoded]:
    """Yield the selected frames, some that they need, and any damage on the way to them.

    Args:
        first_timestamp: That of the clip's first frame, if the packets before it give none.
    """
    expected: list[int] = []

    def sent() -> Iterator[Packet]:
        for packet in _needed(demuxer, numbered(demuxer, sampler, first_timestamp)):
            if packet.is_shown and not packet.is_done:
                heapq.heappush(expected, packet.index)
            yield packet

    for entry in decode(demuxer.stream, sent(), threads):
        packet, frame = entry.packet, entry.frame
        if packet.is_shown and not (expected and heapq.heappop(expected) == packet.index):
            raise UnpredictableError
        if frame is not None and demuxer.codec == "h264" and frame.interlaced_frame:
            raise UnpredictableError
        # With intra refresh, a "key frame" only begins a gradual recovery.
        if frame is not None and packet.follows_gap and frame.pict_type == PictureType.P:
            raise UnpredictableError
        yield entry
    if expected:
        raise UnpredictableError


def numbered(demuxer: Demuxer, sampler: Sampler, first_timestamp: int | None) -> Iterator[Packet]:
    """Yield packets in decoding order with their ``index`` and ``copies``, seeking where it can."""
    key_frames = _KeyFrameIndex(demuxer)
    waiting: deque[Packet] = deque()
    unnumbered: list[tuple[int, int, Packet]] = []  # a heap, in display order
    next_index, last_timestamp = 0, None
    for order in count():
        packet = next(demuxer, None)
        # All frames that are decoded before a key frame are displayed before those after it.
        while len(unnumbered) > (0 if packet is None or packet.is_key else MAX_REORDER):
            timestamp, _, earliest = heapq.heappop(unnumbered)
            if last_timestamp is not None and timestamp < last_timestamp:
                raise UnpredictableError
            earliest.index, last_timestamp = next_index, timestamp
            earliest.copies = sampler.take(next_index, demuxer.seconds(timestamp))
            next_index += 1
        if sampler.is_finished:
            while waiting and not waiting[-1].copies:
                waiting.pop()
            yield from waiting
            return
        while waiting and (waiting[0].index >= 0 or not waiting[0].is_shown):
            yield waiting.popleft()
        if packet is None:
            return
        if packet.is_key and next_index:
            packet, skipped = key_frames.seek(packet, next_index, *sampler.earliest_needed())
            next_index += skipped
        if packet.data is None:
            packet.index = next_index + len(unnumbered)
        elif packet.timestamp is None or not _is_one_timed_frame(demuxer, packet):
            raise UnpredictableError
        elif first_timestamp is not None and packet.timestamp < first_timestamp:
            packet.is_shown = False
        elif packet.is_shown:
            heapq.heappush(unnumbered, (packet.timestamp, order, packet))
        waiting.append(packet)


def _is_one_timed_frame(demuxer: Demuxer, packet: Packet) -> bool:
    assert packet.data is not None
    return packet.is_timed and not _may_be_placeholder(demuxer, packet.data.size)


def _may_be_placeholder(demuxer: Demuxer, size: int) -> bool:
    return demuxer.codec == "mpeg4" and size <= _MAX_MPEG4_PLACEHOLDER_BYTES


def _needed(demuxer: Demuxer, packets: Iterator[Packet]) -> Iterator[Packet]:
    """Yield the packets from each selected frame's key frame to it, less the disposable ones."""
    is_disposable = disposable_test(demuxer.stream.codec_context)
    deferred: list[Packet] = []  # they are decoded only if a later packet is selected
    deferred_bytes, has_key = 0, False
    for group in _groups(packets):
        first = group[0]
        if first.data is None:
            deferred, deferred_bytes = [], 0
            yield first
            continue
        if first.is_key and (deferred or first.follows_gap):
            if not any(packet.copies for packet in group[1:]):
                deferred, deferred_bytes, first.follows_gap = [], 0, True
                for packet in group[1:]:
                    packet.is_done = True
            elif first.follows_gap:
                raise UnpredictableError
        # The first key frame names the encoder, whose known bugs the decoder then works around.
        is_needed = first.is_key and not has_key
        has_key |= first.is_key
        for packet in group:
            assert packet.data is not None
            changes_state = packet.starts_sequence or _changes_state(packet.data)
            if packet.copies or changes_state or not is_disposable(memoryview(packet.data)):
                deferred.append(packet)
                deferred_bytes += packet.data.size
                is_needed |= bool(packet.copies) or changes_state
        if is_needed or deferred_bytes > _MAX_DEFERRED_BYTES:
            yield from deferred
            deferred, deferred_bytes = [], 0


def _changes_state(data: PacketData) -> bool:
    """Return whether the container sends settings with this packet that outlast its GOP."""
    has = data.has_sidedata
    return has("new_extradata") or has("palette") or has("param_change")


def _groups(packets: Iterator[Packet]) -> Iterator[list[Packet]]:
    """Yield each key frame together with its leading frames, and every other packet alone."""
    group: list[Packet] = []
    for packet in packets:
        if group and not (group[0].is_key and packet.is_leading):
            yield group
            group = []
        group.append(packet)
    if group:
        yield group


class _KeyFrameIndex:
    """An MP4's table of packets. Other containers do not say how many frames a seek skips."""

    def __init__(self, demuxer: Demuxer) -> None:
        self._demuxer = demuxer
        entries = demuxer.stream.index_entries if demuxer.format == MP4 else ()
        rows = [(e.pos, e.size, e.timestamp, e.is_keyframe, not e.is_discard) for e in entries]
        table = np.array(rows, np.int64).reshape(-1, 5)
        self._positions, sizes, self._timestamps, is_key, is_shown = table.T.copy()
        self._frames_before = np.cumsum(is_shown) - is_shown
        is_in_file = self._positions + sizes <= (demuxer.container.size or 0)
        self._keys = np.flatnonzero(is_key & is_in_file)
        is_ordered = (np.diff(table[:, (0, 2)], axis=0) > 0).all()
        if not is_ordered or _may_be_placeholder(demuxer, sizes.min(initial=1 << 30)):
            self._keys = self._keys[:0]

    def seek(self, key: Packet, key_index: int, index: int, time: float) -> tuple[Packet, int]:
        """Go from ``key`` to the last key frame that is safely before an index or a time.

        Returns:
            That key frame, and the number of frames that were skipped.
        """
        if not len(self._keys):
            return key, 0
        demuxer, position = self._demuxer, _position(key)
        current = int(self._positions.searchsorted(position))
        if current == len(self._positions) or self._positions[current] != position:
            return key, 0
        timestamp = time / (demuxer.seconds(1) or 1) + demuxer.start_timestamp
        by_time = int(self._timestamps.searchsorted(timestamp))
        by_index = self._frames_before.searchsorted(
            index - key_index + self._frames_before[current]
        )
        place = int(self._keys.searchsorted(max(by_time, by_index) - MAX_REORDER, "right")) - 1
        if place < 0 or (target := int(self._keys[place])) <= current:
            return key, 0
        try:
            place = self._first_to_read(int(self._keys.searchsorted(current, "right")), place)
            packet = self._go_to(place)
        except av.FFmpegError as error:  # such as a server that does not send ranges
            raise UnpredictableError from error
        target = int(self._keys[place])
        if by_time > by_index and (packet.timestamp or 0) + demuxer.start_timestamp > timestamp:
            raise UnpredictableError
        packet.follows_gap = True
        return packet, int(self._frames_before[target] - self._frames_before[current])

    def _first_to_read(self, first: int, last: int) -> int:
        """Return ``last``, unless that key frame relies on parameters that an earlier one sends."""

        def has_parameters(place: int) -> bool | None:
            position = int(self._positions[self._keys[place]])
            return self._demuxer.has_parameter_sets(position, self._seek_timestamp(place))

        if first == last or has_parameters(last):
            return last
        return next(
            (each for each in range(first, last) if has_parameters(each) is not False), last
        )

    def _seek_timestamp(self, place: int) -> int:
        # The table has decoding times, and FFmpeg seeks by display time. So aim late in the GOP.
        next_key = self._keys[place + 1] if place + 1 < len(self._keys) else len(self._positions)
        return int(self._timestamps[next_key - 1])

    def _go_to(self, place: int) -> Packet:
        position = self._positions[self._keys[place]]
        self._demuxer.seek(self._seek_timestamp(place))
        packet = next((each for each in self._demuxer if _position(each) >= position), None)
        if packet is None or _position(packet) != position or not packet.is_key:
            raise UnpredictableError
        return packet


def _position(packet: Packet) -> int:
    return -1 if packet.data is None or packet.data.pos is None else packet.data.pos

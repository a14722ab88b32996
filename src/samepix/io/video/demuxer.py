"""Reads a video's packets in decoding order, with their display times and any damage to them."""

import time
from collections import deque
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self, TypeAlias

import av
from av.stream import Discard

from samepix.io.video.bitstream import SequenceTracker, is_hidden_vp8_frame
from samepix.io.video.containers import AVI, DAMAGED, MPEG_PS, MPEG_TS, Damage, container_check
from samepix.io.video.source import VideoSource, video_stream

PacketData: TypeAlias = "av.Packet[Any]"
_HEAD_BYTES = 256, 1 << 16  # of a packet, which are searched in turn for its first slice
MAX_REORDER = 32  # no frame is decoded this many frames away from its place in display order
_MAX_READ_ERRORS = 64  # in a row, after which the demuxer is taken to be stuck
_MAX_INTERVAL = 1.5  # in frame durations; frames further apart have lost one between them
_CUT_SHORT = "the video is truncated or damaged here"
# Their decoders flag a frame that lacks some of its blocks.
SELF_CHECKING_CODECS = ("h264", "mpeg1video", "mpeg2video")


@dataclass(slots=True, eq=False)
class Packet:
    """One coded frame. With ``damage``, it has no data, and marks where something was lost."""

    data: "PacketData | None"
    timestamp: int | None  # when it is displayed, in the stream's time base from its start
    damage: str | None = None
    duration: int = 0
    is_timed: bool = True  # false if none is stored, and `timestamp` counts in decoding order
    is_key: bool = False
    is_leading: bool = False  # displayed before its key frame, so it may need the earlier ones
    is_shown: bool = False  # false if it is only decoded, as before the start of an edit list
    follows_gap: bool = False  # the packets before this key frame were not read or not decoded
    starts_sequence: bool = False  # this key frame has a new size or other new parameters
    follows_loss: bool = False  # it is intact, but a frame that is displayed before it is lost
    is_done: bool = False  # its frame has been delivered, or is not to be
    index: int = -1  # its frame's index in the clip, where that is predicted
    copies: int = 0  # how many times its frame is selected, likewise


class Demuxer:
    """An open container, and an iterator over the packets of its video stream."""

    def __init__(self, source: VideoSource) -> None:
        with ExitStack() as resources:
            self.container = resources.enter_context(source.open_container())
            self.stream = video_stream(self.container)
            file = source.open_bytes()
            self._file = file and resources.enter_context(file)
            self._check = container_check(self.stream, self._file, self.container.size)
            self._resources = resources.pop_all()
        self._streams = list(self.container.streams if self._check.counts_bytes else [self.stream])
        for stream in self._streams:
            stream.discard = Discard.default
        self._probe: av.container.InputContainer | None = None
        self._source = source
        self.format: str = self.container.format.name
        self.codec: str = self.stream.codec_context.name
        self._time_base = self.stream.time_base
        rate = self.stream.average_rate or self.stream.guessed_rate
        self.frame_rate = float(rate) if rate else None
        self._frame_duration = (
            round(1 / (rate * self._time_base)) if rate and self._time_base else 0
        )
        self.start_timestamp = self.stream.start_time or 0
        self.end_timestamp: int | None = None  # when the latest frame so far stops being displayed
        # From stored timestamps to ours. Without a stated start, the first packet's is 0.
        self._offset = None if self.stream.start_time is None else -self.start_timestamp
        self._latest: int | None = None
        self._key_timestamp: int | None = None
        self._sequences = SequenceTracker(self.stream.codec_context)
        self._last_position = 0
        self._last_dts: int | None = None
        self._next_dts: int | None = None  # if the frame rate stays the same
        self._has_time_gap = False  # since the packets at the last byte position began
        self._delay: int | None = None  # from decoding the first frame to displaying it
        self._recent: deque[Packet] = deque(maxlen=MAX_REORDER)
        self._ready: deque[Packet] = deque()
        self._unparsed: deque[PacketData | None] = deque()
        self._reader = self.container.demux(self._streams)
        self._is_ended = False
        self._next_is_cut = False

    def has_parameter_sets(self, position: int, timestamp: int) -> bool | None:
        """Return whether a key frame begins with parameter sets, or None if that cannot be told.

        Args:
            position: The key frame's, in bytes.
            timestamp: One for which `seek` goes to that key frame or an earlier one.
        """
        if self.codec not in ("h264", "hevc"):
            return False
        if self._file is not None:
            for count in _HEAD_BYTES:
                self._file.seek(position)
                head = memoryview(self._file.read1(count))
                if (found := self._sequences.has_parameter_sets(head)) is not None:
                    break
            return found
        # Only FFmpeg can read a download. A second container leaves this one where it is.
        self._probe = self._probe or self._resources.enter_context(self._source.open_container())
        stream = video_stream(self._probe)
        self._probe.seek(timestamp, stream=stream)
        with closing(self._probe.demux(stream)) as packets:  # type: ignore[type-var]
            data = next((each for each in packets if (each.pos or 0) >= position), None)
        if data is None or data.pos != position:
            return None
        return self._sequences.has_parameter_sets(memoryview(data))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def __del__(self) -> None:
        if hasattr(self, "_resources"):
            self.close()

    def seconds(self, timestamp: int | None) -> float | None:
        if timestamp is None or self._time_base is None:
            return None
        return timestamp * self._time_base.numerator / self._time_base.denominator

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Packet:
        if self.peek(0) is None:
            raise StopIteration
        return self._ready.popleft()

    def peek(self, distance: int) -> Packet | None:
        """Return the packet ``distance`` places after the next one, or None past the end."""
        # What follows a packet in a file may show that it is damaged. A live stream cannot wait.
        needed = distance + 1 + self._source.has_random_access
        while len(self._ready) < needed and not self._is_ended:
            self._parse_next()
        return self._ready[distance] if distance < len(self._ready) else None

    def seek(self, timestamp: int) -> None:
        """Continue from a key frame at or before a timestamp of the container's index."""
        # While it is open, the old iterator's timeout counts from its last packet.
        self._reader.close()  # type: ignore[attr-defined]
        self.container.seek(timestamp, stream=self.stream)
        self._reader = self.container.demux(self._streams)
        for queue in (self._recent, self._ready, self._unparsed):
            queue.clear()
        self._is_ended = self._next_is_cut = False
        self._latest = self._next_dts = None

    def _read(self) -> "PacketData | None":
        """Return FFmpeg's next packet, or None at the end. Unreadable data gives an empty one."""
        started = time.monotonic()
        data: PacketData | None
        try:
            data = next(filter(self._is_wanted, self._reader), None)
        except (av.ExitError, av.TimeoutError) as error:
            raise self._source.timeout_error() from error
        except OSError:
            raise
        except IndexError:  # PyAV's, at the end of a file in which a new stream has appeared
            data = None
        except av.FFmpegError:  # also its `MemoryError`, which means that a size is absurd
            self._reader = self.container.demux(self._streams)
            data = av.Packet()
        # Some demuxers take an interrupted read for the end of the file, or of a packet.
        timeout = self._source.timeout
        is_suspect = data is None or not data.size or data.is_corrupt
        if is_suspect and timeout is not None and time.monotonic() - started >= timeout:
            raise self._source.timeout_error()
        return data

    def _is_wanted(self, data: PacketData) -> bool:
        if data.stream_index != self.stream.index:
            self._check.count(data.pos, data.size)
            return False
        return bool(data.size or data.is_corrupt)

    def _parse_next(self) -> None:
        data = self._unparsed.popleft() if self._unparsed else self._read()
        for _ in range(_MAX_READ_ERRORS):
            if data is None or data.size:
                break
            self._mark(Damage(_CUT_SHORT))
            data = self._unparsed.popleft() if self._unparsed else self._read()
        if data is None or not data.size:
            self._is_ended = True
            self._mark(self._check.at_end(self._last_position, self._last_dts))
            return
        if self.format == MPEG_PS and data.pos is not None and self._shares_position(data):
            data.pts = data.dts = None  # the parser has given it those of the next frame
        self._has_time_gap |= self._is_late(data)
        if data.pos is not None:
            damage = self._check.before(data.pos)
            if damage and (damage.is_certain or self._has_time_gap):
                self._mark(damage)
            if damage and damage.next_dts is not None and data.dts is not None:
                self._offset = damage.next_dts - data.dts - self.start_timestamp
            self._has_time_gap &= data.pos == self._last_position or self._is_late(data)
            self._last_position = data.pos
        self._check.count(data.pos, data.size)
        self._last_dts = data.dts
        is_cut, self._next_is_cut = self._next_is_cut, False
        if data.is_corrupt and self.format == MPEG_TS and self._following()[0] is not None:
            # The parser ends a frame on seeing the next one, and gives it the next one's flag.
            self._next_is_cut = not self._is_join(data)
        elif data.is_corrupt:
            is_cut = True
        packet = self._packet(data)
        if is_cut:
            self._mark(Damage(DAMAGED if self.format == MPEG_TS else _CUT_SHORT))
            packet.is_key = False
        self._ready.append(packet)
        self._recent.append(packet)

    def _shares_position(self, data: PacketData) -> bool:
        following = self._following()[0]
        return following is not None and following.pos == data.pos

    def _is_late(self, data: PacketData) -> bool:
        """Return whether there is time for another frame between the last packet and this one."""
        if data.dts is None or self._next_dts is None:
            return False
        return data.dts - self._next_dts > (_MAX_INTERVAL - 1) * self._duration(data)

    def _following(self) -> list["PacketData | None"]:
        while len(self._unparsed) < 2:
            self._unparsed.append(self._read())
        return list(self._unparsed)

    def _is_join(self, flagged: PacketData) -> bool:
        """Return whether MPEG-TS's packet counter jumps here only because two files were joined."""
        previous = flagged
        for data in filter(None, self._following()):
            if data.is_keyframe and data.pos is not None and self._check.starts_segment(data.pos):
                return True
            if data.is_keyframe and data.dts is not None and previous.dts is not None:
                interval = data.dts - previous.dts
                is_continuous = interval <= _MAX_INTERVAL * self._duration(previous)
                return interval <= 0 or (is_continuous and self.codec in SELF_CHECKING_CODECS)
            previous = data
        return False

    def _duration(self, data: PacketData) -> int:
        return data.duration or self._frame_duration

    def _packet(self, data: PacketData) -> Packet:
        stored = data.dts if self.format == AVI else data.pts  # AVI has no display times
        if self._offset is None and stored is not None:
            self._offset = -stored
        is_timed, counted = stored is not None, self._counted_timestamp(data)
        stored = counted if stored is None else stored
        timestamp = self.end_timestamp if stored is None else stored + (self._offset or 0)
        is_hidden = data.is_discard or (
            self.codec == "vp8" and is_hidden_vp8_frame(memoryview(data))
        )
        packet = Packet(data, timestamp, duration=self._duration(data), is_timed=is_timed)
        packet.is_key, packet.is_shown = data.is_keyframe, not is_hidden
        packet.starts_sequence = packet.is_key and self._sequences.starts_sequence(memoryview(data))
        if timestamp is None:
            return packet
        if packet.is_key:
            if packet.is_shown and is_timed and self._restarts_clock(timestamp):
                shift = (self.end_timestamp or 0) - timestamp
                self._offset = (self._offset or 0) + shift
                packet.timestamp = timestamp = timestamp + shift
            self._key_timestamp = timestamp
        if is_timed and self._key_timestamp is not None:
            packet.is_leading = timestamp < self._key_timestamp
        if packet.is_shown and (self._latest is None or timestamp > self._latest):
            self._latest, self.end_timestamp = timestamp, timestamp + (packet.duration or 1)
        return packet

    def _counted_timestamp(self, data: PacketData) -> int | None:
        """Return the timestamp that the next packet would have if no frames were reordered."""
        if self._delay is None and data.pts is not None and data.dts is not None:
            self._delay = data.pts - data.dts
        dts = self._next_dts if data.dts is None else data.dts
        if dts is None:
            return None
        self._next_dts = dts + self._duration(data)
        return None if self._delay is None else dts + self._delay

    def _restarts_clock(self, key_timestamp: int) -> bool:
        """Return whether the clock starts again at a key frame, as it does in joined files."""
        if self._latest is None or key_timestamp > self._latest:
            return False
        # In other containers, two frames share a timestamp if the time base is too coarse.
        return key_timestamp < self._latest or self.format == MPEG_TS

    def _mark(self, damage: Damage | None) -> None:
        """Put a marker after the packets so far, or before the last if that may be damaged too."""
        if damage is None:
            return
        marker = Packet(None, self.end_timestamp, damage.reason)
        if damage.reaches_back and self._ready and self._ready[-1].damage is None:
            self._recent.pop().is_key = False
            self._ready.insert(len(self._ready) - 1, marker)
        else:
            self._ready.append(marker)
        self._mark_frames_after_gap()
        self._recent.clear()

    def _mark_frames_after_gap(self) -> None:
        """Find the frames that were decoded early, for the sake of B-frames that are now lost."""
        shown = [each for each in self._recent if each.is_shown and each.timestamp is not None]
        if not (shown and self.stream.codec_context.reorder_depth and self._frame_duration):
            return
        shown.sort(key=lambda each: each.timestamp or 0)
        # Only the last few can still have been waiting to be displayed.
        waiting = shown[-self.stream.codec_context.reorder_depth - 1 :]
        is_after_gap = False
        for earlier, later in pairwise(waiting):
            interval = (later.timestamp or 0) - (earlier.timestamp or 0)
            is_after_gap |= interval > _MAX_INTERVAL * self._frame_duration
            later.follows_loss = is_after_gap

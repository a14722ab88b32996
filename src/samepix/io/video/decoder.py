"""Decodes packets to frames in display order, and leaves out every frame that damage may reach.

FFmpeg's frame threads report an error late, and PyAV drops one that arrives while the decoder is
drained. So at any sign of damage, the packets since the last key frame are decoded again on one
thread. The result is then the same for every thread count.
"""

import io
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import av
from av.codec.codec import Capabilities
from av.video.frame import PictureType

from samepix.core.limits import size_error
from samepix.io.video.bitstream import has_only_av1_units
from samepix.io.video.containers import AVI, DAMAGED
from samepix.io.video.demuxer import MAX_REORDER, SELF_CHECKING_CODECS, Packet, PacketData

_MAX_THREADS = 16  # FFmpeg's advice; each thread holds a frame
_MAX_H264_DELAY = 15  # frames; the decoder's buffer has room for one more
_MAX_HELD_FRAMES = 16  # the longest run of B-frames that encoders write
_MAX_REPLAY_BYTES = 64 << 20
_PACKET_OVERHEAD = 512  # bytes
_B_FRAME = int(PictureType.B)
# FFmpeg's `err_detect`. The self-checking decoders would "explode" at harmless flaws too.
_STRICT, _LENIENT = "crccheck+explode", {"h264": "aggressive"}


class Decoded(NamedTuple):
    """A frame's place in display order. ``frame`` is None if damage has taken it.

    ``damage`` is set once for each damaged stretch: on its first frame, or else on its marker.
    """

    packet: Packet
    timestamp: int | None
    frame: av.VideoFrame | None = None
    damage: str | None = None


def decode(stream: av.VideoStream, packets: Iterable[Packet], threads: int) -> Iterator[Decoded]:
    """Yield an entry for each shown packet that gives a frame or that is lost to damage."""
    following: int | None = None  # when the last frame stops being displayed
    for entry in _decode_runs(stream, _Queue(packets), _Decoder(stream, threads)):
        # MPEG's streams need not store every frame's time.
        timestamp = entry.timestamp if entry.packet.is_timed or following is None else following
        is_known = entry.frame is not None and timestamp is not None
        following = (timestamp or 0) + entry.packet.duration if is_known else None
        yield entry if timestamp == entry.timestamp else entry._replace(timestamp=timestamp)


def _decode_runs(stream: av.VideoStream, queue: "_Queue", decoder: "_Decoder") -> Iterator[Decoded]:
    follows_damage = False
    while queue.peek() is not None:
        run = _Run(decoder, follows_damage)
        yield from run.decode(queue)
        if decoder.lag and run.is_suspect and run.can_replay:
            queue.put_back(run.packets)
            run = _Run(_Decoder(stream, 1), follows_damage, run.has_delivered)
            yield from run.decode(queue)
        yield from run.finish(queue)
        follows_damage = run.is_damaged


class _Queue:
    """An iterator of packets that can take some back."""

    def __init__(self, packets: Iterable[Packet]) -> None:
        self._packets = iter(packets)
        self._front: deque[Packet] = deque()

    def peek(self) -> Packet | None:
        if not self._front and (packet := next(self._packets, None)) is not None:
            self._front.append(packet)
        return self._front[0] if self._front else None

    def pop(self) -> Packet:
        return self._front.popleft()

    def put_back(self, packets: list[Packet]) -> None:
        self._front.extendleft(reversed(packets))


class _Decoder:
    """An FFmpeg decoder, independent of the container.

    Attributes:
        lag: How many packets later a packet's result is returned.
        reorder_depth: How many frames can be decoded before a frame, but displayed after it.
        has_field_packets: Whether the second field of an interlaced frame may be a packet.
        may_hide_frames: Whether a packet that gives no frame, and no error, is suspect.
    """

    def __init__(self, stream: av.VideoStream, threads: int, is_strict: bool = False) -> None:
        self._stream, template = stream, stream.codec_context
        # This is PyAV's only way to copy all of a stream's parameters, such as its display matrix.
        with av.open(io.BytesIO(), "w", "null") as output:
            copy = output.add_stream_from_template(stream, opaque=True)
            self._context: av.VideoCodecContext = copy.codec_context
        with suppress(UnicodeError):
            self._context.codec_tag = template.codec_tag
        threads = min(threads, _MAX_THREADS)
        self.reorder_depth = self._delay = template.reorder_depth
        self.has_field_packets = template.name == "h264"
        self.is_avi = stream.container.format.name == AVI
        self._is_av1 = template.codec.canonical_name == "av1"
        is_lenient = template.name in SELF_CHECKING_CODECS and not is_strict
        self.may_hide_frames = is_lenient
        checks = _LENIENT.get(template.name, "0") if is_lenient else _STRICT
        self._context.options = {"err_detect": checks}
        # A frame's flags are copied out when it is due, even if its thread is still decoding it.
        # H.264's decoder can be made to wait until that thread is done, and MPEG-4's cannot.
        if is_strict and template.name == "h264":
            self._delay = _MAX_H264_DELAY  # so that it drops no frame for being out of order
        elif self._delay and template.name == "h264":
            threads = max(min(threads, _MAX_H264_DELAY - self._delay), 1)
            self._delay += threads if threads > 1 else 0
        elif self._delay and template.name == "mpeg4":
            threads = 1
        self._must_idle = template.name == "h264" and threads > 1
        self._last_data: PacketData | None = None
        self._context.thread_type, self._context.thread_count = "AUTO", threads
        self._context.reorder_depth = self._delay
        self._context.open()
        overlapping = Capabilities.frame_threads | Capabilities.auto_threads
        self.lag = threads - 1 if template.codec.capabilities & overlapping else 0

    def send(self, data: PacketData, number: int) -> list[av.VideoFrame]:
        """Decode a packet. Its frame will have ``number`` as its pts, which identifies it."""
        if data.is_discard:  # the decoder would drop its frame, and with it the flag for damage
            data = _without_flags(data)
        data.pts, self._last_data = number, data
        return self._context.decode(data)

    def hid_error(self, packets: dict[int, Packet], frameless: int) -> bool:
        """Return whether a packet gave no frame because of an error that was not reported.

        If not, the stream has such packets by design, and they are not decoded again.
        """
        if self._is_av1:  # the decoder ignores unknown units, and so zeros
            data = packets[frameless].data
            return data is not None and not has_only_av1_units(memoryview(data))
        if not self.may_hide_frames:
            return False
        strict = _Decoder(self._stream, 1, is_strict=True)
        shown: list[int | None] = []
        for number, packet in packets.items():
            try:
                if packet.data is not None:
                    shown += [frame.pts for frame in strict.send(packet.data, number)]
            except av.FFmpegError:
                if number >= frameless:  # the error may show only where the frame is referred to
                    return True
                if not packet.is_leading:  # a flaw that has done no harm
                    break
        else:
            with suppress(av.FFmpegError):
                shown += [frame.pts for frame in strict.drain()]
            if frameless in shown and not self.is_avi and _is_out_of_order(packets, shown):
                return True
        self.may_hide_frames = False
        return False

    def drain(self) -> list[av.VideoFrame]:
        """Return the frames that the decoder still holds, and reset it."""
        frames = []
        try:
            if self._must_idle and self._last_data is not None:
                # Draining takes all frames at once. Skipped packets first let each thread finish.
                self._context.skip_frame = "ALL"
                for _ in range(self.lag):
                    frames += self._context.decode(self._last_data)
            return frames + self._context.decode(None)
        finally:
            self._context.flush_buffers()
            self._context.skip_frame, self._last_data = "DEFAULT", None
            self._context.reorder_depth = self._delay


def _is_out_of_order(packets: dict[int, Packet], shown: list[int | None]) -> bool:
    """Return whether the packets have display times, and their frames came in another order."""
    timed = {number: each.timestamp or 0 for number, each in packets.items() if each.is_timed}
    stored, displayed = list(timed.values()), [timed[each] for each in shown if each in timed]
    return stored != sorted(stored) and displayed != sorted(displayed)


def _without_flags(data: PacketData) -> PacketData:
    copy: PacketData = av.Packet(data.size)
    copy.update(bytes(data))
    copy.is_keyframe = data.is_keyframe
    for side_data in data.iter_sidedata():
        copy.set_sidedata(side_data)
    return copy


class _Run:
    """Decodes consecutive packets, numbered from 0, up to a gap, a new sequence or damage."""

    def __init__(
        self, decoder: _Decoder, follows_damage: bool, has_delivered: bool = False
    ) -> None:
        self._decoder, self._follows_damage = decoder, follows_damage
        self._kept: dict[int, Packet] = {}  # since the last key frame that was delivered
        self._kept_bytes = self._count = self._keys = 0
        self._orphans: set[int] = set()  # they may refer to frames from before the run
        self._repeats: set[int] = set()  # they were done before they were sent
        self._awaited: dict[int, None] = {}  # the packets that have not given a frame, in order
        self._held: list[tuple[int, av.VideoFrame]] = []
        self._damaged_from: int | None = None
        self.can_replay, self.has_delivered = True, has_delivered

    @property
    def is_damaged(self) -> bool:
        return self._damaged_from is not None

    @property
    def packets(self) -> list[Packet]:
        return list(self._kept.values())

    @property
    def is_suspect(self) -> bool:
        return self.is_damaged or bool(self._awaited)

    def decode(self, queue: _Queue) -> Iterator[Decoded]:
        """Yield the frames that are certainly intact. `finish` yields the rest."""
        while self._damaged_from is None and (packet := queue.peek()) is not None:
            # Unless it is drained before new parameters, FFmpeg gives their colour tags to the
            # frames that it still holds, or drops those frames.
            if (packet.follows_gap or packet.starts_sequence) and self._count:
                break
            number = self._keep(queue.pop())
            if packet.data is None:
                self._damaged_from = number
                break
            try:
                frames = self._decoder.send(packet.data, number)
            except av.MemoryError:
                raise
            except av.FFmpegError:
                self._blame(number - self._decoder.lag)
                continue
            yield from self._received(frames)
        try:
            frames = self._decoder.drain()
        except av.MemoryError:
            raise
        except av.FFmpegError:
            self._blame(self._count - 1 - self._decoder.lag)
            return
        yield from self._received(frames)

    def _keep(self, packet: Packet) -> int:
        number = self._count
        self._count += 1
        self._keys += packet.is_key
        self._kept[number] = packet
        self._kept_bytes += _weight(packet)
        if self._keys == 0 or (self._keys == 1 and packet.is_leading):
            self._orphans.add(number)
        if packet.is_done:
            self._repeats.add(number)
        elif packet.is_shown and number not in self._orphans:
            self._awaited[number] = None
        if self._kept_bytes > _MAX_REPLAY_BYTES:
            self._forget_before(number - MAX_REORDER - 2 * _MAX_THREADS)
            self.can_replay = False
        return number

    def _forget_before(self, end: int) -> None:
        for number in range(next(iter(self._kept)), end):
            self._kept_bytes -= _weight(self._kept.pop(number))
            self._orphans.discard(number)
            self._repeats.discard(number)
            self._awaited.pop(number, None)

    def _blame(self, number: int) -> None:
        """Record that decoding failed at a packet, unless that was to be expected."""
        number = max(number, next(iter(self._kept)))
        if number not in self._orphans:
            known = self._damaged_from
            self._damaged_from = number if known is None else min(known, number)

    def _received(self, frames: list[av.VideoFrame]) -> Iterator[Decoded]:
        for frame in frames:
            if error := size_error(frame.height, frame.width):
                raise error
            number = frame.pts if frame.pts in self._kept else self._count - 1
            assert number is not None
            self._awaited.pop(number, None)
            if frame.interlaced_frame and self._decoder.has_field_packets:
                self._decoder.may_hide_frames = False
            if frame.is_corrupt:
                self._blame(number)
            elif self._kept[number].is_shown and number not in self._repeats:
                self._held.append((number, frame))
            if self._held and not self.is_damaged and not self._must_wait():
                self._check_frameless(max(held for held, _ in self._held))
                if not self.is_damaged:
                    yield from self._release()

    def _check_frameless(self, end: int) -> None:
        """Look for damage in the first packet before ``end`` that has given no frame."""
        number = next(iter(self._awaited), end)
        is_checkable = number < end and self.has_delivered and self.can_replay
        if is_checkable and self._decoder.hid_error(self._kept, number):
            self._blame(number)

    def _must_wait(self) -> bool:
        """A B-frame comes out before the frames that it refers to, which may yet prove damaged."""
        number, frame = self._held[-1]
        if number == 0 and self._decoder.reorder_depth:  # its leading frames are not known yet
            return True
        if frame.pict_type != _B_FRAME or len(self._held) > _MAX_HELD_FRAMES:
            return False
        return next(iter(self._awaited), number) < max(held for held, _ in self._held)

    def _release(self) -> list[Decoded]:
        held, self._held = self._held, []
        entries = self._entries(held)
        last = max(number for number, _ in held)
        # Some packets give no frame, such as the second field of an interlaced one.
        frameless = [number for number in self._awaited if number < last]
        for number in frameless:
            del self._awaited[number]
        if self._follows_damage and not self.has_delivered and self._decoder.is_avi:
            # They are the key frame's leading frames, which AVI's timestamps do not reveal.
            lost = [Decoded(self._kept[each], self._kept[each].timestamp) for each in frameless]
            entries = _with_rising_times(lost + entries)
        self.has_delivered = True
        for number, frame in held:
            is_key = number in self._kept and self._kept[number].is_key
            if is_key and frame.pict_type not in (PictureType.P, _B_FRAME):
                self._forget_before(number)
                self.can_replay = True
        return entries

    def _entries(self, held: list[tuple[int, av.VideoFrame]]) -> list[Decoded]:
        entries = []
        for number, frame in held:
            packet = self._kept[number]
            packet.is_done = True
            entries.append(Decoded(packet, packet.timestamp, frame))
        return _with_rising_times(entries) if len(entries) > 1 else entries

    def finish(self, queue: _Queue) -> Iterator[Decoded]:
        """Yield the remaining frames. After damage, skip the packets up to the next key frame."""
        if self._decoder.lag and self._awaited and not self.can_replay:
            self._blame(next(iter(self._awaited)))
        elif not self.is_damaged:
            self._check_frameless(self._count)
        if (first := self._damaged_from) is None:
            yield from self._entries(self._held)
            return
        culprit = self._kept[first]
        intact = [held for held in self._held if held[0] < first]
        is_timed = all(packet.is_timed for packet in self._kept.values())
        has_display_times = is_timed and not self._decoder.is_avi and culprit.timestamp is not None
        if not has_display_times:
            # Nothing tells whether the lost frames are displayed before the last few intact ones.
            del intact[max(len(intact) - self._decoder.reorder_depth, 0) :]
        entries = self._entries([held for held in intact if not self._kept[held[0]].follows_loss])
        withheld = {*self._awaited, *(number for number, _ in self._held)}
        earlier = [self._kept[number] for number in sorted(withheld) if number < first]
        queue.put_back([packet for number, packet in self._kept.items() if number > first])
        lost = [each for each in (*earlier, culprit, *_skip_to_key(queue)) if _is_pending(each)]
        for packet in lost:
            packet.is_done = True
        entries += [Decoded(packet, packet.timestamp) for packet in lost]
        if has_display_times:
            entries.sort(key=lambda entry: _none_last(entry.timestamp))
        entries = _with_rising_times(entries)
        if not lost:
            entries.append(Decoded(Packet(None, culprit.timestamp), culprit.timestamp))
        place = next(index for index, entry in enumerate(entries) if entry.frame is None)
        entries[place] = entries[place]._replace(damage=culprit.damage or DAMAGED)
        yield from entries


def _skip_to_key(queue: _Queue) -> Iterator[Packet]:
    """Yield the packets before the next key frame, and its leading frames, which need them."""
    while (packet := queue.peek()) is not None and not packet.is_key:
        queue.pop().data = None
        yield packet
    if packet is None:
        return
    group = [queue.pop()]
    while (packet := queue.peek()) is not None and packet.is_leading:
        group.append(queue.pop())
    queue.put_back(group)
    yield from group[1:]


def _with_rising_times(entries: list[Decoded]) -> list[Decoded]:
    """Sort the timestamps but not the frames. Some files have theirs in decoding order."""
    if not all(entry.packet.is_timed for entry in entries):
        return entries
    timestamps = sorted((entry.timestamp for entry in entries), key=_none_last)
    return [
        entry if own == entry.timestamp else entry._replace(timestamp=own)
        for entry, own in zip(entries, timestamps, strict=True)
    ]


def _is_pending(packet: Packet) -> bool:
    return packet.is_shown and not packet.is_done


def _weight(packet: Packet) -> int:
    return _PACKET_OVERHEAD + (0 if packet.data is None else packet.data.size)


def _none_last(timestamp: int | None) -> float:
    return math.inf if timestamp is None else timestamp

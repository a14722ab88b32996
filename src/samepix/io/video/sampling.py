"""Takes a selection of frames from a video, in display order or in the order of its indices."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from itertools import pairwise
from typing import NamedTuple

import av

from samepix.errors import InputError
from samepix.io.video.decoder import decode
from samepix.io.video.demuxer import Demuxer
from samepix.io.video.seeking import (
    UnpredictableError,
    check_predictable,
    decode_selected,
    numbered,
    starts_cleanly,
)
from samepix.io.video.selection import Sampler, Selection
from samepix.io.video.source import VideoSource
from samepix.runtime.threads import thread_count

_MAX_HELD_BYTES = 512 << 20  # of frames that are decoded earlier than `indices` needs them
_PAST_ANY_END = 1 << 62


class Sample(NamedTuple):
    """A frame of the clip, and how many times it is selected. A lost frame is None."""

    number: int  # its index in the clip
    time: float | None
    frame: av.VideoFrame | None
    copies: int
    damage: str | None = None


class Video:
    """A source that is open. It is opened again for each further pass, if that is possible."""

    def __init__(self, source: VideoSource) -> None:
        self.source = source
        self._unused: Demuxer | None = Demuxer(source)
        stream, container = self._unused.stream, self._unused.container
        self.can_reopen = source.can_reopen(container)
        self.frame_rate = self._unused.frame_rate
        self.has_stated_rate = bool(stream.average_rate)
        self.coded_size = stream.codec_context.height, stream.codec_context.width
        self.stated_count = stream.frames or None
        self.stated_duration = self._unused.seconds(stream.duration)
        # Without an index, FFmpeg estimates the duration from the last timestamp or the bit rate.
        self.is_duration_exact = bool(self.stated_count and self.stated_duration)
        if self.stated_duration is None and container.duration is not None:
            self.stated_duration = container.duration / av.time_base

    def close(self) -> None:
        if self._unused is not None:
            self._unused.close()
            self._unused = None

    def _open(self) -> Demuxer:
        demuxer, self._unused = self._unused, None
        return demuxer or Demuxer(self.source)

    def samples(self, selection: Selection) -> Generator[Sample, None, None]:
        """Yield the selected frames in display order, and the damage that is met on the way."""
        last_frame = -1
        if self.can_reopen and selection.skips_frames:
            with suppress(UnpredictableError), self._open() as demuxer:
                for sample in self._by_seeking(demuxer, selection):
                    yield sample
                    last_frame = sample.number if sample.copies else last_frame
                return
        with self._open() as demuxer:
            for sample in _by_counting(demuxer, selection, thread_count()):
                if sample.number > last_frame:
                    yield sample

    def _by_seeking(self, demuxer: Demuxer, selection: Selection) -> Iterator[Sample]:
        check_predictable(demuxer)
        first = None if starts_cleanly(demuxer) else self._first_timestamp()
        entries = decode_selected(demuxer, Sampler(selection), first, thread_count())
        for packet, timestamp, frame, damage in entries:
            time = demuxer.seconds(timestamp)
            if packet.copies or (damage and not selection.is_past_end(time)):
                yield Sample(packet.index, time, frame, packet.copies, damage)

    def _first_timestamp(self) -> int | None:
        with Demuxer(self.source) as demuxer:
            entry = next(decode(demuxer.stream, demuxer, 1), None)
        if entry is None or entry.frame is None or entry.timestamp is None:
            raise UnpredictableError
        if demuxer.codec == "h264" and entry.frame.interlaced_frame:
            raise UnpredictableError
        return entry.timestamp

    def first_frame(self) -> av.VideoFrame | None:
        """Return the first intact frame, from a pass of its own."""
        with Demuxer(self.source) as demuxer:
            return next((e.frame for e in decode(demuxer.stream, demuxer, 1) if e.frame), None)

    def count_frames(self) -> int:
        """Return the number of frames, counting packets if each is one, and otherwise decoding."""
        with suppress(UnpredictableError), Demuxer(self.source) as demuxer:
            check_predictable(demuxer)
            sampler = Sampler(Selection(indices=(_PAST_ANY_END,)))
            packets = numbered(demuxer, sampler, self._first_timestamp())
            return 1 + max((packet.index for packet in packets if packet.is_shown), default=-1)
        with Demuxer(self.source) as demuxer:
            return sum(e.packet.is_shown for e in decode(demuxer.stream, demuxer, thread_count()))

    def measure_duration(self) -> float | None:
        """Return when the last frame ends, from the timestamps of all the packets."""
        with Demuxer(self.source) as demuxer:
            for _ in demuxer:
                pass
            return demuxer.seconds(demuxer.end_timestamp)

    def in_given_order(
        self, selection: Selection, has_damage: Callable[[], bool]
    ) -> Generator[Sample, None, None]:
        """Yield the frames of ``selection.indices`` in that order, and damage as it is met."""
        indices = self._from_start(selection.indices or ())
        size = len(indices)
        if self.can_reopen and any(later < earlier for earlier, later in pairwise(indices)):
            size = _MAX_HELD_BYTES // max(3 * self.coded_size[0] * self.coded_size[1], 1)
        for start in range(0, len(indices), max(size, 1)):
            part = tuple(indices[start : start + max(size, 1)])
            # The time limits apply afterwards, so that an index outside them is still found.
            with closing(self.samples(Selection(indices=part))) as samples:
                for sample in _reordered(samples, part):
                    if isinstance(sample, Sample):
                        is_inside = Sampler(selection._replace(indices=None)).take(0, sample.time)
                        yield sample._replace(copies=min(sample.copies, is_inside))
                    elif not has_damage():
                        raise self._out_of_range(sample)

    def _from_start(self, indices: tuple[int, ...]) -> list[int]:
        if min(indices, default=0) >= 0:
            return list(indices)
        if not self.can_reopen:
            raise InputError(
                "a negative index needs the frame count, which a pipe or a live stream lacks",
                hint="count from the start",
            )
        count = self.count_frames()
        if min(indices) < -count:
            raise self._out_of_range(min(indices))
        return [index + count if index < 0 else index for index in indices]

    def _out_of_range(self, index: int) -> InputError:
        count = f", which has {self.count_frames():,} frames" if self.can_reopen else ""
        return InputError(f"the index {index:,} is outside the video{count}")


def _by_counting(demuxer: Demuxer, selection: Selection, threads: int) -> Iterator[Sample]:
    sampler, index = Sampler(selection), 0
    for packet, timestamp, frame, damage in decode(demuxer.stream, demuxer, threads):
        time = demuxer.seconds(timestamp)
        copies = sampler.take(index, time) if packet.is_shown else 0
        if selection.is_past_end(time):
            return
        if copies or damage:
            yield Sample(index, time, frame, copies, damage)
        index += packet.is_shown
        if sampler.is_finished:
            return
    if not index:
        yield Sample(0, None, None, 0, "the video has no frames")


def _reordered(samples: Iterator[Sample], indices: tuple[int, ...]) -> Iterator[Sample | int]:
    """Yield the sample for each index, or the index itself if the video ends before it."""
    uses = Counter(indices)
    held: dict[int, Sample] = {}
    for index in indices:
        while index not in held and (sample := next(samples, None)) is not None:
            if sample.damage:
                yield sample._replace(copies=0)
            if sample.copies:
                held[sample.number] = sample._replace(damage=None)
        uses[index] -= 1
        yield held.get(index, index) if uses[index] else held.pop(index, index)

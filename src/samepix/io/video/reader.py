"""`VideoReader`: the iterator that `read_video` returns."""

import os
import threading
from collections.abc import Generator
from typing import Self

from samepix.errors import InputError, SamepixError
from samepix.image import Image
from samepix.io.naming import blamed_on
from samepix.io.video.frames import display_size, frame_image
from samepix.io.video.sampling import Video
from samepix.io.video.selection import Selection
from samepix.io.video.source import VideoSource
from samepix.io.video.swscale import Converter
from samepix.runtime.fork_safety import lazy
from samepix.runtime.threads import thread_count


class VideoReader:
    """An iterator over a video's selected frames. Its other attributes describe the whole clip.

    They can be read before, during or after iterating.

    Attributes:
        errors: With ``on_error="skip"``, an `InputError` for each damaged stretch so far. Its
            ``frame`` is the index at which frames are missing.
    """

    def __init__(self, source: VideoSource, selection: Selection, skips_damage: bool) -> None:
        with blamed_on(source.name):
            self._video = Video(source)
        self._name = source.name
        self.errors: list[InputError] = []
        self._images = _images(self._video, selection, self.errors if skips_damage else None)
        self._lock = threading.Lock()  # `batches` iterates on another thread
        self._process: int | None = None  # in which decoding began
        self._peeked: Image | SamepixError | None = None
        self._first_size: tuple[int, int] | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Image:
        if self._process not in (None, os.getpid()):
            raise InputError(
                "decoding began before this process was forked, so its threads do not exist here",
                hint="call read_video in this process",
                file=self._name,
            )
        with self._lock:
            peeked, self._peeked = self._peeked, None
            if isinstance(peeked, SamepixError):
                raise peeked
            return peeked or self._decode_next()

    def _decode_next(self) -> Image:
        self._process = os.getpid()
        image = next(self._images)
        self._first_size = self._first_size or (image.height, image.width)
        return image

    def close(self) -> None:
        """Stop iterating, and release the file and the decoder's threads."""
        with self._lock:
            self._peeked = None
            self._images.close()
            self._video.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @lazy
    def fps(self) -> float | None:
        """The frame rate that the container states, or else the average, if it can be measured."""
        if self._video.has_stated_rate or not self._video.can_reopen:
            return self._video.frame_rate
        count, duration = self.frame_count, self.duration
        return count / duration if count and duration else self._video.frame_rate

    @lazy
    def frame_count(self) -> int | None:
        """The number of frames. A pipe or a live stream has what its header states, or None."""
        with blamed_on(self._name):
            return (
                self._video.count_frames() if self._video.can_reopen else self._video.stated_count
            )

    @lazy
    def duration(self) -> float | None:
        """The length in seconds, or None if there are no timestamps or the stream has no end."""
        if self._video.is_duration_exact or not self._video.can_reopen:
            return self._video.stated_duration
        with blamed_on(self._name):
            return self._video.measure_duration()

    @property
    def height(self) -> int:
        """The height of the first frame, after its display rotation."""
        return self._size[0]

    @property
    def width(self) -> int:
        """The width of the first frame, after its display rotation."""
        return self._size[1]

    @lazy
    def _size(self) -> tuple[int, int]:
        """PyAV gives the rotation only with a decoded frame."""
        if self._video.can_reopen:
            with blamed_on(self._name):
                frame = self._video.first_frame()
                return self._video.coded_size if frame is None else display_size(frame)
        with self._lock:
            try:
                if self._first_size is None:
                    self._peeked = self._decode_next()
            except SamepixError as error:
                self._peeked = error
            except StopIteration:
                pass
        return self._first_size or self._video.coded_size

    def __repr__(self) -> str:
        return f"VideoReader({self._name!r})" if self._name else "VideoReader()"


def _images(
    video: Video, selection: Selection, errors: list[InputError] | None
) -> Generator[Image, None, None]:
    """Yield the selected frames. Damage is added to ``errors``, or raised if that is None.

    This is not a method, because a reference cycle would keep the file open and a frame alive.
    """
    name, converter = video.source.name, Converter(thread_count())
    reported: set[int] = set()
    if selection.indices is None:
        samples = video.samples(selection)
    else:
        samples = video.in_given_order(selection, lambda: bool(errors))
    try:
        while True:
            with blamed_on(name):
                sample = next(samples, None)
            if sample is None:
                return
            index, time, frame, copies, damage = sample
            if damage is not None:
                error = InputError(damage, file=name, frame=index)
                if errors is None:
                    raise error
                if index not in reported:  # a further pass meets the same damage again
                    reported.add(index)
                    errors.append(error)
            if frame is not None and copies:
                with blamed_on(name, index):
                    image = frame_image(frame, converter, time, index)
                for _ in range(copies):
                    yield image
    finally:
        samples.close()
        video.close()

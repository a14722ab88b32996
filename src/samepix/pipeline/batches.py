"""`Pipeline.batches`: runs a pipeline over any number of images, one batch at a time."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import accumulate, islice
from numbers import Integral
from operator import attrgetter
from typing import Any

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.limits import LIMITS, limit_error
from samepix.core.views import HOST
from samepix.devices import get_device
from samepix.errors import InputError, PipelineError, SamepixError
from samepix.image import Image
from samepix.io.classify import InputType, classify
from samepix.io.source import Source
from samepix.pipeline import Pipeline, planner_of
from samepix.pipeline.call import call
from samepix.pipeline.chunks import Chunk, read_chunks
from samepix.pipeline.loading import TYPICAL_PHOTO, Loader
from samepix.tensor import Batch, Part, parts_of, result_view

_MAX_PIXEL_BYTES = 256 << 20  # in one chunk, and again in the images that are decoded ahead


class StreamBatch(Batch):
    """A `Batch` from a stream. Its ``source_index`` counts from the start of the stream."""

    errors: Mapping[int, SamepixError]
    """The error of each input that was skipped since the last batch, by its index in the stream."""

    def __init__(self, batch: Batch, source_index: Array, errors: Mapping[int, SamepixError]):
        vars(self).update(vars(batch), _source_index=source_index, errors=errors)

    def to(self, device: str, stream: object = None) -> "StreamBatch":
        return StreamBatch(super().to(device, stream), self.source_index, self.errors)


def batches(
    pipe: Pipeline, iterable: Iterable[Any], size: int, device: str | None, on_error: str
) -> Generator[StreamBatch, None, None]:
    """Check the arguments now, and return a generator that reads nothing until it is advanced."""
    can_iterate = isinstance(iterable, Iterable) or hasattr(iterable, "__getitem__")  # a Dataset
    if classify(iterable) in (InputType.PATH, InputType.BYTES) or not can_iterate:
        raise InputError(
            f"batches takes an iterable of images, not a {type(iterable).__name__}",
            hint="pass a list of paths, or samepix.read_video(path)",
        )
    check_batch_size(size, "size")
    if on_error not in ("raise", "skip"):
        raise InputError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
    loader = Loader(pipe, get_device(HOST if device is None else device).name)
    return _batches(loader, iterable, _BatchBuilder(loader, int(size), device, on_error == "skip"))


def check_batch_size(size: object, argument: str) -> None:
    if isinstance(size, bool) or not isinstance(size, Integral) or int(size) < 1:
        raise InputError(f"{argument} must be a positive integer, not {size!r}")
    if int(size) > LIMITS.batch:
        raise limit_error("batch", f"a batch of {size:,} images")


def _batches(
    loader: Loader, items: Iterable[Any], builder: "_BatchBuilder"
) -> Generator[StreamBatch, None, None]:
    # A list's items already exist, so taking one cannot overwrite another.
    if type(items) not in (list, tuple, np.ndarray):
        items = loader.detached(items)
    chunks = read_chunks(
        loader,
        enumerate(items),
        is_full=builder.is_full,
        read_ahead=builder.size,
        max_bytes=_MAX_PIXEL_BYTES,
        size_of=attrgetter("pixel_bytes"),
        flush_on_error=True,  # the frames before the end of a truncated video are still valid
    )
    with closing(chunks):
        for chunk in chunks:
            builder.add(chunk)
            if not chunk.was_split:
                yield builder.take()


class _BatchBuilder:
    """Collects the next batch. Large images take several chunks, so that their pixels are freed."""

    def __init__(self, loader: Loader, size: int, device: str | None, skip: bool) -> None:
        self.size = size
        self._pipe, self._device, self._skip = loader.pipe, device, skip
        self._loader = loader
        self._needs_whole_batch = loader.needs_whole_batch
        self._last_spec = TYPICAL_PHOTO
        self._reset()

    def _reset(self) -> None:
        self._count = 0
        self._results: list[Batch] = []
        self._source_index: list[int] = []
        self._errors: dict[int, SamepixError] = {}

    def is_full(self, chunk: Chunk[int]) -> bool:
        """Return whether the chunk completes the batch. Skipped inputs do not count."""
        self._collect_errors(chunk)
        if self._count + len(chunk.loaded) == self.size:
            self._reject_after_padding(chunk)
        return self._count + len(chunk.loaded) == self.size

    def _collect_errors(self, chunk: Chunk[int]) -> None:
        for index, error in chunk.errors.items():
            self._errors[index] = error._replace(image=index, input=None)
            if not self._skip:
                raise self._errors[index]
        chunk.errors.clear()

    def _reject_after_padding(self, chunk: Chunk[int]) -> None:
        """Reject inputs until the steps after ``Pad(to_largest=True)`` accept the rest.

        The padding spreads one image's error to the others, so each is also tried alone. If all
        are accepted alone, the largest has made the padding too large.
        """
        loaded = chunk.loaded
        while self._needs_whole_batch and loaded and (error := self._error(chunk.images(loaded))):
            alone = {index: own for index in loaded if (own := self._error(loaded[index].images))}
            same = {index: own for index, own in alone.items() if own.reason == error.reason}
            largest = max(loaded, key=lambda index: loaded[index].pixel_bytes)
            rejected = same or dict(islice(alone.items(), 1)) or {largest: error}
            for index, own in rejected.items():
                file = loaded.pop(index).file
                chunk.errors[index] = own._replace(file=own.file or file)
            self._collect_errors(chunk)

    def _error(self, images: Sequence[Image]) -> SamepixError | None:
        try:
            self._pipe.shapes(images)
        except PipelineError as error:
            return error
        return None

    def add(self, chunk: Chunk[int]) -> None:
        """Run the pipeline on a chunk, and release its pixels."""
        if len(chunk.loaded) < self.size:  # otherwise `is_full` has done this
            self._reject_after_padding(chunk)
        if not chunk.loaded:
            return
        images = chunk.images(chunk.loaded)
        result = self._pipe(images, device=self._device)
        indices = [
            index for index, loaded in chunk.loaded.items() for _ in range(loaded.image_count)
        ]
        self._results.append(result)
        self._source_index += [indices[image] for image in result.source_index.tolist()]
        self._count += len(chunk.loaded)
        self._last_spec = self._loader.sources(images[-1])[0].spec
        chunk.loaded.clear()

    def take(self) -> StreamBatch:
        batch = _concatenate(self._results) if self._results else self._empty()
        errors = dict(sorted(self._errors.items()))
        source_index = np.array(self._source_index, np.intp)
        self._reset()
        return StreamBatch(batch, source_index, errors)

    def _empty(self) -> Batch:
        """Return a batch with no rows. It has the row shape of the last batch, if there was one."""
        sources = [Source(self._last_spec, 0)]
        try:
            planned = planner_of(self._pipe).planned(sources)
        except PipelineError:
            planned = planner_of(Pipeline()).planned(sources)
        return call(sources, planned, self._device, None, None)


def _concatenate(results: Sequence[Batch]) -> Batch:
    if len(results) == 1:
        return results[0]
    parts = [part for result in results for part in parts_of(result)]
    if len({(view.shape[1:], view.dtype) for view, _ in parts}) > 1:
        return Batch(parts, None, results[0].device, times=_times(results))
    copy = Pipeline()(list(results), device=results[0].device)
    whole, starts = result_view(copy), accumulate((view.shape[0] for view, _ in parts), initial=0)
    moved = [
        Part(whole.rows(start, view.shape[0]), trace)
        for start, (view, trace) in zip(starts, parts, strict=False)
    ]
    return Batch(moved, whole, copy.device, times=_times(results))


def _times(results: Sequence[Batch]) -> Array | None:
    if all(result.times is None for result in results):
        return None
    parts = [np.full(len(each), np.nan) if each.times is None else each.times for each in results]
    return np.concatenate(parts)

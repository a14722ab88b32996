"""`Pipeline.batches`: any number of images, a batch at a time."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import accumulate, count, islice
from numbers import Integral
from typing import Any

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.limits import LIMITS, past_limit
from samepix.devices import get_device
from samepix.errors import InputError, PipelineError, SamepixError
from samepix.image import Image, planes_of, spec_of
from samepix.io.classify import InputType, classify
from samepix.io.source import Source
from samepix.pipeline import Pipeline, planner_of
from samepix.pipeline.call import call
from samepix.pipeline.loading import USUAL_PHOTO, Loaded, Loader
from samepix.runtime.prefetch import Reserve, ahead
from samepix.tensor import Batch, Part, parts_of, result_view

_PIXEL_BUDGET = 256 << 20  # for what is decoded ahead, and again for what awaits its call


class StreamBatch(Batch):
    """A `Batch` out of a stream. Its ``source_index`` counts from the stream's start."""

    errors: Mapping[int, SamepixError]
    """What was skipped since the last batch, by its index in the stream."""

    def __init__(self, batch: Batch, source_index: Array, errors: Mapping[int, SamepixError]):
        vars(self).update(vars(batch), _source_index=source_index, errors=errors)

    def to(self, device: str, stream: object = None) -> "StreamBatch":
        return StreamBatch(super().to(device, stream), self.source_index, self.errors)


def batches(
    pipe: Pipeline, iterable: Iterable[Any], size: int, device: str | None, on_error: str
) -> Generator[StreamBatch, None, None]:
    """Checks the arguments now, though nothing is read until the first batch is asked for."""
    if classify(iterable) in (InputType.PATH, InputType.BYTES) or not _is_iterable(iterable):
        raise InputError(
            f"batches takes an iterable of images, not a {type(iterable).__name__}",
            hint="pass a list of paths, or samepix.read_video(path)",
        )
    check_size(size, "size")
    if on_error not in ("raise", "skip"):
        raise InputError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
    if device is not None:
        get_device(device)
    return _batches(pipe, Loader(pipe), iterable, int(size), device, on_error == "skip")


def check_size(size: object, argument: str) -> None:
    if isinstance(size, bool) or not isinstance(size, Integral) or int(size) < 1:
        raise InputError(f"{argument} must be a positive integer, not {size!r}")
    if int(size) > LIMITS.batch:
        raise past_limit("batch", f"a batch of {size:,} images")


def _is_iterable(value: object) -> bool:
    return isinstance(value, Iterable) or hasattr(value, "__getitem__")  # as torch's Dataset


def _batches(
    pipe: Pipeline, loader: Loader, items: Iterable[Any], size: int, device: str | None, skip: bool
) -> Generator[StreamBatch, None, None]:
    def load(item: Any, reserve: Reserve) -> Loaded:
        return loader.load(item, lambda pixel_bytes, _: reserve(pixel_bytes))

    # What a list holds was all made beforehand, so taking one item cannot change another.
    if type(items) not in (list, tuple, np.ndarray):
        items = loader.detached(items)
    filler = _Filler(pipe, device, skip, in_pieces=not loader.needs_whole_batch)
    fault: Exception | None = None
    with closing(ahead(load, items, size, _PIXEL_BUDGET)) as stream:
        for index in count():
            try:
                loaded = next(stream)
            except StopIteration:
                break
            except Exception as error:  # the iterable's own, as from a truncated video
                fault = error
                break
            filler.add(index, loaded)
            del loaded  # its pixels must not outlive their piece
            if filler.is_full(size):
                yield filler.take()
    if filler.items or filler.errors:
        yield filler.take()
    if fault is not None:
        raise fault


class _Filler:
    """The batch in the making. Large images are computed in pieces, which frees their pixels."""

    def __init__(self, pipe: Pipeline, device: str | None, skip: bool, in_pieces: bool) -> None:
        self._pipe, self._device, self._skip, self._in_pieces = pipe, device, skip, in_pieces
        self._last_spec = USUAL_PHOTO
        self._bytes = 0
        self._pieces: list[Batch] = []
        self._source_index: list[int] = []
        self._pending: dict[int, Loaded] = {}  # by index in the stream, and not yet computed
        self.items = 0
        self.errors: dict[int, SamepixError] = {}

    def add(self, index: int, loaded: Loaded) -> None:
        self.items += 1
        self._pending[index] = loaded
        if loaded.error is not None:
            self._reject(index, loaded.error)
            return
        self._bytes += loaded.pixel_bytes
        self._last_spec = spec_of(loaded.images[-1])
        if self._in_pieces and self._bytes >= _PIXEL_BUDGET:
            self._compute()

    def is_full(self, size: int) -> bool:
        if self.items == size and not self._in_pieces:
            self._reject_misfits()
        return self.items == size

    def _reject(self, index: int, error: SamepixError) -> None:
        file = self._pending.pop(index).file
        self.items -= 1
        self.errors[index] = error._replace(image=index, file=error.file or file, input=None)
        if not self._skip:
            raise self.errors[index]

    def _reject_misfits(self) -> None:
        """Reject what the steps after ``Pad(to_largest=True)`` refuse, until they take the rest.

        The padding spreads one image's fault to the others, so each is also tried alone. If all
        pass alone, the largest has made the padding too large.
        """
        while self._pending and (error := self._refusal(self._pending.values())):
            alone = {index: self._refusal([loaded]) for index, loaded in self._pending.items()}
            refused = {index: own for index, own in alone.items() if own is not None}
            alike = {index: own for index, own in refused.items() if own.reason == error.reason}
            largest = max(self._pending, key=lambda index: self._pending[index].pixel_bytes)
            culprits = alike or dict(islice(refused.items(), 1)) or {largest: error}
            for index, own in culprits.items():
                self._reject(index, own)

    def _refusal(self, items: Iterable[Loaded]) -> SamepixError | None:
        try:
            self._pipe.shapes([image for loaded in items for image in loaded.images])
        except PipelineError as error:
            return error
        return None

    def _compute(self) -> None:
        images: list[Image] = []
        origins: list[int] = []
        for index, loaded in self._pending.items():
            images += loaded.images
            origins += [index] * sum(planes_of(image)[0].shape[0] for image in loaded.images)
        piece = self._pipe(images, device=self._device)
        self._pieces.append(piece)
        self._source_index += [origins[image] for image in piece.source_index.tolist()]
        self._pending, self._bytes = {}, 0

    def take(self) -> StreamBatch:
        if not self._in_pieces:
            self._reject_misfits()
        if self._pending:
            self._compute()
        batch = _joined(self._pieces) if self._pieces else self._empty()
        errors = dict(sorted(self.errors.items()))
        taken = StreamBatch(batch, np.array(self._source_index, np.intp), errors)
        self._pieces, self._source_index, self.items, self.errors = [], [], 0, {}
        return taken

    def _empty(self) -> Batch:
        """No rows, of the shape of those before if there were any."""
        sources = [Source(self._last_spec, 0)]
        try:
            planned = planner_of(self._pipe).planned(sources)
        except PipelineError:
            planned = planner_of(Pipeline()).planned(sources)
        return call(sources, planned, self._device, None, None)


def _joined(pieces: Sequence[Batch]) -> Batch:
    if len(pieces) == 1:
        return pieces[0]
    parts = [part for piece in pieces for part in parts_of(piece)]
    if len({(view.shape[1:], view.dtype) for view, _ in parts}) > 1:
        return Batch(parts, None, pieces[0].device)
    copy = Pipeline()(list(pieces), device=pieces[0].device)
    whole, starts = result_view(copy), accumulate((view.shape[0] for view, _ in parts), initial=0)
    moved = [
        Part(whole.rows(start, view.shape[0]), trace)
        for start, (view, trace) in zip(starts, parts, strict=False)
    ]
    return Batch(moved, whole, copy.device)

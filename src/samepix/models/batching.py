"""Splits any number of rows into the batches that a model takes, and joins the outputs."""

import re
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from samepix.core.views import View
from samepix.errors import DeviceError, InputError, SamepixError
from samepix.models.batch_axes import BatchAxes
from samepix.models.engine import Engine, Length, Port
from samepix.models.failures import is_out_of_memory
from samepix.models.memory import HostMemory

# An array with a batch axis, or if sizes differ, a batch of one for each row.
Rows = View | list[View]
_RowKind = tuple[tuple[int, ...], str]  # shape and type
# The names that tf2onnx, ONNX's shape inference, paddle2onnx and torch generate for an axis.
_GENERATED_NAME = re.compile(r"unk__\d+|.*DynamicDimension\.\d+|.*_dynamic_axes_\d+|s\d+")
_SHAPES_REMEMBERED = 32


class CallInputs(NamedTuple):
    """One call's inputs."""

    rows: Mapping[str, Rows]
    whole: Mapping[str, View]  # inputs without a batch axis, which every run gets
    stream: Any


def count_of(rows: Rows) -> int:
    return len(rows) if isinstance(rows, list) else rows.shape[0]


def _is_unnamed(length: Length) -> bool:
    return length is None or (isinstance(length, str) and bool(_GENERATED_NAME.fullmatch(length)))


class Runner:
    """Runs an engine on a call's rows, in batches no larger than the call or the model needs.

    Args:
        piped: The inputs that have a pipeline. Another input has the batch axis if it declares
            the same first axis, or if both first axes are dynamic and one has no name.
    """

    def __init__(self, engine: Engine, memory: HostMemory, piped: Collection[str]) -> None:
        self.engine, self._memory = engine, memory
        shaped = [port for port in engine.inputs if port.shape]
        lead = next((p for p in engine.inputs if p.name in piped), (shaped or engine.inputs)[0])
        self._lead = lead
        self._axis = lead.shape[0] if lead.shape else None
        self._fixed = self._axis if isinstance(self._axis, int) else None
        self._for_no_rows: tuple[object, dict[str, View]] = None, {}
        self._accepted: deque[object] = deque(maxlen=_SHAPES_REMEMBERED)
        self._declared = {port.name: self._declares_batch(port) for port in engine.outputs or ()}
        self._axes = BatchAxes(self._declared)
        if self._fixed not in (None, 1) and not self._axes.may_batch:
            name = next(name for name, batched in self._declared.items() if not batched)
            raise InputError(
                f"the model takes {self._fixed} images at once, and its output {name!r} has no "
                "batch axis to tell them apart",
                hint="leave it out with outputs=[...]",
            )

    def has_rows(self, port: Port, rank: int) -> bool:
        """Return whether the array for an input without a pipeline has the batch axis."""
        if port.shape is None or port is self._lead:
            return rank > 0 or port is self._lead
        if not port.shape or port.shape[0] == self._axis:
            return bool(port.shape)
        if self._fixed or isinstance(port.shape[0], int):
            return False
        return _is_unnamed(port.shape[0]) or _is_unnamed(self._axis)

    def _declares_batch(self, port: Port) -> bool | None:
        """Return None if only a run can tell: exporters often give each axis its own name."""
        first = port.shape[0] if port.shape else None
        if first is not None and first == self._axis:
            return True
        return False if self._fixed or isinstance(first, int) or port.shape == () else None

    def run(self, feed: CallInputs) -> dict[str, Rows]:
        """Return each output's rows: one array, or a list of arrays if they differ in shape."""
        counts = {count_of(rows) for rows in feed.rows.values()}
        if len(counts) != 1:
            listed = {name: count_of(rows) for name, rows in feed.rows.items()}
            raise InputError(f"the inputs must have the same number of rows, not {listed}")
        (count,) = counts
        if count == 0:
            return dict(self._no_rows(feed))
        if self._fixed:
            step = 1 if _is_ragged(feed) else self._fixed
            starts = range(0, count, step)
            runs = [self._fixed_run(feed, at, min(step, count - at)) for at in starts]
            return self._joined(runs, feed)
        axes = self._axes
        is_uniform = count > 1 and not _is_ragged(feed)
        # Real rows alone cannot tell, since two images may happen to have two boxes.
        needs = (2, 3) if self.engine.infer_outputs else (2,) if is_uniform else ()
        failure = self._try_blanks(feed, *needs) if axes.may_batch else None
        if is_uniform and failure is None:
            if axes.may_batch and not axes.can_batch(count):
                self._try_blanks(feed, 1)
            if axes.can_batch(count):
                outputs = self._observed(self._feeds(feed, 0, count, count), count, feed)
                if axes.can_batch(count):
                    return dict(outputs)
        rows = self._row_by_row(feed, count)
        if failure is InputError:  # single rows ran, so the graph assumes one row
            axes.takes_many = False
        return rows

    def try_row(self, blank: Mapping[str, View], stream: Any) -> None:
        """Run one row of zeros, and record what its outputs show about the batch axis."""
        self._observed(blank, 1, CallInputs(blank, {}, stream))
        self._axes.blank_counts.add(1)

    def _try_blanks(self, feed: CallInputs, *counts: int) -> type[SamepixError] | None:
        """Run the batches of zeros that are still untried. Return the error type if one fails."""
        axes = self._axes
        for count in counts:
            if axes.is_declared or count in axes.blank_counts:
                continue
            try:
                axes.observe(self._trial(feed, count), count, self.engine.unbatched)
            except SamepixError as error:
                if is_out_of_memory(error.__cause__):
                    raise
                return type(error)  # the caller's own rows may still run
            axes.blank_counts.add(count)
        return None

    def _trial(self, feed: CallInputs, count: int) -> dict[str, View]:
        if self.engine.infer_outputs is None:
            return self.engine.run(self._blank(feed, count), feed.stream)
        feeds = self._feeds(feed, 0, 1, 1)
        for name in feed.rows:
            feeds[name] = feeds[name]._replace(shape=(count, *feeds[name].shape[1:]))
        return self.engine.infer_outputs(feeds)

    def _row_by_row(self, feed: CallInputs, count: int) -> dict[str, Rows]:
        """Run each row alone. An output without the batch axis becomes that image's row."""
        axes = self._axes
        runs = [self._observed(self._feeds(feed, at, 1, 1), 1, feed) for at in range(count)]
        if axes.rests_on_one_row(runs[0]):
            self._try_blanks(feed, 1)
            axes.blank_counts.add(1)
        for run in runs:
            run |= {name: _as_row(x) for name, x in run.items() if not axes.has_axis(name, x)}
        return self._joined(runs, feed)

    def _blank(self, feed: CallInputs, count: int) -> dict[str, View]:
        feeds = dict(feed.whole)
        for name, rows in feed.rows.items():
            first = rows[0] if isinstance(rows, list) else rows
            feeds[name] = self._memory.zeros((count, *first.shape[1:]), first.dtype, feed.stream)
        return feeds

    def _no_rows(self, feed: CallInputs) -> dict[str, View]:
        """Return empty outputs. Undeclared shapes and types are learned from a row of zeros."""
        given = {name: rows for name, rows in feed.rows.items() if isinstance(rows, View)}
        key = [(name, view.shape, view.dtype) for name, view in (given | dict(feed.whole)).items()]
        known_for, empty = self._for_no_rows
        if key != known_for:
            kinds = self._declared_rows() or self._blank_rows(given, feed)
            empty = {
                name: self._memory.zeros((0, *shape), dtype, feed.stream)
                for name, (shape, dtype) in kinds.items()
            }
            self._for_no_rows = key, empty
        return empty

    def _declared_rows(self) -> dict[str, _RowKind]:
        kinds = {}
        for port in self.engine.outputs or ():
            shape = tuple(n for n in (port.shape or ())[1:] if isinstance(n, int))
            is_fixed = len(shape) + 1 == len(port.shape or ())
            if not (is_fixed and self._axes.is_declared and self._axes.may_batch):
                return {}
            kinds[port.name] = shape, str(port.dtype)
        return kinds

    def _blank_rows(self, given: Mapping[str, View], feed: CallInputs) -> dict[str, _RowKind]:
        ports, blank = {port.name: port for port in self.engine.inputs}, {}
        for name, view in given.items():
            # With no region, a pipeline's empty result has the size that the whole image would.
            lengths = zip(view.shape, ports[name].shape or view.shape, strict=False)
            _, *shape = [want if isinstance(want, int) else have for have, want in lengths]
            blank[name] = self._memory.zeros((1, *shape), view.dtype, feed.stream)
        outputs = self.run(feed._replace(rows=blank))
        return {name: (x.shape[1:], x.dtype) for name, x in outputs.items() if isinstance(x, View)}

    def _feeds(self, feed: CallInputs, start: int, count: int, fed: int) -> dict[str, View]:
        """Return rows in place, or a copy that repeats the last one until there are ``fed``."""
        feeds = dict(feed.whole)
        for name, rows in feed.rows.items():
            if isinstance(rows, list):
                part = rows[start]
            else:
                part = rows if count == rows.shape[0] else rows.rows(start, count)
            if fed > count:
                padding = [part.rows(count - 1, 1)] * (fed - count)
                part = self._memory.concatenate([part, *padding], feed.stream)
            feeds[name] = part
        return feeds

    def _fixed_run(self, feed: CallInputs, start: int, count: int) -> dict[str, View]:
        """Run one batch of the model's fixed size, and return the outputs of ``count`` rows."""
        fed, overlap = self._fixed or count, 0
        if count < fed <= start + count and not _is_ragged(feed):
            overlap = fed - count  # overlap the previous batch, which avoids a copy
        feeds = self._feeds(feed, start - overlap, count + overlap, fed)
        outputs = self._observed(feeds, fed, feed)
        for name, view in outputs.items():
            if not self._declared[name]:
                outputs[name] = _as_row(view)
            elif count < fed:
                outputs[name] = view.rows(overlap, count)
        return outputs

    def _observed(self, feeds: Mapping[str, View], count: int, feed: CallInputs) -> dict[str, View]:
        """Run the engine on ``count`` rows, and check or record its outputs' first axes."""
        shapes = [(name, view.shape, view.dtype) for name, view in feeds.items()]
        is_known = shapes in self._accepted
        try:
            outputs = self.engine.run(feeds, feed.stream)
        except InputError as error:
            if is_known or self._declares_every_length(feed):  # so no shape can be wrong
                raise DeviceError(error.reason, hint=error.hint) from error
            raise
        if not is_known:
            self._accepted.append(shapes)
        for name, view in outputs.items():
            if self._declared.get(name) and view.shape[:1] != (count,):
                raise DeviceError(
                    f"the model's output {name!r} should have a batch axis, but it is {view.shape} "
                    f"for {count} row(s)",
                    hint="correct its shape in the model",
                )
        if not self._axes.is_declared:
            self._axes.observe(outputs, count, self.engine.unbatched)
        return outputs

    def _declares_every_length(self, feed: CallInputs) -> bool:
        """Return whether every input has a fixed shape, so that no image can cause a mismatch."""
        for port in self.engine.inputs:
            first = 1 if port.name in feed.rows else 0
            if port.shape is None or not all(isinstance(n, int) for n in port.shape[first:]):
                return False
        return True

    def _joined(self, runs: Sequence[dict[str, View]], feed: CallInputs) -> dict[str, Rows]:
        if len(runs) == 1:
            return dict(runs[0])
        if any(run.keys() != runs[0].keys() for run in runs):
            raise DeviceError("the model's outputs have different names from row to row")
        outputs: dict[str, Rows] = {}
        for name in runs[0]:
            pieces = [run[name] for run in runs]
            is_uniform = len({(piece.shape[1:], piece.dtype) for piece in pieces}) == 1
            outputs[name] = self._memory.concatenate(pieces, feed.stream) if is_uniform else pieces
        return outputs


def _is_ragged(feed: CallInputs) -> bool:
    return list in map(type, feed.rows.values())


def _as_row(view: View) -> View:
    return view.restrided(0, (1, *view.shape), (view.nbytes, *view.strides))

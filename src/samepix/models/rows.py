"""Cuts any number of rows into the runs that a model takes, and joins what comes back."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from samepix.errors import InputError
from samepix.memory import View
from samepix.models.engine import Engine, Length, Port
from samepix.models.places import Host

# An array with a batch axis, or where sizes differ a batch of one for each row.
Rows = View | list[View]
_RowKind = tuple[tuple[int, ...], str]  # shape and type
# What tf2onnx and ONNX's shape inference, paddle2onnx and torch call an axis that nobody named.
_MADE_UP = re.compile(r"unk__\d+|.*DynamicDimension\.\d+|.*_dynamic_axes_\d+|s\d+")


class Feed(NamedTuple):
    """One call's inputs."""

    rows: Mapping[str, Rows]
    whole: Mapping[str, View]  # what has no batch axis, and is given to every run
    stream: Any


def count_of(rows: Rows) -> int:
    return len(rows) if isinstance(rows, list) else rows.shape[0]


def _is_unnamed(length: Length) -> bool:
    return length is None or (isinstance(length, str) and bool(_MADE_UP.fullmatch(length)))


class Runner:
    """Knows which of an engine's inputs and outputs have the batch axis.

    Args:
        piped: The inputs that have a pipeline. Other inputs have the batch axis if they declare
            the same first axis, or both first axes are free and one has no name.
    """

    def __init__(self, engine: Engine, place: Host, piped: Collection[str]) -> None:
        self._engine, self._place = engine, place
        shaped = [port for port in engine.inputs if port.shape]
        lead = next((p for p in engine.inputs if p.name in piped), (shaped or engine.inputs)[0])
        self._lead = lead
        self._axis = lead.shape[0] if lead.shape else None
        self._fixed = self._axis if isinstance(self._axis, int) else None
        # The outputs that have the batch axis, once that is known, and whether all do.
        self._batched: set[str] | None = None
        self._all_batched = False
        self._ranks: dict[str, int] = {}  # of the outputs for several rows, if that was tried
        self._for_no_rows: tuple[object, dict[str, View]] = None, {}
        self._declared = {port.name: self._declares_batch(port) for port in engine.outputs or ()}
        if engine.outputs is not None and None not in self._declared.values():
            self._settle(self._declared)
        if self._fixed not in (None, 1) and not self._all_batched:
            name = next(name for name, batched in self._declared.items() if not batched)
            raise InputError(
                f"the model takes {self._fixed} images at once, and its output {name!r} has no "
                "batch axis to tell them apart",
                hint="leave it out with outputs=[...]",
            )

    def has_rows(self, port: Port, rank: int) -> bool:
        """Whether an array that is given for an input without a pipeline has the batch axis."""
        if port.shape is None or port is self._lead:
            return rank > 0 or port is self._lead
        if not port.shape or port.shape[0] == self._axis:
            return bool(port.shape)
        if self._fixed or isinstance(port.shape[0], int):
            return False
        return _is_unnamed(port.shape[0]) or _is_unnamed(self._axis)

    def _declares_batch(self, port: Port) -> bool | None:
        """None if only a trial can tell: exporters often give each free axis a name of its own."""
        first = port.shape[0] if port.shape else None
        if first is not None and first == self._axis:
            return True
        return False if self._fixed or isinstance(first, int) or port.shape == () else None

    def _settle(self, batched: Mapping[str, bool | None], takes_many: bool = True) -> None:
        """Other threads go ahead once they see `_batched`, so that is set last."""
        self._all_batched = takes_many and bool(batched) and all(batched.values())
        self._batched = {name for name, known in batched.items() if known}

    def run(self, feed: Feed) -> dict[str, Rows]:
        """Each output's rows: one array, or where they differ in shape a list of arrays."""
        counts = {count_of(rows) for rows in feed.rows.values()}
        if len(counts) != 1:
            listed = {name: count_of(rows) for name, rows in feed.rows.items()}
            raise InputError(f"the inputs must have as many rows each, not {listed}")
        (count,) = counts
        if count == 0:
            return dict(self._no_rows(feed))
        if self._batched is None:
            self._try_batches(feed)
        ragged = list in map(type, feed.rows.values())
        step = 1 if ragged or not self._all_batched else self._fixed or count
        if step >= count:
            return dict(self._run(feed, 0, count))
        runs = [self._run(feed, at, min(step, count - at)) for at in range(0, count, step)]
        if any(run.keys() != runs[0].keys() for run in runs):
            raise InputError("the model's outputs have other names from row to row")
        return {name: self._joined([run[name] for run in runs], feed.stream) for name in runs[0]}

    def _try_batches(self, feed: Feed) -> None:
        """An output has the batch axis if its first axis follows the number of blank rows."""
        trials = {}
        for count in (2, 3):
            try:
                trials[count] = self._trial(feed, count)
            except InputError:  # as when the graph itself assumes one row
                # A fault of the inputs is raised here, and not remembered.
                real = self._engine.run(self._feeds(feed, 0, 1, 1), feed.stream)
                self._settle(self._by_single_rows(real, feed), takes_many=False)
                return
        follows = {
            name: self._declared.get(name) is not False
            and all(name in run and run[name].shape[:1] == (n,) for n, run in trials.items())
            for name in trials[3]
        }
        self._ranks = {name: len(view.shape) for name, view in trials[3].items()}
        self._settle(follows)

    def _trial(self, feed: Feed, count: int) -> dict[str, View]:
        if self._engine.foresee is None:
            return self._engine.run(self._blank(feed, count), feed.stream)
        feeds = self._feeds(feed, 0, 1, 1)
        for name in feed.rows:
            feeds[name] = feeds[name]._replace(shape=(count, *feeds[name].shape[1:]))
        return self._engine.foresee(feeds)

    def _by_single_rows(self, real: Mapping[str, View], feed: Feed) -> dict[str, bool | None]:
        """A first axis that is 1 for a real row and a blank one is taken for the batch's."""
        try:
            blank = self._engine.run(self._blank(feed, 1), feed.stream)
        except InputError:
            return self._declared
        return {
            name: self._declared.get(name) is not False
            and all(name in run and run[name].shape[:1] == (1,) for run in (real, blank))
            for name in real
        }

    def _blank(self, feed: Feed, count: int) -> dict[str, View]:
        feeds = dict(feed.whole)
        for name, rows in feed.rows.items():
            first = rows[0] if isinstance(rows, list) else rows
            feeds[name] = self._place.zeros((count, *first.shape[1:]), first.dtype, feed.stream)
        return feeds

    def _no_rows(self, feed: Feed) -> dict[str, View]:
        """Empty outputs. What the model does not declare of them is learnt from a blank row."""
        given = {name: rows for name, rows in feed.rows.items() if isinstance(rows, View)}
        key = [(name, view.shape, view.dtype) for name, view in (given | dict(feed.whole)).items()]
        known_for, empty = self._for_no_rows
        if key != known_for:
            kinds = self._declared_rows() or self._blank_rows(given, feed)
            empty = {
                name: self._place.zeros((0, *shape), dtype, feed.stream)
                for name, (shape, dtype) in kinds.items()
            }
            self._for_no_rows = key, empty
        return empty

    def _declared_rows(self) -> dict[str, _RowKind]:
        kinds = {}
        for port in self._engine.outputs or ():
            shape = tuple(n for n in (port.shape or ())[1:] if isinstance(n, int))
            if not self._all_batched or len(shape) + 1 != len(port.shape or ()):
                return {}
            kinds[port.name] = shape, str(port.dtype)
        return kinds

    def _blank_rows(self, given: Mapping[str, View], feed: Feed) -> dict[str, _RowKind]:
        ports, blank = {port.name: port for port in self._engine.inputs}, {}
        for name, view in given.items():
            # With no region, a pipeline's empty result has the size that the whole image would.
            lengths = zip(view.shape, ports[name].shape or view.shape, strict=False)
            _, *shape = [want if isinstance(want, int) else have for have, want in lengths]
            blank[name] = self._place.zeros((1, *shape), view.dtype, feed.stream)
        outputs = self.run(feed._replace(rows=blank))
        return {
            name: (row.shape[1:], row.dtype)
            for name, row in outputs.items()
            if isinstance(row, View)
        }

    def _feeds(self, feed: Feed, start: int, count: int, fed: int) -> dict[str, View]:
        """Rows in place, or a copy that repeats the last of them until there are ``fed``."""
        feeds = dict(feed.whole)
        for name, rows in feed.rows.items():
            if isinstance(rows, list):
                part = rows[start]
            else:
                part = rows if count == rows.shape[0] else rows.rows(start, count)
            if fed > count:
                filler = [part.rows(count - 1, 1)] * (fed - count)
                part = self._place.joined([part, *filler], feed.stream)
            feeds[name] = part
        return feeds

    def _run(self, feed: Feed, start: int, count: int) -> dict[str, View]:
        """One run's outputs, each with a first axis of ``count``."""
        fed, again = self._fixed or count, 0
        if count < fed <= start + count and list not in map(type, feed.rows.values()):
            again = fed - count  # a last run is filled with the rows before it, and needs no copy
        feeds = self._feeds(feed, start - again, count + again, fed)
        results = self._engine.run(feeds, feed.stream)
        for name, view in results.items():
            squeezed = fed == 1 and len(view.shape) + 1 == self._ranks.get(name)
            if squeezed or (name not in (self._batched or ()) and not self._all_batched):
                results[name] = view.restrided(0, (1, *view.shape), (view.nbytes, *view.strides))
            elif view.shape[:1] != (fed,):
                raise InputError(
                    f"the model's output {name!r} should have a batch axis, but it is {view.shape} "
                    f"for {fed} row(s)",
                    hint="correct its shape in the model",
                )
            elif count < fed:
                results[name] = view.rows(again, count)
        return results

    def _joined(self, pieces: Sequence[View], stream: Any) -> Rows:
        first = pieces[0]
        if any((p.shape[1:], p.dtype) != (first.shape[1:], first.dtype) for p in pieces):
            return list(pieces)
        return self._place.joined(pieces, stream)

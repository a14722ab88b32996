"""Traces from a call's results back to its images, computed on demand."""

from collections.abc import Sequence
from typing import Any

from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.core.trace import Geometry, Run, StoredTrace, Trace
from samepix.core.views import View
from samepix.ops.lowering import Lowering
from samepix.pipeline.planning import Planned
from samepix.plan.tiling import ImagePlan
from samepix.replay.layout import Row
from samepix.replay.moves import geometry_of
from samepix.replay.rows import Rows
from samepix.runtime.fork_safety import lazy
from samepix.tensor import Part


class RowTraces:
    """The `Traces` of one of a call's rows, or of ``count`` rows with one result each."""

    def __init__(self, rows: Rows, first: int, count: int = 1) -> None:
        self._rows, self._first, self._count = rows, first, count
        start = first * rows.width
        self.rows: int = rows.words[start + Row.COUNT]
        frames, down, across = rows.words[start + Row.GRID : start + Row.BYTES]
        self.grid = frames, down, across

    @lazy
    def result(self) -> ImageSpec:
        return self._rows.result(self._first)

    @lazy
    def plan(self) -> ImagePlan:
        """The plan of the first row."""
        return self._rows.values(self._first).plan

    @property
    def size(self) -> Size:
        return self.plan.size if self._rows.signature(self._first).cuts else self.result.size

    def row(self, index: int) -> "RowTrace":
        return RowTrace(self, index)

    def lowering(self, index: int) -> Lowering:
        plan = self.plan if self._count == 1 else self._rows.values(self._first + index).plan
        return plan.row(index)

    def geometry(self, index: int) -> Geometry:
        if self._rows.signature(self._first).cuts:
            return self.lowering(index).geometry
        return geometry_of(self._rows, self._first + index)

    def runs(self) -> Sequence[Run]:
        if self._rows.signature(self._first).cuts:
            return self.plan.runs()
        runs = [Run(self.geometry(index)) for index in range(self._count)]
        return runs[:1] if runs.count(runs[0]) == len(runs) else runs


class RowTrace:
    """The `Trace` of one row of a result."""

    def __init__(self, traces: RowTraces, index: int) -> None:
        self._traces, self._index = traces, index

    @property
    def result(self) -> ImageSpec:
        return self._traces.result

    @lazy
    def lowering(self) -> Lowering:
        return self._traces.lowering(self._index)

    @lazy
    def geometry(self) -> Geometry:
        return self._traces.geometry(self._index)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the geometry, because a row holds addresses that are local to this process."""
        return StoredTrace, (self.result, self.geometry)


def lowering_of(trace: Trace | None) -> Lowering | None:
    """Return the steps that made a result, unless it was unpickled or is a model's output."""
    return trace.lowering if isinstance(trace, RowTrace) else None


class Parts(Sequence[Part]):
    """The parts of a call's `Batch`, built on first use.

    Args:
        views: The whole batch, or each row's part of it.
    """

    def __init__(self, planned: Planned, views: View | Sequence[View]) -> None:
        self._planned, self._views = planned, views

    @lazy
    def _all(self) -> list[Part]:
        (rows, bounds, _, planner), views = self._planned, self._views
        if not isinstance(views, View):
            return [Part(view, RowTraces(rows, index)) for index, view in enumerate(views)]
        if not bounds[-1] or (
            not planner.cuts and len({x.result for x in rows.signatures.values()}) == 1
        ):
            return [Part(views, RowTraces(rows, 0, rows.count))]
        parts, start = [], 0
        for index in range(rows.count):
            traces = RowTraces(rows, index)
            parts.append(Part(views.rows(start, traces.rows), traces))
            start += traces.rows
        return parts

    def __len__(self) -> int:
        return len(self._all)

    def __getitem__(self, index: Any) -> Any:
        return self._all[index]

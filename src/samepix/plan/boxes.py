"""One plan for many boxes of an image, where the pipeline takes them all to one size.

Planning each new box would take far longer than its kernel. So boxes are sorted into the few cases
that a library's resize tells apart, one of each case is planned, and its stage is then bound with
arrays in place of its window's numbers.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.resizing import RESIZERS
from samepix.dtypes import Array
from samepix.form import Form
from samepix.geometry import Rect, Size
from samepix.ops import Convert, Layout, Op, ReadAs, Resize
from samepix.ops.resize import FLOAT_FILTERED
from samepix.ops.steps import Reframe, Remap, Stencil
from samepix.plan import Plan
from samepix.plan.stage import Stage
from samepix.trace import Geometry, Move, Run


class Group(NamedTuple):
    plan: Plan  # of one box of the case
    rows: Array
    window: Rect  # of arrays, in the image as it is stored

    def stage(self, stages: Sequence[Stage]) -> Stage:
        """Where the resize is idle, a later crop has narrowed the stage's window within its box."""
        (only,) = stages
        box = next(step.rect for step, *_ in self.plan.steps if isinstance(step, Reframe))
        planned = _as_stored(box, only.source)
        if only.window == planned:
            return replace(only, window=self.window)
        sides = zip(self.window, only.window, planned, strict=True)
        return replace(only, window=Rect(*[each + (kept - whole) for each, kept, whole in sides]))


def common_resize(ops: Sequence[Op]) -> Resize | None:
    """The resize after which a box's size no longer matters, if nothing before depends on it."""
    first = next((op for op in ops if not isinstance(op, ReadAs | Convert | Layout)), None)
    fixed = isinstance(first, Resize) and isinstance(first.size, tuple) and all(first.size)
    return first if fixed and isinstance(first, Resize) and first.only is None else None


class BoxPlan:
    """It stands where a `Plan` does, for as many rows as it has boxes."""

    stacked = False
    rows, grid = 1, (1, 1, 1)  # for each box

    def __init__(
        self, boxes: Array, cases: Array, plans: dict[int, Plan], plan_of: Callable[[Rect], Plan]
    ) -> None:
        self._boxes, self._cases, self._plans, self._plan_of = boxes, cases, plans, plan_of
        any_plan = next(iter(plans.values()))
        self.source, self.result, self.size = any_plan.source, any_plan.result, any_plan.size
        self.shape, self.strides, self.dtype = any_plan.shape, any_plan.strides, any_plan.dtype
        self.reduces_depth = any_plan.reduces_depth

    @staticmethod
    def of(
        boxes: Array,
        form: Form,
        resize: Resize,
        plan_of: Callable[[Rect], Plan],
        known: dict[int, Plan],
    ) -> "BoxPlan | None":
        """None unless every box takes one resize or copy. ``known`` keeps each case's plan."""
        heights, widths = boxes[:, 3] - boxes[:, 1], boxes[:, 2] - boxes[:, 0]
        size: Size = resize._target(form.size)
        method = resize._method(form)
        if method.like == FLOAT_FILTERED or form.provenance.mode is not None:
            return None
        cases = RESIZERS[method.library].cases(method, heights, widths, size)
        cases = 2 * cases + ((heights == size[0]) & (widths == size[1]))
        plans = {}
        for case in set(cases.tolist()):
            if case not in known:
                known[case] = plan_of(_rect(boxes[np.argmax(cases == case)]))
            plans[case] = known[case]
        for plan in plans.values():
            if len(plan.stages) > 1 or isinstance(plan.stages[0].core, Stencil | Remap):
                return None
        return BoxPlan(boxes, cases, plans, plan_of)

    @property
    def coverage(self) -> float:
        """How many times over the boxes cover the image."""
        sides = self._boxes[:, 2:] - self._boxes[:, :2]
        return int(sides.prod(axis=1).sum()) / (self.source.height * self.source.width)

    @property
    def cases(self) -> list[Plan]:
        return list(self._plans.values())

    def row(self, index: int) -> Plan:
        return self._plan_of(_rect(self._boxes[index]))

    def runs(self) -> list[Run]:
        """Each case is planned for one box, whose crop is the first move."""
        planned = {case: plan.geometry for case, plan in self._plans.items()}
        runs = []
        for box, case in zip(self._boxes, self._cases.tolist(), strict=True):
            (source, moves), rect = planned[case], _rect(box)
            runs.append(Run(Geometry(source, (Move("frame", rect.size, rect[:2]), *moves[1:]))))
        return runs

    def part(self, start: int, count: int) -> "BoxPlan":
        some = slice(start, start + count)
        return BoxPlan(self._boxes[some], self._cases[some], self._plans, self._plan_of)

    def groups(self) -> list[Group]:
        groups = []
        for case, plan in self._plans.items():
            (rows,) = np.nonzero(self._cases == case)
            if len(rows):
                left, top, right, bottom = self._boxes[rows].T
                upright = Rect(top, left, bottom - top, right - left)
                groups.append(Group(plan, rows, _as_stored(upright, self.source)))
        return groups


AnyPlan = Plan | BoxPlan


def _as_stored(upright: Rect, source: Form) -> Rect:
    turn = source.orientation
    return turn.inverse().rect(upright, turn.size(source.size))


def _rect(box: Array) -> Rect:
    left, top, right, bottom = box.tolist()
    return Rect(top, left, bottom - top, right - left)

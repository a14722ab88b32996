"""The steps of an accelerated transform, whose random draws are run-time data.

They are internal, and no pipeline that can be saved holds them. The caller checks their numbers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from samepix.arithmetic.augment.adjustments import MAX_ADJUSTMENTS
from samepix.arithmetic.resize.taps import Method
from samepix.core.geometry import Orientation, Rect
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import Number
from samepix.ops.base import Op
from samepix.ops.resampling import resampling
from samepix.ops.steps import (
    Adjust,
    Reframe,
    Relabel,
    Relevel,
    Reorient,
    Round,
    Sample,
    Select,
    Sharpen,
    Stencil,
    Step,
    Term,
)

_MAX_CACHED = 256


@dataclass(frozen=True, eq=False)
class Action:
    """Everything about some steps except their numbers. It is hashed by identity, which is fast."""

    layout: str  # the types of the numbers: q for an int, and d for a float
    lower: Callable[..., Sequence[Step]]  # takes the image's spec, and then the numbers


@dataclass(frozen=True)
class Drawn(Op):
    """An action with its numbers."""

    action: Action
    numbers: tuple[Number, ...]

    _row_arguments = ("numbers",)

    def _checked(self) -> dict[str, object]:
        return {}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        return self.action.lower(spec, *self.numbers)


@lru_cache(_MAX_CACHED)
def reframe(fill: tuple[float, ...] = ()) -> Action:
    """Crop and pad. The numbers are a `Rect`."""
    return Action("qqqq", lambda _, *rect: [Reframe(Rect(*rect), fill)])


@lru_cache(_MAX_CACHED)
def resize(method: Method) -> Action:
    """Resize. The numbers are the height and the width."""
    return Action("qq", lambda spec, height, width: resampling(spec, method, (height, width)))


@lru_cache(_MAX_CACHED)
def reorient(orientation: Orientation) -> Action:
    return Action("", lambda _: [Reorient(orientation)])


@lru_cache(_MAX_CACHED)
def select(*channels: int) -> Action:
    return Action("", lambda _: [Select(channels)])


@lru_cache(_MAX_CACHED)
def layout(axes: str) -> Action:
    return Action("", lambda _: [Relabel(None, axes)])


@lru_cache(_MAX_CACHED)
def constant(*ops: Op) -> Action:
    """Run ordinary ops, which draw nothing."""

    def lower(spec: ImageSpec) -> list[Step]:
        steps = []
        for op in ops:
            for step in op._steps(spec):
                steps.append(step)
                spec = step.result(spec)
        return steps

    return Action("", lower)


@lru_cache(_MAX_CACHED)
def adjust(library: str) -> Action:
    """Adjust colours. The numbers are a count, and three for each of `MAX_ADJUSTMENTS` places."""

    def lower(spec: ImageSpec, count: int, *numbers: Any) -> list[Step]:
        adjustments = tuple(zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True))
        return [Adjust(library, spec.channels, count, adjustments)]

    return Action("q" + "qdd" * MAX_ADJUSTMENTS, lower)


@lru_cache(_MAX_CACHED)
def relevel(library: str) -> Action:
    """Map the levels by the image's statistics. The numbers are a `Leveling` and a factor."""
    return Action("qd", lambda _, leveling, factor: [Relevel(library, leveling, factor)])


@lru_cache(_MAX_CACHED)
def sharpen(library: str) -> Action:
    return Action("d", lambda _, factor: [Sharpen(library, factor)])


@lru_cache(_MAX_CACHED)
def sample(rule: str) -> Action:
    """Warp or extend. The numbers are the size, ``has_fill``, three fill values and the matrix."""

    def lower(_: ImageSpec, height: int, width: int, has_fill: int, *rest: float) -> list[Step]:
        return [Sample(rule, rest[3:], (height, width), rest[:3], has_fill)]

    return Action("qqq" + "d" * 9, lower)


@lru_cache(_MAX_CACHED)
def blur(row_radius: int, column_radius: int) -> Action:
    """Blur. The numbers are the weights from the centre outwards, down and then across."""

    def lower(spec: ImageSpec, *weights: float) -> list[Step]:
        halves = weights[: row_radius + 1], weights[row_radius + 1 :]
        stencil = Stencil((Term(tuple(half[:0:-1] + half for half in halves)),), is_drawn=True)
        return [stencil] if spec.dtype == "float32" else [stencil, Round(spec.dtype)]

    return Action("d" * (row_radius + column_radius + 2), lower)

"""A pipeline's ops made concrete for one kind of image."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from samepix.dtypes import Array
from samepix.errors import PipelineError
from samepix.form import YUV_FORMATS, Form
from samepix.geometry import UPRIGHT, Rect, Size
from samepix.limits import form_fault
from samepix.ops.base import Op, Quad, QuadOp
from samepix.ops.pointwise import Convert
from samepix.ops.steps import Reframe, Remap, Reorient, Resample, Step

Region = Rect | Quad
_MOVES = (Reframe, Remap, Reorient, Resample)


class Applied(NamedTuple):
    """A step in its place."""

    step: Step
    before: Form
    after: Form
    op: int | None  # the index of its op; None for turning the input upright


class Recipe:
    """The steps from one form of input to its result, and the geometry that they add up to."""

    def __init__(self, ops: Sequence[Op], source: Form, region: Region | None = None) -> None:
        self.source = self.result = source
        self.steps: list[Applied] = []
        if source.format in YUV_FORMATS and not (ops and isinstance(ops[0], Convert)):
            raise PipelineError(
                f"{source.format} is YUV, so the first step must be a Convert, as in Convert('rgb')"
            )
        if source.orientation != UPRIGHT:
            self._add(Reorient(source.orientation), None)
        if isinstance(region, Rect):
            self._add(Reframe(region), None)
        for index, op in enumerate(ops):
            try:
                for step in self._steps_of(op, region):
                    self._add(step, index)
                if fault := form_fault(self.result):
                    raise PipelineError(fault.reason, hint=fault.hint)
            except PipelineError as error:
                raise PipelineError(f"step {index + 1}, {op._name}: {error}") from None

    def _steps_of(self, op: Op, region: Region | None) -> Sequence[Step]:
        if not isinstance(op, QuadOp):
            return op._steps(self.result)
        if region is None or isinstance(region, Rect):
            raise PipelineError("it needs quads; call the pipeline with regions of shape (K, 4, 2)")
        if any(index is not None and isinstance(step, _MOVES) for step, *_, index in self.steps):
            raise PipelineError("quads lie in the input image, so put it before what moves pixels")
        return op._steps_for(self.result, region)

    def _add(self, step: Step, op: int | None) -> None:
        if "H" not in self.result.axes and isinstance(step, _MOVES):
            raise PipelineError(
                f"it needs a height and a width, and the axes are {self.result.axes}"
            )
        after = step.result(self.result)
        self.steps.append(Applied(step, self.result, after, op))
        self.result = after

    @property
    def size(self) -> Size:
        return (self.steps[-1].after if self.steps else self.source).size

    def row(self, index: int) -> Self:
        return self

    def content(self) -> Rect:
        rect = Rect(0, 0, *self.source.size)
        for step, before, after, _ in self.steps:
            if isinstance(step, Reorient):
                rect = step.orientation.rect(rect, before.size)
            elif isinstance(step, Reframe):
                rect = rect.overlap(step.rect).moved(-step.rect.top, -step.rect.left)
            elif isinstance(step, Resample):
                top, height = _scaled_span(rect.top, rect.height, after.height / before.height)
                left, width = _scaled_span(rect.left, rect.width, after.width / before.width)
                rect = Rect(top, left, height, width)
            elif isinstance(step, Remap):
                rect = Rect(0, 0, *step.size)
        return rect

    def to_source(self, points: Array) -> Array:
        x, y = points[..., 0], points[..., 1]
        for step, before, after, op in reversed(self.steps):
            if isinstance(step, Reframe):
                x, y = x + step.rect.left, y + step.rect.top
            elif isinstance(step, Resample):
                x, y = x * before.width / after.width, y * before.height / after.height
            elif isinstance(step, Remap):
                x, y = _through(step.inverse, x, y)
            elif isinstance(step, Reorient) and op is not None:
                x = after.width - x if step.orientation.flip_x else x
                y = after.height - y if step.orientation.flip_y else y
                x, y = (y, x) if step.orientation.transpose else (x, y)
        return np.stack([x, y], axis=-1)


def _through(matrix: Sequence[float], x: Array, y: Array) -> tuple[Array, Array]:
    """Map points at pixel edges by a matrix that works on pixel centres."""
    rows = np.reshape((*matrix, 0, 0, 1)[:9], (3, 3))
    across, down, scale = (a * (x - 0.5) + b * (y - 0.5) + c for a, b, c in rows)
    with np.errstate(all="ignore"):
        return across / scale + 0.5, down / scale + 0.5


def _scaled_span(start: int, length: int, scale: float) -> tuple[int, int]:
    first = round(start * scale)
    return first, round((start + length) * scale) - first

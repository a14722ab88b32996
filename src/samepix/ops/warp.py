"""Affine and perspective warps, in OpenCV's coordinates: integers are pixel centres."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

import numpy as np

from samepix.arithmetic import flavours, matrices
from samepix.arithmetic.matrices import Matrix
from samepix.arithmetic.warping import FARTHEST, TAPS
from samepix.dtypes import Array
from samepix.errors import PipelineError, brief
from samepix.form import Form
from samepix.geometry import QUARTER_TURNS, Size
from samepix.ops import base
from samepix.ops.base import Op, Quad, QuadOp, choice, items, number
from samepix.ops.per_image import PerImage
from samepix.ops.steps import Remap, Reorient, Step

_FLAVOURS: flavours.Flavours = {"opencv": {flavours.ALWAYS: "opencv-4", (5, 0): "opencv-5"}}


@dataclass(frozen=True)
class Warp(Op):
    """``cv2.warpAffine`` or ``cv2.warpPerspective``.

    Args:
        matrix: From source to output: 2x3 if affine, or else 3x3. Integers are pixel centres.
        size: The result's ``(height, width)``, or an integer for a square.
        filter: ``nearest``, ``bilinear`` or ``bicubic``.
        border: What lies outside the image: ``constant``, which is 0, or ``replicate``.
        like: ``opencv-4``, which places samples to 1/32 pixel, or ``opencv``, which is 5.
    """

    matrix: Any
    size: int | Size | PerImage
    _: KW_ONLY
    filter: str
    border: str
    like: str

    def _checked(self) -> dict[str, object]:
        rows = [items(row) or [] for row in items(self.matrix) or []]
        if [len(row) for row in rows] not in ([3, 3], [3, 3, 3]):
            raise PipelineError(
                f"matrix must be 2x3 or 3x3, or a PerImage of such, not {brief(self.matrix)}"
            )
        matrix = tuple(tuple(number("matrix", entry) for entry in row) for row in rows)
        if matrices.inverse(sum(matrix, ())) is None:
            raise PipelineError(
                f"matrix {matrix} is singular: it flattens the image to a line or a point"
            )
        return {"matrix": matrix, "size": base.size("size", self.size), **_checked_sampling(self)}

    def _steps(self, form: Form) -> Sequence[Step]:
        inverse = cast(Matrix, matrices.inverse(sum(self.matrix, ())))
        return [_remap(self, inverse, cast(Size, self.size))]


@dataclass(frozen=True, kw_only=True)
class Rectify(QuadOp):
    """Straighten each quad of the call's ``regions``, as OCR engines cut out their lines.

    The corners go to (0, 0), (w, 0), (w, h) and (0, h), where w and h are the longer of the
    opposite edges, rounded down.

    Args:
        filter: As for `Warp`.
        border: As for `Warp`.
        like: As for `Warp`.
        rotate_above: Turn a result a quarter anticlockwise if h / w is at least this.
    """

    filter: str
    border: str
    like: str
    rotate_above: float | PerImage | None = None

    def _checked(self) -> dict[str, object]:
        ratio = None if self.rotate_above is None else number("rotate_above", self.rotate_above)
        if ratio is not None and ratio <= 0:
            raise PipelineError(f"rotate_above is a height / width, so above 0, not {ratio}")
        return {"rotate_above": ratio, **_checked_sampling(self)}

    def _steps_for(self, form: Form, quad: Quad) -> Sequence[Step]:
        if not all(abs(coordinate) < FARTHEST for corner in quad for coordinate in corner):
            raise PipelineError(f"the quad {quad} has a corner that is not finite, or is far away")
        points = np.array(quad, np.float32)
        corners = points.tolist()
        if fault := _shape_fault(corners):
            raise PipelineError(f"the quad {quad} {fault}")
        height, width = size = _rectified_size(points)
        if 0 in size:
            raise PipelineError(f"the quad {quad} is degenerate: it is under one pixel across")
        matrix = matrices.homography(corners, [(0, 0), (width, 0), (width, height), (0, height)])
        inverse = matrix and matrices.inverse(matrix)
        if not inverse:
            raise PipelineError(f"the quad {quad} is degenerate: its perspective has no inverse")
        turns = isinstance(self.rotate_above, float) and height / width >= self.rotate_above
        return [_remap(self, inverse, size), *[Reorient(QUARTER_TURNS[1])] * turns]


def _checked_sampling(op: Warp | Rectify) -> dict[str, object]:
    return {
        "filter": choice("filter", op.filter, TAPS),
        "border": choice("border", op.border, ("constant", "replicate")),
        "like": flavours.resolve(op.like, _FLAVOURS),
    }


def _remap(op: Warp | Rectify, inverse: Matrix, size: Size) -> Remap:
    return Remap(inverse, size, op.filter, op.border, on_grid=op.like == "opencv-4")


def _shape_fault(corners: list[list[float]]) -> str | None:
    turns = []
    for index, (x, y) in enumerate(corners):
        (x0, y0), (x1, y1) = corners[index - 2], corners[index - 1]
        turns.append((x1 - x0) * (y - y1) - (y1 - y0) * (x - x1))
    if 0 in turns:
        return "is degenerate: three of its corners lie on one line"
    if max(turns) < 0:
        return "runs anticlockwise; give its corners clockwise from the top left"
    if min(turns) < 0:
        return "crosses itself or is not convex; give its corners clockwise from the top left"
    return None


def _rectified_size(points: Array) -> Size:
    """In float32, where an edge a hair short of a whole length rounds up to it."""
    squares = np.square(points - points[[1, 2, 3, 0]])
    top, right, bottom, left = np.sqrt(squares[:, 0] + squares[:, 1]).tolist()
    return math.floor(max(left, right)), math.floor(max(top, bottom))

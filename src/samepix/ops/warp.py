"""Affine and perspective warps, in OpenCV's coordinates: integers are pixel centres."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

from samepix.arithmetic import flavours, matrices
from samepix.arithmetic.matrices import Matrix, Points
from samepix.arithmetic.warps import FARTHEST, TAPS
from samepix.core.geometry import ROTATIONS, Size
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import float32, maximum, minimum, sqrt
from samepix.errors import PipelineError, brief
from samepix.ops import base
from samepix.ops.base import Op, Region, choice, items, number
from samepix.ops.per_image import PerImage
from samepix.ops.steps import Remap, Reorient, Step

_FLAVOURS: flavours.Flavours = {"opencv": {flavours.ALWAYS: "opencv-4", (5, 0): "opencv-5"}}


@dataclass(frozen=True)
class Warp(Op):
    """``cv2.warpAffine`` or ``cv2.warpPerspective``.

    Args:
        matrix: From source to output: 2x3 if affine, or else 3x3. Integers are pixel centres.
            With None, the call's ``regions`` give a matrix for each row of the result.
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

    _row_arguments = ("matrix", "size")

    @property
    def _regions(self) -> tuple[str, ...]:
        return ("affine matrices", "perspective matrices") if self.matrix is None else ()

    def _checked(self) -> dict[str, object]:
        matrix = None if self.matrix is None else self._checked_matrix()
        return {"matrix": matrix, "size": base.size("size", self.size), **_checked_sampling(self)}

    def _checked_each(self, varying: dict[str, PerImage]) -> dict[str, object]:
        if "matrix" in varying and None in self.matrix.values:
            raise PipelineError("a PerImage needs a matrix for every image, and this one has None")
        return super()._checked_each(varying)

    def _checked_matrix(self) -> tuple[tuple[float, ...], ...]:
        rows = [items(row) or [] for row in items(self.matrix) or []]
        if [len(row) for row in rows] not in ([3, 3], [3, 3, 3]):
            raise PipelineError(
                f"matrix must be 2x3 or 3x3, a PerImage of such, or None, not {brief(self.matrix)}"
            )
        matrix = tuple(tuple(number("matrix", entry) for entry in row) for row in rows)
        _inverse(sum(matrix, ()))
        return matrix

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        return self._steps_for(spec, sum(self.matrix, ()))

    def _steps_for(self, spec: ImageSpec, region: Region) -> Sequence[Step]:
        return [_remap(self, _inverse(region), cast(Size, self.size))]


def _inverse(matrix: Matrix) -> Matrix:
    inverse = matrices.inverse(matrix)
    if inverse is None:
        rows = tuple(matrix[start : start + 3] for start in range(0, len(matrix), 3))
        raise PipelineError(
            f"matrix {rows} is singular: it flattens the image to a line or a point"
        )
    return inverse


@dataclass(frozen=True, kw_only=True)
class Rectify(Op):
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

    _row_arguments = ("rotate_above",)

    @property
    def _regions(self) -> tuple[str, ...]:
        return ("quads",)

    def _checked(self) -> dict[str, object]:
        ratio = None if self.rotate_above is None else number("rotate_above", self.rotate_above)
        if ratio is not None and ratio <= 0:
            raise PipelineError(f"rotate_above is a height / width, so above 0, not {ratio}")
        return {"rotate_above": ratio, **_checked_sampling(self)}

    def _steps_for(self, spec: ImageSpec, region: Region) -> Sequence[Step]:
        quad = tuple(zip(region[::2], region[1::2], strict=True))
        if not maximum(*map(abs, region)) < FARTHEST:
            raise PipelineError(f"the quad {quad} has a corner that is not finite, or is far away")
        corners = [(float32(x), float32(y)) for x, y in quad]
        if fault := _shape_fault(corners):
            raise PipelineError(f"the quad {quad} {fault}")
        height, width = size = _rectified_size(corners)
        if 0 in size:
            raise PipelineError(f"the quad {quad} is degenerate: it is under one pixel across")
        matrix = matrices.homography(corners, [(0, 0), (width, 0), (width, height), (0, height)])
        inverse = matrix and matrices.inverse(matrix)
        if not inverse:
            raise PipelineError(f"the quad {quad} is degenerate: its perspective has no inverse")
        turns = self.rotate_above is not None and height / width >= cast(float, self.rotate_above)
        return [_remap(self, inverse, size), *[Reorient(ROTATIONS[1])] * bool(turns)]


def _checked_sampling(op: Warp | Rectify) -> dict[str, object]:
    return {
        "filter": choice("filter", op.filter, TAPS),
        "border": choice("border", op.border, ("constant", "replicate")),
        "like": flavours.resolve(op.like, _FLAVOURS),
    }


def _remap(op: Warp | Rectify, inverse: Matrix, size: Size) -> Remap:
    return Remap(inverse, size, op.filter, op.border, on_grid=op.like == "opencv-4")


def _shape_fault(corners: Points) -> str | None:
    turns = []
    for index, (x, y) in enumerate(corners):
        (x0, y0), (x1, y1) = corners[index - 2], corners[index - 1]
        turns.append((x1 - x0) * (y - y1) - (y1 - y0) * (x - x1))
    if 0 in turns:
        return "is degenerate: three of its corners lie on one line"
    if maximum(*turns) < 0:
        return "runs anticlockwise; give its corners clockwise from the top left"
    if minimum(*turns) < 0:
        return "crosses itself or is not convex; give its corners clockwise from the top left"
    return None


def _rectified_size(corners: Points) -> Size:
    """In float32, where an edge a hair short of a whole length rounds up to it."""

    def length(index: int) -> float:
        sides = [float32(a - b) for a, b in zip(corners[index], corners[index - 3], strict=True)]
        across, down = (float32(side * side) for side in sides)
        return float32(sqrt(float32(across + down)))

    top, right, bottom, left = map(length, range(4))
    return math.floor(maximum(left, right)), math.floor(maximum(top, bottom))

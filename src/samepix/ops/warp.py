"""Affine and perspective warps, in OpenCV's coordinates: integers are pixel centres."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, cast

from samepix.arithmetic import matrices, versions
from samepix.arithmetic.matrices import Matrix, Points
from samepix.arithmetic.warps import FARTHEST, TAPS
from samepix.core.device_traits import DeviceTraits
from samepix.core.geometry import ROTATIONS, Size
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import float32, maximum, minimum, sqrt
from samepix.errors import PipelineError, brief
from samepix.ops import checks
from samepix.ops.base import Op, Region
from samepix.ops.checks import choice, items, number
from samepix.ops.contracts import EXACT, ONE, SUMS, Contract, Promise, rounding_bound, sums_key
from samepix.ops.per_image import PerImage
from samepix.ops.steps import Remap, Reorient, Step

_VERSIONS: versions.VersionTable = {"opencv": {versions.ALWAYS: "opencv-4", (5, 0): "opencv-5"}}


class _WarpOp(Op):
    filter: str
    border: str
    like: str

    _promises: ClassVar = {
        "warp-opencv-4": Promise("`opencv-4`: uint8, or nearest", "OpenCV 4"),
        "warp-opencv-5": Promise("`opencv`: uint8, except nearest", "OpenCV 5", ONE),
        "warp-nearest": Promise("`opencv`: nearest", "the nearest pixel, ties to even"),
        **SUMS,
    }

    def _checked_sampling(self) -> dict[str, object]:
        return {
            "filter": choice("filter", self.filter, TAPS),
            "border": choice("border", self.border, ("constant", "replicate")),
            "like": versions.resolve(self.like, _VERSIONS),
        }

    def _remap(self, inverse: Matrix, size: Size) -> Remap:
        return Remap(inverse, size, self.filter, self.border, on_grid=self.like == "opencv-4")

    def _has_perspective(self, region: Region | None) -> bool:
        return True

    def _contract(self, spec: ImageSpec, device: DeviceTraits, region: Region | None) -> Contract:
        if self.filter == "nearest":
            key = "warp-opencv-4" if self.like == "opencv-4" else "warp-nearest"
        else:
            key = f"warp-{self.like}" if spec.dtype == "uint8" else sums_key(spec.dtype)
        rounded = rounding_bound(spec.dtype)
        bound = EXACT if device.has_ieee_floats or spec.dtype != "float32" else rounded
        if not device.has_float64 and self._has_perspective(region):
            # Without float64, a position near a tie may round the other way and read other pixels.
            snaps = self.like == "opencv-4" or self.filter == "nearest"
            bound = replace(bound, outliers=0.001) if snaps else rounded
        return self._promised(key, bound)


@dataclass(frozen=True)
class Warp(_WarpOp):
    """Apply a matrix, as ``cv2.warpAffine`` or ``cv2.warpPerspective`` does.

    Args:
        matrix: From source to output: 2x3 if affine, or else 3x3. Integers are pixel centres.
            With None, the call's ``regions`` give a matrix for each row of the result.
        size: The result's ``(height, width)``, or an integer for a square.
        filter: ``nearest``, ``bilinear`` or ``bicubic``.
        border: What lies outside the image: ``constant``, which is 0, or ``replicate``.
        like: ``opencv-4``, which places samples to 1/32 pixel, or ``opencv`` for OpenCV 5.

    Examples:
        >>> matrix = [[1, 0, 1], [0, 1, 0]]
        >>> shift = sp.Warp(matrix, (1, 3), filter="nearest", border="constant", like="opencv")
        >>> sp.Pipeline(shift)(np.uint8([[1, 2, 3]])).numpy().tolist()
        [[[0, 1, 2]]]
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
        return {"matrix": matrix, "size": checks.size("size", self.size)} | self._checked_sampling()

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
        return [self._remap(_inverse(region), cast(Size, self.size))]

    def _has_perspective(self, region: Region | None) -> bool:
        if self.matrix is None:
            return region is None or len(region) != 6
        given = self.matrix.values if isinstance(self.matrix, PerImage) else [self.matrix]
        return any(len(matrix) == 3 for matrix in given)


def _inverse(matrix: Matrix) -> Matrix:
    inverse = matrices.inverse(matrix)
    if inverse is None:
        rows = tuple(matrix[start : start + 3] for start in range(0, len(matrix), 3))
        raise PipelineError(
            f"matrix {rows} is singular: it flattens the image to a line or a point"
        )
    return inverse


@dataclass(frozen=True, kw_only=True)
class Rectify(_WarpOp):
    """Straighten each quad of the call's ``regions``, as OCR engines do to crop lines of text.

    The corners go to (0, 0), (w, 0), (w, h) and (0, h), where w and h are the longer of the
    opposite edges, rounded down.

    Args:
        filter: As for `Warp`.
        border: As for `Warp`.
        like: As for `Warp`.
        rotate_above: Rotate a result by 90 degrees anticlockwise if h / w is at least this.

    Examples:
        >>> pipe = sp.Pipeline(sp.Rectify(filter="bicubic", border="replicate", like="opencv"))
        >>> pipe("cat.jpg", regions=[[[10, 10], [110, 20], [108, 50], [8, 40]]]).shape
        (1, 30, 100, 3)
    """

    filter: str
    border: str
    like: str
    rotate_above: float | PerImage | None = None

    _row_arguments = ("rotate_above",)
    _regions = ("quads",)

    def _checked(self) -> dict[str, object]:
        ratio = None if self.rotate_above is None else number("rotate_above", self.rotate_above)
        if ratio is not None and ratio <= 0:
            raise PipelineError(
                f"rotate_above is a height / width, so it must be above 0, not {ratio}"
            )
        return {"rotate_above": ratio, **self._checked_sampling()}

    def _steps_for(self, spec: ImageSpec, region: Region) -> Sequence[Step]:
        quad = tuple(zip(region[::2], region[1::2], strict=True))
        if not maximum(*map(abs, region)) < FARTHEST:
            raise PipelineError(f"the quad {quad} has a corner that is not finite, or is far away")
        corners = [(float32(x), float32(y)) for x, y in quad]
        if problem := _shape_problem(corners):
            raise PipelineError(f"the quad {quad} {problem}")
        height, width = size = _rectified_size(corners)
        if 0 in size:
            raise PipelineError(f"the quad {quad} is degenerate: it is under one pixel across")
        matrix = matrices.homography(corners, [(0, 0), (width, 0), (width, height), (0, height)])
        inverse = matrix and matrices.inverse(matrix)
        if not inverse:
            raise PipelineError(f"the quad {quad} is degenerate: its perspective has no inverse")
        if self.rotate_above is not None and height / width >= cast(float, self.rotate_above):
            return [self._remap(inverse, size), Reorient(ROTATIONS[1])]
        return [self._remap(inverse, size)]


def _shape_problem(corners: Points) -> str | None:
    cross_products = []
    for index, (x, y) in enumerate(corners):
        (x0, y0), (x1, y1) = corners[index - 2], corners[index - 1]
        cross_products.append((x1 - x0) * (y - y1) - (y1 - y0) * (x - x1))
    if 0 in cross_products:
        return "is degenerate: three of its corners lie on one line"
    if maximum(*cross_products) < 0:
        return "runs anticlockwise; give its corners clockwise from the top left"
    if minimum(*cross_products) < 0:
        return "crosses itself or is not convex; give its corners clockwise from the top left"
    return None


def _rectified_size(corners: Points) -> Size:
    """Return the size in float32 arithmetic, which can round an edge up to a whole length."""

    def length(index: int) -> float:
        sides = [float32(a - b) for a, b in zip(corners[index], corners[index - 3], strict=True)]
        across, down = (float32(side * side) for side in sides)
        return float32(sqrt(float32(across + down)))

    top, right, bottom, left = map(length, range(4))
    return math.floor(maximum(left, right)), math.floor(maximum(top, bottom))

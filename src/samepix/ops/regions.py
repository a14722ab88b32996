"""The kinds of region that a call can give for each row, and the op that takes float boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from samepix.arithmetic.warps import FARTHEST
from samepix.core.dtypes import INTEGER_RANGE
from samepix.core.geometry import Rect
from samepix.core.spec import YUV_FORMATS, ImageSpec
from samepix.core.symbolic import maximum, minimum, where
from samepix.errors import PipelineError
from samepix.ops.base import Op, Region
from samepix.ops.checks import choice, number
from samepix.ops.contracts import COPIES
from samepix.ops.steps import Reframe, Step


class RegionKind(NamedTuple):
    shape: tuple[int, ...]  # of one region
    types: tuple[type, ...]
    of: Callable[[Sequence[Any]], Region]  # builds a region from its numbers


def _rect(box: Sequence[int]) -> Rect:
    left, top, right, bottom = box
    return Rect(top, left, bottom - top, right - left)


# Integer boxes need no op. Each of the others needs one whose `_regions` names it.
REGION_KINDS = {
    "integer boxes": RegionKind((4,), (int,) * 4, _rect),
    "boxes": RegionKind((4,), (float,) * 4, tuple),
    "quads": RegionKind((4, 2), (float,) * 8, tuple),
    "affine matrices": RegionKind((2, 3), (float,) * 6, tuple),
    "perspective matrices": RegionKind((3, 3), (float,) * 9, tuple),
}


def check_region(op: Op, region: Region | None) -> Region:
    """Return the region if it is of a kind that the op takes."""
    kinds = [REGION_KINDS[name] for name in op._regions]
    lengths = [len(kind.types) for kind in kinds]
    if region is None or isinstance(region, Rect) or len(region) not in lengths:
        shapes = " or ".join(f"(K, {', '.join(map(str, kind.shape))})" for kind in kinds)
        raise PipelineError(
            f"it needs {' or '.join(op._regions)}",
            hint=f"call the pipeline with regions of shape {shapes}",
        )
    return region


@dataclass(frozen=True, kw_only=True)
class CropBoxes(Op):
    """Crop each of the call's ``regions``, which may then be a detector's float boxes.

    A box is enlarged, grown to the aspect ratio, and rounded half to even. Each side is at least
    one pixel, and no box is dropped. A box that is not finite, or is wholly outside, is refused.

    Args:
        scale: The factor by which each box is enlarged about its centre.
        aspect: The ratio of width to height to which each box is grown.
        outside: ``clip`` a box to the image, or ``pad`` it with black.

    Examples:
        >>> sp.Pipeline(sp.CropBoxes(scale=2))("cat.jpg", regions=[[50, 50, 70.2, 60]]).shape
        (1, 20, 40, 3)
    """

    scale: float = 1
    aspect: float | None = None
    outside: str = "clip"

    _promises, _row_arguments = COPIES, ("scale", "aspect")
    _regions = ("boxes",)

    def _checked(self) -> dict[str, object]:
        choice("outside", self.outside, ("clip", "pad"))
        aspect = None if self.aspect is None else _positive("aspect", self.aspect)
        return {"scale": _positive("scale", self.scale), "aspect": aspect}

    def _steps_for(self, spec: ImageSpec, region: Region) -> Sequence[Step]:
        left, top, right, bottom = self._grown(*region)
        (top, height), (left, width) = map(self._span, (top, left), (bottom, right), spec.size)
        return [Reframe(Rect(top, left, height, width), _black(spec))]

    def _grown(self, left: float, top: float, right: float, bottom: float) -> tuple[float, ...]:
        if self.aspect is None and self.scale == 1:
            return left, top, right, bottom
        width, height = (right - left) * self.scale, (bottom - top) * self.scale
        if self.aspect is not None:
            widened, heightened = (height * self.aspect, height), (width, width / self.aspect)
            width, height = where(width < widened[0], widened, heightened)
        x, y = (left + right) / 2, (top + bottom) / 2
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2

    def _span(self, low: float, high: float, side: int) -> tuple[int, int]:
        """Return the first pixel and the length of a box along one axis."""
        start, end = (round(minimum(maximum(x, -FARTHEST), FARTHEST)) for x in (low, high))
        if self.outside == "clip":
            start, end = maximum(start, 0), minimum(end, side)
        start = minimum(start, side - 1)  # so that it keeps a pixel of the image
        return start, maximum(end, start + 1, 1) - start


def _positive(name: str, value: object) -> float:
    if (checked := number(name, value)) <= 0:
        raise PipelineError(f"{name} must be above 0, not {checked}")
    return checked


def _black(spec: ImageSpec) -> tuple[float, ...]:
    if spec.format in ("rgba", "bgra"):
        return 0.0, 0.0, 0.0, float(INTEGER_RANGE.get(spec.dtype, (0, 1))[1])
    if spec.format not in YUV_FORMATS:
        return (0.0,) * spec.channels
    layout = YUV_FORMATS[spec.format]
    step = float(1 << (layout.bits - 8 + layout.unused_low_bits))
    return 0.0 if spec.range == "full" else 16 * step, 128 * step, 128 * step

"""Ops that move pixels without changing them: crops, padding, flips and rotations."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, cast

from samepix.arithmetic import versions
from samepix.arithmetic.sizes.aspect import CENTER_CROPS
from samepix.arithmetic.sizes.formulas import round_up
from samepix.core.device_traits import DeviceTraits
from samepix.core.dtypes import INTEGER_RANGE
from samepix.core.geometry import ROTATIONS, Orientation, Rect, Size
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import maximum
from samepix.errors import PipelineError
from samepix.ops import checks
from samepix.ops.base import Category, Op, PerChannel, Region
from samepix.ops.checks import choice, integer, per_channel, spread
from samepix.ops.contracts import COPIES, Contract, Promise
from samepix.ops.per_image import PerImage
from samepix.ops.steps import Reframe, Reorient, Step

_CROP_VERSIONS = versions.unversioned(*CENTER_CROPS)
# How many halves of the padding go above the image, and how many to its left.
_ALIGNMENTS = {
    "top-left": (0, 0),
    "top-right": (0, 2),
    "center": (1, 1),
    "bottom-left": (2, 0),
    "bottom-right": (2, 2),
}
_FLIPS = {"horizontal": Orientation(flip_x=True), "vertical": Orientation(flip_y=True)}


def fill_for(fill: PerChannel, spec: ImageSpec) -> tuple[float, ...]:
    """Return a fill value for each channel, which must fit the image's type."""
    values = spread("fill", fill, spec.channels)
    if spec.dtype in INTEGER_RANGE:
        low, high = INTEGER_RANGE[spec.dtype]
        if not all(value.is_integer() and low <= value <= high for value in values):
            raise PipelineError(
                f"fill={fill!r} does not fit {spec.dtype}, the type at this step",
                hint=f"give whole numbers from {low} to {high}, or pad after Normalize",
            )
    return values


def padded_to(size: Size, image: Size, align: str) -> Rect:
    above, left = _ALIGNMENTS[align]
    return Rect(-((size[0] - image[0]) * above // 2), -((size[1] - image[1]) * left // 2), *size)


@dataclass(frozen=True)
class CenterCrop(Op):
    """Keep the middle of the image. An image that is too small is padded with zeros.

    Args:
        size: ``(height, width)``, or an integer for a square.
        like: The library whose rounding of an odd margin is used: ``torchvision`` (also timm),
            ``transformers``, ``transformers-pillow`` or ``mmcv``, which does not pad.

    Examples:
        >>> sp.Pipeline(sp.CenterCrop(224))("cat.jpg").shape
        (1, 224, 224, 3)
    """

    size: int | Size
    _: KW_ONLY
    like: str = "torchvision"

    _category, _row_arguments = Category.COPY, ("size",)
    _promises: ClassVar = {
        "crop-torchvision": Promise("`torchvision`", "torchvision 0.29"),
        "crop-transformers": Promise("`transformers`", "transformers 5.27"),
        "crop-transformers-pillow": Promise("`transformers-pillow`", "transformers 5.27 on Pillow"),
        "crop-mmcv": Promise("`mmcv`", "mmcv 2.2's recipe"),
    }

    def _checked(self) -> dict[str, object]:
        like = versions.resolve(self.like, _CROP_VERSIONS)
        return {"size": checks.size("size", self.size), "like": like}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        height, width = cast(Size, self.size)
        if self.like == "mmcv":
            height, width = min(height, spec.height), min(width, spec.width)
        start = CENTER_CROPS[self.like]
        rect = Rect(start(spec.height - height), start(spec.width - width), height, width)
        return [Reframe(rect, (0.0,) * spec.channels)]

    def _contract(self, spec: ImageSpec, device: DeviceTraits, region: Region | None) -> Contract:
        return self._promised(f"crop-{self.like}")


class _CopyOp(Op):
    _category, _promises = Category.COPY, COPIES


@dataclass(frozen=True, kw_only=True)
class Crop(_CopyOp):
    """Keep a rectangle, which must lie inside the image.

    Examples:
        >>> sp.Pipeline(sp.Crop(top=10, left=20, height=100, width=200))("cat.jpg").shape
        (1, 100, 200, 3)
    """

    top: int
    left: int
    height: int
    width: int

    _row_arguments = ("top", "left", "height", "width")

    def _checked(self) -> dict[str, object]:
        lowest = {"top": 0, "left": 0, "height": 1, "width": 1}
        return {name: integer(name, getattr(self, name), low) for name, low in lowest.items()}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        bottom, right = self.top + self.height, self.left + self.width
        if bottom > spec.height or right > spec.width:
            raise PipelineError(
                f"rows {self.top} to {bottom} and columns {self.left} to {right} reach outside "
                f"the image, which is {spec.height}x{spec.width} here",
                hint="Pad or Resize it first",
            )
        return [Reframe(Rect(self.top, self.left, self.height, self.width))]


@dataclass(frozen=True)
class Pad(_CopyOp):
    """Add a border of one colour. It never crops.

    Args:
        size: The minimum ``(height, width)`` of the result.
        edges: Pixels to add at ``(top, bottom, left, right)``, or one integer for all four.
            It cannot be combined with ``size``, ``multiple_of`` or ``to_largest``.
        multiple_of: Pad each side up to a multiple of this.
        to_largest: Pad to the greatest height and the greatest width in the batch.
        align: Where the image sits: ``center`` (an odd pixel goes after it) or a corner, such as
            ``top-left``.
        fill: One value or one for each channel, in the units of the image at this step.

    Examples:
        >>> sp.Pipeline(sp.Pad(multiple_of=32))("cat.jpg").shape
        (1, 320, 480, 3)
    """

    size: int | Size | None = None
    _: KW_ONLY
    edges: int | tuple[int, int, int, int] | None = None
    multiple_of: int | None = None
    to_largest: bool = False
    align: str = "top-left"
    fill: PerChannel = 0

    _row_arguments = ("size", "edges")

    def _checked(self) -> dict[str, object]:
        choice("to_largest", self.to_largest, (False, True))
        choice("align", self.align, _ALIGNMENTS)
        sized = self.size is not None or self.multiple_of is not None or self.to_largest
        if sized == (self.edges is not None):
            raise PipelineError("give either edges, or any of size, multiple_of and to_largest")
        return {
            "size": None if self.size is None else checks.size("size", self.size),
            "edges": None if self.edges is None else self._checked_edges(),
            "multiple_of": checks.optional_integer("multiple_of", self.multiple_of),
            "fill": per_channel("fill", self.fill),
        }

    def _checked_edges(self) -> tuple[int, ...]:
        if self.align != "top-left":
            raise PipelineError(f"edges already place the image, so leave align={self.align!r} out")
        edges = checks.items(self.edges) or [self.edges] * 4
        if len(edges) != 4:
            raise PipelineError(f"edges must be (top, bottom, left, right), not {self.edges!r}")
        return tuple(integer("edges", edge, low=0) for edge in edges)

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        if isinstance(self.edges, tuple):
            top, bottom, left, right = self.edges
            rect = Rect(-top, -left, top + spec.height + bottom, left + spec.width + right)
        else:
            min_size = cast(Size, self.size or (1, 1))
            height, width = map(maximum, spec.size, min_size)
            size = round_up((height, width), self.multiple_of or 1)
            rect = padded_to(size, spec.size, self.align)
        return [Reframe(rect, fill_for(self.fill, spec))]


def with_batch_size(op: Pad, largest: Size) -> Pad:
    """Return the op with the batch's largest height and width in place of ``to_largest``."""
    if op._each:
        sizes = PerImage(
            [with_batch_size(each, largest).size for each in cast(list[Pad], op._each)]
        )
        return replace(op, size=cast(Size, sizes), to_largest=False)
    height, width = map(max, cast(Size, op.size or largest), largest)
    return replace(op, size=(height, width), to_largest=False)


@dataclass(frozen=True)
class Flip(_CopyOp):
    """Mirror the image: ``horizontal`` swaps left and right, ``vertical`` top and bottom.

    Examples:
        >>> sp.Pipeline(sp.Flip("horizontal"))(np.uint8([[1, 2], [3, 4]])).numpy().tolist()
        [[[2, 1], [4, 3]]]
    """

    direction: str

    def _checked(self) -> dict[str, object]:
        return {"direction": choice("direction", self.direction, _FLIPS)}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        return [Reorient(_FLIPS[self.direction])]


@dataclass(frozen=True)
class Rotate90(_CopyOp):
    """Rotate the image anticlockwise by ``turns`` times 90 degrees, as ``numpy.rot90`` does.

    Examples:
        >>> sp.Pipeline(sp.Rotate90())(np.uint8([[1, 2], [3, 4]])).numpy().tolist()
        [[[2, 4], [1, 3]]]
    """

    turns: int = 1

    def _checked(self) -> dict[str, object]:
        return {"turns": integer("turns", self.turns, low=-(1 << 31)) % 4}

    def _steps(self, spec: ImageSpec) -> Sequence[Step]:
        return [Reorient(ROTATIONS[self.turns])]

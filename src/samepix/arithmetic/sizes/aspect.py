"""Sizes that keep an image's aspect ratio, and the offsets of centre crops.

The ONNX export traces these functions with sizes that are not known yet. It can trace operators,
branches, `round`, and `math`'s `trunc`, `floor` and `ceil`, but not `int` or `float`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from samepix.core.geometry import Size, ceil_div

# A size before it is rounded to whole multiples.
Lengths = tuple[float, float]


class Rounding(NamedTuple):
    """How a tool rounds a size that keeps the aspect ratio.

    Attributes:
        scale: Scales a side, given the old and the new length of another side.
        multiples: Rounds a length that is measured in multiples.
        rounds_twice: Whether the cap on the longer side applies to the size already rounded.
        capped: The tool's own formula for a shorter side with a cap, if it has one.
        always_scales: Whether a given length passes through ``scale`` too, which can break a tie.
        max_side: A cap on the longer side, applied just before rounding to multiples.
        pad_to: An image whose sides add up to under twice this is first padded to it with zeros.
    """

    scale: Callable[[float, float, int], float]
    multiples: Callable[[float], int]
    rounds_twice: bool = False
    capped: Callable[[Size, int, int], Size] | None = None
    always_scales: bool = False
    max_side: int | None = None
    pad_to: int = 0


def truncated(side: float, old: float, new: int) -> int:
    return math.trunc(side * (new / old))


def product_first(side: float, old: float, new: int) -> int:
    return math.trunc(new * side / old)


def capped_as_detr(
    size: Size, shorter: int, longer: int, whole: Callable[[float], int] = math.trunc
) -> Size:
    short, long = sorted(size)
    exact = longer * short / long if long / short * shorter > longer else shorter
    if round(exact) == short:
        return size
    sides = max(round(exact), 1), whole(exact * long / short)
    return sides if size[0] <= size[1] else (sides[1], sides[0])


def _not_under_one(length: float) -> float:
    """Return ``max(length, 1)`` without a branch, which would double the paths of an export."""
    return length + (length < 1) * (1 - length)


def at_least_one(multiples: Callable[[float], int]) -> Callable[[float], int]:
    return lambda count: multiples(_not_under_one(count))


# For each `fit`, whether the width matches the box, given the scale that each side would need.
FITS: dict[str, Callable[[float, float], bool]] = {
    "inside": lambda down, across: across < down,
    "outside": lambda down, across: across > down,
    "nearest": lambda down, across: abs(1 - across) < abs(1 - down),
}


def scaled(size: Lengths, old: float, new: int, rule: Rounding) -> Lengths:
    """Scale both sides by ``new / old``, to a length of at least 1."""
    height, width = rule.scale(size[0], old, new), rule.scale(size[1], old, new)
    return _not_under_one(height), _not_under_one(width)


def fit_sides(size: Size, shorter: int | None, longer: int | None, rule: Rounding) -> Lengths:
    """Scale the shorter side to ``shorter`` or the longer to ``longer``, whichever is smaller."""
    short, long = sorted(size)
    if shorter and longer and rule.capped:
        return rule.capped(size, shorter, longer)
    if shorter is not None:
        fitted = scaled(size, short, shorter, rule)
        if longer is None:
            return fitted
        if rule.rounds_twice:
            return fitted if max(fitted) <= longer else scaled(fitted, max(fitted), longer, rule)
        if shorter / short <= longer / long:
            return fitted
    return size if longer is None else scaled(size, long, longer, rule)


def fit_box(size: Size, box: Size, fit: str | None, rule: Rounding) -> Lengths:
    """Stretch to ``box``, or keep the aspect ratio and match it on the axis that ``fit`` picks."""
    if fit is not None:
        axis = 1 if FITS[fit](box[0] / size[0], box[1] / size[1]) else 0
        return scaled(size, size[axis], box[axis], rule)
    if rule.always_scales:
        return rule.scale(size[0], size[0], box[0]), rule.scale(size[1], size[1], box[1])
    return box


def with_longer_side(size: Size, longer: int) -> Size:
    """Scale as Idefics does: by the ratio of the width to the height, and truncated."""
    ratio = size[1] / size[0]
    if size[1] >= size[0]:
        return math.trunc(longer / ratio), longer
    return longer, math.trunc(longer * ratio)


# The offset of a centre crop, given how much longer the image is than the crop. If the image is
# shorter, the offset is negative and zeros are added.
CENTER_CROPS: dict[str, Callable[[int], int]] = {
    "torchvision": lambda excess: round(excess / 2) if excess >= 0 else ceil_div(excess, 2),
    "transformers": lambda excess: excess // 2 if excess >= 0 else ceil_div(excess, 2),
    "transformers-pillow": lambda excess: excess // 2,
    "mmcv": lambda excess: round(excess / 2),  # it limits the crop to the image, so never pads
}

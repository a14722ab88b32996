"""Each tool's rule for the size that keeps an image's aspect.

The ONNX export runs these rules on sizes that are not known yet. It can follow operators,
branches, `round`, and `math`'s `trunc`, `floor` and `ceil`, but not `int` or `float`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from samepix.core.geometry import Size

# A size before its last rounding, which is to whole multiples.
Lengths = tuple[float, float]


class SizeRule(NamedTuple):
    # A side, given the length that another side has and the length that it is to have.
    follow: Callable[[float, float, int], float]
    # How many multiples a side becomes, given its length in multiples.
    multiples: Callable[[float], int]
    # Whether the cap on the longer side applies to the size already rounded for the shorter.
    rounds_twice: bool = False
    # The size for a shorter side and a cap, where the tool has a formula of its own for both.
    capped: Callable[[Size, int, int], Size] | None = None
    # Whether even a side whose length is given is found by `follow`, whose error can break a tie.
    always_follows: bool = False
    # A cap on the longer side, applied just before the sides become multiples.
    longest: int | None = None
    # An image whose sides add up to under twice this is first padded with zeros to this.
    tiny: int = 0


def _truncated(side: float, old: float, new: int) -> int:
    return math.trunc(side * (new / old))


def _capped_as_detr(size: Size, shorter: int, longer: int) -> Size:
    short, long = sorted(size)
    exact = longer * short / long if long / short * shorter > longer else shorter
    if round(exact) == short:
        return size
    sides = max(round(exact), 1), math.trunc(exact * long / short)
    return sides if size[0] <= size[1] else (sides[1], sides[0])


def _not_under_one(length: float) -> float:
    """``max(length, 1)``, without the branch that would double the paths of an export."""
    return length + (length < 1) * (1 - length)


def _at_least_one(multiples: Callable[[float], int]) -> Callable[[float], int]:
    return lambda count: multiples(_not_under_one(count))


SIZE_RULES = {
    "torchvision": SizeRule(
        lambda side, old, new: math.trunc(new * side / old), _at_least_one(round), rounds_twice=True
    ),
    "mmcv": SizeRule(lambda side, old, new: math.trunc(side * (new / old) + 0.5), math.ceil),
    "ultralytics": SizeRule(lambda side, old, new: round(side * (new / old)), math.ceil),
    "paddleocr": SizeRule(_truncated, _at_least_one(round)),
    "paddlex": SizeRule(_truncated, _at_least_one(round), longest=4000, tiny=32),
    "rapidocr": SizeRule(_truncated, round),
    "rapidocr-lite": SizeRule(_truncated, _at_least_one(math.floor)),
    "transformers": SizeRule(_truncated, round, capped=_capped_as_detr),
    "dpt": SizeRule(lambda side, old, new: side * (new / old), round, always_follows=True),
    "timm": SizeRule(lambda side, old, new: round(side / (old / new)), _at_least_one(round)),
}
# Whether it is the width that meets a frame, given the scale that each side would need.
FITS: dict[str, Callable[[float, float], bool]] = {
    "inside": lambda down, across: across < down,
    "outside": lambda down, across: across > down,
    "nearest": lambda down, across: abs(1 - across) < abs(1 - down),
}


def _line_within(source: Size, frame: Size) -> int:
    return min(math.ceil(frame[0] * (source[1] / source[0])), frame[1])


def _line_widening(source: Size, frame: Size) -> int:
    width = math.trunc(frame[0] * max(frame[1] / frame[0], source[1] / source[0]))
    return _line_within(source, (frame[0], min(width, 3200)))


# The width of a line of text that takes the height of a frame.
LINE_WIDTHS = {"paddleocr-line": _line_within, "paddlex-line": _line_widening}


def scaled(size: Lengths, old: float, new: int, rule: SizeRule) -> Lengths:
    """Scale both sides by ``new / old``; no side falls under 1."""
    height, width = rule.follow(size[0], old, new), rule.follow(size[1], old, new)
    return _not_under_one(height), _not_under_one(width)


def fit_sides(size: Size, shorter: int | None, longer: int | None, rule: SizeRule) -> Lengths:
    """Take the shorter side to ``shorter`` and the longer to ``longer``, whichever comes first."""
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


def fit_frame(size: Size, frame: Size, fit: str | None, rule: SizeRule) -> Lengths:
    """Stretch to ``frame``, or keep the aspect and meet it on the axis that ``fit`` picks."""
    if fit is not None:
        axis = 1 if FITS[fit](frame[0] / size[0], frame[1] / size[1]) else 0
        return scaled(size, size[axis], frame[axis], rule)
    if rule.always_follows:
        return rule.follow(size[0], size[0], frame[0]), rule.follow(size[1], size[1], frame[1])
    return frame


def fit_within(size: Size, frame: Size) -> Size:
    """The largest size of this aspect inside ``frame``, as ultralytics rounds it."""
    height, width = fit_frame(size, frame, "inside", SIZE_RULES["ultralytics"])
    return math.trunc(height), math.trunc(width)


# Where a centre crop starts, given by how much the image is longer than the crop. If the image
# is shorter the start is negative, and zeros are added.
CENTER_CROPS: dict[str, Callable[[int], int]] = {
    "torchvision": lambda excess: round(excess / 2) if excess >= 0 else -(-excess // 2),
    "transformers": lambda excess: excess // 2 if excess >= 0 else -(-excess // 2),
    "transformers-pillow": lambda excess: excess // 2,
    "mmcv": lambda excess: round(excess / 2),  # it cuts the crop down to the image, so never pads
}

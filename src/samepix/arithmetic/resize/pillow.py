"""Pillow's ``Image.resize``."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from samepix.arithmetic.expression import Number, TapMath
from samepix.arithmetic.flavours import ALWAYS
from samepix.arithmetic.resize.taps import (
    Encoding,
    Method,
    Pass,
    Sums,
    TapRule,
    Taps,
    single_tap,
    unchanged,
)
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import maximum, minimum

ERAS = {ALWAYS: "pillow-12.1", (12, 2): "pillow-12.3", (13, 0): "pillow-13.0"}
FILTERS = ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos")
SUPPORT = {"box": 0.5, "bilinear": 1.0, "hamming": 1.0, "bicubic": 2.0, "lanczos": 3.0}
# Pillow's source writes these two as float literals.
HAMMING_BASE, HAMMING_SWING = float(np.float32(0.54)), float(np.float32(0.46))


def vertical_first(like: str, source: tuple[Number, Number], target: Size) -> Number:
    """Whether the vertical pass runs first, which changes the rounding between the passes."""
    (height, width), (new_height, new_width) = source, target
    if like == "pillow-13.0":
        return (new_height < height) & (height - new_height > 2 * (width - new_width))
    return (new_height < height) & (height > 100 * width) & (like == "pillow-12.3")


def clips_between_passes(filter: str, dtype: str) -> bool:
    """Whether the first pass can overshoot a 16-bit image's range, where Pillow clips it.

    Other wide integers are rounded once, at the end. That stays within 1 of Pillow, whereas two
    roundings of float32 sums can each fall on the other side from those of its float64 sums.
    """
    return dtype == "uint16" and filter in ("bicubic", "lanczos")


def sinc(m: TapMath, x: Number) -> Number:
    angle = x * math.pi
    return m.where(m.abs(x) > 0, m.sin(angle) / angle, 1.0)


def _box(m: TapMath, x: Number) -> Number:
    return m.where((x > -0.5) & (x <= 0.5), x * 0 + 1, 0.0)


def _bilinear(m: TapMath, x: Number) -> Number:
    return m.maximum(1 - m.abs(x), 0.0)


def _hamming(m: TapMath, x: Number) -> Number:
    a = m.abs(x)
    window = sinc(m, a) * (HAMMING_BASE + HAMMING_SWING * m.cos(a * math.pi))
    return m.where(a > 0, m.where(a < 1, window, 0.0), 1.0)


def _bicubic(m: TapMath, x: Number) -> Number:
    a = m.abs(x)
    near, far = (1.5 * a - 2.5) * a * a + 1, (((a - 5) * a + 8) * a - 4) * -0.5
    return m.where(a < 1, near, m.where(a < 2, far, 0.0))


def _lanczos(m: TapMath, x: Number) -> Number:
    return m.where((x >= -3) & (x < 3), sinc(m, x) * sinc(m, x / 3), 0.0)


KERNELS: dict[str, Callable[[TapMath, Number], Number]] = {
    "box": _box,
    "bilinear": _bilinear,
    "hamming": _hamming,
    "bicubic": _bicubic,
    "lanczos": _lanczos,
}


@dataclass(frozen=True)
class Windowed(TapRule):
    """A filter that widens with the reduction, cut off at the image's edges."""

    filter: str

    @property
    def normalized(self) -> bool:
        return True

    def most_taps(self, n: int, size: int) -> int:
        return minimum(math.trunc(2 * SUPPORT[self.filter] * maximum(n / size, 1)) + 2, n)

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        scale = n / size
        zoom = m.maximum(scale, 1.0)
        radius = SUPPORT[self.filter] * zoom
        center = (index + 0.5) * scale
        first = m.maximum(m.trunc(center - radius + 0.5), 0.0)
        end = m.minimum(m.trunc(center + radius + 0.5), n)
        kernel = KERNELS[self.filter]
        return Taps(
            first, end - first, lambda tap: kernel(m, (first + tap - center + 0.5) * (1 / zoom))
        )


@dataclass(frozen=True)
class Nearest(TapRule):
    """The position advances by repeated addition, and so gathers its rounding errors."""

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        scale = n / size
        return single_tap(m.trunc(m.running_sum(scale * 0.5, scale)))


@dataclass(frozen=True)
class NearestByProduct(TapRule):
    """16-bit images take Pillow's general affine transform, which computes each position anew."""

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        return single_tap(m.trunc((n / size) * (index + 0.5)))


def axis_rules(rule: TapRule, source: Size, target: Size) -> tuple[TapRule, TapRule]:
    """``rule`` for the rows and the columns, except that an unchanged axis is skipped."""
    skip = unchanged(rule)
    return skip if source[0] == target[0] else rule, skip if source[1] == target[1] else rule


def passes(method: Method, spec: ImageSpec, size: Size) -> list[Pass]:
    if method.filter == "nearest":
        nearest = (NearestByProduct if spec.dtype == "uint16" else Nearest)(Encoding.WHOLE)
        return [Pass(Sums.PICK, *axis_rules(nearest, spec.size, size), size)]
    rows_first = bool(vertical_first(method.like, spec.size, size))
    if spec.dtype == "uint8":
        rule = Windowed(Encoding.PILLOW, method.filter)
        return [Pass(Sums.FIXED, *axis_rules(rule, spec.size, size), size, rows_first)]
    rule = Windowed(Encoding.FLOAT, method.filter)
    sizes = [spec.size, size]
    if clips_between_passes(method.filter, spec.dtype):
        sizes.insert(1, (size[0], spec.width) if rows_first else (spec.height, size[1]))
    return [
        Pass(Sums.FLOAT, *axis_rules(rule, before, after), after)
        for before, after in pairwise(sizes)
        if before != after
    ]

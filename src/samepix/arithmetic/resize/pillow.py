"""The tap rules of Pillow's ``Image.resize``."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from samepix.arithmetic.expression import Number, TapMath
from samepix.arithmetic.resize.taps import Encoding, Method, Pass, Sums, TapRule, Taps, unchanged
from samepix.arithmetic.versions import ALWAYS
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import maximum, minimum

VERSIONS = {ALWAYS: "pillow-12.1", (12, 2): "pillow-12.3", (13, 0): "pillow-13.0"}
FILTERS = ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos")
SUPPORT = {"box": 0.5, "bilinear": 1.0, "hamming": 1.0, "bicubic": 2.0, "lanczos": 3.0}
# Pillow's source writes these two as float literals.
HAMMING_BASE, HAMMING_SWING = float(np.float32(0.54)), float(np.float32(0.46))


def vertical_first(like: str, source: tuple[Number, Number], target: Size) -> Number:
    """Return whether the vertical pass runs first, which changes the rounding between passes."""
    (height, width), (new_height, new_width) = source, target
    if like == "pillow-13.0":
        return (new_height < height) & (height - new_height > 2 * (width - new_width))
    return (new_height < height) & (height > 100 * width) & (like == "pillow-12.3")


def clips_between_passes(filter: str, dtype: str) -> bool:
    """Return whether the first pass can overshoot a 16-bit image's range, where Pillow clips it.

    Other wide integers are rounded once, at the end, which stays within 1 of Pillow. If they were
    rounded twice, each float32 sum could round differently from Pillow's float64 sum.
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
    """A filter whose support grows with the reduction, and is truncated at the image's edges."""

    filter: str

    normalized = True

    def max_taps(self, n: int, size: int) -> int:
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
    """Advances the position by repeated addition, which accumulates rounding errors."""

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        scale = n / size
        return Taps.single(m.trunc(m.running_sum(scale * 0.5, scale)))


@dataclass(frozen=True)
class NearestByProduct(TapRule):
    """Computes each position directly, as Pillow's affine transform does for 16-bit images."""

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        return Taps.single(m.trunc((n / size) * (index + 0.5)))


def axis_rules(rule: TapRule, source: Size, target: Size) -> tuple[TapRule, TapRule]:
    """Return ``rule`` for the rows and the columns, except for an axis that keeps its length."""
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

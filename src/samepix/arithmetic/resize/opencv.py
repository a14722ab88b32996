"""The tap rules of ``cv2.resize`` on x86-64, without IPP."""

import math
import sys
from dataclasses import dataclass

from samepix.arithmetic.expression import Number, TapMath
from samepix.arithmetic.resize import pillow
from samepix.arithmetic.resize.taps import Encoding, Method, Pass, Sums, TapRule, Taps
from samepix.arithmetic.versions import ALWAYS
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec

VERSIONS = {ALWAYS: "opencv-4.14", (5, 0): "opencv-5.1"}
FILTERS = ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
# The vertical cubic pass is float32 for whole vectors of this many values, and integer after.
CUBIC_VECTOR = 8


def inverse_scale(n: Number, size: Number) -> Number:
    """Return the source pixels per output pixel. Both divisions round, unlike ``n / size``."""
    return 1 / (size / n)


def whole_factors(source: Size, target: Size) -> Size | None:
    """Return the reduction factor of each axis, if OpenCV treats both as integers."""
    down, across = (inverse_scale(n, size) for n, size in zip(source, target, strict=True))
    errors = [abs(scale - round(scale)) for scale in (down, across)]
    if (errors[0] < sys.float_info.epsilon) & (errors[1] < sys.float_info.epsilon):
        return round(down), round(across)
    return None


def cubic_weights(t: Number) -> list[Number]:
    """Return the four weights of the cubic with A = -0.75, in the precision of ``t``."""
    a, beyond, rest = -0.75, t + 1, 1 - t
    first = ((a * beyond - 5 * a) * beyond + 8 * a) * beyond - 4 * a
    second = ((a + 2) * t - (a + 3)) * t * t + 1
    third = ((a + 2) * rest - (a + 3)) * rest * rest + 1
    return [first, second, third, 1 - first - second - third]


def _position(m: TapMath, n: Number, size: Number, index: Number) -> tuple[Number, Number]:
    """Return the source pixel before an output's centre, and the float32 fraction past it."""
    center = m.float32((index + 0.5) * inverse_scale(n, size) - 0.5)
    before = m.floor(center)
    return m.float64(before), center - before


@dataclass(frozen=True)
class Linear(TapRule):
    horizontal: bool
    area: bool  # INTER_AREA enlarges with two taps, placed by a rule of its own

    def max_taps(self, n: int, size: int) -> int:
        return 2

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        if self.area:
            first = m.floor(index * inverse_scale(n, size))
            overhang = m.float32(index + 1 - (first + 1) * (size / n))
            t = m.where(overhang > 0, overhang - m.floor(overhang), 0.0)
        else:
            first, t = _position(m, n, size, index)
        if self.horizontal:
            t = m.where((first < 0) | (first >= n - 1), 0.0, t)
            first = m.clip(first, 0.0, n - 1)
        return Taps.listed(m, first, [1 - t, t])


@dataclass(frozen=True)
class Cubic(TapRule):
    def max_taps(self, n: int, size: int) -> int:
        return 4

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        before, t = _position(m, n, size, index)
        return Taps.listed(m, before - 1, cubic_weights(t))


@dataclass(frozen=True)
class Area(TapRule):
    """Weights each source pixel by how much of it the output pixel covers."""

    def max_taps(self, n: int, size: int) -> int:
        return math.trunc(n / size) + 2

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        scale = inverse_scale(n, size)
        start = index * scale
        end = start + scale
        cell = m.minimum(scale, n - start)
        high = m.minimum(m.floor(end), n - 1)
        low = m.minimum(m.ceil(start), high)
        first = m.where(low - start > 1e-3, low - 1, low)
        last = m.where(end - high > 1e-3, high, high - 1)

        def weight(tap: Number) -> Number:
            trailing = m.minimum(m.minimum(end - high, 1.0), cell)
            inner = m.where(first + tap < high, 1.0, trailing)
            return m.where(first + tap < low, low - start, inner) / cell

        return Taps(first, last - first + 1, weight)


@dataclass(frozen=True)
class Block(TapRule):
    """Sums a whole number of pixels, each with a weight of 1."""

    def max_taps(self, n: int, size: int) -> int:
        return n // size

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        return Taps(index * (n / size), n / size, lambda tap: 1.0)


@dataclass(frozen=True)
class Nearest(TapRule):
    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        return Taps.single(m.floor(index * inverse_scale(n, size)))


@dataclass(frozen=True)
class NearestFixedPoint(TapRule):
    """INTER_NEAREST_EXACT in OpenCV 4, which steps in 16.16 fixed point."""

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        step = m.floor((65536 * n + m.floor(size / 2)) / size)
        odd = n - 2 * m.floor(n / 2)
        return Taps.single(m.floor((step * index + m.floor(step / 2) - odd) / 65536))


def passes(method: Method, spec: ImageSpec, size: Size) -> list[Pass]:
    rule: TapRule
    if method.filter.startswith("nearest"):
        exact = NearestFixedPoint if method.like == "opencv-4.14" else pillow.Nearest
        rule = (Nearest if method.filter == "nearest" else exact)(Encoding.WHOLE)
        return [Pass(Sums.PICK, rule, rule, size)]
    bytewise = spec.dtype == "uint8"
    encoding = Encoding.OPENCV if bytewise else Encoding.FLOAT
    if method.filter == "bicubic":
        return [
            Pass(Sums.CUBIC if bytewise else Sums.FLOAT, Cubic(encoding), Cubic(encoding), size)
        ]
    factors = whole_factors(spec.size, size)
    area = method.filter == "area"
    if bytewise and factors == (2, 2) and spec.channels in (1, 3, 4):
        area = False  # both give (sum + 2) >> 2
    elif bytewise and factors is not None and (area or factors == (2, 2)):
        rule = Block(Encoding.WHOLE)
        return [Pass(Sums.INTEGER, rule, rule, size, divisor=factors[0] * factors[1])]
    if area and size[0] <= spec.height and size[1] <= spec.width:
        return [Pass(Sums.FLOAT, Area(Encoding.FLOAT), Area(Encoding.FLOAT), size)]
    rows, columns = Linear(encoding, False, area), Linear(encoding, True, area)
    return [Pass(Sums.LINEAR if bytewise else Sums.FLOAT, rows, columns, size)]

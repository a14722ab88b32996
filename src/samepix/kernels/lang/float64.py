"""Arithmetic wide enough for a perspective warp: float64, or where there is none, two float32."""

from collections.abc import Sequence
from typing import Any

from samepix.arithmetic.warps import FARTHEST
from samepix.kernels.lang.expr import Builder, Expr


class Doubles:
    """Its numbers have ``+`` and ``*``."""

    def __init__(self, m: Builder) -> None:
        self.m = m

    def of_parts(self, parts: Sequence[Expr]) -> Any:
        """The sum of three float32, the largest first."""
        high, middle, low = (self.m.convert(part, "f64") for part in parts)
        return (low + middle) + high

    def of_integer(self, x: Expr) -> Any:
        return self.m.convert(x, "f64")

    def ratio(self, above: int, below: Any) -> Any:
        """Zero where ``below`` is."""
        return self.m.where(below.equals(0), 0.0, above / below)

    def split(self, x: Any) -> tuple[Expr, Expr]:
        """An int32 and a float32 from 0 to 1 that add up to ``x``, clamped to `FARTHEST`."""
        m = self.m
        x = m.clip(x, -FARTHEST, FARTHEST)
        whole = m.floor(x)
        return m.convert(whole, "i32"), m.convert(x - whole, "f32")

    def nearest(self, x: Any) -> Expr:
        return self.m.convert(self.m.rint(self.m.clip(x, -FARTHEST, FARTHEST)), "i32")


class TwoFloat:
    """An unevaluated sum that holds about 46 bits. It needs every operation rounded on its own."""

    def __init__(self, high: Expr, low: Expr) -> None:
        self.high, self.low = high, low

    @staticmethod
    def normalized(large: Expr, small: Expr) -> "TwoFloat":
        high = large + small
        return TwoFloat(high, small - (high - large))

    def __add__(self, other: "TwoFloat") -> "TwoFloat":
        total = self.high + other.high
        part = total - self.high
        error = (self.high - (total - part)) + (other.high - part)
        return TwoFloat.normalized(total, error + (self.low + other.low))

    def __mul__(self, other: "TwoFloat") -> "TwoFloat":
        (a, a_rest), (b, b_rest) = _halves(self.high), _halves(other.high)
        product = self.high * other.high
        error = ((a * b - product) + a * b_rest + a_rest * b) + a_rest * b_rest
        return TwoFloat.normalized(product, error + (self.high * other.low + self.low * other.high))


def _halves(x: Expr) -> tuple[Expr, Expr]:
    """Two floats of 12 bits each, whose products are exact."""
    upper = x.builder.bitcast(x.builder.bitcast(x, "i32") & -4096, "f32")
    return upper, x - upper


class TwoFloats(Doubles):
    def of_parts(self, parts: Sequence[Expr]) -> TwoFloat:
        return TwoFloat(parts[0], parts[1])

    def of_integer(self, x: Expr) -> TwoFloat:
        single = self.m.convert(x, "f32")
        return TwoFloat(single, self.m.constant(0, single.type))

    def ratio(self, above: int, below: TwoFloat) -> TwoFloat:
        m, zero = self.m, self.m.constant(0, below.high.type)
        guess = above / below.high
        back = below * TwoFloat(guess, zero)
        ratio = TwoFloat.normalized(guess, ((above - back.high) - back.low) / below.high)
        return TwoFloat(*[m.where(below.high.equals(0), 0.0, x) for x in (ratio.high, ratio.low)])

    def split(self, x: TwoFloat) -> tuple[Expr, Expr]:
        m = self.m
        high = m.clip(x.high, -FARTHEST, FARTHEST)
        whole = m.floor(high)
        rest = (high - whole) + m.clip(x.low, -64, 64)
        carry = m.floor(rest)
        return m.convert(whole, "i32") + m.convert(carry, "i32"), rest - carry

    def nearest(self, x: TwoFloat) -> Expr:
        return nearest_whole(self.m, *self.split(x))


def nearest_whole(m: Builder, whole: Expr, fraction: Expr) -> Expr:
    """With ties to even."""
    up = (fraction > 0.5) | (fraction.equals(0.5) & (whole & 1).equals(1))
    return m.where(up, whole + 1, whole)


def doubles(m: Builder) -> Doubles:
    return Doubles(m) if m.has_float64 else TwoFloats(m)

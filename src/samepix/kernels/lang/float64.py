"""Extended precision for perspective warps: float64, or pairs of float32 on devices without it."""

from collections.abc import Sequence
from typing import Any

from samepix.arithmetic.libm import two_sum
from samepix.arithmetic.warps import FARTHEST
from samepix.kernels.lang.expr import Builder, Expr


class Float64Math:
    """Arithmetic in float64. Its numbers support ``+`` and ``*``."""

    def __init__(self, m: Builder) -> None:
        self.m = m

    def of_parts(self, parts: Sequence[Expr]) -> Any:
        """Return the sum of three float32 values, which are given largest first."""
        high, middle, low = (self.m.convert(part, "f64") for part in parts)
        return (low + middle) + high

    def of_integer(self, x: Expr) -> Any:
        return self.m.convert(x, "f64")

    def ratio(self, numerator: int, denominator: Any) -> Any:
        """Divide, giving zero where the denominator is zero."""
        return self.m.where(denominator.equals(0), 0.0, numerator / denominator)

    def split(self, x: Any) -> tuple[Expr, Expr]:
        """Clamp ``x`` to `FARTHEST`, and split it into an int32 and a float32 from 0 to 1."""
        m = self.m
        x = m.clip(x, -FARTHEST, FARTHEST)
        whole = m.floor(x)
        return m.convert(whole, "i32"), m.convert(x - whole, "f32")

    def nearest(self, x: Any) -> Expr:
        return self.m.convert(self.m.rint(self.m.clip(x, -FARTHEST, FARTHEST)), "i32")


class TwoFloat:
    """An unevaluated sum with about 46 bits of precision. Its operations must not be fused."""

    def __init__(self, high: Expr, low: Expr) -> None:
        self.high, self.low = high, low

    @staticmethod
    def normalized(large: Expr, small: Expr) -> "TwoFloat":
        high = large + small
        return TwoFloat(high, small - (high - large))

    def __add__(self, other: "TwoFloat") -> "TwoFloat":
        total, error = two_sum(self.high, other.high)
        return TwoFloat.normalized(total, error + (self.low + other.low))

    def __mul__(self, other: "TwoFloat") -> "TwoFloat":
        (a, a_rest), (b, b_rest) = _split_significand(self.high), _split_significand(other.high)
        product = self.high * other.high
        error = ((a * b - product) + a * b_rest + a_rest * b) + a_rest * b_rest
        return TwoFloat.normalized(product, error + (self.high * other.low + self.low * other.high))


def _split_significand(x: Expr) -> tuple[Expr, Expr]:
    """Split a float32 into two of 12 significant bits each, whose products are exact."""
    upper = x.builder.bitcast(x.builder.bitcast(x, "i32") & -4096, "f32")
    return upper, x - upper


class TwoFloatMath(Float64Math):
    def of_parts(self, parts: Sequence[Expr]) -> TwoFloat:
        return TwoFloat(parts[0], parts[1])

    def of_integer(self, x: Expr) -> TwoFloat:
        single = self.m.convert(x, "f32")
        return TwoFloat(single, self.m.constant(0, single.type))

    def ratio(self, numerator: int, denominator: TwoFloat) -> TwoFloat:
        m, zero = self.m, self.m.constant(0, denominator.high.type)
        guess = numerator / denominator.high
        back = denominator * TwoFloat(guess, zero)
        ratio = TwoFloat.normalized(guess, ((numerator - back.high) - back.low) / denominator.high)
        is_zero = denominator.high.equals(0)
        return TwoFloat(m.where(is_zero, 0.0, ratio.high), m.where(is_zero, 0.0, ratio.low))

    def split(self, x: TwoFloat) -> tuple[Expr, Expr]:
        m = self.m
        high = m.clip(x.high, -FARTHEST, FARTHEST)
        whole = m.floor(high)
        rest = (high - whole) + m.clip(x.low, -64, 64)
        carry = m.floor(rest)
        return m.convert(whole, "i32") + m.convert(carry, "i32"), rest - carry

    def nearest(self, x: TwoFloat) -> Expr:
        return round_split(self.m, *self.split(x))


def round_split(m: Builder, whole: Expr, fraction: Expr) -> Expr:
    """Round ``whole + fraction`` to the nearest integer, with ties to even."""
    up = (fraction > 0.5) | (fraction.equals(0.5) & (whole & 1).equals(1))
    return m.where(up, whole + 1, whole)


def wide_math(m: Builder) -> Float64Math:
    return Float64Math(m) if m.has_float64 else TwoFloatMath(m)

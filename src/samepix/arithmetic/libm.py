"""C library functions, built from the basic operations that NumPy, ONNX and WGSL all have."""

import math

import numpy as np

from samepix.arithmetic.expression import FloatMath, Number, PixelMath

_MAX_SPLIT = 2.0**114  # below this, `split` can halve a float32 without an overflow
# glibc's polynomials for |x| <= pi / 4, from the lowest power up: sin(x) / x and cos(x) in x * x.
_SINE = (1.0, -0.16666654943701084, 0.008332178146138854, -0.00019517298981385725)
_COSINE = (
    1.0,
    -0.49999999725108224,
    0.041666623324344516,
    -0.001388676379437604,
    2.4390450703564542e-05,
)


def two_sum(a: Number, b: Number) -> tuple[Number, Number]:
    """Return the rounded sum and its rounding error."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def split(x: Number, low_bits: int) -> tuple[Number, Number]:
    """Return ``x`` rounded to a significand that is ``low_bits`` shorter, and the remainder."""
    scaled = x * (2.0**low_bits + 1)
    high = scaled - (scaled - x)
    return high, x - high


def fma_in_float64(m: FloatMath, a: Number, b: Number, c: Number) -> Number:
    """Return the float32 ``a * b + c`` with one rounding, for any float32 arguments."""
    total, error = two_sum(m.float64(a) * m.float64(b), m.float64(c))
    # Only a float64 of at most 25 bits can lie halfway between two float32 values. If the sum was
    # rounded to such a value, its error says to which side the tie must go.
    _, beyond_25_bits = split(total, 28)
    untied = _nudged(m, total, error, m.abs(total) * 2.0**-40)
    return m.float32(m.where(_is_nonzero(beyond_25_bits), total, untied))


def fma_in_float32(m: PixelMath, a: Number, b: Number, c: Number) -> Number:
    """Return ``a * b + c`` with one rounding, unless a term overflows or underflows.

    It needs only float32 operations that each round. ``b`` is a weight, and so is not huge.
    """
    a_high, a_low = split(a, 12)
    b_high, b_low = map(float, split(np.float32(b), 12)) if isinstance(b, float) else split(b, 12)
    product = a * b
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, sum_error = two_sum(c, product)
    error, lost = two_sum(product_error, sum_error)
    # Only an error of 1 or 3 times a power of two can make a tie, which `lost` must then break.
    _, beyond_2_bits = split(error, 22)
    untied = _nudged(m, error, lost, m.maximum(error, error * -1.0) * 0.125)
    error = m.where(_is_nonzero(beyond_2_bits), error, untied)
    # An overflow makes the error NaN, and adding a zero would take the sign off a negative one.
    corrected = _is_moderate(a) & _is_moderate(c) & _is_nonzero(error)
    return m.where(corrected, total + error, total)


def sinf(m: FloatMath, x: Number) -> Number:
    """Return glibc's sine of a float32 from 0 to 3 pi, which is not always correctly rounded."""
    x = m.float64(x)
    quadrant = m.floor(x * (2 / math.pi) + 0.5)
    high, low = split(math.pi / 2, 3)  # so that both products are exact
    angle = (x - quadrant * high) - quadrant * low
    square = angle * angle
    half_periods = m.floor(quadrant / 2)
    is_odd_quadrant = quadrant > 2 * half_periods
    value = m.where(
        is_odd_quadrant, _polynomial(_COSINE, square), angle * _polynomial(_SINE, square)
    )
    return m.float32(m.where(half_periods > 2 * m.floor(half_periods / 2), value * -1.0, value))


def _polynomial(coefficients: tuple[float, ...], x: Number) -> Number:
    total: Number = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _nudged(m: PixelMath, x: Number, direction: Number, step: Number) -> Number:
    return m.where(direction > 0, x + step, m.where(direction < 0, x - step, x))


def _is_nonzero(x: Number) -> Number:
    """Return whether ``x`` is neither zero nor NaN."""
    return (x < 0) | (x > 0)


def _is_moderate(x: Number) -> Number:
    return (x > -_MAX_SPLIT) & (x < _MAX_SPLIT)

"""Conversions of float16 and bfloat16 in integer operations, which round alike on every device."""

from samepix.kernels.lang.expr import Builder, Expr

_INFINITY, _QUIET_NAN = 0x7F800000, 0x7FC00000
_EXPONENT_GAP = (127 - 15) << 23
_MIN_NORMAL_HALF = 113 << 23
_FIRST_TO_OVERFLOW = 0x477FF000  # 65520, halfway from the largest float16 to the next


def _shift_to_even(bits: Expr, shift: Expr | int) -> Expr:
    return (bits + ((1 << (shift - 1)) - 1) + ((bits >> shift) & 1)) >> shift


def is_nan(m: Builder, x: Expr) -> Expr:
    return (m.bitcast(x, "i32") & 0x7FFFFFFF) > _INFINITY


def to_float16_bits(m: Builder, x: Expr) -> Expr:
    bits = m.bitcast(x, "i32")
    magnitude = bits & 0x7FFFFFFF
    normal = _shift_to_even(magnitude - _EXPONENT_GAP, 13)
    significand = (magnitude & 0x7FFFFF) | 0x800000
    subnormal = _shift_to_even(significand, m.clip(126 - (magnitude >> 23), 14, 25))
    half = m.where(magnitude < _MIN_NORMAL_HALF, subnormal, normal)
    half = m.where(magnitude >= _FIRST_TO_OVERFLOW, 0x7C00, half)
    return m.where(magnitude > _INFINITY, 0x7E00, half) | ((bits >> 16) & 0x8000)


def rounded_to_float16(m: Builder, x: Expr) -> Expr:
    """Return the nearest float16, as a float32. A NaN keeps only its sign."""
    if not m.has_float16:
        return from_float16_bits(m, to_float16_bits(m, x))
    plain_nan = m.bitcast((m.bitcast(x, "i32") & -(1 << 31)) | _QUIET_NAN, "f32")
    return m.convert(m.convert(m.where(is_nan(m, x), plain_nan, x), "f16"), "f32")


def from_float16_bits(m: Builder, half: Expr) -> Expr:
    magnitude = half & 0x7FFF
    subnormal = m.bitcast(m.convert(magnitude, "f32") * 2.0**-24, "i32")
    bits = m.where(magnitude < 0x400, subnormal, (magnitude << 13) + _EXPONENT_GAP)
    bits = m.where(magnitude >= 0x7C00, (magnitude << 13) | _INFINITY, bits)
    return m.bitcast(bits | ((half & 0x8000) << 16), "f32")


def to_bfloat16_bits(m: Builder, x: Expr) -> Expr:
    return m.where(is_nan(m, x), 0x7FC0, _shift_to_even(m.bitcast(x, "i32"), 16) & 0xFFFF)


def from_bfloat16_bits(m: Builder, half: Expr) -> Expr:
    return m.bitcast(half << 16, "f32")

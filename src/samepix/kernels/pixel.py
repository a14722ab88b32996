"""The arithmetic of one pixel, shared by the kernels of all devices.

A value in a kernel is an int32, or a float32 for the float types. Loads and stores carry the bits
of the stored type in the low end of an int32.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from samepix.arithmetic import color
from samepix.arithmetic.augment.adjustments import Colors
from samepix.arithmetic.resize.taps import OPENCV_BITS
from samepix.core.dtypes import INTEGER_RANGE
from samepix.kernels import augment
from samepix.kernels.lang import float16
from samepix.kernels.lang.expr import Builder, Expr, Operand

Channels = Sequence[Expr]
Program = Callable[[Channels], Channels]
LINEAR_SHIFT = 4  # OpenCV's bilinear drops these bits of its horizontal sums
_CUBIC_BITS = 2 * OPENCV_BITS  # of both passes' weights
# Adding this and truncating rounds ties up. Adding 0.5 would also round up the float below 0.5.
_JUST_UNDER_HALF = 0.5 - 2.0**-25
_MAX_FLOAT_IN_INT32 = float((1 << 31) - 128)


class Code(NamedTuple):
    """The part of a pointwise step that determines a kernel's code. Its constants are data."""

    kind: str  # "select", "round", "rescale", "adjust", or the name of a rule in `arithmetic.color`
    constants: int = 0
    channels: tuple[int, ...] = ()  # the channels that "select" keeps
    dtype: str = ""  # the result type of "round" or of a rule
    in_floats: bool = False  # whether a rule works in floats
    ties_away: bool = False  # whether "round" rounds ties away from zero
    bounded: bool = False  # whether the values for "round" are known to be finite and fit an int32
    library: str = ""  # whose arithmetic "adjust" has


def program(
    m: Builder,
    codes: Sequence[Code],
    constant_at: Callable[[Operand], Expr],
    after: Sequence[Code] = (),
) -> Program:
    """Load the steps' constants now, outside any loop, and return a function that applies them.

    Among the job's constants, theirs come ``after`` those of other steps.
    """
    bound, first = [], sum(code.constants for code in after)
    for code in codes:
        preloaded = 0 if code.kind == "adjust" else code.constants
        bound.append((code, first, [constant_at(first + index) for index in range(preloaded)]))
        first += code.constants

    def adjusted(channels: Channels, code: Code, first: int) -> Channels:
        colors = Colors(m, code.library, in_bytes=not channels[0].type.is_float)
        return augment.adjusted(colors, m, channels, lambda index: constant_at(index + first))

    def apply(channels: Channels) -> Channels:
        for code, first, constants in bound:
            if code.kind == "select":
                channels = [channels[index] for index in code.channels]
            elif code.kind == "adjust":
                channels = adjusted(channels, code, first)
            elif code.kind == "round":
                channels = [_rounded(m, value, code) for value in channels]
            elif code.kind == "rescale":
                channels = [
                    _rescaled(m, value, constants[index :: len(channels)])
                    for index, value in enumerate(channels)
                ]
            else:
                channels = _mixed(m, channels, constants, code)
        return channels

    return apply


def _mixed(m: Builder, channels: Channels, constants: Channels, code: Code) -> Channels:
    """Apply an `ops.steps.Mix`."""
    if code.in_floats:
        channels = [m.convert(value, "f32") for value in channels]
    element = "i32" if code.dtype in INTEGER_RANGE else "f32"
    return [m.convert(x, element) for x in getattr(color, code.kind)(m, channels, constants)]


def _rescaled(m: Builder, value: Expr, constants: Channels) -> Expr:
    divisor, gain, mean, std, scale = (m.bitcast(bits, "f32") for bits in constants)
    return (m.convert(value, "f32") / divisor * gain - mean) / std * scale


def _rounded(m: Builder, value: Expr, code: Code) -> Expr:
    """Apply an `ops.steps.Round`."""
    dtype = code.dtype
    if dtype not in INTEGER_RANGE:
        single = m.convert(value, "f32")
        if dtype == "float16":
            return float16.rounded_to_float16(m, single)
        return single if dtype == "float32" else from_bits(m, to_bits(m, single, dtype), dtype)
    low, high = INTEGER_RANGE[dtype]
    if not value.type.is_float or code.bounded:
        whole = _nearest(m, value, code.ties_away, low) if value.type.is_float else value
        return whole if dtype == "int32" else m.clip(whole, low, high)
    number = m.where(float16.is_nan(m, value), 0.0, value)
    inside = m.clip(number, low, min(high, _MAX_FLOAT_IN_INT32))
    whole = _nearest(m, inside, code.ties_away, low)
    return m.where(number > _MAX_FLOAT_IN_INT32, high, whole) if dtype == "int32" else whole


def _nearest(m: Builder, value: Expr, ties_away: bool, lowest: int) -> Expr:
    if not ties_away:
        return m.nearest_integer(value)
    raised = value + _JUST_UNDER_HALF
    moved = m.where(value < 0, value - _JUST_UNDER_HALF, raised) if lowest else raised
    return m.convert(moved, "i32")


def from_bits(m: Builder, bits: Expr, dtype: str) -> Expr:
    if dtype == "int16":
        return (bits << 16) >> 16
    if dtype == "float16":
        return float16.from_float16_bits(m, bits)
    if dtype == "bfloat16":
        return float16.from_bfloat16_bits(m, bits)
    return m.bitcast(bits, "f32") if dtype == "float32" else bits


def to_bits(m: Builder, value: Expr, dtype: str) -> Expr:
    if dtype == "int16":
        return value & 0xFFFF
    if dtype == "float16":
        return float16.to_float16_bits(m, value)
    if dtype == "bfloat16":
        return float16.to_bfloat16_bits(m, value)
    return m.bitcast(value, "i32")


def packed_word(channels: Channels, bits: int = 8) -> Expr:
    """Pack unsigned values of this many bits into one word, with the first in the lowest bits."""
    word = channels[0]
    for index, channel in enumerate(channels[1:], 1):
        word = word | (channel << bits * index)
    return word


def linear_blend(
    rows: Channels, weights: Channels, high_half: Callable[[Expr, Expr], Expr]
) -> Expr:
    """Blend rows as OpenCV's bilinear resize does. ``high_half`` computes ``(a * b) >> 16``."""
    top, *bottom = (high_half(row, weight) for row, weight in zip(rows, weights, strict=True))
    return linear_rounded(sum(bottom, top))


def linear_rounded(total: Expr) -> Expr:
    """Round the sum of the rows' high halves to a byte."""
    return (total + 2) >> 2


def cubic_in_floats(m: Builder, rows: Channels, weights: Channels) -> Expr:
    """Return the blend of rows in float32, rounded but not clamped."""
    last, *earlier = (
        m.convert(row, "f32") * (m.convert(weight, "f32") * 2.0**-_CUBIC_BITS)
        for row, weight in zip(rows[::-1], weights[::-1], strict=True)
    )
    return m.nearest_integer(sum(earlier, last))


def cubic_blend(m: Builder, rows: Channels, weights: Channels, in_tail: Expr) -> Expr:
    """Blend rows as OpenCV's cubic does: in float32, but in integers in a row's partial vector."""
    whole, *others = (row * weight for row, weight in zip(rows, weights, strict=True))
    in_integers = (sum(others, whole) + (1 << (_CUBIC_BITS - 1))) >> _CUBIC_BITS
    in_floats = cubic_in_floats(m, rows, weights)
    return m.clip(m.where(in_tail, in_integers, in_floats), 0, 255)

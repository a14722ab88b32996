"""Generates libjpeg's "fancy" chroma upsampling and its conversion from YCbCr to RGB.

A vector of bytes is worked on as two of int16: its even pixels and its odd ones.
"""

from collections.abc import Sequence

from samepix.kernels.jpeg.routine import Routine
from samepix.kernels.lang.expr import Expr, Type

_ONE = 1 << 16
_RED_BY_CR, _BLUE_BY_CB = round(1.402 * _ONE), round(1.772 * _ONE)
_GREEN_BY_CB, _GREEN_BY_CR = -round(0.34414 * _ONE), -round(0.71414 * _ONE)
_NEUTRAL = 128
EvenAndOdd = tuple[Expr, Expr]  # the even ones and the odd ones


def full_resolution(f: Routine, address: Expr) -> EvenAndOdd:
    pairs = f.bitcast(f.load(address, f.bytes), "i16")
    return pairs & 0xFF, f.shift_right(pairs, 8)


def upsampled(f: Routine, near: Expr, far: Expr | None) -> EvenAndOdd:
    """Double a row of samples, of which one more is read on each side.

    Args:
        near: The address of the samples in the row that covers these pixels.
        far: The same in the next nearest row, if the rows are subsampled too.
    """

    def column_sums(offset: int) -> Expr:
        def samples(row: Expr) -> Expr:
            return f.zero_extend(f.load(row + offset, Type("i8", 2 * f.lanes)), "i16")

        return samples(near) if far is None else 3 * samples(near) + samples(far)

    own, left, right = 3 * column_sums(0), column_sums(-1), column_sums(1)
    if far is None:
        return (own + left + 1) >> 2, (own + right + 2) >> 2
    return (own + left + 8) >> 4, (own + right + 7) >> 4


def to_rgb(f: Routine, y: Expr, cb: Expr, cr: Expr) -> list[Expr]:
    """Return red, green and blue before clamping. Whole multiples are split off large weights."""
    cb, cr = cb - _NEUTRAL, cr - _NEUTRAL
    red = y + cr + _rounded_product(f, cr, _RED_BY_CR - _ONE)
    blue = y + 2 * cb + _rounded_product(f, cb, _BLUE_BY_CB - 2 * _ONE)
    weights = f.vector([_GREEN_BY_CB, _GREEN_BY_CR + _ONE] * f.lanes, "i16")
    sums = [(f.pair_sums(half, weights) + _ONE // 2) >> 16 for half in f.interleave(cb, cr, "i16")]
    return [red, y - cr + f.narrow(*sums), blue]


def _rounded_product(f: Routine, x: Expr, weight: int) -> Expr:
    """Return ``(x * weight + 32768) >> 16``, through the high half of an int16 product."""
    doubled = f.convert((f.convert(2 * x, "i32") * weight) >> 16, "i16")
    return (doubled + 1) >> 1


def store_padded(f: Routine, address: Expr, channels: Sequence[EvenAndOdd]) -> None:
    """Clamp three channels, and store them as pixels of four bytes."""
    opaque = f.constant(0xFF, channels[0][0].type)
    red, green, blue, padding = (
        f.narrow(even, odd, signed=False) for even, odd in (*channels, (opaque, opaque))
    )
    # Each quad has eight even pixels and then eight odd ones.
    halves = zip(f.interleave(red, green, "i8"), f.interleave(blue, padding, "i8"), strict=True)
    even, odd = (f.interleave(a, b, "i16") for a, b in halves)
    parts = [part for a, b in zip(even, odd, strict=True) for part in f.interleave(a, b, "i32")]
    for index, part in enumerate(f.in_quad_order(parts)):
        f.store(address + index * f.vector_bytes, part)

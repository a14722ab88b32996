"""Generates libjpeg's "fancy" chroma upsampling and its conversion from YCbCr to RGB.

A vector of bytes is worked on as two of int16: its even pixels and its odd ones.
"""

from collections.abc import Sequence

from samepix.kernels.jpeg.routine import Routine
from samepix.kernels.lang.expr import Expr, Type

_ONE = 1 << 16
_RED_BY_CR, _BLUE_BY_CB = round(1.402 * _ONE), round(1.772 * _ONE)
_GREEN_BY_CB, _GREEN_BY_CR = -round(0.34414 * _ONE), -round(0.71414 * _ONE)
NEUTRAL = 128
EvenAndOdd = tuple[Expr, Expr]  # the even ones and the odd ones


def full_resolution(f: Routine, address: Expr) -> EvenAndOdd:
    pairs = f.bitcast(f.load(address, f.bytes), "i16")
    return pairs & 0xFF, f.shift_right(pairs, 8)


def column_sums(f: Routine, near: Expr, far: Expr) -> Expr:
    """Return four times the chroma of a row of pixels, from the two nearest rows of samples.

    Args:
        near: The address of the samples in the row that covers these pixels.
        far: The same in the next nearest row, or ``near`` if the rows are not subsampled.
    """
    near, far = (f.zero_extend(f.load(row, Type("i8", 2 * f.lanes)), "i16") for row in (near, far))
    return 3 * near + far - 4 * NEUTRAL


def upsampled(f: Routine, sums: Expr, has_far_row: bool) -> EvenAndOdd:
    """Double the `column_sums` at an address, of which one more is read on each side."""
    left, own, right = (f.load(sums + offset, Type("i16", 2 * f.lanes)) for offset in (-2, 0, 2))
    even_bias, odd_bias = (8, 7) if has_far_row else (4, 8)
    return (3 * own + left + even_bias) >> 4, (3 * own + right + odd_bias) >> 4


def to_rgb(f: Routine, y: Expr, cb: Expr, cr: Expr) -> list[Expr]:
    """Return red, green and blue before clamping, from chroma that is centred on zero.

    Whole multiples are split off large weights, and the rest is halved. Only red's weight is odd,
    and its last bit changes the result for no chroma value.
    """
    red = y + cr + f.rounded_product(cr, (_RED_BY_CR - _ONE) // 2)
    blue = y + 2 * cb + f.rounded_product(cb, (_BLUE_BY_CB - 2 * _ONE) // 2)
    weights = f.vector([_GREEN_BY_CB // 2, _GREEN_BY_CR // 2] * f.lanes, "i16")
    sums = [(f.pair_sums(half, weights) + _ONE // 4) >> 15 for half in f.interleave(cb, cr, "i16")]
    return [red, y + f.narrow(*sums), blue]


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

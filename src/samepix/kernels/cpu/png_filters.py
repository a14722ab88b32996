"""Generates the function that undoes a PNG's row filters, which is most of Pillow's time for one.

Pillow branches for each byte. Here the channels of a pixel share a vector, and nothing branches.
"""

import ctypes
from collections.abc import Callable
from functools import cache

from samepix.kernels.lang import jit
from samepix.kernels.lang.expr import I64, POINTER, Expr, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.llvm import Function, Module

_SAMPLES = Type("i16", 8)


def _paeth(f: Function, left: Expr, above: Expr, corner: Expr) -> Expr:
    """Return the neighbour that is nearest to ``left + above - corner``. The first wins a tie."""
    from_left, from_above = above - corner, left - corner
    from_left, from_above, from_corner = (
        f.maximum(x, 0 - x) for x in (from_left, from_above, from_left + from_above)
    )
    other = f.where(from_above <= from_corner, above, corner)
    return f.where(from_left <= f.minimum(from_above, from_corner), left, other)


# In the order of the filters' numbers.
_PREDICTORS: tuple[Callable[[Function, Expr, Expr, Expr], Expr | int], ...] = (
    lambda f, left, above, corner: 0,
    lambda f, left, above, corner: left,
    lambda f, left, above, corner: above,
    lambda f, left, above, corner: (left + above) >> 1,
    _paeth,
)
FILTER_COUNT = len(_PREDICTORS)


def pixel_bytes(channels: int) -> int:
    """Return the bytes of a pixel in the result. RGB is padded to four, as in Pillow."""
    return 4 if channels == 3 else channels


@cache
def unfilter(channels: int, isa: Isa) -> Callable[[bytes, int, int, int], None]:
    """Return ``unfilter(rows, target, height, width)`` for 8-bit samples.

    Each of the ``rows`` starts with its filter's number. The target's rows lie end to end, after
    one row of zeros.
    """
    address = jit.compiled(("PNG", channels), isa, lambda module: _generate(module, channels))
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_int64] * 3)(address)


def _generate(module: Module, channels: int) -> None:
    f = Function(module, jit.ENTRY, [POINTER, POINTER, I64, I64])
    (rows, target, height, width), step = f.arguments, pixel_bytes(channels)

    def load(address: Expr, count: int) -> Expr:
        samples = f.load(address, Type("i8", count))
        padded = [min(lane, count) for lane in range(_SAMPLES.lanes)]
        return f.zero_extend(f.shuffle([samples, f.constant(0, samples.type)], padded), "i16")

    with f.loop(0, height) as y:
        source, previous = rows + y * (1 + width * channels), target + y * width * step
        current, chosen = previous + width * step, f.load(source, Type("i8"))
        for number, predict in enumerate(_PREDICTORS):
            with f.when(chosen.equals(number)):
                left, corner = (f.variable(f.constant(0, _SAMPLES)) for _ in range(2))
                with f.loop(0, width) as x:
                    above = load(previous + x * step, step)
                    difference = load(source + (1 + x * channels), channels)
                    left.value = (difference + predict(f, left.value, above, corner.value)) & 0xFF
                    corner.value = above
                    f.store(
                        current + x * step, f.shuffle([f.convert(left.value, "i8")], range(step))
                    )
    f.finish()

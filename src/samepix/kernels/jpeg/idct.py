"""Generates libjpeg's accurate integer inverse DCT, with one block in each vector lane.

Since a vector holds the same coefficient of many blocks, nothing is transposed, and the zigzag
order costs nothing. libjpeg's factorisation rounds only at the end of each pass, so multiplying by
its combined weights gives the same integers.

On values that no photo has, libjpeg-turbo's C and SIMD code overflow differently. Those are
detected here, and left to Pillow.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import or_

from samepix.kernels.jpeg.layout import (
    BLOCK_PITCH,
    BLOCK_SIDE,
    CHUNK_BLOCKS,
    QUANTIZER_ROW,
)
from samepix.kernels.jpeg.routine import Record, Routine
from samepix.kernels.lang.expr import Expr, Type

_WEIGHT_BITS, _PASS_1_BITS = 13, 2
_MAX_SAMPLE = 511  # before the level shift; libjpeg's C code wraps larger ones
SAMPLE_PITCH = CHUNK_BLOCKS * BLOCK_SIDE  # between the rows of a chunk's samples
# For each (row, column) of a block, its index in zigzag order.
_ZIGZAG = {
    place: index
    for index, place in enumerate(
        sorted(
            [(row, column) for row in range(BLOCK_SIDE) for column in range(BLOCK_SIDE)],
            key=lambda place: (sum(place), place[0] if sum(place) % 2 else place[1]),
        )
    )
}


def _weights() -> list[list[int]]:
    """Return each input's weight in the first four outputs of Loeffler's factorisation."""
    c = [math.sqrt(2) * math.cos(k * math.pi / 16) for k in range(BLOCK_SIDE)]

    def fixed(x: float) -> int:
        return round(x * (1 << _WEIGHT_BITS))

    def outputs(x: Sequence[int]) -> list[int]:
        shared = (x[2] + x[6]) * fixed(c[6])
        outer, inner = shared + x[2] * fixed(c[2] - c[6]), shared - x[6] * fixed(c[2] + c[6])
        total, difference = (x[0] + x[4]) * fixed(1), (x[0] - x[4]) * fixed(1)
        even = total + outer, difference + inner, difference - inner, total - outer
        shared = (x[1] + x[3] + x[5] + x[7]) * fixed(c[3])
        of_1_7, of_3_5 = (x[1] + x[7]) * fixed(c[7] - c[3]), (x[3] + x[5]) * fixed(-c[1] - c[3])
        of_3_7 = shared + (x[3] + x[7]) * fixed(-c[3] - c[5])
        of_1_5 = shared + (x[1] + x[5]) * fixed(c[5] - c[3])
        odd = (
            x[1] * fixed(c[1] + c[3] - c[5] - c[7]) + of_1_7 + of_1_5,
            x[3] * fixed(c[1] + c[3] + c[5] - c[7]) + of_3_5 + of_3_7,
            x[5] * fixed(c[1] + c[3] - c[5] + c[7]) + of_3_5 + of_1_5,
            x[7] * fixed(-c[1] + c[3] + c[5] - c[7]) + of_1_7 + of_3_7,
        )
        return [a + b for a, b in zip(even, odd, strict=True)]

    columns = [outputs([int(i == j) for j in range(BLOCK_SIDE)]) for i in range(BLOCK_SIDE)]
    return [list(row) for row in zip(*columns, strict=True)]


def _transform(f: Routine, inputs: Sequence[Expr], shift: int) -> list[Expr]:
    """Return the one-dimensional transform of eight int16 vectors, rounded and saturated."""
    weights, pairs = _weights(), ((0, 4), (2, 6), (1, 3), (5, 7))
    interleaved = {pair: f.interleave(inputs[pair[0]], inputs[pair[1]], "i16") for pair in pairs}

    def products(pair: tuple[int, int], output: int, half: int) -> Expr:
        both = [weights[output][index] for index in pair]
        return f.pair_sums(interleaved[pair][half], f.vector(both * f.lanes, "i16"))

    sums: dict[int, list[Expr]] = {output: [] for output in range(BLOCK_SIDE)}
    for half in range(2):
        for output, mirrored in (0, 3), (1, 2):
            shared = products((0, 4), output, half) + (1 << shift - 1)
            opposed = products((2, 6), output, half)
            for index, even in (output, shared + opposed), (mirrored, shared - opposed):
                odd = products((1, 3), index, half) + products((5, 7), index, half)
                sums[index].append((even + odd) >> shift)
                sums[BLOCK_SIDE - 1 - index].append((even - odd) >> shift)
    return [f.narrow(*halves) for halves in sums.values()]


def inverse_dct(
    f: Routine, tables: Record, coefficients: Expr, samples: Expr, phase: Expr, count: Expr
) -> Expr:
    """Transform a vector of blocks, and return whether one of the first ``count`` is out of range.

    Args:
        coefficients: The address of the first block's DC. A row of `BLOCK_PITCH` follows for each
            further coefficient.
        samples: Where the first block's first row goes. The blocks lie side by side.
        phase: The first block's index in its MCU.
    """
    halves = Type("i16", 2 * f.lanes)
    between = f.stack(BLOCK_SIDE * BLOCK_SIDE * f.vector_bytes)
    excess = f.variable(f.constant(0, halves))

    def magnitude(x: Expr) -> Expr:
        return f.call(f"llvm.abs.v{halves.lanes}i16", halves, x, f.constant(0, Type("bool")))

    indices = f.stack(BLOCK_SIDE * BLOCK_SIDE)
    by_column = [_ZIGZAG[row, column] for column in range(BLOCK_SIDE) for row in range(BLOCK_SIDE)]
    f.store(indices, f.vector(by_column, "i8"))
    with f.loop(0, BLOCK_SIDE) as column:
        inputs = []
        for row in range(BLOCK_SIDE):
            index = f.load_byte(indices + column * BLOCK_SIDE + row)
            quantized = f.load(coefficients + index * (2 * BLOCK_PITCH), halves)
            limit = f.convert(tables.part("limits")[index], "i16")
            excess.value |= f.generic("usub.sat", magnitude(quantized), limit)
            quantizers = tables.part("quantizers").part(index * QUANTIZER_ROW + phase)
            inputs.append(quantized * f.load(quantizers.address, halves))
        outputs = _transform(f, inputs, _WEIGHT_BITS - _PASS_1_BITS)
        for row, output in enumerate(outputs):
            f.store(between + (row * BLOCK_SIDE + column) * f.vector_bytes, output)
    with f.loop(0, BLOCK_SIDE) as y:
        first = between + y * (BLOCK_SIDE * f.vector_bytes)
        inputs = [f.load(first + column * f.vector_bytes, halves) for column in range(BLOCK_SIDE)]
        outputs = _transform(f, inputs, _WEIGHT_BITS + _PASS_1_BITS + 3)
        # This checks the first pass too. No int16 inputs overflow these sums, and none is over 32
        # times the largest output, so each is within `MAX_MAGNITUDE`.
        excess.value |= reduce(or_, map(magnitude, outputs)) & ~_MAX_SAMPLE
        for place, part in enumerate(_side_by_side(f, outputs)):
            f.store(samples + y * SAMPLE_PITCH + place * f.vector_bytes, part)
    is_wanted = f.vector(range(halves.lanes), "i16") < f.convert(count, "i16")
    return f.lane_bits(is_wanted & excess.value.differs(0)).differs(0)


def _side_by_side(f: Routine, columns: Sequence[Expr]) -> list[Expr]:
    """Turn one row's eight columns into bytes, with each block's eight together."""
    packed = [f.narrow(columns[first], columns[first + 2]) ^ -128 for first in (0, 1, 4, 5)]
    # Each quad now has eight blocks of one column, and then of the column after the next.
    pairs = (f.interleave(packed[first], packed[first + 1], "i8") for first in (0, 2))
    # Without a barrier, LLVM merges these shuffles and the next into slower ones.
    left, right = ((f.computed_here(low), f.computed_here(high)) for low, high in pairs)
    fours = zip(f.interleave(*left, "i16"), f.interleave(*right, "i16"), strict=True)
    return f.in_quad_order([part for a, b in fours for part in f.interleave(a, b, "i32")])

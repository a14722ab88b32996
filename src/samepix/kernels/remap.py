"""The arithmetic of a warp, shared by every device."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from samepix.arithmetic import warps
from samepix.arithmetic.resize.opencv import cubic_weights
from samepix.arithmetic.warps import BLEND_STEPS, CUBIC_BITS, GRID
from samepix.kernels.bind.sampling import FRACTION_X, FRACTION_Y, WHOLE_X, WHOLE_Y
from samepix.kernels.bind.variant import RemapCode
from samepix.kernels.lang.expr import Builder, Expr
from samepix.kernels.lang.float64 import round_split, wide_math
from samepix.kernels.pixel import Channels

GRID_CELL_WORDS = 8  # a position's 4x4 integer weights, two in a word


class Coordinate(NamedTuple):
    """A source coordinate: the index of the tap at offset 0, and the float32 fraction past it."""

    whole: Expr
    fraction: Expr


Position = tuple[Coordinate, Coordinate]  # x, then y


def tabled(m: Builder, code: RemapCode, column: Sequence[Expr], row: Sequence[Expr]) -> Position:
    """Return an output's source position from the four table words of its column and its row."""

    def coordinate(whole: int, fraction: int) -> Coordinate:
        t = m.bitcast(column[fraction], "f32") + m.bitcast(row[fraction], "f32")
        if code.on_grid:
            steps = warps.grid_steps(code.filter)
            t = m.floor(t * steps + 0.5) * (1 / steps)
        return _carried(m, code, column[whole] + row[whole], t)

    return coordinate(WHOLE_X, FRACTION_X), coordinate(WHOLE_Y, FRACTION_Y)


def projector(
    m: Builder, code: RemapCode, words: Sequence[Expr]
) -> Callable[[Expr, Expr, Expr], Position]:
    """Return a function from a block's first column, an offset in it and a row to a position."""
    wide = wide_math(m)
    parts = [m.bitcast(word, "f32") for word in words]
    matrix = [wide.of_parts(parts[index : index + 3]) for index in range(0, len(parts), 3)]
    rows = [matrix[index : index + 3] for index in (0, 3, 6)]
    steps = warps.grid_steps(code.filter) if code.on_grid else 1

    def position(*indices: Expr) -> Position:
        start, offset, y = map(wide.of_integer, indices)
        across, down, denominator = ((a * start + b * y + c) + a * offset for a, b, c in rows)
        scale = wide.ratio(steps, denominator)

        def coordinate(numerator: Expr) -> Coordinate:
            if not code.on_grid:
                return _carried(m, code, *wide.split(numerator * scale))
            step = wide.nearest(numerator * scale)
            fraction = m.convert(step & (steps - 1), "f32") * (1 / steps)
            return Coordinate(step >> (steps.bit_length() - 1), fraction)

        return coordinate(across), coordinate(down)

    return position


def _carried(m: Builder, code: RemapCode, whole: Expr, fraction: Expr) -> Coordinate:
    carry = m.floor(fraction)
    whole, fraction = whole + m.convert(carry, "i32"), fraction - carry
    index = round_split(m, whole, fraction) if code.filter == "nearest" else whole
    return Coordinate(index, fraction)


def grid_cell(m: Builder, position: Position) -> Expr:
    """Return the index of the first word of this position's integer weights."""
    across, down = (m.convert(axis.fraction * GRID, "i32") & (GRID - 1) for axis in position)
    return (down * GRID + across) * GRID_CELL_WORDS


def sample(
    m: Builder,
    code: RemapCode,
    position: Position,
    taps: Sequence[Sequence[Channels]],
    grid_word: Callable[[int], Expr],
) -> Channels:
    """Interpolate an output from its taps, which are indexed by row, column and channel."""
    if code.filter == "nearest":
        return taps[0][0]
    channels = range(len(taps[0][0]))
    if code.grid_weights:
        words = [grid_word(index) for index in range(GRID_CELL_WORDS)]
        weights = [weight for word in words for weight in ((word << 16) >> 16, word >> 16)]
        flat = [tap for row in taps for tap in row]
        half = m.constant(1 << (CUBIC_BITS - 1), words[0].type)
        terms = ((tap[c] * w for tap, w in zip(flat, weights, strict=True)) for c in channels)
        return [sum(products, half) >> CUBIC_BITS for products in terms]
    if code.stepped:
        right = blend_step(m, position)
        sums = [[a[c] * (BLEND_STEPS - right) + b[c] * right for c in channels] for a, b in taps]
        return blend_down(m, position, sums)
    across, down = (_blender(code.filter, axis.fraction) for axis in position)
    floats = (([m.convert(tap[c], "f32") for tap in row] for row in taps) for c in channels)
    return [down([across(row) for row in rows]) for rows in floats]


def blend_step(m: Builder, position: Position) -> Expr:
    """Return the integer weight of the right tap in a stepped blend."""
    return m.nearest_integer(position[0].fraction * BLEND_STEPS)


def blend_down(m: Builder, position: Position, rows: Sequence[Channels]) -> Channels:
    """Finish a stepped blend, from the integer sums of its two rows."""
    down = _blender("bilinear", position[1].fraction)
    return [
        down([m.convert(total, "f32") for total in sums]) * (1 / BLEND_STEPS)
        for sums in zip(*rows, strict=True)
    ]


def _blender(filter: str, t: Expr) -> Callable[[Channels], Expr]:
    if filter == "bilinear":
        return lambda taps: taps[0] + t * (taps[1] - taps[0])
    weights = cubic_weights(t)

    def cubic(taps: Channels) -> Expr:
        first, *others = (tap * weight for tap, weight in zip(taps, weights, strict=True))
        total: Expr = sum(others, first)
        return total

    return cubic

"""The kernel in which a thread computes each of its pixels straight from the source."""

from collections.abc import Callable

from samepix.arithmetic.resize.taps import Sums
from samepix.arithmetic.warps import TAPS
from samepix.kernels import pixel, remap
from samepix.kernels.bind.table_builders import MATRIX_WORDS
from samepix.kernels.bind.tap_builder import FIRST, LENGTH, WEIGHTS
from samepix.kernels.gpu.context import GpuKernelContext
from samepix.kernels.lang.expr import F32, I32, Expr
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH
from samepix.kernels.multiply_add import MultiplyAdd, add_step
from samepix.kernels.pixel import Channels

# A thread takes several rows of one column, so that it reads its job and its column's taps once.
ROWS_PER_THREAD = 8
TILE_ROWS = ROWS_PER_THREAD * BLOCK_HEIGHT

# Given a column of the content, a core gives the function from a row to the pixel there.
Core = Callable[[GpuKernelContext, Expr], Callable[[Expr], Channels]]


def direct(f: GpuKernelContext) -> None:
    k = f.k
    x, top = k.block_x * BLOCK_WIDTH + k.thread_x, k.block_y * TILE_ROWS
    with k.when(x < f["canvas_columns"]):
        core = _warp if f.variant.remap else _CORES[f.variant.sums]
        pixel_at = core(f, f.content_column(x))
        bottom = k.minimum(top + TILE_ROWS, f["canvas_rows"])
        with k.loop(top + k.thread_y, bottom, BLOCK_HEIGHT) as y:
            f.write(y, x, lambda: pixel_at(y - f["top"]))


def _copy(f: GpuKernelContext, x: Expr) -> Callable[[Expr], Channels]:
    return lambda y: f.row(y)(x)


def _pick(f: GpuKernelContext, x: Expr) -> Callable[[Expr], Channels]:
    column = f.taps("column", x)(FIRST)
    return lambda y: f.row(f.taps("row", y)(FIRST))(column)


def _linear(f: GpuKernelContext, x: Expr) -> Callable[[Expr], Channels]:
    """Taps of weight zero are not loaded, which at whole reductions is most of them."""
    k, taps = f.k, f.taps("column", x)
    column, left, right = taps(FIRST), taps(WEIGHTS), taps(WEIGHTS + 1)

    def across(y: Expr) -> Channels:
        row = f.row(k.clip(y, 0, f["height"] - 1))
        sums = [k.variable(value * left) for value in row(column)]
        with k.when(right.differs(0)):
            for total, value in zip(sums, row(column + 1), strict=True):
                total.value += value * right
        return [total.value >> pixel.LINEAR_SHIFT for total in sums]

    def pixel_at(y: Expr) -> Channels:
        down = f.taps("row", y)
        first, weights = down(FIRST), [down(WEIGHTS), down(WEIGHTS + 1)]
        upper = across(first)
        lower = [k.variable(k.constant(0, I32)) for _ in upper]
        with k.when(weights[1].differs(0)):
            for total, value in zip(lower, across(first + 1), strict=True):
                total.value = value
        return [
            pixel.linear_blend([above, below.value], weights, lambda a, b: (a * b) >> 16)
            for above, below in zip(upper, lower, strict=True)
        ]

    return pixel_at


def _weighted_sum(
    f: GpuKernelContext, axis: str, output: Expr, value_at: Callable[[Expr], Channels]
) -> Channels:
    """The sum over one output's taps, in order. A fixed-point sum is rounded to a byte."""
    k, taps, fusion = f.k, f.taps(axis, output), f.variant.fusion
    type = F32 if f.variant.sums is Sums.FLOAT else I32
    totals = [k.variable(k.constant(fusion.start, type)) for _ in range(f.variant.core_channels)]
    first, last = taps(FIRST), f["height" if axis == "row" else "width"] - 1
    length = taps(LENGTH)
    with k.loop(0, length) as step:
        tap = fusion.tap(k, step, length)
        weight = k.bitcast(taps(tap + WEIGHTS), type.element)
        values = [k.convert(x, type.element) for x in value_at(k.clip(first + tap, 0, last))]

        def add(multiply_add: MultiplyAdd) -> None:
            for total, value in zip(totals, values, strict=True):
                total.value = multiply_add(value, weight, total.value)

        add_step(k, fusion, step, length, add)
    if f.variant.sums is Sums.FIXED:
        return [rounded_byte(f, total.value, axis) for total in totals]
    return [total.value for total in totals]


def rounded_byte(f: GpuKernelContext, total: Expr, axis: str) -> Expr:
    bits = f[f"{axis}_bits"]
    return f.k.clip((total + ((1 << bits) >> 1)) >> bits, 0, 255)


def _sums(f: GpuKernelContext, x: Expr) -> Callable[[Expr], Channels]:
    def across(row: Expr) -> Channels:
        return _weighted_sum(f, "column", x, f.row(row))

    return lambda y: _weighted_sum(f, "row", y, across)


def _cubic(f: GpuKernelContext, x: Expr) -> Callable[[Expr], Channels]:
    k = f.k

    def pixel_at(y: Expr) -> Channels:
        down = f.taps("row", y)
        rows = [f.row(k.clip(down(FIRST) + tap, 0, f["height"] - 1)) for tap in range(4)]
        sums = [_weighted_sum(f, "column", x, row) for row in rows]
        weights = [down(WEIGHTS + tap) for tap in range(4)]
        return [
            pixel.cubic_blend(k, column, weights, x * f["tail_step"] + channel >= f["tail_start"])
            for channel, column in enumerate(zip(*sums, strict=True))
        ]

    return pixel_at


def _warp(f: GpuKernelContext, x: Expr) -> Callable[[Expr], Channels]:
    k, code = f.k, f.variant.remap
    assert code is not None
    if code.projective:
        matrix = [k.word(f.section("weights") + index) for index in range(MATRIX_WORDS)]
        project, column = remap.projector(k, code, matrix), x + f["first_column"]
        offset = column.trunc_rem(f["block"])
    else:
        column_terms = list(map(f.taps("column", x), range(4)))

    def tap(y: Expr, x: Expr) -> Channels:
        near_y, near_x = k.clip(y, 0, f["height"] - 1), k.clip(x, 0, f["width"] - 1)
        values = f.row(near_y)(near_x)
        inside = near_y.equals(y) & near_x.equals(x)
        return [k.where(inside, value, 0) for value in values] if code.constant_border else values

    def pixel_at(y: Expr) -> Channels:
        if code.projective:
            position = project(column - offset, offset, y + f["first_row"])
        else:
            position = remap.tabled(k, code, column_terms, list(map(f.taps("row", y), range(4))))
        across, down = (place.whole for place in position)
        taps = [[tap(down + i, across + j) for j in TAPS[code.filter]] for i in TAPS[code.filter]]
        cell = f.section("grid_weights") + remap.grid_cell(k, position)
        return remap.sample(k, code, position, taps, lambda index: k.word(cell + index))

    return pixel_at


_CORES: dict[Sums | None, Core] = {
    None: _copy,
    Sums.PICK: _pick,
    Sums.LINEAR: _linear,
    Sums.CUBIC: _cubic,
    Sums.FIXED: _sums,
    Sums.INTEGER: _sums,
    Sums.FLOAT: _sums,
}

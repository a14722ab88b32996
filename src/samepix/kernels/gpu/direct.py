"""The kernel in which a thread computes each of its pixels directly from the source."""

from collections.abc import Callable, Sequence

from samepix.arithmetic.resize.taps import Sums
from samepix.arithmetic.warps import TAPS
from samepix.kernels import pixel, remap
from samepix.kernels.bind.table_builders import MATRIX_WORDS
from samepix.kernels.bind.tap_builder import FIRST, LENGTH, WEIGHTS
from samepix.kernels.bind.variant import Variant
from samepix.kernels.gpu import augment
from samepix.kernels.gpu.context import GpuKernelContext
from samepix.kernels.gpu.store import (
    GROUP,
    GROUP_ROWS,
    GroupStore,
    shift_down,
    values_of,
    zero_cells,
)
from samepix.kernels.lang.expr import F32, I32, Expr
from samepix.kernels.lang.gpu import BLOCK_WIDTH
from samepix.kernels.multiply_add import MultiplyAdd, add_step
from samepix.kernels.pixel import Channels

# Given a column of the content, a core returns a function from a row to the pixel there.
Core = Callable[[GpuKernelContext, Expr], Callable[[Expr], Channels]]


def rows_per_thread(variant: Variant) -> int:
    """Return how many groups a thread computes, after reading its columns' taps once."""
    return 4 if is_cheap(variant) else 2


def is_cheap(variant: Variant) -> bool:
    """Return whether the core is short enough to repeat its code for each pixel of a group."""
    return not (variant.remap or variant.augment) and variant.sums in (None, Sums.PICK)


def direct(ctx: GpuKernelContext) -> None:
    k, store, tile_rows = ctx.k, GroupStore(ctx), rows_per_thread(ctx.variant) * GROUP_ROWS
    x, top = ctx.block_x * BLOCK_WIDTH + store.column, ctx.block_y * tile_rows
    with k.when(x < ctx["canvas_columns"]):
        group_at = _group_core(ctx, store, x)
        bottom = k.minimum(top + tile_rows, ctx["canvas_rows"])
        with ctx.loop(top + store.row, bottom, GROUP_ROWS) as y:
            store.write(y, x, lambda: group_at(y - ctx["top"]))


def _group_core(
    ctx: GpuKernelContext, store: GroupStore, x: Expr
) -> Callable[[Expr], Sequence[Channels]]:
    """Return a function from a row of the content to the group at canvas column ``x``."""
    k, variant = ctx.k, ctx.variant
    core = _warp if variant.remap else _CORES[variant.sums]
    if variant.augment is not None:
        core = augment.sharpen if variant.augment.kind == "sharpen" else augment.sample
    if is_cheap(variant):
        pixels = [core(ctx, ctx.content_column(column)) for column in store.columns(x)]
        return lambda y: [pixel_at(y) for pixel_at in pixels]

    def one_at_a_time(y: Expr) -> Sequence[Channels]:
        cells = zero_cells(k, GROUP, variant.core_channels)
        with k.loop(x, x + GROUP * store.spacing, store.spacing, unroll=False) as column:
            values = core(ctx, ctx.content_column(column))(y)
            shift_down(cells)
            for cell, value in zip(cells[-1], values, strict=True):
                cell.value = k.bitcast(value, "i32")
        element = values[0].type.element
        return [[k.bitcast(bits, element) for bits in own] for own in values_of(cells)]

    return one_at_a_time


def _copy(ctx: GpuKernelContext, x: Expr) -> Callable[[Expr], Channels]:
    return lambda y: ctx.row(y)(x)


def _pick(ctx: GpuKernelContext, x: Expr) -> Callable[[Expr], Channels]:
    column = ctx.taps("column", x)(FIRST)
    return lambda y: ctx.row(ctx.taps("row", y)(FIRST))(column)


def _weighted_sum(
    ctx: GpuKernelContext, axis: str, output: Expr, value_at: Callable[[Expr], Channels]
) -> Channels:
    """Sum one output's taps in order. A fixed-point sum is rounded to a byte."""
    k, taps, fusion = ctx.k, ctx.taps(axis, output), ctx.variant.fusion
    type = F32 if ctx.variant.sums is Sums.FLOAT else I32
    totals = [k.variable(k.constant(fusion.start, type)) for _ in range(ctx.variant.core_channels)]
    first, last = taps(FIRST), ctx["height" if axis == "row" else "width"] - 1
    length = taps(LENGTH)
    with k.loop(0, length) as step:
        tap = fusion.tap(k, step, length)
        weight = k.bitcast(taps(tap + WEIGHTS), type.element)
        values = [k.convert(x, type.element) for x in value_at(k.clip(first + tap, 0, last))]

        def add(multiply_add: MultiplyAdd) -> None:
            for total, value in zip(totals, values, strict=True):
                total.value = multiply_add(value, weight, total.value)

        add_step(k, fusion, step, length, add)
    if ctx.variant.sums is Sums.FIXED:
        return [_rounded_byte(ctx, total.value, axis) for total in totals]
    return [total.value for total in totals]


def _rounded_byte(ctx: GpuKernelContext, total: Expr, axis: str) -> Expr:
    bits = ctx[f"{axis}_bits"]
    return ctx.k.clip((total + ((1 << bits) >> 1)) >> bits, 0, 255)


def _sums(ctx: GpuKernelContext, x: Expr) -> Callable[[Expr], Channels]:
    def across(row: Expr) -> Channels:
        return _weighted_sum(ctx, "column", x, ctx.row(row))

    return lambda y: _weighted_sum(ctx, "row", y, across)


def _cubic(ctx: GpuKernelContext, x: Expr) -> Callable[[Expr], Channels]:
    k = ctx.k

    def pixel_at(y: Expr) -> Channels:
        down = ctx.taps("row", y)
        rows = [ctx.row(k.clip(down(FIRST) + tap, 0, ctx["height"] - 1)) for tap in range(4)]
        sums = [_weighted_sum(ctx, "column", x, row) for row in rows]
        weights = [down(WEIGHTS + tap) for tap in range(4)]
        return [
            pixel.cubic_blend(
                k, column, weights, x * ctx["tail_step"] + channel >= ctx["tail_start"]
            )
            for channel, column in enumerate(zip(*sums, strict=True))
        ]

    return pixel_at


def _warp(ctx: GpuKernelContext, x: Expr) -> Callable[[Expr], Channels]:
    k, code = ctx.k, ctx.variant.remap
    assert code is not None
    if code.projective:
        matrix = [k.word(ctx.section("weights") + index) for index in range(MATRIX_WORDS)]
        project, column = remap.projector(k, code, matrix), x + ctx["first_column"]
        offset = column.trunc_rem(ctx["block"])
    else:
        column_terms = list(map(ctx.taps("column", x), range(4)))

    def tap(y: Expr, x: Expr) -> Channels:
        near_y, near_x = k.clip(y, 0, ctx["height"] - 1), k.clip(x, 0, ctx["width"] - 1)
        values = ctx.row(near_y)(near_x)
        inside = near_y.equals(y) & near_x.equals(x)
        return [k.where(inside, value, 0) for value in values] if code.constant_border else values

    def pixel_at(y: Expr) -> Channels:
        if code.projective:
            position = project(column - offset, offset, y + ctx["first_row"])
        else:
            position = remap.tabled(k, code, column_terms, list(map(ctx.taps("row", y), range(4))))
        across, down = (place.whole for place in position)
        taps = [[tap(down + i, across + j) for j in TAPS[code.filter]] for i in TAPS[code.filter]]
        cell = ctx.section("grid_weights") + remap.grid_cell(k, position)
        return remap.sample(k, code, position, taps, lambda index: k.word(cell + index))

    return pixel_at


_CORES: dict[Sums | None, Core] = {
    None: _copy,
    Sums.PICK: _pick,
    Sums.CUBIC: _cubic,
    Sums.FIXED: _sums,
    Sums.INTEGER: _sums,
    Sums.FLOAT: _sums,
}

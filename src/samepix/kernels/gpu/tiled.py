"""The kernel of Pillow's and torchvision's filters, whose neighbouring outputs share most rows.

A block computes one tile. The source rows that it needs stream through shared memory a slab at a
time, already filtered horizontally, while each thread keeps its vertical sums in registers. So one
launch serves any downscaling factor.
"""

from collections.abc import Sequence
from functools import partial

from samepix.kernels.bind.tap_builder import FIRST, LENGTH, WEIGHTS
from samepix.kernels.gpu.context import GpuKernelContext
from samepix.kernels.gpu.direct import rounded_byte
from samepix.kernels.lang.expr import I32, Expr, Variable
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH
from samepix.kernels.pixel import Channels, packed_word

ROWS_PER_THREAD = 4
TILE_ROWS = SLAB_ROWS = ROWS_PER_THREAD * BLOCK_HEIGHT


def tiled(ctx: GpuKernelContext) -> None:
    k = ctx.k
    slab = k.shared(SLAB_ROWS * BLOCK_WIDTH)
    left, top = k.block_x * BLOCK_WIDTH, k.block_y * TILE_ROWS
    x = left + k.thread_x
    own_rows = [k.thread_y + BLOCK_HEIGHT * index for index in range(ROWS_PER_THREAD)]
    down = [ctx.taps("row", ctx.content_row(top + row)) for row in own_rows]
    totals = _zeros(ctx)
    start, end = _source_rows(ctx, top, left)
    with k.loop(start, end, SLAB_ROWS) as slab_top:
        source_rows = [k.minimum(slab_top + row, end - 1) for row in own_rows]
        for row, word in zip(own_rows, _across(ctx, source_rows, x), strict=True):
            slab(row * BLOCK_WIDTH + k.thread_x).value = word
        k.barrier()
        for taps, sums in zip(down, totals, strict=True):
            first = taps(FIRST) - slab_top
            with k.loop(k.maximum(first, 0), k.minimum(first + taps(LENGTH), SLAB_ROWS)) as row:
                word = slab(row * BLOCK_WIDTH + k.thread_x).value
                weight = taps(row - first + WEIGHTS)
                for channel, total in enumerate(sums):
                    total.value += ((word >> 8 * channel) & 255) * weight
        k.barrier()
    for row, sums in zip(own_rows, totals, strict=True):
        with k.when((x < ctx["canvas_columns"]) & (top + row < ctx["canvas_rows"])):
            ctx.write(top + row, x, partial(_rounded, ctx, sums, "row"))


def _zeros(ctx: GpuKernelContext) -> list[list[Variable]]:
    """Return a sum for each of the thread's rows and each channel."""
    channels = range(ctx.variant.core_channels)
    return [
        [ctx.k.variable(ctx.k.constant(0, I32)) for _ in channels] for _ in range(ROWS_PER_THREAD)
    ]


def _rounded(ctx: GpuKernelContext, sums: Sequence[Variable], axis: str) -> Channels:
    return [rounded_byte(ctx, total.value, axis) for total in sums]


def _source_rows(ctx: GpuKernelContext, top: Expr, left: Expr) -> tuple[Expr, Expr]:
    """Return the range of source rows under a tile. It is empty if the tile is all padding."""
    first, last = (ctx.taps("row", ctx.content_row(row)) for row in (top, top + (TILE_ROWS - 1)))
    has_content = ctx.touches_content(top, TILE_ROWS, left)
    return first(FIRST), ctx.k.where(has_content, last(FIRST) + last(LENGTH), 0)


def _across(ctx: GpuKernelContext, source_rows: Sequence[Expr], x: Expr) -> list[Expr]:
    """Filter several rows at canvas column ``x``, reading each weight once for all of them."""
    k = ctx.k
    taps = ctx.taps("column", ctx.content_column(x))
    rows, first, totals = [ctx.row(y) for y in source_rows], taps(FIRST), _zeros(ctx)
    with k.loop(0, taps(LENGTH)) as tap:
        weight = taps(tap + WEIGHTS)
        for row, sums in zip(rows, totals, strict=True):
            for total, value in zip(sums, row(first + tap), strict=True):
                total.value += value * weight
    return [packed_word(_rounded(ctx, sums, "column")) for sums in totals]

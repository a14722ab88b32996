"""The kernel of separable filters, in one to three dimensions.

A block computes one tile. For each term, rows stream through shared memory already filtered
horizontally, while each thread keeps its vertical sums in registers. For a volume the block works
through a run of slices, and each thread keeps the last few of them in a private ring buffer.
"""

from collections.abc import Callable, Sequence
from functools import partial

from samepix.kernels.bind.sampling import COLUMN, DEPTH, ROW, TERM_WORDS
from samepix.kernels.gpu.context import GpuKernelContext
from samepix.kernels.lang.expr import F32, Expr, Variable
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH

ROWS_PER_THREAD = 4
TILE_ROWS = ROWS_PER_THREAD * BLOCK_HEIGHT
_SLAB_WORDS = 4096  # 16 KiB, which every device has
_WINDOWS = {COLUMN: "column_taps", ROW: "row_taps", DEPTH: "depth_taps"}

Sums = list[Variable]  # by row of the thread, and then by channel


def slab_rows(channels: int) -> int:
    return min(_SLAB_WORDS // (channels * BLOCK_WIDTH), 2 * TILE_ROWS)


class StencilKernel:
    def __init__(self, ctx: GpuKernelContext) -> None:
        self.ctx, self.k = ctx, ctx.k
        k = self.k
        self.channels = ctx.variant.core_channels
        self.slab = k.shared(slab_rows(self.channels) * self.channels * BLOCK_WIDTH)
        left, self.top = k.block_x * BLOCK_WIDTH, k.block_y * TILE_ROWS
        self.x = left + k.thread_x
        self.rows = [self.top + k.thread_y + BLOCK_HEIGHT * i for i in range(ROWS_PER_THREAD)]
        self.has_content = ctx.touches_content(self.top, TILE_ROWS, left)

    def flat(self) -> None:
        self._write(self.ctx["slice"], partial(self._slice, self.ctx["slice"]))

    def volume(self, ring_words: int) -> None:
        """Filter a volume. The field ``block`` is the number of slices that one block computes."""
        ctx, k = self.ctx, self.k
        ring, size = k.private(ring_words * ROWS_PER_THREAD), ctx["depth_taps"]
        start = ctx["slice"] * ctx["block"]
        end = k.minimum(start + ctx["block"], ctx["depth"])

        def cells(term: Expr, position: Expr) -> list[Variable]:
            first = (term * size + position.trunc_rem(size)) * ROWS_PER_THREAD
            return [ring(first + row) for row in range(ROWS_PER_THREAD)]

        def through_depth(z: Expr, term: Expr) -> Sums:
            sums = self._zeros()
            count, inset, weight_of = self._taps(term, DEPTH)
            with k.loop(0, count) as tap:
                weight = weight_of(tap)
                for total, cell in zip(sums, cells(term, z + inset + tap), strict=True):
                    total.value += k.bitcast(cell.value, "f32") * weight
            return sums

        with k.loop(start, end + size - 1) as position:
            source_slice = k.word(ctx.section("depth_table") + position)
            with k.loop(0, ctx["terms"]) as term:
                in_ring = cells(term, position)
                for cell, total in zip(in_ring, self._slice(source_slice, term), strict=True):
                    cell.value = k.bitcast(total.value, "i32")
            z = position - (size - 1)
            with k.when(z >= start):
                self._write(z, partial(through_depth, z))

    def _zeros(self, rows: int = ROWS_PER_THREAD) -> Sums:
        return [self.k.variable(self.k.constant(0, F32)) for _ in range(rows * self.channels)]

    def _term_header(self, term: Expr, word: int) -> Expr:
        return self.k.word(self.ctx.section("weights") + term * TERM_WORDS + word)

    def _taps(self, term: Expr, axis: int) -> tuple[Expr, Expr, Callable[[Expr], Expr]]:
        """Return the tap count, the first tap's offset in the widest window, and the weights."""
        k, count = self.k, self._term_header(term, axis)
        first = self.ctx.section("weights") + self._term_header(term, axis + 1)
        inset = (self.ctx[_WINDOWS[axis]] - count) >> 1
        return count, inset, lambda tap: k.bitcast(k.word(first + tap), "f32")

    def _write(self, z: Expr, sums_of: Callable[[Expr], Sums]) -> None:
        ctx, k, totals = self.ctx, self.k, self._zeros()
        with k.loop(0, ctx["terms"]) as term:
            scale = k.bitcast(self._term_header(term, 0), "f32")
            for total, part in zip(totals, sums_of(term), strict=True):
                total.value += scale * part.value
        for y, own in zip(self.rows, self._by_row(totals), strict=True):
            with k.when((self.x < ctx["canvas_columns"]) & (y < ctx["canvas_rows"])):
                ctx.write(y, self.x, partial(_values, own), z)

    def _by_row(self, sums: Sums) -> list[Sums]:
        return [sums[first : first + self.channels] for first in range(0, len(sums), self.channels)]

    def _cells(self, row: Expr) -> list[Variable]:
        first = row * (self.channels * BLOCK_WIDTH) + self.k.thread_x
        return [self.slab(first + channel * BLOCK_WIDTH) for channel in range(self.channels)]

    def _slice(self, z: Expr, term: Expr) -> Sums:
        """Filter one slice in both directions for one term. Rows are indices into the row table."""
        ctx, k, sums = self.ctx, self.k, self._zeros()
        count, inset, weight_of = self._taps(term, ROW)
        start = ctx.content_row(self.top) + inset
        last = ctx.content_row(self.top + (TILE_ROWS - 1))
        end = k.where(self.has_content, last + inset + count, 0)
        height = slab_rows(self.channels)
        with k.loop(start, end, height) as slab_top:
            with k.loop(k.thread_y, k.minimum(end - slab_top, height), BLOCK_HEIGHT) as row:
                y = k.word(ctx.section("row_table") + slab_top + row)
                for cell, total in zip(self._cells(row), self._across(z, y, term), strict=True):
                    cell.value = k.bitcast(total.value, "i32")
            k.barrier()
            for y, own in zip(self.rows, self._by_row(sums), strict=True):
                first = ctx.content_row(y) + inset - slab_top
                with k.loop(k.maximum(first, 0), k.minimum(first + count, height)) as row:
                    weight = weight_of(row - first)
                    for total, cell in zip(own, self._cells(row), strict=True):
                        total.value += k.bitcast(cell.value, "f32") * weight
            k.barrier()
        return sums

    def _across(self, z: Expr, y: Expr, term: Expr) -> Sums:
        ctx, k, sums = self.ctx, self.k, self._zeros(rows=1)
        count, inset, weight_of = self._taps(term, COLUMN)
        first = ctx.section("column_table") + ctx.content_column(self.x) + inset * ctx["dilation"]
        row = ctx.row(y, z)
        with k.loop(0, count) as tap:
            weight = weight_of(tap)
            for total, value in zip(sums, row(k.word(first + tap * ctx["dilation"])), strict=True):
                total.value += k.convert(value, "f32") * weight
        return sums


def _values(sums: Sequence[Variable]) -> list[Expr]:
    return [total.value for total in sums]

"""The kernel of separable filters, in one to three dimensions.

A block computes one tile. For each term, rows stream through shared memory already filtered
horizontally, while each thread keeps its vertical sums in registers. For a volume the block works
through a run of slices, and each thread keeps the last few of them in a private ring buffer.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from samepix.kernels.bind.sampling import COLUMN, DEPTH, ROW, TERM_WORDS
from samepix.kernels.gpu.context import GpuKernelContext
from samepix.kernels.gpu.store import GROUP, GROUP_ROWS, GroupStore, values_of
from samepix.kernels.lang.expr import F32, Expr, Variable
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH

_SLAB_WORDS = 4096  # 16 KiB, which every device has
# CUDA reserves this much stack for every thread anyway. A kernel that needs more raises that for
# all the threads that the GPU can hold, which takes up to a gigabyte.
_MAX_PRIVATE_WORDS = 256
_WINDOWS = {COLUMN: "column_taps", ROW: "row_taps", DEPTH: "depth_taps"}

Sums = list[Variable]  # by pixel of the thread's group, and then by channel


class Taps(NamedTuple):
    length: Expr
    inset: Expr  # the first tap's offset in the widest window
    weight: Callable[[Expr], Expr]


def slab_rows(channels: int) -> int:
    return min(_SLAB_WORDS // (channels * BLOCK_WIDTH), 2 * GROUP_ROWS)


def group_size(ring_words: int) -> int:
    """Return the number of pixels for each thread, each of which needs a ring of this size."""
    return GROUP if ring_words * GROUP <= _MAX_PRIVATE_WORDS else 1


def _term_header(ctx: GpuKernelContext, term: Expr | int, word: int) -> Expr:
    return ctx.k.word(ctx.section("weights") + term * TERM_WORDS + word)


def term_scale(ctx: GpuKernelContext, term: Expr | int) -> Expr:
    return ctx.k.bitcast(_term_header(ctx, term, 0), "f32")


def term_taps(ctx: GpuKernelContext, term: Expr | int, axis: int) -> Taps:
    k, length = ctx.k, _term_header(ctx, term, axis)
    first = ctx.section("weights") + _term_header(ctx, term, axis + 1)
    inset = (ctx[_WINDOWS[axis]] - length) >> 1
    return Taps(length, inset, lambda tap: k.bitcast(k.word(first + tap), "f32"))


class StencilKernel:
    """Generates the kernel. A volume's ring holds ``ring_words`` slices, for all terms together."""

    def __init__(self, ctx: GpuKernelContext, ring_words: int) -> None:
        self.ctx, self.k, self.ring_words = ctx, ctx.k, ring_words
        self.store = GroupStore(ctx, group_size(ring_words))
        self.channels, self.tile_rows = ctx.variant.core_channels, self.store.size * BLOCK_HEIGHT
        self.slab = ctx.k.shared(slab_rows(self.channels) * self.channels * BLOCK_WIDTH)
        self.left, self.top = ctx.block_x * BLOCK_WIDTH, ctx.block_y * self.tile_rows
        self.y = self.top + self.store.row
        self.has_content = ctx.touches_content(self.top, self.tile_rows, self.left)

    def flat(self) -> None:
        self._write(self.ctx["slice"], partial(self._slice, self.ctx["slice"]))

    def volume(self) -> None:
        """Filter a volume. The field ``block`` is the number of slices that one block computes."""
        ctx, k = self.ctx, self.k
        pixels, size = self.store.size, ctx["depth_taps"]
        ring = k.private(self.ring_words * pixels)
        start = ctx["slice"] * ctx["block"]
        end = k.minimum(start + ctx["block"], ctx["depth"])

        def cells(term: Expr, position: Expr) -> list[Variable]:
            first = (term * size + position.trunc_rem(size)) * pixels
            return [ring(first + index) for index in range(pixels)]

        def through_depth(z: Expr, term: Expr) -> Sums:
            sums = self._zeros(pixels)
            count, inset, weight_of = term_taps(ctx, term, DEPTH)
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

    def _zeros(self, pixels: int) -> Sums:
        return [self.k.variable(self.k.constant(0, F32)) for _ in range(pixels * self.channels)]

    def _write(self, z: Expr, sums_of: Callable[[Expr], Sums]) -> None:
        ctx, k, totals = self.ctx, self.k, self._zeros(self.store.size)
        with k.loop(0, ctx["terms"]) as term:
            scale = term_scale(ctx, term)
            for total, part in zip(totals, sums_of(term), strict=True):
                total.value += scale * part.value
        x, channels = self.left + self.store.column, self.channels
        group = [totals[first : first + channels] for first in range(0, len(totals), channels)]
        with k.when((x < ctx["canvas_columns"]) & (self.y < ctx["canvas_rows"])):
            self.store.write(self.y, x, partial(values_of, group), z)

    def _cells(self, row: Expr, column: Expr) -> list[Variable]:
        first = row * (self.channels * BLOCK_WIDTH) + column
        return [self.slab(first + channel * BLOCK_WIDTH) for channel in range(self.channels)]

    def _slice(self, z: Expr, term: Expr) -> Sums:
        """Filter one slice in both directions for one term. Rows are indices into the row table."""
        ctx, k, sums = self.ctx, self.k, self._zeros(self.store.size)
        count, inset, weight_of = term_taps(ctx, term, ROW)
        start = ctx.content_row(self.top) + inset
        last = ctx.content_row(self.top + (self.tile_rows - 1))
        end = k.where(self.has_content, last + inset + count, 0)
        height = slab_rows(self.channels)
        with k.loop(start, end, height) as slab_top:
            with k.loop(k.thread_y, k.minimum(end - slab_top, height), BLOCK_HEIGHT) as row:
                y = k.word(ctx.section("row_table") + slab_top + row)
                across = self._across(z, y, term)
                for cell, total in zip(self._cells(row, k.thread_x), across, strict=True):
                    cell.value = k.bitcast(total.value, "i32")
            k.barrier()
            first = ctx.content_row(self.y) + inset - slab_top
            with k.loop(k.maximum(first, 0), k.minimum(first + count, height)) as row:
                weight, columns = weight_of(row - first), self.store.columns(self.store.column)
                cells = [cell for column in columns for cell in self._cells(row, column)]
                for total, cell in zip(sums, cells, strict=True):
                    total.value += k.bitcast(cell.value, "f32") * weight
            k.barrier()
        return sums

    def _across(self, z: Expr, y: Expr, term: Expr) -> Sums:
        ctx, k, sums = self.ctx, self.k, self._zeros(pixels=1)
        count, inset, weight_of = term_taps(ctx, term, COLUMN)
        x = ctx.content_column(self.left + k.thread_x)
        first = ctx.section("column_table") + x + inset * ctx["dilation"]
        row = ctx.row(y, z)
        with k.loop(0, count) as tap:
            weight = weight_of(tap)
            for total, value in zip(sums, row(k.word(first + tap * ctx["dilation"])), strict=True):
                total.value += k.convert(value, "f32") * weight
        return sums

"""The kernel of Pillow's and torchvision's filters, whose neighbouring outputs share most rows.

A block computes one tile. The source rows that it needs stream through shared memory a slab at a
time, already filtered horizontally, while each thread keeps its group's vertical sums in
registers. So one launch serves any downscaling factor.
"""

from collections.abc import Sequence

from samepix.kernels.bind.tap_builder import FIRST, LENGTH, WEIGHTS
from samepix.kernels.gpu.context import GpuKernelContext, loads_plain_bytes
from samepix.kernels.gpu.store import GROUP_ROWS, Cells, GroupStore
from samepix.kernels.lang.expr import I32, Expr, Variable
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH
from samepix.kernels.pixel import Channels, packed_word

TILE_ROWS = GROUP_ROWS
SLAB_ROWS = 128  # 16 KiB, which every device has
ROWS_AT_ONCE = 3  # that a thread filters horizontally, reading each weight once for all of them
_ROWS_OF_POINTERS = 2  # at once where values are loaded singly, since each channel has a pointer
_TAPS_AT_ONCE = 9  # where pixels are loaded as words; enough for a bicubic filter that halves


def tiled(ctx: GpuKernelContext) -> None:
    k, store = ctx.k, GroupStore(ctx)
    slab = k.shared(SLAB_ROWS * BLOCK_WIDTH)
    left, top = ctx.block_x * BLOCK_WIDTH, ctx.block_y * TILE_ROWS
    totals = _new_sums(ctx, store.size, "row")
    start, end = _source_rows(ctx, top, left)
    with ctx.loop(start, end, SLAB_ROWS) as slab_top:
        bottom = k.minimum(slab_top + SLAB_ROWS, end)
        across = _Across(ctx, left + k.thread_x)
        first_row, step = slab_top + k.thread_y * ROWS_AT_ONCE, BLOCK_HEIGHT * ROWS_AT_ONCE
        with ctx.loop(first_row, bottom, step) as y:
            rows = [k.minimum(y + index, bottom - 1) for index in range(ROWS_AT_ONCE)]
            for row, word in zip(rows, across.filtered(rows), strict=True):
                slab((row - slab_top) * BLOCK_WIDTH + k.thread_x).value = word
        k.barrier()
        taps = ctx.taps("row", ctx.content_row(top + store.row))
        first, byte_indices = taps(FIRST) - slab_top, _byte_indices(ctx)
        low, high = k.maximum(0 - first, 0), k.minimum(taps(LENGTH), SLAB_ROWS - first)
        origin = (first - WEIGHTS) * BLOCK_WIDTH + store.column
        with k.loop(low + WEIGHTS, high + WEIGHTS, unroll=False) as table_row:
            weight, cells = taps(table_row), store.columns(origin + table_row * BLOCK_WIDTH)
            for own, cell in zip(totals, cells, strict=True):
                word = slab(cell).value
                for total, index in zip(own, byte_indices, strict=True):
                    total.value += k.byte_of(word, index) * weight
        k.barrier()
    y, x = top + store.row, left + store.column
    with k.when((x < ctx["canvas_columns"]) & (y < ctx["canvas_rows"])):
        store.write(y, x, lambda: [_to_bytes(ctx, own, "row") for own in totals])


def _new_sums(ctx: GpuKernelContext, pixels: int, axis: str) -> Cells:
    """Return sums that start at one half, so that `_to_bytes` rounds them to the nearest."""
    half, channels = (1 << ctx[f"{axis}_bits"]) >> 1, range(ctx.variant.core_channels)
    return [[ctx.k.variable(half) for _ in channels] for _ in range(pixels)]


def _to_bytes(ctx: GpuKernelContext, sums: Sequence[Variable], axis: str) -> Channels:
    k, bits = ctx.k, ctx[f"{axis}_bits"]
    return [k.maximum(k.minimum(total.value >> bits, 255), 0) for total in sums]


def _source_rows(ctx: GpuKernelContext, top: Expr, left: Expr) -> tuple[Expr, Expr]:
    """Return the range of source rows under a tile. It is empty if the tile is all padding."""
    first, last = (ctx.taps("row", ctx.content_row(row)) for row in (top, top + (TILE_ROWS - 1)))
    has_content = ctx.touches_content(top, TILE_ROWS, left)
    return first(FIRST), ctx.k.where(has_content, last(FIRST) + last(LENGTH), 0)


def _is_dense(ctx: GpuKernelContext) -> Expr:
    """Return whether a row is nothing but its pixels' bytes, and long enough to load as words."""
    channels = ctx.variant.channels
    has_no_gaps = ctx["source_x"].equals(channels) & ctx.pixel_bytes().nbytes.equals(channels)
    return has_no_gaps & (ctx["width"] >= _TAPS_AT_ONCE)


def _byte_indices(ctx: GpuKernelContext) -> Sequence[Expr | int]:
    """Return each channel's byte in the slab's words. Dense pixels keep the order of memory."""
    if not loads_plain_bytes(ctx.variant):
        return range(ctx.variant.core_channels)
    is_dense, in_memory = _is_dense(ctx), ctx.pixel_bytes().channels
    return [ctx.k.where(is_dense, index, channel) for channel, index in enumerate(in_memory)]


class _Across:
    """The horizontal pass at one column of the canvas. It packs each filtered pixel into a word."""

    def __init__(self, ctx: GpuKernelContext, x: Expr) -> None:
        self._ctx, self._k = ctx, ctx.k
        self._taps = ctx.taps("column", ctx.content_column(x))
        self._first, self._length = self._taps(FIRST), self._taps(LENGTH)

    def filtered(self, rows: Sequence[Expr]) -> list[Expr]:
        k, totals = self._k, _new_sums(self._ctx, len(rows), "column")
        if loads_plain_bytes(self._ctx.variant):
            is_dense = _is_dense(self._ctx)
            with k.when(is_dense):
                self._add_words(rows, totals)
            with k.unless(is_dense):
                self._add_values(rows, totals)
        else:
            self._add_values(rows, totals)
        return [packed_word(_to_bytes(self._ctx, own, "column")) for own in totals]

    def _add_values(self, rows: Sequence[Expr], totals: Cells) -> None:
        for first in range(0, len(rows), _ROWS_OF_POINTERS):
            part = slice(first, first + _ROWS_OF_POINTERS)
            readers = [self._ctx.row(y) for y in rows[part]]
            with self._k.loop(0, self._length, unroll=False) as tap:
                weight = self._taps(tap + WEIGHTS)
                for read, own in zip(readers, totals[part], strict=True):
                    for total, value in zip(own, read(self._first + tap), strict=True):
                        total.value += value * weight

    def _add_words(self, rows: Sequence[Expr], totals: Cells) -> None:
        ctx, k, channels = self._ctx, self._k, len(totals[0])
        nbytes = _TAPS_AT_ONCE * channels
        with k.loop(0, self._length, _TAPS_AT_ONCE, unroll=False) as due:
            # At the end of a row the pixels start earlier, so that all of them exist.
            start = k.minimum(due, ctx["width"] - _TAPS_AT_ONCE - self._first)
            weights = self._weights(start, due)
            column_offset = (self._first + start) * channels + ctx.pixel_bytes().lowest
            for y, own in zip(rows, totals, strict=True):
                words = ctx.source_words(ctx.row_offset(y) + column_offset, nbytes, nbytes)
                for index in range(nbytes):
                    value = k.byte_of(words[index // 4], index % 4)
                    own[index % channels].value += value * weights[index // channels]

    def _weights(self, start: Expr, first_due: Expr) -> list[Expr]:
        """Return the weights from tap ``start`` on, with zeros for those before ``first_due``."""
        k, weights = self._k, []
        end = k.minimum(self._length - start, _TAPS_AT_ONCE)
        is_due = (1 << end) - (1 << (first_due - start))  # a bit for each tap
        for index in range(_TAPS_AT_ONCE):
            weight = k.variable(k.constant(0, I32))
            with k.when((is_due & (1 << index)).differs(0)):
                weight.value = self._taps(start + (index + WEIGHTS))
            weights.append(weight.value)
        return weights

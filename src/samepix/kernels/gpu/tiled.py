"""The kernel of Pillow's and torchvision's filters, whose neighbouring outputs share most rows.

A block computes one tile. The source rows that it needs stream through shared memory a slab at a
time, already filtered horizontally, while each thread keeps its group's vertical sums in
registers. So one launch serves any downscaling factor.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import NamedTuple

from samepix.kernels.bind.tap_builder import FIRST, LENGTH, WEIGHTS
from samepix.kernels.gpu.context import GpuKernelContext, loads_plain_bytes
from samepix.kernels.gpu.store import GROUP_ROWS, GroupStore
from samepix.kernels.lang.expr import Expr, Operand, Variable
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH, Byte
from samepix.kernels.pixel import Channels, packed_word

TILE_ROWS = GROUP_ROWS
QUAD = 4  # the horizontal pass sums this many taps at once
SLAB_ROWS = 96  # with the weights this takes 16 KiB, which every device has
_SHARED_QUADS = BLOCK_HEIGHT  # of each column's weights, so that a thread prepares one

# Loads a quad of a source row's pixels, and returns each channel's bytes. Quads come in order.
RowReader = Callable[[Operand], Sequence[Sequence[Byte]]]


def tiled(ctx: GpuKernelContext) -> None:
    k, store = ctx.k, GroupStore(ctx)
    slab = k.shared(SLAB_ROWS * BLOCK_WIDTH)
    left, top = ctx.block_x * BLOCK_WIDTH, ctx.block_y * TILE_ROWS
    totals = [_new_sums(ctx, "row") for _ in range(store.size)]
    start, end = _source_rows(ctx, top, left)
    across = _Across(ctx, left + k.thread_x, start + k.thread_y)
    k.barrier()
    with ctx.loop(start, end, SLAB_ROWS) as slab_top:
        bottom = k.minimum(slab_top + SLAB_ROWS, end)
        with k.loop(slab_top + k.thread_y, bottom, BLOCK_HEIGHT, unroll=False) as y:
            slab((y - slab_top) * BLOCK_WIDTH + k.thread_x).value = across.filtered(y)
        k.barrier()
        taps = ctx.taps("row", ctx.content_row(top + store.row))
        first = taps(FIRST) - slab_top
        low, high = k.maximum(0 - first, 0), k.minimum(taps(LENGTH), SLAB_ROWS - first)
        origin = (first - WEIGHTS) * BLOCK_WIDTH + store.column
        with k.loop(low + WEIGHTS, high + WEIGHTS, unroll=False) as table_row:
            weight, cells = taps(table_row), store.columns(origin + table_row * BLOCK_WIDTH)
            for own, cell in zip(totals, cells, strict=True):
                word = slab(cell).value
                for channel, total in enumerate(own):
                    total.value += k.byte_of(word, channel) * weight
        k.barrier()
    y, x = top + store.row, left + store.column
    with k.when((x < ctx["canvas_columns"]) & (y < ctx["canvas_rows"])):
        store.write(y, x, lambda: [_to_bytes(ctx, own, "row") for own in totals])


def _new_sums(ctx: GpuKernelContext, axis: str) -> list[Variable]:
    """Return a pixel's sums. They start at one half, so that `_to_bytes` rounds to the nearest."""
    half = (1 << ctx[f"{axis}_bits"]) >> 1
    return [ctx.k.variable(half) for _ in range(ctx.variant.core_channels)]


def _to_bytes(ctx: GpuKernelContext, sums: Sequence[Variable], axis: str) -> Channels:
    k, bits = ctx.k, ctx[f"{axis}_bits"]
    return [k.clip(total.value >> bits, 0, 255) for total in sums]


def _source_rows(ctx: GpuKernelContext, top: Expr, left: Expr) -> tuple[Expr, Expr]:
    """Return the range of source rows under a tile. It is empty if the tile is all padding."""
    first, last = (ctx.taps("row", ctx.content_row(row)) for row in (top, top + (TILE_ROWS - 1)))
    has_content = ctx.touches_content(top, TILE_ROWS, left)
    return first(FIRST), ctx.k.where(has_content, last(FIRST) + last(LENGTH), 0)


class _Run(NamedTuple):
    """Part of a source row that is nothing but the bytes of some channels."""

    offset: Expr | int  # from the pixel's address
    stride: int
    channels: Sequence[int]  # their offsets within a pixel of the run


def _runs(ctx: GpuKernelContext) -> list[_Run]:
    """Return the runs of interleaved or planar bytes, or none if values must be loaded singly."""
    stride, offsets = ctx.known.get("source_x"), ctx.channel_offsets
    if not loads_plain_bytes(ctx.variant):
        return []
    if offsets is not None and max(offsets) + 1 == stride:
        return [_Run(0, max(offsets) + 1, offsets)]
    planes = range(ctx.variant.channels) if stride == 1 else ()
    return [_Run(ctx[f"channel_{index}"], 1, [0]) for index in planes]


class _Across:
    """The horizontal pass at one column of the canvas. A barrier must follow its creation.

    It filters source row ``first_row``, and then every `BLOCK_HEIGHT`-th row in turn.
    """

    def __init__(self, ctx: GpuKernelContext, x: Expr, first_row: Expr) -> None:
        k = self._k = ctx.k
        self._ctx, self._runs = ctx, _runs(ctx)
        self._taps = ctx.taps("column", ctx.content_column(x))
        self._quads = (ctx["column_taps"] + (QUAD - 1)) >> 2
        # At the end of a row the quads start earlier, so that all of their pixels exist.
        self._start = k.clip(ctx["width"] - QUAD * self._quads, 0, self._taps(FIRST))
        self._address = k.variable(ctx.row_address(first_row) + self._start * ctx["source_x"])
        self._step = BLOCK_HEIGHT * ctx["source_y"]
        self._shared = k.shared(_SHARED_QUADS * BLOCK_WIDTH * QUAD)
        with k.when(k.thread_y < self._quads):
            for index, word in enumerate(self._weights(k.thread_y)):
                self._cell(k.thread_y, index).value = word

    def filtered(self, y: Expr) -> Expr:
        """Return the filtered pixel of a source row, packed into a word."""
        k, totals, runs = self._k, _new_sums(self._ctx, "column"), self._runs
        readers = [*map(self._words, runs)] or [self._values(y)]
        self._address.value += self._step

        def add(quad: Operand, weights: Sequence[Expr] | None = None) -> None:
            weights = weights or [self._cell(quad, index).value for index in range(QUAD)]
            channels = [channel for read in readers for channel in read(quad)]
            for total, values in zip(totals, channels, strict=True):
                total.value = k.quad_sum(total.value, values, weights)

        with ExitStack() as nested:
            if runs:  # this code is short enough to repeat
                for index in range(_SHARED_QUADS):
                    add(index)
                    nested.enter_context(k.when(self._quads > index + 1))
            else:
                with k.loop(0, k.minimum(self._quads, _SHARED_QUADS), unroll=False) as quad:
                    add(quad)
            with self._ctx.loop(k.index(_SHARED_QUADS), self._quads) as quad:
                add(quad, self._weights(quad))
        return packed_word(_to_bytes(self._ctx, totals, "column"))

    def _cell(self, quad: Operand, index: int) -> Variable:
        return self._shared((self._k.thread_x + quad * BLOCK_WIDTH) * QUAD + index)

    def _weights(self, quad: Expr) -> list[Expr]:
        """Return a quad's weights, with zeros for the pixels outside the column's taps."""
        k, weights = self._k, []
        first, last = QUAD * quad + self._start - self._taps(FIRST), self._taps(LENGTH) - 1
        for index in range(QUAD):
            tap = k.clip(first + index, 0, last)
            weights.append(k.where(tap.equals(first + index), self._taps(tap + WEIGHTS), 0))
        return k.quad_weights(weights)

    def _values(self, y: Expr) -> RowReader:
        row, last = self._ctx.row(y), self._ctx["width"] - 1

        def read(quad: Operand) -> Sequence[Sequence[Byte]]:
            first = self._start + QUAD * quad
            pixels = [row(self._k.minimum(first + index, last)) for index in range(QUAD)]
            return [[Byte(value, 0) for value in own] for own in zip(*pixels, strict=True)]

        return read

    def _words(self, run: _Run) -> RowReader:
        """Load a word only if it holds a byte of the quad, so that it is never in another page."""
        k, address = self._k, self._address.value + run.offset
        # The first aligned word from the address on. The bytes before it are in `earlier`.
        aligned, offset = k.word_address(address + 3), (k.low_bits(address + 3) & 3) + 1
        earlier = k.variable(k.load_word(k.word_address(address), 0))

        def read(quad: Operand) -> Sequence[Sequence[Byte]]:
            first = aligned + quad * (QUAD * run.stride)
            loaded = [earlier.value, *[k.load_word(first, index) for index in range(run.stride)]]
            earlier.value = loaded[-1]
            words = [k.word_at(low, high, offset) for low, high in pairwise(loaded)]
            data = [Byte(word, position) for word in words for position in range(4)]
            return [data[channel :: run.stride] for channel in run.channels]

        return read

"""The kernel of OpenCV's bilinear resize of bytes.

A thread computes a group of pixels in each of several consecutive rows. It keeps the horizontal
sums of the last two source rows, which the next row often needs again, and it skips the taps of
weight zero, which are most of them when downscaling by an integer.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from samepix.kernels import pixel
from samepix.kernels.bind.tap_builder import FIRST, WEIGHTS
from samepix.kernels.gpu.context import GpuKernelContext, loads_plain_bytes
from samepix.kernels.gpu.store import GROUP, GroupStore, zero_cells
from samepix.kernels.lang.expr import Expr
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH
from samepix.kernels.pixel import Channels

ROWS_PER_THREAD = 4
TILE_COLUMNS = GROUP * BLOCK_WIDTH
TILE_ROWS = ROWS_PER_THREAD * BLOCK_HEIGHT
MIN_WIDTH_FOR_WORDS = 2
_HALF_WORD = 0xFFFF


def linear(ctx: GpuKernelContext) -> None:
    k, store = ctx.k, GroupStore(ctx, width=TILE_COLUMNS)
    x = ctx.block_x * TILE_COLUMNS + store.column
    top = ctx.block_y * TILE_ROWS + store.row * ROWS_PER_THREAD
    with k.when(x < ctx["canvas_columns"]):
        group = _Group(ctx, [*map(ctx.content_column, store.columns(x))])
        with k.loop(top, k.minimum(top + ROWS_PER_THREAD, ctx["canvas_rows"]), unroll=False) as y:
            store.write(y, x, lambda: group.at(y - ctx["top"]))


class _Column(NamedTuple):
    first: Expr
    weights: Expr  # the left one in the low half, and the right one in the high half


class _Group:
    """The pixels at some columns of the content. Rows must be asked for from top to bottom."""

    def __init__(self, ctx: GpuKernelContext, columns: Sequence[Expr]) -> None:
        k = self._k = ctx.k
        self._ctx = ctx
        self._in_words = loads_plain_bytes(ctx.variant) and ctx.channel_offsets is not None
        self._columns = [*map(self._column, columns)]
        # The low halves hold the sums of source row `_next - 2`, and the high ones the next row's.
        self._sums = zero_cells(k, len(columns), ctx.variant.core_channels)
        self._next = k.variable(k.index(-1))

    def _column(self, x: Expr) -> _Column:
        k, taps = self._k, self._ctx.taps("column", x)
        first, weights = taps(FIRST), taps(WEIGHTS) | (taps(WEIGHTS + 1) << 16)
        if not self._in_words:
            return _Column(first, weights)
        # Both pixels are loaded, so the last of a row must be the right one of its pair.
        is_last = first >= self._ctx["width"] - 1
        return _Column(k.where(is_last, first - 1, first), k.where(is_last, weights << 16, weights))

    def at(self, y: Expr) -> list[Channels]:
        ctx, k, down = self._ctx, self._k, self._ctx.taps("row", y)
        first, weight, second_weight = down(FIRST), down(WEIGHTS), down(WEIGHTS + 1)
        end = first + k.where(second_weight.differs(0), 2, 1)
        with ctx.loop(k.maximum(self._next.value, first), end) as row:
            self._load(k.clip(row, 0, ctx["height"] - 1))
            self._next.value = row + 1
        has_both = self._next.value > first + 1
        weights = k.where(has_both, weight, 0), k.where(has_both, second_weight, weight)

        def blended(sums: Expr) -> Expr:
            rows = sums & _HALF_WORD, sums >> 16
            return pixel.linear_blend(rows, weights, lambda a, b: (a * b) >> 16)

        return [[blended(sums.value) for sums in own] for own in self._sums]

    def _load(self, y: Expr) -> None:
        if self._in_words:
            self._push(self._pairs_as_words(y))
            return
        # One branch for the group lets the loads of all its pixels be in flight together.
        has_right = reduce(or_, [column.weights for column in self._columns]) > _HALF_WORD
        with self._k.when(has_right):
            self._push(self._pairs(y))
        with self._k.unless(has_right):
            self._push(self._left_pixels(y))

    def _push(self, sums: Iterable[Channels]) -> None:
        for own, values in zip(self._sums, sums, strict=True):
            for kept, value in zip(own, values, strict=True):
                kept.value = self._k.word_at(kept.value, value >> pixel.LINEAR_SHIFT, 2)

    # Each of these yields the horizontal sums of source row ``y``, pixel by pixel.

    def _left_pixels(self, y: Expr) -> Iterator[Channels]:
        row = self._ctx.row(y)
        for first, weights in self._columns:
            yield [value * weights for value in row(self._ctx.unhoisted(first, y))]

    def _pairs(self, y: Expr) -> Iterator[Channels]:
        row = self._ctx.row(y)
        for column in self._columns:
            first, weights = (self._ctx.unhoisted(word, y) for word in column)
            second = self._k.where(weights > _HALF_WORD, first + 1, first)
            pairs = zip(row(first), row(second), strict=True)
            yield [left * (weights & _HALF_WORD) + right * (weights >> 16) for left, right in pairs]

    def _pairs_as_words(self, y: Expr) -> Iterator[Channels]:
        ctx, k, offsets = self._ctx, self._k, self._ctx.channel_offsets
        assert offsets is not None
        start, stride = ctx.row_address(y), ctx.known["source_x"]
        for column in self._columns:
            address = k.advance(start, column.first, stride)
            pair = ctx.words_at(address, max(offsets) + stride + 1)
            yield [
                k.weighted_bytes(pair[0], pair[-1], offset | (offset + stride) << 4, column.weights)
                for offset in offsets
            ]

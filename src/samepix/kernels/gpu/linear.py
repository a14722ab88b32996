"""OpenCV's bilinear resize of bytes, for the group of pixels that one GPU thread computes."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from samepix.kernels import pixel
from samepix.kernels.bind.tap_builder import FIRST, WEIGHTS
from samepix.kernels.gpu.context import GpuKernelContext, loads_plain_bytes
from samepix.kernels.gpu.store import Cells, zero_cells
from samepix.kernels.lang.expr import Expr
from samepix.kernels.pixel import Channels

_HALF_WORD = 0xFFFF
_PAIR_BYTES = 8  # two neighbouring pixels are loaded as words if they lie within this many bytes


class _Column(NamedTuple):
    first: Expr
    weights: Expr  # the left one in the low half, and the right one in the high half

    @property
    def has_right(self) -> Expr:
        return self.weights > _HALF_WORD


class LinearGroup:
    """Skips the taps of weight zero, which are most of them when downscaling by an integer."""

    def __init__(self, ctx: GpuKernelContext, columns: Sequence[Expr]) -> None:
        k = self._k = ctx.k
        self._ctx = ctx
        self._columns = [
            (k.variable(taps(FIRST)), k.variable(taps(WEIGHTS) | (taps(WEIGHTS + 1) << 16)))
            for taps in [ctx.taps("column", x) for x in columns]
        ]

    def at(self, y: Expr) -> list[Channels]:
        ctx, k, down = self._ctx, self._k, self._ctx.taps("row", y)
        first, weight, lower_weight = down(FIRST), k.variable(down(WEIGHTS)), down(WEIGHTS + 1)
        totals = zero_cells(k, len(self._columns), ctx.variant.core_channels)
        with ctx.loop(first, first + k.where(lower_weight.differs(0), 2, 1)) as row:
            for own in self._columns:
                for word in own:
                    word.value = ctx.unhoisted(word.value, row)
            columns = [_Column(first.value, weights.value) for first, weights in self._columns]
            source_row = k.clip(row, 0, ctx["height"] - 1)
            # One branch for the group lets the loads of all its pixels be in flight together.
            if loads_plain_bytes(ctx.variant):
                stride = ctx["source_x"]
                is_quick = (stride > 0) & (stride + ctx.pixel_bytes().nbytes <= _PAIR_BYTES)
                quick_sums = self._pairs_as_words
            else:
                is_quick = reduce(or_, [column.weights for column in columns]) <= _HALF_WORD
                quick_sums = self._left_pixels
            with k.when(is_quick):
                _add(totals, quick_sums(source_row, columns), weight.value)
            with k.unless(is_quick):
                _add(totals, self._pairs(source_row, columns), weight.value)
            weight.value = lower_weight
        return [[pixel.linear_rounded(total.value) for total in own] for own in totals]

    # Each of these yields the horizontal sums of source row ``y``, pixel by pixel.

    def _left_pixels(self, y: Expr, columns: Sequence[_Column]) -> Iterator[Channels]:
        row = self._ctx.row(y)
        for first, weights in columns:
            yield [value * weights for value in row(first)]

    def _pairs(self, y: Expr, columns: Sequence[_Column]) -> Iterator[Channels]:
        row = self._ctx.row(y)
        for column in columns:
            first, weights = column
            pairs = zip(
                row(first), row(self._k.where(column.has_right, first + 1, first)), strict=True
            )
            yield [left * (weights & _HALF_WORD) + right * (weights >> 16) for left, right in pairs]

    def _pairs_as_words(self, y: Expr, columns: Sequence[_Column]) -> Iterator[Channels]:
        ctx, k, layout, stride = self._ctx, self._k, self._ctx.pixel_bytes(), self._ctx["source_x"]
        start = ctx.row_offset(y) + layout.lowest
        indices = [channel | ((channel + stride) << 4) for channel in layout.channels]
        for column in columns:
            nbytes = k.where(column.has_right, stride + layout.nbytes, layout.nbytes)
            low, high = ctx.source_words(start + column.first * stride, nbytes, _PAIR_BYTES)
            yield [k.weighted_bytes(low, high, pair, column.weights) for pair in indices]


def _add(totals: Cells, sums: Iterable[Channels], weight: Expr) -> None:
    for own, values in zip(totals, sums, strict=True):
        for total, value in zip(own, values, strict=True):
            total.value += ((value >> pixel.LINEAR_SHIFT) * weight) >> 16

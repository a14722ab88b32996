"""The cores that resize bytes from at most two source rows at a time: nearest and linear."""

from collections.abc import Callable, Sequence

from samepix.arithmetic.resize.taps import Sums
from samepix.kernels import pixel
from samepix.kernels.bind.tap_builder import FIRST, WEIGHTS
from samepix.kernels.cpu.context import KernelContext, KernelKey
from samepix.kernels.cpu.load import Lines
from samepix.kernels.cpu.pairs import VECTORS_PER_BLOCK, Pairs
from samepix.kernels.cpu.store import PixelStore
from samepix.kernels.cpu.yuv_pairs import PLANES, YuvPairs
from samepix.kernels.lang.expr import I32, I64, Expr, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.pixel import Channels

RowReader = Callable[[Expr], Channels]  # returns each channel's vector from a column on


def scratch(fields: dict[str, int], key: KernelKey, isa: Isa) -> dict[str, int]:
    pitch = fields["column_pitch"]
    fields["ring_pitch"] = key.variant.core_channels * pitch
    return {
        "lines": 2 * fields["line_pitch"] * (PLANES if key.samples_yuv else 1),
        "strip": VECTORS_PER_BLOCK * pitch,
        "column_weights": pitch,
        "ring": 2 * fields["ring_pitch"] if key.keeps_rows else 0,
    }


class LinearCore:
    """Computes each output row from one or two source rows, and prefetches the next ones."""

    def __init__(self, f: KernelContext, store: PixelStore) -> None:
        self.f, self.store = f, store
        self.pairs = YuvPairs(f) if f.key.samples_yuv else Pairs(f, Lines(f, slots=2))

    def nearest(self) -> None:
        f = self.f
        with f.loop(f["band_start"], f["band_end"]) as y:
            read, target = self._reader(y, 0), self.store.row_address(y)
            self.store.write_row(target, lambda x: [pair & 255 for pair in read(x)])

    def bilinear(self) -> None:
        f = self.f
        with f.loop(0, f["columns"], f.lanes) as x:
            left, right = (f.load(f.tap_cell("column", WEIGHTS + i, x), f.words) for i in (0, 1))
            f.store(f.scratch("column_weights") + x * 4, left | (right << 16))
        tags = f.stack(16)
        f.store(tags, f.constant(-1, Type("i64", 2)))
        with f.loop(f["band_start"], f["band_end"]) as y:
            upper, lower = (f.load(f.tap_cell("row", WEIGHTS + tap, y), I32) for tap in (0, 1))
            if f.key.keeps_rows:
                self._blend(y, [self._cached(y, tap, tags) for tap in (0, 1)], [upper, lower])
            else:
                with f.when(lower.equals(0)):
                    self._blend(y, [self._horizontal(y, 0)], [upper])
                with f.when(lower.differs(0)):
                    self._blend(y, [self._horizontal(y, tap) for tap in (0, 1)], [upper, lower])

    def _source_row(self, y: Expr, tap: int) -> Expr:
        f = self.f
        first = f.load_index(f.tap_cell("row", FIRST, f.minimum(y, f["rows"] - 1)))
        return f.clip(first + tap, 0, f["height"] - 1)

    def _reader(self, y: Expr, tap: int) -> RowReader:
        f, row = self.f, self._source_row(y, tap)
        if f.key.keeps_rows:
            return self.pairs.reader(row, f.minimum(row + 2, f["height"] - 1))
        return self.pairs.reader(row, self._source_row(y + 1, tap))

    def _horizontal(self, y: Expr, tap: int) -> RowReader:
        f, read = self.f, self._reader(y, tap)

        def sums(x: Expr) -> Channels:
            weights = f.load(f.scratch("column_weights") + x * 4, f.words)
            return [f.pair_sums(pair, weights) >> pixel.LINEAR_SHIFT for pair in read(x)]

        return sums

    def _cached(self, y: Expr, tap: int, tags: Expr) -> RowReader:
        """Return `_horizontal`'s sums from a ring of two rows, which neighbouring outputs share."""
        f, row, channels = self.f, self._source_row(y, tap), self.f.variant.core_channels
        line, tag = f.scratch("ring") + (row & 1) * f["ring_pitch"], tags + (row & 1) * 8

        def cells(x: Expr) -> list[Expr]:
            return [line + x * (4 * channels) + c * f.vector_bytes for c in range(channels)]

        with f.when(f.load(tag, I64).differs(row)):
            horizontal = self._horizontal(y, tap)
            with f.loop(0, f["columns"], f.lanes) as x:
                for cell, sums in zip(cells(x), horizontal(x), strict=True):
                    f.store(cell, sums)
            f.store(tag, row)
        return lambda x: [f.load(cell, f.words) for cell in cells(x)]

    def _blend(self, y: Expr, rows: Sequence[RowReader], weights: Sequence[Expr]) -> None:
        f, target = self.f, self.store.row_address(y)
        weights = list(map(f.broadcast, weights))

        def blended(x: Expr) -> Channels:
            channels = zip(*[row(x) for row in rows], strict=True)
            self.store.prefetch(target + f["target_y"], x)
            return [pixel.linear_blend(c, weights, f.high_half) for c in channels]

        self.store.write_row(target, blended)


def linear(f: KernelContext, store: PixelStore) -> None:
    if f.variant.sums is Sums.PICK:
        LinearCore(f, store).nearest()
    else:
        LinearCore(f, store).bilinear()

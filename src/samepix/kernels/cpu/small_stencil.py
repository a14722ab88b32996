"""The core of image filters with small windows, whose taps are unrolled.

One loop filters a source row horizontally, combines it with the rows before it, which a ring holds,
and stores an output row. A dense source is read in place, except where a step meets its edge.
"""

import math
from collections.abc import Sequence

from samepix.arithmetic.filters import binomial, opencv_byte_gaussian
from samepix.core.geometry import round_up
from samepix.core.symbolic import minimum
from samepix.kernels import pixel
from samepix.kernels.bind.sampling import COLUMN, ROW
from samepix.kernels.cpu.context import KernelContext, KernelKey
from samepix.kernels.cpu.stencil_sums import StencilSums, Tap, line_pitch, odd_lines, sum_bytes
from samepix.kernels.cpu.store import PixelStore
from samepix.kernels.lang.expr import Expr, Type
from samepix.kernels.lang.isa import Isa
from samepix.ops.steps import Stencil

_MAX_TAPS = 7
_RING_BYTES = 32 << 10  # tiles are as wide as this allows, to stay in the first-level cache
_ROWS_AHEAD = 3  # for prefetching
# These few taps are compiled in, and then need additions in place of most multiplications.
_BINOMIALS = {
    taps: taps for n in (1, 3, 5) for taps in [binomial(n, order) for order in range(min(n, 3))]
}
# Those of OpenCV's default blurs of bytes. Without their common factor, both sums fit 16 bits.
_BINOMIAL_BLURS = {opencv_byte_gaussian(n, 0.0): binomial(n) for n in (1, 3, 5)}


def if_small(key: KernelKey, stencil: Stencil) -> KernelKey:
    """Return the key of this core if the filter is of an image and its windows are all small."""
    windows = [tuple(map(len, term.taps)) for term in stencil.terms]
    if any(len(window) != 2 or max(window) > _MAX_TAPS for window in windows):
        return key
    key = key._replace(core="small stencil", term_windows=tuple([(y, x) for y, x in windows]))
    if sum_bytes(key) != 2:
        return key
    known = _BINOMIAL_BLURS if key.fixed_point else _BINOMIALS
    if all(taps in known for term in stencil.terms for taps in term.taps):
        pairs = [(known[term.taps[0]], known[term.taps[1]]) for term in stencil.terms]
        return key._replace(known_taps=tuple(pairs), fixed_point=False)
    return key


def _vectors(key: KernelKey) -> int:
    return 2 if key.variant.core_channels == 1 else 1


def scratch(fields: dict[str, int], key: KernelKey, isa: Isa) -> dict[str, int]:
    channels, kept = key.variant.core_channels, fields["row_taps"] - 1
    step = _vectors(key) * 4 * isa.lanes // sum_bytes(key)
    column_bytes = len(key.term_windows) * channels * sum_bytes(key)
    wanted = minimum(fields["columns"], _RING_BYTES // (column_bytes * max(kept, 1)))
    fields["tile"] = round_up(wanted, math.lcm(fields["dilation"], step))  # whole pixels and steps
    fields["line_pitch"] = line_pitch(fields, key)
    fields["ring_pitch"] = odd_lines(fields["tile"] * column_bytes)
    return {"lines": 2 * channels * fields["line_pitch"], "ring": kept * fields["ring_pitch"]}


class SmallStencilCore(StencilSums):
    def __init__(self, f: KernelContext, store: PixelStore) -> None:
        super().__init__(f, store, _vectors(f.key))
        fetch, self.windows = f.key.fetch, f.key.term_windows
        self.kept, self.span = (max(sides) - 1 for sides in zip(*self.windows, strict=True))
        self.in_place = (
            (fetch.kind, fetch.step, fetch.direction) == ("packed", 1, "right")
            and self.channels == 1
            and not f.variant.load_color
        )
        self.line_item = Type(self.loader.element) if self.in_place else self.item
        self.scales = [self.scale(term) for term in range(len(self.windows))]
        self.weights = {
            (term, axis): [self.weight(term, axis, tap) for tap in range(taps)]
            for term, window in enumerate(self.windows)
            for axis, taps in zip((ROW, COLUMN), window, strict=True)
        }
        for term, pair in enumerate(f.key.known_taps):
            for axis, taps in zip((ROW, COLUMN), pair, strict=True):
                self.weights[term, axis] = [f.constant(tap, self.item) for tap in taps]

    def run(self) -> None:
        f = self.f
        rows = f["band_end"] - f["band_start"] + self.kept
        with f.loop(0, f["columns"], f["tile"]) as left:
            self.begin_tile(f.clip(f["columns"] - self.step, 0, left))  # the last may overlap
            # A line is written a row early, because a load would wait for the stores just before.
            with f.loop(-1, rows) as index:
                with f.when(index + 1 < rows):
                    self._write_line(index + 1)
                with f.when(index >= 0):
                    self._filter_row(index)

    def _source_row(self, index: Expr) -> Expr:
        f = self.f
        return f.load_index(f["row_table"] + (f["band_start"] + index) * 4)

    def _line(self, index: Expr) -> Expr:
        pitch = self.f["line_pitch"] * self.channels
        return self.f.scratch("lines") + (self.inset + (index & 1) * pitch)

    def _write_line(self, index: Expr) -> None:
        f, line, row = self.f, self._line(index), self._source_row(index)
        if not self.in_place:
            self.load_line(line, row)
            return
        size, (source,) = self.line_item.nbytes, self.loader.rows(row)
        origin, reach = line + (0 - self.start) * size, self.step + self.span * f["dilation"]
        edges = [
            (self.low, f.where(self.start < 0, f.minimum(reach, self.high), 0)),
            (f.maximum(f["width"] - reach, self.low), self.high),
        ]
        for first, last in edges:
            self._copy(origin + first * size, source + first * size, (last - first) * size)
        self.mirror([origin], [source], self.line_item)

    def _copy(self, target: Expr, source: Expr, nbytes: Expr) -> None:
        f = self.f
        with f.when_else(nbytes < f.vector_bytes) as otherwise:
            f.copy_few(target, source, nbytes, self.line_item.element)
            otherwise()
            with f.loop(0, nbytes, f.vector_bytes) as offset:
                at = f.minimum(offset, nbytes - f.vector_bytes)
                f.store(target + at, f.load(source + at, f.bytes))

    def _filter_row(self, index: Expr) -> None:
        f, row, line = self.f, self._source_row(index), self._line(index)
        target = self.store.row_address(f.maximum(f["band_start"] + index - self.kept, 0))
        later = self.loader.rows_to_prefetch(row + _ROWS_AHEAD, self.low, self.high)
        # The oldest row comes first, and the new one takes its place.
        ring = [
            f.scratch("ring") + (index + age).trunc_rem(self.kept) * f["ring_pitch"]
            for age in range(self.kept)
        ]
        source = (
            self.loader.rows(row)[0] + self.start * self.line_item.nbytes if self.in_place else line
        )
        last_inside = f["width"] - self.step - self.span * f["dilation"] - self.start
        last_whole, size = self.count - self.step, self.line_item.nbytes

        def step(column: Expr, x: Expr, values: Expr, is_plain: bool) -> None:
            self.loader.prefetch(later, self.low + column, self.step)
            taps = [
                self._values(values + (x + f["dilation"] * i) * size) for i in range(self.span + 1)
            ]
            newest = [self._sums(term, COLUMN, taps) for term in range(len(self.windows))]
            cell = column * (len(self.windows) * self.channels * self.size)
            if is_plain:
                self.store_whole_step(target, self.left + x, self._totals(ring, cell, newest))
            else:
                with f.when(index >= self.kept):
                    self.store_step(target, self.left + x, self._totals(ring, cell, newest))
            for term, vectors in enumerate(newest if ring else ()):
                for address, vector in zip(self._cells(ring[0] + cell, term), vectors, strict=True):
                    f.store(address, vector)

        column = f.variable(f.index(0))
        last_plain = f.where(index >= self.kept, f.minimum(last_inside, last_whole), -1)
        with f.repeat_while(lambda: column.value < self.count):
            x = f.clip(last_whole, 0, column.value)  # overlapping avoids a partial store
            is_inside = ((self.start + x) | (last_inside - x)) >= 0
            step(column.value, x, f.where(is_inside, source, line), is_plain=False)
            column.value += self.step
            if self.in_place:  # the checks above would cost as much as a step's work
                end = f.where(self.start + column.value >= 0, last_plain, -1)
                with f.repeat_while(lambda: column.value <= end):
                    step(column.value, column.value, source, is_plain=True)
                    column.value += self.step

    def _values(self, address: Expr) -> list[Expr]:
        f = self.f
        if not self.in_place:
            return [f.load(at, self.type) for at in self.offsets(address)]
        stored = Type(self.line_item.element, self.type.lanes)
        loaded = [f.load(address + i * stored.nbytes, stored) for i in range(self.vectors)]
        if self.is_short:
            return [f.zero_extend(values, "i16") for values in loaded]
        dtype = f.variant.source_dtype
        return [f.float32(pixel.from_bits(f, f.zero_extend(x, "i32"), dtype)) for x in loaded]

    def _cells(self, address: Expr, term: int) -> list[Expr]:
        count = self.vectors * self.channels
        return [address + (term * count + i) * self.f.vector_bytes for i in range(count)]

    def _sums(self, term: int, axis: int, taps: Sequence[Sequence[Expr]]) -> Sequence[Expr]:
        """Run one pass of a term. ``taps`` has the values under the widest window."""
        weights = self.weights[term, axis]
        inset, last = (len(taps) - len(weights)) // 2, len(weights) - 1
        places = [[tap] for tap in range(last + 1)]
        if self.code.folded:
            places = [sorted({tap, last - tap}) for tap in range(last // 2, last + 1)]
        first, *others = (Tap(weights[at[0]], [taps[inset + i] for i in at]) for at in places)
        sums = self.products(first, axis)
        for tap in others:
            sums = self.add(sums, tap, axis)
        return self.finished(sums, axis)

    def _totals(self, ring: list[Expr], cell: Expr, newest: list[Sequence[Expr]]) -> list[Expr]:
        f = self.f
        totals = [f.constant(0, self.type)] * len(newest[0])
        for term, (latest, scale) in enumerate(zip(newest, self.scales, strict=True)):
            rows = [[f.load(at, self.type) for at in self._cells(x + cell, term)] for x in ring]
            sums = self._sums(term, ROW, [*rows, latest])
            totals = [total + part * scale for total, part in zip(totals, sums, strict=True)]
        if f.key.known_taps and not self.code.short:  # a blur, whose weights add up to 2**bits
            bits = self.kept + self.span
            return [f.shift_in_zeros(total + (1 << bits >> 1), bits) for total in totals]
        return totals


def small_stencil(f: KernelContext, store: PixelStore) -> None:
    SmallStencilCore(f, store).run()

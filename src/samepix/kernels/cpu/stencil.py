"""The core of separable filters of any size, in one to three dimensions.

It processes one tile of columns at a time. For each term, the horizontal pass writes a ring of
lines, and the vertical pass reads it. For a volume, that writes a ring of slabs for the depth pass.
Time therefore grows with the sum of the windows. Each pass sums a list of taps, each an address and
a weight, and a pass of one tap is only an address in the next pass's list. The source is prefetched
during the first two passes, so that memory is busy while they compute.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from samepix.core.geometry import ceil_div, round_up
from samepix.core.symbolic import minimum
from samepix.kernels.bind.sampling import COLUMN, DEPTH, ROW
from samepix.kernels.cpu.context import KernelContext, KernelKey
from samepix.kernels.cpu.stencil_sums import StencilSums, Tap, line_pitch, sum_bytes
from samepix.kernels.cpu.store import PixelStore
from samepix.kernels.lang.expr import I64, POINTER, Expr
from samepix.kernels.lang.isa import Isa

_TILE_VALUES = 1024
_RING_BYTES = 16 << 10  # tiles are wider while their rings still fit the first-level cache
_SLAB_VALUES = 256
_SLAB_ROWS = 48
# A list starts with the number of its entries. An entry is a weight and an address, and in a folded
# list the address of the opposite tap too; there the first entry is the centre.
_TAP_BYTES, _ADDRESS, _OPPOSITE = 24, 8, 16
_UNROLL = 4  # vectors in one iteration of the innermost loop, to hide its latency
_LISTS = {COLUMN: "column_weights", ROW: "row_weights", DEPTH: "strip"}
_WINDOWS = {COLUMN: "column_taps", ROW: "row_taps", DEPTH: "depth_taps"}


def _ring_size(window: int) -> int:
    return 1 << (window - 1).bit_length()


def scratch(fields: dict[str, int], key: KernelKey, isa: Isa) -> dict[str, int]:
    assert key.variant.stencil is not None
    channels, dilation, terms = key.variant.core_channels, fields["dilation"], fields["terms"]
    volumetric, step = key.variant.stencil.volumetric, _UNROLL * 4 * isa.lanes // sum_bytes(key)
    ring_bytes = terms * _ring_size(fields["row_taps"]) * sum_bytes(key)  # for each value
    values = max(_RING_BYTES // ring_bytes, _TILE_VALUES)
    wanted = minimum(fields["columns"], _SLAB_VALUES if volumetric else values // channels)
    fields["tile"] = round_up(wanted, math.lcm(dilation, step))  # whole pixels and steps
    fields["line_pitch"] = line_pitch(fields, key)
    fields["ring_pitch"] = pitch = channels * fields["line_pitch"]
    fields["ring_mask"] = _ring_size(fields["row_taps"]) - 1
    fields["slab_mask"] = _ring_size(fields["depth_taps"]) - 1
    fields["list_pitch"] = _TAP_BYTES * (1 + max(fields[name] for name in _WINDOWS.values()))
    slabs = fields["slab_mask"] + 1 if volumetric else 0
    return {
        "lines": (fields["ring_mask"] + 1) * pitch,
        "ring": terms * (fields["ring_mask"] + 1) * pitch,
        "sums": terms * slabs * _SLAB_ROWS * pitch,
        "column_weights": terms * fields["list_pitch"],
        "row_weights": terms * fields["list_pitch"],
        "strip": terms * fields["list_pitch"],
    }


class StencilCore(StencilSums):
    def __init__(self, f: KernelContext, store: PixelStore) -> None:
        super().__init__(f, store, ceil_div(_UNROLL, f.variant.core_channels))
        # Loaded lines are kept only if some term's vertical pass reads them unfiltered.
        kept = f.variable(f.index(0))
        with f.loop_at_least_once(f["terms"]) as term:
            kept.value = f.where(self._is_noop(term, COLUMN), f["ring_mask"], kept.value)
            self._list_taps(
                term, COLUMN, lambda at: f.scratch("lines") + at * f["dilation"] * self.size
            )
        self.line_mask = kept.value

    def run(self) -> None:
        f = self.f
        with f.loop(0, f["columns"], f["tile"]) as left:
            self.begin_tile(left)
            if self.code.volumetric:
                with f.loop(f["band_start"], f["band_end"], _SLAB_ROWS) as top:
                    self._volume(top, f.minimum(top + _SLAB_ROWS, f["band_end"]))
            else:
                self._slice(f.index(0), f["band_start"], f["band_end"], self._finish_row)

    # Terms and their taps

    def _is_noop(self, term: Expr, axis: int) -> Expr:
        has_one_tap = self.f.load_index(self.term_word(term, axis)).equals(1)
        return has_one_tap & self.weight(term, axis, 0).equals(1)

    def _list(self, term: Expr, axis: int) -> Expr:
        return self.f.scratch(_LISTS[axis]) + term * self.f["list_pitch"]

    def _list_taps(self, term: Expr, axis: int, address_of: Callable[[Expr], Expr]) -> None:
        """Write a term's list of taps. ``address_of`` takes an index in the widest window."""
        f = self.f
        count = f.load_index(self.term_word(term, axis))
        inset, listed = (f[_WINDOWS[axis]] - count) >> 1, f.variable(f.index(0))
        centre = count >> 1
        with f.loop(centre if self.code.folded else 0, count) as tap:
            weight = self.weight(term, axis, tap)
            entry = self._list(term, axis) + (listed.value + 1) * _TAP_BYTES
            f.store(entry, weight)
            f.store(entry + _ADDRESS, address_of(inset + tap))
            if self.code.folded:
                f.store(entry + _OPPOSITE, address_of(inset + count - 1 - tap))
            is_unused = weight.equals(0) & tap.differs(centre)
            listed.value += f.where(is_unused, 0, 1) if self.code.exact else 1
        f.store(self._list(term, axis), listed.value)

    def _sums(self, term: Expr, axis: int, offset: Expr) -> Sequence[Expr]:
        """Return the weighted sums of the taps that were last listed for this term and axis."""
        f = self.f

        def listed(index: Expr | int, fields: list[int]) -> Tap:
            entry = self._list(term, axis) + (index + 1) * _TAP_BYTES
            lines = [f.load(entry + at, POINTER) for at in fields]
            sides = [[f.load(x + at, self.type) for at in self.offsets(offset)] for x in lines]
            return Tap(f.load(entry, self.item), sides)

        totals = [f.variable(start) for start in self.products(listed(0, [_ADDRESS]), axis)]
        with f.loop(1, f.load(self._list(term, axis), I64)) as index:
            tap = listed(index, [_ADDRESS, _OPPOSITE] if self.code.folded else [_ADDRESS])
            sums = self.add([total.value for total in totals], tap, axis)
            for total, value in zip(totals, sums, strict=True):
                total.value = value
        return self.finished([total.value for total in totals], axis)

    def _filter_into(self, target: Expr, term: Expr, axis: int, offset: Expr) -> None:
        f = self.f
        with f.loop(0, self.count, self.step) as x:
            self._prefetch(x if axis == COLUMN else self.count + x)
            totals = self._sums(term, axis, offset + x * self.size)
            for at, total in zip(self.offsets(x * self.size), totals, strict=True):
                f.store(target + at, total)

    # Passes

    def _prefetch(self, progress: Expr) -> None:
        """Prefetch half a step of a later row. ``progress`` counts the columns of both passes."""
        self.loader.prefetch(self.later_rows, self.low + (progress >> 1), self.step // 2)

    def _line_offset(self, row: Expr) -> Expr:
        return (row & self.line_mask) * self.f["ring_pitch"] + self.inset

    def _ring_line(self, term: Expr, row: Expr) -> Expr:
        f = self.f
        slot = term * (f["ring_mask"] + 1) + (row & f["ring_mask"])
        loaded = f.scratch("lines") + (self._line_offset(row) + self.centre)
        filtered = f.scratch("ring") + slot * f["ring_pitch"]
        return f.where(self._is_noop(term, COLUMN), loaded, filtered)

    def _tap_line(self, term: Expr, rows: Expr, tap: Expr) -> Expr:
        return self._ring_line(term, self.f.load_index(rows + tap * 4))

    def _slice(self, z: Expr, top: Expr, bottom: Expr, emit: Callable[[Expr], None]) -> None:
        """For each row, list every term's vertical taps and then call ``emit``."""
        f, offset = self.f, z * self.f["source_z"]
        ready = f.variable(f.maximum(f["first_row"] + top, 0))
        with f.loop(top, bottom) as y:
            needed = f.minimum(f["first_row"] + y + f["row_taps"], f["height"])
            self.later_rows = self.loader.rows_to_prefetch(needed + 1, self.low, self.high, offset)
            with f.repeat_while(lambda: ready.value < needed):
                row = ready.value
                self.load_line(f.scratch("lines") + self._line_offset(row), row, offset)
                with f.loop_at_least_once(f["terms"]) as term:
                    with f.when(self._is_noop(term, COLUMN).equals(0)):
                        line = self._ring_line(term, row)
                        self._filter_into(line, term, COLUMN, self._line_offset(row))
                ready.value = row + 1
            rows = f["row_table"] + y * 4
            with f.loop_at_least_once(f["terms"]) as term:
                self._list_taps(term, ROW, partial(self._tap_line, term, rows))
            emit(y)

    def _finish_row(self, y: Expr) -> None:
        self._finish(ROW, self.f.index(0), self.store.row_address(y))

    def _finish(self, axis: int, offset: Expr, target: Expr) -> None:
        """Run the last pass of every term, and store the sum of the terms."""
        f = self.f
        with f.loop(0, self.count, self.step) as column:
            x = f.clip(self.count - self.step, 0, column)  # overlapping avoids a partial store
            if axis == ROW:
                self._prefetch(self.count + column)
            totals = [f.variable(f.constant(0, self.type)) for _ in self.offsets(x)]
            with f.loop_at_least_once(f["terms"]) as term:
                scale, sums = self.scale(term), self._sums(term, axis, offset + x * self.size)
                for total, part in zip(totals, sums, strict=True):
                    total.value += part * scale
            self.store_step(target, self.left + x, [total.value for total in totals])

    def _slab(self, term: Expr, z: Expr) -> Expr:
        f = self.f
        slot = term * (f["slab_mask"] + 1) + (z & f["slab_mask"])
        return f.scratch("sums") + slot * _SLAB_ROWS * f["ring_pitch"]

    def _volume(self, top: Expr, bottom: Expr) -> None:
        f = self.f
        ready = f.variable(f.index(0))

        def to_slabs(y: Expr) -> None:
            with f.loop(0, f["terms"]) as term:
                line = self._slab(term, ready.value) + (y - top) * f["ring_pitch"]
                self._filter_into(line, term, ROW, f.index(0))

        with f.loop(0, f["depth"]) as z:
            needed = f.minimum(z + (f["depth_taps"] >> 1) + 1, f["depth"])
            with f.repeat_while(lambda: ready.value < needed):
                self._slice(ready.value, top, bottom, to_slabs)
                ready.value += 1
            slices = f["depth_table"] + z * 4
            with f.loop(0, f["terms"]) as term:
                self._list_taps(
                    term, DEPTH, lambda at: self._slab(term, f.load_index(slices + at * 4))
                )
            with f.loop(top, bottom) as y:
                target = self.store.row_address(y) + z * f["target_z"]
                self._finish(DEPTH, (y - top) * f["ring_pitch"], target)


def stencil(f: KernelContext, store: PixelStore) -> None:
    StencilCore(f, store).run()

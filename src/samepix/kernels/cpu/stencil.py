"""The core of separable filters, in one to three dimensions.

It processes one tile of columns at a time. For each term, the horizontal pass writes a ring of
lines, and the vertical pass reads it. For a volume, that writes a ring of slabs for the depth pass.
Time therefore grows with the sum of the windows. Each pass sums a list of taps, each an address and
a weight, and a pass of one tap is only an address in the next pass's list. If the result fits an
int16, all sums use that type, which doubles the lanes. Small windows are unrolled: their taps stay
in registers, and need no lists.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from samepix.core.geometry import Size, ceil_div, round_up
from samepix.core.symbolic import minimum
from samepix.kernels.bind.sampling import COLUMN, DEPTH, ROW, TERM_WORDS
from samepix.kernels.cpu.context import CACHE_LINE, KernelContext, KernelKey
from samepix.kernels.cpu.load import PixelLoader
from samepix.kernels.cpu.store import PixelStore
from samepix.kernels.lang.expr import BOOL, F32, I64, POINTER, Expr, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.pixel import Channels
from samepix.ops.steps import Stencil

_TILE_VALUES = 1024
_RING_BYTES = 16 << 10  # tiles are wider while their rings still fit the first-level cache
_SLAB_VALUES = 256
_SLAB_ROWS = 48
# A list starts with the number of its entries. An entry is a weight and an address, and in a folded
# list the address of the opposite tap too; there the first entry is the centre.
_TAP_BYTES, _ADDRESS, _OPPOSITE = 24, 8, 16
_MARGIN = CACHE_LINE  # before a line, since a load starts at an even column
_UNROLL = 4  # vectors in one iteration of the innermost loop, to hide its latency
_MAX_UNROLLED_TAPS = 7
_LISTS = {COLUMN: "column_weights", ROW: "row_weights", DEPTH: "strip"}
_WINDOWS = {COLUMN: "column_taps", ROW: "row_taps", DEPTH: "depth_taps"}


class Tap(NamedTuple):
    weight: Expr
    addresses: list[Expr]  # two if the window is folded


def unrolled_windows(stencil: Stencil) -> tuple[Size, ...]:
    """Return each term's window if the filter is of an image and they are all small."""
    windows = [tuple(map(len, term.taps)) for term in stencil.terms]
    if any(len(window) != 2 or max(window) > _MAX_UNROLLED_TAPS for window in windows):
        return ()
    return tuple([(rows, columns) for rows, columns in windows])


def _ring_size(window: int) -> int:
    return 1 << (window - 1).bit_length()


def scratch(fields: dict[str, int], key: KernelKey, isa: Isa) -> dict[str, int]:
    assert key.variant.stencil is not None
    channels, dilation, terms = key.variant.core_channels, fields["dilation"], fields["terms"]
    volumetric, short = key.variant.stencil.volumetric, key.variant.stencil.short
    step = _UNROLL * isa.lanes * (2 if short else 1)
    ring_bytes = terms * _ring_size(fields["row_taps"]) * (2 if short else 4)  # for each value
    values = max(_RING_BYTES // ring_bytes, _TILE_VALUES)
    wanted = minimum(fields["columns"], _SLAB_VALUES if volumetric else values // channels)
    fields["tile"] = tile = round_up(wanted, math.lcm(dilation, step))  # whole pixels and steps
    line = (2 if short else 4) * (tile + fields["column_taps"] * dilation) + 3 * _MARGIN
    fields["line_pitch"] = (ceil_div(line, CACHE_LINE) | 1) * CACHE_LINE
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


class StencilCore:
    def __init__(self, f: KernelContext, store: PixelStore) -> None:
        assert f.variant.stencil is not None
        self.f, self.store, self.code = f, store, f.variant.stencil
        self.loader = PixelLoader(f)
        self.channels = f.variant.core_channels
        self.type = Type("i16", 2 * f.lanes) if self.code.short else f.words.of("f32")
        self.item = Type(self.type.element)
        self.size = self.item.nbytes
        self.vectors = _UNROLL // self.channels
        self.step = self.vectors * self.type.lanes
        self.windows = f.key.term_windows
        self.unrolled_taps: dict[tuple[int, int], list[Tap]] = {}  # by term and axis
        # Loaded lines are kept only if some term's vertical pass reads them unfiltered.
        kept = f.variable(f.index(0))
        for term in self._terms():
            kept.value = f.where(self._is_noop(term, COLUMN), f["ring_mask"], kept.value)
            self._list_taps(
                term, COLUMN, lambda at: f.scratch("lines") + at * f["dilation"] * self.size
            )
        self.line_mask = kept.value

    def run(self) -> None:
        f = self.f
        with f.loop(0, f["columns"], f["tile"]) as self.left:
            self.count = f.minimum(f["tile"], f["columns"] - self.left)
            if self.code.volumetric:
                with f.loop(f["band_start"], f["band_end"], _SLAB_ROWS) as top:
                    self._volume(top, f.minimum(top + _SLAB_ROWS, f["band_end"]))
            else:
                self._slice(f.index(0), f["band_start"], f["band_end"], self._finish_row)

    # Terms and their taps

    def _terms(self) -> Iterator[Expr | int]:
        if self.windows:
            yield from range(len(self.windows))
        else:
            with self.f.loop_at_least_once(self.f["terms"]) as term:
                yield term

    def _term_word(self, term: Expr | int, word: int) -> Expr:
        return self.f["weights"] + (term * TERM_WORDS + word) * 4

    def _is_noop(self, term: Expr | int, axis: int) -> Expr:
        f = self.f
        if isinstance(term, int) and self.windows[term][axis == COLUMN] > 1:
            return f.constant(0, BOOL)
        weight = f.load(f["weights"] + f.load_index(self._term_word(term, axis + 1)) * 4, F32)
        return f.load_index(self._term_word(term, axis)).equals(1) & weight.equals(1)

    def _list(self, term: Expr | int, axis: int) -> Expr:
        return self.f.scratch(_LISTS[axis]) + term * self.f["list_pitch"]

    def _list_taps(self, term: Expr | int, axis: int, address_of: Callable[[Expr], Expr]) -> None:
        """Write a term's list of taps. ``address_of`` takes an index in the widest window."""
        f = self.f
        count, first = (f.load_index(self._term_word(term, axis + word)) for word in (0, 1))
        inset, listed = (f[_WINDOWS[axis]] - count) >> 1, f.variable(f.index(0))
        if isinstance(term, int):
            last, folded = self.windows[term][axis == COLUMN] - 1, self.code.folded
            self.unrolled_taps[term, axis] = [
                Tap(
                    self._weight(f.load(f["weights"] + (first + tap) * 4, F32)),
                    [address_of(inset + at) for at in sorted({tap, last - tap if folded else tap})],
                )
                for tap in range(last // 2 if folded else 0, last + 1)
            ]
            return
        centre = count >> 1
        with f.loop(centre if self.code.folded else 0, count) as tap:
            weight = f.load(f["weights"] + (first + tap) * 4, F32)
            entry = self._list(term, axis) + (listed.value + 1) * _TAP_BYTES
            f.store(entry, self._weight(weight))
            f.store(entry + _ADDRESS, address_of(inset + tap))
            if self.code.folded:
                f.store(entry + _OPPOSITE, address_of(inset + count - 1 - tap))
            is_unused = weight.equals(0) & tap.differs(centre)
            listed.value += f.where(is_unused, 0, 1) if self.code.exact else 1
        f.store(self._list(term, axis), listed.value)

    def _weight(self, weight: Expr) -> Expr:
        return self.f.convert(self.f.convert(weight, "i32"), "i16") if self.code.short else weight

    def _offsets(self, offset: Expr) -> list[Expr]:
        """Return the offsets of one step's vectors, ordered by vector and then by channel."""
        f = self.f
        return [
            offset + f["line_pitch"] * channel + vector * f.vector_bytes
            for vector in range(self.vectors)
            for channel in range(self.channels)
        ]

    def _values(self, tap: Tap, offset: Expr) -> list[Expr]:
        offsets = self._offsets(offset)
        loads = [[self.f.load(line + at, self.type) for line in tap.addresses] for at in offsets]
        return [sum(others, first) for first, *others in loads]

    def _add(self, totals: list[Expr], tap: Tap, offset: Expr) -> list[Expr]:
        f, pairs = self.f, zip(totals, self._values(tap, offset), strict=True)
        if self.code.exact and self.type.is_float and f.isa.has_fma:
            return [f.generic("fma", value, tap.weight, total) for total, value in pairs]
        return [total + value * tap.weight for total, value in pairs]

    def _sums(self, term: Expr | int, axis: int, offset: Expr) -> list[Expr]:
        """Return the weighted sums of the taps that were last listed for this term and axis."""
        f = self.f

        def listed(index: Expr | int, fields: list[int]) -> Tap:
            entry = self._list(term, axis) + (index + 1) * _TAP_BYTES
            return Tap(f.load(entry, self.item), [f.load(entry + at, POINTER) for at in fields])

        first, *others = (
            self.unrolled_taps[term, axis] if isinstance(term, int) else [listed(0, [_ADDRESS])]
        )
        # Not starting at zero can only change a zero's sign, which the sum of the terms erases.
        sums = [value * first.weight for value in self._values(first, offset)]
        for tap in others:
            sums = self._add(sums, tap, offset)
        if isinstance(term, int):
            return sums
        totals = [f.variable(start) for start in sums]
        with f.loop(1, f.load(self._list(term, axis), I64)) as index:
            tap = listed(index, [_ADDRESS, _OPPOSITE] if self.code.folded else [_ADDRESS])
            sums = self._add([total.value for total in totals], tap, offset)
            for total, value in zip(totals, sums, strict=True):
                total.value = value
        return [total.value for total in totals]

    def _filter_into(self, target: Expr, term: Expr | int, axis: int, offset: Expr) -> None:
        f = self.f
        with f.loop(0, self.count, self.step) as x:
            totals = self._sums(term, axis, offset + x * self.size)
            for at, total in zip(self._offsets(x * self.size), totals, strict=True):
                f.store(target + at, total)

    # Passes

    def _line_offset(self, row: Expr) -> Expr:
        return (row & self.line_mask) * self.f["ring_pitch"] + _MARGIN

    def _load_line(self, z: Expr, row: Expr) -> None:
        f = self.f
        start = f["first_column"] + self.left
        length = self.count + (f["column_taps"] - 1) * f["dilation"]
        low, high = f.maximum(start, 0), f.minimum(start + length, f["width"])
        first_line = f.scratch("lines") + self._line_offset(row) + (0 - start) * self.size
        lines = [first_line + f["line_pitch"] * channel for channel in range(self.channels)]

        def to_lines(x: Expr, pixels: Channels) -> None:
            for line, values in zip(lines, pixels, strict=True):
                f.store(line + x * self.size, f.convert(values, self.item.element))

        next_y = f.minimum(row + 2, f["height"] - 1)
        self.loader.sweep(row, next_y, to_lines, columns=(low & -2, high), offset=z * f["source_z"])
        table = f["column_table"] + (0 - f["first_column"]) * 4
        for border in ((start, low), (high, start + length)):
            with f.loop(*border) as x:
                mirrored = f.load_index(table + x * 4)
                for line in lines:
                    f.store(line + x * self.size, f.load(line + mirrored * self.size, self.item))

    def _ring_line(self, term: Expr | int, row: Expr) -> Expr:
        f = self.f
        slot = term * (f["ring_mask"] + 1) + (row & f["ring_mask"])
        centre = (f["column_taps"] >> 1) * f["dilation"] * self.size
        loaded = f.scratch("lines") + (self._line_offset(row) + centre)
        filtered = f.scratch("ring") + slot * f["ring_pitch"]
        return f.where(self._is_noop(term, COLUMN), loaded, filtered)

    def _tap_line(self, term: Expr | int, rows: Expr, tap: Expr) -> Expr:
        return self._ring_line(term, self.f.load_index(rows + tap * 4))

    def _slice(self, z: Expr, top: Expr, bottom: Expr, emit: Callable[[Expr], None]) -> None:
        """For each row, list every term's vertical taps and then call ``emit``."""
        f = self.f
        ready = f.variable(f.maximum(f["first_row"] + top, 0))
        with f.loop(top, bottom) as y:
            needed = f.minimum(f["first_row"] + y + f["row_taps"], f["height"])
            with f.repeat_while(lambda: ready.value < needed):
                row = ready.value
                self._load_line(z, row)
                for term in self._terms():
                    with f.when(self._is_noop(term, COLUMN).equals(0)):
                        line = self._ring_line(term, row)
                        self._filter_into(line, term, COLUMN, self._line_offset(row))
                ready.value = row + 1
            rows = f["row_table"] + y * 4
            for term in self._terms():
                self._list_taps(term, ROW, partial(self._tap_line, term, rows))
            emit(y)

    def _finish_row(self, y: Expr) -> None:
        self._finish(ROW, self.f.index(0), self.store.row_address(y))

    def _finish(self, axis: int, offset: Expr, target: Expr) -> None:
        """Run the last pass of every term, and store the sum of the terms."""
        f = self.f
        scales = {term: self._scale(term) for term in range(len(self.windows))}
        with f.loop(0, self.count, self.step) as x:
            totals = [f.variable(f.constant(0, self.type)) for _ in self._offsets(x)]
            for term in self._terms():
                scale = scales[term] if isinstance(term, int) else self._scale(term)
                sums = self._sums(term, axis, offset + x * self.size)
                for total, part in zip(totals, sums, strict=True):
                    total.value += part * scale
            self._store_step(target, self.left + x, [total.value for total in totals])

    def _scale(self, term: Expr | int) -> Expr | int:
        return 1 if self.code.short else self.f.load(self._term_word(term, 0), F32)

    def _store_step(self, target: Expr, x: Expr, totals: list[Expr]) -> None:
        f, steps = self.f, self.f.variant.store_steps
        # Integer sums stay integers if the next step only saturates them.
        element = "i32" if self.code.short and steps and steps[0].kind == "round" else "f32"
        joined = [
            f.shuffle(totals[c :: self.channels], range(self.step)) for c in range(self.channels)
        ]
        with f.when_else(x + self.step > f["columns"], rarely=True) as otherwise:
            spilled = [f.stack(self.step * self.size) for _ in joined]
            for address, values in zip(spilled, joined, strict=True):
                f.store(address, values)
            with f.loop(0, f["columns"] - x, f.lanes) as lane:
                parts = [
                    f.load(at + lane * self.size, f.words.of(self.item.element)) for at in spilled
                ]
                self.store.write(target, x + lane, [f.convert(part, element) for part in parts])
            otherwise()
            for start in range(0, self.step, f.lanes):
                parts = [f.shuffle([values], range(start, start + f.lanes)) for values in joined]
                if self.store.itemsize == 4:  # narrower results are faster without it
                    self.store.prefetch(target + f["target_y"], x + start)
                pixels = [f.convert(part, element) for part in parts]
                self.store.write(target, x + start, pixels, end=x + start + f.lanes)

    def _slab(self, term: Expr | int, z: Expr) -> Expr:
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

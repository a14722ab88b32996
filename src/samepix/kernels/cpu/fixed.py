"""The core of Pillow's and torchvision's filters: two fixed-point passes, each rounded to bytes.

Both passes are the same dot product, over vectors whose words each hold a *group* of neighbouring
taps, with the weights broadcast. For the horizontal pass a strip of rows is transposed so that each
lane is one row; that makes every shuffle a constant, at any scale. Packing its results to bytes
happens to leave neighbouring rows in each word, just as the vertical pass needs them. They wait in
a ring that holds only the rows in use.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from samepix.kernels.bind.tap_builder import FIRST, LENGTH, WEIGHTS
from samepix.kernels.cpu.context import KernelContext, KernelKey
from samepix.kernels.cpu.load import CACHE_LINE, Lines
from samepix.kernels.cpu.store import PixelStore
from samepix.kernels.lang.expr import I32, POINTER, Expr, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.vectors import QUAD

# A block of packed weights starts with a vector of first groups and a vector of group counts.
_HEADER_VECTORS = 2


class Scheme(NamedTuple):
    """A weight is too wide for the multiplier, so it is split into digits."""

    group: int  # taps in a word
    digits: int
    digit_bits: int

    @staticmethod
    def of(key: KernelKey, isa: Isa) -> "Scheme":
        if isa.sums_quads:
            return Scheme(group=4, digits=3, digit_bits=8)
        return Scheme(group=2, digits=1 if key.narrow_weights else 2, digit_bits=15)

    def most_groups(self, taps: int) -> int:
        return (taps + 2 * (self.group - 1)) // self.group


def scratch(fields: dict[str, int], key: KernelKey, isa: Isa) -> dict[str, int]:
    scheme, channels = Scheme.of(key, isa), key.variant.core_channels

    def weights(axis: str) -> int:
        groups = scheme.most_groups(fields[f"{axis}_taps"])
        return (_HEADER_VECTORS + groups * scheme.digits) * fields[f"{axis}_pitch"]

    waiting = 0 if key.vertical_first else scheme.most_groups(fields["row_taps"])
    ring_groups = 1 << (waiting + isa.lanes // scheme.group - 1).bit_length()
    fields["ring_mask"], fields["ring_pitch"] = ring_groups - 1, channels * fields["column_pitch"]
    return {
        "lines": isa.lanes * fields["line_pitch"],
        "filtered": isa.lanes * fields["line_pitch"] * key.vertical_first,
        "sums": 4 * fields["line_pitch"] * key.vertical_first,
        "strip": (fields["width"] + 12) // scheme.group * channels * 4 * isa.lanes,
        "ring": ring_groups * fields["ring_pitch"],
        "row_weights": weights("row"),
        "column_weights": weights("column"),
    }


class TapGroups(NamedTuple):
    """The groups of one output, and the address of the first one's weights."""

    first: Expr
    groups: Expr
    weights: Expr


class Weights:
    """One axis's tap table, repacked into aligned groups of digits."""

    def __init__(self, f: KernelContext, axis: str, start: Expr, end: Expr) -> None:
        self.f, self.axis = f, axis
        self.scheme = scheme = Scheme.of(f.key, f.isa)
        self.group_shift = scheme.group // 2
        self.groups = (f[f"{axis}_taps"] + 2 * (scheme.group - 1)) >> self.group_shift
        self.bits = f.broadcast(f[f"{axis}_bits"])
        self.half = (1 << self.bits) >> 1
        with f.loop(start & -f.lanes, end, f.lanes) as index:
            self._pack(index)

    def _block(self, index: Expr) -> Expr:
        vectors = self.groups * self.scheme.digits + _HEADER_VECTORS
        return self.f.scratch(f"{self.axis}_weights") + (index & -self.f.lanes) * vectors * 4

    def _pack(self, index: Expr) -> None:
        f, size = self.f, self.scheme.group
        first, length = (f.load(f.tap_cell(self.axis, i, index), f.words) for i in (FIRST, LENGTH))
        phase, block = first & (size - 1), self._block(index)
        f.store(block, first >> self.group_shift)
        f.store(block + f.vector_bytes, (phase + length + (size - 1)) >> self.group_shift)
        with f.loop(0, self.groups) as group:
            near = {k: self._tap(group * size + k, index) for k in range(1 - size, size)}
            weights = []
            for place in range(size):
                weight = near[place]
                for shift in range(1, size):
                    weight = f.where(phase.equals(shift), near[place - shift], weight)
                weights.append(self._digits(weight))
            vectors = block + (group * self.scheme.digits + _HEADER_VECTORS) * f.vector_bytes
            for digit, parts in enumerate(zip(*weights, strict=True)):
                shifted = [part << (place * 32 // size) for place, part in enumerate(parts)]
                f.store(vectors + digit * f.vector_bytes, sum(shifted[1:], shifted[0]))

    def _tap(self, tap: Expr, index: Expr) -> Expr:
        f = self.f
        inside = f.clip(tap, 0, f[f"{self.axis}_taps"] - 1)
        weights = f.load(f.tap_cell(self.axis, inside + WEIGHTS, index), f.words)
        return f.where(inside.equals(tap), weights, 0)

    def _digits(self, weight: Expr) -> list[Expr]:
        """The bits of each signed digit, the least significant first."""
        if self.scheme.group == 4:
            return [(((weight + 0x808080) >> shift) & 255) ^ 128 for shift in (0, 8, 16)]
        if self.scheme.digits == 1:
            return [weight & 0xFFFF]
        return [weight & 0x7FFF, (weight >> 15) & 0xFFFF]

    def cell(self, index: Expr) -> Expr:
        """The address of an output's first group. Within a block, the next output's follows."""
        return self._block(index) + (index & (self.f.lanes - 1)) * 4

    def span_at(self, cell: Expr) -> TapGroups:
        f = self.f
        first, groups = f.load_index(cell), f.load_index(cell + f.vector_bytes)
        return TapGroups(first, groups, cell + _HEADER_VECTORS * f.vector_bytes)

    def span(self, index: Expr) -> TapGroups:
        return self.span_at(self.cell(index))

    def group_digits(self, span: TapGroups, group: Expr) -> list[Expr]:
        f, digits = self.f, self.scheme.digits
        first = span.weights + group * (digits * f.vector_bytes)
        return [f.broadcast(f.load(first + i * f.vector_bytes, I32)) for i in range(digits)]

    def multiply_add(self, total: Expr, values: Expr, digit: Expr) -> Expr:
        if self.scheme.group == 4:
            return self.f.add_quad_sums(total, values, digit)
        return total + self.f.pair_sums(values, digit)

    def joined(self, totals: Sequence[Expr]) -> Expr:
        """The sum that the digits' sums stand for. Overflow on the way cancels out."""
        shifted = [total << (i * self.scheme.digit_bits) for i, total in enumerate(totals)]
        return sum(shifted[1:], shifted[0])

    def dot(self, span: TapGroups, address_of: Callable[[Expr], Expr]) -> list[Expr]:
        """For each channel the rounded sum, not yet clamped, of the groups at ``address_of``."""
        f = self.f
        starts = [self.half, *[f.constant(0, f.words)] * (self.scheme.digits - 1)]
        totals = [[f.variable(start) for start in starts] for _ in range(f.variant.core_channels)]
        with f.loop_at_least_once(span.groups) as group:
            digits, address = self.group_digits(span, group), address_of(span.first + group)
            for channel, sums in enumerate(totals):
                values = f.load(address + channel * f.vector_bytes, f.words)
                for total, digit in zip(sums, digits, strict=True):
                    total.value = self.multiply_add(total.value, values, digit)
        return [self.joined([total.value for total in sums]) >> self.bits for sums in totals]


class FixedPointCore:
    def __init__(self, f: KernelContext, store: PixelStore) -> None:
        self.f, self.store = f, store
        self.group = Scheme.of(f.key, f.isa).group
        self.group_shift = self.group // 2
        self.channels = f.variant.core_channels
        self.lines = Lines(f, slots=f.lanes)
        self.across = Weights(f, "column", f.index(0), f["columns"])
        self.down = Weights(f, "row", f["band_start"], f["band_end"])
        self.strip_rows = f.stack(8 * f.lanes)

    def horizontal_first(self) -> None:
        f = self.f
        ready = f.variable(f.index(0))  # groups of rows
        with f.loop(f["band_start"], f["band_end"]) as y:
            span = self.down.span(y)
            ready.value = f.maximum(ready.value, span.first)
            with f.repeat_while(lambda: ready.value < span.first + span.groups):
                top = ready.value * self.group
                with f.loop(0, f.lanes) as lane:
                    row = self._source_row(top + lane, lane, distance=f.lanes)
                    f.store(self.strip_rows + lane * 8, row)
                self._horizontal(ready.value, coming=top + f.lanes if f.key.direct else None)
                ready.value += f.lanes // self.group
            target = self.store.row_address(y)
            with f.loop(0, f["columns"], f.lanes) as x:
                sums = self.down.dot(span, lambda group: self._ring(group, x))
                self.store.write(target, x, [f.clip(total, 0, 255) for total in sums])

    def vertical_first(self) -> None:
        f, bits = self.f, 32 // self.group
        with f.loop(f["band_start"], f["band_end"], f.lanes) as top:
            with f.loop(0, f.lanes) as lane:
                line = f.scratch("filtered") + lane * f["line_pitch"]
                f.store(self.strip_rows + lane * 8, line)
                with f.when(top + lane < f["band_end"]):
                    self._filter_rows(self.down.span(top + lane), line)
            self._horizontal(f.index(0), coming=None)
            with f.loop(0, f.minimum(f["band_end"] - top, f.lanes)) as lane:
                target = self.store.row_address(top + lane)
                shift = f.broadcast((lane & (self.group - 1)) * bits)
                with f.loop(0, f["columns"], f.lanes) as x:
                    block = self._ring(lane >> self.group_shift, x)
                    words = [
                        f.load(block + c * f.vector_bytes, f.words) for c in range(self.channels)
                    ]
                    self.store.write(target, x, [(word >> shift) & 255 for word in words])

    def _source_row(self, y: Expr, slot: Expr, distance: int) -> Expr:
        now, coming = (self.f.minimum(row, self.f["height"] - 1) for row in (y, y + distance))
        return self.lines.row(now, slot, coming)

    def _ring(self, group: Expr, x: Expr) -> Expr:
        """The vectors of one group of rows, from a column that starts a vector."""
        f = self.f
        return (
            f.scratch("ring") + (group & f["ring_mask"]) * f["ring_pitch"] + x * (4 * self.channels)
        )

    def _strip(self, group: Expr) -> Expr:
        return self.f.scratch("strip") + group * (self.channels * self.f.vector_bytes)

    def _groups(self, words: Expr) -> list[Expr]:
        """Words of four bytes as one group each, or as two groups of two int16."""
        if self.group == 4:
            return [self.f.bitcast(words, "i32")]
        return [self.f.widen_pair(words, half) for half in (0, 1)]

    def _horizontal(self, first_group: Expr, coming: Expr | None) -> None:
        """Filter the strip's rows into the ring, transposing just ahead so as to stay in cache."""
        f = self.f
        transposed, fetched = f.variable(f.index(0)), f.variable(f.index(0))
        sums = f.stack(4 * self.channels * f.vector_bytes)
        groups = [self._ring(first_group + i, f.index(0)) for i in range(f.lanes // self.group)]
        with f.loop(0, f["columns"], 4) as x:
            with f.when((x & (f.lanes - 1)).equals(0)):
                last = self.across.span(f.minimum(x + f.lanes, f["columns"]) - 1)
                needed = (last.first + last.groups) * self.group
                with f.repeat_while(lambda: transposed.value < needed):
                    transposed.value += self._transpose(transposed.value)
            if coming is not None:
                reach = (self.across.span(x + 3).first + 2) * (self.group * self.lines.pixel_bytes)
                with f.repeat_while(lambda: fetched.value < reach + CACHE_LINE):
                    self._prefetch(coming, fetched.value)
                    fetched.value += CACHE_LINE
            first = self.across.cell(x)
            with f.loop_at_least_once(f.index(4)) as column:
                span = self.across.span_at(first + column * 4)
                for channel, total in enumerate(self.across.dot(span, self._strip)):
                    f.store(sums + (column + 4 * channel) * f.vector_bytes, total)
            for channel in range(self.channels):
                places = [sums + (4 * channel + column) * f.vector_bytes for column in range(4)]
                packed = f.saturated_bytes([f.load(place, f.words) for place in places])
                self._to_ring(packed, groups, x, channel)

    def _prefetch(self, top: Expr, offset: Expr) -> None:
        f = self.f
        with f.when(top < f["height"]):
            address = self.lines.source_row(top) + offset
            for _ in range(f.lanes):
                f.prefetch(address)
                address = address + f["source_y"]

    def _to_ring(self, packed: Expr, groups: Sequence[Expr], x: Expr, channel: int) -> None:
        f = self.f
        block = (x & -f.lanes) * (4 * self.channels)
        place = block + (x & (f.lanes - 1)) * 4 + channel * f.vector_bytes
        parts = self._groups(packed)
        for quad in range(f.quads):
            for index, part in enumerate(parts):
                words = f.shuffle([part], range(4 * quad, 4 * quad + 4))
                f.store(groups[quad * len(parts) + index] + place, words)

    def _transpose(self, x: Expr) -> int:
        """Some columns of the strip's rows, to a vector for each group and channel; how many."""
        f = self.f
        sort = self._sorted_by_eight if f.isa.name == "avx512" else self._sorted_by_four
        fours = list(zip(*[sort(x, range(first, f.lanes, 4)) for first in range(4)], strict=True))
        for four, vectors in enumerate(fours):
            for channel, words in enumerate(f.transpose(vectors, "i32")[: self.channels]):
                for index, part in enumerate(self._groups(words)):
                    group = ((x + 4 * four) >> self.group_shift) + index
                    f.store(self._strip(group) + channel * f.vector_bytes, part)
        return 4 * len(fours)

    def _strip_bytes(self, lane: int, x: Expr, nbytes: int) -> Expr:
        f = self.f
        row = f.reload(self.strip_rows + 8 * lane, POINTER)
        return f.load(row + x * self.lines.pixel_bytes, Type("i8", nbytes))

    @property
    def _by_channel(self) -> list[int]:
        """The bytes of four pixels, with a word for each channel."""
        step, offsets = self.lines.pixel_bytes, self.lines.offsets
        return [pixel * step + offset for offset in offsets * 4 for pixel in range(4)][:QUAD]

    def _sorted_by_four(self, x: Expr, lanes: range) -> list[Expr]:
        """Four columns of these rows: a quad for each row, and in it a word for each channel."""
        f = self.f
        quads = f.shuffle(
            [self._strip_bytes(lane, x, QUAD) for lane in lanes], range(f.vector_bytes)
        )
        return [f.pick_bytes(quads, self._by_channel)]

    def _sorted_by_eight(self, x: Expr, lanes: range) -> list[Expr]:
        """Twice that, with half the loads."""
        f = self.f
        rows = [self._strip_bytes(lane, x, 2 * QUAD) for lane in lanes]
        window = [f.shuffle(rows[first : first + 2], range(f.vector_bytes)) for first in (0, 2)]
        places = [2 * QUAD * row + byte for row in range(4) for byte in self._by_channel]
        return [
            f.any_bytes(window, f.byte_mask([place + start for place in places]))
            for start in (0, 4 * self.lines.pixel_bytes)
        ]

    def _filter_rows(self, span: TapGroups, line: Expr) -> None:
        """The vertical pass straight from the source's rows, whatever their bytes mean."""
        f, down = self.f, self.down
        length = f["width"] * self.lines.pixel_bytes
        zero = f.constant(0, f.words)
        with f.loop(0, span.groups) as group:
            ys = [(span.first + group) * self.group + index for index in range(self.group)]
            rows = [self._source_row(y, y & (f.lanes - 1), distance=self.group) for y in ys]
            digits = down.group_digits(span, group)
            with f.loop(0, length, f.vector_bytes) as offset:
                loaded = [f.load(row + offset, f.words) for row in rows]
                spread = loaded if self.group == 4 else [loaded[0], zero, loaded[1], zero]
                totals = []
                for index, values in enumerate(f.transpose(spread, "i8")):
                    cell = f.scratch("sums") + offset * 4 + index * f.vector_bytes
                    so_far = f.where(group > 0, f.load(cell, f.words), down.half)
                    starts = [so_far, *[zero] * (len(digits) - 1)]
                    parts = map(down.multiply_add, starts, [values] * len(digits), digits)
                    totals.append(down.joined(list(parts)))
                    f.store(cell, totals[-1])
                with f.when(group.equals(span.groups - 1)):
                    f.store(line + offset, f.saturated_bytes([t >> down.bits for t in totals]))


def fixed(f: KernelContext, store: PixelStore) -> None:
    core = FixedPointCore(f, store)
    if f.key.vertical_first:
        core.vertical_first()
    else:
        core.horizontal_first()

"""The core of Pillow's and torchvision's filters: two fixed-point passes, each rounded to bytes.

Both passes are the same dot product, over vectors whose words each hold a *group* of neighbouring
taps, with the weights broadcast. For the horizontal pass a strip of rows is transposed so that each
lane is one row; that makes every shuffle a constant, at any scale. Packing its results to bytes
leaves neighbouring rows in each word, which is the layout that the vertical pass needs. They are
stored in a ring that holds only the rows in use.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from samepix.kernels.bind.tap_builder import FIRST, LENGTH, WEIGHTS
from samepix.kernels.cpu.context import CACHE_LINE, KernelContext, KernelKey
from samepix.kernels.cpu.load import Lines
from samepix.kernels.cpu.store import PixelStore
from samepix.kernels.lang.expr import I32, POINTER, Expr, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.vectors import QUAD

# A block of packed weights starts with a vector of first groups and a vector of group counts.
_HEADER_VECTORS = 2
# The vectors that share one load of the vertical weights. Their sums just fit AVX2's registers.
_VECTORS_AT_ONCE = 6
_FIRST_PREFETCH_BYTES = 1024  # of each row of the first strip, while the weights are packed


class WeightFormat(NamedTuple):
    """How a weight that is too wide for the multiplier is split into digits."""

    group: int  # taps in a word
    digits: int
    digit_bits: int

    @staticmethod
    def of(key: KernelKey, isa: Isa) -> "WeightFormat":
        if isa.sums_quads:
            return WeightFormat(group=4, digits=3, digit_bits=8)
        return WeightFormat(group=2, digits=1 if key.narrow_weights else 2, digit_bits=15)

    def max_groups(self, taps: int) -> int:
        return (taps + 2 * (self.group - 1)) // self.group


def scratch(fields: dict[str, int], key: KernelKey, isa: Isa) -> dict[str, int]:
    format, channels = WeightFormat.of(key, isa), key.variant.core_channels

    def weights(axis: str) -> int:
        groups = format.max_groups(fields[f"{axis}_taps"])
        return (_HEADER_VECTORS + groups * format.digits) * fields[f"{axis}_pitch"]

    tap_groups = 0 if key.vertical_first else format.max_groups(fields["row_taps"])
    fields["ring_pitch"] = pitch = channels * fields["column_pitch"]
    overrun = _VECTORS_AT_ONCE * 4 * isa.lanes
    return {
        "lines": isa.lanes * fields["line_pitch"],
        "filtered": isa.lanes * fields["line_pitch"] if key.vertical_first else 0,
        "sums": 4 * fields["line_pitch"] if key.vertical_first else pitch + 4 * overrun,
        "strip": (fields["width"] + 12) // format.group * channels * 4 * isa.lanes,
        "ring": (tap_groups + isa.lanes // format.group) * pitch + overrun,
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
        self.format = format = WeightFormat.of(f.key, f.isa)
        self.group_shift = format.group // 2
        self.groups = (f[f"{axis}_taps"] + 2 * (format.group - 1)) >> self.group_shift
        self.group_bytes = format.digits * f.vector_bytes
        self.bits = f.broadcast(f[f"{axis}_bits"])
        self.half = (1 << self.bits) >> 1
        with f.loop(start & -f.lanes, end, f.lanes) as index:
            self._pack(index)

    def _block(self, index: Expr) -> Expr:
        vectors = self.groups * self.format.digits + _HEADER_VECTORS
        return self.f.scratch(f"{self.axis}_weights") + (index & -self.f.lanes) * vectors * 4

    def _pack(self, index: Expr) -> None:
        f, size = self.f, self.format.group
        first, length = (f.load(f.tap_cell(self.axis, i, index), f.words) for i in (FIRST, LENGTH))
        phase, block = first & (size - 1), self._block(index)
        f.store(block, first >> self.group_shift)
        f.store(block + f.vector_bytes, (phase + length + (size - 1)) >> self.group_shift)
        with f.loop(0, self.groups) as group:
            nearby = {k: self._tap(group * size + k, index) for k in range(1 - size, size)}
            weights = []
            for slot in range(size):
                weight = nearby[slot]
                for shift in range(1, size):
                    weight = f.where(phase.equals(shift), nearby[slot - shift], weight)
                weights.append(self._digits(weight))
            vectors = block + group * self.group_bytes + _HEADER_VECTORS * f.vector_bytes
            for digit, parts in enumerate(zip(*weights, strict=True)):
                shifted = [part << (slot * 32 // size) for slot, part in enumerate(parts)]
                f.store(vectors + digit * f.vector_bytes, sum(shifted[1:], shifted[0]))

    def _tap(self, tap: Expr, index: Expr) -> Expr:
        f = self.f
        inside = f.clip(tap, 0, f[f"{self.axis}_taps"] - 1)
        weights = f.load(f.tap_cell(self.axis, inside + WEIGHTS, index), f.words)
        return f.where(inside.equals(tap), weights, 0)

    def _digits(self, weight: Expr) -> list[Expr]:
        """Return the bits of each signed digit, the least significant first."""
        if self.format.group == 4:
            return [(((weight + 0x808080) >> shift) & 255) ^ 128 for shift in (0, 8, 16)]
        if self.format.digits == 1:
            return [weight & 0xFFFF]
        return [weight & 0x7FFF, (weight >> 15) & 0xFFFF]

    def cell(self, index: Expr) -> Expr:
        """Return the address of an output's header. Within a block, the next output's follows."""
        return self._block(index) + (index & (self.f.lanes - 1)) * 4

    def span_at(self, cell: Expr) -> TapGroups:
        f = self.f
        first, groups = f.load_index(cell), f.load_index(cell + f.vector_bytes)
        return TapGroups(first, groups, cell + _HEADER_VECTORS * f.vector_bytes)

    def span(self, index: Expr) -> TapGroups:
        return self.span_at(self.cell(index))

    def digits_at(self, address: Expr) -> list[Expr]:
        """Return the digits of one group's weights, each in every lane."""
        f, digits = self.f, range(self.format.digits)
        return [f.broadcast(f.load(address + i * f.vector_bytes, I32)) for i in digits]

    def multiply_add(self, total: Expr, values: Expr, digit: Expr) -> Expr:
        if self.format.group == 4:
            return self.f.add_quad_sums(total, values, digit)
        return total + self.f.pair_sums(values, digit)

    def combine(self, totals: Sequence[Expr]) -> Expr:
        """Combine the sums of the digits into the full sum. Intermediate overflow cancels out."""
        shifted = [total << (i * self.format.digit_bits) for i, total in enumerate(totals)]
        return sum(shifted[1:], shifted[0])

    def dot(
        self, span: TapGroups, address: Expr, vectors: int, advance: Callable[[Expr], Expr]
    ) -> list[Expr]:
        """Return the rounded sums, not yet clamped, of several consecutive vectors.

        The first group's vectors are at ``address``, and ``advance`` leads to the next group's.
        """
        f = self.f
        starts = [self.half] + [f.constant(0, f.words)] * (self.format.digits - 1)
        totals = [[f.variable(start) for start in starts] for _ in range(vectors)]
        source, weights = f.variable(address), f.variable(span.weights)
        end = span.weights + span.groups * self.group_bytes

        def add_group() -> None:
            digits = self.digits_at(weights.value)
            for index, sums in enumerate(totals):
                values = f.load(source.value + index * f.vector_bytes, f.words)
                for total, digit in zip(sums, digits, strict=True):
                    total.value = self.multiply_add(total.value, values, digit)
            source.value = advance(source.value)
            weights.value += self.group_bytes

        add_group()  # outside the loop, it needs no additions to zero
        with f.repeat_while(lambda: weights.value < end):
            add_group()
        return [self.combine([total.value for total in sums]) >> self.bits for sums in totals]


class FixedPointCore:
    def __init__(self, f: KernelContext, store: PixelStore) -> None:
        self.f, self.store = f, store
        self.group = WeightFormat.of(f.key, f.isa).group
        self.group_shift = self.group // 2
        self.channels = f.variant.core_channels
        self.lines = Lines(f, slots=f.lanes)
        if f.key.direct:
            top = f.load_index(f.tap_cell("row", FIRST, f["band_start"])) & -self.group
            length = f.minimum(f["width"] * self.lines.pixel_bytes, _FIRST_PREFETCH_BYTES)
            with f.loop(0, length, CACHE_LINE) as offset:
                self._prefetch(top, offset)
        self.column_weights = Weights(f, "column", f.index(0), f["columns"])
        self.row_weights = Weights(f, "row", f["band_start"], f["band_end"])
        self.strip_rows = f.stack(8 * f.lanes)
        self.ring_groups = f.index(f.lanes // self.group)
        if not f.key.vertical_first:
            self.ring_groups += self.row_weights.groups

    def horizontal_first(self) -> None:
        f = self.f
        ready = f.variable(f.index(0))  # groups of rows
        with f.loop(f["band_start"], f["band_end"]) as y:
            span = self.row_weights.span(y)
            ready.value = f.maximum(ready.value, span.first)
            with f.repeat_while(lambda: ready.value < span.first + span.groups):
                top = ready.value * self.group
                with f.loop(0, f.lanes) as lane:
                    row = self._source_row(top + lane, lane, distance=f.lanes)
                    f.store(self.strip_rows + lane * 8, row)
                self._horizontal(ready.value, next_y=top + f.lanes if f.key.direct else None)
                ready.value += f.lanes // self.group
            self._vertical(span, self.store.row_address(y))

    def _vertical(self, span: TapGroups, target: Expr) -> None:
        """Filter the ring into one output row.

        The sums and the store steps have a loop each. In one loop they would form a dependency
        chain too long for the processor to overlap with the next.
        """
        f, ring, sums = self.f, self.f.scratch("ring"), self.f.scratch("sums")
        overrun = _VECTORS_AT_ONCE * f.vector_bytes
        ring_bytes = self.ring_groups * f["ring_pitch"]

        def advance(address: Expr) -> Expr:
            below = address + f["ring_pitch"]
            return f.where(below < ring + ring_bytes, below, below + (0 - ring_bytes))

        # The sums are planar, so that a vector can be read from any column.
        planes = [sums + c * (f["column_pitch"] + overrun) for c in range(self.channels)]
        first, steps = self._ring(span.first), _VECTORS_AT_ONCE // self.channels
        with f.loop(0, f["column_pitch"], steps * f.vector_bytes) as offset:
            address = first + offset * self.channels
            totals = self.row_weights.dot(span, address, steps * self.channels, advance)
            for total, (step, plane) in zip(totals, product(range(steps), planes), strict=True):
                f.store(plane + offset + step * f.vector_bytes, f.clip(total, 0, 255))
        self.store.write_row(target, lambda x: [f.load(plane + 4 * x, f.words) for plane in planes])

    def vertical_first(self) -> None:
        f, bits, channels = self.f, 32 // self.group, range(self.channels)
        with f.loop(f["band_start"], f["band_end"], f.lanes) as top:
            with f.loop(0, f.lanes) as lane:
                line = f.scratch("filtered") + lane * f["line_pitch"]
                f.store(self.strip_rows + lane * 8, line)
                with f.when(top + lane < f["band_end"]):
                    self._filter_rows(self.row_weights.span(top + lane), line)
            self._horizontal(f.index(0), next_y=None)
            with f.loop(0, f.minimum(f["band_end"] - top, f.lanes)) as lane:
                target = self.store.row_address(top + lane)
                group = self._ring(lane >> self.group_shift)
                shift = f.broadcast((lane & (self.group - 1)) * bits)
                with f.loop(0, f["columns"], f.lanes) as x:
                    block = group + x * (4 * self.channels)
                    words = [f.load(block + c * f.vector_bytes, f.words) for c in channels]
                    self.store.write(target, x, [(word >> shift) & 255 for word in words])

    def _source_row(self, y: Expr, slot: Expr, distance: int) -> Expr:
        f, last = self.f, self.f["height"] - 1
        return self.lines.row(f.minimum(y, last), slot, f.minimum(y + distance, last))

    def _ring(self, group: Expr) -> Expr:
        """Return the address of one group of rows."""
        return self.f.scratch("ring") + group.trunc_rem(self.ring_groups) * self.f["ring_pitch"]

    def _strip(self, group: Expr) -> Expr:
        return self.f.scratch("strip") + group * (self.channels * self.f.vector_bytes)

    def _groups(self, words: Expr) -> list[Expr]:
        """Return words of four bytes as one group each, or as two groups of two int16."""
        if self.group == 4:
            return [self.f.bitcast(words, "i32")]
        return [self.f.widen_pair(words, half) for half in (0, 1)]

    def _horizontal(self, first_group: Expr, next_y: Expr | None) -> None:
        """Filter the strip's rows into the ring, transposing on demand to stay in the cache."""
        f, weights = self.f, self.column_weights
        transposed, fetched = f.variable(f.index(0)), f.variable(f.index(0))
        groups = [self._ring(first_group + i) for i in range(f.lanes // self.group)]
        with f.loop(0, f["columns"], 4) as x:
            with f.when((x & (f.lanes - 1)).equals(0)):
                last = weights.span(f.minimum(x + f.lanes, f["columns"]) - 1)
                needed = (last.first + last.groups) * self.group
                with f.repeat_while(lambda: transposed.value < needed):
                    self._transpose(transposed.value)
                    transposed.value += 8
            if next_y is not None:
                next_byte = (weights.span(x + 3).first + 2) * (self.group * self.lines.pixel_bytes)
                with f.repeat_while(lambda: fetched.value < next_byte + CACHE_LINE):
                    self._prefetch(next_y, fetched.value)
                    fetched.value += CACHE_LINE
            first = weights.cell(x)
            columns = [self._column_sums(first + 4 * column) for column in range(4)]
            for channel, sums in enumerate(zip(*columns, strict=True)):
                self._to_ring(f.saturated_bytes(sums), groups, x, channel)

    def _column_sums(self, cell: Expr) -> list[Expr]:
        weights, step = self.column_weights, self.channels * self.f.vector_bytes
        span = weights.span_at(cell)
        sums = weights.dot(span, self._strip(span.first), self.channels, lambda at: at + step)
        return [self.f.computed_here(total) for total in sums]

    def _prefetch(self, top: Expr, offset: Expr) -> None:
        f = self.f
        with f.when(top < f["height"]):
            address = self.lines.source_row(top) + offset
            for _ in range(f.lanes):
                f.prefetch(address, level=1)
                address = address + f["source_y"]

    def _to_ring(self, packed: Expr, groups: Sequence[Expr], x: Expr, channel: int) -> None:
        f = self.f
        block = (x & -f.lanes) * (4 * self.channels)
        offset = block + (x & (f.lanes - 1)) * 4 + channel * f.vector_bytes
        parts = self._groups(packed)
        for quad in range(f.quads):
            for index, part in enumerate(parts):
                words = f.shuffle([part], range(4 * quad, 4 * quad + 4))
                f.store(groups[quad * len(parts) + index] + offset, words)

    def _transpose(self, x: Expr) -> None:
        """Copy eight columns of the strip's rows to one vector for each group and channel."""
        f = self.f
        rows = [self._load_by_channel(x, range(first, f.lanes, 4)) for first in range(4)]
        for half, vectors in enumerate(zip(*rows, strict=True)):
            for channel, words in enumerate(f.transpose(vectors, "i32")[: self.channels]):
                for index, part in enumerate(self._groups(words)):
                    group = ((x + 4 * half) >> self.group_shift) + index
                    f.store(self._strip(group) + channel * f.vector_bytes, part)

    def _load_by_channel(self, x: Expr, lanes: range) -> list[Expr]:
        """Return two vectors of four columns each: a quad per row, and in it a word per channel."""
        f, step, whole = self.f, self.lines.pixel_bytes, range(self.f.vector_bytes)
        rows = [f.reload(self.strip_rows + 8 * lane, POINTER) + x * step for lane in lanes]
        order = [pixel * step + at for at in self.lines.offsets * 4 for pixel in range(4)][:QUAD]
        if f.isa.name != "avx512":
            halves = [[f.load(row + at, Type("i8", QUAD)) for row in rows] for at in (0, 4 * step)]
            return [f.pick_bytes(f.shuffle(quads, whole), order) for quads in halves]
        loaded = [f.load(row, Type("i8", 2 * QUAD)) for row in rows]
        window = [f.shuffle(loaded[:2], whole), f.shuffle(loaded[2:], whole)]
        indices = [2 * QUAD * row + byte for row in range(4) for byte in order]
        return [f.any_bytes(window, f.byte_mask([p + at for p in indices])) for at in (0, 4 * step)]

    def _filter_rows(self, span: TapGroups, line: Expr) -> None:
        """Run the vertical pass directly on the source's rows, treating all bytes alike."""
        f, weights = self.f, self.row_weights
        length = f["width"] * self.lines.pixel_bytes
        zero = f.constant(0, f.words)
        with f.loop(0, span.groups) as group:
            ys = [(span.first + group) * self.group + index for index in range(self.group)]
            rows = [self._source_row(y, y & (f.lanes - 1), distance=self.group) for y in ys]
            digits = weights.digits_at(span.weights + group * weights.group_bytes)
            with f.loop(0, length, f.vector_bytes) as offset:
                loaded = [f.load(row + offset, f.words) for row in rows]
                spread = loaded if self.group == 4 else [loaded[0], zero, loaded[1], zero]
                totals = []
                for index, values in enumerate(f.transpose(spread, "i8")):
                    cell = f.scratch("sums") + offset * 4 + index * f.vector_bytes
                    previous = f.where(group > 0, f.load(cell, f.words), weights.half)
                    starts = [previous] + [zero] * (len(digits) - 1)
                    parts = map(weights.multiply_add, starts, [values] * len(digits), digits)
                    totals.append(weights.combine(list(parts)))
                    f.store(cell, totals[-1])
                with f.when(group.equals(span.groups - 1)):
                    f.store(line + offset, f.saturated_bytes([t >> weights.bits for t in totals]))


def fixed(f: KernelContext, store: PixelStore) -> None:
    core = FixedPointCore(f, store)
    if f.key.vertical_first:
        core.vertical_first()
    else:
        core.horizontal_first()

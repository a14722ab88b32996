"""The core of Pillow's and torchvision's filters: two fixed-point passes, each rounded to bytes.

Both passes are the same dot product, over vectors whose words each hold a *group* of neighbouring
taps, with the weights broadcast. For the horizontal pass a strip of rows is transposed so that each
lane is one row; that makes every shuffle a constant, at any scale. Packing its results to bytes
leaves neighbouring rows in each word, which is the layout that the vertical pass needs. They are
stored in a ring that holds only the rows in use.
"""

from collections.abc import Sequence
from itertools import product

from samepix.arithmetic.resize.pillow import Windowed
from samepix.arithmetic.resize.taps import Encoding, TapRule
from samepix.kernels.bind.tap_builder import FIRST
from samepix.kernels.cpu.context import CACHE_LINE, KernelContext, KernelKey
from samepix.kernels.cpu.fixed_columns import OPEN_SUMS, EstimatedColumns, GroupedColumns
from samepix.kernels.cpu.fixed_weights import HEADER_VECTORS, TapGroups, WeightFormat, Weights
from samepix.kernels.cpu.load import Lines
from samepix.kernels.cpu.store import PixelStore
from samepix.kernels.lang.expr import POINTER, Expr, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.vectors import QUAD

_VECTORS_AT_ONCE = 6  # at most, share one load of the vertical weights
_MIN_MIXED_TAPS = 20
_MAX_ESTIMATED_TAPS = 512  # with more, too many estimates are in doubt
_FIRST_PREFETCH_BYTES = 1024  # of each row of the first strip, while the weights are packed


def with_horizontal_method(
    key: KernelKey, rule: TapRule, scale: float, taps: int, isa: Isa
) -> KernelKey:
    """Return the key with a faster method, if x86 would multiply long sums by two int16 digits."""
    if not isa.is_x86_vector or isa.sums_quads or key.narrow_weights:
        return key
    # With fewer channels or open sums, each addition would wait for the one before.
    is_wide = rule == Windowed(Encoding.PILLOW, "bicubic") and key.variant.core_channels == 3
    if is_wide and (scale > 1) & (taps <= _MAX_ESTIMATED_TAPS):
        return key._replace(estimates=True)
    return key._replace(mixed_digits=bool(taps >= _MIN_MIXED_TAPS))


def scratch(fields: dict[str, int], key: KernelKey, isa: Isa) -> dict[str, int]:
    down, across = (WeightFormat.of(key, isa, axis) for axis in ("row", "column"))
    channels = key.variant.core_channels

    def weights(axis: str, format: WeightFormat) -> int:
        groups = format.max_groups(fields[f"{axis}_taps"])
        return (HEADER_VECTORS + groups * format.digits) * fields[f"{axis}_pitch"]

    tap_groups = 0 if key.vertical_first else down.max_groups(fields["row_taps"])
    fields["ring_pitch"] = pitch = channels * fields["column_pitch"]
    overrun = _VECTORS_AT_ONCE * 4 * isa.lanes
    strip_vectors = (fields["width"] + 12) // across.group * across.forms * channels
    column_weights = weights("column", across)
    if key.estimates:
        strip_vectors = fields["width"] + 8
        column_weights = fields["width"] * 4 * OPEN_SUMS + 2 * (fields["columns"] + 2 * OPEN_SUMS)
    return {
        "lines": isa.lanes * fields["line_pitch"],
        "filtered": isa.lanes * fields["line_pitch"] if key.vertical_first else 0,
        "sums": 4 * fields["line_pitch"] if key.vertical_first else pitch + 4 * overrun,
        "strip": strip_vectors * 4 * isa.lanes,
        "ring": (tap_groups + isa.lanes // down.group) * pitch + overrun,
        "row_weights": weights("row", down),
        "column_weights": column_weights,
    }


class FixedPointCore:
    def __init__(self, f: KernelContext, store: PixelStore) -> None:
        self.f, self.store = f, store
        self.group = WeightFormat.of(f.key, f.isa, "row").group
        self.group_shift = self.group // 2
        self.channels = f.variant.core_channels
        self.lines = Lines(f, slots=f.lanes)
        if f.key.direct:
            top = f.load_index(f.tap_cell("row", FIRST, f["band_start"])) & -self.group
            length = f.minimum(f["width"] * self.lines.pixel_bytes, _FIRST_PREFETCH_BYTES)
            with f.loop(0, length, CACHE_LINE) as offset:
                self._prefetch(top, offset)
        method = EstimatedColumns if f.key.estimates else GroupedColumns
        self.across = method(f, self.lines.pixel_bytes, self.lines.offsets)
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
        at_once = min(_VECTORS_AT_ONCE, self.row_weights.max_vectors)
        first, steps = self._ring(span.first), at_once // self.channels
        with f.loop(0, f["column_pitch"], steps * f.vector_bytes) as offset:
            address = first + offset * self.channels
            if f.key.mirrored:  # the hardware prefetcher does not follow rows that run backwards
                self.store.prefetch(target + f["target_y"], offset >> 2)
            totals = self.row_weights.dot(span, address, steps * self.channels, advance)
            for total, (step, plane) in zip(totals, product(range(steps), planes), strict=True):
                f.store(plane + offset + step * f.vector_bytes, f.clip(total, 0, 255))
        self.store.write_row(
            target, lambda x: [f.load(plane + 4 * x, f.words) for plane in planes], any_column=True
        )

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
                    values = [(self.row_weights.toggled(word) >> shift) & 255 for word in words]
                    self.store.write(target, x, values)

    def _source_row(self, y: Expr, slot: Expr, distance: int) -> Expr:
        f, last = self.f, self.f["height"] - 1
        return self.lines.row(f.minimum(y, last), slot, f.minimum(y + distance, last))

    def _ring(self, group: Expr) -> Expr:
        """Return the address of one group of rows."""
        return self.f.scratch("ring") + group.trunc_rem(self.ring_groups) * self.f["ring_pitch"]

    def _horizontal(self, first_group: Expr, next_y: Expr | None) -> None:
        """Filter the strip's rows into the ring, transposing on demand to stay in the cache."""
        f, across = self.f, self.across
        transposed, fetched = f.variable(f.index(0)), f.variable(f.index(0))
        groups = [self._ring(first_group + i) for i in range(f.lanes // self.group)]
        across.begin_strip()
        with f.loop(0, f["columns"], 4) as x:
            with f.when((x & (f.lanes - 1)).equals(0)):
                needed = across.end(f.minimum(x + f.lanes, f["columns"]) - 1)
                with f.repeat_while(lambda: transposed.value < needed):
                    self._transpose(transposed.value)
                    transposed.value += 8
            if next_y is not None:
                next_byte = across.end(x + 3) * self.lines.pixel_bytes
                with f.repeat_while(lambda: fetched.value < next_byte + CACHE_LINE):
                    self._prefetch(next_y, fetched.value)
                    fetched.value += CACHE_LINE
            for channel, levels in enumerate(across.levels(x)):
                self._to_ring(levels, groups, x, channel)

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
        parts = self.row_weights.operands(f.bitcast(packed, "i32"))
        for quad in range(f.quads):
            for index, part in enumerate(parts):
                words = f.shuffle([part], range(4 * quad, 4 * quad + 4))
                f.store(groups[quad * len(parts) + index] + offset, words)

    def _transpose(self, x: Expr) -> None:
        """Copy eight columns of the strip's rows, so that each lane is one row."""
        f = self.f
        rows = [self._load_words(x, range(first, f.lanes, 4)) for first in range(4)]
        for half, vectors in enumerate(zip(*rows, strict=True)):
            self.across.keep(x, 4 * half, f.transpose(vectors, "i32"))

    def _load_words(self, x: Expr, lanes: range) -> list[Expr]:
        """Return two vectors of four columns each: a quad per row, in the strip's order."""
        f, step, whole = self.f, self.lines.pixel_bytes, range(self.f.vector_bytes)
        rows = [f.reload(self.strip_rows + 8 * lane, POINTER) + x * step for lane in lanes]
        order = self.across.order
        if not f.isa.permutes_bytes:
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
                loaded = [weights.toggled(f.load(row + offset, f.words)) for row in rows]
                spread = loaded if self.group == 4 else [loaded[0], zero, loaded[1], zero]
                totals = []
                for index, values in enumerate(f.transpose(spread, "i8")):
                    cell = f.scratch("sums") + offset * 4 + index * f.vector_bytes
                    previous = f.where(group > 0, f.load(cell, f.words), weights.initial(span))
                    starts = [previous] + [zero] * (len(digits) - 1)
                    parts = map(weights.multiply_add, starts, [values] * len(digits), digits)
                    totals.append(weights.combine(list(parts)))
                    f.store(cell, totals[-1])
                with f.when(group.equals(span.groups - 1)):
                    f.store(line + offset, f.saturated_bytes([*map(weights.levels, totals)]))


def fixed(f: KernelContext, store: PixelStore) -> None:
    core = FixedPointCore(f, store)
    if f.key.vertical_first:
        core.vertical_first()
    else:
        core.horizontal_first()

"""The general resize core: a horizontal pass into a small ring of rows, then a vertical pass.

It is used for OpenCV's cubic and area, and every resize of values wider than a byte.
"""

from collections.abc import Callable, Iterator, Sequence

from samepix.arithmetic.resize.taps import Fusion, Sums
from samepix.core.dtypes import INTEGER_RANGE
from samepix.core.symbolic import maximum, minimum
from samepix.kernels import pixel
from samepix.kernels.bind.tap_builder import FIRST, LENGTH, WEIGHTS
from samepix.kernels.cpu import wide_rows
from samepix.kernels.cpu.context import KernelContext, KernelKey
from samepix.kernels.cpu.load import Lines
from samepix.kernels.cpu.pairs import VECTORS_PER_BLOCK, Pairs
from samepix.kernels.cpu.store import PixelStore
from samepix.kernels.lang.expr import I32, I64, Expr, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.multiply_add import MultiplyAdd, add_step
from samepix.kernels.pixel import Channels

# Enough for the rows that neighbouring outputs share, except for large reductions.
_RING_ROWS = 32
_QUAD_TAPS = 4

RowFilter = Callable[[Expr, Expr, Expr], None]  # of a source row, the next one, and the target


def few_taps(fields: dict[str, int]) -> int:
    taps = maximum(fields["row_taps"], fields["column_taps"])
    return next((count for count in (2, _QUAD_TAPS) if taps <= count), 0)


def scratch(fields: dict[str, int], key: KernelKey, isa: Isa) -> dict[str, int]:
    channels, pitch = key.variant.core_channels, fields["column_pitch"]
    ring_rows = minimum(1 << (fields["row_taps"] - 1).bit_length(), _RING_ROWS)
    fields["ring_mask"], fields["ring_pitch"] = ring_rows - 1, channels * pitch
    if key.core == "gathered":
        fields["line_pitch"] = wide_rows.line_pitch(fields, key, isa)
    return {
        "lines": (1 if key.core == "paired" else channels) * fields["line_pitch"],
        "strip": VECTORS_PER_BLOCK * pitch,
        "column_weights": (fields["column_taps"] // 2 + 2) * pitch if key.core == "paired" else 0,
        "ring": ring_rows * channels * pitch,
        "sums": channels * pitch,
    }


def _sum_type(f: KernelContext) -> Type:
    sums = f.variant.sums
    picks_floats = sums is Sums.PICK and "float" in f.variant.loaded_dtype
    return f.words.of("f32" if sums is Sums.FLOAT or picks_floats else "i32")


def _ring_type(f: KernelContext) -> Type:
    """Return the type of filtered rows. Cubic's integers are exact in the floats that it blends."""
    return f.words.of("f32") if f.variant.sums is Sums.CUBIC else _sum_type(f)


def _channel_addresses(f: KernelContext, row: Expr, x: Expr) -> list[Expr]:
    """Return the address of each channel's vector from column ``x`` on, in a row of sums."""
    channels = f.variant.core_channels
    return [row + x * (4 * channels) + channel * f.vector_bytes for channel in range(channels)]


def _column_weights(f: KernelContext, tap: Expr, x: Expr) -> Expr:
    """Return one tap's weights, which are zero past the table's last tap."""
    if f.key.few_taps:  # then the row of sums holds zeros
        row = f.tap_cell("column", tap + WEIGHTS, f.index(0))
        return f.load(f.where(tap < f["column_taps"], row, f.scratch("sums")) + x * 4, _sum_type(f))
    inside = f.minimum(tap, f["column_taps"] - 1)
    weights = f.load(f.tap_cell("column", inside + WEIGHTS, x), f.words)
    return f.bitcast(f.where(tap < f["column_taps"], weights, 0), _sum_type(f).element)


def _column_lengths(f: KernelContext, x: Expr) -> Expr:
    return f.load(f.tap_cell("column", LENGTH, x), f.words)


def _adder(f: KernelContext, weights: Expr, fused: Expr) -> Callable[[Expr, Expr], Expr]:
    """Return a function that adds one tap's weighted values to a vector of sums.

    Neighbouring outputs have different numbers of taps, so ``fused`` says which lanes fuse it.
    """
    if f.variant.fusion is Fusion.NONE:
        return lambda total, values: total + values * weights
    if f.variant.fusion is Fusion.ALL:
        return lambda total, values: f.fma(values, weights, total)

    def add_emulated(total: Expr, values: Expr) -> Expr:
        result = f.variable(total + values * weights)
        with f.when(f.any_lane(fused)):
            result.value = f.where(fused, f.fma(values, weights, total), result.value)
        return result.value

    if f.isa.emulates_fma:
        return add_emulated
    # A factor of 1 rounds nothing, so two operations cover fused and unfused lanes.
    rounded, unrounded = f.where(fused, 1.0, weights), f.where(fused, weights, 1.0)
    return lambda total, values: f.fma(values * rounded, unrounded, total)


def _add_tap(
    f: KernelContext,
    totals: Channels,
    values: Channels,
    weights: Expr,
    steps: tuple[Expr, ...],
    masked: bool = True,
) -> list[Expr]:
    """Add one tap to the sums that have it. ``steps`` is the step, its tap and their lengths.

    The other sums get a zero. Unless the tap is ``masked``, its products must be such zeros.
    """
    step, tap, lengths = map(f.broadcast, steps)
    used = tap < lengths
    if masked and "float" in f.variant.loaded_dtype:  # a value may be infinite
        values = [f.where(used, value, 0) for value in values]
        if f.variant.fusion is not Fusion.NONE:  # a sum may be -0.0
            weights = f.where(used, weights, -0.0)
    add = _adder(f, weights, used & (step >= f.variant.fusion.first_fused(lengths)))
    return [add(a, b) for a, b in zip(totals, values, strict=True)]


def _unrolled_sums(
    f: KernelContext,
    values: Sequence[Channels],
    weights: Sequence[Expr],
    lengths: Expr,
    is_horizontal: bool,
) -> list[Expr]:
    """Return each channel's sum of a few taps."""
    # Adding to -0.0 takes no instruction. The vertical pass or rounding erases the sign of a zero.
    is_rounded = any(step.dtype in INTEGER_RANGE for step in f.variant.store_steps[:1])
    start = -0.0 if is_horizontal or is_rounded else f.variant.fusion.start
    order = [*range(len(values))]
    if f.variant.fusion is Fusion.ALL:
        order[:2] = 1, 0
    totals = [f.constant(start, _sum_type(f))] * f.variant.core_channels
    for step, tap in enumerate(order):
        steps = f.index(step), f.index(tap), lengths
        totals = _add_tap(f, totals, values[tap], weights[tap], steps, is_horizontal and tap > 0)
    return totals


def _pairs_of_taps(f: KernelContext, start: int) -> Iterator[Expr]:
    """Emit a loop over every other horizontal tap, which is unrolled if there are few."""
    if f.key.few_taps:
        yield from map(f.index, range(start, f.key.few_taps, 2))
    else:
        with f.loop(start, f["column_taps"], 2) as tap:
            yield tap


def _paired_pass(f: KernelContext) -> RowFilter:
    """Return the horizontal pass for bytes, two taps at a time. No tap may need clamping."""
    lines = Lines(f, slots=1)
    pairs = Pairs(f, lines)
    type, fusion = _sum_type(f), f.variant.fusion

    def read(row: Expr, x: Expr, tap: Expr) -> tuple[list[Expr], list[Expr]]:
        """Return each channel's pair of bytes from this tap on, and the two weights."""
        weights = [_column_weights(f, tap + side, x) for side in (0, 1)]
        return pairs.read(row + tap * lines.pixel_bytes, x), weights

    def packed_weights(x: Expr, tap: Expr) -> Expr:
        return f.scratch("column_weights") + ((tap >> 1) * f["column_pitch"] + x * 4)

    if not type.is_float:
        with f.loop(0, f["columns"], f.lanes) as x:
            for tap in _pairs_of_taps(f, 0):
                left, right = (_column_weights(f, tap + side, x) for side in (0, 1))
                f.store(packed_weights(x, tap), (left & 0xFFFF) | (right << 16))

    def integer_sums(row: Expr, x: Expr) -> list[Expr]:
        totals = [f.variable(f.constant(0, type)) for _ in lines.offsets]
        for tap in _pairs_of_taps(f, 0):
            channels = pairs.read(row + tap * lines.pixel_bytes, x)
            for total, pair in zip(totals, channels, strict=True):
                total.value += f.pair_sums(pair, f.load(packed_weights(x, tap), f.words))
        return [total.value for total in totals]

    def value(pair: Expr, side: int) -> Expr:
        return f.float32(pair >> 16 if side else pair & 255)

    def float_sums(row: Expr, x: Expr) -> list[Expr]:
        first_fused = fusion.first_fused(_column_lengths(f, x))
        channels, weights = read(row, x, f.index(0))
        first, second = (1, 0) if fusion is Fusion.ALL else (0, 1)
        add = _adder(f, weights[second], first_fused <= 1)
        totals = [
            f.variable(add(value(pair, first) * weights[first], value(pair, second)))
            for pair in channels
        ]
        for tap in _pairs_of_taps(f, 2):
            channels, weights = read(row, x, tap)
            for side in (0, 1):
                add = _adder(f, weights[side], first_fused <= f.broadcast(tap + side))
                for total, pair in zip(totals, channels, strict=True):
                    total.value = add(total.value, value(pair, side))
        return [total.value for total in totals]

    sums = float_sums if type.is_float else integer_sums

    def filter_row(y: Expr, next_y: Expr, target: Expr) -> None:
        row = lines.row(y, 0, next_y)
        with f.loop(0, f["columns"], f.lanes) as x:
            if f.key.direct:
                pairs.prefetch(lines.source_row(next_y), x)
            for address, total in zip(_channel_addresses(f, target, x), sums(row, x), strict=True):
                f.store(address, f.convert(total, _ring_type(f).element))

    return filter_row


class _GatheredPass:
    """The horizontal pass for any dtype. It reads four taps at a time from a `WideRows`."""

    def __init__(self, f: KernelContext) -> None:
        self.f, self.rows, self.type = f, wide_rows.WideRows(f), _sum_type(f)

    def _read(self, rows: Sequence[Expr], x: Expr, tap: Expr) -> list[Channels]:
        taps = self.rows.taps(rows, x, tap, self.f.key.few_taps or _QUAD_TAPS)
        return [[self.f.convert(value, self.type.element) for value in tap] for tap in taps]

    def __call__(self, y: Expr, next_y: Expr, target: Expr) -> None:
        f, rows = self.f, self.rows.addresses(y, next_y)
        prefetch_up_to = self.rows.prefetcher(next_y)
        with f.loop(0, f["columns"], f.lanes) as x:
            prefetch_up_to(x)
            values, lengths = self._read(rows, x, f.index(0)), _column_lengths(f, x)
            sums = values[0]
            if f.variant.sums is not Sums.PICK:
                weights = [_column_weights(f, f.index(tap), x) for tap in range(len(values))]
                sums = _unrolled_sums(f, values, weights, lengths, is_horizontal=True)
            totals = [f.variable(total) for total in sums]
            if not f.key.few_taps:
                with f.loop(_QUAD_TAPS, f["column_taps"], _QUAD_TAPS) as first:
                    sums = [total.value for total in totals]
                    for index, channels in enumerate(self._read(rows, x, first)):
                        tap, steps = first + index, (first + index, first + index, lengths)
                        sums = _add_tap(f, sums, channels, _column_weights(f, tap, x), steps)
                    for total, value in zip(totals, sums, strict=True):
                        total.value = value
            for address, total in zip(_channel_addresses(f, target, x), totals, strict=True):
                f.store(address, f.convert(total.value, _ring_type(f).element))


class SeparableCore:
    def __init__(self, f: KernelContext, store: PixelStore) -> None:
        self.f, self.store, self.type = f, store, _sum_type(f)
        self.tags = f.stack(8 * _RING_ROWS)
        f.store(self.tags, f.constant(-1, Type("i64", _RING_ROWS)))
        if f.key.few_taps:
            with f.loop(0, f["ring_pitch"], f.vector_bytes) as offset:
                f.store(f.scratch("sums") + offset, f.constant(-0.0, self.type))
        self.filter_row = _paired_pass(f) if f.key.core == "paired" else _GatheredPass(f)

    def run(self) -> None:
        f = self.f
        with f.loop(f["band_start"], f["band_end"]) as y:
            length = f.load_index(f.tap_cell("row", LENGTH, y))
            with f.loop(0, length) as step:
                tap = f.variant.fusion.tap(f, step, length)
                row = self._source_row(y, tap)
                tag = self.tags + (row & f["ring_mask"]) * 8
                with f.when(f.load(tag, I64).differs(row)):
                    later = self._source_row(f.minimum(y + 1, f["rows"] - 1), tap)
                    self.filter_row(row, f.maximum(later, row + 1), self._ring(y, tap))
                    f.store(tag, row)
                if f.variant.sums in (Sums.FLOAT, Sums.INTEGER) and not f.key.few_taps:
                    self._accumulate(y, tap, step, length)
            target = self.store.row_address(y)
            self.store.write_row(target, self._row_reader(y))

    def _source_row(self, y: Expr, tap: Expr | int) -> Expr:
        f = self.f
        return f.clip(f.load_index(f.tap_cell("row", FIRST, y)) + tap, 0, f["height"] - 1)

    def _ring(self, y: Expr, tap: Expr | int) -> Expr:
        f = self.f
        return f.scratch("ring") + (self._source_row(y, tap) & f["ring_mask"]) * f["ring_pitch"]

    def _weight(self, y: Expr, tap: Expr | int) -> Expr:
        f = self.f
        inside = f.minimum(tap, f["row_taps"] - 1)
        word = f.load(f.tap_cell("row", inside + WEIGHTS, y), I32)
        return f.broadcast(f.bitcast(word, self.type.element))

    def _vectors(self, row: Expr, x: Expr) -> list[Expr]:
        f = self.f
        return [f.load(address, _ring_type(f)) for address in _channel_addresses(f, row, x)]

    def _accumulate(self, y: Expr, tap: Expr, step: Expr, length: Expr) -> None:
        f, fusion = self.f, self.f.variant.fusion
        row, weight = self._ring(y, tap), self._weight(y, tap)

        def add_row(multiply_add: MultiplyAdd) -> None:
            with f.loop(0, f["ring_pitch"], f.vector_bytes) as offset:
                cell = f.scratch("sums") + offset
                previous = f.where(step > 0, f.load(cell, self.type), fusion.start)
                f.store(cell, multiply_add(f.load(row + offset, self.type), weight, previous))

        add_step(f, fusion, step, length, add_row)

    def _row_reader(self, y: Expr) -> Callable[[Expr], Channels]:
        f = self.f
        is_cubic = f.variant.sums is Sums.CUBIC
        if f.variant.sums is Sums.PICK or not (is_cubic or f.key.few_taps):
            row = self._ring(y, 0) if f.variant.sums is Sums.PICK else f.scratch("sums")
            return lambda x: self._vectors(row, x)
        taps = range(4 if is_cubic else f.key.few_taps)
        rows, weights = ([each(y, tap) for tap in taps] for each in (self._ring, self._weight))
        if not is_cubic:
            length = f.load(f.tap_cell("row", LENGTH, y), I32)
            # A tap that the output lacks adds a row of -0.0, which changes no sum.
            rows = [f.where(length > i, row, f.scratch("sums")) for i, row in enumerate(rows)]
            weights = [f.where(length > i, weight, 1) for i, weight in enumerate(weights)]
            return lambda x: _unrolled_sums(
                f, [self._vectors(row, x) for row in rows], weights, length, is_horizontal=False
            )

        def blend(x: Expr) -> Channels:
            channels = [*zip(*[self._vectors(row, x) for row in rows], strict=True)]
            blends = [f.variable(pixel.cubic_in_floats(f, sums, weights)) for sums in channels]
            with f.when((x + f.lanes) * f["tail_step"] > f["tail_start"], rarely=True):
                element = (f.lane_indices() + f.broadcast(x)) * f.broadcast(f["tail_step"])
                for index, sums in enumerate(channels):
                    in_tail = element + index >= f.broadcast(f["tail_start"])
                    integers = [f.convert(total, "i32") for total in sums]
                    blends[index].value = pixel.cubic_blend(f, integers, weights, in_tail)
            return [f.clip(blend.value, 0, 255) for blend in blends]

        return blend


def separable(f: KernelContext, store: PixelStore) -> None:
    SeparableCore(f, store).run()

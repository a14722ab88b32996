"""The two methods of the fixed-point core's horizontal pass. In both, each lane is one row.

A method says how the transposed strip is laid out, and computes four output columns from it.
"""

from collections.abc import Sequence
from functools import partial, reduce

from samepix.arithmetic.resize.taps import PILLOW_BITS
from samepix.kernels.bind.tap_builder import FIRST, LENGTH, WEIGHTS
from samepix.kernels.cpu.context import KernelContext
from samepix.kernels.cpu.fixed_weights import MixedWeights, Weights
from samepix.kernels.lang.expr import F32, I32, Expr, Type
from samepix.kernels.lang.vectors import QUAD

OPEN_SUMS = 4  # the most outputs in which a column has a weight, when bicubic reduces
_FRACTION_BITS = 16  # of an estimate
_DROPPED_BITS = PILLOW_BITS - _FRACTION_BITS
_CENTRE = 128  # an estimate is less than its level by this
_INITIAL = (1 << PILLOW_BITS - 1) - (_CENTRE << PILLOW_BITS)  # rounds and centres an integer sum


class GroupedColumns:
    """Sums each output's groups of taps in integers. A word of the strip is a channel's group."""

    def __init__(self, f: KernelContext, pixel_bytes: int, offsets: Sequence[int]) -> None:
        self.f, self.channels = f, f.variant.core_channels
        across = MixedWeights if f.key.mixed_digits else Weights
        self.weights = across(f, "column", f.index(0), f["columns"])
        self.step = self.channels * self.weights.format.forms * f.vector_bytes
        # The bytes of four pixels, as the four words that `keep` takes.
        self.order = [x * pixel_bytes + at for at in [*offsets] * 4 for x in range(4)][:QUAD]

    def _strip(self, group: Expr) -> Expr:
        return self.f.scratch("strip") + group * self.step

    def keep(self, x: Expr, distance: int, words: Sequence[Expr]) -> None:
        """Store four source columns, which start at this distance from ``x``."""
        f, weights, forms = self.f, self.weights, self.weights.format.forms
        first = self._strip(x >> weights.group_shift)
        for channel in range(self.channels):
            for index, part in enumerate(weights.operands(words[channel])):
                group, form = divmod(index, forms)
                group += distance >> weights.group_shift
                place = group * self.step + (channel * forms + form) * f.vector_bytes
                f.store(first + place, part)

    def end(self, x: Expr) -> Expr:
        """Return the source column after the last one that this output reads."""
        span = self.weights.span(x)
        return (span.first + span.groups) * self.weights.format.group

    def begin_strip(self) -> None:
        pass

    def levels(self, x: Expr) -> list[Expr]:
        """Return each channel's outputs from ``x`` on, in the order of `saturated_bytes`."""
        first = self.weights.cell(x)
        columns = [self._sums(first + 4 * column) for column in range(4)]
        return [self.f.saturated_bytes(sums) for sums in zip(*columns, strict=True)]

    def _sums(self, cell: Expr) -> list[Expr]:
        span = self.weights.span_at(cell)
        first = self._strip(span.first)
        sums = self.weights.dot(span, first, self.channels, lambda at: at + self.step)
        return [self.f.computed_here(total) for total in sums]


class EstimatedColumns:
    """Estimates the sums of Pillow's bicubic reduction in float32. A word of the strip is a pixel.

    Each source column is converted once, and added to the four sums that are open: output ``x``
    has sum ``x % 4``. A tap takes one instruction, half as many as with two int16 digits.

    Weights and values are exact in float32. A partial sum is less than 2**24 in size, since it is
    centred and the negative weights add up to less than a half. So each tap, and the conversion,
    adds an error of at most half of its last bit. The few estimates that are that near the next
    level are replaced by the integer sum, so the result is always exact.
    """

    def __init__(self, f: KernelContext, pixel_bytes: int, offsets: Sequence[int]) -> None:
        self.f, self.channels = f, range(f.variant.core_channels)
        red, green, blue = offsets  # the outer bytes of a word are the quickest to extract
        self.order = [x * pixel_bytes + at for x in range(4) for at in (red, green, green, blue)]
        self.column = f.variable(f.index(0))  # the next one to add
        self.estimates = f.stack(OPEN_SUMS * len(offsets) * f.vector_bytes)
        self.sums = [
            [f.uninitialized(f.words.of("f32")) for _ in self.channels] for _ in range(OPEN_SUMS)
        ]
        self._list_weights()

    def _weights(self, column: Expr) -> Expr:
        return self.f.scratch("column_weights") + column * (OPEN_SUMS * F32.nbytes)

    def _bounds(self, x: Expr) -> Expr:
        """Return the address of four outputs' initial sum, and then their least safe fraction."""
        return self._weights(self.f["width"]) + 2 * x

    def _strip(self, column: Expr) -> Expr:
        return self.f.scratch("strip") + column * self.f.vector_bytes

    def _cell(self, row: Expr | int, x: Expr) -> Expr:
        return self.f.load_index(self.f.tap_cell("column", row, x))

    def _list_weights(self) -> None:
        """Write each source column's weight in each open sum.

        Rounding may let two outputs of one sum share a column, whose weight is then zero in both.
        """
        f = self.f
        with f.loop(0, f["width"]) as column:
            f.store(self._weights(column), f.constant(0, Type("f32", OPEN_SUMS)))
        with f.loop(0, f["columns"], OPEN_SUMS) as x:
            used_bits = f.variable(f.constant(0, I32))
            with f.loop(x, x + OPEN_SUMS) as output:
                first = self._weights(self._cell(FIRST, output)) + (output - x) * F32.nbytes
                with f.loop(0, self._cell(LENGTH, output)) as tap:
                    weight = f.load(f.tap_cell("column", tap + WEIGHTS, output), I32)
                    scaled = f.float32(weight) * 2.0**-_DROPPED_BITS
                    f.store(first + tap * (OPEN_SUMS * F32.nbytes), scaled)
                    used_bits.value |= weight
            # Whole weights, as in a reduction by two, give exact sums, and many of them are ties.
            are_whole = (used_bits.value & ((1 << _DROPPED_BITS) - 1)).equals(0)
            error = f.int32(f.where(are_whole, 0, (f["column_taps"] >> 1) + 1))
            # Starting with the error makes no estimate too low.
            f.store(self._bounds(x), f.float32(error + (_INITIAL >> _DROPPED_BITS)))
            f.store(self._bounds(x) + F32.nbytes, 2 * error)

    def keep(self, x: Expr, distance: int, words: Sequence[Expr]) -> None:
        for index, pixels in enumerate(words, distance):
            self.f.store(self._strip(x) + index * self.f.vector_bytes, pixels)

    def end(self, x: Expr) -> Expr:
        return self._cell(FIRST, x) + self._cell(LENGTH, x)

    def begin_strip(self) -> None:
        self.column.value = 0
        for slot in range(OPEN_SUMS):
            self._open(self.f.index(0), slot)

    def _open(self, x: Expr, slot: int) -> None:
        initial = self.f.broadcast(self.f.reload(self._bounds(x), F32))
        for total in self.sums[slot]:
            total.value = initial

    def _values(self, column: Expr) -> list[Expr]:
        words = self.f.load(self._strip(column), self.f.words)
        return [words & 255, self.f.widen_byte(words, 1), (words >> 24) & 255]

    def _estimate(self, slot: Expr | int, channel: int) -> Expr:
        return self.estimates + (slot * len(self.channels) + channel) * self.f.vector_bytes

    def levels(self, x: Expr) -> list[Expr]:
        f, slots = self.f, range(OPEN_SUMS)
        for slot in slots:
            self._add_columns(self.end(x + slot))
            for channel, total in enumerate(self.sums[slot]):
                f.store(self._estimate(slot, channel), f.nearest_integer(total.value))
            self._open(x + OPEN_SUMS, slot)
        with f.when(self._is_doubtful(x, slots), rarely=True), f.loop(0, OPEN_SUMS) as doubted:
            with f.when(self._is_doubtful(x, [doubted])):
                self._sum_exactly(x, doubted)

        def packed(channel: int) -> Expr:
            parts = [f.reload(self._estimate(i, channel), f.words) >> _FRACTION_BITS for i in slots]
            return f.narrow(f.narrow(*parts[:2]), f.narrow(*parts[2:])) ^ -_CENTRE

        return [*map(packed, self.channels)]

    def _add_columns(self, end: Expr) -> None:
        f = self.f
        with f.repeat_while(lambda: self.column.value < end):
            column = self.column.value
            values = [f.float32(value) for value in self._values(column)]
            for slot, sums in enumerate(self.sums):
                weight = f.broadcast(f.reload(self._weights(column) + slot * F32.nbytes, F32))
                for total, value in zip(sums, values, strict=True):
                    total.value = f.fma(value, weight, total.value)
            self.column.value = column + 1

    def _is_doubtful(self, x: Expr, slots: Sequence[Expr | int]) -> Expr:
        f, halves = self.f, Type("i16", 2 * self.f.lanes)
        estimates = [f.reload(self._estimate(i, c), halves) for i in slots for c in self.channels]
        fractions = f.bitcast(reduce(partial(f.generic, "umin"), estimates), "i32") & 0xFFFF
        return f.any_lane(fractions < f.load(self._bounds(x) + F32.nbytes, I32))

    def _sum_exactly(self, x: Expr, slot: Expr) -> None:
        f, output = self.f, x + slot
        totals = [f.variable(f.constant(_INITIAL, f.words)) for _ in self.channels]
        first = self._cell(FIRST, output)
        with f.loop(0, self._cell(LENGTH, output)) as tap:
            weight = f.load(f.tap_cell("column", tap + WEIGHTS, output), I32)
            for total, value in zip(totals, self._values(first + tap), strict=True):
                total.value += value * weight
        for channel, total in enumerate(totals):
            f.store(self._estimate(slot, channel), total.value >> _DROPPED_BITS)

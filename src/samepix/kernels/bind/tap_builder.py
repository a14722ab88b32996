"""The generator of the function that builds a tap table, with one output in each vector lane.

The function is ``void entry(ptr table, ptr arguments)``. The arguments are the int64 words
``nbytes, n, size, start, outputs, max_taps, pitch``. The table has ``nbytes = 4 * (WEIGHTS +
max_taps) * pitch`` bytes, and `scratch_bytes` of scratch follow it. Neither needs to be zeroed.
Weight rows past the longest length are left undefined.

At `SUMMARY_OFFSET` bytes before the table, the function writes five int64 words: the start and the
length of the source pixels that the table uses, the longest length of a column, the fractional bits
of the weights, and whether any tap lies outside the source.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from samepix.arithmetic.resize.taps import OPENCV_BITS, PILLOW_BITS, Encoding, TapRule
from samepix.kernels.lang import jit
from samepix.kernels.lang.expr import F64, I32, I64, POINTER, Expr, Operand
from samepix.kernels.lang.isa import chosen_isa
from samepix.kernels.lang.llvm import Module
from samepix.kernels.lang.vectors import VectorFunction

# The rows of a table. A column is one output index; the weights follow from row WEIGHTS on.
FIRST, LENGTH, WEIGHTS = 0, 1, 2
# Columns are padded to whole vectors. Padding repeats the last first index, and has no taps.
COLUMN_MULTIPLE = 16
SUMMARY_OFFSET = 64

# Until their sum is known, this many weights are kept on the stack, and the rest in scratch.
_STACK_TAPS = 32
_TAP_BYTES = F64.nbytes * COLUMN_MULTIPLE
# TORCH starts with its maximum number of bits, and reduces it as larger weights appear.
_BITS = {Encoding.PILLOW: PILLOW_BITS, Encoding.TORCH: PILLOW_BITS, Encoding.OPENCV: OPENCV_BITS}


def scratch_bytes(max_taps: int) -> int:
    """Return how many bytes of scratch must follow a table with at most this many taps."""
    return max_taps // _STACK_TAPS * (_STACK_TAPS * _TAP_BYTES)


def generate(module: Module, rule: TapRule, merge: bool) -> None:
    """Write the builder. ``merge`` adds up the encoded weights of taps that clamp to one pixel."""
    _TableBuilder(module, rule, merge).build()


class _Columns(NamedTuple):
    """The taps of a vector of consecutive outputs."""

    first: Expr
    length: Expr
    rows: Expr | int  # no lane has more taps; an int if the rule fixes the length
    weight: Callable[[Expr | int], Expr]  # emits the code for one tap of every lane


class _TableBuilder(VectorFunction):
    """Compiles a `TapRule`, serving as its `TapMath`. No sum crosses lanes or is reordered."""

    def __init__(self, module: Module, rule: TapRule, merge: bool) -> None:
        super().__init__(module, jit.ENTRY, [POINTER, POINTER], chosen_isa())
        self.rule, self.merge = rule, merge
        self.doubles = self.words.of("f64")
        self.table, arguments = self.arguments
        words = [self.load(arguments + I64.nbytes * index, I64) for index in range(7)]
        self.nbytes, self.n, self.size = words[:3]
        self.start, self.outputs, self.max_taps, self.pitch = words[3:]
        self.bits = self.variable(self.index(_BITS.get(rule.encoding, 0)))
        # Over the columns so far: the first index, each lane's highest end, and the longest length.
        self.low = self.variable(self.index(0))
        self.ends = self.variable(self.constant(0, self.words))
        self.longest = self.variable(self.index(0))
        # The current vector starts at `output`. Lanes from `count` on repeat the previous lane.
        self.output = self.count = self.index(0)
        self.summed_to = self.variable(self.index(0))  # the output that `running_sum` has reached

    def build(self) -> None:
        stop = self.start + self.outputs
        # TORCH's bits depend on the outputs outside the table too.
        whole_axis = self.rule.encoding is Encoding.TORCH
        cursor = self.variable(self.index(0) if whole_axis else self.start)
        with self.repeat_while(lambda: cursor.value < (self.size if whole_axis else stop)):
            self.output = cursor.value
            before, after = self.output < self.start, self.output >= stop
            boundary = self.where(before, self.start, self.where(after, self.size, stop))
            self.count = self.minimum(boundary - self.output, self.lanes)
            cursor.value = self.output + self.count

            columns, divisor = self._evaluated(), self.constant(1, self.doubles)
            if self.rule.folded:
                columns = self._folded(columns)
            if self.rule.normalized:
                columns, divisor = self._summed(columns)
            if whole_axis:
                largest = self._largest(columns) / divisor
                # The largest weights lie at the edges, so columns seldom need to be rewritten.
                with self.repeat_while(lambda: self._overflows_int16(largest)):
                    self.bits.value -= 1
                    cursor.value = self.where(self.output > self.start, self.start, cursor.value)
            with self.when((self.output >= self.start) & (self.output < stop)):
                columns = self._encoded(columns, divisor)
                self._write(self._folded(columns) if self.merge else columns)
        self._write_padding()
        self._write_summary()
        self.finish()

    # The functions of `TapMath` that work lane by lane

    def running_sum(self, start: Expr, step: Expr, /) -> Expr:
        total = self.uninitialized(F64)
        total.value = self.where(self.summed_to.value > 0, total.value, start)
        with self.loop(self.summed_to.value, self.output):
            total.value += step
        sums = [total.value]
        for lane in range(1, self.lanes):
            sums.append(sums[-1] + self.where(lane < self.count, step, 0.0))
        total.value, self.summed_to.value = sums[-1], self.output + self.count - 1
        return self.from_lanes(sums)

    def sin(self, x: Expr, /) -> Expr:
        return self._call_library(super().sin, x)

    def cos(self, x: Expr, /) -> Expr:
        return self._call_library(super().cos, x)

    def _call_library(self, function: Callable[[Expr], Expr], x: Expr) -> Expr:
        """Apply a scalar function. It is slow, so the lanes from `count` on are left out."""
        values = self.stack(x.type.nbytes)
        self.store(values, x)
        with self.loop_at_least_once(self.count) as lane:
            value = values + lane * F64.nbytes
            self.store(value, function(self.load(value, F64)))
        return self.load(values, x.type)

    # From the rule to the table's words

    def _evaluated(self) -> _Columns:
        """Evaluate the rule. Weights are float64, and zero past a lane's length."""
        lane = self.minimum(self.lane_indices(), self.broadcast(self.count - 1))
        index = self.broadcast(self.output) + lane
        taps = self.rule.taps(self, *map(self.float64, (self.n, self.size, index)))
        first = self.minimum(self._vector(taps.first, "i32"), self.broadcast(self.n - 1))
        length = self.minimum(self._vector(taps.length, "i32"), self.broadcast(self.max_taps))
        first = self.where(length > 1, first, self.maximum(first, 0))
        fixed = isinstance(taps.length, int)

        def weight(tap: Expr | int) -> Expr:
            distance = self.float64(self.index(tap))
            value = self._vector(taps.weight(distance), "f64")
            if self.rule.encoding is Encoding.FLOAT:
                value += 0.0  # this changes -0.0 to 0.0
            return value if fixed else self.where(distance < self.float64(length), value, 0.0)

        # Coarse float32 positions can make a length negative, far along a very long axis.
        rows = taps.length if fixed else self.maximum(self._largest_lane(length), 0)
        return _Columns(first, length, rows, weight)

    def _folded(self, columns: _Columns) -> _Columns:
        """Add up, from left to right, the weights of taps that clamp to the same pixel."""
        assert isinstance(columns.rows, int), "taps of varying length stay inside the source"
        first, last_pixel = self.maximum(columns.first, 0), self.broadcast(self.n - 1)
        taps = range(columns.rows)
        slots = [self.clip(columns.first + tap, 0, last_pixel) - first for tap in taps]
        weights = [columns.weight(tap) for tap in taps]

        def weight(slot: Expr | int) -> Expr:
            terms = [self.where(slots[tap].equals(slot), weights[tap], 0) for tap in taps]
            return sum(terms[1:], terms[0])

        return _Columns(first, slots[-1] + 1, columns.rows, weight)

    def _summed(self, columns: _Columns) -> tuple[_Columns, Expr]:
        """Return the same columns, now read from memory, and the divisor that normalises them."""
        stack = self.stack(_STACK_TAPS * _TAP_BYTES)
        scratch = self.table + (self.nbytes - _STACK_TAPS * _TAP_BYTES)

        def address(tap: Expr | int) -> Expr:
            return self.where(self.index(tap) < _STACK_TAPS, stack, scratch) + tap * _TAP_BYTES

        element = "f32" if self.rule.normalized_in_float32 else "f64"
        total = self.variable(self.constant(0, self.words.of(element)))
        for tap in self._each_tap(columns):
            weight = columns.weight(tap)
            self.store(address(tap), weight)
            total.value += self.convert(weight, element)
        divisor = self.float64(self.where(total.value.differs(0), total.value, 1.0))
        return columns._replace(weight=lambda tap: self.load(address(tap), self.doubles)), divisor

    def _largest(self, columns: _Columns) -> Expr:
        """Return each lane's largest weight. Dividing by a filter's positive sum keeps it so."""
        largest = self.variable(self.constant(0, self.doubles))
        for tap in self._each_tap(columns):
            largest.value = self.maximum(largest.value, columns.weight(tap))
        return self._zero_past_count(largest.value)

    def _overflows_int16(self, weight: Expr) -> Expr:
        return (self.bits.value > 0) & self.any_lane(self._scaled(weight) + 0.5 >= 2**15)

    def _scaled(self, weight: Expr) -> Expr:
        return weight * self.float64(1 << self.bits.value)

    def _encoded(self, columns: _Columns, divisor: Expr) -> _Columns:
        def word(tap: Expr | int) -> Expr:
            weight = columns.weight(tap) / divisor
            if self.rule.encoding is Encoding.FLOAT:
                return self.bitcast(self.float32(weight), "i32")
            if self.rule.encoding is Encoding.OPENCV:
                return self.convert(self.rint(self._scaled(weight)), "i32")
            return self.convert(self._scaled(weight) + self.where(weight < 0, -0.5, 0.5), "i32")

        return columns._replace(weight=word)

    # Writing

    def _write(self, columns: _Columns) -> None:
        column, length = self.output - self.start, self._zero_past_count(columns.length)
        first = self.convert(self.lane(columns.first, 0), "i64")
        self.low.value = self.where(column > 0, self.low.value, first)
        self.ends.value = self.maximum(self.ends.value, columns.first + columns.length)
        self.store(self._cell(FIRST, column), columns.first - self.broadcast(self._source_start()))
        self.store(self._cell(LENGTH, column), length)
        for tap in self._each_tap(columns):
            word = self.where(self.broadcast(self.index(tap)) < length, columns.weight(tap), 0)
            self.store(self._cell(tap + WEIGHTS, column), word)

        longest_before = self.longest.value
        self.longest.value = self.maximum(longest_before, self._largest_lane(columns.length))
        if not isinstance(columns.rows, int):
            # Whichever are shorter, these columns or the earlier ones, are padded with zeros.
            self._clear(columns.rows + WEIGHTS, column, column + self.lanes)
            self._clear(longest_before + WEIGHTS, 0, column)

    def _write_padding(self) -> None:
        """Pad the table to its pitch, which vectors with fewer lanes may not have reached."""
        if self.lanes == COLUMN_MULTIPLE:
            return
        written = (self.outputs + (self.lanes - 1)) & -self.lanes
        with self.loop(written, self.pitch, self.lanes) as column:
            last_first = self.load(self._cell(FIRST, written - 1), I32)
            self.store(self._cell(FIRST, column), self.broadcast(last_first))
        self._clear(LENGTH, written, self.pitch)

    def _clear(self, first_row: Operand, left: Operand, right: Operand) -> None:
        """Zero these columns from ``first_row`` down to the last row of weights."""
        with (
            self.loop(first_row, self.longest.value + WEIGHTS) as row,
            self.loop(left, right, self.lanes) as column,
        ):
            self.store(self._cell(row, column), self.constant(0, self.words))

    def _write_summary(self) -> None:
        start, high = self._source_start(), self._largest_lane(self.ends.value)
        length = self.minimum(high, self.n) - start
        clamps = self.where((self.low.value < 0) | (high > self.n), 1, 0)
        for slot, value in enumerate((start, length, self.longest.value, self.bits.value, clamps)):
            self.store(self.table + (I64.nbytes * slot - SUMMARY_OFFSET), value)

    def _source_start(self) -> Expr:
        return self.maximum(self.low.value, 0)

    def _cell(self, row: Expr | int, column: Expr) -> Expr:
        return self.table + (self.pitch * row + column) * I32.nbytes

    # Vectors

    def _each_tap(self, columns: _Columns) -> Iterator[Expr | int]:
        """Unroll a fixed number of taps, so that a rule's choice between weights costs nothing."""
        if isinstance(columns.rows, int):
            yield from range(columns.rows)
        else:
            with self.loop(0, columns.rows) as tap:
                yield tap

    def _vector(self, x: Operand, element: str) -> Expr:
        if isinstance(x, Expr):
            return self.splat(self.convert(x, element), self.lanes)
        return self.constant(x, self.words.of(element))

    def _zero_past_count(self, x: Expr) -> Expr:
        return self.where(self.lane_indices() < self.broadcast(self.count), x, 0)

    def _largest_lane(self, words: Expr) -> Expr:
        largest = self.call(f"llvm.vector.reduce.smax.v{self.lanes}i32", I32, words)
        return self.convert(largest, "i64")

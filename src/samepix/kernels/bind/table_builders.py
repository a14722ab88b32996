"""Generates the functions that build the small tables. Each is ``entry(table, arguments)``."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from samepix.arithmetic.warps import FARTHEST
from samepix.kernels.bind.tap_builder import COLUMN_MULTIPLE, FIRST, LENGTH, SUMMARY_OFFSET, WEIGHTS
from samepix.kernels.lang import jit
from samepix.kernels.lang.expr import F64, I32, I64, POINTER, Expr, Operand
from samepix.kernels.lang.llvm import Function, Module

MATRIX_WORDS = 27  # nine float64, each as the sum of three float32
LONGEST_PITCH = (1 << 31) - 1  # of a strided copy to a GPU
_LONGEST_PERIOD = 4


class TableBuilder(NamedTuple):
    key: Hashable  # of its compiled code
    generate: Callable[[Module], None]
    layout: str  # of its arguments: q for an int64, and d for a float64
    summary: int = 0  # the int64 words that it writes, from `SUMMARY_OFFSET` bytes before the table


class _Writer(Function):
    def __init__(self, module: Module, layout: str) -> None:
        super().__init__(module, jit.ENTRY, [POINTER, POINTER])
        self.table, given = self.arguments
        self.numbers = [
            self.load(given + 8 * index, F64 if kind == "d" else I64)
            for index, kind in enumerate(layout)
        ]

    def pointer(self, address: Expr) -> Expr:
        return self.emit(f"inttoptr i64 {address.text} to ptr", POINTER)

    def put(self, word: Operand, value: Operand) -> None:
        """Write int32 words of the table."""
        self.store(self.table + word * 4, self.convert(self.index(value), "i32"))

    def summarize(self, value: Expr) -> None:
        self.store(self.table + -SUMMARY_OFFSET, value)


def _builder(layout: str, summary: int = 0) -> Callable[[Callable[..., None]], TableBuilder]:
    """Make a builder of a function of a `_Writer` and the arguments."""

    def decorate(write: Callable[..., None]) -> TableBuilder:
        def generate(module: Module) -> None:
            f = _Writer(module, layout)
            write(f, *f.numbers)
            f.finish()

        return TableBuilder(("table", write.__name__, layout), generate, layout, summary)

    return decorate


@_builder("qqq")
def copy(f: _Writer, source: Expr, nbytes: Expr, serial: Expr) -> None:
    f.copy(f.table, f.pointer(source), nbytes)


def int32_words(count: int) -> TableBuilder:
    """Return the builder of a table that holds its arguments."""

    def narrowed(f: _Writer, *numbers: Expr) -> None:
        for index, number in enumerate(numbers):
            f.put(index, number)

    return _builder("q" * count)(narrowed)


@_builder("qqqqq")
def mirrored(f: _Writer, start: Expr, count: Expr, n: Expr, origin: Expr, dilation: Expr) -> None:
    """Each position's index in an axis of ``n`` pixels that is mirrored at its ends."""
    period = f.maximum(2 * (n - 1), 1)
    place = f.variable((start % period + period) % period)
    with f.loop(0, count) as index:
        source = f.minimum(place.value, period - place.value) - origin
        with f.loop(0, dilation) as channel:
            f.put(index * dilation + channel, source * dilation + channel)
        place.value = f.where(place.value + 1 < period, place.value + 1, 0)


@_builder("qqqqqq")
def block_places(
    f: _Writer, length: Expr, side: Expr, merge: Expr, per_square: Expr, per_block: Expr, flip: Expr
) -> None:
    """See `kernels.blocks`."""
    with f.loop(0, length // side) as index:
        block = f.where(flip.differs(0), length // side - 1 - index, index)
        number = block // merge * per_square + block % merge * per_block
        with f.loop(0, side) as place:
            f.put(2 * (index * side + place), number)
            f.put(2 * (index * side + place) + 1, place)


@_builder("qq" + "d" * 8)
def warp_terms(
    f: _Writer,
    first: Expr,
    pitch: Expr,
    block: Expr,
    factor: Expr,
    steps: Expr,
    divisor: Expr,
    *line: Expr,
) -> None:
    """The whole and the fractional parts of ``(a * i + c) * factor``, for x and then for y.

    The sum restarts after each ``block`` outputs. Unless ``steps`` is 0, the term is multiplied by
    that, rounded, and divided by ``divisor``.
    """
    lanes = f.vector(range(COLUMN_MULTIPLE), "f64")
    with f.loop(0, pitch, COLUMN_MULTIPLE) as column:
        i = lanes + f.float64(first + column)
        start = f.floor(i / block) * block
        for axis, (a, c) in enumerate((line[:2], line[2:4])):
            term = f.variable(
                f.clip(((start * a + c) + (i - start) * a) * factor, -FARTHEST, FARTHEST)
            )
            with f.when(steps > 0):
                term.value = f.rint(term.value * steps) / divisor
            whole = f.floor(term.value)
            f.put(2 * axis * pitch + column, whole)
            f.put((2 * axis + 1) * pitch + column, f.bitcast(f.float32(term.value - whole), "i32"))


@_builder("d" * 9)
def matrix_words(f: _Writer, *entries: Expr) -> None:
    """A homography's scale is free, so a power of two brings it well within float32's range."""
    largest = f.maximum(f.maximum(f.abs(entries[6]), f.abs(entries[7])), f.abs(entries[8]))
    scale = f.bitcast((2045 - (f.bitcast(largest, "i64") >> 52)) << 52, "f64")
    for index, entry in enumerate(entries):
        rest = f.clip(entry * scale, -1e30, 1e30)
        for part in range(3):
            f.put(3 * index + part, f.bitcast(f.float32(rest), "i32"))
            rest -= f.float64(f.float32(rest))


@_builder("qqqqqq", summary=1)
def without_unread(
    f: _Writer, taps: Expr, words: Expr, pitch: Expr, outputs: Expr, length: Expr, weighs: Expr
) -> None:
    """A copy of a tap table for a source that has only the pixels that it reads, and their count.

    The pixels' old indices follow the copy, from word ``words`` on, and then working memory of
    ``length + 1`` words. With ``weighs``, a later tap whose weight is 0 reads nothing.
    """
    f.copy(f.table, f.pointer(taps), 4 * words)
    ranks, count = words + length, f.variable(f.index(0))

    def word(index: Expr) -> Expr:
        return f.load_index(f.table + 4 * index)

    with f.loop(0, length + 1) as pixel:
        f.put(ranks + pixel, 0)
    with f.loop(0, outputs) as output, f.loop(0, word(LENGTH * pitch + output)) as tap:
        has_weight = word((WEIGHTS + tap) * pitch + output).differs(0)
        with f.when(weighs.equals(0) | tap.equals(0) | has_weight):
            f.put(ranks + f.clip(word(FIRST * pitch + output) + tap, 0, length - 1), 1)
    with f.loop(0, length + 1) as pixel:
        is_read = word(ranks + pixel).differs(0)
        f.put(ranks + pixel, count.value)
        with f.when(is_read):
            f.put(words + count.value, pixel)
            count.value += 1
    with f.loop(0, pitch) as output:
        first = word(FIRST * pitch + output)
        f.put(
            FIRST * pitch + output,
            f.where(first < 0, first, word(ranks + f.clip(first, 0, length))),
        )
    f.summarize(count.value)


@_builder("qqqqqq", summary=1)
def row_offsets(
    f: _Writer, rows: Expr, count: Expr, phase: Expr, shift: Expr, stride: Expr, row_bytes: Expr
) -> None:
    """The int64 offsets of the int32 ``rows``, or if that is 0, of the first ``count``.

    The summary is how far apart those rows are that are evenly spaced in memory, or else 0.
    """
    with f.loop(0, count) as index:
        row = f.variable(index)
        with f.when(rows.differs(0)):
            row.value = f.convert(f.load(f.pointer(rows) + 4 * index, I32), "i64")
        f.store(f.table + 8 * index, ((row.value + phase) >> shift) * stride)

    def step(index: Operand, period: int) -> Expr:
        return f.load(f.table + 8 * (index + period), I64) - f.load(f.table + 8 * index, I64)

    shortest = f.variable(f.index(0))
    for period in range(_LONGEST_PERIOD, 0, -1):
        with f.when(count > period):
            first = step(0, period)
            differences = f.variable(f.index(0))
            with f.loop(1, count - period) as index:
                differences.value |= step(index, period) ^ first
            is_even = differences.value.equals(0) & (first >= row_bytes) & (first <= LONGEST_PITCH)
            shortest.value = f.where(is_even, period, shortest.value)
    f.summarize(shortest.value)

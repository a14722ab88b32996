"""Generators of the native functions that build small tables: ``entry(table, arguments)``."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from samepix.arithmetic.augment import affine
from samepix.arithmetic.warps import FARTHEST
from samepix.kernels.bind.tap_builder import COLUMN_MULTIPLE, FIRST, LENGTH, SUMMARY_OFFSET, WEIGHTS
from samepix.kernels.lang import jit
from samepix.kernels.lang.expr import F64, I32, I64, POINTER, Expr, Operand
from samepix.kernels.lang.llvm import Function, Module

MATRIX_WORDS = 27  # nine float64, each as the sum of three float32
MAX_PITCH = (1 << 31) - 1  # of a strided copy to a GPU
_MAX_PERIOD = 4


class TableBuilder(NamedTuple):
    key: Hashable  # identifies its compiled code
    generate: Callable[[Module], None]
    layout: str  # the types of its arguments: q for int64, d for float64
    summary: int = 0  # how many int64 words it writes, at `SUMMARY_OFFSET` bytes before the table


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
        """Write ``value`` as int32 at index ``word`` of the table."""
        self.store(self.table + word * 4, self.convert(self.index(value), "i32"))

    def put_float(self, word: Operand, value: Expr) -> None:
        self.put(word, self.bitcast(self.float32(value), "i32"))

    def put_parts(self, word: int, value: Expr) -> None:
        """Write a float64 as three float32, whose sum it is."""
        for part in range(3):
            self.put_float(word + part, value)
            value -= self.float64(self.float32(value))

    def summarize(self, value: Expr) -> None:
        self.store(self.table + -SUMMARY_OFFSET, value)


def _builder(layout: str, summary: int = 0) -> Callable[[Callable[..., None]], TableBuilder]:
    """Return a decorator that makes a builder from a function of a `_Writer` and the arguments."""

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
    return words("q" * count)


def words(layout: str) -> TableBuilder:
    """Return the builder of a table that holds its arguments, as int32 or float32."""

    def narrowed(f: _Writer, *numbers: Expr) -> None:
        for index, number in enumerate(numbers):
            (f.put_float if number.type.is_float else f.put)(index, number)

    return _builder(layout)(narrowed)


@_builder("qqqqq")
def mirrored(f: _Writer, start: Expr, count: Expr, n: Expr, origin: Expr, dilation: Expr) -> None:
    """Write the source index of each position in an axis of ``n`` pixels with mirrored borders."""
    period = f.maximum(2 * (n - 1), 1)
    position = f.variable(start % period)
    with f.loop(0, count) as index:
        source = f.minimum(position.value, period - position.value) - origin
        with f.loop(0, dilation) as channel:
            f.put(index * dilation + channel, source * dilation + channel)
        position.value = f.where(position.value + 1 < period, position.value + 1, 0)


@_builder("qqqqqq")
def block_positions(
    f: _Writer, length: Expr, side: Expr, merge: Expr, per_square: Expr, per_block: Expr, flip: Expr
) -> None:
    """Write the table of one axis, which `kernels.bind.blocks` describes."""
    count = length.trunc_div(side)
    with f.loop(0, count) as index:
        block = f.where(flip.differs(0), count - 1 - index, index)
        number = block.trunc_div(merge) * per_square + block.trunc_rem(merge) * per_block
        with f.loop(0, side) as position:
            f.put(2 * (index * side + position), number)
            f.put(2 * (index * side + position) + 1, position)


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
    """Write the integer and fractional parts of ``(a * i + c) * factor``, for x and then for y.

    The sum restarts after each ``block`` outputs. Unless ``steps`` is 0, the term is multiplied by
    ``steps``, rounded, and divided by ``divisor``.
    """
    lanes = f.vector(range(COLUMN_MULTIPLE), "f64")
    with f.loop(0, pitch, COLUMN_MULTIPLE) as column:
        i = lanes + f.float64(first + column)
        start = f.floor(i / block) * block
        for axis, (a, c) in enumerate((line[:2], line[2:4])):
            exact = ((start * a + c) + (i - start) * a) * factor
            term = f.variable(f.clip(exact, -FARTHEST, FARTHEST))
            with f.when(steps > 0):
                term.value = f.rint(term.value * steps) / divisor
            whole = f.floor(term.value)
            f.put(2 * axis * pitch + column, whole)
            f.put((2 * axis + 1) * pitch + column, f.bitcast(f.float32(term.value - whole), "i32"))


@_builder("d" * 9)
def matrix_words(f: _Writer, *entries: Expr) -> None:
    """Write a homography, scaled by a power of two so that it is well within float32's range."""
    largest = f.maximum(f.maximum(f.abs(entries[6]), f.abs(entries[7])), f.abs(entries[8]))
    scale = f.bitcast((2045 - (f.bitcast(largest, "i64") >> 52)) << 52, "f64")
    for index, entry in enumerate(entries):
        f.put_parts(3 * index, f.clip(entry * scale, -1e30, 1e30))


@_builder("d" * 12)
def sample_words(f: _Writer, *numbers: Expr) -> None:
    """Write six numbers as float32, and the six entries of a matrix in parts."""
    for index, (number, entry) in enumerate(zip(numbers[:6], numbers[6:], strict=True)):
        f.put_float(index, number)
        f.put_parts(6 + 3 * index, entry)


@_builder("qqqqq")
def linear_terms(f: _Writer, pitch: Expr, *line: Expr) -> None:
    """Write ``a * i + c``, for x and then for y."""
    with f.loop(0, pitch) as index:
        f.put(index, line[0] * index + line[1])
        f.put(pitch + index, line[2] * index + line[3])


def _put_pixel(f: _Writer, pitch: Expr, axis: Expr, index: Expr, pixel: Expr) -> None:
    """Write the fixed-point terms that select a pixel on one axis, and add nothing to the other."""
    f.put(axis * pitch + index, pixel << affine.FIXED_BITS)
    f.put((1 - axis) * pitch + index, 0)


@_builder("qqdd")
def stepped_terms(f: _Writer, pitch: Expr, axis: Expr, start: Expr, step: Expr) -> None:
    """Write the pixels at a position that advances by repeated addition."""
    position = f.variable(start)
    with f.loop(0, pitch) as index:
        pixel = f.floor(f.clip(position.value, -1, affine.MAX_POSITION))
        _put_pixel(f, pitch, axis, index, f.convert(pixel, "i64"))
        position.value += step


def border_terms(border: str) -> TableBuilder:
    """Return the builder of the pixels from ``start`` on, in an axis that a border extends."""

    def extended(f: _Writer, pitch: Expr, axis: Expr, start: Expr, length: Expr) -> None:
        with f.loop(0, pitch) as index:
            _put_pixel(f, pitch, axis, index, affine.border_index(f, border, start + index, length))

    return _builder("qqqq")(extended)._replace(key=("table", "border", border))


@_builder("qqqqqq", summary=1)
def without_unread(
    f: _Writer, taps: Expr, words: Expr, pitch: Expr, outputs: Expr, length: Expr, skip_zeros: Expr
) -> None:
    """Copy a tap table, renumbering the source pixels so that unread ones are left out.

    The summary is the number of pixels left. Their old indices follow the copy, from word ``words``
    on, and then ``length + 1`` words of scratch. With ``skip_zeros``, a tap of weight 0 reads
    nothing unless it is the first.
    """
    f.copy(f.table, f.pointer(taps), 4 * words)
    ranks, count = words + length, f.variable(f.index(0))

    def word(index: Expr) -> Expr:
        return f.load_index(f.table + 4 * index)

    with f.loop(0, length + 1) as pixel:
        f.put(ranks + pixel, 0)
    with f.loop(0, outputs) as output, f.loop(0, word(LENGTH * pitch + output)) as tap:
        has_weight = word((WEIGHTS + tap) * pitch + output).differs(0)
        with f.when(skip_zeros.equals(0) | tap.equals(0) | has_weight):
            f.put(ranks + f.clip(word(FIRST * pitch + output) + tap, 0, length - 1), 1)
    with f.loop(0, length + 1) as pixel:
        is_read = word(ranks + pixel).differs(0)
        f.put(ranks + pixel, count.value)
        with f.when(is_read):
            f.put(words + count.value, pixel)
            count.value += 1
    with f.loop(0, pitch) as output:
        first = word(FIRST * pitch + output)
        rank = word(ranks + f.clip(first, 0, length))
        f.put(FIRST * pitch + output, f.where(first < 0, first, rank))
    f.summarize(count.value)


@_builder("qqqqqq", summary=1)
def row_offsets(
    f: _Writer, rows: Expr, count: Expr, phase: Expr, shift: Expr, stride: Expr, row_bytes: Expr
) -> None:
    """Write the int64 offsets of the int32 ``rows``, or of the first ``count`` if that is null.

    The summary is the smallest period at which the rows are evenly spaced in memory, or else 0.
    """
    with f.loop(0, count) as index:
        row = f.variable(index)
        with f.when(rows.differs(0)):
            row.value = f.convert(f.load(f.pointer(rows) + 4 * index, I32), "i64")
        f.store(f.table + 8 * index, ((row.value + phase) >> shift) * stride)

    def step(index: Operand, period: int) -> Expr:
        return f.load(f.table + 8 * (index + period), I64) - f.load(f.table + 8 * index, I64)

    shortest = f.variable(f.index(0))
    for period in range(_MAX_PERIOD, 0, -1):
        with f.when(count > period):
            first = step(0, period)
            differences = f.variable(f.index(0))
            with f.loop(1, count - period) as index:
                differences.value |= step(index, period) ^ first
            is_periodic = differences.value.equals(0) & (first >= row_bytes) & (first <= MAX_PITCH)
            shortest.value = f.where(is_periodic, period, shortest.value)
    f.summarize(shortest.value)

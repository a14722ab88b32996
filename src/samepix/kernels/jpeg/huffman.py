"""Generates the Huffman decoder's step, which consumes one symbol and its value.

A step is bound by latency, so it does the least that the next step needs: one lookup by state, one
by bits, and a shift. It leaves the step word and the bits in a `Lane`, and `tokens` does the rest
with vectors.

Every index is bounded by how the tables are built. A state has at most 63 coefficients when an
entry adds up to 64, and the lookup's index is the top bits of a word.
"""

from ctypes import Structure, c_int32, c_int64, c_void_p

from samepix.kernels.jpeg.layout import (
    AFTER_RESTART,
    INVALID,
    LOOKUP_BITS,
    MARKER_BYTES,
    MAX_CODE_BITS,
    MAX_SYMBOLS,
    NEEDS_SLOW_PATH,
    SEGMENT_TOKENS,
    STATE_SHIFT,
    DecodeJob,
    DecodeTables,
    Parameters,
)
from samepix.kernels.jpeg.routine import Record, Routine
from samepix.kernels.jpeg.tables import lookup_entry, value_bits
from samepix.kernels.jpeg.unstuff import marker_offsets
from samepix.kernels.lang.expr import I32, POINTER, Expr, Operand, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.llvm import Module

_SLOW_STEP = "slow_step"
# The callee saves the registers, so that a rare call costs the loop around it none of them.
_RARELY_CALLED = "preserve_mostcc"
_ALL_ONES = (1 << MAX_CODE_BITS) - 1


class Lane(Structure):
    """The memory of one of the streams that a thread decodes in step."""

    _fields_ = (
        ("step_bits", c_int64 * SEGMENT_TOKENS),  # the unread bits before each step
        ("step_words", c_int32 * SEGMENT_TOKENS),
        ("job", c_void_p),
        ("pointer", c_void_p),  # to the byte at which the bits were last loaded
        ("bits", c_int64),  # this and the next are the argument and the result of the slow step
        ("word", c_int64),
        ("segment", c_int64),  # the last one that it wrote, or -1
        ("position", c_int64),  # where that segment ended
        ("start_word", c_int64),  # and in which state
        ("end", c_int64),  # where the latest steps ended
        ("limit", c_int64),  # where its piece ends
    )


def _load_bits(f: Routine, lane: Record, pointer: Expr, skipped: Expr) -> Expr:
    """Load at least 56 bits. A one below them moves up as they are consumed, and so counts them."""
    lane["pointer"] = pointer = pointer + (skipped >> 3)
    return (f.load_big_endian(pointer) | 1) << (skipped & 7)


def _position(f: Routine, lane: Record, stream: Expr, bits: Expr) -> Expr:
    return 8 * f.distance(stream, lane["pointer"]) + f.trailing_zeros(bits)


class HuffmanReader:
    """A lane's unread bits and its state, which stay in registers."""

    def __init__(self, f: Routine, job: Record, tables: Record, lane: Record) -> None:
        self._f, self._job, self._tables, self._lane = f, job, tables, lane
        self._bits, self._state = f.counter(), f.counter()

    def seek(self, position: Expr, word: Expr) -> None:
        self._lane["job"] = self._job.address
        self._lane["pointer"] = self._job["stream"] + (position >> 3)
        self._bits.value, self._state.value = 1 << (position & 7), word >> STATE_SHIFT

    def position(self) -> Expr:
        return _position(self._f, self._lane, self._job["stream"], self._bits.value)

    def word(self) -> Expr:
        """Return the `StateEntry.word` of the current state."""
        return self._tables.part("states").part(self._state.value)["word"]

    def refill(self) -> None:
        f, lane = self._f, self._lane
        self._bits.value = _load_bits(f, lane, lane["pointer"], f.trailing_zeros(self._bits.value))

    def step(self, index: Operand) -> None:
        f, lane, bits = self._f, self._lane, self._bits
        state = self._tables.part("states").part(self._state.value)
        # In int32, x86 adds each table entry straight from memory.
        prefix = f.convert(f.shift_right(bits.value, 64 - LOOKUP_BITS), "i32")
        place = f.zero_extend(prefix + f.load(state.part("lookup").address, I32), "i64")
        entry = f.load(self._tables.part("lookups").part(place).address, I32)
        word = f.variable(f.load(state.part("word").address, I32) + entry)
        with f.when(word.value < 0, rarely=True):
            lane["bits"], lane["word"] = bits.value, word.value
            f.invoke(_SLOW_STEP, lane.address, convention=_RARELY_CALLED)
            bits.value, word.value = lane["bits"], f.convert(lane["word"], "i32")
        lane.part("step_bits")[index] = bits.value
        lane.part("step_words")[index] = word.value
        bits.value <<= f.zero_extend(word.value, "i64") & 63
        self._state.value = f.zero_extend(f.shift_right(word.value, STATE_SHIFT), "i64")


def define_slow_step(module: Module, isa: Isa) -> None:
    """Define the function for long symbols, invalid codes and restart markers.

    It consumes all of the code but one bit, and leaves that bit and the value to the caller's step.
    """
    f = Routine(module, _SLOW_STEP, [POINTER], isa)
    lane = Record(f, Lane, f.arguments[0])
    job = lane.follow("job", DecodeJob)
    tables, stream = job.follow("tables", DecodeTables), job["stream"]
    position = f.counter(_position(f, lane, stream, lane["bits"]))
    word = f.counter(lane["word"] - NEEDS_SLOW_PATH)

    def next_code() -> Expr:
        bits = f.load_big_endian(stream + (position.value >> 3)) << (position.value & 7)
        return f.shift_right(bits, 64 - MAX_CODE_BITS)

    with f.when(next_code().equals(_ALL_ONES)):
        # Ones pad the last byte before a marker. Coded data cannot forge its entry in the list.
        offset = (position.value + 7) >> 3
        number = f.minimum(
            f.zero_extend(f.load(stream + offset + 2, I32), "i64"), job["marker_count"]
        )
        with f.when(marker_offsets(f, job)[number].equals(offset)):
            first_word = tables.part("states").part(0)["word"]
            word.value = first_word | f.where(word.value.equals(first_word), AFTER_RESTART, INVALID)
            position.value = 8 * (offset + MARKER_BYTES)

    table = tables.part("states").part(word.value >> STATE_SHIFT)["lookup"] >> LOOKUP_BITS
    long_codes, code = tables.part("long_codes").part(table), next_code()
    limits = f.load(long_codes.part("limits").address, Type("i32", MAX_CODE_BITS))
    is_short_enough = f.lane_bits(limits > f.convert(code, "i32"))
    length = 1 + f.trailing_zeros(is_short_enough | 1 << MAX_CODE_BITS - 1)
    index = long_codes.part("offsets")[length - 1] + (code >> (MAX_CODE_BITS - length))
    spec = job.follow("parameters", Parameters).part("huffman").part(table)
    symbol = spec.part("symbols")[index & MAX_SYMBOLS - 1]
    is_valid = is_short_enough.differs(0)
    symbol, length = f.where(is_valid, symbol, 0), f.where(is_valid, length, 1)
    entry = lookup_entry(f, symbol, spec["is_ac"].differs(0), 1 + value_bits(symbol))
    lane["word"] = (word.value + entry) | f.where(is_valid, 0, INVALID)
    lane["bits"] = _load_bits(f, lane, stream, position.value + length - 1)
    f.finish("noinline", convention=_RARELY_CALLED)

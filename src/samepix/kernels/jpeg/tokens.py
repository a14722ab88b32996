"""Generates the vector pass that turns a lane's steps into the tokens of a segment."""

from collections.abc import Sequence

from samepix.kernels.jpeg.huffman import Lane
from samepix.kernels.jpeg.layout import (
    AFTER_RESTART,
    BLOCK_PITCH,
    COEFFICIENTS,
    DC_SHIFT,
    INVALID,
    MAX_COMPONENTS,
    SEGMENT_TOKENS,
    SIZE_SHIFT,
    STATE_SHIFT,
    STATES_PER_BLOCK,
    TOKEN_BYTES,
    DecodeJob,
    Segment,
)
from samepix.kernels.jpeg.routine import Record, Routine
from samepix.kernels.lang.expr import I64, POINTER, Expr, Operand, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.llvm import Module

_WRITE_TOKENS = "write_tokens"
FLAGS = AFTER_RESTART | INVALID
_FLAGS_16 = FLAGS - (1 << 16)  # as an int16
# A step word that is not a DC symbol, and has no value and no flags.
IDLE_WORD = 1 << STATE_SHIFT | 1


def tokens_of(job: Record, segment: Operand) -> Expr:
    """Return the address of a segment's tokens."""
    return job["tokens"] + segment * (SEGMENT_TOKENS * TOKEN_BYTES)


def write_tokens(f: Routine, lane: Record, segment: Expr) -> None:
    """Write a segment's tokens, and its counts of blocks, flags and DC differences."""
    f.invoke(_WRITE_TOKENS, lane.address, segment)


def define_write_tokens(module: Module, isa: Isa) -> None:
    f = Routine(module, _WRITE_TOKENS, [POINTER, I64], isa)
    lane = Record(f, Lane, f.arguments[0])
    job = lane.follow("job", DecodeJob)
    segment, tokens = (
        job.follow("segments", Segment, f.arguments[1]),
        tokens_of(job, f.arguments[1]),
    )
    # Each word of a vector works on two steps, a vector apart, in its two int16.
    zeros = f.constant(0, Type("i16", 2 * f.lanes))
    # The zigzag index is one less than the count of coefficients.
    blocks, flags = f.variable(zeros - BLOCK_PITCH), f.variable(zeros)
    dc_sums = [f.variable(zeros) for _ in range(MAX_COMPONENTS)]
    with f.loop(0, SEGMENT_TOKENS, 2 * f.lanes) as index:
        firsts = index, index + f.lanes
        words = [f.load(lane.part("step_words").part(first).address, f.words) for first in firsts]
        fields, state = _transposed(f, *words)
        value = _signed_values(f, lane, firsts, words)
        dc = fields & 3 << DC_SHIFT
        for component, total in enumerate(dc_sums):
            total.value += f.where(dc.equals(component + 1 << DC_SHIFT), value, 0)
        started, all_started = _running_sum(f, f.minimum(dc, 1))
        block = blocks.value + started
        blocks.value += all_started
        flags.value |= fields
        # As in libjpeg, a run that passes the end of a block sets its last coefficient.
        place = f.minimum(state & STATES_PER_BLOCK - 1, COEFFICIENTS) * BLOCK_PITCH + block
        parts = _transposed(f, fields & _FLAGS_16 | place, value)
        for first, part in zip(firsts, parts, strict=True):
            f.store(tokens + first * TOKEN_BYTES, part)
    segment["blocks"] = f.lane(blocks.value, 0) + BLOCK_PITCH
    segment["flags"] = f.reduce("or", flags.value) & _FLAGS_16
    for component, total in enumerate(dc_sums):
        segment.part("dc_sums")[component] = f.reduce("add", total.value)
    f.finish("noinline")


def _transposed(f: Routine, a: Expr, b: Expr) -> list[Expr]:
    """Return the low int16 of each word of two vectors, alternating, and then the high ones."""
    a, b, count = f.bitcast(a, "i32"), f.bitcast(b, "i32"), 2 * f.lanes
    # Without the barriers, LLVM makes three shuffles of each shift and blend.
    pairs = (a, f.computed_here(b << 16)), (f.computed_here(f.shift_right(a, 16)), b)
    alternating = [lane + lane % 2 * count for lane in range(count)]
    return [f.shuffle([f.bitcast(x, "i16") for x in pair], alternating) for pair in pairs]


def _signed_values(f: Routine, lane: Record, firsts: Sequence[Expr], words: Sequence[Expr]) -> Expr:
    """Return each step's value, which is its last bits. A leading zero makes it negative."""
    consumed, powers = [], []
    for first, word, one in zip(firsts, words, (1, 1 << 16), strict=True):
        both = f.load(lane.part("step_bits").part(first).address, Type("i32", 2 * f.lanes))
        leading = f.shuffle([both], range(1, 2 * f.lanes, 2))
        consumed.append(f.shift_right(leading, (0 - word) & 31))
        powers.append(one << (word >> SIZE_SHIFT & 15))
    mask = f.bitcast(powers[0] | powers[1], "i16") - 1
    raw = _transposed(f, *consumed)[0] & mask
    return f.where(raw > mask - raw, raw, raw - mask)


def _running_sum(f: Routine, counts: Expr) -> tuple[Expr, Expr]:
    """Return the sum up to each step, and the total in every lane. Few shuffles cross quads."""
    x, zeros = f.bitcast(counts, "i32"), f.constant(0, f.words)
    for distance in 1, 2:
        x += f.within_quads(zeros, x, range(4 - distance, 8 - distance))
    total, distance = f.within_quads(x, x, [3] * 4), 4
    while distance < f.lanes:
        other = f.shuffle([total], [lane ^ distance for lane in range(f.lanes)])
        x += other & f.vector([-bool(lane & distance) for lane in range(f.lanes)], "i32")
        total += other
        distance *= 2
    # The steps in the high halves follow all of those in the low halves.
    carried = total << 16
    everywhere = total + carried + (total >> 16)
    return f.bitcast(x + carried, "i16"), f.bitcast(everywhere, "i16")

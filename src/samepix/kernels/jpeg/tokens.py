"""Generates the vector pass that turns a lane's steps into the tokens of a segment."""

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
from samepix.kernels.lang.expr import I64, POINTER, Expr, Operand
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.llvm import Module

_WRITE_TOKENS = "write_tokens"
FLAGS = AFTER_RESTART | INVALID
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
    zeros = f.constant(0, f.words)
    # The zigzag index is one less than the count of coefficients.
    blocks, flags = f.variable(zeros - BLOCK_PITCH), f.variable(zeros)
    dc_sums = [f.variable(zeros) for _ in range(MAX_COMPONENTS)]
    with f.loop(0, SEGMENT_TOKENS, f.lanes) as index:
        word = f.load(lane.part("step_words").part(index).address, f.words)
        halves = f.load(
            lane.part("step_bits").part(index).address, f.words._replace(lanes=2 * f.lanes)
        )
        value = _signed_value(f, word, f.shuffle([halves], range(1, 2 * f.lanes, 2)))
        dc = word & 3 << DC_SHIFT
        for component, total in enumerate(dc_sums):
            total.value += f.where(dc.equals(component + 1 << DC_SHIFT), value, 0)
        started, all_started = _running_sum(f, f.minimum(dc, 1))
        block = blocks.value + started
        blocks.value += all_started
        flags.value |= word
        # As in libjpeg, a run that passes the end of a block sets its last coefficient.
        coefficients = f.minimum(word >> STATE_SHIFT & STATES_PER_BLOCK - 1, COEFFICIENTS)
        place = coefficients * BLOCK_PITCH + block
        f.store(tokens + index * TOKEN_BYTES, value << 16 | word & FLAGS | place)
    segment["blocks"] = f.lane(blocks.value, 0) + BLOCK_PITCH
    segment["flags"] = f.reduce("or", flags.value) & FLAGS
    for component, total in enumerate(dc_sums):
        segment.part("dc_sums")[component] = f.reduce("add", total.value)
    f.finish("noinline")


def _signed_value(f: Routine, word: Expr, bits: Expr) -> Expr:
    """Return each step's value, which is its last bits. A leading zero makes it negative."""
    mask = (1 << (word >> SIZE_SHIFT & 15)) - 1
    raw = f.shift_right(bits, (0 - word) & 31) & mask
    return f.where(raw > mask >> 1, raw, raw - mask)


def _running_sum(f: Routine, x: Expr) -> tuple[Expr, Expr]:
    """Return the sum up to each lane, and the total in every lane. Few shuffles cross quads."""
    zeros = f.constant(0, x.type)
    for distance in 1, 2:
        x += f.within_quads(zeros, x, range(4 - distance, 8 - distance))
    total, distance = f.within_quads(x, x, [3] * 4), 4
    while distance < f.lanes:
        other = f.shuffle([total], [lane ^ distance for lane in range(f.lanes)])
        x += other & f.vector([-bool(lane & distance) for lane in range(f.lanes)], "i32")
        total += other
        distance *= 2
    return x, total

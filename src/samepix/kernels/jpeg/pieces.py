"""Generates the speculative decoding of a scan's pieces, several at a time on each thread.

Each piece but the first starts from a guess: that an MCU begins there. JPEG's codes resynchronise,
so after a few hundred symbols the guess has usually become right. `join` finds out where.
"""

import ctypes

from samepix.kernels.jpeg.huffman import HuffmanReader, Lane
from samepix.kernels.jpeg.layout import (
    LANES,
    MAX_GROUPS,
    MAX_ROUNDS,
    MIN_PIECE_BYTES,
    SEGMENT_TOKENS,
    SEGMENTS_PER_CLAIM,
    STEPS_PER_LOAD,
    USUAL_PIECE_BYTES,
    DecodeStatus,
    DecodeTables,
    Segment,
)
from samepix.kernels.jpeg.routine import Record, Routine
from samepix.kernels.jpeg.tokens import write_tokens
from samepix.kernels.lang.expr import Expr

_GROUPS_PER_THREAD = 4
_MIN_ROUND_BYTES = 2 << 10
_STEPS_PER_ITERATION = 8


def plan_round(f: Routine, job: Record) -> None:
    """Choose how much more of the stream to decode: a little more than the needed blocks' share."""
    remaining = job["stream_bits"] - job["position"]
    needed, unread = (job[name] - job["blocks"] + 1 for name in ("needed_blocks", "total_blocks"))
    share = f.convert(f.float64(remaining) * f.float64(needed) / f.float64(unread), "i64")
    least = f.maximum(job["stream_bits"].trunc_div(MAX_ROUNDS), 8 * _MIN_ROUND_BYTES)
    bits = f.minimum(f.maximum(share + (share >> 5), least), remaining)
    for_threads = f.where(job["threads"] > 1, job["threads"] * _GROUPS_PER_THREAD, 1)
    groups = f.maximum(
        bits.trunc_div(8 * LANES * USUAL_PIECE_BYTES),
        f.minimum(bits.trunc_div(8 * LANES * MIN_PIECE_BYTES), for_threads),
    )
    groups += f.where(groups > job["threads"], (0 - groups) % job["threads"], 0)  # equal shares
    job["round_end"] = job["position"] + bits
    job["groups"], job["claimed_groups"] = f.clip(groups, 1, MAX_GROUPS), 0
    job["status"] = DecodeStatus.MORE


def decode_groups(f: Routine, job: Record) -> None:
    """Claim and decode groups of pieces until the round has none left."""
    group = f.counter()

    def claim() -> Expr:
        group.value = f.fetch_add(job.part("claimed_groups").address, 1)
        return group.value < job["groups"]

    decoder = _GroupDecoder(f, job)
    with f.repeat_while(claim):
        decoder.decode(group.value)


class _GroupDecoder:
    def __init__(self, f: Routine, job: Record) -> None:
        self._f, self._job, self._tables = f, job, job.follow("tables", DecodeTables)
        self._lanes = Record(f, Lane * LANES, f.stack(ctypes.sizeof(Lane * LANES)))
        self._next_segment, self._end_of_claim = f.counter(), f.counter()

    def decode(self, group: Expr) -> None:
        f = self._f
        with f.loop(0, LANES) as index:
            self._start_piece(self._lanes.part(index), group * LANES + index)
        active = f.counter(1)
        with f.repeat_while(lambda: active.value > 0):
            self._decode_segments()
            active.value = 0
            with f.loop(0, LANES) as index:
                lane = self._lanes.part(index)
                # A lane that has finished repeats its last steps, and they are dropped.
                with f.when(lane["position"] < lane["limit"]):
                    self._keep_segment(lane, group * LANES + index)
                    active.value += f.where(lane["position"] < lane["limit"], 1, 0)

    def _start_piece(self, lane: Record, piece: Expr) -> None:
        f, job = self._f, self._job
        bits, pieces = job["round_end"] - job["position"], job["groups"] * LANES
        lane["position"] = job["position"] + (bits * piece).trunc_div(pieces)
        lane["limit"] = job["position"] + (bits * (piece + 1)).trunc_div(pieces)
        guess = self._tables.part("states").part(0)["word"]
        lane["start_word"] = f.where(piece.equals(0), job["word"], guess)
        lane["segment"] = self._tables.part("first_segments")[piece] = -1

    def _decode_segments(self) -> None:
        """Take a segment's steps in every lane. Leave the position and state in its last fields."""
        f, lanes = self._f, [self._lanes.part(index) for index in range(LANES)]
        readers = [HuffmanReader(f, self._job, self._tables, lane) for lane in lanes]
        for reader, lane in zip(readers, lanes, strict=True):
            # The stream's padding has room for one segment only.
            reader.seek(f.minimum(lane["position"], lane["limit"]), lane["start_word"])
        with f.loop(0, SEGMENT_TOKENS, _STEPS_PER_ITERATION) as first:
            for step in range(_STEPS_PER_ITERATION):
                for reader in readers:
                    if step % STEPS_PER_LOAD == 0:
                        reader.refill()
                    reader.step(first + step)
        for reader, lane in zip(readers, lanes, strict=True):
            lane["end"], lane["word"] = reader.position(), reader.word()

    def _keep_segment(self, lane: Record, piece: Expr) -> None:
        f, job = self._f, self._job
        with f.when(self._next_segment.value.equals(self._end_of_claim.value)):
            first = f.fetch_add(job.part("claimed_segments").address, SEGMENTS_PER_CLAIM)
            self._next_segment.value, self._end_of_claim.value = first, first + SEGMENTS_PER_CLAIM
        number = self._next_segment.value
        self._next_segment.value += 1
        f.give_up_if(number >= job["capacity"], job)
        with f.if_else(lane["segment"] < 0) as otherwise:
            self._tables.part("first_segments")[piece] = number
            otherwise()
            job.follow("segments", Segment, lane["segment"])["next"] = number
        segment = job.follow("segments", Segment, number)
        segment["start"], segment["start_word"] = lane["position"], lane["start_word"]
        segment["end"], segment["end_word"] = lane["end"], lane["word"]
        segment["count"], segment["next"] = SEGMENT_TOKENS, -1
        write_tokens(f, lane, number)
        lane["segment"], lane["position"], lane["start_word"] = number, lane["end"], lane["word"]

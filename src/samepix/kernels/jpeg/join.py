"""Generates the join, which follows the true path through the speculatively decoded segments.

A segment is right if it starts at the bit and in the state where the last right one ended. Where
none does, the join decodes symbols itself until it meets one. Each bit is decoded here at most
once, so the time is linear even if no piece ever synchronises.
"""

import ctypes

from samepix.kernels.jpeg.huffman import HuffmanReader, Lane
from samepix.kernels.jpeg.layout import (
    AFTER_RESTART,
    BLOCK_PITCH,
    INVALID,
    LANES,
    MAX_COMPONENTS,
    SEGMENT_TOKENS,
    TOKEN_BYTES,
    DecodeStatus,
    DecodeTables,
    Parameters,
    Segment,
    Span,
)
from samepix.kernels.jpeg.pieces import plan_round
from samepix.kernels.jpeg.routine import Record, Routine
from samepix.kernels.jpeg.tokens import FLAGS, IDLE_WORD, tokens_of, write_tokens
from samepix.kernels.jpeg.unstuff import marker_offsets
from samepix.kernels.lang.expr import Expr

_SEGMENTS_AHEAD = 8


def join(f: Routine, job: Record) -> None:
    """Extend the spans through this round's segments. Finish the job, or plan another round."""
    _Join(f, job).run()


class _Join:
    def __init__(self, f: Routine, job: Record) -> None:
        self._f, self._job, self._tables = f, job, job.follow("tables", DecodeTables)
        self._lane = Record(f, Lane, f.stack(ctypes.sizeof(Lane)))
        self._candidate, self._next_piece = f.counter(-1), f.counter()

    def run(self) -> None:
        f, job = self._f, self._job
        # The last needed block is complete once another has started, if only in the padding.
        with f.repeat_while(lambda: job["blocks"] <= job["needed_blocks"]):
            stop = self._find_candidate()
            with f.when((self._candidate.value < 0) & (job["round_end"] < job["stream_bits"])):
                with f.when(job["position"] < job["stream_bits"]):
                    plan_round(f, job)
                    f.leave()
            number = f.counter(self._candidate.value)
            with f.if_else(job["position"] < stop) as otherwise:
                number.value = self._bridge(stop)
                otherwise()
                self._candidate.value = self._segment(number.value)["next"]
            self._accept(number.value)
        # Each marker that was passed must have been recognised, and none may be overdue.
        f.give_up_if(8 * marker_offsets(f, job)[job["restarts"]] < job["position"], job)
        f.give_up_if((job["restarts"] + 1) * job["restart_blocks"] < job["needed_blocks"], job)
        job["status"] = DecodeStatus.DONE

    def _segment(self, number: Expr) -> Record:
        return self._job.follow("segments", Segment, number)

    def _find_candidate(self) -> Expr:
        """Move to the next segment that may be right, and return its start, or the stream's end."""
        f, job, candidate, piece = self._f, self._job, self._candidate, self._next_piece
        stop = f.counter(-1)
        with f.repeat_while(lambda: stop.value < 0):
            with f.if_else(candidate.value >= 0) as otherwise:
                segment = self._segment(candidate.value)
                # Another thread may have written it. The lanes' segments alternate in memory.
                f.prefetch(self._segment(candidate.value + _SEGMENTS_AHEAD * LANES).address, 1)
                is_met = segment["start"].equals(job["position"])
                is_ahead = segment["start"] > job["position"]
                may_be_right = is_ahead | (is_met & segment["start_word"].equals(job["word"]))
                # Only a bridge marks the symbols that lie past the end of the data.
                is_usable = may_be_right & (segment["end"] <= job["stream_bits"])
                # With a branch, the next segment's address need not wait for these comparisons.
                stop.value = segment["start"]
                with f.when(is_usable.equals(0), rarely=True):
                    stop.value, candidate.value = f.index(-1), f.computed_here(segment["next"])
                otherwise()
                with f.if_else(piece.value < job["groups"] * LANES) as at_end:
                    candidate.value = self._tables.part("first_segments")[piece.value]
                    piece.value += 1
                    at_end()
                    stop.value = job["stream_bits"] + 1
        return stop.value

    def _bridge(self, stop: Expr) -> Expr:
        """Decode one segment that ends at the first symbol from ``stop`` on. Return its number."""
        f, job, lane = self._f, self._job, self._lane
        number = job["claimed_segments"]
        f.give_up_if((number >= job["capacity"]) | (job["position"] > job["stream_bits"]), job)
        job["claimed_segments"] = number + 1
        reader, count = HuffmanReader(f, job, self._tables, lane), f.counter()
        reader.seek(job["position"], job["word"])
        with f.repeat_while(lambda: (count.value < SEGMENT_TOKENS) & (reader.position() < stop)):
            reader.refill()
            reader.step(count.value)
            count.value += 1
        words = lane.part("step_words")
        words[count.value - 1] |= f.where(reader.position() > job["stream_bits"], INVALID, 0)
        with f.loop(count.value, SEGMENT_TOKENS) as index:
            words[index], lane.part("step_bits")[index] = IDLE_WORD, 0
        segment = self._segment(number)
        segment["end"], segment["end_word"] = reader.position(), reader.word()
        segment["count"] = count.value
        write_tokens(f, lane, number)
        return number

    def _accept(self, number: Expr) -> None:
        """Append a span. No segment is accepted twice, so the spans have room."""
        f, job, segment = self._f, self._job, self._segment(number)
        span = job.follow("spans", Span, job["span_count"])
        span["segment"], span["count"], span["first_block"] = (
            number,
            segment["count"],
            job["blocks"],
        )
        predictions = job.part("predictions")
        for component in range(MAX_COMPONENTS):
            span.part("predictions")[component] = predictions[component]
            predictions[component] += segment.part("dc_sums")[component]
        with f.when(segment["flags"].differs(0) | self._has_stale_predictions(), rarely=True):
            self._resolve_flags(span)
        job["position"], job["word"] = segment["end"], segment["end_word"]
        job["blocks"] += segment["blocks"]
        job["span_count"] += 1

    def _has_stale_predictions(self) -> Expr:
        """Return whether the first MCU after the latest restart continues in the next segment."""
        job = self._job
        end_of_mcu = job["restarts"] * job["restart_blocks"] + job["mcu_blocks"]
        return (job["restarts"] > 0) & (job["blocks"] < end_of_mcu)

    def _resolve_flags(self, span: Record) -> None:
        """Check a span's flagged tokens, and clear their flags.

        A restart resets the DC predictions. That is folded into the DC differences of the next MCU,
        so that reconstruction needs to know nothing of restarts.
        """
        f, job, predictions = self._f, self._job, self._job.part("predictions")
        for component in range(MAX_COMPONENTS):
            predictions[component] = span.part("predictions")[component]
        tokens, index = tokens_of(job, span["segment"]), f.counter()
        with f.repeat_while(lambda: index.value < span["count"]):
            index.value = self._next_dc_or_flag(tokens, index.value, span["count"])
            with f.when(index.value < span["count"]):
                token = Record(f, ctypes.c_uint16 * 2, tokens + index.value * TOKEN_BYTES)
                block = span["first_block"] - 1 + (token[0] & BLOCK_PITCH - 1)
                with f.if_else((token[0] & INVALID).differs(0)) as otherwise:
                    f.give_up_if(block < job["needed_blocks"], job)
                    span["count"] = index.value
                    otherwise()
                    self._resolve_dc(token, block)
                index.value += 1

    def _next_dc_or_flag(self, tokens: Expr, start: Expr, count: Expr) -> Expr:
        """Return the index of the next DC or flagged token, or at least ``count`` if none is."""
        f = self._f
        first, found = f.counter(start & -f.lanes), f.counter()
        skipped = f.counter(start & f.lanes - 1)
        with f.repeat_while(lambda: found.value.equals(0) & (first.value < count)):
            vector = f.load(tokens + first.value * TOKEN_BYTES, f.words)
            is_dc = (vector & 0xFFFF & -BLOCK_PITCH).equals(0)
            found.value = f.lane_bits(is_dc | (vector & FLAGS).differs(0)) & -1 << skipped.value
            first.value += f.lanes
            skipped.value = 0
        return first.value - f.lanes + f.trailing_zeros(found.value | 1 << f.lanes)

    def _resolve_dc(self, token: Record, block: Expr) -> None:
        f, job, predictions = self._f, self._job, self._job.part("predictions")
        with f.when((token[0] & AFTER_RESTART).differs(0)):
            job["restarts"] += 1
            f.give_up_if(block.differs(job["restarts"] * job["restart_blocks"]), job)
            token[0] -= AFTER_RESTART
        blocks = job.follow("parameters", Parameters).part("blocks")
        within = block.trunc_rem(job["mcu_blocks"])
        component = blocks.part(within)["component"]
        is_first = within.equals(0) | component.differs(0)  # only luma has several blocks
        is_reset = is_first & (block - within).equals(job["restarts"] * job["restart_blocks"])
        token[1] -= f.where(is_reset, predictions[component], 0)
        predictions[component] += token[1]

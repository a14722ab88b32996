"""Sizes the decoder's buffers from a file's header, and runs its two stages on threads."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from samepix.core.geometry import Rect, ceil_div, round_up
from samepix.kernels.jpeg.layout import (
    ALIGNED_PIXELS,
    COEFFICIENT_BYTES,
    LANES,
    MARKER_BYTES,
    MAX_GROUPS,
    MAX_ROUNDS,
    MIN_PIECE_BYTES,
    OVERRUN_PIXELS,
    SEGMENT_TOKENS,
    SEGMENTS_PER_CLAIM,
    STREAM_PADDING,
    TOKEN_BYTES,
    DecodeJob,
    DecodeStatus,
    DecodeTables,
    McuFormat,
    Phase,
    PixelRequest,
    Segment,
    Span,
)
from samepix.kernels.lang import jit
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.llvm import Module
from samepix.runtime.threads import on_threads

# The address of a buffer of each size, and what keeps them alive.
_Reserved = tuple[Sequence[int], object]
ReserveBuffers = Callable[[Sequence[int]], _Reserved]
# Waking a thread takes about as long as decoding this much.
_SCAN_BYTES_PER_THREAD, _PIXELS_PER_THREAD = 48 << 10, 1 << 18
_BANDS_PER_THREAD = 3  # a few even out the load; each repeats a row of MCUs
_TABLES_BYTES, _SEGMENT_BYTES, _SPAN_BYTES = map(ctypes.sizeof, (DecodeTables, Segment, Span))


class BaselineScan(NamedTuple):
    """What a header says about the one scan of a baseline file.

    Attributes:
        restart_interval: The MCUs between restart markers, or 0.
        parameters: The bytes of a `layout.Parameters` whose blocks agree with ``sampling``.
        shares_tables: Whether three components have the same Huffman tables. The codes then do not
            tell the blocks apart, so pieces synchronise only at restart markers.
    """

    height: int
    width: int
    sampling: McuFormat
    restart_interval: int
    parameters: bytes
    shares_tables: bool


class IrregularStream(Exception):
    """The coded data is damaged or unusual, so another decoder must say what its pixels are."""


def row_layout(window: Rect, pixel_bytes: int) -> tuple[int, int]:
    """Return the first column and the bytes of a row in which `Coefficients.write` stays."""
    first = window.left - window.left % ALIGNED_PIXELS
    end = round_up(window.left + window.width + OVERRUN_PIXELS, ALIGNED_PIXELS)
    return first, (end - first) * pixel_bytes


class Coefficients:
    """The entropy-decoded blocks of a scan, from which any rectangle above ``bottom`` can be made.

    Args:
        address: Where the coded data starts. It is read only here.
        nbytes: From there to the end of the file.

    Raises:
        IrregularStream: If libjpeg would have to repair or refuse the stream.
    """

    def __init__(
        self,
        scan: BaselineScan,
        address: int,
        nbytes: int,
        bottom: int,
        threads: int,
        reserve: ReserveBuffers,
        isa: Isa,
    ) -> None:
        height, width, sampling, interval, parameters, _ = scan
        self.scan, self._bottom, self._reserve = scan, bottom, reserve
        self._reconstruct = _reconstruction_stage(isa, sampling)
        self._plane_pitch = sampling.plane_pitch(width)
        self._scratch_sizes = COEFFICIENT_BYTES, sampling.plane_rows * self._plane_pitch
        columns, blocks = ceil_div(width, sampling.mcu_width), sampling.mcu_blocks
        mcus = columns * ceil_div(height, sampling.mcu_height)
        rows = ceil_div(min(bottom + sampling.down - 1, height), sampling.mcu_height)
        markers = (mcus - 1) // interval if interval else 0
        if nbytes < 2 * markers + mcus * blocks // 4:  # a block has at least two bits
            raise IrregularStream
        threads = max(min(threads, nbytes // _SCAN_BYTES_PER_THREAD), 1)
        capacity = _segment_capacity(nbytes, mcus * blocks, threads)
        (chunk, planes, *buffers), self._owner = reserve(
            (
                *self._scratch_sizes,
                _TABLES_BYTES,
                nbytes + markers * (MARKER_BYTES - 2) + STREAM_PADDING,
                8 * (markers + 1),
                capacity * SEGMENT_TOKENS * TOKEN_BYTES,
                capacity * _SEGMENT_BYTES,
                capacity * _SPAN_BYTES,
            )
        )
        self._idle_scratch: list[_Reserved] = [((chunk, planes), None)]
        self._job = job = DecodeJob(
            *(address, parameters, *buffers, nbytes, markers, capacity, height, width, blocks),
            *(mcus * blocks, rows * columns * blocks, (interval or mcus) * blocks, threads),
        )
        run = partial(_entropy_stage(isa), ctypes.addressof(job))
        run(Phase.ALL if threads == 1 else Phase.PREPARE)
        while job.status == DecodeStatus.MORE:
            on_threads(partial(run, Phase.DECODE), min(threads, job.groups))
            if job.status == DecodeStatus.MORE:
                run(Phase.JOIN)
        self._check()

    def _check(self) -> None:
        if self._job.status != DecodeStatus.DONE:
            raise IrregularStream

    def write(self, window: Rect, target: int, pitch: int, threads: int = 1) -> None:
        """Write the pixels of ``window``, and junk beside them in the same rows.

        Args:
            target: The address that the image's first pixel has, or would have.
            pitch: The bytes from one row to the next.

        Raises:
            IrregularStream: If a coefficient is so large that decoders disagree on the result.
        """
        top, left, height, width = window
        assert 0 <= top <= top + height <= min(self._bottom, self.scan.height)
        assert 0 <= left <= left + width <= self.scan.width
        threads = min(threads, height * width // _PIXELS_PER_THREAD)
        if threads > 1:
            step = ceil_div(height, threads * _BANDS_PER_THREAD)
            tops = iter(range(top, top + height, step))

            def claim_bands() -> None:
                for start in tops:
                    band = Rect(start, left, min(step, top + height - start), width)
                    self.write(band, target, pitch)

            on_threads(claim_bands, threads)
        elif height and width:
            try:
                scratch = self._idle_scratch.pop()
            except IndexError:  # other threads are using it
                scratch = self._reserve(self._scratch_sizes)
            request = PixelRequest(
                top, left, top + height, left + width, target, pitch, *scratch[0], self._plane_pitch
            )
            self._reconstruct(ctypes.addressof(self._job), ctypes.addressof(request))
            self._idle_scratch.append(scratch)
            self._check()


def _segment_capacity(nbytes: int, blocks: int, threads: int) -> int:
    """Return how many segments to make room for. Photos fill about half; the rest is not touched.

    A stream that needs more counts as irregular.
    """
    bits = 8 * nbytes
    tokens = min(6 * blocks + bits // 3, 3 * bits)
    groups = min(nbytes // (LANES * MIN_PIECE_BYTES), MAX_GROUPS) + MAX_ROUNDS
    unfinished_claims = threads * MAX_ROUNDS
    return tokens // SEGMENT_TOKENS + 2 * LANES * groups + SEGMENTS_PER_CLAIM * unfinished_claims


_Stage = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)


# The generators are imported only if the disk cache lacks their code.
@cache
def _entropy_stage(isa: Isa) -> Callable[[int, int], None]:
    def generate(module: Module) -> None:
        from samepix.kernels.jpeg import entropy

        entropy.generate(module, isa)

    return _Stage(jit.compiled("JPEG entropy", isa, generate))


@cache
def _reconstruction_stage(isa: Isa, sampling: McuFormat) -> Callable[[int, int], None]:
    def generate(module: Module) -> None:
        from samepix.kernels.jpeg import reconstruct

        reconstruct.generate(module, isa, sampling)

    return _Stage(jit.compiled(("JPEG pixels", sampling), isa, generate))

"""Generates ``void entry(ptr job, ptr request)``, which turns a rectangle's tokens into pixels.

It works on one row of MCUs at a time, so its memory stays in the cache. Tokens are scattered into a
chunk of blocks, the blocks are transformed into a ring of sample rows for each component, and those
are upsampled and converted into the target.
"""

from samepix.kernels.jpeg import color
from samepix.kernels.jpeg.idct import SAMPLE_PITCH, inverse_dct
from samepix.kernels.jpeg.layout import (
    ALIGNED_PIXELS,
    BLOCK_PITCH,
    BLOCK_SIDE,
    CHUNK_BLOCKS,
    CHUNK_OFFSET,
    COEFFICIENTS,
    MAX_COMPONENTS,
    PLANE_MARGIN,
    SEGMENT_TOKENS,
    TOKEN_BYTES,
    DecodeJob,
    DecodeTables,
    McuFormat,
    PixelRequest,
    Span,
)
from samepix.kernels.jpeg.routine import Record, Routine
from samepix.kernels.jpeg.tokens import tokens_of
from samepix.kernels.lang import jit
from samepix.kernels.lang.expr import I32, I64, POINTER, Expr, Operand, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.llvm import Module

_I16 = Type("i16")
_TOKENS_PER_ITERATION = 8
_SPANS_AHEAD, _CACHE_LINE = 6, 64


def generate(module: Module, isa: Isa, sampling: McuFormat) -> None:
    _Reconstruction(module, isa, sampling).build()


class _Reconstruction(Routine):
    def __init__(self, module: Module, isa: Isa, sampling: McuFormat) -> None:
        super().__init__(module, jit.ENTRY, [POINTER, POINTER], isa)
        self.sampling = sampling
        self.job, request = (
            Record(self, DecodeJob, self.arguments[0]),
            Record(self, PixelRequest, self.arguments[1]),
        )
        self.height, self.width = self.job["height"], self.job["width"]
        self.top, self.bottom = request["top"], request["bottom"]
        self.left, self.right = request["left"], request["right"]
        self.target, self.target_pitch = request["target"], request["target_pitch"]
        self.planes, self.plane_pitch = request["planes"], request["plane_pitch"]
        self.chunk = request["coefficients"] + CHUNK_OFFSET
        self.samples = self.stack(BLOCK_SIDE * SAMPLE_PITCH)
        self.first_column, self.end_column = self._mcu_range(
            self.left, self.right, self.width, sampling.across
        )

    def _mcu_range(self, start: Expr, end: Expr, length: Expr, factor: int) -> tuple[Expr, Expr]:
        """Return the MCUs that these pixels depend on. Upsampling reads one pixel further."""
        reach, side = factor - 1, factor * BLOCK_SIDE
        last = self.minimum(end + reach, length) - 1
        return self.maximum(start - reach, 0) // side, last // side + 1

    def build(self) -> None:
        sampling = self.sampling
        columns = (self.width + sampling.mcu_width - 1) // sampling.mcu_width
        first_row, end_row = self._mcu_range(self.top, self.bottom, self.height, sampling.down)
        chunk_mcus, y = CHUNK_BLOCKS // sampling.mcu_blocks, self.counter(self.top)
        with self.loop(first_row, end_row) as row:
            with self.loop(self.first_column, self.end_column, chunk_mcus) as column:
                mcus = self.minimum(self.end_column - column, chunk_mcus)
                self._transform_chunk((row * columns + column) * sampling.mcu_blocks, mcus)
                self._copy_to_planes(row, column - self.first_column, mcus)
            if sampling.across > 1 and sampling.output != "luma":
                self._repeat_edges(row)
            # With subsampled rows, the last one waits for the next row of MCUs.
            ready = (row + 1) * sampling.mcu_height - (sampling.down - 1)
            end = self.where(row + 1 < end_row, self.minimum(ready, self.bottom), self.bottom)
            with self.repeat_while(lambda: y.value < end):
                self._write_row(y.value)
                y.value += 1
        self.finish()

    # Coefficients

    def _transform_chunk(self, first_block: Expr, mcus: Expr) -> None:
        count, per_vector = mcus * self.sampling.mcu_blocks, 2 * self.lanes
        with self.loop(0, count, per_vector) as block:
            for index in range(COEFFICIENTS):
                address = self.chunk + 2 * (index * BLOCK_PITCH + block)
                self.store(address, self.constant(0, self.bytes))
        first_span = self._span_before(first_block)
        self._scatter(first_span, first_block, count)
        self._sum_dc(self._span(first_span), first_block, mcus)
        tables = self.job.follow("tables", DecodeTables)
        with self.loop(0, count, per_vector) as block:
            coefficients, samples = self.chunk + 2 * block, self.samples + BLOCK_SIDE * block
            phase = block % self.sampling.mcu_blocks
            overflows = inverse_dct(self, tables, coefficients, samples, phase, count - block)
            self.give_up_if(overflows, self.job)

    def _span(self, index: Expr) -> Record:
        return self.job.follow("spans", Span, index)

    def _span_before(self, block: Expr) -> Expr:
        """Return the index of the span in which this block starts."""
        low, count = self.counter(), self.counter(self.job["span_count"])
        with self.repeat_while(lambda: count.value > 1):
            half = count.value >> 1
            low.value += self.where(self._span(low.value + half)["first_block"] <= block, half, 0)
            count.value -= half
        return low.value

    def _scatter(self, first_span: Expr, first_block: Expr, count: Expr) -> None:
        """Write the tokens of every span that overlaps the chunk.

        Those of other blocks land in the `SEGMENT_BLOCKS` unused places between the chunk's rows.
        """
        index, end = self.counter(first_span), self.counter(self.job["span_count"])
        with self.repeat_while(lambda: index.value < end.value):
            span = self._span(index.value)
            continued = span["first_block"] - 1 - first_block
            with self.if_else(continued < count) as otherwise:
                self._prefetch_span(self.minimum(index.value + _SPANS_AHEAD, end.value - 1))
                origin = self.chunk + 2 * self.maximum(continued, -BLOCK_PITCH)
                self._scatter_span(tokens_of(self.job, span["segment"]), span["count"], origin)
                index.value += 1
                otherwise()
                end.value = 0

    def _prefetch_span(self, index: Expr) -> None:
        """The segments of the lanes alternate in memory, which the processor does not foresee."""
        tokens = tokens_of(self.job, self._span(index)["segment"])
        for offset in range(0, SEGMENT_TOKENS * TOKEN_BYTES, _CACHE_LINE):
            self.prefetch(tokens + offset)

    def _scatter_span(self, tokens: Expr, count: Expr, origin: Expr) -> None:
        def scatter(first: Expr, number: int) -> None:
            # All are loaded first, so that no load waits for the address of a store.
            address = tokens + first * TOKEN_BYTES
            loaded = [self.load(address + index * TOKEN_BYTES, I32) for index in range(number)]
            for token in loaded:
                place = self.zero_extend(token & 0xFFFF, "i64")
                self.store(origin + 2 * place, self.convert(token >> 16, "i16"))

        whole = count & -_TOKENS_PER_ITERATION
        with self.loop(0, whole, _TOKENS_PER_ITERATION) as first:
            scatter(first, _TOKENS_PER_ITERATION)
        with self.loop(whole, count) as index:
            scatter(index, 1)

    def _sum_dc(self, span: Record, first_block: Expr, mcus: Expr) -> None:
        """Replace the DC differences by their running sums, from the first span's predictions."""
        sampling = self.sampling
        sums = [
            self.variable(self.convert(span.part("predictions")[component], "i16"))
            for component in range(MAX_COMPONENTS)
        ]
        first = self.maximum(span["first_block"] - first_block, -CHUNK_BLOCKS // 2)
        whole_mcus_before = (sampling.mcu_blocks - 1 - first) // sampling.mcu_blocks
        start = 0 - whole_mcus_before * sampling.mcu_blocks
        with self.loop(start, first) as block:  # the predictions already include these
            self.store(self.chunk + 2 * block, self.constant(0, _I16))
        with self.loop(start, mcus * sampling.mcu_blocks, sampling.mcu_blocks) as block:
            for offset, component in enumerate(sampling.block_components):
                address = self.chunk + 2 * (block + offset)
                sums[component].value += self.load(address, _I16)
                self.store(address, sums[component].value)

    # Samples

    def _plane_row(self, component: int, row: Operand) -> Expr:
        """Return where a row of the image has the samples of the rectangle's first MCU."""
        rows = self.sampling.ring_rows
        index = component * rows + (self.index(row) & rows - 1)
        return self.planes + index * self.plane_pitch + PLANE_MARGIN

    def _copy_to_planes(self, mcu_row: Expr, first_mcu: Expr, mcus: Expr) -> None:
        sampling = self.sampling
        # For each run of adjacent blocks: its component, first row, first block, and blocks.
        runs = [
            (
                0,
                (mcu_row * sampling.down + down) * BLOCK_SIDE,
                down * sampling.across,
                sampling.across,
            )
            for down in range(sampling.down)
        ]
        if sampling.output != "luma":
            runs += [(c, mcu_row * BLOCK_SIDE, sampling.mcu_blocks - 3 + c, 1) for c in (1, 2)]
        with self.loop(0, BLOCK_SIDE) as row:
            targets = [self._plane_row(component, top + row) for component, top, _, _ in runs]
            with self.loop(0, mcus) as mcu:
                source = (
                    self.samples + row * SAMPLE_PITCH + mcu * (sampling.mcu_blocks * BLOCK_SIDE)
                )
                for target, (_, _, block, blocks) in zip(targets, runs, strict=True):
                    run = self.load(source + block * BLOCK_SIDE, I64._replace(lanes=blocks))
                    self.store(target + (first_mcu + mcu) * (blocks * BLOCK_SIDE), run)

    def _repeat_edges(self, mcu_row: Expr) -> None:
        """Repeat the chroma at each end. libjpeg ignores the samples past the image's edge."""
        end = self.minimum((self.width + 1) >> 1, self.end_column * BLOCK_SIDE)
        end -= self.first_column * BLOCK_SIDE
        with self.loop(0, BLOCK_SIDE) as row:
            for component in 1, 2:
                samples = self._plane_row(component, mcu_row * BLOCK_SIDE + row)
                self.store(samples + -1, self.load(samples, Type("i8")))
                self.store(samples + end, self.load(samples + (end - 1), Type("i8")))

    def _write_row(self, y: Expr) -> None:
        """Write whole vectors of pixels, starting at an aligned column."""
        sampling, origin = self.sampling, self.first_column * self.sampling.mcu_width
        target = self.target + y * self.target_pitch + origin * sampling.pixel_bytes
        start, end = (self.left & -ALIGNED_PIXELS) - origin, self.right - origin
        luma = self._plane_row(0, y)
        if sampling.output == "luma":
            with self.loop(start, end, self.vector_bytes) as x:
                self.store(target + x, self.load(luma + x, self.bytes))
            return
        if sampling.across > 1:
            self._sum_columns(y, start, end)
        with self.loop(start, end, self.vector_bytes) as x:
            below = target + (self.target_pitch + x * sampling.pixel_bytes)
            for offset in range(0, self.vector_bytes * sampling.pixel_bytes, _CACHE_LINE):
                self.prefetch(below + offset)
            channels = [color.full_resolution(self, luma + x)]
            channels += [self._chroma(component, y, x) for component in (1, 2)]
            if sampling.output == "converted":
                even, odd = (color.to_rgb(self, *values) for values in zip(*channels, strict=True))
                channels = list(zip(even, odd, strict=True))
            else:
                channels[1:] = [(a + color.NEUTRAL, b + color.NEUTRAL) for a, b in channels[1:]]
            color.store_padded(self, target + x * sampling.pixel_bytes, channels)

    def _sums_row(self, component: int) -> Expr:
        """Return where a component has its column sums. Each int16 belongs to two pixels."""
        index = MAX_COMPONENTS * self.sampling.ring_rows + component - 1
        # The sums are stored in aligned vectors, from the one before the first pixel.
        return self.planes + index * self.plane_pitch + (PLANE_MARGIN + 2)

    def _sum_columns(self, y: Expr, start: Expr, end: Expr) -> None:
        """Upsample vertically. As a loop of its own, this is done once for each sample."""
        near = far = y >> self.sampling.down - 1
        if self.sampling.down > 1:
            far = self.clip(near + 2 * (y & 1) - 1, 0, (self.height - 1) >> 1)
        with self.loop(start - 2, end + 2, self.vector_bytes) as x:
            for component in 1, 2:
                rows = (self._plane_row(component, row) + (x >> 1) for row in (near, far))
                self.store(self._sums_row(component) + x, color.column_sums(self, *rows))

    def _chroma(self, component: int, y: Expr, x: Expr) -> color.EvenAndOdd:
        """Return a vector's chroma, centred on zero."""
        if self.sampling.across > 1:
            return color.upsampled(self, self._sums_row(component) + x, self.sampling.down > 1)
        even, odd = color.full_resolution(self, self._plane_row(component, y) + x)
        return even - color.NEUTRAL, odd - color.NEUTRAL

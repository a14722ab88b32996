"""Applies the steps after the core, stores the pixels in the target, and fills the padding."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from samepix.core.dtypes import ITEMSIZE
from samepix.kernels import pixel
from samepix.kernels.cpu.context import CACHE_LINE, KernelContext, KernelKey
from samepix.kernels.lang.expr import F32, Expr, Operand, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.pixel import Channels
from samepix.runtime.cpu_cache import cache_bytes

_AFFINE_TERMS = 5
_ROWS_AHEAD = 3  # for prefetching blocks, which are too many streams for the hardware prefetcher


def streams_blocks(key: KernelKey, fields: dict[str, int], shape: Sequence[int], isa: Isa) -> bool:
    """Return whether a target of this shape exceeds the cache, and its blocks are a line wide."""
    return bool(
        key.layout == "planar"
        and not key.mirrored
        and isa.is_x86_vector
        and key.core in ("copy", "fixed")
        and key.variant.target_dtype == "float32"
        and 4 * fields["block_width"] >= CACHE_LINE
        and fields["target_c"] % CACHE_LINE == 0
        and (fields["copies"] == 1 or fields["target_copy"] % CACHE_LINE == 0)
        and cache_bytes()
        and 4 * math.prod(shape) > cache_bytes()
    )


class PixelStore:
    """Stores pixels. The caller has already applied the store steps before ``first_step``."""

    def __init__(self, f: KernelContext, first_step: int = 0) -> None:
        self.f = f
        self.dtype = f.variant.target_dtype
        self.itemsize = ITEMSIZE[self.dtype]
        self.element = f"i{8 * self.itemsize}"
        self.channels = range(f.variant.target_channels)
        steps = {"planar": self.itemsize, "packed": self.itemsize * len(self.channels)}
        self.pixel_step = steps.get(f.key.layout, f["target_x"]) * (-1 if f.key.mirrored else 1)
        earlier = f.variant.load_color + f.variant.store_steps[:first_step]
        # From the current row of blocks to the one to prefetch, which may be in other blocks.
        self._ahead = f.variable(f.index(0))
        self._steps = pixel.program(f, f.variant.store_steps[first_step:], self._constant, earlier)
        self._load_affine_terms()

    def _load_affine_terms(self) -> None:
        terms = range(_AFFINE_TERMS if self.f.key.affine else 0)
        self._affine = [*zip(*map(self._affine_term, terms), strict=True)]

    def _affine_term(self, term: int) -> list[Expr]:
        first = self.f["byte_table"] + 4 * term
        cells = [first + 4 * _AFFINE_TERMS * channel for channel in self.channels]
        return self._in_lanes([self.f.reload(cell, F32) for cell in cells])

    def _constant(self, index: Operand) -> Expr:
        """Return a step's constant. Interleaved steps have only such with one for each channel."""
        if not self.f.key.interleaved:
            return self.f.constant_at(index)
        assert isinstance(index, int)
        own = index % len(self.channels)
        return self._in_lanes([self.f.constant_at(index - own + c) for c in self.channels])[own]

    def _in_lanes(self, by_channel: Sequence[Expr]) -> list[Expr]:
        """Return vectors in which each lane has the number for its channel."""
        vectors = [*map(self.f.broadcast, by_channel)]
        return self.f.interleaved(vectors) if self.f.key.interleaved else vectors

    def row_address(self, y: Expr) -> Expr:
        """Return the address of the content's row ``y``, or with blocks, of its canvas row."""
        f = self.f
        row = self._canvas_row(y + f["top"])
        return row if f.variant.blocked else row + f["left"] * f["target_x"]

    def _canvas_row(self, y: Expr) -> Expr:
        f = self.f
        if not f.variant.blocked:
            return f["target"] + y * f["target_y"]

        def offset(y: Expr) -> Expr:
            block, inner = self._block_position("row", y)
            return block + inner * f["target_y"]

        self._ahead.value = offset(f.minimum(y + _ROWS_AHEAD, f["canvas_rows"] - 1)) - offset(y)
        return f["target"] + offset(y)

    def _block_position(self, axis: str, index: Expr) -> tuple[Expr, Expr]:
        """Return a canvas row's or column's share of its block's offset, and its index there."""
        f = self.f
        entry = f[f"{axis}_blocks"] + index * 8
        return f.load_index(entry) * f["target_block"], f.load_index(entry + 4)

    def write(self, row: Expr, x: Expr, values: Channels, end: Expr | None = None) -> None:
        """Apply the last steps to the pixels from column ``x``, and store those before ``end``."""
        f = self.f
        bits = self._last_steps(values)
        left = f["left"] if f.variant.blocked else 0
        self._store(row, x + left, (f["columns"] if end is None else end) + left, bits)

    def _last_steps(self, values: Channels) -> Channels:
        return [self._bits(value, channel) for channel, value in enumerate(self._steps(values))]

    @property
    def _is_one_plane(self) -> bool:
        key, is_dense = self.f.key, (self.f.key.layout, len(self.channels)) == ("planar", 1)
        return is_dense and not (key.variant.blocked or key.mirrored)

    def write_run(self, row: Expr, x: Expr, run: Sequence[Channels]) -> None:
        """Write four consecutive vectors, all of which are inside the row."""
        f = self.f
        if self._is_one_plane and self.itemsize == 1:
            self.put(row + x, f.narrow_in_order([self._last_steps(values)[0] for values in run]))
            return
        for index, values in enumerate(run):
            self.write(row, x + index * f.lanes, values, end=x + (index + 1) * f.lanes)

    @property
    def takes_int16(self) -> bool:
        """Whether the last steps only saturate one dense channel to a byte or an int16."""
        variant = self.f.variant
        only_rounds = [step.kind for step in variant.store_steps] == [
            "round"
        ] and not variant.mapped
        return only_rounds and self.dtype in ("uint8", "int16") and self._is_one_plane

    def write_int16(self, row: Expr, x: Expr, vectors: Sequence[Expr]) -> None:
        """Store whole vectors of consecutive values without widening them. See `takes_int16`."""
        f = self.f
        if self.dtype == "uint8":
            vectors = [f.narrow_in_order(vectors[i : i + 2]) for i in range(0, len(vectors), 2)]
        for index, vector in enumerate(vectors):
            f.store(row + (x * self.itemsize + index * f.vector_bytes), vector)

    def write_row(
        self, row: Expr, values_at: Callable[[Expr], Channels], any_column: bool = False
    ) -> None:
        """Write a whole row, given a function that returns the vector from a column on.

        That column is a multiple of the lanes, unless the function takes ``any_column``.
        """
        f = self.f
        self._load_affine_terms()  # again, or LLVM would keep them on the stack through this loop
        if not (f.variant.blocked and any_column):
            done, lanes = f.index(0), range(0, 4 * f.lanes, f.lanes)
            if self._is_one_plane:  # the loop itself would cost as much as its work
                with f.loop(0, done := f["columns"] & -lanes.stop, lanes.stop) as x:
                    self.write_run(row, x, [values_at(x + lane) for lane in lanes])
            with f.loop(done, f["columns"], f.lanes) as x:
                self.write(row, x, values_at(x))
            return
        # A vector that straddled two blocks would take twice the stores.
        start = f.variable(f.index(0))
        with f.repeat_while(lambda: start.value < f["columns"]):
            first = start.value
            block, inner = self._block_position("column", first + f["left"])
            start.value = end = f.minimum(first + f["block_width"] - inner, f["columns"])
            write = self._stream_block if f.key.streams else self._write_block
            write(row + (block + inner * f["target_x"]), first, end, values_at)

    def _stream_block(
        self, address: Expr, first: Expr, end: Expr, values_at: Callable[[Expr], Channels]
    ) -> None:
        """Do as `_write_block`, but store whole cache lines without first reading them."""
        f, per_line = self.f, CACHE_LINE // self.itemsize
        gap = (0 - f.address_value(address)) & (CACHE_LINE - 1)
        start = f.where((gap & 3).equals(0), f.minimum(first + (gap >> 2), end), end)
        stop = start + ((end - start) & -per_line)
        with f.loop(start, stop, per_line) as x:
            lanes = range(0, per_line, f.lanes)
            line = [self._to_vectors(self._last_steps(values_at(x + lane))) for lane in lanes]
            with f.loop_at_least_once(f["copies"]) as copy:
                target = address + ((x - first) * self.itemsize + copy * f["target_copy"])
                for channel in self.channels:
                    for index, vectors in enumerate(line):
                        offset = f["target_c"] * channel + index * f.vector_bytes
                        f.stream(target + offset, vectors[channel])
        with f.when(stop - start < end - first), f.loop(0, 2) as side:
            left, right = f.where(side > 0, stop, first), f.where(side > 0, end, start)
            self._write_block(address + (left - first) * self.itemsize, left, right, values_at)

    def _write_block(
        self, address: Expr, first: Expr, end: Expr, values_at: Callable[[Expr], Channels]
    ) -> None:
        """Write the columns of a row that are in one block. ``address`` is that of the first."""
        f = self.f

        def write(*columns: Expr, count: Expr) -> None:
            vectors = [self._to_vectors(self._last_steps(values_at(x))) for x in columns]
            with self._each_copy(address + (columns[0] - first) * self.pixel_step) as target:
                for x, each in zip(columns, vectors, strict=True):
                    place = target + (x - columns[0]) * self.pixel_step
                    self._store_lanes(place, each, f.index(0), count)

        # The last vector overlaps the one before it, which avoids a partial store.
        last = end - f.lanes
        with f.when_else((last > first) & (last <= first + f.lanes)) as otherwise:
            write(first, last, count=f.index(f.lanes))  # faster than a loop
            otherwise()
            with f.loop(first, end, f.lanes) as column:
                x = f.clip(last, first, column)
                write(x, count=end - x)

    @contextmanager
    def _each_copy(self, address: Expr) -> Iterator[Expr]:
        """Loop over the copies of a block, which repeat an image to fill a patch's frames."""
        f = self.f
        with f.loop_at_least_once(f["copies"]) as copy:
            target = address + copy * f["target_copy"]
            self._prefetch(target + self._ahead.value)
            yield target

    def prefetch(self, row: Expr, x: Expr) -> None:
        """Prefetch the target, for a core whose runs are too short for the hardware prefetcher."""
        if not self.f.variant.blocked:
            self._prefetch(row + x * self.pixel_step)

    def _prefetch(self, address: Expr) -> None:
        f = self.f
        if f.key.layout == "planar":
            for channel in self.channels:
                f.prefetch(address + f["target_c"] * channel)
        elif f.key.layout == "packed":
            for offset in range(0, len(self.channels) * self.itemsize * f.lanes, CACHE_LINE):
                f.prefetch(address + offset)

    def fill_padding(self) -> None:
        """Fill the padding beside this band, and above or below it if no other band is there."""
        f = self.f
        fill = self._in_lanes([f[f"fill_{channel}"] for channel in self.channels])
        top, bottom = f["top"], f["top"] + f["rows"]
        start = f.where(f["band_start"] > 0, top + f["band_start"], 0)
        end = f.where(f["band_end"] < f["rows"], top + f["band_end"], f["canvas_rows"])
        padded = (f["rows"] < f["canvas_rows"]) | (f["columns"] < f["canvas_columns"])
        slices = f["depth"] if f.variant.stencil and f.variant.stencil.volumetric else 1
        with f.when(padded), f.loop(0, slices) as z, f.loop(start, end) as y, f.loop(0, 2) as side:
            skipped = f.where((y >= top) & (y < bottom), f["columns"], 0)
            first = f.where(side > 0, f["left"] + skipped, 0)
            last = f.where(side > 0, f["canvas_columns"], f["left"])
            row = self._canvas_row(y) + z * f["target_z"]
            # Whole vectors are quicker, and the content is written after them.
            with f.loop(first, last, f.lanes) as column:
                x = f.clip(f["canvas_columns"] - f.lanes, 0, column)
                self._store(row, x, f["canvas_columns"], fill)

    def _bits(self, value: Expr, channel: int) -> Expr:
        f = self.f
        if f.key.affine == "cast":
            value = f.float32(value)
        elif f.key.affine:
            a_high, a_low, mean, b_high, b_low = self._affine[channel]
            x = f.float32(value)
            value = f.generic("fma", x, a_high, x * a_low)
            if f.key.affine == "whole":
                centred = value - mean
                value = f.generic("fma", centred, b_high, centred * b_low)
        elif f.variant.mapped:
            # Lanes past the content are undefined, so the index is masked.
            table = f["byte_table"] + 1024 * channel
            return f.gather(f.lane_addresses(table, (value & 255) << 2), "i32")
        if self.dtype == "float16" and f.has_float16:
            return f.zero_extend(f.bitcast(f.convert(value, "f16"), "i16"), "i32")
        return pixel.to_bits(f, value, self.dtype)

    def _store(self, row: Expr, x: Expr, end: Expr, bits: Channels) -> None:
        f, vectors = self.f, self._to_vectors(bits)
        if not f.variant.blocked:
            self._store_lanes(row + x * self.pixel_step, vectors, f.index(0), end - x)
            return
        # A vector may straddle blocks, and is then stored in parts.
        count, done = f.minimum(end - x, f.lanes), f.variable(f.index(0))
        with f.repeat_while(lambda: done.value < count):
            first = done.value
            block, inner = self._block_position("column", x + first)
            done.value = last = f.minimum(count, first + f["block_width"] - inner)
            with self._each_copy(row + (block + (inner - first) * f["target_x"])) as address:
                self._store_lanes(address, vectors, first, last)

    def _to_vectors(self, bits: Channels) -> Channels:
        """Return the vectors to store: one for each channel, or a run of interleaved pixels."""
        f = self.f
        if f.key.mirrored:
            bits = [f.shuffle([word], range(f.lanes)[::-1]) for word in bits]
        narrow = [f.convert(word, self.element) for word in bits]
        if f.key.layout != "packed" or f.key.interleaved:
            return narrow
        if self.itemsize == 1:
            return [f.interleaved_bytes(bits, len(bits))]
        return f.interleaved(narrow)

    def _store_lanes(self, address: Expr, vectors: Channels, first: Expr, last: Expr) -> None:
        """Store the lanes from ``first`` to ``last``. ``address`` is that of lane 0."""
        f = self.f
        if f.key.mirrored:
            address += self.pixel_step * (f.lanes - 1)
            first, last = f.lanes - f.minimum(last, f.lanes), f.lanes - first
        is_packed = f.key.layout == "packed"
        step = vectors[0].type.nbytes if is_packed else f["target_c"]
        stores = [(address + step * index, vector) for index, vector in enumerate(vectors)]
        if f.key.layout == "strided":
            self._scatter(stores, first, f.minimum(last, f.lanes))
            return
        with f.when_else(last - first < f.lanes, rarely=not f.variant.blocked) as otherwise:
            last = f.computed_here(last)  # or what follows would be computed before the branch
            for index, (target, vector) in enumerate(stores):
                ends, count = [first, last], vector.type.lanes
                if is_packed:
                    ends = [f.clip(x * len(self.channels) - index * count, 0, count) for x in ends]
                f.store_some(target, vector, *ends)
            otherwise()
            for target, vector in stores:
                self.put(target, vector)

    def put(self, address: Expr, vector: Expr) -> None:
        """Store a vector of results."""
        f = self.f
        if f.variant.blocked or not (f.key.streams and vector.type.nbytes == f.vector_bytes):
            f.store(address, vector)
            return
        with f.when_else((f.address_value(address) & (f.vector_bytes - 1)).equals(0)) as otherwise:
            f.stream(address, vector)
            otherwise()
            f.store(address, vector)

    def _scatter(self, stores: Sequence[tuple[Expr, Expr]], first: Expr, last: Expr) -> None:
        f = self.f
        spilled = [f.stack(vector.type.nbytes) for _, vector in stores]
        for copy, (_, vector) in zip(spilled, stores, strict=True):
            f.store(copy, vector)
        with f.loop(first, last) as lane:
            for copy, (target, _) in zip(spilled, stores, strict=True):
                item = f.load(copy + lane * self.itemsize, Type(self.element))
                f.store(target + lane * f["target_x"], item)

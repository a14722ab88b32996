"""Takes a core's values through the last steps to the target, and fills the padding."""

from collections.abc import Callable, Sequence

from samepix.core.dtypes import ITEMSIZE
from samepix.kernels import pixel
from samepix.kernels.cpu.context import KernelContext
from samepix.kernels.cpu.load import CACHE_LINE
from samepix.kernels.lang.expr import F32, Expr, Type
from samepix.kernels.pixel import Channels

_AFFINE_TERMS = 5
_ROWS_AHEAD = 2  # among blocks, which are too many for the processor to follow


class PixelStore:
    def __init__(self, f: KernelContext) -> None:
        self.f = f
        self.dtype = f.variant.target_dtype
        self.itemsize = ITEMSIZE[self.dtype]
        self.element = f"i{8 * self.itemsize}"
        self.channels = range(f.variant.target_channels)
        steps = {"planar": self.itemsize, "packed": self.itemsize * len(self.channels)}
        self._pixel_step = steps.get(f.key.layout, f["target_x"])
        load_constants = sum(code.constants for code in f.variant.load_color)
        self._steps = pixel.program(f, f.variant.store_steps, f.constants(skip=load_constants))
        self._load_affine_terms()

    def _load_affine_terms(self) -> None:
        self._affine = [self._affine_terms(c) for c in self.channels if self.f.key.affine]

    def _affine_terms(self, channel: int) -> list[Expr]:
        f = self.f
        first = f.section("byte_table") + 4 * _AFFINE_TERMS * channel
        return [f.broadcast(f.reload(first + 4 * term, F32)) for term in range(_AFFINE_TERMS)]

    def row_address(self, y: Expr) -> Expr:
        """Where row ``y`` of the content starts, or among blocks, that row of the canvas."""
        f = self.f
        row = self._canvas_row(y + f["top"])
        return row if f.variant.blocked else row + f["left"] * f["target_x"]

    def _canvas_row(self, y: Expr) -> Expr:
        f = self.f
        if not f.variant.blocked:
            return f["target"] + y * f["target_y"]
        block, place = self._in_blocks("row", y)
        return f["target"] + (block + place * f["target_y"])

    def _in_blocks(self, axis: str, index: Expr) -> tuple[Expr, Expr]:
        """What a row or column of the canvas adds to its block's address, and its place there."""
        f = self.f
        entry = f.section(f"{axis}_blocks") + index * 8
        return f.load_index(entry) * f["target_block"], f.load_index(entry + 4)

    def write(self, row: Expr, x: Expr, values: Channels, end: Expr | None = None) -> None:
        """Apply the last steps to the pixels from column ``x``, and store those before ``end``."""
        f = self.f
        bits = [self._bits(value, channel) for channel, value in enumerate(self._steps(values))]
        left = f["left"] if f.variant.blocked else 0
        self._put(row, x + left, (f["columns"] if end is None else end) + left, bits)

    def write_row(self, row: Expr, values_at: Callable[[Expr], Channels]) -> None:
        """Write a whole row, given a function that returns a vector from any column on."""
        f = self.f
        self._load_affine_terms()  # again, or LLVM would keep them on the stack through this loop
        if not f.variant.blocked:
            with f.loop(0, f["columns"], f.lanes) as x:
                self.write(row, x, values_at(x))
            return
        # A vector that straddled two blocks would take twice the stores.
        start = f.variable(f.index(0))
        with f.repeat_while(lambda: start.value < f["columns"]):
            first, (_, place) = start.value, self._in_blocks("column", start.value + f["left"])
            start.value = end = f.minimum(first + f["block_width"] - place, f["columns"])
            with f.loop(first, end, f.lanes) as column:
                x = f.clip(end - f.lanes, first, column)  # overlapping avoids a partial store
                self.write(row, x, values_at(x), end)

    def prefetch(self, row: Expr, x: Expr) -> None:
        """For a core that writes too briefly for the processor to see what comes next."""
        if not self.f.variant.blocked:
            self._prefetch(row + x * self._pixel_step)

    def _prefetch(self, address: Expr) -> None:
        f = self.f
        if f.key.layout == "planar":
            for channel in self.channels:
                f.prefetch(address + f["target_c"] * channel)
        elif f.key.layout == "packed":
            for offset in range(0, len(self.channels) * self.itemsize * f.lanes, CACHE_LINE):
                f.prefetch(address + offset)

    def fill_padding(self) -> None:
        """Fill beside the band's rows, and above or below them if no other band lies there."""
        f = self.f
        fill = [f.broadcast(f[f"fill_{channel}"]) for channel in self.channels]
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
            with f.loop(first, last, f.lanes) as x:
                self._put(row, x, last, fill)

    def _bits(self, value: Expr, channel: int) -> Expr:
        f = self.f
        if f.key.affine:
            a_high, a_low, mean, b_high, b_low = self._affine[channel]
            x = f.float32(value)
            value = f.generic("fma", x, a_high, x * a_low)
            if f.key.affine == "whole":
                centred = value - mean
                value = f.generic("fma", centred, b_high, centred * b_low)
        elif f.variant.mapped:
            # Lanes past the content hold anything, so the index is masked.
            table = f.section("byte_table") + 1024 * channel
            return f.gather(f.lane_addresses(table, (value & 255) << 2), "i32")
        if self.dtype == "float16" and f.isa.is_x86_vector:
            return f.zero_extend(f.bitcast(f.convert(value, "f16"), "i16"), "i32")
        return pixel.to_bits(f, value, self.dtype)

    def _put(self, row: Expr, x: Expr, end: Expr, bits: Channels) -> None:
        f, runs = self.f, self._runs(bits)
        if not f.variant.blocked:
            self._put_lanes(row + x * self._pixel_step, runs, f.index(0), end - x)
            return
        # A vector may straddle blocks, and then goes to each in turn.
        count, done = f.minimum(end - x, f.lanes), f.variable(f.index(0))
        with f.repeat_while(lambda: done.value < count):
            first = done.value
            block, place = self._in_blocks("column", x + first)
            done.value = last = f.minimum(count, first + f["block_width"] - place)
            with f.loop_at_least_once(f["copies"]) as copy:
                address = row + (block + (place - first) * f["target_x"] + copy * f["target_copy"])
                self._prefetch(address + _ROWS_AHEAD * f["target_y"])
                self._put_lanes(address, runs, first, last)

    def _runs(self, bits: Channels) -> Channels:
        """The vectors as they lie in memory: one for each channel, or one of whole pixels."""
        f = self.f
        narrow = [f.convert(word, self.element) for word in bits]
        if f.key.layout != "packed":
            return narrow
        if self.itemsize == 1:
            return [f.interleaved_bytes(bits, len(bits))]
        lanes = [f.lanes * c + lane for lane in range(f.lanes) for c in self.channels]
        return [f.shuffle(narrow, lanes)]

    def _put_lanes(self, address: Expr, runs: Channels, first: Expr, last: Expr) -> None:
        """Store the pixels from ``first`` to ``last``. The address is the vector's own."""
        f = self.f
        places = [(address + f["target_c"] * c, run) for c, run in enumerate(runs)]
        if f.key.layout == "strided":
            self._scatter(places, first, f.minimum(last, f.lanes))
            return
        with f.when(last - first >= f.lanes):
            for place, run in places:
                f.store(place, run)
        with f.when(last - first < f.lanes, rarely=not f.variant.blocked):
            for place, run in places:
                items = run.type.lanes // f.lanes
                f.store_some(place, run, first * items, last * items)

    def _scatter(self, places: Sequence[tuple[Expr, Expr]], first: Expr, last: Expr) -> None:
        f = self.f
        spilt = [f.stack(run.type.nbytes) for _, run in places]
        for copy, (_, run) in zip(spilt, places, strict=True):
            f.store(copy, run)
        with f.loop(first, last) as lane:
            for copy, (place, _) in zip(spilt, places, strict=True):
                item = f.load(copy + lane * self.itemsize, Type(self.element))
                f.store(place + lane * f["target_x"], item)

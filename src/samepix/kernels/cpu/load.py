"""Loads pixels from a source of any format, dtype and strides, never reading outside a plane."""

from collections.abc import Callable, Sequence

from samepix.arithmetic import color
from samepix.core.dtypes import ITEMSIZE
from samepix.kernels import pixel
from samepix.kernels.cpu import transpose
from samepix.kernels.cpu.context import CACHE_LINE, KernelContext
from samepix.kernels.lang.expr import BOOL, I64, Expr, Type
from samepix.kernels.lang.vectors import QUAD
from samepix.kernels.pixel import Channels

_PREFETCH_EVERY = 64  # pixels
_UNROLL = 4  # vectors
_OVERREAD_VECTORS = 2  # the most pixels that the loads of one vector cover, in vectors
_ODD_BYTES = [byte if byte % 2 else None for byte in range(1, QUAD + 1)]  # widened to int16
_STAGE_LINE = "stage_line"

Item = tuple[int, int]  # the index of a row, and of an element in it


def load_items(
    f: KernelContext, rows: Sequence[Expr], items: Sequence[Item], bounds: range, element: str
) -> Expr:
    """Return a vector of these items, from a few wide loads of the elements within ``bounds``."""
    size = Type(element).nbytes
    unit = f.shuffle_bytes(size) // size
    window = Type(element, min(unit, 1 << (len(bounds).bit_length() - 1)))
    parts = []
    for first in range(0, len(items), unit):
        wanted = items[first : first + unit]
        starts: list[Item] = []
        lanes = {}
        for row, index in sorted(wanted):
            if not starts or starts[-1] <= (row, index - window.lanes):
                starts.append((row, min(index, bounds.stop - window.lanes)))
            lanes[row, index] = (len(starts) - 1) * window.lanes + index - starts[-1][1]
        loads = [f.load(rows[row] + start * size, window) for row, start in starts]
        parts.append(f.shuffle(loads, [lanes[item] for item in wanted]))
    return f.shuffle(parts, range(len(items)))


class PixelLoader:
    """Loads a vector of pixels at a time, as one value for each channel."""

    def __init__(self, f: KernelContext) -> None:
        self.f = f
        self.fetch = transpose.upright(f.key.fetch)
        self.itemsize = ITEMSIZE[f.variant.source_dtype]
        self.element = f"i{8 * self.itemsize}"
        self._is_rotated = f.key.fetch.direction == "down"
        self._offset: Expr | int = 0
        self.color = pixel.program(f, f.variant.load_color, f.constant_at)
        self._is_gray = (
            [code.kind for code in f.variant.load_color] == [color.gray.__name__]
            and (self.fetch.kind, self.itemsize) == ("packed", 1)
            and f.isa.is_x86_vector
        )
        self._gray_weights = [f.constant_at(index) for index in range(3 if self._is_gray else 0)]

    @property
    def value_type(self) -> Type:
        return self.f.words.of("f32" if "float" in self.f.variant.loaded_dtype else "i32")

    def rows(
        self, y: Expr, columns: tuple[Expr, Expr] | None = None, offset: Expr | int = 0
    ) -> list[Expr]:
        """Return the address of row ``y`` in each plane, or in each separate channel."""
        f = self.f
        if self._is_rotated:
            return transpose.block_row(f, y, columns or (f.index(0), f["width"]), f.index(offset))
        row = f["plane_0"] + (y * f["source_y"] + offset)
        if f.variant.yuv:
            chroma_y = (y + f["phase_y"]) >> f["shift_y"]
            return [row, f["plane_1"] + chroma_y * f["u_y"], f["plane_2"] + chroma_y * f["v_y"]]
        if self.fetch.kind == "packed":
            return [row]
        return [row + f[f"channel_{c}"] for c in range(f.variant.channels)]

    def items(self, channel: int, pixels: int) -> list[Item]:
        """Return where a channel of consecutive pixels is, relative to the first pixel's `rows`."""
        is_packed = self.fetch.kind == "packed"
        row, first = (0, self.fetch.offsets[channel]) if is_packed else (channel, 0)
        return [(row, first + x * self.fetch.signed_step) for x in range(pixels)]

    def bounds(self, pixels: int) -> range:
        """Return the range of the elements that `items` spans over all channels."""
        last = (pixels - 1) * self.fetch.signed_step
        return range(min(last, 0), max(last, 0) + max(self.fetch.offsets, default=0) + 1)

    def sweep(
        self,
        y: Expr,
        next_y: Expr | None,
        consume: Callable[[Expr, Channels], None],
        columns: tuple[Expr, Expr] | None = None,
        offset: Expr | int = 0,
        consume_run: Callable[[Expr, list[Channels]], None] | None = None,
    ) -> None:
        """Pass each vector of row ``y`` to ``consume``, with its first column.

        Lanes past the row's end are undefined. Row ``next_y`` is prefetched. ``columns`` is a range
        with an even start, and ``offset`` is the byte offset of a volume's slice. If there is one
        channel, ``consume_run`` takes most of the vectors instead, four whole ones at a time.
        """
        f, self._offset = self.f, offset
        start, end = columns or (f.index(0), f["width"])
        rows = self.rows(y, columns, offset)
        next_rows = [] if next_y is None else self.rows_to_prefetch(next_y, start, end, offset)
        safe = self._safe_end(rows, start, end)

        def pixels_at(x: Expr) -> Channels:
            if self._is_gray:
                return self._gray(rows, x)
            return self._converted(getattr(self, f"_{self.fetch.kind}")(rows, x))

        if self.fetch.kind == "packed" and f.variant.core_channels == 1:
            # With one channel, the loop itself would cost as much as its work.
            count = _UNROLL * f.lanes
            unrolled_end = start + ((safe - start) & -count)
            with f.loop(start, unrolled_end, count) as first:
                self.prefetch(next_rows, first, count)
                xs = [first + lane for lane in range(0, count, f.lanes)]
                if consume_run is not None:
                    consume_run(first, list(map(pixels_at, xs)))
                for x in () if consume_run else xs:
                    consume(x, pixels_at(x))
            start = unrolled_end
        with f.loop(start, safe, _PREFETCH_EVERY) as first:
            self.prefetch(next_rows, first, _PREFETCH_EVERY)
            with f.loop(first, f.minimum(first + _PREFETCH_EVERY, safe), f.lanes) as x:
                consume(x, pixels_at(x))
        if safe is not end:
            with f.when(safe < end, rarely=True), f.loop(safe, end, f.lanes) as x:
                pixels = self._converted(self._strided(rows, x))
                consume(x, f.interleaved(pixels) if f.key.interleaved else pixels)

    def at(self, y: Expr, x: Expr) -> Channels:
        """Return the pixel at each lane's position, which must be inside the source."""
        f = self.f
        if f.key.gathers_words:
            offsets = y * f.broadcast(f["source_y"]) + x * f.broadcast(f["source_x"])
            # At the end of the source, a pixel's word starts earlier.
            starts = f.minimum(offsets, f.broadcast(f.minimum(f["readable_0"] - 4, (1 << 31) - 1)))
            words = f.gather(f.lane_addresses(f["plane_0"], starts), "i32")
            words >>= (offsets - starts) << 3
            return self._converted([f.widen_byte(words, at) for at in self.fetch.offsets])
        y, x = f.convert(y, "i64"), f.convert(x, "i64")
        first = f.lane_addresses(f["plane_0"], y * f["source_y"] + x * f["source_x"])
        if f.variant.yuv:
            y, x = (y + f["phase_y"]) >> f["shift_y"], (x + f["phase_x"]) >> f["shift_x"]
            u = f.lane_addresses(f["plane_1"], y * f["u_y"] + x * f["u_x"])
            channels = [first, u, f.lane_addresses(f["plane_2"], y * f["v_y"] + x * f["v_x"])]
        else:
            constant = [f.index(offset * self.itemsize) for offset in self.fetch.offsets]
            places = constant or [f[f"channel_{c}"] for c in range(f.variant.channels)]
            channels = [[address + place for address in first] for place in places]
        return self._converted([f.gather(addresses, self.element) for addresses in channels])

    def _safe_end(self, rows: Sequence[Expr], start: Expr, end: Expr) -> Expr:
        """Return the column from which a vector's wide loads might leave the source's planes."""
        f, fetch = self.f, self.fetch
        if fetch.kind == "strided" or self._is_rotated:
            return end
        if fetch.direction == "left":
            return f.minimum(start + ((f["width"] - start) & -f.lanes), end)
        near = f.constant(0, BOOL)
        for index, row in enumerate(rows):
            plane = index if f.variant.yuv else 0
            shift, step = (fetch.shift, fetch.chroma_step) if plane else (0, fetch.step)
            needed = ((end >> shift) + _OVERREAD_VECTORS * f.lanes) * (step * self.itemsize)
            near |= self.bytes_left(plane, row) < needed
        whole_vectors = f.maximum(end - start - _OVERREAD_VECTORS * f.lanes, 0) & -f.lanes
        return f.where(near, start + whole_vectors, end)

    def bytes_left(self, plane: int, address: Expr) -> Expr:
        f = self.f
        return f.distance(address, f[f"plane_{plane}"] + (f[f"readable_{plane}"] + self._offset))

    def _converted(self, elements: Channels) -> Channels:
        f, dtype = self.f, self.f.variant.source_dtype
        return self.color([pixel.from_bits(f, f.zero_extend(e, "i32"), dtype) for e in elements])

    def rows_to_prefetch(
        self, y: Expr, start: Expr, end: Expr, offset: Expr | int = 0
    ) -> list[Expr]:
        """Return what `prefetch` needs for these columns of a row."""
        if self._is_rotated or self.fetch.kind == "strided":
            return []
        if self.fetch.direction == "left":  # memory is fastest when it is read upwards
            offset += (start + end - 1) * self.f["source_x"]
        return self.rows(y, offset=offset)

    def prefetch(self, rows: Sequence[Expr], x: Expr, pixels: int) -> None:
        f, fetch = self.f, self.fetch
        for index, row in enumerate(rows):
            is_chroma = f.variant.yuv and index > 0
            step, shift = (fetch.chroma_step, fetch.shift) if is_chroma else (fetch.step, 0)
            first = row + (x >> shift) * (step * self.itemsize)
            for offset in range(0, (pixels >> shift) * step * self.itemsize, CACHE_LINE):
                f.prefetch(first + offset)

    def _packed(self, rows: Sequence[Expr], x: Expr) -> list[Expr]:
        offsets = self.fetch.offsets
        if self.itemsize > 1 or self.fetch.step == 1 or self.f.key.interleaved:
            return self._planar(rows, x)
        words = self._words(rows[0], x, [min(at, max(offsets)) for at in range(4)])
        return [(words >> 8 * offset) & 255 for offset in offsets]

    def _words(self, row: Expr, x: Expr, offsets: Sequence[int]) -> Expr:
        """Return a word for each pixel, made of its bytes at these four offsets."""
        f, fetch, bounds = self.f, self.fetch, self.bounds(self.f.lanes)
        if fetch.direction == "right":
            bounds = range(_OVERREAD_VECTORS * f.lanes * fetch.step)
        items = [(0, lane * fetch.signed_step + at) for lane in range(f.lanes) for at in offsets]
        return f.bitcast(load_items(f, [row + x * fetch.signed_step], items, bounds, "i8"), "i32")

    def _gray(self, rows: Sequence[Expr], x: Expr) -> Channels:
        """Compute `color.gray` from two sums of pairs. Green's weight is split, to fit an int16."""
        f, (red, green, blue) = self.f, self._gray_weights
        words = self._words(rows[0], x, [self.fetch.offsets[channel] for channel in (0, 1, 2, 1)])
        outer = f.pair_sums(words & 0x00FF00FF, f.broadcast(red | blue << 16))
        halves = f.broadcast(green >> 1 | (green + 1) >> 1 << 16)
        middle = f.pair_sums(f.pick_bytes(words, _ODD_BYTES), halves)
        return [(outer + middle + (1 << color.GRAY_BITS - 1)) >> color.GRAY_BITS]

    def _planar(self, rows: Sequence[Expr], x: Expr) -> list[Expr]:
        f, bounds = self.f, self.bounds(self.f.lanes)
        starts = [row + x * (self.fetch.signed_step * self.itemsize) for row in rows]
        channels = [self.items(channel, f.lanes) for channel in range(f.variant.channels)]
        if f.key.interleaved:
            run = [item for items in zip(*channels, strict=True) for item in items]
            channels = [run[i : i + f.lanes] for i in range(0, len(run), f.lanes)]
        return [load_items(f, starts, items, bounds, self.element) for items in channels]

    def _yuv(self, rows: Sequence[Expr], x: Expr) -> list[Expr]:
        f, fetch = self.f, self.fetch

        def component(row: Expr, step: int, shift: int, phase: int) -> Expr:
            run = Type(self.element, (f.lanes >> shift) * step << phase)
            loaded = f.load(row + (x >> shift) * (step * self.itemsize), run)
            return f.to_words(loaded, [((lane + phase) >> shift) * step for lane in range(f.lanes)])

        chroma = [component(row, fetch.chroma_step, fetch.shift, fetch.phase) for row in rows[1:]]
        return [component(rows[0], fetch.step, shift=0, phase=0), *chroma]

    def _strided(self, rows: Sequence[Expr], x: Expr) -> list[Expr]:
        f = self.f
        columns = [f.minimum(x + lane, f["width"] - 1) for lane in range(f.lanes)]

        def component(row: Expr, indices: Sequence[Expr], stride: Expr) -> Expr:
            return f.gather([row + index * stride for index in indices], self.element)

        if self.fetch.kind == "packed":
            rows = [rows[0] + offset * self.itemsize for offset in self.fetch.offsets]
        if not f.variant.yuv:
            return [component(row, columns, f["source_x"]) for row in rows]
        chroma = [(column + f["phase_x"]) >> f["shift_x"] for column in columns]
        return [
            component(rows[0], columns, f["source_x"]),
            component(rows[1], chroma, f["u_x"]),
            component(rows[2], chroma, f["v_x"]),
        ]


class Lines:
    """Provides rows of interleaved bytes that a core may read ``overread`` bytes past the end of.

    A row is read in place if the source has this layout. Otherwise, or if it is too near the end of
    the source, it is first copied to one of a few slots in scratch memory.
    """

    def __init__(self, f: KernelContext, slots: int) -> None:
        self.f = f
        self.pixel_bytes = f.key.pixel_bytes
        self.offsets = f.key.fetch.offsets
        if not f.key.direct:
            self.offsets = tuple(range(f.variant.core_channels))
            self._define_staging()
            self._tags = f.stack(8 * slots)
            f.store(self._tags, f.constant(-1, Type("i64", slots)))

    def _define_staging(self) -> None:
        f = KernelContext(self.f.module, _STAGE_LINE, self.f.isa, self.f.key, extra=3)
        y, next_y, slot = f.extra
        line = f.scratch("lines") + slot * f["line_pitch"]

        def store_pixels(x: Expr, pixels: Channels) -> None:
            f.store(line + x * self.pixel_bytes, f.interleaved_bytes(pixels, self.pixel_bytes))

        PixelLoader(f).sweep(y, next_y, store_pixels)
        f.finish("noinline")

    def source_row(self, y: Expr) -> Expr:
        return self.f["plane_0"] + y * self.f["source_y"]

    def row(self, y: Expr, slot: Expr | int, next_y: Expr) -> Expr:
        """Return row ``y``'s address, valid until ``slot`` is reused. ``next_y`` is read next."""
        f = self.f
        line = f.scratch("lines") + f["line_pitch"] * slot
        if not f.key.direct:
            tag = self._tags + slot * 8
            with f.when(f.load(tag, I64).differs(y)):
                f.call_helper(_STAGE_LINE, y, next_y, f.index(slot))
                f.store(tag, y)
            return line
        address = f.variable(self.source_row(y))
        length = (f["width"] - 1) * self.pixel_bytes + (max(self.offsets) + 1)
        with f.when(y * f["source_y"] + length + f["overread"] > f["readable_0"], rarely=True):
            f.copy(line, address.value, length)
            address.value = line
        return address.value

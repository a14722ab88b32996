"""Loads pixels from a source of any format, dtype and strides, never reading outside a plane."""

from collections.abc import Callable, Sequence

from samepix.core.dtypes import ITEMSIZE
from samepix.kernels import pixel
from samepix.kernels.cpu.context import KernelContext
from samepix.kernels.lang.expr import BOOL, I64, Expr, Type
from samepix.kernels.pixel import Channels

CACHE_LINE = 64
_PREFETCH_EVERY = 64  # pixels
_STAGE_LINE = "stage_line"


class PixelLoader:
    """Loads a vector of pixels at a time, as one value for each channel."""

    def __init__(self, f: KernelContext) -> None:
        self.f = f
        self.fetch = f.key.fetch
        self.itemsize = ITEMSIZE[f.variant.source_dtype]
        self.element = f"i{8 * self.itemsize}"
        self._guarded = True
        self._offset: Expr | int = 0
        self.color = pixel.program(f, f.variant.load_color, f.constants())

    @property
    def value_type(self) -> Type:
        return self.f.words.of("f32" if "float" in self.f.variant.loaded_dtype else "i32")

    def row_addresses(self, y: Expr, offset: Expr | int = 0) -> list[Expr]:
        """Return the address of row ``y`` in each plane."""
        f = self.f
        rows = [f["plane_0"] + (y * f["source_y"] + offset)]
        if f.variant.yuv:
            chroma_y = (y + f["phase_y"]) >> f["shift_y"]
            rows += [f["plane_1"] + chroma_y * f["u_y"], f["plane_2"] + chroma_y * f["v_y"]]
        return rows

    def sweep(
        self,
        y: Expr,
        next_y: Expr | None,
        consume: Callable[[Expr, Channels], None],
        columns: tuple[Expr, Expr] | None = None,
        offset: Expr | int = 0,
    ) -> None:
        """Pass each vector of row ``y`` to ``consume``, with its first column.

        Lanes past the row's end are undefined. Row ``next_y`` is prefetched. ``columns`` is a range
        with an even start, and ``offset`` is the byte offset of a volume's slice.
        """
        f, self._offset = self.f, offset
        start, end = columns or (f.index(0), f["width"])
        rows = self.row_addresses(y, offset)
        is_strided = self.fetch.kind == "strided"
        safe = end if is_strided else f.where(self._is_near_end(rows, end), 0, end)
        next_rows = [] if next_y is None else self.row_addresses(next_y, offset)
        with f.loop(start, safe, _PREFETCH_EVERY) as first:
            self._prefetch(next_rows, first)
            with f.loop(first, f.minimum(first + _PREFETCH_EVERY, safe), f.lanes) as x:
                consume(x, self._pixels(rows, x, guarded=False))
        if not is_strided:
            with f.when(safe < end, rarely=True), f.loop(start, end, f.lanes) as x:
                consume(x, self._pixels(rows, x, guarded=True))

    def at(self, y: Expr, x: Expr) -> Channels:
        """Return the pixel at each lane's position, which must be inside the source."""
        f = self.f
        y, x = f.convert(y, "i64"), f.convert(x, "i64")
        first = f.lane_addresses(f["plane_0"], y * f["source_y"] + x * f["source_x"])
        if f.variant.yuv:
            y, x = (y + f["phase_y"]) >> f["shift_y"], (x + f["phase_x"]) >> f["shift_x"]
            u = f.lane_addresses(f["plane_1"], y * f["u_y"] + x * f["u_x"])
            channels = [first, u, f.lane_addresses(f["plane_2"], y * f["v_y"] + x * f["v_x"])]
        else:
            constant = [f.index(offset * self.itemsize) for offset in self.fetch.offsets]
            offsets = constant or [f[f"channel_{c}"] for c in range(f.variant.channels)]
            channels = [[address + offset for address in first] for offset in offsets]
        return self._converted([f.gather(addresses, self.element) for addresses in channels])

    def _is_near_end(self, rows: Sequence[Expr], end: Expr) -> Expr:
        """Return whether the last vector before column ``end`` may pass the end of a plane."""
        f, fetch = self.f, self.fetch
        starts = list(enumerate(rows))
        if fetch.kind == "planar":
            starts = [(0, rows[0] + f[f"channel_{c}"]) for c in range(f.variant.channels)]
        near = f.constant(0, BOOL)
        for plane, start in starts:
            shift, step = (fetch.shift, fetch.chroma_step) if plane else (0, fetch.step)
            needed = ((end >> shift) + 2 * f.lanes) * (step * self.itemsize)
            near |= self.bytes_left(plane, start) < needed
        return near

    def bytes_left(self, plane: int, address: Expr) -> Expr:
        f = self.f
        return f.distance(address, f[f"plane_{plane}"] + (f[f"readable_{plane}"] + self._offset))

    def _pixels(self, rows: Sequence[Expr], x: Expr, guarded: bool) -> Channels:
        self._guarded = guarded
        return self._converted(getattr(self, f"_{self.fetch.kind}")(rows, x))

    def _converted(self, elements: Channels) -> Channels:
        f, dtype = self.f, self.f.variant.source_dtype
        return self.color([pixel.from_bits(f, f.zero_extend(e, "i32"), dtype) for e in elements])

    def _prefetch(self, rows: Sequence[Expr], x: Expr) -> None:
        f, fetch = self.f, self.fetch
        if fetch.kind not in ("packed", "yuv"):
            return
        for plane, row in enumerate(rows):
            step = fetch.chroma_step / (1 + fetch.shift) if plane else fetch.step
            nbytes = int(_PREFETCH_EVERY * step * self.itemsize)
            for offset in range(0, nbytes, CACHE_LINE):
                f.prefetch(row + ((x * nbytes).trunc_div(_PREFETCH_EVERY) + offset))

    def _load(self, plane: int, address: Expr, count: int) -> Expr:
        """Load ``count`` consecutive elements, reading only those inside the plane."""
        f = self.f
        type = Type(self.element, count)
        if not self._guarded:
            return f.load(address, type)
        copy = f.stack(type.nbytes)
        nbytes = f.minimum(self.bytes_left(plane, address), type.nbytes)
        f.copy_few(copy, address, nbytes, self.element)
        return f.load(copy, type)

    def _packed(self, rows: Sequence[Expr], x: Expr) -> list[Expr]:
        f, step = self.f, self.fetch.step
        loaded = self._load(0, rows[0] + x * (step * self.itemsize), f.lanes * step)
        if self.itemsize > 1 or step == 1:
            return [f.shuffle([loaded], range(i, f.lanes * step, step)) for i in self.fetch.offsets]
        spread = [lane * step + min(byte, step - 1) for lane in range(f.lanes) for byte in range(4)]
        words = f.bitcast(f.shuffle([loaded], spread), "i32")
        return [(words >> 8 * offset) & 255 for offset in self.fetch.offsets]

    def _planar(self, rows: Sequence[Expr], x: Expr) -> list[Expr]:
        f = self.f
        start, channels = rows[0] + x * self.itemsize, range(f.variant.channels)
        return [self._load(0, start + f[f"channel_{c}"], f.lanes) for c in channels]

    def _yuv(self, rows: Sequence[Expr], x: Expr) -> list[Expr]:
        f, fetch = self.f, self.fetch

        def component(plane: int, step: int, shift: int, phase: int) -> Expr:
            count = (f.lanes >> shift) * step << phase
            loaded = self._load(plane, rows[plane] + (x >> shift) * (step * self.itemsize), count)
            return f.to_words(loaded, [((lane + phase) >> shift) * step for lane in range(f.lanes)])

        chroma = [component(i, fetch.chroma_step, fetch.shift, fetch.phase) for i in (1, 2)]
        return [component(0, fetch.step, shift=0, phase=0), *chroma]

    def _strided(self, rows: Sequence[Expr], x: Expr) -> list[Expr]:
        f = self.f
        columns = [f.minimum(x + lane, f["width"] - 1) for lane in range(f.lanes)]

        def component(row: Expr, indices: Sequence[Expr], stride: Expr) -> Expr:
            return f.from_lanes([f.load(row + i * stride, Type(self.element)) for i in indices])

        if not f.variant.yuv:
            starts = [rows[0] + f[f"channel_{c}"] for c in range(f.variant.channels)]
            return [component(start, columns, f["source_x"]) for start in starts]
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

"""The core of a training transform's warps and borders, which is an `ops.steps.Sample`."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_

from samepix.arithmetic.augment import affine
from samepix.kernels.augment import Sampler
from samepix.kernels.cpu.augment import word
from samepix.kernels.cpu.context import KernelContext
from samepix.kernels.cpu.load import PixelLoader
from samepix.kernels.cpu.store import PixelStore
from samepix.kernels.lang.expr import BOOL, I32, Expr, Type
from samepix.kernels.lang.vectors import QUAD
from samepix.kernels.pixel import Channels

_CHUNK = 256  # the columns that go through each loop together, and stay in the L1 cache
_QUAD_PIXELS = 6  # so many pixels of three or four bytes hold a whole quad


def sample(f: KernelContext, store: PixelStore) -> None:
    assert f.variant.augment is not None
    loader = PixelLoader(f)
    sampler = Sampler(
        f,
        f.variant.augment.kind,
        partial(word, f),
        (f.int32(f["height"]), f.int32(f["width"])),
        (lambda y, x: _channels(f, _pixel_word(f, y, x))) if f.key.gathers_words else loader.at,
        f.variant.core_channels,
        loader.value_type.element,
    )
    if f.key.gathers_words and sampler.interpolates:
        for axes in sampler.each_case():
            with f.loop(0, f["columns"], _CHUNK) as start:
                chunk = _Chunk(f, sampler, axes, start)
                with f.loop(f["band_start"], f["band_end"]) as row:
                    chunk.write(store, row)
        return
    with f.loop(f["band_start"], f["band_end"]) as row:
        y = row + f["first_row"]

        def sampled(column: Expr) -> Channels:
            x = column + f["first_column"]

            def term(axis: str, index: int) -> Expr:
                position, lanes = (y, 0) if axis == "row" else (x, f.lanes)
                return f.load(f.tap_cell(axis, index, position), Type("i32", lanes))

            return sampler.at(f.broadcast(y), f.lane_indices() + f.broadcast(x), term)

        store.write_row(store.row_address(row), sampled)


def _pixel_word(f: KernelContext, y: Expr, x: Expr) -> Expr:
    """Load each lane's pixel as one word. At the end of the source, that load starts earlier."""
    offsets = y * f.broadcast(f["source_y"]) + x * f.key.pixel_bytes
    starts = f.minimum(offsets, f.broadcast(f.minimum(f["readable_0"] - 4, (1 << 31) - 1)))
    return f.gather(f.lane_addresses(f["plane_0"], starts), "i32") >> ((offsets - starts) << 3)


def _channels(f: KernelContext, words: Expr) -> Channels:
    return [f.widen_byte(words, offset) for offset in f.key.fetch.offsets]


class _Kept:
    """Vectors that one loop over a chunk's columns hands to a later one."""

    def __init__(self, f: KernelContext, types: Sequence[Type]) -> None:
        self.f, self.types = f, types
        self.pitch = sum(type.nbytes for type in types) // f.lanes
        self.memory = f.stack(self.pitch * _CHUNK)

    def address(self, x: Expr, index: int = 0) -> Expr:
        return self.memory + x * self.pitch + sum(type.nbytes for type in self.types[:index])

    def write(self, x: Expr, values: Sequence[Expr]) -> None:
        for index, value in enumerate(values):
            self.f.store(self.address(x, index), value)

    def read(self, x: Expr) -> list[Expr]:
        return [self.f.load(self.address(x, index), type) for index, type in enumerate(self.types)]


class _Chunk:
    """Interpolates some columns of an image of interleaved bytes, a row at a time.

    Positions, taps, the blend and the store have a loop each. In one loop they would form a
    dependency chain too long for the processor to overlap with the next.
    """

    def __init__(self, f: KernelContext, sampler: Sampler, axes: str, start: Expr) -> None:
        self.f, self.sampler, self.axes, self.start = f, sampler, axes, start
        self.count = f.minimum(f["columns"] - start, _CHUNK)
        self.rows, self.columns = affine.tap_offsets(sampler.kind, axes)
        # The range of a row's vectors that are not all fill.
        self.first, self.end = f.variable(self.count), f.variable(self.count)
        self.taps = _Kept(f, [f.words] * (len(self.rows) * len(self.columns)))
        self.tops = _Kept(f, [f.words])  # the rows that `_slide_taps` last loaded
        # Converting the columns once shortens each row's chain of dependencies.
        element = "f32" if sampler.kind == affine.GRID_BILINEAR else "f64"
        self.indices = _Kept(f, [f.words.of(element)])
        with f.loop(0, self.count, f.lanes) as x:
            columns = f.lane_indices() + f.broadcast(x + start + f["first_column"])
            self.indices.write(x, [f.convert(columns, element)])
            self.tops.write(x, [f.constant(-affine.MAX_POSITION, f.words)])

    def write(self, store: PixelStore, row: Expr) -> None:
        f, sampler = self.f, self.sampler
        positions = self._locate(row + f["first_row"])

        def position(x: Expr) -> affine.Position:
            top, left, lower, right, is_inside = positions.read(x)
            return affine.Position(top, left, lower, right, is_inside < 0)

        if self.axes == "y":
            with f.loop(self.first.value, self.end.value, f.lanes) as x:
                self._slide_taps(position(x), x)
        else:
            self._load_taps(position)
        blended = _Kept(f, [f.words] * len(sampler.fill))
        with f.loop(self.first.value, self.end.value, f.lanes) as x:
            is_doubtful = f.constant(1, BOOL)
            if sampler.kind == "bicubic":
                values, is_doubtful = self._estimated(self.taps.read(x), position(x))
                blended.write(x, values)
            with f.when(is_doubtful, rarely=sampler.kind == "bicubic"):
                blended.write(x, sampler.blend(self._window(self.taps.read(x)), position(x)))
        target = store.row_address(row)
        with f.loop(0, self.count, f.lanes) as x:
            values = sampler.canvas.filled(position(x).is_inside, blended.read(x))
            store.write(target, self.start + x, values)

    def _window(self, taps: Sequence[Expr]) -> affine.Window:
        pixels, width = [_channels(self.f, words) for words in taps], len(self.columns)
        return [pixels[i : i + width] for i in range(0, len(pixels), width)]

    def _estimated(self, taps: Sequence[Expr], at: affine.Position) -> tuple[Channels, Expr]:
        """Blend in float32, and return whether float64 might truncate any value differently.

        Only the excess over a window's lowest value is blended. So the error is in proportion to
        the window's range, and there is none where the image is flat.
        """
        f = self.f
        levels = [f.bitcast(words, "i8") for words in taps]
        lowest, highest = (reduce(partial(f.generic, name), levels) for name in ("umin", "umax"))
        window = self._window([f.bitcast(each - lowest, "i32") for each in levels])
        bases, ranges = (_channels(f, f.bitcast(x, "i32")) for x in (lowest, highest - lowest))
        values, doubts = [], []
        for excess, base, span in zip(
            affine.cubic_estimate(f, window, at), bases, ranges, strict=True
        ):
            values.append(f.clip(f.int32(f.floor(excess)) + base, 0, 255))
            doubts.append(f.abs(excess - f.rint(excess)) < f.float32(span) * affine.ESTIMATE_ERROR)
        return values, f.any_lane(reduce(or_, doubts) & at.is_inside)

    def _locate(self, y: Expr) -> _Kept:
        f = self.f
        with f.loop(0, self.count, f.lanes) as x:
            (column,) = self.indices.read(x)
            *numbers, is_inside = self.sampler.position(f.broadcast(y), column, self.axes)
            values = [*numbers, f.where(is_inside, f.constant(-1, f.words), 0)]
            positions = _Kept(f, [value.type for value in values])
            positions.write(x, values)

        def is_fill(x: Expr) -> Expr:
            return f.all_lanes(positions.read(x)[-1] >= 0)

        first, end, last = self.first, self.end, (self.count - 1) & -f.lanes
        first.value, end.value = 0, last + 1
        with f.repeat_while(lambda: (first.value < last) & is_fill(first.value)):
            first.value += f.lanes
        with f.repeat_while(lambda: (first.value + 1 < end.value) & is_fill(end.value - 1)):
            end.value -= f.lanes
        return positions

    def _slide_taps(self, at: affine.Position, x: Expr) -> None:
        """Load a column of taps. Most are usually those of the row above, one place further on."""
        f, canvas, count = self.f, self.sampler.canvas, len(self.rows)
        is_next = f.all_lanes(at.top.equals(self.tops.read(x)[0] + 1))
        self.tops.write(x, [at.top])
        self.taps.write(x, self.taps.read(x)[1:])
        with f.loop(f.where(is_next, count - 1, 0), count) as i:
            y = f.clip(at.top + f.int32(i + self.rows[0]), 0, canvas.height - 1)
            words = _pixel_word(f, y, f.minimum(at.left, canvas.width - 1))
            f.store(self.taps.address(x) + i * f.vector_bytes, words)

    def _load_taps(self, position: Callable[[Expr], affine.Position]) -> None:
        """Load a word for each tap. Away from the image's edges, one load has a row of them."""
        f, canvas, width = self.f, self.sampler.canvas, len(self.columns)
        last_top, last_left = canvas.height - len(self.rows), canvas.width - _QUAD_PIXELS
        corners, are_near_edge = _Kept(f, [f.words]), f.stack(_CHUNK)
        with f.loop(self.first.value, self.end.value, f.lanes) as x:
            at = position(x)
            top, left = at.top + self.rows[0], at.left + self.columns[0]
            safe_top, safe_left = f.clip(top, 0, last_top), f.clip(left, 0, last_left)
            corners.write(x, [safe_top * f.int32(f["source_y"]) + safe_left * f.key.pixel_bytes])
            is_moved = f.any_lane(at.is_inside & (top.differs(safe_top) | left.differs(safe_left)))
            is_tiny = f.minimum(last_top, last_left) < 0
            f.store(are_near_edge + x, f.convert(is_moved | is_tiny, "i8"))
        with f.loop(self.first.value, self.end.value, f.lanes) as x:
            with f.when_else(f.load(are_near_edge + x, Type("i8")).differs(0)) as otherwise:
                at = position(x)
                with f.loop(0, len(self.rows)) as i, f.loop(0, width) as j:
                    y = f.clip(at.top + f.int32(i + self.rows[0]), 0, canvas.height - 1)
                    column = f.clip(at.left + f.int32(j + self.columns[0]), 0, canvas.width - 1)
                    target = self.taps.address(x) + (i * width + j) * f.vector_bytes
                    f.store(target, _pixel_word(f, y, column))
                otherwise()
                with f.loop(0, len(self.rows)) as i:
                    target = self.taps.address(x) + i * (width * f.vector_bytes)
                    neighbours = self._neighbours(i * f["source_y"], corners.address(x))
                    for index, words in enumerate(neighbours[:width]):
                        f.store(target + index * f.vector_bytes, words)

    def _neighbours(self, shift: Expr, offsets: Expr) -> list[Expr]:
        """Return the words of four pixels in a row, given the address of each lane's offset."""
        f, step, base = self.f, self.f.key.pixel_bytes, self.f["plane_0"] + shift
        spread = [pixel * step + byte for pixel in range(4) for byte in range(4)]

        def quads(first: int) -> Expr:
            starts = [f.reload(offsets + 4 * lane, I32) for lane in range(first, f.lanes, 4)]
            loaded = [f.reload(base + f.convert(x, "i64"), Type("i8", QUAD)) for x in starts]
            return f.pick_bytes(f.shuffle(loaded, range(f.vector_bytes)), spread)

        return f.transpose([quads(first) for first in range(4)], "i32")

"""The cores of training augmentations that change values: new levels and sharpening."""

from collections.abc import Callable
from functools import partial, reduce
from operator import xor

from samepix.arithmetic.augment import levels
from samepix.arithmetic.augment.adjustments import Colors
from samepix.arithmetic.augment.levels import Leveling
from samepix.kernels import augment
from samepix.kernels.cpu.context import CACHE_LINE, KernelContext, KernelKey
from samepix.kernels.cpu.load import PixelLoader
from samepix.kernels.cpu.store import PixelStore
from samepix.kernels.lang.expr import F64, I32, Expr, Operand, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.vectors import QUAD
from samepix.kernels.pixel import Channels

_LEVELS, _HALF = 256, 128
_BINS = _LEVELS + 16  # of each channel. Lanes past a row's end are counted in the first spare one.
_RUN = 4  # the vectors of words that fill one of bytes
_SUMS_SLOT, _RESULTS_SLOT, _SLOTS = 3, 4, 5  # of sharpening's lines, after three source rows


def scratch(fields: dict[str, int], key: KernelKey, isa: Isa) -> dict[str, int]:
    row = key.variant.core_channels * fields["line_pitch"]
    if key.core == "relevel":
        return {"lines": row + key.variant.core_channels * _RUN * 4 * isa.lanes}
    # A margin on both sides holds the neighbours of the outermost columns, which are not used.
    return {"lines": _SLOTS * row + 2 * CACHE_LINE} if key.core == "sharpen" else {}


def word(f: KernelContext, index: Operand) -> Expr:
    return f.load(f["weights"] + f.index(index) * 4, I32)


def _colors(f: KernelContext) -> Colors:
    assert f.variant.augment is not None
    return Colors(f, f.variant.augment.library)


class _LevelTable:
    """The new value of each byte, which the caller writes to ``levels`` before `prepare`.

    A byte shuffle of x86 looks up 16 entries, and gives 0 for a negative index. So each sixteenth
    of the table is held as its XOR with the one before, and the index falls by 16 for each.
    """

    def __init__(self, f: KernelContext) -> None:
        self.f, self.levels = f, f.stack(_LEVELS)
        self._by_sixteenths = f.isa.is_x86_vector and not f.isa.permutes_bytes
        self._changes = f.stack(_LEVELS // QUAD * f.vector_bytes)

    def prepare(self) -> None:
        f, quad = self.f, Type("i8", QUAD)
        for first in range(0, _LEVELS, QUAD) if self._by_sixteenths else ():
            change = f.load(self.levels + first, quad)
            if first % _HALF:
                change ^= f.load(self.levels + (first - QUAD), quad)
            f.store(self._changes + first * f.quads, f.shuffle([change], [*range(QUAD)] * f.quads))

    def mapped(self, run: Channels) -> Channels:
        """Return the new values of `_RUN` vectors of words."""
        f = self.f
        if not self._by_sixteenths:
            return [self._gathered(values) for values in run]
        values, found = f.saturated_bytes(run), []
        for half, indices in (0, values), (_HALF, values ^ -_HALF):
            for first in range(half, half + _HALF, QUAD):
                change = f.reload(self._changes + first * f.quads, f.bytes)
                found.append(f.look_up(change, indices))
                indices = f.generic("ssub.sat", indices, QUAD)
        new = reduce(xor, found)
        widened = [byte for index in range(QUAD) for byte in (index, None, None, None)]
        return [f.pick_bytes(new, widened[at : at + QUAD]) for at in range(0, len(widened), QUAD)]

    def _gathered(self, values: Expr) -> Expr:
        f = self.f
        if not f.isa.permutes_bytes:
            return f.zero_extend(f.gather(f.lane_addresses(self.levels, values & 255), "i8"), "i32")
        low, high = (
            f.bitcast(f.any_bytes(f.window(self.levels + half), f.bitcast(values, "i8")), "i32")
            for half in (0, _HALF)
        )
        return f.where(values < _HALF, low, high) & 255


class _LevelsCore:
    """Reads the whole source for its statistics, builds a table, and maps the content."""

    def __init__(self, f: KernelContext, store: PixelStore) -> None:
        self.f, self.store, self.loader = f, store, PixelLoader(f)
        self.channels = range(f.variant.core_channels)
        self.leveling = augment.leveling(partial(word, f))
        self.factors = augment.factors(f, partial(word, f))
        self.pixels = f.int32(f["height"] * f["width"])
        pitch = f["line_pitch"] + _RUN * f.vector_bytes
        self.lines = [f.scratch("lines") + channel * pitch for channel in self.channels]
        self.counts = f.stack(4 * _BINS * len(self.channels))
        self.tables = [_LevelTable(f) for _ in self.channels]
        self.luma_sum = f.variable(f.constant(0, F64))
        self.lowest = [f.variable(f.constant(255, f.words)) for _ in self.channels]
        self.highest = [f.variable(f.constant(0, f.words)) for _ in self.channels]

    def run(self) -> None:
        f = self.f
        with f.loop(0, 4 * _BINS * len(self.channels), f.vector_bytes) as offset:
            f.store(self.counts + offset, f.constant(0, f.words))
        with f.loop(0, f["height"]) as y:
            self._measure_row(y)
        for channel in self.channels:
            self._build_table(channel)
        mean = levels.mean_luma(_colors(f), self.luma_sum.value, self.pixels)
        with f.loop(0, f["rows"]) as y:
            # For contrast, the formula is quicker than the table.
            with f.when_else(self.leveling.equals(int(Leveling.CONTRAST))) as otherwise:
                self._load_row(y, lambda x: levels.contrasted(_colors(f), x, mean, *self.factors))
                otherwise()
                self._load_row(y, lambda level: level)
                self._map_lines()
            self.store.write_row(
                self.store.row_address(y),
                lambda x: [f.load(line + 4 * x, f.words) for line in self.lines],
            )

    def _load_row(self, y: Expr, changed: Callable[[Expr], Expr]) -> None:
        f, left, source_y = self.f, self.f["first_column"], y + self.f["first_row"]

        def keep(x: Expr, pixel: Channels) -> None:
            for line, value in zip(self.lines, pixel, strict=True):
                f.store(line + 4 * (x - left), changed(value))

        self.loader.sweep(source_y, source_y + 1, keep, (left, left + f["columns"]))

    def _map_lines(self) -> None:
        f = self.f
        for line, table in zip(self.lines, self.tables, strict=True):
            with f.loop(0, 4 * f["columns"], _RUN * f.vector_bytes) as offset:
                cells = [line + offset + index * f.vector_bytes for index in range(_RUN)]
                mapped = table.mapped([f.load(cell, f.words) for cell in cells])
                for cell, value in zip(cells, mapped, strict=True):
                    f.store(cell, value)

    def _measure_row(self, y: Expr) -> None:
        f = self.f
        row_sum = f.variable(f.constant(0, f.words))

        def add_luma(pixel: Channels, is_inside: Expr) -> None:
            luma = f.int32(_colors(f).luma([f.float32(value) for value in pixel]))
            row_sum.value += f.where(is_inside, luma, 0)

        def widen_range(pixel: Channels, is_inside: Expr) -> None:
            for value, lowest, highest in zip(pixel, self.lowest, self.highest, strict=True):
                lowest.value = f.minimum(lowest.value, f.where(is_inside, value, 255))
                highest.value = f.maximum(highest.value, f.where(is_inside, value, 0))

        def count(pixel: Channels, is_inside: Expr) -> None:
            widen_range(pixel, is_inside)
            bins = [
                f.lane_addresses(self._counts(channel), f.where(is_inside, value, _LEVELS) << 2)
                for channel, value in enumerate(pixel)
            ]
            for cells in zip(*bins, strict=True):  # neighbours often share a bin, channels never
                for cell in cells:
                    f.store(cell, f.load(cell, I32) + 1)

        def sweep(leveling: Leveling, measure: Callable[[Channels, Expr], None]) -> None:
            def consume(x: Expr, pixel: Channels) -> None:
                measure(pixel, f.lane_indices() < f.broadcast(f["width"] - x))

            with f.when(self.leveling.equals(int(leveling))):
                self.loader.sweep(y, y + 1, consume)

        sweep(Leveling.CONTRAST, add_luma)
        sweep(Leveling.AUTOCONTRAST, widen_range)
        sweep(Leveling.EQUALIZE, count)
        self.luma_sum.value += f.float64(self._reduced("add", row_sum.value))

    def _counts(self, channel: int) -> Expr:
        return self.counts + 4 * _BINS * channel

    def _reduced(self, operation: str, vector: Expr) -> Expr:
        return self.f.call(f"llvm.vector.reduce.{operation}.v{self.f.lanes}i32", I32, vector)

    def _build_table(self, channel: int) -> None:
        f, counts = self.f, self._counts(channel)
        lowest = self._reduced("smin", self.lowest[channel].value)
        highest = self._reduced("smax", self.highest[channel].value)
        at_highest = f.load(counts + f.convert(highest, "i64") * 4, I32)
        total = f.variable(f.constant(0, I32))
        with f.loop(0, 4 * _LEVELS, 4) as offset:  # each count becomes the sum of those before it
            own = f.load(counts + offset, I32)
            f.store(counts + offset, total.value)
            total.value += own
        with f.loop(0, _LEVELS, f.lanes) as first:
            below, level = (
                f.load(counts + 4 * first, f.words),
                f.lane_indices() + f.broadcast(first),
            )
            found = levels.Statistics(
                self.pixels, self.luma_sum.value, lowest, highest, at_highest, below
            )
            new = levels.new_level(_colors(f), self.leveling, level, found, *self.factors)
            f.store(self.tables[channel].levels + first, f.convert(new, "i8"))
        self.tables[channel].prepare()


def relevel(f: KernelContext, store: PixelStore) -> None:
    with f.when(f["band_start"].equals(0)):  # other bands would have to measure the image again
        _LevelsCore(f, store).run()


def sharpen(f: KernelContext, store: PixelStore) -> None:
    """Keep three source rows as floats, each in the slot that its index gives.

    The vertical sums, the blend and the store have a loop each, and the first two take one channel
    at a time. Their chains of dependencies are then short enough to overlap.
    """
    loader, channels = PixelLoader(f), f.variant.core_channels
    floats, factors = f.words.of("f32"), augment.factors(f, partial(word, f))

    def line(slot: Operand, channel: Operand) -> Expr:
        return f.scratch("lines") + (f["line_pitch"] * (slot * channels + channel) + CACHE_LINE)

    def slot_of(y: Expr) -> Expr:
        return f.clip(y, 0, f["height"] - 1).trunc_rem(3)

    def sharpen_line(y: Expr, channel: Expr) -> None:
        above, own, below = (line(slot_of(y + i), channel) for i in (-1, 0, 1))
        sums, results = line(_SUMS_SLOT, 0), line(_RESULTS_SLOT, channel)
        with f.loop(0, 4 * f["width"], f.vector_bytes) as offset:
            first, second, third = (f.load(each + offset, floats) for each in (above, own, below))
            f.store(sums + offset, first + second + third)
        last_inner = f.where((y > 0) & (y < f["height"] - 1), f["width"] - 2, 0)
        with f.loop(0, f["columns"], f.lanes) as column:
            x = column + f["first_column"]
            lanes = f.lane_indices() + f.broadcast(x)
            is_inner = (lanes > 0) & (lanes <= f.broadcast(last_inner))
            left, middle, right = (f.load(sums + 4 * (x + j), floats) for j in (-1, 0, 1))
            value = f.load(own + 4 * x, floats)
            sharp = _colors(f).sharpened(value, left + middle + right, is_inner, *factors)
            f.store(results + 4 * column, f.int32(sharp))

    unread = f.variable(f.maximum(f["first_row"] + f["band_start"] - 1, 0))
    with f.loop(f["band_start"], f["band_end"]) as row:
        y = row + f["first_row"]
        end = f.minimum(y + 2, f["height"])
        with f.loop(unread.value, end) as source_row:
            targets = [line(slot_of(source_row), channel) for channel in range(channels)]

            def keep(x: Expr, pixel: Channels) -> None:
                for target, value in zip(targets, pixel, strict=True):
                    f.store(target + 4 * x, f.float32(value))

            loader.sweep(source_row, source_row + 1, keep)
        unread.value = end
        with f.loop(0, channels) as channel:
            sharpen_line(y, channel)
        store.write_row(
            store.row_address(row),
            lambda x: [f.load(line(_RESULTS_SLOT, c) + 4 * x, f.words) for c in range(channels)],
        )

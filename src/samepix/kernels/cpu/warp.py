"""The core of affine and perspective warps.

Each row of a tile takes three loops: compute positions, load their taps, and blend. In one loop,
each vector would be a dependency chain too long for the processor to overlap with the next.
A source that is not packed pixels takes a slower path, and so does bicubic at the source's edges.
"""

from collections.abc import Callable, Sequence
from itertools import product

from samepix.arithmetic.warps import BLEND_STEPS, TAPS
from samepix.core.geometry import round_up
from samepix.kernels import remap
from samepix.kernels.bind.sampling import WHOLE_X, WHOLE_Y
from samepix.kernels.bind.table_builders import MATRIX_WORDS
from samepix.kernels.cpu.context import KernelContext, KernelKey
from samepix.kernels.cpu.load import PixelLoader
from samepix.kernels.cpu.pairs import pair_order, sorted_pairs
from samepix.kernels.cpu.store import PixelStore
from samepix.kernels.cpu.wide_rows import stored_taps, word_reader
from samepix.kernels.lang.expr import BOOL, I32, Expr
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.vectors import QUAD
from samepix.kernels.pixel import Channels
from samepix.kernels.remap import Coordinate, Position

Taps = list[list[Channels]]
# Rows of a tile read the same source lines, which a rotated image would otherwise evict.
_TILE_ROWS, _TILE_COLUMNS = 32, 256
# Where the taps of a vector are. At an edge, they are loaded from the nearest inner position.
_INSIDE, _AT_EDGE, _OUTSIDE, _ANYWHERE = range(4)
_REACH = 8  # more pixels than fractions, rounding and taps can add to a position's whole parts
_ROWS_AHEAD = 6  # how far down the output the source is prefetched


def scratch(fields: dict[str, int], key: KernelKey, isa: Isa) -> dict[str, int]:
    return {}


class WarpCore:
    def __init__(self, f: KernelContext, store: PixelStore) -> None:
        assert f.variant.remap is not None
        self.f, self.store, self.code = f, store, f.variant.remap
        self.offsets = TAPS[self.code.filter]
        self.loader = PixelLoader(f)
        self.reads_in_place = f.key.fetch.kind == "packed" and not f.variant.load_color
        # One channel's bytes are quicker to transpose out of quads, like wider values.
        self.fetches = f.key.direct and f.key.pixel_bytes > 1
        self.shifts_taps = self.reads_in_place and len(self.offsets) <= 2
        self.pixel_bytes = f.key.fetch.step * self.loader.itemsize
        self.last_x, self.last_y = (f.broadcast(f[name] - 1) for name in ("width", "height"))
        self.position_at = self._projector() if self.code.projective else self._table_position
        self.pairs = max(len(self.offsets) // 2, 1)  # in a row of taps
        # For each vector of a tile's row: its position and offsets, its kind, and its taps' bytes.
        self.positions, self.kinds = f.stack(5 * 4 * _TILE_COLUMNS), f.stack(4 * _TILE_COLUMNS)
        self.fetched = f.stack(len(self.offsets) * self.pairs * 8 * _TILE_COLUMNS)

    def run(self) -> None:
        f = self.f
        with f.loop(f["band_start"], f["band_end"], _TILE_ROWS) as top:
            with f.loop(0, f["columns"], _TILE_COLUMNS) as left:
                count = f.minimum(f["columns"] - left, _TILE_COLUMNS)
                ahead = self._distance_ahead(left, top)
                with f.loop(top, f.minimum(top + _TILE_ROWS, f["band_end"])) as y:
                    target, zeros = (
                        self.store.row_address(y),
                        [self._zero] * f.variant.core_channels,
                    )
                    with f.when_else(self._misses_source(left, left + count - 1, y)) as otherwise:
                        with f.loop(left, left + count, f.lanes) as x:
                            self.store.write(target, x, zeros)
                        otherwise()
                        self._row(target, left, count, y, ahead)

    def _row(self, target: Expr, left: Expr, count: Expr, y: Expr, ahead: Expr) -> None:
        f = self.f
        with f.loop(0, count, f.lanes) as x:
            self._save_position(x, self.position_at(left + x, y))
        if self.fetches:
            with f.loop(0, count, f.lanes) as x, f.when(self._kind(x) <= _AT_EDGE):
                self._fetch(x, ahead)
        with f.loop(0, count, f.lanes) as x:
            self._blend(target, left, x, ahead)

    def _misses_source(self, first: Expr, last: Expr, y: Expr) -> Expr:
        """Return whether these columns of a row are a straight line past one side of the source."""
        f, misses = self.f, self.f.constant(0, BOOL)
        if self.code.projective or not self.code.constant_border:
            return misses
        for word, size in (WHOLE_X, f["width"]), (WHOLE_Y, f["height"]):
            row = f.load_index(f.tap_cell("row", word, y))
            a, b = (row + f.load_index(f.tap_cell("column", word, x)) for x in (first, last))
            misses |= (f.maximum(a, b) < -_REACH) | (f.minimum(a, b) > size + _REACH)
        return misses

    def _distance_ahead(self, left: Expr, top: Expr) -> Expr:
        """Return the approximate byte distance to the taps of `_ROWS_AHEAD` output rows later."""
        f = self.f
        rows = top, f.minimum(top + _ROWS_AHEAD, f["rows"] - 1)
        now, later = (self._offsets_of(*self._first_taps(self.position_at(left, y))) for y in rows)
        return f.convert(f.lane(later - now, 0), "i64")

    def _table_position(self, x: Expr, y: Expr) -> Position:
        f = self.f
        column = [f.load(f.tap_cell("column", index, x), f.words) for index in range(4)]
        row = [f.broadcast(f.load(f.tap_cell("row", index, y), I32)) for index in range(4)]
        return remap.tabled(f, self.code, column, row)

    def _projector(self) -> Callable[[Expr, Expr], Position]:
        f = self.f
        words = [f.load(f["weights"] + 4 * index, I32) for index in range(MATRIX_WORDS)]
        project = remap.projector(f, self.code, words)
        block = f.broadcast(f["block"])

        def position_at(x: Expr, y: Expr) -> Position:
            first = x + f["first_column"]
            row = f.convert(y + f["first_row"], "i32")
            if not self.code.on_grid:  # the block is the whole row
                return project(f.constant(0, I32), f.lane_indices() + f.broadcast(first), row)
            # A block is the whole row or at least 64 wide, so a vector meets at most two.
            offset = f.lane_indices() + f.broadcast(
                f.convert(first, "i32").trunc_rem(f.lane(block, 0))
            )
            offset = f.where(offset < block, offset, offset - block)
            start = f.lane_indices() + f.broadcast(first) - offset
            return project(start, offset, row)

        return position_at

    def _saved(self, x: Expr, index: int) -> Expr:
        return self.positions + (x * 5 + index * self.f.lanes) * 4

    def _kind(self, x: Expr) -> Expr:
        return self.f.load(self.kinds + x * 4, I32)

    def _save_position(self, x: Expr, position: Position) -> None:
        f, offsets = self.f, self._offsets_of(*self._first_taps(position))
        for index, vector in enumerate([*position[0], *position[1], offsets]):
            f.store(self._saved(x, index), vector)
        kind = f.variable(f.constant(_ANYWHERE, I32))
        if self.reads_in_place:
            kind.value = f.where(self._is_inside(self._first_taps(position)), _INSIDE, kind.value)
        if self.code.constant_border:
            with f.when(kind.value.equals(_ANYWHERE)):
                kind.value = f.where(self._is_outside(position), _OUTSIDE, kind.value)
        if self.shifts_taps:
            with f.when(kind.value.equals(_ANYWHERE)):
                inner = self._inner_taps(position)
                f.store(self._saved(x, 4), self._offsets_of(*inner))
                kind.value = f.where(self._is_inside(inner), _AT_EDGE, kind.value)
        f.store(self.kinds + x * 4, kind.value)

    def _fetch(self, x: Expr, ahead: Expr) -> None:
        """Copy each lane's taps, in the order in which `sorted_pairs` takes them."""
        f, step = self.f, self.f.key.pixel_bytes
        offsets = self._saved(x, 4)
        rows = [f["plane_0"] + f["source_y"] * row for row in range(len(self.offsets))]
        nearest = len(rows) == 1
        element, order = ("i32", range(f.lanes)) if nearest else ("i64", pair_order(f.lanes))
        for start in range(0, f.lanes, 4):  # processors have fewer store ports than load ports
            firsts = [
                f.convert(f.reload(offsets + 4 * lane, I32), "i64")
                for lane in order[start : start + 4]
            ]
            # Fewer prefetches would miss many lines of a reduced image, and more gain little.
            f.prefetch(rows[0] + ahead + firsts[0])
            f.prefetch(rows[-1] + ahead + firsts[2])
            for row, pair in product(range(len(rows)), range(self.pairs)):
                taps = f.gather([rows[row] + first + 2 * pair * step for first in firsts], element)
                f.store(self._fetched(x, row, pair) + start * taps.type.bits // 8, taps)

    def _fetched(self, x: Expr, row: int, pair: int) -> Expr:
        return self.fetched + (x + (row * self.pairs + pair) * _TILE_COLUMNS) * 8

    def _blend(self, target: Expr, left: Expr, x: Expr, ahead: Expr) -> None:
        f, types = self.f, [self.f.words, self.f.words.of("f32")] * 2
        saved = [f.load(self._saved(x, index), type) for index, type in enumerate(types)]
        position = Coordinate(*saved[:2]), Coordinate(*saved[2:])
        self.store.prefetch(target + f["target_y"], left + x)
        kind = self._kind(x)
        if self.reads_in_place:
            with f.when(kind.equals(_INSIDE)):
                if self.fetches and self.code.stepped:
                    self.store.write(target, left + x, self._blended_pairs(x, position))
                else:
                    self._write(target, left + x, position, self._loaded_taps(x, ahead))
        if self.shifts_taps:
            with f.when(kind.equals(_AT_EDGE)):
                taps = self._shifted(self._loaded_taps(x, ahead), position)
                self._write(target, left + x, position, taps)
        if self.code.constant_border:
            with f.when(kind.equals(_OUTSIDE)):
                self.store.write(target, left + x, [self._zero] * f.variant.core_channels)
        with f.when(kind.equals(_ANYWHERE)):
            self._write(target, left + x, position, self._clamped_taps(position))

    def _write(self, target: Expr, x: Expr, position: Position, taps: Taps) -> None:
        f = self.f
        cells = []
        if self.code.grid_weights:
            cells = f.lane_addresses(f["grid_weights"], remap.grid_cell(f, position) << 2)

        def grid_word(index: int) -> Expr:
            return f.gather([cell + 4 * index for cell in cells], "i32")

        self.store.write(target, x, remap.sample(f, self.code, position, taps, grid_word))

    def _first_taps(self, position: Position) -> list[Expr]:
        """Return the column and the row of each lane's first tap."""
        return [coordinate.whole + self.offsets[0] for coordinate in position]

    def _inner_taps(self, position: Position) -> list[Expr]:
        """Return the nearest first taps from which all the others are inside the source too."""
        span, firsts = len(self.offsets) - 1, self._first_taps(position)
        limits = zip(firsts, (self.last_x, self.last_y), strict=True)
        return [self.f.clip(first, 0, last - span) for first, last in limits]

    def _shifted(self, taps: Taps, position: Position) -> Taps:
        """Return the taps of a position, given those that start at its `_inner_taps`."""
        f, span = self.f, len(self.offsets) - 1
        firsts = zip(self._first_taps(position), self._inner_taps(position), strict=True)
        across, down = (first - inner for first, inner in firsts)

        def pick(pixels: Sequence[Channels], index: Expr) -> Channels:
            index = index if self.code.constant_border else f.clip(index, 0, span)
            picked = [f.constant(0, value.type) for value in pixels[0]]
            for place, pixel in enumerate(pixels):
                pairs = zip(pixel, picked, strict=True)
                picked = [f.where(index.equals(place), own, other) for own, other in pairs]
            return picked

        columns = [[pick(row, across + i) for row in taps] for i in range(span + 1)]
        return [[pick(column, down + i) for column in columns] for i in range(span + 1)]

    def _offsets_of(self, x: Expr, y: Expr) -> Expr:
        return y * self.f.broadcast(self.f["source_y"]) + x * self.pixel_bytes

    def _is_inside(self, first_taps: Sequence[Expr]) -> Expr:
        """Return whether all taps are in the source, and can be read from int32 offsets."""
        f, span, (x, y) = self.f, len(self.offsets) - 1, first_taps
        offsets = self._offsets_of(x, y)
        lowest_row = f.maximum(f["source_y"] * span, 0)
        fits = (
            f["height"] * f.maximum(f["source_y"], 0 - f["source_y"]) + QUAD * f["width"] < 1 << 31
        )
        reach = lowest_row + round_up(len(self.offsets) * self.pixel_bytes, QUAD)
        max_offset = f.broadcast(f.minimum(f["readable_0"] - reach, (1 << 31) - 1))
        margins = x | y | (self.last_x - span - x) | (self.last_y - span - y)
        return f.all_lanes((margins >= 0) & (offsets <= max_offset)) & fits

    def _is_outside(self, position: Position) -> Expr:
        x, y = (coordinate.whole for coordinate in position)
        first, last = self.offsets[0], self.offsets[-1]
        margins = (x + last) | (y + last) | (self.last_x - first - x) | (self.last_y - first - y)
        return self.f.all_lanes(margins < 0)

    @property
    def _zero(self) -> Expr:
        """Zero, in the type that `remap.sample` returns."""
        floats = self.code.filter != "nearest" and not self.code.grid_weights
        return self.f.constant(0, self.f.words.of("f32") if floats else self.loader.value_type)

    def _fetched_pairs(self, x: Expr, row: int, pair: int) -> list[Expr]:
        f = self.f
        halves = [f.load(self._fetched(x, row, pair) + i * f.vector_bytes, f.words) for i in (0, 1)]
        return sorted_pairs(f, halves, f.key.pixel_bytes, f.key.fetch.offsets)

    def _blended_pairs(self, x: Expr, position: Position) -> Channels:
        f, right = self.f, remap.blend_step(self.f, position)
        weights, channels = (BLEND_STEPS - right) | (right << 16), range(f.variant.channels)
        rows = [self._fetched_pairs(x, row, 0) for row in (0, 1)]
        sums = [
            [f.pair_sums(f.widen_pair(row[c // 2], c % 2), weights) for c in channels]
            for row in rows
        ]
        return remap.blend_down(f, position, sums)

    def _loaded_taps(self, x: Expr, ahead: Expr) -> Taps:
        return self._fetched_taps(x) if self.fetches else self._wide_taps(x, ahead)

    def _fetched_taps(self, x: Expr) -> Taps:
        f, offsets = self.f, self.f.key.fetch.offsets
        if len(self.offsets) == 1:
            words = f.load(self._fetched(x, 0, 0), f.words)
            return [[[f.widen_byte(words, offset) for offset in offsets]]]

        def two_taps(row: int, pair: int) -> list[Channels]:
            words = self._fetched_pairs(x, row, pair)
            return [
                [f.widen_byte(words[c // 2], c % 2 * 2 + tap) for c in range(len(offsets))]
                for tap in (0, 1)
            ]

        rows = range(len(self.offsets))
        return [[tap for pair in range(self.pairs) for tap in two_taps(row, pair)] for row in rows]

    def _wide_taps(self, x: Expr, ahead: Expr) -> Taps:
        """Load the taps of a source that is wider than bytes."""
        f, count = self.f, len(self.offsets)
        offsets = [f.load_index(self._saved(x, 4) + 4 * lane) for lane in range(f.lanes)]
        rows = [f["plane_0"] + f["source_y"] * row for row in range(count)]
        for offset in offsets[::2]:
            f.prefetch(rows[-1] + ahead + offset)
        return [stored_taps(self.loader, word_reader(f, [row], offsets), count) for row in rows]

    def _clamped_taps(self, position: Position) -> Taps:
        """Load taps at any position, one at a time through the stack to keep the code small."""
        f, count, channels = self.f, len(self.offsets), self.f.variant.core_channels
        taps = f.stack(count * count * channels * f.vector_bytes)
        type = self.loader.value_type
        with f.loop(0, count) as row, f.loop(0, count) as column:
            x, y = (
                p.whole + f.broadcast(i + self.offsets[0])
                for p, i in zip(position, (column, row), strict=True)
            )
            near_x, near_y = f.clip(x, 0, self.last_x), f.clip(y, 0, self.last_y)
            is_used = (
                near_x.equals(x) & near_y.equals(y) if self.code.constant_border else near_x >= 0
            )
            cells = [
                taps + ((row * count + column) * channels + c) * f.vector_bytes
                for c in range(channels)
            ]
            for cell in cells:
                f.store(cell, f.constant(0, type))
            with f.when(f.any_lane(is_used)):
                for cell, value in zip(cells, self.loader.at(near_y, near_x), strict=True):
                    f.store(cell, f.where(is_used, value, 0))
        vectors = iter(range(count * count * channels))
        return [
            [
                [f.load(taps + next(vectors) * f.vector_bytes, type) for _ in range(channels)]
                for _ in range(count)
            ]
            for _ in range(count)
        ]


def warp(f: KernelContext, store: PixelStore) -> None:
    WarpCore(f, store).run()

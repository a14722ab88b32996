"""Loads two neighbouring taps for each lane from a row of bytes, at any scale, with no gather."""

import math
from collections.abc import Callable, Sequence

from samepix.kernels.bind.tap_builder import FIRST
from samepix.kernels.cpu.context import CACHE_LINE, KernelContext
from samepix.kernels.cpu.load import Lines
from samepix.kernels.lang.expr import Expr, Type
from samepix.kernels.lang.vectors import QUAD

WINDOW_BYTES = 128
_LANES = 16  # windows of that size need AVX-512
_ZERO_HIGH_BYTES = -0x7FFF8000  # in the mask of a shuffle within quads, for a word's two int16
# For each vector of outputs: its taps' byte offsets, and a mask for each window or channel.
VECTORS_PER_BLOCK = 5


def windows_needed(scale: float, pixel_bytes: int) -> int:
    """Return how many windows always hold one vector's pairs: 1 or 2, or 0 if more are needed."""
    for windows in (1, 2):
        if (math.trunc((_LANES // windows - 1) * scale) + 4) * pixel_bytes <= WINDOW_BYTES:
            return windows
    return 0


def quad_windows_needed(scale: float, position_error: float, pixel_bytes: int) -> int:
    """Return how many windows of 16 bytes always hold four lanes' pairs: 1, 2, or 0 for more."""
    for windows in (1, 2):
        distance = math.trunc((4 // windows - 1) * scale + position_error) + 1
        if (distance + 2) * pixel_bytes <= QUAD:
            return windows
    return 0


def lanes_per_line(scale: float, pixel_bytes: int) -> int:
    """Return the largest distance between prefetched lanes that skips no cache line."""
    return next((lanes for lanes in (8, 4) if lanes * scale * pixel_bytes <= CACHE_LINE), 2)


class Pairs:
    """Loads the 8 bytes that hold each pair of pixels, or shuffles them out of a window."""

    def __init__(self, f: KernelContext, lines: Lines) -> None:
        self.f, self.lines = f, lines
        with f.loop(0, f["columns"], f.lanes) as x:
            offsets = f.load(f.tap_cell("column", FIRST, x), f.words) * lines.pixel_bytes
            for index, vector in enumerate([offsets, *self._masks(offsets)]):
                f.store(self._table_entry(x) + index * f.vector_bytes, vector)

    def _table_entry(self, x: Expr) -> Expr:
        return self.f.scratch("strip") + x * (4 * VECTORS_PER_BLOCK)

    def _masks(self, offsets: Expr) -> list[Expr]:
        f, is_wide = self.f, self.f.isa.permutes_bytes
        if f.key.windows == 1:  # for each channel, a byte index in both halves of each word
            leaders = [0 if is_wide else lane & -4 for lane in range(f.lanes)]
            left = offsets - f.shuffle([offsets], leaders)
            both = left | ((left + self.lines.pixel_bytes) << 16) | _ZERO_HIGH_BYTES
            return [both + 0x10001 * offset for offset in self.lines.offsets]
        mask = self._window_mask if is_wide else self._quad_mask
        return [mask(offsets, half) for half in range(f.key.windows)]

    def _quad_mask(self, offsets: Expr, half: int) -> Expr:
        """Return the mask that sorts the pairs of two lanes of each quad. See `_sorting_order`."""
        f, first = self.f, 8 * half
        own = f.pick_bytes(offsets, [first] * 8 + [first + 4] * 8)
        distances = f.bitcast(own, "i8") - f.bitcast(f.pick_bytes(offsets, [first] * QUAD), "i8")
        order = _sorting_order(self.lines.pixel_bytes, self.lines.offsets)
        return distances + f.vector(order * 2 * f.quads, "i8")

    def _window_mask(self, offsets: Expr, half: int) -> Expr:
        f = self.f
        low_bytes = f.convert(offsets, "i8")
        lane_offsets = f.shuffle([low_bytes], [8 * half + byte // 8 for byte in range(64)])
        window = f.shuffle([low_bytes], [8 * half] * 64)
        return lane_offsets - window + f.vector([byte % 8 for byte in range(64)], "i8")

    def _offset(self, x: Expr, lane: int) -> Expr:
        return self.f.load_index(self._table_entry(x) + 4 * lane)

    def _mask(self, x: Expr, index: int) -> Expr:
        return self.f.load(self._table_entry(x) + (1 + index) * self.f.vector_bytes, self.f.bytes)

    def prefetch(self, row: Expr, x: Expr) -> None:
        for lane in range(0, self.f.lanes, self.f.key.lanes_per_line):
            self.f.prefetch(row + self._offset(x, lane))

    def reader(self, y: Expr, next_y: Expr) -> Callable[[Expr], Sequence[Expr]]:
        """Return `read` for row ``y``, prefetching ``next_y``. An adjacent row stays valid too."""
        row, next_row = self.lines.row(y, y & 1, next_y), self.lines.source_row(next_y)

        def read(x: Expr) -> list[Expr]:
            if self.f.key.direct:
                self.prefetch(next_row, x)
            return self.read(row, x)

        return read

    def read(self, row: Expr, x: Expr) -> list[Expr]:
        """Return each channel's words, with the first tap in the low half and the next above it."""
        windows = self.f.key.windows
        if not windows:
            return self._from_loads(row, x)
        if not self.f.isa.permutes_bytes:
            return self._from_quads(row, x)
        return (self._from_one_window if windows == 1 else self._from_two_windows)(row, x)

    def _from_quads(self, row: Expr, x: Expr) -> list[Expr]:
        f, channels = self.f, range(len(self.lines.offsets))

        def windows(lane: int) -> Expr:
            addresses = [row + self._offset(x, first + lane) for first in range(0, f.lanes, 4)]
            quads = [f.load(address, Type("i8", QUAD)) for address in addresses]
            return f.shuffle(quads, range(f.vector_bytes))

        if f.key.windows == 1:
            window = windows(0)
            return [f.look_up(window, self._mask(x, channel)) for channel in channels]
        words = _joined(f, *[f.look_up(windows(2 * i), self._mask(x, i)) for i in (0, 1)])
        return [f.widen_pair(words[c // 2], c % 2) for c in channels]

    def _from_one_window(self, row: Expr, x: Expr) -> list[Expr]:
        window = self.f.window(row + self._offset(x, 0))
        channels = range(len(self.lines.offsets))
        return [self.f.widen_any_bytes(window, self._mask(x, channel)) for channel in channels]

    def _from_two_windows(self, row: Expr, x: Expr) -> list[Expr]:
        f, step = self.f, self.lines.pixel_bytes
        halves = [
            f.any_bytes(f.window(row + self._offset(x, 8 * i)), self._mask(x, i)) for i in (0, 1)
        ]
        firsts = [8 * lane + tap * step for lane in range(f.lanes) for tap in (0, 1)]
        return [
            f.widen_any_bytes(
                halves, f.byte_mask([b for first in firsts for b in (first + offset, 0)])
            )
            for offset in self.lines.offsets
        ]

    def _from_loads(self, row: Expr, x: Expr) -> list[Expr]:
        f, offsets = self.f, self.lines.offsets
        addresses = [row + self._offset(x, lane) for lane in pair_order(f.lanes)]
        halves = [
            f.gather(addresses[first : first + f.lanes // 2], "i64") for first in (0, f.lanes // 2)
        ]
        words = sorted_pairs(f, halves, self.lines.pixel_bytes, offsets)
        return [f.widen_pair(words[c // 2], c % 2) for c in range(len(offsets))]


def pair_order(lanes: int) -> list[int]:
    """Return the order of loads that lets `sorted_pairs` shuffle only within quads."""
    return sorted(range(lanes), key=lambda lane: lane & 2)


def sorted_pairs(
    f: KernelContext, halves: Sequence[Expr], pixel_bytes: int, offsets: Sequence[int]
) -> list[Expr]:
    """Sort 8 bytes a lane into words with the pairs of channels 0 and 1, and of 2 and 3."""
    order = _sorting_order(pixel_bytes, offsets)
    return _joined(f, *[f.pick_bytes(half, order + [8 + at for at in order]) for half in halves])


def _sorting_order(pixel_bytes: int, offsets: Sequence[int]) -> list[int]:
    """Return the bytes of two pixels as a pair for each of four channels."""
    return [offset + tap * pixel_bytes for offset in list(offsets) * 4 for tap in (0, 1)][:8]


def _joined(f: KernelContext, low: Expr, high: Expr) -> list[Expr]:
    """Return the first and the second word of every lane, given two lanes in each quad of each."""
    return [f.within_quads(low, high, range(word, 8, 2)) for word in (0, 1)]

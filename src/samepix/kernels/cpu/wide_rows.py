"""Loads neighbouring taps for each lane from a row of any dtype, at any scale, with no gather.

If a vector's taps are close together, each word is permuted out of a window of the row. Otherwise
each lane loads the quads that hold its taps, and transposing them gives a vector for each word.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product

from samepix.core.dtypes import ITEMSIZE
from samepix.core.geometry import round_up
from samepix.kernels import pixel
from samepix.kernels.bind.sampling import Sampling
from samepix.kernels.bind.tap_builder import FIRST
from samepix.kernels.cpu.context import CACHE_LINE, KernelContext, KernelKey
from samepix.kernels.cpu.load import PixelLoader
from samepix.kernels.cpu.pairs import WINDOW_BYTES
from samepix.kernels.lang.expr import Expr, Type
from samepix.kernels.lang.isa import Isa
from samepix.kernels.lang.vectors import QUAD
from samepix.kernels.pixel import Channels

_CLAMPED_PIXELS = 3  # how far outside a row a tap can be
_MARGIN = CACHE_LINE  # before a line, for those pixels
_OVERREAD_PIXELS = 4 + QUAD  # past the last tap: the rest of its group of four, and of its quad

# Given the index of a row and of a word, returns that word for each lane, counted from its offset.
WordReader = Callable[[int, int], Expr]


def _keeps_layout(key: KernelKey) -> bool:
    """Return whether rows are read as they are stored, and not as a line for each channel."""
    is_plain = key.fetch.kind in ("packed", "planar") and key.fetch.direction == "right"
    return is_plain and not key.variant.load_color


def _pixel_bytes(key: KernelKey) -> int:
    return key.fetch.step * ITEMSIZE[key.variant.source_dtype] if _keeps_layout(key) else 4


def windows_needed(key: KernelKey, sampling: Sampling, isa: Isa) -> int:
    """Return how many windows always hold a word for each lane: 1 or 2, or 0 if more are needed."""
    pixel_bytes = _pixel_bytes(key)
    choices = []  # each is a number of windows, and the size of one
    if isa.permutes_bytes:
        choices = [(1, WINDOW_BYTES), (2, WINDOW_BYTES)]
    elif isa.is_x86_vector:
        choices = [(1, 4 * isa.lanes), (2, 4 * isa.lanes)] if pixel_bytes % 4 == 0 else []
        if not isa.is_avx512:
            choices[1:] = [(2, QUAD)]
    for windows, window_bytes in choices:
        distance = (isa.lanes // windows - 1) * sampling.column_scale + sampling.position_error
        if (math.trunc(distance) + 1) * pixel_bytes + 4 <= window_bytes:
            return windows
    return 0


def line_pitch(fields: dict[str, int], key: KernelKey, isa: Isa) -> int:
    pixels = fields["width"] + fields["column_taps"] + _OVERREAD_PIXELS + isa.lanes
    return round_up(_MARGIN + pixels * _pixel_bytes(key) + WINDOW_BYTES, CACHE_LINE)


class WideRows:
    """Reads a row in place if it can, and otherwise from a copy whose edge pixels are repeated."""

    def __init__(self, f: KernelContext) -> None:
        self.f, self.loader = f, PixelLoader(f)
        self.keeps_layout, self.pixel_bytes = _keeps_layout(f.key), _pixel_bytes(f.key)

    def _line(self, index: int) -> Expr:
        return self.f.scratch("lines") + (self.f["line_pitch"] * index + _MARGIN)

    def addresses(self, y: Expr, next_y: Expr) -> list[Expr]:
        """Return the address of row ``y``, or of each of its channels, for `taps`."""
        f = self.f
        if self.keeps_layout:
            return [self._readable(row, index) for index, row in enumerate(self.loader.rows(y))]
        lines = [self._line(channel) for channel in range(f.variant.core_channels)]

        def store_pixels(x: Expr, pixels: Channels) -> None:
            for line, values in zip(lines, pixels, strict=True):
                f.store(line + x * 4, values)

        self.loader.sweep(y, next_y, store_pixels)
        for line in lines:
            self._repeat_edges(line, line, Type("i8", 4))
        return lines

    def _readable(self, row: Expr, index: int) -> Expr:
        f, address = self.f, self.f.variable(row)
        needed = (f["width"] + f["column_taps"] + _OVERREAD_PIXELS) * self.pixel_bytes
        needed += WINDOW_BYTES
        with f.when(f["clamps"].differs(0) | (self.loader.bytes_left(0, row) < needed)):
            address.value = line = self._line(index)
            one_pixel = Type(self.loader.element, len(self.loader.bounds(1)))
            f.copy(line, row, (f["width"] - 1) * self.pixel_bytes + one_pixel.nbytes)
            self._repeat_edges(row, line, one_pixel)
        return address.value

    def _repeat_edges(self, row: Expr, line: Expr, one_pixel: Type) -> None:
        f = self.f
        for edge, outwards in (0, -1), (f["width"] - 1, 1):
            value = f.load(row + edge * self.pixel_bytes, one_pixel)
            for distance in range(1, _CLAMPED_PIXELS + 1):
                f.store(line + (edge + distance * outwards) * self.pixel_bytes, value)

    def _first(self, x: Expr, lane: int) -> Expr:
        return self.f.load_index(self.f.tap_cell("column", FIRST, x) + 4 * lane)

    def prefetcher(self, y: Expr) -> Callable[[Expr], None]:
        """Return a function that prefetches row ``y`` as far as the taps of a given column."""
        if not self.keeps_layout:
            return lambda x: None
        f, rows, done = self.f, self.loader.rows(y), self.f.variable(self.f.index(0))
        # Lanes this far apart seldom skip a line.
        distance = f.lanes // f.key.windows if f.key.windows else 1 if self.pixel_bytes > 4 else 2

        def prefetch_taps(x: Expr) -> None:
            """The loop over lines would take longer than so few taps, and fetch unused lines."""
            for lane, row in product(range(0, f.lanes, distance), rows):
                f.prefetch(row + self._first(x, lane) * self.pixel_bytes)

        def prefetch_lines(x: Expr) -> None:
            end = (self._first(x, f.lanes - 1) + f["column_taps"]) * self.pixel_bytes
            with f.repeat_while(lambda: done.value < end):
                for row in rows:
                    f.prefetch(row + done.value)
                done.value += CACHE_LINE

        return prefetch_taps if f.key.few_taps else prefetch_lines

    def taps(self, rows: Sequence[Expr], x: Expr, first_tap: Expr, count: int) -> list[Channels]:
        """Return the channels of ``count`` consecutive taps, for the outputs from column ``x``."""
        f, channels = self.f, range(self.f.variant.core_channels)
        starts = [row + first_tap * self.pixel_bytes for row in rows]
        if f.key.windows:
            word_at = self._window_reader(starts, x)
        else:
            offsets = [self._first(x, lane) * self.pixel_bytes for lane in range(f.lanes)]
            word_at = word_reader(f, starts, offsets)
        if self.keeps_layout:
            return stored_taps(self.loader, word_at, count)
        element = self.loader.value_type.element
        return [[f.bitcast(word_at(c, tap), element) for c in channels] for tap in range(count)]

    def _window_reader(self, rows: Sequence[Expr], x: Expr) -> WordReader:
        f, shared = self.f, self.f.lanes // self.f.key.windows  # the lanes of a window
        firsts = f.load(f.tap_cell("column", FIRST, x), f.words)
        leaders = f.shuffle([firsts], [lane - lane % shared for lane in range(f.lanes)])
        offsets = (firsts - leaders) * self.pixel_bytes
        starts = [self._first(x, lane) * self.pixel_bytes for lane in range(0, f.lanes, shared)]

        @cache
        def word_at(row: int, word: int) -> Expr:
            return f.words_at([rows[row] + start + 4 * word for start in starts], offsets)

        return word_at


def stored_taps(loader: PixelLoader, word_at: WordReader, count: int) -> list[Channels]:
    """Return the channels of ``count`` consecutive source pixels, from each lane's offset."""
    f = loader.f

    def value(row: int, index: int) -> Expr:
        word, byte = divmod(index * loader.itemsize, 4)
        bits = word_at(row, word)
        if loader.itemsize < 4:
            bits = (bits >> 8 * byte) & ((1 << 8 * loader.itemsize) - 1)
        return pixel.from_bits(f, bits, f.variant.source_dtype)

    by_channel = [loader.items(channel, count) for channel in range(f.variant.channels)]
    return [[value(*item) for item in tap] for tap in zip(*by_channel, strict=True)]


def word_reader(f: KernelContext, rows: Sequence[Expr], offsets: Sequence[Expr]) -> WordReader:
    @cache
    def words(row: int, quad: int) -> list[Expr]:
        quads = [f.load(rows[row] + quad * QUAD + offset, Type("i32", 4)) for offset in offsets]
        return f.transpose([f.shuffle(quads[i::4], range(f.lanes)) for i in range(4)], "i32")

    return lambda row, word: words(row, word // 4)[word % 4]

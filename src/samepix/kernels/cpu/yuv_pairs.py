"""Loads bilinear tap pairs from a YUV source that shrinks, converting only the sampled pixels."""

from collections.abc import Callable

from samepix.arithmetic.color import swscale_yuv_to_rgb
from samepix.core.geometry import ceil_div
from samepix.kernels.bind.tap_builder import FIRST
from samepix.kernels.cpu.context import Fetch, KernelContext
from samepix.kernels.cpu.load import PixelLoader
from samepix.kernels.cpu.pairs import VECTORS_PER_BLOCK, WINDOW_BYTES, windows_needed
from samepix.kernels.lang.expr import Expr
from samepix.kernels.pixel import Channels, Program, program

PLANES = 3
_MIN_SCALE = 2  # below it, there are more taps than pixels


def is_worthwhile(fetch: Fetch, scale: float) -> bool:
    """Return whether this saves work, and one window of each plane holds a vector's taps."""
    widest = max(fetch.step, ceil_div(fetch.chroma_step, 1 << fetch.shift))
    return fetch.kind == "yuv" and scale >= _MIN_SCALE and windows_needed(scale, widest) == 1


class YuvPairs:
    """Emits a table of each vector's windows and shuffle masks, and then code that reads rows."""

    def __init__(self, f: KernelContext) -> None:
        self.f, self.loader = f, PixelLoader(f)
        self._convert = _swscale_on_pairs(f) or self._convert_each_tap
        with f.loop(0, f["columns"], f.lanes) as x:
            first = f.load(f.tap_cell("column", FIRST, x), f.words)
            for plane in (0, 1):
                left, right = (self._offset_of(first + tap, plane) for tap in (0, 1))
                start = f.shuffle([left], [0] * f.lanes)
                f.store(self._table_entry(x, plane), start)
                f.store(
                    self._table_entry(x, plane) + f.vector_bytes,
                    (left - start) | ((right - start) << 16),
                )

    def _offset_of(self, column: Expr, plane: int) -> Expr:
        fetch = self.f.key.fetch
        if not plane:
            return column * fetch.step
        return ((column + fetch.phase) >> fetch.shift) * fetch.chroma_step

    def _table_entry(self, x: Expr, plane: int) -> Expr:
        """Return the address of a window's offset, which its mask follows. U and V share them."""
        chroma = 2 * self.f.vector_bytes * (plane > 0)
        return self.f.scratch("strip") + (x * (4 * VECTORS_PER_BLOCK) + chroma)

    def _readable(self, plane: int, row: Expr, slot: Expr) -> Expr:
        """Return the row's address, or a copy's if a window could pass the end of its plane."""
        f, address = self.f, self.f.variable(row)
        length = self._offset_of(f["width"] - 1, plane) + 1
        with f.when(self.loader.bytes_left(plane, row) < length + WINDOW_BYTES, rarely=True):
            address.value = f.scratch("lines") + (slot * PLANES + plane) * f["line_pitch"]
            f.copy(address.value, row, length)
        return address.value

    def reader(self, y: Expr, next_y: Expr) -> Callable[[Expr], Channels]:
        """Return a function that loads row ``y``'s pairs at a column, and prefetches ``next_y``."""
        f, next_rows = self.f, self.loader.rows(next_y)
        rows = [self._readable(*each, y & 1) for each in enumerate(self.loader.rows(y))]

        def samples(plane: int, x: Expr) -> Expr:
            entry = self._table_entry(x, plane)
            offset, mask = f.load_index(entry), f.load(entry + f.vector_bytes, f.bytes)
            for line in range(0, WINDOW_BYTES, f.vector_bytes):
                f.prefetch(next_rows[plane] + (offset + line))
            return f.widen_any_bytes(f.window(rows[plane] + offset), mask)

        return lambda x: self._convert([samples(plane, x) for plane in range(PLANES)])

    def _convert_each_tap(self, pairs: Channels) -> Channels:
        left = self.loader.color([pair & 0xFFFF for pair in pairs])
        right = self.loader.color([pair >> 16 for pair in pairs])
        return [first | (second << 16) for first, second in zip(left, right, strict=True)]


def _swscale_on_pairs(f: KernelContext) -> Program | None:
    """Return a conversion of both taps at once, as int16, if the colour steps are FFmpeg's rule."""
    codes = f.variant.load_color
    if [code.kind for code in codes if code.kind != "select"] != [swscale_yuv_to_rgb.__name__]:
        return None
    constants = [
        f.splat(f.convert(f.constant_at(index), "i16"), 2 * f.lanes)
        for index in range(codes[0].constants)
    ]
    reorder = program(f, codes[1:], f.constant_at, codes[:1])

    def high_half(a: Expr, b: Expr) -> Expr:
        return f.bitcast(f.high_half(f.bitcast(a, "i32"), f.bitcast(b, "i32")), "i16")

    def convert(pairs: Channels) -> Channels:
        rgb = swscale_yuv_to_rgb(
            f, [f.bitcast(pair, "i16") for pair in pairs], constants, high_half
        )
        return reorder([f.bitcast(channel, "i32") for channel in rgb])

    return convert

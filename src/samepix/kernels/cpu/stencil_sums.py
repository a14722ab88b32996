"""What the two cores of separable filters share: their sums, their lines and their stores.

If the result fits an int16, all sums use that type, which doubles the lanes. So does the horizontal
pass of OpenCV's Gaussian of bytes. Other sums are float32.
"""

from collections.abc import Sequence
from typing import NamedTuple

from samepix.arithmetic.filters import OPENCV_GAUSSIAN_TOTAL
from samepix.core.geometry import ceil_div
from samepix.kernels.bind.sampling import ROW, TERM_WORDS
from samepix.kernels.cpu.context import CACHE_LINE, KernelContext, KernelKey
from samepix.kernels.cpu.load import PixelLoader
from samepix.kernels.cpu.store import PixelStore
from samepix.kernels.lang.expr import F32, Expr, Type
from samepix.kernels.pixel import Channels
from samepix.ops.steps import Round, Stencil
from samepix.plan.stage import Stage

_MARGIN = CACHE_LINE  # before a line, since a load starts at a whole vector
_SIGN_BIT = -1 << 15  # centres a horizontal sum of bytes, which then fits an int16
_BIAS = -_SIGN_BIT * OPENCV_GAUSSIAN_TOTAL + (1 << 15)  # undoes that, and rounds the result


class Tap(NamedTuple):
    weight: Expr
    sides: Sequence[Sequence[Expr]]  # its vectors, and if it is folded, the opposite tap's


def is_fixed_point(stage: Stage, stencil: Stencil) -> bool:
    """Return whether it blurs bytes to bytes, with symmetric weights that have 8 fraction bits."""
    if stencil.is_drawn or stage.volumetric or stage.loaded_dtype != "uint8":
        return False
    (taps, scale), *others = stencil.terms
    return (
        not others
        and stage.values[:1] == (Round("uint8", ties_away=True),)
        and (len(taps), scale) == (2, OPENCV_GAUSSIAN_TOTAL**-2.0)
        and all(sum(along) == OPENCV_GAUSSIAN_TOTAL and along == along[::-1] for along in taps)
        and all(tap >= 0 and float(tap).is_integer() for along in taps for tap in along)
    )


def sum_bytes(key: KernelKey) -> int:
    assert key.variant.stencil is not None
    return 2 if key.variant.stencil.short or key.fixed_point or key.known_taps else 4


def odd_lines(nbytes: int) -> int:
    """Round up to an odd number of cache lines, so that rows do not compete for one cache set."""
    return (ceil_div(nbytes, CACHE_LINE) | 1) * CACHE_LINE


def line_pitch(fields: dict[str, int], key: KernelKey) -> int:
    values = fields["tile"] + fields["column_taps"] * fields["dilation"]
    return odd_lines(sum_bytes(key) * values + 4 * _MARGIN)


class StencilSums:
    """A step is ``vectors`` vectors of each channel, ordered by vector and then by channel."""

    def __init__(self, f: KernelContext, store: PixelStore, vectors: int) -> None:
        assert f.variant.stencil is not None
        self.f, self.store, self.code = f, store, f.variant.stencil
        self.loader = PixelLoader(f)
        self.channels, self.size = f.variant.core_channels, sum_bytes(f.key)
        self.is_short = self.size == 2
        self.type = Type("i16", 2 * f.lanes) if self.is_short else f.words.of("f32")
        self.item = Type(self.type.element)
        self.vectors, self.step = vectors, vectors * self.type.lanes
        self.centre = (f["column_taps"] >> 1) * f["dilation"] * self.size
        # Where a line starts in its memory. This aligns the centre tap's loads.
        self.inset = _MARGIN + ((0 - self.centre) & (CACHE_LINE - 1))

    def begin_tile(self, left: Expr) -> None:
        f = self.f
        self.left, self.count = left, f.minimum(f["tile"], f["columns"] - left)
        self.start = f["first_column"] + left  # of the columns that it reads, before mirroring
        self.end = self.start + self.count + (f["column_taps"] - 1) * f["dilation"]
        self.low, self.high = f.maximum(self.start, 0), f.minimum(self.end, f["width"])

    def offsets(self, offset: Expr) -> list[Expr]:
        """Return the offsets of one step's vectors in the channels' lines."""
        f = self.f
        return [
            offset + f["line_pitch"] * channel + vector * f.vector_bytes
            for vector in range(self.vectors)
            for channel in range(self.channels)
        ]

    # Terms and their sums

    def term_word(self, term: Expr | int, word: int) -> Expr:
        return self.f["weights"] + (term * TERM_WORDS + word) * 4

    def weight(self, term: Expr | int, axis: int, tap: Expr | int) -> Expr:
        f = self.f
        first = f.load_index(self.term_word(term, axis + 1))
        weight = f.load(f["weights"] + (first + tap) * 4, F32)
        return f.convert(f.convert(weight, "i32"), "i16") if self.is_short else weight

    def scale(self, term: Expr | int) -> Expr | int:
        return 1 if self.is_short else self.f.load(self.term_word(term, 0), F32)

    def products(self, tap: Tap, axis: int) -> list[Expr]:
        """Return one tap's share of the sums. A folded window starts with its centre.

        Not starting at zero can only change a zero's sign, which the sum of the terms erases.
        """
        f = self.f
        if not (f.key.fixed_point and axis == ROW):
            return [value * tap.weight for value in _folded(tap)]
        # Each vector of int16 gives two of int32. The centre's partner adds the bias.
        (near, *far), weights = tap.sides, [tap.weight] * 2
        if not far:
            far = [[f.constant(_SIGN_BIT, self.type)] * len(near)]
            weights[1] = f.constant(_BIAS // _SIGN_BIT, self.item)
        both = f.shuffle([f.bitcast(f.from_lanes(weights), "i32")], [0] * f.lanes)
        pairs = zip(near, *far, strict=True)
        return [f.pair_sums(half, both) for a, b in pairs for half in f.interleave(a, b, "i16")]

    def add(self, totals: Sequence[Expr], tap: Tap, axis: int) -> list[Expr]:
        f = self.f
        if self.code.exact and self.type.is_float and f.isa.has_fma:
            pairs = zip(totals, _folded(tap), strict=True)
            return [f.generic("fma", value, tap.weight, total) for total, value in pairs]
        return [a + b for a, b in zip(totals, self.products(tap, axis), strict=True)]

    def finished(self, sums: Sequence[Expr], axis: int) -> Sequence[Expr]:
        """Return a pass's sums as the next pass or the store takes them."""
        if not self.f.key.fixed_point:
            return sums
        if axis != ROW:
            return [total ^ _SIGN_BIT for total in sums]
        pairs = zip(sums[::2], sums[1::2], strict=True)
        return [self.f.narrow(low >> 16, high >> 16) for low, high in pairs]

    # Lines

    def load_line(self, line: Expr, row: Expr, offset: Expr | int = 0) -> None:
        """Write the tile's columns of a source row to a line for each channel, as sums."""
        f = self.f
        origin = line + (0 - self.start) * self.size
        origins = [origin + f["line_pitch"] * channel for channel in range(self.channels)]

        def to_lines(x: Expr, pixels: Channels) -> None:
            for address, values in zip(origins, pixels, strict=True):
                f.store(address + x * self.size, f.convert(values, self.item.element))

        self.loader.sweep(row, None, to_lines, (self.low & -f.lanes, self.high), offset)
        self.mirror(origins, origins, self.item)

    def mirror(self, targets: Sequence[Expr], sources: Sequence[Expr], item: Type) -> None:
        """Fill the tile's columns outside the source. All addresses are those of column 0."""
        f = self.f
        table = f["column_table"] + (0 - f["first_column"]) * 4
        for border in ((self.start, self.low), (self.high, self.end)):
            with f.loop(*border) as x:
                mirrored = f.load_index(table + x * 4) * item.nbytes
                for target, source in zip(targets, sources, strict=True):
                    f.store(target + x * item.nbytes, f.load(source + mirrored, item))

    def store_step(self, target: Expr, x: Expr, totals: Sequence[Expr]) -> None:
        f = self.f
        with f.when_else(x + self.step > f["columns"], rarely=True) as otherwise:
            spilled = [f.stack(self.step * self.size) for _ in range(self.channels)]
            for address, values in zip(spilled, self._by_channel(totals), strict=True):
                f.store(address, values)
            with f.loop(0, f["columns"] - x, f.lanes) as lane:
                parts = [
                    f.load(at + lane * self.size, f.words.of(self.item.element)) for at in spilled
                ]
                self.store.write(target, x + lane, self._widened(parts))
            otherwise()
            self.store_whole_step(target, x, totals)

    def store_whole_step(self, target: Expr, x: Expr, totals: Sequence[Expr]) -> None:
        f, joined = self.f, self._by_channel(totals)
        if self.is_short and self.store.takes_int16:
            self.store.write_int16(target, x, totals)
            return
        for start in range(0, self.step, f.lanes):
            parts = [f.shuffle([values], range(start, start + f.lanes)) for values in joined]
            # Narrower results are faster without prefetching.
            if self.store.itemsize == 4 and start * 4 % CACHE_LINE == 0:
                self.store.prefetch(target + f["target_y"], x + start)
            self.store.write(target, x + start, self._widened(parts), end=x + start + f.lanes)

    def _by_channel(self, totals: Sequence[Expr]) -> list[Expr]:
        channels = range(self.channels)
        return [self.f.shuffle(totals[c :: self.channels], range(self.step)) for c in channels]

    def _widened(self, parts: Sequence[Expr]) -> list[Expr]:
        """Return sums as the store takes them: integers stay so if it only saturates them."""
        steps = self.f.variant.store_steps
        element = "i32" if self.is_short and steps and steps[0].kind == "round" else "f32"
        return [self.f.convert(part, element) for part in parts]


def _folded(tap: Tap) -> list[Expr]:
    return [sum(others, first) for first, *others in zip(*tap.sides, strict=True)]

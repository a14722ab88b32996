"""The fixed-point passes of Pillow and torchvision, as products with band matrices.

A runtime multiplies matrices far faster than it adds up single taps. Every partial sum is exact, so
the order of the additions does not matter.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from samepix.export.graph import Graph, Value
from samepix.export.pixels import Interval, Pixels
from samepix.export.tables import GraphTable

_MAX_BLOCK = 16  # outputs
_PART_BYTES = 1 << 20  # of the values that are multiplied at a time, so that they stay in the cache
_DIGIT_ZERO = 128  # the byte that stands for the digit 0
_MIN_REDUCTION_FOR_DIGITS = 4


class Band(NamedTuple):
    """A tap table in blocks of neighbouring outputs. Each block is a small dense matrix."""

    sources: Value  # for each block, the ascending indices that its columns stand for
    weights: Value  # int32 (blocks, outputs, sources)
    half: Value  # the weight that stands for a half
    outputs: Value  # the last block may be filled up with more


class _Product(NamedTuple):
    """A way to multiply the blocks by bytes."""

    matrices: Value
    # Takes some matrices and their bytes. A negative sum is truncated too, since it saturates to 0.
    whole_halves: Callable[[Value, Value], Value]
    value_bytes: int  # the memory that it needs for each of those bytes


def band(g: Graph, table: GraphTable, n: Value) -> Band:
    """Return the blocks of a table whose source has ``n`` pixels."""
    outputs, taps = (g.typed(x, "int64") for x in (table.outputs, table.taps))
    # A block spans about three times the taps. Larger ones waste more on zeros.
    advance = table.first.take(-1) - table.first.take(0) + 1
    size = g.clip((2 * taps * outputs).ceil_div(advance), 1, g.minimum(outputs, _MAX_BLOCK))
    index = g.groups(outputs, size)
    first = table.first.take(index)
    start = first.take([0], axis=1)
    columns = (first - start).reshaped(0, 0, 1) + g.range(taps)
    width = g.largest(g.float64(first - start)).astype("int64") + taps
    weights = g.node("Transpose", table.weights).take(index)
    zeros = g.node("Expand", g.constant(0, "int32"), g.indices(index.length(0), size, width))
    matrices = g.node("ScatterElements", zeros, columns, weights, axis=2)
    sources = g.clip(start + g.range(width), 0, n - 1)
    return Band(sources, matrices, g.typed(table.unit, "int32").trunc_div(2), outputs)


def _in_float64(band: Band) -> _Product:
    g = band.half.graph

    def whole_halves(matrices: Value, values: Value) -> Value:
        return g.node("MatMul", matrices, g.float64(values)).astype("int32")

    return _Product(g.float64(band.weights) / g.float64(band.half), whole_halves, value_bytes=8)


def _in_digits(band: Band) -> _Product:
    """Split each weight into three bytes. This costs less for each input and more for each output.

    Both factors are unsigned, because ONNX Runtime's products with int8 can saturate.
    """
    g = band.half.graph
    raised = (band.weights + _DIGIT_ZERO * 0x010101).reshaped(0, 1, -1)
    shifted = raised.trunc_div(g.constant([[1], [1 << 8], [1 << 16]], "int32"))
    digits = (shifted % 256).astype("uint8").reshaped(0, -1, band.sources.length(1))

    def whole_halves(matrices: Value, values: Value) -> Value:
        zero = g.constant(_DIGIT_ZERO, "uint8")
        sums = g.node("MatMulInteger", matrices, values, zero, dtype="int32").reshaped(0, 3, -1)
        low, middle, high = (sums.take([digit], axis=1) for digit in range(3))
        return ((high * 256 + middle) * 256 + low).trunc_div(band.half)

    return _Product(digits, whole_halves, value_bytes=2)


def _reach(band: Band) -> Interval:
    in_order = band.sources.reshaped(-1)
    return Interval(in_order.take(0), in_order.take(-1) + 1)


def fixed_point(pixels: Pixels, bands: Mapping[str, Band]) -> Pixels:
    """Run a pass for each axis, in order. The first computes only what the second reads."""
    g, ((axis, first), *others) = pixels.value.graph, bands.items()
    window = {across: _reach(second) for across, second in others}
    run = partial(_pass, pixels, axis, first, window)
    start, end = _reach(first)
    shrinks_much = end - start > first.outputs * _MIN_REDUCTION_FOR_DIGITS
    value = g.choose(shrinks_much, lambda: run(_in_digits(first)), lambda: run(_in_float64(first)))
    pixels = Pixels(value, pixels.with_first_axis(axis).axes)
    for across, second in others:
        moved = second._replace(sources=second.sources - window[across].start)
        value = _pass(pixels, across, moved, {}, _in_float64(moved))
        pixels = Pixels(value, pixels.with_first_axis(across).axes)
    return pixels


def _pass(
    pixels: Pixels, axis: str, band: Band, window: Mapping[str, Interval], product: _Product
) -> Value:
    """Resample one axis, which becomes the first, and crop the other to ``window``."""
    g, axes = pixels.value.graph, pixels.with_first_axis(axis).axes
    lengths = {name: pixels.value.length(i) for i, name in enumerate(pixels.axes)}
    lengths |= {name: end - start for name, (start, end) in window.items()}
    line_shape = lengths[axes[1]], lengths[axes[2]]
    blocks, width = band.sources.length(0), band.sources.length(1)
    nbytes = blocks * width * line_shape[0] * line_shape[1] * product.value_bytes
    parts = g.groups(blocks, blocks.ceil_div(nbytes.ceil_div(_PART_BYTES)))
    sources, matrices = band.sources.take(parts), product.matrices.take(parts)
    starts, lasts = (sources.reshaped(0, -1).take(end, axis=1) for end in (0, -1))
    places, ends = sources - starts.reshaped(0, 1, 1), lasts + 1

    def part(number: Value) -> Value:
        piece = pixels.cropped({axis: Interval(starts.take(number), ends.take(number)), **window})
        values = piece.transposed(axes).reshaped(0, -1).take(places.take(number))
        return g.rounded_bytes(product.whole_halves(matrices.take(number), values), 2)

    whole = g.stacked(parts.length(0), part).reshaped(-1, *line_shape)
    return Interval(0, band.outputs).of(whole, 0)

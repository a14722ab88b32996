"""The fixed-point passes of Pillow and torchvision, as products with band matrices.

A runtime multiplies matrices far faster than it adds up single taps. The products are in float64,
which holds every partial sum exactly, so the order of the additions does not matter.
"""

from collections.abc import Mapping
from typing import NamedTuple

from samepix.export.graph import Graph, Value
from samepix.export.pixels import Interval, Pixels
from samepix.export.tables import GraphTable

_MAX_BLOCK = 16  # outputs
_PART_VALUES = 1 << 17  # are widened at a time, so that they stay in the cache


class Band(NamedTuple):
    """A tap table in blocks of neighbouring outputs. Each block is a small dense matrix."""

    sources: Value  # for each block, the ascending indices that its columns stand for
    weights: Value  # (blocks, outputs, sources)
    outputs: Value  # the last block may have more


def _reach(sources: Value) -> Interval:
    in_order = sources.reshaped(-1)
    return Interval(in_order.take(0), in_order.take(-1) + 1)


def band(g: Graph, table: GraphTable, n: Value) -> Band:
    """Return the blocks of a table whose source has ``n`` pixels."""
    outputs, taps = (g.typed(x, "int64") for x in (table.outputs, table.taps))
    # A block spans about three times the taps. Larger ones waste more on zeros.
    advance = table.first.take(-1) - table.first.take(0) + 1
    size = g.clip((2 * taps * outputs).ceil_div(advance), 1, g.minimum(outputs, _MAX_BLOCK))
    index = g.minimum(g.range(outputs.ceil_div(size) * size), outputs - 1).reshaped(-1, size)
    first = table.first.take(index)
    start = first.take([0], axis=1)
    columns = (first - start).reshaped(-1, size, 1) + g.range(taps)
    width = g.largest(g.float64(first - start)).astype("int64") + taps
    weights = g.node("Transpose", g.float64(table.weights) / table.unit).take(index)
    zeros = g.node("Expand", g.float64(0), g.indices(index.length(0), size, width))
    matrices = g.node("ScatterElements", zeros, columns, weights, axis=2)
    return Band(g.clip(start + g.range(width), 0, n - 1), matrices, outputs)


def fixed_point(pixels: Pixels, bands: Mapping[str, Band]) -> Pixels:
    """Run a pass for each axis, in order. The first computes only what the second reads."""
    (axis, first), *others = bands.items()
    if not others:
        return _pass(pixels, axis, first, {})
    ((across, second),) = others
    needed = _reach(second.sources)
    pixels = _pass(pixels, axis, first, {across: needed})
    return _pass(pixels, across, second._replace(sources=second.sources - needed.start), {})


def _pass(pixels: Pixels, axis: str, band: Band, window: Mapping[str, Interval]) -> Pixels:
    g, axes = pixels.value.graph, pixels.with_first_axis(axis).axes
    lengths = {name: pixels.value.length(i) for i, name in enumerate(pixels.axes)}
    lengths |= {name: end - start for name, (start, end) in window.items()}
    line_shape = lengths[axes[1]], lengths[axes[2]]
    blocks, line = band.sources.length(0), line_shape[0] * line_shape[1]
    per_part = blocks.ceil_div((blocks * band.sources.length(1) * line).ceil_div(_PART_VALUES))
    offsets, last = g.range(per_part), blocks - 1

    def part(number: Value) -> Value:
        chosen = g.minimum(number * per_part + offsets, last)
        sources = band.sources.take(chosen)
        reach = _reach(sources)
        lines = pixels.cropped({axis: reach, **window}).transposed(axes).reshaped(0, -1)
        values = g.float64(lines.take(sources - reach.start))
        sums = g.node("MatMul", band.weights.take(chosen), values)
        return g.saturated_bytes(sums + 0.5)

    whole = g.stacked(blocks.ceil_div(per_part), part).reshaped(-1, *line_shape)
    return Pixels(whole, axes).cropped({axis: Interval(0, band.outputs)})

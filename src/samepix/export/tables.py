"""Tap tables, computed in the graph for all outputs and taps at once."""

from typing import Any, NamedTuple, cast

from samepix.arithmetic.expression import Number, TapMath
from samepix.arithmetic.resize.taps import OPENCV_BITS, PILLOW_BITS, Encoding, Fusion, TapRule, Taps
from samepix.export.graph import Graph, Value
from samepix.export.pixels import Interval


class GraphTable(NamedTuple):
    """A tap table with a row for each tap and a column for each output. Unused taps weigh 0."""

    first: Value  # each output's first source index, before it is clamped
    sources: Value
    weights: Value
    taps: Number  # a Python integer if no size changes it
    outputs: Number
    unit: Number  # the integer weight that stands for 1
    fused: "GraphTable | None" = None  # the taps that follow these, each by a fused multiply-add

    def within(self, outputs: Interval) -> "GraphTable":
        """Return the table of these outputs alone."""
        return self._replace(
            first=outputs.of(self.first, 0),
            sources=outputs.of(self.sources, 1),
            weights=outputs.of(self.weights, 1),
            outputs=outputs.end - outputs.start,
            fused=self.fused and self.fused.within(outputs),
        )


class _AxisMath:
    """A graph's functions plus `running_sum`, which needs the output indices."""

    def __init__(self, index: Value) -> None:
        self._index = index

    def __getattr__(self, name: str) -> Any:
        return getattr(self._index.graph, name)

    def running_sum(self, start: Number, step: Number, /) -> Value:
        graph = self._index.graph
        return graph.cumulative(graph.where(self._index > 0, step, start))


def _taps(g: Graph, rule: TapRule, n: Value, size: Number) -> Taps:
    index = g.count(size)
    return rule.taps(cast(TapMath, _AxisMath(index)), n, g.float64(size), index)


def _clamped(g: Graph, index: Value, n: Value) -> Value:
    return g.clip(index, 0, n - 1)


def picks(g: Graph, rule: TapRule, n: Number, size: Number) -> Value:
    """Return the source index of each output, for a rule with one tap."""
    n = g.float64(n)
    return _clamped(g, _taps(g, rule, n, size).first, n)


def tap_table(g: Graph, rule: TapRule, n: Number, size: Number, fusion: Fusion) -> GraphTable:
    """Return the taps that resample ``n`` pixels to ``size``."""
    n = g.float64(n)
    taps = _taps(g, rule, n, size)
    max_taps = g.largest(taps.length) if isinstance(taps.length, Value) else taps.length
    tap = g.count(max_taps).reshaped(-1, 1)
    first, weights = _folded(g, taps, tap, n) if rule.folded else (taps.first, taps.weight(tap))
    sources = _clamped(g, first + tap, n).astype("int64")
    weights = g.where(tap < taps.length, g.float64(weights), 0.0)
    if rule.normalized:
        weights = g.float32(weights) if rule.normalized_in_float32 else weights
        total = g.cumulative(weights).take(-1)
        weights = weights / g.where(total == 0, 1.0, total)
    weights, unit = _encoded(g, weights, rule.encoding)
    table = GraphTable(first.astype("int64"), sources, weights, max_taps, size, unit)
    return table if fusion is Fusion.NONE else _split_fused(g, table, taps.length, fusion)


def _split_fused(g: Graph, table: GraphTable, length: Number, fusion: Fusion) -> GraphTable:
    """Move the fused taps to a table of their own, so that only they pay for the emulation."""
    length = g.typed(length, "int64") + g.count(table.outputs).astype("int64") * 0

    def rows_at(steps: Value, used: Value, count: Number) -> GraphTable:
        tap = g.minimum(fusion.tap(g, steps, length), length - 1)
        sources = g.node("GatherElements", table.sources, tap)
        weights = g.node("GatherElements", table.weights, tap)
        return table._replace(sources=sources, weights=g.where(used, weights, 0.0), taps=count)

    first_fused = fusion.first_fused(length)
    unfused_count = g.largest(g.float64(first_fused))
    fused_count = g.largest(g.float64(length - first_fused))
    steps = g.count(unfused_count).astype("int64").reshaped(-1, 1)
    unfused = rows_at(steps, steps < first_fused, unfused_count)
    steps = first_fused + g.count(fused_count).astype("int64").reshaped(-1, 1)
    return unfused._replace(fused=rows_at(steps, steps < length, fused_count))


def _folded(g: Graph, taps: Taps, tap: Value, n: Value) -> tuple[Value, Value]:
    """Return the first index and the weights, adding up those that clamp to the same pixel."""
    first, unfolded = _clamped(g, taps.first, n), taps.weight(tap)
    weights = g.float64(0)
    for number in range(taps.length):
        position = _clamped(g, taps.first + number, n) - first
        weights = weights + g.where(position == tap, unfolded.take(number), 0.0)
    return first, weights


def _encoded(g: Graph, weights: Value, encoding: Encoding) -> tuple[Value, Number]:
    if encoding is Encoding.FLOAT:
        return g.float32(weights), 1
    if encoding is Encoding.WHOLE:
        return weights.astype("int32"), 1
    if encoding is Encoding.OPENCV:
        return g.rint(weights * (1 << OPENCV_BITS)).astype("int32"), 1 << OPENCV_BITS
    unit: Number = 1 << PILLOW_BITS
    if encoding is Encoding.TORCH:
        units = g.constant([2 << bits for bits in range(PILLOW_BITS)], "float64")
        unit = g.largest(g.where(g.largest(weights) * units + 0.5 < 2**15, units, 1.0))
    return g.trunc(weights * unit + g.where(weights < 0, -0.5, 0.5)).astype("int32"), unit

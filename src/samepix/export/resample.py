"""Resizes as sums over tap tables. ONNX's own Resize matches none of the libraries."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from samepix.arithmetic.expression import Number
from samepix.arithmetic.resize.libraries import RESIZERS
from samepix.arithmetic.resize.opencv import CUBIC_VECTOR
from samepix.arithmetic.resize.taps import OPENCV_BITS, Fusion, Pass, Sums, TapRule, Unchanged
from samepix.core.spec import ImageSpec
from samepix.export import paths
from samepix.export.graph import NotRenderableError, Value
from samepix.export.paths import Action
from samepix.export.pixels import Pixels, rounded
from samepix.export.tables import GraphTable, picks, tap_table
from samepix.ops.steps import Resample


class _Sweep(NamedTuple):
    """A resampling pass whose input and output have the image's own type."""

    sums: Sums
    rules: tuple[tuple[str, TapRule], ...]  # for each axis that it changes, in order
    ties_away: bool = False
    fusion: Fusion = Fusion.NONE


class _Job(NamedTuple):
    tables: dict[str, GraphTable]
    spec: ImageSpec
    ties_away: bool
    divisor: Number


def resampled(pixels: Pixels, step: Resample, spec: ImageSpec) -> Pixels:
    """Resize the image. The graph decides at run time which passes it needs, and in what order."""
    g = pixels.value.graph
    lengths = dict(zip("HW", zip(spec.size, step.size, strict=True), strict=True))

    def sweeps() -> list[Action[_Sweep]]:
        if step.size == spec.size:
            return []
        passes = RESIZERS[step.method.library].passes(step.method, spec, step.size)
        return [Action(sweep, (whole.divisor,)) for whole in passes for sweep in _split(whole)]

    def swept(action: Action[_Sweep], value: Value) -> Value:
        sums, rules, ties_away, fusion = action.kind
        image = Pixels(value, "HWC")
        if sums is Sums.PICK:
            for axis, rule in rules:
                image = image.take(axis, picks(g, rule, *lengths[axis]))
            return image.transposed("HWC")
        if sums not in _CORES:
            raise NotRenderableError(f"{step.method.like}'s {step.method.filter} is not supported")
        tables = {axis: tap_table(g, rule, *lengths[axis], fusion) for axis, rule in rules}
        return _CORES[sums](image, _Job(tables, spec, ties_away, *action.numbers)).transposed("HWC")

    value = pixels.transposed("HWC")
    for action in paths.in_sequence(paths.explore(g, sweeps)):
        value = g.when(action.condition, value, partial(swept, action))
    return Pixels(value, "HWC")


def _split(whole: Pass) -> list[_Sweep]:
    order = [("W", whole.columns), ("H", whole.rows)]
    if whole.vertical_first or whole.sums is Sums.PICK:
        order.reverse()
    rules = tuple((axis, rule) for axis, rule in order if not isinstance(rule, Unchanged))
    if whole.sums in (Sums.PICK, Sums.FIXED):
        return [_Sweep(whole.sums, (rule,)) for rule in rules]
    return [_Sweep(whole.sums, rules, whole.ties_away, whole.fusion)]


def _factors(rows: Value, table: GraphTable, tap: Number) -> tuple[Value, Value]:
    values = rows.take(table.sources.take(tap)).astype(table.weights.dtype)
    return values, table.weights.take(tap).reshaped(-1, 1, 1)


def _products(rows: Value, table: GraphTable, tap: Number) -> Value:
    values, weights = _factors(rows, table, tap)
    return values * weights


def _summed(pixels: Pixels, axis: str, table: GraphTable, start: Number = 0) -> Pixels:
    """Add up one tap at a time, which fixes the order and needs memory for the result alone."""
    rows, g = pixels.with_first_axis(axis), pixels.value.graph
    others = g.node("Shape", rows.value, dtype="int64").take([1, 2])
    shape = g.node("Concat", g.indices(table.outputs), others, axis=0)
    empty = g.node("Expand", g.typed(start, table.weights.dtype), shape)
    total = g.repeat(table.taps, empty, lambda x, tap: x + _products(rows.value, table, tap))
    if (fused := table.fused) is not None:
        total = g.repeat(
            fused.taps, total, lambda x, tap: g.fma(*_factors(rows.value, fused, tap), x)
        )
    return rows.with_value(total)


def _both_summed(pixels: Pixels, job: _Job) -> Pixels:
    for axis, table in job.tables.items():
        pixels = _summed(pixels, axis, table)
    return pixels


# The divisions below round negative sums toward zero and not down, but all those saturate to 0.


def _fixed(pixels: Pixels, job: _Job) -> Pixels:
    ((axis, table),) = job.tables.items()
    unit = pixels.value.graph.typed(table.unit, "int32")
    total = _summed(pixels, axis, table, unit.trunc_div(2))
    return total.with_value(rounded(total.value.trunc_div(unit), "uint8"))


def _linear(pixels: Pixels, job: _Job) -> Pixels:
    across = _summed(pixels, "W", job.tables["W"]).transposed("HWC").trunc_div(1 << 4)
    top, bottom = (_products(across, job.tables["H"], tap).trunc_div(1 << 16) for tap in (0, 1))
    return Pixels(rounded((top + bottom + 2).trunc_div(4), "uint8"), "HWC")


def _cubic(pixels: Pixels, job: _Job) -> Pixels:
    g, rows, bits = pixels.value.graph, job.tables["H"], 2 * OPENCV_BITS
    across = Pixels(_summed(pixels, "W", job.tables["W"]).transposed("HWC"), "HWC")
    in_integers = _summed(across, "H", rows, 1 << (bits - 1)).value.trunc_div(1 << bits)
    backwards = list(reversed(range(rows.taps)))
    last_tap_first = rows._replace(
        sources=rows.sources.take(backwards),
        weights=g.float32(rows.weights.take(backwards)) * 2.0**-bits,
    )
    in_floats = g.rint(_summed(across, "H", last_tap_first).value).astype("int32")
    row_length = job.tables["W"].outputs * job.spec.channels
    position = g.count(row_length).reshaped(1, -1, job.spec.channels)
    in_whole_vector = position < row_length // CUBIC_VECTOR * CUBIC_VECTOR
    return across.with_value(rounded(g.where(in_whole_vector, in_floats, in_integers), "uint8"))


def _block_means(pixels: Pixels, job: _Job) -> Pixels:
    g, totals = pixels.value.graph, _both_summed(pixels, job)
    means = g.float32(totals.value) * (1 / g.float32(job.divisor))
    return totals.with_value(rounded(means, "uint8"))


def _float(pixels: Pixels, job: _Job) -> Pixels:
    totals = _both_summed(pixels, job)
    if job.ties_away:  # only sums of bytes, which are not negative
        g = pixels.value.graph
        totals = totals.with_value(g.float32(g.floor(g.float64(totals.value) + 0.5)))
    return totals.with_value(rounded(totals.value, job.spec.dtype))


_CORES: dict[Sums, Callable[[Pixels, _Job], Pixels]] = {
    Sums.FIXED: _fixed,
    Sums.LINEAR: _linear,
    Sums.CUBIC: _cubic,
    Sums.INTEGER: _block_means,
    Sums.FLOAT: _float,
}

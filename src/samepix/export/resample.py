"""Resizes as sums over tap tables. ONNX's own Resize matches none of the libraries."""

from collections.abc import Callable
from typing import Any, NamedTuple

from samepix.arithmetic.expression import Number
from samepix.arithmetic.resize.libraries import RESIZERS
from samepix.arithmetic.resize.opencv import CUBIC_VECTOR
from samepix.arithmetic.resize.taps import OPENCV_BITS, Fusion, Pass, Sums, TapRule, Unchanged
from samepix.core.geometry import Rect, Size
from samepix.core.spec import ImageSpec
from samepix.export import paths
from samepix.export.bands import Band, band, fixed_point
from samepix.export.bilinear import bilinear
from samepix.export.graph import NotRenderableError, Value
from samepix.export.paths import Action
from samepix.export.pixels import Interval, Pixels, rounded
from samepix.export.tables import GraphTable, picks, tap_table
from samepix.ops.steps import Resample


class _Sweep(NamedTuple):
    """A resampling pass whose input and output have the image's own type."""

    sums: Sums
    rules: tuple[tuple[str, TapRule], ...]  # for each axis that it changes, in order
    ties_away: bool = False
    fusion: Fusion = Fusion.NONE


class _Job(NamedTuple):
    tables: dict[str, GraphTable]  # of the outputs in the window
    window: dict[str, Interval]
    size: Size  # of the whole result
    spec: ImageSpec
    ties_away: bool
    divisor: Number


def mixes_channels(step: Resample) -> bool:
    """Return whether a value's rounding can depend on its place in the pixel. See `_cubic`."""
    return (step.method.library, step.method.filter) == ("opencv", "bicubic")


def resampled(pixels: Pixels, step: Resample, spec: ImageSpec, rect: Rect, axes: str) -> Pixels:
    """Return ``rect`` of the resized image. The graph chooses the passes when it runs."""
    g = pixels.value.graph
    ends = rect.top + rect.height, rect.left + rect.width
    # ONNX Runtime warns if a branch uses both the input and the output of a Cast or an Add.
    top, left, bottom, right, *size = (g.typed(x, "int64") for x in (*rect[:2], *ends, *step.size))
    window = {"H": Interval(top, bottom), "W": Interval(left, right)}
    source = Pixels(pixels.transposed("HWC"), "HWC")
    # The tables take their lengths from the pixels, so that the checks of those run first.
    lengths = {axis: (source.value.length(i), size[i]) for i, axis in enumerate("HW")}

    def plan() -> list[Action[tuple[_Sweep, ...]]]:
        resizer = RESIZERS[step.method.library]
        passes = [] if step.size == spec.size else resizer.passes(step.method, spec, step.size)
        divisors = tuple(whole.divisor for whole in passes)
        return [Action(tuple(map(_as_sweep, passes)), divisors)]

    def table(axis: str, rule: TapRule, fusion: Fusion) -> GraphTable:
        return tap_table(g, rule, *lengths[axis], fusion).within(window[axis])

    def bands_of(sweep: _Sweep) -> dict[str, Band]:
        return {
            axis: band(g, table(axis, rule, sweep.fusion), lengths[axis][0])
            for axis, rule in sweep.rules
        }

    def swept(image: Pixels, sweep: _Sweep, divisor: Number) -> Pixels:
        if sweep.sums is Sums.PICK:
            for axis, rule in sweep.rules:
                image = image.take(axis, window[axis].of(picks(g, rule, *lengths[axis]), 0))
            return image
        if sweep.sums is Sums.FIXED:
            return fixed_point(image, bands_of(sweep))
        tables = {axis: table(axis, rule, sweep.fusion) for axis, rule in sweep.rules}
        if sweep.sums is Sums.LINEAR:
            return bilinear(image, tables["H"], tables["W"], axes)
        if sweep.sums not in _CORES:
            raise NotRenderableError(f"{step.method.like}'s {step.method.filter} is not supported")
        job = _Job(tables, window, step.size, spec, sweep.ties_away, divisor)
        return _CORES[sweep.sums](image, job)

    def run(case: Action[tuple[_Sweep, ...]]) -> Value:
        changed = {axis for sweep in case.kind for axis, _ in sweep.rules}
        image = source.cropped({axis: window[axis] for axis in "HW" if axis not in changed})
        for sweep, divisor in zip(case.kind, case.numbers, strict=True):
            image = swept(image, sweep, divisor) if sweep.rules else image
        return image.transposed(axes)

    def first_that_holds(case: Action[tuple[_Sweep, ...]], *others: Action[Any]) -> Value:
        condition = case.condition if others else True
        return g.choose(condition, lambda: run(case), lambda: first_that_holds(*others))

    cases = paths.in_sequence(paths.explore(g, plan))
    for sweep in (sweep for case in cases for sweep in case.kind if sweep.sums is Sums.FIXED):
        bands_of(sweep)  # the cases share these nodes if they are outside all of them
    return Pixels(first_that_holds(*cases), axes)


def _as_sweep(whole: Pass) -> _Sweep:
    order = [("W", whole.columns), ("H", whole.rows)]
    if whole.vertical_first or whole.sums is Sums.PICK:
        order.reverse()
    rules = tuple((axis, rule) for axis, rule in order if not isinstance(rule, Unchanged))
    return _Sweep(whole.sums, rules, whole.ties_away, whole.fusion)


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
    row_length = job.size[1] * job.spec.channels
    position = job.window["W"].of(g.count(row_length).reshaped(1, -1, job.spec.channels), 1)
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
    Sums.CUBIC: _cubic,
    Sums.INTEGER: _block_means,
    Sums.FLOAT: _float,
}

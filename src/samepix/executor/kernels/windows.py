"""Sliding windows with little to share between channels: pools, and depthwise convolutions.

Each thread makes a run of outputs. Where windows overlap from row to row, the run goes down a
column, and a source value is read once for all its outputs. Otherwise it lies in one row. Either
way, neighbouring threads read neighbours.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from samepix.executor.kernels.context import THREADS, NetworkKernelContext, Point
from samepix.executor.kernels.functions import lowest
from samepix.kernels.lang.expr import F32, Expr

ROW_RUN, COLUMN_RUN = 4, 6


class Column(NamedTuple):
    """The last axis but one, whose taps are unrolled."""

    window: int
    step: int
    dilation: int


class _Read(NamedTuple):
    position: Point
    inside: Expr
    uses: list[tuple[int, int]]  # an output of the run, and which of the taps it is under


def _is_inside(f: NetworkKernelContext, position: Point) -> Expr:
    inside, *others = [(x >= 0) & (x < n) for x, n in zip(position, f["extent"], strict=True)]
    for other in others:
        inside = inside & other
    return inside


def under_tap(
    f: NetworkKernelContext, output: Point, tap: Point, transposed: bool
) -> tuple[Point, Expr]:
    """The source position that a tap of an output's window reads, and whether it is inside."""
    position = []
    for axis, (x, t) in enumerate(zip(output, tap, strict=True)):
        step, reach = f["step"][axis], t * f["dilation"][axis] - f["before"][axis]
        if transposed:
            source = f.k.maximum(x - reach, 0).trunc_div(step)
            position.append(f.k.where((source * step).equals(x - reach), source, -1))
        else:
            position.append(x * step + reach)
    return position, _is_inside(f, position)


@contextmanager
def each_tap(f: NetworkKernelContext, but: int | None = None) -> Iterator[Point]:
    """Loops over the window, staying at 0 on the axis ``but``."""
    with ExitStack() as loops:
        yield [
            f.k.index(0) if axis == but else loops.enter_context(f.k.loop(0, length))
            for axis, length in enumerate(f["window"])
        ]


class _Run:
    def __init__(self, f: NetworkKernelContext, column: Column | None) -> None:
        self._f, self._column = f, column
        self._axis = len(f["window"]) - (2 if column else 1)
        self.length = COLUMN_RUN if column else ROW_RUN
        self._end, lengths = f["shape"][2 + self._axis], list(f["shape"])
        runs = lengths[2 + self._axis] = (self._end + (self.length - 1)).trunc_div(self.length)
        index = f.block * THREADS + f.thread
        self.exists = index < f.product(lengths)
        self.image, self.channel, *first = f.unravel(index, lengths)
        self._spacing = f.k.index(1) if column else runs
        first[self._axis] = first[self._axis] * (self.length if column else 1)
        self._first = first

    def _moved(self, point: Point, distance: Expr | int) -> Point:
        return [x + distance if axis == self._axis else x for axis, x in enumerate(point)]

    @contextmanager
    def reads(self, transposed: bool = False) -> Iterator[tuple[list[Point], list[_Read]]]:
        """Loops over the window. Each turn has some taps, and what the run reads under them."""
        f, column = self._f, self._column
        with each_tap(f, self._axis if column else None) as tap:
            if column is None:
                outputs = [self._moved(self._first, self._spacing * i) for i in range(self.length)]
                under = [under_tap(f, output, tap, transposed) for output in outputs]
                yield [tap], [_Read(*each, [(i, 0)]) for i, each in enumerate(under)]
                return
            uses, (top, _) = defaultdict(list), under_tap(f, self._first, tap, transposed)
            for i in range(self.length):
                for t in range(column.window):
                    uses[i * column.step + t * column.dilation].append((i, t))
            places = [(self._moved(top, row), uses[row]) for row in sorted(uses)]
            taps = [self._moved(tap, t) for t in range(column.window)]
            yield taps, [_Read(place, _is_inside(f, place), own) for place, own in places]

    def load(self, channel: Expr, read: _Read) -> Expr:
        place = self._f.place("source", [self.image, channel, *read.position])
        return self._f.load("source", place, read.inside)

    def finish(self, results: Point) -> None:
        f = self._f
        with f.k.loop(0, self.length) as index:
            output = self._moved(self._first, self._spacing * index)
            with f.k.when(output[self._axis] < self._end):
                f.finish([self.image, self.channel, *output], f.chosen(index, results))


def thin_convolution(f: NetworkKernelContext, column: Column | None, transposed: bool) -> None:
    """Weights are (group, output channel, input channel, taps...)."""
    k, run, (rows, channels) = f.k, _Run(f, column), f["group"]
    with k.when(run.exists):
        group, row = run.channel.trunc_div(rows), run.channel.trunc_rem(rows)
        sums = [k.variable(k.constant(0, F32)) for _ in range(run.length)]
        with run.reads(transposed) as (taps, reads), k.loop(0, channels) as inner:
            places = [f.place("weights", [group, row, inner, *tap]) for tap in taps]
            weights = [f.load("weights", place) for place in places]
            for read in reads:
                value = run.load(group * channels + inner, read)
                for i, tap in read.uses:
                    sums[i].value = k.call("fma", value, weights[tap], sums[i].value)
        run.finish([total.value for total in sums])


def max_pool(f: NetworkKernelContext, column: Column | None, gives_index: bool) -> None:
    k, run = f.k, _Run(f, column)
    with k.when(run.exists):
        peaks = [k.variable(lowest(k, f.is_float("source"))) for _ in range(run.length)]
        indices = [k.variable(k.index(-1)) for _ in peaks]
        with run.reads() as (_, reads):
            for read in reads:
                value = run.load(run.channel, read)
                number = f.dot([run.image, run.channel, *read.position], f["numbering"])
                for i, _ in read.uses:
                    wins = read.inside & ((value > peaks[i].value) | (indices[i].value < 0))
                    peaks[i].value = k.where(wins, value, peaks[i].value)
                    indices[i].value = k.where(wins, number, indices[i].value)
        run.finish([result.value for result in (indices if gives_index else peaks)])


def average_pool(f: NetworkKernelContext, column: Column | None) -> None:
    """The divisor counts the taps from ``counted from`` up to ``counted to``."""
    k, run = f.k, _Run(f, column)
    with k.when(run.exists):
        sums, counts = ([k.variable(k.constant(0, F32)) for _ in range(run.length)] for _ in (0, 1))
        with run.reads() as (_, reads):
            for read in reads:
                value, counted = run.load(run.channel, read), k.constant(1, F32)
                limits = zip(read.position, f["counted from"], f["counted to"], strict=True)
                for x, low, high in limits:
                    counted = k.where((x >= low) & (x < high), counted, 0)
                for i, _ in read.uses:
                    sums[i].value = sums[i].value + value
                    counts[i].value = counts[i].value + counted
        run.finish([total.value / count.value for total, count in zip(sums, counts, strict=True)])

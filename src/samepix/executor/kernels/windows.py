"""Sliding windows with little to share between channels: pools, and depthwise convolutions.

Each thread computes a run of outputs. Where windows overlap from row to row, the run goes down a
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
    """The second-to-last axis, whose taps are unrolled."""

    window: int
    step: int
    dilation: int


class _Read(NamedTuple):
    position: Point
    inside: Expr
    uses: list[tuple[int, int]]  # an output of the run, and the tap that it reads this with


def _is_inside(ctx: NetworkKernelContext, position: Point) -> Expr:
    inside, *others = [(x >= 0) & (x < n) for x, n in zip(position, ctx["extent"], strict=True)]
    for other in others:
        inside = inside & other
    return inside


def under_tap(
    ctx: NetworkKernelContext, output: Point, tap: Point, transposed: bool
) -> tuple[Point, Expr]:
    """Return the source position that an output's tap reads, and whether it is in bounds."""
    position = []
    for axis, (x, t) in enumerate(zip(output, tap, strict=True)):
        step, offset = ctx["step"][axis], t * ctx["dilation"][axis] - ctx["before"][axis]
        if transposed:
            source = ctx.k.maximum(x - offset, 0).trunc_div(step)
            position.append(ctx.k.where((source * step).equals(x - offset), source, -1))
        else:
            position.append(x * step + offset)
    return position, _is_inside(ctx, position)


@contextmanager
def each_tap(ctx: NetworkKernelContext, skipped: int | None = None) -> Iterator[Point]:
    """Loop over the window's taps, staying at 0 on the axis ``skipped``."""
    with ExitStack() as loops:
        yield [
            ctx.k.index(0) if axis == skipped else loops.enter_context(ctx.k.loop(0, length))
            for axis, length in enumerate(ctx["window"])
        ]


class _Run:
    def __init__(self, ctx: NetworkKernelContext, column: Column | None) -> None:
        self._ctx, self._column = ctx, column
        self._axis = len(ctx["window"]) - (2 if column else 1)
        self.length = COLUMN_RUN if column else ROW_RUN
        self._end, lengths = ctx["shape"][2 + self._axis], list(ctx["shape"])
        runs = lengths[2 + self._axis] = (self._end + (self.length - 1)).trunc_div(self.length)
        index = ctx.block * THREADS + ctx.thread
        self.exists = index < ctx.product(lengths)
        self.image, self.channel, *first = ctx.unravel(index, lengths)
        self._spacing = ctx.k.index(1) if column else runs
        first[self._axis] = first[self._axis] * (self.length if column else 1)
        self._first = first

    def _moved(self, point: Point, distance: Expr | int) -> Point:
        return [x + distance if axis == self._axis else x for axis, x in enumerate(point)]

    @contextmanager
    def reads(self, transposed: bool = False) -> Iterator[tuple[list[Point], list[_Read]]]:
        """Loop over the window. Each iteration has some taps, and the run's reads for them."""
        ctx, column = self._ctx, self._column
        with each_tap(ctx, self._axis if column else None) as tap:
            if column is None:
                outputs = [self._moved(self._first, self._spacing * i) for i in range(self.length)]
                under = [under_tap(ctx, output, tap, transposed) for output in outputs]
                yield [tap], [_Read(*each, [(i, 0)]) for i, each in enumerate(under)]
                return
            uses, (top, _) = defaultdict(list), under_tap(ctx, self._first, tap, transposed)
            for i in range(self.length):
                for t in range(column.window):
                    uses[i * column.step + t * column.dilation].append((i, t))
            positions = [(self._moved(top, row), uses[row]) for row in sorted(uses)]
            taps = [self._moved(tap, t) for t in range(column.window)]
            yield taps, [_Read(at, _is_inside(ctx, at), own) for at, own in positions]

    def load(self, channel: Expr, read: _Read) -> Expr:
        index = self._ctx.index_of("source", [self.image, channel, *read.position])
        return self._ctx.load("source", index, read.inside)

    def finish(self, results: Point) -> None:
        ctx = self._ctx
        with ctx.k.loop(0, self.length) as index:
            output = self._moved(self._first, self._spacing * index)
            with ctx.k.when(output[self._axis] < self._end):
                ctx.finish([self.image, self.channel, *output], ctx.select(index, results))


def thin_convolution(ctx: NetworkKernelContext, column: Column | None, transposed: bool) -> None:
    """Convolve with weights whose axes are (group, output channel, input channel, taps...)."""
    k, run, (rows, channels) = ctx.k, _Run(ctx, column), ctx["group"]
    with k.when(run.exists):
        group, row = run.channel.trunc_div(rows), run.channel.trunc_rem(rows)
        sums = [k.variable(k.constant(0, F32)) for _ in range(run.length)]
        with run.reads(transposed) as (taps, reads), k.loop(0, channels) as inner:
            positions = [ctx.index_of("weights", [group, row, inner, *tap]) for tap in taps]
            weights = [ctx.load("weights", position) for position in positions]
            for read in reads:
                value = run.load(group * channels + inner, read)
                for i, tap in read.uses:
                    sums[i].value = k.call("fma", value, weights[tap], sums[i].value)
        run.finish([total.value for total in sums])


def max_pool(ctx: NetworkKernelContext, column: Column | None, gives_index: bool) -> None:
    k, run = ctx.k, _Run(ctx, column)
    with k.when(run.exists):
        peaks = [k.variable(lowest(k, ctx.is_float("source"))) for _ in range(run.length)]
        indices = [k.variable(k.index(-1)) for _ in peaks]
        with run.reads() as (_, reads):
            for read in reads:
                value = run.load(run.channel, read)
                number = ctx.dot([run.image, run.channel, *read.position], ctx["numbering"])
                for i, _ in read.uses:
                    wins = read.inside & ((value > peaks[i].value) | (indices[i].value < 0))
                    peaks[i].value = k.where(wins, value, peaks[i].value)
                    indices[i].value = k.where(wins, number, indices[i].value)
        run.finish([result.value for result in (indices if gives_index else peaks)])


def average_pool(ctx: NetworkKernelContext, column: Column | None) -> None:
    """Average over the taps between the fields ``counted from`` and ``counted to``."""
    k, run = ctx.k, _Run(ctx, column)
    with k.when(run.exists):
        sums = [k.variable(k.constant(0, F32)) for _ in range(run.length)]
        counts = [k.variable(k.constant(0, F32)) for _ in sums]
        with run.reads() as (_, reads):
            for read in reads:
                value, counted = run.load(run.channel, read), k.constant(1, F32)
                limits = zip(read.position, ctx["counted from"], ctx["counted to"], strict=True)
                for x, low, high in limits:
                    counted = k.where((x >= low) & (x < high), counted, 0)
                for i, _ in read.uses:
                    sums[i].value = sums[i].value + value
                    counts[i].value = counts[i].value + counted
        run.finish([total.value / count.value for total, count in zip(sums, counts, strict=True)])

"""Kernels with a thread for each element: elementwise maps, and reads at computed coordinates."""

from collections.abc import Iterator
from contextlib import contextmanager

from samepix.executor.kernels.context import THREADS, NetworkKernelContext
from samepix.kernels.lang.expr import F32, Expr


@contextmanager
def _own_point(ctx: NetworkKernelContext) -> Iterator[list[Expr]]:
    index = ctx.block * THREADS + ctx.thread
    with ctx.k.when(index < ctx.product(ctx["shape"])):
        yield ctx.unravel(index, ctx["shape"])


def elementwise(ctx: NetworkKernelContext) -> None:
    with _own_point(ctx) as point:
        ctx.finish(point)


def pick(ctx: NetworkKernelContext, reads_fill: bool) -> None:
    """Copy elements. For each axis, the table gives each source coordinate, or -1 for the fill."""
    k = ctx.k
    with _own_point(ctx) as point:
        source = [ctx.table(start + x) for start, x in zip(ctx["tables"], point, strict=True)]
        smallest = k.index(0)
        for x in source:
            smallest = k.minimum(smallest, x)
        value = ctx.load("source", ctx.index_of("source", source), smallest >= 0)
        fill = ctx["fill"][0]  # an operand's offset, or the number itself
        fill = ctx.load("fill", fill) if reads_fill else k.bitcast(fill, value.type.element)
        ctx.finish(point, k.where(smallest >= 0, value, fill))


def blend(ctx: NetworkKernelContext, axis: int) -> None:
    """Sum along one axis with weights. The table has a coordinate and a weight for each tap."""
    k, (taps,) = ctx.k, ctx["taps"]
    with _own_point(ctx) as point:
        total = k.variable(k.constant(0, F32))
        with k.loop(point[axis] * taps, (point[axis] + 1) * taps) as tap:
            source = [*point[:axis], ctx.table(2 * tap), *point[axis + 1 :]]
            value = ctx.load("source", ctx.index_of("source", source))
            total.value = k.call(
                "fma", value, k.bitcast(ctx.table(2 * tap + 1), "f32"), total.value
            )
        ctx.finish(point, total.value)


def gather(ctx: NetworkKernelContext, axis: int) -> None:
    """Gather along one axis. An index out of range reads nothing, and a guard fails the run."""
    k, (length,) = ctx.k, ctx["length"]
    end = axis + len(ctx["indices"]) - 1
    with _own_point(ctx) as point:
        index = ctx.load("indices", ctx.index_of("indices", point[axis:end]))
        index = k.where(index < 0, index + length, index)
        position = ctx.index_of("source", [*point[:axis], index, *point[end:]])
        ctx.finish(point, ctx.load("source", position, (index >= 0) & (index < length)))

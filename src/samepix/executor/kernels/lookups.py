"""Kernels with a thread for each element: elementwise maps, and reads at computed places."""

from collections.abc import Iterator
from contextlib import contextmanager

from samepix.executor.kernels.context import THREADS, NetworkKernelContext
from samepix.kernels.lang.expr import F32, Expr


@contextmanager
def _own_point(f: NetworkKernelContext) -> Iterator[list[Expr]]:
    index = f.block * THREADS + f.thread
    with f.k.when(index < f.product(f["shape"])):
        yield f.unravel(index, f["shape"])


def elementwise(f: NetworkKernelContext) -> None:
    with _own_point(f) as point:
        f.finish(point)


def pick(f: NetworkKernelContext, reads_fill: bool) -> None:
    """For each axis, the table has the source coordinate of each output one, or -1 for the fill."""
    k = f.k
    with _own_point(f) as point:
        source = [f.table(start + x) for start, x in zip(f["tables"], point, strict=True)]
        least = k.index(0)
        for x in source:
            least = k.minimum(least, x)
        value = f.load("source", f.place("source", source), least >= 0)
        fill = f["fill"][0]  # an operand's offset, or the number itself
        fill = f.load("fill", fill) if reads_fill else k.bitcast(fill, value.type.element)
        f.finish(point, k.where(least >= 0, value, fill))


def blend(f: NetworkKernelContext, axis: int) -> None:
    """A weighted sum along one axis. The table has a coordinate and a weight for each tap."""
    k, (taps,) = f.k, f["taps"]
    with _own_point(f) as point:
        total = k.variable(k.constant(0, F32))
        with k.loop(point[axis] * taps, (point[axis] + 1) * taps) as tap:
            source = [*point[:axis], f.table(2 * tap), *point[axis + 1 :]]
            value = f.load("source", f.place("source", source))
            total.value = k.call("fma", value, k.bitcast(f.table(2 * tap + 1), "f32"), total.value)
        f.finish(point, total.value)


def gather(f: NetworkKernelContext, axis: int) -> None:
    """An index that is out of range reads nothing. A guard then fails the run."""
    k, (length,) = f.k, f["length"]
    end = axis + len(f["indices"]) - 1
    with _own_point(f) as point:
        index = f.load("indices", f.place("indices", point[axis:end]))
        index = k.where(index < 0, index + length, index)
        place = f.place("source", [*point[:axis], index, *point[end:]])
        f.finish(point, f.load("source", place, (index >= 0) & (index < length)))

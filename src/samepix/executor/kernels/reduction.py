"""Reductions. A run-time number of threads shares each output, so one kernel suits all lengths."""

from samepix.executor.kernels.context import THREADS, NetworkKernelContext
from samepix.executor.kernels.functions import is_nan, lowest
from samepix.kernels.lang.expr import F32, I32, Expr

SUMS = ("sum", "squares", "exponentials")  # the last two, of the distance from ``centre``


class _Running:
    """A sum, or a maximum and where it was found. NaN beats every number."""

    def __init__(self, f: NetworkKernelContext, kind: str) -> None:
        k, is_float = f.k, f.is_float("source")
        self._k, self._kind = k, kind
        zero = k.constant(0, F32 if is_float else I32)
        self.best = k.variable(zero if kind in SUMS else lowest(k, is_float))
        self.index = k.variable(k.index(-1))

    def add(self, value: Expr, index: Expr) -> None:
        k, best, known = self._k, self.best.value, self.index.value
        if self._kind in SUMS:
            self.best.value = best + value
            return
        sooner = index > known if self._kind == "last argmax" else index < known
        rank, best_rank = (k.where(is_nan(k, x), 1, 0) for x in (value, best))
        ties = value.equals(best) | (rank + best_rank).equals(2)
        beats = ((value > best) & best_rank.equals(0)) | (rank > best_rank)
        wins = (index >= 0) & ((known < 0) | beats | (ties & sooner))
        self.best.value, self.index.value = k.where(wins, value, best), k.where(wins, index, known)


def reduce(f: NetworkKernelContext, kind: str) -> None:
    """The source has the output's axes, and then the ones to reduce."""
    k, (lanes,) = f.k, f["lanes"]
    output = f.block * k.index(THREADS).trunc_div(lanes) + f.thread.trunc_div(lanes)
    lane = f.thread.trunc_rem(lanes)
    wanted = output < f.product(f["shape"])
    point = f.unravel(k.where(wanted, output, 0), f["shape"])
    start, strides = f.place("source", point), f["source"][1 + len(point) :]
    centre = f.load("centre", f.place("centre", point)) if kind in SUMS[1:] else None
    running = _Running(f, kind)
    with k.loop(lane, k.where(wanted, f.product(f["reduced"]), 0), lanes) as index:
        value = f.load("source", start + f.dot(f.unravel(index, f["reduced"]), strides))
        if centre is not None:
            value = value - centre
            value = value * value if kind == "squares" else k.call("exp", value)
        running.add(value, index)
    _combine_lanes(f, running, lane, lanes)
    with k.when(wanted & lane.equals(0)):
        f.finish(point, (running.index if kind.endswith("argmax") else running.best).value)


def _combine_lanes(f: NetworkKernelContext, running: _Running, lane: Expr, lanes: Expr) -> None:
    k = f.k
    values, indices, reach = k.shared(THREADS), k.shared(THREADS), k.variable(lanes >> 1)
    with k.repeat_while(lambda: reach.value > 0):
        best = running.best.value
        values(f.thread).value = k.bitcast(best, "i32")
        indices(f.thread).value = running.index.value
        k.barrier()
        with k.when(lane < reach.value):
            other = f.thread + reach.value
            running.add(k.bitcast(values(other).value, best.type.element), indices(other).value)
        k.barrier()
        reach.value = reach.value >> 1

"""Reductions. A run-time number of threads shares each output, so one kernel suits all lengths."""

from samepix.executor.kernels.context import THREADS, NetworkKernelContext
from samepix.executor.kernels.functions import is_nan, lowest
from samepix.kernels.lang.expr import F32, I32, Expr

SUMS = ("sum", "squares", "exponentials")  # the last two subtract ``centre`` first


class _Accumulator:
    """A running sum, or a running maximum and its index. NaN is larger than every number."""

    def __init__(self, ctx: NetworkKernelContext, kind: str) -> None:
        k, is_float = ctx.k, ctx.is_float("source")
        self._k, self._kind = k, kind
        zero = k.constant(0, F32 if is_float else I32)
        self.best = k.variable(zero if kind in SUMS else lowest(k, is_float))
        self.index = k.variable(k.index(-1))

    def add(self, value: Expr, index: Expr) -> None:
        k, best, known = self._k, self.best.value, self.index.value
        if self._kind in SUMS:
            self.best.value = best + value
            return
        is_preferred = index > known if self._kind == "last argmax" else index < known
        rank, best_rank = (k.where(is_nan(k, x), 1, 0) for x in (value, best))
        ties = value.equals(best) | (rank + best_rank).equals(2)
        beats = ((value > best) & best_rank.equals(0)) | (rank > best_rank)
        wins = (index >= 0) & ((known < 0) | beats | (ties & is_preferred))
        self.best.value, self.index.value = k.where(wins, value, best), k.where(wins, index, known)


def reduce(ctx: NetworkKernelContext, kind: str) -> None:
    """Reduce a source that has the output's axes, followed by the axes to reduce."""
    k, (lanes,) = ctx.k, ctx["lanes"]
    output = ctx.block * k.index(THREADS).trunc_div(lanes) + ctx.thread.trunc_div(lanes)
    lane = ctx.thread.trunc_rem(lanes)
    wanted = output < ctx.product(ctx["shape"])
    point = ctx.unravel(k.where(wanted, output, 0), ctx["shape"])
    start, strides = ctx.index_of("source", point), ctx["source"][1 + len(point) :]
    centre = ctx.load("centre", ctx.index_of("centre", point)) if kind in SUMS[1:] else None
    running = _Accumulator(ctx, kind)
    with k.loop(lane, k.where(wanted, ctx.product(ctx["reduced"]), 0), lanes) as index:
        value = ctx.load("source", start + ctx.dot(ctx.unravel(index, ctx["reduced"]), strides))
        if centre is not None:
            value = value - centre
            value = value * value if kind == "squares" else k.call("exp", value)
        running.add(value, index)
    _combine_lanes(ctx, running, lane, lanes)
    with k.when(wanted & lane.equals(0)):
        ctx.finish(point, (running.index if kind.endswith("argmax") else running.best).value)


def _combine_lanes(
    ctx: NetworkKernelContext, running: _Accumulator, lane: Expr, lanes: Expr
) -> None:
    k = ctx.k
    values, indices, distance = k.shared(THREADS), k.shared(THREADS), k.variable(lanes >> 1)
    with k.repeat_while(lambda: distance.value > 0):
        best = running.best.value
        values(ctx.thread).value = k.bitcast(best, "i32")
        indices(ctx.thread).value = running.index.value
        k.barrier()
        with k.when(lane < distance.value):
            other = ctx.thread + distance.value
            running.add(k.bitcast(values(other).value, best.type.element), indices(other).value)
        k.barrier()
        distance.value = distance.value >> 1

"""One step of a weighted sum, which is a fused multiply-add if its `Fusion` says so."""

from collections.abc import Callable

from samepix.arithmetic.resize.taps import Fusion
from samepix.kernels.lang.expr import Builder, Expr

MultiplyAdd = Callable[[Expr, Expr, Expr], Expr]


def _unfused(a: Expr, b: Expr, c: Expr) -> Expr:
    return c + a * b


def add_step(
    m: Builder, fusion: Fusion, step: Expr, length: Expr, emit: Callable[[MultiplyAdd], None]
) -> None:
    """Call ``emit`` with each multiply-add that this step may need, in a branch of its own."""
    if fusion is Fusion.NONE:
        emit(_unfused)
        return
    first_fused = fusion.first_fused(length)
    with m.when(step < first_fused):
        emit(_unfused)
    with m.when(step >= first_fused):
        emit(m.fma)

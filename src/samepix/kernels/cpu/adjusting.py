"""The store of a kernel whose colour adjustments come right after its core."""

from collections.abc import Callable

from samepix.arithmetic.augment.adjustments import Colors
from samepix.kernels import augment
from samepix.kernels.cpu.context import KernelContext
from samepix.kernels.cpu.store import PixelStore
from samepix.kernels.lang.expr import Expr
from samepix.kernels.pixel import Channels

_CHUNK = 256  # the columns that go through each loop together, and stay in the L1 cache


def store_for(f: KernelContext) -> PixelStore:
    adjusts = any(step.kind == "adjust" for step in f.variant.store_steps[:1])
    return AdjustingStore(f) if adjusts else PixelStore(f)


class AdjustingStore(PixelStore):
    """Gives each adjustment a loop of its own over a part of the row.

    In one loop they would form a dependency chain too long for the processor to overlap with the
    next, and each vector would branch on their kinds.
    """

    def write_row(
        self, row: Expr, values_at: Callable[[Expr], Channels], any_column: bool = False
    ) -> None:
        f, rest = self.f, PixelStore(self.f, first_step=1)
        planes = [f.stack(4 * _CHUNK) for _ in range(f.variant.core_channels)]
        with f.loop(0, f["columns"], _CHUNK) as start:
            count = f.minimum(f["columns"] - start, _CHUNK)
            with f.loop(0, count, f.lanes) as x:
                values = values_at(start + x)
                for plane, value in zip(planes, values, strict=True):
                    f.store(plane + 4 * x, f.float32(value))
            element = values[0].type.element
            self._adjust(planes, count, in_bytes=element != "f32")
            with f.loop(0, count, f.lanes) as x:
                adjusted = [f.load(plane + 4 * x, f.words.of("f32")) for plane in planes]
                rest.write(row, start + x, [f.convert(value, element) for value in adjusted])

    def _adjust(self, planes: list[Expr], count: Expr, in_bytes: bool) -> None:
        f = self.f
        colors = Colors(f, f.variant.store_steps[0].library, in_bytes)
        first = sum(step.constants for step in f.variant.load_color)
        for rule in augment.each_rule(colors, f, len(planes), lambda i: f.constant_at(i + first)):
            with f.loop(0, 4 * count, f.vector_bytes) as offset:
                # After a plain load, LLVM may write a choice back with a slow masked store.
                results = rule([f.reload(plane + offset, f.words.of("f32")) for plane in planes])
                for plane, value in zip(planes, results, strict=True):
                    f.store(plane + offset, value)

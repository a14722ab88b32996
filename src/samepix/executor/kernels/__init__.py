"""The executor's kernels: a core, then a fused elementwise program, then a store."""

from collections.abc import Callable
from typing import Any, NamedTuple

from samepix.executor.kernels import lookups, products, reduction, windows
from samepix.executor.kernels.context import Instruction, Layout, NetworkKernelContext
from samepix.kernels.lang.gpu import Kernel, KernelInterface

_CORES: dict[str, Callable[..., None]] = {
    "map": lookups.elementwise,
    "pick": lookups.pick,
    "blend": lookups.blend,
    "gather": lookups.gather,
    "reduce": reduction.reduce,
    "matrix product": products.matrix_product,
    "convolution": products.convolution,
    "upsampling convolution": products.upsampling_convolution,
    "thin convolution": windows.thin_convolution,
    "max pool": windows.max_pool,
    "average pool": windows.average_pool,
}


class NetworkVariant(NamedTuple):
    """The `KernelSource` of a network's launch. It has ranks, types and functions, but no size."""

    core: str
    options: tuple[Any, ...]
    program: tuple[Instruction, ...]
    interface: KernelInterface
    layout: Layout
    is_shared: bool = False  # by several runs, each of which has a row of the grid

    def generate(self, kernel: Kernel) -> None:
        context = NetworkKernelContext(kernel, self.layout, self.program, self.is_shared)
        with kernel.when(context.block < context["grid"][1]):  # a grid may have spare blocks
            _CORES[self.core](context, *self.options)

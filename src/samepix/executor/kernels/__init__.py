"""The executor's kernels: a core, then a fused elementwise program, then a store."""

from collections.abc import Callable
from typing import Any, NamedTuple

from samepix.executor.kernels import lookups, products, reduction, windows
from samepix.executor.kernels.context import Instruction, Layout, NetworkKernelContext
from samepix.executor.kernels.dialects import (
    CudaNetworkKernel,
    NetworkKernel,
    Operand,
    WgslNetworkKernel,
)

_CORES: dict[str, Callable[..., None]] = {
    "map": lookups.elementwise,
    "pick": lookups.pick,
    "blend": lookups.blend,
    "gather": lookups.gather,
    "reduce": reduction.reduce,
    "matrix product": products.matrix_product,
    "convolution": products.convolution,
    "spread": products.spread,
    "thin convolution": windows.thin_convolution,
    "max pool": windows.max_pool,
    "average pool": windows.average_pool,
}
_DIALECTS: dict[str, type[NetworkKernel]] = {"cuda": CudaNetworkKernel, "wgsl": WgslNetworkKernel}


class NetworkVariant(NamedTuple):
    """All that shapes a kernel: ranks, types and functions, but no length."""

    core: str
    options: tuple[Any, ...]
    program: tuple[Instruction, ...]
    operands: tuple[Operand, ...]
    layout: Layout
    page_bytes: int | None
    shared: bool = False  # by several runs, each of which has a row of the grid

    def source(self, language: str) -> str:
        kernel = _DIALECTS[language](self.operands, self.page_bytes)
        context = NetworkKernelContext(kernel, self.layout, self.program, self.shared)
        with kernel.when(context.block < context["grid"][1]):  # a grid has spare blocks
            _CORES[self.core](context, *self.options)
        return kernel.source()

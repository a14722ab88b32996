"""The floor on the host: methods that read and write given numbers of bytes, and compute nothing.

The fastest method depends on the machine and the sizes, so all of them are timed.
"""

import ctypes
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.geometry import ceil_div, round_up
from samepix.core.views import address_of
from samepix.kernels.lang import jit
from samepix.kernels.lang.expr import I64, POINTER, Type
from samepix.kernels.lang.isa import chosen_isa
from samepix.kernels.lang.llvm import Function, Module
from samepix.runtime.threads import parallel_map

_LINE = 64
_WHOLE_LINE = Type("i32", _LINE // 4)
_LINES_PER_STEP = 32  # at most, so that reading overlaps writing
_PREFETCH_BYTES = 8192
_FILL = 0x3F  # not zero, which some processors store faster

# Reads all of one array of bytes and writes all of another, which starts on a cache line.
Method = Callable[[Array, Array], None]


def _by_library(source: Array, target: Array) -> None:
    """Copy the common length, which overlaps reads and writes, and scan or fill the rest."""
    both = min(source.size, target.size)
    target[:both] = source[:both]
    if source.size > both:
        np.maximum.reduce(source[both:])
    else:
        target[both:].fill(_FILL)


def _generate(module: Module, streaming: bool) -> None:
    f = Function(module, jit.ENTRY, [POINTER, I64, POINTER, I64, I64])
    source, read, target, written, log_steps = f.arguments
    value = f.constant(_FILL * 0x01010101, _WHOLE_LINE)
    store = f.stream if streaming else f.store
    with f.loop(0, f.index(1) << log_steps) as step:
        with f.loop((step * read) >> log_steps, ((step + 1) * read) >> log_steps) as line:
            f.prefetch(source + (line * _LINE + _PREFETCH_BYTES))
            f.reload(source + line * _LINE, _WHOLE_LINE)
        with f.loop((step * written) >> log_steps, ((step + 1) * written) >> log_steps) as line:
            store(target + line * _LINE, value)
    f.fence()
    f.finish()


@cache
def _kernel(streaming: bool) -> Callable[..., None]:
    generate, code = partial(_generate, streaming=streaming), Module()
    generate(code)  # The kernel cache does not watch this file, so the key is the code itself.
    address = jit.compiled(str(code), chosen_isa(), generate)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(address)


def _by_kernel(source: Array, target: Array, streaming: bool) -> None:
    read, written = source.size // _LINE, target.size // _LINE
    log_steps = (max(read, written) // _LINES_PER_STEP).bit_length()
    _kernel(streaming)(address_of(source), read, address_of(target), written, log_steps)


METHODS: dict[str, Method] = {
    "library copy": _by_library,
    "prefetching loop": partial(_by_kernel, streaming=False),
    "streaming stores": partial(_by_kernel, streaming=True),
}


def aligned_bytes(nbytes: int) -> Array:
    """Return an array of at least ``nbytes``, in whole cache lines."""
    block = np.zeros(nbytes + 2 * _LINE, np.uint8)
    start = -address_of(block) % _LINE
    return block[start : start + round_up(nbytes, _LINE)]


def mover(method: Method, read: int, output: Array, threads: int) -> Callable[[Array], object]:
    """Return a call that reads the first ``read`` bytes of its argument, and fills ``output``."""
    if threads == 1:
        return lambda source: method(source[:read], output)
    targets = [lines.reshape(-1) for lines in np.array_split(output.reshape(-1, _LINE), threads)]
    share = ceil_div(read, threads)
    return lambda source: parallel_map(
        lambda i: method(source[i * share : (i + 1) * share], targets[i]), range(threads)
    )

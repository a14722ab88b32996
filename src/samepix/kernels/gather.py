"""Compiled code that copies rows of host memory into one run of bytes, without the GIL."""

import ctypes
from collections.abc import Callable
from functools import cache

from samepix.kernels.cpu import jit
from samepix.kernels.cpu.isa import chosen_isa
from samepix.kernels.cpu.llvm import Function, Module
from samepix.kernels.expr import I64, POINTER

# A record is these int64 values. `rows` points to the byte offset of each row from `source`.
RECORD = ("source", "rows", "count", "row_bytes", "offset")


@cache
def gatherer() -> Callable[[int, int, int, int, int], None]:
    """``gather(records, count, target, start, end)`` puts bytes start to end of the run at target.

    So threads can share a run, and a run can pass through a smaller buffer.
    """
    address = jit.compiled("gather", chosen_isa(), _generate)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(address)


def _generate(module: Module) -> None:
    f = Function(module, jit.ENTRY, [POINTER, I64, POINTER, I64, I64])
    records, record_count, target, start, end = f.arguments
    with f.loop(0, record_count) as index:
        record = records + index * (8 * len(RECORD))
        source, rows = f.load(record, POINTER), f.load(record + 8, POINTER)
        count, row_bytes, offset = (f.load(record + 8 * i, I64) for i in range(2, len(RECORD)))
        low, high = f.maximum(start - offset, 0), f.minimum(end - offset, count * row_bytes)
        with f.when(low < high), f.loop(low // row_bytes, (high - 1) // row_bytes + 1) as row:
            row_start = row * row_bytes
            first, last = f.maximum(low, row_start), f.minimum(high, row_start + row_bytes)
            wanted = source + (f.load(rows + row * 8, I64) + first - row_start)
            f.copy(target + (offset + first - start), wanted, last - first)
    f.finish()

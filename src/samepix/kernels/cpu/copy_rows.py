"""Compiled code that copies rows of host memory into one contiguous buffer, without the GIL."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from samepix.core.views import address_of
from samepix.kernels.lang import jit
from samepix.kernels.lang.expr import I64, POINTER
from samepix.kernels.lang.isa import chosen_isa
from samepix.kernels.lang.llvm import Function, Module

ALIGNMENT = 16  # of each band's offset
_ONE_ROW = np.zeros(1, np.int64)


class Band(NamedTuple):
    """Rows of host memory that are consecutive in the packed buffer. Each field is an int64."""

    address: int
    rows: int  # the address of an int64 array with each row's offset from `address`
    length: int  # in rows
    row_bytes: int
    offset: int  # in the packed buffer
    period: int  # rows this far apart in the band are evenly spaced in memory; 0 if none are


def run_of_bytes(address: int, nbytes: int, offset: int = 0) -> Band:
    return Band(address, address_of(_ONE_ROW), 1, nbytes, offset, 1)


@cache
def gatherer() -> Callable[[int, int, int, int, int], None]:
    """Return ``gather(bands, count, target, start, end)``, which copies part of the packed buffer.

    Threads can therefore share the copy, and it can pass through a smaller staging buffer.
    """
    address = jit.compiled("gather", chosen_isa(), _generate)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(address)


def _generate(module: Module) -> None:
    f = Function(module, jit.ENTRY, [POINTER, I64, POINTER, I64, I64])
    records, record_count, target, start, end = f.arguments
    with f.loop(0, record_count) as index:
        record = records + index * (8 * len(Band._fields))
        source, rows = f.load(record, POINTER), f.load(record + 8, POINTER)
        count, row_bytes, offset = (f.load(record + 8 * i, I64) for i in range(2, 5))
        low, high = f.maximum(start - offset, 0), f.minimum(end - offset, count * row_bytes)
        with (
            f.when(low < high),
            f.loop(low.trunc_div(row_bytes), (high - 1).trunc_div(row_bytes) + 1) as row,
        ):
            row_start = row * row_bytes
            first, last = f.maximum(low, row_start), f.minimum(high, row_start + row_bytes)
            wanted = source + (f.load(rows + row * 8, I64) + first - row_start)
            f.copy(target + (offset + first - start), wanted, last - first)
    f.finish()

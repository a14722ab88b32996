"""Pooled host memory, and the base class of the devices that work in it."""

import ctypes
import mmap
import sys
from functools import cache
from typing import Any

import numpy as np

from samepix.core.device_traits import traits_of
from samepix.core.geometry import round_up
from samepix.core.views import HOST
from samepix.devices.base import no_stream
from samepix.errors import DeviceError
from samepix.runtime.fork_safety import in_each_child
from samepix.runtime.pool import Pool

_CACHE_LINE = 64
_HUGE_PAGE = 2 << 20
_IDLE_BYTES = 256 << 20


def _create(nbytes: int) -> tuple[int, Any]:
    alignment = _HUGE_PAGE if nbytes >= 2 * _HUGE_PAGE else _CACHE_LINE
    try:
        block = np.empty(nbytes + alignment, np.uint8)
    except MemoryError:
        raise DeviceError(
            f"the host is out of memory for {nbytes:,} bytes", hint="use a smaller batch"
        ) from None
    address = round_up(block.ctypes.data, alignment)
    if alignment == _HUGE_PAGE and sys.platform == "linux":
        # NumPy asks for huge pages, but memory that malloc has used before keeps its small ones.
        whole = ctypes.c_size_t(nbytes - nbytes % mmap.PAGESIZE)
        _libc().madvise(ctypes.c_void_p(address), whole, mmap.MADV_DONTNEED)
    return address, block


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


_pool = Pool(_create, _IDLE_BYTES, max_ratio=2)


def _renew_pool() -> None:
    """Give a forked child a new pool: the old one may be locked, and its pages are shared."""
    global _pool
    _pool = Pool(_create, _IDLE_BYTES, max_ratio=2)


in_each_child(_renew_pool)


def empty_pool() -> None:
    """Free the idle blocks."""
    _pool.clear()


def allocate(nbytes: int) -> tuple[int, object]:
    lease = _pool.take(nbytes)
    return lease.handle[0], lease


class HostDevice:
    """A device that works in host memory. A subclass adds `run`."""

    name: str
    traits = traits_of("cpu")
    place = HOST
    chunk_bytes = 16 << 20

    def stream(self, stream: object) -> None:
        if stream is not None:
            no_stream(self.name, stream)

    def empty_cache(self) -> None:
        pass

    def allocate(self, nbytes: int, stream: None) -> tuple[int, object]:
        return allocate(nbytes)

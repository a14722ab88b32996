"""Host memory, and the `reference` device that works in it."""

import ctypes
import mmap
import sys
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from samepix.devices.base import Work, no_stream
from samepix.devices.pool import Pool
from samepix.dtypes import Array
from samepix.errors import DeviceError
from samepix.forking import in_each_child
from samepix.form import Form
from samepix.memory import HOST, View
from samepix.plan import Plan
from samepix.plan.tasks import dense_view, tasks_of
from samepix.planes import Planes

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
    address = -(-block.ctypes.data // alignment) * alignment
    if alignment == _HUGE_PAGE and sys.platform == "linux":
        # NumPy asks for huge pages, but memory that malloc has used before keeps its small ones.
        whole = ctypes.c_size_t(nbytes - nbytes % mmap.PAGESIZE)
        _libc().madvise(ctypes.c_void_p(address), whole, mmap.MADV_DONTNEED)
    return address, block


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


_pool = Pool(_create, _IDLE_BYTES)


def _renew_pool() -> None:
    """A child's may be locked, and its idle pages are the parent's until they are copied."""
    global _pool
    _pool = Pool(_create, _IDLE_BYTES)


in_each_child(_renew_pool)


def allocate(nbytes: int) -> tuple[int, object]:
    lease = _pool.take(nbytes)
    return lease.handle[0], lease


class HostDevice:
    """All of a host device but `run`. Its arrays are where NumPy can already read them."""

    name: str
    place = HOST
    chunk_bytes = 16 << 20

    def stream(self, stream: object) -> None:
        if stream is not None:
            no_stream(self.name, stream)

    def allocate(self, nbytes: int, stream: None) -> tuple[int, object]:
        return allocate(nbytes)


class ReferenceDevice(HostDevice):
    name = "reference"
    description = f"NumPy {np.__version__}, one step at a time"

    def run(self, work: Work, stream: None) -> None:
        for index in range(work.bounds[0], work.bounds[-1]):
            row = work.rows.values(index, work.target_base)
            for task in chain(*tasks_of(row.plan, row.planes(), row.target(), _memory_for)):
                try:
                    _run_task(*task)
                except MemoryError as error:
                    raise DeviceError(f"the host is out of memory: {error}") from None


def _memory_for(form: Form) -> View:
    view = dense_view(form, 1, HOST)
    address, owner = allocate(view.nbytes)
    return view._replace(address=address, owner=owner)


def _run_task(plan: Plan, planes: Planes, target: View) -> None:
    from samepix import reference

    arrays = [_by_slice(plane) for plane in planes]
    for index in range(target.shape[0]):
        result = reference.run(plan, [array[index] for array in arrays])
        if plan.blocks is None:
            _by_slice(target)[index] = result
        else:
            blocks = reference.cut(result[0], plan.blocks.size, plan.blocks.merge)
            target.as_array()[index] = np.moveaxis(blocks, 0, -1)[..., None]


def _by_slice(view: View) -> Array:
    """A task's array as NDHWC."""
    array = view.as_array()
    return array[:, None] if array.ndim == 4 else np.moveaxis(array, 4, 1)

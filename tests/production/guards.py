"""A `cpu` device whose every buffer lies against a page that cannot be read or written."""

import ctypes
import mmap
from unittest import mock

import numpy as np

from samepix.devices import cpu, host
from samepix.kernels import bank, job, tables
from samepix.memory import HOST, View

SIDES = ("start", "end")
_JUNK = 0xA5
_mprotect = ctypes.CDLL(None).mprotect


def fenced_bytes(nbytes, side):
    """Junk whose first or last byte is next to a guard page."""
    page = mmap.PAGESIZE
    inner = -(-nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for offset in (0, page + inner):
        assert (
            _mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page), 0) == 0
        )
    start = page if side == "start" else page + inner - nbytes
    block = memory[start : start + nbytes]
    block[:] = _JUNK
    return block


def fenced(array, side):
    copy = fenced_bytes(array.nbytes, side).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _moved(view, side):
    """A view with the same strides in fenced junk."""
    low, high = view.extent()
    block = fenced_bytes(high - low, side)
    address = block.ctypes.data + view.address - low
    return View(address, view.shape, view.strides, view.dtype, HOST, block)


def _copied(view, side):
    moved = _moved(view, side)
    moved.as_array()[...] = view.as_array()
    return moved


class _FencedNumpy:
    def __init__(self, side):
        self._side = side

    def __getattr__(self, name):
        return getattr(np, name)

    def zeros(self, *arguments):
        return fenced(np.zeros(*arguments), self._side)


class GuardedDevice(cpu.CpuDevice):
    """Fences inputs, results, scratch memory, what lies between stages, fields and tap tables.

    A stray read or write ends the process. So that this can be told from luck, inputs must also
    stay as they were, and so must the gaps between a result's elements.
    """

    def __init__(self, isa, side):
        super().__init__(isa)
        self._side = side

    def run(self, tasks, stream):
        side = self._side
        moved = [
            task._replace(
                planes=tuple(_copied(plane, side) for plane in task.planes),
                target=_moved(task.target, side),
            )
            for task in tasks
        ]
        inputs = [(plane.owner, plane.owner.copy()) for task in moved for plane in task.planes]
        self._run_fenced(moved, stream)
        assert all(np.array_equal(*pair) for pair in inputs), "an input was written to"
        for task, done in zip(tasks, moved, strict=True):
            result = done.target.as_array()
            task.target.as_array()[...] = result
            result[...] = np.full(result.itemsize, _JUNK, np.uint8).view(result.dtype)
            assert (done.target.owner == _JUNK).all(), "a gap in a result was written to"

    def _run_fenced(self, tasks, stream):
        side, packed, banked = self._side, job.Job.packed, bank.Bank.tables

        def allocate(nbytes):
            block = fenced_bytes(max(nbytes, 1), side)
            return block.ctypes.data, block

        def fenced_bank(*arguments):
            stored, found = banked(*arguments)
            return stored._replace(words=fenced(stored.words[: stored.filled], side)), found

        with (
            mock.patch.object(host, "allocate", allocate),
            mock.patch.object(cpu, "_KEPT_SCRATCH", -1),
            mock.patch.object(job.Job, "packed", lambda *given: fenced(packed(*given), side)),
            mock.patch.object(bank.Bank, "tables", fenced_bank),
            mock.patch.object(tables, "np", _FencedNumpy(side)),
        ):
            super().run(tasks, stream)

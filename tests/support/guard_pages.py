"""A `cpu` device that puts every buffer next to a page that cannot be read or written."""

import ctypes
import mmap
from contextlib import ExitStack
from functools import partial
from itertools import count
from types import SimpleNamespace
from unittest import mock

import numpy as np

from samepix.core.views import HOST, View
from samepix.devices import cpu, host
from samepix.kernels.bind import tables
from samepix.kernels.bind.table_builders import TableBuilder
from samepix.kernels.bind.tap_builder import SUMMARY_OFFSET
from samepix.kernels.lang import jit
from samepix.kernels.lang.isa import chosen_isa
from samepix.plan.tasks import Intermediates
from samepix.replay import runs
from samepix.replay.interpreter import interpreter
from samepix.replay.layout import Replay, Row
from samepix.replay.runs import Purpose, new_run
from samepix.replay.store import TableStore

SIDES = ("start", "end")
_JUNK = 0xA5
_GROWING = Replay.REGISTERS, Replay.BETWEEN, Replay.SCRATCH
_mprotect = ctypes.CDLL(None).mprotect
_Build = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)
# This builder writes nothing. Its argument distinguishes allocations of equal size.
_MEMORY = TableBuilder("memory", None, "q")


def fenced_bytes(nbytes, side):
    """Return junk bytes whose first or last byte is next to a guard page."""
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
    """Return a view with the same shape and strides, in new memory next to a guard page."""
    low, high = view.extent()
    block = fenced_bytes(high - low, side)
    address = block.ctypes.data + view.address - low
    return View(address, view.shape, view.strides, view.dtype, HOST, block)


def _copied(view, side):
    moved = _moved(view, side)
    moved.as_array()[...] = view.as_array()
    return moved


class _Fences:
    """Wraps table builders, to build next to a guard page and add the address to the summary."""

    def __init__(self, side):
        self._side, self._functions, self._built = side, {}, {}

    def builder(self, builder):
        """Return a wrapper keyed by its address, whose first argument is the table's size."""
        if builder.key not in self._functions:
            self._functions[builder.key] = _Build(partial(self._build, builder))
        address = ctypes.cast(self._functions[builder.key], ctypes.c_void_p).value
        return TableBuilder(address, None, "q" + builder.layout, builder.summary + 1)

    def _build(self, builder, table, arguments):
        words = tuple((ctypes.c_int64 * (1 + len(builder.layout))).from_address(arguments))
        if (key := (builder.key, words)) not in self._built:
            self._built.setdefault(key, self._table(builder, *words))
        summary, block = self._built[key]
        summary = np.array([*summary, block.ctypes.data], np.int64)
        ctypes.memmove(table - SUMMARY_OFFSET, summary.ctypes.data, summary.nbytes)

    def _table(self, builder, nbytes, *arguments):
        if builder is _MEMORY:
            return [], fenced_bytes(nbytes, self._side)
        head = SUMMARY_OFFSET if builder.summary else 0
        memory = fenced_bytes(head + nbytes, self._side)
        given = fenced(np.array(arguments, np.int64), self._side)
        build = _Build(jit.compiled(builder.key, chosen_isa(), builder.generate))
        build(memory.ctypes.data + head, given.ctypes.data)
        read = arguments[0] if builder.key[0] == "taps" else nbytes  # not its working memory
        summary = memory[: 8 * builder.summary].view(np.int64).tolist()
        return summary, fenced(memory[head : head + read], self._side)


class _FencedTables(tables.Tables):
    def __init__(self, fences, recording):
        super().__init__(recording)
        self._fences = fences

    def built(self, builder, nbytes, *arguments):
        table = super().built(self._fences.builder(builder), 0, nbytes, *arguments)
        return tables.Table(table.summary[-1], table.summary[:-1])


class _FencedIntermediates(Intermediates):
    def __init__(self, fences, base, place):
        super().__init__(base, place)
        self._tables, self._serials = _FencedTables(fences, base.recording), count()

    def views(self, specs, images):
        return [
            view._replace(
                address=self._tables.built(_MEMORY, view.nbytes, next(self._serials)).address
            )
            for view in super().views(specs, images)
        ]


def _replay_without_slack(address):
    """Drop memory that is too small, so that its replacement has exactly the size needed."""
    interpreter()(address)
    run = (ctypes.c_int64 * Replay.WORDS).from_address(address)
    if run[Replay.STATUS] in _GROWING:
        run[run[Replay.STATUS] + 1] = 0


def _run_without_memory(*arguments):
    """Return a run with no memory, so that the interpreter asks for exactly what it needs."""
    run = new_run(*arguments)
    for place in _GROWING:
        run[place] = run[place + 1] = 0
    return run


class GuardedDevice(cpu.CpuDevice):
    """Puts guard pages next to inputs, results, scratch, registers, intermediates and tables.

    With ``apart``, each table and each result between stages has its own guard pages. Without
    it, they are packed together as in real use, with guard pages around the whole.

    An out-of-bounds access crashes the process. To catch stray writes that stay in bounds, inputs
    and the gaps between a result's elements must also be unchanged.
    """

    def __init__(self, isa, side, apart=True):
        super().__init__(isa)
        self._side, self._purpose = side, Purpose(self._purpose.record)  # with tapes of its own
        self._store = TableStore(4096, self._allocate)
        self._patches = [
            (host, "allocate", self._allocate),
            (cpu, "new_run", _run_without_memory),
            (runs, "interpreter", lambda: _replay_without_slack),
            (cpu.store, "CAPACITY", 4096),
        ]
        if apart:
            fences = _Fences(side)
            self._patches += [
                (cpu, "Tables", partial(_FencedTables, fences)),
                (cpu, "Intermediates", partial(_FencedIntermediates, fences)),
                (tables, "jit", SimpleNamespace(compiled=lambda address, *_: address)),
            ]

    def _allocate(self, nbytes):
        block = fenced_bytes(max(nbytes, 1), self._side)
        return block.ctypes.data, block

    def run_alone(self, rows):
        return None  # so that every row goes through `run`

    def run(self, work, stream):
        with ExitStack() as stack:
            for patch in self._patches:
                stack.enter_context(mock.patch.object(*patch))
            for index in range(work.bounds[0], work.bounds[-1]):
                words = work.rows.table[index].copy()
                self._run_row(work, index, stream)
                work.rows.table[index] = words

    def _run_row(self, work, index, stream):
        rows, row = work.rows, work.rows.values(index, work.target_base)
        planes = tuple(_copied(plane, self._side) for plane in row.planes())
        target, moved = row.target(), _moved(row.target(), self._side)
        inputs = [(plane.owner, plane.owner.copy()) for plane in planes]
        rows.place(index, index + 1, planes)
        rows.table[index, Row.IMAGE] = 0
        rows.set_target(index, moved)
        super().run(
            work._replace(inputs=[planes], bounds=[index, index + 1], target_base=0), stream
        )
        assert all(np.array_equal(*pair) for pair in inputs), "an input was written to"
        result = moved.as_array()
        target.as_array()[...] = result
        result[...] = np.full(result.itemsize, _JUNK, np.uint8).view(result.dtype)
        assert (moved.owner == _JUNK).all(), "a gap in a result was written to"

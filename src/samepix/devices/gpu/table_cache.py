"""Keeps a copy of a table store on the GPU, so that a size seen before uploads only a record."""

from typing import TYPE_CHECKING, Any

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.views import address_of
from samepix.devices import host
from samepix.devices.base import Work
from samepix.devices.gpu.launch import BufferRange
from samepix.devices.gpu.planning import GpuLimits, purpose_for
from samepix.kernels.gpu.records import Entry
from samepix.replay import store
from samepix.replay.layout import Replay, Status
from samepix.replay.runs import new_run, replay
from samepix.replay.store import TableStore

if TYPE_CHECKING:
    from samepix.devices.gpu import GpuDevice

_WORD = 4  # a binding is a whole number of words
_MIN_BYTES = 64 << 10
_MAX_ENTRIES = 1 << 17  # at once, unless one row has more


class TableCache:
    """A table store and its GPU copy. Both only grow, and both are replaced when they are full.

    It serves one stream, and the caller must hold a lock.
    """

    def __init__(self, device: "GpuDevice") -> None:
        self._device, self._copied = device, 0
        self._current: tuple[TableStore, BufferRange] | None = None

    def plan(
        self, work: Work, start: int, limits: GpuLimits, stream: Any
    ) -> tuple[Array, int, BufferRange]:
        """Plan as many rows from ``start`` on as fit, and upload the tables that they need.

        Return the rows' entries, the index of the first row that is left, and the tables' memory.
        """
        usual = min(store.CAPACITY, self._device.chunk_bytes) & -_WORD
        tables, copy = self._current or self._renew(min(_MIN_BYTES, usual), limits, stream)
        while True:
            was_empty = not tables.filled
            entries, end, missing = _replay_rows(work, start, limits, tables)
            is_large = tables.capacity >= usual
            if not missing or (was_empty and is_large and end > start):
                break
            wanted = 4 * max(tables.capacity, missing)
            capacity = wanted // 2 if was_empty and is_large else min(wanted, usual)
            tables, copy = self._renew(capacity, limits, stream)
        if (filled := tables.filled) > (copied := self._copied):
            self._device.write(copy.owner, copied, tables.base + copied, filled - copied, stream)
            self._copied = filled
        if tables.capacity > usual:
            self._current = None
        return entries, end, copy

    def _renew(self, nbytes: int, limits: GpuLimits, stream: Any) -> tuple[TableStore, BufferRange]:
        limits.check_size(nbytes)
        self._current, self._copied = None, 0
        address, owner = self._device.allocate(nbytes, stream)
        self._current = TableStore(nbytes, host.allocate), BufferRange(owner, address, nbytes)
        return self._current


def _replay_rows(
    work: Work, start: int, limits: GpuLimits, tables: TableStore
) -> tuple[Array, int, int]:
    """Return the entries, the index of the first row left, and the bytes that the store lacked."""
    purpose, end = purpose_for(limits), work.bounds[-1]
    run = new_run(work.rows, purpose, start, end)
    run[Replay.TARGET_BASE], run[Replay.STORE] = work.target_base, tables.address
    entries = np.empty((min(2 * (end - start) + 6, _MAX_ENTRIES), Entry.WORDS), np.int64)
    grown: dict[int, object] = {}
    while True:
        run[Replay.OUTPUT], run[Replay.OUTPUT + 1] = address_of(entries), entries.nbytes
        status = replay(run, work.rows, purpose, grown)
        if status != Status.OUTPUT or (len(entries) >= _MAX_ENTRIES and run[Replay.ITEM] > start):
            break
        entries = np.concatenate([entries, np.empty_like(entries)])
    missing = run[Replay.NEED] if status == Status.STORE_FULL else 0
    return entries[: run[Replay.LISTED] // (8 * Entry.WORDS)], min(run[Replay.ITEM], end), missing

"""Keeps a copy of a store of tables on the GPU, so that a size seen before sends only a record."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.views import address_of
from samepix.devices import host
from samepix.devices.base import Work
from samepix.devices.gpu.launch_plan import GpuLimits, purpose_for
from samepix.kernels.gpu.records import Entry
from samepix.replay import store
from samepix.replay.layout import Replay, Status
from samepix.replay.runs import new_run, replay
from samepix.replay.store import TableStore

_WORD = 4  # a kernel is given whole words
_MIN_BYTES = 64 << 10
_MAX_ENTRIES = 1 << 17  # at once, unless one row has more


class Home(Protocol):
    """The device that an arena is on."""

    chunk_bytes: int

    def allocate(self, nbytes: int, stream: Any) -> tuple[int, Any]: ...

    def write(self, owner: Any, offset: int, address: int, nbytes: int, stream: Any) -> None:
        """Queue a copy of host memory, which is read at once."""


class Listing(NamedTuple):
    """The launches of consecutive rows."""

    entries: Array
    end: int  # the row after the last
    store: TableStore
    memory: Any  # the owner of the store's copy


class TableCache:
    """A store and its copy, which are only appended to. When they are full, new ones follow.

    It serves one queue, and the caller holds a lock.
    """

    def __init__(self, home: Home) -> None:
        self._home, self._sent = home, 0
        self._current: tuple[TableStore, Any] | None = None

    def listed(self, work: Work, start: int, limits: GpuLimits, stream: Any) -> Listing:
        """List as many rows from ``start`` on as fit, and send the tables that they need."""
        usual = min(store.CAPACITY, self._home.chunk_bytes) & -_WORD
        tables, memory = self._current or self._renewed(min(_MIN_BYTES, usual), limits, stream)
        while True:
            is_fresh = not tables.filled
            entries, end, need = _listed(work, start, limits, tables)
            is_large = tables.capacity >= usual
            if not need or (is_fresh and is_large and end > start):
                break
            wanted = 4 * max(tables.capacity, need)
            capacity = wanted // 2 if is_fresh and is_large else min(wanted, usual)
            tables, memory = self._renewed(capacity, limits, stream)
        if (filled := tables.filled) > self._sent:
            self._home.write(
                memory, self._sent, tables.base + self._sent, filled - self._sent, stream
            )
            self._sent = filled
        if tables.capacity > usual:
            self._current = None
        return tuple.__new__(Listing, (entries, end, tables, memory))

    def _renewed(self, capacity: int, limits: GpuLimits, stream: Any) -> tuple[TableStore, Any]:
        limits.check_size(capacity)
        self._current, self._sent = None, 0
        self._current = (
            TableStore(capacity, host.allocate),
            self._home.allocate(capacity, stream)[1],
        )
        return self._current


def _listed(
    work: Work, start: int, limits: GpuLimits, tables: TableStore
) -> tuple[Array, int, int]:
    """Return the entries, the row after their last, and the bytes that the store lacked."""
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
    need = run[Replay.NEED] if status == Status.STORE_FULL else 0
    return entries[: run[Replay.LISTED] // (8 * Entry.WORDS)], min(run[Replay.ITEM], end), need

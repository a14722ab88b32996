"""The store of tables, which is the only cache that is keyed by size."""

import numpy as np

from samepix.dtypes import Array
from samepix.errors import DeviceError
from samepix.kernels.tables import TABLE_ALIGNMENT
from samepix.memory import address_of
from samepix.replay.layout import Store

CAPACITY = 16 << 20


class TableStore:
    """Memory that tapes append tables to. When it is full, a new one takes its place.

    Whoever replays a tape holds its store, and with it every table that the tape has found.
    """

    def __init__(self, capacity: int | None = None) -> None:
        self.capacity = capacity or CAPACITY
        try:
            memory = np.empty(self.capacity + TABLE_ALIGNMENT, np.uint8)
        except MemoryError:
            raise DeviceError(f"the host is out of memory for {self.capacity:,} bytes") from None
        self.memory: Array = memory[-address_of(memory) % TABLE_ALIGNMENT :][: self.capacity]
        self._head = np.zeros(Store.SLOTS + Store.SLOT_COUNT, np.int64)
        self.base, self.address = address_of(self.memory), address_of(self._head)
        self._head[Store.BASE], self._head[Store.CAPACITY] = self.base, self.capacity

    @property
    def filled(self) -> int:
        return min(int(self._head[Store.FILLED]), self.capacity)

"""The store of tables, which is the only cache that is keyed by size."""

from collections.abc import Callable

import numpy as np

from samepix.core.views import address_of
from samepix.replay.layout import StoreHeader

Allocate = Callable[[int], tuple[int, object]]  # gives an aligned address, and its owner
CAPACITY = 16 << 20


class TableStore:
    """Memory that tapes append tables to. When it is full, a new one takes its place.

    Whoever replays a tape holds its store, and with it every table that the tape has found.
    """

    def __init__(self, capacity: int, allocate: Allocate) -> None:
        self.capacity, (self.base, self._owner) = capacity, allocate(capacity)
        self._head = np.zeros(StoreHeader.SLOTS + StoreHeader.SLOT_COUNT, np.int64)
        self._head[StoreHeader.BASE], self._head[StoreHeader.CAPACITY] = self.base, capacity
        self.address = address_of(self._head)

    @property
    def filled(self) -> int:
        return min(self._head.item(StoreHeader.FILLED), self.capacity)

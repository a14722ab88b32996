"""Reuses memory that the caller has dropped, since page faults cost more than most kernels."""

import threading
from collections import deque
from collections.abc import Callable
from operator import itemgetter
from typing import Any, Generic, TypeVar

from samepix.errors import DeviceError

Handle = TypeVar("Handle")
_size_of = itemgetter(0)


def size_class(nbytes: int) -> int:
    """Round up by at most an eighth, so that similar sizes share blocks."""
    step = 1 << (max(nbytes, 2048).bit_length() - 4)  # at least 256
    return (nbytes + step - 1) // step * step


class Lease(Generic[Handle]):
    """Owns a block, which returns to its pool when the last array that uses it is dropped."""

    __slots__ = ("_pool", "handle", "nbytes")

    def __init__(self, pool: "Pool[Handle]", handle: Handle, nbytes: int) -> None:
        self._pool, self.handle, self.nbytes = pool, handle, nbytes
        pool.lent[id(self)] = handle

    def __del__(self) -> None:
        # A finaliser can run inside any code, so it takes no lock and calls no driver.
        pool = self._pool
        pool.lent.pop(id(self), None)
        if pool.free is not None:
            pool.give_back(self.nbytes, self.handle)
            return
        pending = sum(map(_size_of, pool.returned.copy())) if pool.returned else 0
        if pending + self.nbytes <= pool.budget:
            pool.returned.append((self.nbytes, self.handle))


class Pool(Generic[Handle]):
    """Keeps up to ``budget`` bytes of idle blocks, and evicts the least recently used first.

    Args:
        create: Allocates a block of the given size.
        free: Releases evicted blocks, if dropping them is not enough.
        on_excess: With ``free``, this is called from a finaliser that leaves the pool over its
            budget. It should arrange for a later `trim`.
        max_ratio: How many times larger than a request a reused block may be. Above 1, requests of
            varying sizes reuse a few recent blocks, which are still in the cache. The last block to
            return may exceed it, up to its cube, while few blocks are lent and so little is wasted.
    """

    MAX_IDLE, FEW_LENT = 32, 8

    def __init__(
        self,
        create: Callable[[int], Handle],
        budget: int,
        free: Callable[[list[Handle]], None] | None = None,
        on_excess: Callable[[], None] = lambda: None,
        max_ratio: int = 1,
    ) -> None:
        self.budget, self.free, self._max_ratio = budget, free, max_ratio
        # Without `free`, the oldest block may be dropped, which bounds memory between calls.
        self.returned: deque[tuple[int, Handle]] = deque(maxlen=None if free else self.MAX_IDLE)
        # This stops the cycle collector from finalising a block along with its lease.
        self.lent: dict[int, Handle] = {}
        self._create = create
        self._idle: list[tuple[int, Handle]] = []
        self._idle_bytes = self._returned_bytes = 0
        self._on_excess = on_excess
        self._lock = threading.Lock()

    def take(self, nbytes: int, usable: Callable[[Handle], Any] | None = None) -> Lease[Handle]:
        size = size_class(nbytes)
        if self.returned and self.free is None and usable is None:
            # Fast path: in a loop, each call reuses the block that the last one dropped.
            try:
                block_size, handle = self.returned.pop()
            except IndexError:  # another thread was quicker
                pass
            else:
                is_lenient = len(self.lent) < self.FEW_LENT
                if size <= block_size <= size * self._max_ratio ** (3 if is_lenient else 1):
                    return Lease(self, handle, block_size)
                self.returned.append((block_size, handle))
                del handle  # or `clear` could not free it
        # Waiting would be slower than allocating, and would hang a child forked mid-call.
        if not self._lock.locked():
            with self._lock:
                lease = self._reuse(size, usable)
                if self._idle:
                    self._trim(self.budget)
            if lease is not None:
                return lease
        try:
            return Lease(self, self._create(size), size)
        except DeviceError:
            if self.free is not None or self._lock.locked() or not (self._idle or self.returned):
                raise
        self.clear()  # idle blocks may be what fills the memory
        return Lease(self, self._create(size), size)

    def give_back(self, nbytes: int, handle: Handle) -> None:
        """Take back a block that needs ``free``. This is safe in a finaliser."""
        self.returned.append((nbytes, handle))
        self._returned_bytes += nbytes
        if self._idle_bytes + self._returned_bytes > self.budget:
            self._on_excess()

    def trim(self) -> None:
        """Release the idle blocks that exceed the budget."""
        with self._lock:
            self._collect()
            self._trim(self.budget)

    def clear(self) -> None:
        with self._lock:
            self._collect()
            self._trim(0)

    def _collect(self) -> None:
        self._returned_bytes = 0
        while self.returned:
            try:
                self._idle.append(self.returned.popleft())
            except IndexError:  # `take` pops without the lock
                return
            self._idle_bytes += self._idle[-1][0]

    def _reuse(self, size: int, usable: Callable[[Handle], Any] | None) -> Lease[Handle] | None:
        self._collect()
        for index in reversed(range(len(self._idle))):
            idle_size, handle = self._idle[index]
            if size <= idle_size <= size * self._max_ratio and (usable is None or usable(handle)):
                del self._idle[index]
                self._idle_bytes -= idle_size
                return Lease(self, handle, idle_size)
        return None

    def _trim(self, budget: int) -> None:
        evicted = []
        while self._idle and (self._idle_bytes > budget or len(self._idle) > self.MAX_IDLE):
            size, handle = self._idle.pop(0)
            self._idle_bytes -= size
            evicted.append(handle)
        if not self._idle:
            self._idle_bytes = 0  # Ctrl-C may have left the count out of step with the list
        if evicted and self.free is not None:
            self.free(evicted)

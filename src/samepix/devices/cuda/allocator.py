"""Pools of GPU memory and pinned memory, which decide when a dropped block can be reused."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from samepix.devices.cuda.driver import OutOfMemory, call
from samepix.devices.cuda.streams import Context, Event, Stream
from samepix.errors import DeviceError
from samepix.runtime.pool import Handle, Lease, Pool

# Among a block's streams, this says that another library has seen it. That library may read it on
# any stream, and has no way to tell us which: torch's `record_stream` ignores foreign memory.
ANY_STREAM = -2

IDLE_DEVICE_BYTES = 2 << 30
BYTES_IN_FLIGHT = 128 << 20  # of host inputs, in pinned memory and on the GPU
MAX_IN_FLIGHT = 32
# This many dropped blocks that are still being read are skipped, before a stream waits for one.
BUSY_BLOCKS = 2
_MIN_STAGING, _MAX_ROUNDED = 64 << 10, 32 << 20


class Allocation:
    """GPU memory, and the streams whose work may still access it."""

    __slots__ = ("address", "fence", "streams", "written")

    def __init__(self, address: int) -> None:
        self.address = address
        self.written: Event | None = None
        self.streams: set[int] = set()
        self.fence: Event | None = None  # after it, no stream accesses the dropped block


class _InFlight(NamedTuple):
    """Memory that must not be reused until the event has completed."""

    event: Event
    keep: object
    nbytes: int


class _Pool(Pool[Handle]):
    MAX_IDLE = 8 * MAX_IN_FLIGHT  # all that was in flight comes back at once


def staging_size(nbytes: int) -> int:
    """Round up to a power of two, so that ragged batches find pooled blocks of their size."""
    rounded = max(1 << (nbytes - 1).bit_length(), _MIN_STAGING)
    return rounded if rounded <= _MAX_ROUNDED else nbytes


class Allocator:
    """Allocates in a context that must be current. It never holds its lock while it waits."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.RLock()
        self._in_flight: deque[_InFlight] = deque()
        self._held_bytes = 0
        self._surplus: list[Allocation | int] = []
        self._blocks = _Pool(_new_block, IDLE_DEVICE_BYTES, self._surplus.extend)
        self._pinned = _Pool(_new_pinned, 2 * BYTES_IN_FLIGHT, self._surplus.extend)
        self._inbound = _Pool(_new_block, 2 * BYTES_IN_FLIGHT, self._surplus.extend)

    def block(self, nbytes: int, stream: Stream) -> Lease[Allocation]:
        """Return GPU memory for the work that is queued on ``stream`` from now on."""
        context, busy = self._context, 0

        def usable(block: Allocation) -> bool:
            nonlocal busy
            if block.streams <= {stream.id}:
                return True
            shared = len(block.streams) > 1  # otherwise its own stream will reuse it
            if not context.has_fences:
                return shared
            # Its streams may have been destroyed, so the fence covers the whole context's work.
            block.fence = block.fence or context.fence()
            busy += shared
            return busy > BUSY_BLOCKS or block.fence.done()

        lease = self._take(self._blocks, nbytes, usable)
        block = lease.handle
        if not block.streams <= {stream.id}:
            context.wait_for_all(stream, block.fence)
        block.streams, block.written, block.fence = {stream.id}, None, None
        return lease

    def pinned(self, nbytes: int) -> Lease[int]:
        """Return host memory that the GPU can read. Pass it to `hold` once a copy is queued."""
        return self._take(self._pinned, staging_size(nbytes), None)

    def inbound(self, nbytes: int) -> Lease[Allocation]:
        """Return GPU memory that no stream uses. Pass it to `hold` once its readers are queued."""
        return self._take(self._inbound, staging_size(nbytes), None)

    def hold(self, event: Event, keep: object, nbytes: int) -> None:
        with self._lock:
            self._in_flight.append(_InFlight(event, keep, nbytes))
            self._held_bytes += nbytes

    def retire(self) -> None:
        """Release the memory of finished work. Wait only if too much work is in flight."""
        while self._in_flight:
            # Dropping an array runs its library's code, so it happens after the lock is released.
            finished = []
            with self._lock:
                pending = self._in_flight
                # Streams finish in any order, so a full queue is searched to its end.
                for _ in range(len(pending) if self._is_full() else 0):
                    if pending[0].event.done():
                        finished.append(self._pop_oldest())
                    else:
                        pending.rotate(-1)
                while pending and pending[0].event.done():
                    finished.append(self._pop_oldest())
                if not self._is_full():
                    return
                oldest = pending[0].event
            oldest.wait()

    def _pop_oldest(self) -> _InFlight:
        self._held_bytes -= self._in_flight[0].nbytes
        return self._in_flight.popleft()

    def _is_full(self) -> bool:
        return len(self._in_flight) > MAX_IN_FLIGHT or self._held_bytes > BYTES_IN_FLIGHT

    def _take(
        self, pool: Pool[Handle], nbytes: int, usable: Callable[[Handle], Any] | None
    ) -> Lease[Handle]:
        try:
            with self._lock:
                lease = pool.take(nbytes, usable)
        except OutOfMemory:
            self._free_idle()
            with suppress(OutOfMemory), self._lock:
                return pool.take(nbytes, usable)
            kind = "pinned host memory" if pool is self._pinned else "memory"
            raise DeviceError(
                f"{self._context.name} is out of {kind} for {nbytes:,} bytes",
                hint="use a smaller batch",
            ) from None
        if self._surplus:
            self._free_surplus()
        return lease

    def _free_idle(self) -> None:
        """Wait for the GPU, and then return all idle memory to the driver."""
        call("cuCtxSynchronize")
        self.retire()
        with self._lock:
            for pool in (self._blocks, self._pinned, self._inbound):
                pool.clear()
        self._free_surplus()

    def _free_surplus(self) -> None:
        with self._lock:
            surplus = self._surplus.copy()
            self._surplus.clear()
        call("cuCtxSynchronize")
        for memory in surplus:
            if isinstance(memory, Allocation):
                call("cuMemFree", memory.address)
            else:
                call("cuMemFreeHost", memory)


def _new_block(nbytes: int) -> Allocation:
    return Allocation(int(call("cuMemAlloc", nbytes)))


def _new_pinned(nbytes: int) -> int:
    return int(call("cuMemHostAlloc", nbytes, 0))

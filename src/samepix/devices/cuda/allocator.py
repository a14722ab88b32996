"""A card's device and pinned memory: when a dropped block may be used again."""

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
BYTES_IN_FLIGHT = 128 << 20  # of host inputs, in pinned memory and on the card
MAX_IN_FLIGHT = 32
# So many dropped results are left to their readers before a stream is made to wait for one.
BUSY_BLOCKS = 2
_SMALLEST_STAGING, _LARGEST_ROUNDED = 64 << 10, 32 << 20


class Allocation:
    """Device memory, and the streams whose work may still touch it."""

    __slots__ = ("address", "fence", "streams", "written")

    def __init__(self, address: int) -> None:
        self.address = address
        self.written: Event | None = None
        self.streams: set[int] = set()
        self.fence: Event | None = None  # after it, no stream touches the dropped block


class _InFlight(NamedTuple):
    """Memory that must stay as it is until the event."""

    event: Event
    keep: object
    nbytes: int


class _Pool(Pool[Handle]):
    MAX_IDLE = 8 * MAX_IN_FLIGHT  # all that was in flight comes back at once


def staging_size(nbytes: int) -> int:
    """A power of two: ragged batches would otherwise keep asking for sizes that no block has."""
    rounded = max(1 << (nbytes - 1).bit_length(), _SMALLEST_STAGING)
    return rounded if rounded <= _LARGEST_ROUNDED else nbytes


class Allocator:
    """The context must be current. The lock is never held while waiting for the GPU."""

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
        """Device memory for the work that is queued on ``stream`` from now on."""
        context, busy = self._context, 0

        def usable(block: Allocation) -> bool:
            nonlocal busy
            if block.streams <= {stream.id}:
                return True
            shared = len(block.streams) > 1  # otherwise its own stream will be back for it
            if not context.has_fences:
                return shared
            # Its streams may be gone by now, so it is the whole context's work that is watched.
            block.fence = block.fence or context.fence()
            busy += shared
            return busy > BUSY_BLOCKS or block.fence.done()

        lease = self._take(self._blocks, nbytes, usable)
        block = lease.handle
        if not block.streams <= {stream.id}:
            context.catch_up(stream, block.fence)
        block.streams, block.written, block.fence = {stream.id}, None, None
        return lease

    def pinned(self, nbytes: int) -> Lease[int]:
        """Host memory that the card can read. Pass it to `hold` once a copy is queued."""
        return self._take(self._pinned, staging_size(nbytes), None)

    def inbound(self, nbytes: int) -> Lease[Allocation]:
        """Device memory that no stream is using. Pass it to `hold` once its readers are queued."""
        return self._take(self._inbound, staging_size(nbytes), None)

    def hold(self, event: Event, keep: object, nbytes: int) -> None:
        with self._lock:
            self._in_flight.append(_InFlight(event, keep, nbytes))
            self._held_bytes += nbytes

    def retire(self) -> None:
        """Let go of what finished work has used, waiting only if too much is in flight."""
        while self._in_flight:
            # Dropping an array runs its library's code, so they go after the lock is released.
            finished = []
            with self._lock:
                flying = self._in_flight
                for _ in range(
                    len(flying) if self._is_full() else 0
                ):  # streams finish in any order
                    if flying[0].event.done():
                        finished.append(self._oldest())
                    else:
                        flying.rotate(-1)
                while flying and flying[0].event.done():
                    finished.append(self._oldest())
                if not self._is_full():
                    return
                oldest = flying[0].event
            oldest.wait()

    def _oldest(self) -> _InFlight:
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
            self._give_back()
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

    def _give_back(self) -> None:
        """Return all that is idle, or will be once the GPU is, to the driver."""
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

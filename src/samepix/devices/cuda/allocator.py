"""Pools of GPU memory and pinned memory, which decide when a dropped block can be reused."""

import _thread
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from samepix.devices.cuda.capture import ignore_other_captures
from samepix.devices.cuda.driver import OutOfMemory, call
from samepix.devices.cuda.streams import Context, Event, Fence, Stream
from samepix.errors import DeviceError
from samepix.runtime.pool import Handle, Lease, Pool, size_class

# Among a block's streams, this says that another library has seen it. That library may read it on
# any stream, and has no way to tell us which: torch's `record_stream` ignores foreign memory.
ANY_STREAM = -2

MAX_IDLE_BYTES = 2 << 30
_MAX_IDLE_SHARE = 16  # a pool also keeps no more than the GPU's memory divided by this
_IDLE_SECONDS = 0.25  # without a call, after which a pool is trimmed to its budget
BYTES_IN_FLIGHT = 128 << 20  # of host inputs, in pinned memory and on the GPU
MAX_IN_FLIGHT = 32
# Dropped blocks that may still be read are skipped, since waiting for one means waiting for every
# stream. Past this many, or half of the pool's budget, a stream waits for an old one.
MAX_BUSY_BLOCKS = 2 * MAX_IN_FLIGHT
_MIN_STAGING, _MAX_ROUNDED = 64 << 10, 32 << 20


class Allocation:
    """GPU memory, and the streams whose work may still access it."""

    __slots__ = ("address", "fence", "streams", "written")

    def __init__(self, address: int) -> None:
        self.address = address
        self.written: Event | None = None
        self.streams: set[int] = set()
        self.fence: Fence | None = None  # after it, no stream accesses the dropped block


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
    """Allocates in a context that must be current. It never holds `_lock` while it waits."""

    def __init__(self, context: Context, total_bytes: int) -> None:
        self._context = context
        self._lock = threading.RLock()
        self._in_flight: deque[_InFlight] = deque()
        self._held_bytes = 0
        self._surplus: list[Allocation | int] = []
        self._freeing = threading.Lock()  # held while surplus memory is on its way to the driver
        self._trim_is_due = threading.Lock()  # held while a thread waits to trim the pools
        self._requests = 0
        budget, staging = min(MAX_IDLE_BYTES, total_bytes // _MAX_IDLE_SHARE), 2 * BYTES_IN_FLIGHT
        self._blocks = _Pool(_new_block, budget, self._surplus.extend, self._trim_later)
        self._pinned = _Pool(_new_pinned, staging, self._surplus.extend)
        self._inbound = _Pool(_new_block, min(staging, budget), self._surplus.extend)

    def block(self, nbytes: int, stream: Stream) -> Lease[Allocation]:
        """Return GPU memory for the work that is queued on ``stream`` from now on."""
        busy, max_busy = 0, min(MAX_BUSY_BLOCKS, self._blocks.budget // 2 // size_class(nbytes))
        fence_now: list[Fence | None] = []  # recorded when a block first needs it

        def usable(block: Allocation) -> bool:
            nonlocal busy
            if block.streams <= {stream.id}:
                return True
            if block.fence is None:
                # Its streams may be unknown or destroyed, so the fence covers the whole context.
                fence_now[:] = fence_now or [self._context.fence()]
                block.fence = fence_now[0]
            if block.fence is None:
                return False
            busy += len(block.streams) > 1  # otherwise its own stream will reuse it
            return block.fence.done() or (busy > max_busy and not self._context.capture.is_active())

        lease = self._take(self._blocks, nbytes, usable)
        block = lease.handle
        if block.fence is not None and not block.streams <= {stream.id}:
            block.fence.precede(stream)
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
        self._requests += 1
        try:
            with self._lock:
                lease = pool.take(nbytes, usable)
        except OutOfMemory:
            self.free_idle()
            with suppress(OutOfMemory), self._lock:
                # `usable` may hold a fence from before a block was dropped, so none is reused.
                return pool.take(nbytes, lambda block: False)
            kind = "pinned host memory" if pool is self._pinned else "memory"
            raise DeviceError(
                f"{self._context.name} is out of {kind} for {nbytes:,} bytes",
                hint="use a smaller batch",
            ) from None
        if self._surplus:
            self._free_surplus()
        return lease

    def free_idle(self) -> None:
        """Wait for the GPU, and then return all idle memory to the driver, unless in a capture."""
        if (fence := self._context.fence()) is not None:
            fence.wait()
        self.retire()
        with self._lock:
            for pool in (self._blocks, self._pinned, self._inbound):
                pool.clear()
        self._free_surplus()

    def _free_surplus(self) -> None:
        """Free the blocks that the pools have given up. During a capture, leave them for later."""
        with self._freeing:
            count = len(self._surplus)
            if not count or (fence := self._context.fence()) is None:
                return
            fence.wait()
            for _ in range(count):
                memory = self._surplus.pop(0)
                if isinstance(memory, Allocation):
                    call("cuMemFree", memory.address)
                else:
                    call("cuMemFreeHost", memory)

    def _trim_later(self) -> None:
        """Start a thread to trim the results' pool. This runs in a finaliser, so it cannot wait."""
        if self._trim_is_due.acquire(blocking=False):
            with suppress(RuntimeError):  # the interpreter is exiting
                _thread.start_new_thread(self._trim_when_idle, ())

    def _trim_when_idle(self) -> None:
        # A loop of calls is about to reuse what it has dropped, and each call trims the pool too.
        seen = None
        with suppress(DeviceError), self._context:  # the next call will report a broken GPU
            ignore_other_captures()
            while seen != self._requests or self._context.capture.is_active():
                seen = self._requests
                time.sleep(_IDLE_SECONDS)
            self._trim_is_due.release()
            with self._lock:
                self._blocks.trim()
            self._free_surplus()


def _new_block(nbytes: int) -> Allocation:
    return Allocation(int(call("cuMemAlloc", nbytes)))


def _new_pinned(nbytes: int) -> int:
    return int(call("cuMemHostAlloc", nbytes, 0))

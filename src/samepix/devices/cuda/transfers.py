"""Copies between the host and a card. The card's context must be current."""

import ctypes
from collections.abc import Sequence

from samepix.core.views import HOST, View
from samepix.devices import host
from samepix.devices.cuda import driver
from samepix.devices.cuda.allocator import Allocation, Allocator
from samepix.devices.cuda.driver import call
from samepix.devices.cuda.streams import Context, Event, Stream
from samepix.devices.gpu import staging
from samepix.devices.gpu.staging import Packing
from samepix.kernels.cpu.copy_rows import Band
from samepix.runtime.pool import Lease

_SLICE = 16 << 20
# Less than this is copied in the time that it takes to ask the card for it and wait.
_MIN_FETCHED = 128 << 10
_NON_BLOCKING = 1


def is_pinned(views: Sequence[View]) -> bool:
    return views[0].nbytes >= _MIN_FETCHED and all(
        driver.is_pinned(*view.extent()) for view in views
    )


class Transfers:
    """Where the caller's pinned memory is read, ``stream.fetched`` must be waited for."""

    def __init__(self, context: Context, allocator: Allocator) -> None:
        self._context, self._allocator = context, allocator
        with context:
            # It never waits for another stream.
            self._own = Stream(int(call("cuStreamCreate", _NON_BLOCKING)))

    def upload(self, packing: Packing, stream: Stream) -> Lease[Allocation]:
        """On the caller's stream, into memory that may be kept."""
        if packing.direct and not stream.is_idle():
            packing.stage_all()  # or the host would wait for all that is before the copy
        lease = self._allocator.block(packing.nbytes, stream)
        self._copy(packing, lease.handle.address, stream, stream)
        return lease

    def upload_beside(self, packing: Packing, stream: Stream) -> Lease[Allocation]:
        """While the caller's stream is still at its earlier work, for the work that follows."""
        self._allocator.retire()
        lease = self._allocator.inbound(packing.nbytes)
        stream.leases.append(lease)
        self._copy(packing, lease.handle.address, self._own, stream).precede(stream)
        return lease

    def _copy(self, packing: Packing, target: int, on: Stream, caller: Stream) -> Event:
        """What is direct is on its way while the rest is gathered, and so is each slice."""
        if packing.direct:
            try:
                for band in packing.direct:
                    _fetch(band, target, on)
            finally:
                done = caller.fetched = self._context.mark(on)
        for start in range(0, packing.staged, _SLICE):
            nbytes = min(_SLICE, packing.staged - start)
            self._allocator.retire()
            pinned = self._allocator.pinned(nbytes)
            packing.gather(pinned.handle, start, nbytes)
            call("cuMemcpyHtoDAsync", target + start, pinned.handle, nbytes, on.handle)
            done = self._context.mark(on)
            self._allocator.hold(done, pinned, pinned.nbytes)
        return done

    def write(self, target: int, address: int, nbytes: int, stream: Stream) -> None:
        pinned = self._allocator.pinned(nbytes)
        stream.leases.append(pinned)
        ctypes.memmove(pinned.handle, address, nbytes)
        call("cuMemcpyHtoDAsync", target, pinned.handle, nbytes, stream.handle)

    def download(self, view: View, stream: Stream) -> View:
        """Through pinned memory. The next slice is on its way while one is being copied out."""
        low, high = view.extent()
        address, owner = host.allocate(high - low)
        arriving = self._request(low, high, stream)
        for start in range(low, high, _SLICE):
            pinned, done = arriving
            if start + _SLICE < high:
                arriving = self._request(start + _SLICE, high, stream)
            done.wait()
            staging.copy(address + start - low, pinned.handle, min(_SLICE, high - start))
            self._allocator.retire()
        return View(address + view.address - low, view.shape, view.strides, view.dtype, HOST, owner)

    def _request(self, start: int, end: int, stream: Stream) -> tuple[Lease[int], Event]:
        nbytes = min(_SLICE, end - start)
        pinned = self._allocator.pinned(nbytes)
        call("cuMemcpyDtoHAsync", pinned.handle, start, nbytes, stream.handle)
        done = self._context.mark(stream)
        self._allocator.hold(done, pinned, pinned.nbytes)  # in case the wait is interrupted
        return pinned, done


def _fetch(band: Band, target: int, stream: Stream) -> None:
    address, offsets, length, row_bytes, offset, period = band
    rows = ctypes.cast(offsets, ctypes.POINTER(ctypes.c_int64))
    if length == 1:
        call("cuMemcpyHtoDAsync", target + offset, address + rows[0], row_bytes, stream.handle)
        return
    bindings = driver.api()
    copy = bindings.CUDA_MEMCPY2D()
    copy.srcMemoryType = bindings.CUmemorytype.CU_MEMORYTYPE_HOST
    copy.dstMemoryType = bindings.CUmemorytype.CU_MEMORYTYPE_DEVICE
    copy.srcPitch, copy.dstPitch = rows[period] - rows[0], period * row_bytes
    copy.WidthInBytes = row_bytes
    for first in range(period):
        copy.srcHost, copy.dstDevice = (
            address + rows[first],
            target + offset + first * row_bytes,
        )
        copy.Height = len(range(first, length, period))
        call("cuMemcpy2DAsync", copy, stream.handle)

"""Copies between the host and a CUDA GPU, whose context must be current."""

import ctypes
from collections.abc import Sequence

from samepix.core.views import View
from samepix.devices.cuda import driver
from samepix.devices.cuda.allocator import Allocation, Allocator
from samepix.devices.cuda.driver import call
from samepix.devices.cuda.streams import Context, Event, Stream
from samepix.devices.gpu import staging
from samepix.devices.gpu.staging import PackedUpload
from samepix.kernels.cpu.copy_rows import Band
from samepix.runtime.pool import Lease

_SLICE_BYTES = 16 << 20
# The host can stage less than this in the time that a direct copy takes to queue and wait for.
_MIN_DIRECT_BYTES = 128 << 10
_NON_BLOCKING = 1


def is_pinned(views: Sequence[View]) -> bool:
    return views[0].nbytes >= _MIN_DIRECT_BYTES and all(
        driver.is_pinned(*view.extent()) for view in views
    )


class Transfers:
    """Queues copies. After an upload, the caller must wait for ``stream.pinned_read`` if set."""

    def __init__(self, context: Context, allocator: Allocator) -> None:
        self._context, self._allocator = context, allocator
        with context:
            # This stream never waits for another one.
            self._copy_stream = Stream(int(call("cuStreamCreate", _NON_BLOCKING)))

    def upload(self, packed: PackedUpload, stream: Stream) -> Lease[Allocation]:
        """Upload on the caller's stream, into memory that may be kept."""
        if packed.direct and not stream.is_idle():
            packed.stage_all()  # otherwise the host would wait for the stream's earlier work
        lease = self._allocator.block(packed.nbytes, stream)
        self._copy(packed, lease.handle.address, stream, stream)
        return lease

    def upload_overlapped(self, packed: PackedUpload, stream: Stream) -> Lease[Allocation]:
        """Upload during the caller's earlier work, into memory that only its next work reads."""
        self._allocator.retire()
        lease = self._allocator.inbound(packed.nbytes)
        stream.leases.append(lease)
        self._copy(packed, lease.handle.address, self._copy_stream, stream).precede(stream)
        return lease

    def _copy(self, packed: PackedUpload, target: int, on: Stream, caller: Stream) -> Event:
        """Queue the direct copies first, and then each staged slice as soon as it is gathered."""
        if packed.direct:
            try:
                for band in packed.direct:
                    _copy_directly(band, target, on)
            finally:
                done = caller.pinned_read = self._context.record(on)
        for start in range(0, packed.staged, _SLICE_BYTES):
            nbytes = min(_SLICE_BYTES, packed.staged - start)
            self._allocator.retire()
            pinned = self._allocator.pinned(nbytes)
            packed.gather(pinned.handle, start, nbytes)
            call("cuMemcpyHtoDAsync", target + start, pinned.handle, nbytes, on.handle)
            done = self._context.record(on)
            self._allocator.hold(done, pinned, pinned.nbytes)
        return done

    def write(self, target: int, address: int, nbytes: int, stream: Stream) -> None:
        pinned = self._allocator.pinned(nbytes)
        stream.leases.append(pinned)
        ctypes.memmove(pinned.handle, address, nbytes)
        call("cuMemcpyHtoDAsync", target, pinned.handle, nbytes, stream.handle)

    def download(self, low: int, high: int, target: int, stream: Stream) -> None:
        """Copy through pinned memory. The GPU sends one slice while the host unpacks another."""
        arriving = self._request(low, high, stream)
        for start in range(low, high, _SLICE_BYTES):
            pinned, done = arriving
            if start + _SLICE_BYTES < high:
                arriving = self._request(start + _SLICE_BYTES, high, stream)
            done.wait()
            staging.copy(target + start - low, pinned.handle, min(_SLICE_BYTES, high - start))
            self._allocator.retire()

    def _request(self, start: int, end: int, stream: Stream) -> tuple[Lease[int], Event]:
        nbytes = min(_SLICE_BYTES, end - start)
        pinned = self._allocator.pinned(nbytes)
        call("cuMemcpyDtoHAsync", pinned.handle, start, nbytes, stream.handle)
        done = self._context.record(stream)
        self._allocator.hold(done, pinned, pinned.nbytes)  # in case the wait is interrupted
        return pinned, done


def _copy_directly(band: Band, target: int, stream: Stream) -> None:
    """Copy pinned rows with one 2D copy for each set of evenly spaced rows."""
    rows = ctypes.cast(band.rows, ctypes.POINTER(ctypes.c_int64))
    target, row_bytes, period = target + band.offset, band.row_bytes, band.period
    if band.length == 1:
        call("cuMemcpyHtoDAsync", target, band.address + rows[0], row_bytes, stream.handle)
        return
    bindings = driver.api()
    copy = bindings.CUDA_MEMCPY2D()
    copy.srcMemoryType = bindings.CUmemorytype.CU_MEMORYTYPE_HOST
    copy.dstMemoryType = bindings.CUmemorytype.CU_MEMORYTYPE_DEVICE
    copy.srcPitch, copy.dstPitch = rows[period] - rows[0], period * row_bytes
    copy.WidthInBytes = row_bytes
    for first in range(period):
        copy.srcHost, copy.dstDevice = band.address + rows[first], target + first * row_bytes
        copy.Height = len(range(first, band.length, period))
        call("cuMemcpy2DAsync", copy, stream.handle)

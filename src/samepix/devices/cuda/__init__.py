"""The `cuda` device. It uses the primary context, so it shares streams with torch and CuPy."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from samepix.core import dlpack
from samepix.core.dtypes import Array
from samepix.core.interop import LEGACY_STREAM, Borrowed
from samepix.core.views import View, address_of
from samepix.devices.cuda import driver
from samepix.devices.cuda.allocator import ANY_STREAM, Allocation, Allocator
from samepix.devices.cuda.arguments import Arguments
from samepix.devices.cuda.driver import call
from samepix.devices.cuda.streams import Context, Event, Stream, stream_handle
from samepix.devices.cuda.transfers import Transfers, is_pinned
from samepix.devices.gpu import GpuDevice
from samepix.devices.gpu.launch import Launch
from samepix.devices.gpu.planning import WATCHDOG_LOOP_LIMIT
from samepix.devices.gpu.staging import PackedUpload
from samepix.devices.gpu.table_cache import TableCache
from samepix.errors import DeviceError, InputError
from samepix.kernels.lang.dialects import INLINE_RECORD_BYTES
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH, ENTRY, KernelInterface
from samepix.runtime.pool import Lease

_MAX_TABLE_CACHES = 8
_BLOCK = BLOCK_WIDTH, BLOCK_HEIGHT, 1


def open_device(name: str) -> "CudaDevice":
    ordinal, count = int(name.partition(":")[2] or 0), call("cuDeviceGetCount")
    if ordinal >= count:
        raise DeviceError(f"there is no {name}: this machine has {count} CUDA GPU(s)")
    return CudaDevice(name, call("cuDeviceGet", ordinal))


def locate(address: int) -> str:
    """Return the name of the GPU whose memory holds ``address``."""
    ordinal = driver.ordinal_of(address)
    if ordinal is None:
        raise InputError(
            "the CUDA array interface points at memory that no GPU holds",
            hint="was the array freed?",
        )
    return dlpack.cuda_name(ordinal)


class CudaDevice(GpuDevice):
    """An NVIDIA GPU. The host waits for it only to get a result, or when too far ahead."""

    def __init__(self, name: str, gpu: object) -> None:
        super().__init__(name)
        self._architecture = driver.usable_architecture(gpu)
        model = call("cuDeviceGetName", 256, gpu).partition(b"\0")[0].decode()
        self.description = f"{model}, sm_{self._architecture}"
        if driver.gpu_attribute(gpu, "KERNEL_EXEC_TIMEOUT"):  # it drives a display
            self.loop_limit = WATCHDOG_LOOP_LIMIT
        self.context = Context(name, gpu)
        self.allocator = Allocator(self.context, call("cuDeviceTotalMem", gpu))
        self._transfers = Transfers(self.context, self.allocator)
        self._arguments = Arguments()
        self._table_caches: dict[int, TableCache | None] = {}

    def stream(self, stream: object) -> Stream:
        if isinstance(stream, Stream):
            return stream
        handle = stream_handle(stream)
        if handle == LEGACY_STREAM:
            return Stream(handle)
        with self.context:
            return self.context.checked_stream(handle)

    def allocate(self, nbytes: int, stream: Stream) -> tuple[int, Lease[Allocation]]:
        with self.context:
            lease = self.allocator.block(nbytes, stream)
        return lease.handle.address, lease

    def _free_idle(self) -> None:
        with self._tables_lock:
            self._table_caches.clear()
        with self.context:
            self.allocator.free_idle()

    # Ordering between streams

    def _in_order(
        self,
        inputs: set[Any],
        outputs: set[Any],
        stream: Any,
        queue: Callable[..., None],
        *given: Any,
    ) -> None:
        with self.context:
            for owner in outputs:
                # An earlier result that is now overwritten may still be read on another stream.
                if not isinstance(owner, Borrowed) and owner.handle.streams != {stream.id}:
                    self.context.wait_for_all(stream)
                    break
            inputs |= outputs
            producers = self.acquire(inputs, stream)
            try:
                queue(*given)
            finally:
                self._finish(stream, inputs, outputs, producers)
            self.allocator.retire()

    def acquire(self, owners: Iterable[Any], stream: Stream) -> list[Stream]:
        """Make the stream wait for writes to these arrays, and return their libraries' streams."""
        stream_id, handles, known_type = stream.id, set(), None
        for owner in owners:
            if type(owner) is Lease:
                owner = owner.handle
                owner.streams.add(stream_id)
            elif type(owner) is not known_type:
                handles.add(owner.producer(stream.handle))
                known_type = type(owner) if owner.one_stream_for_all else known_type
            if (written := owner.written) is not None and written.stream_id != stream_id:
                written.precede(stream)
        producers = [Stream(handle) for handle in handles if handle and handle != stream.handle]
        for producer in producers:
            self.context.record(producer).precede(stream)
        return producers

    def _finish(
        self, stream: Stream, owners: Iterable[Any], outputs: Iterable[Any], producers: list[Stream]
    ) -> None:
        """Mark the end of the queued work, and keep other libraries' arrays alive until then."""
        event = self.context.record(stream)
        self._hold(event, stream, [owner for owner in owners if type(owner) is not Lease])
        for owner in outputs:
            (owner if isinstance(owner, Borrowed) else owner.handle).written = event
        # Other libraries can now continue as if the work had run on their own streams.
        for producer in producers:
            event.precede(producer)
        if stream.pinned_read is not None:
            pinned_read, stream.pinned_read = stream.pinned_read, None
            pinned_read.wait()

    def _hold(self, event: Event, stream: Stream, borrowed: list[Borrowed]) -> None:
        if stream.leases or borrowed:
            leases, stream.leases = stream.leases, []
            self.allocator.hold(event, (borrowed, leases), sum([each.nbytes for each in leases]))

    def hand_over(self, view: View, stream: int | None) -> None:
        if stream != -1:  # -1 means that the consumer orders its own work
            handle = stream_handle(stream)
            with self.context:
                self.acquire([view.owner], Stream(handle))
        if not isinstance(view.owner, Borrowed):
            view.owner.handle.streams.add(ANY_STREAM)

    # Transfers

    def upload(self, views: Sequence[View], stream: object) -> list[View]:
        queue, outputs = self.stream(stream), []
        with self.context:
            try:
                copies = super().upload(views, queue)
                outputs.append(copies[0].owner)
            finally:
                self._finish(queue, (), outputs, [])
        return copies

    def _is_pinned(self, views: Sequence[View]) -> bool:
        return is_pinned(views)

    def _upload(self, packed: PackedUpload, stream: Stream, is_kept: bool) -> tuple[int, object]:
        if stream.leases:  # they belong to the previous chunk
            self._hold(self.context.record(stream), stream, [])
        upload = self._transfers.upload if is_kept else self._transfers.upload_overlapped
        lease = upload(packed, stream)
        return lease.handle.address, lease

    def write(self, owner: Any, offset: int, address: int, nbytes: int, stream: Stream) -> None:
        self._transfers.write(owner.handle.address + offset, address, nbytes, stream)

    def _download(self, owner: Any, low: int, high: int, target: int, stream: Stream) -> None:
        with self.context:
            self.acquire([owner], stream)
            self._transfers.download(low, high, target, stream)

    # Kernels

    def _compile(self, source: str, interface: KernelInterface) -> object:
        module = call("cuModuleLoadData", driver.compile_cuda(source, self._architecture))
        return call("cuModuleGetFunction", module, ENTRY.encode())

    def _launch(self, launches: Sequence[Launch], records: Array, stream: Stream) -> None:
        (values, inlined, arguments), nbytes = self._arguments.buffers, records.nbytes
        if nbytes <= INLINE_RECORD_BYTES and launches[0].kernel.interface.is_stage:
            base, inlined[:nbytes] = 0, records.tobytes()  # so few records are always one launch
        else:
            lease = self.allocator.block(nbytes, stream)
            base = lease.handle.address
            self._transfers.write(base, address_of(records), nbytes, stream)
        for kernel, grid, record_bytes, _, tables in launches:
            function = self._compiled(kernel)
            values[0], values[1] = tables.address if tables else 0, base + record_bytes.start
            call("cuLaunchKernel", function, *grid, *_BLOCK, 0, stream.handle, arguments, 0)

    def _table_cache(self, stream: Stream) -> TableCache:
        """Return the stream's own cache, so that it never waits for another stream's tables.

        A stream may be created for one call, so its cache is kept only from its second call on.
        """
        caches = self._table_caches
        is_known = stream.id in caches
        tables = caches.pop(stream.id, None) or TableCache(self)
        caches[stream.id] = tables if is_known else None
        if len(caches) > _MAX_TABLE_CACHES:
            del caches[next(iter(caches))]
        return tables

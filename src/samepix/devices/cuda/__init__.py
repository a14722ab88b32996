"""The `cuda` device. It shares the primary context, and so streams, with torch and CuPy."""

from array import array
from collections.abc import Iterable, Sequence
from typing import Any

from samepix.core import dlpack
from samepix.core.dtypes import Array
from samepix.core.interop import LEGACY_STREAM, Borrowed
from samepix.core.views import HOST, View, address_of
from samepix.devices.base import Work
from samepix.devices.cuda import driver
from samepix.devices.cuda.allocator import ANY_STREAM, Allocation, Allocator
from samepix.devices.cuda.driver import call
from samepix.devices.cuda.launching import Launcher
from samepix.devices.cuda.streams import Context, Event, Stream, stream_handle
from samepix.devices.cuda.transfers import Transfers, is_pinned
from samepix.devices.gpu import GpuDevice, Memories
from samepix.devices.gpu.dispatch import Dispatch, KernelSource
from samepix.devices.gpu.staging import Packing
from samepix.devices.gpu.table_cache import TableCache
from samepix.errors import DeviceError, InputError
from samepix.kernels.gpu.build import Shader
from samepix.kernels.gpu.records import records_of
from samepix.kernels.lang.dialects import NEAR_NUMBERS, CudaStageKernel
from samepix.kernels.lang.gpu import ENTRY
from samepix.runtime.pool import Lease

_MAX_ARENAS = 8


def open_device(name: str) -> "CudaDevice":
    ordinal, count = int(name.partition(":")[2] or 0), call("cuDeviceGetCount")
    if ordinal >= count:
        raise DeviceError(f"there is no {name}: this machine has {count} CUDA card(s)")
    return CudaDevice(name, call("cuDeviceGet", ordinal))


def locate(address: int) -> str:
    """The name of the card whose memory holds ``address``."""
    ordinal = driver.card_of(address)
    if ordinal is None:
        raise InputError(
            "the CUDA array interface points at memory that no card holds",
            hint="was the array freed?",
        )
    return dlpack.cuda_name(ordinal)


class CudaDevice(GpuDevice):
    """Nothing here waits for the GPU, unless the host needs a result or runs too far ahead."""

    def __init__(self, name: str, card: object) -> None:
        super().__init__(name)
        self._architecture = driver.usable_architecture(card)
        model = call("cuDeviceGetName", 256, card).partition(b"\0")[0].decode()
        self.description = f"{model}, sm_{self._architecture}"
        self._context = Context(name, card)
        self._allocator = Allocator(self._context)
        self._transfers = Transfers(self._context, self._allocator)
        self._launcher = Launcher()
        self._arenas: dict[int, TableCache | None] = {}
        self._functions: dict[Shader, object] = {}
        self._kernels: dict[KernelSource, object] = {}

    def stream(self, stream: object) -> Stream:
        if isinstance(stream, Stream):
            return stream
        handle = stream_handle(stream)
        if handle == LEGACY_STREAM:
            return Stream(handle)
        with self._context:
            return self._context.checked_stream(handle)

    def allocate(self, nbytes: int, stream: Stream) -> tuple[int, Lease[Allocation]]:
        with self._context:
            lease = self._allocator.block(nbytes, stream)
        return lease.handle.address, lease

    # Order

    def run(self, work: Work, stream: Stream) -> None:
        outputs = set(work.owners)
        inputs = {p.owner for planes in work.inputs for p in planes if p.device != HOST}
        with self._context:
            for owner in outputs:
                if _has_other_users(owner, stream):
                    self._context.catch_up(stream)
                    break
            inputs |= outputs
            producers = self._acquire(inputs, stream)
            try:
                super().run(work, stream)
            finally:
                self._finish(stream, inputs, outputs, producers)
            self._allocator.retire()

    def _acquire(self, owners: Iterable[Any], stream: Stream) -> list[Stream]:
        """Queue a wait for whatever is writing these arrays. Give their libraries' streams."""
        own, handles, asked = stream.id, set(), None
        for owner in owners:
            if type(owner) is Lease:
                owner = owner.handle
                owner.streams.add(own)
            elif type(owner) is not asked:
                handles.add(owner.producer(stream.handle))
                asked = type(owner) if owner.one_stream_for_all else asked
            if (written := owner.written) is not None and written.stream_id != own:
                written.precede(stream)
        producers = [Stream(handle) for handle in handles if handle and handle != stream.handle]
        for producer in producers:
            self._context.mark(producer).precede(stream)
        return producers

    def _finish(
        self, stream: Stream, owners: Iterable[Any], results: Iterable[Any], producers: list[Stream]
    ) -> None:
        """Keep what the queued work reads. Our blocks know their streams; others' do not."""
        event = self._context.mark(stream)
        self._hold(event, stream, [owner for owner in owners if type(owner) is not Lease])
        for owner in results:
            _state(owner).written = event
        # Their libraries can now go on as if the work had run on their own streams.
        for producer in producers:
            event.precede(producer)
        if stream.fetched is not None:
            fetched, stream.fetched = stream.fetched, None
            fetched.wait()

    def _hold(self, event: Event, stream: Stream, borrowed: list[Borrowed]) -> None:
        if stream.leases or borrowed:
            leases, stream.leases = stream.leases, []
            self._allocator.hold(event, (borrowed, leases), sum([each.nbytes for each in leases]))

    def hand_over(self, view: View, stream: int | None) -> None:
        if stream != -1:  # with which the consumer orders its work itself
            handle = stream_handle(stream)
            with self._context:
                self._acquire([view.owner], Stream(handle))
        if isinstance(block := _state(view.owner), Allocation):
            block.streams.add(ANY_STREAM)

    # Transfers

    def upload(self, views: Sequence[View], stream: object) -> list[View]:
        queue, results = self.stream(stream), []
        with self._context:
            try:
                moved = super().upload(views, queue)
                results.append(moved[0].owner)
            finally:
                self._finish(queue, (), results, [])
        return moved

    def _is_pinned(self, views: Sequence[View]) -> bool:
        return is_pinned(views)

    def _send(self, packing: Packing, stream: Stream, kept: bool) -> tuple[int, object]:
        if stream.leases:  # those of the chunk before
            self._hold(self._context.mark(stream), stream, [])
        send = self._transfers.upload if kept else self._transfers.upload_beside
        lease = send(packing, stream)
        return lease.handle.address, lease

    def write(self, owner: Any, offset: int, address: int, nbytes: int, stream: Stream) -> None:
        self._transfers.write(owner.handle.address + offset, address, nbytes, stream)

    def download(self, view: View, stream: object) -> View:
        queue = self.stream(stream)
        with self._context:
            self.downloads += 1
            self._acquire([view.owner], queue)
            return self._transfers.download(view, queue)

    # Kernels

    def _load(self, source: str) -> object:
        module = call("cuModuleLoadData", driver.compile_cuda(source, self._architecture))
        return call("cuModuleGetFunction", module, ENTRY.encode())

    def _launch(
        self, shader: Shader, entries: Array, columns: list[int], memories: Memories, stream: Stream
    ) -> None:
        if shader not in self._functions:
            self._functions[shader] = self._load(shader.source(CudaStageKernel))
        function, launcher = self._functions[shader], self._launcher
        records = records_of(entries, columns)
        words, numbers = memories.listing.memory.handle.address, records.numbers
        if numbers.size <= NEAR_NUMBERS:
            grid = records.across, records.down, len(numbers)
            launcher.launch(function, grid, stream, words, 0, array("q", numbers.tobytes()))
            return
        place, lease = self.allocate(numbers.nbytes, stream)
        self.write(lease, 0, address_of(numbers), numbers.nbytes, stream)
        for start, *grid_of_some in records.grids():
            launcher.launch(function, grid_of_some, stream, words, place + start)

    def dispatch(
        self, dispatches: Sequence[Dispatch], records: Array, results: Sequence[Any], stream: Stream
    ) -> None:
        with self._context:
            functions = [self._kernel(each.kernel) for each in dispatches]
            owners = {span.owner for each in dispatches for span in each.spans}
            producers = self._acquire(owners, stream)
            try:
                numbers = self._allocator.block(records.nbytes, stream)
                base, launch = numbers.handle.address, self._launcher.launch
                self._transfers.write(base, address_of(records), records.nbytes, stream)
                for function, (_, grid, own, _) in zip(functions, dispatches, strict=True):
                    launch(function, (*grid, 1), stream, base, base + 4 * own.start)
            finally:
                self._finish(stream, owners, results, producers)
                owners.clear()  # a traceback would otherwise hold their memory
            self._allocator.retire()

    def _kernel(self, kernel: KernelSource) -> object:
        function = self._kernels.get(kernel)
        if function is None:
            function = self._kernels[kernel] = self._load(kernel.source("cuda"))
        return function

    def _arena(self, stream: Stream) -> TableCache:
        """Each stream has its own, so that none waits for another's words.

        A stream may be made for one call, so it keeps one only from its second call on.
        """
        known = stream.id in self._arenas
        arena = self._arenas.pop(stream.id, None) or TableCache(self)
        self._arenas[stream.id] = arena if known else None
        if len(self._arenas) > _MAX_ARENAS:
            del self._arenas[next(iter(self._arenas))]
        return arena


def _state(owner: Borrowed | Lease[Allocation]) -> Borrowed | Allocation:
    return owner if isinstance(owner, Borrowed) else owner.handle


def _has_other_users(owner: Borrowed | Lease[Allocation], stream: Stream) -> bool:
    """Whether an earlier result, now to be overwritten, may still be read on another stream."""
    return not isinstance(owner, Borrowed) and owner.handle.streams != {stream.id}

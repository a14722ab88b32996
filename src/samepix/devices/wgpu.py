"""`vulkan`, `opengl`, `metal` and `dx12`, through wgpu."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.util import find_spec
from itertools import cycle, pairwise
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.views import HOST, View, address_of
from samepix.devices import host
from samepix.devices.base import no_stream
from samepix.devices.gpu import MAX_IMAGE_BYTES, GpuDevice, Memories, staging
from samepix.devices.gpu.dispatch import Dispatch, KernelSource
from samepix.devices.gpu.staging import Packing
from samepix.devices.gpu.table_cache import TableCache
from samepix.errors import DeviceError
from samepix.kernels.gpu.build import Shader
from samepix.kernels.gpu.records import RECORD_BYTES, Entry, highest, records_of
from samepix.kernels.lang.dialects import WgslKernel
from samepix.kernels.lang.gpu import ENTRY
from samepix.runtime.fork_safety import no_fork
from samepix.runtime.pool import Lease, Pool

_BACKENDS = {"vulkan": "Vulkan", "opengl": "OpenGL", "metal": "Metal", "dx12": "D3D12"}
_BEST_FIRST = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")
_STAGING_BYTES = 8 << 20
_BINDING_ALIGNMENT = 256
_MESA_LOOP_LIMIT = 65535
_MAX_BINDINGS = "max-storage-buffers-per-shader-stage"


@cache
def _adapters() -> tuple[int, list[Any]]:
    """The adapters, and the process that listed them."""
    # Without this variable Mesa complains on standard error that it has no desktop.
    if "XDG_RUNTIME_DIR" not in os.environ:
        os.environ.setdefault("NODEVICE_SELECT", "1")
    _shield_triton()
    try:
        import wgpu

        return os.getpid(), wgpu.gpu.enumerate_adapters_sync()
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(f"wgpu cannot be loaded: {error}") from error


def _shield_triton() -> None:
    """Load Triton's library, if it is installed, before Mesa can load its own LLVM.

    Mesa's OpenGL driver, which wgpu loads to list adapters, makes that LLVM's symbols global.
    Triton's copy of LLVM would bind to them, and a later ``import torchvision`` would crash.
    """
    triton = None if "triton" in sys.modules else find_spec("triton")
    if triton is not None and triton.origin is not None:
        with suppress(OSError):
            ctypes.CDLL(str(Path(triton.origin).parent / "_C" / "libtriton.so"))


def _check_process(name: str) -> None:
    if _adapters()[0] != os.getpid():
        raise DeviceError(
            f"{name} cannot be used in a process forked after wgpu was started",
            hint="start workers with 'spawn', or use device='cpu' in them",
        )


def open_device(name: str) -> "WgpuDevice":
    with no_fork:
        _check_process(name)
        adapters = [a for a in _adapters()[1] if a.info["backend_type"] == _BACKENDS[name]]
        if not adapters:
            raise DeviceError(
                f"no {name} driver was found", hint="install one, or use device='cpu'"
            )
        return WgpuDevice(name, min(adapters, key=_rank))


def _rank(adapter: Any) -> int:
    kind = adapter.info["adapter_type"]
    return _BEST_FIRST.index(kind if kind in _BEST_FIRST else "Unknown")


class WgpuDevice(GpuDevice):
    """All work goes to one queue in order, so a dropped buffer can be reused at once."""

    def __init__(self, name: str, adapter: Any) -> None:
        super().__init__(name)
        software = adapter.info["adapter_type"] == "CPU"
        self.description = adapter.info["device"] + (", a software driver" if software else "")
        self._lock = threading.RLock()
        limits = {
            key: adapter.limits[key]
            for key in ("max-buffer-size", "max-storage-buffer-binding-size", _MAX_BINDINGS)
        }
        with self._calling("open"):
            self._device = adapter.request_device_sync(required_limits=limits)
            self._layout = self._device.create_bind_group_layout(entries=_bindings())
            self._renew_staging()
        _mapper()
        self._largest_buffer = limits["max-buffer-size"] // 9 * 8  # the pool rounds up
        binding = min(limits["max-storage-buffer-binding-size"], MAX_IMAGE_BYTES)
        self.window_bytes = binding - 2 * _BINDING_ALIGNMENT
        self.chunk_bytes = min(self.chunk_bytes, self.window_bytes)
        self.loop_limit = _MESA_LOOP_LIMIT if software else None
        self._pool = Pool(self._storage, budget=512 << 20)
        self._only_arena = TableCache(self)
        self._pipelines: dict[Shader, Any] = {}
        self.most_bindings = limits[_MAX_BINDINGS]
        self._kernels: dict[KernelSource, tuple[Any, Any]] = {}

    @contextmanager
    def _calling(self, action: str) -> Iterator[None]:
        import wgpu

        _check_process(self.name)
        with self._lock:
            try:
                yield
            except (wgpu.GPUError, RuntimeError) as error:
                cause = " ".join(str(error).split())
                raise DeviceError(f"{self.name} could not {action}: {cause}") from error

    def _renew_staging(self) -> None:
        self._writers = cycle(
            [self._buffer(_STAGING_BYTES, "MAP_WRITE|COPY_SRC") for _ in range(3)]
        )
        self._readers = [self._buffer(_STAGING_BYTES, "MAP_READ|COPY_DST") for _ in range(2)]
        self._in_transfer = False

    @contextmanager
    def _transferring(self, action: str) -> Iterator[None]:
        """A transfer that Ctrl-C cut short may have left a staging buffer half mapped."""
        with self._calling(action):
            if self._in_transfer:
                self._renew_staging()
            self._in_transfer = True
            yield
            self._in_transfer = False

    def _buffer(self, nbytes: int, usage: str) -> Any:
        return self._device.create_buffer(size=nbytes, usage=usage)

    def _storage(self, nbytes: int) -> Any:
        with self._calling(f"allocate {nbytes:,} bytes"):
            buffer = self._buffer(nbytes, "STORAGE|COPY_SRC|COPY_DST")
            if self.name == "opengl" and nbytes > _STAGING_BYTES:
                # Out of memory, OpenGL gives a buffer all the same, which reads as zeros.
                self._device.queue.write_buffer(buffer, nbytes - 4, b"live")
                if self._device.queue.read_buffer(buffer, nbytes - 4, 4) != b"live":
                    raise RuntimeError("out of memory")
            return buffer

    def stream(self, stream: object) -> None:
        _check_process(self.name)
        no_stream(self.name, stream)

    def allocate(self, nbytes: int, stream: None) -> tuple[int, Lease[Any]]:
        if nbytes > self._largest_buffer:
            raise DeviceError(
                f"{nbytes:,} bytes are more than the {self._largest_buffer:,} that one buffer on "
                f"{self.name} can hold",
                hint="use a smaller batch",
            )
        return 0, self._pool.take(nbytes)

    def _copy(self, source: Any, source_offset: int, target: Any, offset: int, nbytes: int) -> None:
        encoder = self._device.create_command_encoder()
        encoder.copy_buffer_to_buffer(source, source_offset, target, offset, nbytes)
        self._device.queue.submit([encoder.finish()])

    def write(self, owner: Any, offset: int, address: int, nbytes: int, stream: None) -> None:
        with self._calling("run a kernel"):
            source = View(address, (nbytes,), (1,), "uint8", HOST, None).as_array()
            self._device.queue.write_buffer(owner.handle, offset, source)

    def _arena(self, stream: None) -> TableCache:
        return self._only_arena

    def _send(self, packing: Packing, stream: None, kept: bool) -> tuple[int, object]:
        """Each slice is on its way while the next is being gathered."""
        _, lease = self.allocate(packing.nbytes, None)
        with self._transferring("upload"):
            for start in range(0, packing.nbytes, _STAGING_BYTES):
                nbytes = min(_STAGING_BYTES, packing.nbytes - start)
                with _mapped(next(self._writers), "WRITE", nbytes) as writer:
                    # `write_mapped` would hold the GIL, and take a call for each row.
                    mapped = writer._experimental_get_mapped_range(0, nbytes)
                    packing.gather(_address(mapped), start, nbytes)
                self._copy(writer, 0, lease.handle, start, nbytes)
        return 0, lease

    def download(self, view: View, stream: object) -> View:
        """The next slice is on its way while one is being copied out."""
        self.stream(stream)
        low, high = view.extent()
        low, high = low - low % 4, high + -high % 4
        address, owner = host.allocate(high - low)
        slices: list[tuple[Any, int, int]] = []

        def request(index: int) -> None:
            for reader, start, nbytes in slices[index : index + 1]:
                self._copy(view.owner.handle, start, reader, 0, nbytes)

        with self._transferring("download"):
            self.downloads += 1
            slices += [
                (reader, start, min(_STAGING_BYTES, high - start))
                for reader, start in zip(cycle(self._readers), range(low, high, _STAGING_BYTES))
            ]
            request(0)
            for index, (reader, start, nbytes) in enumerate(slices):
                with _mapped(reader, "READ", nbytes):
                    request(index + 1)
                    mapped = _address(reader.read_mapped(0, nbytes, copy=False))
                    staging.copy(address + start - low, mapped, nbytes)
        return View(address + view.address - low, view.shape, view.strides, view.dtype, HOST, owner)

    def hand_over(self, view: View, stream: int | None) -> None:
        raise DeviceError(f"{self.name} memory cannot be shared with another library")

    def _pipeline(self, shader: Shader) -> Any:
        if shader not in self._pipelines:
            device = self._device
            module = device.create_shader_module(code=shader.source(WgslKernel))
            self._pipelines[shader] = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[self._layout]),
                compute={"module": module, "entry_point": ENTRY},
            )
        return self._pipelines[shader]

    def _launch(
        self, shader: Shader, entries: Array, columns: list[int], memories: Memories, stream: None
    ) -> None:
        with self._calling("run a kernel"):
            encoder = self._device.create_command_encoder()
            compute = encoder.begin_compute_pass()
            compute.set_pipeline(self._pipeline(shader))
            records = [
                self._dispatch(compute, group, memories, source, target)
                for some, source, target in _by_buffers(entries, memories)
                for group in self._sharing_windows(some)
            ]
            compute.end()
            self._device.queue.submit([encoder.finish()])
            del records  # only now may their buffers be written again

    def dispatch(
        self, dispatches: Sequence[Dispatch], records: Array, results: Sequence[Any], stream: None
    ) -> None:
        with self._calling("run a model"):
            kernels = [self._kernel(each.kernel, len(each.spans)) for each in dispatches]
            numbers = self.allocate(records.nbytes, None)[1]
            self._device.queue.write_buffer(numbers.handle, 0, records)
            encoder = self._device.create_command_encoder()
            compute = encoder.begin_compute_pass()
            for (_, grid, own, spans), (pipeline, layout) in zip(dispatches, kernels, strict=True):
                windows = [(numbers.handle, 4 * own.start, 4 * len(own))]
                windows += [(span.owner.handle, span.address, span.nbytes) for span in spans]
                entries = [
                    {"binding": index, "resource": {"buffer": buffer, "offset": at, "size": size}}
                    for index, (buffer, at, size) in enumerate(windows)
                ]
                bound = self._device.create_bind_group(layout=layout, entries=entries)
                compute.set_pipeline(pipeline)
                compute.set_bind_group(0, bound)
                compute.dispatch_workgroups(*grid)
            compute.end()
            self._device.queue.submit([encoder.finish()])

    def _kernel(self, kernel: KernelSource, spans: int) -> tuple[Any, Any]:
        """Its pipeline, and the layout of its bindings."""
        if kernel not in self._kernels:
            device = self._device
            entries = [
                {"binding": index, "visibility": "COMPUTE", "buffer": {"type": kind}}
                for index, kind in enumerate(["read-only-storage", *["storage"] * spans])
            ]
            layout = device.create_bind_group_layout(entries=entries)
            module = device.create_shader_module(code=kernel.source("wgsl"))
            pipeline = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": module, "entry_point": ENTRY},
            )
            self._kernels[kernel] = pipeline, layout
        return self._kernels[kernel]

    def _sharing_windows(self, entries: Array) -> Iterator[Array]:
        """WGSL has no pointers: a dispatch sees one window of one buffer for each side."""
        spans = [_span(entries, low) for low in (Entry.SOURCE_LOW, Entry.TARGET_LOW)]
        if len(entries) == 1 or all(high - low <= (self.window_bytes or 0) for low, high in spans):
            yield entries
        else:
            yield from self._sharing_windows(entries[: len(entries) // 2])
            yield from self._sharing_windows(entries[len(entries) // 2 :])

    def _dispatch(
        self, compute: Any, entries: Array, memories: Memories, source: Any, target: Any
    ) -> object:
        read = self._window(source, *_span(entries, Entry.SOURCE_LOW))
        written = self._window(target, *_span(entries, Entry.TARGET_LOW))
        records = records_of(entries, highest(entries))
        records.numbers[:, -4:] -= [*[read["offset"]] * 3, written["offset"]]
        _, numbers = self.allocate(records.numbers.nbytes, None)
        self._device.queue.write_buffer(numbers.handle, 0, records.numbers)
        listing = memories.listing
        words = {"buffer": listing.memory.handle, "offset": 0, "size": listing.store.capacity}
        for start, across, down, layers in records.grids():
            own = {"buffer": numbers.handle, "offset": start, "size": layers * RECORD_BYTES}
            resources = [
                {"binding": index, "resource": resource}
                for index, resource in enumerate((words, read, written, own))
            ]
            bound = self._device.create_bind_group(layout=self._layout, entries=resources)
            compute.set_bind_group(0, bound)
            compute.dispatch_workgroups(across, down, layers)
        return numbers

    def _window(self, lease: Any, low: int, high: int) -> dict[str, Any]:
        self.limits.check_size(high - low)
        offset = low - low % _BINDING_ALIGNMENT
        return {"buffer": lease.handle, "offset": offset, "size": high + -high % 4 - offset}


def _bindings() -> list[dict[str, Any]]:
    kinds = "read-only-storage", "read-only-storage", "storage", "read-only-storage"
    return [
        {"binding": index, "visibility": "COMPUTE", "buffer": {"type": kind}}
        for index, kind in enumerate(kinds)
    ]


def _span(entries: Array, low: int) -> tuple[int, int]:
    return int(entries[:, low].min()), int(entries[:, low + 1].max())


def _by_buffers(entries: Array, memories: Memories) -> Iterator[tuple[Array, Any, Any]]:
    """Yield runs of entries that read one buffer and write one, with the owners of those."""
    work, rows = memories.work, entries[:, Entry.ROW]
    inputs = [memories.sent if x[0].device == HOST else x[0].owner for x in work.inputs]
    owners = {id(owner): owner for owner in (*inputs, *work.owners, *memories.between)}
    sources = np.take([*map(id, inputs)], np.searchsorted(work.bounds, rows, "right") - 1)
    targets = np.take([*map(id, work.owners)], rows, mode="clip")
    is_between = entries[:, [Entry.READS_BETWEEN, Entry.WRITES_BETWEEN]]
    pairs = np.where(is_between, [*map(id, memories.between)], np.stack([sources, targets], axis=1))
    changes = np.flatnonzero((pairs[1:] != pairs[:-1]).any(axis=1)) + 1
    for start, end in pairwise([0, *changes, len(pairs)]):
        yield entries[start:end], owners[pairs[start, 0]], owners[pairs[start, 1]]


def _address(mapped: memoryview) -> int:
    return address_of(np.frombuffer(mapped, np.uint8))


@cache
def _mapper() -> SimpleQueue[Any]:
    """Return the queue of a thread that maps buffers, where Ctrl-C cannot land.

    wgpu waits on Python's events. An interrupt can leave the lock of one held, and wgpu hung.
    """
    requests: SimpleQueue[Any] = SimpleQueue()

    def serve(map_buffer: Callable[[], None], reply: SimpleQueue[Exception | None]) -> None:
        try:
            map_buffer()
            reply.put(None)
        except Exception as error:
            reply.put(error)

    def serve_all() -> None:
        while True:
            serve(*requests.get())

    threading.Thread(target=serve_all, name="samepix", daemon=True).start()
    return requests


@contextmanager
def _mapped(buffer: Any, mode: str, nbytes: int) -> Iterator[Any]:
    """Mapping waits until the device has finished with the buffer."""
    reply: SimpleQueue[Exception | None] = SimpleQueue()
    _mapper().put((partial(buffer.map_sync, mode, 0, nbytes), reply))
    if error := reply.get():
        raise error
    try:
        yield buffer
    finally:
        buffer.unmap()

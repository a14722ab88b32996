"""The devices `vulkan`, `opengl`, `metal` and `dx12`, which run through wgpu."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from samepix.core.dtypes import Array
from samepix.core.views import HOST, View
from samepix.devices.gpu import GpuDevice
from samepix.devices.gpu.launch import BINDING_ALIGNMENT, BufferRange, Launch
from samepix.devices.gpu.planning import MAX_IMAGE_BYTES, WATCHDOG_LOOP_LIMIT
from samepix.devices.gpu.staging import PackedUpload
from samepix.devices.gpu.table_cache import TableCache
from samepix.devices.wgpu.adapters import best_adapter, check_process
from samepix.devices.wgpu.transfers import STAGING_BYTES, Transfers
from samepix.errors import DeviceError
from samepix.kernels.lang.dialects import wgsl_bindings
from samepix.kernels.lang.gpu import ENTRY, KernelInterface
from samepix.runtime.fork_safety import no_fork
from samepix.runtime.pool import Lease, Pool

_MESA_LOOP_LIMIT = 65535
_MAX_BIND_GROUPS = 1024  # enough for the layers of a network
_BUFFER_SIZE, _BINDING_SIZE = "max-buffer-size", "max-storage-buffer-binding-size"
_BINDING_COUNT = "max-storage-buffers-per-shader-stage"


def open_device(name: str) -> "WgpuDevice":
    with no_fork:
        return WgpuDevice(name, best_adapter(name))


class WgpuDevice(GpuDevice):
    """A GPU with one in-order queue, so that a dropped buffer can be reused at once."""

    def __init__(self, name: str, adapter: Any) -> None:
        super().__init__(name)
        is_software = adapter.info["adapter_type"] == "CPU"
        self.description = adapter.info["device"] + (", a software driver" if is_software else "")
        # When OpenGL is out of memory it still returns a buffer, which reads as zeros.
        self._allocation_fails_silently = adapter.info["backend_type"] == "OpenGL"
        self._lock = threading.RLock()
        limits = {key: adapter.limits[key] for key in (_BUFFER_SIZE, _BINDING_SIZE, _BINDING_COUNT)}
        with self._calling("open"):
            self._device = adapter.request_device_sync(required_limits=limits)
            self._transfers = Transfers(self._device)
        self._max_buffer_bytes = limits[_BUFFER_SIZE] // 9 * 8  # the pool rounds sizes up
        self.max_binding_bytes = min(limits[_BINDING_SIZE], MAX_IMAGE_BYTES) - 2 * BINDING_ALIGNMENT
        self.max_bindings = limits[_BINDING_COUNT]
        self.chunk_bytes = min(self.chunk_bytes, self.max_binding_bytes)
        self.loop_limit = _MESA_LOOP_LIMIT if is_software else WATCHDOG_LOOP_LIMIT
        self._bind_groups: dict[object, Any] = {}
        self._pool = Pool(self._new_buffer, budget=512 << 20)

    @contextmanager
    def _calling(self, action: str) -> Iterator[None]:
        """Hold the device's lock, and convert wgpu's errors to `DeviceError`."""
        import wgpu

        check_process(self.name)
        with self._lock:
            try:
                yield
            except (wgpu.GPUError, RuntimeError) as error:
                cause = " ".join(str(error).split())
                raise DeviceError(f"{self.name} could not {action}: {cause}") from error

    def stream(self, stream: object) -> None:
        check_process(self.name)
        super().stream(stream)

    def allocate(self, nbytes: int, stream: None) -> tuple[int, Lease[Any]]:
        if nbytes > self._max_buffer_bytes:
            raise DeviceError(
                f"{nbytes:,} bytes are more than the {self._max_buffer_bytes:,} that one buffer on "
                f"{self.name} can hold",
                hint="use a smaller batch",
            )
        return 0, self._pool.take(nbytes)

    def _free_idle(self) -> None:
        with self._tables_lock:
            self._tables = TableCache(self)
        with self._calling("free memory"):
            self._pool.clear()
            self._device.queue.submit([])  # wgpu frees dropped buffers only when it is next used

    def _new_buffer(self, nbytes: int) -> Any:
        with self._calling(f"allocate {nbytes:,} bytes"):
            buffer = self._device.create_buffer(size=nbytes, usage="STORAGE|COPY_SRC|COPY_DST")
            if self._allocation_fails_silently and nbytes > STAGING_BYTES:
                self._device.queue.write_buffer(buffer, nbytes - 4, b"live")
                if self._device.queue.read_buffer(buffer, nbytes - 4, 4) != b"live":
                    raise RuntimeError("out of memory")
            # A bind group would keep the buffer's memory, and another buffer may get its id.
            weakref.finalize(buffer, self._bind_groups.clear).atexit = False
            return buffer

    def write(self, owner: Any, offset: int, address: int, nbytes: int, stream: None) -> None:
        with self._calling("run a kernel"):
            source = View(address, (nbytes,), (1,), "uint8", HOST, None).as_array()
            self._device.queue.write_buffer(owner.handle, offset, source)

    def _upload(self, packed: PackedUpload, stream: None, is_kept: bool) -> tuple[int, Lease[Any]]:
        address, lease = self.allocate(packed.nbytes, None)
        with self._calling("upload"):
            self._transfers.upload(packed, lease.handle)
        return address, lease

    def _download(self, owner: Any, low: int, high: int, target: int, stream: None) -> None:
        with self._calling("download"):
            self._transfers.download(owner.handle, low, high, target)

    def _joined(self, ranges: list[BufferRange]) -> Lease[Any]:
        offset, lease = self.allocate(sum([each.nbytes for each in ranges]), None)
        with self._calling("copy"):
            encoder = self._device.create_command_encoder()
            for owner, address, nbytes in ranges:
                encoder.copy_buffer_to_buffer(owner.handle, address, lease.handle, offset, nbytes)
                offset += nbytes
            self._device.queue.submit([encoder.finish()])
        return lease

    def _bind_group(self, layout: Any, bindings: list[BufferRange]) -> Any:
        """Reuse a recent group: making one takes a quarter of a call, and the pool repeats."""
        key = layout, *[(id(owner.handle), at, size) for owner, at, size in bindings]
        if (group := self._bind_groups.get(key)) is None:
            entries = [
                {"binding": i, "resource": {"buffer": owner.handle, "offset": at, "size": size}}
                for i, (owner, at, size) in enumerate(bindings)
            ]
            group = self._device.create_bind_group(layout=layout, entries=entries)
            if len(self._bind_groups) >= _MAX_BIND_GROUPS:
                self._bind_groups.clear()
            self._bind_groups[key] = group
        return group

    def _compile(self, source: str, interface: KernelInterface) -> tuple[Any, Any]:
        """Return a compute pipeline and the layout of its bindings."""
        device, entries = self._device, []
        for index, is_writable in enumerate(wgsl_bindings(interface).values()):
            kind = "storage" if is_writable else "read-only-storage"
            entries.append({"binding": index, "visibility": "COMPUTE", "buffer": {"type": kind}})
        layout = device.create_bind_group_layout(entries=entries)
        pipeline = device.create_compute_pipeline(
            layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": device.create_shader_module(code=source), "entry_point": ENTRY},
        )
        return pipeline, layout

    def _launch(self, launches: Sequence[Launch], records: Array, stream: None) -> None:
        with self._calling("run a kernel"):
            compiled = [self._compiled(launch.kernel) for launch in launches]
            _, lease = self.allocate(records.nbytes, None)
            self._device.queue.write_buffer(lease.handle, 0, records)
            encoder = self._device.create_command_encoder()
            compute = encoder.begin_compute_pass()
            for launch, (pipeline, layout) in zip(launches, compiled, strict=True):
                own_records = BufferRange(lease, launch.records.start, len(launch.records))
                bindings = [*filter(None, [own_records, *launch.buffers, launch.tables])]
                compute.set_pipeline(pipeline)
                compute.set_bind_group(0, self._bind_group(layout, bindings))
                compute.dispatch_workgroups(*launch.grid)
            compute.end()
            self._device.queue.submit([encoder.finish()])

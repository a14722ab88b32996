"""CUDA memory for engines, whose work runs on their own streams in order with the caller's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from samepix.core.views import View, dense_strides
from samepix.devices import get_device
from samepix.devices.cuda import CudaDevice
from samepix.devices.cuda.driver import call
from samepix.devices.cuda.streams import Stream
from samepix.models.memory import HostMemory

# ONNX Runtime makes some copies on the default stream, which waits only for blocking streams.
_BLOCKING = 0
_idle_streams: defaultdict[CudaDevice, list[int]] = defaultdict(list)


class CudaMemory(HostMemory):
    """CUDA memory. Nothing here waits for the GPU, unless the host runs too far ahead."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.ordinal = int(name.partition(":")[2] or 0)
        self._device = cast(CudaDevice, get_device(name))
        self.context = self._device.context
        self.idle_streams = _idle_streams[self._device]

    def stream(self, stream: object) -> Stream:
        return self._device.stream(stream)

    def upload(self, view: View, stream: Stream) -> View:
        if not view.nbytes:
            return self._empty(view.shape, view.dtype, stream)
        return self._device.upload([view], stream)[0]

    def concatenate(self, views: Sequence[View], stream: Stream) -> View:
        shape = (sum(view.shape[0] for view in views), *views[0].shape[1:])
        with self.reading(views, stream, stream.handle):
            return self.copied(views, shape, stream)

    @contextmanager
    def reading(
        self, views: Iterable[View], caller: Stream, handle: int, keep: object = None
    ) -> Iterator[Stream]:
        """Yield the stream ``handle``, ready to read the views. The caller's then waits for it.

        To the allocator and to other libraries, it is as if the caller's stream had read them. They
        and ``keep`` stay alive until the work is done.
        """
        device, context = self._device, self.context
        owners = dict.fromkeys(view.owner for view in views)
        with context:
            stream = Stream(handle)
            producers = device.acquire(owners, caller)
            if stream.id != caller.id:
                context.record(caller).precede(stream)
            try:
                yield stream
            finally:  # a run that fails may have queued work too
                done = context.record(stream)
                device.allocator.hold(done, (owners, keep), 0)
                for other in (caller, *producers):
                    done.precede(other)
            device.allocator.retire()

    def copied(self, views: Sequence[View], shape: tuple[int, ...], stream: Stream) -> View:
        """Copy contiguous arrays into one new buffer of samepix's. Call this inside `reading`.

        An engine's allocator would reuse its memory while a consumer's stream was still reading it.
        """
        target = self._empty(shape, views[0].dtype, stream)
        address = target.address
        for view in views:
            if view.nbytes:
                call("cuMemcpyDtoDAsync", address, view.address, view.nbytes, stream.handle)
            address += view.nbytes
        target.owner.handle.written = self.context.record(stream)
        return target

    def _empty(self, shape: tuple[int, ...], dtype: str, stream: Stream) -> View:
        view = View(0, shape, dense_strides(shape, dtype), dtype, self.name, None)
        address, owner = self._device.allocate(max(view.nbytes, 1), stream)
        return view._replace(address=address, owner=owner)


class OwnStream:
    """A stream for an engine that is tied to one. Streams are reused and never destroyed."""

    def __init__(self, memory: CudaMemory) -> None:
        self._idle: list[int] | None = None
        try:
            self.handle = memory.idle_streams.pop()
        except IndexError:
            with memory.context:
                self.handle = int(call("cuStreamCreate", _BLOCKING))
        self._idle = memory.idle_streams

    def __del__(self) -> None:
        if self._idle is not None:
            self._idle.append(self.handle)

"""A GPU's context, and the streams and events that order its work."""

from itertools import count
from typing import Any

from samepix.core.interop import LEGACY_STREAM
from samepix.devices.cuda.capture import CaptureDetector, refuse_capture
from samepix.devices.cuda.driver import api, call
from samepix.errors import DeviceError

_WITHOUT_TIMING = 2
_CONTEXT_EVENTS_SINCE = 12050
_LEGACY_ID = -1


def stream_handle(stream: Any) -> int:
    """Return the driver's handle for a torch, CuPy or cuda-core stream, or for an integer."""
    if stream is None:
        return LEGACY_STREAM
    if hasattr(stream, "__cuda_stream__"):
        described = stream.__cuda_stream__
        handle = (described() if callable(described) else described)[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool) or not isinstance(handle, int) or not 0 <= handle < 1 << 64:
        raise DeviceError(
            f"stream must be a torch, CuPy or cuda-core stream, or a handle, not {stream!r}"
        )
    return handle or LEGACY_STREAM


class Stream:
    """A stream for the duration of one call; after that its owner may destroy it.

    Only ``id`` may be kept. The driver reuses a handle even while the old stream's work is
    running, and handle 2 means a different stream on each thread.
    """

    __slots__ = ("handle", "id", "leases", "pinned_read")

    def __init__(self, handle: int) -> None:
        self.handle, self.id = handle, _LEGACY_ID
        if handle != LEGACY_STREAM:
            refuse_capture(handle)
            self.id = int(call("cuStreamGetId", handle))
        self.leases: list[Any] = []  # pooled memory that the call's work has yet to read
        self.pinned_read: Event | None = None  # marks when the caller's pinned memory has been read

    def is_idle(self) -> bool:
        return _is_done(*api().cuStreamQuery(self.handle))


def _is_done(status: Any) -> bool:
    if status and status.name != "CUDA_ERROR_NOT_READY":
        raise DeviceError(f"earlier work on the GPU failed with {status.name}")
    return not status


class Event:
    """A point in the GPU's work. Dropped events are reused, and never destroyed."""

    __slots__ = ("_spare", "handle", "stream_id")

    def __init__(self, handle: object, spare: list[object]) -> None:
        self.handle, self._spare = handle, spare
        self.stream_id: int | None = None

    def __del__(self) -> None:
        self._spare.append(self.handle)

    def precede(self, stream: Stream) -> None:
        """Make the later work of ``stream`` wait for this event."""
        if stream.id != self.stream_id:
            call("cuStreamWaitEvent", stream.handle, self.handle, 0)

    def done(self) -> bool:
        return _is_done(*api().cuEventQuery(self.handle))

    def wait(self) -> None:
        call("cuEventSynchronize", self.handle)


class _HostFence:
    """A fence for a driver without context-wide events. Only a wait on the host can pass it."""

    def __init__(self, context: "Context") -> None:
        self._context, self._created = context, context.tick()

    def precede(self, stream: Stream) -> None:
        if not self.done():
            self._context.synchronize()

    def done(self) -> bool:
        return self._context.synchronized_at > self._created

    def wait(self) -> None:
        self._context.synchronize()


Fence = Event | _HostFence  # a point in the work of all streams


class Context:
    """A GPU's primary context. ``with`` makes it current, which every other method requires."""

    def __init__(self, name: str, gpu: object) -> None:
        self.name = name
        self.capture = CaptureDetector(int(name.partition(":")[2] or 0))
        self.tick = count(1).__next__
        self.synchronized_at = 0  # all work that was queued before this tick is done
        self._has_context_events: bool = call("cuDriverGetVersion") >= _CONTEXT_EVENTS_SINCE
        self._handle = call("cuDevicePrimaryCtxRetain", gpu)
        self._spare_events: list[object] = []

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self._handle)

    def __exit__(self, *error: object) -> None:
        call("cuCtxPopCurrent")

    def checked_stream(self, handle: int) -> Stream:
        stream = Stream(handle)
        if int(call("cuStreamGetCtx", handle)) != int(self._handle):
            raise DeviceError(
                "the stream belongs to another GPU or context",
                hint=f"pass a stream of {self.name}",
            )
        return stream

    def record(self, stream: Stream) -> Event:
        """Return an event after the work that is now queued on one stream."""
        event = self._event()
        call("cuEventRecord", event.handle, stream.handle)
        event.stream_id = stream.id
        return event

    def fence(self) -> Fence | None:
        """Return a point after the work now queued on all streams, or None during a capture."""
        if self.capture.is_active():
            return None
        if not self._has_context_events:
            return _HostFence(self)
        event = self._event()
        call("cuCtxRecordEvent", self._handle, event.handle)
        return event

    def wait_for_all(self, stream: Stream) -> None:
        """Make ``stream`` wait for the work that is now queued on all streams."""
        if (fence := self.fence()) is None:
            raise DeviceError(
                "out= is a result that other streams may be reading, and samepix cannot wait for "
                "them while another thread is capturing a CUDA graph",
                hint="pass the other library's own array as out=",
            )
        fence.precede(stream)

    def synchronize(self) -> None:
        started = self.tick()
        call("cuCtxSynchronize")
        self.synchronized_at = max(self.synchronized_at, started)

    def _event(self) -> Event:
        try:
            handle = self._spare_events.pop()
        except IndexError:
            handle = call("cuEventCreate", _WITHOUT_TIMING)
        return Event(handle, self._spare_events)

"""Detects the capture of a CUDA graph, which any wait for the whole context would invalidate."""

import sys
import threading
from typing import Any

from samepix.core.interop import LEGACY_STREAM
from samepix.devices.cuda.driver import api, call
from samepix.errors import DeviceError

_TORCH_POOL_SIZE = 32  # torch hands out this many streams in rotation, and never destroys them


def refuse_capture(stream: int) -> None:
    # A graph would replay reads of pinned memory that has since been reused.
    if call("cuStreamIsCapturing", stream):
        raise DeviceError(
            "a pipeline cannot be captured in a CUDA graph",
            hint="run it before the graph, with the graph's input as out=",
        )


def ignore_other_captures() -> None:
    """Let this thread free memory and wait for events without invalidating another's capture."""
    relaxed = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    call("cuThreadExchangeStreamCaptureMode", relaxed)


class CaptureDetector:
    """Finds captures on blocking streams, and on those that torch uses unless given another.

    The driver reports only whether a given stream is capturing, so others go unnoticed.
    """

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._torch_streams: set[int] = set()

    def is_active(self) -> bool:
        """Return whether another thread is capturing. The GPU's context must be current."""
        is_main = threading.get_ident() == threading.main_thread().ident
        if is_main and threading.active_count() == 1:
            return False
        # For the legacy stream, the query fails harmlessly if any blocking stream is capturing.
        query = api().cuStreamIsCapturing
        return any(any(query(stream)) for stream in (LEGACY_STREAM, *self._streams_of_torch()))

    def _streams_of_torch(self) -> set[int]:
        cuda: Any = getattr(sys.modules.get("torch"), "cuda", None)
        # Another thread may still be importing torch.
        if not self._torch_streams and hasattr(cuda, "is_initialized") and cuda.is_initialized():
            streams = [cuda.Stream(self._ordinal) for _ in range(_TORCH_POOL_SIZE)]
            self._torch_streams = {stream.cuda_stream for stream in streams}
        return self._torch_streams

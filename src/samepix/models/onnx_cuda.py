"""The `onnxruntime` engine on CUDA memory, with I/O binding."""

import threading
from collections.abc import Mapping
from typing import Any

from samepix.core.dtypes import STORAGE
from samepix.core.views import View, dense_strides
from samepix.devices.cuda.streams import Stream
from samepix.errors import DeviceError
from samepix.models.cuda_memory import CudaMemory, OwnStream
from samepix.models.engine import ONNX_BFLOAT16, Settings
from samepix.models.failures import failed_run
from samepix.models.onnx_runtime import CPU, CUDA, TENSORRT, Session, providers_in, runtime

# ONNX Runtime's kernels load whole vectors, and assume an allocator's alignment.
_ALIGNMENT = 64
# The CUDA provider frees the pinned scratch memory of Concat, Split and others only at the end of
# a run that waits for the GPU. So one run in this many does.
_RUNS_PER_WAIT = 128
_SET_BY_MODEL = "device= and stream= set it"
_REPLAYS = "a graph would replay the first call's addresses"
_RESERVED = {
    "device_id": _SET_BY_MODEL,
    "user_compute_stream": _SET_BY_MODEL,
    "has_user_compute_stream": _SET_BY_MODEL,
    "enable_cuda_graph": _REPLAYS,
    "trt_cuda_graph_enable": _REPLAYS,
}


class CudaSession(Session):
    """A session is tied to one stream, so each call is synchronized with that stream."""

    def __init__(self, source: Any, settings: Settings) -> None:
        providers = providers_in(settings.options, CUDA)
        if next(iter(providers)) == CPU or providers.keys() - {CPU, CUDA, TENSORRT}:
            raise DeviceError(
                f"a cuda buffer goes to {CUDA} or {TENSORRT}",
                hint="put those first in providers, or use device='cpu'",
            )
        # Nodes that TensorRT cannot build must not fall back to the CPU.
        providers = {name: providers[name] for name in providers if name != CPU}
        providers.setdefault(CUDA, {})
        self._memory = CudaMemory(settings.device)
        self._stream = OwnStream(self._memory)
        for options in providers.values():
            for name in options.keys() & _RESERVED:
                raise DeviceError(
                    f"the provider's option {name!r} cannot be used: {_RESERVED[name]}",
                    hint="leave it out",
                )
            options["device_id"] = self._memory.ordinal
            options["user_compute_stream"] = self._stream.handle
        with self._memory.context:  # ONNX Runtime changes the thread's device and leaves it set
            super().__init__(source, settings, providers)
        self._without_waiting = runtime().RunOptions()
        self._without_waiting.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._runs_since_wait = 0
        self._lock = threading.Lock()

    def run(self, feeds: Mapping[str, View], stream: Stream) -> dict[str, View]:
        memory, results = self._memory, {}
        feeds = {name: self._aligned(view, stream) for name, view in feeds.items()}
        # A reused binding would overwrite its previous outputs.
        binding = self._session.io_binding()
        keep = self, binding  # a tuple releases its last item first
        with self._lock, memory.reading(feeds.values(), stream, self._stream.handle, keep) as own:
            try:
                self._bind(binding, feeds)
                self._queue(binding)
            except Exception as error:
                raise failed_run("ONNX Runtime", error) from error
            for name, value in zip(self._names, binding.get_outputs(), strict=True):
                shape, dtype = tuple(value.shape()), self._dtypes[name]
                if value.device_name() != "cuda" and 0 not in shape:
                    raise DeviceError(f"ONNX Runtime did not put the output {name!r} on the GPU")
                address = 0 if 0 in shape else value.data_ptr()
                view = View(address, shape, dense_strides(shape, dtype), dtype, memory.name, None)
                results[name] = memory.copied([view], shape, own)
        return results

    def _queue(self, binding: Any) -> None:
        self._runs_since_wait += 1
        if self._runs_since_wait < _RUNS_PER_WAIT:
            self._session.run_with_iobinding(binding, self._without_waiting)
        else:
            self._session.run_with_iobinding(binding, None)
            self._runs_since_wait = 0

    def _aligned(self, view: View, stream: Stream) -> View:
        if view.address and not view.address % _ALIGNMENT:
            return view
        return self._memory.concatenate([view.batched()], stream).row(0)

    def _bind(self, binding: Any, feeds: Mapping[str, View]) -> None:
        ordinal = self._memory.ordinal
        for name, view in feeds.items():
            element = ONNX_BFLOAT16 if view.dtype == "bfloat16" else STORAGE[view.dtype].type
            binding.bind_input(name, "cuda", ordinal, element, list(view.shape), view.address)
        for name in self._names:
            binding.bind_output(name, "cuda", ordinal)


load = CudaSession

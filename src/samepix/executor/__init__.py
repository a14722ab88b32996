"""Runs ONNX graphs entirely on a GPU."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from samepix.core.dtypes import ITEMSIZE
from samepix.core.views import View, dense_strides, on_host
from samepix.devices.gpu import GpuDevice
from samepix.devices.gpu.launch import BufferRange
from samepix.errors import DeviceError
from samepix.executor import sharing
from samepix.executor.fusion import LaunchRecorder
from samepix.executor.graph import Network
from samepix.executor.guards import GUARD_FLAGS, words_of
from samepix.executor.launching import BoundPlan, Locations, upload_constants, view_at
from samepix.executor.operators.layout import concatenated
from samepix.executor.planning import InputSpecs, finish_plan, input_tensors, plan_run
from samepix.executor.tensors import Storage
from samepix.runtime.sized_cache import SizedCache

_PLAN_BYTES = 128 << 20
_STEP_BYTES = 4096  # about the size of one step's Python objects


class Executor:
    """A graph on a GPU. It keeps the weights there, and caches the plans for recent shapes."""

    def __init__(self, graph: Network, device: GpuDevice, half: bool) -> None:
        self._graph, self._device, self._half = graph, device, half
        self._plans: SizedCache[BoundPlan] = SizedCache(_PLAN_BYTES)
        self._weight_ids = {id(array) for array in graph.constants.values()}
        self._weights: dict[tuple[int, str], BufferRange] = {}
        self._upload_lock = threading.Lock()

    def run(self, feeds: Mapping[str, View], stream: Any) -> dict[str, View]:
        """Queue a run on dense arrays, which are read in place."""
        # The host checks the int64 values that it uploads, but not those of other libraries.
        if self._device.traits.dlpack_type is not None:
            feeds = {**feeds, **_int64_as_words(feeds)}
        bound = self._bound_plan(feeds, stream)
        outputs = bound.run(feeds, stream)
        if bound.plan.guard_messages:
            flags = on_host(outputs.pop(GUARD_FLAGS), stream).as_array()
            if flags.max() > 0:
                outputs.clear()
                message = bound.plan.guard_messages[int((flags > 0).argmax())]
                raise DeviceError(message, hint="try engine='onnxruntime'")
        return outputs

    def run_each(self, feeds: Sequence[Mapping[str, View]], stream: Any) -> list[dict[str, View]]:
        """Queue runs of any shapes. Those whose inputs share an allocation share launches."""
        runs = [sharing.SharedRun(self._bound_plan(each, stream), each) for each in feeds]
        results = []
        for group in sharing.groups(runs, self._device):
            # Even one run uses the sharing kernels where it can, so that none is compiled twice.
            if sharing.can_share(group, self._device) and not _int64_as_words(group[0].feeds):
                results += sharing.run_together(group, self._device, stream)
            else:
                results += [self.run(run.feeds, stream) for run in group]
        return results

    def infer_outputs(self, feeds: Mapping[str, View]) -> dict[str, View]:
        """Return the outputs' shapes and types, as views without memory."""
        outputs = plan_run(self._graph, _specs(feeds), self._half).outputs
        outputs.pop(GUARD_FLAGS, None)
        no_memory = BufferRange(None, 0, 0)
        return {name: view_at(no_memory, tensor, self._device) for name, tensor in outputs.items()}

    def _bound_plan(self, feeds: Mapping[str, View], stream: Any) -> BoundPlan:
        """Return the plan for these inputs, with its constants on the GPU."""
        specs = _specs(feeds)
        key = tuple(specs.items())
        bound = self._plans.get(key)
        if bound is None:
            plan = plan_run(self._graph, specs, self._half)
            bound = BoundPlan(plan, self._device)
            constants = sum(each.nbytes for each in plan.constants if not self._is_weight(each))
            nbytes = constants + bound.records.nbytes + _STEP_BYTES * (len(plan.steps) + 1)
            self._plans.put(key, bound, nbytes)
        with self._upload_lock:
            if bound.constants is None:
                bound.constants = self._upload(bound.plan.constants, stream)
        return bound

    def _is_weight(self, storage: Storage) -> bool:
        """Return False for a constant computed from shapes, which is freed with its plan."""
        return id(storage.constant) in self._weight_ids

    def _upload(self, constants: Sequence[Storage], stream: Any) -> Locations:
        keys = {s: (id(s.constant), s.dtype) for s in constants if self._is_weight(s)}
        missing = [storage for storage, key in keys.items() if key not in self._weights]
        try:
            for storage, memory in upload_constants(missing, self._device, stream).items():
                self._weights[keys[storage]] = memory
            others = upload_constants([s for s in constants if s not in keys], self._device, stream)
        except DeviceError as error:
            reason = f"the model's weights do not fit: {error.reason}"
            raise error._replace(reason=reason) from error
        return others | {storage: self._weights[key] for storage, key in keys.items()}


def _int64_as_words(feeds: Mapping[str, View]) -> dict[str, View]:
    return {
        words_of(name): view._replace(shape=(view.nbytes // 8, 2), strides=(8, 4), dtype="int32")
        for name, view in feeds.items()
        if view.dtype == "int64"
    }


def _specs(feeds: Mapping[str, View]) -> InputSpecs:
    return {name: (view.shape, view.dtype) for name, view in feeds.items()}


def joined(views: Sequence[View], device: GpuDevice, stream: Any) -> View:
    """Concatenate dense arrays of any type along their first axis."""
    dtype = views[0].dtype
    unit = "uint8" if ITEMSIZE[dtype] < 4 else "int32"
    feeds = {str(index): view for index, view in enumerate(views)}
    parts = input_tensors({n: ((v.nbytes // ITEMSIZE[unit],), unit) for n, v in feeds.items()})
    rec = LaunchRecorder(half=False)
    plan = finish_plan(rec, parts, {"joined": concatenated(rec, list(parts.values()), 0)})
    shape = (sum(view.shape[0] for view in views), *views[0].shape[1:])
    result = BoundPlan(plan, device).run(feeds, stream)["joined"]
    return result._replace(shape=shape, strides=dense_strides(shape, dtype), dtype=dtype)

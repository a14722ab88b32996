"""Runs ONNX graphs wholly on a GPU."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from samepix.core.dtypes import ITEMSIZE
from samepix.core.views import View, dense_strides, on_host
from samepix.devices.gpu import GpuDevice
from samepix.devices.gpu.dispatch import BufferRange
from samepix.errors import DeviceError
from samepix.executor import sharing
from samepix.executor.fusion import LaunchRecorder
from samepix.executor.graph import Network
from samepix.executor.guards import ALARMS, words_of
from samepix.executor.launching import BoundPlan, Homes, uploaded, viewed
from samepix.executor.operators.layout import concatenated
from samepix.executor.planning import Kinds, finished, input_tensors, plan_run
from samepix.executor.tensors import Storage
from samepix.runtime.sized_cache import SizedCache

_PLAN_BYTES = 128 << 20
_STEP_BYTES = 4096  # about what a step's Python objects take


class Executor:
    """A graph on a device. It keeps its weights there, and the plans for recent shapes."""

    def __init__(self, graph: Network, device: GpuDevice, half: bool) -> None:
        self._graph, self._device, self._half = graph, device, half
        self._programs: SizedCache[BoundPlan] = SizedCache(_PLAN_BYTES)
        self._weight_ids = {id(array) for array in graph.constants.values()}
        self._weights: dict[tuple[int, str], BufferRange] = {}
        self._uploading = threading.Lock()

    def run(self, feeds: Mapping[str, View], stream: Any) -> dict[str, View]:
        """Queue a run on dense arrays, which are read in place."""
        if self._device.window_bytes is None:  # only CUDA is given arrays that nobody has checked
            feeds = {**feeds, **_as_words(feeds)}
        program = self._ready(feeds, stream)
        outputs = program.run(feeds, stream)
        if program.plan.suspects:
            alarms = on_host(outputs.pop(ALARMS), stream).as_array()
            if alarms.max() > 0:
                outputs.clear()
                fault = program.plan.suspects[int((alarms > 0).argmax())]
                raise DeviceError(fault, hint="try engine='onnxruntime'")
        return outputs

    def run_each(self, feeds: Sequence[Mapping[str, View]], stream: Any) -> list[dict[str, View]]:
        """Queue runs of any shapes. Those whose inputs share an allocation share launches."""
        runs = [sharing.SharedRun(self._ready(each, stream), each) for each in feeds]
        results = []
        for group in sharing.groups(runs, self._device):
            # Even one run uses the sharing kernels where it can, so that none is compiled twice.
            if sharing.can_share(group, self._device) and not _as_words(group[0].feeds):
                results += sharing.run_together(group, self._device, stream)
            else:
                results += [self.run(run.feeds, stream) for run in group]
        return results

    def _ready(self, feeds: Mapping[str, View], stream: Any) -> BoundPlan:
        program = self._program(feeds)
        with self._uploading:
            if program.constants is None:
                program.constants = self._placed(program.plan.constants, stream)
        return program

    def foresee(self, feeds: Mapping[str, View]) -> dict[str, View]:
        """The outputs' shapes and types, as views of no memory."""
        outputs = plan_run(self._graph, _kinds(feeds), self._half).outputs
        outputs.pop(ALARMS, None)
        nowhere = BufferRange(None, 0, 0)
        return {name: viewed(tensor, nowhere, self._device) for name, tensor in outputs.items()}

    def _program(self, feeds: Mapping[str, View]) -> BoundPlan:
        kinds = _kinds(feeds)
        key = tuple(kinds.items())
        program = self._programs.get(key)
        if program is None:
            plan = plan_run(self._graph, kinds, self._half)
            program = BoundPlan(plan, self._device)
            own = sum(each.nbytes for each in plan.constants if not self._is_weight(each))
            cost = own + program.records.nbytes + _STEP_BYTES * (len(plan.steps) + 1)
            self._programs.put(key, program, cost)
        return program

    def _is_weight(self, storage: Storage) -> bool:
        """Other constants were computed from shapes, and go when their plan does."""
        return id(storage.constant) in self._weight_ids

    def _placed(self, constants: Sequence[Storage], stream: Any) -> Homes:
        keys = {s: (id(s.constant), s.dtype) for s in constants if self._is_weight(s)}
        missing = [storage for storage, key in keys.items() if key not in self._weights]
        try:
            for storage, home in uploaded(missing, self._device, stream).items():
                self._weights[keys[storage]] = home
            homes = uploaded([s for s in constants if s not in keys], self._device, stream)
        except DeviceError as error:
            raise error._replace(
                reason=f"the model's weights do not fit: {error.reason}"
            ) from error
        return homes | {storage: self._weights[key] for storage, key in keys.items()}


def _as_words(feeds: Mapping[str, View]) -> dict[str, View]:
    return {
        words_of(name): view._replace(shape=(view.nbytes // 8, 2), strides=(8, 4), dtype="int32")
        for name, view in feeds.items()
        if view.dtype == "int64"
    }


def _kinds(feeds: Mapping[str, View]) -> Kinds:
    return {name: (view.shape, view.dtype) for name, view in feeds.items()}


def joined(views: Sequence[View], device: GpuDevice, stream: Any) -> View:
    """A copy of dense arrays of any type, one after another along their first axis."""
    dtype = views[0].dtype
    unit = "uint8" if ITEMSIZE[dtype] < 4 else "int32"
    feeds = {str(index): view for index, view in enumerate(views)}
    parts = input_tensors({n: ((v.nbytes // ITEMSIZE[unit],), unit) for n, v in feeds.items()})
    trace = LaunchRecorder(half=False)
    plan = finished(trace, parts, {"joined": concatenated(trace, list(parts.values()), 0)})
    shape = (sum(view.shape[0] for view in views), *views[0].shape[1:])
    result = BoundPlan(plan, device).run(feeds, stream)["joined"]
    return result._replace(shape=shape, strides=dense_strides(shape, dtype), dtype=dtype)

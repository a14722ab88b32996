"""The implementation of `Model`, whose members the rest of samepix may use."""

import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from samepix.core.device_traits import traits_of
from samepix.core.dtypes import Array
from samepix.core.views import HOST
from samepix.devices import canonical_name
from samepix.errors import DeviceError, InputError, PipelineError, brief, one_of
from samepix.models import compatibility
from samepix.models.batching import CallInputs, Rows, Runner
from samepix.models.engine import PRECISIONS, Settings, default_device, load_engine
from samepix.models.failures import failed_run
from samepix.models.inputs import InputAdapter, try_pipeline
from samepix.models.memory import HostMemory
from samepix.pipeline import Pipeline
from samepix.runtime.fork_safety import in_each_child, never_free, no_fork
from samepix.tensor import Batch, Part, explicit_source_index

Preprocess = Pipeline | Mapping[str, Pipeline] | None


class Outputs(Mapping[str, Batch]):
    """A model's outputs by name. ``inputs`` has each pipeline's result, for ``to_source``."""

    def __init__(self, outputs: dict[str, Batch], inputs: dict[str, Batch]) -> None:
        self._outputs = outputs
        self.inputs = inputs

    def __getitem__(self, name: str) -> Batch:
        return self._outputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        from samepix import pickles

        return pickles.of_outputs(self)

    def __repr__(self) -> str:
        return f"Outputs({self._outputs})"


class LoadedModel:
    """An engine and its pipelines. The arguments are those of `Model`."""

    def __init__(
        self,
        source: Any,
        preprocess: Preprocess = None,
        device: str | None = None,
        engine: str | None = None,
        precision: str = "float32",
        outputs: Sequence[str] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.device = canonical_name(default_device(source) if device is None else device)
        if precision not in PRECISIONS:
            raise DeviceError(f"precision must be {one_of(PRECISIONS)}, not {brief(precision)}")
        if not isinstance(options, Mapping | None):
            raise InputError(f"options must be a dict, not a {type(options).__name__}")
        device = self.device if traits_of(self.device).is_gpu else HOST
        self.settings = Settings(device, precision, _output_names(outputs), dict(options or {}))
        self.source, self.engine_name = source, engine
        self._load(preprocess)
        if isinstance(source, str | os.PathLike):
            self.source = os.fspath(Path(os.fsdecode(source)).absolute())

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that load `source` again."""
        own = {"preprocess": self.pipelines or None, "engine": self.engine_name}
        return own | self.settings._asdict() | {"device": self.device}

    def on(self, device: str) -> "LoadedModel":
        if device == self.device:
            return self
        arguments: dict[str, Any] = self.arguments | {"device": device}
        return LoadedModel(self.source, **arguments)

    def _load(self, preprocess: Preprocess) -> None:
        engine = load_engine(self.engine_name, self.source, self.settings)
        if not engine.inputs:
            raise InputError("the model has no inputs")
        self.engine, self.memory = engine, memory_of(self.settings.device)
        self.ports = {port.name: port for port in engine.inputs}
        self._adapters = {port.name: InputAdapter(port, self.memory) for port in engine.inputs}
        _models.add(self)
        self.set_pipelines(preprocess)
        self.inherited = False

    def _load_in_child(self) -> None:
        """Load the source again: the inherited engine's threads are gone, and may hold locks."""
        if self.settings.device != HOST:
            raise DeviceError(
                f"a Model on {self.device} cannot be used in a process forked after it was loaded",
                hint="start workers with 'spawn', or use device='cpu' in them",
            )
        with no_fork:
            if self.inherited:
                self.engine.after_fork()
                self._load(self.pipelines)

    def set_pipelines(self, preprocess: Preprocess) -> None:
        """Set the pipelines, rejecting one that cannot match its input."""
        self.required = [name for name, port in self.ports.items() if not port.optional]
        self.pipelines = {} if preprocess is None else self.by_input(preprocess, "preprocess")
        # A torch module's inputs may all be optional, and then the first is used.
        self.required = list(dict.fromkeys([*self.required, *self.pipelines]))
        self.required = self.required or [next(iter(self.ports))]
        for name, pipe in self.pipelines.items():
            if not isinstance(pipe, Pipeline):
                raise PipelineError(
                    "preprocess takes a Pipeline, such as samepix.load('imagenet'), "
                    f"not {brief(pipe)}"
                )
            compatibility.check_pipeline(self.ports[name], pipe)
        self.runner = Runner(self.engine, self.memory, self.pipelines)
        if self.engine.outputs is None and len(self.required) == 1:
            for name, pipe in self.pipelines.items():
                try_pipeline(self.engine, self.runner, self.memory, name, pipe)

    def __call__(self, images: Any, regions: Any = None, stream: Any = None) -> Outputs:
        if self.inherited:
            self._load_in_child()
        try:
            return self._run(images, regions, self.memory.stream(stream))
        except MemoryError as error:
            raise failed_run("samepix", error) from error

    def _run(self, images: Any, regions: Any, stream: Any) -> Outputs:
        given = self.by_input(images, "images")
        boxes = {} if regions is None else self.by_input(regions, "regions")
        for name in self.required:
            if name not in given:
                raise InputError(
                    f"images lacks the model's input {name!r}, which is {self.ports[name]}"
                )
        for name in boxes:
            if name not in given:
                raise InputError(f"regions names the input {name!r}, but images does not")
        batches: dict[str, Batch] = {}
        rows: dict[str, Rows] = {}
        whole, origins = {}, None
        for name, value in given.items():
            adapter, pipe = self._adapters[name], self.pipelines.get(name)
            if pipe is not None:
                batch = pipe(value, device=self.device, regions=boxes.get(name), stream=stream)
                batches[name], rows[name] = batch, adapter.from_pipeline(batch)
                origins = explicit_source_index(batch) if origins is None else origins
            elif boxes.get(name) is not None:
                raise InputError(
                    f"regions need a pipeline, and the input {name!r} has none",
                    hint="give it one with preprocess=, even an empty Pipeline()",
                )
            else:
                fed, has_rows = adapter.unchanged(value, self.runner, stream)
                if has_rows or isinstance(fed, list):
                    rows[name] = fed
                else:
                    whole[name] = fed
        results = self.runner.run(CallInputs(rows, whole, stream))
        return Outputs({name: self._batch(results[name], origins) for name in results}, batches)

    def _batch(self, rows: Rows, source_index: Array | None) -> Batch:
        if isinstance(rows, list):
            return Batch([Part(view, None) for view in rows], None, self.memory.name, source_index)
        return Batch([Part(rows, None)], rows, self.memory.name, source_index)

    def by_input(self, value: Any, argument: str) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            if len(self.required) > 1:
                raise InputError(
                    f"the model has the inputs {self.required}, so {argument} must be a dict by "
                    "input name"
                )
            return {(self.required or list(self.ports))[0]: value}
        for name in value:
            if name not in self.ports:
                raise InputError(
                    f"{argument} names {brief(name)}, but the model's input is {one_of(self.ports)}"
                )
        return dict(value)


_models: weakref.WeakSet[LoadedModel] = weakref.WeakSet()


def _mark_inherited() -> None:
    for model in _models:
        model.inherited = True
        never_free(model.engine)


in_each_child(_mark_inherited)


def memory_of(device: str) -> HostMemory:
    if device == HOST:
        return HostMemory()
    if traits_of(device).is_cuda:
        from samepix.models.cuda_memory import CudaMemory

        return CudaMemory(device)
    from samepix.models.native import WgpuMemory

    return WgpuMemory(device)


def _output_names(outputs: Any) -> list[str] | None:
    if outputs is None:
        return None
    names = [outputs] if isinstance(outputs, str) else outputs
    if not (isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names)):
        raise InputError(f"outputs must be a list of one or more names, not {brief(outputs)}")
    return list(dict.fromkeys(names))

"""`Model`: a network behind its preprocessing."""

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
from samepix.models import fit
from samepix.models.batching import Feed, Rows, Runner
from samepix.models.engine import PRECISIONS, Settings, check_picklable, default_device, load_engine
from samepix.models.failures import failed_run
from samepix.models.feeding import Feeder, try_pipeline
from samepix.models.places import place_named
from samepix.pipeline import Pipeline
from samepix.runtime.fork_safety import in_each_child, never_free, no_fork
from samepix.tensor import Batch, Part, explicit_source_index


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


class Model:
    """Runs a model on its pipeline's result, which the engine reads in place.

    It takes any number of images, whatever batch size the model fixes. The model runs once for
    each image if their results differ in size, or if one of its outputs has no batch axis; such an
    output is given whole as that image's row. Where the declared shapes leave this open, blank
    rows are run to find out, but never more of them at once than the call has.

    Threads may share a model. An unpickled one loads its source again, and so does one on the CPU
    when a forked child first calls it.

    Args:
        source: An ONNX file or ``onnx.ModelProto``, an OpenVINO ``.xml`` file or
            ``openvino.Model``, or a torch module.
        preprocess: A pipeline, or with several inputs a dict of them by input name. An input
            without one takes an array, or a list with one for each row, and passes it unchanged.
        device: Where the pipeline and the model run: ``cpu``, a GPU, or ``reference`` to
            preprocess there. By default ``cpu``, or where a torch module's weights are.
        engine: ``onnxruntime``, ``openvino``, ``torch`` or ``samepix``; by default the first that
            takes the source on that device. Telemetry is turned off.
        precision: ``float32`` computes nothing in less than the model declares. ``float16`` and
            ``bfloat16`` let the engine do so; inputs and outputs keep their types.
        outputs: The names of the values to return, inner ones too; by default, the model's own.
        options: For the engine. ONNX Runtime takes ``providers`` and session options, OpenVINO
            ``device`` and properties, and torch keyword arguments of ``forward``.
    """

    def __init__(
        self,
        source: Any,
        *,
        preprocess: Pipeline | Mapping[str, Pipeline] | None = None,
        device: str | None = None,
        engine: str | None = None,
        precision: str = "float32",
        outputs: Sequence[str] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._device = canonical_name(default_device(source) if device is None else device)
        if precision not in PRECISIONS:
            raise DeviceError(f"precision must be {one_of(PRECISIONS)}, not {brief(precision)}")
        if not isinstance(options, Mapping | None):
            raise InputError(f"options must be a dict, not a {type(options).__name__}")
        place = self._device if traits_of(self._device).is_gpu else HOST
        self._settings = Settings(place, precision, _output_names(outputs), dict(options or {}))
        self._source, self._engine_name = source, engine
        self._load(preprocess)
        if isinstance(source, str | os.PathLike):
            self._source = os.fspath(Path(os.fsdecode(source)).absolute())

    def _load(self, preprocess: Pipeline | Mapping[str, Pipeline] | None) -> None:
        loaded = load_engine(self._engine_name, self._source, self._settings)
        if not loaded.inputs:
            raise InputError("the model has no inputs")
        self._place = place_named(self._settings.place)
        self._ports = {port.name: port for port in loaded.inputs}
        self._engine = loaded
        self._feeders = {name: Feeder(port, self._place) for name, port in self._ports.items()}
        _models.add(self)
        self._put_behind(preprocess)
        self._inherited = False

    def _load_in_child(self) -> None:
        """The inherited engine's threads are gone, and may have taken its locks with them."""
        if self._settings.place != HOST:
            raise DeviceError(
                f"a Model on {self._device} cannot be used in a process forked after it was loaded",
                hint="start workers with 'spawn', or use device='cpu' in them",
            )
        with no_fork:
            if self._inherited:
                self._engine.left_behind()
                self._load(self._pipelines)

    def __reduce__(self) -> tuple[Any, ...]:
        from samepix import pickles

        check_picklable(self._source)
        return pickles.of_model(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from samepix.pickles import format_1

        Model.__init__(self, **format_1.model_arguments(state))

    def _put_behind(self, preprocess: Pipeline | Mapping[str, Pipeline] | None) -> None:
        """Set the pipelines, refusing one that cannot fit its input."""
        self._required = [name for name, port in self._ports.items() if not port.optional]
        self._pipelines = {} if preprocess is None else self._by_input(preprocess, "preprocess")
        # A torch module's inputs may all be optional, and then the first is the one.
        self._required = list(dict.fromkeys([*self._required, *self._pipelines]))
        self._required = self._required or [next(iter(self._ports))]
        for name, pipe in self._pipelines.items():
            if not isinstance(pipe, Pipeline):
                raise PipelineError(
                    "preprocess takes a Pipeline, such as samepix.load('imagenet'), "
                    f"not {brief(pipe)}"
                )
            fit.check_pipeline(self._ports[name], pipe)
        self._runner = Runner(self._engine, self._place, self._pipelines)
        if self._engine.outputs is None and len(self._required) == 1:
            for name, pipe in self._pipelines.items():
                try_pipeline(self._engine, self._runner, self._place, name, pipe)

    def __call__(self, images: Any, regions: Any = None, stream: Any = None) -> Outputs:
        """Run the pipeline and the model.

        Args:
            images: What a pipeline takes, or with several inputs a dict of that by input name.
            regions: Boxes, quads or matrices, as a pipeline takes them. Each becomes a row. With
                several inputs, a dict of them by input name.
            stream: The CUDA stream whose work this follows, and whose later work follows this.
        """
        if self._inherited:
            self._load_in_child()
        try:
            return self._run(images, regions, self._place.stream(stream))
        except MemoryError as error:
            raise failed_run("samepix", error) from error

    def _run(self, images: Any, regions: Any, queue: Any) -> Outputs:
        given = self._by_input(images, "images")
        cuts = {} if regions is None else self._by_input(regions, "regions")
        for name in self._required:
            if name not in given:
                raise InputError(
                    f"images lacks the model's input {name!r}, which is {self._ports[name]}"
                )
        for name in cuts:
            if name not in given:
                raise InputError(f"regions names the input {name!r}, but images does not")
        batches: dict[str, Batch] = {}
        rows: dict[str, Rows] = {}
        whole, origins = {}, None
        for name, value in given.items():
            feeder, pipe, boxes = self._feeders[name], self._pipelines.get(name), cuts.get(name)
            if pipe is not None:
                batch = pipe(value, device=self._device, regions=boxes, stream=queue)
                batches[name], rows[name] = batch, feeder.from_pipeline(batch)
                origins = explicit_source_index(batch) if origins is None else origins
            elif boxes is not None:
                raise InputError(
                    f"regions are cut by a pipeline, and the input {name!r} has none",
                    hint="give it one with preprocess=, if only Pipeline()",
                )
            else:
                fed, has_rows = feeder.unchanged(value, self._runner, queue)
                if has_rows or isinstance(fed, list):
                    rows[name] = fed
                else:
                    whole[name] = fed
        results = self._runner.run(Feed(rows, whole, queue))
        return Outputs({name: self._batch(results[name], origins) for name in results}, batches)

    def _batch(self, rows: Rows, source_index: Array | None) -> Batch:
        if isinstance(rows, list):
            return Batch([Part(view, None) for view in rows], None, self._place.name, source_index)
        return Batch([Part(rows, None)], rows, self._place.name, source_index)

    def _by_input(self, value: Any, argument: str) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            if len(self._required) > 1:
                raise InputError(
                    f"the model has the inputs {self._required}, so {argument} must be a dict by "
                    "input name"
                )
            return {(self._required or list(self._ports))[0]: value}
        for name in value:
            if name not in self._ports:
                raise InputError(
                    f"{argument} names {brief(name)}, but the model's input is "
                    f"{one_of(self._ports)}"
                )
        return dict(value)


_models: weakref.WeakSet[Model] = weakref.WeakSet()


def _mark_inherited() -> None:
    for model in _models:
        model._inherited = True
        never_free(model._engine)


in_each_child(_mark_inherited)


def _output_names(outputs: Any) -> list[str] | None:
    if outputs is None:
        return None
    names = [outputs] if isinstance(outputs, str) else outputs
    if not (isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names)):
        raise InputError(f"outputs must be a list of one name or more, not {brief(outputs)}")
    return list(dict.fromkeys(names))

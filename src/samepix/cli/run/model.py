"""Loads and checks the model of ``samepix run --model``."""

import sys

from samepix.cli.run.destination import Destination
from samepix.cli.terminal import UsageError
from samepix.core.spec import ImageSpec
from samepix.errors import PipelineError
from samepix.models.compatibility import check_result
from samepix.models.loaded import LoadedModel
from samepix.pipeline import Pipeline

_LIBRARIES = {"onnx_runtime": "onnxruntime", "onnx_cuda": "onnxruntime", "open_vino": "openvino"}


class ModelRunner:
    def __init__(self, path: str, pipe: Pipeline, device: str, destination: Destination) -> None:
        self.path = path
        self.loaded = LoadedModel(path, device=device)
        self._port, *others = self.loaded.ports.values()
        if others:
            raise UsageError(
                f"{path} has the inputs {list(self.loaded.ports)}, but --model feeds one",
                hint="use samepix.Model from Python",
            )
        names = [port.name for port in self.loaded.engine.outputs or ()]
        if len(names) > 1 and destination.format == "npy":
            raise UsageError(
                f"{path} has the outputs {names}, so one .npy cannot hold them",
                hint="write npz or safetensors",
            )
        self.loaded.set_pipelines(pipe)

    @property
    def engine(self) -> list[str]:
        """The name of the engine's module, and the version of the library behind it."""
        engine = type(self.loaded.engine).__module__.rpartition(".")[2]
        return [engine, sys.modules[_LIBRARIES.get(engine, "samepix")].__version__]

    def check(self, origin: str, result: ImageSpec) -> None:
        try:
            check_result(self._port, result)
        except PipelineError as error:
            raise UsageError(f"{origin}: {error}") from error

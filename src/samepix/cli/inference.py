"""The model of ``samepix run --model``."""

import sys
from collections.abc import Sequence

from samepix.cli.target import Destination
from samepix.cli.terminal import WrongCall
from samepix.core.spec import ImageSpec
from samepix.errors import PipelineError
from samepix.image import Image
from samepix.models import Model, Outputs
from samepix.models.fit import check_result
from samepix.pipeline import Pipeline

_LIBRARIES = {"onnx_runtime": "onnxruntime", "onnx_cuda": "onnxruntime", "open_vino": "openvino"}


class Inference:
    def __init__(self, path: str, pipe: Pipeline, device: str, target: Destination) -> None:
        self.path = path
        self._model = Model(path, device=device)
        self._port, *others = self._model._ports.values()
        if others:
            raise WrongCall(
                f"{path} has the inputs {list(self._model._ports)}, and --model feeds one",
                hint="use samepix.Model from Python",
            )
        names = [port.name for port in self._model._engine.outputs or ()]
        if len(names) > 1 and target.format == "npy":
            raise WrongCall(
                f"{path} has the outputs {names}, so one .npy cannot hold them",
                hint="write npz or safetensors",
            )
        self.follow(pipe)

    @property
    def engine(self) -> list[str]:
        """The name of the engine's module, and the version of the library behind it."""
        engine = type(self._model._engine).__module__.rpartition(".")[2]
        return [engine, sys.modules[_LIBRARIES.get(engine, "samepix")].__version__]

    def follow(self, pipe: Pipeline) -> None:
        self._model._put_behind(pipe)

    def check(self, origin: str, result: ImageSpec) -> None:
        try:
            check_result(self._port, result)
        except PipelineError as error:
            raise WrongCall(f"{origin}: {error}") from error

    def run(self, images: Sequence[Image]) -> Outputs:
        return self._model(images)

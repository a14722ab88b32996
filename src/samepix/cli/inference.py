"""The model of ``samepix run --model``."""

import os
from collections.abc import Sequence

from samepix.cli.target import Target
from samepix.cli.terminal import WrongCall
from samepix.errors import PipelineError
from samepix.form import Form
from samepix.image import Image
from samepix.models import Model, Outputs
from samepix.models.fit import check_result
from samepix.pipeline import Pipeline


class Inference:
    def __init__(self, path: str, pipe: Pipeline, device: str, target: Target) -> None:
        self._path = path
        self._model = Model(path, device=device)
        self._port, *others = self._model._ports.values()
        if others:
            raise WrongCall(
                f"{path} has the inputs {list(self._model._ports)}, and --model feeds one; use "
                "samepix.Model from Python"
            )
        names = [port.name for port in self._model._engine.outputs or ()]
        if len(names) > 1 and target.format == "npy":
            raise WrongCall(
                f"{path} has the outputs {names}, so one .npy cannot hold them; write npz or "
                "safetensors"
            )
        self.follow(pipe)

    @property
    def version(self) -> list[tuple[int, int]]:
        """The size and date of the model's file, and of its weights under their usual names."""
        stem = os.path.splitext(self._path)[0]
        paths = [self._path, f"{self._path}.data", f"{self._path}_data", f"{stem}.bin"]
        found = [os.stat(path) for path in paths if os.path.exists(path)]
        return [(status.st_size, status.st_mtime_ns) for status in found]

    def follow(self, pipe: Pipeline) -> None:
        self._model._put_behind(pipe)

    def check(self, origin: str, result: Form) -> None:
        try:
            check_result(self._port, result)
        except PipelineError as error:
            raise WrongCall(f"{origin}: {error}") from error

    def run(self, images: Sequence[Image]) -> Outputs:
        return self._model(images)

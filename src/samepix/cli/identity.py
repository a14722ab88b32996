"""All but the inputs that a job's rows depend on, and whether a stored job is the same one."""

import hashlib
import importlib.metadata
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import PIL

import samepix
from samepix.cli.sources import model_files
from samepix.cli.target import Destination
from samepix.core.limits import LIMITS
from samepix.errors import PipelineError
from samepix.ops import Normalize, ReadAs
from samepix.pipeline import Pipeline, read_options_of, with_ops
from samepix.pipeline.saved import from_document, to_document

if TYPE_CHECKING:
    from samepix.cli.inference import Inference

_PIPELINE, _MODEL, _LIMITS = "the pipeline", "the model", "a --limit"
_DECODERS = ("av", "pillow-heif", "pillow-jxl-plugin")
_COPY_SECONDS = 2  # by which the files of a job that was copied as a whole may be apart


class Identity:
    """``facts`` go into the checkpoint, under the names that messages use."""

    def __init__(
        self, pipe: Pipeline, device: str, target: Destination, model: "Inference | None"
    ) -> None:
        self._pipe = pipe
        self._files = model_files(Path(model.path)) if model and target.path else []
        facts = {
            "the version of samepix": samepix.__version__,
            "the version of Pillow": PIL.__version__,
            **{f"the version of {name}": _installed(name) for name in _DECODERS},
            _PIPELINE: to_document(pipe),
            _MODEL: model and {"sha256": [_digest(file) for file in self._files]},
            "the device": device,
            "the model's engine": model and model.engine,
            _LIMITS: vars(LIMITS),
            "the kind of shard": (target.is_folder, target.format, target.shard_rows),
        }
        self.facts: dict[str, Any] = json.loads(json.dumps(facts))  # as they will be read back

    def changed(self, stored: Mapping[str, Any], began: os.stat_result) -> str | None:
        """Return the name of the first fact that differs. An older journal has fewer facts.

        Args:
            stored: The facts in the checkpoint.
            began: The status of a file that was written as the stored job began.
        """
        for name in self.facts:
            if name in stored and not self._is_same(name, stored[name], began):
                return name
        return None

    def _is_same(self, name: str, stored: Any, began: os.stat_result) -> bool:
        if name == _PIPELINE:
            return is_same_pipeline(stored, self._pipe)
        if name == _LIMITS:
            return bool(dict(stored).items() <= self.facts[name].items())
        if name == _MODEL and isinstance(stored, list) and self._files:
            return _is_same_by_dates(stored, self._files, began)
        return bool(stored == self.facts[name])


def is_same_pipeline(document: Mapping[str, Any], pipe: Pipeline) -> bool:
    """Compare what the ops do to files, because a pipeline's document differs between formats."""
    try:
        stored = from_document(document)
    except PipelineError:
        return False
    return stored == pipe or (document["samepix"] == 1 and stored == _as_format_1(pipe))


def _as_format_1(pipe: Pipeline) -> Pipeline:
    """It stated every divisor, and had no `ReadAs`. One with a decoder of its own changes rows."""
    ops = [
        replace(op, divisor=255) if isinstance(op, Normalize) and op.divisor is None else op
        for op in pipe.ops
        if not isinstance(op, ReadAs) or op.files or read_options_of(pipe).tool.decoder
    ]
    return with_ops(pipe, ops)


def _is_same_by_dates(stored: list[Any], files: list[Path], began: os.stat_result) -> bool:
    """Judge a journal of samepix 0.1, which has sizes and dates for the usual names only.

    Weights under any other name must be older than the job.
    """
    model = files[0]
    usual = [model, Path(f"{model}.data"), Path(f"{model}_data"), model.with_suffix(".bin")]
    found = [path.stat() for path in usual if path.exists()]
    others = set(files[1:]) - {path.resolve() for path in usual}
    return stored == [[status.st_size, status.st_mtime_ns] for status in found] and all(
        status.st_mtime_ns <= began.st_mtime_ns
        and status.st_ctime <= began.st_ctime + _COPY_SECONDS
        for status in map(os.stat, others)
    )


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _installed(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None

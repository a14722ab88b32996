"""Decides whether a job may resume, by comparing what its rows depend on, besides the inputs."""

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
from samepix.cli.inputs.argument_files import model_files
from samepix.cli.run.destination import Destination
from samepix.core.limits import LIMITS
from samepix.errors import PipelineError
from samepix.ops import Normalize, ReadAs
from samepix.pipeline import Pipeline, read_options_of, with_ops
from samepix.pipeline.saved import from_document, to_document

if TYPE_CHECKING:
    from samepix.cli.run.model import ModelRunner

_PIPELINE, _MODEL, _LIMITS = "the pipeline", "the model", "a --limit"
VIDEO_READING = "the way that videos are read"
_DECODERS = ("av", "pillow-heif", "pillow-jxl-plugin")
_CTIME_TOLERANCE = 2  # seconds between the files of a job folder that was copied


class Fingerprint:
    """A job's settings and versions. ``values`` is saved under the names that messages use."""

    def __init__(
        self,
        pipe: Pipeline,
        device: str,
        output: Destination,
        model: "ModelRunner | None",
        video_options: Mapping[str, Any],
    ) -> None:
        self._pipe = pipe
        self._files = model_files(Path(model.path)) if model and output.path else []
        values = {
            "the version of samepix": samepix.__version__,
            "the version of Pillow": PIL.__version__,
            **{f"the version of {name}": _installed_version(name) for name in _DECODERS},
            _PIPELINE: to_document(pipe),
            _MODEL: model and {"sha256": [_digest(file) for file in self._files]},
            "the device": device,
            "the model's engine": model and model.engine,
            _LIMITS: vars(LIMITS),
            VIDEO_READING: {key: value for key, value in video_options.items() if key != "timeout"},
            "the kind of shard": (output.is_folder, output.format, output.shard_rows),
        }
        self.values: dict[str, Any] = json.loads(json.dumps(values))  # as they will be read back

    def changed(self, stored: Mapping[str, Any], started: os.stat_result) -> str | None:
        """Return the name of the first value that differs. An older journal has fewer values.

        Args:
            stored: The values in the checkpoint.
            started: The status of a file that was written when the stored job started.
        """
        for name in self.values:
            if name in stored and not self._is_same(name, stored[name], started):
                return name
        return None

    def _is_same(self, name: str, stored: Any, started: os.stat_result) -> bool:
        if name == _PIPELINE:
            return is_same_pipeline(stored, self._pipe)
        if name == _LIMITS:
            return bool(dict(stored).items() <= self.values[name].items())
        if name == _MODEL and isinstance(stored, list) and self._files:
            return _has_same_dates(stored, self._files, started)
        return bool(stored == self.values[name])


def is_same_pipeline(document: Mapping[str, Any], pipe: Pipeline) -> bool:
    """Return whether a saved pipeline treats files as this one does, whatever its format."""
    try:
        stored = from_document(document)
    except PipelineError:
        return False
    return stored == pipe or (document["samepix"] == 1 and stored == _as_format_1(pipe))


def _as_format_1(pipe: Pipeline) -> Pipeline:
    """Return the pipeline as format 1 stored it: with every divisor stated, and no `ReadAs`.

    A `ReadAs` that selects a decoder changes the rows, so it is kept.
    """
    ops = [
        replace(op, divisor=255) if isinstance(op, Normalize) and op.divisor is None else op
        for op in pipe.ops
        if not isinstance(op, ReadAs) or op.files or read_options_of(pipe).tool.decoder
    ]
    return with_ops(pipe, ops)


def _has_same_dates(stored: list[Any], files: list[Path], started: os.stat_result) -> bool:
    """Compare with a journal of samepix 0.1, which has only the usual files' sizes and dates.

    Weights under any other name must be older than the job.
    """
    model = files[0]
    usual = [model, Path(f"{model}.data"), Path(f"{model}_data"), model.with_suffix(".bin")]
    found = [path.stat() for path in usual if path.exists()]
    others = set(files[1:]) - {path.resolve() for path in usual}
    return stored == [[status.st_size, status.st_mtime_ns] for status in found] and all(
        status.st_mtime_ns <= started.st_mtime_ns
        and status.st_ctime <= started.st_ctime + _CTIME_TOLERANCE
        for status in map(os.stat, others)
    )


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None

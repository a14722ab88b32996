"""Saves pipelines as versioned JSON, and loads them."""

import inspect
import json
import os
from collections.abc import Mapping
from typing import Any

from samepix.errors import PipelineError, brief, one_of
from samepix.ops.base import Op
from samepix.ops.interface import arguments_of, op_types
from samepix.ops.per_image import PerImage
from samepix.pipeline import Pipeline
from samepix.runtime.atomic_write import replacing

FORMAT_VERSION = 2


def to_document(pipe: Pipeline) -> dict[str, Any]:
    written = [_written(op) for op in pipe.ops]
    return {"samepix": FORMAT_VERSION, "orient": pipe.orient, "bits": pipe.bits, "ops": written}


def _written(value: Any) -> Any:
    if isinstance(value, Op):
        arguments = {name: _written(each) for name, each in arguments_of(value).items()}
        return {"op": type(value).__name__, **arguments}
    return {"per_image": value.values} if isinstance(value, PerImage) else value


def _argument(written: Any) -> Any:
    varies = isinstance(written, dict) and written.keys() == {"per_image"}
    return PerImage(written["per_image"]) if varies else written


def write(pipe: Pipeline, path: str | os.PathLike[str]) -> None:
    text = json.dumps(to_document(pipe), indent=2) + "\n"
    with replacing(path) as file:
        file.write(text.encode())


def from_document(document: Mapping[str, Any]) -> Pipeline:
    version = document["samepix"]
    if type(version) is not int or version < 1:
        raise PipelineError(f"'samepix' must be a format version, such as 1, not {version!r}")
    if version > FORMAT_VERSION:
        raise PipelineError(
            f"it has format {version}, and this samepix reads up to {FORMAT_VERSION}",
            hint="upgrade",
        )
    if unknown := document.keys() - {"samepix", "orient", "bits", "ops"}:
        raise PipelineError(f"the key {min(unknown, key=str)!r} is not understood")
    if not isinstance(document.get("ops"), list):
        raise PipelineError("'ops' must be a list of steps")
    steps = [_op(number, entry, version) for number, entry in enumerate(document["ops"], 1)]
    return Pipeline(*steps, orient=document.get("orient", True), bits=document.get("bits"))


def _op(number: int, entry: Any, version: int, is_inner: bool = False) -> Op:
    name, types = entry.get("op") if isinstance(entry, dict) else None, op_types()
    if not isinstance(name, str) or name not in types:
        raise PipelineError(f"'op' must be {one_of(types)}, not {brief(name)}", step=number)
    arguments = {key: value for key, value in entry.items() if key != "op"}
    if "inner" in arguments and not is_inner:
        arguments["inner"] = _op(number, arguments["inner"], version, is_inner=True)
    if version == 1 and name == "Normalize":
        arguments.setdefault("divisor", 255)
    try:
        inspect.signature(types[name]).bind(**arguments)
    except TypeError as error:
        raise PipelineError(str(error), step=number, op=name) from None
    try:
        op: Op = types[name](**{key: _argument(value) for key, value in arguments.items()})
    except PipelineError as error:
        raise error._replace(step=number) from None
    return op

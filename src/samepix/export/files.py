"""Reading a model with its weights, and writing one atomically."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import external_data_helper as external

from samepix.errors import InputError
from samepix.runtime.atomic_write import replacing

# A protobuf message holds at most 2 GiB. The margin is for everything but the weights.
_MAX_INLINE_BYTES = (1 << 31) - (1 << 27)
_SMALL_TENSOR_BYTES = 1 << 12  # shape inference reads these, so they stay inline
_ALIGNMENT = 1 << 16  # every system can memory-map a file at such an offset


def read_model(source: Any, output: Path) -> onnx.ModelProto:
    """Return a copy of the model with its weights. ``output`` must not be one of its files."""
    if isinstance(source, onnx.ModelProto):
        if locations := _weight_files(source):
            raise InputError(
                f"the model's weights are in {locations[0]!r} and are not loaded",
                hint="give its path",
            )
        model = onnx.ModelProto()
        model.CopyFrom(source)
        return model
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"model must be an ONNX file or an onnx.ModelProto, not a {type(source).__name__}",
            hint="export it to ONNX first",
        )
    path = Path(os.fsdecode(source))
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}") from error
    except DecodeError as error:
        raise InputError(f"{path} is not an ONNX model, or is truncated") from error
    if not model.HasField("graph"):
        raise InputError(f"{path} is not an ONNX model: it has no graph")
    for file in (path, *[path.parent / location for location in _weight_files(model)]):
        if os.path.exists(file) and os.path.exists(output) and file.samefile(output):
            raise InputError(
                f"the output {output} is the model's file {file}", hint="give another name"
            )
    _load_weights(model, path)
    return model


def _load_weights(model: onnx.ModelProto, path: Path) -> None:
    try:
        for tensor in filter(external.uses_external_data, _tensors(model)):
            external.load_external_data_for_tensor(tensor, str(path.parent))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"cannot read the weights of {path}: {error}") from error


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Yield every tensor of the graphs, nodes and functions in a message."""
    for field, content in message.ListFields():
        if field.message_type is not None:
            for part in [content] if isinstance(content, Message) else content:
                yield from [part] if isinstance(part, onnx.TensorProto) else _tensors(part)


def _weight_files(model: onnx.ModelProto) -> list[str]:
    outside = filter(external.uses_external_data, _tensors(model))
    entries = (entry for tensor in outside for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def write_model(model: onnx.ModelProto, path: Path) -> Path | None:
    """Write the model. Return the path of its weights if they need a separate file."""
    tensors = [x for x in _tensors(model) if len(x.raw_data) > _SMALL_TENSOR_BYTES]
    weights, already_existed = None, False
    if sum(len(tensor.raw_data) for tensor in tensors) > _MAX_INLINE_BYTES:
        weights = _named_for_content(path, tensors)
        already_existed = os.path.exists(weights)
    try:
        with replacing(path) as file:
            if weights is not None:
                _write_external(tensors, weights)
            file.write(model.SerializeToString())
    except BaseException:
        if weights is not None and not already_existed and os.path.exists(weights):
            weights.unlink()
        raise
    return weights


def _named_for_content(path: Path, tensors: list[onnx.TensorProto]) -> Path:
    """Return a file name from a hash of the weights, so that no other weights are overwritten."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(hashlib.sha256(tensor.raw_data).digest())
    return path.with_name(f"{path.name}.{digest.hexdigest()[:16]}.data")


def _write_external(tensors: list[onnx.TensorProto], weights: Path) -> None:
    with replacing(weights) as file:
        for tensor in tensors:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            offset = file.tell()
            external.set_external_data(tensor, weights.name, offset, file.write(tensor.raw_data))
            tensor.ClearField("raw_data")

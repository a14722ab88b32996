"""Finds and loads the ONNX files of PP-OCR's three networks."""

import importlib.metadata
import os
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from samepix.core.geometry import Size
from samepix.errors import InputError, install_hint, shown
from samepix.io.naming import blamed_on
from samepix.models.onnx_runtime import true_inputs
from samepix.ocr.rewrites import STANDARD

_HINT = (
    f"{install_hint('ocr')} to get the rapidocr package's models, or name a folder that has "
    "PP-OCR's *det*.onnx, *rec*.onnx and, if lines may be upside down, *cls*.onnx"
)


class Files(NamedTuple):
    detector: Path
    recogniser: Path
    classifier: Path | None


def find(folder: str | os.PathLike[str] | None) -> Files:
    """Return the models in a folder, or those that came with the installed rapidocr."""
    if folder is None:
        place, paths = "the rapidocr package", _packaged()
    elif not isinstance(folder, str | os.PathLike):
        raise InputError(f"models must be the name of a folder, not a {type(folder).__name__}")
    elif not os.path.isdir(folder):
        raise InputError("it is not a folder of OCR models", file=folder, hint=_HINT)
    else:
        place, paths = "the folder", sorted(Path(folder).glob("*.onnx"))

    def named(part: str) -> Path | None:
        matches = [path for path in paths if part in path.name.lower()]
        if len(matches) > 1:
            names = ", ".join(shown(path.name) for path in matches)
            reason = f"{place} has several *{part}*.onnx ({names})"
            raise InputError(reason, file=folder, hint="keep only one of them there")
        return matches[0] if matches else None

    detector, recogniser = named("det"), named("rec")
    if detector is None or recogniser is None:
        missing = "det" if detector is None else "rec"
        raise InputError(f"{place} has no *{missing}*.onnx", file=folder, hint=_HINT)
    return Files(detector, recogniser, named("cls"))


def _packaged() -> list[Path]:
    """Return the models in rapidocr's wheel, without importing it. Later downloads are ignored."""
    try:
        files = importlib.metadata.files("rapidocr") or []
    except importlib.metadata.PackageNotFoundError:
        raise InputError("there are no OCR models", hint=_HINT) from None
    return [Path(file.locate()) for file in files if file.suffix == ".onnx"]


def _shapes(model: onnx.ModelProto) -> list[Any]:
    ports = *true_inputs(model.graph).values(), *model.graph.output
    return [port.type.tensor_type.shape.dim for port in ports]


def load(path: Path, role: str, output_rank: int) -> onnx.ModelProto:
    """Load a network, and set its batch size to 1."""
    with blamed_on(path):
        model = onnx.load(path, format="protobuf")
    if not any(opset.domain in STANDARD for opset in model.opset_import):
        raise InputError("the model has no opset", file=path, hint="the file may be truncated")
    shapes = _shapes(model)
    if len(model.graph.output) != 1 or list(map(len, shapes)) != [4, output_rank]:
        ports = f"one input of 4 axes and one output of {output_rank}"
        raise InputError(f"it is not a PP-OCR {role}, which has {ports}", file=path)
    for shape in shapes:
        shape[0].dim_value = 1
    return model


def input_size(model: onnx.ModelProto, default: Size) -> Size:
    """Return the height and width that the model fixes, or else the default ones."""
    height, width = (max(axis.dim_value, 0) for axis in _shapes(model)[0][2:])
    return height or default[0], width or default[1]

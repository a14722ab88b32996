"""ultralytics' exports: the metadata inside an ONNX file, or the ``metadata.yaml`` of a folder."""

import ast
from pathlib import Path
from typing import Any

from samepix.errors import InputError, PipelineError, install_hint
from samepix.importers.common import FORMATS
from samepix.importers.config import Config, Imported, Request
from samepix.ops import Cast, CenterCrop, Convert, Layout, Letterbox, Normalize, Op, ReadAs, Resize
from samepix.ops.checks import integer, size

_LETTERBOXED = ("detect", "segment", "semantic", "pose", "obb")
# ONNX metadata is text, so these are written there as Python literals.
_LITERALS = ("imgsz", "stride", "channels", "args")


def translate(source: Path | Config, request: Request) -> Imported:
    metadata, half = _read_onnx(source) if isinstance(source, Path) else (source, False)
    task = metadata.require("task", str)
    if task in request.custom or task not in (*_LETTERBOXED, "classify", "depth"):
        return Imported(request.custom_ops(task, metadata.values, "task"))
    format = FORMATS[metadata.choice("channels", 3, FORMATS)]
    box = size("imgsz", metadata.require("imgsz", int, list))
    if task == "classify":
        geometry = _classifier_geometry(box, request.like or "pillow")
    elif task == "depth" or _is_rt_detr(metadata):
        geometry = [Resize(box, filter="bilinear", like=request.like or "opencv")]
    else:
        geometry = [Letterbox(box, stride=_stride(metadata), like=request.like or "opencv")]
    values = [Normalize(), Cast("float16")] if half else [Normalize()]
    reading = ReadAs("ultralytics-gray" if format == "gray" else "ultralytics")
    ops = [reading, Convert(format, source="bgr"), *geometry, *values, Layout("CHW")]
    return Imported(ops, metadata.assumed)


def _classifier_geometry(box: tuple[int, int], like: str) -> list[Op]:
    if box[0] != box[1]:
        return [Resize(box, filter="bilinear", like=like)]
    return [Resize(shorter=box[0], filter="bilinear", like=like), CenterCrop(box)]


def _is_rt_detr(metadata: Config) -> bool:
    if "head" in metadata:
        return "RTDETR" in metadata.require("head", str)
    # Older exports name the model only in their description.
    description = (metadata.optional("description", str) or "").partition(" trained on ")[0]
    found = "rtdetr" in description.lower().replace("-", "")
    metadata.assume(f"the model is {'' if found else 'not '}RT-DETR, going by its description")
    return found


def _stride(metadata: Config) -> int | None:
    """Return the stride of a dynamic export, which is padded only to whole strides."""
    arguments = Config(metadata.optional("args", dict) or {}, "args", metadata.assumed)
    if not arguments.get("dynamic", False, bool):
        return None
    metadata.assume("rect = True, as in predict(), so the result's size follows the image's")
    return integer("stride", metadata.get("stride", 32))


def _read_onnx(path: Path) -> tuple[Config, bool]:
    """Return the file's metadata, and whether the model takes float16."""
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError:
        raise PipelineError("reading ONNX files needs onnx", hint=install_hint("onnx")) from None
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except DecodeError:
        raise PipelineError("not an ONNX model, or one that was cut short") from None
    texts = {entry.key: entry.value for entry in model.metadata_props}
    if "imgsz" not in texts:
        raise PipelineError(
            "this ONNX file does not describe its preprocessing, as ultralytics' exports do",
            hint="load the model's config or a preset, and pass it as Model(..., preprocess=pipe)",
        )
    values = {key: _literal(key, text) if key in _LITERALS else text for key, text in texts.items()}
    types = [port.type.tensor_type.elem_type for port in model.graph.input[:1]]
    return Config(values), types == [onnx.TensorProto.FLOAT16]


def _literal(key: str, text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        raise PipelineError(f"the metadata {key!r} is not a plain value: {text!r:.80}") from None

"""`export_onnx`: a pipeline as standard ONNX, for programs that run without samepix."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from samepix.core.spec import RGB_FORMATS
from samepix.errors import DeviceError, InputError, PipelineError, install_hint, one_of
from samepix.models.engine import Port
from samepix.pipeline import Pipeline


class Written(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]
    weights: Path | None  # the separate file of weights, if they do not fit in the model's file


def export_onnx(
    pipe: Pipeline | Mapping[str, Pipeline],
    path: str | os.PathLike[str],
    *,
    model: Any = None,
    source: str = "rgb",
) -> None:
    """Write the pipeline as standard ONNX that takes one uint8 image ``(1, H, W, C)`` of any size.

    Under ONNX Runtime it gives the bytes of ``pipe(Image(array, source), device="reference")``
    wherever the pipeline is exact. Alone, its input is ``image`` and its output ``pixels``.

    Args:
        pipe: A pipeline, or for a model with several inputs a dict of them by input name.
        path: The file to write. It is replaced atomically.
        model: An ONNX file or ``onnx.ModelProto`` to put the pipeline in front of. Its inputs
            keep their names, and those without a pipeline stay as they are.
        source: The format of the graph's input: ``rgb``, ``bgr``, ``gray``, ``rgba`` or ``bgra``.
            It overrides `Convert`'s own ``source``.

    Examples:
        >>> sp.export_onnx(sp.load("imagenet"), "preprocess.onnx")
    """
    export(pipe, path, model, source)


def export(
    pipe: Pipeline | Mapping[str, Pipeline], path: str | os.PathLike[str], model: Any, source: str
) -> Written:
    _check_call(pipe, path, source)
    if find_spec("onnx") is None:
        raise DeviceError("exporting needs the onnx package", hint=install_hint("onnx"))
    from samepix.export import assemble, files

    output = Path(os.fsdecode(path))
    if model is not None:
        whole = assemble.in_front_of(files.read_model(model, output), pipe, source)
    elif isinstance(pipe, Pipeline):
        whole = assemble.alone(pipe, source)
    else:
        raise PipelineError("a dict of pipelines names a model's inputs, so it needs model=")
    return Written(*assemble.ports(whole), files.write_model(whole, output))


def _check_call(pipe: object, path: object, source: object) -> None:
    for given in pipe.values() if isinstance(pipe, Mapping) and pipe else [pipe]:
        if not isinstance(given, Pipeline):
            raise PipelineError(f"export_onnx takes a Pipeline, as load returns, not {given!r}")
    if not isinstance(source, str) or source not in RGB_FORMATS:
        raise PipelineError(f"source must be {one_of(RGB_FORMATS)}, not {source!r}")
    if not isinstance(path, str | os.PathLike) or not Path(os.fsdecode(path)).name:
        raise InputError(f"path must be the name of the file to write, not {path!r}")

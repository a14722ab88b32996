"""``samepix export``."""

from itertools import chain
from typing import Annotated

from samepix.cli import options
from samepix.cli.options import option, output_option
from samepix.cli.outputs.overwrite_guard import check_outputs
from samepix.cli.terminal import UsageError, as_usage_errors, emit_json, log
from samepix.errors import PipelineError
from samepix.importers import load


def export(
    pipeline: options.PipelineName,
    output: Annotated[str, output_option("FILE", "The ONNX file. It is replaced atomically.")],
    model: Annotated[
        str | None, option("FILE", "An ONNX model to prepend the pipeline to.")
    ] = None,
    input_name: Annotated[
        str | None, option("NAME", "The model's image input, if it has several inputs.", "--input")
    ] = None,
    source: Annotated[
        str, option("FORMAT", "The graph's input: rgb, bgr, gray, rgba or bgra.", default=True)
    ] = "rgb",
    like: options.Like = None,
    revision: options.Revision = None,
    limit: options.LimitChanges = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a pipeline as standard ONNX, alone or in front of a model.

    Example: samepix export imagenet --model resnet.onnx -o deployed.onnx

    The graph takes one uint8 image (1, H, W, C) of any size, and runs without samepix.
    """
    from samepix.cli.inputs import argument_files
    from samepix.cli.outputs import kinds
    from samepix.export import export as write

    with as_usage_errors():
        options.apply_limits(limit)
        if input_name is not None and model is None:
            raise UsageError("--input names an input of the model, so it needs --model")
        if output in ("", "-"):
            raise UsageError("give -o the name of the ONNX file to write")
        pipe = load(pipeline, like=like, revision=revision)
    read = chain(argument_files.pipeline_paths(pipeline), argument_files.model_paths(model))
    check_outputs([(output, kinds.EXPORT)], read)
    with as_usage_errors(PipelineError):
        written = write(pipe if input_name is None else {input_name: pipe}, output, model, source)
    sides = {"inputs": written.inputs, "outputs": written.outputs}
    weights = None if written.weights is None else str(written.weights)
    if as_json:
        ports = {
            side: [{"name": x.name, "dtype": x.dtype, "shape": x.shape} for x in listed]
            for side, listed in sides.items()
        }
        emit_json({"output": output, "weights": weights, "source": source, **ports})
    inputs, outputs = (", ".join(f"{x.name} {x}" for x in ports) for ports in sides.values())
    log(f"wrote {output}, for {source} images: it takes {inputs} and gives {outputs}")
    if weights is not None:
        log(f"its weights are in {weights}; keep the two files together")

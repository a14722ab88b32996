"""``samepix export``."""

from itertools import chain
from typing import Annotated

import typer

from samepix.cli import options
from samepix.cli.overwriting import check_outputs
from samepix.cli.terminal import WrongCall, blaming_the_call, emit_json, say
from samepix.errors import PipelineError
from samepix.importers import load


def export(
    pipeline: options.PipelineName,
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The ONNX file to write. It is replaced whole or not at all.",
            show_default=False,
        ),
    ],
    model: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="An ONNX model to put the pipeline in front of.",
            show_default=False,
        ),
    ] = None,
    input_name: Annotated[
        str | None,
        typer.Option(
            "--input",
            metavar="NAME",
            help="Which of the model's inputs takes the image, if it has several.",
            show_default=False,
        ),
    ] = None,
    source: Annotated[
        str,
        typer.Option(
            metavar="FORMAT", help="What the graph will be given: rgb, bgr, gray, rgba or bgra."
        ),
    ] = "rgb",
    like: options.Like = None,
    revision: options.Revision = None,
    limit: options.LimitChanges = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a pipeline as standard ONNX, alone or in front of a model.

    Example: samepix export imagenet --model resnet.onnx -o deployed.onnx

    The graph takes one uint8 image (1, H, W, C) of any size, and needs no samepix to run.
    """
    from samepix.cli import contents, sources
    from samepix.export import export as write

    with blaming_the_call():
        options.apply_limits(limit)
        if input_name is not None and model is None:
            raise WrongCall("--input names an input of the model, so it needs --model")
        if output in ("", "-"):
            raise WrongCall("give -o the name of the ONNX file to write")
        pipe = load(pipeline, like=like, revision=revision)
    read = chain(sources.of_pipeline(pipeline), sources.of_model(model))
    check_outputs([(output, contents.EXPORT)], read)
    try:
        written = write(pipe if input_name is None else {input_name: pipe}, output, model, source)
    except PipelineError as error:
        raise WrongCall(**error._fields()) from error
    sides = {"inputs": written.inputs, "outputs": written.outputs}
    weights = None if written.weights is None else str(written.weights)
    if as_json:
        ports = {
            side: [{"name": x.name, "dtype": x.dtype, "shape": x.shape} for x in listed]
            for side, listed in sides.items()
        }
        emit_json({"output": output, "weights": weights, "source": source, **ports})
    takes, gives = (", ".join(f"{x.name} {x}" for x in ports) for ports in sides.values())
    say(f"wrote {output}, for {source} images: it takes {takes} and gives {gives}")
    if weights is not None:
        say(f"its weights are in {weights}; keep the two files together")

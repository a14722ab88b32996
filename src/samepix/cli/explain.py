"""``samepix explain``."""

import dataclasses
from typing import Annotated, Any

import typer

from samepix.cli import options
from samepix.cli.terminal import blaming_the_call, emit, emit_json
from samepix.devices import canonical_name


def explain(
    pipeline: options.PipelineName,
    image: Annotated[
        str | None,
        typer.Argument(
            metavar="INPUT",
            help="An image, or a folder or video, whose first image is used.",
            show_default="480x640 RGB",
        ),
    ] = None,
    device: Annotated[
        str,
        typer.Option(metavar="NAME", help="The device to plan for. It need not be here."),
    ] = "cpu",
    like: options.Like = None,
    revision: options.Revision = None,
    no_orient: options.NoOrient = False,
    limit: options.LimitChanges = None,
    as_json: options.AsJson = False,
) -> None:
    """Show a pipeline's steps, shapes, kernels and contract.

    Example: samepix explain imagenet cat.jpg --device cuda
    """
    from samepix.pipeline.explain import explanation

    with blaming_the_call():
        options.apply_limits(limit)
        pipe = options.load_pipeline(pipeline, like, no_orient, revision)
        device = canonical_name(device)
    example: Any = None
    if image is not None:
        from samepix.cli import inputs

        example = next(inputs.items(inputs.find([image], pipe.orient), pipe.orient)).image
    found = explanation(pipe._planner, pipe._reading, example, device)
    if as_json:
        emit_json(dataclasses.asdict(found))
    else:
        emit(str(found))

"""``samepix explain``."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import typer

from samepix.cli import options
from samepix.cli.terminal import blaming_the_call, emit, emit_json
from samepix.devices import canonical_name
from samepix.errors import InputError, PipelineError
from samepix.importers import load
from samepix.pipeline import Pipeline, planner_of, read_options_of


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
    bits: options.Bits = None,
    limit: options.LimitChanges = None,
    as_json: options.AsJson = False,
) -> None:
    """Show a pipeline's steps, shapes, kernels and contract.

    Example: samepix explain imagenet cat.jpg --device cuda
    """
    from samepix.pipeline.explain import explanation

    with blaming_the_call():
        options.apply_limits(limit)
        pipe = load(pipeline, like=like, revision=revision, orient=not no_orient, bits=bits)
        device = canonical_name(device)
    explained = partial(explanation, planner_of(pipe), read_options_of(pipe), device=device)
    found, skipped = (explained(None), 0) if image is None else _of_first(explained, pipe, image)
    if as_json:
        emit_json(dataclasses.asdict(found))
    else:
        emit(str(found))
    if skipped:
        raise typer.Exit(1)


def _of_first(explained: Callable[[Any], Any], pipe: Pipeline, argument: str) -> tuple[Any, int]:
    """Return the explanation for the first image that has one, and how many were skipped."""
    from samepix.cli.inputs import Failures, unread
    from samepix.cli.listing import listed

    failures = Failures()

    def explanations() -> Iterator[Any]:
        for item in unread(pipe, listed([argument])):
            if item.error is not None:
                failures.add(item.path, item.error)
                continue
            try:
                yield explained(item.source)
            except (InputError, PipelineError) as error:
                failures.add(item.path, error._replace(image=None))

    return next(failures.unless_all(explanations())), len(failures)

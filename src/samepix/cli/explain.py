"""``samepix explain``."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import typer

from samepix.cli import options
from samepix.cli.inputs.failures import Failures
from samepix.cli.options import argument, option
from samepix.cli.terminal import as_usage_errors, emit, emit_json
from samepix.devices import canonical_name
from samepix.errors import InputError, PipelineError
from samepix.importers import load
from samepix.pipeline import Pipeline, planner_of, read_options_of


def explain(
    pipeline: options.PipelineName,
    image: Annotated[
        str | None, argument("INPUT", "An image, or the first in a folder or video.", "480x640 RGB")
    ] = None,
    device: Annotated[
        str, option("NAME", "The device to plan for. It need not be available.", default=True)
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

    with as_usage_errors():
        options.apply_limits(limit)
        pipe = load(pipeline, like=like, revision=revision, orient=not no_orient, bits=bits)
        device = canonical_name(device)
    explain_one = partial(explanation, planner_of(pipe), read_options_of(pipe), device=device)
    failures = Failures()
    if image is None:
        found = explain_one(None)
    else:
        found = next(failures.require_any(_explanations(explain_one, pipe, image, failures)))
    if as_json:
        emit_json(dataclasses.asdict(found))
    else:
        emit(str(found))
    if failures:
        raise typer.Exit(1)


def _explanations(
    explain_one: Callable[[Any], Any], pipe: Pipeline, path: str, failures: Failures
) -> Iterator[Any]:
    """Yield the explanation for each valid image, and report the others."""
    from samepix.cli.inputs.items import iter_inputs
    from samepix.cli.inputs.listing import list_files

    for item in iter_inputs(pipe, list_files([path])):
        if item.error is not None:
            failures.add(item.path, item.error)
            continue
        try:
            yield explain_one(item.source)
        except (InputError, PipelineError) as error:
            failures.add(item.path, error._replace(image=None))

"""Shared code of the importers for tools that list their steps by name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from samepix.arithmetic import versions
from samepix.arithmetic.resize.libraries import RESIZE_VERSIONS
from samepix.errors import PipelineError
from samepix.importers.config import Config, Request, custom_example
from samepix.ops import Convert, Op, checks

Context = TypeVar("Context")


class Unsupported(PipelineError):
    """A known step has settings that no op implements."""


def custom_step_ops(
    name: str, settings: Mapping[str, Any], request: Request, is_random: bool = False
) -> list[Op]:
    """Return the caller's ops for a step. A random step without any gets an error of its own."""
    is_random |= name.rpartition(".")[2].startswith("Rand")
    if name not in request.custom and (is_random or name.endswith(("Augment", "Aug", "Jitter"))):
        raise PipelineError(
            f"the step {name!r} is random, and a pipeline gives the same result every time",
            hint="for a torchvision transform use accelerate; otherwise load the steps for "
            f"evaluation, or drop it with {custom_example(name, '[]')}",
        )
    return request.custom_ops(name, settings)


def known_step_ops(name: str, translate: Callable[[], list[Op]]) -> list[Op]:
    try:
        return translate()
    except Unsupported as error:
        hints = [error.hint, f"say what the step does with {custom_example(name)}"]
        raise PipelineError(error.reason, hint="; or ".join(filter(None, hints)), op=name) from None


def config_step_ops(
    step: Config,
    request: Request,
    known: Callable[[Config, Context], list[Op]] | None,
    context: Context,
) -> list[Op]:
    """Return the ops of a step in a file, whose every key must be read. ``custom`` has priority."""
    if known is None or step.name in request.custom:
        return custom_step_ops(step.name, step.values, request)
    return known_step_ops(step.name, lambda: known(step, context) + step.finish())


def resizer_named(request: Request) -> str | None:
    """Return the caller's ``like``, which is validated even if no step resizes."""
    return None if request.like is None else versions.resolve(request.like, RESIZE_VERSIONS)


def height_and_width(step: Config, key: str) -> tuple[int, int]:
    """Return a size that is written as one integer or as ``[width, height]``."""
    sides = step.require(key, int, list)
    if not isinstance(sides, int) and len(sides) != 2:
        raise PipelineError(f"{step.path(key)} must be [width, height], not {len(sides)} values")
    width, height = checks.size(step.path(key), sides)
    return height, width


def format_after(ops: Sequence[Op]) -> str | None:
    return next((op.to for op in reversed(ops) if isinstance(op, Convert)), None)

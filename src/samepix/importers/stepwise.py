"""What the importers of tools that list their steps by name have in common."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from samepix.arithmetic import flavours
from samepix.arithmetic.resize.libraries import RESIZE_FLAVOURS
from samepix.errors import PipelineError
from samepix.importers.config import Config, Request
from samepix.ops import Cast, Convert, Normalize, Op, checks

Context = TypeVar("Context")


class Unsupported(PipelineError):
    """A known step asks for something that no op does."""


def step_ops(
    name: str,
    settings: Mapping[str, Any],
    request: Request,
    translate: Callable[[], list[Op]] | None,
) -> list[Op]:
    """One step's ops. The caller's word on a step comes first, even if it is a known one."""
    if name in request.custom:
        return request.custom_ops(name, settings)
    if translate is not None:
        return known_step_ops(name, translate)
    if name.rpartition(".")[2].startswith("Rand") or name.endswith(("Augment", "Aug", "Jitter")):
        raise random_step(name)
    return request.custom_ops(name, settings)


def known_step_ops(name: str, translate: Callable[[], list[Op]]) -> list[Op]:
    try:
        return translate()
    except Unsupported as error:
        custom = f"custom={{{name!r}: lambda settings: [ops]}}"
        hints = [error.hint, f"say what the step does with load(..., {custom})"]
        raise PipelineError(error.reason, hint="; or ".join(filter(None, hints)), op=name) from None


def config_step_ops(
    step: Config,
    request: Request,
    known: Callable[[Config, Context], list[Op]] | None,
    context: Context,
) -> list[Op]:
    """As `step_ops`, for a step in a file, where every key must be accounted for."""
    if known is None:
        return step_ops(step.name, step.values, request, None)
    return step_ops(step.name, step.values, request, lambda: known(step, context) + step.finish())


def resizer_named(request: Request) -> str | None:
    """The caller's ``like``, which is checked even if no step resizes."""
    return None if request.like is None else flavours.resolve(request.like, RESIZE_FLAVOURS)


def random_step(name: str) -> PipelineError:
    return PipelineError(
        f"the step {name!r} is random, and a pipeline gives the same result every time",
        hint=f"load the steps for evaluation, or drop it with load(..., custom={{{name!r}: lambda "
        "settings: []})",
    )


def height_and_width(step: Config, key: str) -> tuple[int, int]:
    """A size that is written as one integer or as ``[width, height]``."""
    sides = step.require(key, int, list)
    if not isinstance(sides, int) and len(sides) != 2:
        raise PipelineError(f"{step.path(key)} must be [width, height], not {len(sides)} values")
    width, height = checks.size(step.path(key), sides)
    return height, width


def dtype_after(ops: Sequence[Op]) -> str:
    """The type that the ops give an image of bytes."""
    typed = [op for op in ops if isinstance(op, Cast | Normalize)]
    return getattr(typed[-1], "dtype", "float32") if typed else "uint8"


def format_after(ops: Sequence[Op]) -> str | None:
    return next((op.to for op in reversed(ops) if isinstance(op, Convert)), None)

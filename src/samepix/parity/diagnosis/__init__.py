"""Why a pipeline's result differs from another's: a change is named only once it has mended it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from samepix.dtypes import Array
from samepix.errors import SamepixError
from samepix.ops import Convert
from samepix.pipeline import Pipeline


@dataclass(frozen=True)
class Cause:
    """One reason for a difference, and the change that mends it."""

    kind: str
    text: str
    fix: str


@dataclass(frozen=True)
class Diagnosis:
    """The causes of a difference, and the pipeline that was seen to agree without them."""

    causes: tuple[Cause, ...]
    pipeline: Pipeline


def diagnose(
    pipeline: Pipeline,
    images: Sequence[Any],
    expected: Sequence[Array],
    agrees: Callable[[Array, Array], bool],
) -> Diagnosis | None:
    """Find the changes after which every image's result agrees. None means unexplained."""
    for found in _swaps(pipeline):
        try:
            results = [found.pipeline(image, device="cpu")[0].numpy() for image in images]
        except SamepixError:
            continue
        if len(results) == len(expected) and all(map(agrees, results, expected)):
            return found
    return None


def _swaps(pipeline: Pipeline) -> Iterator[Diagnosis]:
    for index, op in enumerate(pipeline.ops):
        if isinstance(op, Convert) and op.to in ("rgb", "bgr"):
            other = op.to[::-1]
            ops = (*pipeline.ops[:index], replace(op, to=other), *pipeline.ops[index + 1 :])
            text = f"red and blue are swapped: the other side is {other.upper()}"
            cause = Cause("channel-order", text, f"use Convert({other!r})")
            yield Diagnosis((cause,), Pipeline(*ops, orient=pipeline.orient))

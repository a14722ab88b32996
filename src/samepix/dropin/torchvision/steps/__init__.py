"""Runs the steps of a transform on a sample: each by its handler, or else by the original."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import PIL.Image
import torch

from samepix.dropin.torchvision.sample import Sample
from samepix.dropin.torchvision.steps import (  # noqa: F401  (they register their handlers)
    containers,
    conversions,
    moves,
    photometric,
    policies,
    timm_steps,
)
from samepix.dropin.torchvision.steps.registry import Takes, handler_of

UNKNOWN = "it is not one of the steps that samepix knows"
_WITH_SAMPLES = Takes.SAMPLES, Takes.SAMPLES | Takes.ARRAYS  # quicker to test than a flag


class Runner:
    """Runs steps, except those in ``excluded``, which holds the reason for each by its id."""

    def __init__(self, excluded: Mapping[int, str]) -> None:
        self.excluded = excluded

    def reason_to_exclude(self, step: Any) -> str | None:
        return UNKNOWN if handler_of(step) is None else self.excluded.get(id(step))

    def run(self, step: Any, sample: Sample) -> None:
        handler = handler_of(step)
        if handler is None or id(step) in self.excluded:
            sample.pass_on(step, self.excluded.get(id(step), UNKNOWN))
        elif handler.children is not None:
            handler.run(step, sample, self.run)
        elif reason := sample.obstacle or _unsuitable(sample, handler.takes):
            sample.pass_on(step, reason)
        else:
            handler.run(step, sample)


def _unsuitable(sample: Sample, takes: Takes) -> str | None:
    if sample.is_bare:
        kind = sample.leaves[0].kind
        if kind is PIL.Image.Image or kind is torch.Tensor:
            return None
        if kind is np.ndarray:
            return None if Takes.ARRAYS in takes else "the input is a NumPy array"
    elif Takes.ARRAYS in takes and any(isinstance(leaf, np.ndarray) for leaf in sample.leaves):
        return "a NumPy array is among several inputs"
    return None if takes in _WITH_SAMPLES else "only v2's steps take tv_tensors or several inputs"


def children_of(step: Any) -> list[Any] | None:
    """Return the steps inside a container, or None if the step is not one."""
    handler = handler_of(step)
    return handler.children(step) if handler and handler.children else None


def all_steps(step: Any) -> Iterator[Any]:
    yield step
    for child in children_of(step) or ():
        yield from all_steps(child)

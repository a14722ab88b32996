"""Runs the steps of a transform on a sample: each by its handler, or else by the original."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from torchvision import tv_tensors

from samepix.dropin.torchvision.sample import Sample
from samepix.dropin.torchvision.steps import (  # noqa: F401  (they register their handlers)
    containers,
    conversions,
    moves,
    photometric,
    policies,
    timm_steps,
)
from samepix.dropin.torchvision.steps.registry import BY_CLASS, Handler, handler_of

UNKNOWN = "it is not one of the steps that samepix knows"
_HOOKED = "it has a hook, or a forward method of its own"


def _is_hooked(step: Any) -> bool:
    """Return whether a step would do more than its class says."""
    own = step.__dict__
    has_hooks = own.get("_forward_hooks") or own.get("_forward_pre_hooks")
    return bool(has_hooks) or "forward" in own or "transform" in own or "make_params" in own


class Runner:
    """Runs steps, except those in ``excluded``, which holds the reason for each by its id."""

    def __init__(self, excluded: Mapping[int, str]) -> None:
        self._excluded = excluded

    def reason_to_exclude(self, step: Any) -> str | None:
        if handler_of(step) is None:
            return UNKNOWN
        return _HOOKED if _is_hooked(step) else self._excluded.get(id(step))

    def run(self, steps: Iterable[Any], sample: Sample) -> None:
        excluded = self._excluded
        for step in steps:
            handler = BY_CLASS.get(type(step)) or handler_of(step)
            if handler is None or _is_hooked(step) or (excluded and id(step) in excluded):
                sample.pass_on(step, self.reason_to_exclude(step) or UNKNOWN)
            elif handler.children is not None:
                handler.run(step, sample, self.run)
            elif sample.is_bare and not sample.obstacle and sample.leaves[0].kind in handler.kinds:
                handler.run(step, sample)
            elif reason := sample.obstacle or _unsuitable(sample, handler):
                sample.pass_on(step, reason)
            else:
                handler.run(step, sample)


def _unsuitable(sample: Sample, handler: Handler) -> str | None:
    if sample.is_bare and sample.image.kind is np.ndarray:
        return "the input is a NumPy array"
    if sample.is_bare or tv_tensors.Image not in handler.kinds:
        return "only v2's steps take tv_tensors or several inputs"
    if np.ndarray in handler.kinds and any(isinstance(x, np.ndarray) for x in sample.leaves):
        return "a NumPy array is among several inputs"
    return None


def children_of(step: Any) -> list[Any] | None:
    """Return the steps inside a container, or None if the step is not one."""
    handler = handler_of(step)
    return handler.children(step) if handler and handler.children else None


def all_steps(step: Any) -> Iterator[Any]:
    yield step
    for child in children_of(step) or ():
        yield from all_steps(child)

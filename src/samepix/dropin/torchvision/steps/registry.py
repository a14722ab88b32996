"""The table of steps that can be fused. A handler makes a step's draws, and applies the result."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, TypeVar

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors

from samepix.dropin.torchvision.sample import Sample

Handle = TypeVar("Handle", bound=Callable[..., None])
V1, V2, TIMM, OPEN_CLIP = (
    "torchvision.transforms.",
    "torchvision.transforms.v2.",
    "timm.data.",
    "open_clip.",
)
TORCH = "torch.nn."


@dataclass(frozen=True, slots=True)
class Handler:
    """How a step is fused. For inputs that it does not take, the original runs the whole step."""

    run: Callable[..., None]
    kinds: frozenset[type]  # the classes of a bare image that it takes
    children: Callable[[Any], list[Any]] | None  # of a container, which takes anything


_HANDLERS: dict[tuple[str, str], Handler] = {}
BY_CLASS: dict[type, Handler] = {}  # the handlers that `handler_of` has found


def handles(
    name: str, *packages: str, takes_arrays: bool = False, children: Any = None
) -> Callable[[Handle], Handle]:
    """Register a function of a step and a `Sample` for the class of this name in each package.

    A container's function takes a third argument, which runs some of its steps in order.
    """

    def register(run: Handle) -> Handle:
        for package in packages:
            kinds = {PIL.Image.Image, torch.Tensor}
            kinds |= {np.ndarray} if takes_arrays else set()
            kinds |= {tv_tensors.Image} if package == V2 else set()
            _HANDLERS[package, name] = Handler(run, frozenset(kinds), children)
        return run

    return register


def handler_of(step: Any) -> Handler | None:
    """Return the handler of a library's own class or function. A subclass may do anything."""
    owner: Any = step if type(step) is FunctionType else type(step)
    module, name = owner.__module__ or "", owner.__name__
    package = next(
        (each for each in (V2, V1, TIMM, OPEN_CLIP, TORCH) if module.startswith(each)), ""
    )
    handler = _HANDLERS.get((package, name))
    if handler is not None:
        BY_CLASS[owner] = handler
    return handler


Run = Callable[[Iterable[Any], Sample], None]

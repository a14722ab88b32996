"""The table of steps that can be fused. A handler makes a step's draws, and applies the result."""

from collections.abc import Callable
from enum import Flag, auto
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

from samepix.dropin.torchvision.sample import Sample

Handle = TypeVar("Handle", bound=Callable[..., None])
V1, V2, TIMM, OPEN_CLIP = (
    "torchvision.transforms.",
    "torchvision.transforms.v2.",
    "timm.data.",
    "open_clip.",
)
TORCH = "torch.nn."


class Takes(Flag):
    """The inputs that a handler takes. For any others, the original runs the whole step."""

    IMAGE = 0  # one bare Pillow image or plain tensor
    SAMPLES = auto()  # also all that v2 takes
    ARRAYS = auto()  # also a bare NumPy array
    ANYTHING = auto()  # it only calls other steps


class Handler(NamedTuple):
    run: Callable[..., None]
    takes: Takes
    children: Callable[[Any], list[Any]] | None = None  # of a container


_HANDLERS: dict[tuple[str, str], Handler] = {}


def handles(
    name: str, *packages: str, takes: Takes = Takes.IMAGE, children: Any = None
) -> Callable[[Handle], Handle]:
    """Register a function of a step and a `Sample` for the class of this name in each package.

    A container's function takes a third argument, which runs one of its steps.
    """

    def register(run: Handle) -> Handle:
        for package in packages:
            own = Takes.ANYTHING if children else takes | Takes.SAMPLES if package == V2 else takes
            _HANDLERS[package, name] = Handler(run, own, children)
        return run

    return register


def handler_of(step: Any) -> Handler | None:
    """Return the handler of a library's own class or function. A subclass may do anything."""
    owner: Any = step if type(step) is FunctionType else type(step)
    return _handler_for(owner)


@lru_cache(maxsize=1024)
def _handler_for(owner: Any) -> Handler | None:
    module, name = owner.__module__ or "", owner.__name__
    package = next(
        (each for each in (V2, V1, TIMM, OPEN_CLIP, TORCH) if module.startswith(each)), ""
    )
    return _HANDLERS.get((package, name))


Run = Callable[[Any, Sample], None]

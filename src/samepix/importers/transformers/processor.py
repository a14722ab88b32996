"""What samepix knows about one of transformers' processor classes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from samepix.importers.transformers.steps import Steps
from samepix.ops import Op

LANCZOS, BILINEAR, BICUBIC = 1, 2, 3
HALVES = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)


class Processor(NamedTuple):
    family: Callable[[Steps], list[Op]]
    defaults: Mapping[str, Any]
    model_types: str  # of the models that get this class when no file names one
    other_keys: tuple[str, ...] = ()  # that are for labels, or for a step that may be off
    returns: str = "images"  # how its call packs the pixels, which only `accelerate` needs


def square(side: int) -> dict[str, int]:
    return {"height": side, "width": side}


def defaults(
    size: dict[str, int] | None, resample: int, constants: tuple[Any, Any] | None, **others: Any
) -> dict[str, Any]:
    """Those of a class that resizes and rescales, and with ``constants`` also normalises."""
    mean, std = constants or (None, None)
    return {
        "do_resize": True,
        "size": size,
        "default_to_square": "shortest_edge" not in (size or {}),
        "resample": resample,
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": constants is not None,
        "image_mean": mean,
        "image_std": std,
        **others,
    }

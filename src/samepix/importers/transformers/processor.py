"""The rows of the tables of transformers' processor classes, and helpers that write them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from samepix.importers.transformers.builder import OpBuilder
from samepix.ops import Op


class Processor(NamedTuple):
    """What samepix knows about one of transformers' processor classes."""

    family: Callable[[OpBuilder], list[Op]]
    defaults: Mapping[str, Any]
    model_types: str = ""  # the models that use this class when no file names one
    returns: str = "images"  # how its call packs the pixels, which only `accelerate` needs
    other_keys: tuple[str, ...] = ()  # keys without a default, for labels or for a step that is off
    only_on_pillow: bool = False  # whether the class has no torchvision backend


def square(side: int) -> dict[str, int]:
    return {"height": side, "width": side}


def defaults(
    size: Any, resample: int, constants: Any, crop: int | None = None, **others: Any
) -> dict[str, Any]:
    """Return the defaults of a class that resizes and rescales. An integer size is a square.

    With ``constants``, a mean and a std, it also normalises. With ``crop``, it crops a square.
    """
    size, (mean, std) = square(size) if isinstance(size, int) else size, constants or (None, None)
    cropping = {} if crop is None else {"do_center_crop": True, "crop_size": square(crop)}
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
        **cropping,
        **others,
    }


def shorter(side: int) -> dict[str, int]:
    return {"shortest_edge": side}


converting = partial(defaults, do_convert_rgb=True)

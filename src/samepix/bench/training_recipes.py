"""Common training transforms, each with the nearest recipe in Albumentations."""

import importlib
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import torch
from torchvision.transforms import v2

from samepix.bench.libraries import LazyModule

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or its import asks PyPI for its version
A = LazyModule("albumentations")
_SIDE, MEAN, STD = 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_JITTER = 0.4, 0.4, 0.4, 0.1


class Recipe(NamedTuple):
    original: Callable[[], Any]
    nearest: Callable[[], Any]
    exact: bool = True


def _v2(*middle: Any, last: tuple[Any, ...] = ()) -> Any:
    floats = v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)
    return v2.Compose(
        [v2.RandomResizedCrop(_SIDE), v2.RandomHorizontalFlip(), *middle, *floats, *last]
    )


def _nearest(
    *middle: Any, last: tuple[Any, ...] = (), filter: int = cv2.INTER_LINEAR, **settings: Any
) -> Any:
    crop = A.RandomResizedCrop((_SIDE, _SIDE), interpolation=filter)
    steps = crop, A.HorizontalFlip(), *middle, A.Normalize(MEAN, STD), *last, A.ToTensorV2()
    return A.Compose(steps, **settings)


def _one_operation(filter: int, probability: float) -> Any:
    """Return a choice among the operations of TrivialAugment and RandAugment."""
    spans = {"shear": (-20, 20), "translate_percent": (-0.2, 0.2)}
    warps: list[Any] = [
        {name: {"x": (0, 0), "y": (0, 0), axis: span}}
        for name, span in spans.items()
        for axis in "xy"
    ]
    operations = [
        *[A.Affine(**warp, interpolation=filter) for warp in (*warps, {"rotate": (-30, 30)})],
        A.RandomBrightnessContrast(0.9, 0),
        A.RandomBrightnessContrast(0, 0.9),
        A.ColorJitter(0, 0, 0.9, 0),
        *(A.Sharpen(), A.Posterize(), A.Solarize(), A.AutoContrast(), A.Equalize(), A.NoOp(p=0.5)),
    ]
    return A.OneOf(operations, p=probability)


def _timm() -> Any:
    policy = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
    create_transform = importlib.import_module("timm.data").create_transform
    return create_transform(_SIDE, is_training=True, interpolation="bicubic", **policy)


RECIPES = {
    "crop": Recipe(_v2, _nearest),
    "trivial": Recipe(
        lambda: _v2(v2.TrivialAugmentWide(interpolation="bilinear"), last=(v2.RandomErasing(0.1),)),
        lambda: _nearest(_one_operation(cv2.INTER_LINEAR, 1), last=(A.Erasing(p=0.1),)),
        exact=False,  # which matters only for tensors
    ),
    "jitter": Recipe(
        lambda: _v2(
            v2.RandomApply([v2.ColorJitter(*_JITTER)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(23)], 0.5),
        ),
        lambda: _nearest(
            A.ColorJitter(*_JITTER, p=0.8),
            A.ToGray(p=0.2),
            A.GaussianBlur((23, 23), (0.1, 2), p=0.5),
        ),
        exact=False,
    ),
    "timm": Recipe(
        _timm,
        lambda: _nearest(
            *[_one_operation(cv2.INTER_CUBIC, 0.5) for _ in range(2)],
            last=(A.Erasing(fill="random", p=0.25),),
            filter=cv2.INTER_CUBIC,
        ),
    ),
    "masks": Recipe(
        lambda: _v2(v2.SanitizeBoundingBoxes()),
        lambda: _nearest(bbox_params=A.BboxParams("pascal_voc", ["labels"])),
    ),
}

"""The steps of timm and open_clip, which draw from Python's generator."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch

from samepix.arithmetic.augment import PILLOW
from samepix.arithmetic.augment.adjustments import Adjustment
from samepix.core.geometry import Size
from samepix.dropin.torchvision import color, geometry
from samepix.dropin.torchvision.geometry import Api
from samepix.dropin.torchvision.layer import Layer, NotFusable
from samepix.dropin.torchvision.sample import Sample
from samepix.dropin.torchvision.steps.moves import largest_crop
from samepix.dropin.torchvision.steps.registry import OPEN_CLIP, TIMM, handles

_ATTEMPTS = 10
_FULL_LEVEL = 10.0
_SOLARIZE_ADD_BELOW = 128


def _chosen(interpolation: Any) -> Any:
    return (
        random.choice(interpolation) if isinstance(interpolation, list | tuple) else interpolation
    )


def _sides(area: float, log_ratio: Sequence[float]) -> Size:
    ratio = math.exp(random.uniform(log_ratio[0], log_ratio[1]))
    return round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))


@handles("RandomResizedCropAndInterpolation", TIMM)
def resized_crop(step: Any, sample: Sample) -> None:
    (rows, columns), log_ratio = sample.size, [math.log(ratio) for ratio in step.ratio]
    for _ in range(_ATTEMPTS):
        width, height = _sides(random.uniform(*step.scale) * (rows * columns), log_ratio)
        if width <= columns and height <= rows:
            top, left = random.randint(0, rows - height), random.randint(0, columns - width)
            break
    else:
        top, left, height, width = largest_crop(sample.size, step.ratio)
    window = {"top": top, "left": left, "height": height, "width": width}
    filter = _chosen(step.interpolation)
    sample.apply(step, geometry.resized_crop, **window, size=step.size, interpolation=filter)


@handles("ResizeKeepRatio", TIMM, OPEN_CLIP)
def resize_keep_ratio(step: Any, sample: Sample) -> None:
    """Let the library draw the size, from a tensor that has only a shape."""
    by_area = [step.random_scale_area] if hasattr(step, "random_scale_area") else []
    scaling = step.random_scale_prob, step.random_scale_range, *by_area
    stand_in = torch.empty(1, *sample.size, device="meta")
    aspect = step.random_aspect_prob, step.random_aspect_range
    size = step.get_params(stand_in, step.size, step.longest, *scaling, *aspect)
    sample.apply(step, geometry.resize, size=size, interpolation=_chosen(step.interpolation))


def _crop_or_pad(step: Any, sample: Sample, top: int, left: int) -> None:
    (height, width), (rows, columns) = step.size, sample.size
    overhangs = -left, -top, left + width - columns, top + height - rows
    if max(overhangs) > 0:
        padding, mode = (
            [max(each, 0) for each in overhangs],
            getattr(step, "padding_mode", "constant"),
        )
        sample.apply(step, geometry.pad, padding=padding, fill=step.fill, padding_mode=mode)
    sample.apply(
        step, geometry.crop, top=max(top, 0), left=max(left, 0), height=height, width=width
    )


@handles("CenterCropOrPad", TIMM, OPEN_CLIP)
def center_crop_or_pad(step: Any, sample: Sample) -> None:
    _crop_or_pad(step, sample, *map(geometry.centered, sample.size, step.size))


@handles("RandomCropOrPad", TIMM)
def random_crop_or_pad(step: Any, sample: Sample) -> None:
    spares = [have - wanted for have, wanted in zip(sample.size, step.size, strict=True)]
    top, left = (random.randint(0, abs(spare)) * (-1 if spare < 0 else 1) for spare in spares)
    _crop_or_pad(step, sample, top, left)


@handles("RandomErasing", TIMM)
def erasing(step: Any, sample: Sample) -> None:
    channels, rows, columns = sample.image.shape
    if sample.image.is_pillow or str(step.device) != "cpu":
        sample.pass_on(step, "it is not given a tensor, or draws on another device")
    elif random.random() <= step.probability:
        fewest, most, dtype = step.min_count, step.max_count, getattr(torch, sample.image.dtype)
        count = fewest if fewest == most else random.randint(fewest, most)
        for _ in range(count):
            for _ in range(_ATTEMPTS):
                area = random.uniform(step.min_area, step.max_area) * (rows * columns) / count
                height, width = _sides(area, step.log_aspect_ratio)
                if width < columns and height < rows:
                    top, left = random.randint(0, rows - height), random.randint(0, columns - width)
                    patch = torch.empty(
                        channels, *((height, width) if step.per_pixel else (1, 1)), dtype=dtype
                    )
                    patch = patch.normal_() if step.per_pixel or step.rand_color else patch.zero_()
                    sample.apply(step, color.erase, i=top, j=left, h=height, w=width, v=patch)
                    break


def _posterize(layer: Layer, api: Api, bits: int) -> None:
    if bits < 1:
        layer.adjust(PILLOW, Adjustment.BRIGHTNESS, 0)
    elif bits < 8:
        color.posterize(layer, api, bits)


def _solarize_add(layer: Layer, api: Api, amount: int) -> None:
    layer.adjust(PILLOW, Adjustment.SOLARIZE_ADD, _SOLARIZE_ADD_BELOW, amount)


def _desaturate(layer: Layer, api: Api, amount: float) -> None:
    color.adjust_saturation(layer, api, min(1.0, max(0.0, 1.0 - amount)))


# By the names of timm's functions.
_COLOR_OPS: dict[str, Callable[..., None]] = {
    "auto_contrast": color.autocontrast,
    "equalize": color.equalize,
    "invert": color.invert,
    "solarize": color.solarize,
    "solarize_add": _solarize_add,
    "posterize": _posterize,
    "contrast": color.adjust_contrast,
    "color": color.adjust_saturation,
    "desaturate": _desaturate,
    "brightness": color.adjust_brightness,
    "sharpness": color.adjust_sharpness,
}
# The entry of the identity matrix that each of these replaces. A rotation has none.
_WARP_OPS = {
    "rotate": None,
    "shear_x": 1,
    "shear_y": 3,
    "translate_x_abs": 2,
    "translate_x_rel": 2,
    "translate_y_abs": 5,
    "translate_y_rel": 5,
}


def _function_name(step: Any) -> str:
    """Return the name of an ``AugmentOp``'s function, or nothing if it is not timm's own."""
    return step.aug_fn.__name__ if getattr(step.aug_fn, "__module__", "").startswith(TIMM) else ""


def missing_operation(step: Any) -> str | None:
    """Return why an ``AugmentOp`` is never fused, if that is so."""
    name = _function_name(step)
    is_known = name in _COLOR_OPS or name in _WARP_OPS
    return None if is_known else f"samepix does not have timm's {step.name}"


@handles("AugmentOp", TIMM)
def augment_op(step: Any, sample: Sample) -> None:
    if not sample.image.is_pillow:
        sample.pass_on(step, "the image is not a Pillow image")
        return
    if step.prob < 1.0 and random.random() > step.prob:
        return
    level, spread = step.magnitude, step.magnitude_std
    if spread > 0:
        level = random.uniform(0, level) if math.isinf(spread) else random.gauss(level, spread)
    level = max(0.0, min(level, step.magnitude_max or _FULL_LEVEL))
    arguments: Any = () if step.level_fn is None else step.level_fn(level, step.hparams)
    name, keywords = _function_name(step), step.kwargs
    if name in _WARP_OPS:
        keywords = {**keywords, "resample": _chosen(keywords["resample"])}

    def fused(layer: Layer, api: Api) -> None:
        if name in _COLOR_OPS:
            _COLOR_OPS[name](layer, api, *arguments)
        elif name in _WARP_OPS:
            _warp(layer, api, name, arguments[0], keywords["resample"], keywords["fillcolor"])
        else:
            raise NotFusable(missing_operation(step))

    sample.fuse(step, 0, fused, lambda image: step.aug_fn(image, *arguments, **keywords))


def _warp(layer: Layer, api: Api, name: str, amount: float, filter: int, fill: Any) -> None:
    if not isinstance(fill, tuple) or len(fill) != layer.channels:
        raise NotFusable("its fill does not have one value for each channel")
    if (entry := _WARP_OPS[name]) is None:
        geometry.rotate(layer, api, amount, filter, fill)
        return
    if name.endswith("_rel"):
        amount *= layer.width if entry == 2 else layer.height
    matrix = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]
    matrix[entry] = amount
    geometry.pillow_transform(layer, matrix, (layer.height, layer.width), filter, fill)

"""Steps that draw nothing, and change an image's class, type or scale."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from samepix.dropin.torchvision import color, geometry
from samepix.dropin.torchvision.geometry import Api
from samepix.dropin.torchvision.layer import Layer, NotFusable
from samepix.dropin.torchvision.sample import Sample, kind_of, transformed
from samepix.dropin.torchvision.steps.registry import OPEN_CLIP, TIMM, V1, V2, handles


def _convert(
    step: Any, sample: Sample, kinds: Any, fused: Callable[..., None], **arguments: Any
) -> None:
    """Convert the images of these classes. Which leaves count as images may then change."""
    for index in sample.images:
        if issubclass(kind_of(sample.leaves[index]), kinds):
            sample.fuse(step, index, fused, partial(_original, step), **arguments)
    keeps_images = fused is color.to_dtype or arguments.get("kind") is tv_tensors.Image
    if not (sample.is_bare or keeps_images):
        sample.classify()


def _original(step: Any, value: Any, **_: Any) -> Any:
    return transformed(step, value, {}) if isinstance(step, v2.Transform) else step(value)


def _become(layer: Layer, api: Api, kind: type) -> None:
    layer.become(kind)


@handles("Identity", V2)
def identity(step: Any, sample: Sample) -> None:
    pass


@handles("ToTensor", V1, takes_arrays=True)
def v1_to_tensor(step: Any, sample: Sample) -> None:
    sample.apply(step, color.to_tensor)


@handles("ToTensor", V2, takes_arrays=True)
@handles("MaybeToTensor", TIMM, takes_arrays=True)
def to_tensor(step: Any, sample: Sample) -> None:
    _convert(step, sample, (PIL.Image.Image, np.ndarray), color.to_tensor)


@handles("MaybeToTensor", OPEN_CLIP, takes_arrays=True)
def open_clip_to_tensor(step: Any, sample: Sample) -> None:
    if sample.image.kind is not torch.Tensor:
        sample.apply(step, color.to_tensor)
    elif "float" not in sample.image.dtype:
        sample.apply(step, color.to_dtype, dtype=torch.float32)


@handles("PILToTensor", V1)
def v1_pil_to_tensor(step: Any, sample: Sample) -> None:
    sample.apply(step, color.pil_to_tensor)


@handles("PILToTensor", V2)
@handles("MaybePILToTensor", TIMM)
def pil_to_tensor(step: Any, sample: Sample) -> None:
    _convert(step, sample, PIL.Image.Image, color.pil_to_tensor)


@handles("ToImage", V2, takes_arrays=True)
def to_image(step: Any, sample: Sample) -> None:
    if sample.is_bare and not (layer := sample.leaves[0]).erased:
        layer.become(tv_tensors.Image)
    else:
        _convert(step, sample, object, _become, kind=tv_tensors.Image)


@handles("ToPILImage", V1, V2, takes_arrays=True)
def to_pillow(step: Any, sample: Sample) -> None:
    def convert(layer: Layer, api: Api) -> None:
        if layer.dtype != "uint8" or step.mode is not None or layer.is_pillow:
            raise NotFusable("it is given a mode, or no uint8 tensor or array")
        layer.become(PIL.Image.Image)

    _convert(
        step, sample, (torch.Tensor, np.ndarray) if sample.api(step).is_v2 else object, convert
    )


@handles("ToPureTensor", V2)
def to_pure_tensor(step: Any, sample: Sample) -> None:
    _convert_targets(step, sample)
    _convert(step, sample, tv_tensors.Image, _become, kind=torch.Tensor)


def _convert_targets(step: Any, sample: Sample) -> None:
    for index in sample.targets:
        sample.leaves[index] = transformed(step, sample.leaf_value(index), {})


@handles("ConvertImageDtype", V1, V2)
def convert_dtype(step: Any, sample: Sample) -> None:
    _convert_targets(step, sample)
    if sample.api(step).is_v2:
        _convert(step, sample, torch.Tensor, color.to_dtype, dtype=step.dtype)
    else:
        sample.apply(step, color.to_dtype, dtype=step.dtype)


@handles("ToDtype", V2)
def to_dtype(step: Any, sample: Sample) -> None:
    if not isinstance(step.dtype, dict):
        if sample.is_bare and sample.leaves[0].kind is not PIL.Image.Image:
            sample.apply(step, color.to_dtype, dtype=step.dtype, scale=step.scale)
        else:
            _convert(step, sample, torch.Tensor, color.to_dtype, dtype=step.dtype, scale=step.scale)
        return

    def by_class(layer: Layer, api: Api) -> None:
        if layer.kind not in step.dtype and "others" not in step.dtype:
            raise NotFusable("it has no type for images")
        if (dtype := step.dtype.get(layer.kind, step.dtype.get("others"))) is not None:
            color.to_dtype(layer, api, dtype, step.scale)

    _convert_targets(step, sample)
    _convert(step, sample, torch.Tensor, by_class)


@handles("Normalize", V1, V2)
def normalize(step: Any, sample: Sample) -> None:
    for index in sample.images:
        if sample.leaves[index].kind is PIL.Image.Image:
            sample.pass_on(step, "the image is a Pillow image")
            return
    sample.apply(step, color.normalize, mean=step.mean, std=step.std, inplace=step.inplace)


@handles("RGB", V2)
def rgb(step: Any, sample: Sample) -> None:
    sample.apply(step, color.grayscale_to_rgb)


@handles("_convert_to_rgb", OPEN_CLIP)
@handles("MaybeConvertMode", OPEN_CLIP)
def convert_mode(step: Any, sample: Sample) -> None:
    is_function = not hasattr(step, "mode")
    if sample.image.is_pillow and (is_function or step.mode == "RGB"):
        sample.fuse(step, 0, color.grayscale_to_rgb, step)
    elif sample.image.is_pillow or is_function:
        sample.pass_on(step, "it does not convert a Pillow image to RGB")


@handles("ImageClassification", V1)
@handles("SemanticSegmentation", V1)
@handles("ObjectDetection", V1)
def preset(step: Any, sample: Sample) -> None:
    """Run ``weights.transforms()``. Each class has only the settings of its own steps."""
    if getattr(step, "resize_size", None) is not None:
        filtering = {"interpolation": step.interpolation, "antialias": step.antialias}
        sample.apply(step, geometry.resize, size=step.resize_size, **filtering)
    if hasattr(step, "crop_size"):
        sample.apply(step, geometry.center_crop, output_size=step.crop_size)
    if sample.image.is_pillow:
        sample.apply(step, color.pil_to_tensor)
    sample.apply(step, color.to_dtype, dtype=torch.float32)
    if hasattr(step, "mean"):
        sample.apply(step, color.normalize, mean=step.mean, std=step.std)

"""The steps of torchvision that move pixels: crops, resizes, flips, pads and warps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.dropin.torchvision import draws, geometry
from samepix.dropin.torchvision.boxes import Boxes
from samepix.dropin.torchvision.layer import Layer
from samepix.dropin.torchvision.sample import Sample, kind_of, transformed
from samepix.dropin.torchvision.steps.registry import V1, V2, handles

F = np.float32  # torchvision scales some draws as tensors, and so in float32


def fill_of(step: Any, sample: Sample) -> Any:
    """Return a warp's fill: v2's for each class, or v1's, which is a list for a tensor."""
    if sample.api(step).is_v2:
        return step._fill
    if sample.image.is_pillow or step.fill is None:
        return step.fill
    is_single = isinstance(step.fill, int | float)
    return [
        float(each) for each in ([step.fill] * sample.image.channels if is_single else step.fill)
    ]


@handles("RandomHorizontalFlip", V1, V2)
def horizontal_flip(step: Any, sample: Sample) -> None:
    if draws.happens(step.p):
        sample.apply(step, geometry.hflip)


@handles("RandomVerticalFlip", V1, V2)
def vertical_flip(step: Any, sample: Sample) -> None:
    if draws.happens(step.p):
        sample.apply(step, geometry.vflip)


@handles("CenterCrop", V1, V2)
def center_crop(step: Any, sample: Sample) -> None:
    sample.apply(step, geometry.center_crop, output_size=step.size)


@handles("Pad", V1, V2)
def pad(step: Any, sample: Sample) -> None:
    _pad(step, sample, step.padding)


def _pad(step: Any, sample: Sample, padding: Any) -> None:
    fill = step._fill if sample.api(step).is_v2 else step.fill
    mode = getattr(step, "padding_mode", "constant")
    sample.apply(step, geometry.pad, padding=padding, fill=fill, padding_mode=mode)


@handles("RandomZoomOut", V2)
def zoom_out(step: Any, sample: Sample) -> None:
    if draws.happens(step.p):
        (height, width), zoom = sample.size, _scaled_draw(*step.side_range)
        spare_x, spare_y = int(width * zoom) - width, int(height * zoom) - height
        left, top = int(spare_x * F(draws.uniform())), int(spare_y * F(draws.uniform()))
        _pad(step, sample, [left, top, spare_x - left, spare_y - top])


def _scaled_draw(low: float, high: float) -> np.float32:
    return F(low) + F(draws.uniform()) * F(high - low)


@handles("RandomCrop", V1)
def v1_crop(step: Any, sample: Sample) -> None:
    height, width = step.size
    if step.padding is not None:
        _pad(step, sample, step.padding)
    if step.pad_if_needed and (missing := width - sample.size[1]) > 0:
        _pad(step, sample, [missing, 0])
    if step.pad_if_needed and (missing := height - sample.size[0]) > 0:
        _pad(step, sample, [0, missing])
    spare_y, spare_x = sample.size[0] - height, sample.size[1] - width
    if min(spare_y, spare_x) < 0:
        step.get_params(sample.value(), step.size)  # which raises torchvision's error
    if spare_y or spare_x:
        top, left = draws.integer(spare_y + 1), draws.integer(spare_x + 1)
        sample.apply(step, geometry.crop, top=top, left=left, height=height, width=width)


@handles("RandomCrop", V2)
def v2_crop(step: Any, sample: Sample) -> None:
    (height, width), (left, right, top, bottom) = step.size, step.padding or (0, 0, 0, 0)
    spare_y, spare_x = top + sample.size[0] + bottom - height, left + sample.size[1] + right - width
    if min(spare_y, spare_x) < 0 and not step.pad_if_needed:
        sample.call(step, sample.value())  # which raises torchvision's error
        return
    more_y, more_x = max(-spare_y, 0), max(-spare_x, 0)  # on both sides
    padding = [left + more_x, top + more_y, right + more_x, bottom + more_y]
    top, left = (draws.integer(abs(spare) + 1) if spare else 0 for spare in (spare_y, spare_x))
    if any(padding):
        _pad(step, sample, padding)
    if spare_y or spare_x:
        sample.apply(step, geometry.crop, top=top, left=left, height=height, width=width)


@handles("RandomResizedCrop", V1, V2)
def resized_crop(step: Any, sample: Sample) -> None:
    image = sample.image
    rows, columns, log_ratio = image.height, image.width, draws.log_ratio(step)
    widths, heights = range(1, columns + 1), range(1, rows + 1)
    if sides := draws.rectangle_sides(rows * columns, step.scale, log_ratio, widths, heights):
        width, height = sides
        top, left = draws.integer(rows - height + 1), draws.integer(columns - width + 1)
    else:
        top, left, height, width = largest_crop(sample.size, step.ratio)
    sample.apply(
        step,
        geometry.resized_crop,
        top=top,
        left=left,
        height=height,
        width=width,
        size=step.size,
        interpolation=step.interpolation,
        antialias=step.antialias,
    )


def largest_crop(size: Size, ratios: Sequence[float]) -> tuple[int, int, int, int]:
    """Return the largest central rectangle whose width over its height is within the ratios."""
    height, width = rows, columns = size
    if columns / rows < min(ratios):
        height = round(columns / min(ratios))
    elif columns / rows > max(ratios):
        width = round(rows * max(ratios))
    return (rows - height) // 2, (columns - width) // 2, height, width


@handles("RandomIoUCrop", V2)
def iou_crop(step: Any, sample: Sample) -> None:
    """Let torchvision search for the crop, which needs only the boxes."""
    indices = [i for i in sample.targets if kind_of(sample.leaves[i]) is tv_tensors.BoundingBoxes]
    if not indices:
        sample.call(step, sample.value())  # which raises torchvision's error
        return
    search = getattr(step, "make_params", None) or step._get_params  # before torchvision 0.21
    if found := search([sample.leaf_value(indices[0])]):
        is_kept = found.pop("is_within_crop_area")
        sample.apply(step, geometry.crop, **found)
        for index in indices:
            sample.compute_leaf(index)[~is_kept] = 0


@handles("SanitizeBoundingBoxes", V2)
def sanitize(step: Any, sample: Sample) -> None:
    """Drop boxes with their labels and masks. The images stay pending, as do maps of classes."""
    leaves = sample.leaves
    found = [leaves[i] for i in sample.targets if kind_of(leaves[i]) is tv_tensors.BoundingBoxes]
    boxes = found[0] if len(found) == 1 and type(found[0]) is Boxes else None
    labels: Any = None
    if boxes is not None and step.labels_getter == "default":
        labels = step._labels_getter(sample.assembled(leaves))
    if (
        boxes is None
        or type(labels) is not torch.Tensor
        or labels.shape[:1] != (len(boxes.corners),)
    ):
        _sanitize_with_torchvision(step, sample)
        return
    is_valid = boxes.valid(step.min_size, step.min_area)
    boxes.corners, drops_any = boxes.corners[is_valid], False in is_valid.tolist()
    for index, leaf in enumerate(leaves):
        if leaf is labels:
            leaves[index] = _kept_labels(labels, is_valid)
        elif drops_any and kind_of(leaf) is tv_tensors.Mask:
            is_map = type(leaf) is Layer and leaf.mask_like.ndim == 2
            if not is_map or leaf.height == len(is_valid):
                parameters = {"valid": torch.from_numpy(is_valid), "labels": None}
                leaves[index] = transformed(step, sample.leaf_value(index), parameters)


def _kept_labels(labels: Any, is_valid: Array) -> Any:
    if labels.dtype is torch.int64 and labels.is_cpu:  # NumPy indexes several times as fast
        return torch.from_numpy(labels.numpy()[is_valid])
    return labels[torch.from_numpy(is_valid)]


def _sanitize_with_torchvision(step: Any, sample: Sample) -> None:
    images = [sample.leaves[index] for index in sample.images]
    for index in range(len(sample.leaves)):
        if index not in sample.images:
            sample.compute_leaf(index)
    is_plain = any(layer.kind is torch.Tensor for layer in images)
    may_be_labels = is_plain and sample.images[0] > 0
    sample.call(step, sample.value() if may_be_labels else sample.assembled(sample.leaves))


def _resize(step: Any, sample: Sample, size: Any, max_size: int | None = None) -> None:
    filtering = {"interpolation": step.interpolation, "antialias": step.antialias}
    sample.apply(step, geometry.resize, size=size, max_size=max_size, **filtering)


@handles("Resize", V1, V2)
def resize(step: Any, sample: Sample) -> None:
    _resize(step, sample, step.size, step.max_size)


@handles("RandomResize", V2)
def random_resize(step: Any, sample: Sample) -> None:
    _resize(step, sample, [draws.integer(step.max_size, start=step.min_size)])


@handles("ScaleJitter", V2)
def scale_jitter(step: Any, sample: Sample) -> None:
    height, width = sample.size
    fit = min(step.target_size[1] / height, step.target_size[0] / width)
    scale = F(fit) * _scaled_draw(*step.scale_range)
    _resize(step, sample, [int(height * scale), int(width * scale)])


@handles("RandomShortestSize", V2)
def shortest_size(step: Any, sample: Sample) -> None:
    size = sample.size
    scale = step.min_size[draws.integer(len(step.min_size))] / min(size)
    if step.max_size is not None:
        scale = min(scale, step.max_size / max(size))
    _resize(step, sample, [int(side * scale) for side in size])


def _warping(step: Any, sample: Sample) -> dict[str, Any]:
    return {
        "interpolation": step.interpolation,
        "fill": fill_of(step, sample),
        "center": step.center,
    }


@handles("RandomRotation", V1, V2)
def rotation(step: Any, sample: Sample) -> None:
    angle = draws.uniform(*step.degrees)
    sample.apply(step, geometry.rotate, angle=angle, expand=step.expand, **_warping(step, sample))


@handles("RandomAffine", V1, V2)
def affine(step: Any, sample: Sample) -> None:
    angle, translate, shear = draws.uniform(*step.degrees), [0, 0], [0.0, 0.0]
    if step.translate is not None:
        reaches = [
            share * side for share, side in zip(step.translate, sample.size[::-1], strict=True)
        ]
        translate = [round(draws.uniform(-reach, reach)) for reach in reaches]
    scale = 1.0 if step.scale is None else draws.uniform(*step.scale)
    for axis in range(len(step.shear or ()) // 2):
        shear[axis] = draws.uniform(*step.shear[2 * axis : 2 * axis + 2])
    drawn = {"angle": angle, "translate": translate, "scale": scale, "shear": shear}
    sample.apply(step, geometry.affine, **drawn, **_warping(step, sample))

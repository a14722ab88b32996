"""Builds the outputs of each family of processors: their keys, nesting, masks and padding."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samepix.arithmetic.sizes.grids import grids_up_to
from samepix.core.geometry import Size
from samepix.dropin.allocation import torch
from samepix.dropin.transformers.call import ProcessorCall, split
from samepix.errors import InputError
from samepix.importers.transformers.vlm_families import AMONG_OTHERS

Outputs = dict[str, Any]
# These stay lists, whatever return_tensors is.
NEVER_TENSORS = ("rows", "cols", "num_tiles")
_NO_POSITION = -1


def _images(call: ProcessorCall) -> Outputs:
    return {"pixel_values": call.listed(call.rows())}


def _fill_mask(mask: Any, size: Size) -> None:
    """Write ones over the image and zeros over its padding, setting each value once."""
    height, width = size
    mask[..., :height, :width] = 1
    mask[..., :height, width:] = 0
    mask[..., height:, :] = 0


def _pixel_mask(call: ProcessorCall) -> Outputs:
    if call.padding is None:
        return {}
    masks = call.allocator.empty((len(call.images), *call.plans[0].result.size), "int64")
    for mask, size in zip(masks, call.unpadded_sizes, strict=True):
        _fill_mask(mask, size)
    return {"pixel_mask": masks}


def _listed(call: ProcessorCall, outputs: Outputs) -> Outputs:
    return {key: call.listed(value) for key, value in outputs.items()}


def _images_and_mask(call: ProcessorCall) -> Outputs:
    return _images(call) | _listed(call, _pixel_mask(call))


def _mask_and_images(call: ProcessorCall) -> Outputs:
    return dict(reversed(_images_and_mask(call).items()))


def _detr(call: ProcessorCall) -> Outputs:
    """Return DETR's outputs, which the torchvision backend always stacks."""
    pixels = call.rows()
    outputs = _pixel_mask(call) | {"pixel_values": pixels}
    return outputs if call.allocator.tensors else _listed(call, outputs)


def _as_shapes(call: ProcessorCall, sizes: Sequence[Size]) -> list[Any]:
    """Return the sizes in the type that slicing the shape of the original's arrays gives."""
    return list(map(torch().Size if call.allocator.tensors else tuple, sizes))


def _sam2(call: ProcessorCall) -> Outputs:
    return _images(call) | {"original_sizes": _as_shapes(call, call.source_sizes)}


def _sam(call: ProcessorCall) -> Outputs:
    return _sam2(call) | {"reshaped_input_sizes": _as_shapes(call, call.resized_sizes)}


def _frames(call: ProcessorCall) -> Outputs:
    return {
        "pixel_values": call.nested(call.rows(), call.prompts, lists=not call.allocator.tensors)
    }


def _pixtral(call: ProcessorCall) -> Outputs:
    pixels = call.rows() if call.padding else call.listed(call.rows())
    return {"pixel_values": pixels, "image_sizes": _as_shapes(call, call.unpadded_sizes)}


def _apertus(call: ProcessorCall) -> Outputs:
    return _pixtral(call) | {"image_sizes": list(map(list, call.unpadded_sizes))}


def _patches(call: ProcessorCall) -> Outputs:
    if isinstance(pixels := call.rows(), list):
        raise InputError("some images are gray and some are not", hint="pass do_convert_rgb=True")
    grids = np.array([plan.grid for plan in call.plans], np.int64)
    return {"pixel_values": pixels, "image_grid_thw": call.allocator.on_host(grids)}


def _square_patches(call: ProcessorCall) -> Outputs:
    outputs, side = _patches(call), call.settings["patch_size"]
    pixels = outputs["pixel_values"]
    return outputs | {"pixel_values": pixels.reshape(len(pixels), -1, side, side)}


def _patches_and_merges(call: ProcessorCall) -> Outputs:
    merges = np.full(len(call.images), call.settings["merge_size"], np.int64)
    return _patches(call) | {"image_merge_sizes": call.allocator.on_host(merges)}


def _siglip2(call: ProcessorCall) -> Outputs:
    length = call.settings["max_num_patches"]
    pixels = call.padded_rows([1] * len(call.images), length)
    masks = (np.arange(length) < np.array(call.counts)[:, None]).astype(np.int32)
    shapes: Any = [plan.grid[1:] for plan in call.plans]
    if call.settings.get("return_tensors"):  # NumPy converts a list faster than torch does
        shapes = call.allocator.on_host(np.array(shapes, np.int64))
    return {
        "pixel_values": call.listed(pixels),
        "pixel_attention_mask": call.listed(call.allocator.on_host(masks)),
        "spatial_shapes": shapes,
    }


def _gemma4(call: ProcessorCall) -> Outputs:
    pooled = call.settings["pooling_kernel_size"] ** 2
    length = call.settings["max_soft_tokens"] * pooled
    pixels = call.padded_rows([1] * len(call.images), length)
    positions = np.full((len(call.images), length, 2), _NO_POSITION, np.int64)
    for xy, plan in zip(positions, call.plans, strict=True):
        xy[: plan.rows, 1], xy[: plan.rows, 0] = np.divmod(np.arange(plan.rows), plan.grid[2])
    return {
        "pixel_values": pixels,
        "image_position_ids": call.allocator.on_device(positions),
        "num_soft_tokens_per_image": [count // pooled for count in call.counts],
    }


def _gemma3(call: ProcessorCall) -> Outputs:
    return _images(call) | {"num_crops": [count - 1 for count in call.counts]}


def _internvl(call: ProcessorCall) -> Outputs:
    return _images(call) | {"num_patches": call.counts}


def _llava_next(call: ProcessorCall) -> Outputs:
    if call.settings["do_pad"]:
        pixels = call.listed(call.padded_rows([1] * len(call.images)))
    else:
        pixels = call.nested(call.rows(), call.counts)
    return {"pixel_values": pixels, "image_sizes": call.source_sizes}


def _llava_onevision(call: ProcessorCall) -> Outputs:
    is_nested = isinstance(call.given, list | tuple) and isinstance(call.given[0], list | tuple)
    prompts = [len(each) for each in call.given if each] if is_nested else [1] * len(call.images)
    groups = split(range(len(call.images)), prompts)
    in_long_prompts = [index for group in groups if len(group) > 1 for index in group]
    call.override(in_long_prompts, {AMONG_OTHERS: True})
    return _llava_next(call) | {"batch_num_images": prompts}


def _attention_masks(call: ProcessorCall, pixels: Any) -> Any:
    masks = call.allocator.empty((*pixels.shape[:2], *pixels.shape[3:]), "int64")
    counts, sizes = split(call.counts, call.prompts), split(call.unpadded_sizes, call.prompts)
    for prompt, tile_counts, tile_sizes in zip(masks, counts, sizes, strict=True):
        for tiles, size in zip(split(prompt, tile_counts), tile_sizes, strict=True):
            _fill_mask(tiles, size)
        prompt[sum(tile_counts) :] = 0
    return masks


def _idefics(call: ProcessorCall) -> Outputs:
    if call.settings["do_pad"]:
        pixels = call.padded_rows(call.prompts)
        outputs = {"pixel_values": pixels, "pixel_attention_mask": _attention_masks(call, pixels)}
    else:
        counts = list(map(sum, split(call.counts, call.prompts)))
        outputs = {"pixel_values": call.nested(call.rows(), counts, lists=True)}
    if call.settings.get("return_row_col_info"):
        for key, axis in (("rows", 1), ("cols", 2)):
            lengths = [plan.grid[axis] if plan.rows > 1 else 0 for plan in call.plans]
            outputs[key] = split(lengths, call.prompts)
    return outputs


def _by_prompt(values: Sequence[int], prompts: Sequence[int]) -> Any:
    """Return one value for each image in a ``(prompts, max images)`` array, padded with zeros."""
    slots = np.zeros((len(prompts), max(prompts)), np.int64)
    slots[np.arange(max(prompts)) < np.array(prompts)[:, None]] = values
    return slots


def _mllama(call: ProcessorCall) -> Outputs:
    limit, tiles = call.settings["max_image_tiles"], _by_prompt(call.counts, call.prompts)
    pixels = call.padded_rows(np.minimum(tiles, 1).ravel().tolist(), limit)
    numbers = [grids_up_to(limit).index(plan.grid[1:]) + 1 for plan in call.plans]
    mask = np.arange(limit) < np.maximum(tiles, 1)[..., None]
    return {
        "pixel_values": pixels.reshape(*tiles.shape, *pixels.shape[1:]),
        "aspect_ratio_ids": call.allocator.on_device(_by_prompt(numbers, call.prompts)),
        "aspect_ratio_mask": call.allocator.on_device(mask.astype(np.int64)),
        "num_tiles": split(call.counts, call.prompts),
    }


# The keys are the `returns` fields of `PROCESSORS`.
OUTPUTS: dict[str, Callable[[ProcessorCall], Outputs]] = {
    "images": _images,
    "images, mask": _images_and_mask,
    "mask, images": _mask_and_images,
    "detr": _detr,
    "sam": _sam,
    "sam2": _sam2,
    "frames": _frames,
    "pixtral": _pixtral,
    "apertus": _apertus,
    "patches": _patches,
    "square patches": _square_patches,
    "patches, merges": _patches_and_merges,
    "siglip2": _siglip2,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "internvl": _internvl,
    "llava-next": _llava_next,
    "llava-onevision": _llava_onevision,
    "idefics": _idefics,
    "mllama": _mllama,
}

"""Builds the outputs of each family of processors: nesting, masks and padding.

`containers` then picks the keys that the release returns, and converts their values.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from samepix.arithmetic.sizes.grids import grids_up_to
from samepix.core.geometry import Size
from samepix.dropin.transformers.call import ProcessorCall, split
from samepix.dropin.transformers.views import VIEWS
from samepix.errors import InputError
from samepix.importers.transformers.quirks import Quirk
from samepix.importers.transformers.vlm_families import AMONG_OTHERS

Outputs = dict[str, Any]
_NO_POSITION = -1


def _images(call: ProcessorCall) -> Outputs:
    return {"pixel_values": call.rows()}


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


def _images_and_mask(call: ProcessorCall) -> Outputs:
    return _images(call) | _pixel_mask(call)


def _sam(call: ProcessorCall) -> Outputs:
    resized = call.source_sizes if Quirk.REPORTS_SOURCE_SIZES in call.quirks else call.resized_sizes
    return _images(call) | {"original_sizes": call.source_sizes, "reshaped_input_sizes": resized}


def _frames(call: ProcessorCall) -> Outputs:
    pixels = call.nested(call.rows(), call.prompts)
    return {"pixel_values": pixels, "pixel_values_videos": pixels}


def _pixtral(call: ProcessorCall) -> Outputs:
    return _images(call) | {"image_sizes": call.unpadded_sizes}


def _patches(call: ProcessorCall) -> Outputs:
    if isinstance(pixels := call.rows(), list):
        raise InputError("some images are gray and some are not", hint="pass do_convert_rgb=True")
    grids = np.array([plan.grid for plan in call.plans], np.int64)
    return {"pixel_values": pixels, "image_grid_thw": grids, "image_grid_hw": grids[:, 1:].copy()}


def _video_patches(call: ProcessorCall) -> Outputs:
    pixels, grids, _ = _patches(call).values()
    return {"pixel_values_videos": pixels, "video_grid_thw": grids}


def _square_patches(call: ProcessorCall) -> Outputs:
    outputs, side = _patches(call), call.settings["patch_size"]
    pixels = outputs["pixel_values"]
    return outputs | {"pixel_values": pixels.reshape(len(pixels), -1, side, side)}


def _patches_and_merges(call: ProcessorCall) -> Outputs:
    merges = np.full(len(call.images), call.settings["merge_size"], np.int64)
    return _patches(call) | {"image_merge_sizes": merges}


def _siglip2(call: ProcessorCall) -> Outputs:
    length = call.settings["max_num_patches"]
    pixels = call.padded_rows([1] * len(call.images), length)
    masks = (np.arange(length) < np.array(call.counts)[:, None]).astype(np.int32)
    shapes = np.array([plan.grid[1:] for plan in call.plans], np.int64)
    return {"pixel_values": pixels, "pixel_attention_mask": masks, "spatial_shapes": shapes}


def _gemma4(call: ProcessorCall, is_merged: bool = False) -> Outputs:
    pooled = 1 if is_merged else call.settings["pooling_kernel_size"] ** 2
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
        pixels = call.padded_rows([1] * len(call.images))
    else:
        pixels = call.nested(call.rows(), call.counts)
    return {"pixel_values": pixels, "image_sizes": call.source_sizes}


def _llava_onevision(call: ProcessorCall) -> Outputs:
    is_nested = call.inputs.nesting in ("nested", "sparse")
    prompts = list(filter(None, call.prompts)) if is_nested else [1] * len(call.images)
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
        outputs = {"pixel_values": call.nested(call.rows(), counts)}
    if call.settings.get("return_row_col_info"):
        for key, axis in (("rows", 1), ("cols", 2)):
            lengths = [plan.grid[axis] if plan.rows > 1 else 0 for plan in call.plans]
            outputs[key] = split(lengths, call.prompts)
    return outputs


def _padded_frames(call: ProcessorCall) -> Outputs:
    """Return SmolVLM's clips, whose mask also covers the frames that pad a short clip."""
    if not call.settings["do_pad"]:
        return _frames(call)
    pixels = call.padded_rows(call.prompts)
    masks = call.allocator.empty((*pixels.shape[:2], *pixels.shape[3:]), "int64")
    for mask, size in zip(masks, split(call.unpadded_sizes, call.prompts), strict=True):
        _fill_mask(mask, size[0])
    return {"pixel_values": pixels, "pixel_attention_mask": masks}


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


def _granite(call: ProcessorCall) -> Outputs:
    pixels, counts = (
        call.padded_rows(call.prompts),
        list(map(sum, split(call.counts, call.prompts))),
    )
    masks = np.arange(pixels.shape[1]) < np.array(counts)[:, None]
    rows, columns = (split([x.grid[axis] for x in call.plans], call.prompts) for axis in (1, 2))
    outputs = {"pixel_values": pixels, "pixel_attention_mask": call.allocator.on_device(masks)}
    return outputs | {"rows": rows, "cols": columns}


def _grids(call: ProcessorCall) -> Outputs:
    grids = [plan.grid[1:] if plan.rows > 1 else (1, 1) for plan in call.plans]
    return _images(call) | {"grids": grids, "aspect_ratios": grids}


def _inkling(call: ProcessorCall) -> Outputs:
    if any(kind.key or 4 in kind.shape or "A" in kind.dtype for kind in call.inputs.kinds):
        raise InputError("alpha is not supported for this class")
    outputs, side = _patches(call), call.settings["size"]["height"]
    pixels = outputs["pixel_values"]
    frames = pixels.shape[1] // (side * side * 3)
    shape = (len(pixels), *([frames] if frames > 1 else []), side, side, 3)
    return outputs | {"pixel_values": pixels.reshape(shape), "num_patches": call.counts}


def _oneformer(call: ProcessorCall) -> Outputs:
    tasks = call.settings.get("task_inputs") or ["panoptic"]
    return _images_and_mask(call) | {"task_inputs": [f"the task is {task}" for task in tasks]}


# The keys are the `returns` fields of `PROCESSORS`.
OUTPUTS: dict[str, Callable[[ProcessorCall], Outputs]] = {
    "images": _images,
    "images, mask": _images_and_mask,
    "sam": _sam,
    "frames": _frames,
    "padded frames": _padded_frames,
    "pixtral": _pixtral,
    "video patches": _video_patches,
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
    "aria": lambda call: _images_and_mask(call) | {"num_crops": 1},
    "eomt": lambda call: _images(call) | {"patch_offsets": []},
    "gemma4 unified": partial(_gemma4, is_merged=True),
    "granite": _granite,
    "grids": _grids,
    "inkling": _inkling,
    "oneformer": _oneformer,
    "target sizes": lambda call: _images(call) | {"target_sizes": call.source_sizes},
    "tiles by image": lambda call: {"pixel_values": call.nested(call.rows(), call.counts)},
    "video llava": lambda call: dict.fromkeys(("pixel_values", "pixel_values_images"), call.rows()),
    **VIEWS,
}

"""Builds the outputs of classes that give several views of an image, or treat images differently.

Each view is a part of the call, with a pipeline of its own.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samepix.arithmetic.sizes import budgets, canvases, formulas
from samepix.arithmetic.sizes.grids import internvl
from samepix.core.geometry import Size, ceil_div
from samepix.core.spec import ImageSpec
from samepix.dropin.transformers.call import ProcessorCall, split
from samepix.errors import InputError, PipelineError
from samepix.image import Image
from samepix.importers.transformers.builder import PART
from samepix.importers.transformers.float_families import CONVERTED
from samepix.importers.transformers.quirks import Quirk, Quirks
from samepix.ops import Convert, Layout
from samepix.pipeline import Pipeline

Outputs = dict[str, Any]
_INK_BELOW = 200  # of 255, after the contrast is stretched
_STEP3_THIN_SIDE, _STEP3_THIN_ASPECT = 32, 4
_PHI4_FIXED_TOKENS = 256 + 1 + 16  # the thumbnail, a separator, and the thumbnail's row ends
_AS_BYTES = {"do_rescale": False, "do_grayscale": False}
_TO_RGB = Pipeline(Convert("rgb", source="rgb"), Layout("HWC"))
_TO_GRAY = {
    on_pillow: Pipeline(Convert("gray", source="rgb", like=like), Layout("HW"))
    for on_pillow, like in ((True, "pillow"), (False, "torchvision"))
}


def _where(call: ProcessorCall, condition: Callable[[Size], bool]) -> list[int]:
    return [index for index, size in enumerate(call.input_sizes) if condition(size)]


def _host_rgb(call: ProcessorCall) -> list[Any]:
    if call.settings.get("do_convert_rgb") and any(
        kind.dtype != "RGB" for kind in call.inputs.kinds
    ):
        raise InputError("this class's pixels are inspected only in RGB Pillow images")
    return [row.numpy() for row in _TO_RGB(call.images, device="cpu")]


def _without_margin(pixels: Any, on_pillow: bool) -> Any:
    gray = _TO_GRAY[on_pillow](pixels)[0].numpy()
    low, high = int(gray.min()), int(gray.max())
    if low == high:
        return pixels
    levels: Any = np.arange(high - low + 1, dtype=np.float64 if on_pillow else np.float32)
    limit = low + int((levels / (high - low) * 255 < _INK_BELOW).sum())
    rows, columns = (np.flatnonzero(gray.min(axis=axis) < limit) for axis in (1, 0))
    return pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def _pages(call: ProcessorCall) -> Outputs:
    if call.settings.get("do_crop_margin"):
        pages = [_without_margin(pixels, call.on_pillow) for pixels in _host_rgb(call)]
        call = call.with_arrays(pages, {})
    if call.settings["do_align_long_axis"]:
        lean = call.settings["size"]["height"] - call.settings["size"]["width"]
        call.override(_where(call, lambda size: (size[0] - size[1]) * lean < 0), {PART: True})
    return {"pixel_values": call.rows()}


def _gray(call: ProcessorCall, resizes_first: bool | None = None) -> Outputs:
    """Convert to gray the images whose channels differ at that step."""
    if call.settings["do_grayscale"]:
        if call.on_pillow if resizes_first is None else resizes_first:
            arrays = [np.moveaxis(row, 0, -1) for row in call.on_host(_AS_BYTES).rows()]
            call = call.with_arrays(arrays, {"do_resize": False})
        else:
            arrays = _host_rgb(call)
        coloured = [n for n, each in enumerate(arrays) if (each[..., 1:] != each[..., :1]).any()]
        if not call.on_pillow and Quirk.GRAYS_WHOLE_STACKS in call.quirks:
            shapes = {arrays[index].shape for index in coloured}
            coloured = [n for n, each in enumerate(arrays) if each.shape in shapes]
        call.override(coloured, {PART: True})
    return {"pixel_values": call.rows()}


def _pairs(call: ProcessorCall) -> Outputs:
    if set(call.prompts) != {2}:
        raise InputError("this class takes a pair of images, or a list of pairs")
    return {"pixel_values": call.nested(_gray(call, True)["pixel_values"], call.prompts)}


def _with_mirrored_edges(pixels: Any, quirks: Quirks) -> Any:
    """Mirror one pixel past each edge of the padded square where that pixel is not padding."""
    size, longer = pixels.shape[:2], max(pixels.shape[:2])
    if min(size) < 2 or (min(size) == longer - 1 and Quirk.GRAY_BACKGROUND in quirks):
        raise InputError(f"the edges of a {size[0]}x{size[1]} image are not reproduced")
    if min(size) == longer - 1:
        pixels = np.pad(pixels, [*((0, longer - side) for side in size), (0, 0)])
    after = [int(side == longer) for side in pixels.shape[:2]]
    return np.pad(pixels, [(1, after[0]), (1, after[1]), (0, 0)], "reflect")


def _blurred(call: ProcessorCall) -> Outputs:
    side, longers = call.settings["size"]["height"], list(map(max, call.input_sizes))
    if not call.on_pillow:
        longers = [max(longer, side) for longer in longers]
    elif small := _where(call, lambda size: max(size) < side):
        items = list(call.inputs.items)
        converted = call.on_host({PART: CONVERTED}, [items[index] for index in small]).rows()
        for index, row in zip(small, converted, strict=True):
            mirrored = _with_mirrored_edges(np.moveaxis(row, 0, -1), call.quirks)
            items[index] = Image(mirrored, axes="HWC")
        call = call.with_items(items, {})
    for longer in set(longers):
        call.override([n for n, each in enumerate(longers) if each == longer], {PART: longer})
    return {"pixel_values": call.rows()}


def _lines(call: ProcessorCall) -> Outputs:
    if len(call.images) > 1:
        widest, box = max(call.input_sizes, key=lambda size: size[1]), call.settings["size"]
        size = formulas.paddlex_line(
            ImageSpec(*widest, 3, "uint8"), size=(box["height"], box["width"])
        )
        call = call.part({PART: size})
    return {"pixel_values": call.rows(may_exceed_padding=True)}


def _mirrored(call: ProcessorCall) -> Outputs:
    rows = call.rows()
    for row, (height, width) in zip(rows, call.source_sizes, strict=True):
        bottom, right = row.shape[1] - height, row.shape[2] - width
        if bottom > height or right > width:
            raise InputError("the image is smaller than its padding")
        row[:, height:] = row[:, [*range(height - 1, height - 1 - bottom, -1)]]
        row[:, :, width:] = row[:, :, [*range(width - 1, width - 1 - right, -1)]]
    return {"pixel_values": rows}


def _two_resolutions(call: ProcessorCall) -> Outputs:
    constants = {key: call.settings[f"high_res_{key}"] for key in ("image_mean", "image_std")}
    large = call.part({PART: True, **constants})
    return {"pixel_values": call.rows(), "high_res_pixel_values": large.rows()}


def _local_views(call: ProcessorCall) -> Outputs:
    tile, has_tiles = call.settings["tile_size"], call.settings["crop_to_patches"]
    counts, grids = [0] * len(call.images), [(1, 1)] * len(call.images)
    outputs = {"pixel_values": call.rows(), "num_local_patches": counts, "patches_grid": grids}
    outputs["pixel_values_local"] = None
    if tiled := _where(call, lambda size: has_tiles and max(size) > tile):
        local = call.part({PART: True}, tiled)
        outputs["pixel_values_local"] = local.rows()
        for index, plan in zip(tiled, local.plans, strict=True):
            counts[index], grids[index] = plan.rows, (plan.grid[2], plan.grid[1])
    return outputs


def _step3(call: ProcessorCall) -> Outputs:
    side, tile = call.settings["size"]["height"], call.settings["patch_size"]
    longer = call.built["max_image_size"]

    def is_thin(size: Size) -> bool:
        return min(size) < _STEP3_THIN_SIDE and max(size) / min(size) > _STEP3_THIN_ASPECT

    def has_tiles(size: Size) -> bool:
        padded = (max(size), max(size)) if is_thin(size) else size
        return canvases.step3_window(budgets.shrunk(padded, longer), tile, side) > 0

    counts, grids = [0] * len(call.images), [(0, 0)] * len(call.images)
    outputs: Outputs = {"num_local_patches": counts}
    outputs |= {"pixel_values_local": None, "patch_newline_masks": None}
    if tiled := _where(call, has_tiles):
        local = call.part({PART: {"tiles": True}}, tiled)
        local.override(_where(local, is_thin), {PART: {"tiles": True, "square": True}})
        for index, plan in zip(tiled, local.plans, strict=True):
            counts[index], grids[index] = plan.rows, plan.grid[1:]
        outputs["pixel_values_local"] = local.rows()
        outputs["patch_newline_masks"] = [
            [n < rows * columns and n % columns == 0 for n in range(1, max(counts) + 1)]
            for rows, columns in grids
        ]
    call.override(_where(call, is_thin), {PART: {"square": True}})
    return outputs | {"pixel_values": call.rows()}


def _phi4_mask(canvas: Size, fitted: Size, grid: Size, side: int, patch: int) -> Any:
    """Return each tile's mask of patches. A patch is off if it is wholly padding."""
    mask = np.zeros((grid[0] * side, grid[1] * side), np.float32)
    rows, columns = (mask.shape[n] - (canvas[n] - fitted[n]) // patch for n in range(2))
    mask[:rows, :columns] = 1
    return mask.reshape(grid[0], side, grid[1], side).swapaxes(1, 2)


def _phi4(call: ProcessorCall) -> Outputs:
    tile, patch = call.settings["size"]["height"], call.settings["patch_size"]
    side, count = tile // patch, len(call.images)
    pixels = call.empty(count, max(call.counts) + 1)
    slots = call.allocator.for_slicing(pixels)
    call.run([slot[1 : 1 + rows] for slot, rows in zip(slots, call.counts, strict=True)])
    call.part({PART: True}).run([slot[:1] for slot in slots])
    masks = np.ones((*pixels.shape[:2], side, side), np.float32)
    sizes, tokens = [], []
    for slot, mask, size in zip(slots, masks, call.source_sizes, strict=True):
        grid, (canvas,), _ = canvases.phi4(
            size, (tile, tile), dynamic_hd=call.settings["dynamic_hd"]
        )
        sizes.append((grid[0] * tile, grid[1] * tile))
        own = _phi4_mask(sizes[-1], canvas.fitted, grid, side, patch)
        slot[1 + math.prod(grid) :] = 0
        mask[1 : 1 + math.prod(grid)] = own.reshape(-1, side, side)
        halved = own[:, :, ::2, ::2]
        tokens.append(_PHI4_FIXED_TOKENS + int(halved.sum() + halved[:, 0, :, 0].sum()))
    outputs = {"image_pixel_values": pixels, "image_sizes": sizes, "num_img_tokens": tokens}
    return outputs | {"image_attention_mask": call.allocator.on_device(masks)}


def _pooled(indices: Any, pool: Sequence[int]) -> tuple[Any, Size]:
    """Group a grid of indices into blocks, centred among -1s, and return the blocks' grid too."""
    extra = [-length % step for length, step in zip(indices.shape, pool, strict=True)]
    padded = np.pad(indices, [(n // 2, ceil_div(n, 2)) for n in extra], constant_values=-1)
    rows, columns = padded.shape[0] // pool[0], padded.shape[1] // pool[1]
    blocks = padded.reshape(rows, pool[0], columns, pool[1]).swapaxes(1, 2)
    return blocks.reshape(rows * columns, -1), (rows, columns)


def _molmo2(call: ProcessorCall) -> Outputs:
    tile, patch = call.settings["size"]["height"], call.settings["patch_size"]
    (before, after), pool = call.settings["overlap_margins"], call.settings["pooling_size"]
    side, stride = tile // patch, tile // patch - before - after
    settings = {"overlap": (before + after) * patch, "max_crops": call.settings["max_crops"]}

    def owners(tiles: int) -> tuple[Any, Any]:
        """Return the tile that owns each patch along an axis, and the patch's place in it."""
        places = np.arange(tiles * stride + before + after)
        owner = ((places - before) // stride).clip(0, tiles - 1)
        return owner, places - owner * stride

    thumbnail, thumbnail_grid = _pooled(np.arange(side**2).reshape(side, side), pool)
    pooling, grids, start = [], [], 0
    for size, count in zip(call.source_sizes, call.counts, strict=True):
        rows, columns = canvases.molmo2(size, (tile, tile), **settings).grid
        (row, y), (column, x) = owners(rows), owners(columns)
        tiles = 1 + row[:, None] * columns + column
        blocks, grid = _pooled((tiles * side + y[:, None]) * side + x, pool)
        pooling += [np.where(each < 0, each, each + start) for each in (thumbnail, blocks)]
        start += count if Quirk.POOLS_ACROSS_IMAGES in call.quirks else 0
        grids.append(thumbnail_grid + grid)
    pixels = call.rows()
    return {
        "pixel_values": pixels.reshape(-1, side**2, pixels.shape[-1]),
        "image_token_pooling": call.allocator.on_device(np.concatenate(pooling).astype(np.int32)),
        "image_grids": grids,
        "image_num_crops": [count // side**2 for count in call.counts],
    }


def _lfm2(call: ProcessorCall) -> Outputs:
    settings = call.settings
    if not (settings["do_pad"] and settings["use_thumbnail"]):
        raise PipelineError("do_pad and use_thumbnail must be on for this class")
    patch, factor = settings["encoder_patch_size"], settings["downsample_factor"]
    step, side, splits = (
        patch * factor,
        settings["tile_size"] // patch,
        settings["do_image_splitting"],
    )
    length = max(settings["max_image_tokens"] * factor**2, side**2 if splits else 0)
    limit = settings["max_image_tokens"] * step**2 * settings["max_pixels_tolerance"]
    splits = splits and not settings["min_tiles"] == settings["max_tiles"] == 1

    def is_large(size: Size) -> bool:
        return bool(math.prod(max(round(n / step) * step, patch) for n in size) > limit)

    grids = [(1, 1)] * len(call.images)
    if tiled := _where(call, lambda size: splits and is_large(size)):
        if settings["min_tiles"] < 2 or side**2 != length:
            raise PipelineError("tiles must be several, and each must fill a row of the result")
        local, tile = call.part({PART: True}, tiled), (settings["tile_size"],) * 2
        bounds = {"min_patches": settings["min_tiles"], "max_patches": settings["max_tiles"]}
        for index in tiled:
            grids[index] = internvl(call.input_sizes[index], tile, **bounds).grid
    counts = [math.prod(grid) + (index in tiled) for index, grid in enumerate(grids)]
    if max(call.counts) > length:
        raise InputError(f"an image has {max(call.counts):,} patches, but the limit is {length:,}")
    pixels = call.empty(sum(counts), length)
    slots = split(call.allocator.for_slicing(pixels), counts)
    if tiled:
        local.run([slots[index][:-1].reshape(-1, pixels.shape[-1]) for index in tiled])
    call.run([slot[-1, :rows] for slot, rows in zip(slots, call.counts, strict=True)])
    shapes: list[Size] = []
    for slot, plan in zip(slots, call.plans, strict=True):
        slot[-1, plan.rows :] = 0
        shapes += [(side, side)] * (len(slot) - 1) + [plan.grid[1:]]
    return {
        "pixel_values": pixels,
        "pixel_attention_mask": np.arange(length) < np.prod(shapes, axis=1)[:, None],
        "spatial_shapes": shapes,
        "image_rows": [rows for rows, _ in grids],
        "image_cols": [columns for _, columns in grids],
        "image_sizes": call.resized_sizes,
    }


# More of the `returns` fields of `PROCESSORS`.
VIEWS: dict[str, Callable[[ProcessorCall], Outputs]] = {
    "blurred": _blurred,
    "gray": _gray,
    "lfm2": _lfm2,
    "lines": _lines,
    "local views": _local_views,
    "mirrored": _mirrored,
    "molmo2": _molmo2,
    "pages": _pages,
    "pairs": _pairs,
    "phi4": _phi4,
    "step3": _step3,
    "two resolutions": _two_resolutions,
}

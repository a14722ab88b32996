"""The output sizes that models compute by formulas of their own. `rules` names them."""

import math
from typing import Annotated, Literal

from samepix.arithmetic.sizes import aspect, grids
from samepix.core.geometry import Size, ceil_div
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import maximum, minimum, sqrt, where
from samepix.errors import PipelineError

PixelRange = Annotated[tuple[int, int], "the minimum and maximum area"]

_PADDLEX_MAX_WIDTH = 3200
_QWEN_MAX_ASPECT, _GLM_IMAGE_MAX_ASPECT = 200, 4
_QWEN_FRAMES_PER_PATCH = 2
_SIGLIP_SCALES, _SIGLIP_PRECISION = (1e-5 / 10, 100.0), 1e-5
IDEFICS_MAX_SIDE = 4096
_VILT_MAX_ASPECT = 1333 / 800  # DETR's cap over its shorter side


def round_up(size: Size, step: int) -> Size:
    return ceil_div(size[0], step) * step, ceil_div(size[1], step) * step


def _round_down(size: Size, step: int) -> Size:
    return size[0] // step * step, size[1] // step * step


def paddleocr_line(image: ImageSpec, *, size: Size) -> Size:
    """Give a line of text the height of ``size``, and at most its width."""
    return size[0], min(math.ceil(size[0] * (image.width / image.height)), size[1])


def paddlex_line(image: ImageSpec, *, size: Size) -> Size:
    """Follow `paddleocr_line`, but let a long line grow wider than ``size``."""
    width = math.trunc(size[0] * max(size[1] / size[0], image.width / image.height))
    return paddleocr_line(image, size=(size[0], min(width, _PADDLEX_MAX_WIDTH)))


def square(image: ImageSpec) -> Size:
    return max(image.size), max(image.size)


def _check_aspect(size: Size, limit: int) -> None:
    if maximum(*size) / minimum(*size) > limit:
        raise PipelineError(
            f"{size[0]}x{size[1]} has an aspect ratio over {limit}, which this model refuses",
            hint="Crop or Pad the image first",
        )


def within_area(
    size: Size,
    pixels: PixelRange,
    step: int,
    frames: int = 1,
    tested_frames: int | None = None,
    min_side: int = 0,
) -> Size:
    """Round to multiples of ``step``, scaling first if all frames' area is outside ``pixels``.

    ``tested_frames`` replaces ``frames`` in the comparison with the bounds.
    """
    min_pixels, max_pixels = pixels
    height, width = (round(side / step) * step for side in size)
    if min_side:
        height, width = maximum(height, min_side), maximum(width, min_side)
    volume = frames * size[0] * size[1]
    rounded = (tested_frames or frames) * height * width
    if rounded > max_pixels:
        excess = sqrt(volume / max_pixels)
        height, width = (maximum(math.floor(side / excess / step), 1) * step for side in size)
    elif rounded < min_pixels:
        shortfall = sqrt(min_pixels / volume)
        height, width = (math.ceil(side * shortfall / step) * step for side in size)
    return height, width


def qwen2_vl(image: ImageSpec, *, pixels: PixelRange, multiple_of: int = 1) -> Size:
    _check_aspect(image.size, _QWEN_MAX_ASPECT)
    return within_area(image.size, pixels, multiple_of)


def glm4v(image: ImageSpec, *, pixels: PixelRange, multiple_of: int = 1, frames: int = 2) -> Size:
    """Enlarge a side that is under one multiple, and count the area ``frames`` times."""
    return within_area(_at_least(image.size, multiple_of), pixels, multiple_of, frames)


def _at_least(size: Size, side: int) -> Size:
    """Enlarge an image that has a shorter side than this, and check its aspect ratio."""
    if min(size) < side:
        scale = side / min(size)
        size = math.trunc(size[0] * scale), math.trunc(size[1] * scale)
    _check_aspect(size, _QWEN_MAX_ASPECT)
    return size


def _patch_frames(image: ImageSpec) -> float:
    """Return how many patches deep a clip is."""
    if image.frames < _QWEN_FRAMES_PER_PATCH:
        raise PipelineError(
            "qwen3-vl-video takes a clip of 2 frames or more, as in pipe([frames]) or "
            "Image(array, axes='FHWC')",
            hint="for an image, use rounding='qwen2-vl'",
        )
    return image.frames / _QWEN_FRAMES_PER_PATCH


def qwen3_vl_video(image: ImageSpec, *, pixels: PixelRange, multiple_of: int = 1) -> Size:
    """Apply the bounds to the area of all the clip's frames together."""
    frames = math.ceil(_patch_frames(image)) * _QWEN_FRAMES_PER_PATCH
    return glm4v(image, pixels=pixels, multiple_of=multiple_of, frames=frames)


def qwen3_vl_video_unpadded(image: ImageSpec, *, pixels: PixelRange, multiple_of: int = 1) -> Size:
    """Follow `qwen3_vl_video`, but test the nearest even frame count, and scale by the true one."""
    tested = round(_patch_frames(image)) * _QWEN_FRAMES_PER_PATCH
    size = _at_least(image.size, multiple_of)
    return within_area(size, pixels, multiple_of, image.frames, tested)


def qwen3_vl_video_mixed(image: ImageSpec, *, pixels: PixelRange, multiple_of: int = 1) -> Size:
    """Test the frame count of `qwen3_vl_video`, but scale by the true one."""
    tested = math.ceil(_patch_frames(image)) * _QWEN_FRAMES_PER_PATCH
    size = _at_least(image.size, multiple_of)
    return within_area(size, pixels, multiple_of, image.frames, tested)


def paddleocr_vl(image: ImageSpec, *, pixels: PixelRange, multiple_of: int = 1) -> Size:
    height, width = image.size
    if height < multiple_of:
        height, width = multiple_of, round(width * multiple_of / height)
    if width < multiple_of:
        height, width = round(height * multiple_of / width), multiple_of
    return qwen2_vl(image.sized((height, width)), pixels=pixels, multiple_of=multiple_of)


def ovis(image: ImageSpec, *, pixels: PixelRange, multiple_of: int = 1) -> Size:
    short, long = sorted(image.size)
    if short < multiple_of:
        short, long = multiple_of, round(multiple_of / short * long)
    else:
        long = min(long, _QWEN_MAX_ASPECT * short)
    size = (short, long) if image.height < image.width else (long, short)
    return within_area(size, pixels, multiple_of)


def glm_image(image: ImageSpec, *, pixels: PixelRange, multiple_of: int = 1) -> Size:
    size, step = image.size, multiple_of
    if min(size) < step:
        raise PipelineError(f"a side is under {step}, which this model refuses")
    _check_aspect(size, _GLM_IMAGE_MAX_ASPECT)
    shortest, longest = (round(math.sqrt(area)) for area in pixels)
    scale = max(shortest / min(size), 1.0)
    if max(size) * scale > longest:
        scale = longest / max(size)
    sides = [max(round(side // 2 * scale / step), 1) * step for side in size]
    if max(sides) > longest:
        sides = [max(math.floor(side / (max(sides) / longest) / step), 1) * step for side in sides]
    return sides[0], sides[1]


def siglip2(image: ImageSpec, *, pixels: PixelRange, multiple_of: int = 1) -> Size:
    """Search for the largest scale at which the area is within the maximum."""

    def size_at(scale: float) -> Size:
        rows, columns = (maximum(math.ceil(side * scale / multiple_of), 1) for side in image.size)
        return rows * multiple_of, columns * multiple_of

    low, high = _SIGLIP_SCALES
    while high - low >= _SIGLIP_PRECISION:
        middle = (low + high) / 2
        low, high = where(math.prod(size_at(middle)) <= pixels[1], (middle, high), (low, middle))
    return size_at(low)


def gemma4(image: ImageSpec, *, pixels: PixelRange, multiple_of: int = 1) -> Size:
    """Scale to the maximum area, and round down to at least one multiple."""
    (height, width), max_tokens = image.size, pixels[1] // multiple_of**2
    scale = sqrt(pixels[1] / (height * width))
    rows, columns = (math.floor(scale * side / multiple_of) for side in image.size)
    if not rows:
        rows, columns = 1, min(width // height, max_tokens)
    elif not columns:
        rows, columns = min(height // width, max_tokens), 1
    return rows * multiple_of, columns * multiple_of


def kimi(image: ImageSpec, *, patch_size: int, max_patches: int, max_side: int) -> Size:
    """Shrink to at most ``max_patches`` patches in all, and ``max_side`` along each side."""
    patches = max(image.height // patch_size, 1) * max(image.width // patch_size, 1)
    longest = max_side * patch_size
    scale = min(1.0, sqrt(max_patches / patches), longest / max(image.size))
    height, width = (min(max(math.trunc(side * scale), 1), longest) for side in image.size)
    return height, width


def pixtral(
    image: ImageSpec, *, longer: int, multiple_of: int = 1, only: Literal["shrink"] = "shrink"
) -> Size:
    (height, width), excess = image.size, max(image.size) / longer
    if excess > 1:
        height, width = math.floor(height / excess), math.floor(width / excess)
    return round_up((height, width), multiple_of)


def yolos(image: ImageSpec, *, shorter: int, longer: int, multiple_of: int = 1) -> Size:
    """Follow DETR, but scale a portrait image even if it already has the right width."""
    height, width = size = image.size
    if width >= height:
        return _round_down(aspect.capped_as_detr(size, min(shorter, longer), longer), multiple_of)
    exact = longer * width / height if height / width * shorter > longer else shorter
    return _round_down((math.trunc(exact * height / width), round(exact)), multiple_of)


def vilt(image: ImageSpec, *, shorter: int, multiple_of: int = 1) -> Size:
    short, long = sorted(image.size)
    lengths = [shorter, long * (shorter / short)]
    if (cap := math.trunc(_VILT_MAX_ASPECT * shorter)) < max(lengths):
        lengths = [length * (cap / max(lengths)) for length in lengths]
    low, high = (math.trunc(length + 0.5) for length in lengths)
    return _round_down((low, high) if image.height < image.width else (high, low), multiple_of)


def janus(image: ImageSpec, *, shorter: int, longer: int) -> Size:
    """Scale the longer side to ``longer``, then stretch any side that is under ``shorter``."""
    height, width = (max(round(side * (longer / max(image.size))), shorter) for side in image.size)
    return height, width


def janus_truncated(image: ImageSpec, *, shorter: int, longer: int) -> Size:
    height, width = (aspect.truncated(side, max(image.size), longer) for side in image.size)
    return max(height, shorter), max(width, shorter)


def perceiver(image: ImageSpec, *, size: Size, crop_size: Size) -> Size:
    side = min(image.size)
    return math.trunc(size[0] / crop_size[0] * side), math.trunc(size[1] / crop_size[1] * side)


def idefics2(image: ImageSpec, *, shorter: int, longer: int) -> Size:
    """Shrink the longer side to ``longer``, then stretch any side that is under ``shorter``."""
    size = aspect.with_longer_side(image.size, longer) if max(image.size) > longer else image.size
    return max(size[0], shorter), max(size[1], shorter)


def idefics3(image: ImageSpec, *, longer: int) -> Size:
    height, width = aspect.with_longer_side(image.size, longer)
    if image.width >= image.height:
        height = max(height + height % 2, 1)
    else:
        width = max(width + width % 2, 1)
    if max(height, width) > IDEFICS_MAX_SIDE:
        height, width = aspect.with_longer_side((height, width), IDEFICS_MAX_SIDE)
    return max(height, 1), max(width, 1)


def ultravbert(image: ImageSpec, *, longer: int, tile_size: int, max_tiles: int) -> Size:
    """Follow Idefics3, shortening the longer side a tile at a time until the tiles fit."""
    if longer > grids.MAX_TILES * tile_size:
        raise PipelineError(f"longer={longer} is past the limit of {grids.MAX_TILES:,} tiles")
    while True:
        size, tile = idefics3(image, longer=longer), (tile_size, tile_size)
        if longer <= tile_size or math.prod(grids.idefics3(size, tile).grid) <= max_tiles:
            return size
        longer -= tile_size

"""How each vision-language model covers an image with tiles. Settings have transformers' names."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from samepix.arithmetic.sizes.patches import with_longer_side
from samepix.core.geometry import Rect, Size
from samepix.core.symbolic import first_lowest, maximum, minimum, where
from samepix.errors import PipelineError

_ONE = (1, 1)


class Cover(NamedTuple):
    """A part of the image is resized, laid on a black canvas of whole tiles, and cut up."""

    fitted: Size
    grid: Size = _ONE
    align: str = "top-left"
    part: Rect | None = None  # None is all of it


class Tiling(NamedTuple):
    grid: Size  # not counting a thumbnail
    covers: Sequence[Cover]  # in the order of their rows
    resized: Size | None = None  # a size that the image takes first, for all of them


def _canvas(grid: Size, tile: Size) -> Size:
    return grid[0] * tile[0], grid[1] * tile[1]


def _scale_to_fit(size: Size, frame: Size) -> float:
    return minimum(frame[0] / size[0], frame[1] / size[1])


def _fitted(size: Size, frame: Size, whole: Callable[[float], int]) -> Size:
    down, across = frame[0] / size[0], frame[1] / size[1]
    if across < down:
        return minimum(maximum(whole(size[0] * across), 1), frame[0]), frame[1]
    return frame[0], minimum(maximum(whole(size[1] * down), 1), frame[1])


@lru_cache(maxsize=16)
def grids_up_to(tiles: int) -> tuple[Size, ...]:
    """By rows, then columns."""
    lengths = range(1, tiles + 1)
    return tuple([(rows, columns) for rows in lengths for columns in lengths[: tiles // rows]])


def _llava(size: Size, tile: Size, *, image_grid_pinpoints: Sequence[Size]) -> Tiling:
    def demerit(canvas: Size) -> tuple[int, int]:
        scale = _scale_to_fit(size, canvas)
        kept = math.trunc(size[0] * scale) * math.trunc(size[1] * scale)
        return -minimum(kept, math.prod(size)), math.prod(canvas)

    canvas = image_grid_pinpoints[first_lowest(map(demerit, image_grid_pinpoints))]
    grid = canvas[0] // tile[0], canvas[1] // tile[1]
    return Tiling(grid, [Cover(tile), Cover(_fitted(size, canvas, math.ceil), grid, "center")])


def _internvl(
    size: Size,
    tile: Size,
    *,
    min_patches: int = 1,
    max_patches: int = 12,
    use_thumbnail: bool = True,
) -> Tiling:
    candidates = [grid for grid in grids_up_to(max_patches) if math.prod(grid) >= min_patches]
    best, least = _ONE, math.inf
    for grid in sorted(candidates, key=lambda grid: (math.prod(grid), grid[1])):
        distance = abs(size[1] / size[0] - grid[1] / grid[0])
        half_full = 2 * math.prod(size) > math.prod(_canvas(grid, tile))
        is_better = (distance < least) | ((distance == least) & half_full)
        best, least = where(is_better, (grid, distance), (best, least))
    best = int(best[0]), int(best[1])
    thumbnail = [Cover(tile)] if use_thumbnail and best != _ONE else []
    return Tiling(best, [Cover(_canvas(best, tile), best), *thumbnail])


def _idefics3(size: Size, tile: Size) -> Tiling:
    side = tile[0]
    height, width = with_longer_side(size, -(-max(size) // side) * side)
    grid = -(-height // side), -(-width // side)
    if 0 in grid:
        raise PipelineError(
            f"{size[0]}x{size[1]} is too thin for Idefics3's rule", hint="Pad it first"
        )
    canvas = _canvas(grid, tile)
    thumbnail = [] if grid == _ONE else [Cover(tile)]
    return Tiling(grid, [Cover(canvas, grid), *thumbnail], resized=canvas)


def _mllama(size: Size, tile: Size, *, max_image_tiles: int = 4) -> Tiling:
    def demerit(grid: Size) -> tuple[bool, float, int]:
        scale = _scale_to_fit(size, _canvas(grid, tile))
        return scale < 1, where(scale >= 1, scale, -scale), math.prod(grid)

    grids = grids_up_to(max_image_tiles)
    grid = grids[first_lowest(map(demerit, grids))]
    height, width = map(minimum, map(maximum, size, tile), _canvas(grid, tile))
    return Tiling(grid, [Cover(_fitted(size, (height, width), math.floor), grid)])


def _gemma3(
    size: Size,
    tile: Size,
    *,
    pan_and_scan_min_crop_size: int = 256,
    pan_and_scan_max_num_crops: int = 4,
    pan_and_scan_min_ratio_to_activate: float = 1.2,
) -> Tiling:
    (short, long), least = sorted(size), pan_and_scan_min_crop_size
    count = maximum(minimum(long // least, math.floor(long / short + 0.5)), 2)
    count = int(minimum(count, pan_and_scan_max_num_crops))
    length = -(-long // count)
    if long / short < pan_and_scan_min_ratio_to_activate or min(length, short) < least:
        return Tiling(_ONE, [Cover(tile)])
    spans = [(index * length, minimum(length, long - index * length)) for index in range(count)]
    if spans[-1][1] < 1:
        raise PipelineError(
            f"a side of {long} pixels does not make {count} strips", hint="ask for fewer"
        )
    if size[1] >= size[0]:
        grid, strips = (1, count), [Rect(0, start, short, width) for start, width in spans]
    else:
        grid, strips = (count, 1), [Rect(start, 0, height, short) for start, height in spans]
    return Tiling(grid, [Cover(tile), *[Cover(tile, part=strip) for strip in strips]])


class GridRule(NamedTuple):
    tiling: Callable[..., Tiling]  # its keyword arguments are the rule's settings
    square: bool = True  # whether its tiles must be


GRID_RULES = {
    "llava": GridRule(_llava),
    "internvl": GridRule(_internvl, square=False),
    "idefics3": GridRule(_idefics3),
    "mllama": GridRule(_mllama),
    "gemma3": GridRule(_gemma3, square=False),
}

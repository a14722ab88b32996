"""How vision-language models split an image into tiles. Settings have transformers' names."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated, NamedTuple

from samepix.arithmetic.sizes.aspect import with_longer_side
from samepix.core.geometry import Rect, Size, ceil_div
from samepix.core.symbolic import equal, first_lowest, maximum, minimum, where
from samepix.errors import PipelineError

MAX_TILES = 1024
TileCount = Annotated[int, "at most MAX_TILES"]
CanvasSizes = Annotated[Sequence[Size], "each of at most MAX_TILES tiles"]
WholeCanvasSizes = Annotated[CanvasSizes, "each a whole number of tiles"]
_ONE = (1, 1)


class Canvas(NamedTuple):
    """A canvas that holds a resized part of the image, and is split into tiles."""

    fitted: Size  # the size to which the part is resized
    grid: Size = _ONE
    align: str = "top-left"
    part: Rect | None = None  # by default, the whole image
    size: Size | None = None  # by default, that of the grid's tiles
    window: Rect | None = None  # the part of the canvas that is kept; by default, all of it
    fill: float = 0.0


class Tiling(NamedTuple):
    grid: Size  # without the thumbnail
    canvases: Sequence[Canvas]  # in the order of the result's rows
    resized: Size | None = None  # a size to which the image is resized first, for all canvases


def canvas_size(grid: Size, tile: Size) -> Size:
    return grid[0] * tile[0], grid[1] * tile[1]


def _scale_to_fit(size: Size, box: Size) -> float:
    return minimum(box[0] / size[0], box[1] / size[1])


def _fitted(size: Size, box: Size, rounded: Callable[[float], int]) -> Size:
    down, across = box[0] / size[0], box[1] / size[1]
    if across < down:
        return minimum(maximum(rounded(size[0] * across), 1), box[0]), box[1]
    return box[0], minimum(maximum(rounded(size[1] * down), 1), box[1])


@lru_cache(maxsize=16)
def grids_up_to(tiles: int) -> tuple[Size, ...]:
    """Return every grid of at most this many tiles, sorted by rows and then by columns."""
    lengths = range(1, tiles + 1)
    return tuple([(rows, columns) for rows in lengths for columns in lengths[: tiles // rows]])


def _llava_canvas(size: Size, candidates: Sequence[Size]) -> Size:
    """Return the canvas that keeps the most pixels, and among those the smallest."""

    def cost(canvas: Size) -> tuple[int, int]:
        scale = _scale_to_fit(size, canvas)
        kept = math.trunc(size[0] * scale) * math.trunc(size[1] * scale)
        return -minimum(kept, math.prod(size)), math.prod(canvas)

    return first_lowest(candidates, cost)


def llava(size: Size, tile: Size, *, image_grid_pinpoints: WholeCanvasSizes) -> Tiling:
    canvas = _llava_canvas(size, image_grid_pinpoints)
    grid = canvas[0] // tile[0], canvas[1] // tile[1]
    return Tiling(grid, [Canvas(tile), Canvas(_fitted(size, canvas, math.ceil), grid, "center")])


def llava_uneven(
    size: Size, tile: Size, *, image_grid_pinpoints: CanvasSizes, thumbnail: Size
) -> Tiling:
    """Follow `llava` with tiles of differing sizes, which later ops must bring to one size."""
    height, width = canvas = _llava_canvas(size, image_grid_pinpoints)
    whole, side = Canvas(_fitted(size, canvas, math.ceil), align="center", size=canvas), tile[0]
    tiles = [
        whole._replace(window=Rect(top, left, min(side, height - top), min(side, width - left)))
        for top in range(0, height, side)
        for left in range(0, width, side)
    ]
    grid = ceil_div(height, side), ceil_div(width, side)
    return Tiling(grid, [Canvas(thumbnail, size=thumbnail), *tiles])


def stretched(grid: Size, tile: Size, use_thumbnail: bool = True) -> Tiling:
    """Stretch the image over the grid, and add a thumbnail unless there is only one tile."""
    thumbnail = [Canvas(tile)] if use_thumbnail and not equal(grid, _ONE) else []
    return Tiling(grid, [Canvas(canvas_size(grid, tile), grid), *thumbnail])


def internvl(
    size: Size,
    tile: Size,
    *,
    min_patches: TileCount = 1,
    max_patches: TileCount = 12,
    use_thumbnail: bool = True,
) -> Tiling:
    grid = nearest_aspect(size, tile, grids_up_to(max_patches), min_patches)
    return stretched(grid, tile, use_thumbnail)


def nearest_aspect(size: Size, tile: Size, grids: Sequence[Size], min_patches: int = 1) -> Size:
    """Return the grid with the nearest aspect ratio. A larger one wins a tie if it is half full."""
    candidates = [grid for grid in grids if math.prod(grid) >= min_patches]
    best, best_distance = _ONE, math.inf
    for grid in sorted(candidates, key=lambda grid: (math.prod(grid), grid[1])):
        distance = abs(size[1] / size[0] - grid[1] / grid[0])
        half_full = 2 * math.prod(size) > math.prod(canvas_size(grid, tile))
        is_better = (distance < best_distance) | ((distance == best_distance) & half_full)
        best, best_distance = where(is_better, (grid, distance), (best, best_distance))
    return best


def idefics3(size: Size, tile: Size) -> Tiling:
    side = tile[0]
    height, width = with_longer_side(size, ceil_div(max(size), side) * side)
    grid = ceil_div(height, side), ceil_div(width, side)
    if 0 in grid:
        raise PipelineError(
            f"{size[0]}x{size[1]} is too thin for Idefics3's rule", hint="Pad it first"
        )
    return stretched(grid, tile)._replace(resized=canvas_size(grid, tile))


def _grid_cost(size: Size, tile: Size, grid: Size) -> tuple[bool, float, int]:
    """Return a sort key that prefers the least enlargement, or else the least reduction."""
    scale = _scale_to_fit(size, canvas_size(grid, tile))
    return scale < 1, where(scale >= 1, scale, -scale), math.prod(grid)


def mllama(size: Size, tile: Size, *, max_image_tiles: TileCount = 4) -> Tiling:
    grid = first_lowest(grids_up_to(max_image_tiles), lambda grid: _grid_cost(size, tile, grid))
    height, width = map(minimum, map(maximum, size, tile), canvas_size(grid, tile))
    return Tiling(grid, [Canvas(_fitted(size, (height, width), math.floor), grid)])


def cohere2(size: Size, tile: Size, *, max_patches: TileCount = 12) -> Tiling:
    grids = grids_up_to(max_patches)
    best = first_lowest(grids, lambda grid: (*_grid_cost(size, tile, grid), grid[1]))
    return stretched(best, tile)


def cohere2_transposed(size: Size, tile: Size, *, max_patches: TileCount = 12) -> Tiling:
    return cohere2((size[1], size[0]), tile, max_patches=max_patches)


def gemma3(
    size: Size,
    tile: Size,
    *,
    pan_and_scan_min_crop_size: int = 256,
    pan_and_scan_max_num_crops: TileCount = 4,
    pan_and_scan_min_ratio_to_activate: float = 1.2,
) -> Tiling:
    (short, long), min_length = sorted(size), pan_and_scan_min_crop_size
    count = maximum(minimum(long // min_length, math.floor(long / short + 0.5)), 2)
    count = int(minimum(count, pan_and_scan_max_num_crops))
    length = ceil_div(long, count)
    if long / short < pan_and_scan_min_ratio_to_activate or min(length, short) < min_length:
        return Tiling(_ONE, [Canvas(tile)])
    spans = [(index * length, minimum(length, long - index * length)) for index in range(count)]
    if spans[-1][1] < 1:
        raise PipelineError(
            f"a side of {long} pixels does not make {count} strips", hint="ask for fewer"
        )
    if size[1] >= size[0]:
        grid, strips = (1, count), [Rect(0, start, short, width) for start, width in spans]
    else:
        grid, strips = (count, 1), [Rect(start, 0, height, short) for start, height in spans]
    return Tiling(grid, [Canvas(tile), *[Canvas(tile, part=strip) for strip in strips]])

"""The tilings of models that `grids` lacks: those with overlaps, white padding or one canvas."""

import math

from samepix.arithmetic.sizes import budgets, grids
from samepix.arithmetic.sizes.formulas import PixelRange
from samepix.arithmetic.sizes.grids import Canvas, TileCount, Tiling, canvas_size, grids_up_to
from samepix.core.geometry import Rect, Size, ceil_div
from samepix.core.symbolic import first_lowest, float32, maximum, minimum
from samepix.errors import PipelineError

_ONE = (1, 1)
_GRANITE_MAX_SIDE = 16
_OVIS_COVERAGE = 0.9
_PHI4_MIN_SIDE, _WHITE = 10, 255
_STEP3_MAX_TILES = 128  # each has a plan of its own, and the released settings give under 100
_STEP3_MIN_ASPECT, _STEP3_LONG_ASPECT, _STEP3_SPARE = 1.5, 4, 0.2


def _thumbnail_first(grid: Size, tile: Size) -> Tiling:
    return Tiling(grid, [Canvas(tile), Canvas(canvas_size(grid, tile), grid)])


def granite(
    size: Size, tile: Size, *, min_patches: TileCount = 1, max_patches: TileCount = 32
) -> Tiling:
    allowed = [grid for grid in grids_up_to(max_patches) if max(grid) <= _GRANITE_MAX_SIDE]
    return grids.stretched(grids.nearest_aspect(size, tile, allowed, min_patches), tile)


def ovis2(size: Size, tile: Size, *, max_patches: TileCount = 12) -> Tiling:
    """Take the fewest tiles that keep nine tenths of the pixels, or else those that keep most."""
    height, width = map(int, size)

    def lengths(side: int, count: int) -> list[int]:
        return [side // count] * (count - 1) + [side - side // count * (count - 1)]

    def kept(first: int, second: int) -> float:
        short, long = sorted((first, second))
        return tile[0] * (short / long * tile[0]) if long > tile[0] else long * short

    def cost(grid: Size) -> tuple[float, ...]:
        parts = [kept(y, x) for y in lengths(height, grid[0]) for x in lengths(width, grid[1])]
        share, count = sum(parts) / (height * width), math.prod(grid)
        return (0, count, -share) if share > _OVIS_COVERAGE else (1, -share, count)

    # The model chooses rows and columns, and then swaps them.
    grid = min(sorted(grids_up_to(max_patches), key=math.prod), key=cost)[::-1]
    return grids.stretched(grid, tile) if grid == _ONE else _thumbnail_first(grid, tile)


def perception_lm(size: Size, tile: Size, *, max_num_tiles: TileCount = 36) -> Tiling:
    """Take the canvas that enlarges the image most, or else the most tiles of a near aspect."""
    height, width = map(int, size)
    ratio = width / height
    by_ratio: dict[float, list[Size]] = {}
    for rows, columns in sorted(grids_up_to(max_num_tiles), key=lambda g: (-math.prod(g), g[1])):
        by_ratio.setdefault(columns / rows, []).append((rows, columns))

    def shorter_side(grid: Size) -> float:
        scale = min(grid[1] * tile[1] / width, grid[0] * tile[0] / height)
        if ratio == 1:
            return scale * height
        return math.floor(scale * width / ratio if ratio > 1 else scale * height * ratio)

    holding = [
        grid
        for group in by_ratio.values()
        for grid in group
        if grid[0] * tile[0] >= height and grid[1] * tile[1] >= width
    ]
    if holding:
        return _thumbnail_first(max(reversed(holding), key=shorter_side), tile)
    if ratio >= 1:
        nearest = max(each for each in by_ratio if each <= ratio)
    else:
        nearest = min(each for each in by_ratio if each > ratio)
    return _thumbnail_first(by_ratio[nearest][0], tile)


def llama4(size: Size, tile: Size, *, max_patches: TileCount = 16) -> Tiling:
    """Follow `grids.mllama`, with a thumbnail. A side that the canvas limits scales in float32."""
    grid = grids.mllama(size, tile, max_image_tiles=max_patches).grid
    wanted, canvas = list(map(maximum, size, tile)), canvas_size(grid, tile)
    box = list(map(minimum, wanted, canvas))
    rounds = [float32 if canvas[axis] < wanted[axis] else lambda x: x for axis in range(2)]
    scales = [rounds[axis](box[axis] / size[axis]) for axis in range(2)]
    down, across = map(float32, scales) if float32 in rounds else scales
    axis = 1 if across < down else 0
    length = math.floor(rounds[axis](size[1 - axis] * scales[axis]))
    other = maximum(minimum(length, box[1 - axis]), 1)
    fitted = (other, box[1]) if axis else (box[0], other)
    return Tiling(grid, [Canvas(fitted, grid), *([] if grid == _ONE else [Canvas(tile)])])


def phi4(size: Size, tile: Size, *, dynamic_hd: TileCount = 36, whole: bool = False) -> Tiling:
    """Fit the image into as many tiles as it covers, on white. ``whole`` leaves them uncut."""
    grid = int(ceil_div(size[0], tile[0])), int(ceil_div(size[1], tile[1]))
    if math.prod(grid) > dynamic_hd:
        grid = grids.nearest_aspect(size, tile, grids_up_to(dynamic_hd))
    canvas = canvas_size(grid, tile)
    down, across = canvas[0] / size[0], canvas[1] / size[1]
    if across < down:
        fitted = math.trunc(size[0] * across), canvas[1]
    else:
        fitted = canvas[0], math.trunc(size[1] * down)
    if min(fitted) < _PHI4_MIN_SIDE:
        raise PipelineError("the image is too thin for this model", hint="Pad it first")
    return Tiling(grid, [Canvas(fitted, _ONE if whole else grid, size=canvas, fill=_WHITE)])


def molmo2(size: Size, tile: Size, *, overlap: int, max_crops: TileCount = 8) -> Tiling:
    """Cut overlapping tiles from the least enlargement, or else the least reduction."""
    stride = tile[0] - overlap
    if stride < 1:
        raise PipelineError(f"an overlap of {overlap} leaves nothing of a tile of {tile[0]}")

    def cost(grid: Size) -> tuple[bool, float]:
        # An image that is smaller than the overlap has a negative scale, as in the model.
        pairs = zip(grid, size, strict=True)
        scale = min(n * stride / (x - overlap) if x != overlap else math.inf for n, x in pairs)
        return scale < 1, scale if scale >= 1 else -scale

    candidates = sorted(grids_up_to(max_crops), key=math.prod)
    rows, columns = first_lowest(candidates, cost)
    canvas = rows * stride + overlap, columns * stride + overlap
    windows = [Rect(y * stride, x * stride, *tile) for y in range(rows) for x in range(columns)]
    tiles = [Canvas(canvas, size=canvas, window=window) for window in windows]
    return Tiling((rows, columns), [Canvas(tile), *tiles])


def glm5(size: Size, tile: Size, *, pixels: PixelRange) -> Tiling:
    """Fit the image on one canvas of whole tiles, enlarging it only if it is under the bounds."""
    canvas = budgets.glm5_canvas(size, tile[0], pixels)
    scale = minimum(canvas[0] / size[0], canvas[1] / size[1])
    if math.prod(size) >= pixels[0]:
        scale = minimum(scale, 1.0)
    height, width = (maximum(math.floor(side * scale), 1) for side in size)
    return Tiling(
        _ONE, [Canvas((minimum(height, canvas[0]), minimum(width, canvas[1])), size=canvas)]
    )


def step3_window(size: Size, tile: int, thumbnail: int) -> int:
    """Return the side of the squares that Step3 cuts from an image of this size, or 0 for none."""
    short, long = sorted(size)
    if long <= thumbnail:
        return short if long / short > _STEP3_MIN_ASPECT else 0
    return min(short, tile) if long / short > _STEP3_LONG_ASPECT else tile


def step3(size: Size, tile: Size, *, thumbnail: int, longer: int) -> Tiling:
    """Stretch the image to whole squares, and cut them. Later ops must bring them to one size."""
    size = budgets.shrunk(size, longer)
    side = step3_window(size, tile[0], thumbnail) or max(size)
    counts = [maximum(n // side + (n % side > _STEP3_SPARE * side), 1) for n in size]
    rows, columns = (int(count) if n >= side else 1 for count, n in zip(counts, size, strict=True))
    if rows * columns > _STEP3_MAX_TILES:
        raise PipelineError(f"the image would make over {_STEP3_MAX_TILES} tiles")
    height, width = (minimum(n, side) for n in size)
    canvas = rows * height, columns * width
    windows = [
        Rect(y * height, x * width, height, width) for y in range(rows) for x in range(columns)
    ]
    return Tiling((rows, columns), [Canvas(canvas, size=canvas, window=x) for x in windows])

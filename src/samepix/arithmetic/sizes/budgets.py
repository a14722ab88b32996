"""The sizes of models that fit an image into a box, or into a budget of patches."""

import math
from itertools import product

from samepix.arithmetic.sizes import aspect
from samepix.arithmetic.sizes.formulas import PixelRange, round_up, within_area
from samepix.core.geometry import Size, ceil_div
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import maximum, minimum, sqrt, where
from samepix.errors import PipelineError

# From this factor up, Pillow's `reducing_gap=2` first averages whole blocks of pixels.
_REDUCES_AT = 4
_NEAR_AN_INTEGER = 1e-9


def donut(image: ImageSpec, *, size: Size, reduces: bool = False) -> Size:
    """Shrink the longer side to its side of the box, keeping the aspect ratio.

    With ``reduces``, a reduction that Pillow would make in two steps is refused.
    """
    height, width = min(image.height, size[0]), min(image.width, size[1])
    if (height, width) == image.size:
        return image.size
    if image.height > image.width:
        width = aspect.product_first(image.width, image.height, height)
    elif image.width > image.height:
        height = aspect.product_first(image.height, image.width, width)
    if height > size[0] or width > size[1]:
        raise PipelineError("the image's thumbnail is larger than size, so it would be cropped")
    if reduces and (image.height >= _REDUCES_AT * height or image.width >= _REDUCES_AT * width):
        raise PipelineError("the image is so long that Pillow's reducing_gap would apply")
    return height, width


def tvp(image: ImageSpec, *, longer: int) -> Size:
    short = math.trunc(longer * (min(image.size) / max(image.size)))
    return (longer, short) if image.height >= image.width else (short, longer)


def aria(image: ImageSpec, *, shorter: int, longer: int) -> Size:
    """Scale the longer side to ``longer``, and stretch the other to at least ``shorter``."""
    short = maximum(aspect.truncated(min(image.size), max(image.size), longer), shorter)
    return (short, longer) if image.width >= image.height else (longer, short)


def step3(image: ImageSpec, *, longer: int) -> Size:
    return shrunk(image.size, longer)


def shrunk(size: Size, longer: int) -> Size:
    if max(size) <= longer:
        return size
    return aspect.truncated(size[0], max(size), longer), aspect.truncated(
        size[1], max(size), longer
    )


def lfm2(image: ImageSpec, *, pixels: PixelRange, multiple_of: int = 1) -> Size:
    """Follow Qwen2-VL, but allow any aspect ratio, and never round a side to zero."""
    return within_area(image.size, pixels, multiple_of, min_side=multiple_of)


def muse(image: ImageSpec, *, patch_size: int, max_patches: int) -> Size:
    """Round each side up or down to patches, whichever keeps the aspect ratio best."""
    rows, columns = image.height / patch_size, image.width / patch_size
    if rows * columns > max_patches:
        ratio = columns / rows
        rows = sqrt(max_patches / ratio)
        # The model's `** 0.5` may differ in the last bit, which matters only next to an integer.
        if minimum(*[abs(n - round(n)) for n in (rows, rows * ratio)]) < _NEAR_AN_INTEGER:
            rows = float(max_patches / ratio) ** 0.5
        columns = rows * ratio

    def error(grid: Size) -> float:
        fits = (math.prod(grid) > 0) & (math.prod(grid) <= max_patches)
        return where(
            fits, abs(grid[0] / maximum(grid[1], 1) - image.height / image.width), math.inf
        )

    heights, widths = ((math.floor(n), math.ceil(n)) for n in (rows, columns))
    grids = list(product(heights, widths))
    errors = [error(grid) for grid in grids]
    lowest = minimum(*errors)
    best = grids[0]
    for grid, own in zip(grids, errors, strict=True):
        best = where(own == lowest, grid, best)
    any_other_is_best = sum(
        (own == lowest) & (abs(grid[0] - best[0]) + abs(grid[1] - best[1]) > 0)
        for grid, own in zip(grids, errors, strict=True)
    )
    if lowest == math.inf:
        best = maximum(round(rows), 1), maximum(round(columns), 1)
    elif any_other_is_best:
        # The model breaks ties by the order of a Python set, which is fixed for integers.
        best = min({(int(height), int(width)) for height, width in grids}, key=error)
    return best[0] * patch_size, best[1] * patch_size


def nemotron(image: ImageSpec, *, patch_size: int, patches: PixelRange, merge_size: int) -> Size:
    """Scale to a number of patches within bounds, then round to whole groups if they fit."""
    low, high = patches
    grid = [round(side / patch_size + 0.5) for side in image.size]
    scale = minimum(sqrt(high / math.prod(grid)), 1.0)
    grid = [math.floor(scale * length) for length in grid]
    if 0 in grid:
        raise PipelineError("the image is too thin for this model", hint="Pad it first")
    if high > low and math.prod(grid) < low:
        scale = sqrt(low / math.prod(grid))
        grid = [math.ceil(scale * length) for length in grid]
    for axis in range(2):
        up = ceil_div(grid[axis], merge_size) * merge_size
        down = maximum(grid[axis] // merge_size, 1) * merge_size
        grid[axis] = up if up * grid[1 - axis] <= high else down
    return grid[0] * patch_size, grid[1] * patch_size


def glm5_canvas(size: Size, step: int, pixels: PixelRange) -> Size:
    """Return the canvas in whole steps that holds the image, within bounds on its area."""
    (height, width), (low, high) = size, pixels
    canvas = round_up(size, step)
    if math.prod(canvas) < low:
        scale = sqrt(low / (height * width))
        canvas = round_up((math.ceil(height * scale), math.ceil(width * scale)), step)
    if math.prod(canvas) <= high:
        return canvas
    canvas, first, last = (step, step), 1, height
    while first <= last:
        middle = (first + last) // 2
        tried = round_up((middle, max(math.floor(width * middle / height), 1)), step)
        if math.prod(tried) <= high:
            canvas, first = tried, middle + 1
        else:
            last = middle - 1
    return canvas

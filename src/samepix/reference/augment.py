"""Training augmentations: colour adjustments, new levels, sharpening and affine sampling."""

from typing import Any

import numpy as np

from samepix.arithmetic import libm
from samepix.arithmetic.augment import affine, levels
from samepix.arithmetic.augment.adjustments import RULES, Adjustment, Colors
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.ops.steps import Adjust, Relevel, Sample, Sharpen

F = np.float32


class _ArrayMath:
    """An `AugmentMath` on arrays."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def fma(self, a: Array, b: Array, c: Array) -> Any:
        return libm.fma_in_float64(_MATH, F(a), F(b), F(c))


_MATH: Any = _ArrayMath()


def _channels(pixels: Array) -> list[Array]:
    return list(np.moveaxis(pixels, -1, 0))


def adjust(pixels: Array, step: Adjust) -> Array:
    colors = Colors(_MATH, step.library, pixels.dtype == np.uint8)
    channels: Any = _channels(pixels.astype(F))
    with np.errstate(all="ignore"):
        for kind, first, second in step.adjustments[: step.count]:
            for rule in RULES[Adjustment(kind)]:
                channels = rule(colors, channels, F(first), F(second))
    return np.stack(channels, axis=-1).astype(pixels.dtype)


def relevel(pixels: Array, step: Relevel) -> Array:
    colors = Colors(_MATH, step.library)
    luma_sum = colors.luma(_channels(pixels.astype(F))).sum(dtype=np.float64)
    results = []
    for channel in _channels(pixels):
        counts = np.bincount(channel.ravel(), minlength=256)
        lowest, highest = int(channel.min()), int(channel.max())
        below = counts.cumsum() - counts
        found = levels.Statistics(channel.size, luma_sum, lowest, highest, counts[highest], below)
        factors = F(step.factor), F(1 - step.factor)
        table = levels.new_level(colors, step.leveling, np.arange(256), found, *factors)
        results.append(table.astype(np.uint8)[channel])
    return np.stack(results, axis=-1)


def sharpen(pixels: Array, step: Sharpen) -> Array:
    values, (height, width, _) = pixels.astype(F), pixels.shape
    padded = np.pad(values, ((1, 1), (1, 1), (0, 0)))
    sums = sum(padded[y : y + height, x : x + width] for y in range(3) for x in range(3))
    is_inner = np.zeros(pixels.shape, bool)
    is_inner[1:-1, 1:-1] = True
    colors, factors = Colors(_MATH, step.library), (F(step.factor), F(1 - step.factor))
    result: Array = colors.sharpened(values, sums, is_inner, *factors).astype(np.uint8)
    return result


def sample(pixels: Array, step: Sample) -> Array:
    is_grid, (height, width, channels) = step.rule in affine.GRID_FILTERS, pixels.shape
    values = pixels.astype(F if is_grid or pixels.dtype.kind == "f" else np.int32)
    fill = list(np.array(step.fill[:channels], values.dtype))
    canvas = affine.Canvas(_MATH, height, width, lambda y, x: _channels(values[y, x]), fill)
    y, x = np.indices(step.size)
    down, across = F(y - (step.size[0] - 1) / 2), F(x - (step.size[1] - 1) / 2)
    if step.rule == affine.GRID_BILINEAR:
        at = affine.grid_position(canvas, step.matrix, down, across)
        blended = affine.grid_blend(canvas, affine.taps(canvas, step.rule, at), at, step.has_fill)
        result = canvas.filled(at.is_inside, blended)
        result = result if pixels.dtype.kind == "f" else [np.rint(each) for each in result]
    elif is_grid:
        result = affine.grid_nearest(canvas, step.rule, step.matrix, down, across)
    elif step.rule in affine.PILLOW_FILTERS:
        at = affine.pillow_position(canvas, step.matrix, y, x)
        blended = affine.pillow_blend(_MATH, affine.taps(canvas, step.rule, at), at)
        result = canvas.filled(at.is_inside, blended)
    else:
        result = canvas.picked(*_picked_pixels(step, y, x, (height, width)))
    return np.stack(result, axis=-1).astype(pixels.dtype)


def _picked_pixels(step: Sample, y: Array, x: Array, source: Size) -> tuple[Array, Array]:
    if step.rule == "fixed":
        a, b, c, d, e, f = affine.fixed_point_matrix(step.matrix)
        return (d * x + e * y + f) >> affine.FIXED_BITS, (a * x + b * y + c) >> affine.FIXED_BITS
    scale_x, _, shift_x, _, scale_y, shift_y = step.matrix

    def along(index: Array, scale: float, shift: float, length: int) -> Any:
        if step.rule in affine.BORDERS:
            return affine.border_index(_MATH, step.rule, index + int(shift), length)
        positions = np.cumsum([shift + scale * 0.5, *[scale] * index.max()])
        return np.floor(positions).astype(np.int64)[index]

    return along(y, scale_y, shift_y, source[0]), along(x, scale_x, shift_x, source[1])

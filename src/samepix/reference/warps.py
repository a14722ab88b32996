"""Affine and perspective warps."""

import numpy as np

from samepix.arithmetic import warps
from samepix.arithmetic.normalization import cast, round_half_away
from samepix.arithmetic.resize.opencv import cubic_weights
from samepix.arithmetic.warps import AFFINE_STEPS, BLEND_STEPS, CUBIC_BITS, FARTHEST, GRID
from samepix.core.dtypes import Array
from samepix.ops.steps import Remap

F = np.float32


def remap(pixels: Array, step: Remap, dtype: str) -> Array:
    with np.errstate(all="ignore"):
        (x, across), (y, down) = (_positions(step, axis) for axis in (0, 1))
        if step.filter == "nearest":
            return _tap(pixels, _nearest(y, down), _nearest(x, across), step.border)
        offsets = warps.TAPS[step.filter]
        rows = [[_tap(pixels, y + i, x + j, step.border) for j in offsets] for i in offsets]
        on_byte_grid = step.on_grid and dtype == "uint8"
        if on_byte_grid and step.filter == "bicubic":
            return _grid_cubic(rows, (down * GRID).astype(int), (across * GRID).astype(int))
        if dtype == "uint8" and step.filter == "bilinear":
            across = np.rint(across * BLEND_STEPS) / BLEND_STEPS
        blend = _linear if step.filter == "bilinear" else _cubic
        values = blend([blend([tap.astype(F) for tap in row], across) for row in rows], down)
        return cast(round_half_away(values) if on_byte_grid else values, dtype)


def _positions(step: Remap, axis: int) -> tuple[Array, Array]:
    """Return for x (0) or y (1) the source pixel before each output, and the fraction past it."""
    y, x = np.indices(step.size, np.float64)
    a, b, c = step.inverse[3 * axis : 3 * axis + 3]
    steps = warps.grid_steps(step.filter)
    if len(step.inverse) == 9:
        terms = [_projected(step, axis, x, y, steps if step.on_grid else 1)]
        terms = [np.rint(terms[0]) / steps] if step.on_grid else terms
    elif step.on_grid:
        terms = [np.clip(term, -FARTHEST, FARTHEST) for term in (a * x, b * y + c)]
        total = sum(np.rint(term * AFFINE_STEPS) for term in terms) / AFFINE_STEPS
        terms = [np.floor(total * steps + 0.5) / steps]
    else:
        terms = [np.clip(term, -FARTHEST, FARTHEST) for term in (a * x, b * y + c)]
    whole = np.sum([np.floor(term) for term in terms], axis=0)
    fraction = np.sum([(term - np.floor(term)).astype(F) for term in terms], axis=0)
    return (whole + np.floor(fraction)).astype(np.int64), fraction - np.floor(fraction)


def _projected(step: Remap, axis: int, x: Array, y: Array, steps: int) -> Array:
    start = x - x % warps.block_width(step.size, step.on_grid)
    rows = np.reshape(step.inverse, (3, 3))[[axis, 2]]
    numerator, denominator = ((a * start + b * y + c) + a * (x - start) for a, b, c in rows)
    position = numerator * np.where(denominator == 0, 0, steps / denominator)
    return np.where(position > -FARTHEST, np.minimum(position, FARTHEST), -FARTHEST)


def _nearest(whole: Array, fraction: Array) -> Array:
    rounded: Array = whole + ((fraction > 0.5) | ((fraction == 0.5) & (whole % 2 == 1)))
    return rounded


def _tap(pixels: Array, y: Array, x: Array, border: str) -> Array:
    row, column = np.clip(y, 0, pixels.shape[0] - 1), np.clip(x, 0, pixels.shape[1] - 1)
    values: Array = pixels[row, column]
    if border == "constant":
        values[(row != y) | (column != x)] = 0
    return values


def _linear(taps: list[Array], fraction: Array) -> Array:
    blended: Array = taps[0] + fraction[..., None] * (taps[1] - taps[0])
    return blended


def _cubic(taps: list[Array], fraction: Array) -> Array:
    weights = cubic_weights(fraction[..., None])
    first, *others = (tap * weight for tap, weight in zip(taps, weights, strict=True))
    total: Array = sum(others, first)
    return total


def _grid_cubic(rows: list[list[Array]], down: Array, across: Array) -> Array:
    weights = warps.cubic_grid_weights()[down, across]
    total = sum(rows[i][j] * weights[..., i, j, None] for i in range(4) for j in range(4))
    return cast(np.asarray((total + (1 << (CUBIC_BITS - 1))) >> CUBIC_BITS), "uint8")

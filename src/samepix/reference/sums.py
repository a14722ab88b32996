"""Weighted sums along one axis of an HWC image."""

from typing import NamedTuple

import numpy as np

from samepix.core.dtypes import Array

VERTICAL, HORIZONTAL = 0, 1


class TapMatrix(NamedTuple):
    """For each output index: its source indices, their weights, and a mask of the valid ones."""

    index: Array  # type: ignore[assignment]  # hides tuple.index, which is not used
    weight: Array
    used: Array | None = None


def pick(pixels: Array, rows: Array, columns: Array) -> Array:
    picked: Array = pixels.take(rows, VERTICAL, mode="clip").take(columns, HORIZONTAL, mode="clip")
    return picked


def along(axis: int, per_output: Array) -> Array:
    """Return one number for each output index in the shape that broadcasts along this axis."""
    return per_output.reshape((-1, 1, 1) if axis == VERTICAL else (-1, 1))


def factors(pixels: Array, axis: int, taps: TapMatrix, tap: int) -> tuple[Array, Array]:
    """Return one tap's pixels, in the type of the weights, and its weights. Indices are clamped."""
    values = pixels.take(taps.index[:, tap], axis, mode="clip").astype(taps.weight.dtype)
    return values, along(axis, taps.weight[:, tap])


def terms(pixels: Array, axis: int, taps: TapMatrix, tap: int) -> Array:
    """Return one tap's products, which are zero where the tap is not valid."""
    products: Array = np.multiply(*factors(pixels, axis, taps, tap))
    return products if taps.used is None else np.where(along(axis, taps.used[:, tap]), products, 0)


def weighted_sum(pixels: Array, axis: int, taps: TapMatrix) -> Array:
    """Add up the taps' products from the first to the last, starting at zero."""
    total = 0 + terms(pixels, axis, taps, 0)
    for tap in range(1, taps.index.shape[1]):
        total += terms(pixels, axis, taps, tap)
    return total


def saturate(values: Array) -> Array:
    result: Array = np.clip(values, 0, 255).astype(np.uint8)
    return result

"""Separable filters."""

import numpy as np

from samepix.core.dtypes import Array
from samepix.ops.steps import Stencil

F = np.float32


def stencil(volume: Array, step: Stencil) -> Array:
    """Filter a DHWC array."""
    total = np.zeros(volume.shape, F)
    with np.errstate(all="ignore"):
        for term in step.terms:
            filtered = volume.astype(F)
            for axis, taps in zip((2, 1, 0), reversed(term.taps), strict=False):
                filtered = _correlate(filtered, axis, taps)
            total += F(term.scale) * filtered
    return total


def _correlate(values: Array, axis: int, taps: tuple[float, ...]) -> Array:
    length = values.shape[axis]
    mirrored = np.pad(np.arange(length), len(taps) // 2, mode="reflect")
    total = np.zeros(values.shape, F)
    for offset, weight in enumerate(taps):
        total += values.take(mirrored[offset : offset + length], axis) * F(weight)
    return total

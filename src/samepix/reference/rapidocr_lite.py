"""RapidOCRLite's bilinear resize of bytes."""

import numpy as np

from samepix.arithmetic.normalization import cast, round_half_away
from samepix.arithmetic.resize.taps import Method
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.reference.sums import HORIZONTAL, VERTICAL, TapMatrix, weighted_sum

F = np.float32


def resize(pixels: Array, size: Size, method: Method, spec: ImageSpec) -> Array:
    for axis in (HORIZONTAL, VERTICAL):
        pixels = weighted_sum(pixels, axis, _taps(pixels.shape[axis], size[axis]))
    return cast(round_half_away(pixels), spec.dtype)


def _taps(n: int, size: int) -> TapMatrix:
    position = (np.arange(size) + 0.5).astype(F) * F(n) / F(size) - F(0.5)
    before = np.floor(position)
    t = position - before
    first = np.maximum(before, 0).astype(np.int64)
    return TapMatrix(first[:, None] + np.arange(2), np.stack([1 - t, t], axis=1))

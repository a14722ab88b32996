"""RapidOCRLite's bilinear resize of bytes."""

import numpy as np

from samepix.arithmetic.taps import Method
from samepix.arithmetic.values import cast, round_half_away
from samepix.dtypes import Array
from samepix.form import Form
from samepix.geometry import Size
from samepix.reference.sums import HORIZONTAL, VERTICAL, Taps, weighted_sum

F = np.float32


def resize(pixels: Array, size: Size, method: Method, form: Form) -> Array:
    for axis in (HORIZONTAL, VERTICAL):
        pixels = weighted_sum(pixels, axis, _taps(pixels.shape[axis], size[axis]))
    return cast(round_half_away(pixels), form.dtype)


def _taps(n: int, size: int) -> Taps:
    position = (np.arange(size) + 0.5).astype(F) * F(n) / F(size) - F(0.5)
    before = np.floor(position)
    t = position - before
    first = np.maximum(before, 0).astype(np.int64)
    return Taps(first[:, None] + np.arange(2), np.stack([1 - t, t], axis=1))

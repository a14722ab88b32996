"""``cv2.resize`` on x86-64, without IPP."""

import math

import numpy as np

from samepix.arithmetic.normalization import cast
from samepix.arithmetic.resize import opencv as rules
from samepix.arithmetic.resize.opencv import CUBIC_VECTOR, cubic_weights, inverse_scale
from samepix.arithmetic.resize.taps import OPENCV_BITS, Method
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.reference import pillow, sums
from samepix.reference.sums import HORIZONTAL, VERTICAL, TapMatrix, pick, saturate, weighted_sum

F = np.float32


def resize(pixels: Array, size: Size, method: Method, spec: ImageSpec) -> Array:
    (height, width), dtype = spec.size, spec.dtype
    if method.filter == "nearest":
        return pick(pixels, _nearest(height, size[0]), _nearest(width, size[1]))
    if method.filter == "nearest-exact":
        rule = _nearest_fixed_point if method.like == "opencv-4.14" else pillow.nearest
        return pick(pixels, rule(height, size[0]), rule(width, size[1]))
    if method.filter == "bicubic":
        rows, columns = _cubic(height, size[0]), _cubic(width, size[1])
        if dtype == "uint8":
            return _cubic_bytes(pixels, rows, columns)
        return _float_sums(pixels, rows, columns, dtype)
    area = method.filter == "area"
    factors = rules.whole_factors((height, width), size)
    if dtype == "uint8" and factors is not None and (area or factors == (2, 2)):
        return _block_means(pixels, factors)
    if area and size[0] <= height and size[1] <= width:
        return _float_sums(pixels, _coverage(height, size[0]), _coverage(width, size[1]), dtype)
    rows = _linear(height, size[0], area, VERTICAL)
    columns = _linear(width, size[1], area, HORIZONTAL)
    if dtype == "uint8":
        return _linear_bytes(pixels, rows, columns)
    return _float_sums(pixels, rows, columns, dtype)


def _nearest(n: int, size: int) -> Array:
    index: Array = np.floor(np.arange(size) * inverse_scale(n, size)).astype(np.int64)
    return index


def _nearest_fixed_point(n: int, size: int) -> Array:
    step = (65536 * n + size // 2) // size
    return (step * np.arange(size) + step // 2 - n % 2) >> 16


def _position(n: int, size: int) -> tuple[Array, Array]:
    center = ((np.arange(size) + 0.5) * inverse_scale(n, size) - 0.5).astype(F)
    return np.floor(center).astype(np.int64), center - np.floor(center)


def _linear(n: int, size: int, area: bool, axis: int) -> TapMatrix:
    if area:
        first = _nearest(n, size)
        overhang = (np.arange(size) + 1 - (first + 1) * (size / n)).astype(F)
        t = np.where(overhang <= 0, F(0), overhang - np.floor(overhang))
    else:
        first, t = _position(n, size)
    if axis == HORIZONTAL:
        t = np.where((first < 0) | (first >= n - 1), F(0), t)
        first = np.clip(first, 0, n - 1)
    return TapMatrix(first[:, None] + np.arange(2), np.stack([1 - t, t], axis=1))


def _cubic(n: int, size: int) -> TapMatrix:
    before, t = _position(n, size)
    return TapMatrix(before[:, None] + np.arange(-1, 3), np.stack(cubic_weights(t), axis=1))


def _coverage(n: int, size: int) -> TapMatrix:
    scale = inverse_scale(n, size)
    shape = size, math.ceil(scale) + 2
    used = np.zeros(shape, bool)
    taps = TapMatrix(np.zeros(shape, np.int64), np.zeros(shape, F), used)
    for output in range(size):
        start = output * scale
        end = start + scale
        cell = min(scale, n - start)
        high = min(math.floor(end), n - 1)
        low = min(math.ceil(start), high)
        covered = [(low - 1, low - start)] if low - start > 1e-3 else []
        covered += [(index, 1.0) for index in range(low, high)]
        covered += [(high, min(end - high, 1.0, cell))] if end - high > 1e-3 else []
        for tap, (index, coverage) in enumerate(covered):
            taps.index[output, tap], taps.weight[output, tap] = index, coverage / cell
            used[output, tap] = True
    return taps


def _quantized(taps: TapMatrix) -> TapMatrix:
    return TapMatrix(taps.index, np.rint(taps.weight * 2**OPENCV_BITS).astype(np.int32))


def _linear_bytes(pixels: Array, rows: TapMatrix, columns: TapMatrix) -> Array:
    across = weighted_sum(pixels, HORIZONTAL, _quantized(columns)) >> 4
    top, bottom = (sums.terms(across, VERTICAL, _quantized(rows), tap) >> 16 for tap in (0, 1))
    return saturate((top + bottom + 2) >> 2)


def _cubic_bytes(pixels: Array, rows: TapMatrix, columns: TapMatrix) -> Array:
    across = weighted_sum(pixels, HORIZONTAL, _quantized(columns))
    rows, bits = _quantized(rows), 2 * OPENCV_BITS
    in_integers = (weighted_sum(across, VERTICAL, rows) + (1 << (bits - 1))) >> bits
    last_tap_first = TapMatrix(rows.index[:, ::-1], rows.weight[:, ::-1].astype(F) * F(2.0**-bits))
    in_floats = np.rint(weighted_sum(across, VERTICAL, last_tap_first))
    offset = np.arange(across[0].size).reshape(across[0].shape)
    in_whole_vector = offset < offset.size // CUBIC_VECTOR * CUBIC_VECTOR
    return saturate(np.where(in_whole_vector, in_floats, in_integers))


def _block_means(pixels: Array, factors: Size) -> Array:
    (down, across), (height, width, channels) = factors, pixels.shape
    blocks = pixels.reshape(height // down, down, width // across, across, channels)
    totals = blocks.sum(axis=(1, 3), dtype=np.int32)
    if factors == (2, 2) and channels in (1, 3, 4):
        return saturate((totals + 2) >> 2)
    return cast(totals.astype(F) * (F(1) / F(down * across)), "uint8")


def _float_sums(pixels: Array, rows: TapMatrix, columns: TapMatrix, dtype: str) -> Array:
    return cast(weighted_sum(weighted_sum(pixels, HORIZONTAL, columns), VERTICAL, rows), dtype)

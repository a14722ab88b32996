"""Pillow's ``Image.resize``."""

from collections.abc import Callable

import numpy as np

from samepix.arithmetic.normalization import cast
from samepix.arithmetic.resize import pillow as rules
from samepix.arithmetic.resize.taps import PILLOW_BITS, Method
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.reference.sums import HORIZONTAL, VERTICAL, TapMatrix, pick, saturate, weighted_sum


def _sinc(x: Array) -> Array:
    return np.where(x == 0, 1.0, np.sin(np.pi * x) / (np.pi * x))


def _hamming(a: Array) -> Array:
    window = _sinc(a) * (rules.HAMMING_BASE + rules.HAMMING_SWING * np.cos(np.pi * a))
    return np.select([a == 0, a < 1], [1.0, window])


def _bicubic(a: Array) -> Array:
    near, far = (1.5 * a - 2.5) * a * a + 1, -0.5 * (((a - 5) * a + 8) * a - 4)
    weight: Array = np.select([a < 1, a < 2], [near, far])
    return weight


KERNELS: dict[str, Callable[[Array], Array]] = {
    "box": lambda x: np.where((x > -0.5) & (x <= 0.5), 1.0, 0.0),
    "bilinear": lambda x: np.maximum(1 - np.abs(x), 0),
    "hamming": lambda x: _hamming(np.abs(x)),
    "bicubic": lambda x: _bicubic(np.abs(x)),
    "lanczos": lambda x: np.where((x >= -3) & (x < 3), _sinc(x) * _sinc(x / 3), 0.0),
}


def resize(pixels: Array, size: Size, method: Method, spec: ImageSpec) -> Array:
    source, dtype = spec.size, spec.dtype
    if method.filter == "nearest":
        rule = _nearest_by_product if dtype == "uint16" else nearest
        return pick(pixels, *map(rule, source, size))
    order = [HORIZONTAL, VERTICAL]
    clips = rules.clips_between_passes(method.filter, dtype)
    # With no rounding between the passes, their order affects only the last bits of a float32.
    if (dtype == "uint8" or clips) and rules.vertical_first(method.like, source, size):
        order.reverse()
    for axis in order:
        if source[axis] == size[axis]:
            continue
        taps = windowed(source[axis], size[axis], method.filter)
        if dtype == "uint8":
            pixels = fixed_point_pass(pixels, axis, taps, PILLOW_BITS)
        else:
            pixels = float_pass(pixels, axis, taps)
            pixels = cast(pixels, dtype) if clips else pixels
    return cast(pixels, dtype)


def nearest(n: int, size: int) -> Array:
    steps = np.full(size, n / size)
    steps[0] /= 2
    return np.add.accumulate(steps).astype(np.int64)


def _nearest_by_product(n: int, size: int) -> Array:
    return ((n / size) * (np.arange(size) + 0.5)).astype(np.int64)


def windowed(n: int, size: int, filter: str) -> TapMatrix:
    scale = n / size
    zoom = max(scale, 1.0)
    radius = rules.SUPPORT[filter] * zoom
    center = (np.arange(size)[:, None] + 0.5) * scale
    index, used = window(center - radius, center + radius, n)
    return normalized(index, KERNELS[filter]((index - center + 0.5) * (1 / zoom)), used)


def window(low: Array, high: Array, n: int) -> tuple[Array, Array]:
    """Return the source indices between two columns of positions, and a mask of the valid ones."""
    first = np.maximum((low + 0.5).astype(np.int64), 0)
    end = np.minimum((high + 0.5).astype(np.int64), n)
    index = first + np.arange((end - first).max())
    return index, index < end


def normalized(index: Array, weight: Array, used: Array) -> TapMatrix:
    weight = np.where(used, weight, 0.0)
    total = np.add.accumulate(weight, axis=1)[:, -1:]
    return TapMatrix(index, np.where(total == 0, weight, weight / total), used)


def fixed_point_pass(pixels: Array, axis: int, taps: TapMatrix, bits: int) -> Array:
    whole = np.trunc(taps.weight * 2.0**bits + np.copysign(0.5, taps.weight)).astype(np.int32)
    total = weighted_sum(pixels, axis, TapMatrix(taps.index, whole))
    return saturate((total + (1 << (bits - 1))) >> bits)


def float_pass(pixels: Array, axis: int, taps: TapMatrix) -> Array:
    return weighted_sum(pixels, axis, taps._replace(weight=taps.weight.astype(np.float32)))

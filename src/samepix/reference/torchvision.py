"""``torchvision.transforms.v2.functional.resize`` of CPU tensors."""

import numpy as np

from samepix.arithmetic import libm
from samepix.arithmetic.normalization import cast
from samepix.arithmetic.resize.pillow import SUPPORT
from samepix.arithmetic.resize.taps import PILLOW_BITS, Method
from samepix.arithmetic.resize.torchvision import takes_channels_last_kernel
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.reference import pillow
from samepix.reference.sums import HORIZONTAL, VERTICAL, TapMatrix, along, factors, pick, terms

F = np.float32


def resize(pixels: Array, size: Size, method: Method, spec: ImageSpec) -> Array:
    if method.filter.startswith("nearest"):
        rule = _nearest
        if method.filter == "nearest-exact":
            rule = _nearest_exact if takes_channels_last_kernel(spec, size) else _nearest_to_center
        return pick(pixels, *map(rule, spec.size, size))
    float_pass = _antialiased_float_pass if method.antialias else _interpolated_float_pass
    one_pass = _byte_pass if spec.dtype == "uint8" else float_pass
    for axis in (HORIZONTAL, VERTICAL):
        if spec.size[axis] != size[axis]:
            pixels = one_pass(pixels, axis, size[axis], method)
    return cast(pixels, spec.dtype)


def _fma(a: Array, b: Array | float, c: Array | float) -> Array:
    result: Array = libm.fma_in_float64(np, a, b, c)
    return result


def _centers_float32(n: int, size: int) -> Array:
    return _fma((np.arange(size) + 0.5).astype(F), float(F(n / size)), -0.5)


def _nearest(n: int, size: int) -> Array:
    return (np.arange(size).astype(F) * F(n / size)).astype(np.int64)


def _nearest_exact(n: int, size: int) -> Array:
    return ((np.arange(size) + 0.5).astype(F) * F(n / size)).astype(np.int64)


def _nearest_to_center(n: int, size: int) -> Array:
    indices: Array = (np.maximum(_centers_float32(n, size), 0) + F(0.5)).astype(np.int64)
    return indices


def _byte_pass(pixels: Array, axis: int, size: int, method: Method) -> Array:
    n = pixels.shape[axis]
    if method.antialias:
        taps = pillow.windowed(n, size, method.filter)
    else:
        taps = _fold(_interpolated((n / size) * (np.arange(size) + 0.5) - 0.5, n, method.filter), n)
    bits = 0
    while bits < PILLOW_BITS and int(0.5 + taps.weight.max() * 2 ** (bits + 1)) < 2**15:
        bits += 1
    return pillow.fixed_point_pass(pixels, axis, taps, bits)


def _antialiased_float_pass(pixels: Array, axis: int, size: int, method: Method) -> Array:
    """Add whole groups of four taps after the first without fusing, and fuse the remaining taps."""
    n = pixels.shape[axis]
    scale = F(n / size)
    zoom = max(scale, F(1))
    radius = F(SUPPORT[method.filter]) * zoom
    center = scale * (np.arange(size)[:, None] + 0.5).astype(F)
    low, high = (center - radius).astype(np.float64), (center + radius).astype(np.float64)
    index, used = pillow.window(low, high, n)
    distance = (index.astype(F) - center).astype(np.float64) + 0.5
    weight = _kernel_float32(method.filter, np.abs(distance * float(1 / zoom)).astype(F))
    taps = pillow.normalized(index, weight, used)
    last_unfused = (used.sum(axis=1) - 1) // 4 * 4
    total = terms(pixels, axis, taps, 0)
    for tap in range(1, index.shape[1]):
        values, weights = factors(pixels, axis, taps, tap)
        added, fused = total + values * weights, tap > last_unfused
        if fused.any():
            added = np.where(along(axis, fused), _fma(values, weights, total), added)
        total = np.where(along(axis, used[:, tap]), added, total)
    return total


def _kernel_float32(filter: str, a: Array) -> Array:
    weight: Array
    if filter == "bilinear":
        weight = np.maximum(1 - a, 0)
    elif filter == "bicubic":
        near = _fma(_fma(a, 1.5, -2.5) * a, a, 1)
        far = _fma(_fma(_fma(a, -0.5, 2.5), a, -4), a, 2)
        weight = np.select([a < 1, a < 2], [near, far])
    else:
        angle, third = a * F(np.pi), a.astype(np.float64) / 3 * np.pi
        product = (libm.sinf(np, angle) / angle) * (np.sin(third) / third)
        weight = np.select([a == 0, a < 3], [1.0, product])
    return weight.astype(F)


def _interpolated_float_pass(pixels: Array, axis: int, size: int, method: Method) -> Array:
    """Multiply the second tap, and add the others to it with fused multiply-adds."""
    n = pixels.shape[axis]
    taps = _interpolated(_centers_float32(n, size), n, method.filter)
    total = terms(pixels, axis, taps, 1)
    for tap in (0, *range(2, taps.index.shape[1])):
        total = _fma(*factors(pixels, axis, taps, tap), total)
    return total


def _interpolated(center: Array, n: int, filter: str) -> TapMatrix:
    """Return taps with weights of the type of ``center``. Some float32 multiply-adds are fused."""
    if filter == "bilinear":
        center = np.maximum(center, 0)
    before = np.minimum(np.floor(center.astype(F)).astype(center.dtype), n - 1)
    t = np.clip(center - before, 0, 1)
    base = before.astype(np.int64)[:, None]
    if filter == "bilinear":
        return TapMatrix(base + np.arange(2), np.stack([1 - t, t], axis=1))
    if t.dtype == F:
        a = np.stack([t + 1, t, 1 - t, (1 - t) + 1], axis=1)
        near, far = _fma(a, 1.25, -2.25) * a * a + 1, _fma(_fma(a, -0.75, 3.75), a, -6) * a + 3
    else:
        a = np.stack([t + 1, t, 1 - t, 2 - t], axis=1)
        near, far = (1.25 * a - 2.25) * a * a + 1, ((-0.75 * a + 3.75) * a - 6) * a + 3
    return TapMatrix(base + np.arange(-1, 3), np.where([False, True, True, False], near, far))


def _fold(taps: TapMatrix, n: int) -> TapMatrix:
    """Add up the weights of taps that clamp to the same pixel."""
    index = np.clip(taps.index, 0, n - 1)
    weight = np.zeros_like(taps.weight)
    np.add.at(weight, (np.arange(len(index))[:, None], index - index[:, :1]), taps.weight)
    return TapMatrix(index[:, :1] + np.arange(index.shape[1]), weight)

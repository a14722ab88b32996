"""The tap rules of ``torchvision.transforms.v2.functional.resize`` for CPU tensors."""

import math
from dataclasses import dataclass

from samepix.arithmetic import libm
from samepix.arithmetic.expression import Number, TapMath
from samepix.arithmetic.resize import pillow
from samepix.arithmetic.resize.taps import Encoding, Fusion, Method, Pass, Sums, TapRule, Taps
from samepix.arithmetic.versions import ALWAYS
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec

VERSIONS = {ALWAYS: "torchvision-0.29"}
FILTERS = ("nearest", "nearest-exact", "bilinear", "bicubic", "lanczos")
# torch has a second kernel for results whose height plus width is at most this.
_MAX_SMALL_SIDES = 128


def takes_channels_last_kernel(spec: ImageSpec, size: Size) -> bool:
    """Return whether torch picks pixels with its channels-last kernel, and not its generic one.

    An image whose last axis is C counts as a channels-last tensor.
    """
    channels_last = spec.channels > 3 and spec.axes.endswith("C")
    return channels_last or size[0] + size[1] <= _MAX_SMALL_SIDES


def cubic_weights(t: Number) -> list[Number]:
    """Return the cubic weights with A = -0.75. Unlike OpenCV, torch evaluates the last one too."""
    a = -0.75

    def near(x: Number) -> Number:
        return ((a + 2) * x - (a + 3)) * x * x + 1

    def far(x: Number) -> Number:
        return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a

    return [far(t + 1), near(t), near(1 - t), far(2 - t)]


def _cubic_weights_float32(m: TapMath, t: Number) -> list[Number]:
    """Return the same weights, with the fused multiply-adds of torch's build."""

    def near(x: Number) -> Number:
        return m.fma(x, 1.25, -2.25) * x * x + 1

    def far(x: Number) -> Number:
        return m.fma(m.fma(x, -0.75, 3.75), x, -6.0) * x + 3

    return [far(t + 1), near(t), near(1 - t), far((1 - t) + 1)]


def _center_float32(m: TapMath, n: Number, size: Number, index: Number) -> Number:
    """Return an output's source position. float64 holds it exactly, so it is rounded once."""
    return m.float32(m.float64(m.float32(n / size)) * (index + 0.5) - 0.5)


@dataclass(frozen=True)
class Interpolated(TapRule):
    """Uses two or four taps for any reduction, and so does not antialias."""

    filter: str

    @property
    def folded(self) -> bool:
        return self.encoding is Encoding.TORCH

    def max_taps(self, n: int, size: int) -> int:
        return 2 if self.filter == "bilinear" else 4

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        in_float32 = self.encoding is Encoding.FLOAT
        if in_float32:
            center = m.float64(_center_float32(m, n, size, index))
        else:
            center = (n / size) * (index + 0.5) - 0.5
        if self.filter == "bilinear":
            center = m.maximum(center, 0.0)
        before = m.minimum(m.floor(m.float64(m.float32(center))), n - 1)  # torch calls floorf
        t = m.clip(center - before, 0.0, 1.0)
        t = m.float32(t) if in_float32 else t
        if self.filter == "bilinear":
            return Taps.listed(m, before, [1 - t, t])
        weights = _cubic_weights_float32(m, t) if in_float32 else cubic_weights(t)
        return Taps.listed(m, before - 1, weights)


def _bicubic_float32(m: TapMath, x: Number) -> Number:
    a = m.abs(x)
    near = m.fma(m.fma(a, 1.5, -2.5) * a, a, 1.0)
    far = m.fma(m.fma(m.fma(a, -0.5, 2.5), a, -4.0), a, 2.0)
    return m.where(a < 1, near, m.where(a < 2, far, 0.0))


def _lanczos_float32(m: TapMath, x: Number) -> Number:
    """Return the Lanczos weight, whose first factor is float32 and whose second is float64."""
    a = m.abs(x)
    angle = a * math.pi
    first = m.where(a > 0, libm.sinf(m, angle) / angle, 1.0)
    return m.where(a < 3, m.float32(m.float64(first) * pillow.sinc(m, m.float64(a) / 3)), 0.0)


_KERNELS_FLOAT32 = {
    "bilinear": pillow.KERNELS["bilinear"],
    "bicubic": _bicubic_float32,
    "lanczos": _lanczos_float32,
}


@dataclass(frozen=True)
class WindowedFloat32(pillow.Windowed):
    """Pillow's windowed filter, with float32 positions and weights."""

    normalized_in_float32 = True

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        scale = m.float32(n / size)
        zoom = m.maximum(scale, 1.0)
        radius = pillow.SUPPORT[self.filter] * zoom
        center = scale * m.float32(index + 0.5)
        first = m.maximum(m.trunc(m.float64(center - radius) + 0.5), 0.0)
        end = m.minimum(m.trunc(m.float64(center + radius) + 0.5), n)

        def weight(tap: Number) -> Number:
            distance = m.float64(m.float32(first + tap) - center) + 0.5
            return _KERNELS_FLOAT32[self.filter](m, m.float32(distance * m.float64(1 / zoom)))

        return Taps(first, end - first, weight)


@dataclass(frozen=True)
class Nearest(TapRule):
    offset: float

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        return Taps.single(m.float64(m.floor(m.float32(index + self.offset) * m.float32(n / size))))


@dataclass(frozen=True)
class NearestToCenter(TapRule):
    """``nearest-exact`` in torch's generic kernel, which rounds the position of `Interpolated`."""

    def taps(self, m: TapMath, n: Number, size: Number, index: Number) -> Taps:
        center = m.maximum(_center_float32(m, n, size, index), 0.0)
        return Taps.single(m.float64(m.floor(center + 0.5)))


def _nearest_rule(filter: str, spec: ImageSpec, size: Size) -> TapRule:
    if filter == "nearest":
        return Nearest(Encoding.WHOLE, 0.0)
    if takes_channels_last_kernel(spec, size):
        return Nearest(Encoding.WHOLE, 0.5)
    return NearestToCenter(Encoding.WHOLE)


def passes(method: Method, spec: ImageSpec, size: Size) -> list[Pass]:
    fusion = Fusion.NONE
    if method.filter.startswith("nearest"):
        sums, rule = Sums.PICK, _nearest_rule(method.filter, spec, size)
    elif spec.dtype == "uint8":
        kind = pillow.Windowed if method.antialias else Interpolated
        sums, rule = Sums.FIXED, kind(Encoding.TORCH, method.filter)
    else:
        kind = WindowedFloat32 if method.antialias else Interpolated
        sums, rule = Sums.FLOAT, kind(Encoding.FLOAT, method.filter)
        fusion = Fusion.TAIL if method.antialias else Fusion.ALL
    return [Pass(sums, *pillow.axis_rules(rule, spec.size, size), size, fusion=fusion)]

"""Rules for single values: each library's normalisation, and type conversion."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.versions import ALWAYS, VersionTable, unversioned
from samepix.core.dtypes import INTEGER_RANGE, Array

F = np.float32


class Affine(NamedTuple):
    """The constants of ``(x / divisor * gain - mean) / std * scale``, which covers every library.

    Each operation rounds to float32 unless a constant in it, or before it, is a float64.
    """

    divisor: Array
    gain: Array
    mean: Array
    std: Array
    scale: Array

    def __call__(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            scaled = x.astype(F) / self.divisor * self.gain
            result: Array = ((scaled - self.mean) / self.std * self.scale).astype(F)
        return result


def _affine(**constants: object) -> Affine:
    return Affine(*[np.asarray(constants.get(name, F(1))) for name in Affine._fields])


# Each takes the mean and std as float64 arrays in units of x / divisor, and then the divisor.
NORMALIZATIONS: dict[str, Callable[[Array, Array, float], Affine]] = {
    "totensor": lambda mean, std, by: _affine(divisor=F(by), mean=F(mean), std=F(std)),
    "torchvision": lambda mean, std, by: _affine(gain=F(1 / by), mean=F(mean), std=F(std)),
    "transformers": lambda mean, std, by: _affine(mean=F(mean) * F(by), std=F(std) * F(by)),
    "numpy": lambda mean, std, by: _affine(divisor=F(by), mean=mean, std=std),
    "numpy-float64": lambda mean, std, by: _affine(divisor=np.float64(by), mean=mean, std=std),
    "rapidocr": lambda mean, std, by: _affine(gain=F(1 / by), mean=mean, std=std),
    "rapidocr-lite": lambda mean, std, by: _affine(
        gain=F(1) / (F(by) * F(std)), mean=F(mean) / F(std)
    ),
    "paddlex": lambda mean, std, by: _affine(gain=F(1 / by / std), mean=F(mean / std)),
    "opencv": lambda mean, std, by: _affine(mean=F(mean * by), scale=F(1 / (std * by))),
    "opencv-4.10": lambda mean, std, by: _affine(mean=F(mean * by), scale=1 / (std * by)),
    "mmcv": lambda mean, std, by: _affine(mean=F(mean * by), scale=F(1) / F(std * by)),
    "mmcv-opencv-4": lambda mean, std, by: _affine(
        mean=F(mean * by), scale=1 / F(std * by).astype(np.float64)
    ),
}
NORMALIZE_VERSIONS: VersionTable = {
    **unversioned("totensor", "torchvision", "transformers", "rapidocr", "mmcv", "mmcv-opencv-4"),
    **unversioned("paddlex", "rapidocr-lite", "numpy", "numpy-float64"),
    "opencv": {ALWAYS: "opencv-4.10", (4, 11): "opencv"},
}


def cast(x: Array, dtype: str) -> Array:
    """Round to ``dtype``, ties to even. Integers saturate, and NaN becomes the integer 0.

    bfloat16 values come back in a float32 array.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype in INTEGER_RANGE:
            rounded = np.rint(np.nan_to_num(x.astype(np.float64)))
            saturated: Array = np.clip(rounded, *INTEGER_RANGE[dtype]).astype(dtype)
            return saturated
        single = x.astype(F)
        if dtype != "bfloat16":
            return single.astype(dtype)
    bits = single.view(np.uint32)
    nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000
    return np.where(np.isnan(single), F("nan"), nearest.view(F))


def round_half_away(x: Array) -> Array:
    """Round as C's ``roundf`` does. The sum is exact, because it is computed in float64."""
    with np.errstate(invalid="ignore"):
        wide = x.astype(np.float64)
        rounded: Array = np.trunc(wide + np.copysign(0.5, wide))
    return rounded

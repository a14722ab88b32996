"""The taps of DALI's and OpenCV's derivative and Gaussian filters."""

import math
from functools import cache, lru_cache

import numpy as np

F = np.float32
Taps = tuple[float, ...]

MAX_TAPS = 255
OPENCV_GAUSSIAN_TOTAL = 256  # of the integer taps along one axis
# OpenCV's taps for short windows without a sigma, from the edge to the centre.
_OPENCV_FIXED = {
    1: (256,),
    3: (64, 128),
    5: (16, 64, 96),
    7: (8, 28, 56, 72),
    9: (4, 13, 30, 51, 60),
}
_EXP_STEPS = 32
_EXP_CUBIC = tuple(
    map(float.fromhex, ("0x1.c6af84b912394p-5", "0x1.ebfce50fac4f3p-3", "0x1.62e42ff0c52d6p-1"))
)


@cache
def binomial(length: int, order: int = 0) -> Taps:
    """Return the derivative of this order, smoothed with ``[1, 1]`` until it has this length."""
    taps = [1]
    for remaining in range(length - 1, 0, -1):
        sign = -1 if remaining <= order else 1
        taps = [before + sign * tap for before, tap in zip([0, *taps], [*taps, 0], strict=True)]
    return tuple(map(float, taps))


def sobel(window: int, order: int) -> Taps:
    """Return Sobel's taps. A window of 1 does not smooth, but a derivative still needs three."""
    return binomial(max(window, 3) if order else window, order)


def dali_gaussian_length(sigma: float) -> int:
    return 2 * math.ceil(F(3) * F(min(sigma, 1e30))) + 1


@lru_cache(maxsize=1024)
def dali_gaussian(length: int, sigma: float) -> Taps:
    """Return DALI's Gaussian taps. A sigma of 0 is derived from the length."""
    radius = length // 2
    spread = F(sigma or 0.3 * (radius - 1) + 0.8)
    with np.errstate(all="ignore"):
        falloff = F(0.5) / (spread * spread)
        side = [expf(float(-F(j * j) * falloff)) for j in range(radius, 0, -1)]
    centre = F(1) / (F(2) * sum(side, F(0)) + F(1))
    return _mirrored([float(weight * centre) for weight in side], float(centre))


def expf(x: float) -> np.float32:
    """Return glibc's ``expf`` of x <= 0 on any platform. It is not always correctly rounded."""
    if x < -104:
        return F(0)
    steps = x * (_EXP_STEPS / math.log(2))
    whole = round(steps)
    rest = (steps - whole) / _EXP_STEPS
    a, b, c = _EXP_CUBIC
    return F(((a * rest + b) * (rest * rest) + (c * rest + 1)) * 2 ** (whole / _EXP_STEPS))


def opencv_gaussian_length(sigma: float, dtype: str) -> int:
    return round(sigma * (6 if dtype == "uint8" else 8) + 1) | 1


@lru_cache(maxsize=1024)
def opencv_gaussian(length: int, sigma: float) -> Taps:
    """Return the taps of ``cv2.getGaussianKernel``. A sigma of 0 is derived from the length."""
    if not sigma and length in _OPENCV_FIXED:
        *fixed, middle = (tap / OPENCV_GAUSSIAN_TOTAL for tap in _OPENCV_FIXED[length])
        return _mirrored(fixed, middle)
    spread = max(sigma or 0.15 * length + 0.35, 1e-30)
    side = [math.exp(j * j * (-0.5 / (spread * spread))) for j in range(length // 2, 0, -1)]
    centre = 1 / (2 * math.fsum(side) + 1)
    return _mirrored([weight * centre for weight in side], centre)


@lru_cache(maxsize=1024)
def opencv_byte_gaussian(length: int, sigma: float) -> Taps:
    """Return OpenCV's integer taps for uint8. Each tap's rounding error is carried to the next."""
    side, error = [], 0.0
    for weight in opencv_gaussian(length, sigma)[: length // 2]:
        wanted = weight * OPENCV_GAUSSIAN_TOTAL + error
        side.append(float(round(wanted)))
        error = wanted - side[-1]
    return _mirrored(side, float(OPENCV_GAUSSIAN_TOTAL - 2 * sum(side)))


def _mirrored(side: list[float], centre: float) -> Taps:
    return (*side, centre, *reversed(side))

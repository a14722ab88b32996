"""Files that cost a decoder about what photos do, since no photo ships with the package."""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from samepix.bench.libraries import pillow
from samepix.core.geometry import Size, round_up

# For each kind of file, its suffix and Pillow's options.
_ENCODINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "baseline": ("jpg", {"quality": 90}),
    "quality 75": ("jpg", {"quality": 75}),
    "quality 96": ("jpg", {"quality": 96, "subsampling": "4:4:4", "optimize": True}),
    "progressive": ("jpg", {"quality": 90, "progressive": True}),
    "png": ("png", {"compress_level": 3}),
    "webp": ("webp", {"quality": 80, "method": 0}),
}
_CONTRAST = np.array([55, 12, 12])  # the standard deviations of luma and the two chromas
_SPECTRAL_SLOPE = 1.25  # a photo's amplitudes fall a little faster than its frequencies rise
_STEP = 640  # files are cropped from pictures whose sides are multiples of this
_MAX_PERIOD = 3 * _STEP  # a larger picture repeats, since its Fourier transform would take seconds


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="samepix-bench-")


def scratch_folder() -> str:
    """Return a folder for generated inputs, which is removed at exit."""
    return _folder().name


def _noise(size: Size) -> Any:
    spectrum = np.fft.rfft2(np.random.default_rng(size).standard_normal((3, *size)))
    frequency = np.hypot(np.fft.fftfreq(size[0])[:, None], np.fft.rfftfreq(size[1]))
    frequency[0, 0] = np.inf
    planes = np.fft.irfft2(spectrum / frequency**_SPECTRAL_SLOPE, size).transpose(1, 2, 0)
    return (128 + planes / planes.std(axis=(0, 1)) * _CONTRAST).clip(0, 255).astype(np.uint8)


@cache
def synthetic_photo(size: Size) -> Any:
    """Return noise with a photo's spectrum, as a Pillow image."""
    period = _noise((min(size[0], _MAX_PERIOD), min(size[1], _MAX_PERIOD)))
    padding = [(0, side - length) for side, length in zip((*size, 3), period.shape, strict=True)]
    return pillow.frombytes("YCbCr", size[::-1], np.pad(period, padding, "wrap").tobytes())


@cache
def photo_file(size: Size, kind: str = "baseline") -> str:
    """Return the path of a file of this size, by default a 4:2:0 JPEG of quality 90."""
    (height, width), (suffix, options) = size, _ENCODINGS[kind]
    whole = synthetic_photo((round_up(height, _STEP), round_up(width, _STEP)))
    picture = whole.crop((0, 0, width, height))
    path = Path(scratch_folder(), f"{kind} {height}x{width}.{suffix}")
    (picture if suffix == "jpg" else picture.convert("RGB")).save(path, **options)
    return str(path)

"""JPEG files that cost a decoder about what photos do, since none ships with the package."""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from samepix.bench.libraries import pillow
from samepix.core.geometry import Size

_QUALITY = 90
_CONTRAST = np.array([55, 12, 12])  # of luma and the two chromas, as standard deviations
_FALL = 1.25  # a photo's amplitudes fall a little faster than its frequencies rise

_STEP = 640  # the sides of the pictures that files are cropped from are multiples of this


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="samepix-bench-")


def scratch_folder() -> str:
    """Return a folder for generated inputs, which is removed at exit."""
    return _folder().name


@cache
def synthetic_photo(size: Size) -> Any:
    """Noise with a photo's spectrum, as a Pillow image."""
    spectrum = np.fft.rfft2(np.random.default_rng(size).standard_normal((3, *size)))
    frequency = np.hypot(np.fft.fftfreq(size[0])[:, None], np.fft.rfftfreq(size[1]))
    frequency[0, 0] = np.inf
    planes = np.fft.irfft2(spectrum / frequency**_FALL, size).transpose(1, 2, 0)
    pixels = (128 + planes / planes.std(axis=(0, 1)) * _CONTRAST).clip(0, 255).astype(np.uint8)
    return pillow.frombytes("YCbCr", size[::-1], pixels.tobytes())


@cache
def photo_file(size: Size) -> str:
    """The path of a baseline 4:2:0 JPEG of this size. It is removed at exit."""
    height, width = size
    picture = synthetic_photo((height + -height % _STEP, width + -width % _STEP))
    path = Path(scratch_folder(), f"{height}x{width}.jpg")
    picture.crop((0, 0, width, height)).save(path, quality=_QUALITY)
    return str(path)

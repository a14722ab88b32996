"""Image files of any size, made from the photos that scikit-image ships, or else from noise."""

import importlib.util
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from samepix.bench.libraries import pillow
from samepix.core.geometry import Size, ceil_div, round_up

# For each kind of file, its suffix and Pillow's options.
_ENCODINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "baseline": ("jpg", {"quality": 90}),
    "quality 75": ("jpg", {"quality": 75}),
    "quality 96": ("jpg", {"quality": 96, "subsampling": "4:4:4", "optimize": True}),
    "progressive": ("jpg", {"quality": 90, "progressive": True}),
    "png": ("png", {"compress_level": 3}),
    "webp": ("webp", {"quality": 80, "method": 0}),
}
_SAMPLES = ("astronaut.png", "coffee.png", "motorcycle_left.png", "chelsea.png", "rocket.jpg")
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
def _real_photos() -> list[Any]:
    """Return scikit-image's photos, each mirrored to fill a square, or none if it is missing."""
    package = importlib.util.find_spec("skimage")
    if package is None or package.origin is None:
        return []
    squares = []
    for name in _SAMPLES:
        with pillow.open(Path(package.origin).with_name("data") / name) as file:
            pixels = np.asarray(file.convert("RGB"))[:_STEP, :_STEP]
        padding = [(0, _STEP - pixels.shape[0]), (0, _STEP - pixels.shape[1]), (0, 0)]
        squares.append(pillow.fromarray(np.pad(pixels, padding, "symmetric")))
    return squares


def _photo(size: Size) -> Any:
    """Return part of one photo, which the size selects. A large picture is a mosaic of them."""
    (height, width), photos = size, _real_photos()
    if not photos:
        whole = synthetic_photo((round_up(height, _STEP), round_up(width, _STEP)))
        return whole.crop((0, 0, width, height))
    picture = pillow.new("RGB", (width, height))
    for index, (row, column) in enumerate(np.ndindex(*[ceil_div(side, _STEP) for side in size])):
        picture.paste(photos[(height + width + index) % len(photos)], (column * _STEP, row * _STEP))
    return picture


@cache
def photo_file(size: Size, kind: str = "baseline") -> str:
    """Return the path of a file of this size, by default a 4:2:0 JPEG of quality 90."""
    (height, width), (suffix, options) = size, _ENCODINGS[kind]
    picture = _photo(size)
    path = Path(scratch_folder(), f"{kind} {height}x{width}.{suffix}")
    (picture if suffix == "jpg" else picture.convert("RGB")).save(path, **options)
    return str(path)

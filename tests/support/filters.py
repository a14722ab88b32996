"""Seeded ragged batches in every layout, and filter settings for them."""

import itertools

import numpy as np

import samepix as sp
from tests.support.noise import noise

LAYOUTS = [
    frames + channels.format(spatial)
    for spatial, channels, frames in itertools.product(
        ("W", "HW", "DHW"), ("{}", "C{}", "{}C"), ("", "F")
    )
]
SMOOTHINGS = ("default", "none", "each axis", "some images")
_MAX_SIDE = {1: 60, 2: 28, 3: 11}


def spatial(layout):
    return [index for index, axis in enumerate(layout) if axis in "DHW"]


def ragged(layout, dtype):
    """Return arrays of 1, 3, 5 and 7 channels, including ones in which an axis has length 1."""
    rng = np.random.default_rng(list(layout.encode()))
    count = len(spatial(layout))
    sizes = rng.integers(2, _MAX_SIDE[count], (6, count))
    sizes[0] = 1
    sizes[1 + np.arange(count), np.arange(count)] = 1
    arrays = []
    for size, channels in zip(sizes.tolist(), itertools.cycle((1, 3, 5, 7))):
        lengths = dict(zip("WHD", size, strict=False), C=channels, F=int(rng.integers(1, 4)))
        arrays.append(noise(*[lengths[axis] for axis in layout], dtype=dtype))
    return arrays


def odd(rng, low, high, shape):
    return (rng.integers(low // 2, high // 2 + 1, shape) * 2 + 1).tolist()


def laplacian_settings(layout, smoothing, images):
    """Return `Laplacian` arguments, with a value for each axis of each image."""
    rng = np.random.default_rng(list((layout + smoothing).encode()))
    shape = images, len(spatial(layout))
    settings = {"window": odd(rng, 3, 23, shape)}
    if smoothing != "default":
        settings["smoothing"] = odd(rng, 1, 1 if smoothing == "none" else 23, shape)
    if smoothing == "some images":
        settings["smoothing"][::2] = [[1] * shape[1]] * len(settings["smoothing"][::2])
    return settings


def per_image(settings):
    return {name: sp.PerImage(values) for name, values in settings.items()}


def results(op, arrays, layout):
    """Run the op on a ragged batch on `reference`, and return each `Image` with its result."""
    images = [sp.Image(array, axes=layout) for array in arrays]
    batch = sp.Pipeline(op)(images, device="reference")
    return [(image, batch[index].numpy()) for index, image in enumerate(images)]

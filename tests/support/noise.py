"""Seeded random arrays, which are the input of most tests."""

import numpy as np


def noise(*shape, dtype="uint8", seed=0, top=None, share=1.0):
    """Return a random array that depends only on the arguments.

    Integers are uniform from 0 up to but excluding ``top`` if that is given, and otherwise over
    the middle ``share`` of their type's range. Floats reach past both ends of 0..255.
    """
    rng = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind == "f":
        return rng.normal(100, 90, shape).astype(dtype)
    if top is not None:
        return rng.integers(0, top, shape, dtype)
    limits = np.iinfo(dtype)
    margin = int((limits.max - limits.min) * (1 - share) / 2)
    return rng.integers(limits.min + margin, limits.max - margin, shape, dtype, endpoint=True)

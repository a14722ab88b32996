"""Inputs for tests. With one release of NumPy, the same arguments give the same values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from samepix.core.dtypes import Array
from samepix.errors import InputError

Shape = int | Sequence[int]


def gaussian(
    shape: Shape, *, mean: float = 0, std: float = 1, dtype: DTypeLike = "float32", seed: int = 0
) -> Array:
    """Return normally distributed values. Integer values are rounded and saturate.

    Examples:
        >>> sp.testing.gaussian((2, 3), mean=128, std=20, dtype="uint8").shape
        (2, 3)
    """
    kind = _number_type(dtype)
    values = np.random.default_rng(seed).normal(mean, std, shape)
    if kind.kind == "f":
        return values.astype(kind)
    limits = np.iinfo(kind)
    # As a float, the largest int64 rounds up to one that is out of range.
    highest = np.nextafter(limits.max + 1.0, 0)
    return np.rint(values).clip(limits.min, highest).astype(kind)


def constant(shape: Shape, value: float | Sequence[float], *, dtype: DTypeLike = "uint8") -> Array:
    """Return an array of one value, or of one for each index of the last axis, such as a colour.

    Examples:
        >>> sp.testing.constant((1, 2, 3), (255, 0, 0)).tolist()
        [[[255, 0, 0], [255, 0, 0]]]
    """
    kind, values = _number_type(dtype), np.asarray(value)
    with np.errstate(all="ignore"):
        converted = values.astype(kind)
    if kind.kind != "f" and not np.array_equal(converted, values):
        raise InputError(f"{kind} cannot hold {value!r}; pass another dtype")
    return np.full(shape, converted, kind)


def noise(shape: Shape, *, dtype: DTypeLike = "uint8", seed: int = 0) -> Array:
    """Return uniform random values over an integer type's whole range, or from 0 to 1 for floats.

    Examples:
        >>> sp.testing.noise((480, 640, 3), seed=1).dtype
        dtype('uint8')
    """
    kind, generator = _number_type(dtype), np.random.default_rng(seed)
    if kind.kind == "f":
        return generator.random(shape).astype(kind)
    limits = np.iinfo(kind)
    return generator.integers(limits.min, limits.max, shape, kind, endpoint=True)


def ramp(shape: Shape, *, dtype: DTypeLike = "float32") -> Array:
    """Return an array of flat indices, so that a result shows where its values came from.

    Examples:
        >>> sp.testing.ramp((2, 2)).tolist()
        [[0.0, 1.0], [2.0, 3.0]]
    """
    kind = _number_type(dtype)
    count = math.prod(np.atleast_1d(shape).tolist())
    last = 2 << np.finfo(kind).nmant if kind.kind == "f" else np.iinfo(kind).max
    if count - 1 > last:
        raise InputError(
            f"{kind} holds the whole numbers up to {last:,}, and a ramp of shape {shape} reaches "
            f"{count - 1:,}; pass a wider dtype"
        )
    return np.arange(count).astype(kind).reshape(shape)


def _number_type(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        kind = np.dtype(dtype)
    except TypeError:
        kind = np.dtype(object)
    if kind.kind not in "iuf":
        raise InputError(f"dtype must be one of NumPy's integer or float types, not {dtype!r}")
    return kind

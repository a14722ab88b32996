"""Inputs for tests. The same arguments give the same values, with one release of NumPy."""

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
    """Normally distributed values. Integers are rounded, and saturate."""
    kind = _number_type(dtype)
    values = np.random.default_rng(seed).normal(mean, std, shape)
    if kind.kind == "f":
        return values.astype(kind)
    limits = np.iinfo(kind)
    # As a float, the largest int64 rounds up to one that is out of range.
    highest = np.nextafter(limits.max + 1.0, 0)
    return np.rint(values).clip(limits.min, highest).astype(kind)


def constant(shape: Shape, value: float | Sequence[float], *, dtype: DTypeLike = "uint8") -> Array:
    """One value everywhere, or one for each place along the last axis, as for a colour."""
    kind, values = _number_type(dtype), np.asarray(value)
    with np.errstate(all="ignore"):
        held = values.astype(kind)
    if kind.kind != "f" and not np.array_equal(held, values):
        raise InputError(f"{kind} cannot hold {value!r}; pass another dtype")
    return np.full(shape, held, kind)


def noise(shape: Shape, *, dtype: DTypeLike = "uint8", seed: int = 0) -> Array:
    """Uniform values: over all of an integer type's range, or from 0 to 1 for floats."""
    kind, generator = _number_type(dtype), np.random.default_rng(seed)
    if kind.kind == "f":
        return generator.random(shape).astype(kind)
    limits = np.iinfo(kind)
    return generator.integers(limits.min, limits.max, shape, kind, endpoint=True)


def ramp(shape: Shape, *, dtype: DTypeLike = "float32") -> Array:
    """Each value is its own flat index, so a result shows where its values came from."""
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

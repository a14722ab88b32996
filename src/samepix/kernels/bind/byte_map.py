"""Collapses the value steps that follow a byte into a table, or arithmetic proven equal to it."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from samepix.arithmetic.libm import fma_in_float64
from samepix.arithmetic.normalization import Affine, cast
from samepix.core.dtypes import ITEMSIZE, Array, to_storage
from samepix.ops.steps import Lookup, Rescale, ValueStep, apply_all
from samepix.plan.stage import Fill

F = np.float32
_NUMPY: Any = np


class ByteMap(NamedTuple):
    """The result for each of the 256 bytes of each channel. Both arrays hold int32 words."""

    table: Array  # (channels, 256) bits of the results
    # (channels, 5) bits of float32 constants for `two_term_affine`, if it reproduces the table
    affine: Array | None = None
    only_scales: bool = False  # whether its mean is 0 and its second factor 1


def as_bits(values: Array, dtype: str) -> Array:
    """Return each value's bits in the low end of an int32."""
    stored = np.ascontiguousarray(to_storage(values, dtype))
    return stored.view(f"u{ITEMSIZE[dtype]}").astype(np.uint32).view(np.int32)


@lru_cache(maxsize=256)
def fill_bits(fill: Fill, dtype: str) -> tuple[int, ...]:
    return tuple(as_bits(fill.values(), dtype).tolist())


@lru_cache(maxsize=256)
def byte_map(steps: tuple[ValueStep, ...], channels: int, dtype: str) -> ByteMap:
    every_byte = np.repeat(np.arange(256, dtype=np.uint8)[:, None], channels, axis=1)
    table = as_bits(apply_all(steps, every_byte).T, dtype)
    # A lookup always stays a table, so that its entries cannot select another kernel.
    if "float" not in dtype or any(isinstance(step, Lookup) for step in steps):
        return ByteMap(table)
    rescale = next((step for step in steps if isinstance(step, Rescale)), None)
    affine = rescale.affine() if rescale else Affine(*np.array([1.0, 1.0, 0.0, 1.0, 1.0]))
    with np.errstate(all="ignore"):
        constants = _two_term_constants(affine, channels)
        computed = cast(two_term_affine(every_byte.astype(F), constants).T, dtype)
    if not np.array_equal(as_bits(computed, dtype), table):
        return ByteMap(table)
    only_scales = bool((constants[2:].T == (0, 1, 0)).all())
    return ByteMap(table, as_bits(constants.T, "float32"), only_scales)


def _two_term_constants(affine: Affine, channels: int) -> Array:
    divisor, gain, mean, std, scale = (np.asarray(term, np.float64) for term in affine)
    terms = *_split(gain / divisor), mean, *_split(scale / std)
    return np.array([np.broadcast_to(term, channels) for term in terms], F)


def _split(factor: Array) -> tuple[Array, Array]:
    high = np.asarray(factor, F)
    return high, np.asarray(factor - high, F)


def two_term_affine(x: Array, constants: Array) -> Array:
    """Return ``(x * a - mean) * b``, with each factor held as two float32 terms.

    This is nearly always the correctly rounded quotient, and takes two multiplications in place of
    a division. One multiply-add is not enough: it is wrong for up to 200 of the 256 bytes.
    """
    a_high, a_low, mean, b_high, b_low = constants
    centred = fma_in_float64(_NUMPY, x, a_high, x * a_low) - mean
    result: Array = fma_in_float64(_NUMPY, centred, b_high, centred * b_low)
    return result

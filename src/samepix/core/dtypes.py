"""Element types, named by strings because NumPy has no bfloat16."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Dtypes that regions and a model's other arrays may have, but images may not.
OUTPUT_ONLY = ("bool", "int8", "uint32", "int64", "uint64", "float64")


class _Storage(dict[str, np.dtype[Any]]):
    """Lists only the dtypes of images, but also looks up those of `OUTPUT_ONLY`."""

    def __missing__(self, name: str) -> np.dtype[Any]:
        if name not in OUTPUT_ONLY:
            raise KeyError(name)
        return np.dtype(name)


# How each type is held in a NumPy array. bfloat16 is held as its bits.
STORAGE = _Storage(
    uint8=np.dtype("uint8"),
    uint16=np.dtype("uint16"),
    int16=np.dtype("int16"),
    int32=np.dtype("int32"),
    float16=np.dtype("float16"),
    bfloat16=np.dtype("uint16"),
    float32=np.dtype("float32"),
)
ITEMSIZE = {name: STORAGE[name].itemsize for name in (*STORAGE, *OUTPUT_ONLY)}
NAMES = {STORAGE[name]: name for name in ITEMSIZE if name != "bfloat16"}
INTEGER_RANGE = {
    name: (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    for dtype, name in NAMES.items()
    if dtype.kind in "iu" and name in STORAGE
}


def to_storage(values: Array, dtype: str) -> Array:
    """Convert values that ``dtype`` represents exactly to their in-memory representation."""
    if dtype == "bfloat16":
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(STORAGE[dtype], copy=False)


def from_storage(stored: Array, dtype: str) -> Array:
    """Invert `to_storage`. bfloat16 values come back as float32."""
    if dtype == "bfloat16":
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored


def fits_32_bits(integers: Array) -> bool:
    return -(1 << 31) <= int(integers.min(initial=0)) <= int(integers.max(initial=0)) < 1 << 31

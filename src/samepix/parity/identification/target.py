"""The tensor that is to be reproduced."""

from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import STORAGE, Array
from samepix.core.interop import is_array
from samepix.core.limits import size_error
from samepix.errors import InputError, about
from samepix.parity.solving.pixels import as_hwc, values_of
from samepix.tensor import array_view

_CHANNELS = (3, 1, 4, 2)


class Target(NamedTuple):
    values: Array  # without a batch axis
    dtype: str  # the tensor's own type
    nearest_dtype: str  # the nearest that a pipeline can give

    @classmethod
    def of(cls, tensor: Any) -> "Target":
        values, dtype = _on_host(tensor)
        shape = values.shape
        while values.ndim > 3 and len(values) == 1:
            values = values[0]
        if values.ndim == 4:
            raise InputError(
                f"the tensor of shape {shape} is a batch of {len(values)}",
                hint="pass the row that was made from this image",
            )
        nearest = dtype if dtype in STORAGE else "float32" if "float" in dtype else "int32"
        target = cls(values, dtype, nearest)
        if not values.size or not target.layouts():
            raise InputError(
                f"a tensor of shape {shape} is not an image: it must be CHW, HWC or HW with up to "
                "4 channels, and may have a batch axis of length 1"
            )
        if error := size_error(*as_hwc(values, target.layouts()[0]).shape[:2]):
            raise about(error, "the tensor")
        if unusable := np.count_nonzero(~(np.abs(values) <= np.finfo(np.float32).max)):
            raise InputError(
                f"the tensor has {unusable:,} NaN or infinite value(s), which no pipeline makes "
                "from an image",
                hint="look for a division by zero or an overflow in its code",
            )
        return target

    def layouts(self) -> list[str]:
        """Return the axis orders that the shape allows, the most likely first."""
        if self.values.ndim != 3:
            return ["HW"] if self.values.ndim == 2 else []
        ends = ("CHW", self.values.shape[0]), ("HWC", self.values.shape[2])
        return [axes for count in _CHANNELS for axes, length in ends if length == count]

    def pixels(self, axes: str) -> Array:
        """Return the values as HWC, in the type that a pipeline can give."""
        dtype = "float32" if self.nearest_dtype == "bfloat16" else self.nearest_dtype
        return as_hwc(self.values, axes).astype(dtype, copy=False)


def _on_host(tensor: Any) -> tuple[Array, str]:
    if isinstance(tensor, np.ndarray):
        if tensor.dtype.kind not in "iuf":
            raise InputError(f"the tensor must hold integers or floats, not {tensor.dtype}")
        return np.asarray(tensor, tensor.dtype.newbyteorder("=")), tensor.dtype.name
    if not is_array(tensor):
        raise InputError(
            f"the tensor must be an array, not a {type(tensor).__name__}",
            hint="read a file with numpy.load first",
        )
    view = array_view(tensor)
    return values_of(view), view.dtype

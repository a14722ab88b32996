"""Allocates an accelerated object's outputs, as NumPy arrays or torch tensors on a device."""

import importlib
import math
from functools import cache
from typing import Any

import numpy as np

from samepix.core.device_traits import traits_of
from samepix.core.dtypes import ITEMSIZE
from samepix.core.limits import LIMITS, limit_error
from samepix.core.views import HOST, View, dense_strides
from samepix.devices import canonical_name, host
from samepix.errors import DeviceError


@cache
def torch() -> Any:
    """Return torch, which is imported on demand because the Pillow backend works without it."""
    return importlib.import_module("torch")


def checked_device(device: object) -> str:
    """Return the validated name of a device. A bare ``cuda`` still means torch's current GPU."""
    name = f"cuda:{device}" if type(device) is int else str(device)
    if traits_of(canonical_name(name)).dlpack_type is None:
        raise DeviceError(
            f"accelerate returns torch's or NumPy's arrays, which cannot be on {name}",
            hint="use 'cpu' or 'cuda', or samepix.load for a pipeline",
        )
    return name


def checked_nbytes(shape: tuple[int, ...], dtype: str) -> int:
    """Return the size of a result, which must be within the limit."""
    nbytes = math.prod(shape) * ITEMSIZE[dtype]
    if nbytes > LIMITS.output_bytes:
        raise limit_error("output_bytes", f"a result of {nbytes:,} bytes")
    return nbytes


class OutputAllocator:
    """Allocates the outputs of one call on its device.

    Args:
        tensors: Whether arrays on the host are torch's rather than NumPy's.
    """

    def __init__(self, device: str, tensors: bool) -> None:
        self.device, self.tensors, self.stream = device, tensors, None
        self.on_gpu = traits_of(device).is_gpu
        if self.on_gpu:
            cuda = torch().cuda
            if not cuda.is_available():
                raise DeviceError(f"device={device!r} gives torch tensors, but torch finds no GPU")
            index = int(device.partition(":")[2] or cuda.current_device())
            if index >= cuda.device_count():
                raise DeviceError(f"there is no {device}; torch finds {cuda.device_count()} GPU(s)")
            self.device, self.stream = f"cuda:{index}", cuda.current_stream(index)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        """Return an uninitialized array. On the host, it reuses the memory of dropped results."""
        nbytes = checked_nbytes(shape, dtype)
        if self.on_gpu:
            return torch().empty(shape, dtype=getattr(torch(), dtype), device=self.device)
        address, owner = host.allocate(nbytes or 1)
        return self.from_view(View(address, shape, dense_strides(shape, dtype), dtype, HOST, owner))

    def from_view(self, view: View) -> Any:
        """Return host memory as the type of array that the original returns."""
        if view.dtype == "bfloat16":
            return torch().from_numpy(view.as_array().view(np.int16)).view(torch().bfloat16)
        return self.on_host(view.as_array())

    def for_slicing(self, array: Any) -> Any:
        """Return the same memory as a NumPy array if possible, since torch is slower to index."""
        is_convertible = self.tensors and not self.on_gpu and array.dtype != torch().bfloat16
        return array.numpy() if is_convertible else array

    def on_device(self, values: Any) -> Any:
        """Return a small NumPy array on the device of the pixels."""
        if self.on_gpu:
            return torch().from_numpy(values).to(self.device, non_blocking=True)
        return self.on_host(values)

    def on_host(self, values: Any) -> Any:
        return torch().from_numpy(values) if self.tensors else values

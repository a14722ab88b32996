"""The memory operations that a `Model` needs, and their implementation on the host."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from samepix.core.dlpack import ON_CUDA
from samepix.core.dtypes import ITEMSIZE, STORAGE
from samepix.core.interop import container_of, is_array, view_of
from samepix.core.views import HOST, View, dense_strides, host_view
from samepix.devices.base import no_stream
from samepix.errors import InputError
from samepix.tensor import Batch, Tensor, result_view


class HostMemory:
    """Host memory. The classes for GPU memory override its methods."""

    name = HOST

    def stream(self, stream: object) -> Any:
        no_stream(self.name, stream)

    def upload(self, view: View, stream: Any) -> View:
        """Return a host array in the memory that the engine reads."""
        return view

    def concatenate(self, views: Sequence[View], stream: Any) -> View:
        """Return a copy of contiguous arrays, concatenated along their first axis."""
        return host_view(np.concatenate([view.as_array() for view in views]), views[0].dtype)

    def zeros(self, shape: tuple[int, ...], dtype: str, stream: Any) -> View:
        return self.upload(host_view(np.zeros(shape, STORAGE[dtype]), dtype), stream)


def contiguous_view(value: Any) -> View:
    """Return a contiguous view of any array of numbers, copying only if it is not contiguous."""
    view = _any_view(value)
    if view.dtype not in ITEMSIZE:
        raise InputError(f"its type is {view.dtype}")
    strides = dense_strides(view.shape, view.dtype)
    if any(a != b for a, b, n in zip(view.strides, strides, view.shape, strict=True) if n > 1):
        if view.device != HOST:
            raise InputError(f"it is strided and on {view.device}", hint="make it contiguous")
        return host_view(view.as_array().copy(), view.dtype)
    return view._replace(strides=strides)


def _any_view(value: Any) -> View:
    if isinstance(value, Batch | Tensor):
        return result_view(value)
    if container_of(value) == "tensor":
        return torch_view(value)
    if is_array(value) and (
        hasattr(value, "__cuda_array_interface__") or value.__dlpack_device__()[0] in ON_CUDA
    ):
        return view_of(value)
    array = np.asarray(value)
    return host_view(array, str(array.dtype))


def torch_view(tensor: Any) -> View:
    """Return a contiguous view of a tensor of any type, copying only if it is not contiguous."""
    dtype, shape = str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)
    if dtype not in ITEMSIZE:
        raise InputError(f"its type is {dtype}")
    tensor = tensor.detach().resolve_neg().contiguous()
    if dtype not in STORAGE:
        tensor = tensor.as_strided((tensor.numel(),), (1,)).view(sys.modules["torch"].uint8)
    view = view_of(tensor)
    return View(view.address, shape, dense_strides(shape, dtype), dtype, *view[4:])

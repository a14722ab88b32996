"""Where a stand-in's large arrays live, and whose arrays they are."""

import importlib
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from samepix.core.device_traits import traits_of
from samepix.core.limits import LIMITS, limit_error
from samepix.devices import canonical_name, host
from samepix.errors import DeviceError

_BFLOAT16_BITS = "int16"


@cache
def torch() -> Any:
    """The Pillow backend works without it."""
    return importlib.import_module("torch")


def checked_device(device: object) -> str:
    """The name, in which a bare ``cuda`` is still torch's current card."""
    name = f"cuda:{device}" if type(device) is int else str(device)
    if traits_of(canonical_name(name)).dlpack_type is None:
        raise DeviceError(
            f"a processor returns torch's or NumPy's arrays, which cannot be on {name}",
            hint="use 'cpu' or 'cuda', or samepix.load for a pipeline",
        )
    return name


class OutputAllocator:
    """The device of one call.

    Args:
        tensors: Whether arrays on the host are torch's rather than NumPy's.
    """

    def __init__(self, device: str, tensors: bool) -> None:
        self.device, self.tensors, self.stream = device, tensors, None
        self.on_card = traits_of(device).is_gpu
        if self.on_card:
            cuda = torch().cuda
            if not cuda.is_available():
                raise DeviceError(f"device={device!r} gives torch tensors, and torch finds no card")
            card = int(device.partition(":")[2] or cuda.current_device())
            if card >= cuda.device_count():
                raise DeviceError(
                    f"there is no {device}; torch finds {cuda.device_count()} card(s)"
                )
            self.device, self.stream = f"cuda:{card}", cuda.current_stream(card)

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        storage = np.dtype(_BFLOAT16_BITS if dtype == "bfloat16" else dtype)
        nbytes = math.prod(shape) * storage.itemsize
        if nbytes > LIMITS.output_bytes:
            raise limit_error("output_bytes", f"a result of {nbytes:,} bytes")
        if self.on_card:
            return torch().empty(shape, dtype=getattr(torch(), dtype), device=self.device)
        array = np.asarray(_Pooled(shape, storage, nbytes))
        if dtype == "bfloat16":
            return torch().from_numpy(array).view(torch().bfloat16)
        return torch().from_numpy(array) if self.tensors else array

    def holding(self, values: Any) -> Any:
        """A small NumPy array, put where the pixels are."""
        if self.on_card:
            return torch().from_numpy(values).to(self.device, non_blocking=True)
        return self.on_host(values)

    def on_host(self, values: Any) -> Any:
        return torch().from_numpy(values) if self.tensors else values


class _Pooled:
    """Host memory that was a dropped result, whose pages need not be faulted in again."""

    def __init__(self, shape: Sequence[int], dtype: np.dtype[Any], nbytes: int) -> None:
        address, self.owner = host.allocate(nbytes or 1)
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": tuple(shape),
            "typestr": dtype.str,
        }

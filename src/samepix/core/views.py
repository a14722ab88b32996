"""Strided views of memory on any device, and transfers between devices."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import numpy as np

from samepix.core.dtypes import ITEMSIZE, STORAGE, Array

HOST = "cpu"
# Item n is the word that follows the header of the object at address 8 * n.
_AFTER_HEADERS = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))


class View(NamedTuple):
    """An array. On a wgpu device ``address`` counts from the start of the owner's buffer."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: str
    device: str
    owner: Any  # keeps the memory alive
    writable: bool = True

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * ITEMSIZE[self.dtype]

    def extent(self) -> tuple[int, int]:
        """Return the address of the lowest byte, and the address after the highest."""
        low = high = self.address
        for length, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (length - 1) * stride
            else:
                high += (length - 1) * stride
        return low, high + ITEMSIZE[self.dtype]

    def restrided(self, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> "View":
        """Return a view of the same memory with another offset, shape and strides."""
        return tuple.__new__(View, (self.address + offset, shape, strides) + self[3:])

    def rows(self, start: int, count: int) -> "View":
        """``array[start : start + count]``."""
        return self.restrided(start * self.strides[0], (count, *self.shape[1:]), self.strides)

    def row(self, index: int) -> "View":
        """``array[index]``."""
        return self.restrided(index * self.strides[0], self.shape[1:], self.strides[1:])

    def batched(self) -> "View":
        """``array[None]``."""
        return self.restrided(0, (1,) + self.shape, (0,) + self.strides)

    def as_nhwc(self, axes: str) -> "View":
        """Reorder a batch of images whose own axes are ``axes``, adding those that they lack.

        Volumes and clips have D and F after those four.
        """
        if axes == "HWC":
            return self
        address, shape, strides, dtype, device, owner, writable = self
        in_order = nhwc_order(axes)
        shape, strides = in_order((*shape, 1)), in_order((*strides, ITEMSIZE[dtype]))
        return View(address, shape, strides, dtype, device, owner, writable)

    def as_array(self) -> Array:
        """Return the same memory as a NumPy array. Read it only if it is on the host."""
        return np.asarray(_ArrayInterface(self))


@cache
def nhwc_order(axes: str) -> Callable[[tuple[int, ...]], tuple[int, ...]]:
    """Return a function that reorders a shape or strides. The last item fills missing axes."""
    wanted = "HWCDF" if "D" in axes or "F" in axes else "HWC"
    return itemgetter(0, *[axes.index(axis) + 1 if axis in axes else -1 for axis in wanted])


class _ArrayInterface:
    def __init__(self, view: View) -> None:
        self.owner = view.owner
        self.__array_interface__ = {
            "version": 3,
            "data": (view.address, not view.writable),
            "shape": view.shape,
            "strides": view.strides,
            "typestr": STORAGE[view.dtype].str,
        }


def dense_strides(shape: Sequence[int], dtype: str) -> tuple[int, ...]:
    """Return the strides of a C-contiguous array."""
    strides, stride = [], ITEMSIZE[dtype]
    for length in reversed(shape):
        strides.append(stride)
        stride *= length
    return tuple(strides[::-1])


def host_view(array: Array, dtype: str) -> View:
    """Return a view of a NumPy array that holds ``dtype``."""
    writable = array.flags.writeable
    fields = address_of(array), array.shape, array.strides, dtype, HOST, array, writable
    return tuple.__new__(View, fields)  # in half the time of the constructor


def address_of(array: Array) -> int:
    """Return ``array.ctypes.data``, ten times faster, from its fixed place in NumPy's ABI."""
    address: int = _AFTER_HEADERS[id(array) >> 3]
    return address


class Memory(Protocol):
    """The transfers that a device with its own memory provides."""

    place: str  # the `View.device` of its views

    def upload(self, views: Sequence[View], stream: object) -> list[View]:
        """Copy host arrays here, into one allocation."""

    def download(self, view: View, stream: object) -> View:
        """Copy an array to the host, once all work on it is done."""

    def hand_over(self, view: View, stream: int | None) -> None:
        """Make an array safe to use on the stream of a DLPack consumer."""


class device_hooks:
    """What this layer needs to know about devices. `samepix.devices` fills these in."""

    memory_of: Callable[[str], Memory | None]  # by a device's name; None for the host
    locate_cuda: Callable[[int], str]  # the GPU that holds an address


def on_host(view: View, stream: object = None) -> View:
    """Return the view if it is on the host, or else a copy on the host."""
    memory = None if view.device == HOST else device_hooks.memory_of(view.device)
    if memory is not None and 0 in view.shape:
        return host_view(np.empty(view.shape, STORAGE[view.dtype]), view.dtype)
    return view if memory is None else memory.download(view, stream)


def move(views: Sequence[View], device: str, stream: object) -> list[View]:
    """Return the views on ``device``, copying them only if they are not already there."""
    memory = device_hooks.memory_of(device)
    if memory is None:
        return [on_host(view, stream) for view in views]
    if all(view.device == memory.place for view in views):
        return list(views)
    return memory.upload([on_host(view) for view in views], stream)

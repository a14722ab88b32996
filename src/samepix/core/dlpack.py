"""Import and export of DLPack capsules.

NumPy makes every capsule that we hand out, and we correct the device and type in it. That way
the deleter is NumPy's C function: one written with ctypes crashes if it runs during an exception.
"""

import ctypes
from typing import Any

from samepix.core.device_traits import DLPACK_CPU, DLPACK_CUDA, traits_of
from samepix.core.dtypes import ITEMSIZE, STORAGE
from samepix.core.views import HOST, View, dense_strides, device_hooks
from samepix.errors import DeviceError, InputError, one_of

CPU, CUDA, CUDA_PINNED, CUDA_MANAGED = DLPACK_CPU, DLPACK_CUDA, 3, 13
ON_CUDA = CUDA, CUDA_MANAGED
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_BFLOAT = 4
_READ_ONLY, _COPIED = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[Any, int]:
    """Return the tensor inside a capsule, and its flags."""
    name = _capsule_name(capsule) if type(capsule).__name__ == "PyCapsule" else None
    if name not in (b"dltensor", b"dltensor_versioned"):
        raise InputError(f"the array's __dlpack__ gave {capsule!r}, not an unused DLPack capsule")
    address = capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(address), 0
    versioned = _Versioned.from_address(address)
    if versioned.major != 1:
        raise InputError(f"the array gave DLPack version {versioned.major}; only 1 can be read")
    return versioned.tensor, versioned.flags


def unsupported_dtype(name: object) -> InputError:
    return InputError(
        f"the element type {name} is not supported", hint=f"convert the array to {one_of(STORAGE)}"
    )


def view_of_capsule(capsule: object) -> View:
    """Read a capsule. It is left unconsumed, so dropping it releases the producer's memory."""
    tensor, flags = _open(capsule)
    dtype = f"{_TYPE_CODES.get(tensor.code, 'unknown')}{tensor.bits}"
    if dtype not in ITEMSIZE or tensor.lanes != 1:
        raise unsupported_dtype(dtype)
    if tensor.device_type in (CPU, CUDA_PINNED):
        device = HOST
    elif tensor.device_type in ON_CUDA:
        device = cuda_name(tensor.device_id)
    else:
        raise InputError(
            f"the array is on DLPack device type {tensor.device_type}; "
            "only host and CUDA memory can be read"
        )
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    if tensor.strides:
        strides = tuple(step * ITEMSIZE[dtype] for step in tensor.strides[: tensor.ndim])
    else:
        strides = dense_strides(shape, dtype)
    address = (tensor.data or 0) + tensor.byte_offset
    writable = not flags & (_READ_ONLY | _COPIED)  # what is written to a copy is lost
    return View(address, shape, strides, dtype, device, capsule, writable)


def cuda_name(ordinal: int) -> str:
    return f"cuda:{ordinal}" if ordinal else "cuda"


def device_of(view: View) -> tuple[int, int]:
    """Implement ``__dlpack_device__`` for a view."""
    kind, _, ordinal = view.device.partition(":")
    if device_type := traits_of(kind).dlpack_type:
        return device_type, int(ordinal or 0)
    raise DeviceError(
        f"DLPack cannot describe {kind} memory", hint="use .numpy() or .to('cpu') first"
    )


def export(
    view: View,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    """Implement ``__dlpack__`` for a view."""
    device = device_of(view)
    if dl_device is not None and tuple(dl_device) != device:
        raise BufferError(f"the result is on {view.device}; move it with .to() first")
    if memory := device_hooks.memory_of(view.device):
        if copy:
            raise BufferError("a CUDA result is shared, not copied; copy it after importing it")
        memory.hand_over(view, stream)
    capsule = view.as_array().__dlpack__(max_version=max_version, copy=copy)
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device_id = device
    if view.dtype == "bfloat16":
        tensor.code = _BFLOAT
    return capsule

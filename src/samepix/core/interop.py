"""Views of other libraries' arrays, made without copying."""

import sys
from functools import cache
from typing import Any

import numpy as np

from samepix.core import dlpack
from samepix.core.dtypes import ITEMSIZE, NAMES
from samepix.core.views import HOST, View, dense_strides, device_hooks, host_view
from samepix.errors import InputError

# Stream handles as DLPack and the CUDA array interface write them.
LEGACY_STREAM = 1


class Borrowed:
    """Owner of CUDA memory that another library allocated, and may still be writing."""

    __slots__ = ("array", "keep", "written")
    one_stream_for_all = False  # whether all arrays on one GPU have the same `producer`

    def __init__(self, array: Any, keep: object = None) -> None:
        self.array = array
        self.keep = keep
        self.written: Any = None  # the event after which our own writes to it are done

    def producer(self, consumer: int) -> int | None:
        """Return the stream that ``consumer`` has to wait for, if there is one."""
        raise NotImplementedError


class BorrowedTorch(Borrowed):
    __slots__ = ()
    one_stream_for_all = True

    def producer(self, consumer: int) -> int:
        stream = sys.modules["torch"].cuda.current_stream(self.array.get_device())
        return stream.cuda_stream or LEGACY_STREAM


class BorrowedDLPack(Borrowed):
    __slots__ = ()

    def producer(self, consumer: int) -> int | None:
        # In this protocol it is the producer that arranges the wait.
        _, waiting = _cuda_capsule(self.array, consumer)
        return None if waiting == consumer else waiting


class BorrowedInterface(Borrowed):
    __slots__ = ()

    def producer(self, consumer: int) -> int | None:
        return _stream_of(self.array.__cuda_array_interface__)


class BorrowedCupy(BorrowedInterface):
    __slots__ = ()
    one_stream_for_all = True

    def producer(self, consumer: int) -> int:
        # The array's interface names the stream of CuPy's current GPU, which may be another one.
        stream = sys.modules["cupy"].cuda.get_current_stream(self.array.device.id)
        return stream.ptr or LEGACY_STREAM


def is_instance(value: object, module: str, name: str) -> bool:
    """Return whether the value is of an optional library's class, without importing the library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_array(data: object) -> bool:
    return hasattr(data, "__dlpack__") or hasattr(data, "__cuda_array_interface__")


def container_of(data: object) -> str:
    """Return ``tensor`` for a torch tensor, which some tools treat specially, or else ``array``."""
    return "tensor" if is_instance(data, "torch", "Tensor") else "array"


def view_of(data: Any) -> View:
    """View a NumPy array, or any array with DLPack or the CUDA array interface."""
    if isinstance(data, np.ndarray):
        return host_view(data, NAMES.get(data.dtype) or _dtype_name(data.dtype))
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(data, torch.Tensor):
        return _view_of_torch(data, torch)
    if is_instance(data, "cupy", "ndarray") and data.dtype in NAMES:
        # DLPack would hide CuPy's stream, which must be made to wait for ours.
        return _view_of_interface(BorrowedCupy(data))
    if hasattr(data, "__dlpack__"):
        return _view_of_dlpack(data)
    if hasattr(data, "__cuda_array_interface__"):
        return _view_of_interface(BorrowedInterface(data))
    raise InputError(
        f"expected an array (NumPy, DLPack or the CUDA array interface), not {type(data).__name__}"
    )


def _dtype_name(dtype: np.dtype[Any]) -> str:
    if dtype not in NAMES:
        raise dlpack.unsupported_dtype(dtype)
    return NAMES[dtype]


def _capsule(array: Any, stream: int | None) -> object:
    try:
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:  # the protocol's way to find a producer older than DLPack 1.0
            return array.__dlpack__(stream=stream)
    except (BufferError, RuntimeError) as error:
        raise InputError(f"the array cannot be shared through DLPack: {error}") from error


def _cuda_capsule(array: Any, stream: int) -> tuple[object, int]:
    """Return a capsule and the stream that waits for its data, which is ``stream`` if possible.

    The default stream is asked for by number, since JAX answers None by blocking the host.
    """
    try:
        return _capsule(array, stream), stream
    except InputError:
        return _capsule(array, None), LEGACY_STREAM


def _view_of_dlpack(array: Any) -> View:
    on_cuda = hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in dlpack.ON_CUDA
    capsule = _cuda_capsule(array, LEGACY_STREAM)[0] if on_cuda else _capsule(array, None)
    view = dlpack.view_of_capsule(capsule)
    return view if view.device == HOST else view._replace(owner=BorrowedDLPack(array, capsule))


@cache
def _torch_dtype_name(dtype: object) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in ITEMSIZE:
        raise dlpack.unsupported_dtype(name)
    return name


def _view_of_torch(tensor: Any, torch: Any) -> View:
    """Read a tensor's attributes, which is some twenty times quicker than its ``__dlpack__``."""
    dtype, on_cuda = _torch_dtype_name(tensor.dtype), tensor.is_cuda
    if tensor.layout is not torch.strided or tensor.is_nested or not (on_cuda or tensor.is_cpu):
        raise InputError(
            f"only dense tensors on the CPU or CUDA can be read; this one is {tensor.layout} "
            f"on {tensor.device}"
        )
    shape, strides, itemsize = tuple(tensor.shape), tensor.stride(), ITEMSIZE[dtype]
    if itemsize > 1:
        strides = tuple([step * itemsize for step in strides])
    if "float" in dtype and tensor.is_neg():
        raise InputError("the tensor's memory holds its negation", hint="pass tensor.resolve_neg()")
    try:
        address = tensor.data_ptr()
    except RuntimeError:
        address = 0
    if not address and 0 not in shape:
        raise InputError("the tensor has no memory of its own, as under vmap or tracing")
    device, owner = HOST, tensor
    if on_cuda:
        device, owner = dlpack.cuda_name(tensor.get_device()), BorrowedTorch(tensor)
    # Autograd would not see a write.
    fields = address, shape, strides, dtype, device, owner, not tensor.requires_grad
    return tuple.__new__(View, fields)


def _stream_of(interface: dict[str, Any]) -> int | None:
    # Before version 3 no stream was named, and libraries relied on the default one.
    stream: int | None = interface.get(
        "stream", LEGACY_STREAM if interface["version"] < 3 else None
    )
    if stream == 0:
        raise InputError("the CUDA array interface forbids stream 0; the default stream is 1")
    return stream


def _view_of_interface(owner: BorrowedInterface) -> View:
    interface = owner.array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise InputError("masked CUDA arrays cannot be read", hint="fill the masked values first")
    _stream_of(interface)
    dtype = _dtype_name(np.dtype(interface["typestr"]))
    shape = tuple(interface["shape"])
    strides = tuple(interface.get("strides") or dense_strides(shape, dtype))
    address, read_only = interface["data"]
    device = "cuda" if 0 in shape else device_hooks.locate_cuda(address)
    return View(address, shape, strides, dtype, device, owner, not read_only)

"""Imitates another CUDA library's streams, arrays and reads, directly on the bindings."""

import ctypes
import struct
import sys
from contextlib import contextmanager
from functools import cache
from itertools import cycle
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver

LEGACY, PER_THREAD = 1, 2


def cuda(name, *arguments):
    status, *results = getattr(driver, name)(*arguments)
    assert not status, f"{name}: {status!r}"
    return results[0] if results else None


def simulate(name, *arguments):
    function = getattr(ctypes.CDLL("libcuda.so.1"), f"simulator_{name}")
    assert function(*[ctypes.c_uint64(argument) for argument in arguments]) == 0


@contextmanager
def on_gpu(gpu=0):
    cuda("cuCtxPushCurrent", cuda("cuDevicePrimaryCtxRetain", gpu))
    try:
        yield
    finally:
        cuda("cuCtxPopCurrent")


def new_stream(gpu=0):
    with on_gpu(gpu):
        return int(cuda("cuStreamCreate", 1))


def finish(stream=None, gpu=0):
    """Run one stream's work, with only what it waits for, or else all work."""
    with on_gpu(gpu):
        cuda("cuCtxSynchronize") if stream is None else cuda("cuStreamSynchronize", stream)


def order(first, then):
    with on_gpu():
        event = cuda("cuEventCreate", 0)
        cuda("cuEventRecord", event, first)
        cuda("cuStreamWaitEvent", then, event, 0)


def pinned(values):
    """Return a copy in pinned memory, which is never freed."""
    with on_gpu():
        address = int(cuda("cuMemHostAlloc", values.nbytes, 0))
    memory = (ctypes.c_char * values.nbytes).from_address(address)
    array = np.frombuffer(memory, values.dtype).reshape(values.shape)
    array[...] = values
    return array


def read_later(address, like, stream):
    """Queue a read of device memory. Return a function that waits for it and returns the values."""
    values = np.zeros_like(like)
    with on_gpu():
        cuda("cuMemcpyDtoHAsync", values.ctypes.data, address, values.nbytes, stream)
    return lambda: (finish(stream), values)[1]


def _tensor_address(capsule):
    name = repr(capsule).split('"')[1].encode()
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return pointer(capsule, name) + (32 if name == b"dltensor_versioned" else 0)


def opened(capsule):
    """Return the fields of a capsule's DLTensor, as dlpack.h lays them out."""
    fields = struct.unpack("PiiiBBHPPQ", ctypes.string_at(_tensor_address(capsule), 48))
    data, kind, gpu, rank, code, bits, _, shape, _, offset = fields
    return SimpleNamespace(
        address=data + offset,
        device=(kind, gpu),
        dtype=(code, bits),
        shape=tuple((ctypes.c_int64 * rank).from_address(shape)),
    )


def relabelled(capsule, device, code=None):
    ctypes.memmove(_tensor_address(capsule) + 8, struct.pack("ii", *device), 8)
    if code is not None:
        ctypes.memset(_tensor_address(capsule) + 20, code, 1)
    return capsule


class DeviceArray:
    """An array that is filled only when ``stream`` runs, and is overwritten when it is freed."""

    def __init__(self, values, stream=LEGACY, gpu=0):
        self.values, self.stream, self.gpu = np.ascontiguousarray(values), stream, gpu
        address = ctypes.c_uint64()
        with on_gpu(gpu):
            simulate("allocate", ctypes.addressof(address), values.nbytes)
        self.address = address.value
        self.fill(self.values)

    def fill(self, values):
        with on_gpu(self.gpu):
            cuda("cuMemcpyHtoDAsync", self.address, values.ctypes.data, values.nbytes, self.stream)

    def read(self):
        return read_later(self.address, self.values, self.stream)()

    def described(self):
        return {
            "version": 3,
            "data": (self.address, False),
            "shape": self.values.shape,
            "typestr": self.values.dtype.str,
            "strides": None,
        }

    def __del__(self):
        if not sys.is_finalizing():
            simulate("scribble", self.address, self.values.nbytes)


class InterfaceArray(DeviceArray):
    @property
    def __cuda_array_interface__(self):
        return self.described() | {"stream": self.stream}


class DLPackArray(DeviceArray):
    code = None

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, *, stream=None, max_version=None):
        assert stream not in (0, -1)
        if stream is None:  # as JAX does
            finish(self.stream)
        else:
            order(self.stream, stream)
        array = np.asarray(SimpleNamespace(__array_interface__=self.described(), owner=self))
        capsule = array.__dlpack__(max_version=max_version)
        return relabelled(capsule, self.__dlpack_device__(), self.code)


class OldDLPackArray(DLPackArray):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


class StreamlessDLPackArray(DLPackArray):
    """An array that accepts only ``stream=None``, and then synchronises the default stream."""

    def __dlpack__(self, *, stream=None, max_version=None):
        if stream is not None:
            raise RuntimeError("streams are not supported")
        return super().__dlpack__(stream=LEGACY, max_version=max_version)


class CupyArray(InterfaceArray, DLPackArray):
    """An array of CuPy. Making one makes its stream the current one of its GPU."""

    dtype = property(lambda self: self.values.dtype)
    current_gpu, current_streams = 0, [0, 0]

    def __init__(self, values, stream=LEGACY, gpu=0):
        super().__init__(values, stream, gpu)
        self.device = SimpleNamespace(id=gpu)
        self.current_streams[gpu] = 0 if stream == LEGACY else stream

    @property
    def __cuda_array_interface__(self):
        """As in CuPy, the stream is that of the current GPU, which need not hold the array."""
        return self.described() | {"stream": self.current_streams[self.current_gpu] or LEGACY}


class TorchTensor(DeviceArray):
    """The attributes of a CUDA tensor. Making one makes its stream the current one."""

    layout, is_cuda, is_nested, requires_grad = "strided", True, False, False
    current_stream = 0

    def __init__(self, values, stream=LEGACY, gpu=0):
        super().__init__(values, stream, gpu)
        self.dtype, self.shape = f"torch.{values.dtype}", values.shape
        self.device = f"cuda:{gpu}"
        TorchTensor.current_stream = 0 if stream == LEGACY else stream

    def __dlpack__(self, **options):
        raise AssertionError("this is the slow way")

    def stride(self):
        return tuple(step // self.values.itemsize for step in self.values.strides)

    def is_neg(self):
        return False

    def data_ptr(self):
        return self.address

    def get_device(self):
        return self.gpu


@cache
def torch_streams(gpu):
    """Return the fixed pool from which torch hands out streams in rotation."""
    return cycle([SimpleNamespace(cuda_stream=new_stream(gpu)) for _ in range(32)])


MODULES = {
    "cupy": SimpleNamespace(
        ndarray=CupyArray,
        cuda=SimpleNamespace(
            get_current_stream=lambda gpu: SimpleNamespace(ptr=CupyArray.current_streams[gpu])
        ),
    ),
    "torch": SimpleNamespace(
        Tensor=TorchTensor,
        strided="strided",
        cuda=SimpleNamespace(
            current_stream=lambda gpu: SimpleNamespace(cuda_stream=TorchTensor.current_stream),
            is_initialized=lambda: True,
            Stream=lambda gpu: next(torch_streams(gpu)),
        ),
    ),
}
# The arrays that say which stream their library works on, and then all kinds.
WITH_A_STREAM = [InterfaceArray, CupyArray, TorchTensor]
ARRAYS = [*WITH_A_STREAM, DLPackArray, OldDLPackArray, StreamlessDLPackArray]

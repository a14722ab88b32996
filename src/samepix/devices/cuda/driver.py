"""Wraps NVIDIA's driver API and NVRTC, and converts their errors to `DeviceError`."""

import ctypes
import os
from functools import cache
from typing import Any

from samepix.errors import DeviceError, install_hint
from samepix.kernels.lang.disk_cache import cached

_INSTALL = f"{install_hint('cuda13')}, or '.[cuda12]' for an older driver"
_MEMORY_TYPE, _BUFFER_ID, _POINTER_ORDINAL = 2, 7, 9  # attributes of a pointer
_HOST_MEMORY = 1
_FORKED = (
    "cuda cannot be used in a process forked after CUDA was started; "
    "start workers with 'spawn', or use device='cpu' in them"
)


class OutOfMemory(DeviceError):
    pass


_started_in: set[int] = set()  # the process that started the driver


@cache
def api() -> Any:
    """Initialise the driver, and return its bindings."""
    if _started_in - {os.getpid()}:
        raise DeviceError(_FORKED)
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise DeviceError(f"cuda needs NVIDIA's Python bindings: {_INSTALL}") from error
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise DeviceError(
            "no NVIDIA driver was found", hint="install one, or use device='cpu'"
        ) from error
    if status.name == "CUDA_ERROR_NOT_INITIALIZED":  # as after a fork from a torch process
        raise DeviceError(f"the NVIDIA driver did not start ({status.name}). Note that {_FORKED}")
    if status:
        raise DeviceError(
            f"the NVIDIA driver did not start ({status.name})", hint="use device='cpu'"
        )
    _started_in.add(os.getpid())
    return driver


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=api.cache_clear)


def call(name: str, *arguments: object) -> Any:
    """Call a driver function, and return its result if it has one."""
    returned = getattr(api(), name)(*arguments)
    if status := returned[0]:
        if status.name.startswith("CUDA_ERROR_STREAM_CAPTURE"):
            raise DeviceError(
                f"CUDA's {name} is not allowed while a CUDA graph is being captured",
                hint="call samepix before the capture, or on another thread and capture with "
                "capture_error_mode='thread_local'",
            )
        kind = OutOfMemory if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else DeviceError
        raise kind(f"CUDA's {name} failed with {status.name}")
    return returned[-1]


@cache
def _pointer_attribute(bindings: Any) -> Any:
    # Some releases of the bindings, 13.3 among them, report that all memory is on GPU 0.
    _, function, _ = bindings.cuGetProcAddress(b"cuPointerGetAttribute", 12000, 0)
    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint64)
    return signature(int(function))


def _attribute(kind: Any, attribute: int, address: int) -> int | None:
    """Return an attribute of a pointer, or None if the driver does not know the memory."""
    value = kind()
    failed = _pointer_attribute(api())(ctypes.byref(value), attribute, address)
    return None if failed else int(value.value)


def ordinal_of(address: int) -> int | None:
    """Return the ordinal of the GPU that holds an address, if one does."""
    return _attribute(ctypes.c_int, _POINTER_ORDINAL, address)


def is_pinned(low: int, high: int) -> bool:
    """Return whether the addresses from ``low`` up to ``high`` are in one pinned allocation."""
    if _attribute(ctypes.c_int, _MEMORY_TYPE, low) != _HOST_MEMORY:
        return False
    first, last = (_attribute(ctypes.c_uint64, _BUFFER_ID, end) for end in (low, high - 1))
    return first is not None and first == last


@cache
def nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise DeviceError(f"cuda needs NVIDIA's compiler NVRTC: {_INSTALL}") from error
    return nvrtc


def gpu_attribute(gpu: object, name: str) -> int:
    attribute = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", attribute, gpu))


def usable_architecture(gpu: object) -> int:
    """Return a GPU's architecture, such as 90. Raise if NVRTC's code could not run on it."""
    major, minor = (gpu_attribute(gpu, f"COMPUTE_CAPABILITY_{end}") for end in ("MAJOR", "MINOR"))
    driver, compiler = call("cuDriverGetVersion") // 1000, nvrtc().nvrtcVersion()[1]
    if driver < compiler:
        raise DeviceError(
            f"the NVIDIA driver is for CUDA {driver}, but NVRTC is from CUDA {compiler}",
            hint=f"update the driver, or {install_hint('cuda12')}",
        )
    architecture: int = 10 * major + minor
    _nearest_known(architecture)
    return architecture


def _nearest_known(architecture: int) -> int:
    known: list[int] = [n for n in nvrtc().nvrtcGetSupportedArchs()[1] if n <= architecture]
    if not known:
        raise DeviceError(
            f"this NVRTC cannot compile for sm_{architecture}", hint=install_hint("cuda12")
        )
    return max(known)


def compile_cuda(source: str, architecture: int) -> bytes:
    """Compile a module for an architecture such as 90. This needs no driver."""
    version = tuple(nvrtc().nvrtcVersion()[1:])
    return cached(("cuda", source, architecture, version), lambda: _compile(source, architecture))


def _compile(source: str, architecture: int) -> bytes:
    compiler, known = nvrtc(), _nearest_known(architecture)
    # For a GPU newer than the compiler, the driver translates the nearest PTX.
    kind, prefix = ("CUBIN", "sm") if known == architecture else ("PTX", "compute")
    options = [f"--gpu-architecture={prefix}_{known}".encode(), b"--fmad=false"]
    _, program = compiler.nvrtcCreateProgram(source.encode(), b"stage.cu", 0, [], [])
    try:
        (status,) = compiler.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = _output(program, "ProgramLog").rstrip(b"\0").decode()
            raise DeviceError(f"NVRTC failed with {status.name}: {log}")
        return _output(program, kind)
    finally:
        compiler.nvrtcDestroyProgram(program)


def _output(program: object, kind: str) -> bytes:
    _, size = getattr(nvrtc(), f"nvrtcGet{kind}Size")(program)
    data = bytearray(size)
    getattr(nvrtc(), f"nvrtcGet{kind}")(program, data)
    return bytes(data)

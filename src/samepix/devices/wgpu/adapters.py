"""Loads wgpu and finds the best adapter for a device name."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from samepix.errors import DeviceError

_BACKENDS = {"vulkan": "Vulkan", "opengl": "OpenGL", "metal": "Metal", "dx12": "D3D12"}
_BEST_FIRST = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")


def best_adapter(name: str) -> Any:
    check_process(name)
    adapters = [each for each in _adapters()[1] if each.info["backend_type"] == _BACKENDS[name]]
    if not adapters:
        raise DeviceError(f"no {name} driver was found", hint="install one, or use device='cpu'")
    return min(adapters, key=_rank)


def check_process(name: str) -> None:
    if _adapters()[0] != os.getpid():
        raise DeviceError(
            f"{name} cannot be used in a process forked after wgpu was started",
            hint="start workers with 'spawn', or use device='cpu' in them",
        )


def _rank(adapter: Any) -> int:
    kind = adapter.info["adapter_type"]
    return _BEST_FIRST.index(kind if kind in _BEST_FIRST else "Unknown")


@cache
def _adapters() -> tuple[int, list[Any]]:
    """Return the ID of the process that listed the adapters, and the adapters."""
    # Without this variable Mesa complains on standard error that it has no desktop.
    if "XDG_RUNTIME_DIR" not in os.environ:
        os.environ.setdefault("NODEVICE_SELECT", "1")
    _preload_triton()
    try:
        import wgpu

        return os.getpid(), wgpu.gpu.enumerate_adapters_sync()
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(f"wgpu cannot be loaded: {error}") from error


def _preload_triton() -> None:
    """Load Triton's library, if it is installed, before Mesa can load its own LLVM.

    Mesa's OpenGL driver, which wgpu loads to list adapters, makes that LLVM's symbols global.
    Triton's copy of LLVM would bind to them, and a later ``import torchvision`` would crash.
    """
    triton = None if "triton" in sys.modules else find_spec("triton")
    if triton is not None and triton.origin is not None:
        with suppress(OSError):
            ctypes.CDLL(str(Path(triton.origin).parent / "_C" / "libtriton.so"))

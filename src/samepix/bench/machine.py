"""Sets and records the conditions of a run: threads, memory, processor and versions."""

import ctypes
import os
import platform
import re
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import samepix.runtime.threads
from samepix.bench.libraries import PILLOW_SIMD, cv2, import_error, torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_PACKAGES = re.compile(
    r"samepix|rapidocr|numpy|llvmlite|wgpu|cuda.bindings|pillow(.simd)?|opencv.*|torch(vision)?"
    r"|cykooz.resizer|kornia.rs|nvidia.dali.*|albumentations|transformers|timm|open.clip.torch|mmcv.*"
    r"|onnxruntime.*|openvino|simplejpeg|cvcuda.*|triton|av|torchcodec|scikit.image",
    re.IGNORECASE,
)


def keep_freed_memory() -> bool:
    """Stop glibc from returning freed memory, so that no peer's output pays for page faults."""
    if platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    return bool(mallopt(_M_TRIM_THRESHOLD, (1 << 31) - 1) and mallopt(_M_MMAP_MAX, 0))


def use_threads(count: int, modules: list[str]) -> None:
    """Set the thread count of samepix, and of each of these modules that is installed."""
    samepix.runtime.threads.set_threads(count)
    os.environ.update(thread_variables(count))
    if "cv2" in modules and not import_error(("cv2",)):
        cv2.setNumThreads(count)
    if "torch" in modules and not import_error(("torch",)):
        torch.set_num_threads(count)


def thread_variables(count: int) -> dict[str, str]:
    return {"RAYON_NUM_THREADS": str(count)}  # the Rust libraries read it at their first call


def all_threads() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_software(description: str) -> bool:
    """Return whether a GPU device's description names a driver that computes on the CPU."""
    drivers = "llvmpipe|lavapipe|softpipe|swiftshader|basic render|software|simulated"
    return re.search(drivers, description, re.IGNORECASE) is not None


def processor() -> str:
    with suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return match[1]
    return platform.processor() or platform.machine()


def versions() -> dict[str, str]:
    """Return the versions of Python, and of the installed packages that affect the times."""
    found = {"python": platform.python_version()}
    for package in metadata.distributions():
        if _PACKAGES.fullmatch(name := package.name or ""):
            found.setdefault(name.lower(), package.version)
    if not import_error((PILLOW_SIMD,)):
        found["pillow-simd"] = sys.modules[PILLOW_SIMD].Image.__version__
    return dict(sorted(found.items()))

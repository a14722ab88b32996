"""A pytest plugin that puts a simulated NVIDIA driver under the `cuda` device.

    SAMEPIX_TEST_DEVICES=cuda pytest -p tests.support.cuda_simulator tests/kernels

NVIDIA's own bindings call the driver in `driver.cpp`. Each kernel is compiled by NVRTC, as for a
real GPU, and by g++, whose code then runs. With SAMEPIX_CACHE set, both are kept between runs.
"""

import ctypes
import hashlib
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

HERE = Path(__file__).parent
_DRIVER_FLAGS = ["-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic", "-O0", "-fcf-protection=none"]
# A misaligned access is fatal on a GPU too.
_KERNEL_FLAGS = [
    *("-O1", "-ffp-contract=off", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"),
    *("-nostdlib", "-include", str(HERE / "kernel.h")),
]


def missing():
    """Return what this machine lacks for the simulator, if anything."""
    from samepix import DeviceError
    from samepix.devices.cuda import driver

    try:
        driver.nvrtc()
    except DeviceError as error:
        return str(error)
    return None if shutil.which("g++") else "the simulated CUDA driver needs g++"


def _by_reference(source):
    """Adapt a kernel to the driver, which passes its struct by address and needs its size."""
    if "const InlineRecords inlined" not in source:
        return source
    size = 'extern "C" const unsigned inlined_bytes = sizeof(InlineRecords);'
    return source.replace("const InlineRecords inlined", "const InlineRecords& inlined") + size


class Simulator:
    """The loaded driver. Its counters and settings are items, as in ``simulator["launches"]``."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._headers = [path.read_text() for path in sorted(HERE.glob("*.h"))]
        # Once a library with this name is loaded, it is the one that the bindings find.
        self.library = ctypes.CDLL(self._built((HERE / "driver.cpp").read_text(), _DRIVER_FLAGS))
        self.library.simulator_get.restype = ctypes.c_int64

    def __getitem__(self, name):
        return self.library.simulator_get(name.encode())

    def __setitem__(self, name, value):
        self.library.simulator_set(name.encode(), ctypes.c_int64(value))

    def _built(self, source, flags):
        from samepix.kernels.lang.disk_cache import cached

        key = source, flags, self._headers
        path = self._folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.so"

        def build():
            with tempfile.TemporaryDirectory() as scratch:
                output = Path(scratch, "built.so")
                command = ["g++", "-std=c++20", "-shared", "-fPIC", "-pipe", f"-I{HERE}", *flags]
                subprocess.run(
                    [*command, "-o", output, "-xc++", "-"], input=source.encode(), check=True
                )
                return output.read_bytes()

        if not path.exists():
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.write(cached(key, build))
            os.replace(file.name, path)
        return str(path)

    def compiler(self, compile_cuda):
        def compile_both(source, architecture):
            with ThreadPoolExecutor(1) as thread:
                for_host = thread.submit(self._built, _by_reference(source), _KERNEL_FLAGS)
                assert compile_cuda(source, architecture).startswith(b"\x7fELF")
                return for_host.result().encode() + b"\0"

        return compile_both


@contextmanager
def simulating(folder):
    """Put the `cuda` device on a `Simulator` that builds its libraries in this folder."""
    from samepix.devices import get_device
    from samepix.devices.cuda import driver

    simulator = Simulator(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "compile_cuda", simulator.compiler(driver.compile_cuda))
        assert get_device("cuda").description.startswith("Simulated"), "a real driver came first"
        yield simulator


@pytest.fixture(scope="session", autouse=True)
def simulator(tmp_path_factory):
    if reason := missing():
        (pytest.fail if "cuda" in os.environ.get("SAMEPIX_TEST_DEVICES", "") else pytest.skip)(
            reason
        )
    with simulating(tmp_path_factory.mktemp("simulator")) as simulator:
        yield simulator

"""The instruction sets that CPU kernels are generated for, and the choice between them."""

import ctypes
import os
import platform
import sys
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from samepix.errors import DeviceError, one_of
from samepix.runtime.fork_safety import no_fork

ISA_VARIABLE = "SAMEPIX_CPU"
_X86 = platform.machine().lower() in ("x86_64", "amd64")
_HWCAP2, _HWCAP2_I8MM = 26, 1 << 13  # in Linux's auxiliary vector


class Isa(NamedTuple):
    name: str
    lanes: int  # int32 values in a vector
    cpu: str
    features: tuple[str, ...]
    has_fma: bool

    @property
    def is_x86_vector(self) -> bool:
        return self.name in ("avx512", "avx2")

    @property
    def emulates_fma(self) -> bool:
        """Whether LLVM would call the C library for each lane of a fused multiply-add."""
        return self.cpu == "x86-64"

    @property
    def sums_quads(self) -> bool:
        """Whether one instruction sums four products of an unsigned and a signed byte."""
        return self.name in ("avx512", "neon")


_LEVEL_3 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_LEVEL_4 = (*_LEVEL_3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
# The fastest comes first.
ISAS = {
    "avx512": Isa("avx512", 16, "x86-64-v4", (*_LEVEL_4, "avx512vbmi", "avx512vnni"), True),
    "avx2": Isa("avx2", 8, "x86-64-v3", _LEVEL_3, True),
    "neon": Isa("neon", 4, "generic", ("neon", "i8mm"), True),
    "portable": Isa("portable", 4, "x86-64" if _X86 else "generic", (), False),
}


@cache
def supported_isas() -> list[str]:
    """Return the instruction sets of this processor. Code for any other aborts the process."""
    host = _host_features()
    return [name for name, isa in ISAS.items() if all(map(host.get, isa.features))]


def _host_features() -> Mapping[str, bool]:
    if _X86:
        from llvmlite import binding

        with no_fork:  # this call holds LLVM's lock
            return dict(binding.get_host_cpu_features())
    if (sys.platform, platform.machine()) == ("linux", "aarch64"):
        return {"neon": True, "i8mm": bool(ctypes.CDLL(None).getauxval(_HWCAP2) & _HWCAP2_I8MM)}
    return {}


@cache
def chosen_isa() -> Isa:
    name = os.environ.get(ISA_VARIABLE) or supported_isas()[0]
    if name not in supported_isas():
        raise DeviceError(
            f"{ISA_VARIABLE} is {name!r}, but this processor supports {one_of(supported_isas())}"
        )
    return ISAS[name]

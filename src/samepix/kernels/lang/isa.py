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


class _ArmExtension(NamedTuple):
    """Where Linux's auxiliary vector and macOS's sysctl report a feature."""

    auxv_entry: int
    auxv_bit: int
    sysctl: bytes


_AT_HWCAP, _AT_HWCAP2 = 16, 26
_ARM_EXTENSIONS = {
    "dotprod": _ArmExtension(_AT_HWCAP, 20, b"hw.optional.arm.FEAT_DotProd"),
    "i8mm": _ArmExtension(_AT_HWCAP2, 13, b"hw.optional.arm.FEAT_I8MM"),
}


class Isa(NamedTuple):
    """A set of processor features. Generators ask what it can do, and never for its name."""

    name: str
    cpu: str
    features: tuple[str, ...]  # as LLVM spells them

    def _has(self, *alternatives: str) -> bool:
        return any(feature in self.features for feature in alternatives)

    @property
    def is_x86_vector(self) -> bool:
        return self._has("avx2")

    @property
    def is_avx512(self) -> bool:
        """Whether there are 512-bit vectors, masks, and free shuffles of 16-bit items."""
        return self._has("avx512bw")

    @property
    def is_neon(self) -> bool:
        return self._has("neon")

    @property
    def is_portable(self) -> bool:
        return not self.features

    @property
    def lanes(self) -> int:
        """The number of int32 values in a vector."""
        return 16 if self.is_avx512 else 8 if self.is_x86_vector else 4

    @property
    def registers(self) -> int:
        return 32 if self._has("avx512bw", "neon") else 16

    @property
    def has_fma(self) -> bool:
        return self._has("fma", "neon")

    @property
    def emulates_fma(self) -> bool:
        """Whether LLVM would call the C library for each lane of a fused multiply-add."""
        return self.cpu == "x86-64"

    @property
    def permutes_bytes(self) -> bool:
        """Whether one instruction selects any bytes of two 512-bit vectors."""
        return self._has("avx512vbmi")

    @property
    def sums_quads(self) -> bool:
        """Whether one instruction sums four products of bytes."""
        return self._has("avx512vnni", "avxvnni", "i8mm", "dotprod")

    @property
    def quads_are_signed(self) -> bool:
        """Whether that instruction takes only signed values. The others take unsigned ones."""
        return self._has("dotprod") and not self._has("i8mm")


_LEVEL_3 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_LEVEL_4 = (*_LEVEL_3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
# The fastest comes first.
ISAS = {
    isa.name: isa
    for isa in (
        Isa("avx512", "x86-64-v4", (*_LEVEL_4, "avx512vnni", "avx512vbmi")),
        Isa("avx512bw+vnni", "x86-64-v4", (*_LEVEL_4, "avx512vnni")),
        Isa("avx512bw", "x86-64-v4", _LEVEL_4),
        Isa("avx2+vnni", "x86-64-v3", (*_LEVEL_3, "avxvnni")),
        Isa("avx2", "x86-64-v3", _LEVEL_3),
        Isa("neon", "generic", ("neon", "i8mm")),
        Isa("armv8+dotprod", "generic", ("neon", "dotprod")),
        Isa("armv8", "generic", ("neon",)),
        Isa("portable", "x86-64" if _X86 else "generic", ()),
    )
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
    if platform.machine().lower() not in ("aarch64", "arm64"):
        return {}
    return {"neon": True} | {name: _has_extension(x) for name, x in _ARM_EXTENSIONS.items()}


def _has_extension(extension: _ArmExtension) -> bool:
    """Ask the system, because LLVM's detection on Arm misses features or fails."""
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(extension.auxv_entry) >> extension.auxv_bit & 1)
    if sys.platform == "darwin":
        value = ctypes.c_int32(0)  # it stays 0 if this release does not know the name
        size, nothing = ctypes.c_size_t(ctypes.sizeof(value)), ctypes.c_size_t(0)
        results = ctypes.pointer(value), ctypes.pointer(size)
        ctypes.CDLL(None).sysctlbyname(extension.sysctl, *results, None, nothing)
        return bool(value.value)
    return False


@cache
def chosen_isa() -> Isa:
    name = os.environ.get(ISA_VARIABLE) or supported_isas()[0]
    if name not in supported_isas():
        raise DeviceError(
            f"{ISA_VARIABLE} is {name!r}, but this processor supports {one_of(supported_isas())}"
        )
    return ISAS[name]

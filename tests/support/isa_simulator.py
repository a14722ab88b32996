"""A pytest plugin that runs the kernels for AVX-512 and VNNI on a processor with only AVX2.

    SAMEPIX_CPU=avx512 SAMEPIX_TEST_DEVICES=cpu pytest -p tests.support.isa_simulator tests/kernels

QEMU has none of these instructions. So each kernel is generated for the ISA that is asked for, with
AVX2 code in place of its intrinsics, and LLVM splits the wide vectors. The real kernel is compiled
too, but does not run. Tests that start a new process cannot use this.
"""

import hashlib
import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from samepix.kernels.lang import isa as isas
from samepix.kernels.lang import jit
from samepix.kernels.lang.llvm import Function
from samepix.kernels.lang.vectors import QUAD, VectorFunction

_NATIVE = isas.supported_isas()
MISSING = [
    name
    for name, isa in isas.ISAS.items()
    if isa.is_x86_vector and name not in _NATIVE and "avx2" in _NATIVE
]
_PREFIX = "llvm.x86.avx512."
_VERSION = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
_AVX2_SPELLING = {"pmaddw.d": "pmadd.wd", "pmaddubs.w": "pmadd.ub.sw"}
_load = jit._load


def _in_halves(f, name, type, *arguments):
    """Run an AVX2 intrinsic on each half of the arguments."""

    def half(x, index):
        count = x.type.lanes // 2
        return f.shuffle([x], range(index * count, (index + 1) * count))

    narrow = type._replace(lanes=type.lanes // 2)
    halves = [f.call(f"llvm.x86.{name}", narrow, *(half(x, i) for x in arguments)) for i in (0, 1)]
    return f.shuffle(halves, range(type.lanes))


def _any_bytes(f, low, indices, high):
    result = f.constant(0, f.bytes)
    for quad in range(8):
        source = f.shuffle([low, high], [*range(quad * QUAD, (quad + 1) * QUAD)] * 4)
        picked = _in_halves(f, "avx2.pshuf.b", f.bytes, source, indices & 15)
        result = f.where((indices & 0x70).equals(quad * QUAD), picked, result)
    return result


def _any_words(f, words, indices):
    source, offsets = f.bitcast(words, "i8"), (indices & 15) * 0x04040404 + 0x03020100
    return f.bitcast(_any_bytes(f, source, f.bitcast(offsets, "i8"), source), "i32")


def _quad_sums(f, total, values, weights):
    for byte in range(4):
        total += ((values >> 8 * byte) & 255) * ((weights << 24 - 8 * byte) >> 24)
    return total


_REPLACEMENTS = {
    "vpermi2var.qi": _any_bytes,
    "permvar.si": _any_words,
    "vpdpbusd": _quad_sums,
    "mask.cvtps2dq": lambda f, x, *_: _in_halves(f, "avx.cvt.ps2dq.256", f.words, x),
}


def _call(f, name, type, *arguments):
    if not name.startswith(_PREFIX):
        return Function.call(f, name, type, *arguments)
    instruction = name.removeprefix(_PREFIX).rpartition(".")[0]
    if instruction in _REPLACEMENTS:
        return _REPLACEMENTS[instruction](f, *arguments)
    return _in_halves(f, f"avx2.{_AVX2_SPELLING.get(instruction, instruction)}", type, *arguments)


def _load_simulated(key, isa, generate):
    if isa.name not in MISSING:
        return _load(key, isa, generate)

    def generate_for_avx2(module):
        jit._compile(generate, "unused_", jit._toolchain(isa)[0])
        # Both hints are inline assembly that asks for a 512-bit register.
        no_hints = {"computed_here": lambda f, x: x, "opaque": lambda f, x, register: x}
        with mock.patch.multiple(VectorFunction, call=_call, **no_hints):
            generate(module)

    return _load((_VERSION, key, isa), isas.ISAS["avx2"], generate_for_avx2)


@contextmanager
def simulating():
    """Let kernels be loaded for the `MISSING` ISAs."""
    with mock.patch.object(jit, "_load", _load_simulated):
        yield


def pytest_configure(config):
    name = os.environ.get(isas.ISA_VARIABLE)
    if name not in MISSING:
        raise pytest.UsageError(f"set {isas.ISA_VARIABLE} to an ISA to simulate: {MISSING}")
    jit._load = _load_simulated
    isas._host_features = lambda: dict.fromkeys(isas.ISAS[name].features, True)
    isas.supported_isas.cache_clear()

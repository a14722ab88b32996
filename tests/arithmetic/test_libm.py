"""The emulated C functions against exact arithmetic and the C library."""

import ctypes
import platform
from fractions import Fraction

import numpy as np
import pytest

from samepix.arithmetic import libm
from samepix.kernels.lang import jit
from samepix.kernels.lang.expr import POINTER
from samepix.kernels.lang.isa import ISAS, supported_isas
from samepix.kernels.lang.vectors import VectorFunction

F = np.float32
COUNT = 1024


def exact_fma(a, b, c):
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    near = F(float(exact))
    candidates = np.nextafter(near, F(-np.inf)), near, np.nextafter(near, F(np.inf))
    return min(candidates, key=lambda x: (abs(Fraction(float(x)) - exact), x.view(np.int32) & 1))


def near_ties(scale):
    """Return products within 2^-46 of half a step of the addend, and their exact sums."""
    rng = np.random.default_rng(0)
    c = (rng.uniform(1, 2, COUNT) * rng.choice([-1, 1], COUNT) * scale).astype(F)
    offset = rng.integers(0, 3, COUNT) * 2.0**-23
    a = ((1 + offset) * rng.choice([-1, 1], COUNT) * 2.0**-40).astype(F)
    b = ((1 - offset) * np.spacing(np.abs(c)).astype(np.float64) * 2.0**39).astype(F)
    expected = np.array(list(map(exact_fma, a, b, c)))
    assert ((a.astype(np.float64) * b + c).astype(F) != expected).any(), "rounding twice would do"
    return (a, b, c), expected


@pytest.mark.parametrize(
    ("fma", "scale"),
    [(libm.fma_in_float32, 1), (libm.fma_in_float64, 1), (libm.fma_in_float64, 2.0**-130)],
)
def test_fma_rounds_once(fma, scale):
    arguments, expected = near_ties(scale)
    np.testing.assert_array_equal(fma(np, *arguments), expected, strict=True)


@pytest.mark.parametrize("scale", [1, 2.0**-130])
@pytest.mark.parametrize("isa", supported_isas())
def test_fma_rounds_once_in_every_isa(isa, scale):
    def generate(module):
        f = VectorFunction(module, jit.ENTRY, [POINTER] * 4, ISAS[isa])
        *sources, target = f.arguments
        with f.loop(0, 4 * COUNT, f.vector_bytes) as offset:
            vectors = [f.load(source + offset, f.words.of("f32")) for source in sources]
            f.store(target + offset, f.fma(*vectors))
        f.finish()

    address = jit.compiled(("test of fma", COUNT), ISAS[isa], generate)
    (arguments, expected), actual = near_ties(scale), np.empty(COUNT, F)
    kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(address)
    kernel(*[array.ctypes.data for array in (*arguments, actual)])
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the oracle is glibc")
def test_sinf_is_that_of_glibc():
    sinf = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(("sinf", ctypes.CDLL("libm.so.6")))
    angles = np.random.default_rng(0).uniform(0, 3 * np.pi, 20_000)
    angles = np.concatenate([angles, np.arange(13) * np.pi / 4]).astype(F)
    np.testing.assert_array_equal(libm.sinf(np, angles), list(map(sinf, angles.tolist())))

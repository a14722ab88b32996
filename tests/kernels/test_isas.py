"""The detection of processor features, and the kernels in which the lesser ISAs differ."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import samepix as sp
from samepix import devices
from samepix.kernels.lang import isa
from samepix.replay.signatures import signatures_of
from tests.support import isa_simulator
from tests.support.cases import CORES, IMAGENET, assert_matches_reference, yuv_planes
from tests.support.guard_pages import GuardedDevice
from tests.support.isas import fully_tested_isas
from tests.support.jpeg import guarded_pixels, photo_jpeg, pillow_pixels
from tests.support.noise import noise

pytestmark = pytest.mark.run_once

HASWELL = "avx avx2 bmi bmi2 f16c fma lzcnt movbe"
SKYLAKE = f"{HASWELL} avx512f avx512bw avx512cd avx512dq avx512vl"


def best_isa():
    return isa.supported_isas.__wrapped__()[0]


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ("avx", "portable"),
        (HASWELL, "avx2"),
        (f"{HASWELL} avx512f avx512cd", "avx2"),
        (f"{HASWELL} avxvnni", "avx2+vnni"),
        (SKYLAKE, "avx512bw"),
        (f"{SKYLAKE} avx512vbmi", "avx512bw"),
        (f"{SKYLAKE} avx512vnni", "avx512bw+vnni"),
        (f"{SKYLAKE} avx512vnni avx512vbmi avxvnni", "avx512"),
    ],
    ids=lambda text: text.split()[-1],
)
def test_the_choice_on_x86(monkeypatch, features, expected):
    monkeypatch.setattr(isa, "_host_features", lambda: dict.fromkeys(features.split(), True))
    assert best_isa() == expected


def _linux(hwcap, hwcap2):
    return "linux", "aarch64", SimpleNamespace(getauxval={16: hwcap, 26: hwcap2}.get)


def _macos(**known):
    pointers = map(ctypes.POINTER, (ctypes.c_int32, ctypes.c_size_t))

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, *pointers, ctypes.c_void_p, ctypes.c_size_t)
    def sysctlbyname(name, value, size, new, new_size):
        feature = name.decode().removeprefix("hw.optional.arm.FEAT_")
        if feature not in known or (size[0], new, new_size) != (4, None, 0):
            return -1
        value[0] = known[feature]
        return 0

    return "darwin", "arm64", SimpleNamespace(sysctlbyname=sysctlbyname)


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        (_linux(0x8FF, 0), "armv8"),
        (_linux(0x1008FF, 0), "armv8+dotprod"),
        (_linux(0x1008FF, 0x2000), "neon"),
        (_macos(), "armv8"),
        (_macos(DotProd=1, I8MM=0), "armv8+dotprod"),
        (_macos(DotProd=1, I8MM=1), "neon"),
        (("win32", "ARM64", None), "armv8"),
        (("linux", "riscv64", None), "portable"),
    ],
)
def test_the_choice_on_other_processors(monkeypatch, system, expected):
    name, machine, libc = system
    monkeypatch.setattr(isa, "_X86", False)
    monkeypatch.setattr(isa, "sys", SimpleNamespace(platform=name))
    monkeypatch.setattr(isa, "platform", SimpleNamespace(machine=lambda: machine))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: libc)
    assert best_isa() == expected


LESSER = [name for name in isa.supported_isas() if name not in fully_tested_isas()]


@pytest.fixture(params=[*LESSER, *isa_simulator.MISSING])
def lesser(request, monkeypatch):
    """Make the cpu device use this ISA, between guard pages. A missing x86 one is simulated."""
    if sys.platform == "win32":
        pytest.skip("needs mprotect")
    chosen = isa.ISAS[request.param]
    with isa_simulator.simulating():
        monkeypatch.setitem(devices._opened, "cpu", GuardedDevice(chosen, "end"))
        yield chosen
    signatures_of.cache_clear()


@pytest.mark.slow
def test_fixed_point_sums(lesser):
    """Covers each order of the passes, short and long sums, and the largest sums."""
    images = [noise(*size, 3) for size in [(1, 1), (9, 50), (40, 70), (20, 333), (300, 41)]]
    images += [(image > 40).astype(np.uint8) * 255 for image in images]
    assert_matches_reference(sp.Pipeline(sp.Resize((19, 37), **CORES["fixed"])), images, "cpu")
    narrow = sp.Resize((19, 37), filter="bicubic", like="torchvision")
    assert_matches_reference(sp.Pipeline(narrow), noise(40, 170, 1), "cpu")


@pytest.mark.slow
def test_loads_and_stores(lesser):
    """Without VBMI, 512-bit vectors of bytes are loaded and shuffled in other ways."""
    frame = sp.Image.from_planes(yuv_planes("nv12", 12, 110), "nv12")
    resize = sp.Resize((5, 37), **CORES["linear"])
    for ops, image in [
        ([resize, IMAGENET, sp.Cast("float16"), sp.Layout("CHW")], noise(9, 83, 3)),
        ([sp.Convert("rgb"), resize], frame),
        ([sp.Flip("horizontal")], noise(3, 131, 3)),
    ]:
        assert_matches_reference(sp.Pipeline(*ops), image, "cpu")


@pytest.mark.slow
def test_jpeg(lesser):
    data = photo_jpeg(33, 150, "4:2:0")
    np.testing.assert_array_equal(guarded_pixels(data, isa=lesser), pillow_pixels(data))

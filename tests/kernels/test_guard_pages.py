"""Generated code touches no byte outside its buffers, in any core, pixel format or ISA.

A stray access crashes the process; `pytest -v` then names the case.
"""

import signal
import subprocess
import sys
from itertools import product

import numpy as np
import pytest

import samepix as sp
from samepix import devices
from samepix.core.spec import RGB_FORMATS, YUV_FORMATS
from samepix.kernels.lang.isa import ISAS, chosen_isa
from samepix.replay.signatures import signatures_of
from tests.support.cases import (
    CORES,
    IMAGENET,
    WIDE_TYPES,
    random_calls,
    random_case,
    restrided,
    values,
    yuv_planes,
)
from tests.support.marks import slow_if
from tests.support.noise import noise
from tests.support.soak import SOAK, scaled

if sys.platform == "win32":
    pytest.skip("needs mprotect", allow_module_level=True)

from tests.support import guard_pages as guards
from tests.support.isas import fully_tested_isas

pytestmark = pytest.mark.run_once


@pytest.fixture(params=[slow_if(name != chosen_isa().name, name) for name in fully_tested_isas()])
def assert_stays_inside(request, monkeypatch):
    isa = ISAS[request.param]
    guarded = [guards.GuardedDevice(isa, side) for side in guards.SIDES]
    guarded.append(guards.GuardedDevice(isa, "end", apart=False))

    def check(pipe, images, out=None, **call):
        expected = [values(row) for row in pipe(images, device="reference", **call)]
        for device in guarded:
            monkeypatch.setitem(devices._opened, "cpu", device)
            for ours, theirs in zip(pipe(images, out=out, **call), expected, strict=True):
                np.testing.assert_array_equal(values(ours), theirs, repr(pipe))

    yield check
    signatures_of.cache_clear()  # these devices' branches would fill the tapes of later tests


def _yuv(name):
    return lambda h, w: sp.Image.from_planes(yuv_planes(name, h, w), name)


def _colour(name, dtype="uint8"):
    return lambda h, w: sp.Image(noise(h, w, len(RGB_FORMATS[name]), dtype=dtype), name)


SOURCES = {
    **{name: _colour(name) for name in RGB_FORMATS},
    **{name: _yuv(name) for name in YUV_FORMATS},
    **{dtype: _colour("rgb", dtype) for dtype in WIDE_TYPES},
    "upside down": lambda h, w: sp.Image(noise(h, w, 3)[::-1], "rgb"),
    "mirrored": lambda h, w: sp.Image(noise(h, w, 3)[:, ::-1], "rgb"),
    "transposed": lambda h, w: sp.Image(noise(w, h, 3).swapaxes(0, 1), "rgb"),
    "rotated": lambda h, w: sp.Image(np.rot90(noise(w, h, 4)[..., :3]), "rgb"),
    "planar": lambda h, w: sp.Image(noise(3, h, w), "rgb", axes="CHW"),
    "three of four": lambda h, w: sp.Image(noise(h, w, 4)[..., 1:], "rgb"),
    "broadcast": lambda h, w: sp.Image(np.broadcast_to(noise(1, w, 3), (h, w, 3)), "rgb"),
}
# These meet every core. The others share their loading between the cores, and each meets one.
COMMON = ["gray", "rgb", "bgra", "upside down", "planar", "float32", "nv12", "uyvy", "i420"]
EXACT_FEATURES = ["clips", "volumes", "tiles", "patches", "per-image"]
SIZES = [(1, 1), (2, 5), (33, 17), (22, 38), (7, 131), (90, 16), (3, 1100)]


def with_sources(cores, common=COMMON, others=SOURCES):
    if SOAK:
        return list(product(cores, SOURCES))
    rest = [name for name in others if name not in common]
    return [*product(cores, common), *[(cores[i % len(cores)], s) for i, s in enumerate(rest)]]


def resize(core, size):
    return [sp.Resize(size, **CORES[core])] if core else []


@pytest.mark.parametrize(("core", "source"), with_sources([None, *CORES]))
def test_resizes(assert_stays_inside, core, source):
    images = [SOURCES[source](*size) for size in SIZES]
    for size in scaled([(11, 19)], [(11, 19), (1, 1), (16, 16), (17, 49), (70, 3), (5, 700)]):
        pipe = sp.Pipeline(sp.Convert("rgb"), *resize(core, size), sp.Pad(edges=1))
        assert_stays_inside(pipe, images)


@pytest.mark.slow
@pytest.mark.parametrize(("core", "source"), with_sources([*CORES], ["rgb", "nv12"], []))
def test_scratch_at_extreme_ratios(assert_stays_inside, core, source):
    images = [SOURCES[source](*size) for size in [(1, 2), (64, 64), (301, 47), (5, 333)]]
    for size in [(1, 1), (16, 16), (17, 49), (70, 3)]:
        assert_stays_inside(sp.Pipeline(sp.Convert("rgb"), *resize(core, size)), images)


@pytest.mark.parametrize(
    "source", scaled(["gray", "rgb", "three of four", "planar", "float32"], [*SOURCES])
)
@pytest.mark.parametrize("turn", [sp.Flip("horizontal"), sp.Rotate90(), sp.Rotate90(3)], ids=repr)
def test_flips_and_rotations(assert_stays_inside, turn, source):
    images = [SOURCES[source](*size) for size in [(1, 1), (17, 33), (64, 64), (131, 67)]]
    assert_stays_inside(sp.Pipeline(sp.Convert("rgb"), turn), images)


STORES = {
    "planar floats": [IMAGENET, sp.Layout("CHW")],
    "packed halves": [IMAGENET, sp.Cast("float16")],
    "planar bytes": [sp.Layout("CHW")],
    "rotated": [sp.Rotate90()],
    "mirrored": [sp.Flip("horizontal"), IMAGENET],
}


@pytest.mark.slow
@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("core", scaled(["linear", "fixed"], [None, *CORES]))
def test_results_with_gaps(assert_stays_inside, core, store):
    image = noise(40, 90, 3)
    for width in scaled([1, 15, 16, 17, 65], range(1, 131)):
        pipe = sp.Pipeline(*resize(core, (9, width)), *STORES[store])
        dense = pipe(image, device="reference").numpy()
        for kind in scaled(["dense", "inset"], ["dense", "inset", "reversed", "fortran"]):
            assert_stays_inside(pipe, image, out=restrided(np.zeros_like(dense), kind))


@pytest.mark.parametrize(
    ("axes", "shapes"),
    [
        ("W", [(1,), (63,), (2049,)]),
        ("WC", [(2, 3), (700, 5)]),
        ("HWC", [(1, 1, 3), (33, 17, 3), (3, 700, 7)]),
        ("CHW", [(3, 2, 1), (3, 9, 705)]),
        ("DHW", [(1, 1, 1), (3, 49, 5), (9, 2, 257)]),
        ("FDHWC", [(2, 2, 3, 1, 3), (1, 5, 4, 130, 3)]),
    ],
)
def test_filters(assert_stays_inside, axes, shapes):
    for op in (sp.Laplacian(3, smoothing=1), sp.Laplacian(23, normalized=True, dtype="float32")):
        assert_stays_inside(sp.Pipeline(op), [sp.Image(noise(*s), axes=axes) for s in shapes])


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_filter_that_reads_in_place(assert_stays_inside, dtype):
    images = [noise(2, width, dtype=dtype) for width in (15, 32, 36, 63, 64, 68, 69, 135)]
    assert_stays_inside(sp.Pipeline(sp.GaussianBlur(window=5, like="opencv")), images)


@pytest.mark.parametrize("source", scaled(["rgb", "upside down", "float32", "nv12"], SOURCES))
def test_a_fused_filter(assert_stays_inside, source):
    pipe = sp.Pipeline(sp.Convert("bgr"), sp.GaussianBlur(1.5, like="opencv"), sp.Pad(edges=1))
    images = [SOURCES[source](*size) for size in [(1, 1), (33, 17), (3, 705)]]
    try:
        pipe.shapes(images)
    except sp.PipelineError as error:
        pytest.skip(str(error))
    assert_stays_inside(pipe, images)


@pytest.mark.parametrize(
    ("filter", "source"),
    scaled(
        [
            *product(["nearest", "bilinear"], ["gray", "rgb", "upside down"]),
            *[("bicubic", "rgb"), ("nearest", "nv12"), ("nearest", "float32")],
            *[("bicubic", "float32"), ("bilinear", "uint16")],
        ],
        [*product(["nearest", "bilinear", "bicubic"], COMMON)],
    ),
)
def test_warps(assert_stays_inside, filter, source):
    convert = [sp.Convert("rgb")] if source in YUV_FORMATS else []
    for border, (height, width) in product(
        scaled(["replicate"], ["replicate", "constant"]), [(1, 1), (4, 5), (9, 70)]
    ):
        # Enlarged, so that whole vectors read the first pixels, the last, and those past them.
        for x, y in [(-1, -1), (width - 4, height - 4), (1e7, -1e7)]:
            matrix = [[16, 0, -16 * x], [0, 4, -4 * y]]
            warp = sp.Warp(matrix, (19, 77), filter=filter, border=border, like="opencv-4")
            assert_stays_inside(sp.Pipeline(*convert, warp), SOURCES[source](height, width))


@pytest.mark.parametrize(("core", "source"), with_sources([*CORES], ["rgb", "nv12"], []))
def test_regions(assert_stays_inside, core, source):
    pipe = sp.Pipeline(sp.Convert("rgb"), *resize(core, (11, 19)), sp.Pad(edges=1))
    corners = [
        [0, 0, 1, 1],
        [130, 22, 131, 23],
        [112, 12, 131, 23],
        [1, 20, 131, 23],
        [0, 0, 3, 23],
    ]
    for boxes in (corners, corners + [[0, 0, 131, 23]] * 2):  # the second covers it twice
        assert_stays_inside(pipe, SOURCES[source](23, 131), regions=boxes)


@pytest.mark.parametrize("core", CORES)
def test_bands_on_threads(assert_stays_inside, threads, core):
    threads(3)
    pipe = sp.Pipeline(sp.Convert("rgb"), *resize(core, (200, 301)), sp.Pad(edges=1))
    assert_stays_inside(pipe, SOURCES["rgb"](500, 900))


@pytest.mark.parametrize("seed", range(scaled(3, 300)))
def test_random_pipelines(assert_stays_inside, seed):
    assert_stays_inside(*random_case(seed))


@pytest.mark.parametrize(("feature", "seed"), [*product(EXACT_FEATURES, range(scaled(1, 30)))])
def test_random_calls(assert_stays_inside, feature, seed):
    pipe, calls = random_calls(feature, seed, "cpu")
    images, regions = calls[0]
    assert_stays_inside(pipe, images, regions=regions)


@pytest.mark.parametrize(("side", "offset"), [("start", -1), ("end", 100)])
def test_the_guard_pages_are_there(side, offset):
    script = f"""
import ctypes, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
sys.path = {sys.path}
from tests.support.guard_pages import fenced_bytes
block = fenced_bytes(100, {side!r})
ctypes.string_at(block.ctypes.data + {offset}, 1)
"""
    ended = subprocess.run([sys.executable, "-c", script], timeout=120).returncode
    assert -ended in (signal.SIGSEGV, signal.SIGBUS)

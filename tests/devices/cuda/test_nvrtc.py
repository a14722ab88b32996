"""NVRTC compiles the kernels, which needs no GPU."""

import re
from functools import cache
from itertools import combinations, product

import pytest

import samepix as sp
from samepix.arithmetic.resize.taps import Sums
from samepix.core.device_traits import DEVICES
from samepix.core.dtypes import STORAGE
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import Recording
from samepix.devices.cuda.driver import compile_cuda, nvrtc
from samepix.kernels.bind.tables import Tables
from samepix.kernels.bind.variant import variants
from samepix.kernels.gpu.build import jobs_of, launch_of, shader_of
from samepix.kernels.lang.dialects import render
from samepix.ops import drawn
from samepix.plan import Plan
from tests.support.cases import CORES, WIDE_TYPES

pytestmark = pytest.mark.run_once

CUDA = DEVICES["cuda"]
SOURCES = [
    *[(ImageSpec(40, 60, 3, dtype), []) for dtype in ("uint8", "bfloat16", *WIDE_TYPES)],
    (ImageSpec(40, 60, 4, format="rgba"), []),
    (ImageSpec(40, 60, 3, format="rgb"), [sp.Convert("gray")]),
    (ImageSpec(40, 60, 3, format="nv12"), [sp.Convert("rgb")]),
    (ImageSpec(40, 60, 3, "uint16", "p010", "HWC", "bt709", "limited"), [sp.Convert("rgb")]),
]
RESIZES = [
    [],
    *[[sp.Resize(17, **settings)] for settings in CORES.values()],
    [sp.Resize(10, **CORES["area"])],
]
SCALES = [[], [sp.Normalize(divisor=255)]]
STORES = [[*scale, sp.Cast(dtype)] for scale in SCALES for dtype in STORAGE]


@pytest.fixture(autouse=True)
def architectures():
    try:
        return nvrtc().nvrtcGetSupportedArchs()[1]
    except sp.DeviceError as error:
        pytest.skip(str(error))


def parts(shader):
    variant = shader.variant
    return (
        ("core", variant.sums, shader.tiled),
        ("load", variant.source_dtype, variant.yuv, bool(variant.load_color)),
        ("store", variant.target_dtype, variant.mapped),
    )


@cache
def shaders():
    """Return kernels that cover every possible pair of core, loader and store."""
    found = {}
    for (spec, convert), resize, store in product(SOURCES, RESIZES, STORES):
        for stage in Plan((*convert, *resize, *store), spec).stages:
            for variant in variants(stage):
                found[shader_of(variant, variant.sums is Sums.FIXED, 0, None, frozenset())] = None
    pairs = {shader: set(combinations(parts(shader), 2)) for shader in found}
    chosen, unmet = [], set().union(*pairs.values())
    while unmet:
        chosen.append(max(pairs, key=lambda shader: len(pairs[shader] & unmet)))
        unmet -= pairs[chosen[-1]]
    return chosen


def one_of_each_part():
    return dict.fromkeys({part: s for s in shaders() for part in parts(s)}.values())


def test_the_kernels_cover_every_core_and_type():
    assert {shader.variant.sums for shader in shaders()} == {None, *Sums}
    assert {shader.variant.source_dtype for shader in shaders()} == set(STORAGE)
    assert {shader.variant.target_dtype for shader in shaders()} == set(STORAGE)


@pytest.mark.slow
def test_every_kernel_compiles_for_sm_90():
    for shader in shaders():
        assert compile_cuda(render(shader, CUDA), 90).startswith(b"\x7fELF"), shader


def shader_for(op, spec):
    (stage,) = Plan((op,), spec).stages
    strides = (0, spec.width * 16, 16, 4, spec.height * spec.width * 16)
    (job,) = jobs_of(stage, [strides], strides, Tables(Recording()))
    return launch_of(job).shader


@cache
def filter_and_warp_shaders():
    image, floats = ImageSpec(40, 60, 3), ImageSpec(40, 60, 1, "float32")
    volume = ImageSpec(40, 60, 1, axes="DHW", depth=9)
    pairs = [
        (sp.GaussianBlur(2, like="opencv"), image),
        (sp.Sobel((0, 1)), floats),
        (sp.Laplacian(3), volume),
        (sp.Laplacian(23, dtype="float32"), volume),
    ]
    affine, perspective = [[1, 0.1, 0], [0, 1, 2]], [[1, 0.1, 0], [0, 1, 2], [0.01, 0, 1]]
    for matrix, filter, border, like, spec in [
        (affine, "nearest", "constant", "opencv", image),
        (affine, "bicubic", "replicate", "opencv-4", image),
        (perspective, "bilinear", "constant", "opencv-4", image),
        (perspective, "bicubic", "replicate", "opencv", floats),
    ]:
        pairs.append((sp.Warp(matrix, 17, filter=filter, border=border, like=like), spec))
    return [shader_for(op, spec) for op, spec in pairs]


@pytest.mark.slow
def test_filters_and_warps_compile(architectures):
    assert len(set(filter_and_warp_shaders())) == 8
    for shader, gpu in product(filter_and_warp_shaders(), (min(architectures), 90)):
        assert compile_cuda(render(shader, CUDA), gpu).startswith(b"\x7fELF"), shader


def test_no_kernel_needs_more_stack_than_the_driver_reserves_anyway(architectures):
    volume = ImageSpec(40, 60, 1, axes="DHW", depth=9)
    longest = sp.GaussianBlur(window=255, like="dali"), sp.Laplacian(21), sp.Laplacian(23)
    for op in longest:
        ptx = compile_cuda(render(shader_for(op, volume), CUDA), max(architectures) + 10)
        (nbytes,) = re.findall(rb"__local_depot\d+\[(\d+)\]", ptx)
        assert int(nbytes) <= 1024, op


def test_filters_and_warps_round_every_float_operation(architectures):
    operations = set()
    for shader in filter_and_warp_shaders():
        ptx = compile_cuda(render(shader, CUDA), max(architectures) + 10)
        operations |= set(re.findall(rb"\b(?:add|sub|mul|div|rcp|fma|mad)[.\w]*\.f\d\d", ptx))
    assert {b"mul.rn.f32", b"mul.rn.f64"} <= operations
    assert all(re.fullmatch(rb"(add|sub|mul|div|rcp)\.rn\.f\d\d", op) for op in operations), (
        operations
    )


@pytest.mark.slow
def test_the_oldest_gpu_gets_machine_code(architectures):
    for shader in one_of_each_part():
        code = compile_cuda(render(shader, CUDA), min(architectures))
        assert code.startswith(b"\x7fELF"), shader


def test_a_gpu_newer_than_nvrtc_gets_ptx_that_rounds_every_float_operation(architectures):
    """An operation without ``.rn`` may be fused later, and ``.ftz`` loses small values."""
    operations = set()
    for shader in one_of_each_part():
        ptx = compile_cuda(render(shader, CUDA), max(architectures) + 10)
        assert f".target sm_{max(architectures)}".encode() in ptx
        assert ptx.endswith(b"\0")
        operations |= set(re.findall(rb"\b(?:add|sub|mul|div|rcp|fma|mad)[.\w]*\.f\d\d", ptx))
    assert operations == {b"add.rn.f32", b"sub.rn.f32", b"mul.rn.f32", b"div.rn.f32"}


def test_a_gpu_too_old_and_a_failed_compilation_say_why():
    with pytest.raises(sp.DeviceError, match="cannot compile for sm_35"):
        compile_cuda("", 35)
    with pytest.raises(sp.DeviceError, match=r"NVRTC failed.*no_such_name"):
        compile_cuda("__global__ void stage() { no_such_name(); }", 90)


@pytest.mark.parametrize(
    "action",
    [drawn.adjust("pillow"), drawn.relevel("pillow"), drawn.sharpen("torchvision")]
    + [drawn.sample(rule) for rule in ("fixed", "bicubic", "grid bilinear")],
)
def test_the_kernels_of_augmentations_compile(action):
    numbers = tuple(1.0 if kind == "d" else 1 for kind in action.layout)
    (stage,) = Plan([drawn.Drawn(action, numbers)], ImageSpec(40, 60, 3)).stages
    (variant,) = variants(stage)
    assert compile_cuda(render(shader_of(variant, False, 0, None, frozenset()), CUDA), 90)

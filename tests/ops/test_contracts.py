import ast
import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest

import samepix as sp
from samepix import ops
from samepix.arithmetic.normalization import NORMALIZATIONS
from samepix.arithmetic.resize.libraries import RESIZERS
from samepix.arithmetic.sizes.aspect import CENTER_CROPS
from samepix.core.dtypes import STORAGE
from samepix.core.spec import RGB_FORMATS, YUV_FORMATS, ImageSpec, Provenance
from samepix.ops.contracts import Bound
from samepix.ops.interface import contract, op_types, promises_of
from tests.support.contracts import ROWS, assert_matches_library, enforces
from tests.support.noise import noise

TESTS = Path(__file__).parents[1]
BILINEAR = sp.Resize(8, filter="bilinear", like="pillow")


def test_the_page_is_current():
    tool = runpy.run_path(str(TESTS.parent / "tools" / "contracts.py"))
    page = tool["PAGE"].read_text(encoding="utf-8")
    assert page == tool["page"](), "run: python tools/contracts.py"


def test_every_row_has_a_test_that_enforces_it():
    """Read, not imported, since the peers' tests need torch."""
    files = TESTS.rglob("test_*.py")
    enforced = {
        row.value
        for path in files
        for test in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(test, ast.FunctionDef) and test.name.startswith("test_")
        for mark in test.decorator_list
        if isinstance(mark, ast.Call) and ast.unparse(mark.func) == "enforces"
        for row in mark.args
    }
    assert enforced == set(ROWS)


def test_a_test_cannot_claim_a_row_that_it_does_not_check():
    pixels = noise(2, 3, 1)
    with pytest.raises(AssertionError, match="cast"):
        enforces("move", "cast")(lambda: assert_matches_library(sp.Rotate90(0), pixels, pixels))()


@pytest.mark.parametrize(("dtype", "error"), [("uint8", 1), ("int16", 2), ("float32", 0.01)])
def test_the_comparison_fails_just_past_the_bound(dtype, error):
    expected = np.full((8, 8, 1), 100, dtype)
    assert_matches_library(BILINEAR, expected[:4], expected)
    expected[7, 7] += error
    with pytest.raises(AssertionError):
        assert_matches_library(BILINEAR, expected[:4], expected)


def every_op():
    for library, resizer in RESIZERS.items():
        yield sp.Letterbox(8, like=library)
        for like, filter in itertools.product(resizer.versions.values(), resizer.filters):
            yield sp.Resize(8, filter=filter, like=like)
    yield sp.Resize(8, filter="bilinear", like="torchvision-v1", antialias=False)
    grays = "opencv", "pillow", "mmdeploy", "torchvision", "torchvision-v1"
    for to, like in itertools.product(RGB_FORMATS, grays):
        yield sp.Convert(to, like=like)
    yield from [sp.Normalize(like=like) for like in NORMALIZATIONS]
    yield from [sp.CenterCrop(8, like=like) for like in CENTER_CROPS]
    yield from [sp.Convert("rgb", background=0), sp.Crop(top=0, left=0, height=1, width=1)]
    yield from [sp.Pad(8), sp.Flip("vertical"), sp.Rotate90(), sp.Cast("int16"), sp.Layout("CHW")]
    yield from [sp.Laplacian(), sp.Sobel((0, 1)), sp.SeparableFilter([[1], [1]])]
    yield from [sp.GaussianBlur(1, like="opencv"), sp.ReadAs("torchvision"), sp.CropBoxes()]
    yield from [sp.Patchify(2), sp.Tile(2, rule="mllama", filter="bilinear", like="pillow")]
    for filter, like in itertools.product(("nearest", "bicubic"), ("opencv-4", "opencv")):
        yield sp.Warp(np.eye(3)[:2], 8, filter=filter, border="constant", like=like)


def rectify(filter="bilinear", like="opencv"):
    return sp.Rectify(filter=filter, border="constant", like=like)


def test_every_op_has_a_promise_unless_it_wraps_another():
    without = [name for name, op_type in op_types().items() if not promises_of(op_type)]
    assert without == ["WithSizeRule"]
    wrapped = ops.WithSizeRule(BILINEAR, "square")
    spec = ImageSpec(4, 4, 3, "int16")
    assert contract(wrapped, spec, "vulkan") == contract(BILINEAR, spec, "vulkan")


def test_every_row_applies_to_some_input():
    specs = [ImageSpec(4, 4, channels, dtype) for channels in (1, 3, 4) for dtype in STORAGE]
    specs += [ImageSpec(4, 4, 3, layout.dtype, name) for name, layout in YUV_FORMATS.items()]
    specs += [ImageSpec(4, 4, 3, format="i420", provenance=Provenance("frame"))]
    reached = {contract(op, spec, "cpu").row for op in every_op() for spec in specs}
    listed = {key for op in every_op() for key in promises_of(type(op))}
    assert listed - reached == {"resize-opencv-ipp"}  # a second oracle for the same op


def test_bytes_are_exact_on_every_device_except_float_sums_on_wgpu():
    for op, device in itertools.product(every_op(), ["cpu", "cuda:1", "vulkan", "dx12"]):
        promise = contract(op, ImageSpec(4, 4, 3), device)
        float_sums = promise.row == "resize-rapidocr-lite" and device in ("vulkan", "dx12")
        assert promise.device == Bound(units=float_sums)


@pytest.mark.parametrize(
    ("op", "dtype", "device", "bound"),
    [
        (sp.Normalize(like="rapidocr"), "float32", "reference", Bound()),
        (sp.Normalize(like="rapidocr"), "float32", "cpu", Bound(share=1e-5)),
        (sp.Normalize(like="opencv-4.10"), "int16", "cuda:1", Bound(share=1e-5)),
        (sp.Normalize(like="opencv-4.11"), "int16", "cuda:1", Bound()),
        (sp.Normalize(), "uint16", "opengl", Bound(share=1e-5)),
        (BILINEAR, "float32", "cuda", Bound()),
        (BILINEAR, "float32", "vulkan", Bound(share=1e-5)),
        (sp.Letterbox(8), "int32", "metal", Bound(units=1)),
        (sp.Resize(8, filter="nearest-exact", like="opencv"), "float32", "vulkan", Bound()),
        (sp.Cast("float16"), "float32", "vulkan", Bound()),
        (sp.Laplacian(), "int16", "vulkan", Bound()),
        (sp.Laplacian(), "float32", "cuda", Bound()),
        (sp.Laplacian(), "float32", "vulkan", Bound(share=1e-5)),
        (sp.Laplacian(dtype="uint8"), "float32", "vulkan", Bound(1)),
        (rectify(), "uint8", "cuda", Bound()),
        (rectify(), "uint8", "vulkan", Bound(1)),
        (rectify("nearest"), "uint8", "vulkan", Bound(outliers=0.001)),
        (rectify(like="opencv-4"), "float32", "opengl", Bound(share=1e-5, outliers=0.001)),
    ],
)
def test_device_bounds(op, dtype, device, bound):
    assert contract(op, ImageSpec(4, 4, 3, dtype), device).device == bound


@pytest.mark.parametrize(
    ("op", "dtype", "device", "phrase"),
    [
        (BILINEAR, "uint8", "vulkan", "exact against Pillow 13.0"),
        (BILINEAR, "int16", "cpu", "within 1 of Pillow 13.0"),
        (BILINEAR, "int16", "vulkan", "within 1 of reference, which is within 1 of Pillow 13.0"),
        (BILINEAR, "float16", "cpu", "within 1e-3 of the range of Pillow 13.0 on a float32 copy"),
        (
            sp.Resize(8, filter="bicubic", like="opencv-4"),
            "uint8",
            "cpu",
            "exact against OpenCV 4.14 without IPP",
        ),
    ],
)
def test_phrases(op, dtype, device, phrase):
    assert str(contract(op, ImageSpec(4, 4, 3, dtype), device)) == phrase


def test_the_range_spans_zero_and_ignores_what_is_not_finite():
    bound = Bound(1, 0.5)
    assert bound.tolerance(np.array([10.0, 10.0, np.inf, np.nan])) == 6
    assert bound.tolerance(np.int16([-30000]), np.int16([30000])) == 30001

import cv2
import numpy as np
import pytest

import samepix as sp
from tests.support.contracts import (
    WIDE_TYPES,
    assert_matches_library,
    enforces,
    saturated,
    shape_after,
    size_pairs,
    source_sizes,
)
from tests.support.libraries import OPENCV, OPENCV_FILTERS, opencv_resize
from tests.support.noise import noise
from tests.support.recipes import detector_size, letterbox, mmcv_size


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 9])
@pytest.mark.parametrize("filter", OPENCV_FILTERS)
@enforces("resize-opencv")
def test_bytes(filter, channels):
    for source, size in size_pairs():
        pixels = noise(*source, channels)
        expected = opencv_resize(pixels, size, filter, with_ipp=filter != "bicubic")
        assert_matches_library(sp.Resize(size, filter=filter, like=OPENCV), pixels, expected)


@pytest.mark.parametrize("channels", [1, 3, 4])
@enforces("resize-opencv-ipp")
def test_default_bicubic(channels):
    for source, size in size_pairs():
        pixels = noise(*source, channels)
        expected = opencv_resize(pixels, size, "bicubic", with_ipp=True)
        assert_matches_library(
            sp.Resize(size, filter="bicubic", like=OPENCV), pixels, expected, "resize-opencv-ipp"
        )


def test_alpha_is_a_plain_channel():
    pixels = noise(20, 30, 4)
    op = sp.Resize((9, 41), filter="bilinear", like=OPENCV)
    assert_matches_library(op, sp.Image(pixels, "bgra"), cv2.resize(pixels, (41, 9)))


def assert_wide_type_matches(pixels, size, filter):
    dtype = pixels.dtype.name
    refused = dtype in ("int32", "float16") and not filter.startswith("nearest")
    resized = opencv_resize(pixels.astype(np.float32) if refused else pixels, size, filter)
    assert_matches_library(
        sp.Resize(size, filter=filter, like=OPENCV), pixels, saturated(resized, dtype)
    )


@pytest.mark.parametrize("channels", [1, 3, 5])
@enforces("resize-nearest", "resize-16-bit", "resize-int32", "resize-float16", "resize-float32")
def test_wide_types(channels):
    for dtype in WIDE_TYPES:
        for filter in OPENCV_FILTERS:
            for source, size in size_pairs(5):
                assert_wide_type_matches(noise(*source, channels, dtype=dtype), size, filter)


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("side", [60, 62, 64, 509, 511])
def test_long_sums_of_one_value_stay_within_the_bound(side, dtype):
    for value in noise(4, dtype=dtype):
        assert_wide_type_matches(np.full((side, side, 1), value), (2, 2), "area")


@pytest.mark.parametrize("stride", [None, 32])
@pytest.mark.parametrize("frame", [(64, 64), (96, 160), (75, 41)])
@enforces("letterbox")
def test_letterbox(frame, stride):
    for source in [(128, 128), (1, 400), (400, 1), frame, *source_sizes(40, 200)]:
        pixels = noise(*source, 3)
        assert_matches_library(
            sp.Letterbox(frame, stride=stride), pixels, letterbox(pixels, frame, stride)
        )


def resize(**settings):
    return sp.Resize(**settings, filter="bilinear", like=OPENCV)


@pytest.mark.parametrize(("longer", "shorter"), [(1333, 800), (640, 640), (2048, 512)])
def test_mmcv_sizes(longer, shorter):
    op = resize(shorter=shorter, longer=longer, rounding="mmcv")
    for source in source_sizes(400, 3000):
        expected = tuple(max(side, 1) for side in mmcv_size(source, longer, shorter))
        assert shape_after(op, source) == expected, source


def test_ultralytics_sizes():
    op = resize(longer=640, rounding="ultralytics")
    for source in [(5, 256), (7, 256), *source_sizes(400, 3000)]:
        ratio = 640 / max(source)
        assert shape_after(op, source) == tuple(max(round(n * ratio), 1) for n in source), source


@pytest.mark.parametrize("rounding", ["paddleocr", "rapidocr"])
@pytest.mark.parametrize(
    ("limit_type", "limit", "side", "only"),
    [("max", 960, "longer", "shrink"), ("min", 736, "shorter", "enlarge")],
)
def test_text_detector_sizes(rounding, limit_type, limit, side, only):
    op = resize(**{side: limit}, only=only, multiple_of=32, rounding=rounding)
    for source in [(16, 400), (48, 80), (960, 736), *source_sizes(400, 2000)]:
        expected = detector_size(source, limit_type, limit, 32 if rounding == "paddleocr" else 0)
        if expected[0] * expected[1] > 1 << 29 or max(expected) > 1 << 20:
            refusal = "past the limit"
        elif 0 in expected:
            refusal = "no pixels"
        else:
            assert shape_after(op, source) == expected, source
            continue
        with pytest.raises(sp.PipelineError, match=refusal):
            shape_after(op, source)


def test_rapidocr_lite_sizes():
    op = resize(multiple_of=32, rounding="rapidocr-lite")
    for source in source_sizes(200, 500):
        assert shape_after(op, source) == tuple(max(n - n % 32, 32) for n in source), source

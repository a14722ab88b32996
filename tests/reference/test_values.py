import itertools

import cv2
import numpy as np
import pytest

import samepix as sp
from tests.support import recipes
from tests.support.contracts import (
    EVERY_BYTE,
    IMAGENET,
    WIDE_TYPES,
    assert_matches_library,
    enforces,
    means_and_stds,
    run,
)
from tests.support.libraries import OPENCV, release
from tests.support.noise import noise

IMAGES = [EVERY_BYTE, *[noise(9, 11, 3, dtype=dtype) for dtype in WIDE_TYPES]]


def blob_from_image(pixels, mean, std):
    settings = cv2.dnn.Image2BlobParams()
    settings.mean = tuple(np.multiply(mean, 255))
    settings.scalefactor = tuple(1 / np.multiply(std, 255))
    taken = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
    return cv2.dnn.blobFromImageWithParams(taken, settings)[0].transpose(1, 2, 0)


@enforces("normalize-opencv")
def test_blob_from_image():
    for pixels in IMAGES:
        for mean, std in means_and_stds():
            assert_matches_library(
                sp.Normalize(mean, std, divisor=255, like=OPENCV),
                pixels,
                blob_from_image(pixels, mean, std),
            )


@enforces("normalize-opencv-4.10-wide")
def test_opencv_4_10_on_wide_types_is_near_any_release():
    for pixels in IMAGES[1:]:
        for mean, std in means_and_stds():
            op = sp.Normalize(mean, std, divisor=255, like="opencv-4.10")
            assert_matches_library(op, pixels, blob_from_image(pixels, mean, std))


def test_opencv_4_10_multiplies_in_float64():
    """The formula alone, for machines that have a later OpenCV."""
    for mean, std in means_and_stds():
        centered = EVERY_BYTE - np.float32(np.multiply(mean, 255))
        expected = (centered * (1 / np.multiply(std, 255))).astype(np.float32)
        assert_matches_library(
            sp.Normalize(mean, std, divisor=255, like="opencv-4.10"), EVERY_BYTE, expected
        )


@enforces("normalize-mmcv-opencv-4")
def test_mmcv_on_one_channel():
    for pixels in IMAGES:
        gray = np.ascontiguousarray(pixels[..., :1])
        for mean, std in means_and_stds():
            in_bytes = np.multiply(mean[:1], 255), np.multiply(std[:1], 255)
            expected = recipes.mmcv_normalize(gray, *in_bytes)
            assert_matches_library(
                sp.Normalize(*in_bytes, divisor=1, like="mmcv-opencv-4"), gray, expected
            )


def test_mmcv():
    like = "mmcv" if release(cv2) >= (5, 1) else "mmcv-opencv-4"
    for pixels in IMAGES:
        for mean, std in means_and_stds():
            in_bytes = np.multiply(mean, 255), np.multiply(std, 255)
            expected = recipes.mmcv_normalize(pixels, *in_bytes)
            assert_matches_library(
                sp.Normalize(mean, std, divisor=255, like=like), pixels, expected
            )
            assert_matches_library(sp.Normalize(*in_bytes, divisor=1, like=like), pixels, expected)


@enforces("normalize-mmcv", "normalize-mmcv-opencv-4")
def test_mmcv_formula_on_either_opencv():
    products = {"mmcv": np.float32, "mmcv-opencv-4": np.float64}
    for (like, product), (mean, std) in itertools.product(products.items(), means_and_stds()):
        centered = EVERY_BYTE - np.float32(np.multiply(mean, 255))
        scale = product(1 / np.float32(np.multiply(std, 255)).astype(np.float64))
        assert_matches_library(
            sp.Normalize(mean, std, divisor=255, like=like),
            EVERY_BYTE,
            np.float32(centered * scale),
        )


@pytest.mark.parametrize("pixels", IMAGES, ids=lambda pixels: pixels.dtype.name)
@enforces("normalize-paddlex", "normalize-rapidocr", "normalize-torchvision")
def test_text_detectors(pixels):
    for mean, std in means_and_stds():
        rapid, paddle = (
            sp.Normalize(mean, std, divisor=255, like=name) for name in ("rapidocr", "torchvision")
        )
        assert_matches_library(rapid, pixels, recipes.rapidocr_normalize(pixels, mean, std))
        assert_matches_library(paddle, pixels, recipes.paddleocr_normalize(pixels, mean, std))
        paddlex = sp.Normalize(mean, std, divisor=255, like="paddlex")
        assert_matches_library(paddlex, pixels, recipes.paddlex_normalize(pixels, mean, std))


@pytest.mark.parametrize("pixels", IMAGES, ids=lambda pixels: pixels.dtype.name)
@enforces("normalize-numpy")
def test_plain_numpy(pixels):
    floats = pixels.astype(np.float32)
    scaled = {"numpy": floats / 255, "numpy-float64": floats.astype(np.float64) / 255}
    for like, (mean, std) in itertools.product(scaled, means_and_stds()):
        expected = ((scaled[like] - np.array(mean)) / np.array(std)).astype(np.float32)
        assert_matches_library(sp.Normalize(mean, std, divisor=255, like=like), pixels, expected)


PHOTO_SIZES = [(480, 640), (1280, 720), (333, 500), (1001, 37), (20, 50)]


@pytest.mark.parametrize("size", PHOTO_SIZES)
def test_yolo_preset(size):
    bgr = noise(*size, 3)
    planes = recipes.letterbox(bgr, (640, 640))[..., ::-1].transpose(2, 0, 1)
    expected = planes.astype(np.float32) / 255
    np.testing.assert_array_equal(run(sp.load("yolo").ops, bgr), expected, strict=True)


@pytest.mark.parametrize("size", PHOTO_SIZES)
def test_ppocr_det_preset(size):
    bgr = noise(*size, 3)
    resized = cv2.resize(bgr, recipes.detector_size(size, "max", 960, 32)[::-1])
    expected = recipes.paddleocr_normalize(resized, *IMAGENET).transpose(2, 0, 1)
    np.testing.assert_array_equal(run(sp.load("ppocr-det").ops, bgr), expected, strict=True)


def test_ppocr_det_pads_a_tiny_image_first():
    bgr = noise(9, 40, 3)
    padded = np.pad(bgr, ((0, 23), (0, 0), (0, 0)))
    np.testing.assert_array_equal(*[run(sp.load("ppocr-det").ops, x) for x in (bgr, padded)])

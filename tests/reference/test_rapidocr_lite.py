"""RapidOCRLite's detector input, with its rule written out one value at a time."""

import math

import numpy as np
import pytest

import samepix as sp
from samepix.models.onnx_runtime import runtime
from tests.support.contracts import (
    EVERY_BYTE,
    IMAGENET,
    assert_matches_library,
    enforces,
    means_and_stds,
    size_pairs,
)
from tests.support.noise import noise

F = np.float32
LITE = "rapidocr-lite"
SIZES = [(1, 1), (5, 70), (32, 64), (33, 64), (64, 95), (48, 48), (131, 203), (3, 3001)]


def blended(lines, count):
    """Resample the first axis to the given length."""
    n, result = len(lines), []
    for d in range(count):
        p = F(d + 0.5) * F(n) / F(count) - F(0.5)
        t = p - F(math.floor(p))
        j = min(max(math.floor(p), 0), n - 1)
        result.append(lines[j] * (F(1) - t) + lines[min(j + 1, n - 1)] * t)
    return np.array(result)


def sums(image, size):
    across = blended(image.astype(F).swapaxes(0, 1), size[1]).swapaxes(0, 1)
    return blended(across, size[0])


def resized(image, size):
    return np.floor(sums(image, size).astype(np.float64) + 0.5).astype(np.uint8)


def normalized(image, mean, std):
    mean, std = F(mean), F(std)
    return image.astype(F) * (F(1) / (F(255) * std)) + (-mean / std)


def detector_input(rgb):
    size = [max(32, side // 32 * 32) for side in rgb.shape[:2]]
    return normalized(resized(rgb[..., ::-1], size), *IMAGENET).transpose(2, 0, 1)


@enforces("resize-rapidocr-lite")
def test_resize():
    for source, target in size_pairs():
        image = noise(*source, 3)
        assert_matches_library(
            sp.Resize(target, filter="bilinear", like=LITE), image, resized(image, target)
        )


@enforces("normalize-rapidocr-lite")
def test_normalize():
    for mean, std in means_and_stds():
        assert_matches_library(
            sp.Normalize(mean, std, like=LITE), EVERY_BYTE, normalized(EVERY_BYTE, mean, std)
        )


def test_ties_go_up_and_the_border_blends_two_pixels(device):
    row = np.uint8([[0, 2]])
    result = sp.Pipeline(sp.Resize((1, 4), filter="bilinear", like=LITE))(row, device=device)
    assert result.numpy().ravel().tolist() == [2, 1, 2, 2]  # of 1.5, 0.5, 1.5 and 2


def test_the_preset(device):
    images = [noise(*size, 3) for size in SIZES]
    results = sp.load("ppocr-det-lite")(images, device=device)
    level = 1 / (255 * np.array(IMAGENET[1]))[:, None, None]
    for image, result in zip(images, results, strict=True):
        expected = detector_input(image)
        if device.partition(":")[0] in ("reference", "cpu", "cuda"):
            np.testing.assert_array_equal(result.numpy(), expected, strict=True)
        else:
            assert np.rint(np.abs(result.numpy() - expected) / level).max() <= 1


def test_the_exported_preset(tmp_path):
    pytest.importorskip("onnx")
    sp.export_onnx(sp.load("ppocr-det-lite"), tmp_path / "lite.onnx")
    session = runtime().InferenceSession(tmp_path / "lite.onnx")
    for image in (noise(*size, 3) for size in SIZES):
        (result,) = session.run(None, {session.get_inputs()[0].name: image[None]})
        np.testing.assert_array_equal(result[0], detector_input(image), strict=True)


def test_other_types_are_refused():
    pipe = sp.Pipeline(sp.Resize(8, filter="bilinear", like=LITE))
    with pytest.raises(sp.PipelineError, match="rapidocr-lite resizes only uint8"):
        pipe(noise(4, 4, 3, dtype="uint16"))

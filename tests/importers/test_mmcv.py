"""mmdeploy's pipeline.json against the mmcv transforms that it was exported from."""

import cv2
import numpy as np
import pytest

import samepix as sp
from samepix.ops.contracts import FLOAT_SUMS
from tests.support.libraries import OPENCV, PILLOW, ipp
from tests.support.mmdeploy_files import LOAD, NORMALIZE, model_folder, step
from tests.support.pictures import assert_gives, pictures

pytestmark = pytest.mark.peers

mmcv = pytest.importorskip("mmcv")

FIT = step("Resize", size=[133, 80], keep_ratio=True)
SQUARE = step("Resize", size=[64, 64], keep_ratio=True)
GRAY_FILL = {"img": (114.0, 114.0, 114.0)}
CASES = {
    "ssd": [step("Resize", size=[48, 32], keep_ratio=False), NORMALIZE],
    "r-cnn": [FIT, NORMALIZE, step("Pad", size_divisor=32)],
    "caffe": [FIT, NORMALIZE | {"to_rgb": False, "std": [1, 1, 1]}],
    "yolox": [SQUARE, step("Pad", pad_to_square=True, pad_val=GRAY_FILL, size_divisor=1)],
    "square-multiple": [SQUARE, step("Pad", pad_to_square=True, size_divisor=24)],
    "stretched-square": [step("Resize", size=[20, 31]), step("Pad", pad_to_square=True)],
    "rtmdet": [SQUARE, step("Pad", size=[70, 66], pad_val={"img": (1, 2, 3)}), NORMALIZE],
    "pad-number": [step("Pad", size=[70, 66], pad_val=9)],
    "crop": [step("CenterCrop", crop_size=[41, 30])],
    "crop-padded": [
        step("CenterCrop", crop_size=40, auto_pad=True, pad_cfg=step("Pad", pad_val=7))
    ],
    **{name: [FIT | {"interpolation": name}] for name in ("nearest", "bicubic", "area")},
    "pillow": [FIT | {"interpolation": "lanczos", "backend": "pillow"}],
}


def mmcv_result(transforms, path):
    results = {"img_path": str(path)}
    for settings in transforms:
        settings = {k: tuple(v) if isinstance(v, list) else v for k, v in settings.items()}
        if settings["type"] == "Resize":
            settings["scale"] = settings.pop("size")
        with ipp(False):
            results = mmcv.TRANSFORMS.build(settings)(results)
    return np.atleast_3d(results["img"]).transpose(2, 0, 1)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    paths = {folder / f"{index}.png": bgr for index, bgr in enumerate(pictures())}
    assert all(cv2.imwrite(str(path), bgr) for path, bgr in paths.items())
    return paths


def load(folder, transforms, like=OPENCV):
    return sp.load(
        model_folder(folder, *transforms, step("ImageToTensor", keys=["img"])), like=like
    )


@pytest.mark.parametrize("case", CASES)
def test_same_bytes(tmp_path, files, case):
    transforms = [LOAD, *CASES[case]]
    pipe = load(tmp_path, transforms, PILLOW if case == "pillow" else OPENCV)
    for path, bgr in files.items():
        expected = mmcv_result(transforms, path)
        assert_gives(pipe, bgr, expected)
        assert_gives(pipe, path, expected)


def test_the_backend_chooses_the_library(tmp_path):
    transforms = [LOAD, *CASES["pillow"]]
    assert load(tmp_path, transforms, None) == load(tmp_path, transforms, "pillow")


def test_floats_are_resized_within_the_bound(tmp_path, files):
    transforms = [LOAD | {"to_float32": True}, FIT]
    for path, bgr in files.items():
        expected = mmcv_result(transforms, path)
        actual = load(tmp_path, transforms)(bgr, device="reference").numpy()[0]
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=FLOAT_SUMS.tolerance(expected), strict=True
        )


@pytest.mark.parametrize("to_rgb", [False, True])
def test_to_rgb_swaps_whatever_was_loaded(tmp_path, files, to_rgb):
    pipe = load(tmp_path, [LOAD | {"channel_order": "rgb"}, NORMALIZE | {"to_rgb": to_rgb}])
    mean, std = np.float32([NORMALIZE["mean"], NORMALIZE["std"]])
    # imnormalize leaves a single pixel as it is, since OpenCV takes that array for a scalar.
    for path in [path for path, bgr in files.items() if bgr.size > 3]:
        expected = mmcv.imnormalize(mmcv.imread(path, channel_order="rgb"), mean, std, to_rgb)
        assert_gives(pipe, path, expected.transpose(2, 0, 1))


def test_gray(tmp_path, files):
    transforms = [LOAD | {"color_type": "grayscale"}, FIT, step("Normalize", mean=[127], std=[127])]
    for bgr in files.values():
        cv2.imwrite(str(tmp_path / "gray.png"), mmcv.bgr2gray(bgr))
        expected = mmcv_result(transforms, tmp_path / "gray.png")
        assert_gives(load(tmp_path, transforms), bgr, expected)

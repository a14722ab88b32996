"""mmdeploy's pipeline.json without mmcv. test_mmcv.py compares with mmcv's own transforms."""

import cv2
import numpy as np
import pytest

import samepix as sp
from tests.support.libraries import OPENCV
from tests.support.mmdeploy_files import LOAD, NORMALIZE, model_folder, pipeline_json, step
from tests.support.noise import noise
from tests.support.pictures import ENCODINGS, assert_gives, photos, pictures
from tests.support.recipes import mmcv_normalize

WIDE = step("Resize", size=[48, 32])


@pytest.fixture
def load(tmp_path):
    return lambda *transforms, **options: sp.load(model_folder(tmp_path, *transforms), **options)


def letter_resize(bgr, allow_scale_up=True, use_mini_pad=False, stretch_only=False):
    """Apply mmyolo 0.6's ``LetterResize``, to a height of 96 and a width of 160."""
    ratio = min(96 / bgr.shape[0], 160 / bgr.shape[1], np.inf if allow_scale_up else 1)
    stretches = stretch_only and not use_mini_pad
    size = (96, 160) if stretches else [round(side * ratio) for side in bgr.shape[:2]]
    spare = np.subtract((96, 160), size) % (32 if use_mini_pad else 160)
    edges = [(total // 2, total - total // 2) for total in spare]
    return np.pad(cv2.resize(bgr, size[::-1]), [*edges, (0, 0)], constant_values=114)


@pytest.mark.parametrize("allow_scale_up", [False, True])
@pytest.mark.parametrize("use_mini_pad", [False, True])
@pytest.mark.parametrize("stretch_only", [False, True])
def test_letter_resize(load, allow_scale_up, use_mini_pad, stretch_only):
    flags = {
        "allow_scale_up": allow_scale_up,
        "use_mini_pad": use_mini_pad,
        "stretch_only": stretch_only,
    }
    pipe = load(LOAD, step("LetterResize", scale=[160, 96], pad_val={"img": 114}, **flags))
    for bgr in pictures():
        assert_gives(pipe, bgr, letter_resize(bgr, **flags))


def test_a_detector_fused(load):
    padding = step("Pad", size_divisor=20)
    pipe = load(LOAD, WIDE, NORMALIZE, padding, step("DefaultFormatBundle"), like=OPENCV)
    rgb = photos()[0]
    values = mmcv_normalize(cv2.resize(rgb, (48, 32)), NORMALIZE["mean"], NORMALIZE["std"])
    expected = np.pad(values.transpose(2, 0, 1), [(0, 0), (0, 8), (0, 12)])
    assert_gives(pipe, rgb[..., ::-1], expected, "cpu")
    assert_gives(pipe, sp.Image(rgb, "rgb"), expected)


def test_a_short_edge_truncates_the_long_one(load):
    pipe = load(LOAD, step("Resize", size=[40, -1], keep_ratio=True))
    for bgr in pictures():
        size = [int(40 * side / min(bgr.shape[:2])) for side in bgr.shape[:2]]
        assert_gives(pipe, bgr, cv2.resize(bgr, size[::-1]))


def test_bytes_stay_bytes_without_to_float(load):
    bgr = noise(5, 7, 3)
    normalize = step("Normalize", mean=[0, 0, 0], std=[1, 1, 1], to_float=False)
    assert_gives(load(LOAD, normalize), bgr, bgr[..., ::-1])
    assert_gives(load(LOAD, normalize | {"to_rgb": False}), bgr, bgr)


@pytest.mark.parametrize(("img_to_float", "dtype"), [(True, np.float32), (False, np.uint8)])
def test_format_bundle(load, img_to_float, dtype):
    bgr = noise(5, 7, 3)
    pipe = load(LOAD, step("DefaultFormatBundle", img_to_float=img_to_float))
    assert_gives(pipe, bgr, bgr.transpose(2, 0, 1).astype(dtype))


def test_yuv_reaches_gray_through_colour(load):
    frame = noise(12, 10)
    gray = cv2.cvtColor(cv2.cvtColor(frame, cv2.COLOR_YUV2BGR_NV12), cv2.COLOR_BGR2GRAY)
    pipe = load(LOAD | {"color_type": "grayscale"})
    assert_gives(pipe, sp.Image(frame, "nv12"), gray[..., None])


def test_orientation(load):
    ignoring = load(LOAD | {"color_type": "color_ignore_orientation"})
    assert ignoring == sp.Pipeline(*load(LOAD).ops, orient=False) != load(LOAD)


@pytest.mark.parametrize(("version", "size"), [("0.14.0", (48, 32)), ("1.3.1", (32, 48))])
def test_the_version_decides_which_side_is_first(load, tmp_path, version, size):
    assert "is [width, height]" in load(LOAD, WIDE).explain()
    (tmp_path / "deploy.json").write_text(f'{{"version": "{version}"}}')
    pipe = load(LOAD, WIDE)
    assert pipe.ops[2].size == size
    assert "is [width, height]" not in pipe.explain()


def test_like_names_the_opencv_that_normalised(load):
    assert load(LOAD, NORMALIZE, like="opencv-4").ops[-1].like == "mmcv-opencv-4"
    with pytest.raises(sp.PipelineError, match="like must be"):
        load(LOAD, NORMALIZE, like="cv2")


def test_explain_lists_the_defaults(load):
    text = load(LOAD, WIDE, NORMALIZE).explain()
    for assumed in ("channel_order = 'bgr'", "interpolation = 'bilinear'", "to_rgb = True"):
        assert assumed in text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_encodings(load, tmp_path, encoding):
    (tmp_path / "other.json").write_bytes(ENCODINGS[encoding](pipeline_json(LOAD, NORMALIZE)))
    assert sp.load(tmp_path / "other.json") == load(LOAD, NORMALIZE)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (step("TopDownAffine"), "'TopDownAffine' is not understood.*custom="),
        (step("mmdet.RandomFlip", prob=0.5), "'mmdet.RandomFlip' is random"),
        (WIDE | {"scale_factor": 2.0}, "'Resize.scale_factor' is not understood"),
        (step("Resize", size=[1, 2, 3]), r"Resize.size must be \[width, height\]"),
        (step("Resize"), "'Resize.size' is missing"),
        (step("Pad", logical_or_val=31), "'Pad.logical_or_val' is not understood"),
        (step("Pad", size=9, padding_mode="edge"), "padding_mode='edge'.*custom="),
        (step("Pad", size=9, size_divisor=4), "both size and size_divisor"),
        (step("Pad", pad_to_square=True), "pad_to_square needs"),
        (step("LetterResize", scale=9, interpolation="area"), "interpolation='area'"),
        (NORMALIZE | {"to_float": False}, "needs mean 0 and std 1"),
        (NORMALIZE | {"to_rgb": "yes"}, "to_rgb must be true or false"),
        (LOAD | {"color_type": "unchanged"}, "color_type is 'unchanged'"),
        ({"size": 9}, r"'transforms\[1\].type' is missing"),
    ],
)
def test_refusals(load, transform, message):
    with pytest.raises(sp.PipelineError, match=rf"pipeline\.json: .*{message}"):
        load(LOAD, transform)


def test_custom_handles_unknown_and_known_steps(load):
    custom = {
        "Flip": lambda settings: [sp.Flip(settings["direction"])],
        "Pad": lambda settings: [sp.Pad(multiple_of=settings["logical_or_val"] + 1)],
    }
    steps = step("Flip", direction="vertical"), step("Pad", logical_or_val=31)
    assert load(LOAD, *steps, custom=custom).ops[2:] == (
        sp.Flip("vertical"),
        sp.Pad(multiple_of=32),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"pipeline": {\n"tasks": [,]}}', "line 2.*not valid JSON"),
        ('{"pipeline": {"tasks": []}}', "one task whose module is 'Transform', not 0"),
    ],
)
def test_broken_files(tmp_path, text, message):
    (tmp_path / "pipeline.json").write_text(text)
    with pytest.raises(sp.PipelineError, match=rf"pipeline\.json.*{message}"):
        sp.load(tmp_path)

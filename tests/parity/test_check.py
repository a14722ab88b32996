"""Checks of pipelines, and what they say of a difference."""

import io
import json
import random
import sys
from dataclasses import replace

import cv2
import mistakes
import numpy as np
import PIL.Image
import PIL.ImageSequence
import pytest
import tifffile
from recipes import Recipe

import samepix as sp
from samepix.devices import get_device
from samepix.testing import assert_close, noise
from tests.support.marks import slow_if

SMALL = Recipe(side=64, shorter=72)
PIPE = mistakes.pipeline_of(SMALL)
LIBRARIES = ("pillow", "opencv")


def kinds(report):
    return {cause.kind for cause in report.diagnosis.causes} if report.diagnosis else None


def test_a_device_agrees_with_the_reference_and_with_the_library(fused_device, photo_file):
    for against in None, SMALL, [SMALL(photo_file)], SMALL(photo_file)[None], PIPE:
        report = sp.check(PIPE, [photo_file], devices=[fused_device], against=against)
        (stage,) = report.stages
        assert report, against
        assert (stage.device, stage.compared, stage.differing) == (fused_device, 3 * 64 * 64, 0)


PAIRS = [
    ("channel-order", "filter"),
    ("layout", "mean-std"),
    ("crop-offset", "scale"),
    ("pad-value", "precision"),
    ("exif", "channel-order"),
]


# Diagnosing these takes a search through the geometries.
SLOW_KINDS = {"crop-offset", "fit"}


@pytest.mark.parametrize(
    "planted",
    [
        slow_if(SLOW_KINDS & set(planted), planted, id="+".join(planted))
        for planted in [*[(kind,) for kind in mistakes.KINDS], *PAIRS]
    ],
)
def test_a_planted_mistake_is_named_and_no_other(planted, tmp_path):
    pipe, images, expected = mistakes.planted(planted, random.Random(1), tmp_path, LIBRARIES)
    report = sp.check(pipe, images, devices=["cpu"], against=expected)
    assert not report
    assert kinds(report) == set(planted), report


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"library": "opencv", "filter": "bilinear"}, 'filter="bilinear", like="opencv'),
        ({"constants": ((0.41, 0.5, 0.37), (0.2, 0.3, 0.25))}, "mean=(0.41, 0.5, 0.37)"),
        ({"shift": 1}, "by 0 row(s), 1 column(s)"),
        ({"fit": "stretch"}, "stretches to 64x64"),
    ],
)
def test_the_fix_that_is_given_works(changes, words, photo_file):
    theirs = replace(SMALL, **changes)
    report = sp.check(PIPE, photo_file, devices=["cpu"], against=theirs)
    assert words in str(report)
    assert_close(report.diagnosis.pipeline(photo_file)[0], theirs(photo_file))


@pytest.mark.slow
@pytest.mark.parametrize(
    "spoil",
    [
        lambda values: values + noise(values.shape, dtype="float32") / 10,
        lambda values: np.sign(values) * np.sqrt(np.abs(values)),
        lambda values: np.roll(values, 9, axis=2),
    ],
)
def test_what_no_change_fixes_is_unexplained(spoil, photo_file):
    report = sp.check(PIPE, photo_file, devices=["cpu"], against=spoil(SMALL(photo_file)))
    assert (bool(report), report.diagnosis) == (False, None)
    assert "unexplained" in str(report)


@pytest.mark.slow
def test_a_fix_must_hold_for_every_image(photo_file):
    expected = [replace(SMALL, order="bgr")(photo_file), replace(SMALL, divisor=1)(photo_file)]
    assert sp.check(PIPE, [photo_file] * 2, devices=["cpu"], against=expected).diagnosis is None


def test_a_broken_kernel_is_traced_to_its_step(photo, monkeypatch):
    device = get_device("reference")
    run = type(device).run

    def run_with_a_wrong_crop(self, work, stream):
        run(self, work, stream)
        for index in range(work.bounds[0], work.bounds[-1]):
            target = work.rows.target(index, work.target_base, self.place, None)
            pixels = target.as_array()[0]
            pixels = pixels.transpose([work.rows.result(index).axes.index(x) for x in "HWC"])
            if len(pixels) == 64:
                pixels[5, 7, 1] += 1

    monkeypatch.setattr(type(device), "run", run_with_a_wrong_crop)
    report = sp.check(PIPE, sp.Image(photo, "rgb"), devices=["cpu"])
    (stage,) = report.stages
    assert (stage.differing, stage.worst.index) == (1, (0, 1, 5, 7))
    assert stage.culprit.startswith("step 3, CenterCrop")
    assert "breaks its own contract" in str(report)


def test_against_another_pipeline_names_the_first_step_that_differs(photo_file):
    other = mistakes.pipeline_of(replace(SMALL, filter="bilinear"))
    report = sp.check(PIPE, photo_file, devices=["cpu"], against=other)
    assert report.stages[0].culprit.startswith("step 2, Resize")


@pytest.mark.slow
def test_tolerances_replace_the_contract(photo_file):
    expected = SMALL(photo_file).copy()
    expected[0, 0, :8] += 0.5

    def agrees(**tolerance):
        return bool(sp.check(PIPE, photo_file, devices=["cpu"], against=expected, **tolerance))

    assert [agrees(), agrees(atol=0.4), agrees(atol=0.6)] == [False, False, True]
    assert [agrees(outliers=0.0005), agrees(outliers=0.001)] == [False, True]
    expected[1, 1, 1] = np.nan
    assert not agrees(atol=1e9, outliers=0.9)


def test_an_iterator_is_checked_to_its_end():
    images = (noise((4, 5, 3), seed=index) for index in range(70))

    def wrong_at_the_end(image):
        return image ^ np.array_equal(image, noise((4, 5, 3), seed=69))

    report = sp.check(sp.Pipeline(), images, devices=["cpu"], against=wrong_at_the_end)
    assert (report.images, report.stages[0].first.index[0]) == (70, 69)


@pytest.mark.slow
def test_a_function_that_works_in_place_cannot_hide_its_mistake(photo, tmp_path):
    def shrinking_first(image):
        image.thumbnail((80, 80))
        return PIPE(image).numpy()[0]

    PIL.Image.fromarray(photo).save(tmp_path / "cat.jpg")
    with PIL.Image.open(tmp_path / "cat.jpg") as undecoded:
        for image in PIL.Image.fromarray(photo), undecoded:
            assert not sp.check(PIPE, image, devices=["cpu"], against=shrinking_first, atol=0)
            assert image.size == photo.shape[1::-1]


@pytest.mark.parametrize("described", [lambda array: array, sp.Image])
def test_an_iterator_may_reuse_its_buffer(described):
    def frames():
        buffer = noise((4, 5, 3))
        yield described(buffer)
        buffer[...] = 0
        yield described(buffer)

    flipped = sp.Pipeline(sp.Flip("vertical"))
    assert not sp.check(sp.Pipeline(), frames(), devices=["cpu"], against=flipped)


def test_an_iterator_may_refill_a_pillow_image_or_a_result():
    frames = [noise((4, 5, 3), seed=seed) for seed in range(3)]

    def pasted():
        canvas = PIL.Image.new("RGB", (5, 4))
        for frame in frames:
            canvas.paste(PIL.Image.fromarray(frame))
            yield canvas

    def written():
        out = np.empty((1, 4, 5, 3), np.uint8)
        for frame in frames:
            yield sp.Pipeline()(frame, out=out)

    for images in pasted(), written():
        assert sp.check(sp.Pipeline(), images, devices=["cpu"], against=frames)


def test_open_files_are_read_once_and_passed_as_files(photo_file):
    def closed_after_use():
        for _ in range(2):
            with open(photo_file, "rb") as file:
                yield file

    def swapped(file):
        return replace(SMALL, order="bgr")(io.BytesIO(file.read()))

    assert sp.check(PIPE, closed_after_use(), devices=["cpu"], against=SMALL)
    with open(photo_file, "rb") as file:
        report = sp.check(PIPE, file, devices=["cpu"], against=swapped)
    assert (kinds(report), report.stages[0].source) == ({"channel-order"}, photo_file)


@pytest.mark.parametrize("broken", [b"no image", np.zeros((2, 3, 8, 8), np.uint8)])
def test_an_error_has_the_index_of_its_image_in_the_whole_check(broken):
    with pytest.raises(sp.InputError) as caught:
        sp.check(sp.Pipeline(), iter([*[noise((4, 5, 3))] * 40, broken]), devices=["cpu"])
    assert caught.value.image == 40
    assert str(caught.value).startswith("image 40: ")


def test_a_device_that_fails_during_a_diagnosis_is_not_a_refusal(photo_file, monkeypatch):
    call = sp.Pipeline.__call__

    def fail_on_any_change(self, *arguments, **keywords):
        if self.ops != PIPE.ops:
            raise sp.DeviceError("out of memory")
        return call(self, *arguments, **keywords)

    monkeypatch.setattr(sp.Pipeline, "__call__", fail_on_any_change)
    with pytest.raises(sp.DeviceError, match="out of memory"):
        sp.check(PIPE, photo_file, devices=["cpu"], against=replace(SMALL, order="bgr"))


def test_outliers_are_a_share_of_each_image():
    images = [noise((4, 5, 3), seed=index) for index in range(40)]
    expected = [images[0] ^ 1, *images[1:]]
    assert not sp.check(sp.Pipeline(), images, devices=["cpu"], against=expected, outliers=0.1)


def test_exif_that_only_the_other_side_applies(tmp_path):
    path = mistakes.photo_file(random.Random(0), tmp_path, rotated=True)
    with PIL.Image.open(path) as image:
        assert kinds(sp.check(PIPE, image, devices=["cpu"], against=[SMALL(path)])) == {"exif"}


@pytest.mark.slow
def test_resizing_after_the_conversion_to_floats(photo):
    pipe = sp.Pipeline(sp.Resize(64, filter="bilinear", like="opencv"), sp.Normalize())
    expected = cv2.resize(photo.astype(np.float32) / 255, (64, 64))
    report = sp.check(pipe, photo, devices=["cpu"], against=[expected])
    assert kinds(report) == {"filter"}
    assert sp.check(report.diagnosis.pipeline, photo, devices=["cpu"], against=[expected])


def test_an_image_without_regions_among_others(photo):
    def crops(image, boxes):
        return [image[y0:y1, x0:x1] for x0, y0, x1, y1 in boxes]

    regions = [np.zeros((0, 4), int), np.array([[0, 0, 8, 8]])]
    assert sp.check(sp.Pipeline(), [photo] * 2, devices=["cpu"], against=crops, regions=regions)


def test_regions_and_patches(fused_device, photo):
    cut = sp.Pipeline(sp.Resize(8, filter="bilinear", like="opencv"), sp.Patchify(4))
    boxes = np.array([[0, 0, 30, 20], [9, 9, 50, 70]])
    report = sp.check(cut, photo, devices=[fused_device], regions=boxes)
    assert (bool(report), report.stages[0].compared) == (True, 2 * 8 * 8 * 3)
    assert not sp.check(cut, photo, devices=[fused_device], regions=np.zeros((0, 4), int))


@pytest.mark.parametrize(
    ("images", "settings", "words"),
    [
        ([], {}, "nothing would be compared"),
        (iter([]), {}, "nothing would be compared"),
        (noise((4, 4)), {"devices": []}, "nothing would be compared"),
        (noise((4, 4)), {"devices": ["reference"]}, "compared with itself"),
        (noise((4, 4)), {"against": "train.py"}, "not a str"),
        (noise((4, 4)), {"against": lambda image: 1 / 0}, "image 0: your function failed"),
        (noise((4, 4)), {"against": lambda image: sys.exit(0)}, "failed with SystemExit"),
        (noise((4, 4)), {"against": lambda image: {"pixel_values": image}}, "pick one"),
    ],
)
def test_wrong_calls_are_named(images, settings, words):
    with pytest.raises(sp.InputError, match=words):
        sp.check(sp.Pipeline(), images, **{"devices": ["cpu"]} | settings)


def test_the_json_has_the_evidence(photo_file, tmp_path):
    report = sp.check(PIPE, photo_file, devices=["cpu"], against=replace(SMALL, order="bgr"))
    report.save(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text())
    (stage,) = saved["stages"]
    assert (saved["agrees"], saved["diagnosis"]["causes"][0]["kind"]) == (False, "channel-order")
    assert (stage["actual"]["shape"], stage["source"]) == ([1, 3, 64, 64], photo_file)
    assert stage["worst"]["axes"] == ["image", "channel", "y", "x"]
    with pytest.raises(sp.InputError, match="neither"):
        report.save(tmp_path / "report.txt")


def test_the_pages_of_a_tiff_are_checked_as_the_pipeline_reads_them(tmp_path):
    pages = np.arange(3 * 6 * 8, dtype=np.uint16).reshape(3, 6, 8) * 400 + 5000
    tifffile.imwrite(tmp_path / "pages.tif", pages, photometric="miniswhite")
    pipe, expected = sp.Pipeline(sp.Convert("gray")), np.uint8(~pages >> 8)[..., None]
    with PIL.Image.open(tmp_path / "pages.tif") as tiff:
        assert sp.check(pipe, PIL.ImageSequence.Iterator(tiff), against=expected, devices=["cpu"])

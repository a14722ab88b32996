"""Mistakes of scale, bit depth and axes in the code that a pipeline is checked against."""

import json

import cv2
import numpy as np
import PIL.Image
import pytest
from recipes import IMAGENET

import samepix as sp
from samepix.testing import assert_close

F = np.float32
MEAN, STD = map(F, IMAGENET)
SIZES = pytest.mark.parametrize("size", [(48, 48), (40, 56)], ids=["square", "oblong"])


def pipeline(size=(40, 56), *values, to="rgb", **keywords):
    resize = sp.Resize(size, filter="bilinear", like="opencv")
    values = values or (sp.Normalize(*IMAGENET),)
    return sp.Pipeline(sp.Convert(to, source="rgb"), resize, *values, sp.Layout("CHW"), **keywords)


def resized(pixels, size=(40, 56)):
    return cv2.resize(np.ascontiguousarray(pixels), size[::-1])


def normalised(pixels):
    return (F(pixels) / 255 - MEAN) / STD


def chw(pixels):
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def only_cause(pipe, image, against, **tolerance):
    report = sp.check(pipe, image, devices=["cpu"], against=against, **tolerance)
    assert report.diagnosis, report
    assert len(report.diagnosis.causes) == 1, report
    return report.diagnosis.causes[0], report.diagnosis.pipeline


IN_LEVELS = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
SCALES = {
    "none": (lambda x: (F(x) - MEAN) / STD, "units of 0..1 to values in 0..255"),
    "twice": (lambda x: (F(x) / 255 / 255 - MEAN) / STD, "the other side divides by 255 twice"),
    "256": (lambda x: (F(x) / 256 - MEAN) / STD, "the other side divides by 256"),
    "65535": (lambda x: (F(x) / 65535 - MEAN) / STD, "the other side divides by 65535"),
    "127.5": (lambda x: (F(x) / 127.5 - MEAN) / STD, "the other side divides by 127.5"),
    "float64": (lambda x: F((x / 256 - IMAGENET[0]) / IMAGENET[1]), "divides by 256"),
    "levels": (
        lambda x: (F(x) / 255 - F(IN_LEVELS[0])) / F(IN_LEVELS[1]),
        "units of 0..255, on values in 0..1",
    ),
}


@pytest.mark.parametrize("ours", [sp.Normalize(*IMAGENET), sp.Normalize(*IN_LEVELS, divisor=1)])
@pytest.mark.parametrize("name", SCALES)
def test_a_wrong_scale(name, ours, photo):
    values, words = SCALES[name]
    expected = chw(values(resized(photo)))
    cause, fixed = only_cause(pipeline((40, 56), ours), photo, [expected])
    assert (cause.kind, words in cause.text) == ("scale", True), cause
    assert_close(fixed(photo)[0], expected)


def test_floats_that_are_scaled_again(photo):
    pipe, floats = sp.Pipeline(sp.Normalize(*IMAGENET, divisor=1)), F(photo) / 255
    cause, fixed = only_cause(pipe, floats, normalised)
    assert (cause.kind, "already scaled to 0..1" in cause.text) == ("scale", True)
    assert fixed.ops == (sp.Normalize(*IMAGENET, divisor=255),)


def test_values_that_happen_to_fit_a_half_type_get_no_cast(photo):
    _, fixed = only_cause(sp.Pipeline(), photo, lambda x: F(x) / 256)
    assert fixed.ops == (sp.Normalize(divisor=256),)


def test_a_fix_has_the_conventional_constants(photo):
    cause, fixed = only_cause(pipeline(), photo, lambda x: chw(F(resized(x)) / 127.5 - 1))
    assert cause.fix.startswith("use Normalize(mean=0.5, std=0.5) in place")
    assert sp.Normalize(0.5, 0.5) in fixed.ops


def test_the_sentence_is_conventional_where_the_fix_cannot_be(photo):
    cause, _ = only_cause(pipeline(), photo, lambda x: chw((F(resized(x)) - 104) / 57))
    assert "mean=104, std=57, divisor=1" in cause.fix
    assert "mean 0.40784314 and std 0.22352941, of x / 255" in cause.text


@pytest.mark.parametrize("like", ["totensor", "numpy-float64"])
def test_float32_constants_are_printed_briefly(like, photo, tmp_path):
    pipe = pipeline((40, 56), sp.Normalize(MEAN, STD, like=like))
    for other in sp.Normalize(0.5, 0.5), sp.Normalize(MEAN, STD, divisor=256, like=like):
        report = sp.check(pipe, photo, devices=["cpu"], against=pipeline((40, 56), other))
        texts = [str(report)]
        for name in "report.html", "report.json":
            report.save(tmp_path / name)
            texts.append((tmp_path / name).read_text())
        assert all("0.485," in text and "0.4850000" not in text for text in texts)
    ops = json.loads(texts[-1])["diagnosis"]["ops"]
    rebuilt = sp.Pipeline(*[eval(op, {"np": np, **vars(sp)}) for op in ops])
    assert_close(rebuilt(photo), report.diagnosis.pipeline(photo))


def deep_file(photo, bits, folder):
    gray = cv2.cvtColor(F(photo), cv2.COLOR_RGB2GRAY)
    gray = (gray - gray.min()) / np.ptp(gray) * ((1 << bits) - 1)
    PIL.Image.fromarray(gray.astype(np.uint16)).save(folder / "deep.png")
    return str(folder / "deep.png"), gray.astype(np.uint16)


REDUCTIONS = [
    (12, lambda x: x >> 8, "keeps the top 8 of 16 bits"),
    (12, lambda x: PIL.Image.fromarray(x).convert("L"), "clips values over 255"),
    (16, lambda x: PIL.Image.fromarray(x).convert("L"), "clips values over 255"),
    (12, lambda x: x.astype(np.uint8), "keeps the low byte"),
    (16, lambda x: x >> 4, "keeps the top 8 of 12 bits"),
    (16, lambda x: x / 257, "divides by 257 and truncates"),
    (16, lambda x: np.rint(x / 257), "divides by 257 and rounds"),
    (12, lambda x: x / 4095 * 255, "255 / 4095 and truncates"),
]


@pytest.mark.slow
@pytest.mark.parametrize("resizes", [True, False])
@pytest.mark.parametrize(("bits", "reduce", "words"), REDUCTIONS)
def test_a_depth_that_is_reduced_differently(bits, reduce, words, resizes, photo, tmp_path):
    path, stored = deep_file(photo, bits, tmp_path)
    size = (40, 56) if resizes else stored.shape
    expected = chw(F(resized(np.asarray(reduce(stored)).astype(np.uint8), size)) / 255)
    pipe = pipeline(size, sp.Normalize(), to="gray", bits=bits)
    cause, _ = only_cause(pipe, path, [expected])
    assert (cause.kind, words in cause.text) == ("bit-depth", True), cause


def test_a_depth_that_only_one_side_reduces(photo, tmp_path):
    path, stored = deep_file(photo, 16, tmp_path)
    keeping = sp.Pipeline(sp.Normalize(0.5, 0.5, divisor=65535))
    cause, _ = only_cause(keeping, path, [(F(stored >> 8) / 255 - 0.5) / 0.5])
    assert "ours keeps every bit" in cause.text
    reducing = sp.Pipeline(sp.Convert("gray"), sp.Normalize())
    assert "keeps all 16 bits" in only_cause(reducing, path, [F(stored) / 65535])[0].text


def test_a_depth_that_is_reduced_after_the_resize(photo, tmp_path):
    path, stored = deep_file(photo, 12, tmp_path)
    pipe = pipeline((40, 56), sp.Normalize(), to="gray", bits=12)
    cause, _ = only_cause(pipe, path, [chw(F(resized(stored) >> 8) / 255)])
    assert cause.text.startswith("after its geometry, the other side keeps the top 8 of 16 bits")


def test_a_diagnosis_keeps_or_corrects_bits(photo, tmp_path):
    path, stored = deep_file(photo, 12, tmp_path)
    pipe = sp.Pipeline(sp.Convert("gray"), sp.Normalize(), bits=12)
    assert only_cause(pipe, path, [F(stored >> 8) / 255])[1].bits == 16
    report = sp.check(pipe, path, devices=["cpu"], against=[F(stored >> 4) / 256])
    assert report.diagnosis.pipeline.bits == 12
    for name, words in ("report.json", '"bits": 12'), ("report.html", "bits=12,"):
        report.save(tmp_path / name)
        assert words in (tmp_path / name).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("atol", [None, 0.2])
@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        (lambda x: normalised(resized(x & 0xE0)), "to 3 bits"),
        (
            lambda x: normalised(resized(x) // 16 * 16),
            "geometry, the other side quantises the pixels to 4 bits",
        ),
        (
            lambda x: (F(resized(x) >> 4) / 15 - MEAN) / STD,
            "geometry, the other side quantises the pixels to 4 bits",
        ),
        (lambda x: normalised(resized(np.uint8(np.rint(x / 255 * 3) * 85))), "to 2 bits"),
    ],
)
def test_bytes_that_are_quantised(theirs, words, atol, photo):
    cause, _ = only_cause(pipeline(), photo, lambda x: chw(theirs(x)), atol=atol)
    assert (cause.kind, words in cause.text) == ("bit-depth", True), cause


AXES = {
    "hwc": (lambda x, size: normalised(resized(x, size)), "axes are HWC"),
    "reshape": (lambda x, size: normalised(resized(x, size)).reshape(3, *size), "reshapes its"),
    "cwh": (lambda x, size: normalised(resized(x, size)).T, "height and width are swapped"),
    "wch": (lambda x, size: normalised(resized(x, size)).transpose(1, 2, 0), "axes are WCH"),
    "input": (lambda x, size: chw(normalised(resized(x.swapaxes(0, 1), size))), "transposes the"),
    "scrambled": (
        lambda x, size: chw(normalised(resized(chw(x).reshape(x.shape), size))),
        "reshapes CHW input to HWC",
    ),
}


@SIZES
@pytest.mark.parametrize("name", AXES)
def test_swapped_axes(name, size, photo):
    theirs, words = AXES[name]
    cause, _ = only_cause(pipeline(size), photo, lambda x: theirs(x, size))
    assert (cause.kind, words in cause.text) == ("layout", True), cause


def test_a_size_in_the_wrong_order(photo):
    cause, fixed = only_cause(pipeline(), photo, lambda x: chw(normalised(cv2.resize(x, (40, 56)))))
    assert "height and width are swapped" in cause.text
    assert fixed == pipeline((56, 40))
    reshaped = chw(normalised(cv2.resize(photo, (40, 56)))).reshape(3, 40, 56)
    assert "then reshapes" in only_cause(pipeline(), photo, [reshaped])[0].text


def test_a_reshape_to_another_shape(photo):
    cause, _ = only_cause(sp.Pipeline(), photo, lambda x: x.reshape(3, *x.shape[:2]))
    assert "reshapes its result" in cause.text


@pytest.mark.slow
@SIZES
@pytest.mark.parametrize("finish", [chw, np.asarray])
def test_chw_that_is_processed_as_hwc(finish, size, photo):
    planes = np.ascontiguousarray(chw(photo[:70, :90]))
    expected = finish(F(resized(planes, size)) / 255)
    image = sp.Image(planes, "rgb", axes="CHW")
    cause, _ = only_cause(pipeline(size, sp.Normalize()), image, [expected])
    assert "processes CHW data as if it were HWC" in cause.text


def test_the_tolerance_for_yuv_does_not_hide_another_mistake(photo):
    frame = cv2.cvtColor(photo[:, :330], cv2.COLOR_RGB2YUV_I420)
    image = sp.Image(frame, "i420", matrix="bt601", range="limited")
    pixels = F(resized(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_I420)))
    pipe = pipeline((40, 56), sp.Normalize())
    assert sp.check(pipe, image, devices=["cpu"], against=[chw(pixels / 255)])
    report = sp.check(pipe, image, devices=["cpu"], against=[chw(pixels / 256)])
    assert not report
    assert "divides by 256" in str(report)

import itertools

import cv2
import numpy as np
import PIL.Image
import pytest

import samepix as sp
from tests.support.contracts import assert_matches_library, enforces
from tests.support.noise import noise

COLORS = ("rgb", "bgr", "rgba", "bgra")
CHANNELS = {"gray": 1, "rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4}
EVEN_SIZES = [(2, 2), (4, 6), (6, 34), (38, 70)]
# Chroma rows and columns for each luma sample, as shifts.
PLANAR = {
    "i420": (1, 1), "i422": (0, 1), "i444": (0, 0), "i010": (1, 1), "i210": (0, 1), "i410": (0, 0),
}  # fmt: skip
RED_AND_BLUE = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


def cvt_color(pixels, name):
    return cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{name.upper()}"))


def pillow_gray(rgb):
    return np.asarray(PIL.Image.fromarray(rgb).convert("L"))


def every_triple():
    """Yield all 2^24 triples of bytes, as images small enough to stay in the cache."""
    triples = np.indices((4, 256, 256), np.uint8).reshape(3, 512, 512).transpose(1, 2, 0)
    for first in range(0, 256, 4):
        yield np.ascontiguousarray(triples + np.uint8([first, 0, 0]))


@enforces("channels", "gray-opencv")
def test_every_pair_of_formats():
    for (source, to), size in itertools.product(
        itertools.product(CHANNELS, CHANNELS), [(1, 1), (7, 35)]
    ):
        pixels = noise(*size, CHANNELS[source])
        expected = pixels if source == to else cvt_color(pixels, f"{source}2{to}")
        assert_matches_library(sp.Convert(to), sp.Image(pixels, source), expected)
        assert_matches_library(sp.Convert(to, source=source, like="mmdeploy"), pixels, expected)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_wide_channels_are_reordered(dtype):
    for source, to in [("rgb", "bgr"), ("bgra", "rgb"), ("rgba", "bgra"), ("gray", "rgb")]:
        pixels = noise(5, 9, CHANNELS[source], dtype=dtype)
        assert_matches_library(
            sp.Convert(to, source=source), pixels, cvt_color(pixels, f"{source}2{to}")
        )


@enforces("gray-opencv", "gray-pillow")
def test_gray_of_every_color():
    for rgb in every_triple():
        assert_matches_library(sp.Convert("gray", source="rgb"), rgb, cvt_color(rgb, "rgb2gray"))
        assert_matches_library(
            sp.Convert("gray", source="rgb", like="pillow"), rgb, pillow_gray(rgb)
        )


def composited(rgba, background):
    behind = PIL.Image.new("RGBA", rgba.shape[1::-1], (*background, 255))
    return np.asarray(PIL.Image.alpha_composite(behind, PIL.Image.fromarray(rgba)).convert("RGB"))


@enforces("blend")
def test_blend_of_every_value_alpha_and_background():
    rgba = np.ascontiguousarray(np.indices((256, 256), np.uint8)[[0, 0, 0, 1]].transpose(1, 2, 0))
    for first in range(86):
        background = first, first + 85, first + 170
        op = sp.Convert("rgb", source="rgba", background=background)
        assert_matches_library(op, rgba, composited(rgba, background))


def test_background_is_in_the_order_of_the_result():
    rgba = noise(9, 13, 4)
    image = sp.Image(rgba, "rgba")
    assert_matches_library(
        sp.Convert("bgr", background=(1, 90, 250)), image, composited(rgba, (250, 90, 1))[..., ::-1]
    )
    gray = pillow_gray(composited(rgba, (200, 200, 200)))
    assert_matches_library(sp.Convert("gray", like="pillow", background=200), image, gray)


@pytest.mark.parametrize("format", ["nv12", "nv21", "i420", "yv12", "yuyv", "uyvy"])
@enforces("yuv-opencv", "yuv-luma")
def test_yuv_layouts(format):
    for height, width in EVEN_SIZES:
        packed = format in ("yuyv", "uyvy")
        frame = noise(height, width, 2) if packed else noise(height * 3 // 2, width)
        image = sp.Image(frame, format)
        for to in ("gray", *COLORS):
            assert_matches_library(sp.Convert(to), image, cvt_color(frame, f"yuv2{to}_{format}"))
        rgb = cvt_color(frame, f"yuv2rgb_{format}")
        assert_matches_library(
            sp.Convert("gray", like="mmdeploy"), image, cvt_color(rgb, "rgb2gray")
        )
        assert_matches_library(sp.Convert("gray", like="pillow"), image, pillow_gray(rgb))


@enforces("yuv-opencv")
def test_every_nv12_triple():
    chroma = np.indices((256, 256), np.uint8).transpose(1, 2, 0).reshape(256, 512)
    for first in range(0, 256, 4):
        luma = np.tile(np.arange(first, first + 4, dtype=np.uint8).reshape(2, 2), (256, 256))
        frame = np.vstack([luma, chroma])
        assert_matches_library(
            sp.Convert("rgb"), sp.Image(frame, "nv12"), cvt_color(frame, "yuv2rgb_nv12")
        )


def planar_frame(format, size):
    """Return planes of noise, and the same samples with chroma at full resolution."""
    down, across = PLANAR[format]
    samples = noise(3, *size, dtype="uint16") >> 6 if format.endswith("10") else noise(3, *size)
    luma, *chroma = samples[0], *samples[1:, :: 1 << down, :: 1 << across]
    spread = [plane.repeat(1 << down, 0).repeat(1 << across, 1) for plane in chroma]
    return [luma, *chroma], np.dstack([luma, *[plane[: size[0], : size[1]] for plane in spread]])


@pytest.mark.parametrize("format", ["i420", "i422", "i444"])
@pytest.mark.parametrize("size", [(1, 1), (3, 5), (8, 7), (10, 36)])
def test_planes_of_any_size_follow_the_nv12_rule(format, size):
    planes, yuv = planar_frame(format, size)
    doubled = np.vstack([yuv[..., 0].repeat(2, 0).repeat(2, 1), yuv[..., 1:].reshape(size[0], -1)])
    expected = cvt_color(doubled, "yuv2rgb_nv12")[::2, ::2]
    assert_matches_library(sp.Convert("rgb"), sp.Image.from_planes(planes, format), expected)


def by_the_standard(yuv, matrix, range):
    step = 1 if yuv.dtype == np.uint8 else 4
    luma, u, v = (yuv - np.array([0.0, 128 * step, 128 * step])).transpose(2, 0, 1)
    if range == "full":
        luma, u, v = (samples / (256 * step - 1) for samples in (luma, u, v))
    else:
        luma, u, v = (luma / step - 16) / 219, u / step / 224, v / step / 224
    red_share, blue_share = RED_AND_BLUE[matrix]
    red, blue = luma + 2 * (1 - red_share) * v, luma + 2 * (1 - blue_share) * u
    green = (luma - red_share * red - blue_share * blue) / (1 - red_share - blue_share)
    return np.rint(255 * np.dstack([red, green, blue])).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("range", ["limited", "full"])
@pytest.mark.parametrize("matrix", RED_AND_BLUE)
@enforces("yuv-standard")
def test_standard_matrices(matrix, range):
    for format, size in itertools.product(PLANAR, [(1, 1), (151, 203)]):
        planes, yuv = planar_frame(format, size)
        image = sp.Image.from_planes(planes, format, matrix=matrix, range=range)
        rgb = by_the_standard(yuv, matrix, range)
        assert_matches_library(sp.Convert("rgb"), image, rgb)
        assert_matches_library(
            sp.Convert("gray", like="mmdeploy"), image, cvt_color(rgb, "rgb2gray")
        )
    for format, peak in [("i444", np.uint8(255)), ("i410", np.uint16(1023))]:
        corners = np.indices((2, 2, 2), peak.dtype).reshape(3, 2, 4) * peak
        image = sp.Image.from_planes(list(corners), format, matrix=matrix, range=range)
        assert_matches_library(
            sp.Convert("rgb"), image, by_the_standard(np.dstack(corners), matrix, range)
        )


@enforces("yuv-standard", "yuv-luma-10-bit")
def test_p010_with_and_without_tags():
    (luma, u, v), yuv = planar_frame("i010", (64, 128))
    frame = np.vstack([luma, np.dstack([u, v]).reshape(32, 128)]) << 6
    frame |= noise(*frame.shape) >> 2  # the low six bits mean nothing
    tagged = sp.Image(frame, "p010", matrix="bt2020")
    assert_matches_library(sp.Convert("rgb"), tagged, by_the_standard(yuv, "bt2020", "limited"))
    # Untagged, it is OpenCV's rule: BT.601 in which nothing is darker than black.
    floored = np.maximum(yuv, np.uint16([64, 0, 0]))
    assert_matches_library(
        sp.Convert("rgb"), sp.Image(frame, "p010"), by_the_standard(floored, "bt601", "limited")
    )
    assert_matches_library(
        sp.Convert("gray"), tagged, np.floor(luma / 4 + 0.5).clip(0, 255).astype(np.uint8)
    )

"""The arguments of filters and warps, and `PerImage`."""

import pickle

import numpy as np
import pytest

import samepix as sp
from samepix import PerImage
from samepix.ops.interface import for_image
from tests.support.contracts import run
from tests.support.noise import noise

SAMPLING = {"filter": "bilinear", "border": "constant", "like": "opencv"}
SHIFT = [[1, 0, 2], [0, 1, 3]]
NAN = float("nan")


def warp(matrix=SHIFT, size=8, **changes):
    return sp.Warp(matrix, size, **SAMPLING | changes)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sp.Laplacian(4), "Laplacian: window must be odd and from 3 to 23, not 4"),
        (lambda: sp.Laplacian(1), "window must be odd and from 3 to 23, not 1"),
        (lambda: sp.Laplacian((3, 25)), "from 3 to 23, not 25"),
        (lambda: sp.Laplacian(3.0), "window must be an integer"),
        (lambda: sp.Laplacian((3,) * 4), "window has 4 values"),
        (lambda: sp.Laplacian(smoothing=2), "smoothing must be odd and from 1 to 23, not 2"),
        (lambda: sp.Laplacian((3, 3), smoothing=(1, 1, 1)), "window has 2 and smoothing has 3"),
        (lambda: sp.Laplacian(scale=1, normalized=True), "leave scale out"),
        (lambda: sp.Laplacian(scale=NAN), "scale must be finite"),
        (lambda: sp.Laplacian(dtype="float64"), "Laplacian: dtype must be"),
        (lambda: sp.Laplacian(9, like="opencv"), "from 1 to 7, not 9"),
        (lambda: sp.Laplacian(smoothing=1, like="opencv"), "use like='dali'"),
        (lambda: sp.Laplacian(like="scipy"), "like must be"),
        (lambda: sp.GaussianBlur(like="dali"), "give a sigma above 0 or a window"),
        (lambda: sp.GaussianBlur((1, 0), like="dali"), "give a sigma above 0 or a window"),
        (lambda: sp.GaussianBlur(-1, like="dali"), "sigma cannot be negative"),
        (lambda: sp.GaussianBlur(43, like="opencv"), "window of 259, and the longest is 255"),
        (lambda: sp.GaussianBlur(3e38, like="dali"), "the longest is 255"),
        (lambda: sp.GaussianBlur(window=257, like="dali"), "from 1 to 255, not 257"),
        (lambda: sp.Sobel(1), "an order for each axis"),
        (lambda: sp.Sobel((0, 0)), "one above 0"),
        (lambda: sp.Sobel((0, 3)), "order 3 needs a window longer"),
        (lambda: sp.Sobel((0, 1), 6), "window must be odd"),
        (lambda: sp.SeparableFilter([1, 2, 1]), "a list for each axis"),
        (lambda: sp.SeparableFilter([[1, 1], [1]]), "number of taps must be odd"),
        (lambda: sp.SeparableFilter([[1] * 257]), "from 1 to 255, not 257"),
        (lambda: sp.SeparableFilter([[1]] * 4), "at most 3 spatial axes"),
        (lambda: sp.SeparableFilter([[NAN]]), "a tap must be finite"),
        (lambda: warp([[1, 2, 0], [2, 4, 0]]), "Warp: matrix .* is singular"),
        (lambda: warp([[0.1, 0.7, 0], [0.3, 2.1, 0]]), "singular"),
        (lambda: warp(np.arange(1, 10).reshape(3, 3) / 10), "singular"),
        (lambda: warp(np.eye(3) * 1e-60), "singular"),
        (lambda: warp(np.eye(2)), "2x3 or 3x3"),
        (lambda: warp([SHIFT, SHIFT]), "a PerImage of such, or None"),
        (lambda: warp([[1, 0, NAN], [0, 1, 0]]), "matrix must be finite"),
        (lambda: warp(size=0), "size must be from 1"),
        (lambda: warp(filter="area"), "filter must be"),
        (lambda: warp(border="wrap"), "border must be"),
        (lambda: sp.Rectify(**SAMPLING, rotate_above=0), "rotate_above .* above 0"),
        (lambda: PerImage([]), "a value for each image"),
        (lambda: PerImage(3), "a value for each image"),
        (lambda: PerImage(["nearest"]), "holds numbers"),
        (lambda: PerImage([True]), "holds numbers"),
        (lambda: sp.Laplacian(PerImage([3, 5, 6])), "Laplacian: with item 2 of PerImage, window"),
        (lambda: warp(PerImage([SHIFT, np.zeros((2, 3))])), "item 1 of PerImage, .* singular"),
        (lambda: warp(filter=PerImage([1])), "filter must be"),
        (
            lambda: sp.Laplacian(PerImage([3]), scale=PerImage([1, 2])),
            "window has 1 and scale has 2",
        ),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(sp.PipelineError, match=message):
        build()


@pytest.mark.parametrize(
    ("op", "axes", "message"),
    [
        (sp.Laplacian((3, 3, 3)), "HWC", "window is for 3 spatial axes, but the image has 2"),
        (sp.Sobel((0, 1)), "DHW", "orders is for 2 spatial axes"),
        (sp.SeparableFilter([[1]]), "CHW", "taps is for 1 spatial axes"),
        (sp.GaussianBlur(1, like="opencv"), "DHW", "use like='dali'"),
        (sp.GaussianBlur(40, like="opencv"), "HWC", "the longest is 255"),
        (warp(), "FWC", "needs a height and a width"),
        (sp.Rectify(**SAMPLING), "HWC", "needs quads"),
    ],
)
def test_an_image_that_does_not_suit(op, axes, message):
    with pytest.raises(sp.PipelineError, match=message):
        run([op], sp.Image(noise(4, 5, 3, dtype="float32"), axes=axes))


@pytest.mark.parametrize(
    ("quad", "message"),
    [
        ([(5, 5)] * 4, "degenerate: three of its corners"),
        ([(0, 0), (4, 0), (8, 0), (0, 8)], "degenerate: three of its corners"),
        ([(0, 0), (8, 0), (8, 0.5), (0, 0.5)], "under one pixel across"),
        ([(0, 0), (8, 0), (0, 8), (8, 8)], "crosses itself or is not convex"),
        ([(0, 0), (8, 0), (2, 2), (0, 8)], "crosses itself or is not convex"),
        ([(0, 0), (0, 8), (8, 8), (8, 0)], "anticlockwise"),
        ([(0, 0), (8, 0), (8, NAN), (0, 8)], "finite"),
        ([(0, 0), (1e300, 0), (8, 8), (0, 8)], "far away"),
    ],
)
def test_bad_quads(quad, message):
    pipe = sp.Pipeline(sp.Rectify(**SAMPLING))
    with pytest.raises(sp.SamepixError, match=message):
        pipe(noise(9, 9, 3), regions=np.array([quad], float), device="reference")


def test_a_version_resolves_to_its_warp():
    likes = [warp(like=like).like for like in ("opencv-4", "opencv-4.10", "opencv-5.0", "opencv")]
    assert likes == ["opencv-4", "opencv-4", "opencv-5", "opencv-5"]


VARYING = [
    (lambda value: sp.Laplacian(5, smoothing=value), [None, (1, 3)]),
    (lambda value: sp.GaussianBlur(value, like="opencv"), np.float32([0.5, 2])),
    (lambda value: sp.Sobel(value), [(0, 1), (2, 0)]),
    (lambda value: sp.SeparableFilter(value), [[[1], [1, 2, 1]], [[0.5, 0, 0], [1]]]),
    (warp, [SHIFT, np.eye(3)]),
    (lambda value: sp.Crop(top=value, left=1, height=3, width=4), range(2)),
    (lambda value: sp.Normalize(mean=value), [0.5, (0.1, 0.2, 0.3)]),
    (lambda value: sp.Resize(value, filter="bilinear", like="pillow"), [4, (6, None)]),
    (lambda value: sp.Pad(12, fill=value), [0, 255]),
    (sp.Rotate90, [1, -1]),
]


@pytest.mark.parametrize(("build", "values"), VARYING)
def test_each_image_gets_its_own_value(build, values):
    images = [noise(7, 9, 3), noise(8, 6, 3)]
    batch = sp.Pipeline(build(PerImage(values)))(images, device="reference")
    for index, (image, value) in enumerate(zip(images, values, strict=True)):
        np.testing.assert_array_equal(batch[index].numpy(), run([build(value)], image))


@pytest.mark.parametrize(("build", "values"), VARYING)
def test_per_image_is_saved_and_pickled(build, values, tmp_path):
    pipe = sp.Pipeline(build(PerImage(values)))
    pipe.save(tmp_path / "pipeline.json")
    for copy in (sp.load(tmp_path / "pipeline.json"), pickle.loads(pickle.dumps(pipe))):
        assert (copy, hash(copy)) == (pipe, hash(pipe))
        assert for_image(copy.ops[0], 1) == build(values[1])
    assert pipe != sp.Pipeline(build(PerImage(values[::-1])))


def test_per_image_does_not_share_its_array():
    windows = np.array([3, 5])
    op = sp.Laplacian(PerImage(windows))
    windows[:] = 7
    assert op == sp.Laplacian(PerImage([3, 5]))

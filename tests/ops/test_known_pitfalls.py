"""Bugs that users of other tools have met in resizing, cropping, colour and scaling."""

import itertools

import cv2
import numpy as np
import PIL.Image
import pytest

import samepix as sp
from samepix.arithmetic.normalization import NORMALIZATIONS
from samepix.arithmetic.resize.libraries import RESIZERS
from tests.support.contracts import IMAGENET, WIDE_TYPES, shape_after
from tests.support.libraries import OPENCV, PILLOW, opencv_resize, pillow_resize
from tests.support.noise import noise

METHODS = [(like, filter) for like, resizer in RESIZERS.items() for filter in resizer.filters]


def run(device, image, *ops):
    return sp.Pipeline(*ops)(image, device=device).numpy()[0]


SPIKES, RAMP, EDGE = [255, 0, 0, 0, 255, 0, 0, 0], [0, 1, 2, 3, 4, 5], [50, 50, 200, 200]


@pytest.mark.parametrize(
    ("row", "settings", "expected"),
    [
        (SPIKES, {"like": "pillow", "filter": "bilinear"}, [73, 46]),
        (SPIKES, {"like": "torchvision", "filter": "bilinear"}, [73, 46]),
        (SPIKES, {"like": "torchvision", "filter": "bilinear", "antialias": False}, [0, 0]),
        (SPIKES, {"like": "opencv", "filter": "bilinear"}, [0, 0]),
        (SPIKES, {"like": "opencv", "filter": "area"}, [64, 64]),
        (RAMP, {"like": "pillow", "filter": "nearest"}, [1, 4]),
        (RAMP, {"like": "opencv", "filter": "nearest"}, [0, 3]),
        (RAMP, {"like": "opencv", "filter": "nearest-exact"}, [1, 4]),
        (RAMP, {"like": "torchvision", "filter": "nearest"}, [0, 3]),
        (RAMP, {"like": "torchvision", "filter": "nearest-exact"}, [1, 4]),
        (EDGE, {"like": "pillow", "filter": "bicubic"}, [50, 47, 40, 80, 170, 210, 203, 200]),
        (EDGE, {"like": "opencv", "filter": "bicubic"}, [50, 45, 34, 84, 166, 216, 205, 200]),
        ([0, 100], {"like": "opencv", "filter": "bilinear"}, [0, 25, 75, 100]),
    ],
)
def test_each_library_keeps_its_own_filter_on_both_axes(device, row, settings, expected):
    across = np.uint8([row] * 2)
    resized = run(device, across, sp.Resize((2, len(expected)), **settings))
    assert resized.tolist() == [expected] * 2
    resized = run(device, across.T, sp.Resize((len(expected), 2), **settings))
    assert resized.T.tolist() == [expected] * 2


def test_no_weight_is_as_coarse_as_a_texture_units(device):
    """Texture hardware has 256 positions between two pixels, and OpenCV has 2048."""
    pixels = np.uint8([[[0], [255]], [[255], [3]]])
    resized = run(device, pixels, sp.Resize((7, 2000), filter="bilinear", like=OPENCV))
    np.testing.assert_array_equal(resized, opencv_resize(pixels, (7, 2000), "bilinear"))


@pytest.mark.parametrize(("like", "filter"), METHODS)
def test_flat_images_stay_flat(device, like, filter):
    images = [np.full((*size, 3), (0, 114, 255), np.uint8) for size in [(1, 1), (17, 23), (90, 7)]]
    pipe = sp.Pipeline(sp.Resize((5, 41), filter=filter, like=like))
    assert (pipe(images, device=device).numpy() == (0, 114, 255)).all()


@pytest.mark.parametrize(
    ("like", "length", "expected"),
    [
        ("torchvision", 2, [3, 4]),
        ("torchvision", 4, [1, 2, 3, 4]),
        ("torchvision", 8, [0, 1, 2, 3, 4, 5, 0, 0]),
        ("transformers", 2, [2, 3]),
        ("transformers", 8, [0, 1, 2, 3, 4, 5, 0, 0]),
        ("transformers-pillow", 2, [2, 3]),
        ("transformers-pillow", 8, [0, 0, 1, 2, 3, 4, 5, 0]),
    ],
)
def test_crop_offsets_on_both_axes(device, like, length, expected):
    row = np.uint8([[1, 2, 3, 4, 5]])
    assert run(device, row, sp.CenterCrop((1, length), like=like)).tolist() == [expected]
    assert run(device, row.T, sp.CenterCrop((length, 1), like=like)).T.tolist() == [expected]


@pytest.mark.parametrize("rounding", ["torchvision", "mmcv", "ultralytics"])
def test_a_capped_size_is_not_scaled_again(rounding):
    op = sp.Resize(shorter=640, longer=640, rounding=rounding, filter="bilinear", like="pillow")
    for source, size in [((653, 958), (436, 640)), ((958, 653), (640, 436))]:
        assert shape_after(op, source) == shape_after(op, size) == size


def test_mapping_back_uses_the_padding_that_was_added(device):
    white = np.full((1571, 3775), 255, np.uint8)
    wide, tall = sp.Pipeline(sp.Letterbox(1280))([white, white.T], device=device)
    assert np.flatnonzero(wide.numpy()[:, 0] == 255).tolist() == list(range(373, 373 + 533))
    np.testing.assert_array_equal(wide.mask(), wide.numpy() == 255)
    np.testing.assert_array_equal(tall.mask(), tall.numpy() == 255)
    assert wide.to_source([0, 373, 1280, 906]).tolist() == [0, 0, 3775, 1571]
    assert tall.to_source([373, 0, 906, 1280]).tolist() == [0, 0, 1571, 3775]


def flat_frames(y, u, v, **tags):
    """Return a 2x2 frame of one colour in each 8-bit layout."""
    luma = [[y, y], [y, y]]
    arrays = {
        "nv12": [*luma, [u, v]],
        "nv21": [*luma, [v, u]],
        "i420": [*luma, [u, v]],
        "yv12": [*luma, [v, u]],
        "yuyv": [[[y, u], [y, v]]] * 2,
        "uyvy": [[[u, y], [v, y]]] * 2,
    }
    frames = [sp.Image(np.uint8(array), name, **tags) for name, array in arrays.items()]
    planes = [np.full((2, 2), value, np.uint8) for value in (y, u, v)]
    return frames + [sp.Image.from_planes(planes, name, **tags) for name in ("i422", "i444")]


@pytest.mark.parametrize("to", ["rgb", "bgr"])
def test_matrix_range_and_chroma_order_belong_to_each_frame(device, to):
    cases = [
        (flat_frames(120, 100, 170), (188, 98, 65)),
        (flat_frames(120, 170, 100), (76, 127, 206)),
        (flat_frames(120, 100, 170, matrix="bt601"), (188, 98, 65)),
        (flat_frames(120, 100, 170, range="full"), (179, 100, 70)),
        (flat_frames(120, 100, 170, matrix="bt709"), (196, 105, 62)),
        (flat_frames(120, 100, 170, matrix="bt709", range="full"), (186, 106, 68)),
    ]
    frames, colors = zip(*[(frame, rgb) for some, rgb in cases for frame in some], strict=True)
    expected = np.uint8(colors)[:, None, None, :: 1 if to == "rgb" else -1]
    actual = sp.Pipeline(sp.Convert(to))(frames, device=device).numpy()
    np.testing.assert_array_equal(actual, np.broadcast_to(expected, actual.shape))


def test_crops_at_odd_offsets_keep_the_chroma_phase(device):
    frame = noise(12, 10)
    rgb = cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12)
    for top, left in itertools.product((0, 1), (0, 3)):
        ops = sp.Convert("rgb"), sp.Crop(top=top, left=left, height=5, width=7)
        cropped = run(device, sp.Image(frame, "nv12"), *ops)
        np.testing.assert_array_equal(cropped, rgb[top : top + 5, left : left + 7])


@pytest.mark.parametrize("like", NORMALIZATIONS)
def test_integers_become_floats_before_mean_and_scale(device, like):
    op = sp.Normalize(*IMAGENET, divisor=1, like=like)
    for dtype in ("uint8", *WIDE_TYPES):
        normalized = run(device, np.uint8([[[128] * 3, [0] * 3]]).astype(dtype), op)
        assert normalized.dtype == np.float32
        expected = [[[556.834, 569.393, 567.084], [-2.118, -2.036, -1.804]]]
        np.testing.assert_allclose(normalized, expected, atol=1e-3)


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("before", [[], [sp.Flip("vertical")], [sp.Cast("float32")]])
def test_only_bytes_are_divided_by_255_unasked(dtype, before):
    image = np.full((2, 2, 3), 51, dtype)
    with pytest.raises(sp.PipelineError, match="divisor=1"):
        sp.Pipeline(*before, sp.Normalize())(image)
    assert (run("cpu", image, *before, sp.Normalize(divisor=255)) == np.float32(0.2)).all()
    bytes_first = sp.Cast(dtype), sp.GaussianBlur(1, like="dali"), *before, sp.Normalize()
    np.testing.assert_allclose(run("cpu", image.astype(np.uint8), *bytes_first), 0.2, rtol=1e-6)


def test_values_are_not_scaled_twice():
    image = np.full((2, 2, 3), 51, np.uint8)
    with pytest.raises(sp.PipelineError, match="step 2, Normalize"):
        sp.Pipeline(sp.Normalize(), sp.Normalize(0.5))(image)
    with pytest.raises(sp.PipelineError, match="divisor"):
        sp.Pipeline(sp.Normalize())(sp.Pipeline(sp.Cast("float32"))(image))
    for preset in "imagenet", "clip", "yolo":
        with pytest.raises(sp.PipelineError, match="divisor"):
            sp.load(preset)(image / np.float32(255))


@pytest.mark.parametrize(("mean", "std"), [((123.675, 116.28, 103.53), 1), (0, 57.4), (-128, 1)])
def test_constants_in_units_of_bytes_need_a_divisor(mean, std):
    with pytest.raises(sp.PipelineError, match="divisor=1"):
        sp.Normalize(mean, std)
    assert sp.Normalize(mean, std, divisor=255).divisor == 255


@pytest.mark.parametrize("shape", [(3, 30, 45), (1, 8, 5), (4, 30, 45), (2, 3, 30, 45)])
def test_a_bare_array_that_looks_channels_first_needs_axes(shape):
    array, pipe = np.zeros(shape, np.uint8), sp.Pipeline(sp.CenterCrop(2))
    for call in pipe, sp.Image:
        with pytest.raises(sp.InputError, match="axes='CHW'"):
            call(array)
    assert pipe(sp.Image(array, axes="CHW")).shape[1:] == (shape[-3], 2, 2)
    assert pipe(sp.Image(array, axes="HWC")).shape[1:] == (2, 2, shape[-1])


def warp(matrix, size, border="constant"):
    return sp.Warp(matrix, size, filter="nearest", border=border, like="opencv")


SHIFT, ROTATION = [[1, 0, 4], [0, 1, 4]], [[0.8, 0.61, -2.3], [-0.61, 0.8, 6.2]]


@pytest.mark.parametrize(
    "ops",
    [
        [warp(SHIFT, 16)],
        [warp(ROTATION, (20, 24)), sp.Rotate90(), sp.Pad(edges=2), sp.CenterCrop((22, 26))],
        [warp([*ROTATION, [0.004, 0.01, 1]], 24), sp.Resize(48, filter="nearest", like="pillow")],
        [sp.Pad(edges=(0, 3, 2, 0)), sp.Flip("vertical"), warp(ROTATION, 20, "replicate")],
        [warp(SHIFT, 16), sp.Tile(8, rule="idefics3", filter="nearest", like="pillow")],
    ],
)
def test_the_mask_is_where_a_white_image_stays_white(ops):
    batch = sp.Pipeline(*ops)(np.full((12, 15), 255, np.uint8))
    assert not batch.mask().all()
    np.testing.assert_array_equal(batch.mask(), batch.numpy() // 255)


@pytest.mark.parametrize("filter", ["box", "bilinear", "hamming", "bicubic", "lanczos"])
def test_the_order_of_convert_and_resize_decides_hidden_colors(device, filter):
    clear = sp.Image(np.full((4, 4, 4), (200, 100, 50, 0), np.uint8), "rgba")
    convert, resize = sp.Convert("rgb"), sp.Resize(2, filter=filter, like=PILLOW)
    assert (run(device, clear, resize, convert) == 0).all()
    assert (run(device, clear, convert, resize) == (200, 100, 50)).all()
    rgba = noise(9, 14, 4)
    expected = PIL.Image.fromarray(pillow_resize(rgba, (2, 2), filter)).convert("RGB")
    np.testing.assert_array_equal(run(device, sp.Image(rgba, "rgba"), resize, convert), expected)

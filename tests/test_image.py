"""`Image`, and the arrays and planes that it describes."""

import pickle

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from tests.support.cases import run
from tests.support.noise import noise

AS_IS = sp.Pipeline()
RGB = sp.Pipeline(sp.Convert("rgb"))
SHRINK = sp.Pipeline(sp.Resize((5, 7), filter="bilinear", like="opencv"))


def pitched(plane, pitch):
    """Return the same plane in wider rows, with junk between them."""
    memory = noise(len(plane), pitch, seed=1)
    memory[:, : plane.shape[1]] = plane
    return memory[:, : plane.shape[1]]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


# Arrays

VIEWS = {
    "rows reversed": lambda a: a[::-1],
    "columns reversed": lambda a: a[:, ::-1],
    "channels reversed": lambda a: a[..., ::-1],
    "transposed": lambda a: a.swapaxes(0, 1),
    "every other": lambda a: a[1::2, 1::3],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "one row broadcast": lambda a: np.broadcast_to(a[:1], a.shape),
    "one channel broadcast": lambda a: np.broadcast_to(a[..., :1], a.shape),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_strided_views_equal_their_copies(view, device):
    array = view(noise(19, 26, 3))
    assert_array_equal(run(AS_IS, array, device), array)
    assert_array_equal(run(SHRINK, array, device), cv2.resize(array.copy(), (7, 5)))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "float16", "float32"])
def test_every_element_type_in_a_strided_view(dtype, device):
    array = noise(9, 6, 5).astype(dtype)[::-1, ::2]
    result = run(sp.Pipeline(sp.Layout("CHW")), array, device)
    assert_array_equal(result, array.transpose(2, 0, 1), strict=True)


def test_an_unaligned_array(device):
    array = np.ndarray((4, 5), np.float32, bytearray(81), offset=1)
    array[...] = noise(4, 5)
    assert_array_equal(run(AS_IS, array, device), array)


@pytest.mark.parametrize("axes", ["HWC", "CHW", "WHC", "HCW", "CWH", "WCH"])
def test_axes_in_any_order_alone_and_as_a_batch(axes, device):
    batch = noise(2, 11, 14, 3)
    stored = batch.transpose(0, *["HWC".index(axis) + 1 for axis in axes]).copy()
    inputs = [sp.Image(stored, axes=axes), sp.Image(stored[1], axes=axes)]
    assert {(image.height, image.width) for image in inputs} == {(11, 14)}
    result = sp.Pipeline(*SHRINK.ops, sp.Layout("HWC"))(inputs, device=device).numpy()
    assert_array_equal(result, [cv2.resize(batch[index], (7, 5)) for index in (0, 1, 1)])
    assert AS_IS.shapes(inputs[1]) == [stored.shape[1:]]


def test_four_axes_are_a_batch(device):
    batch = noise(5, 4, 6, 3)[::-2]
    assert_array_equal(AS_IS(batch, device=device).numpy(), batch)


@pytest.mark.parametrize("size", [(1, 1), (1, 10), (3, 10), (3, 3), (4, 1)])
def test_axes_are_never_guessed_from_lengths(size, device):
    red = np.full((*size, 3), (255, 0, 0), np.uint8)
    resize = sp.Resize(8, filter="bilinear", like="pillow")
    result = run(sp.Pipeline(resize, sp.Normalize(0.5, 0.5), sp.Layout("CHW")), red, device)
    assert result.mean(axis=(1, 2)).tolist() == [1, -1, -1]


def test_an_image_does_not_copy_and_keeps_its_array_alive():
    array = np.zeros((2, 3), np.uint8)
    image = sp.Image(array, "gray")
    array += 7
    del array
    assert (run(AS_IS, image) == 7).all()


def test_an_array_with_only_dlpack(device):
    array = noise(6, 9, 3)[:, ::2]

    class Foreign:
        __dlpack__ = array.__dlpack__
        __dlpack_device__ = array.__dlpack_device__

    assert_array_equal(run(AS_IS, Foreign(), device), array)


def test_properties_survive_pickling():
    image = sp.Image(noise(6, 8), "nv12", matrix="bt709")
    copy = pickle.loads(pickle.dumps(image))
    for each in (image, copy):
        assert (each.height, each.width, each.device, each.time) == (4, 8, "cpu", None)
        assert (each.format, each.matrix, each.range) == ("nv12", "bt709", "limited")
    assert_array_equal(run(RGB, copy), run(RGB, image))


# YUV


@pytest.mark.parametrize("view", [np.asarray, np.asfortranarray, lambda a: a[::-1]])
@pytest.mark.parametrize("format", ["nv12", "nv21", "i420", "yv12", "yuyv", "uyvy"])
def test_yuv_in_one_array_equals_opencv(format, view, device):
    frame = view(noise(6, 10, 2) if format in ("yuyv", "uyvy") else noise(9, 10))
    expected = cv2.cvtColor(frame.copy(), getattr(cv2, f"COLOR_YUV2RGB_{format.upper()}"))
    batch = RGB([sp.Image(frame, format), sp.Image(np.stack([frame] * 2), format)], device=device)
    assert_array_equal(batch.numpy(), [expected] * 3)


@pytest.mark.parametrize(("format", "rgb"), [("nv12", (188, 98, 65)), ("nv21", (76, 127, 206))])
def test_chroma_order(format, rgb, device):
    frame = np.array([[120, 120], [120, 120], [100, 170]], np.uint8)
    assert (run(RGB, sp.Image(frame, format), device) == rgb).all()


@pytest.mark.parametrize("size", [(4, 6), (3, 5), (1, 1), (7, 2), (2, 9)])
def test_planes_with_their_own_pitch_and_any_size(size, device):
    height, width = size
    even_height, even_width = height + height % 2, width + width % 2
    packed = noise(even_height * 3 // 2, even_width)
    expected = cv2.cvtColor(packed, cv2.COLOR_YUV2RGB_NV12)[:height, :width]
    y, uv = pitched(packed[:height, :width], 16), pitched(packed[even_height:], 12)
    u, v = pitched(uv[:, ::2], 7), pitched(uv[:, 1::2], 9)
    tall = [plane.repeat(2, axis=0) for plane in (u, v)]
    images = [
        sp.Image.from_planes([y, uv], "nv12"),
        sp.Image.from_planes([y, np.dstack([v, u])], "nv21"),
        sp.Image.from_planes([y, u, v], "i420"),
        sp.Image.from_planes([y, v, u], "yv12"),
        sp.Image.from_planes([y, *tall], "i422"),
        sp.Image.from_planes([y, *[plane.repeat(2, axis=1) for plane in tall]], "i444"),
    ]
    assert_array_equal(RGB(images, device=device).numpy(), [expected] * len(images))


def test_p010_has_its_bits_at_the_top_and_i010_at_the_bottom(device):
    y, u, v = [
        noise(*size, seed=n) * np.uint16(4) for n, size in enumerate([(3, 5), (2, 3), (2, 3)])
    ]
    tags = {"matrix": "bt709", "range": "limited"}
    images = [
        sp.Image.from_planes([y << 6, np.dstack([u, v]) << 6], "p010", **tags),
        sp.Image.from_planes([y, u, v], "i010", **tags),
        sp.Image.from_planes(
            [(plane >> 2).astype(np.uint8) for plane in (y, u, v)], "i420", **tags
        ),
    ]
    high, low, eight_bits = RGB(images, device=device).numpy().astype(int)
    assert_array_equal(high, low)
    assert np.abs(low - eight_bits).max() <= 1


# Bad input


@pytest.mark.parametrize(
    ("shapes", "format", "cause"),
    [
        ([(4, 6), (1, 6)], "nv12", r"\(1, 6\) does not fit nv12"),
        ([(3, 5), (2, 5)], "nv12", r"needs \(2, 6\)"),
        ([(3, 5), (2, 2, 2)], "nv12", r"needs \(2, 3\)"),
        ([(3, 5), (2, 3), (1, 3)], "i420", r"needs \(2, 3\)"),
        ([(4, 6), (2, 3), (2, 3)], "i422", r"needs \(4, 3\)"),
        ([(4, 6), (4, 3), (4, 3)], "i444", r"needs \(4, 6\)"),
        ([(4, 6), (2, 6)], "i420", r"3 plane\(s\), not 2"),
        ([], "nv12", r"2 plane\(s\), not 0"),
        ([(4, 6, 3), (2, 6)], "nv12", "the Y plane"),
        ([(4, 6), (0, 6)], "nv12", "no pixels"),
        ([(4, 6), (2, 6)], "p010", "stored as uint16, not uint8"),
        ([(4, 6, 3)], "rgb", "from_planes takes 'nv12'"),
    ],
)
def test_planes_that_do_not_fit_their_format(shapes, format, cause):
    with pytest.raises(sp.InputError, match=cause):
        sp.Image.from_planes([noise(*shape) for shape in shapes], format)


@pytest.mark.parametrize("planes", [None, 3, [None, None], [[[1]], [[1, 2]]]])
def test_planes_that_are_not_arrays(planes):
    with pytest.raises(sp.InputError, match="array"):
        sp.Image.from_planes(planes, "nv12")


@pytest.mark.parametrize(
    ("shape", "settings", "cause"),
    [
        ((4, 6, 3), {"format": "RGB"}, "format must be"),
        ((4, 6, 3), {"format": ["rgb"]}, "format must be"),
        ((3, 4, 6), {"format": "rgb"}, "looks channels-first"),
        ((5, 4, 6), {"format": "rgb"}, "rgb has 3 channel"),
        ((4, 6), {"format": "rgb"}, "rgb has 3 channel"),
        ((4, 6, 3), {"axes": "HHC"}, "axes must be"),
        ((4, 6), {"axes": "CHW"}, "neither an image"),
        ((4, 6, 3), {"axes": "NHWC"}, "neither an image"),
        ((6,), {}, "neither an image"),
        ((), {}, "neither an image"),
        ((1, 2, 4, 6, 3), {}, "neither an image"),
        ((4, 6, 3), {"format": "rgb", "matrix": "bt709"}, "describe YUV"),
        ((6, 4), {"format": "nv12", "matrix": "709"}, "matrix must be"),
        ((6, 4), {"format": "nv12", "range": "tv"}, "range must be"),
        ((6, 4), {"format": "nv12", "axes": "HW"}, "takes no axes"),
        ((7, 4), {"format": "nv12"}, "from_planes for odd sizes"),
        ((6, 5), {"format": "i420"}, "from_planes for odd sizes"),
        ((6, 4), {"format": "i444"}, "use Image.from_planes"),
        ((4, 5, 2), {"format": "yuyv"}, "even width"),
    ],
)
def test_descriptions_that_do_not_fit_the_array(shape, settings, cause):
    with pytest.raises(sp.InputError, match=cause):
        sp.Image(np.zeros(shape, np.uint8), **settings)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        *[(noise(*shape), "no pixels") for shape in [(0, 4), (4, 0, 3), (4, 4, 0), (0, 4, 4, 3)]],
        *[(np.zeros((4, 4), dtype), dtype) for dtype in ("float64", "int64", "bool", ">u2")],
        (None, "NoneType is not an image"),
        ([noise(4, 4)], "list is not an image"),
    ],
)
def test_errors_name_the_index_in_the_batch(bad, cause):
    with pytest.raises(sp.InputError, match=f"^image 3: .*{cause}"):
        AS_IS([noise(2, 4, 4, 3), noise(4, 4, 3), bad], device="reference")


def test_an_empty_list_is_refused():
    with pytest.raises(sp.InputError, match="empty"):
        AS_IS([], device="reference")


def test_a_bare_colour_array_must_say_its_order():
    array = noise(4, 4, 3)
    with pytest.raises(sp.SamepixError, match=r"^image 1 .*RGB or BGR"):
        RGB([sp.Image(array, "bgr"), array], device="reference")


@pytest.mark.parametrize("format", ["nv12", "i420", "yv12"])
def test_an_image_follows_a_refilled_frame_with_gaps_between_its_rows(format, device):
    memory = np.zeros((12, 16), np.uint8)
    image, pipe = sp.Image(memory[:, :8], format), sp.Pipeline(sp.Convert("rgb"))
    memory[:] = np.random.default_rng(0).integers(0, 256, memory.shape)
    expected = cv2.cvtColor(memory[:, :8].copy(), getattr(cv2, f"COLOR_YUV2RGB_{format.upper()}"))
    assert_array_equal(pipe(image, device=device).numpy()[0], expected)


def test_a_batch_without_rows_is_no_image():
    empty = sp.Pipeline()(np.zeros((4, 4, 3), np.uint8), regions=[])
    with pytest.raises(sp.InputError, match="has no pixels"):
        sp.Image(empty)

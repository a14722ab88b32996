"""Building ops: bad arguments, `like` names, equality, and the way back to the source."""

import itertools
import pickle

import numpy as np
import pytest

import samepix as sp
from samepix.arithmetic.resize.libraries import RESIZERS
from samepix.arithmetic.resize.taps import Method
from samepix.core.spec import ImageSpec
from tests.support.contracts import shape_after
from tests.support.noise import noise


def resize(*size, **settings):
    return sp.Resize(*size, **{"filter": "bilinear", "like": "pillow"} | settings)


# How to build it, then the op, the value and the fix that the message must name.
BAD_ARGUMENTS = [
    (lambda: resize(), "Resize", "size", "shorter=256"),
    (lambda: resize((None, None)), "Resize", "size", "shorter=256"),
    (lambda: resize(0), "Resize", "not 0", "from 1"),
    (lambda: resize((4, -3)), "Resize", "-3", "from 1"),
    (lambda: resize(1 << 31), "Resize", "2147483648", "2,147,483,647"),
    (lambda: resize(22.5), "Resize", "22.5", "an integer"),
    (lambda: resize(True), "Resize", "True", "an integer"),
    (lambda: resize("224"), "Resize", "'224'", "an integer"),
    (lambda: resize((3, 8, 8)), "Resize", "(3, 8, 8)", "(height, width)"),
    (lambda: resize(8, shorter=4), "Resize", "size=8", "cannot be combined with shorter or longer"),
    (lambda: resize(shorter=9, longer=4), "Resize", "longer=4", "at least shorter=9"),
    (lambda: resize(8, multiple_of=0), "Resize", "not 0", "from 1"),
    (lambda: resize(8, only="down"), "Resize", "'down'", "'shrink'"),
    (lambda: resize(8, rounding="up"), "Resize", "'up'", "'mmcv'"),
    (lambda: resize(8, filter="area"), "Resize", "'area'", "'box'"),
    (lambda: resize(8, filter=np.arange(2)), "Resize", "[0, 1]", "'bicubic'"),
    (lambda: resize(8, filter="lanczos", like="opencv"), "Resize", "'lanczos'", "'area'"),
    (lambda: resize(8, like="PIL"), "Resize", "'PIL'", "'pillow'"),
    (lambda: resize(8, like="pillow-new"), "Resize", "'pillow-new'", "'pillow-13.0'"),
    (lambda: resize(8, like=None), "Resize", "None", "'opencv'"),
    (lambda: resize(8, antialias=False), "Resize", "antialias=False", "like='torchvision'"),
    (lambda: resize(8, like="opencv", antialias=True), "Resize", "antialias=True", "leave it out"),
    (lambda: resize(8, antialias="yes"), "Resize", "'yes'", "False or True"),
    (
        lambda: resize(8, filter="lanczos", like="torchvision", antialias=False),
        *("Resize", "antialias=False", "leave it out"),
    ),
    (lambda: sp.Letterbox((8, None)), "Letterbox", "None", "an integer"),
    (lambda: sp.Letterbox(8, stride=-32), "Letterbox", "-32", "from 1"),
    (lambda: sp.Letterbox(8, fill="gray"), "Letterbox", "'gray'", "a number"),
    (lambda: sp.Letterbox(8, like="yolo"), "Letterbox", "'yolo'", "'opencv'"),
    (lambda: sp.CenterCrop(0), "CenterCrop", "not 0", "from 1"),
    (lambda: sp.CenterCrop(8, like="pillow"), "CenterCrop", "'pillow'", "'transformers-pillow'"),
    (lambda: sp.Crop(top=-1, left=0, height=1, width=1), "Crop", "-1", "top must be from 0"),
    (lambda: sp.Crop(top=0, left=0, height=1, width=0), "Crop", "not 0", "width must be from 1"),
    (lambda: sp.Pad(), "Pad", "edges", "to_largest"),
    (lambda: sp.Pad(8, edges=1), "Pad", "edges", "either"),
    (lambda: sp.Pad(edges=(1, 2)), "Pad", "(1, 2)", "(top, bottom, left, right)"),
    (lambda: sp.Pad(edges=-1), "Pad", "-1", "from 0"),
    (lambda: sp.Pad(edges=1, align="center"), "Pad", "'center'", "leave align"),
    (lambda: sp.Pad(8, align="middle"), "Pad", "'middle'", "'center'"),
    (lambda: sp.Pad(to_largest="yes"), "Pad", "'yes'", "False or True"),
    (lambda: sp.Pad(8, fill=()), "Pad", "fill is empty", "one number"),
    (lambda: sp.Flip("x"), "Flip", "'x'", "'horizontal'"),
    (lambda: sp.Rotate90(0.5), "Rotate90", "0.5", "an integer"),
    (lambda: sp.Convert("RGB"), "Convert", "'RGB'", "'rgb'"),
    (lambda: sp.Convert("rgb", source="hsv"), "Convert", "'hsv'", "'bgr'"),
    (lambda: sp.Convert("rgb", source="nv12"), "Convert", "'nv12'", "Image(array"),
    (lambda: sp.Convert("rgb", like="skimage"), "Convert", "'skimage'", "'pillow'"),
    (lambda: sp.Convert("rgba", background=0), "Convert", "rgba", "leave background out"),
    (lambda: sp.Convert("rgb", background=256), "Convert", "256", "0 to 255"),
    (lambda: sp.Convert("gray", background=(1, 2, 3)), "Convert", "3 values", "one value for each"),
    (lambda: sp.Normalize(std=0), "Normalize", "std=0", "use 1"),
    (lambda: sp.Normalize(std=(1, 1e-60, 1)), "Normalize", "1e-60", "use 1"),
    (lambda: sp.Normalize(divisor=0), "Normalize", "divisor=0", "use 1"),
    (lambda: sp.Normalize(float("nan")), "Normalize", "nan", "finite"),
    (lambda: sp.Normalize(1e39), "Normalize", "1e+39", "finite"),
    (
        lambda: sp.Normalize(1e38, divisor=255, like="mmcv"),
        "Normalize",
        "1e+38",
        "units of x / divisor",
    ),
    (lambda: sp.Normalize((1, 2), (1, 2, 3)), "Normalize", "2 values", "one for each channel"),
    (lambda: sp.Normalize(like="timm"), "Normalize", "'timm'", "'totensor'"),
    (lambda: sp.Normalize(like="totensor-2"), "Normalize", "'totensor-2'", "'totensor'"),
    (lambda: sp.Cast(np.float64), "Cast", "'float64'", "'float32'"),
    (lambda: sp.Layout("NCHW"), "Layout", "'NCHW'", "batch axis"),
    (lambda: sp.Layout((2, 0, 1)), "Layout", "(2, 0, 1)", "'CHW'"),
]


@pytest.mark.parametrize(("build", "op", "value", "fix"), BAD_ARGUMENTS)
def test_bad_argument(build, op, value, fix):
    with pytest.raises(sp.PipelineError, match=f"^{op}: ") as refusal:
        build()
    assert value in str(refusal.value)
    assert fix in str(refusal.value)


RGB = noise(6, 8, 3)
MISFITS = [
    ([sp.Crop(top=2, left=0, height=5, width=8)], RGB, "6x8", "Pad or Resize"),
    ([sp.Convert("rgb")], RGB, "RGB or BGR", "source="),
    ([sp.Convert("rgb", source="rgba")], RGB, "3 channels", "correct source"),
    ([sp.Convert("rgb", source="rgb")], noise(5, 6, 8), "8 channels", "axes='CHW'"),
    ([sp.Normalize(), sp.Convert("gray", source="rgb")], RGB, "float32", "before Normalize"),
    ([sp.Normalize((0.1, 0.2, 0.3))], noise(6, 8), "1 channel", "Convert first"),
    ([sp.Pad(9, fill=0.5)], RGB, "0.5", "pad after Normalize"),
    ([sp.Letterbox(9, fill=300)], RGB, "300", "0 to 255"),
    ([sp.Layout("HW")], RGB, "3 channels", "Convert('gray')"),
    ([resize(multiple_of=32, rounding="rapidocr")], RGB, "0x0", "Pad the image"),
    ([resize(10**6)], RGB, "1000000x1000000", "set_limits"),
]


@pytest.mark.parametrize(("ops", "image", "value", "fix"), MISFITS)
def test_op_that_does_not_fit_the_image(ops, image, value, fix):
    step = f"step {len(ops)}, {type(ops[-1]).__name__}: "
    with pytest.raises(sp.PipelineError, match=step) as refusal:
        sp.Pipeline(*ops)(image, device="reference")
    assert value in str(refusal.value)
    assert fix in str(refusal.value)


def test_yuv_needs_convert_first():
    with pytest.raises(sp.PipelineError, match=r"nv12 .* Convert\('rgb'\)"):
        sp.Pipeline(resize(4))(sp.Image(noise(6, 4), "nv12"), device="reference")


def resize_like(like):
    return resize(8, like=like)


def normalize_like(like):
    return sp.Normalize(like=like)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("build", "arithmetic", "names"),
    [
        (
            resize_like,
            "pillow-13.0",
            ["pillow", "pillow-13", "pillow-13.0.0", "pillow-13.0.0.dev0"],
        ),
        (resize_like, "pillow-12.3", ["pillow-12", "pillow-12.2", "pillow-12.2.1"]),
        (resize_like, "pillow-12.1", ["pillow-9.5", "pillow-11", "pillow-12.0", "pillow-12.1.1"]),
        (resize_like, "opencv-5.1", ["opencv", "opencv-5", "opencv-5.0.0"]),
        (resize_like, "opencv-4.14", ["opencv-4", "opencv-4.10", "opencv-4.12.0.88"]),
        (resize_like, "torchvision-0.29", ["torchvision", "torchvision-0.29.1+cu130"]),
        (normalize_like, "opencv", ["opencv-4", "opencv-4.11", "opencv-5.1.0"]),
        (normalize_like, "opencv-4.10", ["opencv-4.10.0"]),
        (normalize_like, "mmcv", ["mmcv-2.2.0"]),
        (normalize_like, "mmcv-opencv-4", []),
        (lambda like: sp.Convert("gray", like=like), "pillow", ["pillow-11.3"]),
        (lambda like: sp.CenterCrop(8, like=like), "transformers", ["transformers-5.27.1"]),
    ],
)
def test_names_resolve_to_one_arithmetic(build, arithmetic, names):
    assert {build(name).like for name in [arithmetic, *names]} == {arithmetic}


@pytest.mark.parametrize(
    ("build", "name", "nearest", "arithmetic"),
    [
        (resize_like, "pillow-14", "13.0", "pillow-13.0"),
        (resize_like, "pillow-13.1.0", "13.0", "pillow-13.0"),
        (resize_like, "pillow-8.4", "9.5", "pillow-12.1"),
        (resize_like, "opencv-4.15", "4.14", "opencv-4.14"),
        (normalize_like, "opencv-4.5", "4.10", "opencv-4.10"),
        (lambda like: sp.Letterbox(8, like=like), "opencv-6", "5.1", "opencv-5.1"),
        (lambda like: sp.load("clip", like=like).ops[1], "pillow-14", "13.0", "pillow-13.0"),
    ],
)
def test_unknown_release_warns_at_the_callers_line(build, name, nearest, arithmetic):
    with pytest.warns(UserWarning, match=f"arithmetic of {nearest}") as caught:
        assert build(name).like == arithmetic
    assert [warning.filename for warning in caught] == [__file__]


ALIKE = [
    [resize(8), resize([8, 8], like="pillow-13", antialias=True), resize(np.array([8, 8]))],
    [resize(8, like="pillow-12")],
    [resize(shorter=8), resize(shorter=np.int64(8), rounding="torchvision")],
    [resize(8, filter="nearest", like="torchvision", antialias=on) for on in (None, True, False)],
    [sp.Letterbox(8), sp.Letterbox((8, 8), fill=[114.0], like="opencv-5")],
    [sp.CenterCrop(8), sp.CenterCrop([8, 8], like="torchvision-0.29")],
    [sp.Pad(8), sp.Pad((8, 8), fill=-0.0)],
    [sp.Pad(edges=2), sp.Pad(edges=[2, 2, 2, 2])],
    [sp.Rotate90(3), sp.Rotate90(-1), sp.Rotate90(7)],
    [sp.Normalize((0.5, 1), 2), sp.Normalize(np.float32([0.5, 1]), [2.0], divisor=None)],
    [sp.Cast("float16"), sp.Cast(np.float16), sp.Cast(np.dtype("f2"))],
    [sp.Convert("rgb", background=9), sp.Convert("rgb", like="opencv-4", background=[9.0])],
]


@pytest.mark.parametrize("ops", ALIKE)
def test_equal_ops_are_indistinguishable(ops):
    for op in [*ops, pickle.loads(pickle.dumps(ops[0]))]:
        assert (op, hash(op), repr(op)) == (ops[0], hash(ops[0]), repr(ops[0]))


def test_different_ops_differ():
    assert len({ops[0] for ops in ALIKE}) == len(ALIKE)


def test_tap_rules_that_differ_print_differently():
    """Compiled kernels are found by their rules' reprs."""
    rules = {
        rule
        for resizer in RESIZERS.values()
        for method in itertools.product(
            resizer.versions.values(), resizer.filters, resizer.antialias
        )
        for dtype in ("uint8", "uint16")
        for part in resizer.passes(Method(*method), ImageSpec(9, 9, 3, dtype), (4, 5))
        for rule in (part.rows, part.columns)
    }
    assert len(set(map(repr, rules))) == len(rules)


def test_an_op_does_not_follow_its_arguments():
    mean = [0.1, 0.2, 0.3]
    op = sp.Normalize(mean)
    mean[0] = 9
    assert op.mean == (0.1, 0.2, 0.3)
    with pytest.raises(AttributeError):
        op.mean = mean


@pytest.mark.parametrize(
    ("settings", "source", "size"),
    [
        ({"size": (48, None)}, (100, 333), (48, 159)),
        ({"size": (None, 48), "rounding": "mmcv"}, (333, 100), (160, 48)),
        ({"longer": 10}, (1, 500), (1, 10)),
        ({"shorter": 50, "only": "shrink"}, (20, 30), (20, 30)),
        ({"shorter": 50, "only": "shrink"}, (200, 300), (50, 75)),
        ({"shorter": 50, "only": "enlarge"}, (200, 300), (200, 300)),
        ({"multiple_of": 14}, (5, 22), (14, 28)),
        ({"multiple_of": 14, "rounding": "mmcv"}, (15, 28), (28, 28)),
    ],
)
def test_sizes(settings, source, size):
    assert shape_after(resize(**settings), source) == size


GEOMETRY = [
    sp.Resize((31, 19), filter="nearest", like="pillow"),
    sp.Resize(shorter=9, filter="nearest-exact", like="torchvision"),
    sp.CenterCrop((8, 25)),
    sp.CenterCrop((26, 7), like="transformers-pillow"),
    sp.Crop(top=2, left=1, height=5, width=4),
    sp.Pad(edges=(1, 2, 5, 0)),
    sp.Pad(30, align="bottom-right"),
    sp.Pad(multiple_of=8, align="center"),
    sp.Flip("horizontal"),
    sp.Flip("vertical"),
    *[sp.Rotate90(turns) for turns in (1, 2, 3)],
]


def marked(height, width):
    """Return an image whose pixels are their own centres' x and y, so only padding is 0."""
    return np.indices((height, width), np.float32)[::-1].transpose(1, 2, 0) + 0.5


@pytest.mark.parametrize("first", GEOMETRY)
def test_moved_pixels_map_back_to_where_they_came_from(first):
    others = [op for op in GEOMETRY if op is not first]
    for rest in [(), *itertools.product(others, [sp.Cast("float32"), *GEOMETRY[2::3]])]:
        ops = first, *rest
        result = sp.Pipeline(*ops)(marked(13, 17), device="reference")[0]
        pixels = result.numpy()
        shown = pixels[..., 0] > 0
        found = result.to_source(marked(*shown.shape))
        resizes = sum(isinstance(op, sp.Resize) for op in ops)
        # A nearest pixel's centre is within half a pixel; a second resize's are up to 2 long.
        slack = [0, 0.5, 1.5][resizes]
        assert np.abs(found - pixels)[shown].max(initial=0) <= slack + 1e-9, ops
        np.testing.assert_array_equal(result.mask(), shown, err_msg=str(ops))


@pytest.mark.parametrize(("source", "stride"), [((30, 70), None), ((91, 20), None), ((30, 70), 8)])
def test_letterbox_maps_back(source, stride):
    pipe = sp.Pipeline(sp.Letterbox((45, 50), fill=0, stride=stride), sp.Layout("CHW"))
    result = pipe(marked(*source), device="reference")[0]
    pixels = result.numpy().transpose(1, 2, 0)
    shown = pixels[..., 0] > 0
    np.testing.assert_array_equal(result.mask(), shown)
    # A bilinear reduction of coordinates gives the coordinates at which it sampled.
    found = result.to_source(marked(*shown.shape))
    np.testing.assert_allclose(found[shown], pixels[shown], atol=1e-4)


@pytest.mark.parametrize("op", GEOMETRY[5:])
def test_boxes_map_back_with_their_low_corner_first(op):
    image = np.zeros((13, 17), np.uint8)
    image[2:5, 7:16] = 1
    result = sp.Pipeline(sp.Rotate90(), op)(image, device="reference")[0]
    rows, columns = np.nonzero(result.numpy())
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert result.to_source([box]).tolist() == [[7, 2, 16, 5]]

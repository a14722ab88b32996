"""Exported pipelines give the bits of `reference`, with and without graph optimisations."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import samepix as sp
from samepix.arithmetic.normalization import NORMALIZATIONS
from samepix.arithmetic.sizes import aspect
from samepix.arithmetic.sizes.rules import rules_with
from samepix.core.spec import RGB_FORMATS
from samepix.export import bilinear
from samepix.importers.presets import PRESETS
from samepix.models import open_vino
from tests.support.cases import (
    CORES,
    IMAGENET,
    RESIZES,
    TENSOR_GRAYS,
    WIDE_TYPES,
    random_size,
    resize_id,
)
from tests.support.exporting import (
    assert_exports,
    assert_same_bits,
    dims,
    reference,
    session,
)
from tests.support.noise import noise

NEAREST = {"filter": "nearest", "like": "opencv"}
# For 12x18: unchanged axes, whole factors, either pass first, enlarging and one-pixel sides.
AROUND_12_BY_18 = [
    *[(12, 18), (12, 40), (31, 18), (24, 36), (36, 36), (12, 54), (12 * 49, 18), (60, 19)],
    *[(13, 70), (50, 77), (5, 7), (5, 90), (90, 5), (1, 1), (1, 33), (33, 1), (2, 3), (431, 4)],
]
ODD_SIZES = [(1, 1), (1, 9), (9, 1), (2, 3), (16, 16), (20, 30), (31, 17), (40, 41), (7, 95)]


def seeded_sizes(count, longest=70):
    rng = np.random.default_rng(longest)
    return [random_size(rng, longest) for _ in range(count)]


@pytest.mark.parametrize(
    "settings", [*RESIZES, CORES["fixed"] | {"like": "pillow-12.3"}], ids=resize_id
)
def test_resize_of_bytes(settings, tmp_path):
    pipe = sp.Pipeline(sp.Resize((12, 18), **settings))
    assert_exports(pipe, AROUND_12_BY_18 + seeded_sizes(10), tmp_path)


@pytest.mark.parametrize("settings", RESIZES, ids=resize_id)
def test_resize_of_floats(settings, tmp_path):
    pipe = sp.Pipeline(IMAGENET, sp.Resize((12, 18), **settings))
    assert_exports(pipe, AROUND_12_BY_18, tmp_path)


@pytest.mark.parametrize("settings", RESIZES, ids=resize_id)
def test_long_axes_show_any_rewritten_rounding(settings, tmp_path):
    lengths = np.random.default_rng(0).integers(2, 3000, 12).tolist()
    pipe = sp.Pipeline(sp.Resize((2, 1470), **settings))
    assert_exports(pipe, [(2, n) for n in (*lengths, 30, 210, 490, 2940)], tmp_path, "gray")


@pytest.mark.parametrize(
    "settings",
    [CORES["linear"], CORES["fixed"], {"like": "torchvision", "filter": "bicubic"}],
    ids=resize_id,
)
def test_resizes_in_many_parts_and_before_a_crop(settings, tmp_path, monkeypatch):
    for module in "bands", "bilinear":
        monkeypatch.setattr(f"samepix.export.{module}._PART_BYTES", 3000)
    # Black and white pixels make the sums saturate.
    monkeypatch.setattr("tests.support.exporting.noise", lambda *shape: noise(*shape) // 128 * 255)
    ops = sp.Resize((37, 29), **settings), sp.CenterCrop((23, 40)), sp.Layout("CHW")
    assert_exports(sp.Pipeline(*ops), [(11, 9), (60, 70), (203, 190), (37, 300)], tmp_path)


def test_float32_gives_every_product_of_opencvs_bilinear():
    sums = np.arange(bilinear.MAX_SUM + 1)
    floats = sums.astype(np.float32)
    for weight, (first, second) in enumerate(zip(*bilinear.exact_factors(), strict=True)):
        assert np.array_equal((floats * first * second).astype(int), sums * weight >> 16)
        assert first == 1 or 2 * weight > bilinear.MAX_WEIGHT + 1  # the lighter tap has no first


@pytest.mark.parametrize("source", ["rgb", "rgba"])
def test_torchvisions_nearest_exact_changes_kernel_with_the_result(source, tmp_path):
    resize = sp.Resize((41, None), filter="nearest-exact", like="torchvision")
    sizes = [(2, 3), (2, 4), (2, 5), (2, 30)]  # from (2, 5) on, the sides add up to over 128
    for layout in ("HWC", "CHW"):
        assert_exports(sp.Pipeline(sp.Layout(layout), resize), sizes, tmp_path, source)


@pytest.mark.parametrize("dtype", WIDE_TYPES)
def test_resize_of_other_types(dtype, tmp_path):
    widened = sp.Normalize(divisor=1 / 250), sp.Cast(dtype)
    pipe = sp.Pipeline(*widened, sp.Resize((12, 18), **CORES["fixed"]))
    assert_exports(pipe, AROUND_12_BY_18, tmp_path)


@pytest.mark.parametrize("core", CORES)
def test_resize_with_alpha(core, tmp_path):
    pipe = sp.Pipeline(sp.Resize((12, 18), **CORES[core]))
    assert_exports(pipe, AROUND_12_BY_18, tmp_path, "rgba")


@pytest.mark.slow
@pytest.mark.parametrize("rounding", rules_with("rounding"))
def test_size_rules(rounding, tmp_path):
    for settings in (
        {"shorter": 21},
        {"shorter": 20, "longer": 33},
        {"size": (None, 27), "only": "enlarge"},
        {"longer": 40, "only": "shrink", "multiple_of": 8},
        *[{"size": (22, 35), "fit": fit, "multiple_of": 2} for fit in aspect.FITS],
    ):
        pipe = sp.Pipeline(sp.Resize(**settings, rounding=rounding, **NEAREST))
        assert_exports(pipe, ODD_SIZES + seeded_sizes(12), tmp_path, "gray")


@pytest.mark.parametrize(
    "op",
    [
        *[
            sp.Resize((8, 40), rounding=name, **NEAREST)
            for name in ("paddleocr-line", "paddlex-line")
        ],
        sp.ops.WithSizeRule(sp.Pad(1, align="center", fill=(1, 2, 3)), "square"),
        sp.Resize(shorter=50, rounding="paddlex", multiple_of=32, **NEAREST),
        *[sp.CenterCrop((16, 19), like=like) for like in aspect.CENTER_CROPS],
        sp.Crop(top=1, left=2, height=6, width=9),
        sp.Letterbox((32, 48), fill=(1, 2, 3)),
        sp.Letterbox(32, stride=8, only="shrink"),
        sp.Pad((18, 20), align="center", fill=7),
        sp.Pad(multiple_of=7, align="bottom-right", fill=(9, 8, 7)),
        sp.Pad(edges=(1, 0, 2, 3)),
        sp.Pad(to_largest=True),
        *[sp.Flip(direction) for direction in ("horizontal", "vertical")],
        *[sp.Rotate90(turns) for turns in range(4)],
        *[sp.Layout(axes) for axes in ("CHW", "WHC", "HCW")],
    ],
    ids=lambda op: type(op).__name__,
)
def test_geometry(op, tmp_path):
    assert_exports(sp.Pipeline(op), [*ODD_SIZES, (3, 1300)], tmp_path)


def test_paddlex_caps_the_longer_side(tmp_path):
    pipe = sp.Pipeline(sp.Resize(shorter=64, only="enlarge", rounding="paddlex", **NEAREST))
    assert_exports(pipe, [(40, 2500), (40, 2501), (4100, 70)], tmp_path, "gray")


@pytest.mark.parametrize("source", RGB_FORMATS)
def test_convert(source, tmp_path):
    for op in (
        *map(sp.Convert, RGB_FORMATS),
        sp.Convert("gray", like="pillow", background=30),
        *[sp.Convert("gray", like=like) for like in TENSOR_GRAYS],
        sp.Convert("bgr", background=(1, 100, 255)),
    ):
        assert_exports(sp.Pipeline(op), [(1, 1), (61, 67)], tmp_path, source)


@pytest.mark.parametrize("like", TENSOR_GRAYS)
def test_gray_of_floats(like, tmp_path):
    again = sp.Normalize(IMAGENET.mean, IMAGENET.std, divisor=255)
    pipe = sp.Pipeline(IMAGENET, sp.Convert("gray", like=like), sp.Convert("rgb"), again)
    assert_exports(pipe, [(1, 1), (161, 167)], tmp_path)


@pytest.mark.parametrize("like", NORMALIZATIONS)
def test_normalize(like, tmp_path):
    op = sp.Normalize(IMAGENET.mean, IMAGENET.std, like=like)
    assert_exports(sp.Pipeline(op), [(40, 41)], tmp_path)
    assert_exports(sp.Pipeline(sp.Cast("float32"), sp.Rotate90(), op), [(40, 41)], tmp_path)


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", *WIDE_TYPES])
@pytest.mark.parametrize("divisor", [2, 0.003, 1e-8])
def test_cast_rounds_and_saturates(dtype, divisor, tmp_path):
    spread = sp.Normalize(100 / divisor, divisor=divisor), sp.Flip("vertical")
    assert_exports(sp.Pipeline(*spread, sp.Cast(dtype), sp.Cast("float32")), [(30, 30)], tmp_path)


def test_no_ops_and_no_channel_axis(tmp_path):
    assert_exports(sp.Pipeline(), ODD_SIZES, tmp_path)
    assert_exports(sp.Pipeline(sp.Convert("gray"), sp.Layout("WH")), ODD_SIZES, tmp_path)


@pytest.mark.parametrize("name", PRESETS)
def test_presets(name, tmp_path, capfd):
    assert_exports(sp.load(name), [(1, 1), (97, 61), (375, 500)], tmp_path)
    assert "onnxruntime" not in capfd.readouterr().err  # it logs its optimiser's warnings there


@pytest.mark.peers
def test_openvino_keeps_the_rounding_of_a_division(tmp_path):
    pipe, photo = sp.Pipeline(sp.CenterCrop(16), sp.Normalize(), sp.Layout("CHW")), noise(20, 30, 3)
    sp.export_onnx(pipe, tmp_path / "out.onnx")
    model = open_vino.runtime().Core().compile_model(tmp_path / "out.onnx", "CPU")
    assert_same_bits(model(photo[None])[0], reference(pipe, photo))


def random_op(rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    fill = pick(0, 114, (3, 200, 77))
    return pick(
        *[sp.Resize(random_size(rng), **pick(*RESIZES))] * 2,
        *[sp.Resize(shorter=int(rng.integers(1, 40)), longer=80, **pick(*RESIZES))] * 2,
        sp.Letterbox(random_size(rng), fill=fill, stride=pick(None, 8)),
        sp.CenterCrop(random_size(rng, 40), like=pick(*aspect.CENTER_CROPS)),
        sp.Crop(top=pick(0, 5), left=pick(0, 1), height=pick(1, 9), width=pick(2, 17)),
        sp.Pad(random_size(rng), multiple_of=pick(None, 7), align="center", fill=fill),
        sp.Flip(pick("horizontal", "vertical")),
        sp.Rotate90(pick(1, 2, 3)),
        sp.Convert(pick(*RGB_FORMATS)),
        sp.Normalize(rng.uniform(0, 1, 3), rng.uniform(0.1, 1), like=pick(*NORMALIZATIONS)),
        sp.Cast(pick("uint8", *WIDE_TYPES)),
        sp.Layout(pick("CHW", "HWC", "WCH")),
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(50))
def test_random_pipelines(seed, tmp_path):
    rng = np.random.default_rng(seed)
    source, ops = str(rng.choice(["rgb", *RGB_FORMATS])), []
    example = sp.Image(noise(33, 45, len(RGB_FORMATS[source])), source)
    for op in [random_op(rng) for _ in range(rng.integers(2, 7))]:
        try:
            sp.Pipeline(*ops, op).shapes(example)
        except sp.PipelineError:
            continue
        ops.append(op)
    tried = [(33, 45), (1, 1), *[random_size(rng) for _ in range(4)]]
    assert_exports(sp.Pipeline(*ops), tried, tmp_path, source)


@pytest.mark.parametrize(
    ("pipe", "shape"),
    [
        (sp.load("imagenet"), [1, 3, 224, 224]),
        (sp.load("yolo"), [1, 3, 640, 640]),
        (sp.load("ppocr-det"), [1, 3, None, None]),
        (sp.Pipeline(sp.Resize((48, None), **NEAREST), sp.Rotate90()), [1, None, 48, 3]),
    ],
)
def test_known_lengths_are_declared(pipe, shape, tmp_path):
    sp.export_onnx(pipe, tmp_path / "a.onnx")
    model = onnx.load(tmp_path / "a.onnx")
    assert [(x.name, dims(x)) for x in model.graph.input] == [("image", [1, None, None, 3])]
    assert [(x.name, dims(x)) for x in model.graph.output] == [("pixels", shape)]
    assert [entry.domain for entry in model.opset_import] == [""]


def test_source_decides_the_channel_order_and_not_the_preset(tmp_path):
    pipe, bgr = sp.load("yolo"), noise(20, 30, 3)
    sp.export_onnx(pipe, tmp_path / "a.onnx", source="bgr")
    (actual,) = session(tmp_path / "a.onnx").run(None, {"image": bgr[None]})
    assert_same_bits(actual, pipe(bgr, device="reference").numpy())
    assert_same_bits(actual, reference(pipe, bgr[..., ::-1], "rgb"))


def test_an_empty_image_stops_the_run(tmp_path):
    sp.export_onnx(sp.load("imagenet"), tmp_path / "a.onnx")
    with pytest.raises(Exception, match="the image has no pixels"):
        session(tmp_path / "a.onnx").run(None, {"image": np.zeros((1, 0, 5, 3), np.uint8)})


TWELVE_MEGAPIXELS = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np, onnxruntime
photo = np.random.default_rng(0).integers(0, 256, (1, 3000, 4000, 3), np.uint8)
np.save(sys.argv[2], onnxruntime.InferenceSession(sys.argv[1]).run(None, {"image": photo})[0])
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from Linux")
def test_a_twelve_megapixel_photo_needs_a_few_copies_of_itself(tmp_path):
    pipe, files = sp.load("imagenet"), [tmp_path / "a.onnx", tmp_path / "a.npy"]
    sp.export_onnx(pipe, files[0])
    peak_kib = int(subprocess.check_output([sys.executable, "-c", TWELVE_MEGAPIXELS, *files]))
    photo = np.random.default_rng(0).integers(0, 256, (1, 3000, 4000, 3), np.uint8)
    assert_same_bits(np.load(files[1]), pipe(photo).numpy())
    assert peak_kib * 1024 < 14 * photo.nbytes


@pytest.mark.parametrize(
    ("ops", "source", "message"),
    [
        ([sp.Flip("vertical"), sp.ops.Laplacian()], "rgb", "step 2, Laplacian cannot be exported"),
        ([IMAGENET], "gray", "step 1, Normalize: mean has 3 values"),
        ([sp.CenterCrop(4), sp.Crop(top=0, left=0, height=5, width=1)], "rgb", "step 2, Crop"),
        ([sp.Resize(1 << 21, **NEAREST)], "rgb", "past the limit side"),
        ([sp.Normalize(sp.ops.PerImage([0, 1]))], "rgb", "step 1, Normalize .* PerImage"),
        ([], "nv12", "source must be 'gray', 'rgb'"),
    ],
)
def test_refusals_name_the_step_and_write_nothing(ops, source, message, tmp_path):
    with pytest.raises(sp.PipelineError, match=message):
        sp.export_onnx(sp.Pipeline(*ops), tmp_path / "a.onnx", source=source)
    assert not list(tmp_path.iterdir())

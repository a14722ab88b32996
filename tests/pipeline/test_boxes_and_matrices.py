"""Float boxes and matrices as `regions`, against NumPy and against the equivalent ops."""

import io
import pickle

import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.ImageOps
import pytest

import samepix as sp
from samepix.core.spec import YUV_FORMATS
from tests.support.cases import (
    CORES,
    assert_same_bytes,
    assert_same_rows,
    random_float_boxes,
    random_matrices,
    yuv_planes,
)
from tests.support.graphs import CHW, negation
from tests.support.noise import noise

IMAGE, OTHER = noise(20, 30, 3), noise(41, 17, 3)
SAMPLING = {"filter": "bilinear", "border": "constant", "like": "opencv-4"}
SMALL = sp.Resize((4, 8), **CORES["linear"])
CROP = sp.Pipeline(sp.CropBoxes(scale=1.25, aspect=2, outside="pad"), SMALL)
WARP = sp.Pipeline(sp.Warp(None, (4, 8), **SAMPLING))
BOXES = random_float_boxes(5, 20, 30)
AFFINE, PERSPECTIVE = random_matrices(5, 2), random_matrices(5, 3)
SETTINGS = [
    {},
    {"outside": "pad"},
    {"scale": 1.3},
    {"aspect": 0.75},
    {"scale": 1.25, "aspect": 1.5, "outside": "pad"},
]

each_kind = pytest.mark.parametrize(
    ("pipe", "regions"),
    [(CROP, BOXES), (WARP, AFFINE), (WARP, PERSPECTIVE)],
    ids=["boxes", "affine", "perspective"],
)


def cut(pixels, box, scale=1, aspect=None, outside="clip", black=0):
    """Apply `CropBoxes` in NumPy."""
    box = np.asarray(box, np.float64)
    if (scale, aspect) != (1, None):
        centre, sides = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]) * scale
        if aspect is not None:
            sides = np.maximum(sides, [sides[1] * aspect, sides[0] / aspect])
        box = np.concatenate([centre - sides / 2, centre + sides / 2])
    low, high = np.rint(box).astype(int).reshape(2, 2)
    limits = np.array(pixels.shape[1::-1])
    if outside == "clip":
        low, high = low.clip(0, limits), high.clip(0, limits)
    low = np.minimum(low, limits - 1)
    high = np.maximum(high, np.maximum(low, 0) + 1)
    y, x = np.mgrid[low[1] : high[1], low[0] : high[0]]
    inside = (x >= 0) & (x < limits[0]) & (y >= 0) & (y < limits[1])
    picked = pixels[y.clip(0, limits[1] - 1), x.clip(0, limits[0] - 1)]
    return np.where(inside[..., None], picked, np.array(black, pixels.dtype))


def assert_rows(batch, expected):
    assert len(batch) == len(expected)
    for row, array in zip(batch, expected, strict=True):
        np.testing.assert_array_equal(row.numpy(), array, strict=True)


def rotated_file(orientation):
    """Return a PNG with an EXIF orientation, and its upright pixels."""
    exif, file = PIL.Image.Exif(), io.BytesIO()
    exif[PIL.ExifTags.Base.Orientation] = orientation
    PIL.Image.fromarray(IMAGE).save(file, "PNG", exif=exif)
    return file.getvalue(), np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(file)))


@pytest.mark.parametrize(
    ("settings", "box", "expected"),
    [
        ({}, [0.5, 1.5, 8.5, 9.5], [0, 2, 8, 10]),
        ({}, [-3.2, 10.4, 40, 25], [0, 10, 30, 20]),
        ({}, [4.1, 4.1, 4.2, 4.1], [4, 4, 5, 5]),
        ({}, [29.7, 20, 31, 20], [29, 19, 30, 20]),
        ({}, [-4, 0, 0.3, 0], [0, 0, 1, 1]),
        ({"scale": 2}, [-1e308, -1e300, 1e308, 1e300], [0, 0, 30, 20]),
        ({"scale": 1.5}, [10, 6, 18, 10], [8, 5, 20, 11]),
        ({"scale": 0.5}, [10, 6, 18, 10], [12, 7, 16, 9]),
        ({"aspect": 1}, [10, 6, 18, 10], [10, 4, 18, 12]),
        ({"aspect": 3}, [10, 6, 18, 10], [8, 6, 20, 10]),
        ({"outside": "pad"}, [-3.2, 10.4, 40, 25], [-3, 10, 40, 25]),
        ({"outside": "pad"}, [-4, 0, 0.3, 2], [-4, 0, 1, 2]),
    ],
)
def test_where_a_box_ends_up(settings, box, expected):
    for tensor in sp.Pipeline(sp.CropBoxes(**settings))(IMAGE, regions=[box] * 3):
        height, width, _ = tensor.shape
        assert tensor.to_source([0, 0, width, height]).tolist() == expected


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_boxes_of_several_images(device, settings):
    pipe, images = sp.Pipeline(sp.CropBoxes(**settings)), [IMAGE, IMAGE, OTHER]
    regions = [random_float_boxes(60, 20, 30), [], np.float32(random_float_boxes(60, 41, 17))]
    pairs = [(image, box) for image, boxes in zip(images, regions, strict=True) for box in boxes]
    expected = [cut(*pair, **settings) for pair in pairs]
    batch = pipe(images, regions=regions, device=device)
    assert_rows(batch, expected)
    assert batch.source_index.tolist() == [0] * 60 + [2] * 60
    assert pipe.shapes(images, regions=regions) == [each.shape for each in expected]
    for tensor, (image, box) in zip(batch, pairs, strict=True):
        shown = cut(np.ones_like(image), box, **settings)[..., 0]
        np.testing.assert_array_equal(tensor.mask(), shown)


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("settings", SETTINGS[::4], ids=str)
def test_later_steps_see_only_the_crop(device, settings, core):
    later = sp.Resize((9, 7), **CORES[core]), sp.Normalize(0.4, 0.2), sp.Layout("CHW")
    boxes = random_float_boxes(20, 20, 30)
    batch = sp.Pipeline(sp.CropBoxes(**settings), *later)(IMAGE, regions=boxes, device=device)
    crops = [cut(IMAGE, box, **settings) for box in boxes]
    assert_same_rows(batch, sp.Pipeline(*later)(crops, device="reference"))


@pytest.mark.parametrize("range", ["limited", "full"])
@pytest.mark.parametrize("format", YUV_FORMATS)
def test_boxes_of_yuv_are_those_of_its_colours(device, format, range):
    frame = sp.Image.from_planes(yuv_planes(format, 20, 30), format, range=range)
    settings, boxes = SETTINGS[-1], random_float_boxes(8, 20, 30)
    crop, convert = sp.CropBoxes(**settings), sp.Convert("rgb")
    colours = sp.Pipeline(convert)(frame, device="reference").numpy()[0]
    expected = [cut(colours, box, **settings) for box in boxes]
    for ops in (crop, convert), (convert, crop):
        assert_rows(sp.Pipeline(*ops)(frame, regions=boxes, device=device), expected)


@pytest.mark.parametrize(
    ("format", "dtype", "black"),
    [("rgba", "uint8", (0, 0, 0, 255)), (None, "float32", (0,) * 4), ("gray", "uint16", (0,))],
)
def test_padding_is_black_and_opaque(device, format, dtype, black):
    pixels, box = noise(20, 30, len(black), dtype=dtype), [-2, -3, 33, 9]
    pipe = sp.Pipeline(sp.CropBoxes(outside="pad"))
    batch = pipe(sp.Image(pixels, format, axes="HWC"), regions=[box], device=device)
    assert_rows(batch, [cut(pixels, box, outside="pad", black=black)])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_regions_lie_in_the_upright_file(device, orientation):
    file, upright = rotated_file(orientation)
    boxes = random_float_boxes(9, *upright.shape[:2])
    for settings in SETTINGS[::4]:
        batch = sp.Pipeline(sp.CropBoxes(**settings))(file, regions=boxes, device=device)
        assert_rows(batch, [cut(upright, box, **settings) for box in boxes])
    ours, theirs = (WARP(each, regions=AFFINE, device=device) for each in (file, upright))
    assert_same_bytes(ours, theirs)
    np.testing.assert_array_equal(ours[1].to_source([2, 3]), theirs[1].to_source([2, 3]))


def test_each_box_may_have_its_own_scale_and_aspect(device):
    scales, aspects = [1, 1.5, 0.9, 2, 1], [None, 1, None, 0.5, 2]
    pipe = sp.Pipeline(sp.CropBoxes(scale=sp.PerImage(scales), aspect=sp.PerImage(aspects)))
    batch = pipe([IMAGE] * 3, regions=[BOXES[:2], [], BOXES[2:]], device=device)
    assert_rows(batch, [cut(IMAGE, *each) for each in zip(BOXES, scales, aspects, strict=True)])


def test_each_matrix_may_have_its_own_size(device):
    sizes = [3, (4, 9), 12, (7, 1), 3]
    pipe = sp.Pipeline(sp.Warp(None, sp.PerImage(sizes), **SAMPLING))
    fixed = sp.Pipeline(sp.Warp(sp.PerImage(AFFINE), sp.PerImage(sizes), **SAMPLING))
    assert_same_rows(pipe(IMAGE, regions=AFFINE, device=device), fixed([IMAGE] * 5))


@pytest.mark.parametrize("preset", ["imagenet", "yolo"])
def test_boxes_before_a_preset(device, preset):
    pipe, (file, upright) = sp.load(preset), rotated_file(6)
    boxes = [[1.2, -3, 17.5, 22.1], [8, 9.9, 25, 33]]
    crops = [sp.Image(cut(upright, box, 1.1), "rgb") for box in boxes]
    batch = sp.Pipeline(sp.CropBoxes(scale=1.1), *pipe.ops)(file, regions=boxes, device=device)
    assert_same_bytes(batch, pipe(crops))


@pytest.mark.parametrize("tool", ["torchvision", "transformers", "opencv"])
def test_boxes_before_an_imported_pipeline(device, tool):
    ops = sp.ReadAs(tool, files="rgb"), SMALL
    frame = sp.Image.from_planes(yuv_planes("nv12", 20, 30), "nv12")
    pipe, settings = sp.Pipeline(CROP.ops[0], *ops), vars(CROP.ops[0])
    for image in frame, rotated_file(3)[0], PIL.Image.fromarray(IMAGE), sp.Image(IMAGE, "bgr"):
        read = sp.Pipeline(ops[0])(image).numpy()[0]
        expected = sp.Pipeline(SMALL)([cut(read, box, **settings) for box in BOXES])
        assert_same_bytes(pipe(image, regions=BOXES, device=device), expected)


@pytest.mark.slow_on_gpus
@pytest.mark.parametrize("like", ["opencv-4", "opencv"])
@pytest.mark.parametrize("border", ["constant", "replicate"])
@pytest.mark.parametrize("filter", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("rows", [2, 3])
def test_matrices_act_as_they_do_in_the_op(device, rows, filter, border, like):
    sampling = {"filter": filter, "border": border, "like": like}
    matrices = [*random_matrices(8, rows), np.eye(rows, 3), -np.eye(rows, 3), np.eye(rows, 3) * 2]
    pipe = sp.Pipeline(sp.Warp(None, (13, 22), **sampling))
    batch = pipe([IMAGE, IMAGE, OTHER], regions=[matrices, [], matrices], device=device)
    assert batch.source_index.tolist() == [0] * 11 + [2] * 11
    for index, tensor in enumerate(batch):
        fixed = sp.Pipeline(sp.Warp(matrices[index % 11], (13, 22), **sampling))
        (expected,) = fixed([IMAGE, OTHER][index // 11], device=device)
        assert_same_bytes(tensor, expected)
        np.testing.assert_array_equal(tensor.mask(), expected.mask())
        np.testing.assert_array_equal(batch.mask()[index], expected.mask())


@pytest.mark.parametrize("rows", [2, 3])
@pytest.mark.parametrize("factor", [1e-300, 1e-160, 1e-30, 1e30, 1e160, 1e300])
def test_extreme_matrices_run_or_are_refused_alike_on_every_device(device, rows, factor):
    usual = random_matrices(3, rows)
    for matrix in usual[0] * factor, usual[0] * [1, 1, factor], usual[0] * [factor, 1, 1]:
        try:
            expected = WARP(IMAGE, regions=[matrix], device="reference")
        except sp.SamepixError:
            with pytest.raises(sp.SamepixError, match="region 3"):
                WARP(IMAGE, regions=[*usual, matrix], device=device)
        else:
            assert_same_bytes(WARP(IMAGE, regions=[*usual, matrix], device=device)[3], expected[0])


@each_kind
def test_the_images_of_one_array_have_their_own_regions(device, pipe, regions):
    images = noise(2, 20, 30, 3)
    for given in [regions[:3], regions[3:]], np.stack([regions[:2], regions[2:4]]):
        pairs = zip(images, given, strict=True)
        expected = [row for image, own in pairs for row in pipe(image, regions=own, device=device)]
        assert_same_rows(pipe(images, regions=given, device=device), expected)


@each_kind
def test_no_regions_give_an_empty_batch(device, pipe, regions):
    for images, none in (IMAGE, []), (IMAGE, regions[:0]), ([IMAGE, OTHER], [regions[:0], []]):
        batch = pipe(images, regions=none, device=device)
        assert (batch.numpy().shape, batch.mask().shape) == ((0, 4, 8, 3), (0, 4, 8))
        assert batch.source_index.tolist() == pipe.shapes(images, regions=none) == []
        assert pickle.loads(pickle.dumps(batch.to("cpu"))).shape == (0, 4, 8, 3)
        assert "4x8" in pipe.explain(images, regions=none)


@each_kind
def test_regions_as_people_pass_them(pipe, regions):
    regions = regions.astype(np.float16)
    expected = pipe(IMAGE, regions=regions.astype(np.float64))
    others = np.asfortranarray(np.float32(regions)), regions.astype(">f8"), regions.tolist()
    for given in regions, [regions], list(regions), regions[None], *others:
        assert_same_bytes(pipe(IMAGE, regions=given), expected)
    assert_same_bytes(pipe([IMAGE], regions=regions[:1])[0], expected[0])


def test_integers_are_taken_too():
    assert_same_bytes(
        CROP(IMAGE, regions=np.uint8([[3, 4, 200, 9]])), CROP(IMAGE, regions=[[3.0, 4, 200, 9]])
    )
    assert_rows(WARP(IMAGE, regions=[[[1, 0, -2], [0, 1, -5]]]), [IMAGE[5:9, 2:10]])


@each_kind
def test_regions_are_read_during_the_call(pipe, regions):
    given = regions.copy()
    batch = pipe(IMAGE, regions=given)
    given[:] = 0
    expected = pipe(IMAGE, regions=regions)[2].to_source([1, 2])
    np.testing.assert_array_equal(batch[2].to_source([1, 2]), expected)


@each_kind
def test_saved_and_pickled(tmp_path, pipe, regions):
    pipe.save(tmp_path / "pipe.json")
    batch = pipe(IMAGE, regions=regions)
    for copy in sp.load(tmp_path / "pipe.json"), pickle.loads(pickle.dumps(pipe)):
        assert (copy, hash(copy)) == (pipe, hash(pipe))
        assert_same_bytes(copy(IMAGE, regions=regions), batch)
    assert eval(repr(pipe), vars(sp).copy()) == pipe
    copy = pickle.loads(pickle.dumps(batch))
    np.testing.assert_array_equal(copy.mask(), batch.mask())
    for ours, theirs in zip(copy, batch, strict=True):
        assert_same_bytes(ours, theirs)
        np.testing.assert_array_equal(ours.to_source([1, 2]), theirs.to_source([1, 2]))


@pytest.mark.parametrize("matrices", [AFFINE, PERSPECTIVE])
def test_keypoints_go_back_through_each_matrix(matrices):
    points = np.random.default_rng(0).uniform(0, 20, (17, 2))
    scores = np.linspace(0, 1, 17)[:, None]
    for tensor, matrix in zip(WARP(IMAGE, regions=matrices), matrices, strict=True):
        moved = np.hstack([points - 0.5, np.ones((17, 1))]) @ np.vstack([matrix, [0, 0, 1]])[:3].T
        keypoints = np.hstack([moved[:, :2] / moved[:, 2:] + 0.5, scores])[None]
        given = keypoints.copy()
        back = tensor.to_source(given)
        np.testing.assert_allclose(back[0, :, :2], points, atol=1e-9)
        np.testing.assert_array_equal(back[0, :, 2:], scores)
        np.testing.assert_array_equal(given, keypoints)


def test_boxes_keep_their_scores_and_classes():
    pipe = sp.Pipeline(sp.CropBoxes(), SMALL, sp.Flip("horizontal"))
    (tensor,) = pipe(IMAGE, regions=[[4.2, 2, 20, 9.9]])
    assert tensor.to_source([[0, 1, 2, 3, 0.75, 17]]).tolist() == [[16, 4, 20, 8, 0.75, 17]]
    assert tensor.to_source([0, 1, 2, 3, 0.75]).tolist() == [16, 4, 20, 8, 0.75]
    for shape in (0, 6), (0, 17, 3):
        assert tensor.to_source(np.zeros(shape)).shape == shape


@each_kind
def test_through_a_model(pipe, regions):
    pytest.importorskip("onnxruntime")
    whole = sp.Pipeline(*pipe.ops, *CHW.ops)
    built = sp.Model(negation("N, 3, 4, 8"), preprocess=whole)
    given = [regions[:2], [], regions[2:]]
    expected = whole([IMAGE] * 3, regions=given)
    for model in built, pickle.loads(pickle.dumps(built)):
        assert model(IMAGE, regions=regions[:0])["y"].shape == (0, 3, 4, 8)
        outputs = model([IMAGE] * 3, regions=given)
        np.testing.assert_array_equal(outputs["y"].numpy(), -expected.numpy())
        assert outputs["y"].source_index.tolist() == [0, 0, 2, 2, 2]
        back = outputs.inputs["x"][3].to_source([1, 2, 0.5])
        np.testing.assert_array_equal(back, expected[3].to_source([1, 2, 0.5]))
    assert sp.check(built, [IMAGE] * 3, regions=given, devices=["cpu"])


@each_kind
def test_a_model_that_cannot_take_the_result_says_so_at_once(pipe, regions):
    pytest.importorskip("onnxruntime")
    with pytest.raises(sp.SamepixError, match="5, 8"):
        sp.Model(negation("N, 3, 5, 8"), preprocess=sp.Pipeline(*pipe.ops, *CHW.ops))


@each_kind
def test_check_compares_the_devices(fused_device, pipe, regions):
    report = sp.check(pipe, [IMAGE] * 3, regions=[regions, [], regions], devices=[fused_device])
    assert (bool(report), report.stages[0].compared) == (True, 10 * 4 * 8 * 3)


def test_check_gives_a_function_the_regions():
    def crops(image, boxes):
        return [cut(image, box, 1.3) for box in boxes]

    def warps(image, matrices):
        return [sp.Pipeline(sp.Warp(each, (4, 8), **SAMPLING))(image)[0] for each in matrices]

    def check(pipe, regions, against):
        given = [regions, [], regions[:1]]
        return sp.check(pipe, [IMAGE] * 3, regions=given, devices=["cpu"], against=against)

    assert check(sp.Pipeline(sp.CropBoxes(scale=1.3)), BOXES, crops)
    assert not check(sp.Pipeline(sp.CropBoxes(scale=1.1)), BOXES, crops)
    assert check(WARP, AFFINE, warps)
    assert not check(WARP, AFFINE, lambda image, matrices: warps(image, matrices + 0.1))


@pytest.mark.parametrize("reading", [[], [sp.ReadAs("opencv")]])
@pytest.mark.parametrize("order", [1, -1])
@each_kind
def test_check_finds_the_step_that_differs_on_yuv(pipe, regions, order, reading):
    frame = sp.Image.from_planes(yuv_planes("nv12", 20, 30), "nv12")
    start = [[pipe.ops[0]], [*reading, sp.Convert("rgb")]][:: order if pipe is CROP else -1]
    ops = [*start[0], *start[1], *pipe.ops[1:]]
    ours, theirs = (sp.Pipeline(*ops, sp.Flip(way)) for way in ("horizontal", "vertical"))
    report = sp.check(ours, frame, regions=regions, devices=["cpu"], against=theirs)
    assert not report
    assert f"step {len(ops) + 1}, Flip" in str(report)


def test_check_names_a_crop_that_differs():
    frame = sp.Image.from_planes(yuv_planes("nv12", 20, 30), "nv12")
    ours, theirs = (sp.Pipeline(sp.CropBoxes(scale=s), sp.Convert("rgb"), SMALL) for s in (1, 2))
    for image, has_doubt in (frame, True), (sp.Image(IMAGE, "bgr"), False):
        (stage,) = sp.check(ours, image, regions=BOXES, devices=["cpu"], against=theirs).stages
        assert stage.culprit.startswith("step 1, CropBoxes")
        assert ("or step 2, Convert" in stage.culprit) == has_doubt


def test_check_never_ignores_regions_that_no_op_takes():
    with pytest.raises(sp.InputError, match="needs a Warp"):
        sp.check(sp.Pipeline(SMALL), IMAGE, regions=AFFINE, devices=["cpu"])
    with pytest.raises(sp.InputError, match="needs a Warp"):
        sp.check(WARP, IMAGE, regions=AFFINE, devices=["cpu"], against=sp.Pipeline(SMALL))


def test_a_per_image_of_matrices_has_no_gaps():
    with pytest.raises(sp.PipelineError, match="Warp: a PerImage needs a matrix for every image"):
        sp.Warp(sp.PerImage([AFFINE[0], None]), 4, **SAMPLING)


def test_explain_shows_the_first_region():
    text = CROP.explain(IMAGE, regions=[[4, 4, 12, 8], [0, 0, 3, 3]])
    assert "CropBoxes(scale=1.25, aspect=2.0, outside='pad')\n     -> 4x10" in text
    assert "(the first of 2)" in text
    assert "bilinear affine warp to 4x8" in WARP.explain(IMAGE, regions=AFFINE)
    assert "bilinear perspective warp to 4x8" in WARP.explain(IMAGE, regions=PERSPECTIVE)
    assert "needs boxes" in CROP.explain()


def test_only_perspective_matrices_are_inexact_without_float64():
    assert "reference, which is" not in WARP.explain(IMAGE, "vulkan", regions=AFFINE)
    assert "reference, which is" in WARP.explain(IMAGE, "vulkan", regions=PERSPECTIVE)


@pytest.mark.parametrize(
    ("pipe", "good", "bad", "why", "step"),
    [
        (CROP, BOXES, [0, np.nan, 5, 9], "is not finite", None),
        (CROP, BOXES, [9, 5, 5, 9], "is inverted", None),
        (CROP, BOXES, [30, 5, 31, 9], "wholly outside the image, which is 30 wide", None),
        (CROP, BOXES, [3, -5, 9, 0], "wholly outside", None),
        (CROP, BOXES, [0, 0, 1e30, 9], "past the limit side", 1),
        (WARP, AFFINE, [[1, 0, np.inf], [0, 1, 0]], "is not finite", None),
        (WARP, AFFINE, [[1, 2, 3], [2, 4, 5]], "is singular", 1),
        (WARP, PERSPECTIVE, np.zeros((3, 3)), "is singular", 1),
    ],
)
def test_a_bad_region_is_refused_by_name(pipe, good, bad, why, step):
    regions = [good, [], [*good[:2], bad, *good]]
    for call in pipe, pipe.shapes, pipe.explain, lambda *a, **k: sp.check(pipe, *a, **k):
        with pytest.raises(sp.SamepixError, match=f"^image 2.*, region 2.*{why}") as caught:
            call([IMAGE] * 3, regions=regions)
        error = caught.value
        assert (error.image, error.region, error.step) == (2, 2, step)
        assert error.op == (step and type(pipe.ops[0]).__name__)


@pytest.mark.parametrize(
    ("ops", "regions", "why"),
    [
        (CROP.ops, None, r"step 1, CropBoxes: it needs boxes; .* \(K, 4\)"),
        (CROP.ops, AFFINE, "step 1, CropBoxes: it needs boxes"),
        (CROP.ops, np.zeros((3, 6)), r"pass boxes\[:, :4\]"),
        (WARP.ops, None, r"step 1, Warp: .* \(K, 2, 3\) or \(K, 3, 3\)"),
        (WARP.ops, [[0, 0, 5, 5]], "step 1, Warp: it needs affine matrices"),
        (WARP.ops, BOXES, "step 1, Warp: it needs affine matrices"),
        (WARP.ops, np.ones((1, 4, 2)), "step 1, Warp: it needs affine matrices"),
        (WARP.ops, AFFINE[0], r"for one, pass \[matrix\]"),
        ([], AFFINE, r"needs a Warp\(None"),
        ([sp.Warp(AFFINE[0], 4, **SAMPLING)], AFFINE, r"needs a Warp\(None"),
        ([], BOXES, "put CropBoxes"),
        ([SMALL, sp.CropBoxes()], BOXES, "step 2, CropBoxes: .* before any op that moves pixels"),
        ([SMALL, *WARP.ops], AFFINE, "step 2, Warp: .* before any op that moves pixels"),
        ([sp.CropBoxes(), *WARP.ops], BOXES, "step 2, Warp: .* step 1 takes"),
        ([*WARP.ops, sp.CropBoxes()], AFFINE, "step 2, CropBoxes: .* step 1 takes"),
    ],
)
def test_regions_that_do_not_fit_the_ops_are_refused(ops, regions, why):
    with pytest.raises(sp.SamepixError, match=why):
        sp.Pipeline(*ops)(IMAGE, regions=regions)


@each_kind
def test_what_has_no_regions_to_give_names_the_step(tmp_path, pipe, regions):
    pytest.importorskip("onnx")
    step = f"step 1, {type(pipe.ops[0]).__name__}"
    with pytest.raises(sp.PipelineError, match=step):
        list(pipe.batches([IMAGE], 1))
    with pytest.raises(sp.PipelineError, match=f"{step} cannot be exported"):
        sp.export_onnx(pipe, tmp_path / "pipe.onnx", source="rgb")


def test_every_image_needs_the_same_kind_of_matrix():
    with pytest.raises(sp.InputError, match="affine matrices and perspective matrices"):
        WARP([IMAGE] * 2, regions=[AFFINE, PERSPECTIVE])
    with pytest.raises(sp.InputError, match="a list of 2 arrays"):
        WARP([IMAGE] * 2, regions=AFFINE[:2])


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"scale": 0}, "scale must be above 0"),
        ({"scale": np.nan}, "scale must be finite"),
        ({"aspect": -1}, "aspect must be above 0"),
        ({"aspect": (3, 4)}, "aspect must be a number"),
        ({"outside": "drop"}, "outside must be 'clip' or 'pad'"),
        ({"scale": sp.PerImage([1, -1])}, "item 1 of PerImage"),
    ],
)
def test_wrong_arguments(settings, why):
    with pytest.raises(sp.PipelineError, match=f"CropBoxes: .*{why}"):
        sp.CropBoxes(**settings)

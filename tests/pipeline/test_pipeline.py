"""`Pipeline` as a value, its results, `explain`, saving, and what a call refuses."""

import copy
import io
import json
import pickle
import tracemalloc

import numpy as np
import PIL.Image
import pytest

import samepix as sp
from tests.support.cases import CORES, IMAGENET, random_case
from tests.support.noise import noise

PRESETS = ["imagenet", "clip", "yolo", "ppocr-det"]
SMALL = sp.Pipeline(sp.Resize((5, 7), **CORES["linear"]), sp.Layout("CHW"))


def test_a_pipeline_is_a_value():
    first, second = sp.load("imagenet"), sp.load("imagenet")
    assert first == second == pickle.loads(pickle.dumps(first)) == copy.deepcopy(first)
    assert len({first, second, sp.load("clip"), sp.Pipeline(*first.ops, orient=False)}) == 3
    assert eval(repr(first), vars(sp)) == first
    with pytest.raises(AttributeError):
        first.ops = ()


@pytest.mark.parametrize("ops", [[[sp.Layout("CHW")]], [sp.Layout], ["CHW"]])
def test_only_ops_are_steps(ops):
    with pytest.raises(sp.PipelineError, match=r"step 1 is .* not an op"):
        sp.Pipeline(*ops)


def test_a_batch_has_a_leading_axis_and_shares_its_memory():
    batch = SMALL([noise(9, 9, 3), noise(2, 4, 4, 3)])
    assert (len(batch), batch.shape, batch.dtype, batch.device) == (
        3,
        (3, 3, 5, 7),
        np.uint8,
        "cpu",
    )
    assert batch[-1].shape == (3, 5, 7)
    for shared in (
        np.from_dlpack(batch),
        np.asarray(batch),
        batch[2].numpy(),
        batch.to("cpu").numpy(),
    ):
        assert np.shares_memory(shared, batch.numpy())
    with pytest.raises(IndexError):
        batch[3]


def test_a_ragged_batch_says_why_it_has_no_shape():
    images = [noise(4, 5, 3), noise(4, 5, 3), noise(6, 2, 3)]
    batch = sp.Pipeline()(images)
    assert (
        [tensor.shape for tensor in batch]
        == sp.Pipeline().shapes(images)
        == [a.shape for a in images]
    )
    for ask in (lambda: batch.shape, batch.numpy, batch.mask, batch.__dlpack__):
        with pytest.raises(sp.InputError, match=r"image 2 is \(6, 2, 3\).*batch\[i\]"):
            ask()


def test_bfloat16_leaves_only_through_dlpack():
    batch = sp.Pipeline(sp.Cast("bfloat16"))(noise(2, 2))
    assert batch.dtype == "bfloat16"
    with pytest.raises(sp.InputError, match="DLPack"):
        batch.numpy()


@pytest.mark.parametrize("order", ["C", "F"])
def test_out_may_have_any_strides(order):
    images = [noise(9, 9, 3), noise(20, 3, 3)]
    wide = np.full((2, 3, 7, 16), 9, np.uint8, order=order)
    result = SMALL(images, out=wide[:, :, 1:6, 14:0:-2])
    np.testing.assert_array_equal(result.numpy(), SMALL(images).numpy())
    assert np.shares_memory(result.numpy(), wide)
    result.numpy()[...] = 9
    assert (wide == 9).all()


def test_out_is_a_list_where_sizes_differ():
    pipe, images = sp.Pipeline(sp.Rotate90()), [noise(2, 4, 5, 3), noise(6, 2, 3)]
    out = [np.empty(shape, np.uint8) for shape in pipe.shapes(images)]
    pipe(images, out=out)
    for array, image in zip(out, [*images[0], images[1]], strict=True):
        np.testing.assert_array_equal(array, np.rot90(image))


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        (np.empty((3, 5, 7), np.uint8), r"the result is \(1, 3, 5, 7\) uint8"),
        (np.empty((1, 3, 5, 7), np.float32), "float32, but the result is"),
        (np.frombuffer(bytes(105), np.uint8).reshape(1, 3, 5, 7), "read-only"),
        (
            np.lib.stride_tricks.as_strided(np.empty(7, np.uint8), (1, 3, 5, 7), (0, 0, 0, 1)),
            "share memory",
        ),
        ([], "0 arrays, but there are 1 images"),
        ("batch.npy", "out: expected an array"),
    ],
)
def test_a_wrong_out_is_refused(out, cause):
    with pytest.raises(sp.InputError, match=cause):
        SMALL(noise(9, 9, 3), out=out)


def test_out_may_lie_between_an_inputs_rows():
    canvas = noise(6, 8, 3)
    expected = canvas[:, :4][::-1].copy()
    sp.Pipeline(sp.Flip("vertical"))(canvas[:, :4], out=canvas[None, :, 4:])
    np.testing.assert_array_equal(canvas[:, 4:], expected)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"device": "tpu"}, "there is no device 'tpu'; use 'reference', 'cpu'"),
        ({"device": "cuda:999"}, "cuda|NVIDIA"),
        ({"stream": 5}, "cpu has no streams"),
    ],
)
def test_a_wrong_device_is_refused(keywords, cause):
    with pytest.raises(sp.DeviceError, match=cause):
        SMALL(noise(9, 9, 3), **keywords)


def test_every_available_device_works():
    names = sp.available_devices()
    assert names[:2] == ["reference", "cpu"]
    assert len({SMALL(noise(9, 9, 3), device=name).numpy().tobytes() for name in names}) == 1


def test_an_error_names_the_image_and_the_step_before_anything_is_written():
    out = np.zeros((2, 2, 2, 3), np.float32)
    pipe = sp.Pipeline(sp.CenterCrop(2), IMAGENET)
    with pytest.raises(sp.PipelineError, match=r"image 1 .*step 2, Normalize: mean has 3 values"):
        pipe([noise(4, 4, 3), noise(4, 4, 4)], out=out)
    assert not out.any()


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", True])
def test_a_wrong_thread_count_is_refused(count):
    with pytest.raises(sp.InputError, match="set_threads takes an integer"):
        sp.set_threads(count)


@pytest.mark.parametrize("preset", PRESETS)
def test_explain_shows_a_preset_fused(preset):
    pipe = sp.load(preset)
    text = pipe.explain(noise(375, 500, 3))
    assert "kernel 1 of 1" in text
    assert "1 pass over each image, with no intermediate image" in text
    assert text.count("exact against") == len(pipe.ops)
    assert "1 launch for the batch" in pipe.explain(device="cuda")


def test_explain_spells_out_defaults_shapes_and_what_is_not_fused():
    pipe = sp.Pipeline(
        sp.Resize(50, like="opencv-4", filter="area"), sp.Resize(9, **CORES["fixed"])
    )
    text = pipe.explain(noise(100, 77, 3))
    for part in (
        "like='opencv-4.14'",
        "antialias=False",
        "9x9x3 HWC uint8",
        "50x50x3 HWC uint8 in between",
    ):
        assert part in text
    assert (
        "The example does not fit"
        in sp.Pipeline(sp.Crop(top=999, left=0, height=1, width=1)).explain()
    )


def test_pipelines_are_saved_whole(tmp_path):
    path = tmp_path / "pipe.json"
    for pipe in [
        *map(sp.load, PRESETS),
        sp.Pipeline(orient=False),
        *[random_case(seed)[0] for seed in range(60)],
    ]:
        pipe.save(path)
        assert sp.load(path) == sp.load(str(path)) == pipe


def test_a_saved_pipeline_names_its_arithmetic(tmp_path):
    sp.load("imagenet", like="pillow-12").save(tmp_path / "pipe.json")
    document = json.loads((tmp_path / "pipe.json").read_text())
    assert (document["samepix"], document["ops"][1]["like"]) == (2, "pillow-12.3")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_saved_pipeline_survives_an_editor(tmp_path, encoding):
    path = tmp_path / "pipe.json"
    sp.load("yolo").save(path)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert sp.load(path) == sp.load("yolo")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"samepix": 1,\n "ops": [}', "line 2"),
        ('{"samepix": 99, "ops": []}', "format 99.*upgrade"),
        ('{"samepix": 1, "ops": [], "gamma": 2}', "'gamma' is not understood"),
        ('{"samepix": 1, "ops": [{"op": "Sharpen"}]}', "step 1: 'op' must be"),
        ('{"samepix": 1, "ops": [{"op": "Flip", "axis": 1}]}', "step 1, Flip: .*(axis|direction)"),
        ('{"samepix": 1, "ops": [{"op": "Normalize", "std": 0}]}', "step 1, Normalize: std"),
        (
            '{"samepix": 1, "ops": [{"op": "Normalize", "std": 1, "std": 2}]}',
            "'std' is given twice",
        ),
    ],
)
def test_a_broken_saved_pipeline_is_refused_by_name(tmp_path, text, cause):
    path = tmp_path / "broken.json"
    path.write_text(text)
    with pytest.raises(sp.PipelineError, match=f"broken.json.*{cause}"):
        sp.load(path)


def test_a_failed_save_names_the_file(tmp_path):
    with pytest.raises(sp.InputError, match=r"cannot write .*pipe\.json"):
        SMALL.save(tmp_path / "missing" / "pipe.json")


def test_an_unknown_preset_lists_the_known_ones():
    with pytest.raises(sp.PipelineError, match="'imagenet', 'clip'"):
        sp.load("imagnet")


@pytest.mark.parametrize("second", [slice(0, 4), slice(3, 7)])
def test_arrays_of_out_may_not_overlap_each_other(second):
    image, canvas = np.ones((4, 4, 3), np.uint8), np.zeros((4, 8, 3), np.uint8)
    with pytest.raises(sp.InputError, match="two arrays of out share memory"):
        sp.Pipeline()([image, image], out=[canvas[:, :4], canvas[:, second]])
    assert not canvas.any()


def test_arrays_of_out_may_be_the_tiles_of_one_canvas():
    images = np.random.default_rng(0).integers(0, 256, (3, 320, 300, 3), np.uint8)
    canvas = np.zeros((3, 320, 900), np.uint8)
    sp.Pipeline(sp.Layout("CHW"))(images, out=np.split(canvas, 3, axis=2))
    assert np.array_equal(canvas, np.hstack(list(images)).transpose(2, 0, 1))


@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_encoded_buffers_are_not_all_copied_at_once(kind):
    file = io.BytesIO()
    PIL.Image.new("RGB", (512, 512), (1, 2, 3)).save(file, "BMP")
    encoded, pipe = kind(file.getvalue()), sp.Pipeline(sp.CenterCrop(1))
    assert pipe(encoded).numpy().ravel().tolist() == [1, 2, 3]
    tracemalloc.start()
    try:
        pipe.shapes([encoded] * 40)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * len(encoded)


def test_to_source_says_why_an_array_cannot_be_read():
    class Tracked:
        def __array__(self, dtype=None, copy=None):
            raise RuntimeError("detach it first")

    with pytest.raises(sp.InputError, match="detach it first"):
        sp.Pipeline()(np.zeros((2, 2), np.uint8))[0].to_source(Tracked())


def test_a_thin_strip_goes_through_a_classifiers_preset():
    assert sp.load("imagenet")(noise(4, 5000, 3)).shape == (1, 3, 224, 224)

"""`Model` on ONNX Runtime, with graphs small enough to know the answers."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from tests.support.graphs import CHW, graph, images, negation, planes, scaled

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


@pytest.fixture
def feeds(monkeypatch):
    """Record the address and shape of the input ``x`` that the engine gets in each run."""
    seen, run = [], onnxruntime.InferenceSession.run

    def watched(session, names, values):
        seen.append((values["x"].data_ptr(), tuple(values["x"].shape())))
        return run(session, names, values)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", watched)
    return seen


@pytest.mark.parametrize("device", [None, "cpu", "reference"])
def test_the_engine_reads_the_pipelines_buffer(feeds, device):
    outputs = sp.Model(negation(), preprocess=CHW, device=device)(images(3))
    assert feeds == [(outputs.inputs["x"].numpy().ctypes.data, (3, 3, 4, 5))]
    assert (list(outputs), outputs.inputs["x"].device) == (["y"], device or "cpu")
    assert_array_equal(outputs["y"].numpy(), -planes(images(3)), strict=True)


def test_a_file_runs_and_its_inputs_map_back(tmp_path):
    onnx.save(negation("N, 3, 640, 640"), tmp_path / "model.onnx")
    outputs = sp.Model(tmp_path / "model.onnx", preprocess=sp.load("yolo"))(images(1, 32, 64)[0])
    assert_array_equal(outputs.inputs["x"][0].to_source([0, 160, 640, 480]), [0, 0, 64, 32])
    with pytest.raises(sp.InputError, match=r"\.inputs"):
        outputs["y"][0].to_source([0, 0])


def test_a_result_is_not_overwritten():
    model = sp.Model(negation(), preprocess=CHW)
    kept = model(images(2))["y"]
    for _ in range(5):
        model(255 - images(2))
    assert_array_equal(kept.numpy(), -planes(images(2)))


@pytest.mark.parametrize(("fixed", "count"), [(1, 3), (4, 1), (4, 4), (4, 9)])
def test_a_fixed_batch_takes_any_number(feeds, fixed, count):
    outputs = sp.Model(negation(f"{fixed}, 3, 4, 5"), preprocess=CHW)(images(count))
    assert_array_equal(outputs["y"].numpy(), -planes(images(count)), strict=True)
    rows = outputs.inputs["x"].numpy()
    if count >= fixed:  # the last run overlaps the one before it, so nothing is copied
        starts = [min(start, count - fixed) for start in range(0, count, fixed)]
        assert [address for address, _ in feeds] == [rows[start].ctypes.data for start in starts]


@pytest.mark.parametrize("batch", ["N", 2])
def test_different_sizes_run_one_by_one(batch):
    given = [images(1, 2, 3)[0], images(1, 6, 4)[0], images(1, 2, 3)[0]]
    outputs = sp.Model(negation(f"{batch}, 3, H, W"), preprocess=CHW)(given)
    for tensor, pixels in zip(outputs["y"], given, strict=True):
        assert_array_equal(tensor.numpy(), -planes(pixels), strict=True)


def test_an_output_without_a_batch_axis_runs_once_a_row():
    model = graph("""(float[N, 3, 4, 5] x) => (int64[K, 4] found, float peak, float[N, 3, 4, 5] y) {
        places = NonZero(x)
        found = Transpose(places)
        peak = ReduceMax<keepdims = 0>(x)
        y = Neg(x)
    }""")
    pixels = np.zeros((3, 4, 5, 3), np.uint8)
    pixels[0, 1, 2, 0], pixels[2, :2, 0, 1] = 7, 9
    outputs = sp.Model(model, preprocess=CHW)(pixels)
    for tensor, image in zip(outputs["found"], planes(pixels), strict=True):
        assert_array_equal(tensor.numpy(), np.argwhere(image[None]), strict=True)
    assert_array_equal(outputs["peak"].numpy(), np.float32([7, 0, 9]), strict=True)
    assert_array_equal(outputs["y"].numpy(), -planes(pixels), strict=True)


def test_a_batch_axis_under_another_name_is_found(feeds):
    model = graph("""(float[N, 3, 4, 5] x) => (float[rows, 60] y) {
        shape = Constant<value = int64[2] {-1, 60}>()
        y = Reshape(x, shape)
    }""")
    model = sp.Model(model, preprocess=CHW)
    assert model(images(1))["y"].shape == (1, 60)
    model(images(2))
    feeds.clear()
    assert_array_equal(model(images(5))["y"].numpy(), planes(images(5)).reshape(5, 60))
    assert len(feeds) == 1


@pytest.mark.parametrize(("name", "code"), [("int64", 7), ("bool", 9), ("double", 11), ("int8", 3)])
def test_outputs_hold_types_that_images_do_not(name, code):
    model = graph(f"(float[N, 2] x) => ({name}[N, 2] y) {{ y = Cast<to = {code}>(x) }}")
    values = np.float32([[0, 1], [2, 3]])
    batch = sp.Model(model)(values)["y"]
    assert batch.dtype == np.dtype(name)
    assert_array_equal(np.from_dlpack(batch), values.astype(name), strict=True)
    assert_array_equal(batch[1].numpy(), values[1].astype(name), strict=True)
    with pytest.raises(sp.InputError, match="not supported"):
        CHW(batch.numpy())


def test_outputs_picks_values_and_inner_ones():
    model = graph("""(float[N, 2] x) => (float[N, 2] y, float[N, 2] z) {
        inner = Neg(x)
        y = Relu(inner)
        z = Abs(x)
    }""")
    values = np.float32([[1, -2], [-3, 4]])
    outputs = sp.Model(model, outputs=["inner", "y"])(values)
    assert list(outputs) == ["inner", "y"]
    assert_array_equal(outputs["inner"].numpy(), -values, strict=True)
    assert len(model.graph.output) == 2
    with pytest.raises(sp.InputError, match="no value 'iner'; try 'inner'"):
        sp.Model(model, outputs=["iner"])


GIVEN = {"x": images(3), "gain": np.float32([1, 2, 3]).reshape(3, 1, 1, 1), "bias": np.float32(5)}


@pytest.mark.parametrize("batch", ["N", 1, 2])
def test_several_inputs(batch):
    outputs = sp.Model(scaled(batch), preprocess={"x": CHW})(GIVEN)
    assert list(outputs.inputs) == ["x"]
    assert_array_equal(outputs["y"].numpy(), planes(images(3)) * GIVEN["gain"] + 5, strict=True)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (images(3), "must be a dict"),
        ({"x": images(3)}, "lacks the model's input 'gain'"),
        ({**GIVEN, "mask": 1}, "'mask'"),
        ({**GIVEN, "x": images(2)}, "the same number of rows"),
        ({**GIVEN, "gain": np.ones((3, 1, 1, 1))}, r"float32, but the array is .* float64"),
        ({**GIVEN, "gain": np.ones(3, np.float32)}, r"\(N, 1, 1, 1\).*\(3\)"),
        ({**GIVEN, "bias": np.ones(3, np.float32)}, "failed to run"),
        ({**GIVEN, "gain": [GIVEN["gain"][0], np.ones((1, 1, 2), np.float32)]}, r"\(1, 1, 1, 2\)"),
        ({**GIVEN, "gain": ["a", "b", "c"]}, "array of numbers"),
    ],
)
def test_wrong_inputs_are_named(given, cause, capfd):
    with pytest.raises(sp.InputError, match=cause):
        sp.Model(scaled("N"), preprocess={"x": CHW})(given)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("shape", "ops", "gives", "fix"),
    [
        ("N, 3, 299, 299", (), "(N, 3, 224, 224) float32", "bring it to (299, 299)"),
        ("N, 224, 224, 3", (), "(N, 3, 224, 224) float32", "end it with Layout('HWC')"),
        (
            "N, 3, H, W",
            (sp.Layout("HWC"),),
            "(N, 224, 224, 3) float32",
            "end it with Layout('CHW')",
        ),
        ("N, 1, 224, 224", (), "(N, 3, 224, 224) float32", "use Convert('gray')"),
        ("N, 3, H, W", (sp.Cast("float16"),), "(N, 3, 224, 224) float16", "add Cast('float32')"),
        ("N, 10", (), "(N, 3, 224, 224) float32", "a pipeline gives a batch axis"),
    ],
)
def test_a_pipeline_that_cannot_fit_is_refused_at_once(shape, ops, gives, fix):
    with pytest.raises(sp.PipelineError) as caught:
        sp.Model(negation(shape), preprocess=sp.Pipeline(*sp.load("imagenet").ops, *ops))
    assert f"is ({shape}) float32, but the pipeline gives {gives}; {fix}" in str(caught.value)


@pytest.mark.parametrize(
    ("shape", "ops", "fix"),
    [
        ("N, 3, H, W", (sp.Convert("rgb"), sp.Normalize()), r"; end it with Layout\('CHW'\)$"),
        ("N, H, W, 3", (sp.Convert("rgb"), *CHW.ops), r"; end it with Layout\('HWC'\)$"),
        ("N, 3, H, W", (sp.Convert("gray"), *CHW.ops), r"; use Convert\('rgb'\)$"),
    ],
)
def test_channels_are_not_taken_for_a_free_side(shape, ops, fix):
    with pytest.raises(sp.PipelineError, match=fix):
        sp.Model(negation(shape), preprocess=sp.Pipeline(*ops))


def test_what_depends_on_the_image_is_checked_at_the_call():
    model = sp.Model(negation("N, 3, 4, 5"), preprocess=sp.Pipeline(sp.Layout("CHW")))
    assert model(images(1).astype(np.float32))["y"].shape == (1, 3, 4, 5)
    with pytest.raises(sp.PipelineError, match=r"gives \(N, 3, 6, 5\) uint8; .*Normalize"):
        model(images(1, 6))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"engine": "tflite"}, "engine must be 'onnxruntime', 'openvino', 'torch' or 'samepix'"),
        ({"engine": "torch"}, "cannot run an ONNX model; use 'onnxruntime', 'openvino'"),
        ({"device": "vulkan", "engine": "onnxruntime"}, "vulkan buffer; use engine='samepix'"),
        ({"device": "cuda:1", "engine": "openvino"}, "cuda buffer; use engine='onnxruntime'"),
        ({"device": "cuda", "source": "model.xml"}, "ONNX export with engine='onnxruntime'"),
        ({"options": {"providers": ["NoSuchProvider"]}}, "has no NoSuchProvider"),
        ({"options": {"providers": "CPUExecutionProvider"}}, "providers must list"),
        ({"options": {"session.disable_prepacking": 1}}, "rejects"),
        ({"source": "weights.pt"}, "pass the torch module"),
        ({"precision": "bfloat16"}, "engine='openvino'"),
        ({"device": "tpu"}, "no device 'tpu'"),
        ({"precision": "int8"}, "precision must be"),
        ({"options": {"threads": 2}}, "intra_op_num_threads"),
        ({"options": {"intra_op_num_threads": "two"}}, "rejects"),
        ({"outputs": []}, "one or more names"),
        ({"preprocess": "imagenet"}, "samepix.load"),
        ({"preprocess": {"image": CHW}}, "'image'.*'x'"),
        ({"source": "missing.onnx"}, "no model file"),
        ({"source": __file__}, "cannot load"),
        ({"source": "model.xml", "engine": "onnxruntime"}, "use 'openvino'"),
        ({"source": len}, "ONNX file"),
        ({"source": graph("(float[N] x) => (string[N] y) { y = Cast<to = 8>(x) }")}, "string"),
        ({"source": graph("(float[2] x) => (float y) { y = ReduceMax<keepdims=0>(x) }")}, "apart"),
    ],
)
def test_what_cannot_be_done_is_refused(settings, cause):
    with pytest.raises(sp.SamepixError, match=cause):
        sp.Model(**{"source": negation(), **settings})


def test_options_reach_the_engine_and_telemetry_is_off(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    monkeypatch.setattr(onnxruntime, "disable_telemetry_events", lambda: calls.append("off"))
    sp.Model(negation(), options={"optimized_model_filepath": str(tmp_path / "saved.onnx")})
    assert (tmp_path / "saved.onnx").is_file()
    assert calls
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.parametrize("with_batch_axis", [False, True])
def test_a_list_gives_each_row_its_tensor(with_batch_axis):
    gains = [gain[None] if with_batch_axis else gain for gain in GIVEN["gain"]]
    outputs = sp.Model(scaled("N"), preprocess={"x": CHW})({**GIVEN, "gain": gains})
    assert_array_equal(outputs["y"].numpy(), planes(images(3)) * GIVEN["gain"] + 5, strict=True)


def test_tensors_may_differ_in_shape_and_come_from_another_model():
    model = sp.Model(negation("N, L"))
    given = [np.float32([1, 2, 3]), np.float32([4, 9, 5, 9])[::2]]
    for tensor, values in zip(model(model(given)["y"])["y"], given, strict=True):
        assert_array_equal(tensor.numpy(), values, strict=True)


def test_bfloat16_is_fed_as_it_is():
    model = graph("(bfloat16[N, 4, 5, 3] x) => (float[N, 4, 5, 3] y) { y = Cast<to = 1>(x) }")
    outputs = sp.Model(model, preprocess=sp.Pipeline(sp.Cast("bfloat16")))(images(2))
    assert_array_equal(outputs["y"].numpy(), images(2).astype(np.float32), strict=True)


@pytest.mark.parametrize(("precision", "expected"), [("float32", 4097), ("float16", 4096)])
def test_precision_is_lowered_only_when_asked(precision, expected):
    model = graph("""(float[N, 1] x) => (float[N, 1] y) <float[1] gain = {4097}> {
        inner = Mul(x, gain)
        y = Abs(inner)
    }""")
    path = list(sys.path)
    outputs = sp.Model(model, precision=precision, outputs=["y", "inner"])(np.float32([[1]]))
    for batch in outputs.values():
        assert_array_equal(batch.numpy(), np.float32([[expected]]), strict=True)
    assert sys.path == path


def test_threads_share_a_model():
    model = sp.Model(negation("rows, 3, H, W", "others, 3, H, W"), preprocess=CHW)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda count: model(images(count))["y"], range(1, 30))
    for count, batch in enumerate(results, 1):
        assert_array_equal(batch.numpy(), -planes(images(count)))


def test_cuda_needs_the_build_that_has_it():
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this build has it")
    with pytest.raises(sp.DeviceError, match="pip install onnxruntime-gpu"):
        sp.Model(negation(), device="cuda")


BOXES = np.array([[0, 0, 2, 3], [1, 1, 5, 4], [3, 0, 5, 2]])
RESIZED = sp.Pipeline(sp.Resize((4, 5), filter="bilinear", like="pillow"), *CHW.ops)


@pytest.mark.parametrize("batch", ["N", 1, 2])
def test_each_region_is_a_row_that_knows_its_image(batch):
    photos, regions = list(images(3)), [BOXES[:2], BOXES[:0], BOXES[2:]]
    outputs = sp.Model(negation(f"{batch}, 3, 4, 5"), preprocess=RESIZED)(photos, regions)
    crops = [photos[i][y0:y1, x0:x1] for i, (x0, y0, x1, y1) in zip([0, 0, 2], BOXES, strict=True)]
    assert_array_equal(outputs["y"].numpy(), -RESIZED(crops).numpy(), strict=True)
    assert outputs["y"].source_index.tolist() == [0, 0, 2]
    assert_array_equal(outputs.inputs["x"][1].to_source([0, 0, 5, 4]), BOXES[1])


@pytest.mark.parametrize(
    ("shape", "pipe", "runs"),
    [("N, 3, 4, 5", RESIZED, 0), ("2, 3, 4, 5", CHW, 0), ("N, 3, 4, W", CHW, 1)],
)
def test_no_regions_give_empty_outputs(feeds, shape, pipe, runs):
    model = sp.Model(negation(shape), preprocess=pipe)
    for _ in range(2):
        batch = model(images(1, 9, 5)[0], regions=BOXES[:0])["y"]
        assert (list(batch), batch.source_index.size) == ([], 0)
        assert_array_equal(np.from_dlpack(batch), np.zeros((0, 3, 4, 5), np.float32), strict=True)
    assert len(feeds) == runs


def test_regions_go_by_input_name():
    model = sp.Model(scaled("N"), preprocess={"x": RESIZED})
    given = {**GIVEN, "x": images(1)[0]}
    expected = RESIZED(given["x"], regions=BOXES).numpy() * GIVEN["gain"] + 5
    assert_array_equal(model(given, {"x": BOXES})["y"].numpy(), expected, strict=True)
    assert model({**given, "gain": GIVEN["gain"][:0]}, {"x": BOXES[:0]})["y"].shape == (0, 3, 4, 5)
    assert model({**given, "gain": []}, {"x": BOXES[:0]})["y"].shape == (0, 3, 4, 5)
    with pytest.raises(sp.InputError, match="regions must be a dict"):
        model(given, BOXES)
    with pytest.raises(sp.InputError, match="the input 'gain' has none"):
        model(given, {"x": BOXES, "gain": BOXES})


def test_clips_fit_a_model_with_five_axes():
    clip = sp.Image(images(2), "rgb", axes="FHWC")
    with pytest.raises(sp.PipelineError, match="axes are FHWC: fix their order with Layout"):
        sp.Model(negation("N, 3, 2, 4, 5"), preprocess=sp.Pipeline(sp.Convert("rgb")))
    model = sp.Model(negation("N, 2, 4, 5, 3"), preprocess=sp.Pipeline(sp.Cast("float32")))
    assert_array_equal(model(clip)["y"].numpy(), -images(2)[None].astype(np.float32), strict=True)
    with pytest.raises(sp.PipelineError, match=r"gives \(N, 3, 4, 5, 3\) float32"):
        model(sp.Image(images(3), "rgb", axes="FHWC"))


@pytest.fixture(params=["onnxruntime", pytest.param("openvino", marks=pytest.mark.peers)])
def engine(request):
    pytest.importorskip(request.param)
    return request.param


@pytest.mark.parametrize(
    ("first", "second", "container"),
    [
        ("x_dynamic_axes_1", "gain_dynamic_axes_1", np.array),
        ("unk__3", "unk__4", np.array),
        ("N", "?", np.array),
        ("N", "M", list),
    ],
)
def test_rows_are_paired_whatever_the_batch_axes_are_called(engine, first, second, container):
    source = graph(f"""(float[{first}, 3, 4, 5] x, float[{second}, 1, 1, 1] gain)
        => (float[?, 3, 4, 5] y) {{ y = Mul(x, gain) }}""")
    gains = np.float32([1, 2, 3]).reshape(3, 1, 1, 1)
    model = sp.Model(source, preprocess={"x": CHW}, engine=engine)
    outputs = model({"x": images(3), "gain": container(gains)})
    assert_array_equal(outputs["y"].numpy(), planes(images(3)) * gains, strict=True)


@pytest.mark.parametrize("count", [2, 5])
def test_an_axis_with_another_name_is_not_the_batch(engine, count, tmp_path):
    source = graph("""(float[N, 3, H, W] x, float[M, 3] prompts) => (float[N, M] y) {
        most = GlobalMaxPool(x) flat = Flatten(most) y = Gemm<transB = 1>(flat, prompts) }""")
    onnx.save(source, tmp_path / "clip.onnx")
    photos = [images(1)[0], images(1, 2, 2)[0]]
    prompts = np.arange(count * 3, dtype=np.float32).reshape(count, 3)
    model = sp.Model(tmp_path / "clip.onnx", preprocess={"x": CHW}, engine=engine)
    expected = np.float32([photo.max(axis=(0, 1)) for photo in photos]) @ prompts.T
    assert_array_equal(model({"x": photos, "prompts": prompts})["y"].numpy(), expected, strict=True)


def test_an_input_without_a_batch_axis_is_named_as_such():
    with pytest.raises(sp.PipelineError, match="without a batch axis"):
        sp.Model(negation("3, 224, 224"), preprocess=sp.load("imagenet"))


@pytest.mark.parametrize("count", [1, 2, 5])
def test_no_run_is_larger_than_the_call(feeds, count):
    model = graph("""(float[N, 3, 4, 5] x) => (float[rows, 60] y) <int64[2] shape = {-1, 60}> {
        y = Reshape(x, shape) }""")
    outputs = sp.Model(model, preprocess=CHW)(images(count))
    assert_array_equal(outputs["y"].numpy(), planes(images(count)).reshape(-1, 60), strict=True)
    assert max(shape[0] for _, shape in feeds) == count


@pytest.mark.parametrize("values", [[[5, 0]], [[5, 6], [0, 0]], [[0, 0], [5, 6], [0, 7]]])
def test_as_many_detections_as_rows_are_not_mistaken_for_rows(engine, values):
    source = graph("(float[N, 2] x) => (int64[K, 2] y) { at = NonZero(x) y = Transpose(at) }")
    found = sp.Model(source, engine=engine)(np.float32(values))["y"]
    assert [row.numpy().tolist() for row in found] == [np.argwhere([v]).tolist() for v in values]


@pytest.mark.parametrize(
    "node", ["Add(x, w)", "Reshape(x, pairs)", "MaxPool<kernel_shape = [9]>(x)", "Conv(x, w)"]
)
def test_a_refused_shape_is_an_input_error(engine, node):
    source = graph(f"""(float[N, C, L] x) => (float[A, B, D] y)
        <float[1, 2, 2] w = {{1, 2, 3, 4}}, int64[3] pairs = {{-1, 1, 2}}> {{ y = {node} }}""")
    with pytest.raises(sp.InputError, match="failed to run"):
        sp.Model(source, engine=engine)(np.ones((1, 3, 5), np.float32))


def test_exhausted_memory_is_not_an_input_error(engine):
    source = graph("""(float[N, A, B] x) => (float[N, C, D] y)
        <int64[6] pads = {0, 0, 0, 0, 100000000, 100000000}> { y = Pad(x, pads) }""")
    with pytest.raises(sp.DeviceError, match="allocate") as caught:
        sp.Model(source, engine=engine)(np.ones((1, 1, 1), np.float32))
    assert caught.value.hint == "use a smaller batch or input"


@pytest.mark.parametrize(
    "error",
    [MemoryError(), RuntimeError("the provider died"), RuntimeError("CUDNN failure: invalid size")],
)
def test_an_engines_own_failure_is_not_an_input_error(engine, error, monkeypatch):
    def fail(*arguments, **keywords):
        raise error

    model = sp.Model(negation(), preprocess=CHW, engine=engine)
    method = {"onnxruntime": "InferenceSession.run", "openvino": "InferRequest.infer"}[engine]
    monkeypatch.setattr(f"{engine}.{method}", fail)
    with pytest.raises(sp.DeviceError, match="failed to run"):
        model(images(2))


def test_a_model_that_fails_on_the_shape_that_it_declares_is_a_device_error():
    source = graph("""(float[N, 5] x) => (float[A, 2] y) <int64[2] pairs = {-1, 2}> {
        y = Reshape(x, pairs) }""")
    with pytest.raises(sp.DeviceError, match="cannot be reshaped"):
        sp.Model(source)(np.ones((1, 5), np.float32))


def test_exhausted_memory_at_load_is_not_an_input_error(monkeypatch):
    def fail(*arguments, **keywords):
        raise RuntimeError("Exception during initialization: std::bad_alloc")

    monkeypatch.setattr(onnxruntime, "InferenceSession", fail)
    with pytest.raises(sp.DeviceError, match="bad_alloc"):
        sp.Model(negation())


def test_errors_have_fields_and_no_whole_values():
    with pytest.raises(sp.InputError) as caught:
        sp.Model(__file__)
    assert caught.value.file == __file__
    vast = list(range(10_000))
    for name in "preprocess", "engine", "precision", "outputs":
        with pytest.raises(sp.SamepixError) as caught:
            sp.Model(negation(), **{name: vast})
        assert len(caught.value.reason) < 300

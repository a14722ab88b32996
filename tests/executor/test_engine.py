"""The engine behind `Model`: what crosses to the host, who owns memory, and bad input."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import samepix as sp
from samepix.devices import get_device
from tests.support.graphs import CHW, graph, images, planes
from tests.support.networks import gaussian, run, with_weights

onnx = pytest.importorskip("onnx")

WEIGHTS = gaussian(60, 7)


def classifier(batch="N"):
    text = f"""(float[{batch}, 3, H, W] x) => (float[{batch}, 7] y, int64[{batch}] best) {{
        a = Relu(x) rows = Flatten(a) y = MatMul(rows, w) best = ArgMax<axis=1, keepdims=0>(y) }}"""
    return with_weights(graph(text), w=WEIGHTS)


def opened(source, device, **settings):
    return sp.Model(source, **{"preprocess": CHW, "engine": "samepix", **settings}, device=device)


def assert_classifies(outputs, pixels):
    scores = planes(pixels).reshape(len(pixels), 60) @ WEIGHTS
    assert_allclose(outputs["y"].numpy(), scores, atol=0.01)
    assert_array_equal(outputs["best"].numpy(), scores.argmax(axis=1), strict=True)


def blocks_in_use(name):
    device = get_device(name)
    return len((device.allocator._blocks if name == "cuda" else device._pool).lent)


def test_it_is_the_default_where_no_other_engine_can_run(gpu):
    if gpu == "cuda":
        pytest.skip("ONNX Runtime is the default there")
    assert_classifies(opened(classifier(), gpu, engine=None)(images(2)), images(2))


@pytest.mark.parametrize("batch", ["N", 1, 2])
@pytest.mark.parametrize("count", [1, 3])
def test_only_pixels_go_up_and_only_what_is_asked_for_comes_down(gpu, batch, count):
    model, device = opened(classifier(batch), gpu), get_device(gpu)
    model(images(count))
    uploads, downloads = device.uploads, device.downloads
    outputs = model(images(count))
    assert (device.uploads, device.downloads) == (uploads + 1, downloads)
    assert {result.device for result in outputs.values()} == {gpu}
    assert_classifies(outputs, images(count))
    assert device.downloads == downloads + 2


def test_cuda_runs_are_ordered_between_streams(gpu):
    if gpu != "cuda":
        pytest.skip("only CUDA has streams")
    from samepix.devices.cuda.driver import call

    non_blocking = 1
    with get_device(gpu).context:
        streams = [int(call("cuStreamCreate", non_blocking)) for _ in range(2)]
    model, inputs = opened(classifier(), gpu), [images(2) // divisor for divisor in range(1, 7)]
    results = [model(x, stream=streams[index % 2]) for index, x in enumerate(inputs)]
    for outputs, pixels in reversed(list(zip(results, inputs, strict=True))):
        assert_classifies(outputs, pixels)


def test_no_regions_give_empty_outputs(gpu):
    outputs = opened(classifier(), gpu)(images(1)[0], regions=np.zeros((0, 4), int))
    assert outputs["y"].numpy().shape == (0, 7)


@pytest.mark.opengl_smoke
def test_results_outlive_later_runs_and_return_to_the_pool(gpu):
    model = opened(classifier(), gpu)
    model(images(2))["y"].numpy()
    gc.collect()
    before = blocks_in_use(gpu)
    first, second = model(images(2)), model(255 - images(2))
    assert blocks_in_use(gpu) == before + 2 * 3  # an input and two outputs each, and no arena
    assert_classifies(first, images(2))
    assert_classifies(second, 255 - images(2))
    del first, second
    assert blocks_in_use(gpu) == before


def test_inner_values_can_be_picked(gpu):
    outputs = opened(classifier(), gpu, outputs=["rows", "a"])(images(3))
    assert_array_equal(outputs["a"].numpy(), planes(images(3)))
    assert_array_equal(outputs["rows"].numpy(), planes(images(3)).reshape(3, 60))


def test_a_wrong_shape_names_the_node(gpu):
    model = opened(classifier(), gpu)
    with pytest.raises(sp.InputError, match=r"MatMul node 'y'.*\(1, 48\).*\(60, 7\)"):
        model(images(1, 4, 4))
    assert_classifies(model(images(2)), images(2))


def test_a_run_that_fails_keeps_no_memory(gpu, monkeypatch):
    model, device = opened(classifier(), gpu, preprocess=None), get_device(gpu)
    batch = CHW(images(2), device=gpu)
    model(batch)["y"].numpy()
    gc.collect()
    before = blocks_in_use(gpu)

    def fail(*arguments):
        raise sp.DeviceError("the compiler broke")

    with monkeypatch.context() as patch:
        patch.setattr(device, "_compiled", fail)
        with pytest.raises(sp.DeviceError, match="the compiler broke") as caught:
            model(batch)
    assert caught.traceback and blocks_in_use(gpu) == before
    assert_classifies(model(batch), images(2))


def test_exhausted_memory_names_the_node(gpu, monkeypatch, request):
    model, device = opened(classifier(), gpu, preprocess=None), get_device(gpu)
    model(CHW(images(2), device=gpu))
    batch = CHW(images(9000), device=gpu)
    with monkeypatch.context() as patch:
        if gpu != "cuda":
            patch.setattr(device, "_max_buffer_bytes", 1 << 20)
        elif "Simulated" in device.description:
            simulator = request.getfixturevalue("simulator")
            device.empty_cache()
            capacity, simulator["capacity"] = simulator["capacity"], simulator["bytes"] + (1 << 20)
            request.addfinalizer(lambda: simulator.__setitem__("capacity", capacity))
        else:
            pytest.skip("a real GPU's memory is not filled for a test")
        with pytest.raises(sp.DeviceError, match="do not fit, of which the Relu node 'a'"):
            model(batch)
    assert_classifies(model(CHW(images(2), device=gpu)), images(2))


def test_all_that_is_unsupported_is_listed_at_load(gpu):
    model = graph("""(float[N, 3, H, W] x, int64[2] lengths) => (float[] y) {
        a = Sin(x) b = Softplus(a) c = com.example.Blur(b) d = Cast<to=11>(c)
        y = Reshape(d, lengths) }""")
    with pytest.raises(sp.InputError) as caught:
        opened(model, gpu, preprocess=None)
    for problem in ("Sin", "Softplus", "com.example.Blur", "float64", "'lengths' of the Reshape"):
        assert problem in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": "bfloat16"}, "has no bfloat16"),
        ({"options": {"providers": []}}, "takes no options"),
        ({"outputs": ["row"]}, "no value 'row'; try 'rows'"),
    ],
)
def test_wrong_settings(gpu, settings, message):
    with pytest.raises(sp.SamepixError, match=message):
        opened(classifier(), gpu, **settings)


def test_a_constant_past_32_bits_is_refused(gpu):
    text = "(int64[N] x) => (int64[N] y) {{ step = Constant<value_int={}>() y = Add(x, step) }}"
    small = opened(graph(text.format(-5)), gpu, preprocess=None)
    assert small(np.array([2, 9]))["y"].numpy().tolist() == [-3, 4]
    with pytest.raises(sp.InputError, match=r"Add node 'y'.*32 bits"):
        opened(graph(text.format(1 << 31)), gpu, preprocess=None)


@pytest.mark.parametrize(
    ("body", "good", "result", "bad"),
    [
        ("y = Transpose(x)", [-(1 << 31), 7], [-(1 << 31), 7], [7, 1 << 31]),
        ("y = Add(x, x)", [-(10**9), 3], [-2 * 10**9, 6], [3, -2 * 10**9]),
        ("y = Mul(x, x)", [46_000, -3], [46_000**2, 9], [1 << 16, 1]),
        ("y = Pow(x, x)", [9, 2], [9**9, 4], [2, 10]),
        ("m = ReduceMean(x) y = Where(all, m, x)", [10**9] * 2, [10**9] * 2, [2 * 10**9] * 2),
        ("f = Cast<to=1>(x) g = Mul(f, f) y = Cast<to=7>(g)", [3, 4], [9, 16], [1, 10**5]),
    ],
)
def test_an_int64_past_32_bits_raises(gpu, body, good, result, bad):
    model = with_weights(graph(f"(int64[2] x) => (int64[2] y) {{ {body} }}"), all=np.ones(2, bool))
    with pytest.raises(sp.DeviceError, match="32 bits"):
        run(model, {"x": np.array(bad)}, gpu)
    assert run(model, {"x": np.array(good)}, gpu)[0].tolist() == result


def test_types_that_an_operator_lacks_are_listed_at_load(gpu):
    model = graph("""(float[N, 2] x) => (int32[] y, float[] z) {
        a = Cast<to=6>(x) b = Transpose(a) y = MatMul(a, b) z = Pow(x, w) }""")
    with pytest.raises(sp.InputError, match=r"float64 \('w' of the Pow.*int32 \(the MatMul"):
        opened(with_weights(model, w=np.ones(2)), gpu, preprocess=None)


def test_it_does_not_run_on_the_cpu():
    with pytest.raises(sp.DeviceError, match="only on GPUs; use engine='onnxruntime'"):
        opened(classifier(), "cpu")


def test_an_old_opset_is_refused(gpu):
    model = classifier()
    model.opset_import[0].version = 10
    with pytest.raises(sp.InputError, match="opset 10"):
        opened(model, gpu)


def test_a_model_truncated_anywhere_is_refused_by_name(gpu, tmp_path):
    data, path = classifier().SerializeToString(), tmp_path / "cut.onnx"
    for length in [*range(0, len(data), 97), *range(len(data) - 12, len(data))]:
        path.write_bytes(data[:length])
        with pytest.raises(sp.InputError, match=r"cut\.onnx"):
            opened(path, gpu)


@pytest.fixture
def split_model(tmp_path):
    path = tmp_path / "folder" / "model.onnx"
    path.parent.mkdir()
    onnx.save(classifier(), path, save_as_external_data=True, location="weights.bin")
    return path


def test_external_weights_are_read(gpu, split_model):
    assert_classifies(opened(split_model, gpu)(images(2)), images(2))
    with pytest.raises(sp.InputError, match="'w' of the model is in another file"):
        opened(onnx.load(split_model, load_external_data=False), gpu)


@pytest.mark.parametrize("problem", ["missing", "short", "above", "absolute", "linked"])
def test_external_weights_must_be_whole_and_in_the_folder(gpu, split_model, problem):
    inside, outside = split_model.with_name("weights.bin"), split_model.parents[1] / "weights.bin"
    inside.rename(outside)
    if problem == "short":
        inside.write_bytes(outside.read_bytes()[:-8])
    elif problem == "linked":
        inside.symlink_to(outside)
    elif problem != "missing":
        model = onnx.load(split_model, load_external_data=False)
        location = "../weights.bin" if problem == "above" else str(outside)
        model.graph.initializer[0].external_data[0].value = location
        split_model.write_bytes(model.SerializeToString())
    with pytest.raises(sp.InputError, match=r"model\.onnx"):
        opened(split_model, gpu)


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_raises(gpu, index):
    model = graph("(int32[N] x) => (float[N] y) <float[3] w = {5, 6, 7}> { y = Gather(w, x) }")
    assert run(model, {"x": np.int32([2, -3])}, gpu)[0].tolist() == [7, 5]
    with pytest.raises(sp.DeviceError, match="Gather node 'y' has an index outside"):
        run(model, {"x": np.int32([0, index])}, gpu)


@pytest.mark.parametrize("error", [MemoryError(), ValueError("invalid size"), KeyError("slot")])
@pytest.mark.parametrize("where", ["fusion.LaunchRecorder.write", "launching.BoundPlan._launch"])
def test_the_engines_own_failure_is_not_the_inputs(gpu, monkeypatch, where, error):
    def fail(*arguments):
        raise error

    model = opened(classifier(), gpu)
    monkeypatch.setattr(f"samepix.executor.{where}", fail)
    with pytest.raises(sp.DeviceError):
        model(images(2))

"""`Model` on OpenVINO."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.cli import execute
from tests.support.graphs import CHW, graph, images, negation, planes, scaled

pytestmark = pytest.mark.peers

ov = pytest.importorskip("openvino")  # graphs has disabled its telemetry


def on_openvino(source, **settings):
    return sp.Model(source, engine="openvino", **settings)


@pytest.mark.parametrize(("dtype", "code"), [("float32", "float"), ("bfloat16", "bfloat16")])
def test_the_engine_reads_the_pipelines_buffer(monkeypatch, dtype, code):
    seen, infer = [], ov.InferRequest.infer

    def watched(request, **settings):
        results = infer(request, **settings)
        seen.append(request.get_input_tensor(0).data.ctypes.data)
        return results

    monkeypatch.setattr(ov.InferRequest, "infer", watched)
    model = graph(f"({code}[N, 4, 5, 3] x) => (float[N, 4, 5, 3] y) {{ y = Cast<to = 1>(x) }}")
    outputs = on_openvino(model, preprocess=sp.Pipeline(sp.Cast(dtype)))(images(4))
    assert seen[-1] == outputs.inputs["x"]._array().address
    assert_array_equal(outputs["y"].numpy(), images(4).astype(np.float32), strict=True)


@pytest.mark.parametrize("source_type", ["file", "object", "command"])
def test_ir_goes_to_openvino_by_itself(tmp_path, source_type):
    model, path = ov.Core().read_model(negation().SerializeToString()), tmp_path / "model.xml"
    ov.save_model(model, path)
    if source_type == "command":
        CHW.save(tmp_path / "pipe.json")
        pytest.importorskip("PIL.Image").fromarray(images(1)[0]).save(tmp_path / "a.png")
        arguments = [tmp_path / "pipe.json", tmp_path / "a.png", "--model", path]
        assert execute(["run", *map(str, arguments), "-o", str(tmp_path / "y.npy")]) == 0
        result = np.load(tmp_path / "y.npy")
    else:
        result = sp.Model(path if source_type == "file" else model, preprocess=CHW)(images(1))[
            "y"
        ].numpy()
    assert_array_equal(result, -planes(images(1)), strict=True)


@pytest.mark.parametrize("batch", ["N", 1, 2])
def test_several_inputs_and_fixed_batches(batch):
    gain = np.float32([1, 2, 3]).reshape(3, 1, 1, 1)
    gain.flags.writeable = False
    given = {"x": images(3), "gain": gain, "bias": np.float32(5)}
    outputs = on_openvino(scaled(batch), preprocess={"x": CHW})(given)
    assert_array_equal(outputs["y"].numpy(), planes(images(3)) * gain + 5, strict=True)


def test_inner_values_and_outputs_without_a_batch_axis():
    model = graph("""(float[N, 3] x) => (int64[K, 2] found) {
        positive = Relu(x)
        places = NonZero(positive)
        found = Transpose(places)
    }""")
    values = np.float32([[1, -2, 3], [-1, -1, -1], [0, 5, 0]])
    outputs = on_openvino(model, outputs=["positive", "found"])(values)
    assert_array_equal(outputs["positive"].numpy(), np.maximum(values, 0), strict=True)
    assert [row.numpy().tolist() for row in outputs["found"]] == [[[0, 0], [0, 2]], [], [[0, 1]]]
    with pytest.raises(sp.InputError, match="no value 'positve'; try 'positive'"):
        on_openvino(model, outputs=["positve"])


def test_threads_share_a_model_and_no_result_is_overwritten():
    model = on_openvino(negation(), preprocess=CHW)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda level: model(images(2) // level)["y"], range(1, 30)))
    for level, batch in enumerate(results, 1):
        assert_array_equal(batch.numpy(), -planes(images(2) // level))


PRODUCT = "(float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 1, 1, 2}> { y = MatMul(x, w) }"


def test_float32_is_the_default_whatever_the_processor_offers():
    result = on_openvino(graph(PRODUCT))(np.float32([[4097, 0]]))["y"]
    assert_array_equal(result.numpy(), np.float32([[4097, 4097]]), strict=True)


@pytest.mark.parametrize(("precision", "capability"), [("bfloat16", "BF16"), ("float16", "FP16")])
def test_a_lower_precision_is_used_or_refused(precision, capability):
    if capability not in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        with pytest.raises(sp.DeviceError, match=f"in {precision}"):
            on_openvino(graph(PRODUCT), precision=precision)
        return
    result = on_openvino(graph(PRODUCT), precision=precision)(np.float32([[4097, 0]]))["y"]
    assert_array_equal(result.numpy(), np.float32([[4096, 4096]]), strict=True)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"options": {"device": "NOWHERE"}}, "'NOWHERE'.*it has .*'CPU'"),
        ({"options": {"NO_SUCH_PROPERTY": 1}}, "NO_SUCH_PROPERTY"),
        ({"options": {"INFERENCE_PRECISION_HINT": "f16"}}, "precision= sets it"),
        ({"source": __file__}, "OpenVINO cannot load"),
        ({"preprocess": sp.Pipeline(sp.Convert("rgb"), sp.Normalize())}, r"Layout\('CHW'\)"),
    ],
)
def test_what_cannot_be_done_is_refused(settings, cause):
    with pytest.raises(sp.SamepixError, match=cause):
        on_openvino(**{"source": negation("N, 3, H, 5"), **settings})


def test_telemetry_is_off_before_the_first_import(tmp_path):
    """A stand-in package records what the real one's import would have found."""
    (tmp_path / "openvino.py").write_text(
        "import os\nprint(os.environ['OPENVINO_TELEMETRY_OPTOUT'], os.environ['CI'])"
    )
    script = "import os, samepix.models.open_vino as m; m.runtime(); print(os.environ.get('CI'))"
    kept = {k: v for k, v in os.environ.items() if k not in ("CI", "OPENVINO_TELEMETRY_OPTOUT")}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=kept)
    assert printed.split() == [b"1", b"true", b"None"]


def test_an_int64_past_32_bits_is_refused():
    model = on_openvino(graph("(int64[N] x) => (int64[N] y) { y = Add(x, x) }"))
    assert model(np.int64([7]))["y"].numpy().tolist() == [14]
    with pytest.raises(sp.DeviceError, match="32 bits"):
        model(np.int64([1 << 40]))


def test_batch_axes_are_not_guessed_without_onnx(monkeypatch):
    monkeypatch.setattr("samepix.models.open_vino.find_spec", lambda name: None)
    with pytest.raises(sp.DeviceError, match="pip install onnx"):
        on_openvino(scaled("N"))

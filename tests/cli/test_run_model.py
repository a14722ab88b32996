"""``samepix run --model``."""

import json
import signal
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.cli import execute
from samepix.cli.run.destination import Destination
from tests.support.graphs import CHW, graph, images, negation, planes, scaled

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()

    def call(model, photos, *arguments, pipe=CHW):
        pipe.save("pipe.json")
        onnx.save(model, "model.onnx")
        for index, pixels in enumerate(photos):
            PIL.Image.fromarray(pixels).save(f"photos/{index:02}.png")
        status = execute(["run", "pipe.json", "photos", "--model", "model.onnx", *arguments])
        return status, *capsys.readouterr()

    return call


RAGGED = [images(1, 2, 3)[0], images(1, 6, 4)[0]]
TWO_OUTPUTS = """(float[N, 3, H, W] x) => (float[N, 3, H, W] y, float[N] peak) {
    y = Neg(x)
    axes = Constant<value = int64[3] {1, 2, 3}>()
    peak = ReduceMax<keepdims = 0>(x, axes)
}"""


@pytest.mark.parametrize("batch", ["N", 1, 5])
def test_one_output_is_one_array_over_several_chunks(run, batch):
    status, _, err = run(negation(f"{batch}, 3, 4, 5"), images(19), "-o", "y.npy")
    assert (status, "'y' (19, 3, 4, 5) float32" in err) == (0, True)
    assert_array_equal(np.load("y.npy"), -planes(images(19)), strict=True)


def test_results_that_differ_may_give_outputs_that_do_not(run):
    model = graph(TWO_OUTPUTS)
    del model.graph.output[0]
    assert run(model, RAGGED, "-o", "peaks.npy")[0] == 0
    assert np.load("peaks.npy").tolist() == [pixels.max() for pixels in RAGGED]


def test_an_archive_has_each_output_of_each_row(run):
    model = graph(TWO_OUTPUTS)
    model.graph.output[0].name = model.graph.node[0].output[0] = "../y"
    status, out, _ = run(model, RAGGED, "-o", "all.npz", "--json")
    assert status == 0
    assert json.loads(out)["outputs"] == {
        "../y": {"shape": None, "dtype": "float32"},
        "peak": {"shape": [2], "dtype": "float32"},
    }
    with np.load("all.npz") as archive:
        assert sorted(archive) == ["..%2Fy_0", "..%2Fy_1", "peak_0", "peak_1"]
        assert_array_equal(archive["..%2Fy_1"], -planes(RAGGED[1]), strict=True)
        assert archive["peak_0"] == RAGGED[0].max()


def test_safetensors_and_shards_hold_several_outputs(run):
    load = pytest.importorskip("safetensors.numpy").load_file
    model = graph("""(float[N, 3, H, W] x) => (bool[N, 3, H, W] lit, int64[N, H, W] top) {
        zero = Constant<value = float {127}>()
        lit = Greater(x, zero)
        top = ArgMax<axis = 1, keepdims = 0>(x)
    }""")
    expected = {"lit": planes(images(19)) > 127, "top": planes(images(19)).argmax(1)}
    assert run(model, images(19), "-o", "all.safetensors")[0] == 0
    assert run(model, [], "-o", "all", "--shard-format", "safetensors", "--shard-rows", "7")[0] == 0
    shards = [load(path) for path in sorted(Path("all").glob("shard-*"))]
    for name, values in expected.items():
        assert_array_equal(load("all.safetensors")[name], values, strict=True)
        assert_array_equal(np.concatenate([shard[name] for shard in shards]), values, strict=True)


def test_a_job_does_not_resume_with_another_model(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Destination, "publish", lambda *_: signal.default_int_handler(2, None))
        assert run(negation(), images(2), "-o", "y.npy")[0] == 130
    status, _, err = run(negation("N, 3, 4, 5"), [], "-o", "y.npy", "--resume")
    assert (status, "the model changed" in err) == (2, True)


def test_padding_is_to_the_largest_of_the_whole_run(run):
    pipe = sp.Pipeline(sp.Pad(to_largest=True), *CHW.ops)
    photos = [*images(17), images(1, 6, 7)[0]]
    assert run(negation(), photos, "-o", "y.npy", pipe=pipe)[0] == 0
    assert_array_equal(np.load("y.npy"), -pipe(photos).numpy(), strict=True)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (graph(TWO_OUTPUTS), "outputs ['y', 'peak']"),
        (negation(), "01.png gives (3, 6, 4) float32; use -o NAME.npz"),
        (negation("N, 3, 2, 3"), "01.png: the model's input 'x' is (N, 3, 2, 3)"),
        (negation("N, 10"), "the pipeline gives"),
        (scaled("N"), "--model feeds one"),
    ],
    ids=["several", "differing", "one-misfit", "misfit", "inputs"],
)
def test_a_usage_error_keeps_the_old_output(run, model, cause):
    run(negation(), RAGGED[:1], "-o", "y.npy")
    old = Path("y.npy").read_bytes()
    status, out, err = run(model, RAGGED, "-o", "y.npy")
    assert (status, out, Path("y.npy").read_bytes()) == (2, "", old)
    assert cause in err

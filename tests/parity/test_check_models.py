"""An error planted in each of a model's four stages blames that stage, and those after it."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import samepix as sp
from samepix.models.native import Native
from samepix.parity.checking import bisection, calls
from samepix.parity.checking.graphs import InnerValue
from tests.support.graphs import graph, images
from tests.support.networks import ppocr

PIPE = sp.Pipeline(sp.Convert("rgb", source="rgb"), sp.Normalize(), sp.Layout("CHW"))
STAGES = ["preprocessing", "model", "round trip", "live buffer"]
IMAGES = images(2, 6, 7)


def chain(third="Sigmoid"):
    return graph(f"""(float[N, 3, H, W] x) => (float[N, 3, H, W] y) {{
        a = Add(x, x) b = Tanh(a) c = {third}(b) d = Mul(c, a) e = Exp(d) y = Add(e, x) }}""")


@pytest.fixture
def model(gpu):
    return sp.Model(chain(), preprocess=PIPE, device=gpu, engine="samepix")


def failing(report):
    assert [stage.name for stage in report.stages] == STAGES
    return [stage.name for stage in report.stages if not stage]


def test_a_correct_model_passes_all_four(model):
    report = sp.check(model, IMAGES)
    assert failing(report) == []
    assert [stage.compared for stage in report.stages] == [IMAGES.size] * 4


def test_an_error_in_the_pixels_leaves_the_model_unblamed(model):
    def training_code(image):
        return image[..., ::-1].transpose(2, 0, 1).astype(np.float32) / 255

    report = sp.check(model, IMAGES, against=training_code)
    assert failing(report) == ["preprocessing", "round trip", "live buffer"]
    assert "the model itself agrees" in str(report)
    assert report.diagnosis.causes[0].kind == "channel-order"


def test_an_error_in_the_model_is_traced_to_its_node(gpu, monkeypatch):
    from samepix.executor.operators import OPERATORS

    monkeypatch.setitem(OPERATORS, "Sigmoid", OPERATORS["Tanh"])
    report = sp.check(sp.Model(chain(), preprocess=PIPE, device=gpu, engine="samepix"), IMAGES)
    assert failing(report) == STAGES[1:]
    assert "the Sigmoid node, which gives 'c'" in report.stages[1].culprit
    assert "the model is the cause" in str(report)


def test_an_error_on_the_trip_through_the_host(model, monkeypatch):
    """The device's own input is within the tolerance, but the model magnifies the difference."""
    magnifier = graph("""(float[N, 3, H, W] x) => (float[N, 3, H, W] y) {
        gain = Constant<value = float {1000}>() y = Mul(x, gain) }""")
    model = sp.Model(magnifier, preprocess=PIPE, device=model._loaded.device, engine="samepix")
    report = sp.check(model, IMAGES, against=PIPE(IMAGES).numpy() + 0.001, atol=0.01)
    assert failing(report) == STAGES[2:]
    assert "magnifies" in str(report)


def test_an_error_in_the_hand_off(model, monkeypatch):
    run, live = Native.run, calls.ModelCall.live

    def read_the_wrong_buffer(engine, feeds, stream):
        stale = PIPE(IMAGES ^ 255, device=model._loaded.device)._array()
        return run(engine, dict.fromkeys(feeds, stale), stream)

    def with_the_error(call, subject):
        with monkeypatch.context() as patch:
            patch.setattr(Native, "run", read_the_wrong_buffer)
            return live(call, subject)

    monkeypatch.setattr(calls.ModelCall, "live", with_the_error)
    report = sp.check(model, IMAGES)
    assert failing(report) == STAGES[3:]
    assert "the hand-off is the cause" in str(report)


def test_a_sparse_map_that_is_lost_in_float16_fails(gpu):
    overflowing = graph("""(float[N, 3, H, W] x) => (float[N, 3, H, W] y) {
        k = Constant<value = float {100000}>() a = Mul(x, k) p = MaxPool<kernel_shape = [1, 1]>(a)
        q = Div(p, k) r = Neg(q) e = Exp(r) y = Mul(e, x) }""")
    page = np.zeros((16, 16, 3), np.uint8)
    page[3:5, 3:6] = 255
    model = sp.Model(
        overflowing, preprocess=PIPE, device=gpu, engine="samepix", precision="float16"
    )
    assert failing(sp.check(model, page)) == STAGES[1:]


def test_one_model_against_another_at_named_values():
    def report(outputs):
        ours, theirs = (
            sp.Model(chain(third), preprocess=PIPE, outputs=outputs)
            for third in ("Sigmoid", "Relu")
        )
        return sp.check(ours, IMAGES, against=theirs)

    assert report(["a", "b"])
    assert {stage.value: bool(stage) for stage in report(["b", "d"]).stages[1:]} == {
        "b": True,
        "d": False,
    }
    assert "the models diverge at the Sigmoid node" in str(report(None))


@pytest.mark.parametrize("culprit", [1, 137, 999])
def test_bisection_looks_at_few_values(culprit):
    nodes = {str(n): InnerValue("", [str(n - 1), str(n // 2)]) for n in range(1, 1000)}
    looked = []

    def differs(name):
        looked.append(name)
        return int(name) >= culprit

    assert bisection.bisect(nodes, "999", differs) == (str(culprit), True)
    assert len(looked) <= 12


@pytest.mark.slow
def test_the_example_checks_the_detector(gpu, monkeypatch, capsys):
    if gpu != "vulkan":
        pytest.skip("the example is for Vulkan")
    examples = Path(__file__).parents[2] / "examples"
    monkeypatch.syspath_prepend(examples)
    monkeypatch.setattr(sys, "argv", ["check_detector.py", "--model", ppocr("det")])
    assert runpy.run_path(str(examples / "check_detector.py"))["main"]() == 0
    assert "all 4 comparisons agree" in capsys.readouterr().out

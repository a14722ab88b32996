"""One `Pipeline` or `Model` shared by many threads, and the threads that a call uses."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.runtime import threads as helpers
from tests.support.cases import CORES, random_case
from tests.support.graphs import CHW, graph, images, negation_without_neg, planes
from tests.support.noise import noise
from tests.support.soak import scaled


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def on_four_threads(function, count):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(function, range(count)))


def test_each_caller_gets_its_own_image(device):
    pipe = sp.Pipeline(sp.Resize(20, **CORES["fixed"]))

    def resized(value):
        return pipe(np.full((30 + value % 7, 25, 3), value % 256, np.uint8), device=device)

    count = 1000 if device == "cpu" else scaled(100, 1000)
    for value, result in enumerate(on_four_threads(resized, count)):
        assert (result.numpy() == value % 256).all()


def test_new_sizes_regions_and_an_uploaded_frame(fused_device, threads):
    threads(2)
    pipe, pixels = sp.Pipeline(sp.Resize(20, **CORES["fixed"])), noise(300, 400, 3)
    frame = sp.Image(pixels).to(fused_device)

    def check(seed):
        height, width, left = np.random.default_rng(seed).integers(2, 200, 3).tolist()
        crop = pixels[:height, left : left + width]
        expected = pipe(crop, device="reference").numpy()
        assert_array_equal(pipe(crop, device=fused_device).numpy(), expected)
        boxes = [[left, 0, left + width, height], [0, 0, 9, 9]]
        assert_array_equal(pipe(frame, regions=boxes, device=fused_device)[0].numpy(), expected[0])

    on_four_threads(check, scaled(24, 2000))


def test_callers_share_the_worker_threads(threads):
    threads(3)
    pipe, pixels = sp.Pipeline(sp.Resize(300, **CORES["fixed"])), noise(4, 700, 700, 3)
    expected = pipe(pixels).numpy()
    for index, result in enumerate(on_four_threads(lambda i: pipe(pixels[i % 4]), scaled(40, 400))):
        assert_array_equal(result[0], expected[index % 4])


def model_on(device, source):
    if device in ("reference", "cpu"):
        pytest.importorskip("onnxruntime")
        return sp.Model(source, preprocess=CHW, device=device)
    return sp.Model(source, preprocess=CHW, device=device, engine="samepix")


def test_threads_share_a_model_from_its_first_call(device):
    model = model_on(device, negation_without_neg("A, 3, B, C"))  # only a trial finds the batch

    def check(index):
        pixels = images(1 + index % 3, 4, 5 + index % 2) + np.uint8(index % 256)
        assert_array_equal(model(pixels)["y"].numpy(), -planes(pixels))

    on_four_threads(check, scaled(24, 2000))


def test_a_pickled_model_keeps_its_settings(device):
    source = graph(
        "(float[N, 3, H, W] x) => (float[N, 3, H, W] z) "
        "{ d = Add(x, x) y = Sub(x, d) z = Add(y, y) }"
    )
    original = model_on(device, source)
    picked = sp.Model(
        source, preprocess=CHW, device=device, engine=original._loaded.engine_name, outputs=["y"]
    )
    for model, name, gain in [(original, "z", -2), (picked, "y", -1)]:
        for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
            outputs = twin(images(2))
            assert (list(outputs), outputs.inputs["x"].device) == ([name], device)
            assert_array_equal(outputs[name].numpy(), gain * planes(images(2)))


def test_a_models_file_is_pickled_by_its_whole_path(tmp_path, monkeypatch):
    (tmp_path / "model.onnx").write_bytes(negation_without_neg().SerializeToString())
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(model_on("cpu", "model.onnx"))
    monkeypatch.chdir(tmp_path.parent)
    assert_array_equal(pickle.loads(pickled)(images(1))["y"], -planes(images(1)))
    (tmp_path / "model.onnx").unlink()
    with pytest.raises(sp.InputError, match=r"model\.onnx: there is no model file"):
        pickle.loads(pickled)


def test_any_pipeline_pickles():
    for seed in range(scaled(20, 500)):
        pipe, _ = random_case(seed)
        twin = pickle.loads(pickle.dumps(pipe))
        assert (twin, hash(twin), repr(twin)) == (pipe, hash(pipe), repr(pipe))


@pytest.mark.parametrize(
    ("quota", "expected"),
    [("150000 100000\n", 2), ("5000 100000\n", 1), ("max 100000\n", 64), ("900000000 100000", 64)],
)
def test_a_containers_quota_limits_the_default(tmp_path, monkeypatch, quota, expected):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(helpers, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(helpers, "_workers", helpers._Workers())
    monkeypatch.delitem(sys.modules, "multiprocessing.process", raising=False)
    assert helpers.thread_count() == expected


def test_a_call_works_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(helpers, "_workers", helpers._Workers())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    sp.set_threads(4)
    assert helpers.parallel_map(abs, range(-9, 0)) == list(range(9, 0, -1))

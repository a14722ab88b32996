"""After fork or spawn: the same bytes on `cpu`, a clear error on an inherited GPU, and no hang."""

import gc
import importlib
import io
import multiprocessing
import os
import sys
import threading
import time
import types
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.devices import host
from samepix.kernels.bind.tables import Tables
from samepix.kernels.lang import isa
from samepix.replay import tape
from samepix.replay.signatures import signatures_of
from samepix.runtime.fork_safety import no_fork
from samepix.runtime.threads import thread_count
from tests.support.cases import CORES
from tests.support.graphs import CHW, graph, images, negation_without_neg, planes
from tests.support.noise import noise
from tests.support.processes import TIMEOUT, as_numpy, assert_succeeds, forked, run_alone
from tests.support.soak import scaled

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning"),
]
PIPE = sp.Pipeline(sp.Resize(300, **CORES["fixed"]))
LARGE = noise(700, 700, 3)  # enough for threads to share


def assert_same_bytes(pipe=PIPE, image=LARGE[:40, :50], **call):
    assert_array_equal(pipe(image, **call), pipe(image, device="reference", **call))


def test_a_child_gives_the_same_bytes_on_one_thread_or_on_its_own(threads):
    threads(2)
    before = PIPE(LARGE)
    kept = before.numpy().copy()

    def child():
        assert thread_count() == 1
        for count in (None, 3):
            threads(count)
            assert_array_equal(PIPE(LARGE), kept)
            PIPE(255 - LARGE)
        assert_array_equal(before, kept)

    assert_succeeds(forked(child))


def test_an_inherited_gpu_raises(gpu):
    pipe, image = sp.Pipeline(sp.Flip("vertical")), noise(4, 5, 3)
    result, uploaded = pipe(image, device=gpu), sp.Image(image).to(gpu)
    result.numpy()

    def child():
        nonlocal result, uploaded
        for use in [
            lambda: pipe(image, device=gpu),
            lambda: pipe(uploaded),
            lambda: result.numpy(),
            lambda: sp.Image(image).to(gpu),
        ]:
            with pytest.raises(sp.DeviceError, match=r"forked.*'spawn'"):
                use()
        result = uploaded = None
        assert_same_bytes()

    assert_succeeds(forked(child))
    assert_array_equal(pipe(uploaded).numpy()[0], image[::-1])


def test_an_inherited_model_on_a_gpu_raises(gpu):
    model = sp.Model(negation_without_neg(), preprocess=CHW, device=gpu, engine="samepix")

    def child():
        with pytest.raises(sp.DeviceError, match=r"forked.*'spawn'"):
            model(images(1))

    assert_succeeds(forked(child))


def test_a_spawned_worker_takes_pipelines_and_models_and_uses_one_thread():
    pytest.importorskip("onnxruntime")
    model = sp.Model(negation_without_neg(), preprocess=CHW)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        resized = pool.submit(as_numpy, PIPE, sp.Image(LARGE, "rgb"))
        negated = pool.submit(as_numpy, model, images(2), "y")
        assert_array_equal(resized.result(TIMEOUT), PIPE(LARGE))
        assert_array_equal(negated.result(TIMEOUT), -planes(images(2)))
        assert pool.submit(thread_count).result(TIMEOUT) == 1


def _fork_throughout_the_first_calls(max_children):
    """Fork repeatedly while the first calls import modules, open the device, plan and compile."""
    import PIL.Image

    encoded = io.BytesIO()
    PIL.Image.fromarray(noise(40, 50, 3)).save(encoded, "PNG")

    def calls():
        assert_same_bytes(image=encoded.getvalue())
        assert_same_bytes(regions=[[0, 0, 9, 9], [3, 4, 30, 20]])

    sys.setswitchinterval(1e-4)
    caller, children = threading.Thread(target=calls), []
    go, release = os.pipe()
    caller.start()
    while caller.is_alive() and len(children) < max_children:
        children.append(forked(lambda: os.read(go, 1) and calls()))
        time.sleep(0.1 / max_children)
    caller.join()
    os.write(release, bytes(len(children)))  # by now the cache has their kernels
    for child in children:
        assert_succeeds(child)
    assert len(children) > 1


@pytest.mark.slow
def test_a_fork_may_land_anywhere_in_a_first_call(tmp_path):
    for attempt in range(scaled(1, 10)):
        cache = tmp_path / str(attempt)
        run_alone(_fork_throughout_the_first_calls, scaled(8, 40), SAMEPIX_CACHE=cache)


def _fork_during_an_import():
    entered = threading.Event()

    class Watcher:
        def find_spec(self, name, *_):
            if name == "samepix.reference.pillow" and not entered.is_set():
                entered.set()

    sys.meta_path.insert(0, Watcher())
    sys.setswitchinterval(1e-5)
    threading.Thread(target=lambda: PIPE(LARGE[:9, :9], device="reference")).start()
    assert entered.wait(TIMEOUT)
    assert_succeeds(forked(lambda: PIPE(LARGE[:9, :9], device="reference")))


def test_a_child_restarts_an_import_that_another_thread_had_begun():
    run_alone(_fork_during_an_import)


def _fork_while_an_import_is_stuck(folder):
    """The import ends only after the fork, so a fork that waited for it would hang."""
    sys.path.insert(0, folder)
    gate = sys.modules["gate"] = types.SimpleNamespace(
        entered=threading.Event(), leave=threading.Event(), parent=os.getpid()
    )
    threading.Thread(target=importlib.import_module, args=["stuck"]).start()
    assert gate.entered.wait(TIMEOUT)
    child = forked(lambda: importlib.import_module("stuck").part.stuck.FINISHED)
    gate.leave.set()
    assert_succeeds(child)


def test_a_fork_does_not_wait_for_an_import_and_the_child_keeps_its_finished_submodules(tmp_path):
    (tmp_path / "stuck").mkdir()
    (tmp_path / "stuck" / "part.py").write_text("import stuck\n")
    (tmp_path / "stuck" / "__init__.py").write_text(
        "import gate, os\n"
        "import stuck.part\n"
        "gate.entered.set()\n"
        "if os.getpid() == gate.parent:\n"
        "    gate.leave.wait()\n"
        "FINISHED = True\n"
    )
    run_alone(_fork_while_an_import_is_stuck, str(tmp_path))


def fork_while_inside(monkeypatch, owner, name, call):
    """Fork while another thread's ``call`` is in that method, and make the call in the child."""
    original, parent = getattr(owner, name), os.getpid()
    entered, leave = threading.Event(), threading.Event()

    def blocked(*arguments):
        if os.getpid() == parent:
            entered.set()
            leave.wait(TIMEOUT)
        return original(*arguments)

    monkeypatch.setattr(owner, name, blocked)
    caller = threading.Thread(target=call)
    caller.start()
    try:
        assert entered.wait(TIMEOUT)
        child = forked(call)
    finally:
        leave.set()
        caller.join()
    assert_succeeds(child)


def _call_with_new_tapes():
    signatures_of.cache_clear()
    pipe = sp.Pipeline(*PIPE.ops)
    return lambda: assert_same_bytes(pipe, regions=[[0, 0, 9, 9], [3, 4, 30, 20]])


def test_a_fork_while_a_row_is_recorded(monkeypatch):
    fork_while_inside(monkeypatch, Tables, "built", _call_with_new_tapes())


def test_a_fork_waits_for_a_tape_that_is_growing(monkeypatch):
    call, link = _call_with_new_tapes(), tape._Branch.link
    entered, inside = threading.Event(), []

    def slowly(*arguments):
        inside.append(True)
        if not entered.is_set():
            entered.set()
            time.sleep(0.1)
        link(*arguments)
        inside.pop()

    def child():
        assert not inside
        call()

    monkeypatch.setattr(tape._Branch, "link", slowly)
    caller = threading.Thread(target=call)
    caller.start()
    assert entered.wait(TIMEOUT)
    assert_succeeds(forked(child))
    caller.join()


def test_a_fork_while_the_pool_is_locked(monkeypatch):
    def call():
        first = PIPE(LARGE).numpy().ctypes.data
        PIPE(LARGE[None].repeat(10, 0))  # too large for the next call, which must take the lock
        assert PIPE(LARGE).numpy().ctypes.data == first

    host._pool.clear()  # or the first call may take a larger block that another test left
    call()
    fork_while_inside(monkeypatch, type(host._pool), "_reuse", call)


def test_a_fork_waits_for_a_compile():
    entered, done = threading.Event(), []

    def compile():
        with no_fork:
            entered.set()
            time.sleep(0.1)
            done.append(True)

    threading.Thread(target=compile).start()
    entered.wait()
    assert_succeeds(forked(lambda: done[0]))


def test_a_fork_waits_while_llvm_looks_at_the_processor(monkeypatch):
    if not isa._X86:
        pytest.skip("only there is LLVM asked")
    entered, done = threading.Event(), []

    def features():
        entered.set()
        time.sleep(0.1)
        done.append(True)
        return {}

    monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", features)
    threading.Thread(target=isa._host_features).start()
    assert entered.wait(TIMEOUT)
    assert_succeeds(forked(lambda: done[0]))


def _convolution():
    from tests.support.networks import gaussian, with_weights

    model = graph("(float[N, 3, H, W] x) => (float[N, 8, A, B] y) { y = Conv(x, w) }")
    return with_weights(model, w=gaussian(8, 3, 3, 3))


def use_an_inherited_model(source, engine):
    """The parent's engine has threads of its own, and is in the middle of a run."""
    sp.set_threads(2)
    model, pixels = sp.Model(source, preprocess=CHW, engine=engine), images(2, 96, 96)
    (expected,) = model(pixels).values()
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            model(pixels)

    def child():
        nonlocal model
        (actual,) = model(pixels).values()
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-4, atol=1e-2)
        model = None
        gc.collect()

    assert_succeeds(forked(lambda: None, leave=sys.exit))
    assert_succeeds(forked(child, leave=sys.exit))
    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        for _ in range(scaled(2, 100)):
            time.sleep(0.005)
            assert_succeeds(forked(child))
    finally:
        stop.set()


def _use_an_inherited_onnx_model(engine):
    use_an_inherited_model(_convolution(), engine)


@pytest.mark.slow
def test_an_inherited_model_runs_and_lets_the_child_end():
    pytest.importorskip("onnxruntime")
    run_alone(_use_an_inherited_onnx_model, "onnxruntime")


def test_a_child_finds_the_models_file_from_another_folder(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    (tmp_path / "model.onnx").write_bytes(negation_without_neg().SerializeToString())
    monkeypatch.chdir(tmp_path)
    model = sp.Model("model.onnx", preprocess=CHW)
    monkeypatch.chdir("/")
    assert_succeeds(forked(lambda: assert_array_equal(model(images(2))["y"], -planes(images(2)))))

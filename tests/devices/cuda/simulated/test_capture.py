"""Calls that are made while a CUDA graph is being captured."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.devices.cuda import allocator
from tests.support.cuda_simulator.flipping import PIPE, answer, photo
from tests.support.cuda_simulator.other_library import TorchTensor, opened, read_later
from tests.support.noise import noise


@pytest.fixture
def ruined(simulator):
    """Provide a function that counts the calls that have invalidated a capture."""
    before = simulator["ruined_captures"]
    return lambda: simulator["ruined_captures"] - before


def torch_stream():
    return sys.modules["torch"].cuda.Stream(0).cuda_stream


def on_another_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


@pytest.mark.parametrize("role", ["input", "out", "consumer"])
def test_a_capture_on_torchs_current_stream_is_refused(simulator, ruined, role):
    stream, earlier = torch_stream(), PIPE(photo(), device="cuda")
    image, out = TorchTensor(photo(), stream), TorchTensor(answer(), stream)
    calls = {
        "input": lambda: PIPE(image),
        "out": lambda: PIPE(photo(), device="cuda", out=out),
        "consumer": lambda: earlier.__dlpack__(stream=stream),
    }
    simulator["capturing"] = stream
    with pytest.raises(sp.DeviceError, match=r"cannot be captured in a CUDA graph.*out="):
        calls[role]()
    assert not ruined()


def test_a_capture_in_the_global_mode_is_named_as_the_cause(simulator):
    simulator["capturing"], simulator["global_capture"] = torch_stream(), 1
    with pytest.raises(sp.DeviceError, match=r"CUDA graph.*thread_local"):
        PIPE(photo(), device="cuda")


@pytest.mark.parametrize("kind", ["torch", "blocking"])
def test_exporting_leaves_another_threads_capture_valid(
    any_driver, simulator, streams, ruined, monkeypatch, kind
):
    """Both limits are passed, at which samepix would otherwise wait for the whole GPU."""
    monkeypatch.setattr(allocator, "MAX_BUSY_BLOCKS", 2)
    monkeypatch.setattr(allocator, "MAX_IDLE_BYTES", 4096)
    ours, reader, other = streams

    def export():
        for seed in range(12):
            capsule = PIPE(photo(seed), device="cuda", stream=ours).__dlpack__(stream=reader)
            assert_array_equal(
                read_later(opened(capsule).address, answer(), reader)(), answer(seed)
            )
        sp.Pipeline()(noise(99, 99), device="cuda", stream=ours)

    simulator["capturing"] = torch_stream() if kind == "torch" else other
    simulator["blocking_capture"] = kind == "blocking"
    on_another_thread(export)
    assert not ruined()


def test_an_exported_batch_is_refused_as_out_during_a_capture(simulator, streams, ruined):
    batch = PIPE(photo(), device="cuda")
    batch.__dlpack__(stream=streams[0])
    simulator["capturing"] = torch_stream()
    with pytest.raises(sp.DeviceError, match="another thread is capturing a CUDA graph"):
        on_another_thread(lambda: PIPE(photo(1), device="cuda", out=batch))
    assert not ruined()

"""What calls cost in memory and in waiting, by the driver's own counters."""

import time
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.devices.cuda import allocator, transfers
from tests.support.cuda_simulator.flipping import PIPE, answer, photo
from tests.support.cuda_simulator.other_library import (
    InterfaceArray,
    TorchTensor,
    finish,
    opened,
    read_later,
)
from tests.support.noise import noise


def counted(simulator, *names):
    return {name: simulator[name] for name in names}


@pytest.mark.parametrize("where", ["host", "GPU"])
def test_a_steady_loop_neither_waits_nor_allocates(simulator, streams, where):
    """The GPU runs three calls behind the host, and a consumer takes each result."""
    names = "syncs", "allocations", "events", "modules", "pageable_uploads"
    photos = [noise(9 + index, 11, 3) for index in range(5)]
    images = photos if where == "host" else [TorchTensor(photo, streams[0]) for photo in photos]

    def three_calls(round):
        for call in range(3):
            PIPE(images[: 1 + (round + call) % 5], device="cuda")[0].__dlpack__(stream=streams[1])

    for round in range(10):
        three_calls(round)
        finish()
    for round in range(10):
        before = counted(simulator, *names)
        three_calls(round)
        assert counted(simulator, *names) == before
        finish()


def test_a_host_input_may_be_overwritten_at_once(simulator):
    frame, batches, pageable = photo(), [], simulator["pageable_uploads"]
    for seed in range(5):
        frame[...] = photo(seed)
        batches.append(PIPE(frame, device="cuda"))
    assert simulator["pageable_uploads"] == pageable
    for seed, batch in enumerate(batches):
        assert_array_equal(batch.numpy(), answer(seed))


def test_a_large_upload_goes_through_bounded_pinned_memory(simulator, monkeypatch):
    monkeypatch.setattr(transfers, "_SLICE_BYTES", 64 << 10)
    monkeypatch.setattr(allocator, "BYTES_IN_FLIGHT", 256 << 10)
    frame, pinned = noise(700, 1000, 3), simulator["pinned_bytes"]
    image = sp.Image(frame).to("cuda")
    assert simulator["pinned_bytes"] - pinned <= 320 << 10
    assert_array_equal(sp.Pipeline()(image.to("cpu"), device="reference").numpy()[0], frame)


def test_an_upload_gathered_by_several_threads():
    frames = [noise(700, 1001, 3, seed=seed) for seed in range(2)]
    assert_array_equal(sp.Pipeline()(frames, device="cuda").numpy(), frames)


@pytest.mark.parametrize("consumed", [False, True])
def test_memory_stays_constant_when_the_host_runs_ahead(simulator, streams, consumed):
    def calls(count):
        for call in range(count):
            batch = PIPE(photo(call % 3), device="cuda", stream=streams[call % 2])
            if consumed:
                batch.__dlpack__(stream=streams[2])
        return counted(simulator, "bytes", "pinned_bytes", "events")

    calls(100)
    assert calls(50) == calls(150)


def test_a_stream_for_each_call_reuses_finished_memory(simulator):
    from tests.support.cuda_simulator.other_library import cuda, new_stream, on_gpu

    levels = []
    for _ in range(10):
        stream = new_stream()
        PIPE(photo(), device="cuda", stream=stream).to("cpu", stream)
        with on_gpu():
            cuda("cuStreamDestroy", stream)
        levels.append(simulator["bytes"])
    assert levels[2] == levels[-1]


def test_an_input_is_released_once_it_has_been_read():
    batch = PIPE(array := InterfaceArray(photo()))
    alive = weakref.ref(array)
    del array
    assert alive() is not None
    batch.numpy()
    assert alive() is None


def test_idle_memory_past_its_budget_is_freed_after_its_readers(simulator, streams, monkeypatch):
    monkeypatch.setattr(allocator, "MAX_IDLE_BYTES", 200 << 10)
    monkeypatch.setattr(allocator, "BYTES_IN_FLIGHT", 64 << 10)
    start, reads = simulator["bytes"], []
    for height in range(100, 300, 20):
        frame = noise(height, 200)
        capsule = sp.Pipeline()(frame, device="cuda").__dlpack__(stream=streams[0])
        reads.append((frame, read_later(opened(capsule).address, frame, streams[0])))
    assert simulator["bytes"] - start < 500 << 10
    for frame, read in reads:
        assert_array_equal(read(), frame)


def settles(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


@pytest.mark.parametrize("total", [16 << 20, 64 << 20])
def test_dropped_results_are_freed_without_another_call(simulator, streams, total):
    simulator["total"], frame, start = total, noise(512, 512), simulator["bytes"]
    images = [sp.Image(frame).to("cuda") for _ in range(32)]
    capsule = sp.Pipeline()(images[0]).__dlpack__(stream=streams[0])
    read, budget = read_later(opened(capsule).address, frame, streams[0]), total // 16
    del capsule, images
    assert settles(lambda: simulator["bytes"] - start <= budget + (128 << 10))
    assert simulator["bytes"] - start > budget // 2
    assert_array_equal(read(), frame)


def test_a_loop_reuses_a_result_that_is_larger_than_the_budget(simulator, monkeypatch):
    monkeypatch.setattr(allocator, "MAX_IDLE_BYTES", 128 << 10)
    monkeypatch.setattr(allocator, "_IDLE_SECONDS", 60)
    image, pad = sp.Image(photo()).to("cuda"), sp.Pipeline(sp.Pad(300))
    for _ in range(2):  # a stream keeps its tables from the second call on
        pad(image)
    allocations = simulator["allocations"]
    for _ in range(5):
        pad(image)
    assert simulator["allocations"] == allocations


def test_empty_cache_frees_all_but_the_results_in_use(simulator, streams):
    start = counted(simulator, "bytes", "pinned_bytes")
    kept = PIPE(photo(), device="cuda")
    capsule = PIPE(photo(1), device="cuda:0").__dlpack__(stream=streams[0])
    read = read_later(opened(capsule).address, answer(), streams[0])
    PIPE(photo(2), device="cuda:1")
    del capsule
    sp.empty_cache()
    assert counted(simulator, *start) == start | {"bytes": start["bytes"] + 512}
    assert_array_equal(read(), answer(1))
    assert_array_equal(kept.numpy(), answer())
    assert_array_equal(PIPE(photo(3), device="cuda").numpy(), answer(3))


def test_idle_memory_is_freed_before_memory_runs_out(simulator):
    simulator["capacity"] = simulator["bytes"] + (1 << 20)
    for height in (400, 300, 450, 350):
        frame = noise(height, 1000)
        assert_array_equal(sp.Pipeline()(frame, device="cuda").numpy()[0], frame)


def test_a_result_dropped_while_memory_is_being_freed_is_not_overwritten(
    simulator, streams, monkeypatch
):
    """Another thread queues a read of a result and drops it, just before a call tries again."""
    ours, reader, _ = streams
    images = [sp.Image(photo(seed)).to("cuda") for seed in range(2)]
    capsules = [PIPE(images[0], stream=ours).__dlpack__(stream=reader) for _ in range(2)]
    reads = [read_later(opened(capsules[-1]).address, answer(), reader)]
    capsules.pop()
    free_idle, capacity = allocator.Allocator.free_idle, simulator["capacity"]

    def free_and_drop(self):
        free_idle(self)
        simulator["capacity"] = capacity
        reads.append(read_later(opened(capsules[-1]).address, answer(), reader))
        capsules.pop()

    monkeypatch.setattr(allocator.Allocator, "free_idle", free_and_drop)
    simulator["capacity"] = simulator["bytes"]
    assert_array_equal(PIPE(images[1], stream=ours).to("cpu", ours).numpy(), answer(1))
    assert_array_equal([read() for read in reads], [answer()] * 2)


@pytest.mark.parametrize(
    ("kind", "room", "message"),
    [
        ("", 200 << 10, "cuda is out of memory for 1,000,000 bytes"),
        ("", 1500 << 10, "cuda is out of memory for 1,048,576 bytes"),
        ("pinned_", 500 << 10, "cuda is out of pinned host memory"),
    ],
    ids=["result", "input", "pinned"],
)
def test_running_out_of_memory_leaves_the_device_usable(simulator, kind, room, message):
    earlier, frame = PIPE(photo(), device="cuda"), noise(1000, 1000)
    capacity = simulator[f"{kind}capacity"]
    simulator[f"{kind}capacity"] = simulator[f"{kind}bytes"] + room
    with pytest.raises(sp.DeviceError, match=message):
        sp.Pipeline()(frame, device="cuda")
    assert_array_equal(earlier.numpy(), answer())
    assert_array_equal(PIPE(photo(1), device="cuda").numpy(), answer(1))
    simulator[f"{kind}capacity"] = capacity
    assert np.array_equal(sp.Pipeline()(frame, device="cuda").numpy()[0], frame)

"""Tests of races between streams.

The driver runs a stream's work only when something waits for it. So a missing wait gives wrong
values every time, and each test picks which side of its race runs first.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.devices.cuda import allocator
from samepix.io.source import ReadOptions
from samepix.io.tensor_lists import MIN_TENSORS, alike_tensors
from tests.support.cuda_simulator.flipping import PIPE, answer, photo
from tests.support.cuda_simulator.other_library import (
    ARRAYS,
    LEGACY,
    PER_THREAD,
    WITH_A_STREAM,
    CupyArray,
    DLPackArray,
    InterfaceArray,
    TorchTensor,
    cuda,
    finish,
    new_stream,
    on_gpu,
    opened,
    order,
    read_later,
    simulate,
)


def exported(batch, stream):
    return opened(batch.__dlpack__(stream=stream)).address


def test_the_simulator_exposes_a_missing_wait(streams):
    address = exported(batch := PIPE(photo(), device="cuda", stream=streams[0]), -1)
    assert (read_later(address, answer(), LEGACY)() == 0xCD).all()
    assert_array_equal(batch.numpy(), answer())


@pytest.mark.parametrize(
    "wrap",
    [
        int,
        lambda handle: SimpleNamespace(cuda_stream=handle),
        lambda handle: SimpleNamespace(ptr=handle),
        lambda handle: SimpleNamespace(__cuda_stream__=lambda: (0, handle)),
    ],
    ids=["handle", "torch", "cupy", "protocol"],
)
def test_the_work_is_on_the_given_stream(streams, wrap):
    batch = PIPE(photo(), device="cuda", stream=wrap(streams[0]))
    assert_array_equal(read_later(exported(batch, -1), answer(), streams[0])(), answer())


@pytest.mark.parametrize("stream", [None, 0, LEGACY])
def test_the_default_stream_is_the_legacy_one(stream):
    batch = PIPE(photo(), device="cuda", stream=stream)
    assert_array_equal(read_later(exported(batch, -1), answer(), LEGACY)(), answer())


def test_bad_streams_are_refused(simulator, streams):
    for stream in (-1, True, "side", 1 << 64):
        with pytest.raises(sp.DeviceError, match="stream must be"):
            PIPE(photo(), device="cuda", stream=stream)
    with pytest.raises(sp.DeviceError, match=r"another GPU.*stream of cuda:1"):
        PIPE(photo(), device="cuda:1", stream=streams[0])
    simulator["capturing"] = streams[0]
    with pytest.raises(sp.DeviceError, match="CUDA graph"):
        PIPE(photo(), device="cuda", stream=streams[0])


@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize("ours", [None, PER_THREAD, "side"])
def test_an_input_filled_late_freed_at_once_and_read_elsewhere(streams, kind, ours):
    theirs, side, reader = streams
    for seed in range(4):
        batch = PIPE(kind(photo(seed), theirs), stream=side if ours == "side" else ours)
        assert_array_equal(read_later(exported(batch, reader), answer(), reader)(), answer(seed))


@pytest.mark.parametrize("kind", ARRAYS)
def test_an_input_freed_at_once(streams, kind):
    array = kind(photo(), streams[0])
    finish()
    batch = PIPE(array, stream=streams[1])
    del array
    assert_array_equal(batch.numpy(), answer())


def test_a_long_list_of_tensors_freed_at_once(streams):
    seeds = range(MIN_TENSORS)
    tensors = [TorchTensor(photo(seed), streams[0]) for seed in seeds]
    assert alike_tensors(tensors, ReadOptions()) is not None
    finish()
    batch = PIPE(tensors, stream=streams[1])
    del tensors
    assert_array_equal(batch.numpy(), np.concatenate([answer(seed) for seed in seeds]))


@pytest.mark.parametrize("kind", ARRAYS)
def test_an_input_filled_late_on_the_default_stream(streams, kind):
    batch = PIPE(kind(photo()), stream=streams[0])
    assert_array_equal(read_later(exported(batch, -1), answer(), streams[0])(), answer())


@pytest.mark.parametrize("kind", [InterfaceArray, DLPackArray])
def test_each_input_is_waited_for_on_its_own_stream(streams, kind):
    batch = PIPE([kind(photo(seed), streams[seed]) for seed in range(3)])
    assert_array_equal(batch.numpy(), np.concatenate([answer(seed) for seed in range(3)]))


@pytest.mark.parametrize("kind", ARRAYS)
def test_an_image_follows_its_array_from_call_to_call(streams, kind):
    image = sp.Image(array := kind(photo(0), streams[0]))
    for seed in range(3):
        array.fill(photo(seed))
        assert_array_equal(PIPE(image).numpy(), answer(seed))


@pytest.mark.parametrize("kind", WITH_A_STREAM)
def test_an_input_may_be_overwritten_at_once(streams, kind):
    batch = PIPE(array := kind(photo(0), streams[0]), stream=streams[1])
    array.fill(photo(1))
    finish(streams[0])
    assert_array_equal(batch.numpy(), answer(0))


def test_an_old_interface_is_taken_to_use_the_default_stream(streams):
    array = InterfaceArray(photo())
    old = SimpleNamespace(__cuda_array_interface__=array.described() | {"version": 2})
    batch = PIPE(old, stream=streams[0])
    assert_array_equal(read_later(exported(batch, -1), answer(), streams[0])(), answer())


def test_an_interface_without_a_stream_is_not_waited_for(simulator, streams):
    array = InterfaceArray(photo())
    finish()
    array.stream, waits = None, simulator["waits"]
    batch = PIPE(array, stream=streams[0])
    assert simulator["waits"] == waits
    assert_array_equal(batch.numpy(), answer())


@pytest.mark.parametrize("consumer", [None, LEGACY, PER_THREAD, "side"])
def test_a_dlpack_consumer_waits_for_the_result(streams, consumer):
    consumer = streams[1] if consumer == "side" else consumer
    batch = PIPE(photo(), device="cuda", stream=streams[0])
    address = exported(batch[0], consumer)
    assert_array_equal(read_later(address, answer(), consumer or LEGACY)(), answer())


@pytest.mark.parametrize("named", ["reader", "ours", -1])
def test_a_result_dropped_while_a_consumer_still_reads(any_driver, streams, named, monkeypatch):
    """The consumer may well read on another stream than the one that it named."""
    monkeypatch.setattr(allocator, "MAX_BUSY_BLOCKS", 2)
    ours, reader, _ = streams
    reads = []
    for seed in range(8):
        batch = PIPE(photo(seed), device="cuda", stream=ours)
        address = exported(batch, {"reader": reader, "ours": ours}.get(named, named))
        order(ours, reader)
        reads.append((address, read_later(address, answer(), reader)))
        del batch
    finish(ours)
    for seed, (_, read) in enumerate(reads):
        assert_array_equal(read(), answer(seed))
    assert len({address for address, _ in reads}) <= 4  # they are reused nevertheless


def test_a_dropped_result_does_not_make_the_next_wait_for_its_consumer(simulator, streams):
    ours, reader, _ = streams
    address = exported(PIPE(photo(0), device="cuda", stream=ours), reader)
    seen = np.zeros_like(answer())
    with on_gpu():
        cuda("cuMemcpyDtoHAsync", seen.ctypes.data, address, seen.nbytes, reader)
    PIPE(photo(1), device="cuda", stream=ours)
    finish(ours)
    assert not seen.any()
    finish(reader)
    assert_array_equal(seen, answer(0))


def test_exported_results_do_not_wait_for_an_unrelated_stream(any_driver, simulator, streams):
    ours, reader, stuck = streams
    simulator["gate_open"] = 0
    with on_gpu():
        simulate("gate", stuck)
    for seed in range(40):
        batch = PIPE(photo(seed), device="cuda", stream=ours)
        assert_array_equal(read_later(exported(batch, reader), answer(), reader)(), answer(seed))
        assert not simulator["gate_open"]  # it opens when a wait times out


def test_cupy_is_waited_for_on_a_gpu_that_is_not_its_current_one(streams):
    CupyArray(photo(), streams[0])
    assert_array_equal(PIPE(CupyArray(photo(1), new_stream(1), gpu=1)).numpy(), answer(1))


def test_a_capsule_keeps_its_result():
    capsule = PIPE(photo(0), device="cuda").__dlpack__()
    for seed in range(1, 6):
        PIPE(photo(seed), device="cuda").numpy()
    assert_array_equal(read_later(opened(capsule).address, answer(), LEGACY)(), answer(0))


def test_a_batch_is_the_next_input_on_another_stream_and_is_dropped(any_driver, streams):
    results = [
        PIPE(sp.Pipeline()(photo(seed), device="cuda", stream=streams[0]), stream=streams[1])
        for seed in range(6)
    ]
    finish(streams[0])
    for seed, result in enumerate(results):
        assert_array_equal(result.numpy(), answer(seed))
    fresh = PIPE(sp.Pipeline()(photo(9), device="cuda", stream=streams[0]), stream=streams[1])
    assert_array_equal(fresh.numpy(), answer(9))


def test_one_streams_scratch_is_not_handed_to_another(any_driver, streams):
    PIPE(photo(0), device="cuda", stream=streams[0])
    batch = PIPE(photo(1), device="cuda", stream=streams[1])
    finish(streams[1])
    finish(streams[0])
    assert_array_equal(batch.numpy(), answer(1))


def test_a_new_stream_with_an_old_handle_is_another_stream():
    first = new_stream()
    batch = sp.Pipeline()(photo(), device="cuda", stream=first)
    with on_gpu():
        cuda("cuStreamDestroy", first)
    assert new_stream() == first
    assert_array_equal(PIPE(batch, stream=first).numpy(), answer())


def test_each_thread_has_its_own_per_thread_stream():
    def on_a_new_thread(pipe, image):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(pipe, image, device="cuda", stream=PER_THREAD).result()

    batch = on_a_new_thread(PIPE, on_a_new_thread(sp.Pipeline(), photo()))
    assert_array_equal(batch.numpy(), answer())


def test_a_move_is_ordered_both_ways(streams):
    image = sp.Image(photo()).to("cuda", stream=streams[0])
    batch = PIPE(image, stream=streams[1])
    assert_array_equal(batch.to("cpu", stream=streams[2]).numpy(), answer())
    late = sp.Image(InterfaceArray(photo(1), streams[0]))
    assert_array_equal(PIPE(late.to("cpu")).numpy(), answer(1))


@pytest.mark.parametrize("kind", WITH_A_STREAM)
@pytest.mark.parametrize("as_list", [False, True])
def test_out_is_ready_on_its_own_stream(streams, kind, as_list):
    out = kind(answer(5)[0] if as_list else answer(5), streams[0])
    PIPE(photo(), device="cuda", out=[out] if as_list else out, stream=streams[1])
    finish(streams[1])
    assert_array_equal(out.read().ravel(), answer().ravel())
    PIPE(photo(1), device="cuda", out=[out] if as_list else out, stream=streams[1])
    assert_array_equal(out.read().ravel(), answer(1).ravel())


def test_out_without_a_stream_is_ready_through_the_result(streams):
    batch = PIPE(photo(), device="cuda", out=DLPackArray(answer(5), streams[0]), stream=streams[1])
    assert_array_equal(read_later(exported(batch, streams[2]), answer(), streams[2])(), answer())


@pytest.mark.parametrize("kind", ARRAYS)
def test_out_is_kept_until_it_is_written(streams, kind):
    out = kind(answer(5), streams[0])
    address = out.address
    PIPE(photo(), device="cuda", out=out, stream=streams[1])
    del out
    assert (read_later(address, answer(), streams[2])() == 0xCD).all()  # not yet freed


def test_a_batch_as_out_waits_for_its_readers(any_driver, streams):
    batch = PIPE(photo(0), device="cuda", stream=streams[0])
    read = read_later(exported(batch, streams[1]), answer(), streams[1])
    again = PIPE(photo(1), device="cuda", out=batch, stream=streams[0])
    assert_array_equal(batch.numpy(), answer(1))
    assert_array_equal(read(), answer(0))
    assert exported(again, -1) == exported(batch, -1)


def test_a_waiting_thread_does_not_block_the_others(simulator, streams):
    PIPE(photo(), device="cuda").numpy()
    simulator["gate_open"] = 0
    with on_gpu():
        simulate("gate", streams[0])
    slow = PIPE(photo(1), device="cuda", stream=streams[0])
    with ThreadPoolExecutor(1) as thread:
        download = thread.submit(slow.to, "cpu", streams[0])
        while not (simulator["at_gate"] or download.done()):
            time.sleep(0.001)
        quick = PIPE(photo(2), device="cuda", stream=streams[1]).numpy()
        still_waiting, simulator["gate_open"] = simulator["at_gate"], 1
    assert still_waiting
    assert_array_equal(quick, answer(2))
    assert_array_equal(download.result().numpy(), answer(1))


def test_threads_share_a_gpu(streams):
    chosen, start = [*streams[:2], None, None, PER_THREAD, PER_THREAD], threading.Barrier(6)
    shared = sp.Image(photo(999)).to("cuda", streams[2])

    def work(index):
        start.wait()
        for round in range(8):
            seeds = range(100 * index + 5 * round, 100 * index + 5 * round + 5)
            batches = [PIPE([photo(seed), shared], stream=chosen[index]) for seed in seeds]
            for seed, batch in zip(seeds, batches, strict=True):
                assert_array_equal(batch.numpy(), np.concatenate([answer(seed), answer(999)]))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))


def test_a_gpu_with_a_watchdog_refuses_a_loop_that_cannot_be_split(simulator):
    simulator["watchdog"] = 1
    shrink = sp.Pipeline(sp.Resize(1, filter="bicubic", like="pillow"))
    with pytest.raises(sp.DeviceError, match="longer loops"):
        shrink(np.zeros((64, 600_000, 1), np.uint8), device="cuda")

"""How host inputs reach the GPU, by the driver's own counters."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.devices import get_device
from samepix.devices.cuda import transfers
from samepix.devices.gpu import staging
from tests.support.cases import CORES
from tests.support.cuda_simulator.flipping import PIPE, answer, photo
from tests.support.cuda_simulator.other_library import TorchTensor, on_gpu, pinned, simulate
from tests.support.noise import noise

COPY = sp.Pipeline()


def linear(*size):
    return sp.Pipeline(sp.Convert("rgb"), sp.Resize(size, **CORES["linear"]))


@pytest.fixture
def gathered(monkeypatch):
    """Record the size in bytes of each copy on the host from now on."""
    seen, gather = [], staging.PackedUpload.gather
    monkeypatch.setattr(
        staging.PackedUpload, "gather", lambda *given: (seen.append(given[-1]), gather(*given))
    )
    return seen


@pytest.mark.parametrize(
    ("pipe", "format", "share", "copies"),
    [
        (COPY, "rgb", 1, 1),
        (linear(120, 200), "rgb", 1 / 3, 1),
        (linear(90, 150), "rgb", 2 / 4, 2),
        (linear(120, 200), "nv12", 2 / 4.5, 3),
        (linear(127, 200), "rgb", 1, 1),  # no few strided copies could leave its rows out
        (sp.Pipeline(sp.CenterCrop((180, 200))), "rgb", 1 / 6, 1),
    ],
    ids=["copy", "third", "quarter", "nv12", "uneven", "crop"],
)
def test_the_gpu_fetches_what_it_reads_of_pinned_memory(
    simulator, gathered, pipe, format, share, copies
):
    array = pinned(noise(360, 600, 3) if format == "rgb" else noise(540, 600))
    image = sp.Image(array, format)
    expected = pipe(image, device="cpu").numpy()
    for _ in range(2):  # until the tables stay on the GPU
        pipe(image, device="cuda")
    before = simulator["uploads"], simulator["uploaded_bytes"]
    batch = pipe(image, device="cuda")
    assert not gathered
    assert simulator["uploads"] - before[0] == copies
    assert simulator["uploaded_bytes"] - before[1] == pytest.approx(share * array.nbytes, rel=0.01)
    array[...] = 0
    assert_array_equal(batch.numpy(), expected)


def test_a_few_uneven_rows_of_pinned_memory_are_gathered(gathered):
    image = sp.Image(pinned(noise(360, 600, 3)), "rgb")
    batch = linear(17, 600)(image, device="cuda")
    assert sum(gathered) <= 2 * 17 * 600 * 3
    assert_array_equal(batch.numpy(), linear(17, 600)(image, device="cpu").numpy())


def test_pinned_and_pageable_images_share_a_launch(simulator):
    frames = [noise(250, 200, 3, seed=seed) for seed in range(5)]
    images = [pinned(frames[0]), frames[1], pinned(np.stack(frames[2:4])), frames[4]]
    launches = simulator["launches"]
    assert_array_equal(COPY(images, device="cuda").numpy(), frames)
    assert simulator["launches"] == launches + 1


@pytest.mark.parametrize("moved", [False, True])
def test_pinned_memory_is_read_without_waiting_for_the_stream(simulator, streams, moved):
    frame = noise(250, 200, 3)
    COPY(array := pinned(frame), device="cuda").numpy()
    simulator["gate_open"] = 0
    with on_gpu():
        simulate("gate", streams[0])
    image = sp.Image(array).to("cuda", streams[0]) if moved else array
    batch = COPY(image, device="cuda", stream=streams[0])
    array[...] = 0
    still_shut, simulator["gate_open"] = not simulator["gate_open"], 1
    assert still_shut
    assert_array_equal(batch.numpy()[0], frame)


def test_a_move_on_an_idle_stream_fetches_pinned_memory(gathered, streams):
    frame = noise(250, 200, 3)
    image = sp.Image(array := pinned(frame)).to("cuda", streams[0])
    array[...] = 0
    assert not gathered
    assert_array_equal(COPY(image).numpy()[0], frame)


def test_each_chunk_is_queued_before_the_next_is_gathered(simulator, monkeypatch):
    monkeypatch.setattr(get_device("cuda"), "upload_bytes", 2 * photo().nbytes + 32)
    launches, gather = [], staging.PackedUpload.gather
    with monkeypatch.context() as patch:
        patch.setattr(
            staging.PackedUpload,
            "gather",
            lambda *given: (launches.append(simulator["launches"]), gather(*given)),
        )
        syncs = simulator["syncs"]
        batch = PIPE([photo(seed) for seed in range(6)], device="cuda")
    assert np.diff(launches).tolist() == [1, 1]
    assert simulator["syncs"] == syncs
    assert_array_equal(batch.numpy(), np.concatenate([answer(seed) for seed in range(6)]))


def test_an_upload_does_not_overwrite_one_that_a_kernel_has_yet_to_read(simulator, streams):
    """Waiting for pinned memory runs every upload, and none of the kernels."""
    frames, kernels = [noise(250, 200, 3, seed=seed) for seed in range(4)], simulator["kernels_run"]
    batches = [COPY(pinned(frame), device="cuda", stream=streams[0]) for frame in frames]
    assert simulator["kernels_run"] == kernels
    assert_array_equal([batch.numpy()[0] for batch in batches], frames)


def test_a_download_goes_through_bounded_pinned_memory(simulator, monkeypatch):
    frame = noise(700, 1000, 3)
    batch = COPY(TorchTensor(frame))
    monkeypatch.setattr(transfers, "_SLICE_BYTES", 64 << 10)
    before = simulator["pinned_bytes"]
    assert_array_equal(batch.numpy()[0], frame)
    assert simulator["pinned_bytes"] - before <= 3 * 64 << 10


@pytest.mark.parametrize(("images", "copies"), [(1, 0), (74, 0), (75, 1)])
def test_a_seen_size_on_the_gpu_needs_no_copy_up_to_74_images(simulator, images, copies):
    tensors = [TorchTensor(photo(seed)) for seed in range(images)]
    for _ in range(2):
        PIPE(tensors)
    before = simulator["uploads"]
    batch = PIPE(tensors)
    assert simulator["uploads"] - before == copies
    assert_array_equal(batch.numpy(), np.concatenate([answer(seed) for seed in range(images)]))

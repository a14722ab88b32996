"""Stores of tables that are full or too small, and work that is cut for threads or for a GPU."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import samepix as sp
from samepix import devices
from samepix.devices import cpu, get_device
from samepix.devices.gpu import table_cache
from samepix.replay import store
from tests.support.cases import (
    CORES,
    assert_matches_reference,
    assert_same_rows,
    random_boxes,
    restrided,
)
from tests.support.noise import noise

RESIZE = sp.Pipeline(sp.Resize(12, **CORES["fixed"]))
# No two of these fuse.
STAGES = [sp.Resize(size, **CORES["linear"]) for size in [(41, 37), (23, 29), (31, 17), (9, 11)]]


@pytest.fixture
def stores_of(fused_device, monkeypatch):
    """Give the device stores of this size, and record the capacity of each store that is made."""

    def limit(nbytes):
        made, module = [], cpu if fused_device == "cpu" else table_cache

        def counted(capacity, allocate):
            made.append(capacity)
            return store.TableStore(capacity, allocate)

        monkeypatch.setattr(store, "CAPACITY", nbytes)
        monkeypatch.setattr(module, "TableStore", counted)
        if fused_device == "cpu":
            monkeypatch.setitem(devices._opened, "cpu", cpu.CpuDevice())
        else:
            own = table_cache.TableCache(get_device(fused_device))
            monkeypatch.setattr(get_device(fused_device), "_table_cache", lambda stream: own)
        return made

    return limit


def ragged(count, seed=0):
    sizes = np.random.default_rng(seed).integers(13, 60, (count, 2))
    return [noise(*size, 3) for size in sizes.tolist()]


@pytest.mark.parametrize("nbytes", [64, 3000, 20_000])
def test_a_store_fills_within_a_call(fused_device, stores_of, nbytes):
    made, images = stores_of(nbytes), ragged(12)
    for given in (images, [sp.Image(image).to(fused_device) for image in images]):
        expected = RESIZE(images, device="reference")
        assert_same_rows(RESIZE(given, device=fused_device), expected)
    boxes = random_boxes(12, *images[0].shape[:2])
    expected = RESIZE(images[0], regions=boxes, device="reference")
    assert_same_rows(RESIZE(images[0], regions=boxes, device=fused_device), expected)
    assert len(made) > 3


def test_a_row_whose_tables_exceed_a_store_gets_a_larger_one_for_a_while(fused_device, stores_of):
    made = stores_of(20_000)
    assert_matches_reference(RESIZE, [*ragged(2), noise(900, 800, 3), *ragged(2, 1)], fused_device)
    assert 20_000 < max(made) < 400_000
    made.clear()
    assert_matches_reference(RESIZE, ragged(30, 2), fused_device)
    assert set(made) == {20_000}


def test_callers_on_threads_replace_each_others_stores(fused_device, stores_of):
    batches = [ragged(4, seed) for seed in range(8)]
    expected = [RESIZE(images, device="reference") for images in batches]
    made, interval = stores_of(8000), sys.getswitchinterval()

    def check(index):
        assert_same_rows(RESIZE(batches[index % 8], device=fused_device), expected[index % 8])

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(check, range(200 if fused_device == "cpu" else 16)))
    finally:
        sys.setswitchinterval(interval)
    assert len(made) > 16


@pytest.mark.parametrize("nbytes", [store.CAPACITY, 30_000, 64])
@pytest.mark.parametrize("count", [2, 5])
def test_rows_of_very_different_cost_on_threads(monkeypatch, threads, count, nbytes):
    """Cheap rows go whole to one thread, and costly ones in bands, one stage after the other."""
    monkeypatch.setattr(store, "CAPACITY", nbytes)
    monkeypatch.setattr(cpu, "_COST_OF_A_THREAD", 1 << 12)
    monkeypatch.setitem(devices._opened, "cpu", cpu.CpuDevice())
    lengths = [(4, 6), (700, 500), (9, 5), (30, 40), (400, 650), (2, 2), (150, 90), (7, 7)]
    pipe = sp.Pipeline(
        *[
            sp.Resize(
                sp.PerImage([(h + step, w + 2 * step) for h, w in lengths]), **CORES["linear"]
            )
            for step in (9, 1, 5)
        ]
    )
    images = [noise(*size, 3) for size in lengths]
    threads(1)
    expected = pipe(images)
    assert_same_rows(expected, pipe(images, device="reference"))
    threads(count)
    for _ in range(3):
        pipe([255 - image for image in images])  # it leaves other bytes in the memory
        assert_same_rows(pipe(images), expected)


def test_a_call_that_pauses_for_signals_goes_on(monkeypatch, threads):
    monkeypatch.setattr(cpu, "MAX_COST_AT_ONCE", 1 << 12)
    threads(1)
    images = [*ragged(5), noise(200, 300, 3), noise(2, 2, 3)]
    assert_matches_reference(sp.Pipeline(*STAGES), images, "cpu")


@pytest.fixture
def small_gpu(gpu, monkeypatch):
    device = get_device(gpu)
    for name in (
        "chunk_bytes",
        "upload_bytes",
        *["max_binding_bytes"] * bool(device.max_binding_bytes),
    ):
        monkeypatch.setattr(device, name, 30_000)
    own = table_cache.TableCache(device)
    monkeypatch.setattr(device, "_table_cache", lambda stream: own)
    return gpu


@pytest.mark.parametrize("stages", [2, 3, 4])
def test_stages_of_a_batch_are_cut_to_small_limits(small_gpu, stages):
    """The image that already has the first size has one stage fewer than the others."""
    pipe, images = sp.Pipeline(*STAGES[:stages]), [*ragged(9), noise(41, 37, 3), *ragged(4, 1)]
    expected = pipe(images, device="reference")
    mixed = [sp.Image(x).to(small_gpu) if index % 3 else x for index, x in enumerate(images)]
    for given in (images, mixed):
        assert_same_rows(pipe(given, device=small_gpu), expected)


@pytest.mark.parametrize("strides", ["dense", "reversed"])
@pytest.mark.parametrize("stages", [1, 3])
def test_host_clips_are_cut_to_small_limits(small_gpu, stages, strides):
    """A clip is longer than a window, and its first and last rows are not sent."""
    pipe = sp.Pipeline(sp.Crop(top=9, left=1, height=20, width=25), *STAGES[:stages])
    clips = [restrided(noise(frames, 50, 30 + frames, 3), strides) for frames in (9, 1, 4)]
    assert_matches_reference(pipe, [sp.Image(clip, axes="FHWC") for clip in clips], small_gpu)


def test_a_listing_that_is_too_long_ends_between_two_rows(gpu, monkeypatch):
    monkeypatch.setattr(table_cache, "_MAX_ENTRIES", 3)  # each row has more
    assert_matches_reference(sp.Pipeline(*STAGES), ragged(5), gpu)

"""Results on every device: who owns their memory, `out`, and use as the next input."""

import copy
import gc
import pickle
import sys

import numpy as np
import pytest

import samepix as sp
from samepix.runtime.pool import Pool
from samepix.tensor import result_view
from tests.support.cases import CORES, IMAGENET, values
from tests.support.noise import noise

SMALL = sp.Pipeline(sp.Resize((5, 7), **CORES["linear"]), sp.Layout("CHW"))


def test_a_result_is_never_overwritten(device):
    image = noise(20, 30, 3)
    expected = SMALL(image, device="reference").numpy().copy()
    holders = [
        SMALL(image, device=device),
        SMALL(image, device=device)[0],
        SMALL(image, device=device).numpy()[0, :],
        memoryview(SMALL(image, device=device).numpy()),
        np.from_dlpack(SMALL(image, device=device).to("cpu")),
    ]
    for seed in range(100):
        SMALL(noise(20, 30, 3, seed=seed + 1), device=device).numpy()
    for holder in holders:
        held = holder.numpy() if hasattr(holder, "numpy") else np.asarray(holder)
        np.testing.assert_array_equal(held.reshape(expected.shape), expected)


def test_dropped_results_are_reused(device):
    image = noise(20, 30, 3)
    blocks = [SMALL(image, device=device)._array().owner.handle for _ in range(30)]
    assert len({id(block) for block in blocks}) <= 3


def test_a_batch_is_the_next_pipelines_input(device):
    first = [
        sp.Convert("bgr", source="rgb"),
        sp.Resize(shorter=9, **CORES["fixed"]),
        sp.Layout("CHW"),
    ]
    second = [sp.Convert("rgb"), IMAGENET, sp.Cast("bfloat16")]
    images = [noise(20, 30, 3), noise(2, 31, 17, 3)]
    between = sp.Pipeline(*first)(images, device=device)
    result = sp.Pipeline(*second)(between, device=device)
    expected = sp.Pipeline(*first, *second)(images, device="reference")
    assert len(result) == 3
    for ours, theirs in zip(result, expected, strict=True):
        np.testing.assert_array_equal(values(ours), values(theirs))
    single = sp.Pipeline(*second)(between[2], device=device)
    np.testing.assert_array_equal(values(single[0]), values(expected[2]))


@pytest.mark.parametrize("duplicate", [copy.copy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_result_on_the_host_is_pickled_by_value(duplicate):
    images, boxes = [noise(9, 12, 3), noise(8, 4, 3)], [[[0, 0, 5, 6], [1, 2, 9, 9]], []]
    cut = sp.Pipeline(sp.Resize(8, **CORES["fixed"]), sp.Patchify(4), sp.Cast("bfloat16"))
    for batch in SMALL(images), sp.Pipeline()(images), SMALL(images, regions=boxes), cut(images):
        twin = duplicate(batch)
        assert twin.source_index.tolist() == batch.source_index.tolist()
        for ours, theirs in [*zip(twin, batch, strict=True), (duplicate(batch[-1]), batch[-1])]:
            assert ours._view.address != theirs._view.address
            np.testing.assert_array_equal(values(ours), values(theirs))
            np.testing.assert_array_equal(ours.to_source([1, 2]), theirs.to_source([1, 2]))


def test_a_batch_is_out(device):
    out = SMALL([noise(9, 9, 3)] * 2, device=device)
    images = [noise(20, 30, 3), noise(4, 4, 3)]
    result = SMALL(images, device=device, out=out)
    np.testing.assert_array_equal(out.numpy(), SMALL(images, device="reference").numpy())
    np.testing.assert_array_equal(result.numpy(), out.numpy())


def test_a_ragged_batch_is_out_and_moves(device):
    pipe, images = sp.Pipeline(sp.Flip("vertical")), [noise(3, 4, 3), noise(2, 5, 1, 3)]
    out = sp.Pipeline()(images, device=device)
    pipe(images, device=device, out=out)
    for tensor, image in zip(out.to("cpu").to(device), [images[0], *images[1]], strict=True):
        np.testing.assert_array_equal(tensor.numpy(), image[::-1])


def test_out_may_not_be_an_input(device):
    batch = sp.Pipeline()(noise(4, 4, 3), device=device)
    with pytest.raises(sp.InputError, match="shares memory with an input"):
        sp.Pipeline(sp.Flip("vertical"))(batch, device=device, out=batch)


def test_one_batch_mixes_formats(device):
    rgb = noise(6, 8, 3)
    images = [
        sp.Image(noise(9, 8), "nv12"),
        sp.Image(rgb[..., ::-1], "bgr"),
        sp.Image(noise(6, 8, 2), "yuyv"),
    ]
    pipe = sp.Pipeline(sp.Convert("rgb"))
    result = pipe(images, device=device).numpy()
    np.testing.assert_array_equal(result[1], rgb)
    for row, image in zip(result, images, strict=True):
        np.testing.assert_array_equal(row, pipe(image, device="reference").numpy()[0])


def test_a_result_may_be_freed_by_the_cycle_collector(device):
    image = noise(20, 30, 3)
    cycle = [SMALL(image, device=device)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    np.testing.assert_array_equal(SMALL(image, device=device).numpy(), SMALL(image).numpy())


def test_dropped_blocks_wait_only_within_the_budget():
    pool = Pool(bytearray, budget=4096)
    leases = [pool.take(1024) for _ in range(20)]
    del leases
    assert len(pool.returned) == 4


def test_empty_cache_frees_dropped_results_and_keeps_the_others(device):
    image = noise(20, 30, 3)
    kept, dropped = SMALL(image, device=device), SMALL(image, device=device)
    block = result_view(dropped).owner.handle
    del dropped
    references = sys.getrefcount(block)
    sp.empty_cache()
    assert sys.getrefcount(block) == references - 1  # the pool's is gone
    np.testing.assert_array_equal(kept.numpy(), SMALL(image, device=device).numpy())


@pytest.mark.parametrize("is_last_returned", [True, False])
@pytest.mark.parametrize(
    ("max_ratio", "nbytes", "expected"),
    [(2, 2048, 4096), (2, 1024, 1024), (2, 8192, 8192), (1, 2048, 2048)],
)
def test_a_larger_block_is_reused_up_to_the_ratio(max_ratio, nbytes, expected, is_last_returned):
    pool = Pool(bytearray, budget=1 << 20, max_ratio=max_ratio)
    _held = [pool.take(256) for _ in range(Pool.FEW_LENT)]
    pool.take(4096)
    if not is_last_returned:
        pool.take(1 << 16)
    lease = pool.take(nbytes)
    assert lease.nbytes == len(lease.handle) == expected


def test_only_a_few_small_results_hold_much_larger_blocks():
    pool, kept = Pool(bytearray, budget=1 << 20, max_ratio=2), []
    for _ in range(40):
        pool.take(8192)
        kept.append(pool.take(1024))
    assert [lease.nbytes for lease in kept].count(8192) == Pool.FEW_LENT

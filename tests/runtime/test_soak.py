"""Calls of random sizes, and pipelines built and dropped, leave memory level."""

import gc
import os
import sys
import weakref
from itertools import product

import numpy as np
import pytest

import samepix as sp
from samepix import devices
from samepix.devices import cpu, get_device
from samepix.kernels.lang import jit
from samepix.replay import store
from samepix.runtime import pool, sized_cache
from tests.support.cases import CORES
from tests.support.noise import noise
from tests.support.processes import finish, resident_bytes, start
from tests.support.soak import scaled

LEVEL = 30e6  # bytes by which memory may grow after the warm-up
LONGEST_SIDE = 400


def _pipeline(rng, core):
    side, mean = int(rng.integers(24, 96)), rng.uniform(0.3, 0.6, 3)
    resize = sp.Resize((side, side + 3), **CORES[core])
    return sp.Pipeline(sp.Convert("rgb"), resize, sp.Normalize(mean, 0.25), sp.Layout("CHW"))


def _call(pipe, rng, pixels, device):
    def crop():
        height, width = rng.integers(8, LONGEST_SIDE, 2)
        return sp.Image(pixels[:height, :width], "bgr")

    kind = rng.integers(10)
    if kind == 0:
        images = [crop() for _ in range(rng.integers(2, 4))]
        return pipe(images, device=device).numpy()
    image = crop()
    if kind == 1:
        ends = rng.integers(1, (image.width, image.height), (5, 2))
        return pipe(image, regions=np.hstack([0 * ends, ends]), device=device).numpy()
    return pipe(image, device=device).numpy()


def _device_bytes(device):
    if device.startswith("cuda"):
        from cuda.bindings import driver

        with get_device(device).context:
            _, free, total = driver.cuMemGetInfo()
        return total - free
    if "wgpu" in sys.modules:
        return sys.modules["wgpu"].diagnostics.object_counts.get_dict()["Buffer"]["resource_mem"]
    return 0


def _soak(device, warm_up, calls, pipelines):
    rng, pixels = np.random.default_rng(0), noise(LONGEST_SIDE, LONGEST_SIDE, 3)

    def serve(calls, pipelines):
        for index in range(pipelines):
            pipe = _pipeline(rng, ("fixed", "linear")[index % 2])
            for _ in range(calls // pipelines):
                _call(pipe, rng, pixels, device)
        gc.collect()
        return np.array([resident_bytes(), _device_bytes(device), len(jit._loaded)])

    warm = serve(warm_up, 40)
    grown = np.max([serve(calls // 5, pipelines // 5) - warm for _ in range(5)], axis=0)
    print(f"{device}, {calls:,} calls: from {warm[0] / 1e6:.0f} MB, the host grew by", end=" ")
    print(f"{grown[0] / 1e6:.1f} MB, the device by {grown[1] / 1e6:.1f} MB, kernels by {grown[2]}")
    assert max(grown[:2]) <= LEVEL
    assert grown[2] <= 8  # the last rare variants


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="reads Linux's /proc")
def test_memory_does_not_grow(fused_device):
    brief = (3000, 2000) if fused_device == "cpu" else (120, 200)
    warm_up, calls = scaled(brief, (10_000, 100_000))
    print(finish(start(_soak, fused_device, warm_up, calls, 200), scaled(600, 7200)))


def _new_sizes(warm_up, calls):
    pipe, pixels = sp.load("imagenet"), noise(LONGEST_SIDE, LONGEST_SIDE, 3)
    sizes = np.random.default_rng(0).permutation([*product(range(32, LONGEST_SIDE), repeat=2)])

    def serve(sizes):
        for height, width in sizes.tolist():
            pipe(pixels[:height, :width])
        gc.collect()
        return resident_bytes()

    warm = serve(sizes[:warm_up])
    grown = max(map(serve, np.split(sizes[warm_up : warm_up + calls], 5))) - warm
    print(f"{calls:,} new sizes: from {warm / 1e6:.0f} MB, the host grew by {grown / 1e6:.1f} MB")
    assert grown <= LEVEL


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="reads Linux's /proc")
def test_memory_does_not_grow_over_one_pipelines_new_sizes():
    warm_up, calls = scaled((4000, 5000), (10_000, 100_000))
    print(finish(start(_new_sizes, warm_up, calls), scaled(600, 7200)))


def test_a_sized_cache_is_bounded_however_small_its_values():
    cache = sized_cache.SizedCache(1 << 20)
    for key in range(10_000):
        cache.put(key, key, 8)
        assert cache.get(0) == 0
    kept = len(cache._young) + len(cache._old)
    assert kept * sized_cache.ENTRY_BYTES <= 1.1 * (1 << 20)


def test_a_pool_keeps_no_more_than_its_budget():
    class Block:
        alive = 0

        def __init__(self, nbytes):
            self.nbytes = nbytes
            Block.alive += nbytes

        def __del__(self):
            Block.alive -= self.nbytes

    blocks, rng = pool.Pool(Block, budget=100_000), np.random.default_rng(0)
    for _ in range(200):
        burst = [blocks.take(int(n)) for n in rng.integers(1, 60_000, rng.integers(1, 50))]
        assert Block.alive <= 100_000 + sum(lease.nbytes for lease in burst)
        del burst
        assert Block.alive <= 2 * 100_000


def test_the_tap_tables_of_regions_are_bounded(monkeypatch):
    monkeypatch.setattr(store, "CAPACITY", 80_000)
    alive, totals = weakref.WeakSet(), []

    def counted(*arguments):
        alive.add(made := store.TableStore(*arguments))
        totals.append(sum(each.capacity for each in alive))
        return made

    monkeypatch.setattr(cpu, "TableStore", counted)
    monkeypatch.setitem(devices._opened, "cpu", cpu.CpuDevice())
    pipe, image = sp.Pipeline(sp.Resize(23, **CORES["fixed"])), noise(4, 600, 3)
    for width in range(1, 600, 7):
        pipe(image, regions=[[0, 0, width, 4], [0, 0, width, 3]])
    assert len(totals) > 10
    assert max(totals) < 3 * 80_000

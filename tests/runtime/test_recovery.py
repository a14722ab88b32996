"""Running out of memory, and Ctrl-C, leave the process usable."""

import os
import random
import signal
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.devices import host
from samepix.runtime import pool
from samepix.runtime.threads import on_threads, parallel_map
from tests.support.cases import CORES
from tests.support.noise import noise
from tests.support.processes import TIMEOUT, cap_memory, run_alone
from tests.support.soak import scaled

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
MB = 1 << 20


def _run_out_of_memory():
    import io

    import PIL.Image

    def enlarged(side):
        return sp.Pipeline(sp.Resize(side, **CORES["pick"]))

    image, encoded = noise(4, 4), io.BytesIO()
    PIL.Image.new("1", (20_000, 20_000)).save(encoded, "PNG", compress_level=1)
    expected = enlarged(64)(image).numpy().copy()
    cap_memory(380 * MB)
    twice = sp.Pipeline(*enlarged(20_000).ops, *enlarged(8).ops)
    for call in [
        lambda: enlarged(20_000)(image),
        lambda: twice(image),
        lambda: twice(image, device="reference"),
        lambda: enlarged(8)(encoded.getvalue()),
    ]:
        with pytest.raises(sp.SamepixError, match="memory"):
            call()
        assert_array_equal(enlarged(64)(image), expected)
    # Each fits only once the idle block of the one before it has been given back.
    for side in (14_000, 15_000):
        assert enlarged(side)(image).shape == (1, side, side)


@pytest.mark.slow
@linux
def test_out_of_host_memory():
    run_alone(_run_out_of_memory)


def test_a_pool_gives_back_its_idle_blocks_before_it_fails():
    def create(nbytes):
        if nbytes + sum(size for size, _ in (*blocks._idle, *blocks.returned)) > 4096:
            raise sp.DeviceError("out of memory")
        return nbytes

    blocks = pool.Pool(create, budget=MB)
    blocks.take(3072)
    assert blocks.take(2048).handle == 2048
    with pytest.raises(sp.DeviceError):
        blocks.take(8192)


def test_a_pool_keeps_no_reference_to_a_freed_block():
    class Block:
        def __init__(self, nbytes):
            if alive:
                raise sp.DeviceError("out of memory")
            alive.add(self)

    alive, blocks = weakref.WeakSet(), pool.Pool(Block, budget=MB)
    for nbytes in (3072, 2048):
        blocks.take(nbytes)


def test_a_result_too_large_for_a_gpu(gpu, monkeypatch):
    monkeypatch.setattr("samepix.core.limits.LIMITS.output_bytes", 1 << 50)
    pipe, image = sp.Pipeline(sp.Resize(4000, **CORES["pick"])), noise(4, 4, 1)
    with pytest.raises(sp.DeviceError, match="smaller batch"):
        pipe(np.broadcast_to(image, (60_000, 4, 4, 1)), device=gpu)
    assert_array_equal(sp.Pipeline()(image, device=gpu).numpy()[0], image)


@posix
def test_an_interrupted_call_waits_for_its_worker_threads():
    """They write to memory that the caller is about to drop."""
    caller, joined, finished = threading.get_ident(), threading.Event(), []

    def work():
        if threading.get_ident() == caller:
            assert joined.wait(TIMEOUT)
            return
        joined.set()
        for _ in range(2):
            time.sleep(0.1)
            signal.pthread_kill(caller, signal.SIGUSR1)
        time.sleep(0.1)
        finished.append(True)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            on_threads(work, 2)
        assert finished
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_an_interruption_stops_the_worker_threads_decoding(threads):
    threads(2)
    caller, done = threading.get_ident(), []

    def decode(item):
        if threading.get_ident() == caller:
            raise KeyboardInterrupt
        time.sleep(0.01)
        done.append(item)

    with pytest.raises(KeyboardInterrupt):
        parallel_map(decode, range(1000))
    assert len(done) < 500


def _interrupt_calls(device, rounds):
    """A timer raises KeyboardInterrupt at random moments, in planning, compiling and running."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda unraisable: None  # it may land in a finaliser
    sp.set_threads(2)
    rng, pixels = random.Random(0), noise(900, 700, 3)
    pipe = sp.Pipeline(sp.Resize((60, 70), **CORES["fixed"]))
    boxes = [[0, 0, 50, 60], [5, 7, 90, 33]]
    expected = pipe(pixels[:99, :99], regions=boxes, device="reference").numpy()
    sp.Pipeline()(pixels[:1], device=device).numpy()  # a library's import need not survive it
    interrupted = 0
    for _ in range(rounds):
        image = pixels[: rng.choice([99, 900]) - rng.randrange(3), : 700 - rng.randrange(50)]
        try:
            signal.setitimer(signal.ITIMER_REAL, 10 ** rng.uniform(-5, -1.5))
            pipe(image, device=device).numpy()
            pipe(image, regions=boxes, device=device).numpy()
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            interrupted += 1
            assert_array_equal(pipe(pixels, regions=boxes, device=device).numpy(), expected)
    assert interrupted > rounds // 10
    assert not host._pool._lock.locked()
    assert_array_equal(pipe(pixels, device=device).numpy(), pipe(pixels, device="reference"))


@pytest.mark.slow_on_gpus
@posix
def test_ctrl_c_may_land_anywhere_in_a_call(fused_device, tmp_path):
    rounds = scaled(300 if fused_device == "cpu" else 40, 5000)
    run_alone(_interrupt_calls, fused_device, rounds, SAMEPIX_CACHE=os.fspath(tmp_path))

"""What is specific to the `cpu` device: threads, scratch memory and ISAs."""

import mmap
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import samepix as sp
from samepix.devices import host
from samepix.kernels.lang import jit
from tests.support.cases import CORES, IMAGENET
from tests.support.noise import noise


@pytest.mark.parametrize("core", CORES)
def test_bands_on_threads_change_no_pixel(core, threads):
    pipe = sp.Pipeline(sp.Resize((333, 401), **CORES[core]), sp.Pad(edges=(40, 7, 3, 0)), IMAGENET)
    images = [noise(700, 900, 3), noise(1300, 420, 3), noise(50, 60, 3)]
    expected = pipe(images, device="reference").numpy()
    for count in (1, 2, 7):
        threads(count)
        np.testing.assert_array_equal(pipe(images).numpy(), expected)


def test_new_sizes_and_means_compile_nothing():
    def run(height, width, mean):
        resize = sp.Resize(shorter=height // 3, like="pillow", filter="bicubic")
        sp.Pipeline(resize, sp.CenterCrop(32), sp.Normalize(mean, 0.25))(noise(height, width, 3))

    run(100, 150, 0.5)
    compiled = len(jit._loaded)
    for step in range(1, 40):
        run(100 + step, 150 + 3 * step, step / 50)
    assert len(jit._loaded) == compiled


@pytest.mark.parametrize("stages", [1, 2])
def test_scratch_does_not_grow_with_the_batch(stages, threads):
    threads(1)  # another thread allocates its fixed scratch whenever it first gets work
    resizes = [sp.Resize(300, **CORES["linear"])] * (stages - 1)
    pipe = sp.Pipeline(*resizes, sp.Resize(32, **CORES["fixed"]))
    images = noise(200, 120, 160, 3)
    out = np.empty((200, 32, 32, 3), np.uint8)

    def peak_bytes(count):
        host._pool.clear()  # a block that is reused would not be traced
        tracemalloc.start()
        try:
            pipe(images[:count], out=out[:count])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    pipe(images[:2], out=out[:2])
    few, many = peak_bytes(20), peak_bytes(200)
    # Each image has a record in the queue, which is much smaller than even its result.
    assert many - few < out[20:].nbytes / 4
    assert many < 4 * 300 * 300 * 3


def test_offsets_past_two_gibibytes():
    memory = np.frombuffer(mmap.mmap(-1, 5 << 30), np.uint8)  # only touched pages exist
    pitch = 100 << 20
    image = np.lib.stride_tricks.as_strided(memory, (50, 40, 3), (pitch, 3, 1))
    out = np.lib.stride_tricks.as_strided(memory[4096:], (1, 45, 20, 3), (0, pitch, 3, 1))
    image[...] = noise(50, 40, 3)
    for settings in CORES.values():
        pipe = sp.Pipeline(sp.Resize((45, 20), **settings))
        pipe(image, out=out)
        np.testing.assert_array_equal(out, pipe(image.copy(), device="reference").numpy())


def test_an_environment_variable_forces_the_isa():
    script = "import samepix.devices as devices; print(devices.get_device('cpu').description)"

    def run(isa):
        variables = {"PYTHONPATH": os.pathsep.join(sys.path), "SAMEPIX_CPU": isa}
        command = [sys.executable, "-c", script]
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    assert "portable" in run("portable").stdout
    assert "DeviceError: SAMEPIX_CPU is 'mmx'" in run("mmx").stderr

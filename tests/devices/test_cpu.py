"""What is particular to the `cpu` device: threads, scratch memory and forms."""

import mmap
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import CORES, IMAGENET, noise

import samepix as sp
from samepix.kernels.cpu import jit

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")


@pytest.mark.parametrize("core", CORES)
def test_bands_on_threads_change_no_pixel(core, threads):
    pipe = sp.Pipeline(sp.Resize((333, 401), **CORES[core]), sp.Pad(edges=(40, 7, 3, 0)), IMAGENET)
    images = [noise(700, 900, 3), noise(1300, 420, 3), noise(50, 60, 3)]
    expected = pipe(images, device="reference").numpy()
    for count in (1, 2, 7):
        threads(count)
        np.testing.assert_array_equal(pipe(images).numpy(), expected)


def test_callers_on_threads_keep_their_own_images():
    pipe = sp.Pipeline(sp.Resize(40, **CORES["fixed"]))

    def is_flat(value):
        return (
            pipe(np.full((30 + value % 7, 50, 3), value % 256, np.uint8)).numpy() == value % 256
        ).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_flat, range(1000)))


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
def test_scratch_does_not_grow_with_the_batch(stages):
    resizes = [sp.Resize(300, **CORES["linear"])] * (stages - 1)
    pipe = sp.Pipeline(*resizes, sp.Resize(32, **CORES["fixed"]))
    images = noise(200, 120, 160, 3)
    out = np.empty((200, 32, 32, 3), np.uint8)
    pipe(images[:1])
    tracemalloc.start()
    pipe(images, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * 300 * 300 * 3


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


SCRIPT = """
import numpy as np, samepix as sp
from samepix.devices import get_device
from samepix.kernels.cpu import jit
compile_, compiles = jit._compile, []
jit._compile = lambda *arguments: compiles.append(1) or compile_(*arguments)
image = np.arange(60 * 50 * 3).reshape(60, 50, 3).astype(np.uint8)
pipe = sp.load("yolo")
assert (pipe(image).numpy() == pipe(image, device="reference").numpy()).all()
print(len(compiles), get_device("cpu").description)
"""


def run_script(script=SCRIPT, **variables):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    environment |= {name: str(value) for name, value in variables.items()}
    return subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=120
    )


def compiles(**variables):
    done = run_script(**variables)
    assert (done.returncode, done.stderr) == (0, "")
    return int(done.stdout.split()[0])


def test_kernels_are_cached_and_a_damaged_cache_is_rebuilt(tmp_path):
    cold = compiles(SAMEPIX_CACHE=tmp_path)
    assert cold >= 3
    assert compiles(SAMEPIX_CACHE=tmp_path) == 0
    first, second, third, *_ = sorted(tmp_path.iterdir())
    third.write_bytes(second.read_bytes())
    first.write_bytes(first.read_bytes()[:-20])
    second.write_bytes(b"")
    assert compiles(SAMEPIX_CACHE=tmp_path) == 3
    assert compiles(SAMEPIX_CACHE=tmp_path) == 0


def test_an_unwritable_cache_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert compiles(SAMEPIX_CACHE=tmp_path / "file" / "cache") > 0


def test_a_variable_forces_the_form():
    assert "portable" in run_script(SAMEPIX_CPU="portable").stdout
    assert "DeviceError: SAMEPIX_CPU is 'mmx'" in run_script(SAMEPIX_CPU="mmx").stderr


def test_a_forked_child_gives_the_same_bytes():
    script = """
import os, numpy as np, samepix as sp
sp.set_threads(2)
image, pipe = np.arange(900 * 900 * 3).reshape(900, 900, 3).astype(np.uint8), sp.load("yolo")
before = pipe(image).numpy()
if os.fork() == 0:
    sp.set_threads(2)
    os._exit(0 if (pipe(image).numpy() == before).all() else 1)
raise SystemExit(os.wait()[1])
"""
    assert run_script(script).returncode == 0

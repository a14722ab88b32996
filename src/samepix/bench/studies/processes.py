"""Rows that start a new interpreter: the first result of a process, and ``samepix run``."""

import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import samepix
from samepix.bench.libraries import import_error
from samepix.bench.measurements import Times, result_of, rounds
from samepix.bench.photos import photo_file, scratch_folder
from samepix.bench.results import Result
from samepix.bench.workload import PHOTOS, BenchCase, Workload, repeating
from samepix.errors import DeviceError
from samepix.importers import load
from samepix.kernels.lang.disk_cache import CACHE_VARIABLE
from samepix.runtime.threads import thread_count

_PHOTOS_PER_SECOND, _DISTINCT_PHOTOS = 1000, 100
_SIZE = 375, 500
_PROGRAM = """
import os, sys, time
{setup}
result, start = None, time.perf_counter()
{statement}
seconds = time.perf_counter() - start
import hashlib
print(seconds, "-" if result is None else hashlib.sha256(result.numpy()).hexdigest())
"""
_IMPORTS = "import cv2, PIL.Image"
_FIRST_CALL = "import samepix; result = samepix.load({!r})({!r}, device={!r})"
_FOLDER_SETUP = """
import numpy, samepix, samepix.cli
photos, output, threads = {!r}
paths = sorted(os.path.join(photos, name) for name in os.listdir(photos))
samepix.set_threads(int(threads))
pipe = samepix.load("imagenet")
pipe(paths[:8])
"""
_COMMAND = """
assert samepix.cli.execute(["run", "imagenet", photos, "-o", output, "--threads", threads]) == 0
"""
_LOOP = """
with open(output, "wb") as file:
    for batch in pipe.batches(paths, 32):
        file.write(batch.numpy())
    file.flush()
    os.fsync(file.fileno())
"""


def _run(times: Times, statement: str, setup: str = "", variables: Mapping[str, str] = {}) -> str:
    """Time a statement in a new process, and return the digest of its ``result``."""
    paths = [str(Path(samepix.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    command = [sys.executable, "-c", _PROGRAM.format(setup=setup, statement=statement)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise DeviceError(f"{times.name} failed in a new process: {done.stderr.strip()}")
    *_, seconds, digest = done.stdout.split()
    times.seconds.append(float(seconds))
    return digest


def _start(case: BenchCase, seconds: float) -> Result:
    """Time the first result with a warm disk cache beside two imports, or with a cold one."""
    preset, _, state = case.row.name.partition("-")
    path, folder, is_cold = photo_file(_SIZE), scratch_folder(), state == "cold"
    expected = hashlib.sha256(case.workload.pipeline(path, device="reference").numpy().data)
    ours, other = Times("samepix"), Times("samepix, a warm cache" if is_cold else _IMPORTS)
    missing = None if is_cold else import_error(("cv2",))
    timed = [ours] if missing else [ours, other]

    def once(times: Times) -> None:
        empty = is_cold and times is ours
        variables = {
            CACHE_VARIABLE: tempfile.mkdtemp(dir=folder) if empty else str(Path(folder, "warm")),
            # Use cached bytecode as an installed package does, even in a checkout.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(Path(folder, "bytecode")),
        }
        if times.name == _IMPORTS:
            _run(times, _IMPORTS, "", variables)
        else:
            digest = _run(times, _FIRST_CALL.format(preset, path, case.device), "", variables)
            times.count(digest != expected.hexdigest(), 1)

    for times in timed[1:] if is_cold else timed:
        once(Times(times.name))  # this fills the caches
    for _ in rounds(seconds):
        for times in timed:
            once(times)
    if missing:
        return result_of(case, "reference", [ours], skipped={_IMPORTS: missing})
    figures = {f"time over {_IMPORTS}": ours.median / other.median}
    figures = {"seconds of compiling": ours.median - other.median} if is_cold else figures
    return result_of(case, "reference", [ours], figures, [other])


def _command(case: BenchCase, seconds: float) -> Result:
    """Time ``samepix run`` on a folder, beside the least that a user could write instead."""
    count = max(round(seconds * _PHOTOS_PER_SECOND), 2)
    files = [photo_file(size) for size in islice(case.row.sizes(), min(count, _DISTINCT_PHOTOS))]
    ours, loop = Times("samepix"), Times("batches")
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as temporary:
        (photos := Path(temporary, "photos")).mkdir()
        for index, file in enumerate(islice(cycle(files), count)):
            os.link(file, photos / f"{index:08}.jpg")
        outputs = [str(Path(temporary, f"{each.name}.npy")) for each in (ours, loop)]
        for times, statement, output in zip((ours, loop), (_COMMAND, _LOOP), outputs, strict=True):
            _run(times, statement, _FOLDER_SETUP.format([str(photos), output, str(thread_count())]))
        written = np.load(outputs[0], mmap_mode="r").reshape(count, -1)
        expected = np.memmap(outputs[1], written.dtype, "r", shape=written.shape)
        ours.count(count - sum(map(np.array_equal, written, expected)), count)
        del written, expected  # Windows cannot remove a mapped file
    figures = {"time over batches": ours.median / loop.median}
    return result_of(case, "batches", [ours], figures, [loop], batch=count)


STUDY = (
    *(
        Workload("start", load(name), "rgb", (repeating(f"{name}-{state}", _SIZE),), study=_start)
        for name, state in (("imagenet", "warm"), ("imagenet", "cold"), ("yolo", "cold"))
    ),
    Workload("command", load("imagenet"), "rgb", (PHOTOS,), study=_command),
)

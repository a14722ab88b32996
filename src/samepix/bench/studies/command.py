"""Compares ``samepix run`` on a folder of photos with the least that a user could write instead."""

import os
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import samepix
from samepix.bench.photos import photo_file, scratch_folder
from samepix.bench.results import Result, Timing
from samepix.bench.workload import PHOTOS, Scenario, Workload
from samepix.errors import DeviceError
from samepix.importers import load
from samepix.runtime.threads import thread_count

_PHOTOS_PER_SECOND, _DISTINCT_PHOTOS = 1000, 100
# Each runs in a new process, which times it after the imports.
_PROGRAM = """
import os, sys, time
import numpy as np
import samepix, samepix.cli
photos, output, threads = sys.argv[1:]
paths = sorted(os.path.join(photos, name) for name in os.listdir(photos))
samepix.set_threads(int(threads))
pipe = samepix.load("imagenet")
pipe(paths[:8])
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
_STATEMENTS = {
    "samepix": """
assert samepix.cli.execute(["run", "imagenet", photos, "-o", output, "--threads", threads]) == 0
""",
    "batches": """
with open(output, "wb") as file:
    for batch in pipe.batches(paths, 32):
        file.write(batch.numpy())
    file.flush()
    os.fsync(file.fileno())
""",
}


def _seconds(name: str, photos: Path, output: Path) -> float:
    output.unlink(missing_ok=True)
    paths = [str(Path(samepix.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    program = _PROGRAM.format(_STATEMENTS[name])
    command = [sys.executable, "-c", program, str(photos), str(output), str(thread_count())]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise DeviceError(f"{name} failed in a new process: {done.stderr.strip()}")
    return float(done.stdout.split()[-1])


def _study(workload: Workload, row: Scenario, device: str, seconds: float) -> Result:
    count = max(round(seconds * _PHOTOS_PER_SECOND), 2)
    files = [photo_file(size) for size in islice(row.sizes(), min(count, _DISTINCT_PHOTOS))]
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as temporary:
        (photos := Path(temporary, "photos")).mkdir()
        for index, file in enumerate(islice(cycle(files), count)):
            os.link(file, photos / f"{index:08}.jpg")
        outputs = {name: Path(temporary, f"{name}.npy") for name in _STATEMENTS}
        ours, loop = (_seconds(name, photos, output) for name, output in outputs.items())
        written = np.load(outputs["samepix"], mmap_mode="r").reshape(count, -1)
        expected = np.memmap(outputs["batches"], written.dtype, "r", shape=written.shape)
        is_exact = all(map(np.array_equal, written, expected))
        del written, expected  # Windows cannot remove a mapped file
    timing = Timing("samepix", round(ours * 1e6), 1, exact=is_exact, differing=float(not is_exact))
    return Result(
        *(workload.name, row.name, device, count, "batches", timing, [], None, {}, thread_count()),
        yardsticks=[Timing("batches", round(loop * 1e6), 1)],
        figures={"time over batches": round(ours / loop, 3)},
    )


STUDY = (Workload("command", load("imagenet"), "rgb", (PHOTOS,), study=_study),)

"""Measures the time from a new interpreter to the first result, with a warm or cold disk cache."""

import hashlib
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import samepix
from samepix.bench.libraries import import_error
from samepix.bench.measurements import Times, rounds
from samepix.bench.photos import photo_file
from samepix.bench.results import Result, Timing
from samepix.bench.workload import Scenario, Workload, repeating
from samepix.errors import DeviceError
from samepix.importers import load
from samepix.kernels.lang.disk_cache import CACHE_VARIABLE

_PEER = "import cv2, PIL.Image"
_OURS = "import samepix; result = samepix.load(preset)(path, device=device)"
_PROGRAM = """
import sys, time
preset, path, device = sys.argv[1:]
result, start = None, time.perf_counter()
{}
seconds = time.perf_counter() - start
import hashlib
print(seconds, "" if result is None else hashlib.sha256(result.numpy()).hexdigest())
"""


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="samepix-start-")


class _Runs(Times):
    """One statement, timed repeatedly, each time in a new process."""

    def __init__(self, name: str, statement: str, arguments: list[str], cold: bool = False) -> None:
        super().__init__(name)
        self.cold = cold
        self._command = [sys.executable, "-c", _PROGRAM.format(statement), *arguments]
        self._digests: set[str] = set()

    def once(self) -> float:
        folder = Path(_folder().name)
        paths = [str(Path(samepix.__file__).parents[1]), os.environ.get("PYTHONPATH")]
        environment = os.environ | {
            CACHE_VARIABLE: tempfile.mkdtemp(dir=folder) if self.cold else str(folder / "warm"),
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            # Use cached bytecode as an installed package does, even in a checkout.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        }
        done = subprocess.run(self._command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise DeviceError(f"{self.name} failed in a new process: {done.stderr.strip()}")
        seconds, *digest = done.stdout.split()
        self._digests.update(digest)
        return float(seconds)

    def timing(self, expected: str) -> Timing:
        exact = self._digests == {expected} if self._digests else None
        return self.summary(exact=exact, differing=None if exact is None else float(not exact))


def _study(workload: Workload, row: Scenario, device: str, seconds: float) -> Result:
    preset, _, state = row.name.partition("-")
    path = photo_file(next(row.sizes()))
    arguments, skipped = [preset, path, device], {}
    runs = [_Runs("samepix", _OURS, arguments, cold=state == "cold")]
    if state == "cold":
        runs.append(_Runs("samepix, a warm cache", _OURS, arguments))
    elif missing := import_error(("cv2",)):
        skipped[_PEER] = missing
    else:
        runs.append(_Runs(_PEER, _PEER, arguments))
    for each in runs:
        if not each.cold:
            each.once()  # fills the caches
    for _ in rounds(seconds):
        for each in runs:
            each.seconds.append(each.once())

    expected = hashlib.sha256(workload.pipeline(path, device="reference").numpy().data).hexdigest()
    ours, *others = [each.timing(expected) for each in runs]
    result = Result(workload.name, row.name, device, 1, "reference", ours, [], None, skipped)
    if state == "cold":
        figures = {"seconds of compiling": round(runs[0].median - runs[1].median, 3)}
    else:
        figures = {f"time over {o.name}": round(runs[0].median / o.median, 3) for o in runs[1:]}
    return replace(result, yardsticks=others, figures=figures)


def _workload(preset: str, *states: str) -> Workload:
    rows = tuple(repeating(f"{preset}-{state}", (375, 500)) for state in states)
    return Workload("start", load(preset), "rgb", rows, study=_study)


STUDY = (_workload("imagenet", "warm", "cold"), _workload("yolo", "cold"))

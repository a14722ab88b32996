"""Run each test module under simulated/ in a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import cuda_simulator
from tests.support.marks import slow_if

pytestmark = pytest.mark.run_once

MODULES = sorted(Path(__file__).parent.glob("simulated/test_*.py"))


@pytest.mark.parametrize(
    "module", [slow_if(path.stem != "test_order", path, id=path.stem) for path in MODULES]
)
def test_cuda_behaves_on_the_simulated_driver(module):
    if reason := cuda_simulator.missing():
        pytest.skip(reason)
    options = ["-q", "--tb=short", "-p", cuda_simulator.__name__, "-p", "no:cacheprovider"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, module],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "skipped" not in run.stdout, run.stdout

"""Run the tests under simulated/ in a process of their own."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import cuda_simulator

pytestmark = pytest.mark.run_once


def test_cuda_behaves_on_the_simulated_driver():
    if reason := cuda_simulator.missing():
        pytest.skip(reason)
    options = ["-q", "--tb=short", "-p", cuda_simulator.__name__, "-p", "no:cacheprovider"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, Path(__file__).parent / "simulated"],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "skipped" not in run.stdout, run.stdout

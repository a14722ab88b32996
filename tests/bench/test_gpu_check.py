"""What tools/gpu-check reports. `make test-gpu-check` runs it whole, on the simulated driver."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

TOOL = Path(__file__).parents[2] / "tools" / "gpu-check"
CRASHING_WORKER = """
import json, os, sys, time
with open(sys.argv[1], "a") as output:
    for row in sys.argv[5:]:
        if row == "crashes":
            os._exit(9)
        time.sleep(60 if row == "hangs" else 0)
        print(json.dumps({"row": row, "is_unavailable": True, "reason": "why"}), file=output)
        output.flush()
"""

pytestmark = pytest.mark.skipif(os.name != "posix", reason="gpu-check uses process groups")


@pytest.fixture
def tool(tmp_path):
    names = runpy.run_path(str(TOOL))["main"].__globals__
    options = SimpleNamespace(seconds=60, quick=False, simulate=False, logs=None)
    return SimpleNamespace(**names, names=names, check=names["Check"](options, tmp_path))


@pytest.mark.slow
def test_it_fails_without_its_device():
    done = subprocess.run([sys.executable, TOOL, "--device", "tpu"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "there is no tpu here" in done.stderr


def test_it_names_the_wheels_to_bring_before_it_needs_them():
    done = subprocess.run([sys.executable, "-S", "-I", TOOL], capture_output=True, text=True)
    assert done.returncode == 1
    assert "no llvmlite, for samepix: bring llvmlite==" in done.stdout
    assert "cannot start without numpy, llvmlite, PIL, pytest" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "state"),
    [
        ("def test_gpu(): assert 1", "ok"),
        ("def test_gpu(): assert 1\ndef test_gpu_too(): pytest.skip('absent')", "partial"),
        ("def test_gpu(): pytest.skip('absent')", "NOT RUN"),
        ("import absent_package", "NOT RUN"),
        ("import samepix.absent_module", "FAILED"),
        ("def test_gpu(): assert 0", "FAILED"),
    ],
)
def test_a_skipped_test_is_never_counted_as_passed(tool, tmp_path, monkeypatch, source, state):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "test_it.py").write_text(f"import pytest\n{source}\n")
    monkeypatch.setitem(tool.names, "ROOT", tmp_path)
    monkeypatch.setitem(tool.names, "is_installed", lambda module: False)
    tool.check.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    tool.run_suite(tool.check, "gpu", tool.Suite("it", ("test_it.py",), ""), 60)
    assert tool.check.states == {state: 1}


@pytest.mark.parametrize(
    ("description", "absent", "not_run"),
    [("NVIDIA H100", "cuda", 1), ("NVIDIA H100", "metal", 0), ("AMD Radeon", "cuda", 0)],
)
def test_cuda_is_reported_as_not_run_only_on_an_nvidia_gpu(tool, description, absent, not_run):
    def list_devices(log, arguments, limit, receive):
        for name in ("cuda", "vulkan", "metal"):
            text, rows = ("no NVIDIA driver", []) if name == absent else (description, ["row"])
            receive({"name": name, "description": text, "is_software": False, "rows": rows})
        return 0

    tool.check.worker = list_devices
    assert absent not in tool.choose_devices(tool.check, [])
    assert tool.check.states["NOT RUN"] == not_run


@pytest.mark.parametrize(
    ("is_exact", "skipped", "state"),
    [(True, {}, "ok"), (True, {"peer": "it failed"}, "partial"), (False, {}, "FAILED")],
)
def test_a_benchmark_says_why_a_peer_did_not_run(tool, capsys, is_exact, skipped, state):
    ours = {"microseconds": 9, "device_microseconds": None, "time_over_floor": None}
    result = {"batch": 1, "peers": [], "skipped": skipped, "checked_against": "reference"}
    result["samepix"] = ours | {"exact": is_exact}
    tool.print_result(tool.check, "gpu", {"row": "W1", "result": result})
    assert tool.check.states == {state: 1}
    assert ("1 not run: it failed" in capsys.readouterr().out) == bool(skipped)


@pytest.mark.slow
def test_a_crash_or_an_overrun_loses_no_other_row(tool, tmp_path, monkeypatch):
    (tmp_path / "worker.py").write_text(CRASHING_WORKER)
    monkeypatch.setitem(tool.names, "WORKER", str(tmp_path / "worker.py"))
    tool.run_benchmark(tool.check, "gpu", ["first", "crashes", "next", "hangs", "last"], 4)
    rows = [line.split(None, 2)[1:] for line in (tmp_path / "table.txt").read_text().splitlines()]
    assert [row for row in rows if row] == [
        ["first", "NOT RUN  why"],
        ["crashes", "FAILED   exit status 9"],
        ["next", "NOT RUN  why"],
        ["hangs", "NOT RUN  out of time"],
        ["last", "NOT RUN  out of time"],
    ]

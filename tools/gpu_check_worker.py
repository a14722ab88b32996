"""The steps of tools/gpu-check that import samepix. Each result is appended to a file as JSON."""

import argparse
import dataclasses
import json
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from samepix import DeviceError, InputError, bench
from samepix.bench import machine
from samepix.bench.studies import STUDIES
from samepix.bench.workloads import all_workloads
from samepix.core.device_traits import GPU_NAMES
from samepix.devices import get_device

HEADLINE_ROWS = ("W1:1080x1920", "W2:ragged", "W3:1080x1920", "W4:1080x1920", "W5:1080x1920")


def rows_on(device: str) -> list[str]:
    """Return the names of all rows for a device, including those that lack a package."""
    names = [
        f"{workload.name}:{row.name}"
        for workload in (*all_workloads(), *STUDIES)
        for row in workload.rows
        if row.runs_on(device)
    ]
    return list(dict.fromkeys([*HEADLINE_ROWS, *names]))


def devices() -> Iterator[dict[str, Any]]:
    for name in GPU_NAMES:
        try:
            description, rows = get_device(name).description, rows_on(name)
        except DeviceError as error:
            description, rows = str(error), []
        is_software = machine.is_software(description)
        yield {"name": name, "description": description, "is_software": is_software, "rows": rows}


def timed(device: str, seconds: float, row: str) -> dict[str, Any]:
    try:
        (case,) = bench.cases([row], [device])
    except InputError as error:
        return {"row": row, "is_unavailable": True, "reason": error.reason}
    # Pageable inputs are copied to pinned memory by all threads, as in a call with the defaults.
    threads = machine.all_threads() if case.row.memory == "pageable" else 1
    try:
        (result,) = bench.run([case], seconds, threads, print).results
    except Exception as error:
        traceback.print_exc()
        return {"row": row, "is_unavailable": False, "reason": f"{type(error).__name__}: {error}"}
    return {"row": row, "result": dataclasses.asdict(result)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulate", action="store_true")
    parser.add_argument("output", type=Path)
    steps = parser.add_subparsers(dest="step", required=True)
    steps.add_parser("devices")
    rows = steps.add_parser("rows")
    rows.add_argument("device")
    rows.add_argument("seconds", type=float)
    rows.add_argument("names", nargs="+")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        if arguments.simulate:
            from tests.support.cuda_simulator import simulating

            stack.enter_context(simulating(stack.enter_context(tempfile.TemporaryDirectory())))
        output = stack.enter_context(arguments.output.open("a", encoding="utf-8"))
        if arguments.step == "devices":
            lines = devices()
        else:
            lines = (timed(arguments.device, arguments.seconds, row) for row in arguments.names)
        for line in lines:
            print(json.dumps(line), file=output, flush=True)


if __name__ == "__main__":
    main()

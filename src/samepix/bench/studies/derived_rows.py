"""Derives a study's rows from those of the workloads."""

from dataclasses import replace
from typing import Any

from samepix.bench.workload import Workload
from samepix.bench.workloads import all_workloads


def derive_rows(title: str, names: list[str], **changes: Any) -> tuple[Workload, ...]:
    """Return a host-only workload for each row such as ``W1:batch``, renamed ``W1-batch``."""
    known = {
        f"{workload.name}:{row.name}": (workload, row)
        for workload in all_workloads()
        for row in workload.rows
    }
    found = []
    for name in names:
        workload, row = known[name]
        row = replace(row, name=name.replace(":", "-"), gpu_batch=0)
        found.append(replace(workload, name=title, rows=(row,), **changes))
    return tuple(found)

"""Makes a study's rows from those of the workloads."""

from dataclasses import replace
from typing import Any

from samepix.bench.workload import Workload
from samepix.bench.workloads import SHARING_NAMES, WORKLOADS


def borrowed(title: str, names: list[str], **changes: Any) -> tuple[Workload, ...]:
    """For each name such as ``W1:batch``, that one row on the host, called ``W1-batch``."""
    known = {
        f"{workload.name}:{row.name}": (workload, row)
        for workload in (*WORKLOADS.values(), *SHARING_NAMES)
        for row in workload.rows
    }
    found = []
    for name in names:
        workload, row = known[name]
        row = replace(row, name=name.replace(":", "-"), gpu_batch=0)
        found.append(replace(workload, name=title, rows=(row,), **changes))
    return tuple(found)

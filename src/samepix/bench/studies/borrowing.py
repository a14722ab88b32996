"""Makes a study's rows from those of the workloads."""

from dataclasses import replace
from typing import Any

from samepix.bench.workload import Workload
from samepix.bench.workloads import WORKLOADS


def borrowed(title: str, names: list[str], **changes: Any) -> tuple[Workload, ...]:
    """For each name such as ``W1:batch``, that one row on the host, called ``W1-batch``."""
    found = []
    for name in names:
        key, _, row_name = name.partition(":")
        row = replace(WORKLOADS[key].row(row_name), name=f"{key}-{row_name}", gpu_batch=0)
        found.append(replace(WORKLOADS[key], name=title, rows=(row,), **changes))
    return tuple(found)

"""The workloads. Each file defines one as ``WORKLOAD``, or several as ``WORKLOADS``."""

import importlib
from dataclasses import replace
from typing import Any

from samepix.bench.workload import Workload

_FILES = (
    *("letterbox", "imagenet", "video", "laplacian", "regions", "crops", "files", "color"),
    *("warps", "model", "imported", "applications"),
)


def _defined_in(file: str) -> tuple[Workload, ...]:
    module = importlib.import_module(f"{__name__}.{file}")
    return getattr(module, "WORKLOADS", None) or (module.WORKLOAD,)


WORKLOADS = {workload.name: workload for file in _FILES for workload in _defined_in(file)}


def all_workloads() -> list[Workload]:
    """Return `WORKLOADS` and those that share a name and differ in their rows."""
    return [*WORKLOADS.values(), *_defined_in("vision_language"), *_defined_in("everyday")]


def derive_rows(title: str, names: list[str], **changes: Any) -> tuple[Workload, ...]:
    """Return a host-only workload for each row such as ``W1:batch``, renamed ``W1-batch``."""
    known = {f"{w.name}:{row.name}": (w, row) for w in all_workloads() for row in w.rows}
    found = []
    for name in names:
        workload, row = known[name]
        row = replace(row, name=name.replace(":", "-"), gpu_batch=0)
        found.append(replace(workload, name=title, rows=(row,), **changes))
    return tuple(found)

"""The workloads. Each file defines one as ``WORKLOAD``, or several as ``WORKLOADS``."""

import importlib

from samepix.bench.workload import Workload

_FILES = (
    *("letterbox", "imagenet", "video", "laplacian", "regions", "crops", "files", "color"),
    *("warps", "model", "imported", "imported_opencv", "ocr"),
)


def _defined_in(file: str) -> tuple[Workload, ...]:
    module = importlib.import_module(f"{__name__}.{file}")
    return getattr(module, "WORKLOADS", None) or (module.WORKLOAD,)


WORKLOADS = {workload.name: workload for file in _FILES for workload in _defined_in(file)}


def all_workloads() -> list[Workload]:
    """Return `WORKLOADS` and those of W7, which all have one name and differ in their rows."""
    return [*WORKLOADS.values(), *_defined_in("vision_language")]

"""Whole jobs, which time themselves. Their modules need extras, so they are imported when run."""

import importlib
from collections.abc import Iterable

from samepix.bench.results import Result
from samepix.bench.workload import BenchCase, Scenario, Workload, any_size, repeating
from samepix.pipeline import Pipeline

_VIDEO_ROWS = "every-frame", "every-5th", "32-frames", "kernel", "memory"
_RECIPES, _CONTAINERS = ("crop", "trivial", "jitter", "masks"), ("pillow", "tensor")
_TRAINING_ROWS = *(f"{x}-{y}" for x in _RECIPES for y in _CONTAINERS), "timm-pillow", "loader"
_NEAR_375X500 = range(300, 451), range(400, 601)
_OCR_ROWS = (
    repeating("page", (1754, 1240), gpu_batch=1),
    repeating("detector", (736, 1280), gpu_batch=1, on_host=False),
    repeating("new-widths", (48, 1000), gpu_batch=35, on_host=False),
)


def _run(case: BenchCase, seconds: float) -> Result:
    module = importlib.import_module(f"samepix.bench.{case.workload.name}_rows")
    result: Result = module.run(case, seconds)
    return result


def _workload(name: str, rows: Iterable[Scenario], *needs: str) -> Workload:
    return Workload(name, Pipeline(), None, (*rows,), needs=needs, study=_run, needs_real_gpu=True)


WORKLOADS = (
    _workload("video", [repeating(name, (1080, 1920)) for name in _VIDEO_ROWS], "av", "cv2"),
    _workload("ocr", _OCR_ROWS, "rapidocr", "samepix.ocr"),
    _workload(
        "training",
        [any_size(name, *_NEAR_375X500) for name in _TRAINING_ROWS],
        *("torch", "torchvision", "timm", "cv2"),
    ),
)

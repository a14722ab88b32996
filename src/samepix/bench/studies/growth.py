"""Measures time and memory at ten times the pixels or the batch, relative to the usual size."""

import math
import tracemalloc
from dataclasses import replace
from functools import partial

from samepix.bench.measurements import Measurements
from samepix.bench.results import Result
from samepix.bench.runner import RowRunner
from samepix.bench.workload import BenchCase, Scenario, Workload, repeating
from samepix.bench.workloads import WORKLOADS
from samepix.devices import host

_FACTOR = 10


def _peak_bytes(measured: Measurements) -> int:
    """Return the peak memory of one call, including its result, when the pool is empty."""
    host.empty_pool()
    tracemalloc.start()
    try:
        measured.call(0)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _study(usual_row: Scenario, case: BenchCase, seconds: float) -> Result:
    runner, usual = RowRunner(case), RowRunner(case._replace(row=usual_row)).ours
    runner.time(seconds, usual)
    large, usual.name = runner.ours, "samepix, the usual size"
    large.peak_bytes, usual.peak_bytes = _peak_bytes(large), _peak_bytes(usual)
    figures = {
        "time over the usual size's": large.median / usual.median,
        "memory over the usual size's": large.peak_bytes / usual.peak_bytes,
    }
    return runner.result(figures, [usual])


def _enlarged(workload: Workload, usual: Scenario) -> Workload:
    """Return the workload with ten times the row's batch, or if it has none, its pixels."""
    if usual.host_batch > 1:
        row = replace(usual, name=f"{workload.name}-batch", host_batch=_FACTOR * usual.host_batch)
    else:
        size = [2 * round(side * math.sqrt(_FACTOR) / 2) for side in next(usual.sizes())]
        row = repeating(f"{workload.name}-pixels", tuple(size))
    # Only the first floor is kept, because timing every decoder would take minutes.
    return replace(
        workload.without_peers(),
        name="growth",
        rows=(replace(row, gpu_batch=0),),
        floors=workload.floors[:1],
        study=partial(_study, usual),
    )


STUDY = tuple(
    _enlarged(WORKLOADS[name], WORKLOADS[name].row(row))
    for name, row in [
        *(("W1", "1080x1920"), ("W2", "1080x1920"), ("W4", "1080x1920")),
        *(("W1", "batch"), ("W2", "batch"), ("W6", "batch")),
    ]
)

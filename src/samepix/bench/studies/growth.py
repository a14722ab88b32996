"""Time and memory at ten times the pixels or the batch, over those at the usual size."""

import math
import tracemalloc
from dataclasses import replace
from functools import partial
from itertools import cycle

from samepix.bench.measurements import Measurements
from samepix.bench.race import Race
from samepix.bench.results import Result
from samepix.bench.workload import Scenario, Workload
from samepix.bench.workloads import WORKLOADS
from samepix.devices import host

TIMES = 10


def _peak_bytes(tally: Measurements) -> int:
    """The most that one call allocates, result included, when nothing is there for it to reuse."""
    host._pool.clear()
    tracemalloc.start()
    try:
        tally.call(0)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _study(
    usual_row: Scenario, workload: Workload, row: Scenario, device: str, seconds: float
) -> Result:
    large, usual = Race(workload, row, device), Race(workload, usual_row, device).ours
    result = large.run(seconds, [usual])
    peak, usual_peak = _peak_bytes(large.ours), _peak_bytes(usual)
    return replace(
        result,
        samepix=replace(result.samepix, peak_bytes=peak),
        yardsticks=[replace(usual.timing(), name="samepix, the usual size", peak_bytes=usual_peak)],
        figures={
            "time over the usual size's": round(large.ours.median / usual.median, 2),
            "memory over the usual size's": round(peak / usual_peak, 2),
        },
    )


def grown(workload: Workload, usual: Scenario) -> Workload:
    """With ten times the batch of a row that has one, and otherwise ten times its pixels."""
    if usual.host_batch > 1:
        row = replace(usual, name=f"{workload.name}-batch", host_batch=TIMES * usual.host_batch)
    else:
        size = [2 * round(side * math.sqrt(TIMES) / 2) for side in next(usual.sizes())]
        row = Scenario(f"{workload.name}-pixels", lambda: cycle([tuple(size)]))
    # Only the first decoder, since all would take minutes.
    return replace(
        workload.without_peers(),
        name="growth",
        rows=(replace(row, gpu_batch=0),),
        floors=workload.floors[:1],
        study=partial(_study, usual),
    )


STUDY = tuple(
    grown(WORKLOADS[name], WORKLOADS[name].row(row))
    for name, row in [
        *(("W1", "1080x1920"), ("W2", "1080x1920"), ("W4", "1080x1920")),
        *(("W1", "batch"), ("W2", "batch"), ("W6", "batch")),
    ]
)

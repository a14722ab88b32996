"""Times every candidate on all the cores, and also samepix and the floor on one core."""

from collections.abc import Callable
from typing import Any

from samepix.bench import machine
from samepix.bench.results import Result
from samepix.bench.runner import RowRunner
from samepix.bench.workload import BenchCase, Subprocess
from samepix.bench.workloads import derive_rows
from samepix.runtime.threads import set_threads, thread_count


def _on_one_thread(run: Callable[[Any], Any]) -> Callable[[Any], Any]:
    threads = thread_count()

    def run_alone(given: Any) -> Any:
        set_threads(1)
        try:
            return run(given)
        finally:
            set_threads(threads)

    return run_alone


def _study(case: BenchCase, seconds: float) -> Result:
    runner = RowRunner(case)
    ours = runner.ours.candidate
    one = ours._replace(name="samepix, one thread", run=_on_one_thread(ours.run))
    alone = runner.add(one, runner.expected, shared=False)
    floors = [] if case.workload.floors else runner.memory_floors(threads=1)
    runner.time(seconds, alone, *floors)
    figures = {"speed over one thread": alone.median / runner.ours.median}
    if floors:  # their speedup shows what the memory bandwidth allows
        single, shared = (min(x.median for x in each) for each in (floors, runner.floors))
        figures["the floor's speed over one thread"] = single / shared
    return runner.result(figures, [alone])


STUDY = derive_rows(
    "threads",
    [
        *("W1:batch", "W2:batch", "W3:batch", "W4:batch", "W5:1080x1920", "W6:batch"),
        *("W1:2160x3840", "W2:2160x3840", "W3:2160x3840", "W4:2160x3840", "W6:12-megapixels"),
    ],
    study=_study,
    subprocess=Subprocess(all_threads=True),
    why_unavailable=lambda: "only one core is usable" if machine.all_threads() == 1 else None,
)

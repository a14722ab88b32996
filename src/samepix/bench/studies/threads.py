"""Every contestant on all the cores, and in the same turns samepix and the floor on one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from samepix.bench import machine
from samepix.bench.race import Race
from samepix.bench.results import Result
from samepix.bench.studies.borrowing import borrowed
from samepix.bench.workload import Apart, Scenario, Workload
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


def _study(workload: Workload, row: Scenario, device: str, seconds: float) -> Result:
    race = Race(workload, row, device)
    ours = race.ours.contestant
    one = ours._replace(name="samepix, one thread", run=_on_one_thread(ours.run))
    alone = race.entered(one, race.answers, shared=False)
    floors = [] if workload.floors else race.moving_floors(threads=1)
    result = race.run(seconds, [alone, *floors])
    figures = {"speed over one thread": round(alone.median / race.ours.median, 3)}
    if floors:  # which says what memory bandwidth allows
        one_thread, shared = (min(way.median for way in ways) for ways in (floors, race.floors))
        figures["the floor's speed over one thread"] = round(one_thread / shared, 3)
    return replace(result, yardsticks=[alone.timing()], figures=figures)


STUDY = borrowed(
    "threads",
    [
        *("W1:batch", "W2:batch", "W3:batch", "W4:batch", "W5:1080x1920", "W6:batch"),
        *("W1:2160x3840", "W2:2160x3840", "W3:2160x3840", "W4:2160x3840"),
    ],
    study=_study,
    apart=Apart(all_threads=True),
    fault=lambda: "this process may use only one core" if machine.all_threads() == 1 else None,
)

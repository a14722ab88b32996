"""The results of a run. `dataclasses.asdict` of a `BenchReport` is its JSON."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Timing:
    """One candidate on one row. A field that was not measured is None."""

    name: str
    microseconds: float  # the median call
    calls: int
    speed_over_fastest_peer: float | None = None
    time_over_floor: float | None = None  # of device times, where both have one
    exact: bool | None = None
    differing: float | None = None  # the fraction of values that differ from the oracle's
    max_error: float | None = None
    peak_bytes: int | None = None
    device_microseconds: float | None = None  # between two events on the GPU
    within_bound: bool | None = None  # in a row that does not promise exact results


@dataclass(frozen=True)
class Result:
    """One row on one device."""

    workload: str
    row: str
    device: str
    batch: int
    checked_against: str
    samepix: Timing
    peers: list[Timing]  # the fastest first
    floor: Timing | None
    skipped: dict[str, str]  # the reason for each peer that did not run
    threads: int = 1
    yardsticks: list[Timing] = field(default_factory=list)  # also timed, but not peers
    figures: dict[str, float] = field(default_factory=dict)  # derived from the yardsticks


@dataclass(frozen=True)
class BenchReport:
    machine: dict[str, str | int | bool | None]
    versions: dict[str, str]
    devices: dict[str, str]
    threads: int
    seconds: float
    results: list[Result]

"""What a run found. `dataclasses.asdict` of a `BenchReport` is its JSON."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Timing:
    """One contestant on one row. Where its output was not compared, those three fields are None."""

    name: str
    microseconds: float  # the median call
    calls: int
    speed_over_fastest_peer: float | None
    time_over_floor: float | None  # of device times, where both have one
    exact: bool | None
    differing: float | None  # the share of values that are not the exact library's
    max_error: float | None
    peak_bytes: int | None = None
    device_microseconds: float | None = None  # between two events on the card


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
    skipped: dict[str, str]  # why, for each peer that did not race
    threads: int = 1
    yardsticks: list[Timing] = field(default_factory=list)  # timed in the same turns, but no peers
    figures: dict[str, float] = field(default_factory=dict)  # what follows from those


@dataclass(frozen=True)
class BenchReport:
    machine: dict[str, str | int | bool | None]
    versions: dict[str, str]
    devices: dict[str, str]
    threads: int
    seconds: float
    results: list[Result]

"""``samepix bench``."""

import dataclasses
import math
import statistics
from typing import TYPE_CHECKING, Annotated

import typer

from samepix.cli import options
from samepix.cli.options import argument, option
from samepix.cli.terminal import UsageError, as_usage_errors, emit, emit_json, log
from samepix.errors import SamepixError
from samepix.runtime.threads import set_threads

if TYPE_CHECKING:
    from samepix.bench.results import BenchReport, Timing

_WORST_ROWS = 10


def bench(
    workloads: Annotated[
        list[str] | None,
        argument(
            "WORKLOADS",
            "W1 (letterbox), W2 (ImageNet), W3 (NV12 to letterbox), W4 (Laplacian), W5 (regions), "
            "W6 (image files), W7 (vision-language), everyday (each op), or one row, as in "
            "W2:photos. grid or grid:TEXT times each op on each type, and "
            "random:SEED draws pipelines and sizes. Also threads, "
            "avx2, novelty, overhead, start, growth and more; an unknown name lists them all.",
            default="all",
        ),
    ] = None,
    device: Annotated[
        list[str] | None, option("NAME", "A device to run on. May be repeated.", default="cpu")
    ] = None,
    seconds: Annotated[
        float, option("S", "How long to time each row, for all libraries together.", default=True)
    ] = 2.0,
    threads: Annotated[int, option("N", "The number of threads per library.", default=True)] = 1,
    peers: Annotated[
        bool, typer.Option(help="Also time the other libraries. Without them a row starts sooner.")
    ] = True,
    as_json: options.AsJson = False,
) -> None:
    """Time samepix and the other installed libraries on the same work.

    Example: samepix bench W1 W2 --seconds 5

    Times are medians of the public call, allocation included. The floor is the time to only read
    and write the bytes that are needed. Every output is compared with that of the library that
    samepix reproduces, and the exit status is 1 if samepix's differs.
    """
    import samepix.bench

    with as_usage_errors():
        if not (math.isfinite(seconds) and seconds >= 0):
            raise UsageError(f"--seconds must be 0 or more, not {seconds}")
        set_threads(threads)
        cases = samepix.bench.cases(workloads or [], device or ["cpu"], peers)
    report = samepix.bench.run(cases, seconds, threads, lambda case: log(f"timing {case}"))
    skipped = [pair for result in report.results for pair in result.skipped.items()]
    for peer, reason in dict.fromkeys(skipped):
        log(f"skipped {peer}: {reason}")
    if as_json:
        emit_json(dataclasses.asdict(report))
    else:
        _print_table(report)
    if wrong := [
        result
        for result in report.results
        if not (result.samepix.exact or result.samepix.within_bound)
    ]:
        rows = ", ".join(f"{result.workload} {result.row} on {result.device}" for result in wrong)
        raise SamepixError(f"samepix's output is wrong in {rows}")


def _print_table(report: "BenchReport") -> None:
    from rich.console import Console
    from rich.table import Column, Table

    numbers = ("us", "speed/best peer", "time/floor")
    table = Table("", *(Column(name, justify="right") for name in numbers), "exact", box=None)
    for result in report.results:
        batch = f" x{result.batch}" if result.batch > 1 else ""
        threads = f", {result.threads} threads" if result.threads > 1 else ""
        title = f"{result.workload} {result.row}{batch}, {result.device}{threads}"
        table.add_row(title, style="bold")
        floor = filter(None, [result.floor])
        for timing in (result.samepix, *result.peers, *floor, *result.yardsticks):
            table.add_row(*_cells(timing, result.checked_against))
        for name, figure in result.figures.items():
            table.add_row(f"  = {name}", f"{figure:,.2f}")
    console = Console(markup=False, emoji=False, highlight=False, width=120)
    with console.capture() as captured:
        console.print(table)
    emit("\n".join(line.rstrip() for line in captured.get().splitlines()))
    _print_summary(report)
    emit(f"\n{report.machine['processor']}")
    for name, description in report.devices.items():
        emit(f"{name}: {description}")


def _print_summary(report: "BenchReport") -> None:
    rows = [(x.samepix.speed_over_fastest_peer, f"{x.workload}:{x.row}") for x in report.results]
    speeds = sorted((speed, name) for speed, name in rows if speed)
    if len(speeds) > _WORST_ROWS:
        mean = statistics.geometric_mean(speed for speed, _ in speeds)
        emit(f"\nThe geometric mean of the speed over the best peer is {mean:.2f}. The worst rows:")
        for speed, name in speeds[:_WORST_ROWS]:
            emit(f"  {speed:.2f}  {name}")


def _cells(timing: "Timing", oracle: str) -> list[str]:
    ratios = timing.speed_over_fastest_peer, timing.time_over_floor
    if timing.differing is None:
        verdict = ""
    elif timing.exact:
        verdict = "the oracle" if timing.name == oracle else "yes"
    else:
        size = "" if timing.max_error is None else f", by {timing.max_error:.2g}"
        verdict = f"no: {100 * timing.differing:.3g}%{size}"
    shown = ["" if ratio is None else f"{ratio:.2f}" for ratio in ratios]
    peak = "" if timing.peak_bytes is None else f" (peak {timing.peak_bytes >> 20} MiB)"
    on_gpu = timing.device_microseconds
    gpu = "" if on_gpu is None else f" ({on_gpu:,.0f} us on the GPU)"
    digits = 1 if timing.microseconds < 100 else 0
    return [f"  {timing.name}{peak}{gpu}", f"{timing.microseconds:,.{digits}f}", *shown, verdict]

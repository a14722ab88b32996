"""The benchmark: times the public call, each installed peer (another library) and the floor.

The floor is the time that the work cannot go below, usually that of reading and writing its bytes.
Inputs rotate over more memory than the cache holds, the candidates' calls are interleaved, and
every output is compared with the oracle's: the library whose bytes the pipeline reproduces.
"""

import multiprocessing
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import groupby
from unittest.mock import patch

from samepix.bench import machine
from samepix.bench.libraries import import_error, torch_supports
from samepix.bench.results import BenchReport, Result
from samepix.bench.runner import is_software_gpu, run_row
from samepix.bench.studies import STUDIES
from samepix.bench.workload import BenchCase, Scenario, Subprocess, Workload
from samepix.bench.workloads import all_workloads, everyday
from samepix.devices import canonical_name, get_device
from samepix.errors import DeviceError, InputError, one_of
from samepix.runtime.cpu_cache import cache_bytes


def cases(names: Sequence[str], devices: Sequence[str], peers: bool = True) -> list[BenchCase]:
    """Return the cases for names such as ``W1`` and ``W2:photos``, or all if there are no names."""
    chosen = [pair for name in names or _names() for pair in _rows(name)]
    for workload in dict.fromkeys(workload for workload, _ in chosen):
        if reason := import_error(workload.needs) or workload.why_unavailable():
            if names:
                raise InputError(f"the workload {workload.name} cannot run: {reason}")
            chosen = [pair for pair in chosen if pair[0] is not workload]
    found = [
        BenchCase(workload if peers else workload.without_peers(), row, device, peers)
        for device in dict.fromkeys(map(canonical_name, devices))
        for workload, row in dict.fromkeys(chosen)
        if row.runs_on(device)
    ]
    if not found:
        raise InputError(f"none of these rows runs on {one_of(devices)}", hint="choose others")
    # Import the peers first: torchvision's Triton crashes if Mesa's OpenGL has already loaded LLVM.
    for module in _modules([case for case in found if not case.workload.subprocess]):
        import_error((module,))
    for case in found:
        get_device(case.device)
    found = [x for x in found if not (x.workload.needs_real_gpu and is_software_gpu(x.device))]
    if not found:
        raise InputError("these rows need a real GPU, not a software driver", hint="choose others")
    found = [x for x in found if not x.workload.gives_tensors or torch_supports(x.device)]
    if not found:
        raise InputError("these rows need a torch with CUDA", hint="install one, or choose others")
    return found


def _workloads() -> list[Workload]:
    return [*all_workloads(), *STUDIES]


def _names() -> list[str]:
    return list(dict.fromkeys(workload.name for workload in _workloads()))


def _modules(chosen: Sequence[BenchCase]) -> list[str]:
    """Return the modules that the peers of these cases need."""
    peers = [peer for x in chosen for peer in (*x.workload.peers_on(x.device), *x.workload.floors)]
    return sorted({module for peer in peers for module in peer.needs})


def _rows(name: str) -> list[tuple[Workload, Scenario]]:
    key, _, row_name = name.partition(":")
    if key == "random":
        if not row_name.isdecimal():
            raise InputError(f"{name!r} has no seed", hint="write a whole number, as in random:7")
        return [(workload, workload.rows[0]) for workload in everyday.drawn(int(row_name))]
    if key == "grid":
        if rows := [(w, w.rows[0]) for w in everyday.grid() if row_name in w.rows[0].name]:
            return rows
        raise InputError(f"no row of grid has {row_name!r} in its name", hint="try grid:flip")
    named = [w for w in _workloads() if w.name.lower() == key.lower()]
    if not named:
        raise InputError(f"there is no workload {key!r}", hint=f"use {one_of(_names())}")
    pairs = [(workload, row) for workload in named for row in workload.rows]
    rows = [(workload, row) for workload, row in pairs if row_name in ("", row.name)]
    if not rows:
        known = one_of(row.name for _, row in pairs)
        raise InputError(f"{named[0].name} has no row {row_name!r}", hint=f"use {known}")
    return rows


def run(
    chosen: Sequence[BenchCase], seconds: float, threads: int, announce: Callable[[BenchCase], None]
) -> BenchReport:
    """Time each case for about ``seconds``. This changes the process's threads and malloc."""
    keeps_memory = machine.keep_freed_memory()
    results: list[Result] = []
    for subprocess, group in groupby(chosen, lambda case: case.workload.subprocess):
        if subprocess:
            results += _run_in_subprocess(subprocess, list(group), seconds, threads, announce)
            continue
        for case in group:
            announce(case)
            results.append(_run_in_process(case, seconds, threads))
    devices = {case.device: get_device(case.device).description for case in chosen}
    with suppress(DeviceError):
        devices["cpu"] = get_device("cpu").description
    conditions: dict[str, str | int | bool | None] = {
        "processor": machine.processor(),
        "cores": os.cpu_count(),
        "cache_bytes": cache_bytes(),
        "system": platform.platform(),
        "malloc_keeps_freed_memory": keeps_memory,
    }
    return BenchReport(conditions, machine.versions(), devices, threads, seconds, results)


def _run_in_process(case: BenchCase, seconds: float, threads: int) -> Result:
    machine.use_threads(threads, [*_modules([case]), *case.workload.needs])
    return (case.workload.study or run_row)(case, seconds * case.workload.time_share)


def _run_in_subprocess(
    subprocess: Subprocess,
    group: Sequence[BenchCase],
    seconds: float,
    threads: int,
    announce: Callable[[BenchCase], None],
) -> Iterator[Result]:
    threads = machine.all_threads() if subprocess.all_threads else threads
    variables = dict(subprocess.environment) | machine.thread_variables(threads)
    spawn = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, variables), ProcessPoolExecutor(1, spawn) as process:
        for case in group:
            announce(case)
            name = f"{case.workload.name}:{case.row.name}"
            job = process.submit(_run_named, name, case.device, case.peers, seconds, threads)
            yield job.result()


def _run_named(name: str, device: str, peers: bool, seconds: float, threads: int) -> Result:
    machine.keep_freed_memory()
    return _run_in_process(cases([name], [device], peers)[0], seconds, threads)

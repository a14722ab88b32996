"""Runs one row: checks every candidate's output, and times them all."""

import platform
import statistics
from collections.abc import Mapping, Sequence

from samepix.bench import candidates
from samepix.bench.candidates import Candidate
from samepix.bench.inputs import InputPool
from samepix.bench.libraries import import_error, torch_supports
from samepix.bench.machine import is_software
from samepix.bench.measurements import Measurements, result_of, rows_of, time_interleaved
from samepix.bench.results import Result
from samepix.bench.workload import BenchCase, Job, Peer, UnsupportedRow, Workload
from samepix.core.device_traits import traits_of
from samepix.core.dtypes import Array
from samepix.core.views import HOST
from samepix.devices import get_device
from samepix.runtime.threads import thread_count

_SOFTWARE_BATCH = 2

Expected = list[Array]  # an array for each image or region of a job


def run_row(case: BenchCase, seconds: float) -> Result:
    runner = RowRunner(case)
    runner.time(seconds)
    return runner.result(runner.ours.speeds_over(runner.uploads), runner.uploads)


class RowRunner:
    """A row whose candidates have been warmed up and checked."""

    def __init__(self, case: BenchCase) -> None:
        workload, row, device = case.workload, case.row, case.device
        self.case, self.workload, self.row, self.device = case, workload, row, device
        batch = row.gpu_batch if traits_of(device).is_gpu else None
        if is_software_gpu(device):
            batch = min(row.gpu_batch, _SOFTWARE_BATCH)
        self.batch = batch or row.host_batch
        self.pool = InputPool(
            row, workload.format, batch, workload.regions, workload.make, workload.dtype
        )
        self.oracle = _oracle(workload)
        checked = self.pool.samples[: row.checked_calls]
        self.expected = [self._expected_for(self.pool.jobs[index]) for index in checked]
        self.skipped: dict[str, str] = {}
        self.ours = self.add(candidates.for_samepix(workload, row, device), self.expected)
        for index in self.pool.samples[len(checked) :]:  # other sizes may need other kernels
            self.ours.call(index)
        self.peers = self._add_peers(workload.peers_on(device), device, self.expected)
        self.floors = self._workload_floors() if workload.floors else self.memory_floors()
        takes_arrays = not (workload.make or workload.custom_call)
        uploads = candidates.plain_upload(row, device) if takes_arrays else []
        self.uploads = [self.add(upload) for upload in uploads]

    def add(
        self, candidate: Candidate, expected: Sequence[Expected] = (), shared: bool = True
    ) -> Measurements:
        """Warm up a candidate, and check it if the expected results are given.

        A candidate that shares another's caches must not be timed on ``shared`` sizes and regions.
        """
        measured = Measurements(candidate, self.pool, shared)
        for index, rows in enumerate(expected):
            measured.compare(measured.call(index), rows)
        if not expected:
            measured.call(0)
        return measured

    def memory_floors(self, threads: int | None = None) -> list[Measurements]:
        if (needed := self.workload.needed_bytes) is None:
            return []
        read = int(statistics.mean(sum(map(needed, each.sizes)) for each in self.pool.geometries))
        written = int(statistics.mean(sum(row.nbytes for row in rows) for rows in self.expected))
        floors = candidates.floors(read, written, self.row, self.device, threads or thread_count())
        return [self.add(floor) for floor in floors]

    def time(self, seconds: float, *extra: Measurements) -> None:
        """Time all the candidates, and these others."""
        time_interleaved([self.ours, *self.floors, *self.uploads, *extra], self.peers, seconds)

    def result(self, figures: Mapping[str, float], yardsticks: Sequence[Measurements]) -> Result:
        # Check again, now that the caches and pools are in the state that was timed.
        self.ours.compare(self.ours.call(-1), self._expected_for(self.pool.jobs[-1]))
        oracle, timed = self.oracle.name if self.oracle else "reference", [self.ours, *self.peers]
        return result_of(
            self.case, oracle, timed, figures, yardsticks, self.skipped, self.batch, self.floors
        )

    def _expected_for(self, job: Job) -> Expected:
        rank = candidates.rank_of(self.workload, job)
        if self.oracle is None:
            return rows_of(candidates.call_on(self.workload, job, "reference"), rank)
        return _output_of(self.oracle, job, rank)

    def _add_peers(
        self, peers: Sequence[Peer], device: str, expected: list[Expected]
    ) -> list[Measurements]:
        added = []
        for peer in peers:
            if missing := import_error(peer.needs):
                self.skipped[peer.name] = missing
            elif peer.one_size and self.row.new_sizes:
                self.skipped[peer.name] = "it would compile for each new size"
            elif traits_of(device).is_gpu and not torch_supports(device):
                self.skipped[peer.name] = "it needs a torch with CUDA"
            else:
                candidate = candidates.for_peer(peer, self.row, device, self.batch > 1)
                try:
                    added.append(self.add(candidate, expected))
                except UnsupportedRow as reason:
                    self.skipped[peer.name] = str(reason)
                except Exception as error:  # another release of a peer may lack what we call
                    self.skipped[peer.name] = f"it failed with {type(error).__name__}: {error}"
        return added

    def _workload_floors(self) -> list[Measurements]:
        first = self.workload.floors[0]
        expected = [_output_of(first, self.pool.jobs[i], 3) for i in self.pool.samples]
        added = self._add_peers(self.workload.floors, HOST, expected)
        for measured in added:
            if measured.differing:
                self.skipped[measured.name] = f"it differs from {first.name}"
        return [measured for measured in added if not measured.differing]


def is_software_gpu(device: str) -> bool:
    return traits_of(device).is_gpu and is_software(get_device(device).description)


def _oracle(workload: Workload) -> Peer | None:
    """Return the library that outputs are tested against. Its contract holds only on x86-64."""
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    exact = workload.exact
    return exact if exact and on_x86 and not import_error(exact.needs) else None


def _output_of(peer: Peer, job: Job, rank: int) -> Expected:
    parts = [job] if peer.batches else [[image] for image in job]
    # Copy the rows, because a library may reuse its buffer.
    return [row.copy() for part in parts for row in rows_of(peer.run(peer.feed(part, HOST)), rank)]

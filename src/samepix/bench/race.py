"""Runs one row: checks every contestant's output, and times them in turns."""

import platform
import statistics
from collections.abc import Sequence
from operator import attrgetter

from samepix.bench import contestants
from samepix.bench.contestants import Contestant
from samepix.bench.inputs import InputPool
from samepix.bench.libraries import import_fault, torch_reaches
from samepix.bench.machine import is_software
from samepix.bench.measurements import Measurements, rows_of, take_turns
from samepix.bench.results import Result
from samepix.bench.workload import Job, Peer, Scenario, Unsuited, Workload
from samepix.core.device_traits import traits_of
from samepix.core.dtypes import Array
from samepix.core.views import HOST
from samepix.devices import get_device
from samepix.runtime.threads import thread_count

_SOFTWARE_BATCH = 2
_median = attrgetter("median")

Answer = list[Array]  # an array for each image or region of a job


def race(workload: Workload, row: Scenario, device: str, seconds: float) -> Result:
    return Race(workload, row, device).run(seconds)


class Race:
    """A row whose contestants have been warmed up and checked."""

    def __init__(self, workload: Workload, row: Scenario, device: str) -> None:
        self.workload, self.row, self.device = workload, row, device
        batch = _gpu_batch(row, device)
        self.batch = batch or row.host_batch
        self.stock = InputPool(row, workload.format, batch, workload.regions, workload.make)
        self.oracle = _oracle(workload)
        self.answers = [self._answer(self.stock.jobs[index]) for index in self.stock.samples]
        self.skipped: dict[str, str] = {}
        self.ours = self.entered(contestants.subject(workload, row, device), self.answers)
        self.peers = self._rivals(workload.peers_on(device), device, self.answers)
        self.floors = self._given_floors() if workload.floors else self.moving_floors()
        uploads = [] if workload.make or workload.own else contestants.plain_upload(row, device)
        self.yardsticks = [self.entered(upload) for upload in uploads]

    def entered(
        self, contestant: Contestant, answers: Sequence[Answer] = (), shared: bool = True
    ) -> Measurements:
        """Warm a contestant up, and check it if its answers are known.

        One that uses another's caches must not be timed on ``shared`` sizes and regions.
        """
        tally = Measurements(contestant, self.stock, shared)
        for index, answer in enumerate(answers):
            tally.check(index, answer)
        if not answers:
            tally.call(0)
        return tally

    def moving_floors(self, threads: int | None = None) -> list[Measurements]:
        if (needed := self.workload.needed_bytes) is None:
            return []
        read = int(statistics.mean(sum(map(needed, each.sizes)) for each in self.stock.geometries))
        written = int(statistics.mean(sum(row.nbytes for row in rows) for rows in self.answers))
        ways = contestants.floors(read, written, self.row, self.device, threads or thread_count())
        return [self.entered(way) for way in ways]

    def run(self, seconds: float, beside: Sequence[Measurements] = ()) -> Result:
        """Time everyone, and in the same turns those ``beside``, who are left out of the result."""
        take_turns([self.ours, *self.floors, *self.yardsticks, *beside], self.peers, seconds)
        return self.result()

    def result(self) -> Result:
        # Once more, now that the caches and pools are as the timed calls found them.
        self.ours.check(len(self.stock.jobs) - 1, self._answer(self.stock.jobs[-1]))

        peers = sorted(self.peers, key=_median)
        fastest, floor = next(iter(peers), None), min(self.floors, key=_median, default=None)
        return Result(
            workload=self.workload.name,
            row=self.row.name,
            device=self.device,
            batch=self.batch,
            checked_against=self.oracle.name if self.oracle else "reference",
            samepix=self.ours.timing(fastest, floor),
            peers=[peer.timing(fastest, floor) for peer in peers],
            floor=floor.timing(fastest, floor) if floor else None,
            skipped=self.skipped,
            threads=thread_count(),
            yardsticks=[tally.timing() for tally in self.yardsticks],
            figures={
                f"speed over {tally.contestant.name}": round(tally.median / self.ours.median, 3)
                for tally in self.yardsticks
            },
        )

    def _answer(self, job: Job) -> Answer:
        rank = contestants.rank_of(self.workload, job)
        if self.oracle is None:
            return rows_of(contestants.call_on(self.workload, job, "reference"), rank)
        return _answer_of(self.oracle, job, rank)

    def _rivals(
        self, peers: Sequence[Peer], device: str, answers: list[Answer]
    ) -> list[Measurements]:
        tallies = []
        for peer in peers:
            if fault := import_fault(peer.needs):
                self.skipped[peer.name] = fault
            elif peer.one_size and self.row.new_sizes:
                self.skipped[peer.name] = "it would compile for each new size"
            elif traits_of(device).is_gpu and not torch_reaches(device):
                self.skipped[peer.name] = "it needs a torch with CUDA"
            else:
                contestant = contestants.rival(peer, self.row, device, self.batch > 1)
                try:
                    tallies.append(self.entered(contestant, answers))
                except Unsuited as reason:
                    self.skipped[peer.name] = str(reason)
                except Exception as error:  # another release of a peer may lack what we call
                    self.skipped[peer.name] = f"it failed with {type(error).__name__}: {error}"
        return tallies

    def _given_floors(self) -> list[Measurements]:
        standard = self.workload.floors[0]
        answers = [_answer_of(standard, self.stock.jobs[i], 3) for i in self.stock.samples]
        tallies = self._rivals(self.workload.floors, HOST, answers)
        for tally in tallies:
            if tally.differing:
                self.skipped[tally.contestant.name] = f"it differs from {standard.name}"
        return [tally for tally in tallies if not tally.differing]


def _gpu_batch(row: Scenario, device: str) -> int | None:
    if not traits_of(device).is_gpu:
        return None
    software = is_software(get_device(device).description)
    return min(row.gpu_batch, _SOFTWARE_BATCH) if software else row.gpu_batch


def _oracle(workload: Workload) -> Peer | None:
    """The library that says what is right, if it can. The promise is of its bytes on x86-64."""
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    exact = workload.exact
    return exact if exact and on_x86 and not import_fault(exact.needs) else None


def _answer_of(peer: Peer, job: Job, rank: int) -> Answer:
    parts = [job] if peer.batches else [[image] for image in job]
    # Copies, since a library may use its buffer again.
    return [row.copy() for part in parts for row in rows_of(peer.run(peer.feed(part, HOST)), rank)]

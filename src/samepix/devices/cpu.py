"""The `cpu` device: compiled kernels, on threads that hold no GIL."""

from array import array
from collections.abc import Mapping
from functools import cache, partial
from operator import attrgetter

from samepix.devices import host
from samepix.devices.base import Work
from samepix.kernels.cpu.build import launches
from samepix.kernels.cpu.isa import Isa, chosen_isa
from samepix.kernels.tables import Tables
from samepix.memory import HOST
from samepix.plan.tasks import Between, placed_stages
from samepix.replay import store
from samepix.replay.interpreter import MAX_COST_AT_ONCE
from samepix.replay.layout import Register, Row, Run
from samepix.replay.rows import RowValues
from samepix.replay.runs import Purpose, new_run, replay
from samepix.replay.store import TableStore
from samepix.symbolic import Recording, maximum
from samepix.threads import on_threads, thread_count

# Waking a thread takes about as long as this many bytes of work.
_COST_OF_A_THREAD = 1 << 19
_BANDS_PER_THREAD = 3  # a few even out the load; more would repeat rows at their edges
_NO_LEVEL = 1 << 62


class CpuDevice(host.HostDevice):
    name = "cpu"

    def __init__(self, isa: Isa | None = None) -> None:
        isa = isa or chosen_isa()
        self._purpose = _purpose_for(isa)
        self._store = TableStore(store.CAPACITY, host.allocate)
        self.description = f"{isa.name} kernels"

    def run(self, work: Work, stream: None) -> None:
        rows, start, end = work.rows, work.bounds[0], work.bounds[-1]
        _, _, total, highest, _ = rows.totals
        if end - start < rows.count:
            costs = rows.table[start:end, Row.COST]
            total, highest = int(costs.sum()), int(costs.max())
        threads, band = 1, MAX_COST_AT_ONCE
        if total >= 2 * _COST_OF_A_THREAD and (threads := thread_count()) > 1:
            threads = min(threads, total // _COST_OF_A_THREAD)
            band = min(max(total // (_BANDS_PER_THREAD * threads), _COST_OF_A_THREAD), band)
        if highest > band:
            self._run_unevenly(work, threads, band, -(-highest // band))
        elif threads > 1:
            self._share(work, start, end, threads, {})
        else:
            self._replay(work, start, end, {})

    def _run_unevenly(self, work: Work, threads: int, band: int, parts: int) -> None:
        """Run the rows that cost up to ``band`` whole, and then the others in parts."""
        rows, start, end = work.rows, work.bounds[0], work.bounds[-1]
        costs = rows.column(Row.COST)
        large = [index for index in range(start, end) if costs[index] > band]
        if len(large) < end - start:
            self._share(
                work, start, end, min(threads, end - start - len(large)), {Run.MAX_COST: band}
            )
        for first in range(0, len(large), _BANDS_PER_THREAD * threads):
            some = large[first : first + _BANDS_PER_THREAD * threads]
            self._in_bands(work, some, threads, band, parts)

    def _in_bands(self, work: Work, large: list[int], threads: int, band: int, parts: int) -> None:
        """Run the rows that cost more than ``band``, level by level, with each cut into parts."""
        words, start, end = work.rows.words, large[0], large[-1] + 1
        places, chosen = [index * work.rows.width for index in large], {Run.MIN_COST: band + 1}
        for place in places:
            words[place + Row.BETWEEN] = -1  # a run that launches nothing needs no memory
        self._share(work, start, end, 1, chosen | {Run.LEVEL: _NO_LEVEL})
        owners = []
        for place in places:
            if nbytes := words[place + Row.BETWEEN_BYTES]:
                words[place + Row.BETWEEN], owner = host.allocate(nbytes)
                owners.append(owner)
        for level in range(max([words[place + Row.LEVELS] for place in places])):
            settings = chosen | {Run.LEVEL: level, Run.PARTS: parts}
            self._share(work, start * parts, end * parts, threads, settings)

    def _share(
        self, work: Work, start: int, end: int, threads: int, settings: Mapping[int, int]
    ) -> None:
        """Replay these items, on threads that each claim the next."""
        if threads == 1 or end - start == 1:
            self._replay(work, start, end, settings)
            return
        counter = array("q", [start])

        def claim() -> None:
            try:
                self._replay(work, start, end, {**settings, Run.COUNTER: counter.buffer_info()[0]})
            finally:
                counter[0] = end  # after an error, the others stop too

        on_threads(claim, min(threads, end - start))

    def _replay(self, work: Work, start: int, end: int, settings: Mapping[int, int]) -> None:
        run, tables = new_run(work.rows, self._purpose, start, end), self._store
        for place in settings:
            run[place] = settings[place]
        run[Run.TARGET_BASE], run[Run.STORE] = work.target_base, tables.address
        grown: dict[int, object] = {}
        stopped_at = -1
        while replay(run, work.rows, self._purpose, grown, host.allocate):
            if run[Run.ITEM] == stopped_at:  # one row needs more than a whole store
                tables = TableStore(2 * max(tables.capacity, run[Run.NEED]), host.allocate)
            elif tables is self._store:
                tables = self._store = TableStore(store.CAPACITY, host.allocate)
            else:
                tables = self._store
            run[Run.STORE], stopped_at = tables.address, run[Run.ITEM]


@cache
def _purpose_for(isa: Isa) -> Purpose:
    return Purpose(partial(_record, isa))


def _record(isa: Isa, recording: Recording, row: RowValues) -> None:
    tables, between = Tables(recording), Between(recording.input(Register.BETWEEN, 0), HOST)
    placed = placed_stages(row.plan, row.planes(), row.target(), between, attrgetter("stages"))
    own = [launch for stage in placed for launch in launches(stage, tables, isa)]
    scratch_bytes = maximum(*[launch.scratch_bytes for launch in own])
    recording.perform("room", scratch_bytes, between.nbytes, 1 + max(x.level for x in placed))
    for launch in own:
        recording.perform("launch", *launch.words)

"""The `cpu` device: compiled kernels, on threads that hold no GIL."""

from array import array
from collections.abc import Mapping
from functools import cache, partial
from operator import attrgetter

from samepix.core.symbolic import Recording, maximum
from samepix.core.views import HOST
from samepix.devices import host
from samepix.devices.base import Work
from samepix.kernels.bind.tables import Tables
from samepix.kernels.cpu.build import launches
from samepix.kernels.lang.isa import Isa, chosen_isa
from samepix.plan.tasks import Intermediates, placed_stages
from samepix.replay import store
from samepix.replay.interpreter import MAX_COST_AT_ONCE
from samepix.replay.layout import Register, Replay, Row
from samepix.replay.rows import Rows, RowValues
from samepix.replay.runs import Purpose, new_run, replay
from samepix.replay.store import TableStore
from samepix.runtime.threads import on_threads, thread_count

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
                work, start, end, min(threads, end - start - len(large)), {Replay.MAX_COST: band}
            )
        for index in large:  # a run that launches nothing needs no memory, and tells how much will
            rows.words[index * rows.width + Row.BETWEEN] = -1
        self._share(
            work, large[0], large[-1] + 1, 1, {Replay.MIN_COST: band + 1, Replay.LEVEL: _NO_LEVEL}
        )
        # The rows of a group all hold their memory between stages at once.
        most = max(rows.words[index * rows.width + Row.BETWEEN_BYTES] for index in large)
        count = min(max(self.chunk_bytes // (most or 1), threads), _BANDS_PER_THREAD * threads)
        for first in range(0, len(large), count):
            self._in_bands(work, large[first : first + count], threads, band, parts)

    def _in_bands(self, work: Work, large: list[int], threads: int, band: int, parts: int) -> None:
        """Run the rows that cost more than ``band``, level by level, with each cut into parts."""
        words, start, end = work.rows.words, large[0], large[-1] + 1
        places, chosen = [index * work.rows.width for index in large], {Replay.MIN_COST: band + 1}
        owners = []
        for place in places:
            if nbytes := words[place + Row.BETWEEN_BYTES]:
                words[place + Row.BETWEEN], owner = host.allocate(nbytes)
                owners.append(owner)
        for level in range(max([words[place + Row.LEVELS] for place in places])):
            settings = chosen | {Replay.LEVEL: level, Replay.PARTS: parts}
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
                self._replay(
                    work, start, end, {**settings, Replay.COUNTER: counter.buffer_info()[0]}
                )
            finally:
                counter[0] = end  # after an error, the others stop too

        on_threads(claim, min(threads, end - start))

    def _replay(self, work: Work, start: int, end: int, settings: Mapping[int, int]) -> None:
        run = new_run(work.rows, self._purpose, start, end)
        for place in settings:
            run[place] = settings[place]
        run[Replay.TARGET_BASE] = work.target_base
        self.replay_with_tables(run, work.rows, self._purpose)

    def replay_with_tables(self, run: "array[int]", rows: Rows, purpose: Purpose) -> None:
        """Replay with this device's table store, and replace the store when it is full."""
        tables = self._store
        run[Replay.STORE] = tables.address
        grown: dict[int, object] = {}
        stopped_at = -1
        while replay(run, rows, purpose, grown, host.allocate):
            if run[Replay.ITEM] == stopped_at:  # one row needs more than a whole store
                tables = TableStore(2 * max(tables.capacity, run[Replay.NEED]), host.allocate)
            elif tables is self._store:
                tables = self._store = TableStore(store.CAPACITY, host.allocate)
            else:
                tables = self._store
            run[Replay.STORE], stopped_at = tables.address, run[Replay.ITEM]


@cache
def _purpose_for(isa: Isa) -> Purpose:
    return Purpose(partial(_record, isa))


def _record(isa: Isa, recording: Recording, row: RowValues) -> None:
    tables, between = Tables(recording), Intermediates(recording.input(Register.BETWEEN, 0), HOST)
    placed = placed_stages(row.plan, row.planes(), row.target(), between, attrgetter("stages"))
    own = [launch for stage in placed for launch in launches(stage, tables, isa)]
    scratch_bytes = maximum(*[launch.scratch_bytes for launch in own])
    recording.perform("room", scratch_bytes, between.nbytes, 1 + max(x.level for x in placed))
    for launch in own:
        recording.perform("launch", *launch.words)

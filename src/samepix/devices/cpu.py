"""The `cpu` device: compiled kernels, on threads that release the GIL."""

from array import array
from collections.abc import Mapping
from functools import cache, partial
from operator import attrgetter

from samepix.core.geometry import ceil_div
from samepix.core.limits import LIMITS
from samepix.core.symbolic import Recording, maximum
from samepix.core.views import HOST, View
from samepix.devices import host
from samepix.devices.base import Work
from samepix.kernels.bind.tables import Tables
from samepix.kernels.cpu.build import launches
from samepix.kernels.lang.isa import Isa, chosen_isa
from samepix.plan.tasks import Intermediates, placed_stages
from samepix.replay import store
from samepix.replay.interpreter import MAX_COST_AT_ONCE, interpreter
from samepix.replay.layout import Register, Replay, Row
from samepix.replay.rows import MEASURING, Rows, RowValues, Totals
from samepix.replay.runs import Purpose, new_run, replay
from samepix.replay.store import TableStore
from samepix.runtime.threads import on_threads, thread_count

# Waking a thread takes about as long as this many bytes of work.
_COST_OF_A_THREAD = 1 << 19
_BANDS_PER_THREAD = 3  # a few balance the load; more would repeat rows at their edges
_NO_LEVEL = 1 << 62
# Looking these up in their class would take a tenth of `run_alone`'s time.
_PURPOSE, _TARGET_BASE, _STORE = Replay.PURPOSE, Replay.TARGET_BASE, Replay.STORE
_OWN_COUNTER, _ITEM, _STATUS = Replay.OWN_COUNTER, Replay.ITEM, Replay.STATUS
_TOTAL_BYTES, _TOTAL_COST = (Replay.TOTALS + Totals._fields.index(x) for x in ("nbytes", "cost"))


class CpuDevice(host.HostDevice):
    name = "cpu"

    def __init__(self, isa: Isa | None = None) -> None:
        isa = isa or chosen_isa()
        self._purpose = _purpose_for(isa)
        self._store = TableStore(store.CAPACITY, host.allocate)
        self.description = f"{isa.name} kernels"

    def run(self, work: Work, stream: None) -> None:
        rows, start, end = work.rows, work.bounds[0], work.bounds[-1]
        total, highest = rows.totals.cost, rows.totals.highest_cost
        if end - start < rows.count:
            costs = rows.table[start:end, Row.COST]
            total, highest = int(costs.sum()), int(costs.max())
        threads, band = 1, MAX_COST_AT_ONCE
        if total >= 2 * _COST_OF_A_THREAD and (threads := thread_count()) > 1:
            threads = min(threads, total // _COST_OF_A_THREAD)
            band = min(max(total // (_BANDS_PER_THREAD * threads), _COST_OF_A_THREAD), band)
        if highest > band:
            self._run_mixed(work, threads, band, ceil_div(highest, band))
        elif threads > 1:
            self._distribute(work, start, end, threads, {})
        else:
            self._replay(work, start, end, {})

    def run_alone(self, rows: Rows) -> View | None:
        """Measure a call's only row, and run it on this thread into new memory.

        This is `Rows.measure`, `allocate` and `run` for the usual case, in half their time. It
        returns None if the tape cannot measure the row, or if it is too large or worth threads.
        """
        run, interpret = new_run(rows, MEASURING, 0, 1), interpreter()
        interpret(address := run.buffer_info()[0])
        nbytes, cost = run[_TOTAL_BYTES], run[_TOTAL_COST]
        if run[_STATUS] or nbytes > LIMITS.output_bytes or cost > MAX_COST_AT_ONCE:
            return None
        if cost >= 2 * _COST_OF_A_THREAD and thread_count() > 1:
            return None
        base, owner = host.allocate(nbytes)
        tables = self._store  # another thread may replace it
        run[_PURPOSE], run[_TARGET_BASE], run[_STORE] = self._purpose.serial, base, tables.address
        run[_OWN_COUNTER], run[_ITEM] = 0, -1
        interpret(address)
        if run[_STATUS]:
            self._replay(Work(rows, (), (0, 1), base, (owner,)), 0, 1, {})
        return rows.target(0, base, HOST, owner)

    def run_on_this_thread(self, work: Work) -> None:
        self._replay(work, work.bounds[0], work.bounds[-1], {})

    def _run_mixed(self, work: Work, threads: int, band: int, parts: int) -> None:
        """Run the rows that cost up to ``band`` whole, and then the others in bands."""
        rows, start, end = work.rows, work.bounds[0], work.bounds[-1]
        costs = rows.column(Row.COST)
        large = [index for index in range(start, end) if costs[index] > band]
        if small := end - start - len(large):
            self._distribute(work, start, end, min(threads, small), {Replay.MAX_COST: band})
        for index in large:  # a replay that launches nothing records how much memory is needed
            rows.words[index * rows.width + Row.BETWEEN] = -1
        dry_run = {Replay.MIN_COST: band + 1, Replay.LEVEL: _NO_LEVEL}
        self._replay(work, large[0], large[-1] + 1, dry_run)
        # All rows of a group hold their intermediate images at the same time.
        largest = max(rows.words[index * rows.width + Row.BETWEEN_BYTES] for index in large)
        count = min(max(self.chunk_bytes // (largest or 1), threads), _BANDS_PER_THREAD * threads)
        for first in range(0, len(large), count):
            self._run_bands(work, large[first : first + count], threads, band, parts)

    def _run_bands(self, work: Work, large: list[int], threads: int, band: int, parts: int) -> None:
        """Run the rows that cost more than ``band``, level by level, each split into parts."""
        words, start, end = work.rows.words, large[0], large[-1] + 1
        offsets = [index * work.rows.width for index in large]
        owners = []
        for offset in offsets:
            if nbytes := words[offset + Row.BETWEEN_BYTES]:
                words[offset + Row.BETWEEN], owner = host.allocate(nbytes)
                owners.append(owner)
        for level in range(max([words[offset + Row.LEVELS] for offset in offsets])):
            settings = {Replay.MIN_COST: band + 1, Replay.LEVEL: level, Replay.PARTS: parts}
            self._distribute(work, start * parts, end * parts, threads, settings)

    def _distribute(
        self, work: Work, start: int, end: int, threads: int, settings: Mapping[int, int]
    ) -> None:
        """Replay a range of items on threads, each of which claims the next unclaimed item."""
        if threads == 1 or end - start == 1:
            self._replay(work, start, end, settings)
            return
        counter = array("q", [start])
        shared = {**settings, Replay.COUNTER: counter.buffer_info()[0]}

        def claim() -> None:
            try:
                self._replay(work, start, end, shared)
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
    placed = placed_stages(row.plan, row.planes(), row.target(), between, attrgetter("cpu_stages"))
    all_launches = [launch for stage in placed for launch in launches(stage, tables, isa)]
    scratch_bytes = maximum(*[launch.scratch_bytes for launch in all_launches])
    recording.perform("room", scratch_bytes, between.nbytes, 1 + max(x.level for x in placed))
    for launch in all_launches:
        recording.perform("launch", *launch.words)

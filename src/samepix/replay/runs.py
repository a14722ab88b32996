"""Runs the interpreter over a call's rows, and handles its requests for branches and memory."""

import threading
from array import array
from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from samepix.core.symbolic import Recording
from samepix.core.views import address_of
from samepix.replay.interpreter import interpreter
from samepix.replay.layout import TABLE_ALIGNMENT, Replay, Status
from samepix.replay.store import Allocate

if TYPE_CHECKING:
    from samepix.replay.rows import Rows, RowValues

# What each thread keeps. It is enough for all but extreme sizes.
_KEPT_BYTES = {Replay.REGISTERS: 32 << 10, Replay.SCRATCH: 1 << 20}
_serials = count()


class Purpose:
    """What a tape is replayed for: measuring, or the launches of one device.

    Args:
        record: Plans one row, and performs the effects that a replay is to have.
    """

    def __init__(self, record: Callable[[Recording, "RowValues"], None]) -> None:
        self.record, self.serial = record, next(_serials)


def _allocate(nbytes: int) -> tuple[int, object]:
    memory = np.empty(nbytes + TABLE_ALIGNMENT, np.uint8)
    return address_of(memory) + -address_of(memory) % TABLE_ALIGNMENT, memory


class _Blank(threading.local):
    """A `Replay` with default values, and this thread's buffers."""

    def __init__(self) -> None:
        self.run = run = array("q", bytes(8 * Replay.WORDS))
        run[Replay.PARTS] = 1
        run[Replay.LEVEL] = run[Replay.ITEM] = -1
        run[Replay.MAX_COST] = (1 << 63) - 1
        self._owners = {}
        for place, nbytes in _KEPT_BYTES.items():
            (run[place], self._owners[place]), run[place + 1] = _allocate(nbytes), nbytes


_blank = _Blank()


def new_run(rows: "Rows", purpose: Purpose, start: int, end: int) -> "array[int]":
    """Return the `Replay` words for these rows on the calling thread."""
    run = _blank.run[:]
    run[Replay.ROWS] = rows.address
    run[Replay.ROW_BYTES] = 8 * rows.width
    run[Replay.END] = end
    run[Replay.PURPOSE] = purpose.serial
    run[Replay.OWN_COUNTER] = start
    return run


def replay(
    run: "array[int]",
    rows: "Rows",
    purpose: Purpose,
    grown: dict[int, object],
    allocate: Allocate = _allocate,
) -> int:
    """Replay until all rows are done, or the store or output is full. Return that `Status`.

    Any other buffer that is too small is replaced, and ``grown`` keeps the new one alive.
    """
    while True:
        interpreter()(run.buffer_info()[0])
        status = run[Replay.STATUS]
        if not status or status in (Status.STORE_FULL, Status.OUTPUT):
            return status
        if status == Status.NEW_BRANCH:
            rows.record(run[Replay.ITEM] // run[Replay.PARTS], purpose, run[Replay.TARGET_BASE])
        elif status != Status.PAUSED:
            grown.pop(status, None)
            # Later rows may need a little more.
            nbytes = max(run[Replay.NEED], run[status + 1] * 3 // 2)
            run[status], grown[status] = allocate(nbytes)
            run[status + 1] = nbytes

"""Finds the rectangle of each source that a call reads, so that no more of a file is decoded."""

from array import array
from collections.abc import Sequence
from itertools import pairwise
from typing import cast

from samepix.core.geometry import Rect
from samepix.core.symbolic import Recording, maximum, minimum
from samepix.core.views import HOST
from samepix.devices import get_device
from samepix.devices.cpu import CpuDevice
from samepix.kernels.bind.access import stored_window
from samepix.kernels.bind.sampling import sampling
from samepix.kernels.bind.tables import Tables
from samepix.ops.steps import Remap
from samepix.plan.stage import Stage
from samepix.plan.tiling import CutPlan
from samepix.replay.layout import Replay
from samepix.replay.rows import Rows, RowValues
from samepix.replay.runs import Purpose, new_run

_ENTRY_WORDS = 5  # the row's index, and its top, left, bottom and right
_NOTHING = Rect(0, 0, 0, 0)


def windows_read(rows: Rows, bounds: Sequence[int]) -> list[Rect]:
    """Return, in stored coordinates, what the rows from each bound to the next one depend on."""
    first, last = bounds[0], bounds[-1]
    listed = array("q", bytes(8 * _ENTRY_WORDS * (last - first)))
    if listed:
        run = new_run(rows, _FINDING_WINDOWS, first, last)
        run[Replay.OUTPUT], run[Replay.OUTPUT + 1] = listed.buffer_info()[0], 8 * len(listed)
        # The launches need the same tap tables, and will find them in this device's store.
        cast(CpuDevice, get_device(HOST)).replay_with_tables(run, rows, _FINDING_WINDOWS)
    if len(bounds) == 2:
        return [_union(listed)]
    return [
        _union(listed[(start - first) * _ENTRY_WORDS : (end - first) * _ENTRY_WORDS])
        for start, end in pairwise(bounds)
    ]


def _union(entries: "array[int]") -> Rect:
    if not entries:
        return _NOTHING
    if len(entries) == _ENTRY_WORDS:
        _, top, left, bottom, right = entries
    else:
        top, left = min(entries[1::_ENTRY_WORDS]), min(entries[2::_ENTRY_WORDS])
        bottom, right = max(entries[3::_ENTRY_WORDS]), max(entries[4::_ENTRY_WORDS])
    return Rect(top, left, bottom - top, right - left)


def _record(recording: Recording, row: RowValues) -> None:
    plan, tables = row.plan, Tables(recording)
    readers = [plan.shared] if isinstance(plan, CutPlan) and plan.shared else plan.cases
    windows = [_window_of(reader.stages[0], tables) for reader in readers]
    recording.perform(
        "launch",
        minimum(*[window.top for window in windows]),
        minimum(*[window.left for window in windows]),
        maximum(*[window.top + window.height for window in windows]),
        maximum(*[window.left + window.width for window in windows]),
    )


def _window_of(stage: Stage, tables: Tables) -> Rect:
    if isinstance(stage.core, Remap):  # it may read anywhere
        return stage.window
    return stored_window(stage, sampling(stage, 1, tables).used, stage.load_orientation)


_FINDING_WINDOWS = Purpose(_record)

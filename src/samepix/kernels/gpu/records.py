"""The launches that tapes list for a GPU, and the records that its kernels read."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.kernels.gpu.context import RECORD

RECORD_BYTES = 8 * len(RECORD)
# Of one grid. It is a multiple of 32, so that the next grid's records start at one of 256 bytes.
_MAX_LAYERS = 65535 // 32 * 32


class Entry:
    """The int64 columns of one job of one row.

    Where there is no shader, the entry is part of an excerpt: the excerpt's bytes, and a `Band`.
    """

    (
        ROW,
        SHADER,  # its serial, or -1
        LEVEL,
        ACROSS,  # this and the next are its blocks
        DOWN,
        IMAGES,  # the frames of a clip
        SLICES,
        SOURCE_STEP,  # from one image to the next
        TARGET_STEP,
        READS_BETWEEN,  # whether addresses count within the row's memory between stages
        WRITES_BETWEEN,
        TOP,  # this and the next bound the rows that it reads, as they are stored
        BOTTOM,
        SOURCE_LOW,  # these bound the addresses of the first image
        SOURCE_HIGH,
        TARGET_LOW,
        TARGET_HIGH,
        FIELDS,  # from here on, it is a record
        SLICE,
        PLANE_0,
        PLANE_1,
        PLANE_2,
        TARGET,
        WORDS,
    ) = range(24)


class Records(NamedTuple):
    numbers: Array  # int64, with a row for each layer of blocks
    across: int
    down: int

    def grids(self) -> Iterator[tuple[int, int, int, int]]:
        """The byte at which its records start, and its blocks, for as many grids as it takes."""
        for first in range(0, len(self.numbers), _MAX_LAYERS):
            layers = min(len(self.numbers) - first, _MAX_LAYERS)
            yield first * RECORD_BYTES, self.across, self.down, layers


def highest(entries: Array) -> list[int]:
    """Return the highest value of each column up to `Entry.SLICES`."""
    first = entries[:, : Entry.SLICES + 1]
    values: list[int] = (first[0] if len(first) == 1 else first.T.copy().max(axis=1)).tolist()
    return values


def move(entries: Array, source: Array, target: Array) -> None:
    """Add these to the addresses that each entry reads and writes."""
    entries[:, Entry.SOURCE_LOW : Entry.TARGET_LOW] += source[:, None]
    entries[:, Entry.PLANE_0 : Entry.TARGET] += source[:, None]
    entries[:, Entry.TARGET_LOW : Entry.FIELDS] += target[:, None]
    entries[:, Entry.TARGET] += target


def one_for_each_image(entries: Array) -> Array:
    if entries[:, Entry.IMAGES].max() == 1:
        return entries
    entries, index = _repeated(entries, Entry.IMAGES)
    entries[:, Entry.IMAGES] = 1
    move(entries, index * entries[:, Entry.SOURCE_STEP], index * entries[:, Entry.TARGET_STEP])
    return entries


def records_of(entries: Array, columns: list[int]) -> Records:
    """Return a record for each slice of entries of one image each, given their `highest`."""
    if columns[Entry.SLICES] > 1:
        entries, index = _repeated(entries, Entry.SLICES)
        entries[:, Entry.SLICE] = index
    numbers = entries[:, Entry.FIELDS :].copy()
    return tuple.__new__(Records, (numbers, columns[Entry.ACROSS], columns[Entry.DOWN]))


def _repeated(entries: Array, column: int) -> tuple[Array, Array]:
    """Repeat each entry as often as this column says, and number its copies."""
    counts = entries[:, column]
    firsts = (counts.cumsum() - counts).repeat(counts)
    return entries.repeat(counts, axis=0), np.arange(len(firsts)) - firsts

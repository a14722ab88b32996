"""The entries that tapes produce for a GPU, and the records that its kernels read."""

import numpy as np

from samepix.core.dtypes import Array
from samepix.kernels.gpu.context import RECORD

RECORD_BYTES = 8 * len(RECORD)
NO_SHADER = -1
PLANES = 3  # in a record; an image with one plane repeats its address


class Entry:
    """The int64 columns of one job of one row.

    After `NO_SHADER` come the size of a partial upload and one `Band` of it, instead.
    """

    (
        ROW,
        SHADER,  # the shader's id, or NO_SHADER
        LEVEL,
        ACROSS,  # ACROSS and DOWN are the grid's size in blocks
        DOWN,
        IMAGES,  # the frames of a clip
        SLICES,
        SOURCE_STEP,  # the stride from one image to the next
        TARGET_STEP,
        READS_BETWEEN,  # whether addresses are offsets into the row's intermediate images
        WRITES_BETWEEN,
        TOP,  # TOP and BOTTOM bound the pixel rows that it reads, before any rotation
        BOTTOM,
        SOURCE_LOW,  # these bound the addresses of the first image
        SOURCE_HIGH,
        TARGET_LOW,
        TARGET_HIGH,
        FIELDS,  # this and the later columns are the kernel's record
        SLICE,
        PLANE_0,
        PLANE_1,
        PLANE_2,
        TARGET,
        WORDS,
    ) = range(24)


def column_maxima(entries: Array) -> list[int]:
    """Return the largest value of each column up to `Entry.SLICES`."""
    first = entries[:, : Entry.SLICES + 1]
    values: list[int] = (first[0] if len(first) == 1 else first.T.copy().max(axis=1)).tolist()
    return values


def move(entries: Array, source: Array, target: Array) -> None:
    """Add offsets to the addresses that each entry reads and writes."""
    entries[:, Entry.SOURCE_LOW : Entry.TARGET_LOW] += source[:, None]
    entries[:, Entry.PLANE_0 : Entry.TARGET] += source[:, None]
    entries[:, Entry.TARGET_LOW : Entry.FIELDS] += target[:, None]
    entries[:, Entry.TARGET] += target


def one_for_each_image(entries: Array) -> Array:
    """Split each entry of a clip into an entry for each frame."""
    if entries[:, Entry.IMAGES].max() == 1:
        return entries
    entries, index = _repeated(entries, Entry.IMAGES)
    entries[:, Entry.IMAGES] = 1
    move(entries, index * entries[:, Entry.SOURCE_STEP], index * entries[:, Entry.TARGET_STEP])
    return entries


def records_of(entries: Array, maxima: list[int]) -> Array:
    """Return a record for each slice of single-image entries, given their `column_maxima`."""
    if maxima[Entry.SLICES] > 1:
        entries, index = _repeated(entries, Entry.SLICES)
        entries[:, Entry.SLICE] = index
    return entries[:, Entry.FIELDS :].copy()


def _repeated(entries: Array, column: int) -> tuple[Array, Array]:
    """Repeat each entry as often as this column says, and number its copies."""
    counts = entries[:, column]
    firsts = (counts.cumsum() - counts).repeat(counts)
    return entries.repeat(counts, axis=0), np.arange(len(firsts)) - firsts

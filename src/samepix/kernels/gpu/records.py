"""The entries that tapes produce for a GPU, and the records that its kernels read."""

from collections.abc import Iterator

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.geometry import Size, ceil_div
from samepix.kernels.gpu.context import RECORD

RECORD_BYTES = 8 * len(RECORD)
NO_SHADER = -1
MAX_IDLE_BLOCKS = 0.3  # that a ragged batch launches, for each block that has work
_MIN_BLOCKS = 64  # fewer would run no sooner, since a GPU runs about this many at once
PLANES = 3  # in a record; an image with one plane repeats its address


class Entry:
    """The int64 columns of one job of one row.

    After `NO_SHADER` come the size of a partial upload and one `Band` of it, instead.
    """

    (
        ROW,
        SHADER,  # the shader's id, or NO_SHADER
        LEVEL,
        ITERATIONS,  # a bound on those of one thread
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
    ) = range(25)


# What a step along each axis of an entry's grid adds to its `Entry.SLICE`.
_STEPS = {Entry.SLICES: 1, Entry.ACROSS: 1 << 32, Entry.DOWN: 1 << 48}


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
    entries, index = _repeated(entries, entries[:, Entry.IMAGES])
    entries[:, Entry.IMAGES] = 1
    move(entries, index * entries[:, Entry.SOURCE_STEP], index * entries[:, Entry.TARGET_STEP])
    return entries


def short_launches(entries: Array, budget: int) -> Iterator[Array]:
    """Split entries of single images, until each part's blocks iterate ``budget`` times at most."""
    blocks = entries[:, list(_STEPS)].prod(axis=1)
    if blocks @ entries[:, Entry.ITERATIONS] <= budget or blocks.sum() <= _MIN_BLOCKS:
        yield entries
        return
    if len(entries) == 1:
        entries, axis = entries.repeat(2, axis=0), max(_STEPS, key=lambda axis: entries[0, axis])
        entries[0, axis] //= 2
        entries[1, axis] -= entries[0, axis]
        entries[1, Entry.SLICE] += entries[0, axis] * _STEPS[axis]
    for half in np.array_split(entries, 2):
        yield from short_launches(half, budget)


def records_of(entries: Array, maxima: list[int]) -> tuple[Array, Size]:
    """Return a record for each layer of a grid, and the layers' size in blocks across and down.

    The entries must be of single images, and ``maxima`` their `column_maxima`. A layer is one slice
    of an image, or in a ragged batch a rectangle of it.
    """
    layer = largest = maxima[Entry.ACROSS], maxima[Entry.DOWN]
    if maxima[Entry.SLICES] > 1:
        entries, index = _repeated(entries, entries[:, Entry.SLICES])
        entries[:, Entry.SLICE] += index
    if len(entries) > 1:
        layer = _layer_size(entries, largest)
    if layer != largest:
        across, down = _layers(entries, layer)
        entries, index = _repeated(entries, across * down)
        row, column = np.divmod(index, across.repeat(across * down))
        entries[:, Entry.SLICE] += column * layer[0] * _STEPS[Entry.ACROSS]
        entries[:, Entry.SLICE] += row * layer[1] * _STEPS[Entry.DOWN]
    return entries[:, Entry.FIELDS :].copy(), layer


def _layers(entries: Array, size: Size) -> tuple[Array, Array]:
    """Return how many layers of this size cover each entry's blocks, across and down."""
    across, down = entries[:, Entry.ACROSS], entries[:, Entry.DOWN]
    return (across - 1) // size[0] + 1, (down - 1) // size[1] + 1


def _layer_size(entries: Array, largest: Size) -> Size:
    """Halve the largest image's size until few of the blocks that cover all images are idle."""

    def cost(size: Size) -> tuple[int, int]:
        return int(np.dot(*_layers(entries, size))) * size[0] * size[1], max(size)

    allowed = (1 + MAX_IDLE_BLOCKS) * int(entries[:, Entry.ACROSS] @ entries[:, Entry.DOWN])
    (width, height), launched = largest, len(entries) * largest[0] * largest[1]
    while launched > allowed:
        halves = {(ceil_div(width, 2), height), (width, ceil_div(height, 2))} - {(width, height)}
        (launched, _), (width, height) = min((cost(size), size) for size in halves)
    return width, height


def _repeated(entries: Array, counts: Array) -> tuple[Array, Array]:
    """Repeat each entry this many times, and number its copies."""
    firsts = (counts.cumsum() - counts).repeat(counts)
    return entries.repeat(counts, axis=0), np.arange(len(firsts)) - firsts

"""The records of a launch: one for each image, region or run of slices."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from samepix.dtypes import Array
from samepix.kernels.gpu.build import Item
from samepix.kernels.gpu.frame import RECORD
from samepix.kernels.job import FIELDS

RECORD_BYTES = 8 * len(RECORD)
# Of one grid. It is a multiple of 32, so that the next grid's records start at one of 256 bytes.
_MOST_LAYERS = 65535 // 32 * 32
_SLICE, _FIRST_PLANE = RECORD.index("slice"), RECORD.index("plane_0")

# The index on the device of an array's words, given how many of them are read.
PlaceOf = Callable[[Array, int], int]


class Records(NamedTuple):
    numbers: "array[int]"  # int64
    layers: int  # how many there are; a layer of blocks works on each
    across: int
    down: int

    def grids(self) -> Iterator[tuple[int, int, int, int]]:
        """The byte at which its records start, and its blocks, for as many grids as it takes."""
        for first in range(0, self.layers, _MOST_LAYERS):
            layers = min(self.layers - first, _MOST_LAYERS)
            yield first * RECORD_BYTES, self.across, self.down, layers


def records_of(
    items: Sequence[Item], place_of: PlaceOf, source_base: int, target_base: int
) -> Records:
    """Addresses count from the bases."""
    singles: list[int] = []
    several: list[Array] = []
    regions: list[Item] = []
    across = down = 0
    for item in items:
        launch, planes, target = item
        _, words, offsets, target_offset, blocks, slices, _, _, rows = launch
        if blocks[0] > across or blocks[1] > down:
            across, down = max(across, blocks[0]), max(down, blocks[1])
        if rows is not None:
            regions.append(item)
            continue
        fields = place_of(words, len(words))
        first = u = v = planes[0].address + offsets[0] - source_base
        if len(offsets) > 1:
            u = planes[1].address + offsets[1] - source_base
            v = planes[2].address + offsets[2] - source_base
        record = fields, fields, 0, first, u, v, target.address + target_offset - target_base
        if target.shape[0] == slices == 1:
            singles += record
        else:
            several.append(_of_array(item, record))
    # A bank only grows, so its longest state serves all items if it is placed first.
    regions.sort(key=lambda item: -item[0].bank.filled if item[0].bank else 0)
    several += [_of_regions(item, place_of, source_base, target_base) for item in regions]
    numbers = array("q", singles)
    for records in several:
        numbers.frombytes(records.tobytes())
    return Records(numbers, len(numbers) // len(RECORD), across, down)


def _of_array(item: Item, first: Sequence[int]) -> Array:
    """For each image of an array, and each of its slices."""
    launch, planes, target = item
    step = [0] * len(RECORD)
    step[_FIRST_PLANE : _FIRST_PLANE + len(planes)] = [plane.strides[0] for plane in planes]
    step[-1] = target.strides[0]
    records: Array = np.arange(target.shape[0])[:, None] * step + first
    if launch.slices > 1:
        records = records.repeat(launch.slices, axis=0)
        records[:, _SLICE] = np.arange(len(records)) % launch.slices
    return records


def _of_regions(item: Item, place_of: PlaceOf, source_base: int, target_base: int) -> Array:
    launch, planes, target = item
    assert launch.rows is not None
    count, fields = len(launch.rows), place_of(launch.words, len(launch.words))
    columns = np.zeros((len(RECORD), count), np.int64)
    columns[0] = np.arange(fields, fields + count * len(FIELDS), len(FIELDS))
    columns[1] = 0 if launch.bank is None else place_of(*launch.bank)
    for index, offset in enumerate(launch.plane_offsets):
        columns[_FIRST_PLANE + index] = offset + (planes[index].address - source_base)
    first = target.address + launch.target_offset - target_base
    columns[-1] = launch.rows * target.strides[0] + first
    return columns.T

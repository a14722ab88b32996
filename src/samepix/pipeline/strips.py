"""Runs a large JPEG in strips on the CPU, so that its pixels never exist all at once.

A band of the result is the pipeline followed by a `Crop`. Fusion finds the strip of the file that
the band reads, and a thread decodes that strip and runs the band while it is still in the cache.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from samepix.core.geometry import Rect, ceil_div, round_up
from samepix.core.views import HOST, View
from samepix.devices import get_device
from samepix.devices.base import Device, Work
from samepix.devices.cpu import CpuDevice
from samepix.io.source import Source
from samepix.ops import Crop, Op, PerImage
from samepix.ops.interface import for_image, per_image_count
from samepix.pipeline import outputs
from samepix.pipeline.planning import Planned, Planner
from samepix.pipeline.regions import Regions
from samepix.pipeline.windows import windows_read
from samepix.runtime.threads import on_threads

_STRIP_PIXELS = 1 << 20
_MIN_STRIPS = 3  # a smaller window stays in the cache as it is
_MAX_OVERLAP = 1.3  # the strips' pixels over the window's; overlapping pixels are decoded twice
_BANDS_PER_STRIP_COST = 8  # planning and starting this many bands costs as much as one strip


class _Band(NamedTuple):
    row: int  # of the call
    top: int
    height: int
    width: int


class FinishedFile(Source):
    """A file whose result has been computed ahead. Other ops or devices decode it again."""

    def __init__(self, file: Source, ops: tuple[Op, ...], result: View) -> None:
        vars(self).update(vars(file))
        self.ops, self.result = ops, result


def finished_in_strips(planned: Planned, source: Source, window: Rect) -> FinishedFile | None:
    """Compute one large file's result on this thread, or return None if strips do not suit it."""
    device = get_device(HOST)
    # A result as large as the pixels would save no memory, and cost a copy.
    if not is_large(window) or planned.rows.totals.nbytes > 2 * _area(window):
        return None
    _, base, owners = outputs.allocate(device, planned, None)
    work = Work(planned.rows, (), planned.bounds, base, owners)
    if not run_in_strips(device, planned, work, 0, source, window, 1):
        return None
    return FinishedFile(source, planned.planner.ops, _target(work, 0)._replace(owner=owners))


def run_in_strips(
    device: Device,
    planned: Planned,
    work: Work,
    index: int,
    source: Source,
    window: Rect,
    threads: int,
) -> bool:
    """Write the results of the source with this index. Return False if that must be done as usual.

    Args:
        window: What all of its results read.
    """
    if not is_large(window) or not isinstance(device, CpuDevice):
        return False
    if planned.cuts or source.window_decoder is None:
        return False
    first, ops = work.bounds[index], planned.planner.ops
    if isinstance(source, FinishedFile) and source.ops == ops and planned.regions is None:
        np.copyto(_target(work, first).as_array(), source.result.as_array())
        return True
    if not (bands := _bands(planned, index, window, threads)):
        return False
    own = _planned_bands(planned, source, bands)
    strips = windows_read(own.rows, range(len(bands) + 1))
    # A warp, or a second stage, makes each band read all of the window.
    if sum(map(_area, strips)) > _MAX_OVERLAP * _area(window):
        return False
    decode_strip = source.window_decoder.strips(window, threads)
    if decode_strip is None:
        return False
    unclaimed, failed = iter(enumerate(bands)), []

    def claim_bands() -> None:
        for number, band in unclaimed:
            if (planes := decode_strip(strips[number])) is None:
                failed.append(number)
                return
            target, axis = _target(work, band.row), 1 + work.rows.result(band.row).axes.index("H")
            own.rows.place(number, number + 1, planes)
            address = target.address + band.top * target.strides[axis]
            own.rows.set_target(number, target._replace(address=address))
            device.run_on_this_thread(
                Work(own.rows, [planes], [number, number + 1], 0, work.owners)
            )
            del planes  # so that the next strip reuses the memory

    on_threads(claim_bands, min(threads, len(bands)))
    return not failed


def _area(window: Rect) -> int:
    return window.height * window.width


def is_large(window: Rect) -> bool:
    return _area(window) >= _MIN_STRIPS * _STRIP_PIXELS


def _target(work: Work, row: int) -> View:
    return work.rows.target(row, work.target_base, HOST, None)


def _bands(planned: Planned, index: int, window: Rect, threads: int) -> list[_Band]:
    """Cut a source's results into bands. Return none if they would save nothing."""
    rows, windows = range(*planned.bounds[index : index + 2]), [window]
    if len(rows) > 1:
        is_many = len(rows) > _BANDS_PER_STRIP_COST * _area(window) // _STRIP_PIXELS
        if is_many or any(map(per_image_count, planned.planner.ops)):
            return []
        windows = windows_read(planned.rows, [*rows, rows.stop])
    bands = []
    for row, own in zip(rows, windows, strict=True):
        result = planned.rows.result(row)
        count = round_up(ceil_div(_area(own), _STRIP_PIXELS), threads if len(rows) == 1 else 1)
        count = max(min(count, result.height), 1)
        edges = [result.height * band // count for band in range(count + 1)]
        bands += [_Band(row, top, end - top, result.width) for top, end in pairwise(edges)]
    return bands if len(bands) > 1 else []


def _planned_bands(planned: Planned, source: Source, bands: list[_Band]) -> Planned:
    ops = tuple([for_image(op, bands[0].row) for op in planned.planner.ops])
    rows, tops, heights, widths = zip(*bands, strict=True)
    planner, count = _band_planner(ops, tops, heights, widths), len(bands)
    if planned.regions is None:
        return planner.planned([source] * count)
    numbers, images = planned.regions.numbers[list(rows)], np.zeros(count, np.intp)
    return planner.measured(
        [source], Regions(planned.regions.kind, numbers, images, [count], [count])
    )


@lru_cache(maxsize=16)
def _band_planner(ops: tuple[Op, ...], *sides: tuple[int, ...]) -> Planner:
    tops, heights, widths = cast(Any, map(PerImage, sides))
    return Planner((*ops, Crop(top=tops, left=0, height=heights, width=widths)))

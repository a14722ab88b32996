"""Runs a large JPEG in strips on the CPU, so that its pixels never exist all at once.

A band of the result is the pipeline followed by a `Crop`. Fusion finds the strip of the file that
the band reads, and a thread decodes that strip and runs the band while it is still in the cache.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Any

from samepix.core.geometry import Rect, ceil_div, round_up
from samepix.core.views import HOST
from samepix.devices.base import Device, Work
from samepix.devices.cpu import CpuDevice
from samepix.io.source import Source
from samepix.ops import Crop, Op, PerImage
from samepix.ops.interface import for_image
from samepix.pipeline.planning import Planned, Planner
from samepix.pipeline.windows import windows_read
from samepix.runtime.threads import on_threads

_STRIP_PIXELS = 1 << 20
_MIN_STRIPS = 3  # a smaller window stays in the cache as it is
_MAX_OVERLAP = 1.3  # the strips' pixels over the window's; overlapping pixels are decoded twice


def run_in_strips(
    device: Device,
    planned: Planned,
    work: Work,
    index: int,
    source: Source,
    window: Rect,
    threads: int,
) -> bool:
    """Write the result of the source with this index. Return False if that must be done as usual.

    Args:
        window: What the whole result reads.
    """
    row, pixels = work.bounds[index], window.height * window.width
    if pixels < _MIN_STRIPS * _STRIP_PIXELS or not isinstance(device, CpuDevice):
        return False
    if planned.regions is not None or planned.cuts or source.window_decoder is None:
        return False
    result = work.rows.result(row)
    count = min(round_up(ceil_div(pixels, _STRIP_PIXELS), threads), result.height)
    edges = tuple([result.height * band // count for band in range(count + 1)])
    ops = tuple([for_image(op, row) for op in planned.planner.ops])
    bands = _band_planner(ops, edges, result.width).planned([source] * count)
    strips = windows_read(bands.rows, bands.bounds)
    # A warp, or a second stage, makes each band read all of the window.
    if count == 1 or sum([strip.height * strip.width for strip in strips]) > _MAX_OVERLAP * pixels:
        return False
    decode_strip = source.window_decoder.strips(window, threads)
    if decode_strip is None:
        return False

    target, axis = work.rows.target(row, work.target_base, HOST, None), 1 + result.axes.index("H")
    unclaimed, failed = iter(range(count)), []

    def claim_bands() -> None:
        for band in unclaimed:
            if (planes := decode_strip(strips[band])) is None:
                failed.append(band)
                return
            bands.rows.place(band, band + 1, planes)
            address = target.address + edges[band] * target.strides[axis]
            bands.rows.set_target(band, target._replace(address=address))
            device.run_on_this_thread(Work(bands.rows, [planes], [band, band + 1], 0, work.owners))
            del planes  # so that the next strip reuses the memory

    on_threads(claim_bands, min(threads, count))
    return not failed


@lru_cache(maxsize=16)
def _band_planner(ops: tuple[Op, ...], edges: tuple[int, ...], width: int) -> Planner:
    tops: Any = PerImage(edges[:-1])
    heights: Any = PerImage([end - start for start, end in pairwise(edges)])
    return Planner((*ops, Crop(top=tops, left=0, height=heights, width=width)))

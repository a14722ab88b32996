"""Converts a YUV frame to colour once, if its regions would convert the same pixels repeatedly."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from samepix.core.limits import LIMITS
from samepix.core.spec import YUV_FORMATS, ImageSpec
from samepix.core.yuv import Planes
from samepix.io.source import Source
from samepix.ops import Convert, CropBoxes
from samepix.pipeline.planning import Planned, Planner
from samepix.replay.layout import Row

# The fraction of a frame that its regions must read. A warp converts each tap separately.
_MIN_FRACTION_FOR_BOXES, _MIN_FRACTION_FOR_WARPS = 1.0, 1 / 8
_MIN_VALUES = 1 << 19  # converting fewer takes less time than a further call
Run = Callable[[Planner, Source], Planes]


def converted_once(sources: Sequence[Source], planned: Planned, run: Run) -> list[Source] | None:
    """Return the sources with RGB in place of YUV where that is faster, or None if it is nowhere.

    The rows are the same, because the pipeline's own `Convert` then has nothing left to do.
    """
    if planned.rows.totals.cost - planned.rows.totals.nbytes < _MIN_VALUES:
        return None
    first = next((op for op in planned.planner.ops if not isinstance(op, CropBoxes)), None)
    if not isinstance(first, Convert) or first.to not in ("rgb", "bgr"):
        return None
    are_boxes = planned.regions is not None and planned.regions.kind.endswith("boxes")
    min_fraction = _MIN_FRACTION_FOR_BOXES if are_boxes else _MIN_FRACTION_FOR_WARPS
    chosen = [
        index
        for index, source in enumerate(sources)
        if (spec := source.spec).format in YUV_FORMATS
        and source.images == 1
        and 3 * spec.height * spec.width <= LIMITS.output_bytes
        and _values_read(planned, index) > min_fraction * spec.height * spec.width * spec.channels
    ]
    replaced = list(sources)
    for index in chosen:
        yuv = sources[index].spec
        spec = ImageSpec(*yuv.orientation.size(yuv.size), 3, "uint8", first.to)
        replaced[index] = Source(spec, 1, decode=partial(run, _planner_for(first), sources[index]))
    return replaced if chosen else None


def _values_read(planned: Planned, source: int) -> int:
    rows = planned.rows.table[planned.bounds[source] : planned.bounds[source + 1]]
    return int((rows[:, Row.COST] - rows[:, Row.BYTES]).sum())


@lru_cache(maxsize=16)
def _planner_for(op: Convert) -> Planner:
    return Planner((op,))

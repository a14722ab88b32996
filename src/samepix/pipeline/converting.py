"""Converts a YUV frame's colours once, where its regions would convert them several times over."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from samepix.core.limits import LIMITS
from samepix.core.spec import YUV_FORMATS, ImageSpec
from samepix.core.yuv import Planes
from samepix.io.source import Source
from samepix.ops import Convert, CropBoxes
from samepix.pipeline.planning import Planned, Planner
from samepix.replay.layout import Row

# The share of a frame that its regions must read. A warp converts each tap on its own.
_MIN_SHARE_OF_BOXES, _MIN_SHARE_OF_WARPS = 1.0, 1 / 8
_MIN_VALUES = 1 << 19  # fewer are converted in the time of a further call
Run = Callable[[Planner, Source], Planes]


def converted_once(sources: Sequence[Source], planned: Planned, run: Run) -> list[Source] | None:
    """Return sources that give the same rows sooner, if there are any.

    The pipeline's own `Convert` then finds nothing left to do in them.
    """
    if planned.rows.totals.cost - planned.rows.totals.nbytes < _MIN_VALUES:
        return None
    first = next((op for op in planned.planner.ops if not isinstance(op, CropBoxes)), None)
    if not isinstance(first, Convert) or first.to not in ("rgb", "bgr"):
        return None
    are_boxes = planned.regions is not None and planned.regions.kind.endswith("boxes")
    least = _MIN_SHARE_OF_BOXES if are_boxes else _MIN_SHARE_OF_WARPS
    chosen = [
        index
        for index, source in enumerate(sources)
        if (spec := source.spec).format in YUV_FORMATS
        and source.images == 1
        and 3 * spec.height * spec.width <= LIMITS.output_bytes
        and _values_read(planned, index) > least * spec.height * spec.width * spec.channels
    ]
    replaced = list(sources)
    for index in chosen:
        own = sources[index].spec
        spec = ImageSpec(*own.orientation.size(own.size), 3, "uint8", first.to)
        replaced[index] = Source(spec, 1, decode=partial(run, _alone(first), sources[index]))
    return replaced if chosen else None


def _values_read(planned: Planned, source: int) -> int:
    own = planned.rows.table[planned.bounds[source] : planned.bounds[source + 1]]
    return int((own[:, Row.COST] - own[:, Row.BYTES]).sum())


@lru_cache(maxsize=16)
def _alone(op: Convert) -> Planner:
    return Planner((op,))

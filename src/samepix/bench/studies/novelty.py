"""What a new size, box or matrix adds: each call is followed by one that repeats its geometry."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from samepix.bench.inputs import TURN
from samepix.bench.race import Race
from samepix.bench.results import Result
from samepix.bench.studies.borrowing import borrowed
from samepix.bench.workload import PHOTOS, Scenario, Workload
from samepix.bench.workloads import imagenet
from samepix.ops import Layout, Normalize, Patchify, Resize, Tile
from samepix.pipeline import Pipeline


def python_calls(run: Callable[[Any], Any], given: Any) -> int:
    """How many functions, Python's and C's, the interpreter calls for ``run(given)``."""
    events: list[str] = []
    before = sys.getprofile()
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        run(given)
    finally:
        sys.setprofile(before)
    return events.count("call") + events.count("c_call") - 1  # less the last `setprofile`


def _study(workload: Workload, row: Scenario, device: str, seconds: float) -> Result:
    race = Race(workload, row, device)
    stock, new, repeated = race.stock, race.ours, race.entered(race.ours.contestant)
    _, run, feed, place, *_ = new.contestant
    deadline = time.perf_counter() + seconds
    while not new.seconds or time.perf_counter() < deadline:
        geometries = [stock.draw() for _ in range(TURN + 1)]
        inputs = [feed(stock.job(each), place) for each in geometries for _ in range(2)]
        # The first pair is dropped: it brings the code and the output back into the cache.
        times = [new.time(given) for given in inputs][2:]
        new.seconds += times[::2]
        repeated.seconds += times[1::2]
    calls = [python_calls(run, feed(stock.job(stock.draw()), place)) for _ in range(TURN)]
    extra = statistics.median(a - b for a, b in zip(new.seconds, repeated.seconds, strict=True))
    return replace(
        race.result(),
        yardsticks=[replace(repeated.timing(), name="samepix, repeated")],
        figures={
            "microseconds more for each new one": round(extra / race.batch * 1e6, 2),
            "percent more": round(100 * extra / repeated.median, 1),
            "Python calls": statistics.median_low(calls),
        },
    )


_AS_STUDY: dict[str, Any] = {"study": _study, "needed_bytes": None, "share": 0.5}
_BICUBIC: dict[str, Any] = {"filter": "bicubic", "like": "pillow"}
# Their size rules search.
_SEARCHING = {
    "tiles": Pipeline(Tile(224, rule="internvl", **_BICUBIC), Normalize(), Layout("CHW")),
    "siglip2": Pipeline(
        Resize(pixels=(1, 256 * 16 * 16), multiple_of=16, rounding="siglip2", **_BICUBIC),
        Normalize(0.5, 0.5),
        Patchify(16, order="HWC"),
    ),
}
_BORROWED = [
    *("W2:photos", "W2:thumbnails", "W2:batch", "W2-pillow:photos", "W1:photos"),
    *("W5:1080x1920", "W5-letterbox:1080x1920", "W5-clip:1080x1920", "W5-affine:1080x1920"),
]
STUDY = (
    *(each.without_peers() for each in borrowed("novelty", _BORROWED, **_AS_STUDY)),
    *(
        replace(
            imagenet.WORKLOAD.without_peers(),
            name="novelty",
            pipeline=pipeline,
            rows=(replace(PHOTOS, name=name),),
            exact=None,
            **_AS_STUDY,
        )
        for name, pipeline in _SEARCHING.items()
    ),
)

"""Measures the cost of a new size, box or matrix, by timing each geometry twice in a row."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from samepix.bench.inputs import BURST
from samepix.bench.results import Result
from samepix.bench.runner import RowRunner
from samepix.bench.workload import PHOTOS, BenchCase
from samepix.bench.workloads import derive_rows, imagenet
from samepix.ops import Layout, Normalize, Patchify, Resize, Tile
from samepix.pipeline import Pipeline


def python_calls(run: Callable[[Any], Any], given: Any) -> int:
    """Return how many Python and C functions the interpreter calls for ``run(given)``."""
    events: list[str] = []
    before = sys.getprofile()
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        run(given)
    finally:
        sys.setprofile(before)
    return events.count("call") + events.count("c_call") - 1  # minus the last `setprofile`


def _study(case: BenchCase, seconds: float) -> Result:
    runner = RowRunner(case)
    pool, new, candidate = runner.pool, runner.ours, runner.ours.candidate
    repeated = runner.add(candidate._replace(name="samepix, repeated"))
    run, feed, place = candidate.run, candidate.feed, candidate.place
    deadline = time.perf_counter() + seconds
    while not new.seconds or time.perf_counter() < deadline:
        geometries = [pool.draw() for _ in range(BURST + 1)]
        for pair in [[feed(pool.job(each), place) for _ in range(2)] for each in geometries]:
            new.time_call(pair[0])
            repeated.time_call(pair[1])
        # The first pair is dropped: it brings the code and the output back into the cache.
        del new.seconds[-len(geometries)], repeated.seconds[-len(geometries)]
    calls = [python_calls(run, feed(pool.job(pool.draw()), place)) for _ in range(BURST)]
    extra = statistics.median(a - b for a, b in zip(new.seconds, repeated.seconds, strict=True))
    figures = {
        "microseconds more for each new one": extra / runner.batch * 1e6,
        "percent more": 100 * extra / repeated.median,
        "Python calls": statistics.median_low(calls),
    }
    return runner.result(figures, [repeated])


_AS_STUDY: dict[str, Any] = {"study": _study, "needed_bytes": None, "time_share": 0.5}
_BICUBIC: dict[str, Any] = {"filter": "bicubic", "like": "pillow"}
# The size rules of these pipelines do a search.
_SEARCHING = {
    "tiles": Pipeline(Tile(224, rule="internvl", **_BICUBIC), Normalize(), Layout("CHW")),
    "siglip2": Pipeline(
        Resize(pixels=(1, 256 * 16 * 16), multiple_of=16, rounding="siglip2", **_BICUBIC),
        Normalize(0.5, 0.5),
        Patchify(16, order="HWC"),
    ),
}
_ROWS = [
    *("W2:photos", "W2:thumbnails", "W2:batch", "W2-pillow:photos", "W1:photos"),
    *("W5:1080x1920", "W5-letterbox:1080x1920", "W5-clip:1080x1920", "W5-affine:1080x1920"),
]
STUDY = (
    *(each.without_peers() for each in derive_rows("novelty", _ROWS, **_AS_STUDY)),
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

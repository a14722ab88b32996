"""OCR: a page beside RapidOCR, and on a GPU the detector and the recogniser alone."""

import importlib
from itertools import cycle

from samepix.bench.results import Result
from samepix.bench.workload import Scenario, Workload
from samepix.pipeline import Pipeline

_RACES = "samepix.bench.ocr_race"


def _race(row: Scenario, device: str, seconds: float, threads: int) -> Result:
    run = importlib.import_module(_RACES).RACES[row.name]
    result: Result = run(next(row.sizes()), device, seconds, threads)
    return result


WORKLOAD = Workload(
    name="ocr",
    pipeline=Pipeline(),
    format="bgr",
    rows=(
        Scenario("page", lambda: cycle([(1754, 1240)]), gpu_batch=1),
        Scenario("detector", lambda: cycle([(736, 1280)]), gpu_batch=1, on_host=False),
        Scenario("new-widths", lambda: cycle([(48, 1000)]), gpu_batch=35, on_host=False),
    ),
    exact=None,
    peers=(),
    needed_bytes=lambda size: size[0] * size[1] * 3,
    needs=("rapidocr", "samepix.ocr"),
    race=_race,
)

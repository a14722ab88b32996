"""OCR: a whole page compared with RapidOCR, and on a GPU the detector and the recogniser alone."""

from samepix.bench.results import Result
from samepix.bench.workload import Scenario, Workload, repeating
from samepix.pipeline import Pipeline


def _run(row: Scenario, device: str, seconds: float, threads: int) -> Result:
    from samepix.bench.ocr_rows import ROWS  # it needs OpenCV and the ocr extra

    return ROWS[row.name](next(row.sizes()), device, seconds, threads)


WORKLOAD = Workload(
    name="ocr",
    pipeline=Pipeline(),
    format="bgr",
    rows=(
        repeating("page", (1754, 1240), gpu_batch=1),
        repeating("detector", (736, 1280), gpu_batch=1, on_host=False),
        repeating("new-widths", (48, 1000), gpu_batch=35, on_host=False),
    ),
    needs=("rapidocr", "samepix.ocr"),
    custom_run=_run,
)

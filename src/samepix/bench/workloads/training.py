"""`training`: accelerated random transforms, beside their originals and Albumentations."""

from samepix.bench.machine import use_threads
from samepix.bench.results import Result
from samepix.bench.workload import Scenario, Workload, any_size
from samepix.pipeline import Pipeline

_SIDES = range(300, 451), range(400, 601)  # near 375x500
_ROWS = (
    *[
        f"{recipe}-{kind}"
        for recipe in ("crop", "trivial", "jitter", "masks")
        for kind in ("pillow", "tensor")
    ],
    *("timm-pillow", "loader"),
)


def _run(row: Scenario, device: str, seconds: float, threads: int) -> Result:
    from samepix.bench import training_rows  # it needs torchvision and timm

    use_threads(threads, ["torch", "cv2"])
    return (training_rows.run_loader if row.name == "loader" else training_rows.run_recipe)(
        row, seconds
    )


WORKLOAD = Workload(
    name="training",
    pipeline=Pipeline(),
    format=None,
    rows=tuple(any_size(name, *_SIDES) for name in _ROWS),
    needs=("torch", "torchvision", "timm", "cv2"),
    custom_run=_run,
)

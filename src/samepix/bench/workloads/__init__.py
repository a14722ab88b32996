"""The workloads, one for each file."""

from samepix.bench.workload import Workload
from samepix.bench.workloads import (
    color,
    crops,
    files,
    imagenet,
    imported,
    imported_opencv,
    laplacian,
    letterbox,
    model,
    ocr,
    regions,
    video,
    vision_language,
    warps,
)

WORKLOADS = {
    workload.name: workload
    for workload in (
        letterbox.WORKLOAD,
        imagenet.WORKLOAD,
        imagenet.FROM_PILLOW,
        video.WORKLOAD,
        *laplacian.WORKLOADS,
        regions.WORKLOAD,
        *crops.WORKLOADS,
        files.WORKLOAD,
        color.WORKLOAD,
        *warps.WORKLOADS,
        model.WORKLOAD,
        *imported.WORKLOADS,
        *imported_opencv.WORKLOADS,
        ocr.WORKLOAD,
    )
}


def all_workloads() -> list[Workload]:
    """Return `WORKLOADS` and those of W7, which all have one name and differ in their rows."""
    return [*WORKLOADS.values(), *vision_language.WORKLOADS]

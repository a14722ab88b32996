"""The workloads, one to a file."""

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
# These share a name, and each is a row of it.
SHARING_NAMES = vision_language.WORKLOADS

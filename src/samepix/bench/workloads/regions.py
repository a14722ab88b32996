"""W5: boxes of one NV12 frame, new at each call, to a classifier's 224x224 input."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from samepix.bench import libraries
from samepix.bench.libraries import cv2, cvcuda, torch
from samepix.bench.workload import Job, Peer, Scenario, Workload, one_size
from samepix.bench.workloads import color, imagenet
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.importers.common import IMAGENET
from samepix.ops import Convert, Layout, Normalize, Resize
from samepix.pipeline import Pipeline
from samepix.runtime.threads import parallel_map, thread_count

SIDE, BOXES = 224, 256
_BOX_SIDES = 32, 400
MEAN, STD = IMAGENET
_GAINS = [1 / 255 / std for std in STD]
_OFFSETS = [-mean / std for mean, std in zip(MEAN, STD, strict=True)]
_TABLES = [
    (np.arange(256, dtype=np.float32) / 255 - mean) / std
    for mean, std in zip(MEAN, STD, strict=True)
]


def random_boxes(random: np.random.Generator, size: Size, count: int) -> Array:
    frame = np.array(size[::-1])
    low, high = np.minimum(_BOX_SIDES[0], frame // 2), np.minimum(_BOX_SIDES[1], frame)
    sides = random.integers(low, high, (count, 2))
    starts = random.integers(frame - sides, endpoint=True)
    return np.hstack([starts, starts + sides])


def of_a_frame(count: int) -> Scenario:
    """Return a row with ``count`` regions of a 1080p frame in each call."""
    return replace(one_size(1080, 1920, gpu_batch=count), host_batch=count)


def by_table(plane: Array, channel: int, target: Array) -> None:
    cv2.LUT(plane, _TABLES[channel], target)


def _by_product(plane: Array, channel: int, target: Array) -> None:
    cv2.addWeighted(plane, _GAINS[channel], plane, 0, _OFFSETS[channel], target, cv2.CV_32F)


def opencv_loop(name: str, normalize: Callable[[Array, int, Array], None], side: int) -> Peer:
    def run(job: Job) -> Array:
        frame, boxes = color.with_opencv(job[0]), job[1].tolist()
        output = np.empty((len(boxes), 3, side, side), np.float32)

        def crop(rows: range) -> None:
            small = np.empty((side, side, 3), np.uint8)
            planes = [*np.empty((3, side, side), np.uint8)]
            for row in rows:
                x0, y0, x1, y1 = boxes[row]
                cv2.split(cv2.resize(frame[y0:y1, x0:x1], (side, side), small), planes)
                for channel, plane in enumerate(planes):
                    normalize(plane, channel, output[row, channel])

        threads = thread_count()
        parallel_map(crop, [range(first, len(boxes), threads) for first in range(threads)])
        return output

    return Peer(name, run, ("cv2",), libraries.whole_job, batches=True)


def _frame_and_rois(job: Job, device: str) -> list[Any]:
    frame, boxes = job
    rois = np.pad(boxes, ((0, 0), (1, 0))).astype(np.float32)  # the first column is the image index
    terms = np.array([_OFFSETS, _GAINS], np.float32)[..., None, None]
    return [torch.from_numpy(array).to(device) for array in (frame[None], rois, *terms)]


def _with_roi_align(given: list[Any]) -> Any:
    """Normalise the frame first, because it has fewer pixels than the result, and then crop.

    The last arguments ask for one sample per pixel, with pixel centres aligned.
    """
    frames, rois, offsets, gains = given
    planes = torch.addcmul(offsets, color.float_planes(frames), gains)
    return torch.ops.torchvision.roi_align(planes, rois, 1.0, SIDE, SIDE, 1, True)


def _frame_and_boxes(job: Job, device: str) -> tuple[Any, Any]:
    return torch.from_numpy(job[0][None]).to(device), job[1]


def _with_cvcuda(given: tuple[Any, Any]) -> Any:
    frames, boxes = given
    (frame,) = libraries.from_cvcuda(color.by_cvcuda(frames))
    views = [frame[y0:y1, x0:x1] for x0, y0, x1, y1 in boxes.tolist()]
    crops = cvcuda.as_images(views, cvcuda.Format.RGB8)
    small = cvcuda.resize(crops, [(SIDE, SIDE)] * len(views), cvcuda.Interp.LINEAR)
    return imagenet.cvcuda_normalized(cvcuda.stack(small))


def pipeline(side: int) -> Pipeline:
    resize = Resize(side, filter="bilinear", like="opencv")
    return Pipeline(Convert("rgb"), resize, Normalize(MEAN, STD), Layout("CHW"))


_compiled = cache(lambda: torch.compile(_with_roi_align, dynamic=False))
_VISION = ("torch", "torchvision")
_cuda_peer = partial(Peer, devices=("cuda",), batches=True)
WORKLOAD = Workload(
    name="W5",
    pipeline=pipeline(SIDE),
    format="nv12",
    regions=random_boxes,
    rows=(of_a_frame(BOXES),),
    exact=opencv_loop("OpenCV loop, LUT", by_table, SIDE),
    peers=(
        opencv_loop("OpenCV loop, addWeighted", _by_product, SIDE),
        _cuda_peer("roi_align", _with_roi_align, _VISION, _frame_and_rois),
        _cuda_peer("torch.compile", lambda given: _compiled()(given), _VISION, _frame_and_rois),
        _cuda_peer("CV-CUDA", _with_cvcuda, ("torch", "cvcuda"), _frame_and_boxes),
    ),
    needed_bytes=lambda size: size[0] * size[1] * 3 // 2,
)

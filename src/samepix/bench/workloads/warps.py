"""Warps of a frame to its own size, by a new matrix at each call.

OpenCV 5 may differ by 1, so the `reference` device checks the bytes.
"""

from typing import Any

import numpy as np

from samepix.bench.libraries import cv2, whole_job
from samepix.bench.workload import Job, Peer, Workload, one_size
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.ops import Warp
from samepix.pipeline import Pipeline

# About the centre of a 1080x1920 frame: a rotation by 10 degrees, and a keystone.
MATRICES = {
    "affine": np.array([[1.0833, -0.191, 23.2], [0.191, 1.0833, -228.4]]),
    "perspective": np.array([[1.13, 0.15, -101.3], [0.02, 1.2, -73.9], [1.7e-5, 1.1e-4, 1]]),
}
_JITTER = 0.02  # the fraction by which each term differs from call to call


def workload(kind: str, filter: str, size: Size = (1080, 1920)) -> Workload:
    def matrices(random: np.random.Generator, frame: Size, count: int) -> Array:
        factors = random.uniform(1 - _JITTER, 1 + _JITTER, (count, *MATRICES[kind].shape))
        return np.asarray(MATRICES[kind] * factors)

    def with_opencv(job: Job) -> Any:
        image, (matrix,) = job
        warp = cv2.warpAffine if kind == "affine" else cv2.warpPerspective
        flags = cv2.INTER_LINEAR if filter == "bilinear" else cv2.INTER_CUBIC
        return warp(image, matrix, size[::-1], flags=flags)

    return Workload(
        name=f"{kind}-{filter}",
        pipeline=Pipeline(Warp(None, size, filter=filter, border="constant", like="opencv")),
        format="rgb",
        regions=matrices,
        rows=(one_size(*size),),
        peers=(Peer("OpenCV", with_opencv, ("cv2",), whole_job, batches=True),),
    )


WORKLOADS = tuple(workload(kind, filter) for kind in MATRICES for filter in ("bilinear", "bicubic"))

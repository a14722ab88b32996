"""W3: NV12 frames to a detector's 640x640 input."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from samepix.bench import libraries
from samepix.bench.libraries import openvino
from samepix.bench.workload import UHD, Job, Peer, Workload, as_batch, from_host, one_size
from samepix.bench.workloads import color, letterbox
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.importers import load


def _after_opencv(resize: Callable[[Array, letterbox.Order], Any]) -> Callable[[Array], Any]:
    """Return a peer's call that converts a frame with ``cvtColor``, and then letterboxes it."""
    return lambda frame: resize(color.with_opencv(frame), letterbox.RGB)


def _with_torch(batches: list[Any]) -> Any:
    return letterbox.with_torchvision(color.float_planes(batches[0]), letterbox.RGB)


def _for_compiling(frames: Any) -> Any:
    return letterbox.for_compiling(color.float_planes(frames), letterbox.RGB)


def _with_cvcuda(batches: list[Any]) -> Any:
    return letterbox.with_cvcuda(color.by_cvcuda(batches[0]), letterbox.RGB)


_openvino_steps = partial(letterbox.openvino_steps, format="NV12_SINGLE_PLANE")


def _with_openvino(job: Job) -> Any:
    rows, width = job[0].shape
    frames = [frame[..., None] for frame in job]
    return openvino.run(_openvino_steps, letterbox.SIDE, frames, (rows // 3 * 2, width))


@cache
def _needed_bytes(size: Size) -> int:
    rows = letterbox.needed_rows(size)
    return (len(rows) + len(np.unique(rows // 2))) * size[1]


WORKLOAD = Workload(
    name="W3",
    pipeline=load("yolo"),
    format="nv12",
    rows=(
        letterbox.FULL_HD,
        one_size(1014, 1802, gpu_batch=64),
        one_size(*UHD),
        as_batch(letterbox.FULL_HD, 8),
        *from_host(letterbox.FULL_HD),
    ),
    exact=Peer("OpenCV, NumPy", _after_opencv(letterbox.with_numpy), ("cv2",)),
    peers=(
        Peer("OpenCV addWeighted", _after_opencv(letterbox.with_opencv), ("cv2",)),
        Peer("OpenCV blobFromImage", _after_opencv(letterbox.with_blob), ("cv2",)),
        Peer("cvtColor, kornia-rs", _after_opencv(letterbox.with_kornia), ("cv2", "kornia_rs")),
        libraries.torch_peer("torch ops", _with_torch),
        libraries.openvino_peer(_with_openvino),
        libraries.compiled_peer(_for_compiling),
        libraries.cvcuda_peer(_with_cvcuda),
    ),
    needed_bytes=_needed_bytes,
)

"""W4: a Laplacian of window 5 from bytes to float32, on images and on ragged volumes."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from samepix.arithmetic.filters import binomial
from samepix.bench import libraries
from samepix.bench.libraries import cv2, dali, torch
from samepix.bench.workload import UHD, Peer, Workload, any_size, as_batch, from_host, one_size
from samepix.core.dtypes import Array
from samepix.ops import Laplacian
from samepix.pipeline import Pipeline

WINDOW = 5
_VOLUMES = any_size("ragged", range(1, 5), range(17, 97, 3), range(35, 105), range(35, 105))
_LARGE_VOLUMES = any_size("large", range(1, 5), *[range(17, 165, 3)] * 3)


def _with_opencv(image: Array) -> Any:
    return cv2.Laplacian(image, cv2.CV_32F, ksize=WINDOW)


def _dense(axes: int) -> Any:
    """Return the sum of the separable terms as one kernel, for one channel."""
    terms: list[Any] = [
        math.prod(np.ix_(*[binomial(WINDOW, 2 * (axis == along)) for axis in range(axes)]))
        for along in range(axes)
    ]
    return np.sum(terms, axis=0)


@cache
def _kernel(axes: int, device: Any) -> Any:
    return torch.tensor(_dense(axes)[None, None], dtype=torch.float32, device=device)


def _mirrored(planes: Any) -> Any:
    margins = [WINDOW // 2] * (2 * (planes.ndim - 2))
    return torch.nn.functional.pad(planes, margins, mode="reflect").float()


def _with_conv2d(batches: list[Any]) -> Any:
    planes = _mirrored(batches[0].permute(0, 3, 1, 2))
    kernel = _kernel(2, planes.device).expand(3, -1, -1, -1)
    return torch.nn.functional.conv2d(planes, kernel, groups=3).permute(0, 2, 3, 1).contiguous()


def _with_conv3d(batches: list[Any]) -> list[Any]:
    kernel = _kernel(3, batches[0].device)
    return [
        torch.nn.functional.conv3d(
            _mirrored(batch), kernel.expand(batch.shape[1], -1, -1, -1, -1), groups=batch.shape[1]
        )
        for batch in batches
    ]


def _for_compiling(batch: Any) -> Any:
    """Filter by summing shifted images, which fuses into one pass, unlike a convolution."""
    padded = _mirrored(batch.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    height, width = batch.shape[1:3]
    shifted = [weight * padded[:, y : y + height, x : x + width] for y, x, weight in _WEIGHTS]
    return sum(shifted[1:], shifted[0]).contiguous()


def _dali_graph(images: Any) -> Any:
    return dali.fn.laplacian(images, window_size=WINDOW, dtype=dali.types.FLOAT)


_WEIGHTS = [(y, x, float(weight)) for (y, x), weight in np.ndenumerate(_dense(2)) if weight]
_FULL_HD = one_size(1080, 1920, gpu_batch=16)
_VOLUMES_ON_HOST, _VOLUMES_ON_CUDA = libraries.dali_peers(_dali_graph, "CDHW")
WORKLOADS = (
    Workload(
        name="W4",
        pipeline=Pipeline(Laplacian(WINDOW, dtype="float32", like="opencv")),
        format="rgb",
        rows=(_FULL_HD, one_size(*UHD), as_batch(_FULL_HD, 4), *from_host(_FULL_HD)),
        exact=Peer("OpenCV Laplacian", _with_opencv, ("cv2",)),
        peers=(
            libraries.torch_peer("torch conv2d", _with_conv2d, ()),
            *libraries.dali_peers(_dali_graph),
            libraries.compiled_peer(_for_compiling),
        ),
    ),
    Workload(
        name="W4-volumes",
        pipeline=Pipeline(Laplacian(WINDOW, dtype="float32", like="dali")),
        format=None,
        axes="CDHW",
        rows=(
            replace(_VOLUMES, host_batch=8),
            replace(_LARGE_VOLUMES, gpu_batch=16, on_host=False),
        ),
        exact=_VOLUMES_ON_HOST,
        peers=(libraries.torch_peer("torch conv3d", _with_conv3d, (), ("cuda",)), _VOLUMES_ON_CUDA),
        needed_bytes=math.prod,
    ),
)

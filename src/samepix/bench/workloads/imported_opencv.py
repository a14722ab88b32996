"""Imported pipelines of the tools that work on BGR arrays with OpenCV.

PaddleX and ultralytics depend on whole frameworks, so they are replaced here by the
same OpenCV and NumPy calls in the same order.
"""

import importlib
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from samepix.bench.libraries import cv2
from samepix.bench.workload import Peer
from samepix.bench.workloads import letterbox
from samepix.bench.workloads.imported import imported_workload
from samepix.core.dtypes import Array
from samepix.importers import mmdeploy, paddleocr, ultralytics
from samepix.importers.common import IMAGENET
from samepix.importers.config import Config, Imported, Request
from samepix.pipeline import Pipeline

_FASTER_RCNN = (
    {"type": "Resize", "scale": (1333, 800), "keep_ratio": True},
    {"type": "Normalize", "mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)},
    {"type": "Pad", "size_divisor": 32},
)
_LONGER, _STRIDE = 960, 32
_TEXT_DETECTOR = {
    "Global": {"model_name": "PP-OCRv5_mobile_det"},
    "PreProcess": {
        "transform_ops": [
            {"DecodeImage": {"img_mode": "BGR"}},
            {"DetResizeForTest": {"resize_long": _LONGER}},
            {"NormalizeImage": {"mean": IMAGENET[0], "std": IMAGENET[1]}},
            {"ToCHWImage": None},
        ]
    },
}
_YOLO = {"task": "detect", "imgsz": letterbox.SIDE}


def _from_mmdeploy(like: str | None = None) -> Imported:
    task = {"module": "Transform", "transforms": [*_FASTER_RCNN, {"type": "DefaultFormatBundle"}]}
    return mmdeploy.translate(Config({"pipeline": {"tasks": [task]}}), Request(like))


def _for_installed_opencv(device: str) -> Any:
    """Return the pipeline for the installed OpenCV, which decides how mmcv's Normalize rounds."""
    return partial(Pipeline(*_from_mmdeploy(f"opencv-{cv2.__version__}").ops), device=device)


@cache
def _mmcv_steps() -> Any:
    return importlib.import_module("mmcv.transforms").Compose(list(_FASTER_RCNN))


def _with_mmcv(image: Array) -> Array:
    return np.ascontiguousarray(_mmcv_steps()({"img": image})["img"].transpose(2, 0, 1))


def _as_paddlex(image: Array) -> Array:
    ratio = min(_LONGER / max(image.shape[:2]), 1)
    height, width = (
        max(round(int(side * ratio) / _STRIDE) * _STRIDE, _STRIDE) for side in image.shape[:2]
    )
    small = image if (height, width) == image.shape[:2] else cv2.resize(image, (width, height))
    planes = [plane.astype(np.float32) for plane in cv2.split(small)]
    for plane, mean, std in zip(planes, *IMAGENET, strict=True):
        plane *= 1 / 255 / std
        plane += -mean / std
    return np.ascontiguousarray(cv2.merge(planes).transpose(2, 0, 1))


WORKLOADS = (
    replace(
        imported_workload(
            "mmdeploy", _from_mmdeploy(), Peer("mmcv", _with_mmcv, ("mmcv", "cv2")), format="bgr"
        ),
        host_call=_for_installed_opencv,
        needs=("cv2",),
    ),
    imported_workload(
        "paddleocr",
        paddleocr.translate(Config(_TEXT_DETECTOR), Request()),
        Peer("PaddleX's recipe in OpenCV, NumPy", _as_paddlex, ("cv2",)),
        format="bgr",
    ),
    imported_workload(
        "ultralytics",
        ultralytics.translate(Config(_YOLO), Request()),
        Peer("ultralytics' recipe in OpenCV, NumPy", letterbox.with_numpy, ("cv2",)),
        format="bgr",
    ),
)

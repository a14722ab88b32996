"""Imported pipelines on decoded images, each compared with the library that it came from.

PaddleX and ultralytics depend on whole frameworks, so they are replaced here by the same OpenCV
and NumPy calls in the same order.
"""

import importlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import PIL

from samepix.bench import libraries
from samepix.bench.libraries import cv2
from samepix.bench.workload import PHOTOS, Peer, Workload, one_size
from samepix.bench.workloads import letterbox
from samepix.core.dtypes import Array
from samepix.importers import load, mmdeploy, open_clip, paddleocr, timm, transformers, ultralytics
from samepix.importers.common import IMAGENET
from samepix.importers.config import Config, Imported, Request
from samepix.importers.presets import preset
from samepix.pipeline import Pipeline

_ROWS = PHOTOS, one_size(1080, 1920)
_ON_PILLOW = Request(like=f"pillow-{PIL.__version__}")
_RESNET18 = {"input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 0.95}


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


def _workload(name: str, imported: Imported, format: str, exact: Peer, *peers: Peer) -> Workload:
    pipe = Pipeline(*imported.ops)
    return Workload(name, pipe, format, _ROWS, exact, peers, needed_bytes=None, time_share=0.5)


def _on_first_use(module: str, build: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return the transform that ``build`` makes, importing the module only at the first call."""
    built = cache(lambda: build(importlib.import_module(module)))
    return lambda image: built()(image)


def _processor(name: str, kind: str, backend: str = "", **settings: Any) -> Workload:
    """Return a processor's workload. ``backend`` is empty for torchvision, or ``Pil``."""
    kind = f"{kind}ImageProcessor"
    tensors = "np" if backend else "pt"

    def build(module: Any) -> Callable[[Any], Any]:
        processor = getattr(module, kind + backend)(**settings)
        return lambda image: processor(image, return_tensors=tensors)["pixel_values"][0]

    config = Config({"image_processor_type": kind, **settings})
    run, needs = _on_first_use("transformers", build), ("transformers", "torch", "torchvision")
    return _workload(
        name,
        transformers.translate(config, _ON_PILLOW if backend else Request()),
        "rgb",
        Peer("transformers", run, needs, libraries.pillow_image),
        Peer("transformers, from an array", run, needs),
    )


def _transform(module: str, imported: Imported, build: Callable[[Any], Any]) -> Workload:
    peer = Peer(module, _on_first_use(module, build), (module, "torch"), libraries.pillow_image)
    return _workload(module, imported, "rgb", peer)


def _compose(torchvision: Any) -> Any:
    steps = torchvision.transforms
    resize = steps.Resize(256, steps.InterpolationMode.BICUBIC)
    return steps.Compose(
        [resize, steps.CenterCrop(224), steps.ToTensor(), steps.Normalize(*IMAGENET)]
    )


def _from_compose(device: str) -> Callable[[Any], Any]:
    return partial(load(_compose(importlib.import_module("torchvision"))), device=device)


def _from_mmdeploy(like: str | None = None) -> Imported:
    task = {"module": "Transform", "transforms": [*_FASTER_RCNN, {"type": "DefaultFormatBundle"}]}
    return mmdeploy.translate(Config({"pipeline": {"tasks": [task]}}), Request(like))


def _for_installed_opencv(device: str) -> Any:
    """Return the pipeline for the installed OpenCV, which decides how mmcv's Normalize rounds."""
    return partial(Pipeline(*_from_mmdeploy(f"opencv-{cv2.__version__}").ops), device=device)


def _mmcv(transforms: Any) -> Callable[[Array], Array]:
    steps = transforms.Compose(list(_FASTER_RCNN))
    return lambda image: np.ascontiguousarray(steps({"img": image})["img"].transpose(2, 0, 1))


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


_MMCV = Peer("mmcv", _on_first_use("mmcv.transforms", _mmcv), ("mmcv", "cv2"))

WORKLOADS = (
    _processor("hf-vit", "ViT"),
    _processor("hf-clip", "CLIP"),
    _processor("hf-clip-pillow", "CLIP", "Pil"),
    _processor("hf-convnext", "ConvNext", size=224),
    _processor("hf-detr", "Detr"),
    _processor("hf-sam", "Sam"),
    _processor("hf-segformer", "Segformer"),
    _processor("hf-dpt", "DPT", size=518, keep_aspect_ratio=True, ensure_multiple_of=14),
    _transform(
        "timm",
        timm.translate(Config({"pretrained_cfg": _RESNET18}), _ON_PILLOW),
        lambda module: module.data.create_transform(**_RESNET18),
    ),
    _transform(
        "open_clip",
        open_clip.translate(Config({"model_cfg": {"vision_cfg": {}}}), _ON_PILLOW),
        lambda module: module.image_transform(224, is_train=False),
    ),
    # The pipeline imported from the Compose is timed. The preset is for the reference device.
    replace(
        _transform("torchvision", Imported(preset("imagenet", _ON_PILLOW.like)), _compose),
        host_call=_from_compose,
        needs=("torchvision",),
    ),
    replace(
        _workload("mmdeploy", _from_mmdeploy(), "bgr", _MMCV),
        host_call=_for_installed_opencv,
        needs=("cv2",),
    ),
    _workload(
        "paddleocr",
        paddleocr.translate(Config(_TEXT_DETECTOR), Request()),
        "bgr",
        Peer("PaddleX's recipe in OpenCV, NumPy", _as_paddlex, ("cv2",)),
    ),
    _workload(
        "ultralytics",
        ultralytics.translate(Config(_YOLO), Request()),
        "bgr",
        Peer("ultralytics' recipe in OpenCV, NumPy", letterbox.with_numpy, ("cv2",)),
    ),
)

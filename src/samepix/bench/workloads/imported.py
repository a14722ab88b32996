"""Imported pipelines on decoded images, each compared with the library that it came from."""

import importlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import PIL

from samepix.bench import libraries
from samepix.bench.workload import PHOTOS, Peer, Workload, one_size
from samepix.importers import load, open_clip, timm, transformers
from samepix.importers.common import IMAGENET
from samepix.importers.config import Config, Imported, Request
from samepix.importers.presets import preset
from samepix.pipeline import Pipeline

_ROWS = PHOTOS, one_size(1080, 1920)
_ON_PILLOW = Request(like=f"pillow-{PIL.__version__}")
_RESNET18 = {"input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 0.95}


def imported_workload(
    name: str, imported: Imported, exact: Peer, *peers: Peer, format: str = "rgb"
) -> Workload:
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
    return imported_workload(
        name,
        transformers.translate(config, _ON_PILLOW if backend else Request()),
        Peer("transformers", run, needs, libraries.pillow_image),
        Peer("transformers, from an array", run, needs),
    )


def _transform(module: str, imported: Imported, build: Callable[[Any], Any]) -> Workload:
    peer = Peer(module, _on_first_use(module, build), (module, "torch"), libraries.pillow_image)
    return imported_workload(module, imported, peer)


def _compose(torchvision: Any) -> Any:
    steps = torchvision.transforms
    resize = steps.Resize(256, steps.InterpolationMode.BICUBIC)
    return steps.Compose(
        [resize, steps.CenterCrop(224), steps.ToTensor(), steps.Normalize(*IMAGENET)]
    )


def _from_compose(device: str) -> Callable[[Any], Any]:
    return partial(load(_compose(importlib.import_module("torchvision"))), device=device)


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
)

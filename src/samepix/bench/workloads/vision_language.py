"""W7: `accelerate` compared with the transformers processor that it replaces, on Pillow images."""

import importlib
from dataclasses import replace
from functools import cache, partial
from typing import Any

from samepix.bench.libraries import pillow
from samepix.bench.workload import LARGE_PHOTOS, PHOTOS, THUMBNAILS, Job, Peer, Workload
from samepix.dropin import accelerate
from samepix.pipeline import Pipeline

_NEEDS = ("transformers", "torch", "torchvision")
# Each processor's class, and the settings in which released models differ from its defaults.
_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "clip": ("CLIP", {}),
    "qwen2-vl": ("Qwen2VL", {}),
    "siglip2": ("Siglip2", {}),
    "gemma3": ("Gemma3", {"size": {"height": 896, "width": 896}}),
    "llava-next": ("LlavaNext", {"size": {"shortest_edge": 336}, "crop_size": 336}),
    "idefics3": ("Idefics3", {}),
}


@cache
def _original(model: str, backend: str = "") -> Any:
    """Return the transformers processor. ``backend`` is empty for torchvision, or ``Pil``."""
    prefix, settings = _MODELS[model]
    kind = getattr(importlib.import_module("transformers"), f"{prefix}ImageProcessor{backend}")
    return kind(**settings)


@cache
def _accelerated(model: str) -> Any:
    return accelerate(_original(model))


def _pillow_images(job: Job, device: str) -> tuple[list[Any], str]:
    return [pillow.fromarray(image) for image in job], device


def _peer(name: str, processor: Any, devices: tuple[str, ...] = ("cpu", "cuda")) -> Peer:
    def run(given: tuple[list[Any], str]) -> Any:
        images, device = given
        return processor()(images, return_tensors="pt", device=device)["pixel_values"]

    return Peer(name, run, _NEEDS, _pillow_images, devices, batches=True)


def _workload(model: str) -> Workload:
    large = replace(LARGE_PHOTOS, gpu_batch=8, memory="pageable", needs_cuda=True)
    return Workload(
        name="W7",
        pipeline=Pipeline(),
        format="rgb",
        rows=tuple(replace(row, name=f"{model}-{row.name}") for row in (THUMBNAILS, PHOTOS, large)),
        custom_call=_peer("samepix", partial(_accelerated, model)),
        exact=_peer("transformers on torchvision", partial(_original, model)),
        peers=(_peer("transformers on Pillow", partial(_original, model, "Pil"), ("cpu",)),),
        needs=_NEEDS,
        time_share=0.5,
    )


WORKLOADS = tuple(map(_workload, _MODELS))

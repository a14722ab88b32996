"""W7: `accelerate` compared with the transformers processor that it replaces, on new sizes."""

import importlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from samepix.bench.inputs import noise
from samepix.bench.libraries import pillow
from samepix.bench.measurements import Times
from samepix.bench.results import Result
from samepix.bench.runner import RowRunner
from samepix.bench.workload import (
    LARGE_PHOTOS,
    PHOTOS,
    THUMBNAILS,
    BenchCase,
    Job,
    Peer,
    Scenario,
    Workload,
    any_size,
)
from samepix.core.geometry import Size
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
_VIDEO_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "qwen3-vl": ("Qwen3VL", {"size": {"shortest_edge": 4096, "longest_edge": 25165824}}),
    "llava-onevision": ("LlavaOnevision", {}),
}
_FRAMES = 32
_AS_BYTES = {"do_rescale": False, "do_normalize": False}
_DOCUMENTS = any_size("documents", range(2100, 2341), range(1600, 1761))  # pages at 200 dpi
_CLIPS = any_size("clips", range(340, 381), range(600, 681))


@cache
def _original(model: str, backend: str = "") -> Any:
    """Return the transformers processor. ``backend`` is empty for torchvision, or ``Pil``."""
    is_video = model in _VIDEO_MODELS
    prefix, settings = (_VIDEO_MODELS if is_video else _MODELS)[model]
    name = f"{prefix}{'Video' if is_video else 'Image'}Processor{backend}"
    return getattr(importlib.import_module("transformers"), name)(**settings)


@cache
def _accelerated(model: str) -> Any:
    return accelerate(_original(model), strict=True)


def _pillow_images(job: Job, device: str) -> tuple[list[Any], str]:
    return [pillow.fromarray(image) for image in job], device


def _peer(
    name: str,
    processor: Any,
    devices: tuple[str, ...] = ("cpu", "cuda"),
    keywords: Mapping[str, Any] = {},
) -> Peer:
    def run(given: tuple[list[Any], str]) -> Any:
        images, device = given
        return processor()(images, return_tensors="pt", device=device, **keywords)["pixel_values"]

    return Peer(name, run, _NEEDS, _pillow_images, devices, batches=True)


def _workload(model: str, *rows: Scenario, **keywords: Any) -> Workload:
    peer = partial(_peer, keywords=keywords)
    return Workload(
        name="W7",
        pipeline=Pipeline(),
        format="rgb",
        rows=tuple(replace(row, name=f"{model}-{row.name}") for row in rows),
        custom_call=peer("samepix", partial(_accelerated, model)),
        exact=peer("transformers on torchvision", partial(_original, model)),
        peers=(peer("transformers on Pillow", partial(_original, model, "Pil"), ("cpu",)),),
        needs=_NEEDS,
        gives_tensors=True,
        time_share=0.3,
    )


def _clip(size: Size) -> Any:
    return np.resize(noise(), (_FRAMES, *size, 3))


def _video_workload(model: str) -> Workload:
    def peer(name: str, processor: Any) -> Peer:
        def run(clip: Any) -> Any:
            outputs = processor(model)(clip, do_sample_frames=False, return_tensors="pt")
            return outputs["pixel_values_videos"]

        return Peer(name, run, _NEEDS, batches=True)

    return Workload(
        name="W7",
        pipeline=Pipeline(),
        format="rgb",
        rows=(replace(_CLIPS, name=f"{model}-clips"),),
        custom_call=peer("samepix", _accelerated),
        exact=peer("transformers on torchvision", _original),
        needed_bytes=None,
        needs=_NEEDS,
        make=_clip,
        time_share=0.5,
    )


def _two_callers(case: BenchCase, seconds: float) -> Result:
    """Also measure the calls that two Python threads finish together, as a server's do."""
    runner, times = RowRunner(case), Times("")
    runner.time(seconds / 2)
    ours, pool = runner.ours.candidate, runner.pool
    jobs = [ours.feed(pool.job(pool.draw()), case.device) for _ in range(32)]
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(2) as two:
        for callers in [one, two] * 4:
            times.time(lambda x: list(x.map(lambda job: len(ours.run(job)), jobs)), callers)
    alone, together = np.reshape(times.seconds, (-1, 2))[1:].T  # the first pair warms them up
    return runner.result({"two callers' speed over one's": float(np.median(alone / together))}, [])


_SCREENSHOTS = replace(LARGE_PHOTOS, gpu_batch=8, memory="pageable", needs_cuda=True)
_UINT8 = [replace(row, name=f"uint8-{row.name}") for row in (PHOTOS, LARGE_PHOTOS)]
_CALLERS = replace(LARGE_PHOTOS, name="two-callers")
WORKLOADS = (
    *(_workload(model, THUMBNAILS, PHOTOS, _SCREENSHOTS, _DOCUMENTS) for model in _MODELS),
    _workload("qwen2-vl", *_UINT8, **_AS_BYTES),
    *map(_video_workload, _VIDEO_MODELS),
    replace(_workload("qwen2-vl", _CALLERS).without_peers(), study=_two_callers),
)

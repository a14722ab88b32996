"""Everyday calls as a table, on every type, and random ones. Their peers follow from their ops."""

import random
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from samepix import ops
from samepix.bench import equivalents
from samepix.bench.libraries import torch_peer, whole_job
from samepix.bench.workload import (
    LARGE_PHOTOS,
    PHOTOS,
    Peer,
    Scenario,
    Workload,
    any_size,
    repeating,
)
from samepix.bench.workloads import imagenet, letterbox, model
from samepix.core.dtypes import ITEMSIZE
from samepix.core.spec import RGB_FORMATS
from samepix.errors import InputError, PipelineError
from samepix.export import export_onnx
from samepix.importers.common import IMAGENET
from samepix.pipeline import Pipeline

_resize = partial(ops.Resize, like="opencv")
_blur = partial(ops.GaussianBlur, like="opencv")
_warp = partial(ops.Warp, [[0.9, -0.2, 20], [0.2, 0.9, -30]], border="constant", like="opencv")
_FLIP, _TO_TENSOR = ops.Flip("horizontal"), (ops.Normalize(*IMAGENET), ops.Layout("CHW"))
_TO_224 = _resize((224, 224), filter="bilinear")
# Each call's usual inputs, which are uint8 unless they name a type, and then its ops.
_CALLS: dict[str, tuple[Any, ...]] = {
    "flip": ("rgb gray rgb-float32", _FLIP),
    "rotate": ("rgb gray", ops.Rotate90()),
    "pad": ("rgb", ops.Pad(edges=16)),
    "crop": ("rgb", ops.Crop(top=8, left=24, height=256, width=256), *_TO_TENSOR),
    "center-crop": ("", ops.CenterCrop(288)),
    "letterbox": ("", ops.Letterbox(416)),
    "to-gray": ("rgb", ops.Convert("gray", source="rgb")),
    "to-rgb": ("bgra", ops.Convert("rgb", source="bgra")),
    "to-float": ("rgb gray-uint16", ops.Cast("float32")),
    "to-half": ("", ops.Cast("float16")),
    "to-bytes": ("", ops.Cast("uint8")),
    "scale": ("", ops.Normalize(0.5, 0.5, divisor=255)),
    "to-planes": ("rgb", ops.Layout("CHW")),
    "normalize": ("rgb", *_TO_TENSOR),
    "nearest": ("gray rgb-float32", _resize((256, 256), filter="nearest")),
    "bilinear": ("rgb gray rgb-float32 gray-uint16", _TO_224),
    "bicubic": ("rgba gray-float32", _resize((640, 640), filter="bicubic")),
    "area": ("rgb rgb-uint16", _resize((160, 160), filter="area")),
    "antialiased": (
        "rgb rgb-float32",
        ops.Resize((224, 224), filter="bilinear", like="torchvision"),
    ),
    "pillow": ("", ops.Resize((224, 224), filter="bicubic", like="pillow")),
    "resize-flip": ("rgb", _TO_224, _FLIP, *_TO_TENSOR),
    "rotate-resize": ("rgb", ops.Rotate90(), _TO_224, *_TO_TENSOR),
    "warp": ("rgb gray-float32", _warp((384, 384), filter="bilinear")),
    "gaussian-5": ("rgb gray-float32", _blur(window=5)),
    "gaussian-21": ("gray", _blur(window=21)),
    "sobel": ("gray", ops.Sobel((0, 1), dtype="int16")),
    "laplacian": ("gray", ops.Laplacian(3, dtype="float32", like="opencv")),
    "separable": ("gray-float32", ops.SeparableFilter([[0.25, 0.5, 0.25], [1, 2, 0, -2, -1]])),
}
_KINDS = [x + y for y in ("", "-uint16", "-float32") for x in ("gray", "rgb", "rgba")]
_TINY = repeating("256-tiny", (32, 32), host_batch=256)
_SKIPPING = ops.Resize, ops.Letterbox, ops.Crop, ops.CenterCrop, ops.Warp
_DRAWN = 40  # the rows of one seed
_AS_ROW: dict[str, Any] = {"name": "everyday", "time_share": 0.12}


def _row(name: str, kind: str, steps: Sequence[ops.Op], sizes: Scenario) -> Workload:
    format, dtype = (*kind.split("-"), "uint8")[:2]
    pixel_bytes = len(RGB_FORMATS[format]) * ITEMSIZE[dtype]
    may_skip_pixels = any(isinstance(op, _SKIPPING) for op in steps)
    return Workload(
        pipeline=Pipeline(*steps),
        format=format,
        dtype=dtype,
        rows=(replace(sizes, name=f"{name}-{kind}-{sizes.name}", checked_calls=1),),
        peers=equivalents.peers(steps),
        needed_bytes=None if may_skip_pixels else lambda size: size[0] * size[1] * pixel_bytes,
        **_AS_ROW,
    )


def _through(interface: str, workload: Workload, row: str, **changes: Any) -> Workload:
    """Return a row of another workload, through another interface than the pipeline's call."""
    sizes = replace(workload.row(row), name=f"{interface}-{row}", gpu_batch=0, checked_calls=1)
    return replace(workload, rows=(sizes,), **_AS_ROW, **changes)


def _exported(workload: Workload, device: str) -> Callable[[Any], Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pipeline.onnx")
        export_onnx(workload.pipeline, path, source=workload.format or "rgb")
        session = model.session(path.read_bytes())
    name = session.get_inputs()[0].name
    return lambda image: session.run(None, {name: image[None]})[0]


def _in_batches(images: Sequence[Any]) -> list[Any]:
    return list(imagenet.WORKLOAD.pipeline.batches(images, 8))


def _stacked(job: Sequence[Any], device: str) -> Any:
    return np.stack(job)


def _normalized_batch(batches: list[Any]) -> Any:
    return imagenet.normalized_tensor(batches[0].permute(0, 3, 1, 2))


_TINY_IMAGES = _row("normalize", "rgb", _TO_TENSOR, _TINY)
WORKLOADS = (
    *(
        _row(name, kind, steps, sizes)
        for name, (kinds, *steps) in _CALLS.items()
        for kind in kinds.split()
        for sizes in (PHOTOS, LARGE_PHOTOS)
    ),
    replace(
        _TINY_IMAGES,
        custom_call=Peer("samepix", _TINY_IMAGES.pipeline, (), _stacked, batches=True),
        peers=(torch_peer("torchvision v2", _normalized_batch, devices=("cpu",)),),
    ),
    _through(
        "batches",
        imagenet.WORKLOAD,
        "batch",
        custom_call=Peer("samepix", _in_batches, (), whole_job, batches=True),
    ),
    *(
        _through(
            f"onnx-{name}",
            workload,
            row,
            peers=(),
            host_call=partial(_exported, workload),
            needs=("onnx",),
            why_unavailable=model.WORKLOAD.why_unavailable,
        )
        for name, workload in (("yolo", letterbox.WORKLOAD), ("imagenet", imagenet.WORKLOAD))
        for row in ("photos", "1080x1920")
    ),
)


def grid() -> list[Workload]:
    """Return every call of the table on every kind of input that it takes and changes."""
    found = []
    for (name, (_, *steps)), kind, sizes in product(_CALLS.items(), _KINDS, (PHOTOS, LARGE_PHOTOS)):
        row = replace(_row(name, kind, steps, sizes), name="grid")
        channels, first = len(RGB_FORMATS[row.format or ""]), steps[0]
        is_mislabelled = isinstance(first, ops.Convert) and len(first.source or "") != channels
        is_idle = first == ops.Cast(row.dtype) or (isinstance(first, ops.Layout) and channels == 1)
        if not (is_mislabelled or is_idle):
            with suppress(InputError, PipelineError):
                row.pipeline.shapes(np.empty((300, 300, channels), row.dtype))
                found.append(row)
    return found


def drawn(seed: int) -> list[Workload]:
    """Return random pipelines of one to three steps, each on its own kind and sizes of input."""
    rng = random.Random(seed)

    def size(high: int) -> tuple[int, int]:
        return rng.randint(32, high), rng.randint(32, high)

    def workload(index: int) -> Workload:
        kind = rng.choice(
            ["rgb"] * 4 + ["gray", "rgba", "rgb-float32", "gray-float32", "gray-uint16"]
        )
        filter, window = rng.choice(["nearest", "bilinear", "bicubic"]), rng.choice([3, 5, 7, 11])
        choices = {
            "flip": ops.Flip(rng.choice(["horizontal", "vertical"])),
            "rotate": ops.Rotate90(rng.randint(1, 3)),
            "pad": ops.Pad(edges=rng.randint(1, 40)),
            f"gaussian{window}": _blur(rng.uniform(0.5, 3), window=window),
            filter: _resize(size(800), filter=filter),
            "area": _resize(size(300), filter="area"),
            f"warp-{filter}": _warp(size(600), filter=filter),
        }
        names = rng.sample([*choices], rng.randint(1, 2))
        to_tensor = _TO_TENSOR if kind == "rgb" and rng.random() < 0.6 else ()
        height, width = size(int(np.exp(rng.uniform(5, 7.6))))
        sizes = any_size(f"{height}x{width}", range(height, height + 32), range(width, width + 32))
        title = "-".join([str(index), *names, *["tensor"][: len(to_tensor)]])
        return replace(
            _row(title, kind, [*(choices[name] for name in names), *to_tensor], sizes),
            name="random",
        )

    return [workload(index) for index in range(_DRAWN)]

"""The preprocessing of well-known models, by name."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from samepix.importers.common import CLIP, IMAGENET
from samepix.ops import CenterCrop, Convert, Layout, Letterbox, Normalize, Op, Resize


def _classifier(shorter: int, normalize: Normalize) -> list[Op]:
    resize = Resize(shorter=shorter, filter="bicubic", like="pillow")
    return [Convert("rgb", source="rgb"), resize, CenterCrop(224), normalize]


_to_strides = partial(Resize, multiple_of=32, filter="bilinear")


def _ppocr_detector() -> list[Op]:
    resize = _to_strides(longer=960, only="shrink", rounding="paddlex", like="opencv")
    return [Convert("bgr", source="bgr"), resize, Normalize(*IMAGENET, like="torchvision")]


def _ppocr_lite_detector() -> list[Op]:
    resize = _to_strides(rounding="rapidocr-lite", like="rapidocr-lite")
    return [Convert("bgr", source="rgb"), resize, Normalize(*IMAGENET, like="rapidocr-lite")]


PRESETS: dict[str, Callable[[], list[Op]]] = {
    "imagenet": lambda: _classifier(256, Normalize(*IMAGENET)),
    "clip": lambda: _classifier(224, Normalize(*CLIP)),
    "yolo": lambda: [Convert("rgb", source="bgr"), Letterbox(640), Normalize()],
    "ppocr-det": _ppocr_detector,
    "ppocr-det-lite": _ppocr_lite_detector,
}


def preset(name: str, like: str | None) -> list[Op]:
    """Return a preset's ops, with the resize of ``like`` if that is given."""
    ops = [*PRESETS[name](), Layout("CHW")]
    return ops if like is None else [_resizing_like(op, like) for op in ops]


def _resizing_like(op: Op, like: str) -> Op:
    if isinstance(op, Resize):
        return replace(op, like=like, antialias=None)
    return replace(op, like=like) if isinstance(op, Letterbox) else op

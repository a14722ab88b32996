"""The families that filter floats. Without antialiasing, a bilinear filter is within a bound."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from samepix.errors import PipelineError
from samepix.importers.transformers import families
from samepix.importers.transformers.builder import CAPPED, EXACT, PART, WITHIN, OpBuilder
from samepix.importers.transformers.families import convert, crop, normalize, pad, sequence
from samepix.ops import (
    Cast,
    Convert,
    Normalize,
    Op,
    Pad,
    Resize,
    SeparableFilter,
    WithSizeRule,
    checks,
)

FLOAT_BOUND = 1e-5
_PADDLE_STEP, _PADDLE_MAX_WIDTH = 32, 3200
_OWL_SIGMAS = 3  # how far its blur reaches


def _without_antialias(build: OpBuilder, ops: Sequence[Op], like: str = "torchvision") -> list[Op]:
    """Return these resizes as torchvision runs them without antialiasing, on any backend."""
    resizes = [replace(op, antialias=False, like=like) for op in ops if isinstance(op, Resize)]
    if any(op.filter == "bilinear" for op in resizes):
        build.bound = FLOAT_BOUND if like == "torchvision" else build.ONE_LEVEL
    return [*resizes]


def _depth_pro_resize(build: OpBuilder) -> list[Op]:
    return _without_antialias(build, build.resize())


def _rf_detr_resize(build: OpBuilder) -> list[Op]:
    if not build.is_on("do_resize"):
        return []
    return _without_antialias(build, [build.resized_to(families.detr_sides(build))])


def _doclayout_resize(build: OpBuilder) -> list[Op]:
    return _without_antialias(build, build.resize(EXACT, CAPPED, WITHIN), "torchvision-v1")


def owlv2(build: OpBuilder) -> list[Op]:
    """Return OWLv2's ops. Its blur depends on the image's size, which a call gives as its part."""
    build.needs_accelerate("its blur depends on the size of each image")
    if build.on_pillow:
        raise PipelineError("the Pillow backend resizes with SciPy", hint="use torchvision's")
    ops = [*build.convert(), *build.rescale()]
    if not (build.is_on("do_pad") and build.is_on("do_resize") and build.is_on("do_rescale")):
        raise PipelineError("do_rescale, do_pad and do_resize must be on for this class")
    side = build.side("size")
    ops += [WithSizeRule(Pad(1), "square")]
    if (sigma := (build.config.values.get(PART, 0) / side - 1) / 2) > 0:
        radius = math.ceil(_OWL_SIGMAS * sigma)
        weights = [math.exp(-0.5 * (x / sigma) ** 2) for x in range(-radius, radius + 1)]
        ops += [SeparableFilter([[weight / sum(weights) for weight in weights]] * 2)]
    resize = Resize(side, filter="bilinear", like="torchvision")
    return [*ops, *_without_antialias(build, [resize]), *build.standardize()]


def pp_ocr_detection(build: OpBuilder) -> list[Op]:
    ops = build.convert("bgr")
    if build.is_on("do_resize"):
        kind = checks.choice("limit_type", build.value("limit_type"), ("max", "resize_long"))
        longer = build.count("limit_side_len")
        if longer > (build.value("max_side_limit", int, None) or longer):
            raise PipelineError("limit_side_len must be at most max_side_limit")
        sizing: dict[str, Any] = {
            "multiple_of": _PADDLE_STEP,
            "only": "shrink" if kind == "max" else None,
        }
        ops += [Cast("float32"), build.resampled(longer=longer, rounding="paddleocr", **sizing)]
    return [*ops, *build.normalize(bgr=True)]


def _text_line(build: OpBuilder, **method: bool) -> list[Op]:
    """Resize as for the widest line of the call, whose size is its part if there are several."""
    build.needs_accelerate("the widest image of a batch decides the size of all")
    if not build.is_on("do_resize") or build.count("max_image_width") != _PADDLE_MAX_WIDTH:
        raise PipelineError(f"do_resize must be on, and max_image_width {_PADDLE_MAX_WIDTH}")
    if size := build.config.values.get(PART):
        return [build.resampled(size, **method)]
    return [build.resampled(build.box("size"), rounding="paddlex-line", **method)]


def _bgr_line(build: OpBuilder) -> list[Op]:
    return [*build.convert("bgr"), *_text_line(build, antialias=False)]


def _gray(build: OpBuilder) -> list[Op]:
    """Return ``do_grayscale``, in the part of a call whose images are not gray already."""
    if not build.is_on("do_grayscale"):
        return []
    build.needs_accelerate("do_grayscale skips the images whose channels are equal")
    if not build.config.values.get(PART):
        return []
    return [
        Convert("gray", like="torchvision-v1" if build.on_pillow else "torchvision"),
        Convert("rgb"),
    ]


def superpoint(build: OpBuilder) -> list[Op]:
    """Return SuperPoint's ops. Its backends convert to gray at opposite ends."""
    ops = [*build.resize(), *build.rescale()]
    return [
        *build.convert(),
        *([*ops, *_gray(build)] if build.on_pillow else [*_gray(build), *ops]),
    ]


def _offset(build: OpBuilder) -> list[Op]:
    return [Normalize(1, divisor=1)] if build.is_on("offset") else []


_rescale, _standardize, _resize = OpBuilder.rescale, OpBuilder.standardize, OpBuilder.resize
depth_pro = sequence(convert, normalize, _depth_pro_resize)
dinov3 = sequence(convert, _rescale, _resize, crop, _standardize)
matcher = sequence(convert, _resize, _rescale, _gray)
pp_doclayout_v4 = sequence(convert, _doclayout_resize, crop, _rescale, _standardize, pad)
pp_ocr_v5_line = sequence(convert, lambda _: [Cast("float32")], _text_line, normalize, pad)
pp_ocr_v6_line = sequence(_bgr_line, normalize, pad)
rf_detr = sequence(convert, _rescale, _rf_detr_resize, _standardize, families.detr_pad)
vivit = sequence(convert, _resize, crop, _rescale, _offset, _standardize)

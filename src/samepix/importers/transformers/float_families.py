"""The families that filter floats. Without antialiasing, a bilinear filter is within a bound."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from samepix.core.geometry import Size
from samepix.errors import PipelineError
from samepix.importers.transformers import families
from samepix.importers.transformers.builder import CAPPED, EXACT, PART, WITHIN, OpBuilder
from samepix.importers.transformers.families import convert, crop, normalize, pad, sequence
from samepix.importers.transformers.quirks import Quirk
from samepix.ops import (
    Cast,
    Convert,
    Normalize,
    Op,
    Pad,
    Resize,
    SeparableFilter,
    Warp,
    WithSizeRule,
    checks,
)

FLOAT_BOUND = 1e-5
_PADDLE_STEP, _PADDLE_MAX_WIDTH = 32, 3200
_TORCH_SIGMAS, _SCIPY_SIGMAS = 3, 4  # how far OWLv2's blur reaches
# The part of an OWLv2 call that only converts the images.
CONVERTED = "converted"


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
    resize = build.resized_to(families.detr_sides(build))
    return [resize] if Quirk.ANTIALIASES in build.quirks else _without_antialias(build, [resize])


def _doclayout_resize(build: OpBuilder) -> list[Op]:
    return _without_antialias(build, build.resize(EXACT, CAPPED, WITHIN), "torchvision-v1")


def _bilinear_warp(matrix: Any, size: int | Size) -> Op:
    return Warp(matrix, size, filter="bilinear", border="replicate", like="opencv")


def _owl_blur(build: OpBuilder, reduction: float) -> list[Op]:
    if (sigma := (reduction - 1) / 2) <= 0:
        return []
    radius = math.ceil(_TORCH_SIGMAS * sigma)
    if build.on_pillow:
        radius = int(_SCIPY_SIGMAS * sigma + 0.5)
    weights = [math.exp(-0.5 * (x / sigma) ** 2) for x in range(-radius, radius + 1)]
    total = sum(weights)
    return [SeparableFilter([[weight / total for weight in weights]] * 2)]


def owlv2(build: OpBuilder) -> list[Op]:
    """Return OWLv2's ops, for images whose longer side the call gives as its part.

    The Pillow backend enlarges with SciPy, which reads past the edge into the mirror image. So
    there an image that is smaller than the result must come with one mirrored pixel around it.
    """
    build.needs_accelerate("its blur depends on the size of each image")
    if not (build.is_on("do_pad") and build.is_on("do_resize") and build.is_on("do_rescale")):
        raise PipelineError("do_rescale, do_pad and do_resize must be on for this class")
    side = build.side("size")
    if (longer := build.config.values.get(PART, side)) == CONVERTED:
        return build.convert()
    fill = 0.5 if Quirk.GRAY_BACKGROUND in build.quirks else 0
    ops = [*build.convert(), *build.rescale()]
    if build.on_pillow:
        build.bound, scale, margin = FLOAT_BOUND, side / longer, int(longer < side)
        shift = (0.5 - margin) * scale - 0.5
        ops += [Pad(longer + 2 * margin, fill=fill), *_owl_blur(build, longer / side)]
        ops += [_bilinear_warp([[scale, 0, shift], [0, scale, shift]], side)]
    else:
        ops += [WithSizeRule(Pad(1, fill=fill), "square"), *_owl_blur(build, longer / side)]
        ops += _without_antialias(build, [Resize(side, filter="bilinear", like="torchvision")])
    return [*ops, *build.standardize()]


def vitpose(build: OpBuilder) -> list[Op]:
    """Return VitPose's ops, which take a matrix for each box. The original blends in float64."""
    build.needs_accelerate("it fills the part of a box that is outside the image without blending")
    if not build.is_on("do_affine_transform"):
        raise PipelineError("do_affine_transform must be on for this class")
    build.bound = build.ONE_LEVEL
    return [*build.convert(), _bilinear_warp(None, build.box("size")), *build.normalize()]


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

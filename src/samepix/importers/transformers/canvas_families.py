"""The families that place an image on a canvas, or give several views of it.

A class with several views reads the setting `PART`, which names the view to build.
"""

from typing import Any

import numpy as np

from samepix.arithmetic.normalization import cast
from samepix.errors import PipelineError
from samepix.importers.transformers import vlm_families
from samepix.importers.transformers.builder import LONGER, PART, OpBuilder
from samepix.importers.transformers.quirks import Quirk
from samepix.ops import (
    Cast,
    Normalize,
    Op,
    Pad,
    Patchify,
    Rotate90,
    Tile,
    WithSizeRule,
    checks,
)

_SEVERAL_VIEWS = "it returns several views of each image"
_INKLING_FILL = -1
_NEMOTRON_SPARE_TOKENS = 4


def _part(build: OpBuilder) -> Any:
    return build.config.values.get(PART)


def _tiles(build: OpBuilder, size: Any, rule: str, **settings: Any) -> Op:
    return Tile(size, rule=rule, **build.method() | settings)


def _page(build: OpBuilder, is_bicubic: bool) -> list[Op]:
    """Fit a page into the box. The pages that must first be rotated are a call's part."""
    for key in ("do_align_long_axis", "do_crop_margin"):
        if build.is_on(key):
            build.needs_accelerate(f"{key} treats each image differently")
    ops, box = [*build.convert(), *([Rotate90(3)] if _part(build) else [])], build.box("size")
    if build.is_on("do_resize"):
        ops += [build.resampled(shorter=min(box))]
    if build.is_on("do_thumbnail"):
        method = {"filter": "bicubic"} if is_bicubic else {}
        ops += [build.resampled_by("donut", method, size=box, reduces=build.on_pillow)]
    if build.is_on("do_pad"):
        ops += [Pad(box, align="center")]
    return ops


def donut(build: OpBuilder) -> list[Op]:
    page = _page(build, is_bicubic=Quirk.THUMBNAIL_IS_BICUBIC in build.quirks)
    return [*page, *build.crop(), *build.normalize()]


def nougat(build: OpBuilder) -> list[Op]:
    return [*_page(build, is_bicubic=True), *build.normalize()]


def aria(build: OpBuilder) -> list[Op]:
    build.refuse("split_image")
    side = build.count("max_image_size")
    resize = build.resampled_by("aria", shorter=build.count("min_image_size"), longer=side)
    return [*build.convert(), resize, Pad(side), *build.normalize()]


def tvp(build: OpBuilder) -> list[Op]:
    flips = build.is_on("do_flip_channel_order")
    ops = build.convert("bgr" if flips else "rgb")
    if build.is_on("do_resize") and (build.value("size") or {}).get("longest_edge"):
        ops += [build.resampled_by("tvp", longer=build.sides("size", LONGER)["longest_edge"])]
    else:
        ops += build.resize()
    ops += [*build.crop(), *build.normalize(bgr=flips)]
    if build.is_on("do_pad"):
        checks.choice("pad_mode", build.value("pad_mode"), ("constant",))
        ops += [Pad(build.box("pad_size"), fill=build.value("constant_values", float))]
    return ops


def swin2sr(build: OpBuilder) -> list[Op]:
    """Return Swin2SR's ops, which leave zeros where it mirrors the image."""
    ops = [*build.convert(), *build.rescale()]
    if build.is_on("do_pad"):
        build.needs_accelerate("it pads by mirroring")
        ops += [Pad(edges=(0, 1, 0, 1)), Pad(multiple_of=build.count("size_divisor"))]
    return ops


def emu3(build: OpBuilder) -> list[Op]:
    ops = build.convert()
    if build.is_on("do_resize"):
        areas = build.count("min_pixels"), build.count("max_pixels")
        ops += [
            build.resampled_by("qwen2-vl", pixels=areas, multiple_of=build.count("spatial_factor"))
        ]
    return [*ops, *build.normalize(), *build.pad_to_largest()]


def granite_docling(build: OpBuilder) -> list[Op]:
    build.refuse("dense_max_patches")
    high = build.count("max_patches") if build.is_on("crop_to_patches") else 1
    bounds = {"min_patches": min(build.count("min_patches"), high), "max_patches": high}
    return [
        *build.convert(),
        _tiles(build, build.box("size"), "granite", **bounds),
        *build.normalize(),
    ]


def ovis2(build: OpBuilder) -> list[Op]:
    views = build.resize()
    if build.is_on("crop_to_patches") and build.count("max_patches") > 1:
        if not build.is_on("use_covering_area_grid"):
            raise PipelineError("use_covering_area_grid must be on")
        views = [_tiles(build, build.side("size"), "ovis2", max_patches=build.count("max_patches"))]
    return [*build.convert(), *views, *build.crop(), *build.normalize()]


def perception_lm(build: OpBuilder) -> list[Op]:
    ops, side = build.convert(), build.count("tile_size")
    if build.is_on("do_resize") and build.value("vision_input_type") == "thumb+tile":
        # Its search ignores a call's limit, other than 1.
        limit = build.count("max_num_tiles")
        limit = limit if limit == 1 else (build.built or {}).get("max_num_tiles") or limit
        ops += [_tiles(build, side, "perception-lm", max_num_tiles=limit)]
    elif build.is_on("do_resize"):
        ops += [build.resampled(side)]
    return [*ops, *build.normalize()]


def _bfloat16(build: OpBuilder, key: str) -> list[float]:
    values = np.array(build.value(key, float, list), np.float32, ndmin=1)
    return [float(value) for value in cast(values, "bfloat16")]


def llama4(build: OpBuilder) -> list[Op]:
    """Return Llama 4's ops. It normalizes in bfloat16, and so rounds after each operation."""
    build.refuse("resize_to_max_canvas")
    tiles = _tiles(build, build.side("size"), "llama4", max_patches=build.count("max_patches"))
    ops = [*build.convert(), tiles, *build.rescale()]
    if not build.is_on("do_normalize"):
        return ops
    rounding = [Cast("bfloat16"), Cast("float32")]
    centring = Normalize(_bfloat16(build, "image_mean"), divisor=1)
    scaling = Normalize(0, _bfloat16(build, "image_std"), divisor=1)
    return [*ops, *rounding, centring, *rounding, scaling, Cast("bfloat16")]


def phi4(build: OpBuilder) -> list[Op]:
    build.needs_accelerate(_SEVERAL_VIEWS)
    side, is_thumbnail = build.side("size"), bool(_part(build))
    settings = {"dynamic_hd": build.count("dynamic_hd"), "whole": is_thumbnail}
    ops = [*build.convert(), _tiles(build, side, "phi4", filter="bilinear", **settings)]
    thumbnail = build.resampled(side, antialias=False)
    if thumbnail.filter != "bicubic":
        raise PipelineError("resample must be bicubic for this class")
    return [*ops, *build.normalize(), *([thumbnail] if is_thumbnail else [])]


def molmo2(build: OpBuilder) -> list[Op]:
    patch, method = build.count("patch_size"), {"like": "torchvision-v1", "antialias": False}
    if build.method()["filter"] == "bilinear":
        build.bound = build.ONE_LEVEL
    overlap = sum(build.value("overlap_margins", list)) * patch
    settings = {"overlap": overlap, "max_crops": build.count("max_crops")}
    tiles = _tiles(build, build.side("size"), "molmo2", **method, **settings)
    return [*build.convert(), tiles, *build.normalize(), Patchify(patch, order="HWC")]


def deepseek_ocr(build: OpBuilder) -> list[Op]:
    build.needs_accelerate(_SEVERAL_VIEWS)
    tile, has_tiles = build.count("tile_size"), build.is_on("crop_to_patches")
    if _part(build):
        bounds = {key: build.count(key) for key in ("min_patches", "max_patches")}
        views = [_tiles(build, tile, "internvl", use_thumbnail=False, **bounds)]
        return [*build.convert(), *views, *build.normalize()]
    stretches_up_to = build.count("maximum_pad_value") if build.has("maximum_pad_value") else 0
    side = build.side("size") if has_tiles or stretches_up_to else tile
    views = [build.resampled(side)]
    if has_tiles or side > stretches_up_to:
        fill = (build.built or {})["background_color"]
        views = [
            build.resampled(longer=side, rounding="ultralytics"),
            Pad(side, align="center", fill=fill),
        ]
    return [*build.convert(), *views, *build.normalize()]


def deepseek_hybrid(build: OpBuilder) -> list[Op]:
    """Return the small view, which is resized from the large one, or as a part the large one."""
    build.needs_accelerate(_SEVERAL_VIEWS)
    if not (build.is_on("do_resize") and build.is_on("do_pad")):
        raise PipelineError("do_resize and do_pad must be on for this class")
    side, shorter = build.side("high_res_size"), build.count("min_size")
    rule = "janus-truncated" if Quirk.TRUNCATES_SIDES in build.quirks else "janus"
    large = build.resampled_by(
        rule, build.method("high_res_resample"), shorter=shorter, longer=side
    )
    square = build.pad_to_square(fill=(build.built or {})["high_res_background_color"])
    small = build.resampled_by(rule, shorter=shorter, longer=build.side("size"))
    return [*build.convert(), large, square, *([] if _part(build) else [small]), *build.normalize()]


def step3(build: OpBuilder) -> list[Op]:
    """Return the thumbnail or the tiles. A part also says whether to pad a thin image first."""
    build.needs_accelerate(_SEVERAL_VIEWS)
    part, longer = _part(build) or {}, (build.built or {})["max_image_size"]
    side, tile = build.side("size"), build.count("patch_size")
    ops = [*build.convert(), *([WithSizeRule(Pad(1), "square")] if part.get("square") else [])]
    if part.get("tiles"):
        ops += [_tiles(build, tile, "step3", thumbnail=side, longer=longer), build.resampled(tile)]
    else:
        ops += [build.resampled_by("step3", longer=longer), build.resampled(side)]
    return [*ops, *build.normalize()]


def lfm2(build: OpBuilder) -> list[Op]:
    build.needs_accelerate(_SEVERAL_VIEWS)
    patch = build.count("encoder_patch_size")
    if _part(build):
        bounds = {"min_patches": build.count("min_tiles"), "max_patches": build.count("max_tiles")}
        view = _tiles(build, build.count("tile_size"), "internvl", use_thumbnail=False, **bounds)
    else:
        step = patch * build.count("downsample_factor")
        areas = tuple(build.count(f"{end}_image_tokens") * step**2 for end in ("min", "max"))
        view = build.resampled_by("lfm2", pixels=areas, multiple_of=step)
    return [*build.convert(), view, *build.normalize(), Patchify(patch, order="HWC")]


def gemma4_unified(build: OpBuilder) -> list[Op]:
    side = build.count("patch_size") * build.count("pooling_kernel_size")
    return [*vlm_families.gemma4(build)[:-1], Patchify(side, order="HWC")]


def glm5(build: OpBuilder) -> list[Op]:
    views = []
    if build.is_on("do_resize"):
        step = vlm_families.merged_side(build) * build.count("patch_expand_factor")
        areas = tuple(build.count(f"{end}_image_tokens") * step**2 for end in ("min", "max"))
        views = [_tiles(build, step, "glm5", pixels=areas)]
    return vlm_families.patches(build, views)


def muse(build: OpBuilder) -> list[Op]:
    views = []
    if build.is_on("do_resize"):
        step, limit = vlm_families.merged_side(build), build.count("max_image_tokens")
        views = [build.resampled_by("muse", patch_size=step, max_patches=limit)]
    return vlm_families.patches(build, views, order="FCHW", merges=False)


def neomme(build: OpBuilder) -> list[Op]:
    ops, patch = build.convert(), build.count("patch_size")
    if build.is_on("do_resize"):
        build.refuse("size")
        if build.value("max_side") is not None:
            sizing: dict[str, Any] = {"only": "shrink", "rounding": "ultralytics"}
            ops += [build.resampled(longer=build.count("max_side"), **sizing)]
    return [*ops, Pad(multiple_of=patch), *build.normalize(), Patchify(patch, order="HWC")]


def nemotron(build: OpBuilder) -> list[Op]:
    patch, merge = build.count("patch_size"), round(1 / build.positive("downsample_ratio"))
    low, high = build.count("min_num_patches"), build.count("max_num_patches")
    if high > (build.count("max_model_len") - _NEMOTRON_SPARE_TOKENS) * merge**2:
        raise PipelineError("max_model_len is so low that the number of images would matter")
    settings: dict[str, Any] = {
        "patch_size": patch,
        "patches": (low, max(low, high)),
        "merge_size": merge,
    }
    resize = build.resampled_by("nemotron", **settings)
    return [
        *build.convert(),
        Cast("float32"),
        resize,
        *build.normalize(),
        Patchify(patch, order="CHW"),
    ]


def inkling(build: OpBuilder) -> list[Op]:
    """Return Inkling's ops, which always pad at least one column."""
    build.refuse("rescale_image_frac")
    side = build.side("size")
    pads = Pad(edges=(0, 0, 0, 1), fill=_INKLING_FILL), Pad(multiple_of=side, fill=_INKLING_FILL)
    patchify = Patchify(side, order="FHWC", frames=2)
    return [*build.convert(), Cast("float32"), *pads, *build.normalize(), patchify]


def inkling2(build: OpBuilder) -> list[Op]:
    build.needs_accelerate("it blends alpha over a checkerboard, which is left to the original")
    side = build.side("size")
    ops = [*build.convert(), Cast("float32"), Pad(multiple_of=side, fill=_INKLING_FILL)]
    return [*ops, *build.normalize(), Patchify(side, order="HWC")]

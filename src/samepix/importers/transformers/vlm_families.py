"""The families of vision-language models' processors, which give patches or tiles."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from samepix.arithmetic.sizes.formulas import IDEFICS_MAX_SIDE
from samepix.core.geometry import Size
from samepix.errors import PipelineError
from samepix.importers.transformers import families
from samepix.importers.transformers.builder import (
    AREAS,
    CAPPED,
    EXACT,
    LONGER,
    PART,
    SHORTER,
    WITHIN,
    OpBuilder,
)
from samepix.importers.transformers.quirks import Quirk
from samepix.ops import Op, Pad, Patchify, Tile, checks

# A setting that samepix adds, for an image that shares its prompt with others.
AMONG_OTHERS = "_among_others"
# These ask for tiles in each call, whatever their image processor's config says.
_TILING_PROCESSORS = ("InternVLProcessor", "AyaVisionProcessor", "QianfanOCRProcessor")
_PAN_AND_SCAN = ("min_crop_size", "max_num_crops", "min_ratio_to_activate")
PAN_AND_SCAN_KEYS = tuple(f"pan_and_scan_{name}" for name in _PAN_AND_SCAN)


def _areas(build: OpBuilder) -> tuple[int, int]:
    """Return the area's bounds. ``size`` calls them edges, and two older keys override it."""
    older = [build.config.optional(key, int) if build.has(key) else None for key in AREAS]
    if older[0] is not None and older[1] is not None:
        return older[0], older[1]
    sides = build.sides("size", CAPPED)
    return older[0] or sides["shortest_edge"], older[1] or sides["longest_edge"]


def merged_side(build: OpBuilder) -> int:
    return build.count("patch_size") * build.count("merge_size")


def patches(
    build: OpBuilder, resize: Sequence[Op], order: str = "CFHW", merges: bool = True
) -> list[Op]:
    is_still = build.value("temporal_patch_size") is None  # as for Ernie before 5.15
    patchify = Patchify(
        build.count("patch_size"),
        order=order,
        merge=build.count("merge_size") if merges else 1,
        frames=1 if is_still else build.count("temporal_patch_size"),
    )
    values = build.floats() if build.on_pillow else build.normalize()
    return [*build.convert(), *resize, *values, patchify]


def _like_qwen(rule: str, build: OpBuilder, merges: bool = True, **method: Any) -> list[Op]:
    if not build.is_on("do_resize"):
        return patches(build, [], merges=merges)
    if size := build.config.values.get(PART):  # a clip with cap_pixels_per_frame
        return patches(build, [build.resampled(tuple(size))])
    resize = build.resampled_by(rule, method, pixels=_areas(build), multiple_of=merged_side(build))
    return patches(build, [resize], merges=merges)


qwen = partial(_like_qwen, "qwen2-vl")
hunyuan = partial(_like_qwen, "qwen2-vl", merges=False, filter="bicubic")  # ignores `resample`
glm_image = partial(_like_qwen, "glm-image")
ovis = partial(_like_qwen, "ovis")
paddleocr_vl = partial(_like_qwen, "paddleocr-vl", merges=False)


def glm4v(build: OpBuilder, order: str = "CFHW") -> list[Op]:
    if not build.is_on("do_resize"):
        return patches(build, [], order)
    # Only the torchvision backend uses this setting.
    widens = build.has("patch_expand_factor") and not build.on_pillow
    step = merged_side(build) * (build.count("patch_expand_factor") if widens else 1)
    settings: dict[str, Any] = {"pixels": _areas(build), "multiple_of": step}
    if (count := build.count("temporal_patch_size")) != 2:  # the rule's default
        settings["frames"] = count
    return patches(build, [build.resampled_by("glm4v", **settings)], order)


cosmos = partial(glm4v, order="HWCF")


def _keep_every_frame(build: OpBuilder) -> None:
    if build.is_on("cap_pixels_per_frame"):
        raise PipelineError(
            "cap_pixels_per_frame is not supported", hint="set it to false, or use accelerate"
        )
    build.config.assume("every frame of a clip is kept; transformers may sample them first")


def qwen2_video(build: OpBuilder) -> list[Op]:
    _keep_every_frame(build)
    return qwen(build)


def qwen3_video(build: OpBuilder) -> list[Op]:
    _keep_every_frame(build)
    if not build.is_on("do_resize"):
        return patches(build, [])
    build.config.choice("temporal_patch_size", 2, [2])
    if Quirk.UNPADDED_FRAME_COUNT not in build.quirks:
        return _like_qwen("qwen3-vl-video", build)
    is_mixed = Quirk.TESTS_PADDED_FRAME_COUNT in build.quirks
    return _like_qwen("qwen3-vl-video-mixed" if is_mixed else "qwen3-vl-video-unpadded", build)


def frames(build: OpBuilder) -> list[Op]:
    _keep_every_frame(build)
    return families.unpadded(build)


def smolvlm_video(build: OpBuilder) -> list[Op]:
    _keep_every_frame(build)
    ops = build.convert()
    if build.is_on("do_resize"):
        older = (build.config.optional("video_sampling", dict) or {}).get("video_size")
        sides = older if older and build.built is None else build.sides("size", LONGER, EXACT)
        if "height" in sides:
            ops += [build.resized_to(sides)]
        else:
            longer = min(sides["longest_edge"], IDEFICS_MAX_SIDE)
            ops += [build.resampled(longer=longer, rounding="idefics3")]
        side = (build.built or {}).get("max_image_size") or build.sides("max_image_size", LONGER)
        ops += [build.resampled(side["longest_edge"])]
    return [*ops, *build.normalize()]


def apertus(build: OpBuilder) -> list[Op]:
    ops = build.convert()
    if build.is_on("do_resize"):
        sides = build.sides("size", AREAS)
        areas, step = (sides["min_pixels"], sides["max_pixels"]), build.count("spatial_factor")
        ops += [build.resampled_by("qwen2-vl", pixels=areas, multiple_of=step)]
    return [*ops, *build.normalize(), *build.pad_to_largest()]


def kimi(build: OpBuilder) -> list[Op]:
    ops, patch = build.convert(), build.count("patch_size")
    if build.is_on("do_resize"):
        side, total = build.sides("size", WITHIN)["max_height"], build.count("max_patches")
        resize = build.resampled_by("kimi", patch_size=patch, max_patches=total, max_side=side)
        ops += [resize, Pad(multiple_of=merged_side(build))]
    return [*ops, *build.normalize(), Patchify(patch, order="CHW")]


def siglip2(build: OpBuilder) -> list[Op]:
    ops, patch = build.convert(), build.count("patch_size")
    limit = build.count("max_num_patches") * patch**2
    if build.is_on("do_resize"):
        ops += [build.resampled(pixels=(0, limit), multiple_of=patch, rounding="siglip2")]
    return [*ops, *build.normalize(), Patchify(patch, order="HWC")]


def gemma4(build: OpBuilder) -> list[Op]:
    ops, patch = build.convert(), build.count("patch_size")
    step, tokens = patch * build.count("pooling_kernel_size"), build.count("max_soft_tokens")
    if build.is_on("do_resize"):
        # It calls torchvision itself, to which Pillow's number 0 means the older nearest.
        nearest = {"filter": "nearest"} if build.value("resample") == 0 else {}
        ops += [
            build.resampled_by("gemma4", nearest, pixels=(0, tokens * step**2), multiple_of=step)
        ]
    return [*ops, *build.normalize(), Patchify(patch, order="HWC")]


def pixtral(build: OpBuilder) -> list[Op]:
    if build.is_on("do_center_crop"):
        raise PipelineError("do_center_crop is not supported for Pixtral", hint="set it to false")
    ops = build.convert()
    if build.is_on("do_resize"):
        sides = build.sides("size", LONGER, CAPPED, EXACT)
        longer, patch = sides.get("longest_edge") or build.side("size"), build.side("patch_size")
        ops += [build.resampled(longer=longer, multiple_of=patch, rounding="pixtral")]
    pads = build.is_on("do_pad") or Quirk.ALWAYS_PADS in build.quirks
    return [*ops, *build.normalize(), *([Pad(to_largest=True)] if pads else [])]


def _tiles(build: OpBuilder, size: int | Size, rule: str, **settings: Any) -> Op:
    return Tile(size, rule=rule, **build.method(), **settings)


def gemma3(build: OpBuilder) -> list[Op]:
    if not build.is_on("do_pan_and_scan"):
        return families.uncropped(build)
    if not build.is_on("do_resize"):
        raise PipelineError("do_pan_and_scan needs do_resize")
    given = {key: build.config.optional(key, float) for key in PAN_AND_SCAN_KEYS}
    settings = {key: value for key, value in given.items() if value is not None}
    tiles = _tiles(build, build.box("size"), "gemma3", **settings)
    return [*build.convert(), tiles, *build.normalize()]


def internvl(build: OpBuilder) -> list[Op]:
    caller = build.config.optional("processor_class", str)
    if caller in _TILING_PROCESSORS:
        build.config.assume(f"crop_to_patches = True, as {caller} asks in each call")
    elif not build.is_on("crop_to_patches"):
        return families.uncropped(build)
    bounds = {key: build.count(key) for key in ("min_patches", "max_patches")}
    tiles = _tiles(build, build.box("size"), "internvl", **bounds)
    return [*build.convert(), tiles, *build.normalize()]


def cohere2(build: OpBuilder) -> list[Op]:
    if not build.is_on("crop_to_patches"):
        return families.uncropped(build)
    rule = "cohere2-transposed" if Quirk.TRANSPOSES_GRID in build.quirks else "cohere2"
    tiles = _tiles(build, build.side("size"), rule, max_patches=build.count("max_patches"))
    return [*build.convert(), tiles, *build.normalize()]


def llava_next(build: OpBuilder) -> list[Op]:
    """Return LLaVA-NeXT's ops. It resizes and crops each tile, to no effect in released models."""
    per_tile = [*build.resize(EXACT, SHORTER), *build.crop()]
    if build.config.values.get(AMONG_OTHERS):
        return [*build.convert(), build.pad_to_square(as_built=True), *per_tile, *build.normalize()]
    sides = build.sides("size", EXACT, SHORTER)
    thumbnail = checks.size("size", sides.get("shortest_edge") or build.box("size"))
    has_crop = build.value("crop_size") is not None
    crop = build.box("crop_size") if has_crop else (thumbnail[0], thumbnail[0])
    listed = build.value("image_grid_pinpoints", list)
    canvases = tuple([checks.size("image_grid_pinpoints", canvas) for canvas in listed])
    tile = crop[0]
    if {*thumbnail, *crop} == {tile} and not any(side % tile for c in canvases for side in c):
        tiles = _tiles(build, tile, "llava", image_grid_pinpoints=canvases)
        return [*build.convert(), tiles, *build.normalize()]
    tiles = _tiles(build, tile, "llava-uneven", image_grid_pinpoints=canvases, thumbnail=thumbnail)
    return [*build.convert(), tiles, *per_tile, *build.normalize()]


def _idefics_values(build: OpBuilder) -> list[Op]:
    return build.floats() if build.is_on("do_pad") else build.normalize()


def idefics2(build: OpBuilder) -> list[Op]:
    if build.is_on("do_image_splitting"):
        raise PipelineError("do_image_splitting is not supported for this class")
    ops = build.convert()
    if build.is_on("do_resize") and "height" not in (sides := build.sides("size", CAPPED, EXACT)):
        shorter, longer = sides["shortest_edge"], sides["longest_edge"]
        ops += [build.resampled_by("idefics2", shorter=shorter, longer=longer)]
    else:
        ops += build.resize(EXACT)
    return [*ops, *_idefics_values(build), *build.pad_to_largest()]


def idefics3(build: OpBuilder) -> list[Op]:
    ops, splits = build.convert(), build.is_on("do_image_splitting")
    tile = build.sides("max_image_size", LONGER)["longest_edge"]
    if build.is_on("do_resize") and splits and build.has("max_image_tiles"):
        longer, limit = build.sides("size", LONGER)["longest_edge"], build.count("max_image_tiles")
        ops += [build.resampled_by("ultravbert", longer=longer, tile_size=tile, max_tiles=limit)]
    elif build.is_on("do_resize") and "height" not in (sides := build.sides("size", LONGER, EXACT)):
        ops += [build.resampled(longer=sides["longest_edge"], rounding="idefics3")]
    else:
        ops += build.resize(EXACT)
    ops += [_tiles(build, tile, "idefics3") if splits else build.resampled(tile)]
    return [*ops, *_idefics_values(build)]


def mllama(build: OpBuilder) -> list[Op]:
    limit = build.count("max_image_tiles")
    tiles = _tiles(build, build.side("size"), "mllama", max_image_tiles=limit)
    return [*build.convert(), tiles, *build.floats()]

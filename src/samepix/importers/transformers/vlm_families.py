"""The families of vision-language models, which cut an image into patches or tiles."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from samepix.core.geometry import Size
from samepix.errors import PipelineError
from samepix.importers.transformers import families
from samepix.importers.transformers.steps import (
    AREAS,
    CAPPED,
    EXACT,
    LONGER,
    SHORTER,
    WITHIN,
    Steps,
)
from samepix.ops import Op, Pad, Patchify, Tile, checks

# A setting of ours, for an image that shares its prompt with others.
AMONG_OTHERS = "_among_others"
# These ask for tiles in each call, whatever their image processor's config says.
_TILING_PROCESSORS = ("InternVLProcessor", "AyaVisionProcessor", "QianfanOCRProcessor")
_PAN_AND_SCAN = ("min_crop_size", "max_num_crops", "min_ratio_to_activate")
PAN_AND_SCAN_KEYS = tuple(f"pan_and_scan_{name}" for name in _PAN_AND_SCAN)


def _areas(steps: Steps) -> tuple[int, int]:
    """The least and the most pixels. ``size`` calls them edges, and older keys overrule it."""
    older = [steps.config.optional(key, int) if steps.has(key) else None for key in AREAS]
    if older[0] is not None and older[1] is not None:
        return older[0], older[1]
    sides = steps.sides("size", CAPPED)
    return older[0] or sides["shortest_edge"], older[1] or sides["longest_edge"]


def _step(steps: Steps) -> int:
    return steps.count("patch_size") * steps.count("merge_size")


def _patches(
    steps: Steps, resize: Sequence[Op], order: str = "CFHW", merges: bool = True
) -> list[Op]:
    patchify = Patchify(
        steps.count("patch_size"),
        order=order,
        merge=steps.count("merge_size") if merges else 1,
        frames=steps.count("temporal_patch_size"),
    )
    values = steps.floats() if steps.on_pillow else steps.normalize()
    return [*steps.convert(), *resize, *values, patchify]


def _like_qwen(rule: str, steps: Steps, merges: bool = True, **method: Any) -> list[Op]:
    if not steps.is_on("do_resize"):
        return _patches(steps, [], merges=merges)
    resize = steps.resampled_by(rule, method, pixels=_areas(steps), multiple_of=_step(steps))
    return _patches(steps, [resize], merges=merges)


qwen = partial(_like_qwen, "qwen2-vl")
hunyuan = partial(_like_qwen, "qwen2-vl", merges=False, filter="bicubic")  # ignores `resample`
glm_image = partial(_like_qwen, "glm-image")
ovis = partial(_like_qwen, "ovis")
paddleocr_vl = partial(_like_qwen, "paddleocr-vl", merges=False)


def glm4v(steps: Steps, order: str = "CFHW") -> list[Op]:
    if not steps.is_on("do_resize"):
        return _patches(steps, [], order)
    # Only the torchvision backend heeds this.
    widens = steps.has("patch_expand_factor") and not steps.on_pillow
    step = _step(steps) * (steps.count("patch_expand_factor") if widens else 1)
    settings: dict[str, Any] = {"pixels": _areas(steps), "multiple_of": step}
    if (frames := steps.count("temporal_patch_size")) != 2:  # the rule's default
        settings["frames"] = frames
    return _patches(steps, [steps.resampled_by("glm4v", **settings)], order)


cosmos = partial(glm4v, order="HWCF")


def _whole_clips(steps: Steps) -> None:
    if steps.is_on("cap_pixels_per_frame"):
        raise PipelineError("cap_pixels_per_frame is not supported", hint="set it to false")
    steps.config.assume("every frame of a clip is kept; transformers may sample them first")


def qwen2_video(steps: Steps) -> list[Op]:
    _whole_clips(steps)
    return qwen(steps)


def qwen3_video(steps: Steps) -> list[Op]:
    _whole_clips(steps)
    if not steps.is_on("do_resize"):
        return _patches(steps, [])
    steps.config.choice("temporal_patch_size", 2, [2])
    resize = steps.resampled(
        pixels=_areas(steps), multiple_of=_step(steps), rounding="qwen3-vl-video"
    )
    return _patches(steps, [resize])


def apertus(steps: Steps) -> list[Op]:
    ops = steps.convert()
    if steps.is_on("do_resize"):
        sides = steps.sides("size", AREAS)
        areas, step = (sides["min_pixels"], sides["max_pixels"]), steps.count("spatial_factor")
        ops += [steps.resampled_by("qwen2-vl", pixels=areas, multiple_of=step)]
    return [*ops, *steps.normalize(), *steps.pad_to_largest()]


def kimi(steps: Steps) -> list[Op]:
    ops, patch = steps.convert(), steps.count("patch_size")
    if steps.is_on("do_resize"):
        side, total = steps.sides("size", WITHIN)["max_height"], steps.count("max_patches")
        resize = steps.resampled_by("kimi", patch_size=patch, max_patches=total, max_side=side)
        ops += [resize, Pad(multiple_of=_step(steps))]
    return [*ops, *steps.normalize(), Patchify(patch, order="CHW")]


def siglip2(steps: Steps) -> list[Op]:
    ops, patch = steps.convert(), steps.count("patch_size")
    limit = steps.count("max_num_patches") * patch**2
    if steps.is_on("do_resize"):
        ops += [steps.resampled(pixels=(0, limit), multiple_of=patch, rounding="siglip2")]
    return [*ops, *steps.normalize(), Patchify(patch, order="HWC")]


def gemma4(steps: Steps) -> list[Op]:
    ops, patch = steps.convert(), steps.count("patch_size")
    step, tokens = patch * steps.count("pooling_kernel_size"), steps.count("max_soft_tokens")
    if steps.is_on("do_resize"):
        # It calls torchvision itself, to which Pillow's number 0 means the older nearest.
        nearest = {"filter": "nearest"} if steps.value("resample") == 0 else {}
        ops += [
            steps.resampled_by("gemma4", nearest, pixels=(0, tokens * step**2), multiple_of=step)
        ]
    return [*ops, *steps.normalize(), Patchify(patch, order="HWC")]


def pixtral(steps: Steps) -> list[Op]:
    if steps.is_on("do_center_crop"):
        raise PipelineError(
            "do_center_crop is not supported for this class", hint="set it to false"
        )
    ops = steps.convert()
    if steps.is_on("do_resize"):
        sides = steps.sides("size", LONGER, CAPPED, EXACT)
        longer, patch = sides.get("longest_edge") or steps.side("size"), steps.side("patch_size")
        ops += [steps.resampled(longer=longer, multiple_of=patch, rounding="pixtral")]
    return [*ops, *steps.normalize(), *steps.pad_to_largest()]


def _tiles(steps: Steps, size: int | Size, rule: str, **settings: Any) -> Op:
    return Tile(size, rule=rule, **steps.method(), **settings)


def gemma3(steps: Steps) -> list[Op]:
    if not steps.is_on("do_pan_and_scan"):
        return families.uncropped(steps)
    if not steps.is_on("do_resize"):
        raise PipelineError("do_pan_and_scan needs do_resize")
    given = {key: steps.config.optional(key, float) for key in PAN_AND_SCAN_KEYS}
    settings = {key: value for key, value in given.items() if value is not None}
    tiles = _tiles(steps, steps.frame("size"), "gemma3", **settings)
    return [*steps.convert(), tiles, *steps.normalize()]


def internvl(steps: Steps) -> list[Op]:
    caller = steps.config.optional("processor_class", str)
    if caller in _TILING_PROCESSORS:
        steps.config.assume(f"crop_to_patches = True, as {caller} asks in each call")
    elif not steps.is_on("crop_to_patches"):
        return families.uncropped(steps)
    bounds = {key: steps.count(key) for key in ("min_patches", "max_patches")}
    tiles = _tiles(steps, steps.frame("size"), "internvl", **bounds)
    return [*steps.convert(), tiles, *steps.normalize()]


def cohere2(steps: Steps) -> list[Op]:
    if not steps.is_on("crop_to_patches"):
        return families.uncropped(steps)
    tiles = _tiles(steps, steps.side("size"), "cohere2", max_patches=steps.count("max_patches"))
    return [*steps.convert(), tiles, *steps.normalize()]


def llava_next(steps: Steps) -> list[Op]:
    """Each tile is resized and cropped again, which changes nothing in any released model."""
    again = [*steps.resize(EXACT, SHORTER), *steps.crop()]
    if steps.config.values.get(AMONG_OTHERS):
        return [*steps.convert(), steps.pad_to_square(as_built=True), *again, *steps.normalize()]
    sides = steps.sides("size", EXACT, SHORTER)
    thumbnail = checks.size("size", sides.get("shortest_edge") or steps.frame("size"))
    has_crop = steps.value("crop_size") is not None
    crop = steps.frame("crop_size") if has_crop else (thumbnail[0], thumbnail[0])
    listed = steps.value("image_grid_pinpoints", list)
    canvases = tuple([checks.size("image_grid_pinpoints", canvas) for canvas in listed])
    tile = crop[0]
    if {*thumbnail, *crop} == {tile} and not any(side % tile for c in canvases for side in c):
        tiles = _tiles(steps, tile, "llava", image_grid_pinpoints=canvases)
        return [*steps.convert(), tiles, *steps.normalize()]
    tiles = _tiles(steps, tile, "llava-uneven", image_grid_pinpoints=canvases, thumbnail=thumbnail)
    return [*steps.convert(), tiles, *again, *steps.normalize()]


def _idefics_values(steps: Steps) -> list[Op]:
    return steps.floats() if steps.is_on("do_pad") else steps.normalize()


def idefics2(steps: Steps) -> list[Op]:
    if steps.is_on("do_image_splitting"):
        raise PipelineError("do_image_splitting is not supported for this class")
    ops = steps.convert()
    if steps.is_on("do_resize") and "height" not in (sides := steps.sides("size", CAPPED, EXACT)):
        shorter, longer = sides["shortest_edge"], sides["longest_edge"]
        ops += [steps.resampled_by("idefics2", shorter=shorter, longer=longer)]
    else:
        ops += steps.resize(EXACT)
    return [*ops, *_idefics_values(steps), *steps.pad_to_largest()]


def idefics3(steps: Steps) -> list[Op]:
    ops, splits = steps.convert(), steps.is_on("do_image_splitting")
    tile = steps.sides("max_image_size", LONGER)["longest_edge"]
    if steps.is_on("do_resize") and splits and steps.has("max_image_tiles"):
        longer, limit = steps.sides("size", LONGER)["longest_edge"], steps.count("max_image_tiles")
        ops += [steps.resampled_by("ultravbert", longer=longer, tile_size=tile, max_tiles=limit)]
    elif steps.is_on("do_resize") and "height" not in (sides := steps.sides("size", LONGER, EXACT)):
        ops += [steps.resampled(longer=sides["longest_edge"], rounding="idefics3")]
    else:
        ops += steps.resize(EXACT)
    ops += [_tiles(steps, tile, "idefics3") if splits else steps.resampled(tile)]
    return [*ops, *_idefics_values(steps)]


def mllama(steps: Steps) -> list[Op]:
    limit = steps.count("max_image_tiles")
    tiles = _tiles(steps, steps.side("size"), "mllama", max_image_tiles=limit)
    return [*steps.convert(), tiles, *steps.floats()]

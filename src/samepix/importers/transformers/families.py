"""The orders of steps that transformers' processors come in. Many classes share each."""

from dataclasses import replace

from samepix.arithmetic.sizes.formulas import round_up
from samepix.errors import PipelineError
from samepix.importers.transformers.steps import (
    CAPPED,
    EXACT,
    LONGER,
    SHORTER,
    WITHIN,
    Steps,
    squared,
)
from samepix.ops import Normalize, Op, Pad, Resize, WithSizeRule

# From this side up, ConvNeXt stretches the whole image and crops nothing.
_CONVNEXT_STRETCHES_AT = 384
# What `use_square_size` gives, whatever `size` says.
_CLIP_SQUARE = 224
_LEVIT_MARGIN = 256 / 224
_YOLOS_STEP = 16


def standard(steps: Steps) -> list[Op]:
    return [*unpadded(steps), *steps.pad()]


def unpadded(steps: Steps) -> list[Op]:
    return [*steps.convert(), *steps.resize(), *steps.crop(), *steps.normalize()]


def uncropped(steps: Steps) -> list[Op]:
    return [*steps.convert(), *steps.resize(), *steps.normalize()]


def clip(steps: Steps) -> list[Op]:
    if not (steps.is_on("use_square_size") and steps.is_on("do_resize")):
        return standard(steps)
    steps.config.assume(f"size = {_CLIP_SQUARE}x{_CLIP_SQUARE}, which use_square_size imposes")
    square = steps.resampled(_CLIP_SQUARE)
    return [*steps.convert(), square, *steps.crop(), *steps.normalize(), *steps.pad()]


def convnext(steps: Steps) -> list[Op]:
    ops = steps.convert()
    if steps.is_on("do_resize"):
        side = steps.sides("size", SHORTER, CAPPED)["shortest_edge"]
        if side < _CONVNEXT_STRETCHES_AT:
            shorter = int(side / steps.positive("crop_pct"))
            ops += [steps.resampled(shorter=shorter), steps.cropped(side)]
        else:
            ops += [steps.resampled(side)]
    return [*ops, *steps.crop(), *steps.normalize()]


def _detr_sides(steps: Steps) -> dict[str, int]:
    """Also reads DETR's first spelling: two numbers."""
    if type(steps.config.values.get("size")) is int:
        return {"shortest_edge": steps.count("size"), "longest_edge": steps.count("max_size")}
    return steps.sides("size", CAPPED, WITHIN, EXACT)


def _detr_ending(steps: Steps) -> list[Op]:
    is_old = "pad_and_return_pixel_mask" in steps.config and "do_pad" not in steps.config
    return [*steps.normalize(), *steps.pad("pad_and_return_pixel_mask" if is_old else "do_pad")]


def detr(steps: Steps) -> list[Op]:
    ops = steps.convert()
    if steps.is_on("do_resize"):
        ops += [steps.resized_to(_detr_sides(steps))]
    return [*ops, *_detr_ending(steps)]


def yolos(steps: Steps) -> list[Op]:
    if not steps.is_on("do_resize") or "shortest_edge" not in (sides := _detr_sides(steps)):
        return detr(steps)
    shorter, longer = sides["shortest_edge"], sides["longest_edge"]
    resize = steps.resampled_by("yolos", shorter=shorter, longer=longer, multiple_of=_YOLOS_STEP)
    return [*steps.convert(), resize, *_detr_ending(steps)]


def maskformer(steps: Steps) -> list[Op]:
    ops = steps.convert()
    if steps.is_on("do_resize"):
        sides, step = _detr_sides(steps), steps.count("size_divisor", low=0) or 1
        if "height" in sides:
            ops += [steps.resampled(round_up((sides["height"], sides["width"]), step))]
        elif step == 1:
            ops += [steps.resized_to(sides)]
        else:
            ops += [steps.resized_to(sides, rounding="maskformer", multiple_of=step)]
    return [*ops, *steps.normalize(), steps.padding()]


def rt_detr(steps: Steps) -> list[Op]:
    resize = steps.resize(CAPPED, WITHIN, EXACT)
    return [*steps.convert(), *resize, *steps.normalize(), *steps.pad()]


def sam(steps: Steps) -> list[Op]:
    ops = steps.convert()
    if steps.is_on("do_resize"):
        longer = steps.sides("size", LONGER, CAPPED)["longest_edge"]
        ops += [steps.resampled(longer=longer, rounding="mmcv")]
    return [*ops, *steps.crop(), *steps.normalize(), *steps.pad()]


def dpt(steps: Steps) -> list[Op]:
    ops = steps.convert()
    if steps.is_on("do_resize"):
        fit = "nearest" if steps.is_on("keep_aspect_ratio") else None
        step = steps.count("ensure_multiple_of")
        ops += [steps.resampled(steps.frame("size"), fit=fit, multiple_of=step, rounding="dpt")]
    ops += [*([] if steps.on_pillow else steps.crop()), *steps.normalize()]
    # Only the Pillow backend takes a missing divisor to mean no padding.
    if steps.is_on("do_pad") and (
        not steps.on_pillow or steps.config.optional("size_divisor", int) is not None
    ):
        ops += [Pad(multiple_of=steps.count("size_divisor"), align="center")]
    return ops


def _shorter(steps: Steps) -> int:
    """For a class that overlooks a cap."""
    return steps.sides("size", SHORTER, CAPPED)["shortest_edge"]


def levit(steps: Steps) -> list[Op]:
    ops = steps.convert()
    if steps.is_on("do_resize"):
        sides = steps.sides("size", SHORTER, CAPPED, EXACT)
        if "shortest_edge" in sides:
            sides = {"shortest_edge": int(_LEVIT_MARGIN * sides["shortest_edge"])}
        ops += [steps.resized_to(sides)]
    return [*ops, *steps.crop(), *steps.normalize(), *steps.pad()]


def poolformer(steps: Steps) -> list[Op]:
    if not steps.is_on("do_resize") or steps.value("crop_pct") is None:
        return standard(steps)
    sides, kept = steps.sides("size", SHORTER, CAPPED, EXACT), steps.positive("crop_pct")
    if "height" in sides and sides["height"] != sides["width"]:
        resize = steps.resampled((int(sides["height"] / kept), int(sides["width"] / kept)))
    else:
        resize = steps.resampled(shorter=int((sides.get("height") or _shorter(steps)) / kept))
    return [*steps.convert(), resize, *steps.crop(), *steps.normalize(), *steps.pad()]


def efficientnet(steps: Steps) -> list[Op]:
    ops = [*steps.convert(), *steps.resize(), *steps.crop()]
    if steps.is_on("rescale_offset") and steps.is_on("do_rescale"):
        if not (rescale := steps.rescale()):
            raise PipelineError("an integer rescale_factor overflows uint8", hint="add '.0' to it")
        ops += [*rescale, Normalize(1, divisor=1), *steps.standardize()]
    else:
        ops += steps.normalize()
    if steps.is_on("include_top"):
        ops += [Normalize(0, steps.value("image_std", float, list), divisor=1)]
    return ops


def mobilevit(steps: Steps) -> list[Op]:
    order = "bgr" if steps.is_on("do_flip_channel_order") else "rgb"
    return [*steps.convert(order), *steps.resize(), *steps.crop(), *steps.rescale()]


def perceiver(steps: Steps) -> list[Op]:
    ops = steps.convert()
    if steps.is_on("do_center_crop"):
        settings = {key: steps.frame(key) for key in ("size", "crop_size")}
        ops += [WithSizeRule(steps.cropped(1), "perceiver", settings)]
    return [*ops, *steps.resize(), *steps.normalize()]


def glpn(steps: Steps) -> list[Op]:
    ops = steps.convert()
    if steps.is_on("do_resize"):
        ops += [steps.resampled(multiple_of=steps.count("size_divisor"), rounding="rapidocr-lite")]
    return [*ops, *steps.normalize()]


def textnet(steps: Steps) -> list[Op]:
    ops = steps.convert()
    if steps.is_on("do_resize"):
        step = steps.count("size_divisor")
        ops += [steps.resampled_by("textnet", shorter=_shorter(steps), multiple_of=step)]
    return [*ops, *steps.crop(), *steps.normalize()]


def _vilt_resize(steps: Steps) -> list[Op]:
    if not steps.is_on("do_resize"):
        return []
    step = steps.count("size_divisor")
    return [steps.resampled_by("vilt", shorter=_shorter(steps), multiple_of=step)]


def vilt(steps: Steps) -> list[Op]:
    return [*steps.convert(), *_vilt_resize(steps), *steps.normalize(), *steps.pad_to_largest()]


def bridgetower(steps: Steps) -> list[Op]:
    ops = [*steps.convert(), *_vilt_resize(steps)]
    if steps.is_on("do_center_crop"):
        ops += [steps.cropped(steps.sides("crop_size", SHORTER)["shortest_edge"])]
    return [*ops, *steps.normalize(), *steps.pad_to_largest()]


def llava(steps: Steps) -> list[Op]:
    square = [steps.pad_to_square()] if steps.is_on("do_pad") else []
    return [*steps.convert(), *square, *steps.resize(), *steps.crop(), *steps.normalize()]


def janus(steps: Steps) -> list[Op]:
    ops = steps.convert()
    if steps.is_on("do_resize"):
        shorter, longer = steps.count("min_size"), steps.side("size")
        ops += [steps.resampled_by("janus", shorter=shorter, longer=longer)]
    if steps.is_on("do_pad"):
        fill = (steps.built or {}).get("background_color")
        ops += [squared(fill) if fill else steps.pad_to_square(as_built=True)]
    return [*ops, *steps.normalize()]


def pp_lcnet(steps: Steps) -> list[Op]:
    ops = steps.convert("bgr")
    if steps.is_on("do_resize") and steps.value("resize_short") is not None:
        sizing = {"multiple_of": steps.value("size_divisor", int, None), "rounding": "ultralytics"}
        ops += [steps.resampled(shorter=steps.count("resize_short"), **sizing)]
    else:
        ops += steps.resize()
    return [*ops, *steps.crop(), *steps.normalize(bgr=True)]


def pp_doclayout(steps: Steps) -> list[Op]:
    return [
        replace(op, antialias=False) if isinstance(op, Resize) else op for op in standard(steps)
    ]


def _refuse_ocr(steps: Steps) -> None:
    if steps.built is not None and steps.is_on("apply_ocr"):
        raise PipelineError(
            "apply_ocr runs Tesseract, which samepix does not", hint="set it to False"
        )


def layoutlm_v2(steps: Steps) -> list[Op]:
    _refuse_ocr(steps)
    return [*steps.convert("bgr"), *steps.resize()]


def layoutlm_v3(steps: Steps) -> list[Op]:
    _refuse_ocr(steps)
    return unpadded(steps)

"""The families of transformers' processors: sequences of steps that several classes share."""

from dataclasses import replace

from samepix.arithmetic.sizes.formulas import round_up
from samepix.errors import PipelineError
from samepix.importers.transformers.builder import CAPPED, EXACT, LONGER, SHORTER, WITHIN, OpBuilder
from samepix.ops import Normalize, Op, Pad, Resize, WithSizeRule

# From this side up, ConvNeXt stretches the whole image and crops nothing.
_CONVNEXT_STRETCHES_AT = 384
# What `use_square_size` gives, whatever `size` says.
_CLIP_SQUARE = 224
_LEVIT_MARGIN = 256 / 224
_YOLOS_STEP = 16


def standard(build: OpBuilder) -> list[Op]:
    return [*unpadded(build), *build.pad()]


def unpadded(build: OpBuilder) -> list[Op]:
    return [*build.convert(), *build.resize(), *build.crop(), *build.normalize()]


def uncropped(build: OpBuilder) -> list[Op]:
    return [*build.convert(), *build.resize(), *build.normalize()]


def clip(build: OpBuilder) -> list[Op]:
    if not (build.is_on("use_square_size") and build.is_on("do_resize")):
        return standard(build)
    build.config.assume(f"size = {_CLIP_SQUARE}x{_CLIP_SQUARE}, which use_square_size imposes")
    square = build.resampled(_CLIP_SQUARE)
    return [*build.convert(), square, *build.crop(), *build.normalize(), *build.pad()]


def convnext(build: OpBuilder) -> list[Op]:
    ops = build.convert()
    if build.is_on("do_resize"):
        if (side := _shorter(build)) < _CONVNEXT_STRETCHES_AT:
            shorter = int(side / build.positive("crop_pct"))
            ops += [build.resampled(shorter=shorter), build.cropped(side)]
        else:
            ops += [build.resampled(side)]
    return [*ops, *build.crop(), *build.normalize()]


def _detr_sides(build: OpBuilder) -> dict[str, int]:
    """Return DETR's size, which its first configs wrote as two numbers."""
    if type(build.config.values.get("size")) is int:
        return {"shortest_edge": build.count("size"), "longest_edge": build.count("max_size")}
    return build.sides("size", CAPPED, WITHIN, EXACT)


def _detr_ending(build: OpBuilder) -> list[Op]:
    is_old = "pad_and_return_pixel_mask" in build.config and "do_pad" not in build.config
    return [*build.normalize(), *build.pad("pad_and_return_pixel_mask" if is_old else "do_pad")]


def detr(build: OpBuilder) -> list[Op]:
    ops = build.convert()
    if build.is_on("do_resize"):
        ops += [build.resized_to(_detr_sides(build))]
    return [*ops, *_detr_ending(build)]


def yolos(build: OpBuilder) -> list[Op]:
    if not build.is_on("do_resize") or "shortest_edge" not in (sides := _detr_sides(build)):
        return detr(build)
    shorter, longer = sides["shortest_edge"], sides["longest_edge"]
    resize = build.resampled_by("yolos", shorter=shorter, longer=longer, multiple_of=_YOLOS_STEP)
    return [*build.convert(), resize, *_detr_ending(build)]


def maskformer(build: OpBuilder) -> list[Op]:
    ops = build.convert()
    if build.is_on("do_resize"):
        sides, step = _detr_sides(build), build.count("size_divisor", low=0) or 1
        if "height" in sides:
            ops += [build.resampled(round_up((sides["height"], sides["width"]), step))]
        elif step == 1:
            ops += [build.resized_to(sides)]
        else:
            ops += [build.resized_to(sides, rounding="maskformer", multiple_of=step)]
    return [*ops, *build.normalize(), build.padding()]


def rt_detr(build: OpBuilder) -> list[Op]:
    resize = build.resize(CAPPED, WITHIN, EXACT)
    return [*build.convert(), *resize, *build.normalize(), *build.pad()]


def sam(build: OpBuilder) -> list[Op]:
    ops = build.convert()
    if build.is_on("do_resize"):
        longer = build.sides("size", LONGER, CAPPED)["longest_edge"]
        ops += [build.resampled(longer=longer, rounding="mmcv")]
    return [*ops, *build.crop(), *build.normalize(), *build.pad()]


def dpt(build: OpBuilder) -> list[Op]:
    ops = build.convert()
    if build.is_on("do_resize"):
        fit = "nearest" if build.is_on("keep_aspect_ratio") else None
        step = build.count("ensure_multiple_of")
        ops += [build.resampled(build.box("size"), fit=fit, multiple_of=step, rounding="dpt")]
    ops += build.normalize() if build.on_pillow else [*build.crop(), *build.normalize()]
    # Only the Pillow backend takes a missing divisor to mean no padding.
    lacks_divisor = build.on_pillow and build.config.values.get("size_divisor") is None
    if build.is_on("do_pad") and not lacks_divisor:
        ops += [Pad(multiple_of=build.count("size_divisor"), align="center")]
    return ops


def _shorter(build: OpBuilder) -> int:
    """Return the shorter side, for a class that ignores a cap."""
    return build.sides("size", SHORTER, CAPPED)["shortest_edge"]


def levit(build: OpBuilder) -> list[Op]:
    ops = build.convert()
    if build.is_on("do_resize"):
        sides = build.sides("size", SHORTER, CAPPED, EXACT)
        if "shortest_edge" in sides:
            sides = {"shortest_edge": int(_LEVIT_MARGIN * sides["shortest_edge"])}
        ops += [build.resized_to(sides)]
    return [*ops, *build.crop(), *build.normalize(), *build.pad()]


def poolformer(build: OpBuilder) -> list[Op]:
    if not build.is_on("do_resize") or build.value("crop_pct") is None:
        return standard(build)
    sides, kept = build.sides("size", SHORTER, CAPPED, EXACT), build.positive("crop_pct")
    if "height" in sides and sides["height"] != sides["width"]:
        resize = build.resampled((int(sides["height"] / kept), int(sides["width"] / kept)))
    else:
        resize = build.resampled(shorter=int((sides.get("height") or _shorter(build)) / kept))
    return [*build.convert(), resize, *build.crop(), *build.normalize(), *build.pad()]


def efficientnet(build: OpBuilder) -> list[Op]:
    ops = [*build.convert(), *build.resize(), *build.crop()]
    if build.is_on("rescale_offset") and build.is_on("do_rescale"):
        if not (rescale := build.rescale()):
            raise PipelineError("an integer rescale_factor overflows uint8", hint="add '.0' to it")
        ops += [*rescale, Normalize(1, divisor=1), *build.standardize()]
    else:
        ops += build.normalize()
    if build.is_on("include_top"):
        ops += [Normalize(0, build.value("image_std", float, list), divisor=1)]
    return ops


def mobilevit(build: OpBuilder) -> list[Op]:
    order = "bgr" if build.is_on("do_flip_channel_order") else "rgb"
    return [*build.convert(order), *build.resize(), *build.crop(), *build.rescale()]


def perceiver(build: OpBuilder) -> list[Op]:
    ops = build.convert()
    if build.is_on("do_center_crop"):
        settings = {key: build.box(key) for key in ("size", "crop_size")}
        ops += [WithSizeRule(build.cropped(1), "perceiver", settings)]
    return [*ops, *build.resize(), *build.normalize()]


def glpn(build: OpBuilder) -> list[Op]:
    ops = build.convert()
    if build.is_on("do_resize"):
        ops += [build.resampled(multiple_of=build.count("size_divisor"), rounding="rapidocr-lite")]
    return [*ops, *build.normalize()]


def textnet(build: OpBuilder) -> list[Op]:
    ops = build.convert()
    if build.is_on("do_resize"):
        step = build.count("size_divisor")
        ops += [build.resampled_by("textnet", shorter=_shorter(build), multiple_of=step)]
    return [*ops, *build.crop(), *build.normalize()]


def _vilt_resize(build: OpBuilder) -> list[Op]:
    if not build.is_on("do_resize"):
        return []
    step = build.count("size_divisor")
    return [build.resampled_by("vilt", shorter=_shorter(build), multiple_of=step)]


def vilt(build: OpBuilder) -> list[Op]:
    return [*build.convert(), *_vilt_resize(build), *build.normalize(), *build.pad_to_largest()]


def bridgetower(build: OpBuilder) -> list[Op]:
    ops = [*build.convert(), *_vilt_resize(build)]
    if build.is_on("do_center_crop"):
        ops += [build.cropped(build.sides("crop_size", SHORTER)["shortest_edge"])]
    return [*ops, *build.normalize(), *build.pad_to_largest()]


def llava(build: OpBuilder) -> list[Op]:
    square = [build.pad_to_square()] if build.is_on("do_pad") else []
    return [*build.convert(), *square, *build.resize(), *build.crop(), *build.normalize()]


def janus(build: OpBuilder) -> list[Op]:
    ops = build.convert()
    if build.is_on("do_resize"):
        shorter, longer = build.count("min_size"), build.side("size")
        ops += [build.resampled_by("janus", shorter=shorter, longer=longer)]
    if build.is_on("do_pad"):
        fill = (build.built or {}).get("background_color")
        ops += [build.pad_to_square(as_built=True, fill=fill)]
    return [*ops, *build.normalize()]


def pp_lcnet(build: OpBuilder) -> list[Op]:
    ops = build.convert("bgr")
    if build.is_on("do_resize") and build.value("resize_short") is not None:
        sizing = {"multiple_of": build.value("size_divisor", int, None), "rounding": "ultralytics"}
        ops += [build.resampled(shorter=build.count("resize_short"), **sizing)]
    else:
        ops += build.resize()
    return [*ops, *build.crop(), *build.normalize(bgr=True)]


def pp_doclayout(build: OpBuilder) -> list[Op]:
    return [
        replace(op, antialias=False) if isinstance(op, Resize) else op for op in standard(build)
    ]


def _refuse_ocr(build: OpBuilder) -> None:
    if build.built is not None and build.is_on("apply_ocr"):
        raise PipelineError(
            "apply_ocr runs Tesseract, which samepix does not", hint="set it to False"
        )


def layoutlm_v2(build: OpBuilder) -> list[Op]:
    _refuse_ocr(build)
    return [*build.convert("bgr"), *build.resize()]


def layoutlm_v3(build: OpBuilder) -> list[Op]:
    _refuse_ocr(build)
    return unpadded(build)

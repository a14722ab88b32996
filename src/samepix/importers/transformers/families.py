"""The families of transformers' processors: sequences of steps that several classes share.

Each family is a row at the end of the file. Above them are the steps that only some classes have.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from samepix.arithmetic.sizes.formulas import round_up
from samepix.errors import PipelineError
from samepix.importers import timm
from samepix.importers.config import Config, Request
from samepix.importers.transformers.builder import CAPPED, EXACT, LONGER, SHORTER, WITHIN, OpBuilder
from samepix.importers.transformers.quirks import Quirk
from samepix.ops import CenterCrop, Normalize, Op, Pad, Resize, WithSizeRule

Steps = Callable[[OpBuilder], list[Op]]

# From this side up, ConvNeXt stretches the whole image and crops nothing.
_CONVNEXT_STRETCHES_AT = 384
# What `use_square_size` gives, whatever `size` says.
_CLIP_SQUARE = 224
_LEVIT_MARGIN = 256 / 224
_JANUS_GRAY = 127
_YOLOS_STEP = 16


def sequence(*parts: Steps) -> Steps:
    return lambda build: [op for part in parts for op in part(build)]


def switched(key: str, steps: Steps) -> Steps:
    """Return steps that give no ops unless this switch is on."""
    return lambda build: steps(build) if build.is_on(key) else []


def _shorter(build: OpBuilder) -> int:
    """Return the shorter side, for a class that ignores a cap."""
    return build.sides("size", SHORTER, CAPPED)["shortest_edge"]


def detr_sides(build: OpBuilder) -> dict[str, int]:
    """Return DETR's size, which its first configs wrote as two numbers."""
    if type(build.config.values.get("size")) is int:
        return {"shortest_edge": build.count("size"), "longest_edge": build.count("max_size")}
    return build.sides("size", CAPPED, WITHIN, EXACT)


def _detr_resize(build: OpBuilder) -> list[Op]:
    return [build.resized_to(detr_sides(build))]


def detr_pad(build: OpBuilder) -> list[Op]:
    is_old = "pad_and_return_pixel_mask" in build.config and "do_pad" not in build.config
    return build.pad("pad_and_return_pixel_mask" if is_old else "do_pad")


def _yolos_resize(build: OpBuilder) -> list[Op]:
    if "shortest_edge" not in (sides := detr_sides(build)):
        return [build.resized_to(sides)]
    shorter, longer = sides["shortest_edge"], sides["longest_edge"]
    return [build.resampled_by("yolos", shorter=shorter, longer=longer, multiple_of=_YOLOS_STEP)]


def _maskformer_resize(build: OpBuilder) -> list[Op]:
    sides, step = detr_sides(build), build.count("size_divisor", low=0) or 1
    if "height" in sides:
        return [build.resampled(round_up((sides["height"], sides["width"]), step))]
    if step == 1:
        return [build.resized_to(sides)]
    return [build.resized_to(sides, rounding="maskformer", multiple_of=step)]


def _clip_resize(build: OpBuilder) -> list[Op]:
    if not (build.is_on("use_square_size") and build.is_on("do_resize")):
        return build.resize()
    build.config.assume(f"size = {_CLIP_SQUARE}x{_CLIP_SQUARE}, which use_square_size imposes")
    return [build.resampled(_CLIP_SQUARE)]


def _convnext_resize(build: OpBuilder) -> list[Op]:
    if (side := _shorter(build)) >= _CONVNEXT_STRETCHES_AT:
        return [build.resampled(side)]
    is_torchvisions = not build.on_pillow and Quirk.CROPS_AS_TORCHVISION in build.quirks
    cropping = CenterCrop(side) if is_torchvisions else build.cropped(side)
    return [build.resampled(shorter=int(side / build.positive("crop_pct"))), cropping]


def _sam_resize(build: OpBuilder) -> list[Op]:
    longer = build.sides("size", LONGER, CAPPED)["longest_edge"]
    return [build.resampled(longer=longer, rounding="mmcv")]


def _dpt_resize(build: OpBuilder) -> list[Op]:
    fit = "nearest" if build.is_on("keep_aspect_ratio") else None
    step = build.count("ensure_multiple_of")
    return [build.resampled(build.box("size"), fit=fit, multiple_of=step, rounding="dpt")]


def _dpt_ending(build: OpBuilder) -> list[Op]:
    ops = build.normalize() if build.on_pillow else [*build.crop(), *build.normalize()]
    # Only the Pillow backend takes a missing divisor to mean no padding.
    lacks_divisor = build.on_pillow and build.config.values.get("size_divisor") is None
    if build.is_on("do_pad") and not lacks_divisor:
        ops += [Pad(multiple_of=build.count("size_divisor"), align="center")]
    return ops


def _dpt_pad(build: OpBuilder) -> list[Op]:
    if not build.is_on("do_pad") or build.config.values.get("size_divisor") is None:
        return []
    return [Pad(multiple_of=build.count("size_divisor"), align="center")]


def _levit_resize(build: OpBuilder) -> list[Op]:
    sides = build.sides("size", SHORTER, CAPPED, EXACT)
    if "shortest_edge" in sides:
        sides = {"shortest_edge": int(_LEVIT_MARGIN * sides["shortest_edge"])}
    return [build.resized_to(sides)]


def _poolformer_resize(build: OpBuilder) -> list[Op]:
    if build.value("crop_pct") is None:
        return build.resize()
    sides, kept = build.sides("size", SHORTER, CAPPED, EXACT), build.positive("crop_pct")
    if "height" in sides and sides["height"] != sides["width"]:
        return [build.resampled((int(sides["height"] / kept), int(sides["width"] / kept)))]
    return [build.resampled(shorter=int((sides.get("height") or _shorter(build)) / kept))]


def _efficientnet_values(build: OpBuilder) -> list[Op]:
    if build.is_on("rescale_offset") and build.is_on("do_rescale"):
        if not (rescale := build.rescale()):
            raise PipelineError("an integer rescale_factor overflows uint8", hint="add '.0' to it")
        ops = [*rescale, Normalize(1, divisor=1), *build.standardize()]
    else:
        ops = build.normalize()
    if build.is_on("include_top"):
        ops += [Normalize(0, build.value("image_std", float, list), divisor=1)]
    return ops


def _mobilevit_convert(build: OpBuilder) -> list[Op]:
    return build.convert("bgr" if build.is_on("do_flip_channel_order") else "rgb")


def _perceiver_crop(build: OpBuilder) -> list[Op]:
    settings = {key: build.box(key) for key in ("size", "crop_size")}
    return [WithSizeRule(build.cropped(1), "perceiver", settings)]


def _glpn_resize(build: OpBuilder) -> list[Op]:
    return [build.resampled(multiple_of=build.count("size_divisor"), rounding="rapidocr-lite")]


def _to_multiples(rule: str, build: OpBuilder) -> list[Op]:
    step = build.count("size_divisor")
    return [build.resampled_by(rule, shorter=_shorter(build), multiple_of=step)]


def _bridgetower_crop(build: OpBuilder) -> list[Op]:
    key = "size" if build.value("crop_size") is None else "crop_size"
    return [build.cropped(build.sides(key, SHORTER)["shortest_edge"])]


def _janus_resize(build: OpBuilder) -> list[Op]:
    shorter, longer = build.count("min_size"), build.side("size")
    rule = "janus-truncated" if Quirk.TRUNCATES_SIDES in build.quirks else "janus"
    return [build.resampled_by(rule, shorter=shorter, longer=longer)]


def _janus_pad(build: OpBuilder) -> list[Op]:
    fill = (build.built or {}).get("background_color")
    if fill is None and Quirk.GRAY_BACKGROUND in build.quirks:
        fill = _JANUS_GRAY
    return [build.pad_to_square(as_built=True, fill=fill)]


def _pp_lcnet_resize(build: OpBuilder) -> list[Op]:
    if build.value("resize_short") is None:
        return build.resize()
    sizing = {"multiple_of": build.value("size_divisor", int, None), "rounding": "ultralytics"}
    return [build.resampled(shorter=build.count("resize_short"), **sizing)]


def _without_antialias(build: OpBuilder) -> list[Op]:
    return [replace(op, antialias=False) for op in build.resize() if isinstance(op, Resize)]


def _refuse_ocr(build: OpBuilder) -> list[Op]:
    if build.built is not None and build.is_on("apply_ocr"):
        raise PipelineError(
            "apply_ocr runs Tesseract, which samepix does not", hint="set it to False"
        )
    return []


def _keeps_channels(build: OpBuilder) -> list[Op]:
    """Return `convert`, for a class that does not apply ``do_convert_rgb`` to its images."""
    build.ignored_switches.add("do_convert_rgb")
    return build.convert()


def _eomt_resize(build: OpBuilder) -> list[Op]:
    sides = build.sides("size", EXACT, SHORTER, CAPPED, WITHIN)
    if "longest_edge" in sides and Quirk.ROUNDS_LONGER_SIDE in build.quirks:
        return [build.resized_to(sides, rounding="eomt")]
    return [build.resized_to(sides)]


def _llava_pad(build: OpBuilder) -> list[Op]:
    if not build.is_on("do_pad"):
        return []
    return [build.pad_to_square(build.built is not None and Quirk.FILLS_AS_BUILT in build.quirks)]


def _eomt_pad(build: OpBuilder) -> list[Op]:
    sides = build.sides("size", SHORTER, CAPPED)
    return [Pad((sides["shortest_edge"], sides.get("longest_edge") or sides["shortest_edge"]))]


def _sapiens_resize(build: OpBuilder) -> list[Op]:
    if not build.is_on("do_pad"):
        return build.resize()
    box = build.box("size")
    return [build.resized_to(dict(zip(WITHIN, box, strict=True))), build.cropped(box)]


def _idefics_resize(build: OpBuilder) -> list[Op]:
    side = build.config.optional("image_size", int)
    return [build.resampled(side)] if side and build.built is None else build.resize()


def timm_wrapper(build: OpBuilder) -> list[Op]:
    build.ignored_switches.add("do_convert_rgb")
    data = Config(build.value("data_config", dict), "data_config")
    _, *ops, _ = timm.translate(data, Request(like=build.like)).ops
    return ops


def _refusing(*keys: str) -> Steps:
    return lambda build: build.refuse(*keys)


convert, resize, crop = OpBuilder.convert, OpBuilder.resize, OpBuilder.crop
normalize, pad, pad_to_largest = OpBuilder.normalize, OpBuilder.pad, OpBuilder.pad_to_largest
resizing, _cropping = partial(switched, "do_resize"), partial(switched, "do_center_crop")
_to_bgr = partial(convert, to="bgr")
_vilt_resize = resizing(partial(_to_multiples, "vilt"))

standard = sequence(convert, resize, crop, normalize, pad)
unpadded = sequence(convert, resize, crop, normalize)
uncropped = sequence(convert, resize, normalize)
bridgetower = sequence(
    convert, _vilt_resize, _cropping(_bridgetower_crop), normalize, pad_to_largest
)
clip = sequence(convert, _clip_resize, crop, normalize, pad)
convnext = sequence(convert, resizing(_convnext_resize), crop, normalize)
detr = sequence(convert, resizing(_detr_resize), normalize, detr_pad)
dpt = sequence(convert, resizing(_dpt_resize), _dpt_ending)
efficientnet = sequence(convert, resize, crop, _efficientnet_values)
eomt = sequence(
    _refusing("do_split_image"),
    convert,
    resizing(_eomt_resize),
    switched("do_pad", _eomt_pad),
    normalize,
)
flava = sequence(_refusing("return_image_mask", "return_codebook_pixels"), unpadded)
idefics = sequence(convert, resizing(_idefics_resize), crop, normalize, pad)
oneformer = sequence(uncropped, lambda _: [Pad(to_largest=True)])
prompt_depth = sequence(_keeps_channels, resizing(_dpt_resize), normalize, _dpt_pad)
sapiens = sequence(convert, resizing(_sapiens_resize), crop, normalize)
seggpt = sequence(_keeps_channels, resize, normalize)
glpn = sequence(convert, resizing(_glpn_resize), normalize)
janus = sequence(convert, resizing(_janus_resize), switched("do_pad", _janus_pad), normalize)
layoutlm_v2 = sequence(_refuse_ocr, _to_bgr, resize)
layoutlm_v3 = sequence(_refuse_ocr, unpadded)
levit = sequence(convert, resizing(_levit_resize), crop, normalize, pad)
llava = sequence(convert, _llava_pad, resize, crop, normalize)
maskformer = sequence(convert, resizing(_maskformer_resize), normalize, lambda b: [b.padding()])
mobilevit = sequence(_mobilevit_convert, resize, crop, OpBuilder.rescale)
perceiver = sequence(convert, _cropping(_perceiver_crop), resize, normalize)
poolformer = sequence(convert, resizing(_poolformer_resize), crop, normalize, pad)
pp_doclayout = sequence(convert, _without_antialias, crop, normalize, pad)
pp_lcnet = sequence(_to_bgr, resizing(_pp_lcnet_resize), crop, partial(normalize, bgr=True))
rt_detr = sequence(convert, lambda build: build.resize(CAPPED, WITHIN, EXACT), normalize, pad)
sam = sequence(convert, resizing(_sam_resize), crop, normalize, pad)
textnet = sequence(convert, resizing(partial(_to_multiples, "textnet")), crop, normalize)
vilt = sequence(convert, _vilt_resize, normalize, pad_to_largest)
yolos = sequence(convert, resizing(_yolos_resize), normalize, detr_pad)

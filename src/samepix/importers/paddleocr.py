"""PaddleOCR's ``inference.yml``, for text detectors, recognisers and orientation classifiers."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from samepix.errors import PipelineError
from samepix.importers import stepwise
from samepix.importers.common import IMAGENET
from samepix.importers.config import Config, Imported, Request
from samepix.importers.stepwise import Unsupported, format_after, height_and_width
from samepix.ops import CenterCrop, Convert, Layout, Normalize, Op, Pad, ReadAs, Resize, checks

# PaddleX caps the longer side for these detectors, and raises the shorter for any other name.
_CAPPED_DETECTORS = re.compile(r"PP-OCRv\d+_(mobile|server|medium|small|tiny)_det")
_NUMBER = r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"
_QUOTIENT = re.compile(f"{_NUMBER}(?:/{_NUMBER})?")
_BACKENDS = {"cv2": "opencv", "pil": "pillow"}
_FILTERS = {
    "nearest": "nearest",
    "linear": "bilinear",
    "bilinear": "bilinear",
    "bicubic": "bicubic",
    "area": "area",
    "box": "box",
    "lanczos4": "lanczos",
}
_LABEL_STEPS = ("Det", "CTC", "Multi", "Cls", "Attn", "SAR", "NRTR")


class _Model(NamedTuple):
    name: str | None  # PaddleX, which runs PaddleOCR 3's models, needs one
    like: str | None

    def bilinear(self, size: Any = None, **sizing: Any) -> Resize:
        return Resize(size, **sizing, filter="bilinear", like=self.like or "opencv")


def translate(source: Config, request: Request) -> Imported:
    named = source.optional("Global", dict)
    name = Config(named or {}, "Global").optional("model_name", str)
    model = _Model(name, stepwise.resizer_named(request))
    preprocess = source.section("PreProcess")
    steps = [_step(entry, source) for entry in preprocess.require("transform_ops", list)]
    preprocess.finish()
    if not steps:
        raise PipelineError("PreProcess.transform_ops lists no steps")
    ops: list[Op] = []
    for step in steps:
        ops += stepwise.config_step_ops(step, request, _STEPS.get(step.name), model)
    if format_after(ops[:1]) is None:
        source.assume("DecodeImage.img_mode = 'RGB'")
        ops.insert(0, Convert("rgb", source="bgr"))
    decoding = [step.values for step in steps if step.name == "DecodeImage"]
    orient = not any(step.get("ignore_orientation") for step in decoding)
    return Imported([ReadAs("opencv"), *ops], source.assumed, orient)


def _step(entry: Any, source: Config) -> Config:
    if not isinstance(entry, dict) or len(entry) != 1:
        raise PipelineError(
            "each of PreProcess.transform_ops must be one name with its settings indented below "
            f"it, as in '- ToCHWImage: null', not {entry!r:.80}"
        )
    [(name, values)] = entry.items()
    return Config({} if values is None else values, str(name), source.assumed)


def _decode(step: Config, model: _Model) -> list[Op]:
    step.optional("ignore_orientation", bool)
    step.choice("channel_first", False, (False,))
    return [Convert(step.choice("img_mode", "RGB", ("BGR", "RGB")).lower(), source="bgr")]


def _detector_resize(step: Config, model: _Model) -> list[Op]:
    if step.optional("keep_ratio", bool):
        raise Unsupported("keep_ratio is not supported", hint="give limit_side_len and limit_type")
    if "image_shape" in step:
        size = checks.size(step.path("image_shape"), step.require("image_shape", list))
        step.ignore("limit_side_len", "limit_type", "resize_long")  # image_shape overrides them
        return [model.bilinear(size, rounding="paddlex")]
    key = "resize_long" if "resize_long" in step else "limit_side_len"
    if model.name is None or "limit_side_len" in step:
        capped = key == "resize_long"
    else:
        capped = bool(_CAPPED_DETECTORS.fullmatch(model.name))
    limit = checks.integer(step.path(key), step.get(key, 960 if capped else 736))
    sizings: dict[str, dict[str, Any]] = {
        "max": {"longer": limit, "only": "shrink"},
        "min": {"shorter": limit, "only": "enlarge"},
        "resize_long": {"longer": limit},
    }
    sizing = sizings[step.choice("limit_type", "max" if capped else "min", sizings)]
    step.assume("max_side_limit = 4000, as in PaddleOCR 3")
    return [model.bilinear(**sizing, multiple_of=32, rounding="paddlex")]


def _recognizer_resize(step: Config, model: _Model) -> list[Op]:
    # These choose a fixed width for evaluation; prediction always lets a long line widen.
    step.ignore("eval_mode", "infer_mode", "character_dict_path")
    height, width = _line_size(step)
    if not step.get("padding", True, bool):
        return [model.bilinear((height, width)), Normalize(0.5, 0.5), Layout("CHW")]
    min_size = height, int(height * (width / height))  # PaddleX derives the width from the ratio
    return [
        model.bilinear((height, width), rounding="paddlex-line"),
        Normalize(0.5, 0.5),
        Pad(min_size, to_largest=True),
        Layout("CHW"),
    ]


def _classifier_resize(step: Config, model: _Model) -> list[Op]:
    box = _line_size(step)
    resize = model.bilinear(box, rounding="paddleocr-line")
    return [resize, Normalize(0.5, 0.5), Pad(box), Layout("CHW")]


def _line_size(step: Config) -> tuple[int, int]:
    shape = step.require("image_shape", list)
    if len(shape) != 3 or shape[0] != 3:
        raise Unsupported(f"image_shape must be [3, height, width], not {shape!r:.80}")
    return checks.size(step.path("image_shape"), shape[1:])


def _resize(step: Config, model: _Model) -> list[Op]:
    backend = _BACKENDS[step.choice("backend", "cv2", _BACKENDS)]
    interpolation = step.get("interpolation", "LINEAR", str)
    if interpolation.lower() not in _FILTERS:
        raise Unsupported(
            f"interpolation={interpolation!r} is not supported", hint="name one filter"
        )
    resize = partial(Resize, filter=_FILTERS[interpolation.lower()], like=model.like or backend)
    shorter = step.optional("resize_short", int)
    if shorter is None:
        return [resize(height_and_width(step, "size"))]
    step.ignore("size")
    return [resize(shorter=shorter, rounding="ultralytics")]  # both round half to even


def _crop(step: Config, model: _Model) -> list[Op]:
    size = height_and_width(step, "size") if "size" in step else step.get("size", 224)
    return [CenterCrop(size, like="transformers")]  # both round an odd margin down


def _normalize(step: Config, model: _Model) -> list[Op]:
    step.choice("channel_num", 3, (3,))
    step.choice("order", "hwc", ("hwc", "chw", "", None))  # where the channel axis is at this step
    mean = step.get("mean", list(IMAGENET[0]), list, float)
    std = step.get("std", list(IMAGENET[1]), list, float)
    like = "torchvision" if model.name is None else "paddlex"
    return [Normalize(mean, std, divisor=_divisor(step), like=like)]


def _divisor(step: Config) -> float:
    """Return the inverse of ``scale``, a number or a quotient, which PaddleOCR would ``eval``."""
    scale = step.get("scale", "1./255.", float, str)
    match = _QUOTIENT.fullmatch(str(scale))
    numerator, denominator = (float(match[1]), float(match[2] or 1)) if match else (0.0, 0.0)
    if not numerator or not denominator:
        raise PipelineError(
            f"{step.path('scale')} must be a positive number, or a quotient such as 1./255., "
            f"not {scale!r:.80}"
        )
    return denominator / numerator


def _labels_only(step: Config, model: _Model) -> list[Op]:
    step.ignore(*step.values)
    return []


_STEPS: dict[str, Callable[[Config, _Model], list[Op]]] = {
    "DecodeImage": _decode,
    "DetResizeForTest": _detector_resize,
    "RecResizeImg": _recognizer_resize,
    "ClsResizeImg": _classifier_resize,
    "ResizeImage": _resize,
    "CropImage": _crop,
    "NormalizeImage": _normalize,
    "ToCHWImage": lambda step, model: [Layout("CHW")],
    "KeepKeys": _labels_only,
    **{f"{kind}LabelEncode": _labels_only for kind in _LABEL_STEPS},
}

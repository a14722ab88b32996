"""``open_clip_config.json``, as the transform that open_clip evaluates the model with."""

from typing import Any

from samepix.core.geometry import Size
from samepix.errors import PipelineError
from samepix.importers import common
from samepix.importers.common import CLIP, COLOR_MODES, FILES_ARE_UPRIGHT
from samepix.importers.config import Config, Imported, Request
from samepix.ops import Convert, Layout, Normalize, Op, ReadAs, Resize, checks
from samepix.ops.resampling import FLOAT_FILTERED

# "random" picks a filter only in training.
_FILTERS = {"bicubic": "bicubic", "bilinear": "bilinear", "random": "bicubic"}
_MODES = ("shortest", "longest", "squash")


def translate(config: Config, request: Request) -> Imported:
    size = _image_size(config.section("model_cfg"))
    data = Config(config.optional("preprocess_cfg", dict) or {}, "preprocess_cfg", config.assumed)
    if (own := data.optional("size")) is not None and checks.size(data.path("size"), own) != size:
        data.assume("preprocess_cfg.size gives way to the model's image_size, as in open_clip")
    checks.choice(data.path("mode"), data.optional("mode") or "RGB", ("RGB",))
    like = common.resizer(request.like, "pillow", data)
    mean, std = data.filled("mean", CLIP[0], float, list), data.filled("std", CLIP[1], float, list)
    tensors = ("uint8",) if request.like is None else None
    ops = [
        ReadAs("torchvision", files="rgb", modes=COLOR_MODES, tensors=tensors),
        *_geometry(data, size, like, takes_tensors=bool(tensors)),
        Convert("rgb"),  # only after the resize, which therefore weights colours by their alpha
        Normalize(mean, std, divisor=255),
    ]
    data.assume(FILES_ARE_UPRIGHT)
    data.ignore("fill_color")
    return Imported([*ops, *data.finish(request), Layout("CHW")], data.assumed)


def _image_size(model: Config) -> Size:
    vision = model.section("vision_cfg")
    tower = vision.optional("timm_model_name", str) or ""
    arguments = vision.optional("timm_model_kwargs", dict) or {}
    if tower.startswith("naflex") or arguments.get("use_naflex") or "genlip_cfg" in model:
        raise PipelineError("a NaFlex model takes patches of each image's own shape, not a square")
    return checks.size(vision.path("image_size"), vision.filled("image_size", 224))


def _geometry(data: Config, size: Size, like: str, takes_tensors: bool) -> list[Op]:
    name = checks.choice("interpolation", data.filled("interpolation", "bicubic"), _FILTERS)
    filter = _FILTERS[name]
    mode = checks.choice("resize_mode", data.filled("resize_mode", "shortest"), _MODES)
    on_tensors = (FLOAT_FILTERED, filter, True) if takes_tensors else None
    method: dict[str, Any] = {"filter": filter, "like": like, "on_tensors": on_tensors}
    if mode == "squash":
        return [Resize(size, **method)]
    if mode == "longest":
        return common.fit_and_pad(size, size, data.filled("fill_color", 0), **method)
    return common.cover_and_crop(size, size, **method)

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
_MODES_BY_STEPS: dict[tuple[str, ...], str] = {
    ("Resize", "CenterCrop"): "shortest",
    ("ResizeKeepRatio", "CenterCrop"): "shortest",
    ("ResizeKeepRatio", "CenterCropOrPad"): "longest",
    ("Resize",): "squash",
}
_LAST_STEPS = ("MaybeConvertMode", "MaybeToTensor", "Normalize")
_DEFAULT_RESIZE = {"max_size": None, "antialias": True, "random_scale_prob": 0}
_DEFAULT_RESIZE |= {"random_aspect_prob": 0}
_MODES = ("shortest", "longest", "squash")


def config_of(transform: Any) -> Config | None:
    """Return the config for which open_clip builds this evaluation transform, if there is one."""
    steps = getattr(transform, "transforms", None)
    if not isinstance(steps, list | tuple):
        return None
    packages = {type(step).__module__.partition(".")[0] for step in steps}
    if not packages <= {"open_clip", "torchvision"} or "open_clip" not in packages:
        return None
    names = tuple(type(step).__name__ for step in steps)
    mode = _MODES_BY_STEPS.get(names[:-3])
    if mode is None or names[-3:] != _LAST_STEPS or steps[-3].mode != "RGB":
        return None
    resize, last_geometry, normalize = steps[0], steps[-4], steps[-1]
    size = checks.size("size", last_geometry.size)
    expected = {**_DEFAULT_RESIZE, "longest": int(mode == "longest")}
    is_shorter_side = names[:2] == ("Resize", "CenterCrop")
    if (
        isinstance(resize.size, int) != is_shorter_side
        or checks.size("size", resize.size) != size
        or any(getattr(resize, key, value) != value for key, value in expected.items())
    ):
        return None
    data = {"resize_mode": mode, "interpolation": resize.interpolation.value}
    data |= {"mean": normalize.mean, "std": normalize.std}
    data |= {"fill_color": last_geometry.fill} if mode == "longest" else {}
    return Config({"model_cfg": {"vision_cfg": {"image_size": size}}, "preprocess_cfg": data})


def translate(config: Config, request: Request, adapts: bool = False) -> Imported:
    """Translate a config. With ``adapts``, tensors are resized as such although ``like`` is set."""
    size = _image_size(config.section("model_cfg"))
    data = Config(config.optional("preprocess_cfg", dict) or {}, "preprocess_cfg", config.assumed)
    if (own := data.optional("size")) is not None and checks.size(data.path("size"), own) != size:
        data.assume("preprocess_cfg.size gives way to the model's image_size, as in open_clip")
    checks.choice(data.path("mode"), data.optional("mode") or "RGB", ("RGB",))
    like = common.resizer(request.like, "pillow", data)
    mean, std = data.filled("mean", CLIP[0], float, list), data.filled("std", CLIP[1], float, list)
    tensors = ("uint8",) if adapts or request.like is None else None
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

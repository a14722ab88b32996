"""timm's ``config.json``, as the transform that timm evaluates the model with."""

import math
from dataclasses import asdict
from typing import Any

from samepix.arithmetic.resize.pillow import FILTERS
from samepix.core.geometry import Size
from samepix.errors import PipelineError
from samepix.importers import common
from samepix.importers.common import FILES_ARE_UPRIGHT, FORMATS, IMAGENET, modes_except
from samepix.importers.config import Config, Imported, Request
from samepix.ops import CenterCrop, Convert, Layout, Normalize, Op, ReadAs, Resize, checks

_CROP_MODES = ("center", "squash", "border")
_MODEL_KEYS = (
    *("architecture", "tag", "source", "url", "file", "hf_hub_id", "hf_hub_filename"),
    *("state_dict", "custom_load", "first_conv", "classifier", "global_pool", "num_features"),
    *("pool_size", "test_pool_size", "min_input_size", "fixed_input_size", "num_classes"),
    *("labels", "label_names", "label_descriptions", "label_offset"),
    *("license", "description", "origin_url", "paper_name", "paper_ids", "notes"),
)


def translate(source: Any, request: Request) -> Imported:
    config = source if isinstance(source, Config) else _config_of(source)
    # The first configs were flat. In later ones, the rest of the file describes the network.
    data = config.section("pretrained_cfg") if "pretrained_cfg" in config else config
    if data is config:
        config.require("input_size")
    model = Config(config.optional("model_args", dict) or {}, "model_args")
    channels, size = _input_size(data, model)
    mean = _constant(data, "mean", IMAGENET[0], channels)
    std = _constant(data, "std", IMAGENET[1], channels)
    # With one mean, the transform keeps any image's channels. With three, it takes any three.
    own_mode = "L" if channels == 1 else "RGB"
    modes = (own_mode,) if len(mean) == len(std) == 1 else modes_except("YCbCr", "LAB", "HSV")
    ops = [
        ReadAs("torchvision", modes=modes),
        Convert(FORMATS[channels], source="rgb", like="pillow" if channels == 1 else "opencv"),
        *_geometry(data, size, mean, common.resizer(request.like, "pillow", data)),
        Normalize(mean, std, divisor=255),
    ]
    for key in ("test_input_size", "test_crop_pct"):
        if data.optional(key) is not None:
            data.assume(f"{data.path(key)} is not used, as with timm's use_test_size=False")
    data.assume(FILES_ARE_UPRIGHT)
    data.ignore(*_MODEL_KEYS)
    return Imported([*ops, *data.finish(request), Layout("CHW")], data.assumed)


def _config_of(live: Any) -> Config:
    """Return the config of a live model, or of its ``pretrained_cfg``."""
    values = getattr(live, "pretrained_cfg", live)
    values = asdict(values) if hasattr(values, "__dataclass_fields__") else values
    given = Config(values).values
    return Config({key: value for key, value in given.items() if value is not None})


def _input_size(data: Config, model: Config) -> tuple[int, Size]:
    shape = data.filled("input_size", (3, 224, 224), list)
    if len(shape) != 3:
        raise PipelineError(f"input_size must be [channels, height, width], not {shape!r}")
    channels = model.optional("in_chans", int) or checks.integer("input_size", shape[0])
    if channels not in FORMATS:
        raise PipelineError(
            f"the model takes {channels} channels, and timm's transform makes gray or RGB",
            hint="write this pipeline's ops out instead",
        )
    # A network that is rebuilt for another fixed size overrides the size of its weights.
    is_flexible = (
        model.optional("dynamic_img_size")
        or model.optional("use_naflex")
        or model.optional("strict_img_size") is False
    )
    built_for = model.optional("img_size")
    if built_for and data.optional("fixed_input_size") and not is_flexible:
        return channels, checks.size("model_args.img_size", built_for)
    return channels, checks.size("input_size", shape[1:])


def _constant(data: Config, key: str, default: Any, channels: int) -> list[float]:
    values = [checks.number(key, value) for value in data.filled(key, default, list)]
    if len(values) not in (1, channels):
        raise PipelineError(
            f"{data.path(key)} has {len(values)} values, and the model takes {channels} channel(s)",
            hint="give one value for each",
        )
    return values


def _geometry(data: Config, size: Size, mean: list[float], like: str) -> list[Op]:
    fraction = data.filled("crop_pct", 0.875, float)
    if not 0.001 <= fraction <= 1000:
        raise PipelineError(
            f"crop_pct must be a share of the side, such as 0.875, not {fraction!r}"
        )
    box = math.floor(size[0] / fraction), math.floor(size[1] / fraction)
    filter = checks.choice("interpolation", data.filled("interpolation", "bicubic"), FILTERS)
    mode = checks.choice("crop_mode", data.filled("crop_mode", "center"), _CROP_MODES)
    if mode == "squash":
        return [Resize(box, filter=filter, like=like), CenterCrop(size)]
    if mode == "border":
        fill = [round(255 * value) for value in mean]
        return common.fit_and_pad(box, size, fill, filter=filter, like=like)
    return common.cover_and_crop(box, size, filter=filter, like=like)

"""Builds and caches the pipeline for a processor's settings, which each call may override."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import PIL

from samepix.errors import PipelineError
from samepix.importers.config import Config
from samepix.importers.transformers import channels_first, ops_of
from samepix.importers.transformers.builder import OpBuilder
from samepix.importers.transformers.classes import PROCESSORS
from samepix.importers.transformers.inputs import without_conversion
from samepix.ops import Cast
from samepix.pipeline import Pipeline

_PER_CALL = ("return_tensors", "device", "input_data_format", "data_format", "disable_grouping")
_PILLOW_NUMBERS = {"nearest-exact": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3}
_BUILT_IN = ("image_mean", "background_color")


class ProcessorPipeline(NamedTuple):
    pipeline: Pipeline
    unconverted: tuple[int, ...]  # the channel counts that work without do_convert_rgb


class ProcessorInfo(NamedTuple):
    """The properties of an accelerated processor that no call can change."""

    name: str  # of the class, without the backend's suffix
    on_pillow: bool
    dtype: str | None

    def pipeline_for(
        self, settings: Mapping[str, Any], attributes: Mapping[str, Any]
    ) -> ProcessorPipeline:
        given = {key: value for key, value in settings.items() if key not in _PER_CALL}
        built = {key: attributes.get(key) for key in _BUILT_IN}
        return _build_pipeline(self, _ENCODER.encode([given, built]))


def _to_json(value: Any) -> object:
    """Convert a setting for JSON. An unknown type becomes a string, which validation rejects."""
    if type(value).__name__ == "InterpolationMode" and value.value in _PILLOW_NUMBERS:
        return _PILLOW_NUMBERS[value.value]
    if type(value).__name__ == "SizeDict":  # as dict(value), which is several times slower
        return {key: side for key, side in vars(value).items() if side is not None}
    return repr(value)


_ENCODER = json.JSONEncoder(default=_to_json)


@lru_cache(maxsize=256)
def _build_pipeline(info: ProcessorInfo, encoded: str) -> ProcessorPipeline:
    given, built = json.loads(encoded)
    config, processor = Config(given), PROCESSORS[info.name]
    like = f"pillow-{PIL.__version__}" if info.on_pillow else "torchvision"
    steps = OpBuilder(config, processor.defaults, like, built)
    ops = ops_of(info.name, processor, steps)
    for key in given:
        if not config.has_read(key):
            raise PipelineError(f"the setting {key!r} is not understood, and may change pixels")
    unconverted: tuple[int, ...] = ()
    if not steps.is_on("do_convert_rgb"):
        ops, unconverted = without_conversion(ops, info.on_pillow)
    if info.dtype is not None:
        ops.append(Cast(info.dtype))
    return ProcessorPipeline(Pipeline(*channels_first(ops)), unconverted)

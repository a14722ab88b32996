"""Reads the class, backend and settings of a live transformers processor of any release."""

import copy
import inspect
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from samepix.errors import PipelineError
from samepix.importers.transformers.classes import PROCESSORS, VIDEO_PROCESSORS
from samepix.importers.transformers.processor import Processor

RELEASES = "samepix works with transformers 4.57 and 5.x"
# The probes cover the ways in which releases differ from this one on.
_OLDEST_RELEASE = (4, 57)
# The attributes of a whole processor that hold its image and video processors.
_PARTS = ("image_processor", "video_processor")
_TORCHVISION_BASES = {"TorchvisionBackend", "BaseImageProcessorFast"}
_FILTER_NUMBERS = {"nearest-exact": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3}
_BUILT_IN = (
    "image_mean",
    "background_color",
    "high_res_background_color",
    "max_image_size",
    "max_num_tiles",
)
_ROUNDING = {"float16": 1e-3, "bfloat16": 8e-3}  # what a cast adds to a bound
UNSAMPLED: dict[str, Any] = {"do_sample_frames": False, "return_metadata": False}
_AREA_KEYS = ("min_pixels", "max_pixels")
# A class may hand its image step other values of these than the call has.
_NOT_MERGED = ("do_reduce_labels", "return_tensors", "device", "input_data_format", "data_format")


class ProcessorClass(NamedTuple):
    """A supported class of the installed transformers."""

    name: str  # without the backend's suffix
    on_pillow: bool
    parameters: tuple[str, ...]  # those of `preprocess`, starting with the images or videos
    keywords: frozenset[str]  # all that `preprocess` takes

    @property
    def row(self) -> Processor:
        return PROCESSORS.get(self.name) or VIDEO_PROCESSORS[self.name]

    @property
    def resizer(self) -> str:
        return f"pillow-{PIL.__version__}" if self.on_pillow else "torchvision"

    @property
    def is_video(self) -> bool:
        return self.name in VIDEO_PROCESSORS


def installed_release() -> str:
    return str(sys.modules["transformers"].__version__)


def has_base(kind: type, name: str) -> bool:
    return any(base.__name__ == name for base in kind.__mro__)


def parts_of(whole: Any) -> dict[str, Any]:
    """Return the image and video processors of a whole processor, by their attributes' names."""
    return {name: part for name in _PARTS if (part := getattr(whole, name, None)) is not None}


def built_attributes(processor: Any) -> dict[str, Any]:
    """Return the attributes that a few steps read from the processor, whatever a call says."""
    return {key: plain(getattr(processor, key, None)) for key in _BUILT_IN}


@cache
def class_of(kind: Any) -> ProcessorClass:
    """Describe a processor's class, or raise if it is not supported."""
    if not has_base(kind, "ImageProcessingMixin"):
        raise PipelineError(
            f"samepix takes a transformers image or video processor, not a {kind.__name__}"
        )
    if not kind.__module__.startswith("transformers.models."):
        raise PipelineError(
            f"{kind.__name__} is defined in {kind.__module__}, not in transformers, so its "
            "behaviour is unknown"
        )
    name = re.sub("(Fast|Pil)$", "", kind.__name__).replace("FeatureExtractor", "ImageProcessor")
    is_too_old = tuple(map(int, installed_release().split(".")[:2])) < _OLDEST_RELEASE
    if is_too_old or not (name in PROCESSORS or name in VIDEO_PROCESSORS):
        raise PipelineError(
            f"{kind.__name__} of transformers {installed_release()} is not supported",
            hint=f"{RELEASES}, for the classes that its manual lists",
        )
    on_pillow = not any(has_base(kind, base) for base in _TORCHVISION_BASES)
    parameters = tuple(_parameters(kind))
    has_backend = not on_pillow or has_base(kind, "PilBackend")
    declared = kind.valid_kwargs.__annotations__ if has_backend else ()
    keywords = frozenset([*parameters[1:], *declared, "return_tensors"])
    return ProcessorClass(name, on_pillow, parameters, keywords)


@cache
def _parameters(kind: Any) -> dict[str, Any]:
    """Return the named parameters of ``preprocess`` after ``self``, with their defaults."""
    _, *parameters = inspect.signature(kind.preprocess).parameters.values()
    return {
        each.name: None if each.default is each.empty else each.default
        for each in parameters
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }


def merged_keywords(processor: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return each keyword that the class takes: the call's value, or else the processor's."""
    defaults = _parameters(processor.__class__)
    merged = {}
    for key in sorted(class_of(processor.__class__).keywords):
        own = getattr(processor, key, None) if defaults.get(key) is None else defaults[key]
        # A named parameter takes None to mean the processor's value.
        is_given = key in keywords and not (key in defaults and keywords[key] is None)
        merged[key] = keywords[key] if is_given else own
    return merged


def settings_of(processor: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a call with these keywords, as a config would hold them."""
    settings = merged_keywords(processor, keywords)
    for key in class_of(processor.__class__).row.defaults.keys() - settings.keys():
        # A release that lacks a switch never runs its step.
        if hasattr(processor, key) or key.startswith("do_"):
            settings[key] = getattr(processor, key, None)
    final = _final_keywords(processor, keywords)
    if "interpolation" in final:
        final["resample"] = final["interpolation"]
    if final.get("size") is not None:
        settings |= {key: None for key in _AREA_KEYS if key in settings and key not in final}
    settings |= {key: final[key] for key in settings.keys() & final.keys() - set(_NOT_MERGED)}
    return {key: plain(value) for key, value in sorted(settings.items()) if not callable(value)}


class _Intercepted(Exception):
    pass


def _final_keywords(processor: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords that reach the class's ``_preprocess``, if it has such a method.

    Releases merge sizes and their older spellings by differing rules, so they are left to do it.
    """
    final: dict[str, Any] = {}

    def intercept(*_: Any, **named: Any) -> None:
        final.update(named)
        raise _Intercepted

    if hasattr(processor, "_preprocess"):
        spy, kind = copy.copy(processor), class_of(processor.__class__)
        vars(spy)["_preprocess"] = intercept
        with suppress(Exception):  # if the call itself is at fault, the probes find that
            if kind.is_video:
                spy(np.zeros((2, 8, 8, 3), np.uint8), **{**keywords, **UNSAMPLED})
            else:
                spy([PIL.Image.new("RGB", (8, 8))] * 2, **keywords)
    return final


def plain(value: Any) -> Any:
    """Return a setting as JSON data. An unknown type becomes a string, which validation rejects."""
    if isinstance(value, Enum):
        return _FILTER_NUMBERS.get(value.value, value.value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if type(value).__name__ == "SizeDict":
        return {key: side for key, side in vars(value).items() if side is not None}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    return plain(value.tolist()) if hasattr(value, "tolist") else repr(value)


def usual_return_tensors() -> str:
    return "pt" if "torch" in sys.modules else "np"


def is_pixels(key: str) -> bool:
    return "pixel_values" in key


def as_mapping(result: Any) -> Mapping[str, Any]:
    """Return a processor's result as a mapping. Idefics returns its pixels bare."""
    return result if isinstance(result, Mapping) else {"pixel_values": result}


def is_within(bound: float, ours: Any, theirs: Any) -> bool:
    """Return whether a class has a bound, and two arrays agree within that share of their range."""
    if not bound:
        return False
    bound += _ROUNDING.get(str(theirs.dtype).removeprefix("torch."), 0)
    ours, theirs = as_float32(ours), as_float32(theirs)
    return bool(np.abs(ours - theirs).max() <= bound * max(np.ptp(theirs), np.abs(theirs).max()))


def as_float32(array: Any) -> Any:
    return np.asarray(array.float().cpu() if hasattr(array, "is_cuda") else array, np.float32)

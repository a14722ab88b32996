"""transformers' image processors, from the configs that they save or from live objects."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from samepix.errors import PipelineError
from samepix.importers.config import Config, Imported, Request
from samepix.importers.transformers import live, probing
from samepix.importers.transformers.builder import OpBuilder
from samepix.importers.transformers.classes import MODEL_TYPES, PROCESSORS, VIDEO_PROCESSORS
from samepix.importers.transformers.inputs import with_reading
from samepix.importers.transformers.processor import Processor
from samepix.importers.transformers.quirks import Quirk, Quirks
from samepix.importers.transformers.release_4_57 import behaviour_of
from samepix.ops import Layout, Op, Patchify
from samepix.pipeline import Pipeline

_OLD_RELEASE = re.compile(r"transformers-4(\.57(\.\d+)?)?")
_NEW_RELEASE = re.compile(r"transformers(-5(\.27(\.\d+)?)?)?")
_CLASS_KEYS = ("video_processor_type", "image_processor_type", "feature_extractor_type")
# These say how a processor was saved, or what its call returns apart from the pixels.
_METADATA_KEYS = (
    *_CLASS_KEYS,
    *("processor_class", "tokenizer_class", "chat_template", "transformers_version"),
    *("data_format", "input_data_format", "return_tensors", "device", "disable_grouping"),
    *("image_seq_length", "model_input_names", "do_reduce_labels", "reduce_labels"),
)
# ViT's first configs named no class, and had no more than these.
_VIT_KEYS = {
    *("do_resize", "size", "resample", "do_rescale", "rescale_factor"),
    *("do_normalize", "image_mean", "image_std", "do_convert_rgb"),
}


def translate(source: Any, request: Request) -> Imported:
    if not isinstance(source, Config):
        return _from_live(source, request)
    config = source
    if "image_processor" in config:  # the other keys are for text, audio and video
        caller = {"processor_class": config.values.get("processor_class")}
        section = config.section("image_processor")
        config = Config({**caller, **section.values}, section.name, section.assumed)
    written = _class_named(config) or _class_of_model(config, request)
    name = re.sub("(Fast|Pil)$", "", written).replace("FeatureExtractor", "ImageProcessor")
    name = name.replace("Qwen2_5_VL", "Qwen2VL")  # as that model's first configs had it
    processor = PROCESSORS.get(name) or VIDEO_PROCESSORS.get(name)
    if processor is None or written in request.custom:
        return Imported(request.custom_ops(written, config.values, "processor"), config.assumed)
    like = request.like or ""
    if _OLD_RELEASE.fullmatch(like):
        build = _builder_for_4_57(config, name, processor, is_fast=written.endswith("Fast"))
    elif like.startswith("transformers") and not _NEW_RELEASE.fullmatch(like):
        raise PipelineError(
            f"like={like!r} is not a release whose defaults are known without it",
            hint="use 'transformers-4.57' or 'transformers-5.27', or load the live processor",
        )
    else:
        backend = "torchvision" if _NEW_RELEASE.fullmatch(like) else request.like
        if processor.only_on_pillow and (not like or _NEW_RELEASE.fullmatch(like)):
            backend = "pillow"
        build = OpBuilder(config, processor.defaults, backend)
    return _imported(name, processor, build, request)


def _imported(name: str, processor: Processor, build: OpBuilder, request: Request) -> Imported:
    is_video = name in VIDEO_PROCESSORS
    ops = with_reading(ops_of(name, processor, build), build, is_video)
    ops += build.config.finish(request)
    ops = channels_first(ops, "FCHW" if is_video else "CHW")
    orient = Quirk.IGNORES_ORIENTATION not in build.quirks.active
    return Imported(ops, build.config.assumed, orient)


def _builder_for_4_57(config: Config, name: str, processor: Processor, is_fast: bool) -> OpBuilder:
    if (behaviour := behaviour_of(name, is_fast, "image_mean" in config)) is None:
        raise PipelineError(f"transformers 4.57 has no {name}", hint="leave like out")
    backend = "pillow" if behaviour.on_pillow else "torchvision"
    config.assume(f"the backend is {backend}, as AutoImageProcessor chooses in transformers 4.57")
    defaults = {**processor.defaults, **behaviour.defaults}
    build = OpBuilder(config, defaults, backend, quirks=Quirks(behaviour.quirks))
    build.ignored_switches.update(behaviour.ignored)
    return build


def _from_live(source: Any, request: Request) -> Imported:
    """Translate a live processor, with the quirks under which its pixels are reproduced."""
    if request.like is not None:
        raise PipelineError("a live processor has its own backend and release, so leave like out")
    processor = next(iter(live.parts_of(source).values()), source)
    kind, caller = live.class_of(processor.__class__), {"processor_class": type(source).__name__}

    def imported(settings: Mapping[str, Any], quirks: Quirks) -> tuple[Imported, float]:
        config = Config(settings)
        config.ignore(*(key for key, value in settings.items() if value is False))
        config.assume(f"the arithmetic is that of transformers {live.installed_release()}")
        build = OpBuilder(config, kind.row.defaults, kind.resizer, quirks=quirks)
        return _imported(kind.name, kind.row, build, request), build.bound

    def pipeline(settings: Mapping[str, Any], quirks: Quirks) -> tuple[Pipeline, float]:
        result, bound = imported(settings, quirks)
        return Pipeline(*result.ops), bound

    quirks = Quirks(probing.quirks_of(processor, pipeline))
    return imported(live.settings_of(processor, {}) | caller, quirks)[0]


def ops_of(name: str, processor: Processor, build: OpBuilder) -> list[Op]:
    """Return a class's ops. Keys that are still unread afterwards are not understood."""
    config, ops = build.config, processor.family(build)
    build.ignore_unused(name)
    # A setting of the class that is still unread belongs to a step that is off.
    config.ignore(*_METADATA_KEYS, *processor.defaults, *processor.other_keys)
    config.ignore(*(key for key, value in config.values.items() if _has_no_effect(str(key), value)))
    return ops


def channels_first(ops: Sequence[Op], axes: str = "CHW") -> list[Op]:
    """Append a layout, unless the result is patches, which already have their order."""
    return [*ops] if any(isinstance(op, Patchify) for op in ops) else [*ops, Layout(axes)]


def _has_no_effect(key: str, value: Any) -> bool:
    if key == "auto_map" and isinstance(value, Mapping):
        # Otherwise the model brings code of its own, which may do anything under a known name.
        return not value.keys() & {"AutoImageProcessor", "AutoFeatureExtractor"}
    return value is None or key.startswith("_")


def _class_named(config: Config) -> str | None:
    return next(filter(None, (config.optional(key, str) for key in _CLASS_KEYS)), None)


def _class_of_model(config: Config, request: Request) -> str:
    document = request.read_sibling("config.json")
    model = Config(document if isinstance(document, dict) else {}, "config.json")
    name: str | None = model.optional("image_processor_type", str)
    if name:
        reason = "config.json names"
    elif model_type := model.optional("model_type", str):
        name = MODEL_TYPES.get(model_type, model_type)
        reason = f"goes with the model_type {model_type!r} in config.json"
    elif _is_like_vit(config.values):
        name, reason = "ViTImageProcessor", "has just these keys; no file names a class"
    else:
        raise PipelineError(
            "it names no processor class, and the meaning of its keys depends on that",
            hint="add 'image_processor_type' to it, or put the model's config.json beside it",
        )
    config.assume(f"image_processor_type = {name!r}, which {reason}")
    return str(name)


def _is_like_vit(values: Mapping[str, Any]) -> bool:
    size = values.get("size")
    is_exact = "height" in size if isinstance(size, dict) else size is not None
    return is_exact and values.keys() <= _VIT_KEYS

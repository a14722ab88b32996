"""The stand-in's class: a subclass of the original's, of the same name, with its own `preprocess`.

A processor checks the class of its image processor when it is built and saved, so a wrapper would
not do. All that is ours lives in the class, because an instance's attributes are what is saved.
"""

import copy
import importlib
import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar

from samepix.dropin.transformers import probes
from samepix.dropin.transformers.allocation import OutputAllocator, checked_device, torch
from samepix.dropin.transformers.call import ProcessorCall
from samepix.dropin.transformers.inputs import InputOptions
from samepix.dropin.transformers.outputs import NEVER_TENSORS, OUTPUTS
from samepix.dropin.transformers.pipelines import ProcessorInfo
from samepix.errors import InputError, PipelineError, about
from samepix.importers.transformers.classes import PROCESSORS

# What it inherits and relies on, apart from pixels: keywords over attributes, and loading.
_INHERITED = ("_merge_and_standardize_kwargs", "_prepare_images_structure", "valid_kwargs")


class AcceleratedProcessor:
    _original_class: ClassVar[Any]
    _kind: ClassVar[ProcessorInfo]
    _device: ClassVar[str | None]

    def preprocess(self: Any, images: Any, *labels: Any, **keywords: Any) -> Any:
        """The original's outputs for these images, computed by samepix."""
        try:
            settings = self._call_settings(labels, keywords)
            call = self._planned_call(images, settings, keywords.get("device"))
            outputs = OUTPUTS[PROCESSORS[self._kind.name].returns](call)
        except PipelineError as error:
            raise about(error, type(self).__name__) from None
        return _converted(outputs, settings.get("return_tensors"))

    def _call_settings(self: Any, labels: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        known = self.valid_kwargs.__annotations__
        given = {key: value for key, value in keywords.items() if key not in known}
        if labels:
            _, _, *names = inspect.signature(self._original_class.preprocess).parameters
            given |= dict(zip([*names, *["argument"] * len(labels)], labels, strict=False))
        for key, value in given.items():
            if value is not None:
                raise PipelineError(
                    f"the keyword {key!r} is not understood, and may change the outputs",
                    hint="only images are accelerated, so keep the original for labels",
                )
        try:
            return self._merge_and_standardize_kwargs(
                **{key: value for key, value in keywords.items() if key in known}
            )
        except (TypeError, ValueError, IndexError) as error:
            raise PipelineError(f"among the keywords {', '.join(keywords)}: {error}") from None

    def _planned_call(
        self: Any, given: Any, settings: Mapping[str, Any], asked: Any
    ) -> ProcessorCall:
        kind: ProcessorInfo = self._kind
        pipeline, unconverted = kind.prepared(settings, vars(self))
        try:
            images = self._prepare_images_structure(given)
        except (TypeError, ValueError, OSError, RuntimeError, IndexError) as error:
            raise InputError(f"{type(self).__name__} cannot take these images: {error}") from error
        is_nested = len(images) and isinstance(images[0], list | tuple)
        prompts = images if is_nested else [images]
        flat = [image for prompt in prompts for image in prompt]
        if not flat:
            raise InputError("the list of images is empty", hint="give at least one")
        converts, layout = bool(settings["do_convert_rgb"]), settings.get("input_data_format")
        return ProcessorCall(
            given,
            InputOptions(converts, kind.on_pillow, layout, unconverted).adopted(flat),
            list(map(len, prompts)),
            settings,
            self._memory_for(flat[0], settings, asked),
            pipeline,
            lambda changes: kind.prepared({**settings, **changes}, vars(self)).pipeline,
        )

    def _memory_for(self, image: Any, settings: Mapping[str, Any], asked: Any) -> OutputAllocator:
        """The call's device comes first, then ours, the original's, and that of the images."""
        own = None if self._kind.on_pillow else settings.get("device")
        held = image.device if hasattr(image, "is_cuda") else "cpu"
        device = next(each for each in (asked, self._device, own, held) if each is not None)
        memory = OutputAllocator(checked_device(device), tensors=not self._kind.on_pillow)
        wanted = settings.get("return_tensors")
        if wanted not in (None, "pt", "np"):
            raise PipelineError(f"return_tensors must be 'pt', 'np' or None, not {wanted!r}")
        if wanted == "np" and (memory.on_card or self._kind.dtype == "bfloat16"):
            what = "pixels on a card" if memory.on_card else "bfloat16"
            raise PipelineError(f"return_tensors='np' cannot hold {what}", hint="ask for 'pt'")
        return memory

    def __reduce__(self) -> tuple[Any, ...]:
        from samepix import pickles

        return pickles.of_processor(self, _transformers().__version__)


@cache
def _transformers(module: str = "") -> Any:
    return importlib.import_module(f"transformers{module}")


def _converted(outputs: dict[str, Any], return_tensors: Any) -> Any:
    kept = {key: outputs.pop(key) for key in NEVER_TENSORS if key in outputs}
    container = _transformers(".image_processing_base").BatchFeature
    if return_tensors == "pt" and all(map(torch().is_tensor, outputs.values())):
        return_tensors = None  # the conversion would only inspect each value
    try:
        feature = container(outputs, tensor_type=return_tensors)
    except ValueError:
        raise InputError(
            "the images give results of different shapes, which cannot be one tensor",
            hint="pass return_tensors=None, or settings that pad them",
        ) from None
    feature.data.update(kept)
    return feature


def _instance(kind: Any, attributes: Mapping[str, Any]) -> Any:
    instance = object.__new__(kind)
    vars(instance).update(attributes)
    return instance


def original_of(processor: Any) -> Any:
    """The processor itself, or for a stand-in, an original with its settings."""
    if isinstance(processor, AcceleratedProcessor):
        return _instance(processor._original_class, vars(processor))
    kind = type(processor)
    if hasattr(processor, "image_processor"):
        raise PipelineError(
            f"a {kind.__name__} holds more than an image processor",
            hint="write processor.image_processor = accelerate(processor.image_processor)",
        )
    if not any(base.__name__ == "ImageProcessingMixin" for base in kind.__mro__):
        raise PipelineError(
            f"accelerate takes a transformers image processor, not a {kind.__name__}"
        )
    if not kind.__module__.startswith("transformers.models."):
        raise PipelineError(
            f"{kind.__name__} is defined in {kind.__module__}, not in transformers, so what it "
            "does is not known"
        )
    if kind.__name__.removesuffix("Pil") not in PROCESSORS or not all(
        hasattr(processor, name) for name in _INHERITED
    ):
        version = _transformers().__version__
        raise PipelineError(f"{kind.__name__} of transformers {version} is not supported")
    return processor


def stand_in_for(original: Any, device: str | None, dtype: str | None) -> Any:
    kind: type = type(original)
    return _instance(_class_for(kind, device, dtype), copy.deepcopy(vars(original)))


@cache
def _class_for(original: type, device: str | None, dtype: str | None) -> type:
    name = original.__name__
    kind = ProcessorInfo(name.removesuffix("Pil"), name.endswith("Pil"), dtype)
    members = {"_original_class": original, "_kind": kind, "_device": device}
    return type(name, (AcceleratedProcessor, original), {"__doc__": original.__doc__, **members})


def _restored(
    original: type, device: str | None, dtype: str | None, attributes: dict[str, Any], version: str
) -> Any:
    """Pickles of format 1 name this function."""
    stand_in = _instance(_class_for(original, device, dtype), attributes)
    if version != _transformers().__version__:  # the probes spoke only for that release
        probes.hold(stand_in, original_of(stand_in))
    return stand_in

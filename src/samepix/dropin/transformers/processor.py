"""The accelerated class: a subclass of the original, with its name and a new `preprocess`.

transformers checks the class of an image processor when it builds or saves a processor, so a
wrapper would not work. Our state is in the class, because an instance's attributes are saved.
"""

import copy
import importlib
import inspect
from collections.abc import Mapping
from functools import cache
from itertools import chain, repeat
from typing import Any, ClassVar

from samepix.dropin.allocation import OutputAllocator, checked_device, torch
from samepix.dropin.transformers import probes
from samepix.dropin.transformers.call import ProcessorCall
from samepix.dropin.transformers.inputs import InputOptions
from samepix.dropin.transformers.outputs import NEVER_TENSORS, OUTPUTS
from samepix.dropin.transformers.pipelines import ProcessorInfo
from samepix.errors import InputError, PipelineError, about
from samepix.importers.transformers.classes import PROCESSORS

# The inherited members that it needs, to merge keywords with attributes and to load images.
_INHERITED = ("_merge_and_standardize_kwargs", "_prepare_images_structure", "valid_kwargs")


class AcceleratedProcessor:
    _original_class: ClassVar[Any]
    _info: ClassVar[ProcessorInfo]
    _device: ClassVar[str | None]

    def preprocess(self: Any, images: Any, *labels: Any, **keywords: Any) -> Any:
        """Return the original's outputs for these images, computed by samepix."""
        try:
            settings = self._call_settings(labels, keywords)
            call = self._planned_call(images, settings, keywords.get("device"))
            outputs = OUTPUTS[PROCESSORS[self._info.name].returns](call)
        except PipelineError as error:
            raise about(error, type(self).__name__) from None
        return _batch_feature(outputs, settings.get("return_tensors"))

    def _call_settings(self: Any, labels: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        known = self.valid_kwargs.__annotations__
        given = {key: value for key, value in keywords.items() if key not in known}
        if labels:
            _, _, *names = inspect.signature(self._original_class.preprocess).parameters
            given.update(zip(chain(names, repeat("argument")), labels, strict=False))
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
        self: Any, given: Any, settings: Mapping[str, Any], device: Any
    ) -> ProcessorCall:
        info: ProcessorInfo = self._info
        pipeline, unconverted = info.pipeline_for(settings, vars(self))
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
            InputOptions(converts, info.on_pillow, layout, unconverted).adapted(flat),
            list(map(len, prompts)),
            settings,
            self._allocator(flat[0], settings, device),
            pipeline,
            lambda changes: info.pipeline_for({**settings, **changes}, vars(self)).pipeline,
        )

    def _allocator(self, image: Any, settings: Mapping[str, Any], device: Any) -> OutputAllocator:
        """Choose the device: the call's, else `accelerate`'s, the original's or the images'."""
        configured = None if self._info.on_pillow else settings.get("device")
        image_device = image.device if hasattr(image, "is_cuda") else "cpu"
        choices = device, self._device, configured, image_device
        device = next(choice for choice in choices if choice is not None)
        allocator = OutputAllocator(checked_device(device), tensors=not self._info.on_pillow)
        wanted = settings.get("return_tensors")
        if wanted not in (None, "pt", "np"):
            raise PipelineError(f"return_tensors must be 'pt', 'np' or None, not {wanted!r}")
        if wanted == "np" and (allocator.on_gpu or self._info.dtype == "bfloat16"):
            what = "pixels on a GPU" if allocator.on_gpu else "bfloat16"
            raise PipelineError(f"return_tensors='np' cannot hold {what}", hint="ask for 'pt'")
        return allocator

    def __reduce__(self) -> tuple[Any, ...]:
        from samepix import pickles

        state = self._original_class, self._device, self._info.dtype
        return pickles.of_processor(*state, vars(self), _transformers().__version__)


@cache
def _transformers(module: str = "") -> Any:
    return importlib.import_module(f"transformers{module}")


def _batch_feature(outputs: dict[str, Any], return_tensors: Any) -> Any:
    lists = {key: outputs.pop(key) for key in NEVER_TENSORS if key in outputs}
    container = _transformers(".image_processing_base").BatchFeature
    if return_tensors == "pt" and all(map(torch().is_tensor, outputs.values())):
        return_tensors = None  # the conversion would only inspect each value
    try:
        feature = container(outputs, tensor_type=return_tensors)
    except ValueError:
        raise InputError(
            "the images' results differ in shape, so they cannot be one tensor",
            hint="pass return_tensors=None, or settings that pad them",
        ) from None
    feature.data.update(lists)
    return feature


def _instance(cls: Any, attributes: Mapping[str, Any]) -> Any:
    instance = object.__new__(cls)
    vars(instance).update(attributes)
    return instance


def original_of(processor: Any) -> Any:
    """Return a supported processor itself, or an unaccelerated copy of an accelerated one."""
    if isinstance(processor, AcceleratedProcessor):
        return _instance(processor._original_class, vars(processor))  # noqa: SLF001
    cls = type(processor)
    if hasattr(processor, "image_processor"):
        raise PipelineError(
            f"a {cls.__name__} holds more than an image processor",
            hint="write processor.image_processor = accelerate(processor.image_processor)",
        )
    if not any(base.__name__ == "ImageProcessingMixin" for base in cls.__mro__):
        raise PipelineError(
            f"accelerate takes a transformers image processor, not a {cls.__name__}"
        )
    if not cls.__module__.startswith("transformers.models."):
        raise PipelineError(
            f"{cls.__name__} is defined in {cls.__module__}, not in transformers, so its "
            "behaviour is unknown"
        )
    if cls.__name__.removesuffix("Pil") not in PROCESSORS or not all(
        hasattr(processor, name) for name in _INHERITED
    ):
        version = _transformers().__version__
        raise PipelineError(f"{cls.__name__} of transformers {version} is not supported")
    return processor


def accelerated_copy(original: Any, device: str | None, dtype: str | None) -> Any:
    cls: type = type(original)
    return _instance(_class_for(cls, device, dtype), copy.deepcopy(vars(original)))


@cache
def _class_for(original: type, device: str | None, dtype: str | None) -> type:
    name = original.__name__
    info = ProcessorInfo(name.removesuffix("Pil"), name.endswith("Pil"), dtype)
    members = {"_original_class": original, "_info": info, "_device": device}
    return type(name, (AcceleratedProcessor, original), {"__doc__": original.__doc__, **members})


def _restored(
    original: type, device: str | None, dtype: str | None, attributes: dict[str, Any], version: str
) -> Any:
    """Rebuild a pickled processor. Pickles of format 1 name this function."""
    processor = _instance(_class_for(original, device, dtype), attributes)
    if version != _transformers().__version__:  # it was verified only against that release
        probes.verify(processor, original_of(processor), device, dtype)
    return processor

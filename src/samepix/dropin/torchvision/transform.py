"""`AcceleratedTransform`: what `accelerate` returns for a transform."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import PIL.Image
import torch

from samepix.core.device_traits import traits_of
from samepix.core.views import HOST
from samepix.dropin.allocation import OutputAllocator, checked_nbytes
from samepix.dropin.counting import track
from samepix.dropin.options import Options
from samepix.dropin.torchvision import color, inputs, probes
from samepix.dropin.torchvision.geometry import UNORDERED_SUMS, Api
from samepix.dropin.torchvision.layer import HOST_TENSORS, Layer, computed
from samepix.dropin.torchvision.sample import Sample, name_of
from samepix.dropin.torchvision.shared_batches import (
    as_stack_of,
    share_collated_batches,
    shared_batch,
)
from samepix.dropin.torchvision.steps import Runner, all_steps, children_of, timm_steps
from samepix.errors import DeviceError, InputError, PipelineError
from samepix.io.source import HELD_BYTES
from samepix.runtime.threads import thread_count

_CHUNK_PIXELS = 1 << 22  # of the sources whose intermediate images are held together, per thread
_GPU_CHUNK_PIXELS = 1 << 27
_IMAGES = PIL.Image.Image, torch.Tensor  # quicker to rule out than `os.PathLike`
_LISTS = Sequence, torch.Tensor, np.ndarray
_RETURNING_SELF = ("to", "cpu", "cuda", "train", "eval")  # methods of a torch module
_OTHER_DEFAULTS = "torch's default dtype or device has been changed, which changes its draws"


class AcceleratedTransform:
    """Gives the results of ``original`` from the same random draws. It reads its settings live.

    Args:
        is_verified: Whether the two are known to agree with the installed libraries.
    """

    def __init__(self, original: Any, options: Options, is_verified: bool = False) -> None:
        self.original, self._options = original, options
        if options.device is not None and traits_of(options.device).is_reference:
            raise DeviceError("a transform cannot run on 'reference'", hint="use 'cpu' or 'cuda'")
        self._allocator()  # a missing GPU is reported now
        differing = {} if is_verified else probes.differing_steps(original, options.exact)
        self._all_agree = not differing
        self._runner = Runner(differing)
        self._counter = track(self, name_of(original))
        for step in all_steps(original) if options.strict else ():
            if reason := self._never_fused(step):
                raise PipelineError(
                    f"samepix cannot run it: {reason}",
                    hint="leave out strict=True to let the original run it",
                    op=name_of(step),
                )

    def _never_fused(self, step: Any) -> str | None:
        if reason := self._runner.reason_to_exclude(step):
            return reason
        if name_of(step) == "AugmentOp":
            return timm_steps.missing_operation(step)
        return UNORDERED_SUMS if self._options.exact and name_of(step) == "GaussianBlur" else None

    def _allocator(self) -> OutputAllocator:
        device = self._options.device
        return HOST_TENSORS if device in (None, HOST) else OutputAllocator(device, tensors=True)

    def __call__(self, *arguments: Any) -> Any:
        """Return what the original would. The first argument may also be a path or bytes."""
        if not arguments:
            raise InputError("a transform needs an image")
        share_collated_batches()
        sample = self._drawn(arguments, HELD_BYTES)
        result = self._result(sample)
        self._counter.count(*sample.reasons)
        return result

    forward = __call__

    def _drawn(self, arguments: tuple[Any, ...], room: int) -> Sample:
        """Make all of one call's draws, and return the sample with its last steps pending."""
        if not isinstance(arguments[0], _IMAGES) and isinstance(arguments[0], inputs.FILE_TYPES):
            arguments = inputs.file_layer(arguments[0], self._options.orient, room), *arguments[1:]
        sample = Sample(arguments, self._options)
        if (
            torch.get_default_dtype() is not torch.float32
            or torch._C._is_torch_function_mode_enabled()
        ):
            sample.pass_on(self.original, _OTHER_DEFAULTS)
        else:
            self._runner.run((self.original,), sample)
        if self._options.dtype is not None:
            self._cast(sample)
        return sample

    def _cast(self, sample: Sample) -> None:
        dtype = getattr(torch, self._options.dtype or "")
        for index in sample.images:
            leaf = sample.leaves[index]
            if isinstance(leaf, torch.Tensor):
                sample.leaves[index] = leaf.to(dtype)
            elif type(leaf) is Layer and issubclass(leaf.kind, torch.Tensor):
                color.to_dtype(leaf, Api(is_v2=True, exact=True), dtype, scale=False)

    def _result(self, sample: Sample) -> Any:
        if self._options.device is None and self._options.dtype is None:
            return sample.value(HOST_TENSORS)
        allocator, leaves = self._allocator(), []
        for index, leaf in enumerate(sample.leaves):
            kind = leaf.kind if type(leaf) is Layer else type(leaf)
            if issubclass(kind, PIL.Image.Image) and (allocator.on_gpu or self._options.dtype):
                raise PipelineError(
                    "device and dtype are for tensors, but the transform returns a Pillow image",
                    hint="end it with ToTensor or ToImage",
                )
            value = sample.leaf_value(index, allocator)
            is_moved = self._options.device is not None and isinstance(value, torch.Tensor)
            leaves.append(value.to(allocator.device) if is_moved else value)
        return sample.assembled(leaves)

    def batch(self, images: Sequence[Any]) -> Any:
        """Return ``torch.stack([original(image) for image in images])``, from the same draws.

        The draws are made in order. The pixels are then computed on all cores, or on the device.
        """
        if isinstance(images, inputs.FILE_TYPES) or not isinstance(images, _LISTS):
            raise InputError(f"batch takes a list of images, not a {type(images).__name__}")
        if not len(images):
            raise InputError("the list of images is empty", hint="give at least one")
        share_collated_batches()
        room = HELD_BYTES // len(images)
        samples = [self._drawn_in_batch(image, index, room) for index, image in enumerate(images)]
        if all(each.is_bare and type(each.leaves[0]) is Layer for each in samples):
            result = self._stacked(samples)
        else:
            result = torch.stack([self._result(sample) for sample in samples])
        self._counter.count(*{reason: None for sample in samples for reason in sample.reasons})
        return result

    def _drawn_in_batch(self, image: Any, index: int, room: int) -> Sample:
        try:
            sample = self._drawn((image,), room)
        except Exception as error:  # it stays the original's error, which a caller may catch
            error.add_note(f"This happened with image {index} of the batch.")
            raise
        if sample.reasons and sample.is_bare and type(sample.leaves[0]) is Layer:
            sample.image.detach()  # a user's step may reuse its result's memory for the next image
        return sample

    def _stacked(self, samples: list[Sample]) -> Any:
        layers, allocator = [sample.image for sample in samples], self._allocator()
        first = layers[0]
        for index, layer in enumerate(layers):
            if not issubclass(layer.kind, torch.Tensor):
                raise PipelineError(
                    f"batch stacks tensors, but the transform returns a {layer.kind.__name__}",
                    hint="end it with ToTensor or ToImage",
                )
            if (layer.shape, layer.dtype) != (first.shape, first.dtype):
                raise InputError(
                    f"its result is {layer.shape} {layer.dtype}, but that of image 0 is "
                    f"{first.shape} {first.dtype}, so they cannot be stacked",
                    hint="end the transform with a crop or a resize to one size",
                    image=index,
                )
        shape, fill = (len(layers), *first.shape), partial(_compute_batch, samples, allocator)
        checked_nbytes(shape, first.dtype)
        dtype = getattr(torch, first.dtype)
        result = None if allocator.on_gpu else shared_batch(shape, dtype, fill)
        if result is None:
            fill(result := allocator.empty(shape, first.dtype))
        return as_stack_of(result, first.kind)

    def __getattr__(self, name: str) -> Any:
        """Return an attribute of the original, such as ``transforms``."""
        if name.startswith("_") or name == "original":
            raise AttributeError(name)
        found = getattr(self.original, name)
        return partial(self._call_method, found) if name in _RETURNING_SELF else found

    def _call_method(self, method: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Self:
        method(*arguments, **keywords)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        """Change a setting of the original, such as ``size``, since that is where it is read."""
        if name.startswith("_") or name == "original":
            super().__setattr__(name, value)
        else:
            setattr(self.original, name, value)

    def __repr__(self) -> str:
        defaults = Options()._asdict()
        given = {name: x for name, x in self._options._asdict().items() if x != defaults[name]}
        settings = [f"{name}={value!r}" for name, value in given.items()]
        lines = [f"    {line}" for line in (*self._described(self.original), *settings)]
        return "\n".join(["accelerate(", *lines, ")"])

    def _described(self, step: Any) -> Iterator[str]:
        name, children = name_of(step), children_of(step)
        label = step.name if name == "AugmentOp" else name
        if reason := self._never_fused(step):
            yield f"{label}: original, since {reason}"
        elif children is None:
            is_partial = self._options.exact and name in probes.WARPING
            note = ", except that the original warps tensors" if is_partial else ""
            yield f"{label}: fused{note}"
        else:
            yield name
            yield from (f"    {line}" for child in children for line in self._described(child))

    def __reduce__(self) -> tuple[Any, ...]:
        from samepix import pickles

        verified_with = library_versions() if self._all_agree else None
        return pickles.of_transform(self.original, self._options._asdict(), verified_with)


def _compute_batch(samples: list[Sample], allocator: OutputAllocator, result: Any) -> None:
    layers = [sample.image for sample in samples]
    budget = _GPU_CHUNK_PIXELS if allocator.on_gpu else _CHUNK_PIXELS * thread_count()
    for chunk in _chunks(layers, budget):
        computed(layers[chunk], samples[chunk.start].on_damage, allocator, result[chunk])
    for index, layer in enumerate(layers):
        if layer.erased:
            layer.apply_erasures(result[index])


def _chunks(layers: Sequence[Layer], budget: int) -> Iterator[slice]:
    """Split a batch so that its intermediate images take a bounded amount of memory."""
    start = pixels = 0
    for end, layer in enumerate(layers, 1):
        pixels += layer.largest_intermediate
        if pixels >= budget or end == len(layers):
            yield slice(start, end)
            start, pixels = end, 0


def library_versions() -> dict[str, str]:
    """Return the versions of the loaded libraries on which a transform's results depend."""
    names = "samepix", "torch", "torchvision", "PIL", "timm", "open_clip"
    return {name: str(sys.modules[name].__version__) for name in names if name in sys.modules}


def accelerate_transform(transform: Any, options: Options) -> AcceleratedTransform:
    is_accelerated = isinstance(transform, AcceleratedTransform)
    return AcceleratedTransform(transform.original if is_accelerated else transform, options)


def restored(original: Any, options: dict[str, Any], verified_with: dict[str, str] | None) -> Any:
    """Rebuild a pickled transform. It is compared again if a library's version has changed."""
    is_verified = verified_with is not None and library_versions().items() <= verified_with.items()
    return AcceleratedTransform(original, Options(**options), is_verified)

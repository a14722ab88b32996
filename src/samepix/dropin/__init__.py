"""`accelerate`: a drop-in replacement for a transformers processor or a torchvision transform."""

from collections import Counter
from types import FunctionType
from typing import Any, TypeVar, cast

from samepix.dropin.counting import Usage, counter_of
from samepix.dropin.options import checked_options
from samepix.dropin.torchvision import is_transform
from samepix.dropin.transformers import accelerate_processor, accelerated_parts_of
from samepix.errors import PipelineError

__all__ = ["accelerate", "usage"]

Original = TypeVar("Original")


def accelerate(
    image_processor: Original,
    *,
    device: Any = None,
    dtype: Any = None,
    strict: bool = False,
    exact: bool = True,
    orient: bool = False,
) -> Original:
    """Return a faster replacement for a processor or a transform, with the same outputs.

    It is first compared with the original on a few small images, and refused if they disagree. A
    call or step that samepix cannot reproduce is run by the original, logged once and counted in
    `usage`.

    Args:
        image_processor: A transformers image, video or whole processor; or a transform of
            torchvision, timm or open_clip, which may be random. An accelerated transform also takes
            a path or encoded bytes, and its ``batch(images)`` returns the stacked results.
        device: ``cpu``, or a CUDA device, on which the pixels are then torch tensors. By
            default, the device that the original would use.
        dtype: The type of the pixels, such as ``torch.bfloat16``. By default, the original's.
        strict: Whether to raise an error instead of running the original.
        exact: If false, a transform's float sums (blurs, and warps of tensors) are computed by
            samepix too, within one level.
        orient: Whether a transform applies a file's EXIF orientation. ``ImageFolder`` does not.

    Examples:
        >>> from transformers import CLIPImageProcessor
        >>> processor = sp.accelerate(CLIPImageProcessor())
        >>> processor("cat.jpg", return_tensors="np")["pixel_values"].shape
        (1, 3, 224, 224)
    """
    options = checked_options(device, dtype, strict, exact, orient)
    if is_transform(image_processor):
        from samepix.dropin.torchvision.transform import accelerate_transform

        return cast(Original, accelerate_transform(image_processor, options))
    if isinstance(image_processor, list | tuple | type | FunctionType):
        raise PipelineError(
            f"accelerate takes a processor or a transform, not a {type(image_processor).__name__}",
            hint="put a transform's steps in a Compose of torchvision",
        )
    return cast(Original, accelerate_processor(image_processor, options))


def usage(accelerated: object) -> Usage:
    """Return how many calls of an accelerated object samepix ran, and how many it passed on.

    The result has the counts ``accelerated`` and ``passed_on``, and ``reasons``, which maps each
    reason for passing on to its count. Each process counts its own calls. For a whole
    processor, these are the sums over its image and video processors.

    Examples:
        >>> from transformers import CLIPImageProcessor
        >>> sp.usage(sp.accelerate(CLIPImageProcessor()))
        Usage(accelerated=0, passed_on=0, reasons={})
    """
    parts = accelerated_parts_of(accelerated) or [accelerated]
    counts = [counter_of(part).snapshot() for part in parts]
    reasons = sum((Counter(each.reasons) for each in counts), Counter[str]())
    return Usage(
        sum(x.accelerated for x in counts), sum(x.passed_on for x in counts), dict(reasons)
    )

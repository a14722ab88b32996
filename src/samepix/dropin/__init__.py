"""`accelerate`: a drop-in replacement for one of transformers' image processors."""

from typing import Any, TypeVar, cast

from samepix.dropin.transformers import probes
from samepix.dropin.transformers.allocation import checked_device
from samepix.dropin.transformers.processor import accelerated_copy, original_of
from samepix.ops.checks import choice

__all__ = ["accelerate"]

ImageProcessor = TypeVar("ImageProcessor")
_FLOATS = ("float32", "float16", "bfloat16")


def accelerate(
    image_processor: ImageProcessor, *, device: Any = None, dtype: Any = None
) -> ImageProcessor:
    """Return a faster replacement for a transformers image processor, with the same outputs.

    It is an instance of the same class, with a copy of the settings, and pickles and saves as the
    original does. It is first compared with the original on a few small images, and refused if
    they disagree. After that it never runs the original's arithmetic.

    Args:
        image_processor: Such as ``processor.image_processor``, on either backend.
        device: ``cpu``, or a CUDA device, on which the pixels are then torch tensors. By
            default, the device that the original would use.
        dtype: The type of the pixels, such as ``torch.bfloat16``. By default, the original's.

    Examples:
        >>> from transformers import CLIPImageProcessor
        >>> processor = sp.accelerate(CLIPImageProcessor())
        >>> processor("cat.jpg", return_tensors="np")["pixel_values"].shape
        (1, 3, 224, 224)
    """
    original = original_of(image_processor)
    device = None if device is None else checked_device(device)
    if dtype is not None:
        name = getattr(dtype, "__name__", str(dtype).removeprefix("torch."))
        dtype = choice("dtype", name, _FLOATS)
    accelerated = accelerated_copy(original, device, dtype)
    probes.verify(accelerated, original, device, dtype)
    return cast(ImageProcessor, accelerated)

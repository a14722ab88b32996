"""`accelerate`: a stand-in for one of transformers' image processors."""

from typing import Any, TypeVar, cast

from samepix.dropin.transformers import probes
from samepix.dropin.transformers.allocation import checked_device
from samepix.dropin.transformers.processor import original_of, stand_in_for
from samepix.ops.checks import choice

__all__ = ["accelerate"]

ImageProcessor = TypeVar("ImageProcessor")
_FLOATS = ("float32", "float16", "bfloat16")


def accelerate(
    image_processor: ImageProcessor, *, device: Any = None, dtype: Any = None
) -> ImageProcessor:
    """A stand-in for a transformers image processor, which gives the same outputs sooner.

    It is an instance of the same class, with a copy of the settings, and pickles and saves as the
    original does. It is first compared with the original on a few small images, and refused if
    they disagree. After that it never runs the original's arithmetic.

    Args:
        image_processor: Such as ``processor.image_processor``, on either backend.
        device: ``cpu``, or a CUDA device, on which the pixels are then torch tensors. By
            default, where the original would work.
        dtype: The type of the pixels, such as ``torch.bfloat16``. By default, the original's.
    """
    original = original_of(image_processor)
    device = None if device is None else checked_device(device)
    if dtype is not None:
        name = getattr(dtype, "__name__", str(dtype).removeprefix("torch."))
        dtype = choice("dtype", name, _FLOATS)
    stand_in = stand_in_for(original, device, dtype)
    probes.hold(stand_in, original)
    return cast(ImageProcessor, stand_in)

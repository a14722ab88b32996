"""Classifies what a caller passes as an image. Code that treats inputs differently asks here."""

import os
from enum import Enum, auto

from samepix.core.interop import is_array, is_instance
from samepix.image import Image, spec_of
from samepix.tensor import Batch, Tensor


class InputType(Enum):
    IMAGE = auto()
    BATCH = auto()
    TENSOR = auto()  # one image's result, not a torch tensor
    ARRAY = auto()  # any other array with DLPack or the CUDA array interface
    PILLOW = auto()
    VIDEO_FRAME = auto()
    PATH = auto()
    BYTES = auto()
    OPEN_FILE = auto()
    OTHER = auto()


ENCODED = (InputType.PATH, InputType.BYTES, InputType.OPEN_FILE)
_USUAL_FILES: dict[type, InputType] = {str: InputType.PATH, bytes: InputType.BYTES}


def classify(item: object) -> InputType:
    """Return which of the supported inputs ``item`` is, without importing any library."""
    if usual := _USUAL_FILES.get(type(item)):
        return usual
    if isinstance(item, Image):
        return InputType.IMAGE
    if is_instance(item, "PIL.Image", "Image"):
        return InputType.PILLOW
    if isinstance(item, str | os.PathLike):
        return InputType.PATH
    if isinstance(item, bytes | bytearray | memoryview):
        return InputType.BYTES
    if isinstance(item, Batch):
        return InputType.BATCH
    if isinstance(item, Tensor):
        return InputType.TENSOR
    if is_instance(item, "av", "VideoFrame"):
        return InputType.VIDEO_FRAME
    if is_array(item):
        return InputType.ARRAY
    return InputType.OPEN_FILE if hasattr(item, "read") else InputType.OTHER


def is_clip(item: object) -> bool:
    """Return whether ``item`` is a list of decoded video frames."""
    return isinstance(item, list | tuple) and len(item) > 0 and all(map(_is_video_frame, item))


def _is_video_frame(item: object) -> bool:
    if isinstance(item, Image):
        return spec_of(item).provenance.container == "frame"
    return classify(item) is InputType.VIDEO_FRAME

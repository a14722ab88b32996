"""Copies of inputs, for code that works in place or fills one buffer again and again."""

from typing import Any

import PIL.Image

from samepix.core.interop import is_array
from samepix.image import Image, make_image
from samepix.io.files import in_memory
from samepix.pipeline import Pipeline
from samepix.pipeline.loading import cannot_change, copy_of
from samepix.tensor import Tensor


def detached(image: Any) -> Any:
    """Return a copy of the same kind, so that a caller's function can take it."""
    if cannot_change(image):
        return image
    if isinstance(image, PIL.Image.Image):
        return _pillow_copy(image)
    if isinstance(image, Image):
        return make_image(image._spec, tuple(map(copy_of, image._planes)), image.time)
    if isinstance(image, Tensor):
        return Pipeline()(image)[0]
    if isinstance(image, memoryview):
        return memoryview(bytes(image))
    if is_open_file(image):
        return in_memory(image)
    if hasattr(image, "data_ptr"):
        return image.clone()
    if is_array(image) and not hasattr(image, "copy"):
        return detached(Image(image))
    return image.copy() if hasattr(image, "copy") else image


def is_open_file(image: Any) -> bool:
    return hasattr(image, "read") and not is_array(image)


def _pillow_copy(image: PIL.Image.Image) -> PIL.Image.Image:
    # A file that is still undecoded stays so, since `draft` and `thumbnail` depend on that.
    if getattr(image, "tile", None) and getattr(image, "filename", None):
        again = PIL.Image.open(image.filename)  # type: ignore[attr-defined]
        if image.format == "TIFF":  # a copy would lose the page's depth, and whether 0 is white
            again.seek(image.tell())
        if (again.size, again.mode, again.tell()) == (image.size, image.mode, image.tell()):
            return again
        again.close()
    copy = image.copy()
    copy.format = image.format  # which can state the depth
    return copy

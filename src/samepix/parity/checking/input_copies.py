"""Copies of inputs, for code that works in place or reuses one buffer."""

from typing import Any

import PIL.Image

from samepix.core.interop import container_of
from samepix.image import Image, frame_info, make_image, planes_of, spec_of
from samepix.io.classify import InputType, classify
from samepix.io.files import in_memory
from samepix.pipeline import Pipeline
from samepix.pipeline.loading import cannot_change, copy_of


def detached(image: Any) -> Any:
    """Return a copy of the same kind, so that a caller's function can take it."""
    if cannot_change(image):
        return image
    match classify(image):
        case InputType.PILLOW:
            return _pillow_copy(image)
        case InputType.IMAGE:
            return make_image(
                spec_of(image), tuple(map(copy_of, planes_of(image))), frame_info(image)
            )
        case InputType.TENSOR:
            return Pipeline()(image)[0]
        case InputType.BYTES:
            return type(image)(bytes(image))
        case InputType.OPEN_FILE:
            return in_memory(image)
        case InputType.ARRAY | InputType.BATCH:
            if container_of(image) == "tensor":
                return image.clone()
            return image.copy() if hasattr(image, "copy") else detached(Image(image))
    return image


def is_open_file(image: Any) -> bool:
    return classify(image) is InputType.OPEN_FILE


def _pillow_copy(image: PIL.Image.Image) -> PIL.Image.Image:
    # Keep an undecoded file undecoded, since `draft` and `thumbnail` depend on that.
    if getattr(image, "tile", None) and getattr(image, "filename", None):
        again = PIL.Image.open(image.filename)  # type: ignore[attr-defined]
        if image.format == "TIFF":  # a copy would lose the page's depth, and whether 0 is white
            again.seek(image.tell())
        if (again.size, again.mode, again.tell()) == (image.size, image.mode, image.tell()):
            return again
        again.close()
    copy = image.copy()
    copy.format = image.format  # the format can determine the depth
    return copy

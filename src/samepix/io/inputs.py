"""Sorts whatever a call was given into sources."""

import importlib
import os
import sys
from functools import cache
from typing import Any

import numpy as np

from samepix.arrays import is_array, view_of
from samepix.errors import InputError
from samepix.image import Image, describe, images_of
from samepix.io.source import Source
from samepix.limits import LIMITS, form_fault, past_limit
from samepix.tensor import Batch, Tensor


def gather(images: Any, orient: bool, room: int = 0) -> list[Source]:
    """The sources of one image or of a list of them, in order. Nothing is decoded yet.

    Files are read only as far as their headers, unless they fit their share of ``room`` bytes.
    """
    items = images if isinstance(images, list | tuple) else (images,)
    if not items:
        raise InputError("the list of images is empty; give at least one")
    _check_count(len(items))
    sources: list[Source] = []
    count = 0
    for item in items:
        try:
            for source in _sources(item, orient, room // len(items)):
                if fault := form_fault(source.form):
                    raise fault._replace(file=source.name or None)
                sources.append(source)
                count += source.images
        except InputError as error:
            raise InputError(f"image {count}: {error}") from error.__cause__
    _check_count(count)
    return sources


def _check_count(images: int) -> None:
    if images > LIMITS.batch:
        raise past_limit("batch", f"a batch of {images:,} images")


def _held(image: Image) -> Source:
    planes = image._planes
    return Source(image._form, planes[0].shape[0], planes)


def _bare(array: Any) -> Source:
    form, planes = describe(view_of(array), None, None)
    return Source(form, planes[0].shape[0], planes)


@cache
def _files() -> Any:
    return importlib.import_module("samepix.io.files")


def _sources(item: Any, orient: bool, room: int) -> list[Source]:
    if isinstance(item, Image):
        return [_held(item)]
    if isinstance(item, np.ndarray):
        return [_bare(item)]
    if hasattr(item, "data_ptr"):  # torch's, of which a ragged batch may have hundreds
        return [_bare(item)]
    if isinstance(item, Batch | Tensor):
        return [_held(image) for image in images_of(item)]
    # Decoders load on first use, and an object of theirs means that they have loaded.
    if isinstance(item, str | os.PathLike | bytes | bytearray | memoryview):
        return [_files().file_source(item, orient, room)]
    if "PIL.Image" in sys.modules and isinstance(item, sys.modules["PIL.Image"].Image):
        return [_files().pillow_source(item)]
    if "av" in sys.modules and isinstance(item, sys.modules["av"].VideoFrame):
        from samepix.io.video import frame_image

        return [_held(frame_image(item, orient))]
    if is_array(item):
        return [_bare(item)]
    raise InputError(
        f"a {type(item).__name__} is not an image; pass a path, encoded bytes, a Pillow image, "
        "a PyAV frame, an array or an Image, or one list of these"
    )

"""Converts the images that a call is given into `Source` objects."""

import importlib
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, NoReturn

import numpy as np

from samepix.core.interop import container_of, is_array, view_of
from samepix.core.limits import LIMITS, limit_error
from samepix.errors import InputError
from samepix.image import FrameInfo, Image, describe, frame_info, images_of, planes_of, spec_of
from samepix.io.classify import ENCODED, InputType, classify, is_clip
from samepix.io.source import ColorArray, ReadOptions, Source, array_traits

_SEQUENCES = (list, tuple)
_CONTAINERS: dict[type, str] = {np.ndarray: "array"}  # for each array type seen so far


def gather(images: Any, reading: ReadOptions, room: int = 0) -> list[Source]:
    """Return the sources of one image or of a list of images, in order, without decoding them.

    Files are read only as far as their headers, unless they fit their share of ``room`` bytes.
    """
    items = images if isinstance(images, _SEQUENCES) else (images,)
    if not 0 < (length := len(items)) <= LIMITS.batch:
        raise _wrong_count(length)
    sources: list[Source] = []
    count = 0
    for item in items:
        try:
            if container := _CONTAINERS.get(type(item)):
                own: Sequence[Source] = (_array_source(item, container, reading),)
            else:
                own = _sources(item, reading, room // length)
            for source in own:
                if refusal := source.limit_error():
                    raise refusal._replace(file=source.name)
                count += source.images
        except InputError as error:
            raise error._replace(image=count) from error.__cause__
        sources += own
    if count > LIMITS.batch:
        raise _wrong_count(count)
    return sources


def _wrong_count(images: int) -> InputError:
    if not images:
        return InputError("the list of images is empty", hint="give at least one")
    return limit_error("batch", f"a batch of {images:,} images")


def _image_source(image: Image, reading: ReadOptions) -> Source:
    spec, frame = spec_of(image), frame_info(image)
    # With the default settings, a frame is used as it was read, unless samepix 0.1 pickled it.
    is_ready = reading.orient and frame is not None and frame.color_tags is not None
    if reading.yuv is not None or (spec.provenance.container == "frame" and not is_ready):
        image = _module("video.as_input").as_input(image, reading.yuv, reading.orient)
        spec, frame = spec_of(image), frame_info(image)
    if reading.bits is not None and (depth := spec.provenance.depth) and depth.bits is None:
        depth = depth._replace(bits=reading.bits)
        spec = spec._replace(provenance=spec.provenance._replace(depth=depth))
    planes = planes_of(image)
    source = Source(spec, planes[0].shape[0], planes)
    source.frame = frame
    return source


def _clip_source(frames: Sequence[Any], reading: ReadOptions) -> Source:
    """Return a source for frames that stay where they are. Only `pipeline.clips` can read it."""
    first, *others = sources = [_sources(frame, reading, 0)[0] for frame in frames]
    for index, other in enumerate(others, 1):
        if (other.spec, other.place) != (first.spec, first.place):
            raise InputError(
                f"the frames of a clip must be alike, but frame 0 is {first.spec} on {first.place} "
                f"and frame {index} is {other.spec} on {other.place}",
                hint="pass them as a batch, in one flat list",
            )

    def refuse() -> NoReturn:
        raise InputError("a list of frames cannot be used here", hint="pass an FHWC array")

    spec = first.spec._replace(axes="F" + first.spec.axes, frames=len(sources))
    clip = Source(spec, 1, decode=refuse, bytes_per_pixel=3 * len(sources))
    clip.frame = (first.frame or FrameInfo())._replace(clip=tuple(x.image() for x in sources))
    clip.place = first.place
    return clip


def _array_source(array: Any, container: str, reading: ReadOptions) -> Source:
    view = view_of(array)
    if reading.op is not None and reading.op.tool == "torchvision":
        _check_not_labels(array)
    # A last axis of length 3 always means HWC.
    if view.shape[2:] == (3,) and 0 not in view.shape:
        return ColorArray(view, array_traits(view.dtype, container))
    tool, axes = reading.tool, None
    if tool.takes_clips and len(view.shape) > 3:
        axes = "FHWC" if view.shape[-1] in (1, 3, 4) else "FCHW"
    spec, planes = describe(view, None, axes, container, container in tool.channels_first)
    if container in tool.only_channels_first and spec.axes != "CHW" and spec.channels != 3:
        raise InputError(
            f"the tool reads a {container} as (channels, height, width), which one of shape "
            f"{view.shape} does not seem to be",
            hint=f"say what it is with Image({container}, axes={spec.axes!r})",
        )
    return Source(spec, planes[0].shape[0], planes)


def _check_not_labels(array: Any) -> None:
    """Refuse torchvision's masks, boxes and keypoints, which v2 does not transform as images."""
    kinds = sys.modules.get("torchvision.tv_tensors")
    if kinds is None or not isinstance(array, kinds.TVTensor):
        return
    if not isinstance(array, kinds.Image | kinds.Video):
        raise InputError(
            f"it is a tv_tensors.{type(array).__name__}, which torchvision does not transform as "
            "an image",
            hint="give labels to the transform itself, or to a pipeline with a nearest Resize",
        )


@cache
def _module(name: str) -> Any:
    return importlib.import_module(f"samepix.io.{name}")


def _sources(item: Any, reading: ReadOptions, room: int) -> list[Source]:
    input_type = classify(item)
    if input_type is InputType.IMAGE:
        return [_image_source(item, reading)]
    if input_type is InputType.PILLOW:
        return [_module("pillow_images").pillow_source(item, reading)]
    if input_type in ENCODED:
        return [_module("files").file_source(item, reading, room)]
    if input_type in (InputType.BATCH, InputType.TENSOR):
        return [_image_source(image, reading) for image in images_of(item)]
    if input_type is InputType.VIDEO_FRAME:
        return [_image_source(_module("video.frames").frame_image(item, time=item.time), reading)]
    if input_type is InputType.ARRAY:
        container = container_of(item)
        if is_array(type(item)):  # otherwise, other instances of its type may not be arrays
            _CONTAINERS[type(item)] = container
        return [_array_source(item, container, reading)]
    if isinstance(item, Source):  # from a `Loader`
        return [item]
    if is_clip(item):
        return [_clip_source(item, reading)]
    raise InputError(
        f"a value of type {type(item).__name__} is not an image",
        hint="pass a path, encoded bytes, a binary file, a Pillow image, a PyAV frame, an array or "
        "an Image, or one list of these; a list inside it must hold only video frames",
    )

"""Reads a video processor's clips. Its own `sample_frames` chooses the frames."""

import importlib
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import PIL.Image

from samepix.dropin.allocation import torch
from samepix.dropin.transformers.call import ProcessorCall
from samepix.dropin.transformers.inputs import InputKind, Inputs, axes_of, is_array, kind_of
from samepix.dropin.transformers.pipelines import CallSettings
from samepix.errors import InputError
from samepix.image import Image, make_image, planes_of, spec_of
from samepix.importers.transformers.builder import PART
from samepix.importers.transformers.live import UNSAMPLED
from samepix.io.inputs import gather
from samepix.io.source import HELD_BYTES
from samepix.io.video import read_video
from samepix.ops import Convert, Layout
from samepix.pipeline import Pipeline, read_options_of

Sampler = Callable[[Any], Any]
# transformers decodes a file to a tensor, so the probes of tensors cover files.
_DECODED = InputKind("tensor", "uint8", (3, None, None))
_NOT_FOR_SAMPLING = ("input_data_format", "do_sample_frames", "device", "video_metadata")
UNCAPPED = {"cap_pixels_per_frame": False}
_TO_RGB = Pipeline(Convert("rgb"), Layout("CHW"))


def read_clips(
    given: Any, metadata: Any, processor: Any, settings: CallSettings
) -> tuple[Inputs, list[Any]]:
    """Return the sampled clips, each an array or a list of frames, and their metadata."""
    clips, sample = _listed(given), _sampler(processor, settings)
    if all(isinstance(clip, str) for clip in clips):
        decoded = [_read_file(path, processor, sample) for path in clips]
        inputs = Inputs([frames for frames, _ in decoded], [len(clips)], "arrays", (_DECODED,))
        return inputs, [each for _, each in decoded]
    nesting = "arrays" if is_array(clips[0]) else "frames"
    if any(is_array(clip) != is_array(clips[0]) or not len(clip) for clip in clips):
        raise InputError("the clips must be all arrays, all lists of frames or all files")
    frames = [frame for clip in clips for frame in (clip[:1] if is_array(clip) else clip)]
    kinds = tuple(dict.fromkeys(map(kind_of, frames)))
    described = _video_utils().make_batched_metadata(list(map(_shaped_like, clips)), metadata)
    if sample is not None:
        for index, each in enumerate(described):
            each.frames_indices = sample(each)
            clips[index] = [clips[index][int(at)] for at in each.frames_indices]
    return Inputs(clips, [len(clips)], nesting, kinds), described


def _video_utils() -> Any:
    return importlib.import_module("transformers.video_utils")


def _listed(given: Any) -> list[Any]:
    """Return a list of clips, however they were nested."""
    if isinstance(given, str) or (is_array(given) and given.ndim == 4):
        return [given]
    if is_array(given) and given.ndim == 5:
        return list(given)
    if not isinstance(given, list | tuple) or not given:
        raise InputError("a clip is a file, an array with 4 axes or a list of frames")
    if isinstance(given[0], PIL.Image.Image) or (is_array(given[0]) and given[0].ndim == 3):
        return [list(given)]
    return [clip for each in given for clip in _listed(each)]


def _shaped_like(clip: Any) -> Any:
    """Return an array of the clip's shape, without stacking a list of frames."""
    if is_array(clip):
        return clip
    first = clip[0]
    shape = (*first.size[::-1], 3) if isinstance(first, PIL.Image.Image) else first.shape
    return np.broadcast_to(np.uint8(0), (len(clip), *shape))


def _sampler(processor: Any, settings: CallSettings) -> Sampler | None:
    if not settings.values.get("do_sample_frames"):
        return None
    keywords = {key: x for key, x in settings.merged.items() if key not in _NOT_FOR_SAMPLING}
    return lambda metadata: processor.sample_frames(metadata=metadata, **keywords)


def _read_file(path: str, processor: Any, sample: Sampler | None) -> tuple[list[Image], Any]:
    """Decode the sampled frames. The original describes the file, and decodes one to compare."""
    if not os.path.isfile(path):
        raise InputError("samepix reads a clip from a local file, not from a URL or a missing one")
    chosen = []

    def first_only(metadata: Any, **_: Any) -> Any:
        every = _video_utils().default_sample_indices_fn
        chosen.append((sample or every)(metadata))
        return chosen[0][:1]

    expected, metadata = processor.fetch_videos(path, sample_indices_fn=first_only)
    metadata.frames_indices = chosen[0]
    with read_video(path, indices=[int(index) for index in chosen[0]]) as reader:
        frames = list(reader)
    if not np.array_equal(_TO_RGB(frames[0]), expected):
        raise InputError("transformers' decoder gives other pixels for this file than read_video")
    return frames, metadata


def for_pipeline(inputs: Inputs, settings: CallSettings) -> Inputs:
    """Return whole clips if patches span several frames, and otherwise a prompt for each clip."""
    if "temporal_patch_size" in settings.values:
        layout = settings.values.get("input_data_format")
        return inputs._replace(items=[_as_one_input(clip, layout) for clip in inputs.items])
    frames = [frame for clip in inputs.items for frame in clip]
    return inputs._replace(items=frames, prompts=list(map(len, inputs.items)))


def cap_sizes(call: ProcessorCall, processor: Any, keywords: Mapping[str, Any]) -> None:
    """Resize each clip as ``cap_pixels_per_frame`` does, in a call that began with `UNCAPPED`.

    The cap depends on the clip's length. The original works it out, from a tensor without memory.
    """
    named = {**keywords, **UNSAMPLED, "input_data_format": "channels_first", "device": "meta"}
    for index, clip in enumerate(call.images):
        spec = spec_of(clip[0] if isinstance(clip, list) else clip)
        frames = len(clip) if isinstance(clip, list) else spec.frames
        empty = torch().empty((frames, 3, *spec.size), dtype=torch().uint8, device="meta")
        try:
            ((_, *grid),) = processor.preprocess([empty], **named)["video_grid_thw"]
        except ValueError as error:
            raise InputError(f"the original refuses clip {index}: {error}") from error
        call.override([index], {PART: [int(n) * call.settings["patch_size"] for n in grid]})


def _as_one_input(clip: Any, data_format: Any) -> Any:
    """Return a clip as one input of a pipeline, without copying its frames."""
    if is_array(clip):
        return Image(clip, "rgb", axes="F" + axes_of(tuple(clip.shape[1:]), data_format))
    return [_as_frame(frame, data_format) for frame in clip]


def _as_frame(frame: Any, data_format: Any) -> Any:
    if is_array(frame):
        image = Image(frame, "rgb", axes=axes_of(tuple(frame.shape), data_format))
    elif isinstance(frame, PIL.Image.Image):
        image = gather([frame], read_options_of(_TO_RGB), HELD_BYTES)[0].image()
    else:
        return frame
    spec = spec_of(image)
    provenance = spec.provenance._replace(container="frame", mode=None)
    return make_image(spec._replace(provenance=provenance), planes_of(image))


def check_frames(inputs: Inputs) -> None:
    for kind in inputs.kinds:
        if kind.dtype not in ("uint8", "RGB"):
            raise InputError(f"the frames are {kind.dtype}, but only 8-bit RGB is reproduced")

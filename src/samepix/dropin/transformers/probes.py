"""Tests an accelerated processor against the original, since transformers' releases differ."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import PIL.Image

from samepix.core.device_traits import traits_of
from samepix.dropin.allocation import torch
from samepix.errors import DeviceError, PipelineError, SamepixError
from samepix.testing.evidence import compared
from samepix.testing.host_arrays import downloaded

# The first is a multiple of every common patch size, for a processor that does not resize.
_SIZES = (224, 448), (181, 67), (45, 59)


def _noise(size: tuple[int, int], channels: int) -> PIL.Image.Image:
    pixels = np.random.default_rng(size).integers(0, 256, (*size, channels), np.uint8)
    return PIL.Image.fromarray(pixels)


def _probes(original: Any) -> Iterator[tuple[str, Any, str | None]]:
    """Yield each probe's name, images and ``return_tensors``."""
    channels = 4 if original.do_convert_rgb else 3
    yield "one image", _noise(_SIZES[0], 3), "np" if _on_pillow(original) else "pt"
    yield "a ragged batch", [_noise(_SIZES[1], 3), _noise(_SIZES[2], channels)], None
    if "batch_num_images" in original.model_input_names:  # a prompt's length changes its pixels
        yield "a prompt of two images", [[_noise(size, 3) for size in _SIZES[1:]]], None
    if np.size(original.image_mean) == 1 and not original.do_convert_rgb:
        yield "a gray image", _noise(_SIZES[0], 3).convert("L"), None


def _on_pillow(processor: Any) -> bool:
    return type(processor).__name__.endswith("Pil")


def verify(accelerated: Any, original: Any, device: str | None, dtype: str | None) -> None:
    """Raise unless both processors accept some probe, and agree on every probe that they accept."""
    errors: list[Exception] = []
    probes = list(_probes(original))
    is_default = dtype is None and (device is None or not traits_of(device).is_gpu)
    for name, images, tensor_type in probes:
        tensor_type = tensor_type if is_default else None
        try:
            ours = accelerated(images, return_tensors=tensor_type)
            theirs = _outputs_of(original, images, tensor_type)
        except DeviceError:
            raise
        except SamepixError as error:
            errors.append(error)
            continue
        if found := difference(ours, theirs, dtype):
            raise PipelineError(
                f"{type(original).__name__} is refused, since samepix differs from it on {name}: "
                f"{found}"
            )
    if len(errors) == len(probes):
        raise errors[0]


def _outputs_of(original: Any, images: Any, tensor_type: str | None) -> Any:
    """Return the original's outputs on the host, since its arithmetic differs on a GPU."""
    try:
        return original(images, return_tensors=tensor_type, device="cpu")
    except Exception as error:
        name = type(original).__name__
        raise PipelineError(f"{name} itself fails with these settings: {error}") from error


def difference(ours: Mapping[str, Any], theirs: Any, dtype: str | None = None) -> str | None:
    """Describe the first difference between two outputs. Our pixels were cast to ``dtype``."""
    if not isinstance(theirs, Mapping) or list(ours) != list(theirs):
        keys = list(theirs) if isinstance(theirs, Mapping) else type(theirs).__name__
        return f"it returns {keys}, and samepix {list(ours)}"
    found = (
        _value_difference(key, ours[key], theirs[key], dtype if key == "pixel_values" else None)
        for key in theirs
    )
    return next(filter(None, found), None)


def _value_difference(path: str, ours: Any, theirs: Any, dtype: str | None) -> str | None:
    if isinstance(theirs, np.ndarray) and _needs_torch(ours):
        theirs = torch().from_numpy(np.ascontiguousarray(theirs))
    if type(ours) is not type(theirs):
        return f"{path} is a {type(theirs).__name__}, and ours a {type(ours).__name__}"
    if isinstance(theirs, list | tuple) or getattr(theirs, "dtype", None) == np.dtype(object):
        if len(ours) != len(theirs):
            return f"{path} has {len(theirs)} items, and ours {len(ours)}"
        pairs = enumerate(zip(ours, theirs, strict=True))
        found = (_value_difference(f"{path}[{index}]", *pair, dtype) for index, pair in pairs)
        return next(filter(None, found), None)
    if hasattr(theirs, "shape"):
        return _array_difference(path, ours, theirs if dtype is None else _cast(theirs, dtype))
    return None if ours == theirs else f"{path} is {theirs!r}, and ours {ours!r}"


def _needs_torch(array: Any) -> bool:
    return getattr(array, "is_cuda", False) or str(getattr(array, "dtype", "")) == "torch.bfloat16"


def _cast(array: Any, dtype: str) -> Any:
    return (
        array.astype(dtype) if isinstance(array, np.ndarray) else array.to(getattr(torch(), dtype))
    )


def _array_difference(path: str, ours: Any, theirs: Any) -> str | None:
    specs = [f"{tuple(array.shape)} {array.dtype}" for array in (ours, theirs)]
    if specs[0] != specs[1]:
        return f"{path} is {specs[1]}, and ours {specs[0]}"
    found = compared(downloaded(ours, "our result"), downloaded(theirs, "its result"), bitwise=True)
    return f"in {path}, {found.headline}" if found.differing else None

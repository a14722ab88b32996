"""Puts outputs into the containers that the original uses, which differ between releases.

A template is taken from one result of the original. It has the keys in their order, and says which
values are lists, tuples, NumPy arrays or torch tensors.
"""

import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from samepix.dropin.allocation import torch
from samepix.errors import InputError, PipelineError
from samepix.importers.transformers.live import is_pixels


class _Array(NamedTuple):
    is_tensor: bool
    dtype: str | None  # None keeps ours


class _Sequence(NamedTuple):
    kind: type
    item: Any


class _Mapping(NamedTuple):
    kind: type
    items: dict[str, Any]


class MissingOutput(PipelineError):
    """The original returns a key that samepix does not compute."""


def template_of(value: Any, key: str = "pixel_values") -> Any:
    if isinstance(value, Mapping):
        return _Mapping(type(value), {key: template_of(item, key) for key, item in value.items()})
    if isinstance(value, list | tuple):
        items = [item for item in value if not isinstance(item, list | tuple) or item]
        return _Sequence(type(value), template_of(items[0], key) if items else None)
    if isinstance(value, np.ndarray) or hasattr(value, "is_cuda"):
        dtype = None if is_pixels(key) else str(value.dtype).removeprefix("torch.")
        return _Array(not isinstance(value, np.ndarray), dtype)
    return None if value is None else type(value)


def packed(outputs: Mapping[str, Any], template: Any) -> Any:
    """Return our outputs in the containers of a template."""
    return _packed(outputs if type(template) is _Mapping else outputs["pixel_values"], template)


def _packed(value: Any, template: Any) -> Any:
    if type(template) is _Array:
        return _as_array(value, template)
    if type(template) is _Sequence:
        return template.kind([_packed(item, template.item) for item in value])
    if type(template) is _Mapping:
        kept = {}
        for key, item in template.items.items():
            if key not in value:
                raise MissingOutput(f"it returns {key}, which samepix does not compute")
            if value[key] is not None:  # otherwise the original leaves it out of this call
                kept[key] = _packed(value[key], item)
        return template.kind(kept)
    return value if template is None else template(value)


def _as_array(value: Any, template: _Array) -> Any:
    if isinstance(value, list | tuple):
        if value and (isinstance(value[0], list | tuple) or getattr(value[0], "ndim", False)):
            return _stacked([_as_array(item, template) for item in value], template)
    elif hasattr(value, "is_cuda"):  # NumPy can hold neither a GPU's memory nor bfloat16
        return value
    array = np.asarray(value, template.dtype)
    return torch().from_numpy(array) if template.is_tensor else array


def _stacked(arrays: list[Any], template: _Array) -> Any:
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays) if isinstance(arrays[0], np.ndarray) else torch().stack(arrays)
    if not template.is_tensor:
        # Some releases return an array of objects.
        container = importlib.import_module("transformers").BatchFeature
        try:
            return container({"values": arrays}, tensor_type="np")["values"]
        except ValueError:
            pass
    raise InputError(
        "the images' results differ in shape, so they cannot be one tensor",
        hint="pass return_tensors=None, or settings that pad them",
    )

"""Reads a long list of similar torch tensors as one `Source`, an attribute at a time.

Describing each tensor on its own would take several times as long as a GPU takes to resize it.
"""

import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from samepix.core.dtypes import ITEMSIZE, Array
from samepix.core.limits import LIMITS
from samepix.core.views import HOST
from samepix.errors import InputError
from samepix.io.inputs import gather
from samepix.io.source import Layouts, ReadOptions, Source

MIN_TENSORS = 8  # fewer are quicker to describe one by one
_MAX_CHANNELS = 4  # an axis that is no longer than this may be taken for the channels
_kind_of, _shape_of = attrgetter("dtype", "device", "layout", "is_nested"), attrgetter("shape")


def alike_tensors(tensors: Sequence[Any], reading: ReadOptions) -> Source | None:
    """Return a source for tensors that differ only in size and strides, or else None.

    Its spec and planes are those of the first tensor, and `Source.layouts` describes them all.
    """
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    if type(tensors[0]) is not tensor or len(tensors) > LIMITS.batch:
        return None
    if {*map(type, tensors)} != {tensor} or len({*map(_kind_of, tensors)}) > 1:
        return None
    try:
        (source,) = gather(tensors[0], reading)
        shapes, addresses = [*map(_shape_of, tensors)], [*map(tensor.data_ptr, tensors)]
    except (InputError, RuntimeError):
        return None
    axes, dtype = source.spec.axes, source.spec.dtype
    if axes not in ("HWC", "CHW") or {*map(len, shapes)} != {3} or not all(addresses):
        return None
    if not source.is_ready or ("float" in dtype and any(map(tensor.is_neg, tensors))):
        return None
    order = [axes.index(axis) for axis in "HWC"]
    sizes, strides = _columns(shapes)[order], _columns(map(tensor.stride, tensors))[order]
    if not _are_like_the_first(*sizes):
        return None
    source.images = len(tensors)
    source.layouts = Layouts(sizes[:2], addresses, strides * ITEMSIZE[dtype])
    if source.place != HOST:
        source.planes[0].owner.keep = tuple(tensors)
    return source


def _columns(triples: Iterable[Sequence[int]]) -> Array:
    return np.fromiter(chain.from_iterable(triples), np.int64).reshape(-1, 3).T


def _are_like_the_first(heights: Array, widths: Array, channels: Array) -> bool:
    """Return whether these sizes are within the limits, and leave no doubt about the axes."""
    is_clear = np.minimum(heights, widths).min() > _MAX_CHANNELS >= channels[0]
    longest, largest = np.maximum(heights, widths).max(), (heights * widths).max()
    is_allowed = longest <= LIMITS.side and largest <= LIMITS.pixels
    return bool(is_clear and is_allowed and (channels == channels[0]).all())

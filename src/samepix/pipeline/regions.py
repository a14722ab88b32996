"""Checks a call's ``regions``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from samepix.arrays import is_array, view_of
from samepix.dtypes import Array, from_storage
from samepix.errors import InputError
from samepix.geometry import Size
from samepix.limits import LIMITS, past_limit
from samepix.memory import on_host
from samepix.tensor import Batch, Tensor

_CLIPPING = "np.rint(boxes).clip(0, [width, height] * 2).astype(int)"


def checked_regions(regions: Any, sizes: Sequence[Size]) -> list[Array]:
    """For each image, whose upright size is given: int64 boxes or float64 quads."""
    checked, count = [], 0
    for index, (given, size) in enumerate(zip(_for_each(regions, len(sizes)), sizes, strict=True)):
        try:
            numbers = _numbers(given)
            if (count := count + len(numbers)) > LIMITS.batch:
                raise past_limit("batch", f"a batch of {count:,} regions or more")
            checked.append(_checked(numbers, size))
        except InputError as error:
            raise InputError(f"image {index}, {error}") from None
    return checked


def _for_each(regions: Any, images: int) -> Sequence[Any]:
    if not isinstance(regions, list | tuple):
        regions = _numbers(regions)
    if images == 1:
        if len(regions) == 1 and _holds_many(_numbers(regions[0])):
            return [regions[0]]
        return [regions]
    if len(regions) != images or (isinstance(regions, np.ndarray) and not _holds_many(regions[0])):
        raise InputError(
            f"there are {images} images, so regions must be a list of {images} arrays, "
            "one for each; an image without any takes []"
        )
    return list(regions)


def _holds_many(array: Array) -> bool:
    """Whether this is an image's regions, and not one box or one quad."""
    return array.size == 0 or array.ndim == 3 or (array.ndim == 2 and array.shape[1] == 4)


def _numbers(given: Any) -> Array:
    """On the host. Regions on a GPU are downloaded."""
    if is_array(given) and not isinstance(given, np.ndarray):
        view = given._array() if isinstance(given, Batch | Tensor) else view_of(given)
        given = from_storage(on_host(view).as_array(), view.dtype)
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, MemoryError) as error:
        raise InputError(f"regions must be arrays of numbers: {error}") from None
    if array.dtype.kind not in "iuf" or array.ndim == 0:
        raise InputError(f"regions must be arrays of numbers, not {given!r:.60}")
    return array


def _checked(regions: Array, size: Size) -> Array:
    if regions.shape == (0,):
        regions = regions.reshape(0, 4)
    if regions.shape[1:] not in ((4,), (4, 2)):
        raise InputError(
            f"regions must be boxes (K, 4) or quads (K, 4, 2), not {regions.shape}; "
            "for one, pass [box]"
        )
    if regions.dtype.kind == "f":
        _refuse(regions, ~np.isfinite(regions), "is not finite")
    if regions.ndim == 3:
        return regions.astype(np.float64)
    if regions.dtype.kind == "f":
        _refuse(regions, regions != np.rint(regions), f"is not in whole pixels; use {_CLIPPING}")
    starts, ends = regions[:, :2], regions[:, 2:]
    if not ((starts >= 0) & (starts < ends) & (ends <= size[::-1])).all():
        _refuse(regions, ends < starts, "is inverted; a box is x0, y0, x1, y1")
        _refuse(regions, ends == starts, "is empty, since its end is excluded; leave it out")
        outside = (starts < 0) | (ends > size[::-1])
        frame = f"which is {size[1]} wide and {size[0]} high"
        _refuse(regions, outside, f"reaches outside the image, {frame}; use {_CLIPPING}")
    return regions.astype(np.int64)


def _refuse(regions: Array, faulty: Array, why: str) -> None:
    if faulty.any():
        index = int(np.nonzero(faulty)[0][0])
        raise InputError(f"region {index}: {regions[index].tolist()} {why}")

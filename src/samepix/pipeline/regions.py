"""Checks a call's ``regions``."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import Array, from_storage
from samepix.core.geometry import Size
from samepix.core.interop import is_array
from samepix.core.limits import LIMITS, limit_error
from samepix.core.views import on_host
from samepix.errors import InputError
from samepix.io.source import Source
from samepix.ops import Op
from samepix.ops.interface import region_kinds
from samepix.ops.regions import REGION_KINDS
from samepix.tensor import array_view

_CLIPPING = "put CropBoxes() first, or use np.rint(boxes).clip(0, [width, height] * 2).astype(int)"
_NAMES = {kind.shape: name for name, kind in REGION_KINDS.items() if float in kind.types}
_WHOLE_BOXES = "integer boxes"


class Regions(NamedTuple):
    """All the regions of one call."""

    kind: str  # its name in `REGION_KINDS`
    numbers: Array  # int64 words, with a row for each; if there are none, one placeholder
    images: Array  # the index of each one's image
    counts: list[int]  # for each image
    by_source: list[int]


def kinds_taken(ops: Sequence[Op]) -> tuple[str, ...]:
    return next((region_kinds(op) for op in ops if region_kinds(op)), ())


def regions_for(taken: Sequence[str], regions: Any, sources: Sequence[Source]) -> Regions:
    """Check a call's regions, for a pipeline whose `kinds_taken` are ``taken``."""
    sizes = [x.spec.orientation.size(x.spec.size) for x in sources for _ in range(x.images)]
    arrays = checked_regions(regions, sizes, taken)
    counts = list(map(len, arrays))
    filled = [array for array in arrays if len(array)] or [_placeholder(taken, sizes[0])]
    kind = _kind_of(filled, taken)
    numbers = filled[0] if len(filled) == 1 else np.concatenate(filled)
    by_source = counts
    if len(sources) < len(counts):
        bounds = pairwise([0, *accumulate(source.images for source in sources)])
        by_source = [sum(counts[start:end]) for start, end in bounds]
    words = numbers.reshape(len(numbers), -1).view(np.int64)
    return Regions(kind, words, np.arange(len(counts)).repeat(counts), counts, by_source)


def _kind_of(arrays: Sequence[Array], taken: Sequence[str]) -> str:
    names = {_NAMES[x.shape[1:]] if x.dtype.kind == "f" else _WHOLE_BOXES for x in arrays}
    if not taken and (others := names - {_WHOLE_BOXES}):
        op = "Rectify" if min(others) == "quads" else "Warp(None, size, ...)"
        raise InputError(f"the regions are {min(others)}, so the pipeline needs a {op}")
    if len(names) > 1:
        mixed = " and ".join(sorted(names))
        raise InputError(f"the regions are {mixed}", hint="give every image the same kind")
    return names.pop()


def _placeholder(taken: Sequence[str], size: Size) -> Array:
    """Return the region whose result gives an empty batch its shape: the whole image."""
    height, width = size
    if "quads" in taken:
        return np.array([[[0, 0], [width, 0], [width, height], [0, height]]], np.float64)
    if "affine matrices" in taken:
        return np.eye(2, 3)[None]
    return np.array([[0, 0, width, height]], np.float64 if taken else np.int64)


def checked_regions(regions: Any, sizes: Sequence[Size], taken: Sequence[str]) -> list[Array]:
    """Validate each image's regions against its upright size. Return int64 or float64 arrays."""
    checked, count = [], 0
    for index, (given, size) in enumerate(zip(_for_each(regions, len(sizes)), sizes, strict=True)):
        try:
            numbers = _numbers(given)
            if (count := count + len(numbers)) > LIMITS.batch:
                raise limit_error("batch", f"a batch of {count:,} regions or more")
            checked.append(_checked(numbers, size, taken))
        except InputError as error:
            raise error._replace(image=index) from None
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
            f"there are {images} images, so regions must be a list of {images} arrays, one for "
            "each",
            hint="an image without any takes []",
        )
    return list(regions)


def _holds_many(array: Array) -> bool:
    """Return whether the array holds an image's regions, rather than a single region."""
    return array.size == 0 or array.ndim == 3 or (array.ndim == 2 and array.shape[1] == 4)


def _numbers(given: Any) -> Array:
    """Return regions as a NumPy array, downloading them if they are on a GPU."""
    if not isinstance(given, np.ndarray) and is_array(given):
        view = array_view(given)
        given = from_storage(on_host(view).as_array(), view.dtype)
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, MemoryError) as error:
        raise InputError(f"regions must be arrays of numbers: {error}") from None
    if array.dtype.kind not in "iuf" or array.ndim == 0:
        raise InputError(f"regions must be arrays of numbers, not {given!r:.60}")
    return array


def _checked(regions: Array, size: Size, taken: Sequence[str]) -> Array:
    if regions.shape == (0,):
        regions = regions.reshape(0, 4)
    if regions.shape[1:] not in _NAMES:
        has_scores = regions.ndim == 2 and regions.shape[1] > 4
        one = {(4, 2): "quad", (2, 3): "matrix", (3, 3): "matrix"}.get(regions.shape, "box")
        raise InputError(
            "regions must be boxes (K, 4), quads (K, 4, 2), or matrices (K, 2, 3) or (K, 3, 3), "
            f"not {regions.shape}",
            hint="pass boxes[:, :4]" if has_scores else f"for one, pass [{one}]",
        )
    if regions.dtype.kind == "f" and not np.isfinite(regions).all():
        _refuse(regions, ~np.isfinite(regions).T, "is not finite")
    if regions.ndim == 3 or (taken and "boxes" not in taken):  # the op refuses another kind
        return regions.astype(np.float64, order="C")
    # With the coordinates as rows, NumPy's loops run along the boxes.
    columns, limits = regions.T.copy(), np.array([[size[1]], [size[0]]])
    starts, ends = columns[:2], columns[2:]
    frame = f"the image, which is {size[1]} wide and {size[0]} high"
    if taken:
        _refuse(regions, ends < starts, "is inverted", "a box is x0, y0, x1, y1")
        # A box of no width that lies on the edge still gets a pixel.
        outside = ((ends <= 0) & (starts < 0)) | ((starts >= limits) & (ends > limits))
        _refuse(regions, outside, f"lies wholly outside {frame}", "leave it out")
        return regions.astype(np.float64, order="C")
    if regions.dtype.kind == "f":
        _refuse(regions, columns != np.rint(columns), "is not in whole pixels", _CLIPPING)
    if np.count_nonzero((starts < 0) | (starts >= ends) | (ends > limits)):
        _refuse(regions, ends < starts, "is inverted", "a box is x0, y0, x1, y1")
        _refuse(regions, ends == starts, "is empty, since its end is excluded", "leave it out")
        _refuse(regions, (starts < 0) | (ends > limits), f"reaches outside {frame}", _CLIPPING)
    return regions.astype(np.int64, order="C")


def _refuse(regions: Array, invalid: Array, why: str, hint: str | None = None) -> None:
    """Raise for the first region that is ``invalid``, whose last axis indexes the regions."""
    if np.count_nonzero(invalid):
        index = int(np.nonzero(invalid)[-1].min())
        raise InputError(f"{regions[index].tolist()} {why}", hint=hint, region=index)

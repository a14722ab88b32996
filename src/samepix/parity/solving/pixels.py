"""Images and results as host arrays, in the layouts that the solvers compare."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.geometry import Rect, Size
from samepix.core.views import View, on_host
from samepix.errors import InputError, PipelineError
from samepix.image import Image, make_image
from samepix.io.depth import measured
from samepix.io.inputs import gather
from samepix.io.source import ReadOptions
from samepix.ops import Layout, Op
from samepix.pipeline import Pipeline
from samepix.tensor import Batch, Tensor, result_view
from samepix.testing.host_arrays import of_view

# This many pixels are enough to rank guesses. The best guess is then compared in full.
SAMPLES = 12_000
# A pipeline raises these for ops or an image that it rejects. A `DeviceError` is a real failure.
REJECTIONS = (InputError, PipelineError)


def decoded(image: Any, reading: ReadOptions) -> list[Image]:
    """Decode any input once, on the host, so that it can be run many times."""
    images = []
    for source in gather(image, reading):
        planes = source.planes if source.decode is None else source.decode()
        planes = tuple(on_host(plane) for plane in planes)
        spec = measured(source.spec, planes)
        images += [
            make_image(spec, tuple(plane.rows(row, 1) for plane in planes))
            for row in range(source.images)
        ]
    return images


def values_of(result: Batch | Tensor | View) -> Array:
    """Return the values on the host, with bfloat16 as float32."""
    return of_view(result if isinstance(result, View) else result_view(result)).array


def render(ops: Sequence[Op], image: Image) -> Array:
    """Run one image through these ops, and return the result as HWC."""
    return values_of(Pipeline(*ops, Layout("HWC"))(image, device="cpu")[0])


def as_hwc(array: Array, axes: str) -> Array:
    if "C" not in axes:
        array, axes = array[..., None], axes + "C"
    return array.transpose([axes.index(axis) for axis in "HWC"])


def by_channel(pixels: Array, limit: int | None = None) -> Array:
    """Return HWC pixels as one row for each channel, with about ``limit`` pixels if given."""
    step = 1 if limit is None else max(round((pixels.shape[0] * pixels.shape[1] / limit) ** 0.5), 1)
    return pixels[::step, ::step].transpose(2, 0, 1).reshape(pixels.shape[2], -1)


def unpadded(pixels: Array) -> Rect:
    """Return the rectangle inside any borders of one colour. It may be smaller than the picture."""
    height, width, _ = pixels.shape
    for corner in (pixels[-1, -1], pixels[0, 0]):
        differs = (pixels != corner).any(axis=2)
        rows, columns = np.flatnonzero(differs.any(axis=1)), np.flatnonzero(differs.any(axis=0))
        if rows.size:
            top, left = int(rows[0]), int(columns[0])
            rect = Rect(top, left, int(rows[-1]) + 1 - top, int(columns[-1]) + 1 - left)
            if rect.size != (height, width):
                return rect
    return Rect(0, 0, height, width)


def clear_of_padding(content: Rect, canvas: Size) -> Rect:
    """Return the content without its edges next to padding, which a later resize would blend in."""

    def inner(start: int, length: int, whole: int) -> tuple[int, int]:
        bleed = min(4, length // 12)
        before, after = bleed * (start > 0), bleed * (start + length < whole)
        return start + before, length - before - after

    top, height = inner(content.top, content.height, canvas[0])
    left, width = inner(content.left, content.width, canvas[1])
    return Rect(top, left, height, width)


def padding_color(pixels: Array, content: Rect) -> Array | None:
    """Return the colour of the corner that lies farthest outside ``content``, if any does."""
    height, width, _ = pixels.shape
    rows = {0: content.top, -1: height - content.top - content.height}
    columns = {0: content.left, -1: width - content.left - content.width}
    row, column = max(rows, key=rows.__getitem__), max(columns, key=columns.__getitem__)
    color: Array = pixels[row, column]
    return color if rows[row] > 0 or columns[column] > 0 else None

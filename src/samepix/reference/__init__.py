"""The specification: every step in plain NumPy, one at a time, written to be read.

It is tested against the real libraries, and every other device is tested against it.
"""

import numpy as np

from samepix.arithmetic.normalization import cast
from samepix.core.dtypes import Array, from_storage, to_storage
from samepix.core.geometry import Orientation, Rect, Size
from samepix.core.spec import YUV_FORMATS, ImageSpec
from samepix.ops.lowering import Lowering
from samepix.ops.steps import (
    Adjust,
    Reframe,
    Relabel,
    Relevel,
    Remap,
    Reorient,
    Resample,
    Sample,
    Sharpen,
    Stencil,
    Step,
)
from samepix.reference import augment, filters, opencv, pillow, rapidocr_lite, torchvision, warps

_RESIZERS = {
    "pillow": pillow.resize,
    "opencv": opencv.resize,
    "torchvision": torchvision.resize,
    "rapidocr-lite": rapidocr_lite.resize,
}


def run(lowering: Lowering, planes: list[Array]) -> Array:
    """Return one image's result, given its planes. All arrays are DHWC, however they are stored."""
    slices = [_assemble(list(each), lowering.source) for each in zip(*planes, strict=True)]
    for applied in lowering.steps:
        if isinstance(applied.step, Stencil):
            slices = list(filters.stencil(np.stack(slices), applied.step))
        else:
            slices = [_apply(applied.step, pixels, applied.before) for pixels in slices]
    return to_storage(np.stack(slices), lowering.result.dtype)


def split_blocks(pixels: Array, size: Size, merge: int) -> Array:
    """Split an image into blocks, ordered in squares of ``merge`` and row by row within those."""
    (height, width), channels = size, pixels.shape[2]
    across = pixels.shape[1] // (merge * width)
    squares = pixels.reshape(-1, merge, height, across, merge, width, channels)
    return squares.transpose(0, 3, 1, 4, 2, 5, 6).reshape(-1, height, width, channels)


def _assemble(planes: list[Array], spec: ImageSpec) -> Array:
    if spec.format not in YUV_FORMATS:
        return from_storage(planes[0], spec.dtype)
    layout = YUV_FORMATS[spec.format]
    # Chroma is replicated, not interpolated.
    rows = np.arange(spec.height) >> layout.shift_y
    columns = np.arange(spec.width) >> layout.shift_x
    luma, u, v = planes
    return np.concatenate([luma, u[rows][:, columns], v[rows][:, columns]], axis=-1)


def _apply(step: Step, pixels: Array, spec: ImageSpec) -> Array:
    match step:
        case Relabel():
            return pixels
        case Reorient(orientation):
            return _reorient(pixels, orientation)
        case Reframe(rect, fill):
            return _reframe(pixels, rect, cast(np.array(fill or 0), spec.dtype))
        case Resample(size=size) if size == spec.size:
            return pixels
        case Resample(method, size):
            with np.errstate(all="ignore"):
                return _RESIZERS[method.library](pixels, size, method, spec)
        case Remap():
            return warps.remap(pixels, step, spec.dtype)
        case Adjust():
            return augment.adjust(pixels, step)
        case Relevel():
            return augment.relevel(pixels, step)
        case Sharpen():
            return augment.sharpen(pixels, step)
        case Sample():
            return augment.sample(pixels, step)
        case Stencil():
            raise AssertionError("a stencil may reach across slices")
        case _:
            return step.apply(pixels)


def _reorient(pixels: Array, orientation: Orientation) -> Array:
    oriented = pixels.swapaxes(0, 1) if orientation.transpose else pixels
    return oriented[:: -1 if orientation.flip_y else 1, :: -1 if orientation.flip_x else 1]


def _reframe(pixels: Array, rect: Rect, fill: Array) -> Array:
    kept = rect.overlap(Rect(0, 0, *pixels.shape[:2]))
    result = np.full((*rect.size, pixels.shape[2]), fill, pixels.dtype)
    result[kept.moved(-rect.top, -rect.left).slices] = pixels[kept.slices]
    return result

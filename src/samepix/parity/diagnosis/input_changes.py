"""Reads an image as the other side may have, in ways that no op or argument describes."""

from dataclasses import replace

import numpy as np

from samepix.core.dtypes import INTEGER_RANGE, Array
from samepix.core.spec import YUV_FORMATS, ImageSpec
from samepix.core.views import host_view
from samepix.image import Image, make_image, planes_of, spec_of
from samepix.ops import Convert, Layout, Normalize, ReadAs
from samepix.ops.interface import per_image_count
from samepix.ops.lowering import Lowering
from samepix.parity.diagnosis.changes import Requantize, Setup
from samepix.parity.solving.editing import with_stated_divisors
from samepix.parity.solving.geometry_ops import Ops
from samepix.parity.solving.normalization import per_channel

SWAPPED_CHROMA = {"nv12": "nv21", "nv21": "nv12", "i420": "yv12", "yv12": "i420"}


def misread(image: Image, setup: Setup) -> Image:
    """Return a decoded image as the setup reads it."""
    spec, planes = spec_of(image), planes_of(image)
    if spec.format in YUV_FORMATS:
        if setup.colorimetry is not None:
            spec = spec._replace(matrix=setup.colorimetry[0], range=setup.colorimetry[1])
        if setup.swaps_chroma and spec.format in SWAPPED_CHROMA:
            spec = spec._replace(format=SWAPPED_CHROMA[spec.format])
            planes = planes[0], planes[2], planes[1]
        return make_image(spec, planes)
    if setup.requantize is not None and not setup.requantize.is_late:
        image = requantized(image, setup.requantize)
    elif setup.requantize is not None and spec.dtype == "uint16":
        image = make_image(_without_depth(spec), planes)
    if setup.rearrange is not None:
        spec = spec_of(image)
        spec = spec._replace(format=None) if setup.rearrange.result_axes else spec
        image = _with_pixels(spec, setup.rearrange.pixels(planes_of(image)[0].as_array()[0]))
    return image


def requantized(image: Image, requantize: Requantize) -> Image:
    spec = spec_of(image)
    if spec.dtype not in ("uint8", "uint16"):
        return image
    table = requantize.levels(np.arange(INTEGER_RANGE[spec.dtype][1] + 1, dtype=spec.dtype))
    spec = _without_depth(spec)._replace(dtype=table.dtype.name)
    return _with_pixels(spec, table[planes_of(image)[0].as_array()[0]])


def ops_for(setup: Setup, decoded: ImageSpec) -> Ops:
    """Return the setup's ops, adapted to the image that `misread` makes of one with this spec."""
    ops = setup.ops
    if setup.requantize is not None:
        ops = _with_white(ops, decoded, setup.requantize.white)
    if setup.rearrange is not None and (axes := setup.rearrange.result_axes):
        ops = (*_for_any_channels(ops), Layout(axes))
    return ops


def _without_depth(spec: ImageSpec) -> ImageSpec:
    """Return the spec without the depth that makes `Convert` reduce its values."""
    return spec._replace(provenance=spec.provenance._replace(depth=None))


def _with_pixels(spec: ImageSpec, pixels: Array) -> Image:
    height, width, channels = pixels.shape
    spec = spec._replace(height=height, width=width, channels=channels)
    return make_image(spec, (host_view(np.ascontiguousarray(pixels[None]), spec.dtype),))


def _with_white(ops: Ops, source: ImageSpec, white: int) -> Ops:
    """Make the first `Normalize` divide by ``white``, if it divides by our own white."""
    stated = list(with_stated_divisors(ops, source))
    for index, op in enumerate(stated):
        if isinstance(op, Normalize) and isinstance(op.divisor, float):
            has_bytes = source.dtype == "uint8" or Lowering(stated[:index], source).reduces_depth
            if op.divisor == 255 if has_bytes else op.divisor > 255:
                stated[index] = replace(op, divisor=white)
            break
    # An imported pipeline's `ReadAs` would reject the other side's type.
    return tuple(
        replace(op, types=(*op.types, "uint8", "uint16")) if isinstance(op, ReadAs) else op
        for op in stated
    )


def _for_any_channels(ops: Ops) -> Ops:
    """Drop the ops that need colours, and collapse constants that are all the same into one."""
    return tuple(
        replace(op, mean=per_channel(np.ravel(op.mean)), std=per_channel(np.ravel(op.std)))
        if isinstance(op, Normalize) and not per_image_count(op)
        else op
        for op in ops
        if not isinstance(op, ReadAs | Convert | Layout)
    )

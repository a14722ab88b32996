"""Reads an image as the other side may have, in ways that no op or argument describes."""

from dataclasses import replace

import numpy as np

from samepix.dtypes import INTEGER_RANGE, Array
from samepix.form import YUV_FORMATS, Form
from samepix.image import Image, make_image
from samepix.memory import host_view
from samepix.ops import Convert, Layout, Normalize, ReadAs
from samepix.ops.recipe import Recipe
from samepix.parity.diagnosis.setups import Requantize, Setup
from samepix.parity.solving.divisors import with_stated_divisors
from samepix.parity.solving.framing import Ops
from samepix.parity.solving.values import per_channel

SWAPPED_CHROMA = {"nv12": "nv21", "nv21": "nv12", "i420": "yv12", "yv12": "i420"}


def misread(image: Image, setup: Setup) -> Image:
    """Return a decoded image as the setup reads it."""
    form, planes = image._form, image._planes
    if form.format in YUV_FORMATS:
        if setup.colorimetry is not None:
            form = form._replace(matrix=setup.colorimetry[0], range=setup.colorimetry[1])
        if setup.swaps_chroma and form.format in SWAPPED_CHROMA:
            form = form._replace(format=SWAPPED_CHROMA[form.format])
            planes = planes[0], planes[2], planes[1]
        return make_image(form, planes)
    if setup.requantize is not None and not setup.requantize.is_late:
        image = requantized(image, setup.requantize)
    elif setup.requantize is not None and form.dtype == "uint16":
        image = make_image(_unmarked(form), planes)
    if setup.rearrange is not None:
        form = image._form._replace(format=None) if setup.rearrange.result_axes else image._form
        image = _with_pixels(form, setup.rearrange.pixels(image._planes[0].as_array()[0]))
    return image


def requantized(image: Image, requantize: Requantize) -> Image:
    form = image._form
    if form.dtype not in ("uint8", "uint16"):
        return image
    table = requantize.levels(np.arange(INTEGER_RANGE[form.dtype][1] + 1, dtype=form.dtype))
    form = _unmarked(form)._replace(dtype=table.dtype.name)
    return _with_pixels(form, table[image._planes[0].as_array()[0]])


def ops_for(setup: Setup, decoded: Form) -> Ops:
    """Return the setup's ops, adapted to the image that `misread` makes of one in this form."""
    ops = setup.ops
    if setup.requantize is not None:
        ops = _with_white(ops, decoded, setup.requantize.white)
    if setup.rearrange is not None and (axes := setup.rearrange.result_axes):
        ops = (*_for_any_channels(ops), Layout(axes))
    return ops


def _unmarked(form: Form) -> Form:
    """Return the form without the mark that makes `Convert` reduce its depth."""
    return form._replace(provenance=form.provenance._replace(depth=None))


def _with_pixels(form: Form, pixels: Array) -> Image:
    height, width, channels = pixels.shape
    form = form._replace(height=height, width=width, channels=channels)
    return make_image(form, (host_view(np.ascontiguousarray(pixels[None]), form.dtype),))


def _with_white(ops: Ops, source: Form, white: int) -> Ops:
    """Make the first `Normalize` divide by ``white``, if it divides by our own white."""
    stated = list(with_stated_divisors(ops, source))
    for index, op in enumerate(stated):
        if isinstance(op, Normalize) and isinstance(op.divisor, float):
            has_bytes = source.dtype == "uint8" or Recipe(stated[:index], source).reduces_depth
            if op.divisor == 255 if has_bytes else op.divisor > 255:
                stated[index] = replace(op, divisor=white)
            break
    # An imported pipeline's `ReadAs` would refuse the other side's type.
    return tuple(
        replace(op, types=(*op.types, "uint8", "uint16")) if isinstance(op, ReadAs) else op
        for op in stated
    )


def _for_any_channels(ops: Ops) -> Ops:
    """Leave out what needs colours, and write constants that are all the same just once."""
    return tuple(
        replace(op, mean=per_channel(np.ravel(op.mean)), std=per_channel(np.ravel(op.std)))
        if isinstance(op, Normalize) and not op._rows()
        else op
        for op in ops
        if not isinstance(op, ReadAs | Convert | Layout)
    )

"""Changes to a sequence of ops that both `identify` and diagnosis make."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.errors import PipelineError
from samepix.ops import Cast, Convert, Layout, Letterbox, Normalize, Op, Pad, ReadAs, Resize
from samepix.ops.interface import for_image, per_image_count
from samepix.ops.lowering import Lowering
from samepix.ops.pointwise import divisor_for
from samepix.parity.solving.geometry_ops import Ops
from samepix.parity.solving.normalization import LinearMap, per_channel


def expanded_letterbox(ops: Ops) -> Ops:
    """Replace each `Letterbox` with an equivalent `Resize` and `Pad`, which have more settings."""
    return tuple(part for op in ops for part in _parts(op))


def _parts(op: Op) -> Iterator[Op]:
    if not isinstance(op, Letterbox) or per_image_count(op):
        yield op
        return
    canvas = cast(Size, op.size)
    if op.stride and (canvas[0] % op.stride or canvas[1] % op.stride):
        yield op
        return
    sizing = {"fit": "inside", "only": op.only, "rounding": "ultralytics"}
    yield Resize(canvas, **sizing, filter="bilinear", like=op.like)  # type: ignore[arg-type]
    yield Pad(None if op.stride else canvas, multiple_of=op.stride, align="center", fill=op.fill)


def after_reading(ops: Ops) -> int:
    """Return the index after the `ReadAs` and `Convert` ops that a pipeline starts with."""
    return next((i for i, op in enumerate(ops) if not isinstance(op, ReadAs | Convert)), len(ops))


def fill_byte(color: Array, line: LinearMap) -> Array:
    """Return the pixel that maps nearest to this value."""
    nearest: Array = np.clip(np.rint((color - line.bias) / line.gain), 0, 255)
    return nearest


def filled_with_pixel(ops: Ops, pixel: Array) -> Ops:
    """Return the ops with this fill in each pad that comes before normalisation."""
    last = next((index for index, op in enumerate(ops) if isinstance(op, Normalize)), len(ops))
    fill = per_channel(pixel)
    return tuple(
        replace(op, fill=fill) if isinstance(op, Pad | Letterbox) and index < last else op
        for index, op in enumerate(ops)
    )


def filled_with_value(ops: Ops, color: Array) -> Ops:
    """Move the last pad after normalisation, where its fill is the result's value."""
    ops = expanded_letterbox(ops)
    pads = [index for index, op in enumerate(ops) if isinstance(op, Pad)]
    if not pads:
        return ops
    start = end = pads[-1]
    while end + 1 < len(ops) and isinstance(ops[end + 1], Normalize | Cast | Layout):
        end += 1
    while isinstance(ops[end], Layout):
        end -= 1
    shortest = np.array([float(str(number)) for number in color])
    pad = replace(cast(Pad, ops[start]), fill=per_channel(shortest))
    return *ops[:start], *ops[start + 1 : end + 1], pad, *ops[end + 1 :]


def spec_before(ops: Ops, index: int, source: ImageSpec) -> ImageSpec:
    """Return the spec with which an image reaches the op at this index."""
    return Lowering([for_image(op, 0) for op in ops[:index]], source).result


def with_stated_divisors(ops: Ops, source: ImageSpec) -> Ops:
    """Return the ops with each divisor replaced by its numeric value for this input."""
    return tuple(
        replace(op, divisor=divisor_for(op, spec_before(ops, index, source)))
        if isinstance(op, Normalize) and not per_image_count(op)
        else op
        for index, op in enumerate(ops)
    )


def conventional(ops: Ops, source: ImageSpec, kept: Collection[Op] = ()) -> Ops:
    """Return ops with the same result, and no divisor where 8-bit pixels need none.

    The ops in ``kept`` stay as they are.
    """
    result = list(ops)
    for index, op in enumerate(ops):
        if isinstance(op, Normalize) and op not in kept and op.divisor in (255, 127.5):
            factor = 1 if op.divisor == 255 else 0.5  # halving is exact
            mean, std = (np.multiply(x, factor).tolist() for x in (op.mean, op.std))
            with suppress(PipelineError):  # the constants or the values need a stated divisor
                unset = Normalize(mean, std, like=op.like)
                divisor_for(unset, spec_before(ops, index, source))
                result[index] = unset
    return tuple(result)

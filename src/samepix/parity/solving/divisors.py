"""Converts between `Normalize`'s divisor as a number and as it is conventionally written."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np

from samepix.core.spec import ImageSpec
from samepix.errors import PipelineError
from samepix.ops import Normalize, Op
from samepix.ops.interface import for_image, per_image_count
from samepix.ops.lowering import Lowering
from samepix.ops.pointwise import divisor_for
from samepix.parity.solving.geometry_ops import Ops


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

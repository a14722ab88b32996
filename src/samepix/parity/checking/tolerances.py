"""The tolerance that a pipeline's contract gives its result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from samepix.core.dtypes import INTEGER_RANGE, Array
from samepix.core.spec import YUV_FORMATS, ImageSpec
from samepix.ops import Op, Resize
from samepix.ops.base import Region
from samepix.ops.contracts import ONE, Bound
from samepix.ops.interface import contract, for_image, region_kinds
from samepix.ops.lowering import Applied, Lowering
from samepix.ops.resampling import FLOAT_FILTERED, method_of
from samepix.ops.steps import Lookup, Mix, Remap, Resample, Rescale, Round, Stencil, Step
from samepix.parity.checking.samples import Sample
from samepix.pipeline import Pipeline, with_ops
from samepix.pipeline.traces import lowering_of
from samepix.testing.evidence import Tolerance
from samepix.testing.host_arrays import Arrays, listed

# An upper bound on the sum of the magnitudes of a 2-D filter's weights, if some are negative.
_OVERSHOOT = 2.5
# A few ulps of each float type, as a fraction of the range.
_ROUNDING = {"float32": 2.0**-21, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_ROUNDS = (Mix, Remap, Resample, Rescale, Round, Stencil)


class UserTolerance(NamedTuple):
    """The caller's tolerance."""

    tolerance: Tolerance
    replaces_contract: bool  # false if it has neither atol nor rtol

    def over(self, contract: Tolerance) -> Tolerance:
        if self.replaces_contract:
            return self.tolerance
        return contract._replace(outliers=max(contract.outliers, self.tolerance.outliers))


def first_steps(pipe: Pipeline, count: int, sample: Sample) -> tuple[Pipeline, Sample]:
    """Return these steps, and the sample without its regions if a later step takes those."""
    if any(region_kinds(op) for op in pipe.ops[count:]):
        sample = sample._replace(cases=[case._replace(regions=None) for case in sample.cases])
    return with_ops(pipe, pipe.ops[:count]), sample


def results_after(pipe: Pipeline, count: int, sample: Sample, device: str) -> list[Arrays]:
    steps, sample = first_steps(pipe, count, sample)
    return sample.results(steps, device)


def contract_tolerances(
    pipe: Pipeline, sample: Sample, results: Sequence[Arrays], device: str, outside: bool
) -> list[Tolerance]:
    """Return how far each image's result on the device may be from that of `reference`.

    With ``outside``, return how far it may be from the libraries that the ops name.
    """
    after = cache(lambda count: results_after(pipe, count, sample, "cpu"))

    def of_image(image: int) -> Tolerance:
        rows = listed(results[image])
        if (lowering := lowering_of(rows[0].trace) if rows else None) is None:
            return Tolerance()

        def arrays_after(count: int) -> list[Array]:
            return [values.array for values in listed(after(count)[image])]

        return _propagated(pipe.ops, lowering, device, outside, arrays_after)

    return [of_image(image) for image in range(len(results))]


def _propagated(
    ops: Sequence[Op],
    lowering: Lowering,
    device: str,
    outside: bool,
    arrays_after: Callable[[int], list[Array]],
) -> Tolerance:
    """Return the sum of each op's error bound, propagated through the later steps."""
    error = outliers = 0.0
    before_ops = [each.after for each in lowering.steps if each.op is None]
    spec = before_ops[-1] if before_ops else lowering.source
    for index, op in enumerate(ops):
        steps = [each for each in lowering.steps if each.op == index]
        bounds = _bounds(for_image(op, 0), spec, lowering.region, device, outside)
        if error:
            error, rounding = _through(steps, error)
            bounds.append(rounding)
        for bound in bounds:
            error += bound.tolerance(*arrays_after(index + 1) if bound.share else [])
            outliers += bound.outliers
        spec = steps[-1].after if steps else spec
    return Tolerance(error, 0.0, outliers)


def _bounds(
    op: Op, spec: ImageSpec, region: Region | None, device: str, outside: bool
) -> list[Bound]:
    """Return what one op adds to the error, with the method that it has for this input."""
    rounds_floats = False
    if isinstance(op, Resize):
        like, filter, antialias = method_of(op, spec)
        op = replace(op, like=like, filter=filter, antialias=antialias, on_tensors=None)
        rounds_floats = like == FLOAT_FILTERED and spec.dtype in INTEGER_RANGE
    spec = spec._replace(dtype="float32") if rounds_floats else spec
    promise = contract(op, spec, device, region)
    bounds = [promise.device, promise.reference] if outside else [promise.device]
    # A float sum that is near a tie may round to the neighbouring integer.
    return [ONE] if rounds_floats and not all(bound.exact for bound in bounds) else bounds


def rounds_inexactly(pipe: Pipeline, source: ImageSpec) -> bool:
    """Return whether the contract may allow one level, for rounding that is not a library's own."""
    resizes = [for_image(op, 0) for op in pipe.ops if isinstance(op, Resize)]
    return source.format in YUV_FORMATS or any(
        isinstance(op, Resize) and method_of(op, source).like == FLOAT_FILTERED for op in resizes
    )


def _through(steps: Sequence[Applied], error: float) -> tuple[float, Bound]:
    """Return what an error grows to in these steps, and what rounding to floats adds."""
    share = 0.0
    for step, _, after, _ in steps:
        error *= _gain(step)
        if isinstance(step, _ROUNDS) and after.dtype in INTEGER_RANGE:
            error = math.floor(error) + 1
        elif isinstance(step, _ROUNDS):
            share += _ROUNDING[after.dtype]
    return error, Bound(share=share)


def _gain(step: Step) -> float:
    if isinstance(step, Rescale):
        return 1 / abs(step.divisor * min(step.std, key=abs))
    if isinstance(step, Lookup):
        return float(np.abs(np.diff(step.as_array().astype(int))).max())
    if isinstance(step, Stencil):
        return sum(
            abs(term.scale) * math.prod(sum(map(abs, taps)) for taps in term.taps)
            for term in step.terms
        )
    if isinstance(step, Resample | Remap):
        name = step.filter if isinstance(step, Remap) else step.method.filter
        return _OVERSHOOT if name in ("bicubic", "lanczos") else 1.0
    return 1.0

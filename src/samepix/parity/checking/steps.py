"""Finds the first step of a pipeline at which two results part."""

from samepix.parity.checking.samples import Sample
from samepix.parity.checking.tolerances import first_steps, promised
from samepix.parity.solving.editing import after_reading
from samepix.parity.solving.pixels import REFUSALS
from samepix.parity.solving.spelling import full_op_code
from samepix.pipeline import Pipeline
from samepix.testing.evidence import Tolerance, compared
from samepix.testing.values import Held


def differs_on_device(pipe: Pipeline, sample: Sample, image: int, device: str) -> bool:
    """Whether the device breaks its contract with `reference` on that image."""
    actual, expected = sample.results(pipe, device), sample.results(pipe, "reference")
    tolerance = promised(pipe, sample, expected, device, outside=False)[image]
    return not _same(actual[image], expected[image], tolerance)


def first_on_device(pipe: Pipeline, sample: Sample, image: int, device: str) -> str | None:
    """The first step after which the device differs from `reference`, if there is one."""
    if not differs_on_device(pipe, sample, image, device):
        return None
    for count in _counts(pipe):
        if differs_on_device(first_steps(pipe, count), sample, image, device):
            fused = _agrees_alone(pipe, count - 1, sample, image, device)
            return _step(pipe, count) + ", which agrees when it runs alone" * fused
    return "the copy of the input"


def first_against(pipe: Pipeline, other: Pipeline, sample: Sample, image: int) -> str | None:
    """The step after the last one whose result the other pipeline also has along its way."""

    def after(whole: Pipeline, count: int) -> Held:
        return sample.results(first_steps(whole, count), "reference")[image]

    theirs = [after(other, count) for count in _counts(other)]
    for count in reversed(_counts(pipe)):
        ours = after(pipe, count)
        if any(_same(ours, each, Tolerance()) for each in theirs):
            if count == len(pipe.ops):
                return "a step that the other pipeline has after the last one"
            return _step(pipe, count + 1)
    return _step(pipe, _counts(pipe)[0]) if pipe.ops else None


def _counts(pipe: Pipeline) -> range:
    """Return how many first steps can be run. A `ReadAs` leaves YUV to the `Convert` after it."""
    is_pair = after_reading(pipe.ops) > 1 and pipe.ops[0] == pipe._reading.op
    return range(1 + is_pair, len(pipe.ops) + 1)


def _agrees_alone(pipe: Pipeline, index: int, sample: Sample, image: int, device: str) -> bool:
    """Then the fault is in how the op was fused with those before it."""
    if not index or pipe.ops[index]._regions or sample.regions is not None:
        return False
    try:
        rows = sample.batch(first_steps(pipe, index), "reference")
        if len(rows) != len(sample.cases):
            return False
        cases = [case._replace(image=row) for case, row in zip(sample.cases, rows, strict=True)]
        return not differs_on_device(Pipeline(pipe.ops[index]), Sample(cases), image, device)
    except REFUSALS:  # not every op can start a pipeline
        return False


def _same(actual: Held, expected: Held, tolerance: Tolerance) -> bool:
    """NaN that the input brought to both sides is no step's fault."""
    found = compared(actual, expected, tolerance)
    only_nans = found.failing == found.actual.nans == found.expected.nans
    return bool(found) or (only_nans and not found.fault)


def _step(pipe: Pipeline, number: int) -> str:
    return f"step {number}, {full_op_code(pipe.ops[number - 1])}"

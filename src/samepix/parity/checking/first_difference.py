"""Finds the first step of a pipeline at which two results diverge."""

from samepix.errors import PipelineError
from samepix.ops.interface import region_kinds
from samepix.parity.checking.samples import Sample
from samepix.parity.checking.tolerances import contract_tolerances, first_steps, results_after
from samepix.parity.solving.editing import after_reading
from samepix.parity.solving.pixels import REJECTIONS
from samepix.parity.solving.source_code import full_op_code
from samepix.pipeline import Pipeline, read_options_of, with_ops
from samepix.testing.evidence import Tolerance, compared
from samepix.testing.host_arrays import Arrays


def differs_on_device(pipe: Pipeline, sample: Sample, image: int, device: str) -> bool:
    """Return whether the device breaks its contract with `reference` on this image."""
    actual, expected = sample.results(pipe, device), sample.results(pipe, "reference")
    tolerance = contract_tolerances(pipe, sample, expected, device, outside=False)[image]
    return not _same(actual[image], expected[image], tolerance)


def first_on_device(pipe: Pipeline, sample: Sample, image: int, device: str) -> str | None:
    """Describe the first step after which the device differs from `reference`, if there is one."""
    if not differs_on_device(pipe, sample, image, device):
        return None
    counts = _counts(pipe, sample)
    for count in counts:
        if differs_on_device(*first_steps(pipe, count, sample), image, device):
            fused = _agrees_alone(pipe, count - 1, sample, image, device)
            note = ", which agrees when it runs alone" if fused else ""
            return _step(pipe, count, counts) + note
    return "the copy of the input"


def first_against(pipe: Pipeline, other: Pipeline, sample: Sample, image: int) -> str | None:
    """Describe the step after the last one whose result the other pipeline also computes."""

    def after(whole: Pipeline, count: int) -> Arrays:
        return results_after(whole, count, sample, "reference")[image]

    theirs = [after(other, count) for count in _counts(other, sample)]
    counts = _counts(pipe, sample)
    for count in reversed(counts):
        ours = after(pipe, count)
        if any(_same(ours, each, Tolerance()) for each in theirs):
            if count == len(pipe.ops):
                return "a step that the other pipeline has after the last one"
            return _step(pipe, count + 1, counts)
    return _step(pipe, counts[0], counts) if pipe.ops else None


def _counts(pipe: Pipeline, sample: Sample) -> range:
    """Return how many first steps can be run. `ReadAs` and `CropBoxes` leave YUV to a `Convert`."""
    minimum = 1 + (after_reading(pipe.ops) > 1 and pipe.ops[0] == read_options_of(pipe).op)
    while minimum < len(pipe.ops) and not _runs(*first_steps(pipe, minimum, sample)):
        minimum += 1
    return range(minimum, len(pipe.ops) + 1)


def _runs(pipe: Pipeline, sample: Sample) -> bool:
    try:
        pipe.shapes(sample.images, regions=sample.regions)
    except PipelineError:
        return False
    return True


def _agrees_alone(pipe: Pipeline, index: int, sample: Sample, image: int, device: str) -> bool:
    """Return whether the op agrees when run alone. If so, the error is in how it was fused."""
    if not index or region_kinds(pipe.ops[index]) or sample.regions is not None:
        return False
    try:
        rows = sample.batch(with_ops(pipe, pipe.ops[:index]), "reference")
        if len(rows) != len(sample.cases):
            return False
        cases = [case._replace(image=row) for case, row in zip(sample.cases, rows, strict=True)]
        return not differs_on_device(Pipeline(pipe.ops[index]), Sample(cases), image, device)
    except REJECTIONS:  # not every op can start a pipeline
        return False


def _same(actual: Arrays, expected: Arrays, tolerance: Tolerance) -> bool:
    """Return whether two results agree, ignoring NaNs that both sides got from the input."""
    found = compared(actual, expected, tolerance)
    only_nans = found.failing == found.actual.nans == found.expected.nans
    return bool(found) or (only_nans and not found.fault)


def _step(pipe: Pipeline, number: int, counts: range) -> str:
    """Name the step, and any crop before it whose result cannot be seen alone."""
    unseen = range(1, number) if number == counts[0] else ()
    numbers = [*[each for each in unseen if region_kinds(pipe.ops[each - 1])], number]
    return ", or ".join(f"step {each}, {full_op_code(pipe.ops[each - 1])}" for each in numbers)

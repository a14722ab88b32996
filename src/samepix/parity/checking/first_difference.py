"""Finds the first step of a pipeline at which two results part."""

from samepix.errors import PipelineError
from samepix.ops.interface import region_kinds
from samepix.parity.checking.samples import Sample
from samepix.parity.checking.tolerances import first_steps, promised, results_after
from samepix.parity.solving.editing import after_reading
from samepix.parity.solving.pixels import REFUSALS
from samepix.parity.solving.spelling import full_op_code
from samepix.pipeline import Pipeline, read_options_of, with_ops
from samepix.testing.evidence import Tolerance, compared
from samepix.testing.host_arrays import Held


def differs_on_device(pipe: Pipeline, sample: Sample, image: int, device: str) -> bool:
    """Whether the device breaks its contract with `reference` on that image."""
    actual, expected = sample.results(pipe, device), sample.results(pipe, "reference")
    tolerance = promised(pipe, sample, expected, device, outside=False)[image]
    return not _same(actual[image], expected[image], tolerance)


def first_on_device(pipe: Pipeline, sample: Sample, image: int, device: str) -> str | None:
    """The first step after which the device differs from `reference`, if there is one."""
    if not differs_on_device(pipe, sample, image, device):
        return None
    counts = _counts(pipe, sample)
    for count in counts:
        if differs_on_device(*first_steps(pipe, count, sample), image, device):
            fused = _agrees_alone(pipe, count - 1, sample, image, device)
            return _step(pipe, count, counts) + ", which agrees when it runs alone" * fused
    return "the copy of the input"


def first_against(pipe: Pipeline, other: Pipeline, sample: Sample, image: int) -> str | None:
    """The step after the last one whose result the other pipeline also has along its way."""

    def after(whole: Pipeline, count: int) -> Held:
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
    least = 1 + (after_reading(pipe.ops) > 1 and pipe.ops[0] == read_options_of(pipe).op)
    while least < len(pipe.ops) and not _runs(*first_steps(pipe, least, sample)):
        least += 1
    return range(least, len(pipe.ops) + 1)


def _runs(pipe: Pipeline, sample: Sample) -> bool:
    try:
        pipe.shapes(sample.images, regions=sample.regions)
    except PipelineError:
        return False
    return True


def _agrees_alone(pipe: Pipeline, index: int, sample: Sample, image: int, device: str) -> bool:
    """Then the fault is in how the op was fused with those before it."""
    if not index or region_kinds(pipe.ops[index]) or sample.regions is not None:
        return False
    try:
        rows = sample.batch(with_ops(pipe, pipe.ops[:index]), "reference")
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


def _step(pipe: Pipeline, number: int, counts: range) -> str:
    """Name the step, and any crop before it whose result cannot be seen alone."""
    unseen = range(1, number) if number == counts[0] else ()
    numbers = [*[each for each in unseen if region_kinds(pipe.ops[each - 1])], number]
    return ", or ".join(f"step {each}, {full_op_code(pipe.ops[each - 1])}" for each in numbers)

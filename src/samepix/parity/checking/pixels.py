"""Checks a pipeline, which is also the first stage of checking a model."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from samepix.core.dtypes import Array
from samepix.io.inputs import gather
from samepix.ops.contracts import FLOAT_SUMS
from samepix.parity.checking.expectations import Expectation, reshaped_like
from samepix.parity.checking.first_difference import first_against, first_on_device
from samepix.parity.checking.samples import Sample, on_the_host
from samepix.parity.checking.stage_comparison import StageComparison, WorstSample
from samepix.parity.checking.tolerances import UserTolerance, contract_tolerances, rounds_inexactly
from samepix.parity.diagnosis import HIDDEN_GAIN, Diagnosis, diagnose
from samepix.parity.diagnosis.trial import Agrees
from samepix.parity.report.stage import PREPROCESSING
from samepix.pipeline import Pipeline, read_options_of
from samepix.testing.evidence import Tolerance, absolute_errors, compared
from samepix.testing.host_arrays import Arrays, HostArray, listed

_LAST_BITS = 2.0**-20  # a few float32 ulps, as a fraction of the largest magnitude
_FLOAT_NOISE = 1e-4  # of the largest magnitude: above float rounding, below one 8-bit level
_TIES = 0.002  # the largest fraction of float sums that may round to the adjacent integer
_IN_CONTRACT = ("color-matrix", "arithmetic")  # the causes that a contract's tolerance allows for


class PixelCheck:
    """Compares one pipeline on some devices with one expectation."""

    def __init__(
        self,
        pipe: Pipeline,
        expectation: Expectation,
        devices: Sequence[str],
        asked: UserTolerance,
        value: str | None = None,
    ) -> None:
        self.pipe, self.expectation, self._asked = pipe, expectation, asked
        self.comparisons = {
            device: StageComparison(PREPROCESSING, device, expectation.name, value)
            for device in devices
        }

    def add(
        self, sample: Sample, actual: Sequence[Arrays], expected: Sequence[Arrays], device: str
    ) -> None:
        tolerances = self._tolerances(sample, actual, device)
        self.comparisons[device].add(sample, actual, expected, tolerances)

    def _tolerances(
        self, sample: Sample, results: Sequence[Arrays], device: str
    ) -> list[Tolerance]:
        if self._asked.replaces_contract:
            return [self._asked.tolerance] * len(results)
        outside = self.expectation.pipe is None
        contracts = contract_tolerances(self.pipe, sample, results, device, outside)
        return [self._asked.over(contract) for contract in contracts]

    def explain(self) -> tuple[list[str], Diagnosis | None]:
        """Find the first differing step of each failing stage, and explain the failures."""
        findings, unexplained = [], None
        for device, stage in self.comparisons.items():
            if stage or stage.worst is None:
                continue
            sample, _, _, image = stage.worst
            stage.culprit = first_on_device(self.pipe, sample, image, device)
            if stage.culprit:
                findings.append(
                    f"On {device}, samepix breaks its own contract, from {stage.culprit}. "
                    "Please report that, with this report."
                )
            elif unexplained is None:
                unexplained = stage
        if unexplained is None or unexplained.worst is None:
            return (findings, None) if findings else self._hidden_by_contract()
        evidence = unexplained.totals.evidence()
        if not (evidence.compared or evidence.fault):
            return [*findings, "There were no values to compare."], None
        if evidence.non_finite:
            return [*findings, "There are NaNs or infinities, and NaN agrees with nothing."], None
        if self.expectation.pipe == self.pipe:
            return findings or ["That is within the contract, but not the tolerance given."], None
        worst = unexplained.worst
        if (other := self.expectation.pipe) is not None:
            step = first_against(self.pipe, other, worst.sample, worst.image)
            for stage in self.comparisons.values():  # only a failing stage shows its culprit
                stage.culprit = stage.culprit or step
        diagnosis = self._diagnosis(worst)
        return [*findings, self._finding(unexplained, diagnosis)], diagnosis

    def _hidden_by_contract(self) -> tuple[list[str], Diagnosis | None]:
        """Fail the stages if the level that the contract allows for rounding hides a mistake."""
        stage = next(iter(self.comparisons.values()))
        if self.expectation.pipe or self._asked.replaces_contract or stage.worst is None:
            return [], None
        sample, expected, tolerances, image = stage.worst
        theirs = expected[image]
        evidence = stage.totals.evidence()
        is_slight = evidence.max_error <= _FLOAT_NOISE * evidence.expected.peak
        if is_slight or not isinstance(theirs, HostArray):
            return [], None
        (source,) = gather(sample.images[image], read_options_of(self.pipe))
        ours = sample.results(self.pipe, "cpu")[image]
        if not rounds_inexactly(self.pipe, source.spec) or not isinstance(ours, HostArray):
            return [], None
        if np.mean(ours.array.ravel() != theirs.array.ravel()) <= _TIES:
            return [], None
        limit = _mean_error(ours.array, theirs.array) / HIDDEN_GAIN

        def is_nearer(actual: Array, wanted: Array) -> bool:
            agrees = _agrees(tolerances[image], actual, wanted)
            return agrees and _mean_error(actual, wanted) <= limit

        found = self._diagnosed(stage.worst, is_nearer)
        if found is None or all(cause.kind in _IN_CONTRACT for cause in found.causes):
            return [], None
        for each in self.comparisons.values():
            each.totals.refuse("the values are within the contract, but differ for another reason")
        return [self._finding(stage, found)], found

    def _diagnosed(self, worst: WorstSample, agrees: Agrees) -> Diagnosis | None:
        sample, expected, _, _ = worst
        arrays = [result.array for result in expected if isinstance(result, HostArray)]
        if sample.regions is not None or len(arrays) != len(expected):
            return None
        images = [on_the_host(each, read_options_of(self.pipe)) for each in sample.images]
        return diagnose(self.pipe, images, arrays, agrees, not self._asked.replaces_contract)

    def _diagnosis(self, worst: WorstSample) -> Diagnosis | None:
        sample, expected, _, image = worst
        tolerance = self._tolerances(sample, sample.results(self.pipe, "cpu"), "cpu")[image]
        found = self._diagnosed(worst, partial(_agrees, tolerance))
        arrays = [values.array for result in expected for values in listed(result)]
        if found or self._asked.replaces_contract or len(arrays) != len(expected):
            return found
        # A fix that resizes floats has a wider contract than the original pipeline.
        sums = FLOAT_SUMS.tolerance(arrays[image]) if arrays[image].dtype.kind == "f" else 0
        wider = Tolerance(tolerance.atol + sums, tolerance.rtol, tolerance.outliers + _TIES)
        found = self._diagnosed(worst, partial(_agrees, wider))
        return found if found and self._holds(found.pipeline, sample, arrays) else None

    def _holds(self, fixed: Pipeline, sample: Sample, arrays: Sequence[Array]) -> bool:
        ours = sample.results(fixed, "cpu")
        own = contract_tolerances(fixed, sample, ours, "cpu", outside=True)
        return all(
            isinstance(actual, HostArray) and _agrees(self._asked.over(bound), actual.array, wanted)
            for bound, actual, wanted in zip(own, ours, arrays, strict=True)
        )

    def _finding(self, stage: StageComparison, diagnosis: Diagnosis | None) -> str:
        lead = f"The preprocessing differs from {self.expectation.name}"
        assert stage.worst is not None
        if diagnosis is not None:
            first, last = stage.worst.sample.start, stage.worst.sample.indices[-1]
            images = f"images {first} to {last}" if last > first else f"image {last}"
            return f"{lead}. The fix below was tried on {images}, and removes the difference."
        evidence = stage.totals.evidence()
        if not evidence.fault and evidence.max_error <= _LAST_BITS * evidence.expected.peak:
            return (
                f"{lead} only in float32's last bits, and the cause is unexplained. "
                f"atol={2 * evidence.max_error:.0e} would accept it."
            )
        return f"{lead}. The cause is unexplained: no change that was tried removes the difference."


def _mean_error(actual: Array, wanted: Array) -> float:
    return float(absolute_errors(actual.ravel(), wanted.ravel()).mean())


def _agrees(tolerance: Tolerance, actual: Array, wanted: Array) -> bool:
    values = HostArray(actual, actual.dtype.name)
    other = reshaped_like(HostArray(wanted, wanted.dtype.name), values)
    return bool(compared(values, other, tolerance))

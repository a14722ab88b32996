"""The check of a pipeline, which is also the first stage of a model's."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from samepix.core.dtypes import Array
from samepix.io.inputs import gather
from samepix.ops.contracts import FLOAT_SUMS
from samepix.parity.checking import first_difference
from samepix.parity.checking.expecting import Expectation, fitted
from samepix.parity.checking.samples import Sample, on_the_host
from samepix.parity.checking.tolerances import Asked, promised, rounds_inexactly
from samepix.parity.checking.watching import Suspect, Watch
from samepix.parity.diagnosis import HIDDEN_GAIN, Diagnosis, diagnose
from samepix.parity.report.stage import PREPROCESSING
from samepix.pipeline import Pipeline, read_options_of
from samepix.testing.evidence import Tolerance, compared
from samepix.testing.host_arrays import Held, HostArray, listed

_LAST_BITS = 2.0**-20  # a few steps of float32, as a share of the largest magnitude
_FLOAT_NOISE = 1e-4  # of the largest magnitude: more than float sums differ by, less than a level
_TIES = 0.002  # at most, the share of float sums that round to the neighbouring integer
_IN_CONTRACT = ("color-matrix", "arithmetic")  # the rounding that a tolerance is there for


class PixelCheck:
    """One pipeline on some devices, against one expectation."""

    def __init__(
        self,
        pipe: Pipeline,
        expectation: Expectation,
        devices: Sequence[str],
        asked: Asked,
        value: str | None = None,
    ) -> None:
        self.pipe, self.expectation, self._asked = pipe, expectation, asked
        self.watches = {
            device: Watch(PREPROCESSING, device, expectation.name, value) for device in devices
        }

    def add(
        self, sample: Sample, actual: Sequence[Held], expected: Sequence[Held], device: str
    ) -> None:
        self.watches[device].add(sample, actual, expected, self._tolerances(sample, actual, device))

    def _tolerances(self, sample: Sample, results: Sequence[Held], device: str) -> list[Tolerance]:
        if self._asked.replaces_contract:
            return [self._asked.tolerance] * len(results)
        outside = self.expectation.pipe is None
        return list(map(self._asked.over, promised(self.pipe, sample, results, device, outside)))

    def explain(self) -> tuple[list[str], Diagnosis | None]:
        """Find each failing stage's culprit, and say what the failures mean."""
        findings, unlike = [], None
        for device, watch in self.watches.items():
            if watch or watch.suspect is None:
                continue
            sample, _, _, image = watch.suspect
            watch.culprit = first_difference.first_on_device(self.pipe, sample, image, device)
            if watch.culprit:
                findings.append(
                    f"On {device}, samepix breaks its own contract, from {watch.culprit}. "
                    "Please report that, with this report."
                )
            elif unlike is None:
                unlike = watch
        if unlike is None or unlike.suspect is None:
            return (findings, None) if findings else self._hidden_by_contract()
        evidence = unlike.tally.evidence()
        if not (evidence.compared or evidence.fault):
            return [*findings, "There were no values to compare."], None
        if evidence.non_finite:
            return [*findings, "There are NaNs or infinities, and NaN agrees with nothing."], None
        if self.expectation.pipe == self.pipe:
            return findings or ["That is within the contract, but not the tolerance given."], None
        self._blame_other_pipeline(unlike.suspect)
        diagnosis = self._diagnosis(unlike.suspect)
        return [*findings, self._finding(unlike, diagnosis)], diagnosis

    def _hidden_by_contract(self) -> tuple[list[str], Diagnosis | None]:
        """Fail the stages if a level that the contract allows for rounding covers a mistake."""
        watch = next(iter(self.watches.values()))
        if self.expectation.pipe or self._asked.replaces_contract or watch.suspect is None:
            return [], None
        sample, expected, tolerances, image = watch.suspect
        theirs = expected[image]
        evidence = watch.tally.evidence()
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
            return (
                _agrees(tolerances[image], actual, wanted) and _mean_error(actual, wanted) <= limit
            )

        found = self._diagnosed(watch.suspect, is_nearer)
        if found is None or all(cause.kind in _IN_CONTRACT for cause in found.causes):
            return [], None
        for each in self.watches.values():
            each.tally.refuse("the values are within the contract, but differ for another reason")
        return [self._finding(watch, found)], found

    def _blame_other_pipeline(self, suspect: Suspect) -> None:
        if (other := self.expectation.pipe) is None:
            return
        step = first_difference.first_against(self.pipe, other, suspect.sample, suspect.worst)
        for watch in self.watches.values():
            if not watch:
                watch.culprit = watch.culprit or step

    def _diagnosed(
        self, suspect: Suspect, agrees: Callable[[Array, Array], bool]
    ) -> Diagnosis | None:
        sample, expected, _, _ = suspect
        arrays = [held.array for held in expected if isinstance(held, HostArray)]
        if sample.regions is not None or len(arrays) != len(expected):
            return None
        images = [on_the_host(each, read_options_of(self.pipe)) for each in sample.images]
        return diagnose(self.pipe, images, arrays, agrees, not self._asked.replaces_contract)

    def _diagnosis(self, suspect: Suspect) -> Diagnosis | None:
        sample, expected, _, image = suspect
        tolerance = self._tolerances(sample, sample.results(self.pipe, "cpu"), "cpu")[image]
        found = self._diagnosed(suspect, partial(_agrees, tolerance))
        arrays = [values.array for held in expected for values in listed(held)]
        if found or self._asked.replaces_contract or len(arrays) != len(expected):
            return found
        # A fix that resizes floats has a wider contract than the pipeline that it mends.
        sums = FLOAT_SUMS.tolerance(arrays[image]) if arrays[image].dtype.kind == "f" else 0
        wider = Tolerance(tolerance.atol + sums, tolerance.rtol, tolerance.outliers + _TIES)
        found = self._diagnosed(suspect, partial(_agrees, wider))
        return found if found and self._holds(found.pipeline, sample, arrays) else None

    def _holds(self, mended: Pipeline, sample: Sample, arrays: Sequence[Array]) -> bool:
        ours = sample.results(mended, "cpu")
        own = promised(mended, sample, ours, "cpu", outside=True)
        return all(
            isinstance(actual, HostArray) and _agrees(self._asked.over(bound), actual.array, wanted)
            for bound, actual, wanted in zip(own, ours, arrays, strict=True)
        )

    def _finding(self, watch: Watch, diagnosis: Diagnosis | None) -> str:
        lead = f"The preprocessing differs from {self.expectation.name}"
        assert watch.suspect is not None
        if diagnosis is not None:
            sample = watch.suspect.sample
            last = sample.start + len(sample.cases) - 1
            images = f"images {sample.start} to {last}" if last > sample.start else f"image {last}"
            return f"{lead}. The fix below was tried on {images}, and mends it."
        evidence = watch.tally.evidence()
        if not evidence.fault and evidence.max_error <= _LAST_BITS * evidence.expected.peak:
            return (
                f"{lead} only in float32's last bits, and the cause is unexplained. "
                f"atol={2 * evidence.max_error:.0e} would accept it."
            )
        return f"{lead}. The cause is unexplained: no change that was tried mends it."


def _mean_error(actual: Array, wanted: Array) -> float:
    return float(np.abs(actual.ravel().astype(np.float64) - wanted.ravel()).mean())


def _agrees(tolerance: Tolerance, actual: Array, wanted: Array) -> bool:
    values = HostArray(actual, actual.dtype.name)
    return bool(compared(values, fitted(HostArray(wanted, wanted.dtype.name), values), tolerance))

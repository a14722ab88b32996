"""The state of a stage while its images are being compared."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from samepix.parity.checking.expectations import reshaped_like
from samepix.parity.checking.samples import Sample
from samepix.parity.report.stage import Stage
from samepix.testing.evidence import Comparison, Tolerance
from samepix.testing.host_arrays import Arrays


class WorstSample(NamedTuple):
    """The sample with the worst difference, which is used to look for the cause."""

    sample: Sample
    expected: Sequence[Arrays]
    tolerances: Sequence[Tolerance]
    image: int  # the image's index in the sample


class StageComparison:
    def __init__(self, name: str, device: str, against: str, value: str | None = None) -> None:
        self._stage = partial(Stage, name=name, device=device, against=against, value=value)
        self.worst: WorstSample | None = None
        self.culprit: str | None = None
        self.totals = Comparison()

    def __bool__(self) -> bool:
        return bool(self.totals.evidence())

    def add(
        self,
        sample: Sample,
        actual: Sequence[Arrays],
        expected: Sequence[Arrays],
        tolerances: Sequence[Tolerance],
    ) -> None:
        if len(actual) != len(expected):
            self.totals.refuse(f"there are {len(actual)} rows, expected {len(expected)}")
            return
        for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            before = self.totals.worst_pair
            theirs = reshaped_like(theirs, ours)
            self.totals.add(ours, theirs, tolerances[index], image=sample.start + index)
            if self.totals.worst_pair is not before:
                self.worst = WorstSample(sample, expected, tolerances, index)

    def stage(self) -> Stage:
        evidence, source = self.totals.evidence(), None
        if self.worst and (evidence.differing or not evidence):
            cases, index = self.worst.sample.cases, self.worst.image
            source = cases[index].name if index < len(cases) else None
        culprit, pair = None if evidence else self.culprit, self.totals.worst_pair
        return self._stage(**vars(evidence), source=source, culprit=culprit, _worst_pair=pair)

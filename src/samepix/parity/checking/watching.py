"""A stage while its images are still being compared."""

from collections.abc import Sequence
from typing import NamedTuple

from samepix.parity.checking.expecting import fitted
from samepix.parity.checking.samples import Sample
from samepix.parity.report.stage import Stage
from samepix.testing.evidence import Comparison, Tolerance
from samepix.testing.host_arrays import Held


class Suspect(NamedTuple):
    """The sample with the worst difference, on which its cause is looked for."""

    sample: Sample
    expected: Sequence[Held]
    tolerances: Sequence[Tolerance]
    worst: int  # the image's place in the sample


class Watch:
    def __init__(self, name: str, device: str, against: str, value: str | None = None) -> None:
        self.name, self.device, self.against, self.value = name, device, against, value
        self.suspect: Suspect | None = None
        self.culprit: str | None = None
        self.tally = Comparison()

    def __bool__(self) -> bool:
        return bool(self.tally.evidence())

    def add(
        self,
        sample: Sample,
        actual: Sequence[Held],
        expected: Sequence[Held],
        tolerances: Sequence[Tolerance],
    ) -> None:
        if len(actual) != len(expected):
            self.tally.refuse(f"there are {len(actual)} rows, expected {len(expected)}")
            return
        for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            before = self.tally.exhibit
            self.tally.add(
                ours, fitted(theirs, ours), tolerances[index], image=sample.start + index
            )
            if self.tally.exhibit is not before:
                self.suspect = Suspect(sample, expected, tolerances, index)

    def stage(self) -> Stage:
        evidence, source = self.tally.evidence(), None
        if self.suspect and (evidence.differing or not evidence):
            cases = self.suspect.sample.cases
            source = cases[self.suspect.worst].name if self.suspect.worst < len(cases) else None
        return Stage(
            **vars(evidence),
            name=self.name,
            device=self.device,
            against=self.against,
            value=self.value,
            source=source,
            culprit=None if evidence else self.culprit,
            _exhibit=self.tally.exhibit,
        )

"""`Stage`: one comparison of a check."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from samepix.testing.evidence import Evidence, WorstPair

# The four stages of a model, of which a pipeline has the first, and the stage for two models.
PREPROCESSING, MODEL, ROUND_TRIP, LIVE = "preprocessing", "model", "round trip", "live buffer"
OUTPUTS = "outputs"
_INPUTS = {
    MODEL: "the CPU's input",
    ROUND_TRIP: "its own input, copied through the host",
    LIVE: "its own input, in place",
}


@dataclass(frozen=True)
class Stage(Evidence):
    """The result of one comparison. It is true if the two sides agree."""

    name: str
    device: str
    against: str
    value: str | None  # the model's input or output that was compared
    source: str | None  # the file with the worst difference
    culprit: str | None  # the first step or node that differs, if that was found
    _worst_pair: WorstPair | None = field(repr=False, compare=False)

    def __setstate__(self, state: dict[str, object]) -> None:
        state.setdefault("_worst_pair", state.pop("_exhibit", None))  # its name in format 1
        vars(self).update(state)

    @property
    def label(self) -> str:
        return f"{self.name} on {self.device}"

    @property
    def title(self) -> str:
        value = "" if self.value is None else f"{self.value!r} "
        how = f"from {_INPUTS[self.name]}" if self.name in _INPUTS else f"against {self.against}"
        return f"{self.label}: {value}{how}"

    @property
    def details(self) -> dict[str, str]:
        extras = {"file": self.source, "begins at": self.culprit}
        return super().details | {name: text for name, text in extras.items() if text}

    def __str__(self) -> str:
        if self:
            lines = [self.headline, f"{self.actual}; tolerance: {self.tolerance}"]
        else:
            lines = [line.removeprefix("  ") for line in super().__str__().split("\n")]
        return "\n      ".join([f"{'ok  ' if self else 'FAIL'}  {self.title}", *lines])


def worst_pair_of(stage: Stage) -> WorstPair | None:
    return stage._worst_pair


def repeated_failures(stages: Sequence[Stage]) -> dict[int, Stage]:
    """Map the index of each stage that fails exactly as an earlier one did to that stage."""
    firsts: dict[str, Stage] = {}
    repeated = {}
    for index, stage in enumerate(stages):
        first = firsts.setdefault(repr(replace(stage, name="", device="", culprit=None)), stage)
        if not stage and first is not stage:
            repeated[index] = first
    return repeated

"""`Stage`: one comparison of a check."""

from dataclasses import dataclass, field

from samepix.testing.evidence import Evidence, Exhibit

# The four comparisons of a model, of which a pipeline has the first; and that of two models.
PREPROCESSING, MODEL, ROUND_TRIP, LIVE = "preprocessing", "model", "round trip", "live buffer"
OUTPUTS = "outputs"
_SUBJECTS = {
    PREPROCESSING: "the preprocessing",
    MODEL: "the model, given the CPU's input",
    ROUND_TRIP: "the model, given its own input through the host",
    LIVE: "the model, given the live buffer",
    OUTPUTS: "the model",
}


@dataclass(frozen=True)
class Stage(Evidence):
    """What one comparison found. It is true if the two sides agree."""

    name: str
    device: str
    against: str
    value: str | None  # the model's input or output that was compared
    source: str | None  # the file with the worst difference
    culprit: str | None  # the first step or node that differs, if that was found
    _exhibit: Exhibit | None = field(repr=False, compare=False)

    @property
    def title(self) -> str:
        value = "" if self.value is None else f"{self.value!r} of "
        return f"{self.device}: {value}{_SUBJECTS[self.name]}, against {self.against}"

    @property
    def details(self) -> dict[str, str]:
        extras = {"file": self.source, "begins at": self.culprit}
        return super().details | {name: text for name, text in extras.items() if text}

    def __str__(self) -> str:
        lines = (
            f"{self.headline}: {self.actual}" if self and not self.differing else super().__str__()
        )
        body = [f"      {line.removeprefix('  ')}" for line in lines.split("\n")]
        return "\n".join([f"{'ok  ' if self else 'FAIL'}  {self.title}", *body])

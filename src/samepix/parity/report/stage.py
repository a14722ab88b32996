"""`Stage`: one comparison of a check."""

from dataclasses import dataclass, field

from samepix.testing.evidence import Evidence, Exhibit

# The four comparisons of a model, of which a pipeline has the first; and that of two models.
PREPROCESSING, MODEL, ROUND_TRIP, LIVE = "preprocessing", "model", "round trip", "live buffer"
OUTPUTS = "outputs"
_INPUTS = {
    MODEL: "the CPU's input",
    ROUND_TRIP: "its own input, copied through the host",
    LIVE: "its own input, in place",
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

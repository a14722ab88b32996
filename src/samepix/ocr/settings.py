"""Validates the settings of a `Reader`."""

from dataclasses import dataclass

from samepix.errors import PipelineError
from samepix.ops.base import PerChannel
from samepix.ops.checks import choice, integer, number, per_channel, spread


@dataclass(frozen=True)
class ReaderSettings:
    max_side: int
    min_side: int
    detector_side: int
    detector_limit: str
    mean: PerChannel
    std: PerChannel
    grow: float
    threshold: float
    box_threshold: float
    turn_threshold: float
    min_score: float

    def __post_init__(self) -> None:
        for name in ("max_side", "min_side", "detector_side"):
            integer(name, getattr(self, name))
        choice("detector_limit", self.detector_limit, ("min", "max"))
        for name in ("mean", "std"):
            spread(name, per_channel(name, getattr(self, name)), 3)
        if self.min_side > self.max_side:
            raise PipelineError(
                f"min_side={self.min_side} must be at most max_side={self.max_side}"
            )
        for name in ("threshold", "box_threshold", "turn_threshold", "min_score"):
            if not 0 <= number(name, value := getattr(self, name)) <= 1:
                raise PipelineError(f"{name} is a probability from 0 to 1, not {value}")
        if not 0 < number("grow", self.grow) <= 100:
            raise PipelineError(f"grow must be above 0 and at most 100, not {self.grow}")

"""Decides which way up a line is, from its own readings and those of the page's other lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from samepix.core.dtypes import Array

SURE, GARBLED = 0.95, 0.9  # scores
LONG = 4  # the aspect past which the classifier sees a line squeezed
OBLONG = 1.5  # the aspect from which a box's shape says which way its text runs
# Margins between the scores of two readings.
_SURER, _MUCH_SURER, _FAR_SURER = 0.005, 0.1, 0.3
_MAJORITY = 2 / 3
# Turned over, each of these can pass for a character.
_REVERSIBLE = frozenset("01256789HILMNOSWXZbdlnopqsuxz一二三十口日目田中王工回申由甲士干")


class Reading(NamedTuple):
    text: str
    score: float


@dataclass
class Candidates:
    """One line's readings, by the anticlockwise quarter turns that its crop was given.

    Attributes:
        lying: The turns that lay the crop on its longer side: 1 for a tall box, and else 0.
        aspect: The width over the height of the crop as it then lies.
    """

    lying: int
    aspect: float
    readings: dict[int, Reading]

    @property
    def turns(self) -> int:
        """The line's direction, judged without the rest of the page."""
        return self.lying + 2 * (self._gain > _SURER)

    @property
    def _gain(self) -> float:
        """How much surer it reads turned over, or 0 if that was not tried."""
        first = self.readings[self.lying]
        return self.readings.get(self.lying + 2, first).score - first.score

    @property
    def shows_direction(self) -> bool:
        """Whether it would not read as well another way up, as ``86`` or one character would."""
        text = self.readings[self.turns].text.strip()
        is_one_way = any(each.isalnum() and each not in _REVERSIBLE for each in text)
        is_one_way = is_one_way or abs(self._gain) > _MUCH_SURER
        return is_one_way and len(text) > 1 and self.aspect >= OBLONG

    def needs(self, turns: int) -> bool:
        """Return whether it is still to be read this way. A long line cannot run across itself."""
        return turns not in self.readings and (turns % 2 == self.lying or self.aspect <= LONG)

    def best(self, page_turns: int) -> Reading:
        """Return the reading in the page's direction, unless the line's own is clearly better."""
        own = self.readings[self.turns]
        other = self.readings.get(page_turns, own)
        margin = _SURER if self.shows_direction else _FAR_SURER
        # Read the wrong way, a short line may lose characters and still score well.
        is_fuller = len(own.text.strip()) > len(other.text.strip())
        is_fuller = is_fuller and own.score > max(SURE, other.score - _SURER)
        return own if is_fuller or own.score > other.score + margin else other


def page_turns(lines: Sequence[Candidates], quads: Array) -> list[int]:
    """Return the page's direction at each line.

    That is the direction of most of its text, or where it mixes directions, of the nearest line
    that shows one. With no such line, the page is taken to be upright.
    """
    turns = np.array([line.turns for line in lines], int)
    readings = [line.readings[line.turns] for line in lines]
    voters = [
        n for n, line in enumerate(lines) if line.shows_direction and readings[n].score >= GARBLED
    ]
    if not voters:
        return [0] * len(lines)
    votes = np.bincount(turns[voters], [len(readings[n].text) for n in voters])
    if votes.max() >= _MAJORITY * votes.sum():
        return [int(votes.argmax())] * len(lines)
    low, high = quads[voters].min(axis=1), quads[voters].max(axis=1)
    gaps = (np.linalg.norm(at - at.clip(low, high), axis=1) for at in quads.mean(axis=1))
    return [int(turns[voters[gap.argmin()]]) for gap in gaps]

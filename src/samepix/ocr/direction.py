"""Decides each line's rotation, from its own readings and those of the page's other lines.

A rotation is a number of anticlockwise 90-degree steps, from 0 to 3.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from samepix.core.dtypes import Array

CONFIDENT, GARBLED = 0.95, 0.9  # thresholds of a reading's score
LONG_ASPECT = 4  # the aspect ratio above which the classifier's input squeezes a line
OBLONG = 1.5  # the aspect ratio from which a box's shape shows the direction of its text
# Margins between the scores of two readings.
_SMALL_MARGIN, _MEDIUM_MARGIN, _LARGE_MARGIN = 0.005, 0.1, 0.3
_MAJORITY = 2 / 3
# Each of these still looks like a character when it is upside down.
_REVERSIBLE = frozenset("01256789HILMNOSWXZbdlnopqsuxz一二三十口日目田中王工回申由甲士干")


class Reading(NamedTuple):
    text: str
    score: float


@dataclass
class LineReadings:
    """One line's readings, by the rotation that was applied to its crop.

    Attributes:
        base: The rotation that makes the crop horizontal: 1 for a tall box, and otherwise 0.
        aspect: The width over the height of the crop after that rotation.
    """

    base: int
    aspect: float
    readings: dict[int, Reading]

    @property
    def rotation(self) -> int:
        """The line's rotation, judged without the rest of the page."""
        return self.base + 2 if self._gain > _SMALL_MARGIN else self.base

    @property
    def _gain(self) -> float:
        """How much higher the score is upside down, or 0 if that was not tried."""
        first = self.readings[self.base]
        return self.readings.get(self.base + 2, first).score - first.score

    @property
    def has_clear_rotation(self) -> bool:
        """Whether it reads well in only one rotation, unlike ``86`` or a single character."""
        text = self.readings[self.rotation].text.strip()
        is_one_way = any(each.isalnum() and each not in _REVERSIBLE for each in text)
        is_one_way = is_one_way or abs(self._gain) > _MEDIUM_MARGIN
        return is_one_way and len(text) > 1 and self.aspect >= OBLONG

    def needs(self, rotation: int) -> bool:
        """Return whether this rotation must still be tried. A long line is never read sideways."""
        is_possible = rotation % 2 == self.base or self.aspect <= LONG_ASPECT
        return is_possible and rotation not in self.readings

    def best(self, page_rotation: int) -> Reading:
        """Return the reading in the page's rotation, unless the line's own is clearly better."""
        own = self.readings[self.rotation]
        other = self.readings.get(page_rotation, own)
        margin = _SMALL_MARGIN if self.has_clear_rotation else _LARGE_MARGIN
        # In the wrong rotation, a short line may lose characters and still score well.
        is_longer = len(own.text.strip()) > len(other.text.strip())
        is_longer = is_longer and own.score > max(CONFIDENT, other.score - _SMALL_MARGIN)
        return own if is_longer or own.score > other.score + margin else other


def page_rotations(lines: Sequence[LineReadings], quads: Array) -> list[int]:
    """Return the page's rotation at each line.

    That is the rotation of most of its text or, if the page mixes rotations, of the nearest line
    whose rotation is clear. If there is no such line, the page is assumed to be upright.
    """
    rotations = np.array([line.rotation for line in lines], int)
    readings = [line.readings[line.rotation] for line in lines]
    voters = [
        n
        for n, line in enumerate(lines)
        if line.has_clear_rotation and readings[n].score >= GARBLED
    ]
    if not voters:
        return [0] * len(lines)
    votes = np.bincount(rotations[voters], [len(readings[n].text) for n in voters])
    if votes.max() >= _MAJORITY * votes.sum():
        return [int(votes.argmax())] * len(lines)
    low, high = quads[voters].min(axis=1), quads[voters].max(axis=1)
    gaps = (np.linalg.norm(at - at.clip(low, high), axis=1) for at in quads.mean(axis=1))
    return [int(rotations[voters[gap.argmin()]]) for gap in gaps]

"""The whole-pixel crops, sizes and padding that could explain a measured window."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from samepix.core.geometry import Rect, Size
from samepix.core.spec import ImageSpec
from samepix.ops import Op
from samepix.ops.lowering import Lowering
from samepix.ops.steps import Reframe, Resample
from samepix.parity.solving.registration import Interval, Located

_CANDIDATES = 12
_NEAR = 2  # pixels
_MAX_SUPPORT = 3  # that of Lanczos, in pixels of the coarser side of a resize


class Placement(NamedTuple):
    """Keep ``before``, resize it, and keep ``after``. A rectangle pads where it reaches outside."""

    source: Size
    before: Rect
    size: Size
    after: Rect

    @classmethod
    def stretched(cls, source: Size, canvas: Size) -> "Placement":
        return cls(source, Rect(0, 0, *source), canvas, Rect(0, 0, *canvas))

    @classmethod
    def of(cls, ops: Sequence[Op], source: Size) -> "Placement":
        """Return the placement of ops that crop, pad and resize at most once, for this size."""
        before, size, after = Rect(0, 0, *source), source, Rect(0, 0, *source)
        for step, spec, _, _ in Lowering(ops, ImageSpec(*source, channels=3)).steps:
            if isinstance(step, Reframe):
                after = step.rect.moved(after.top, after.left)
            elif isinstance(step, Resample) and step.size != spec.size:
                before, size, after = after, step.size, Rect(0, 0, *step.size)
        return cls(source, before, size, after)

    @classmethod
    def of_axes(
        cls, source: Size, canvas: Size, down: "AxisPlacement", across: "AxisPlacement"
    ) -> "Placement":
        before = Rect(down.start, across.start, down.length, across.length)
        size, after = (down.size, across.size), Rect(down.offset, across.offset, *canvas)
        if size == before.size:
            return cls(source, Rect(0, 0, *source), source, after.moved(*before[:2]))
        return cls(source, before, size, after)

    def axis(self, axis: int) -> "AxisPlacement":
        start, length = self.before[axis], self.before[axis + 2]
        return AxisPlacement(start, length, self.size[axis], self.after[axis])

    def is_near(self, other: "Placement") -> bool:
        """Return whether all numbers of the two placements are within a few pixels."""
        ours, theirs = ((*each.axis(0), *each.axis(1)) for each in (self, other))
        return all(abs(a - b) <= _NEAR for a, b in zip(ours, theirs, strict=True))

    @property
    def crops(self) -> bool:
        steps = (self.before, self.source), (self.after, self.size)
        return any(rect.overlap(Rect(0, 0, *size)).size != size for rect, size in steps)

    @property
    def pads(self) -> bool:
        return self.content().size != self.after.size

    @property
    def distortion(self) -> float:
        """By how many pixels the resize changes the aspect ratio. Rounding a size gives under 1."""
        (height, width), (down, across) = self.before.size, self.size
        return abs(down * width - across * height) / min(height, width)

    @property
    def stretches(self) -> bool:
        return self.distortion > 1 + max(self.size) / min(self.size)

    def content(self) -> Rect:
        """Return the part of the result that no padding affects."""
        spans = []
        for axis in (0, 1):
            start, length = self.before[axis], self.before[axis + 2]
            scale = self.size[axis] / length
            bleed = _MAX_SUPPORT * max(scale, 1) + 1
            first, last = 0, self.size[axis]
            if start < 0:
                first = math.ceil(-start * scale + bleed)
            if start + length > self.source[axis]:
                last = math.floor((self.source[axis] - start) * scale - bleed)
            spans.append((first, last - first))
        (top, height), (left, width) = spans
        kept = self.after.overlap(Rect(top, left, height, width))
        return kept.moved(-self.after.top, -self.after.left)


class AxisPlacement(NamedTuple):
    """One axis of a placement."""

    start: int
    length: int
    size: int
    offset: int

    def shown(self, first: int, count: int, from_corner: bool) -> Interval:
        """Return the interval of the image that these pixels of the result show."""
        span = Interval(self.start, self.length).part(self.offset + first, count, self.size)
        if not from_corner:
            return span
        lag = (self.length - math.gcd(self.length, self.size)) / self.size / 2
        return Interval(span.start - lag, span.length)


def placements(
    located: Located, content: Rect, source: Size, canvas: Size, from_corner: bool
) -> list[Placement]:
    """Return the placements that put the measured window where it was found, the nearest first.

    ``content`` is the part of the result that does not look like padding. ``source`` and
    ``canvas`` are the sizes of the image and the result. ``from_corner`` says whether the resize
    samples at the corners of the result's pixels.
    """
    ranked: list[tuple[float, Placement]] = []
    # Either the whole image was resized, or a part of it was, to the canvas or to the content.
    for rank, filled in enumerate(dict.fromkeys([None, Rect(0, 0, *canvas), content])):
        rows, columns = (
            sorted(_axes(located, axis, source[axis], filled, from_corner))[:_CANDIDATES]
            for axis in (0, 1)
        )
        for (down_error, down), (across_error, across) in itertools.product(rows, columns):
            error = math.hypot(down_error, across_error) + 0.02 * rank
            ranked.append((error, Placement.of_axes(source, canvas, down, across)))
    nearest = dict.fromkeys(placement for _, placement in sorted(ranked))
    return list(nearest)[:_CANDIDATES]


def _axes(
    located: Located, axis: int, source: int, filled: Rect | None, from_corner: bool
) -> Iterator[tuple[float, AxisPlacement]]:
    """Yield choices for one axis, each with its distance from the measurement in result pixels."""
    span, first, count = located.window[axis], located.rect[axis], located.rect[axis + 2]
    scale, lag = count / span.length, 0.5 if from_corner else 0.0
    choices: list[AxisPlacement] = []
    if filled is None:
        for size in _near(source * scale, 3):
            offset = (span.start + span.length / 2) * size / source - first - count / 2 + lag
            choices += [AxisPlacement(0, source, size, x) for x in _near(offset, 1) if size > 0]
    else:
        inset, size = filled[axis], filled[axis + 2]
        whole = span.part(inset - first + lag, size, count)
        ends = itertools.product(_near(whole.start, 2), _near(whole.start + whole.length, 2))
        choices += [AxisPlacement(a, b - a, size, -inset) for a, b in ends if b > a]
    for choice in choices:
        start, length = choice.shown(first, count, from_corner)
        early = start - span.start
        yield math.hypot(early, early + length - span.length) * scale, choice


def _near(value: float, radius: int) -> range:
    return range(round(value) - radius, round(value) + radius + 1)

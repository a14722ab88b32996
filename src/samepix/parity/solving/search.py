"""Finds the colours, geometry and resampling that convert an image into a tensor's pixels."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.core.spec import YUV_FORMATS
from samepix.image import Image, spec_of
from samepix.ops import Convert
from samepix.parity.solving.geometry_ops import Ops, literal
from samepix.parity.solving.normalization import fit, tabulate
from samepix.parity.solving.pixels import REJECTIONS, SAMPLES, by_channel, render, unpadded
from samepix.parity.solving.placement import Placement, placements
from samepix.parity.solving.registration import Located, Locator
from samepix.parity.solving.resizers import LATEST, RARER, Resampler

# Misfits (the fraction of a tensor's contrast that is unexplained) below which a result is worth
# showing, and below which its geometry is certain.
CLOSE, SURE = 0.15, 0.03
GRAYS = ("opencv", "pillow", "torchvision", "torchvision-v1")
_ROUNDS = 3
_PROBES = 2  # how many of the best resamplers every placement is tried with
_CENTRAL_NEAREST = next(r for r in LATEST if r.filter == "nearest" and not r.from_corner)


class Colors(NamedTuple):
    """The conversions before the geometry, and after it."""

    before: Ops
    after: Ops = ()


class Guess(NamedTuple):
    colors: Colors
    placement: Placement
    resampler: Resampler


class Score(NamedTuple):
    inexact: bool  # False if the tensor's values are a function of the guess's bytes
    misfit: float


NO_FIT = Score(True, math.inf)


def score(pairs: list[tuple[Array, Array]]) -> Score:
    """Return how close the second HWC array of each pair is to one affine map of the first."""

    def samples(limit: int | None) -> list[Array]:
        return [np.hstack([by_channel(pair[side], limit) for pair in pairs]) for side in (0, 1)]

    if not all(x.size for x, _ in pairs):
        return NO_FIT
    subset = samples(SAMPLES)
    misfit = fit(*subset).misfit
    exact = misfit < CLOSE and bool(tabulate(*subset) and tabulate(*samples(None)))
    return Score(not exact, 0.0 if exact else misfit)


def colorings(image: Image, channels: int) -> list[Colors]:
    """Return the conversions that give this many channels, the most common first."""
    spec = spec_of(image)
    if spec.format is None and (spec.channels not in (1, 3, 4) or spec.provenance.mode):
        return [Colors(())]
    bare = spec.format is None and spec.channels > 1
    orders = [Convert(to, source="rgb" if bare else None) for to in ("rgb", "bgr")]
    if channels == 4:
        return [Colors((Convert(f"{op.to}a", source=op.source),)) for op in orders]
    if bare:  # a BGR array from OpenCV is far more common than a BGR model
        orders[1] = Convert("rgb", source="bgr")
    if spec.channels == 1:
        converted = [Colors((Convert("rgb" if channels == 3 else "gray"),))]
        return [*converted, Colors(())] if spec.provenance.depth and channels == 1 else converted
    found = [Colors((op,)) for op in orders] if channels == 3 else []
    repeat = (Convert("rgb"),) if channels == 3 else ()
    for op in orders if bare else orders[:1]:
        found += [Colors((Convert("gray", source=op.source, like=x), *repeat)) for x in GRAYS]
        found += [Colors((op,), (Convert("gray", like=like), *repeat)) for like in GRAYS]
    if spec.format in YUV_FORMATS:
        found.append(Colors((Convert("gray", like="mmdeploy"), *repeat)))
    if spec.channels == 4 and channels == 3:
        for op in orders:
            found += [Colors((Convert(op.to, source=op.source, background=x),)) for x in (255, 0)]
            found.append(Colors((Convert("rgba", source=op.source),), (Convert(op.to),)))
    return found


class Search:
    """Guesses at how one image became one HWC tensor, each of which is scored once.

    ``reorientation`` has the flips and rotations between the first conversion and the geometry.
    """

    def __init__(self, image: Image, tensor: Array, reorientation: Ops = ()) -> None:
        self.image, self.tensor, self.reorientation = image, tensor, reorientation
        self.colors = colorings(image, tensor.shape[2])
        self._scores: dict[Guess, Score] = {}
        # An image of more than 8 bits is located by its stored values, which `Convert` may reject.
        colors = () if spec_of(image).provenance.depth else colorings(image, 3)[0].before
        pixels = render([*colors, *reorientation], image)
        self._source: Size = pixels.shape[0], pixels.shape[1]
        self._canvas: Size = tensor.shape[0], tensor.shape[1]
        self.locator = Locator(pixels, tensor)

    def ops(self, guess: Guess, geometry: Ops | None = None) -> Ops:
        if geometry is None:
            geometry = literal(guess.placement, guess.resampler)
        return *guess.colors.before, *self.reorientation, *geometry, *guess.colors.after

    def samples(self, guess: Guess) -> tuple[Array, Array]:
        """Return the guess's pixels and the tensor's, where there is no padding."""
        content = guess.placement.content().slices
        return render(self.ops(guess), self.image)[content], self.tensor[content]

    def score(self, guess: Guess) -> Score:
        if guess not in self._scores:
            try:
                ours, theirs = self.samples(guess)
                is_comparable = ours.shape == theirs.shape
                self._scores[guess] = score([(ours, theirs)]) if is_comparable else NO_FIT
            except REJECTIONS:
                self._scores[guess] = NO_FIT
        return self._scores[guess]

    def best(self, located: Located | None) -> Guess:
        """Return the best guess near this measurement, or without one, the best stretch."""
        central = cornered = [Placement.stretched(self._source, self._canvas)]
        if located is not None:
            content = unpadded(self.tensor)
            central, cornered = (
                placements(located, content, self._source, self._canvas, from_corner)
                for from_corner in (False, True)
            )
        self._best = Guess(self.colors[0], central[0], LATEST[0])
        for _ in range(_ROUNDS):
            start = self._best
            for guess in self._variations(central, cornered):
                if self.score(guess) < self.score(self._best):
                    self._best = guess
                if not self.score(self._best).inexact:
                    return self._best
            if self._best == start:
                break
        return self._best

    def _variations(self, central: list[Placement], cornered: list[Placement]) -> Iterator[Guess]:
        """Yield variations of the best guess so far, changing one property at a time."""
        yield from (self._best._replace(colors=colors) for colors in self.colors)
        tried = [self._best._replace(resampler=resampler) for resampler in LATEST]
        yield from tried
        probes = [guess.resampler for guess in sorted(tried, key=self.score)[:_PROBES]]
        for resampler in [*probes, _CENTRAL_NEAREST, *[r for r in LATEST if r.from_corner]]:
            for placement in cornered if resampler.from_corner else central:
                yield Guess(self._best.colors, placement, resampler)
        stretch = Placement.stretched(self._source, self._canvas)
        if any(stretch.is_near(placement) for placement in central):
            yield from (Guess(self._best.colors, stretch, resampler) for resampler in LATEST)
        if self.score(self._best).misfit < 2 * CLOSE:
            yield from (self._best._replace(resampler=r) for r in (*LATEST, *RARER))

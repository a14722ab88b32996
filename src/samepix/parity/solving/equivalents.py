"""Other geometries that give the same pixels as a guess, ranked by how simple they are.

Nearest-neighbour sampling from 300 rows to 299 may be the same as cropping the last row, and a
side that is not scaled may be cropped before a resize or after it.
"""

import itertools
from collections.abc import Hashable
from functools import lru_cache

import numpy as np

from samepix.core.geometry import Rect
from samepix.image import Image
from samepix.ops import Resize
from samepix.parity.solving.geometry_ops import in_pixels, rules
from samepix.parity.solving.pixels import render
from samepix.parity.solving.placement import AxisPlacement, Placement
from samepix.parity.solving.resizers import LATEST, Resampler
from samepix.parity.solving.search import Guess, Score, Search

_RADIUS = 2  # pixels by which a size or an offset is varied
_NOISE = 1e-6  # by which the misfit of floats varies with the pixels that are sampled


def equivalents(search: Search, guess: Guess) -> list[Guess]:
    """Return one guess for each placement that fits as well as this one, the simplest first."""
    own, score = guess.placement, search.score(guess)
    stretch = Placement.stretched(own.source, own.after.size)
    nearest = [resampler for resampler in LATEST if resampler.is_nearest]
    if own.size != own.before.size and not guess.resampler.is_nearest:
        # A box filter copies pixels too, where the sizes are near enough.
        copying = (guess._replace(resampler=resampler) for resampler in nearest)
        guess = next((other for other in copying if search.score(other) == score), guess)
    candidates = [guess]
    if own != stretch and own.is_near(stretch):
        candidates += [Guess(guess.colors, stretch, resampler) for resampler in LATEST]
    for resampler in dict.fromkeys([guess.resampler, *nearest]):
        rows, columns = (_same_axes(guess, axis, resampler) for axis in (0, 1))
        candidates += [
            Guess(guess.colors, Placement.of_axes(own.source, own.after.size, *axes), resampler)
            for axes in itertools.product(rows, columns)
        ]
    found: dict[Placement, Guess] = {}
    for other in candidates:
        if other.placement not in found and _is_as_good(search.score(other), score):
            found[other.placement] = other
    return sorted(found.values(), key=lambda each: (_complexity(each), each.placement != stretch))


def _is_as_good(score: Score, best: Score) -> bool:
    return score.inexact == best.inexact and abs(score.misfit - best.misfit) <= _NOISE


def _complexity(guess: Guess) -> int:
    """Count the ops, with a penalty for numbers that suit only one size of image."""
    placement = guess.placement
    ops = rules(placement, guess.resampler._replace(on_floats=False))[0]
    has_fixed_size = any(isinstance(op, Resize) and op.size and not op.fit for op in ops)
    crops_first = placement.before != Rect(0, 0, *placement.source)
    return len(ops) + 2 * sum(map(in_pixels, ops)) + (has_fixed_size and len(ops) > 1) + crops_first


def _same_axes(guess: Guess, axis: int, resampler: Resampler) -> list[AxisPlacement]:
    """Return the choices for one axis with which this resampler reads what the guess reads."""
    placement = guess.placement
    own, source, canvas = placement.axis(axis), placement.source[axis], placement.after.size[axis]
    near = range(-_RADIUS, _RADIUS + 1)
    stretched = AxisPlacement(0, source, canvas, 0)
    choices = [own, stretched, AxisPlacement(0, source, source, own.start + own.offset)]
    choices += [
        AxisPlacement(0, source, own.size + longer, own.offset + later)
        for longer, later in itertools.product(near, near)
        if own.size + longer > 0
    ]
    wanted = _sampling(own, source, canvas, guess.resampler)
    return [x for x in dict.fromkeys(choices) if _sampling(x, source, canvas, resampler) == wanted]


def _sampling(axis: AxisPlacement, source: int, canvas: int, resampler: Resampler) -> Hashable:
    """Return the pixel that each position of the result copies, or else how it is filtered."""
    if axis.size != axis.length and not resampler.is_nearest:
        return axis, resampler
    picks = _picks(resampler, axis.length, axis.size) if resampler.is_nearest else range(axis.size)
    positions = range(axis.offset, axis.offset + canvas)
    pixels = (axis.start + picks[i] if 0 <= i < axis.size else -1 for i in positions)
    return tuple(pixel if 0 <= pixel < source else -1 for pixel in pixels)


@lru_cache(maxsize=256)
def _picks(resampler: Resampler, length: int, size: int) -> list[int]:
    indices = Image(np.arange(length, dtype=np.float32)[None])
    return list(map(int, render(resampler.ops(size=(1, size)), indices).ravel()))

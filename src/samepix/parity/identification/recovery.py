"""From an image and a tensor to whole pipelines: the pose, the pixels, the values, the padding."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.geometry import ROTATIONS, UPRIGHT, Orientation
from samepix.image import Image, spec_of
from samepix.ops import Flip, Layout, Rotate90
from samepix.parity.identification.target import Target
from samepix.parity.solving import editing
from samepix.parity.solving.divisors import conventional
from samepix.parity.solving.equivalents import equivalents
from samepix.parity.solving.geometry_ops import Ops, in_pixels, literal, rules
from samepix.parity.solving.normalization import fit, solve
from samepix.parity.solving.pixels import REFUSALS, by_channel, padding_color, values_of
from samepix.parity.solving.resizers import LATEST, RARER
from samepix.parity.solving.search import CLOSE, NO_FIT, SURE, Guess, Search
from samepix.pipeline import Pipeline

_TURNS: dict[Ops, Orientation] = {
    (Flip("horizontal"),): Orientation(flip_x=True),
    (Flip("vertical"),): Orientation(flip_y=True),
    **{(Rotate90(turns),): ROTATIONS[turns] for turns in (1, 2, 3)},
}
_RIVAL_VALUES = 1.0  # how much rarer than the best a normalisation may be, to be an alternative


class Pose(NamedTuple):
    """Which way up the image and the tensor are."""

    axes: str
    orient: bool = True
    before: Ops = ()
    after: Ops = ()

    @property
    def is_usual(self) -> bool:
        """Whether it is worth a search of every crop, as for a training-time augmentation."""
        return "WH" not in self.axes and not self.before and self.after in ((), next(iter(_TURNS)))


class Recovery(NamedTuple):
    pipeline: Pipeline
    exact: bool
    max_error: float
    twins: list[Pipeline]  # others with the same result for this image
    notes: tuple[str, ...]


def recover(
    upright: Image, stored: Image | None, target: Target, bits: int | None
) -> Recovery | str:
    """The best pipeline, or why there is none. ``stored`` is the image without its EXIF turn."""
    if not np.ptp(by_channel(target.pixels(target.layouts()[0])), axis=1).any():
        return "The tensor is one flat colour, which any pipeline could give; try a photo."
    if stored is not None and spec_of(stored) == spec_of(upright):
        stored = None
    best, best_score, best_misfit = None, NO_FIT, np.inf
    for pose in _poses(target, stored is not None):
        image = upright if pose.orient or stored is None else stored
        pixels = _unturned(target, pose)
        search = Search(image, pixels, pose.before)
        for locate in (search.locator.usual, search.locator.anywhere)[: 1 + pose.is_usual]:
            if locate == search.locator.anywhere and best_score.misfit < SURE:
                break
            located = locate()
            if (located.misfit > 2 * best_misfit) if located else (best is not None):
                continue
            guess = search.best(located)
            if best is None or search.score(guess) < best_score:
                best, best_score = (search, pose, guess), search.score(guess)
                best_misfit = located.misfit if located else np.inf
        if not best_score.inexact:
            break
    if best is not None and best_score.misfit < CLOSE:
        with suppress(_NoValues):
            return _Assembly(*best, target, bits).recovery()
    return "The tensor does not show this image, stretched, cropped, padded or turned."


def _poses(target: Target, has_turn: bool) -> Iterator[Pose]:
    for axes in target.layouts():
        yield Pose(axes)
        if has_turn:
            yield Pose(axes, orient=False)
    for axes in target.layouts():
        for turn in _TURNS:
            yield Pose(axes, after=turn)
            yield Pose(axes, before=turn)
        yield Pose(axes.replace("HW", "WH"))


def _unturned(target: Target, pose: Pose) -> Array:
    transpose, flip_y, flip_x = _TURNS.get(pose.after, UPRIGHT)
    pixels = target.pixels(pose.axes)[:: -1 if flip_y else 1, :: -1 if flip_x else 1]
    return pixels.swapaxes(0, 1) if transpose else pixels


class _NoValues(Exception):
    """The pixels fit, but no float32 constants give their values."""


class _Assembly:
    """Completes a guess at the pixels, and finds what else gives the same result."""

    def __init__(
        self, search: Search, pose: Pose, guess: Guess, target: Target, bits: int | None
    ) -> None:
        guess, *self._other_geometries = equivalents(search, guess)
        self._bits = bits
        self._search, self._pose, self._guess, self._target = search, pose, guess, target
        self._x, self._y = map(by_channel, search.samples(guess))
        self._line = fit(self._x, self._y)
        self._padding = padding_color(search.tensor, guess.placement.content())

    def recovery(self) -> Recovery:
        guess, values = self._guess, self._values()
        # Fills are tried as a pixel and then as a value, so the first of the best is the usual one.
        framed = [
            pipeline
            for framing in rules(guess.placement, guess.resampler)
            for pipeline in self._pipelines(guess, framing, values[0])
        ]
        plain = self._pipelines(guess, literal(guess.placement, guess.resampler), values[0])
        errors = {pipeline: self._error(pipeline) for pipeline in [*framed, *plain]}
        chosen = min(errors, key=lambda pipeline: errors[pipeline])
        result = self._result(chosen)
        others = [other for other in framed if errors[other] == errors[chosen]]
        twins = [
            other
            for other in dict.fromkeys([*others, *self._variants(values)])
            if other != chosen and np.array_equal(self._result(other), result)
        ]
        wanted = self._target.values
        same_type = self._target.dtype == self._target.nearest_dtype
        exact = same_type and result.tobytes() == wanted.tobytes()
        max_error = float(np.abs(result.astype(np.float64) - wanted).max())
        return Recovery(chosen, exact, max_error, twins, tuple(self._notes(chosen, result, exact)))

    def _values(self) -> list[Ops]:
        """The ops that give the tensor's values and type, the best first."""
        dtype = self._target.nearest_dtype
        solutions = solve(self._x, self._y, dtype)
        if not solutions:
            raise _NoValues
        rarest = solutions[0].rarity + _RIVAL_VALUES
        return [
            values.ops(self._x.dtype.name, dtype) for values in solutions if values.rarity <= rarest
        ]

    def _pipelines(self, guess: Guess, framing: Ops, values: Ops) -> list[Pipeline]:
        pose = self._pose
        ops = *self._search.ops(guess, framing), *values
        filled = [ops]
        if self._padding is not None:
            pixel = editing.fill_byte(self._padding, self._line)
            filled = [
                editing.filled_with_pixel(ops, pixel),
                editing.filled_with_value(ops, self._padding),
            ]
        spec, ending = spec_of(self._search.image), (*pose.after, Layout(pose.axes))
        return [
            Pipeline(*conventional(x, spec), *ending, orient=pose.orient, bits=self._bits)
            for x in filled
        ]

    def _variants(self, values: list[Ops]) -> Iterator[Pipeline]:
        """The guess with each other geometry, resampler, conversion and normalisation."""
        guess, search = self._guess, self._search
        own = search.score(guess)
        guesses = [guess._replace(colors=colors) for colors in search.colors]
        if guess.placement.size != guess.placement.before.size:
            casting = [r for r in (*LATEST, *RARER) if r.on_floats == guess.resampler.on_floats]
            guesses += [guess._replace(resampler=resampler) for resampler in casting]
        pairs = [(other, values[0]) for other in guesses if search.score(other) == own]
        pairs += [(other, values[0]) for other in self._other_geometries]
        for other, own_values in [*pairs, *[(guess, each) for each in values[1:]]]:
            framing = rules(other.placement, other.resampler)[0]
            yield from self._pipelines(other, framing, own_values)

    def _result(self, pipeline: Pipeline) -> Array:
        try:
            return values_of(pipeline(self._search.image, device="cpu")[0])
        except REFUSALS:
            return np.full(self._target.values.shape, np.inf)

    def _error(self, pipeline: Pipeline) -> float:
        result = self._result(pipeline)
        wanted = self._target.values.astype(result.dtype, copy=False)
        if np.array_equal(result, wanted):
            return 0.0
        return float(np.abs(result.astype(np.float64) - wanted).mean())

    def _notes(self, pipeline: Pipeline, result: Array, exact: bool) -> Iterator[str]:
        target, placement = self._target, self._guess.placement
        if target.dtype != target.nearest_dtype:
            equal = np.array_equal(result, target.values.astype(result.dtype))
            same = f" In {target.nearest_dtype}, every value is equal." if equal else ""
            yield f"No pipeline gives {target.dtype}.{same}"
            exact = equal
        if not exact:
            yield from self._why_inexact(result)
        if any(map(in_pixels, pipeline.ops)) or placement.before.size != placement.source:
            yield "The crop or padding is in pixels of this image; other sizes may need others."

    def _why_inexact(self, result: Array) -> Iterator[str]:
        resampler, share = self._guess.resampler, np.mean(result != self._target.values)
        levels = np.abs(result.astype(np.float64) - self._target.values).max()
        levels /= np.abs(self._line.gain).min()
        is_rounding = levels < 1.5
        if not self._search.score(self._guess).inexact:
            yield "The resized pixels are exact; the values or the padding are not."
        elif is_rounding and resampler.on_floats:
            yield "Resizing in floats depends on the build's order of sums, so it is only matched."
        elif is_rounding and resampler.filter == "bicubic" and "opencv" in resampler.like:
            yield "OpenCV's bicubic is reproduced as it is after cv2.ipp.setUseIPP(False)."
        else:
            yield "The code may use another decoder or filter, a fractional crop, or more steps."
        yield f"{share:.2%} of the values differ, by up to {levels:.2g} of the image's levels."

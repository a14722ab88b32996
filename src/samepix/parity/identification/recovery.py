"""Recovers whole pipelines from an image and a tensor: orientation, pixels, values and padding."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.geometry import ROTATIONS, UPRIGHT, Orientation
from samepix.image import Image, spec_of
from samepix.ops import Flip, Layout, Rotate90
from samepix.parity.identification.target import Target
from samepix.parity.solving import editing
from samepix.parity.solving.equivalents import equivalents
from samepix.parity.solving.geometry_ops import Ops, in_pixels, literal, rules
from samepix.parity.solving.normalization import fit, solve
from samepix.parity.solving.pixels import REJECTIONS, by_channel, padding_color, values_of
from samepix.parity.solving.resizers import LATEST, RARER
from samepix.parity.solving.search import CLOSE, NO_FIT, SURE, Guess, Search
from samepix.pipeline import Pipeline
from samepix.testing.evidence import absolute_errors

_REORIENTATIONS: dict[Ops, Orientation] = {
    (Flip("horizontal"),): Orientation(flip_x=True),
    (Flip("vertical"),): Orientation(flip_y=True),
    **{(Rotate90(turns),): ROTATIONS[turns] for turns in (1, 2, 3)},
}
_MAX_EXTRA_RARITY = 1.0  # how much rarer than the best normalisation an alternative may be


class Pose(NamedTuple):
    """The layout of the tensor, and its orientation relative to the image."""

    axes: str
    orient: bool = True
    before: Ops = ()
    after: Ops = ()

    @property
    def is_usual(self) -> bool:
        """Whether every crop is worth searching, as for a training-time augmentation."""
        is_upright = "WH" not in self.axes and not self.before
        return is_upright and self.after in ((), (Flip("horizontal"),))


class Recovery(NamedTuple):
    pipeline: Pipeline
    exact: bool
    max_error: float
    same_result: list[Pipeline]  # others with the same result for this image
    notes: tuple[str, ...]


def recover(
    upright: Image, stored: Image | None, target: Target, bits: int | None
) -> Recovery | str:
    """Return the best pipeline, or why there is none. ``stored`` ignores the EXIF orientation."""
    if not np.ptp(by_channel(target.pixels(target.layouts()[0])), axis=1).any():
        return "The tensor is one flat colour, which any pipeline could give; try a photo."
    if stored is not None and spec_of(stored) == spec_of(upright):
        stored = None
    best, best_score, best_misfit = None, NO_FIT, np.inf
    for pose in _poses(target, stored is not None):
        image = upright if pose.orient or stored is None else stored
        pixels = _upright_pixels(target, pose)
        search = Search(image, pixels, pose.before)
        for locate in (search.locator.usual, search.locator.anywhere):
            is_unneeded = best_score.misfit < SURE or not pose.is_usual
            if locate == search.locator.anywhere and is_unneeded:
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
    if best and best_score.misfit < CLOSE and (found := _Assembly(*best, target, bits).recovery()):
        return found
    return "The tensor does not show this image, stretched, cropped, padded or rotated."


def _poses(target: Target, has_exif_rotation: bool) -> Iterator[Pose]:
    for axes in target.layouts():
        yield Pose(axes)
        if has_exif_rotation:
            yield Pose(axes, orient=False)
    for axes in target.layouts():
        for ops in _REORIENTATIONS:
            yield Pose(axes, after=ops)
            yield Pose(axes, before=ops)
        yield Pose(axes.replace("HW", "WH"))


def _upright_pixels(target: Target, pose: Pose) -> Array:
    transpose, flip_y, flip_x = _REORIENTATIONS.get(pose.after, UPRIGHT)
    pixels = target.pixels(pose.axes)[:: -1 if flip_y else 1, :: -1 if flip_x else 1]
    return pixels.swapaxes(0, 1) if transpose else pixels


class _Assembly:
    """Completes a guess at the pixels, and finds other pipelines with the same result."""

    def __init__(
        self, search: Search, pose: Pose, guess: Guess, target: Target, bits: int | None
    ) -> None:
        guess, *self._other_geometries = equivalents(search, guess)
        self._bits = bits
        self._search, self._pose, self._guess, self._target = search, pose, guess, target
        self._x, self._y = map(by_channel, search.samples(guess))
        self._line = fit(self._x, self._y)
        self._padding = padding_color(search.tensor, guess.placement.content())

    def recovery(self) -> Recovery | None:
        """Return None if the pixels match, but no float32 constants give their values."""
        guess, dtype = self._guess, self._target.nearest_dtype
        if not (solutions := solve(self._x, self._y, dtype)):
            return None
        rarest = solutions[0].rarity + _MAX_EXTRA_RARITY
        values = [x.ops(self._x.dtype.name, dtype) for x in solutions if x.rarity <= rarest]
        # Fills are tried as a pixel and then as a value, so the first best one is the common one.
        candidates = [
            pipeline
            for geometry in rules(guess.placement, guess.resampler)
            for pipeline in self._pipelines(guess, geometry, values[0])
        ]
        plain = self._pipelines(guess, literal(guess.placement, guess.resampler), values[0])
        errors = {pipeline: self._error(pipeline) for pipeline in [*candidates, *plain]}
        chosen = min(errors, key=lambda pipeline: errors[pipeline])
        result = self._result(chosen)
        others = [other for other in candidates if errors[other] == errors[chosen]]
        same_result = [
            other
            for other in dict.fromkeys([*others, *self._variants(values)])
            if other != chosen and np.array_equal(self._result(other), result)
        ]
        wanted = self._target.values
        same_type = self._target.dtype == self._target.nearest_dtype
        exact = same_type and result.tobytes() == wanted.tobytes()
        max_error = float(absolute_errors(result, wanted).max())
        notes = tuple(self._notes(chosen, result, exact))
        return Recovery(chosen, exact, max_error, same_result, notes)

    def _pipelines(self, guess: Guess, geometry: Ops, values: Ops) -> list[Pipeline]:
        pose = self._pose
        ops = *self._search.ops(guess, geometry), *values
        filled = [ops]
        if self._padding is not None:
            pixel = editing.fill_byte(self._padding, self._line)
            with_pixel = editing.filled_with_pixel(ops, pixel)
            filled = [with_pixel, editing.filled_with_value(ops, self._padding)]
        spec, ending = spec_of(self._search.image), (*pose.after, Layout(pose.axes))
        return [
            Pipeline(*editing.conventional(x, spec), *ending, orient=pose.orient, bits=self._bits)
            for x in filled
        ]

    def _variants(self, values: list[Ops]) -> Iterator[Pipeline]:
        """Yield the guess with each other geometry, resampler, conversion and normalisation."""
        guess, search = self._guess, self._search
        own = search.score(guess)
        guesses = [guess._replace(colors=colors) for colors in search.colors]
        if guess.placement.size != guess.placement.before.size:
            casting = [r for r in (*LATEST, *RARER) if r.on_floats == guess.resampler.on_floats]
            guesses += [guess._replace(resampler=resampler) for resampler in casting]
        pairs = [(other, values[0]) for other in guesses if search.score(other) == own]
        pairs += [(other, values[0]) for other in self._other_geometries]
        for other, own_values in [*pairs, *[(guess, each) for each in values[1:]]]:
            geometry = rules(other.placement, other.resampler)[0]
            yield from self._pipelines(other, geometry, own_values)

    def _result(self, pipeline: Pipeline) -> Array:
        try:
            return values_of(pipeline(self._search.image, device="cpu")[0])
        except REJECTIONS:
            return np.full(self._target.values.shape, np.inf)

    def _error(self, pipeline: Pipeline) -> float:
        result = self._result(pipeline)
        wanted = self._target.values.astype(result.dtype, copy=False)
        return 0.0 if np.array_equal(result, wanted) else absolute_errors(result, wanted).mean()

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
        resampler, fraction = self._guess.resampler, np.mean(result != self._target.values)
        levels = absolute_errors(result, self._target.values).max() / np.abs(self._line.gain).min()
        is_rounding = levels < 1.5
        if not self._search.score(self._guess).inexact:
            yield "The resized pixels are exact; the values or the padding are not."
        elif is_rounding and resampler.on_floats:
            yield "A resize of floats depends on the build's summation order, so it is only close."
        elif is_rounding and resampler.filter == "bicubic" and "opencv" in resampler.like:
            yield "OpenCV's bicubic is reproduced as it is after cv2.ipp.setUseIPP(False)."
        else:
            yield "The code may use another decoder or filter, a fractional crop, or more steps."
        yield f"{fraction:.2%} of the values differ, by up to {levels:.2g} of the image's levels."

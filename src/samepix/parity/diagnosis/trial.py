"""Runs a pipeline with some changes applied, and measures its distance from the other side."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageOps

from samepix.core.dtypes import INTEGER_RANGE, Array
from samepix.core.geometry import Rect
from samepix.core.spec import ImageSpec
from samepix.image import Image, images_of, spec_of
from samepix.io.classify import InputType, classify
from samepix.io.source import ReadOptions
from samepix.ops import Cast, Convert, Normalize, Op, Pad
from samepix.ops.base import Category
from samepix.ops.interface import category_of, depends_on_batch
from samepix.ops.read_as import chosen_yuv_rule
from samepix.parity.diagnosis.changes import Changes, Requantize, Setup
from samepix.parity.diagnosis.input_changes import misread, ops_for, requantized
from samepix.parity.solving.editing import with_stated_divisors
from samepix.parity.solving.geometry_ops import Ops
from samepix.parity.solving.normalization import fit
from samepix.parity.solving.pixels import (
    REJECTIONS,
    SAMPLES,
    as_hwc,
    by_channel,
    clear_of_padding,
    decoded,
    values_of,
)
from samepix.parity.solving.search import NO_FIT, Score, score
from samepix.pipeline import Pipeline, read_options_of
from samepix.tensor import trace_of, traced

Agrees = Callable[[Array, Array], bool]  # whether our result is near enough to the other


class Pair(NamedTuple):
    """One image's result on both sides."""

    ours: Array
    theirs: Array
    axes: str | None  # None for tiles, patches or a volume
    content: Rect

    def pictures(self) -> tuple[Array, Array]:
        """Return both sides as HWC. A result that is not one picture becomes one column."""
        if self.axes is None:
            return self.ours.reshape(-1, 1, 1), self.theirs.reshape(-1, 1, 1)
        return as_hwc(self.ours, self.axes), as_hwc(self.theirs, self.axes)

    def contents(self) -> tuple[Array, Array]:
        """Return the pictures without their padding and the pixels next to it."""
        ours, theirs = self.pictures()
        if self.axes is None:
            return ours, theirs
        rect = clear_of_padding(self.content, (ours.shape[0], ours.shape[1]))
        return ours[rect.slices], theirs[rect.slices]


class Trial:
    """A pipeline and the images that it must agree on. Only the witnesses are searched."""

    def __init__(
        self, pipeline: Pipeline, images: Sequence[Any], expected: Sequence[Array], agrees: Agrees
    ) -> None:
        self.original = Setup(pipeline.ops, pipeline.orient, pipeline.bits)
        self.expected = [np.asarray(array) for array in expected]
        self.witnesses: list[int] = []
        self._inputs, self._agrees, self._reading = images, agrees, read_options_of(pipeline)
        self._decoded: dict[tuple[int, ReadOptions, bool], Image] = {}
        self._scores: dict[Setup, Score] = {}
        self.is_batchwise = any(map(depends_on_batch, pipeline.ops))

    def add_witness(self, index: int) -> None:
        self.witnesses.append(index)
        self._scores.clear()

    @property
    def has_pillow_images(self) -> bool:
        return any(classify(self._inputs[index]) is InputType.PILLOW for index in self.witnesses)

    def setup(self, changes: Changes) -> Setup:
        setup = self.original
        for change in changes:
            setup = change.apply(setup)
        return setup

    def image(self, index: int, setup: Setup) -> Image:
        return misread(self._as_decoded(index, setup), setup)

    def spec(self) -> ImageSpec:
        """Return the spec of the first witness, as the pipeline reads it."""
        return spec_of(self._as_decoded(self.witnesses[0], self.original))

    def stated_ops(self, setup: Setup) -> Ops:
        """Return the ops that run on the first witness, with each divisor as a number."""
        image = self._as_decoded(self.witnesses[0], setup)
        return with_stated_divisors(ops_for(setup, spec_of(image)), spec_of(misread(image, setup)))

    def _as_decoded(self, index: int, setup: Setup) -> Image:
        yuv = chosen_yuv_rule(setup.ops)
        reading = self._reading._replace(orient=setup.orient, bits=setup.bits, yuv=yuv)
        key, given = (index, reading, setup.orients_pillow), self._inputs[index]
        if key in self._decoded:
            return self._decoded[key]
        if setup.orients_pillow and classify(given) is InputType.PILLOW:
            given = PIL.ImageOps.exif_transpose(given)
        image = decoded(given, reading)[0]
        if self.is_batchwise or index in self.witnesses:
            self._decoded[key] = image
        return image

    def pair(self, index: int, setup: Setup) -> Pair:
        rows = range(len(self._inputs)) if self.is_batchwise else [index]
        as_decoded = [self._as_decoded(row, setup) for row in rows]
        ops = ops_for(setup, spec_of(as_decoded[rows.index(index)]))
        images = [misread(image, setup) for image in as_decoded]
        batch = Pipeline(*ops)(images, device="cpu")
        own = [batch[int(row)] for row in np.flatnonzero(batch.source_index == rows.index(index))]
        trace = traced(trace_of(own[0]))
        ours = values_of(own[0]) if len(own) == 1 else np.stack([values_of(x) for x in own])
        if setup.requantize is not None and setup.requantize.is_late:
            ours = _requantized_late(ops, images[0], setup.requantize)
        axes = trace.result.axes
        is_picture = len(own) == 1 and ours.shape == trace.result.shape and is_plain(setup.ops)
        is_picture = is_picture and set(axes) - {"C"} == set("HW")
        theirs = self.expected[index]
        is_squeezed = theirs.squeeze().shape == ours.squeeze().shape
        if theirs.size == ours.size and (setup.reshapes or is_squeezed):
            theirs = theirs.reshape(ours.shape)
        if setup.narrows:
            theirs = theirs.astype(np.float32)
        return Pair(ours, theirs, axes if is_picture else None, trace.geometry.content())

    def pairs(self, changes: Changes, bare: bool = False) -> list[Pair] | None:
        """Return the witnesses' results, or None if the changes fail or give a wrong shape."""
        try:
            setup = self.setup(changes)
            setup = setup._replace(ops=without_values(setup.ops)) if bare else setup
            pairs = [self.pair(index, setup) for index in self.witnesses]
        except REJECTIONS:
            return None
        return pairs if all(pair.ours.shape == pair.theirs.shape for pair in pairs) else None

    def first_differing(self, changes: Changes, indices: Iterable[int]) -> int | None:
        for index in indices:
            try:
                ours, theirs, *_ = self.pair(index, self.setup(changes))
            except REJECTIONS:
                return index
            if ours.shape != theirs.shape or not self._agrees(ours, theirs):
                return index
        return None

    def error(self, changes: Changes, padding: bool = True) -> float:
        """Return the root mean square difference on the witnesses."""
        if (pairs := self.pairs(changes)) is None:
            return math.inf
        sides = [pair.pictures() if padding else pair.contents() for pair in pairs]
        with np.errstate(all="ignore"):
            squares = sum(np.square(a.astype(np.float64) - b).sum() for a, b in sides)
            error = math.sqrt(squares / max(sum(ours.size for ours, _ in sides), 1))
        return math.inf if math.isnan(error) else error

    def misfit(self, changes: Changes) -> float:
        """Return the fraction of the first witness's contrast that no affine value map explains."""
        if (pairs := self.pairs(changes, bare=True)) is None or not pairs[0].contents()[0].size:
            return math.inf
        return fit(*[by_channel(side, SAMPLES) for side in pairs[0].contents()]).misfit

    def score(self, changes: Changes) -> Score:
        """Return how far the witnesses are from differing only in their value map."""
        try:
            setup = self.setup(changes)
            if is_plain(setup.ops):
                setup = setup._replace(ops=without_values(setup.ops))
            if setup not in self._scores:
                self._scores[setup] = _score([self.pair(index, setup) for index in self.witnesses])
        except REJECTIONS:
            return NO_FIT
        return self._scores[setup]


def _requantized_late(ops: Ops, image: Image, requantize: Requantize) -> Array:
    """Run the ops with the pixels requantised just before their values are mapped."""
    ends = [i for i, op in enumerate(ops) if isinstance(op, Normalize | Cast)]
    split = next((index for index in ends if index > last_mixing(ops)), len(ops))
    (pixels,) = images_of(Pipeline(*ops[:split])(image, device="cpu"))
    return values_of(Pipeline(*ops[split:])(requantized(pixels, requantize), device="cpu")[0])


def _score(pairs: list[Pair]) -> Score:
    wrong = [(pair.ours.squeeze().shape, pair.theirs.squeeze().shape) for pair in pairs]
    if wrong := [(ours, theirs) for ours, theirs in wrong if ours != theirs]:
        # This is worse than any misfit, but graded, so that fixing one of two axes is progress.
        ours, theirs = wrong[0]
        sides = zip(ours, theirs, strict=False)
        distance = sum(abs(math.log(max(a, 1) / max(b, 1))) for a, b in sides)
        return Score(True, 2 + distance + 10 * abs(len(ours) - len(theirs)))
    contents = [pair.contents() for pair in pairs]
    if len({ours.shape[2] for ours, _ in contents}) > 1:
        contents = [pair._replace(axes=None).contents() for pair in pairs]
    return score(contents)


def is_plain(ops: Ops) -> bool:
    """Return whether the ops give one picture for each image, unlike tiles and patches."""
    return not any(category_of(op) is Category.SPLIT for op in ops)


def last_mixing(ops: Ops) -> int:
    """Return the index of the last op that computes a value from several, or -1."""
    mixing = [
        index
        for index, op in enumerate(ops)
        if category_of(op) in (Category.GENERAL, Category.SPLIT)
        or (isinstance(op, Convert) and op.to == "gray")
    ]
    last = max(mixing, default=-1)
    rounded = ops[last + 1 : last + 2]
    is_rounded = any(isinstance(op, Cast) and op.dtype in INTEGER_RANGE for op in rounded)
    return last + is_rounded


def without_values(ops: Ops) -> Ops:
    """Return the ops without normalisation and final casts, so that the result is still pixels."""
    last = last_mixing(ops)
    kept: list[Op] = []
    for index, op in enumerate(ops):
        if isinstance(op, Normalize) and index < last:
            kept.append(Cast("float32"))
        elif isinstance(op, Pad) and index > last:
            kept.append(replace(op, fill=0))
        elif not isinstance(op, Normalize | Cast) or index <= last:
            kept.append(op)
    return tuple(kept)

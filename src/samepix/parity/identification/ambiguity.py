"""Finds which pipelines that agree on one image differ on another, and an image that shows it."""

from collections.abc import Hashable, Sequence
from functools import lru_cache

import numpy as np
import PIL.Image

from samepix.arithmetic.resize.libraries import RESIZERS
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec
from samepix.errors import PipelineError
from samepix.image import Image
from samepix.ops import Resize
from samepix.ops.lowering import Lowering
from samepix.ops.steps import Mix, Reframe, Resample, Select, ValueStep, apply_all
from samepix.parity.solving.pixels import values_of
from samepix.pipeline import Pipeline

# Odd, non-square, portrait and landscape, so that rounding, margins and pass order all matter.
_SIZES = [(h + 7 * n, w + 2 * n) for n in range(6) for h, w in ((941, 433), (421, 683), (97, 151))]
_TRIED = 3  # the number of sizes whose pixels are compared
# Libraries' nearest-neighbour rules differ only where a position is a whole number.
_ROUND_SIZES = [(400, 600), (480, 640), (375, 500), (540, 960)]


def distinct(chosen: Pipeline, others: Sequence[Pipeline], image: Image) -> tuple[Pipeline, ...]:
    """Return the candidates that behave differently from ``chosen`` and from earlier ones."""
    for_ties = _sizes_for_ties([chosen, *others])
    sizes = [(image.height, image.width), *_SIZES, *for_ties]
    seen: dict[tuple[tuple[Hashable, ...] | None, ...], Pipeline] = {}
    for pipeline in (chosen, *others):
        seen.setdefault(tuple(_behaviour(pipeline, size) for size in sizes), pipeline)
    by_pixels: dict[Hashable, Pipeline] = {}
    for behaviour, pipeline in seen.items():
        geometry = tuple(each and each[0] for each in behaviour)
        pixels = tuple(_pixels(pipeline, size) for size in [*_SIZES[:_TRIED], *for_ties])
        by_pixels.setdefault((geometry, pixels), pipeline)
    return tuple(by_pixels.values())[1:]


def distinguishing_image(chosen: Pipeline, alternatives: Sequence[Pipeline]) -> Array | None:
    """Return the test image that splits these pipelines into the most groups."""
    if not alternatives:
        return None
    pipelines = (chosen, *alternatives)

    def groups(size: Size) -> int:
        return len({_behaviour(pipeline, size) for pipeline in pipelines} - {None})

    likely = sorted(_SIZES, key=groups, reverse=True)[:_TRIED] + _sizes_for_ties(pipelines)
    size = max(likely, key=lambda size: len({_pixels(each, size) for each in pipelines} - {None}))
    return _noise(size).copy()


def _sizes_for_ties(pipelines: Sequence[Pipeline]) -> list[Size]:
    filters = (op.filter for each in pipelines for op in each.ops if isinstance(op, Resize))
    return _ROUND_SIZES if any(name.startswith("nearest") for name in filters) else []


def _behaviour(pipeline: Pipeline, size: Size) -> tuple[Hashable, ...] | None:
    """Return the geometry, passes and values at this size, which is cheaper than a run."""
    try:
        lowering = Lowering(pipeline.ops, ImageSpec(*size, 3, format="rgb"))
    except PipelineError:
        return None
    geometry: list[Hashable] = []
    passes: list[Hashable] = []

    colors = (np.arange(256)[:, None] * (1, 3, 5)).astype(np.uint8)
    for step, before, _, _ in lowering.steps:
        if isinstance(step, Resample) and step.size != before.size:
            geometry.append(step.size)
            passes += RESIZERS[step.method.library].passes(step.method, before, step.size)
        elif isinstance(step, Reframe) and step.rect != (0, 0, *before.size):
            geometry.append(step.rect)
        elif isinstance(step, Select | Mix | ValueStep):
            colors = apply_all([step], colors)
            passes += [step] if isinstance(step, Mix) else []
    return tuple(geometry), tuple(passes), colors.tobytes()


@lru_cache(maxsize=256)
def _pixels(pipeline: Pipeline, size: Size) -> int | None:
    bare = any(getattr(op, "source", None) for op in pipeline.ops)
    try:
        image = Image(_noise(size), None if bare else "rgb")
        result = values_of(pipeline(image, device="cpu")[0])
    except PipelineError:
        return None
    return hash((result.shape, result.tobytes()))


@lru_cache(maxsize=8)
def _noise(size: Size) -> Array:
    """Return noise at several scales: the coarse shows the geometry, and the fine the filter."""
    random = np.random.default_rng(0)
    total = np.zeros((*size, 3), np.int16)
    for side in (6, 24, 96):
        coarse = PIL.Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8))
        total += np.asarray(coarse.resize(size[::-1], PIL.Image.Resampling.BILINEAR))
    total += random.integers(0, 256, total.shape, np.uint8)
    return np.clip((total - 510) * 2 // 3 + 128, 0, 255).astype(np.uint8)

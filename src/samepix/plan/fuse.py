"""Fusion: each step joins the open stage if that changes no value, or else opens the next."""

import math
from collections.abc import Iterator

from samepix.arithmetic.resize.libraries import RESIZERS
from samepix.arithmetic.resize.taps import Pass, Sums, unchanged
from samepix.core.geometry import UPRIGHT, Blocks, Rect
from samepix.core.spec import ImageSpec
from samepix.core.symbolic import equal
from samepix.ops.lowering import Lowering
from samepix.ops.steps import (
    Adjust,
    ColorStep,
    Lookup,
    Mix,
    Reframe,
    Relabel,
    Relevel,
    Remap,
    Reorient,
    Resample,
    Rescale,
    Round,
    Sample,
    Select,
    Sharpen,
    Stencil,
    ValueStep,
)
from samepix.plan.stage import Core, Fill, Stage, sum_dtype

Primitive = ColorStep | ValueStep | Relabel | Reframe | Reorient | Core
_TURNS_PER_WARPED = 8  # the pixels that can be turned in the time that this saves for a warped one


def fuse(
    lowering: Lowering,
    blocks: Blocks | None = None,
    *,
    idle_resizes: bool = False,
    separate_passes: bool = False,
    separate_rotations: bool = False,
) -> list[Stage]:
    """Fuse a lowering's steps into stages.

    Args:
        lowering: The steps.
        blocks: How the last stage splits its result into tiles or patches.
        idle_resizes: Whether to run a resize of bytes to the size that they already have.
        separate_passes: Whether each axis is resampled in a stage of its own, where that is exact.
        separate_rotations: Whether a rotation after a core is the load of a new stage, and one
            before a warp is a stage of its own.
    """
    stages = [_new_stage(lowering.source)]
    for primitive, after in _primitives(lowering, idle_resizes, separate_passes):
        is_separate = separate_rotations and _turns_slowly(stages[-1], primitive)
        if is_separate or not _joins(stages[-1], primitive):
            stages.append(_new_stage(stages[-1].result))
        _absorb(stages[-1], primitive)
        stages[-1].result = after
    for stage in stages:
        if stage.core is None:
            _move_geometry_to_load(stage)
    stages[-1].blocks = blocks
    return stages


def _turns_slowly(stage: Stage, primitive: Primitive) -> bool:
    """Return whether joining would make a CPU store or load the pixels one at a time."""
    if stage.core is not None:
        return isinstance(primitive, Reorient) and primitive.orientation.transpose
    orientation = stage.store_orientation
    if isinstance(primitive, Remap) and (orientation.transpose or orientation.flip_x):
        source_pixels = math.prod(stage.content.size)
        return not stage.values and source_pixels <= _TURNS_PER_WARPED * math.prod(primitive.size)
    return False


def _primitives(
    lowering: Lowering, idle_resizes: bool, separate_passes: bool
) -> Iterator[tuple[Primitive, ImageSpec]]:
    """Yield the steps, with each resize and warp expanded to its library's passes and roundings."""
    for step, spec, after, _ in lowering.steps:
        if isinstance(step, Remap):
            summed = step.sum_dtype(spec.dtype)
            yield step, after._replace(dtype=summed)
            if summed != after.dtype:
                yield Round(after.dtype, ties_away=step.on_grid and after.dtype == "uint8"), after
        elif not isinstance(step, Resample):
            yield step, after
        elif (idle_resizes and spec.dtype == "uint8") or not equal(step.size, spec.size):
            yield from _resize_primitives(step, spec, separate_passes)


def _resize_primitives(
    step: Resample, spec: ImageSpec, separate_passes: bool
) -> Iterator[tuple[Primitive, ImageSpec]]:
    dtype = spec.dtype
    for whole in RESIZERS[step.method.library].passes(step.method, spec, step.size):
        for part in _by_axis(whole, spec) if separate_passes else [whole]:
            spec = spec.sized(part.size)._replace(dtype=part.sums.dtype or dtype)
            yield part, spec
        if whole.divisor != 1:
            means = (0.0,) * spec.channels, (float(whole.divisor),) * spec.channels
            spec = spec._replace(dtype="float32")
            yield Rescale("opencv", *means, divisor=1.0), spec
        if spec.dtype != dtype:
            spec = spec._replace(dtype=dtype)
            yield Round(dtype, whole.ties_away), spec


def _by_axis(whole: Pass, spec: ImageSpec) -> list[Pass]:
    if whole.sums not in (Sums.FIXED, Sums.INTEGER, Sums.FLOAT):
        return [whole]
    across = whole._replace(rows=unchanged(whole.rows), vertical_first=False)
    down = whole._replace(columns=unchanged(whole.columns), vertical_first=False)
    if whole.vertical_first:
        return [down._replace(size=(whole.size[0], spec.width)), across]
    return [across._replace(size=(spec.height, whole.size[1])), down]


def _new_stage(source: ImageSpec) -> Stage:
    whole = Rect(0, 0, source.height, source.width)
    channels = tuple(range(source.channels))
    return Stage(
        source=source, window=whole, channels=channels, content=whole, canvas=whole, result=source
    )


def _joins(stage: Stage, primitive: Primitive) -> bool:
    match primitive:
        case Pass() | Stencil() | Remap():
            # Float sums convert as they load, so a cast to float32 before them costs nothing.
            converts = sum_dtype(primitive, stage.loaded_dtype) == "float32"
            values_fit = not stage.values or (converts and stage.values == (Round("float32"),))
            # A volume's channels are filtered one by one, so none can be mixed on the way.
            mixes = isinstance(primitive, Stencil) and "D" in stage.source.axes and stage.load_color
            return stage.core is None and not stage.padded and values_fit and not mixes
        case Relevel() | Sharpen() | Sample():
            # They load a pixel more than once, which would repeat its adjustments.
            is_adjusted = any(isinstance(step, Adjust) for step in stage.load_color)
            return stage.core is None and not (stage.padded or stage.values or is_adjusted)
        case Adjust():
            return not (stage.values or stage.padded)  # a fill colour is worked out when planning
        case Select() | Mix():
            return not stage.values and not stage.volumetric
        case Reframe():
            return _reframe_joins(stage, primitive)
        case _:
            return True


def _reframe_joins(stage: Stage, step: Reframe) -> bool:
    """Return whether a crop or pad leaves the stage some content and at most one fill colour."""
    canvas = _in_core(stage, step.rect)
    if canvas.overlap(stage.content).empty:
        return False
    kept = canvas.overlap(stage.canvas)
    if stage.fill is None or equal(kept, canvas) or equal(kept.overlap(stage.content), kept):
        return True
    return stage.fill.values().tobytes() == Fill(step.fill, stage.result.dtype).values().tobytes()


def _in_core(stage: Stage, rect: Rect) -> Rect:
    """Map a rectangle of the stage's result to the coordinates of its core."""
    unrotated = stage.store_orientation.inverse().rect(rect, stage.result.size)
    return unrotated.moved(stage.canvas.top, stage.canvas.left)


def _absorb(stage: Stage, primitive: Primitive) -> None:
    match primitive:
        case Pass() | Stencil() | Remap() | Relevel() | Sharpen() | Sample():
            _move_geometry_to_load(stage)
            size = (
                primitive.size
                if isinstance(primitive, Pass | Remap | Sample)
                else stage.content.size
            )
            stage.core, stage.values = primitive, ()
            stage.content = stage.canvas = Rect(0, 0, *size)
        case Reorient(orientation):
            stage.store_orientation = stage.store_orientation.then(orientation)
        case Reframe(rect, fill):
            canvas = _in_core(stage, rect)
            if not equal(canvas.overlap(stage.canvas), canvas):
                stage.fill = Fill(fill, stage.result.dtype)
            stage.canvas, stage.content = canvas, stage.content.overlap(canvas)
            if not stage.padded:
                stage.fill = None
        case Adjust():
            _absorb_pointwise(stage, primitive)
        case Select() | Mix() | Rescale() | Round() | Lookup():
            _absorb_pointwise(stage, primitive)
            if stage.fill is not None:
                stage.fill = stage.fill.then(primitive)


def _absorb_pointwise(stage: Stage, step: ColorStep | ValueStep) -> None:
    if isinstance(step, ValueStep):
        stage.values += (step,)
    elif stage.core is not None:
        stage.store_color += (step,)
    elif isinstance(step, Select) and not stage.load_color:
        stage.channels = tuple(stage.channels[index] for index in step.channels)
    else:
        stage.load_color += (step,)


def _move_geometry_to_load(stage: Stage) -> None:
    """Make the crops and rotations so far part of the load. The stage must have no core yet."""
    window, orientation = stage.content, stage.store_orientation
    stage.window, stage.load_orientation, stage.store_orientation = window, orientation, UPRIGHT
    stage.canvas = orientation.rect(stage.canvas.moved(-window.top, -window.left), window.size)
    stage.content = Rect(0, 0, *orientation.size(window.size))

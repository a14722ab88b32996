"""Kernel variants: the properties of a stage that determine a kernel's code, and not its data."""

from math import prod
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.augment.affine import PICKING_RULES
from samepix.arithmetic.resize.taps import Fusion, Pass, Sums
from samepix.core.dtypes import INTEGER_RANGE
from samepix.core.spec import YUV_FORMATS
from samepix.core.symbolic import Number
from samepix.kernels.bind.byte_map import ByteMap, as_bits, byte_map
from samepix.kernels.pixel import Code
from samepix.ops.steps import (
    Adjust,
    Augment,
    ColorStep,
    Mix,
    Relevel,
    Remap,
    Rescale,
    Round,
    Sample,
    Select,
    Stencil,
    ValueStep,
)
from samepix.plan.stage import Stage

MAX_CHANNELS = 4
_FLOAT32_INTEGERS = 1 << 24


class StencilCode(NamedTuple):
    volumetric: bool
    # Whether every partial sum is an integer that float32 holds, so that order does not matter.
    exact: bool
    short: bool  # whether it is exact and the result always fits an int16
    folded: bool  # whether it is exact and every window is symmetric, so that taps go in pairs


class RemapCode(NamedTuple):
    filter: str
    constant_border: bool
    on_grid: bool
    projective: bool  # whether a position needs a division, and not just two tables
    grid_weights: bool  # whether the weights are OpenCV 4's table of integers
    stepped: bool  # whether it is a bilinear blend of bytes, with integer horizontal weights


class AugmentCode(NamedTuple):
    kind: str  # "relevel", "sharpen", "pick", or the filter of a `Sample`
    library: str = ""


class Variant(NamedTuple):
    """Everything that determines a kernel's code."""

    source_dtype: str
    yuv: bool  # whether the source has three planes
    channels: int  # as loaded
    load_color: tuple[Code, ...]
    loaded_dtype: str  # after `load_color`
    core_channels: int
    sums: Sums | None
    store_steps: tuple[Code, ...]
    mapped: bool  # whether the store then maps each byte through a table
    target_dtype: str
    target_channels: int
    stencil: StencilCode | None = None
    remap: RemapCode | None = None
    blocked: bool = False  # whether the target is split into blocks
    fusion: Fusion = Fusion.NONE  # of float sums
    augment: AugmentCode | None = None


class Program(NamedTuple):
    """A variant, and the constants of its pointwise steps."""

    variant: Variant
    constants: list[Number]
    byte_map: ByteMap | None


def variants(stage: Stage) -> set[Variant]:
    """Return the kernel variants that this stage needs for contiguous HWC arrays."""
    flat = can_flatten(stage)
    return {program(stage, group).variant for group in channel_groups(stage, flat)}


def can_flatten(stage: Stage, casts: bool = False) -> bool:
    """Return whether a stage treats all channels alike, so that a row can be one flat array.

    This applies to stencils, and with ``casts`` to stages that only convert or normalise values.
    """
    is_cast = stage.core is None and bool(stage.values) and stage.source.format not in YUV_FORMATS
    return (
        (isinstance(stage.core, Stencil) or (casts and is_cast))
        and not (stage.load_color or stage.store_color or stage.padded or stage.blocks)
        and stage.channels == tuple(range(stage.source.channels))
        and all(isinstance(x, Round) or (is_cast and _is_uniform(x)) for x in stage.values)
    )


def _is_uniform(step: ValueStep) -> bool:
    """Return whether a step normalises all channels with the same bits."""
    return isinstance(step, Rescale) and all(
        len({float(value).hex() for value in values}) == 1 for values in (step.mean, step.std)
    )


def channel_groups(stage: Stage, flat: bool) -> list[slice]:
    """Return the channels of each job. A volume needs so much memory that each job gets one."""
    size = 1 if flat or stage.volumetric else MAX_CHANNELS
    count = 1 if flat else len(stage.channels)
    return [slice(first, first + size) for first in range(0, count, size)]


def program(stage: Stage, group: slice) -> Program:
    computed, tabled = _split_values(stage)
    constants: list[Number] = []
    load_color = tuple([_code(step, group, constants) for step in stage.load_color])
    store_steps = [_code(step, group, constants) for step in stage.store_color + computed]
    if computed and store_steps[0].kind == "round" and _is_bounded(stage):
        store_steps[0] = store_steps[0]._replace(bounded=True)
    mapping = None
    if tabled:
        table, affine, scales = byte_map(tabled, stage.result.channels, stage.result.dtype)
        mapping = ByteMap(table[group], None if affine is None else affine[group], scales)
    core = stage.core
    variant = Variant(
        source_dtype=stage.source.dtype,
        yuv=stage.reads_chroma,
        channels=len(stage.channels[group]),
        load_color=load_color,
        loaded_dtype=stage.loaded_dtype,
        core_channels=len(range(stage.core_channels)[group]),
        sums=core.sums if isinstance(core, Pass) else None,
        store_steps=tuple(store_steps),
        mapped=bool(tabled),
        target_dtype=stage.result.dtype,
        target_channels=len(range(stage.result.channels)[group]),
        stencil=_stencil_code(stage, core) if isinstance(core, Stencil) else None,
        remap=_remap_code(stage, core) if isinstance(core, Remap) else None,
        blocked=stage.blocks is not None,
        fusion=core.fusion if isinstance(core, Pass) else Fusion.NONE,
        augment=_augment_code(core) if isinstance(core, Augment) else None,
    )
    return Program(variant, constants, mapping)


def _augment_code(core: Augment) -> AugmentCode:
    if isinstance(core, Sample):
        return AugmentCode("pick" if core.rule in PICKING_RULES else core.rule)
    return AugmentCode("relevel" if isinstance(core, Relevel) else "sharpen", core.library)


def _largest_input(stage: Stage) -> float:
    low, high = INTEGER_RANGE.get(stage.loaded_dtype, (0, float("inf")))
    return max(-low, high)


def _gain(taps: tuple[tuple[float, ...], ...]) -> float:
    """Return an upper bound on the factor by which any pass can enlarge its input."""
    return prod(max(sum(map(abs, along)), 1) for along in taps)


def _stencil_code(stage: Stage, stencil: Stencil) -> StencilCode:
    if stencil.is_drawn:
        return StencilCode(stage.volumetric, exact=False, short=False, folded=False)
    largest = _largest_input(stage)
    exact = all(
        largest * _gain(term.taps) <= _FLOAT32_INTEGERS
        and all(float(tap).is_integer() for along in term.taps for tap in along)
        for term in stencil.terms
    )
    short = exact and stage.loaded_dtype == "uint8" and all(t.scale == 1 for t in stencil.terms)
    # Bytes are not negative, so a sum is farthest from zero where only taps of one sign meet 255.
    one_sign = sum(_gain(t.taps) + abs(prod(map(sum, t.taps))) for t in stencil.terms) / 2
    symmetric = all(along == along[::-1] for term in stencil.terms for along in term.taps)
    short = short and largest * one_sign < 1 << 15
    return StencilCode(stage.volumetric, exact, short, folded=exact and symmetric)


def _is_bounded(stage: Stage) -> bool:
    """Return whether the core's values are finite and fit an int32 for all inputs."""
    gain = 4.0
    if isinstance(stage.core, Stencil) and not stage.core.is_drawn:
        gain = sum(_gain(term.taps) * max(abs(term.scale), 1) for term in stage.core.terms)
    return stage.core_dtype == "float32" and _largest_input(stage) * gain < 1 << 30


def _remap_code(stage: Stage, remap: Remap) -> RemapCode:
    return RemapCode(
        filter=remap.filter,
        constant_border=remap.border == "constant",
        on_grid=remap.on_grid,
        projective=remap.mixes_axes_by_division,
        grid_weights=remap.sum_dtype(stage.loaded_dtype) == "int32" and remap.filter == "bicubic",
        stepped=stage.loaded_dtype == "uint8" and remap.filter == "bilinear",
    )


def _split_values(stage: Stage) -> tuple[tuple[ValueStep, ...], tuple[ValueStep, ...]]:
    """Split the value steps where the values become bytes. The later steps become a table."""
    mixes = [step for step in stage.store_color if isinstance(step, Mix)]
    if (mixes[-1].dtype if mixes else stage.core_dtype) == "uint8":
        return (), stage.values
    for count, step in enumerate(stage.values, 1):
        if isinstance(step, Round) and step.dtype == "uint8":
            return stage.values[:count], stage.values[count:]
    return stage.values, ()


def _code(step: ColorStep | ValueStep, group: slice, constants: list[Number]) -> Code:
    """Return the step's `Code`, and append its constants to ``constants``."""
    if isinstance(step, Select):
        return Code("select", channels=step.channels)
    if isinstance(step, Round):
        return Code("round", dtype=step.dtype, ties_away=step.ties_away)
    if isinstance(step, Adjust):
        words = [step.count, *[number for each in step.adjustments for number in each]]
        constants += words
        return Code("adjust", len(words), library=step.library)
    if isinstance(step, Mix):
        constants += step.constants
        name, count = step.rule.__name__, len(step.constants)
        return Code(name, count, dtype=step.dtype, in_floats=step.in_floats)
    assert isinstance(step, Rescale)  # a lookup follows a byte, so it is part of the table
    with np.errstate(over="ignore"):
        terms = np.array(np.broadcast_arrays(*step.affine()), np.float32)[:, group]
    constants += as_bits(terms, "float32").ravel().tolist()
    return Code("rescale", terms.size)

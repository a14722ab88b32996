"""Chooses the GPU kernel for a stage, and renders it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.taps import Pass, Sums
from samepix.dtypes import ITEMSIZE, Array
from samepix.kernels.access import Strides
from samepix.kernels.bank import Stored
from samepix.kernels.gpu import direct, stencil, tiled
from samepix.kernels.gpu.frame import Frame
from samepix.kernels.gpu.language import BLOCK_HEIGHT, BLOCK_WIDTH, Kernel
from samepix.kernels.job import FIELDS, Job, Numbers, bind, transposed
from samepix.kernels.variant import Variant
from samepix.memory import View
from samepix.plan.stage import Stage
from samepix.planes import Planes

MOST_BLOCKS = 65535  # along each axis of a grid, on every device
_SHORT_RUN = 4  # slices of a volume for one block, where loops must be short


@dataclass(frozen=True, eq=False)
class Shader:
    """All that shapes a GPU kernel. `shader_of` makes each only once, so hashing it is quick."""

    variant: Variant
    tiled: bool
    ring: int  # for a volume's stencil: room for so many slices of all terms together

    def source(self, dialect: type[Kernel]) -> str:
        kernel = dialect(ITEMSIZE[self.variant.target_dtype])
        frame = Frame(kernel, self.variant)
        if self.variant.stencil is None:
            (tiled.tiled if self.tiled else direct.direct)(frame)
        elif self.variant.stencil.volumetric:
            stencil.Stencil(frame).volume(self.ring)
        else:
            stencil.Stencil(frame).flat()
        return kernel.source()


shader_of = cache(Shader)


class Launch(NamedTuple):
    """A job that is ready to run on any image with its strides."""

    shader: Shader
    words: Array
    plane_offsets: tuple[Numbers, ...]
    target_offset: int
    blocks: tuple[int, int]  # across and down
    slices: int  # records for each image
    iterations: int  # at most, of all loops in one thread
    bank: Stored | None
    rows: Array | None = None  # of the target, if the job is for many regions of one image


# A launch for the images of one array, and their target.
Item = tuple[Launch, Planes, View]


def prepare(stage: Stage, source: Sequence[Strides], target: Strides, quick: bool) -> list[Launch]:
    return [launch_of(job, quick) for job in jobs_of(stage, source, target)]


def jobs_of(stage: Stage, source: Sequence[Strides], target: Strides) -> list[Job]:
    if isinstance(stage.core, Pass) and stage.core.vertical_first:
        stage = transposed(stage, stage.core)  # the kernels filter across first
    return bind(stage, source, target, MOST_BLOCKS * BLOCK_WIDTH)


def launch_of(job: Job, quick: bool) -> Launch:
    """Without ``quick``, each thread does as little as it can."""
    fields, variant = job.fields, job.variant
    is_tiled, ring = quick and variant.sums is Sums.FIXED, 0
    slices = fields.get("depth", 1)
    tile_rows = tiled.TILE_ROWS if is_tiled else direct.TILE_ROWS
    if variant.stencil is not None:
        tile_rows = stencil.TILE_ROWS
    if variant.stencil is not None and variant.stencil.volumetric:
        window = fields["depth_taps"]
        fields["block"] = min(max(16, 2 * window) if quick else _SHORT_RUN, slices)
        slices = -(-slices // fields["block"])
        # A few sizes, each four times the last.
        ring = 4 ** max(math.ceil(math.log(fields["terms"] * window, 4)), 2)
    shader = shader_of(variant, is_tiled, ring)
    return Launch(
        shader,
        job.packed(FIELDS, "int32", job.byte_map and job.byte_map.table),
        job.plane_offsets,
        job.target_offset,
        (-(-fields["canvas_columns"] // BLOCK_WIDTH), -(-fields["canvas_rows"] // tile_rows)),
        slices,
        _iterations(job, shader) + tile_rows * fields.get("copies", 0),
        job.sampling.bank,
    )


def _iterations(job: Job, shader: Shader) -> int:
    """Leaving a loop counts as an iteration too."""
    fields = job.fields
    across, down, height = (
        fields.get(name, 0) + 1 for name in ("column_taps", "row_taps", "height")
    )
    if job.regions is not None:
        across, down, height = (int(np.max(count)) for count in (across, down, height))
    if job.variant.stencil is not None:
        rows = stencil.TILE_ROWS + down
        slabs = rows // stencil.slab_rows(job.variant.core_channels) + 2
        term = (rows // BLOCK_HEIGHT + slabs) * (across + 1) + stencil.ROWS_PER_THREAD * (
            down + 2 * slabs
        )
        window = fields["depth_taps"]
        return int(
            (fields.get("block", 1) + window - 1) * (fields["terms"] * (term + window + 4) + 4)
        )
    if not shader.tiled:
        return int(direct.ROWS_PER_THREAD * (down * (across + 1) + 1))
    rows = min(height / fields["rows"] * tiled.TILE_ROWS + down, height)
    slabs = math.ceil(rows / tiled.SLAB_ROWS) + 1
    return int(slabs * (across + tiled.ROWS_PER_THREAD + 1) + tiled.ROWS_PER_THREAD * down)

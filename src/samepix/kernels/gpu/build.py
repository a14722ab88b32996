"""Chooses the GPU kernel and the grid for a stage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from samepix.arithmetic.resize.taps import Pass, Sums
from samepix.core.geometry import ceil_div
from samepix.core.symbolic import minimum
from samepix.kernels.bind.access import Strides
from samepix.kernels.bind.job import FIELDS, TABLE_FIELDS, Job, bind, transposed
from samepix.kernels.bind.table_builders import int32_words
from samepix.kernels.bind.tables import Tables
from samepix.kernels.bind.variant import Variant
from samepix.kernels.gpu import direct, stencil, tiled
from samepix.kernels.gpu.context import GpuKernelContext
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH, BufferSpec, Kernel, KernelInterface
from samepix.plan.stage import Stage

MAX_BLOCKS = 65535  # along each axis of a grid, on every device
_SHORT_RUN = 4  # slices of a volume for one block, where loops must be short
_FIELD_WORDS = int32_words(len(FIELDS))


@dataclass(frozen=True, eq=False)
class Shader:
    """The `KernelSource` of a stage. `shader_of` creates each once, so it is hashed by identity."""

    variant: Variant
    tiled: bool
    ring: int  # for a volume's stencil, the slices that its ring holds for all terms together
    interface: KernelInterface

    def generate(self, kernel: Kernel) -> None:
        context = GpuKernelContext(kernel, self.variant)
        if self.variant.stencil is None:
            (tiled.tiled if self.tiled else direct.direct)(context)
        elif self.variant.stencil.volumetric:
            stencil.StencilKernel(context).volume(self.ring)
        else:
            stencil.StencilKernel(context).flat()


SHADERS: dict[int, Shader] = {}  # by id, which is how tapes refer to them


@cache
def shader_of(variant: Variant, tiled: bool, ring: int) -> Shader:
    buffers = BufferSpec("target", variant.target_dtype), BufferSpec("source", variant.source_dtype)
    shader = Shader(variant, tiled, ring, KernelInterface(buffers, is_stage=True))
    SHADERS[id(shader)] = shader
    return shader


class GpuLaunch(NamedTuple):
    """A job that is ready to run on any image with its strides."""

    shader: Shader
    job: Job
    blocks: tuple[int, int]  # across and down
    slices: int  # records for each image

    def fields(self, tables: Tables, store_base: int) -> int:
        """Put the job's fields in the table store, and return the index of their first word."""
        fields, byte_map = dict(self.job.fields), self.job.byte_map
        if byte_map is not None:
            fields["byte_table"] = tables.constant(byte_map.table)
        fields |= {name: fields[name] - store_base for name in TABLE_FIELDS if name in fields}
        table = tables.built(_FIELD_WORDS, 4 * len(FIELDS), *[fields.get(x, 0) for x in FIELDS])
        index: int = (table.address - store_base) >> 2
        return index

    @property
    def iterations(self) -> int:
        """An upper bound on the iterations of all loops in one thread."""
        copies = _tile_rows(self.shader) * self.job.fields.get("copies", 0)
        return _iterations(self.job, self.shader) + copies


def jobs_of(stage: Stage, source: Sequence[Strides], target: Strides, tables: Tables) -> list[Job]:
    if isinstance(stage.core, Pass) and stage.core.vertical_first:
        stage = transposed(stage, stage.core)  # the kernels filter horizontally first
    return bind(stage, source, target, tables, MAX_BLOCKS * BLOCK_WIDTH)


def launch_of(job: Job, short_loops: bool = False) -> GpuLaunch:
    """Choose a job's kernel and grid. With ``short_loops``, each thread does the least it can."""
    fields, variant = job.fields, job.variant
    ring, slices = 0, fields.get("depth", 1)
    if variant.stencil is not None and variant.stencil.volumetric:
        window = fields["depth_taps"]
        fields["block"] = minimum(_SHORT_RUN if short_loops else max(16, 2 * window), slices)
        slices = ceil_div(slices, fields["block"])
        # Rounding up to a power of 4 keeps the number of kernels small.
        ring = 4 ** max(math.ceil(math.log(fields["terms"] * window, 4)), 2)
    shader = shader_of(variant, not short_loops and variant.sums is Sums.FIXED, ring)
    across = ceil_div(fields["canvas_columns"], BLOCK_WIDTH)
    down = ceil_div(fields["canvas_rows"], _tile_rows(shader))
    return GpuLaunch(shader, job, (across, down), slices)


def _tile_rows(shader: Shader) -> int:
    if shader.variant.stencil is not None:
        return stencil.TILE_ROWS
    return tiled.TILE_ROWS if shader.tiled else direct.TILE_ROWS


def _iterations(job: Job, shader: Shader) -> int:
    """Return an upper bound on the core's iterations. Leaving a loop counts as one too."""
    fields = job.fields
    across, down, height = (
        fields.get(name, 0) + 1 for name in ("column_taps", "row_taps", "height")
    )
    if job.variant.stencil is not None:
        rows = stencil.TILE_ROWS + down
        slabs = rows // stencil.slab_rows(job.variant.core_channels) + 2
        horizontal = (rows // BLOCK_HEIGHT + slabs) * (across + 1)
        term = horizontal + stencil.ROWS_PER_THREAD * (down + 2 * slabs)
        window = fields["depth_taps"]
        return (fields.get("block", 1) + window - 1) * (fields["terms"] * (term + window + 4) + 4)
    if not shader.tiled:
        return direct.ROWS_PER_THREAD * (down * (across + 1) + 1)
    read = minimum(height / fields["rows"] * tiled.TILE_ROWS + down, height)
    slabs = math.ceil(read / tiled.SLAB_ROWS) + 1
    return slabs * (across + tiled.ROWS_PER_THREAD + 1) + tiled.ROWS_PER_THREAD * down

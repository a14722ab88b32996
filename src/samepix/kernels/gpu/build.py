"""Chooses the GPU kernel and the grid for a stage."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from samepix.arithmetic.resize.taps import Pass, Sums
from samepix.core.geometry import Size, ceil_div, round_up
from samepix.core.symbolic import minimum
from samepix.kernels.bind.access import Strides
from samepix.kernels.bind.job import TABLE_FIELDS, Job, bind, transposed
from samepix.kernels.bind.table_builders import int32_words
from samepix.kernels.bind.tables import Tables
from samepix.kernels.bind.variant import Variant
from samepix.kernels.gpu import augment, direct, linear, sliding, stencil, tiled
from samepix.kernels.gpu.context import GPU_FIELDS, GpuKernelContext
from samepix.kernels.gpu.store import GROUP, GROUP_ROWS
from samepix.kernels.gpu.strides import Known, from_lowest_channel, known_strides
from samepix.kernels.lang.gpu import BLOCK_HEIGHT, BLOCK_WIDTH, BufferSpec, Kernel, KernelInterface
from samepix.plan.stage import Stage

MAX_BLOCKS = 65535  # along each axis of a grid, on every device
_MAX_REGISTERS = 64
_MAX_REGISTERS_FOR_TILED_RGB = 48  # other pixels would spill, and the bilinear kernel slows down
_SHORT_RUN = 4  # slices of a volume for one block, where loops must be short
_WHOLE_CANVAS = 1 << 30, 1 << 30
_FIELD_WORDS = int32_words(len(GPU_FIELDS))


@dataclass(frozen=True, eq=False)
class Shader:
    """The `KernelSource` of a stage. `shader_of` creates each once, so it is hashed by identity."""

    variant: Variant
    tiled: bool
    ring: int  # for a volume's stencil, the slices that its ring holds for all terms together
    window: sliding.Window | None  # for a stencil that is small enough to slide
    known: Known
    interface: KernelInterface

    @property
    def relevels(self) -> bool:
        return self.variant.augment is not None and self.variant.augment.kind == "relevel"

    @property
    def tile(self) -> Size:
        """The rows and columns of the canvas that one block computes."""
        if self.relevels:
            return _WHOLE_CANVAS
        if self.window is not None:
            return sliding.TILE_ROWS, sliding.TILE_COLUMNS
        if self.variant.sums is Sums.LINEAR:
            return linear.TILE_ROWS, linear.TILE_COLUMNS
        if self.variant.stencil is not None:
            return stencil.group_size(self.ring) * BLOCK_HEIGHT, BLOCK_WIDTH
        groups = 1 if self.tiled else direct.rows_per_thread(self.variant)
        return groups * GROUP_ROWS, BLOCK_WIDTH

    def knowing(self, known: Known) -> "Shader":
        return shader_of(self.variant, self.tiled, self.ring, self.window, known)

    def generate(self, kernel: Kernel) -> None:
        context = GpuKernelContext(kernel, self.variant, dict(self.known))
        if self.relevels:
            augment.relevel(context)
        elif self.variant.sums is Sums.LINEAR:
            linear.linear(context)
        elif self.variant.stencil is None:
            (tiled.tiled if self.tiled else direct.direct)(context)
        elif self.window is not None:
            sliding.sliding(context, self.window)
        elif self.variant.stencil.volumetric:
            stencil.StencilKernel(context, self.ring).volume()
        else:
            stencil.StencilKernel(context, self.ring).flat()


SHADERS: dict[int, Shader] = {}  # by id, which is how tapes refer to them


@cache
def shader_of(
    variant: Variant, tiled: bool, ring: int, window: sliding.Window | None, known: Known
) -> Shader:
    buffers = BufferSpec("target", variant.target_dtype), BufferSpec("source", variant.source_dtype)
    # These fit in fewer registers than the compiler would choose, so more of their threads can run.
    max_registers = _MAX_REGISTERS if tiled or variant.sums is Sums.LINEAR or window else None
    if tiled and ("source_x", 3) in known:
        max_registers = _MAX_REGISTERS_FOR_TILED_RGB
    interface = KernelInterface(buffers, is_stage=True, max_registers=max_registers)
    shader = Shader(variant, tiled, ring, window, known, interface)
    SHADERS[id(shader)] = shader
    return shader


def shared_launches(ids: Iterable[int]) -> dict[Shader, list[int]]:
    """Group shaders' ids by a shader that does the work of all, knowing only what they all know."""
    groups: dict[Shader, list[int]] = {}
    for own in ids:
        groups.setdefault(SHADERS[own].knowing(frozenset()), []).append(own)
    return {
        general.knowing(frozenset.intersection(*[SHADERS[own].known for own in group])): group
        for general, group in groups.items()
    }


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
        words = [fields.get(name, 0) for name in GPU_FIELDS]
        table = tables.built(_FIELD_WORDS, 4 * len(words), *words)
        index: int = (table.address - store_base) >> 2
        return index

    @property
    def iterations(self) -> int:
        """An upper bound on the iterations of all loops in one thread."""
        fields, shader = self.job.fields, self.shader
        if shader.relevels:
            pixels = (
                fields["height"] * fields["width"]
                + fields["canvas_rows"] * fields["canvas_columns"]
            )
            return pixels // BLOCK_WIDTH + 4 * 256
        if shader.window is not None:
            groups = sliding.ROWS_PER_THREAD + shader.window.rows
        elif shader.variant.sums is Sums.LINEAR:
            groups = linear.ROWS_PER_THREAD
        elif shader.ring:
            groups = fields["block"] + fields["depth_taps"]
        else:
            groups = shader.tile[0] // GROUP_ROWS
        stores = groups * (GROUP * (fields.get("copies", 0) + 2) + 1)
        return _iterations(self.job, shader) + stores


def jobs_of(stage: Stage, source: Sequence[Strides], target: Strides, tables: Tables) -> list[Job]:
    if isinstance(stage.core, Pass) and stage.core.vertical_first:
        stage = transposed(stage, stage.core)  # the kernels filter horizontally first
    return bind(stage, source, target, tables, MAX_BLOCKS * BLOCK_WIDTH)


def launch_of(job: Job, short_loops: bool = False) -> GpuLaunch:
    """Choose a job's kernel and grid. With ``short_loops``, each thread does the least it can."""
    job = from_lowest_channel(job)
    fields, variant = job.fields, job.variant
    ring, slices = 0, fields.get("depth", 1)
    if variant.stencil is not None and variant.stencil.volumetric:
        window = fields["depth_taps"]
        fields["block"] = minimum(_SHORT_RUN if short_loops else max(16, 2 * window), slices)
        slices = ceil_div(slices, fields["block"])
        # Rounding up to a power of 4 keeps the number of kernels small.
        ring = 4 ** max(math.ceil(math.log(fields["terms"] * window, 4)), 2)
    is_tiled = not short_loops and variant.sums is Sums.FIXED
    min_width = round_up(fields["column_taps"], tiled.QUAD) if is_tiled else 0
    if variant.sums is Sums.LINEAR:
        min_width = linear.MIN_WIDTH_FOR_WORDS
    known = known_strides(job, min_width)
    shader = shader_of(variant, is_tiled, ring, sliding.window_of(job), known)
    rows, columns = shader.tile
    blocks = ceil_div(fields["canvas_columns"], columns), ceil_div(fields["canvas_rows"], rows)
    return GpuLaunch(shader, job, blocks, slices)


def _iterations(job: Job, shader: Shader) -> int:
    """Return an upper bound on the core's iterations. Leaving a loop counts as one too."""
    fields = job.fields
    across, down, height = (
        fields.get(name, 0) + 1 for name in ("column_taps", "row_taps", "height")
    )
    if shader.window is not None:
        return (sliding.ROWS_PER_THREAD + down + 1) * (shader.window.nbytes // 4 + 3)
    if job.variant.stencil is not None:
        rows = shader.tile[0] + down
        slabs = rows // stencil.slab_rows(job.variant.core_channels) + 2
        term = (rows // BLOCK_HEIGHT + slabs) * (across + 1) + down + 4 * slabs
        window = fields["depth_taps"]
        return (fields.get("block", 1) + window - 1) * (fields["terms"] * (term + window + 4) + 4)
    if job.variant.sums is Sums.LINEAR:
        return linear.ROWS_PER_THREAD * (down + 1)
    if not shader.tiled:
        return direct.rows_per_thread(job.variant) * (GROUP * (down * (across + 1) + 1) + 2)
    read = minimum(height / fields["rows"] * tiled.TILE_ROWS + down, height)
    slabs = math.ceil(read / tiled.SLAB_ROWS) + 1
    passes = math.ceil(read / BLOCK_HEIGHT) + 1
    # A software driver runs a row of threads together, whose groups are in up to GROUP rows.
    return passes * (across // tiled.QUAD + 4) + 3 * slabs + GROUP * down

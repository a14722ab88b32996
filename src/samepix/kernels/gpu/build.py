"""Chooses the GPU kernel for a stage, renders it, and lays out the records of a launch."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from samepix.arithmetic.taps import Pass, Sums
from samepix.dtypes import ITEMSIZE, Array
from samepix.kernels.access import Strides
from samepix.kernels.bank import Stored
from samepix.kernels.gpu import direct, stencil, tiled
from samepix.kernels.gpu.frame import RECORD, Frame
from samepix.kernels.gpu.language import BLOCK_HEIGHT, BLOCK_WIDTH, Kernel
from samepix.kernels.job import FIELDS, Job, Numbers, bind, transposed
from samepix.kernels.variant import Variant
from samepix.memory import View
from samepix.plan.stage import Stage
from samepix.planes import Planes

MOST_BLOCKS = 65535  # along each axis of a grid, on every device
_SHORT_RUN = 4  # slices of a volume for one block, where loops must be short


class Shader(NamedTuple):
    """All that shapes a GPU kernel."""

    variant: Variant
    tiled: bool
    ring: int = 0  # for a volume's stencil: room for so many slices of all terms together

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


class Item(NamedTuple):
    """A launch for the images of one array."""

    launch: Launch
    planes: Planes
    target: View

    @property
    def records(self) -> int:
        rows = self.launch.rows
        return self.target.shape[0] * self.launch.slices if rows is None else len(rows)


def prepare(stage: Stage, source: Sequence[Strides], target: Strides, quick: bool) -> list[Launch]:
    """Without ``quick``, each thread does as little as it can."""
    if isinstance(stage.core, Pass) and stage.core.vertical_first:
        stage = transposed(stage, stage.core)  # the kernels filter across first
    return [_launch(job, quick) for job in bind(stage, source, target, MOST_BLOCKS * BLOCK_WIDTH)]


def _launch(job: Job, quick: bool) -> Launch:
    fields, variant = job.fields, job.variant
    shader = Shader(variant, quick and variant.sums is Sums.FIXED)
    slices = fields.get("depth", 1)
    tile_rows = tiled.TILE_ROWS if shader.tiled else direct.TILE_ROWS
    if variant.stencil is not None:
        tile_rows = stencil.TILE_ROWS
    if variant.stencil is not None and variant.stencil.volumetric:
        window = fields["depth_taps"]
        fields["block"] = min(max(16, 2 * window) if quick else _SHORT_RUN, slices)
        slices = -(-slices // fields["block"])
        # A few sizes, each four times the last.
        shader = shader._replace(ring=4 ** max(math.ceil(math.log(fields["terms"] * window, 4)), 2))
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


def records_and_grid(
    items: Sequence[Item], place_of: Callable[[Array, int], int], source_base: int, target_base: int
) -> tuple[Array, tuple[int, int, int]]:
    """The records of one launch as int32, with addresses counted from the bases, and its blocks.

    ``place_of`` gives the index on the device of an array's words, given how many it has.
    """
    singles: list[int] = []
    blocks: list[Array] = []
    across = down = 0
    for launch, planes, target in items:
        fields = place_of(launch.words, len(launch.words))
        first: list[Numbers] = [
            fields,
            fields,
            0,
            0,
            0,
            0,
            target.address + launch.target_offset - target_base,
        ]
        for index, offset in enumerate(launch.plane_offsets):
            first[3 + index] = offset + (planes[index].address - source_base)
        across, down = max(across, launch.blocks[0]), max(down, launch.blocks[1])
        if launch.rows is not None:
            blocks.append(_region_records(launch, launch.rows, first, target, place_of))
        elif target.shape[0] == launch.slices == 1:
            singles += first
        else:
            blocks.append(_run_records(first, launch.slices, planes, target))
    records = np.array(singles, np.int64)
    if blocks:
        records = np.concatenate([records, *[block.ravel() for block in blocks]])
    return records.view(np.int32), (across, down, len(records) // len(RECORD))


def _run_records(first: list[int], slices: int, planes: Planes, target: View) -> Array:
    """For each image of an array, and each of its slices."""
    step = [0, 0, 0, 0, 0, 0, target.strides[0]]
    for index, plane in enumerate(planes):
        step[3 + index] = plane.strides[0]
    records: Array = np.arange(target.shape[0])[:, None] * step + first
    if slices > 1:
        records = records.repeat(slices, axis=0)
        records[:, RECORD.index("slice")] = np.arange(len(records)) % slices
    return records


def _region_records(
    launch: Launch,
    rows: Array,
    first: list[Numbers],
    target: View,
    place_of: Callable[[Array, int], int],
) -> Array:
    records = np.empty((len(rows), len(RECORD)), np.int64)
    first[0] = first[0] + len(FIELDS) * np.arange(len(rows))
    first[1] = 0 if launch.bank is None else place_of(*launch.bank)
    first[-1] = first[-1] + rows * target.strides[0]
    for column, numbers in enumerate(first):
        records[:, column] = numbers
    return records

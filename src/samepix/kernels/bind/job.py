"""A stage bound to the strides of its memory: a kernel variant, and the numbers that it reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from samepix.arithmetic.resize.opencv import CUBIC_VECTOR
from samepix.arithmetic.resize.taps import Pass, Sums
from samepix.core.geometry import TRANSPOSED, Rect
from samepix.core.spec import YUV_FORMATS
from samepix.kernels.bind.access import Access, Strides, access, source_fields, source_planes
from samepix.kernels.bind.blocks import block_fields, block_tables
from samepix.kernels.bind.byte_map import ByteMap, fill_bits
from samepix.kernels.bind.sampling import Sampling, sampling
from samepix.kernels.bind.tables import Tables
from samepix.kernels.bind.variant import Variant, can_flatten, channel_groups, program
from samepix.plan.stage import Stage

TABLE_FIELDS = (  # the addresses of arrays
    *("depth_table", "row_table", "column_table", "weights", "grid_weights"),
    *("constants", "byte_table", "row_blocks", "column_blocks"),
)
# The numbers that every kernel can read. Strides and offsets are in bytes.
FIELDS = (
    *("height", "width", "depth"),  # of the source pixels that are used
    *("source_z", "source_y", "source_x", "channel_0", "channel_1", "channel_2", "channel_3"),
    *("u_y", "u_x", "v_y", "v_x"),  # chroma's strides; it is read at (index + phase) >> shift
    *("phase_y", "phase_x", "shift_y", "shift_x"),
    *("rows", "columns", "top", "left"),  # the content's size, and its position on the canvas
    *("canvas_rows", "canvas_columns", "target_z", "target_y", "target_x", "target_c"),
    *("target_block", "block_width", "target_copy", "copies"),  # see `blocks`
    *("fill_0", "fill_1", "fill_2", "fill_3"),
    *("row_taps", "row_bits", "row_pitch", "column_taps", "column_bits", "column_pitch"),
    *("tail_step", "tail_start"),  # cubic's tail is where x * step + channel >= start
    *("depth_taps", "terms", "dilation", "first_row", "first_column", "block"),  # see `sampling`
    *TABLE_FIELDS,
)


@dataclass(slots=True)
class Job:
    """The work of one kernel launch: up to four channels of a stage."""

    variant: Variant
    fields: dict[str, int]  # a missing field is 0
    plane_offsets: tuple[int, ...]  # to the first pixel that is used
    target_offset: int  # to the canvas's first pixel
    byte_map: ByteMap | None
    sampling: Sampling


def bind(
    stage: Stage,
    source: Sequence[Strides],
    target: Strides,
    tables: Tables,
    widest: float = math.inf,
    flat_casts: bool = False,
) -> list[Job]:
    """Return the jobs of a stage. Rows are flattened only up to ``widest`` columns."""
    canvas, orientation = stage.canvas, stage.store_orientation
    stored = orientation.size(canvas.size) if stage.blocks is None else stage.blocks.size
    store = access(target, Rect(0, 0, *stored), orientation.inverse())
    flat = can_flatten(stage, flat_casts) and _rows_are_contiguous(stage, source[0], target)
    flat = bool(flat and canvas.width * stage.source.channels <= widest)
    sampled = sampling(stage, stage.source.channels if flat else 1, tables)
    planes = source_planes(stage, source, sampled.used, stage.load_orientation)
    fields = {"height": sampled.used.height, "width": sampled.used.width} | source_fields(planes)
    fields |= {**_target_fields(stage, store, target[3]), **sampled.fields}
    if stage.blocks is not None:
        fields |= block_fields(stage.blocks, orientation, target)
        fields |= block_tables(stage.blocks, orientation, canvas.size, tables)
    elif len(target) > 4:
        fields |= {"depth": stage.source.depth, "source_z": source[0][4], "target_z": target[4]}
    if flat:
        _flatten(fields, stage.source.channels)
    jobs = []
    for group in channel_groups(stage, flat):
        variant, constants, byte_map = program(stage, group)
        own_fields = fields | _channel_fields(stage, group, source[0][3])
        if constants:
            own_fields["constants"] = tables.words(constants)
        offsets = tuple([plane.offset for plane in planes])
        target_offset = store.offset + group.start * target[3]
        jobs.append(Job(variant, own_fields, offsets, target_offset, byte_map, sampled))
    return jobs


def transposed(stage: Stage, core: Pass) -> Stage:
    """Return the same stage with rows and columns swapped throughout."""
    swapped = core._replace(
        rows=core.columns,
        columns=core.rows,
        size=core.size[::-1],
        vertical_first=not core.vertical_first,
    )
    return replace(
        stage,
        load_orientation=stage.load_orientation.then(TRANSPOSED),
        core=swapped,
        content=TRANSPOSED.rect(stage.content, (0, 0)),
        canvas=TRANSPOSED.rect(stage.canvas, (0, 0)),
        store_orientation=TRANSPOSED.then(stage.store_orientation),
    )


def _target_fields(stage: Stage, store: Access, channel_stride: int) -> dict[str, int]:
    content, canvas = stage.content, stage.canvas
    return {
        "rows": content.height,
        "columns": content.width,
        "top": content.top - canvas.top,
        "left": content.left - canvas.left,
        "canvas_rows": canvas.height,
        "canvas_columns": canvas.width,
        "target_y": store.y,
        "target_x": store.x,
        "target_c": channel_stride,
    }


def _rows_are_contiguous(stage: Stage, source: Strides, target: Strides) -> bool:
    """Return whether each pixel's channels directly precede the next's, in source and target."""
    reordered = any(
        orientation.transpose or orientation.flip_x
        for orientation in (stage.load_orientation, stage.store_orientation)
    )
    channels = stage.source.channels
    return not reordered and all(side[2] == channels * side[3] for side in (source, target))


def _flatten(fields: dict[str, int], channels: int) -> None:
    """Treat the image as one channel that is ``channels`` times as wide."""
    for name in ("width", "columns", "canvas_columns"):
        fields[name] *= channels
    for name in ("source_x", "target_x"):
        fields[name] //= channels


def _channel_fields(stage: Stage, group: slice, stride: int) -> dict[str, int]:
    fields = {}
    if stage.source.format not in YUV_FORMATS:
        fields = {f"channel_{i}": index * stride for i, index in enumerate(stage.channels[group])}
    if stage.fill is not None:
        fills = fill_bits(stage.fill, stage.result.dtype)[group]
        fields |= {f"fill_{index}": bits for index, bits in enumerate(fills)}
    if isinstance(stage.core, Pass) and stage.core.sums is Sums.CUBIC:
        step = stage.core_channels
        in_vectors = stage.core.size[1] * step // CUBIC_VECTOR * CUBIC_VECTOR
        tail_start = in_vectors - stage.content.left * step - group.start
        fields |= {"tail_step": step, "tail_start": tail_start}
    return fields

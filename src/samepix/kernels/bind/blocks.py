"""The target addresses of pixels when a stage's result is split into blocks.

Each row and each column of the canvas has two words in a table: what it adds to the block's index,
and its position within the block. The target has the axes N, H, W, C, blocks and copies.
"""

from samepix.core.geometry import Blocks, Orientation, Size
from samepix.kernels.bind import table_builders
from samepix.kernels.bind.access import Strides
from samepix.kernels.bind.tables import Tables


def block_fields(blocks: Blocks, orientation: Orientation, target: Strides) -> dict[str, int]:
    fields = {"target_block": target[4], "target_copy": target[5], "copies": blocks.copies}
    return fields | {"block_width": orientation.size(blocks.size)[1]}


def block_tables(
    blocks: Blocks, orientation: Orientation, canvas: Size, tables: Tables
) -> dict[str, int]:
    (height, width), merge = orientation.size(canvas), blocks.merge
    across = width // blocks.size[1]
    axes = [
        (height, blocks.size[0], merge, merge * across, merge),
        (width, blocks.size[1], merge, merge * merge, 1),
    ]
    back = orientation.inverse()
    rows, columns = (
        tables.built(table_builders.block_positions, 8 * axis[0], *axis, flipped).address
        for axis, flipped in zip(axes[::-1] if back.transpose else axes, back[1:], strict=True)
    )
    return {"row_blocks": rows, "column_blocks": columns}

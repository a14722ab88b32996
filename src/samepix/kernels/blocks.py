"""Where the pixels go when a stage's result is cut into blocks.

Each row and each column of the canvas has two words in a table: what it adds to the number of the
block, and its place within the block. The target has the axes N, H, W, C, blocks and copies.
"""

import numpy as np

from samepix.dtypes import Array
from samepix.geometry import Blocks, Orientation, Size
from samepix.kernels.access import Strides


def block_fields(blocks: Blocks, turn: Orientation, target: Strides) -> dict[str, int]:
    fields = {"target_block": target[4], "target_copy": target[5], "copies": blocks.copies}
    return fields | {"block_width": turn.size(blocks.size)[1]}


def block_tables(blocks: Blocks, turn: Orientation, canvas: Size) -> dict[str, Array]:
    (height, width), merge = turn.size(canvas), blocks.merge
    across = width // blocks.size[1]
    axes = [
        (height, blocks.size[0], merge * across, merge),
        (width, blocks.size[1], merge * merge, 1),
    ]
    back, tables = turn.inverse(), []
    for (length, side, per_square, per_block), flipped in zip(
        axes[::-1] if back.transpose else axes, back[1:], strict=True
    ):
        block, place = np.divmod(np.arange(length, dtype=np.int32), side)
        number = block // merge * per_square + block % merge * per_block
        tables.append(np.stack([number[::-1] if flipped else number, place], axis=1))
    return {"row_blocks": tables[0], "column_blocks": tables[1]}

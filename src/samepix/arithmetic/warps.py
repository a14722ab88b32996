"""Constants and tables of ``cv2.warpAffine`` and ``cv2.warpPerspective``."""

from functools import cache

import numpy as np

from samepix.arithmetic.resize.opencv import cubic_weights
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.core.symbolic import minimum

GRID_BITS = 5  # OpenCV 4 rounds a sample's position to 1/32 pixel
GRID = 1 << GRID_BITS
AFFINE_STEPS = 1024  # and first rounds each term of an affine position to 1/1024 pixel
CUBIC_BITS = 15
# The horizontal weights of bytes are rounded to this many steps, so that integers blend exactly.
BLEND_STEPS = 1 << 14
# Positions are clamped to this, which is far outside any image and leaves room in an int32.
FARTHEST = float(1 << 29)
TAPS = {"nearest": range(1), "bilinear": range(2), "bicubic": range(-1, 3)}


def grid_steps(filter: str) -> int:
    return 1 if filter == "nearest" else GRID


def block_width(size: Size, on_grid: bool) -> int:
    """Return after how many columns OpenCV 4 restarts a perspective's sums, which affects them."""
    return minimum(1024 // minimum(16, size[0]), size[1]) if on_grid else size[1]


@cache
def cubic_grid_weights() -> Array:
    """Return OpenCV 4's integer weights, ``[y step, x step, row, column]``. A 4x4 sums to 2^15."""
    along = np.stack(cubic_weights(np.arange(GRID, dtype=np.float32) / GRID), axis=1)
    products = along[:, None, :, None] * along[None, :, None, :]
    weights: Array = np.minimum(np.rint(products * (1 << CUBIC_BITS)), 32767).astype(np.int32)
    for block in weights.reshape(-1, 4, 4):
        corner, excess = block[2:, 2:], block.sum() - (1 << CUBIC_BITS)
        index = corner.argmax() if excess < 0 else corner.argmin()
        corner[divmod(int(index), 2)] -= excess
    return weights

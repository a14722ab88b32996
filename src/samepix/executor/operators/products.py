"""Matrix products."""

import math

from samepix.core.geometry import ceil_div
from samepix.executor.fusion import LaunchRecorder
from samepix.executor.kernels.products import TILE_COLUMNS, TILE_DEPTH
from samepix.executor.nodes import Node
from samepix.executor.operators.elementwise import floats
from samepix.executor.operators.layout import with_axes, without_axes
from samepix.executor.tensors import Computation, ShapeError, TensorView, Value, common_shape
from samepix.kernels.lang.gpu import BLOCK_HEIGHT

_HEIGHTS = 3, 4, 6  # rows of a tile for each thread
_USUAL_HEIGHT = 4  # where the number of rows may change with the input, and the kernel must not
_FETCH_ROWS = 2  # the cost of loading a slab, as a number of rows of sums


def best_height(rows: int) -> int:
    """Choose the tile height. A taller tile reads less for each sum, but may waste more rows."""
    return min(_HEIGHTS, key=lambda n: ceil_div(rows, n * BLOCK_HEIGHT) * (n + _FETCH_ROWS))


def tiling(height: int, matrices: int, rows: int, columns: int, depth: int) -> tuple[int, int]:
    """Return the number of blocks of a product, and the iterations of its loop."""
    tiles = ceil_div(rows, height * BLOCK_HEIGHT) * ceil_div(columns, TILE_COLUMNS)
    return matrices * tiles, ceil_div(depth, TILE_DEPTH)


def _product(rec: LaunchRecorder, left: TensorView, right: TensorView) -> Value:
    (rows, depth), (other_depth, columns) = left.shape[-2:], right.shape[-2:]
    if depth != other_depth:
        raise ShapeError(f"{left.shape} cannot be multiplied by {right.shape}")
    lead = common_shape(left.shape[:-2], right.shape[:-2])
    operands = {
        "left": left.broadcast((*lead, rows, depth)),
        "right": right.broadcast((*lead, depth, columns)),
    }
    sizes = rows, columns, depth
    work = tiling(_USUAL_HEIGHT, math.prod(lead), *sizes)
    core = Computation("matrix product", (_USUAL_HEIGHT,), operands, {"product": sizes}, *work)
    return rec.computed(core, (*lead, rows, columns), left.dtype)


def mat_mul(rec: LaunchRecorder, node: Node, a: Value, b: Value) -> Value:
    left, right, added = rec.weights(floats(a)), rec.weights(floats(b)), []
    if len(a.shape) == 1:
        left, added = with_axes(left, [0]), [-2]
    if len(b.shape) == 1:
        right, added = with_axes(right, [1]), [*added, -1]
    result = _product(rec, left, right)
    if added:
        return without_axes(rec.tensor(result), [len(result.shape) + axis for axis in added])
    return result


def gemm(rec: LaunchRecorder, node: Node, a: Value, b: Value, c: Value | None = None) -> Value:
    left, right = rec.weights(floats(a)), rec.weights(floats(b))
    if node.get("transA") and len(a.shape) > 1:
        left = left.permuted([*range(len(a.shape) - 2), -1, -2])
    product = mat_mul(rec, node, left, right.permuted([1, 0]) if node.get("transB") else right)
    result = rec.apply("multiply", product, node.get("alpha", 1.0))
    if c is None or node.get("beta") == 0:
        return result
    term = rec.tensor(c).broadcast(result.shape)
    return rec.apply("add", result, rec.apply("multiply", term, node.get("beta", 1.0)))

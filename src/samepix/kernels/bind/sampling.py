"""The source pixels that each kind of core reads, and the tables that locate them."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from samepix.arithmetic import warps
from samepix.arithmetic.resize.taps import Encoding, Pass, Sums
from samepix.arithmetic.warps import AFFINE_STEPS
from samepix.core.dtypes import Array
from samepix.core.geometry import Rect, Size
from samepix.core.symbolic import Number
from samepix.kernels.bind import table_builders
from samepix.kernels.bind.augment import augment_fields
from samepix.kernels.bind.tables import Axis, Tables, TapTable, whole_vectors
from samepix.ops.steps import Augment, Remap, Stencil
from samepix.plan.stage import Stage

F = np.float32
# A stencil's weights start with these words for each term: its scale, and for each of D, H and W
# its number of taps and the word at which they start.
TERM_WORDS = 7
DEPTH, ROW, COLUMN = 1, 3, 5
# The rows of a warp's tables. A position is its column's term plus its row's.
WHOLE_X, FRACTION_X, WHOLE_Y, FRACTION_Y = range(4)


class Sampling(NamedTuple):
    used: Rect  # of the loaded image
    fields: Mapping[str, int]
    column_scale: float = 1.0
    row_scale: float = 1.0
    clamps: bool = False  # whether a horizontal tap may lie outside the source
    vertical_first: bool = False
    narrow_weights: bool = False  # whether they fit int16
    position_error: float = 0.0  # the most that rounding adds to the distance of two near columns


def sampling(stage: Stage, dilation: int, tables: Tables) -> Sampling:
    size, core = stage.load_orientation.size(stage.window.size), stage.core
    if isinstance(core, Pass):
        return _resampling(core, size, stage.content, tables)
    if isinstance(core, Stencil):
        return _stencil(core, stage.source.depth, size, stage.content, dilation, tables)
    if isinstance(core, Remap):
        return _remap(core, size, stage.content, stage.core_dtype == "int32", tables)
    if isinstance(core, Augment):
        fields = {"first_row": stage.content.top, "first_column": stage.content.left}
        return Sampling(Rect(0, 0, *size), fields | augment_fields(core, size, tables))
    return Sampling(Rect(0, 0, *size), {})


def _resampling(core: Pass, size: Size, content: Rect, tables: Tables) -> Sampling:
    down = Axis(core.rows, core.size[0], content.top, content.height, merge=False)
    across = Axis(core.columns, core.size[1], content.left, content.width, core.sums is Sums.CUBIC)
    rows, columns = tables.taps(down, size[0]), tables.taps(across, size[1])
    fields = _table_fields("row", down, rows) | _table_fields("column", across, columns)
    used = Rect(rows.start, columns.start, rows.length, columns.length)
    scales = size[1] / core.size[1], size[0] / core.size[0]
    narrow = core.rows.encoding is core.columns.encoding is Encoding.TORCH
    error = (size[1] + 1024) * 2.0**-20  # covers positions in float32, and steps in 16.16 bits
    return Sampling(used, fields, *scales, columns.clamps, core.vertical_first, narrow, error)


def _table_fields(name: str, axis: Axis, table: TapTable) -> dict[str, int]:
    fields = {"table": table.address, "pitch": 4 * axis.pitch}
    fields |= {"taps": table.max_taps, "bits": table.bits}
    return {f"{name}_{part}": value for part, value in fields.items()}


def _stencil(
    stencil: Stencil, depth: int, size: Size, content: Rect, dilation: int, tables: Tables
) -> Sampling:
    """Build a table for each axis, with the source index of each position under its widest window.

    ``first_row`` and ``first_column`` are where those positions start, before mirroring.
    """
    terms = [((1.0,),) * (3 - len(term.taps)) + term.taps for term in stencil.terms]
    windows = [max(len(taps[axis]) for taps in terms) for axis in range(3)]
    radii = [window // 2 for window in windows]
    top, left = content.top - radii[1], content.left - radii[2]
    reach = Rect(top, left, content.height + 2 * radii[1], content.width + 2 * radii[2])
    used = reach.overlap(Rect(0, 0, *size))

    def mirrored(start: int, count: int, n: int, origin: int = 0, dilation: int = 1) -> Number:
        arguments = start, count, n, origin, dilation
        return tables.built(table_builders.mirrored, 4 * count * dilation, *arguments).address

    fields = {
        "depth_table": mirrored(-radii[0], depth + 2 * radii[0], depth),
        "row_table": mirrored(top, reach.height, size[0], used.top),
        "column_table": mirrored(left, reach.width, size[1], used.left, dilation),
        "weights": _term_words(stencil, terms, tables),
    }
    fields |= zip(("depth_taps", "row_taps", "column_taps"), windows, strict=True)
    fields |= {"first_row": top - used.top, "first_column": (left - used.left) * dilation}
    return Sampling(used, fields | {"terms": len(terms), "dilation": dilation})


def _term_words(
    stencil: Stencil, terms: list[tuple[tuple[float, ...], ...]], tables: Tables
) -> Number:
    heads: list[int] = []
    weights: list[float] = []
    for axes, term in zip(terms, stencil.terms, strict=True):
        heads.append(int(F(term.scale).view(np.int32)))
        for taps in axes:
            heads += len(taps), TERM_WORDS * len(terms) + len(weights)
            weights += taps
    if stencil.is_drawn:
        return tables.words([*heads, *weights])
    return tables.words([*heads, *np.array(weights, F).view(np.int32).tolist()])


def _remap(remap: Remap, size: Size, content: Rect, integer_sums: bool, tables: Tables) -> Sampling:
    """Build a warp's tables. ``first_row`` and ``first_column`` locate the content in the warp."""
    fields = {"first_row": content.top, "first_column": content.left}
    if integer_sums and remap.filter == "bicubic":
        fields["grid_weights"] = tables.constant(_grid_weight_words())
    if remap.mixes_axes_by_division:
        nbytes = 4 * table_builders.MATRIX_WORDS
        words = tables.built(table_builders.matrix_words, nbytes, *remap.inverse)
        fields |= {"weights": words.address, "block": warps.block_width(remap.size, remap.on_grid)}
    else:
        spans = ("column", content.left, content.width), ("row", content.top, content.height)
        for (name, first, count), terms in zip(spans, _terms(remap), strict=True):
            pitch = whole_vectors(count)
            table = tables.built(table_builders.warp_terms, 16 * pitch, first, pitch, *terms)
            fields |= {f"{name}_table": table.address, f"{name}_pitch": 4 * pitch}
    return Sampling(Rect(0, 0, *size), fields)


@cache
def _grid_weight_words() -> Array:
    return warps.cubic_grid_weights().astype(np.int16).view(np.int32)


def _terms(remap: Remap) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the arguments of `table_builders.warp_terms` for the columns and for the rows."""
    a, b, c, d, e, f, *last_row = remap.inverse
    if not last_row:
        rounding = 1, AFFINE_STEPS * remap.on_grid, AFFINE_STEPS
        return (1, *rounding, a, 0, d, 0), (1, *rounding, b, c, e, f)
    # A perspective matrix that only scales and shifts.
    steps = warps.grid_steps(remap.filter) if remap.on_grid else 1
    scaling = steps / last_row[2] if last_row[2] else 0, remap.on_grid, steps
    block = warps.block_width(remap.size, remap.on_grid)
    return (block, *scaling, a, c, 0, 0), (1, *scaling, 0, 0, e, f)

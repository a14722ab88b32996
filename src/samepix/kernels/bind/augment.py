"""The tables that the cores of training augmentations read."""

import math

from samepix.arithmetic.augment import affine
from samepix.core.geometry import Size
from samepix.core.symbolic import Number, as_float
from samepix.kernels.augment import SAMPLE_WORDS
from samepix.kernels.bind import table_builders
from samepix.kernels.bind.tables import Tables, whole_vectors
from samepix.kernels.bind.tap_builder import COLUMN_MULTIPLE
from samepix.ops.steps import Augment, Relevel, Sample


def augment_fields(core: Augment, source: Size, tables: Tables) -> dict[str, int]:
    """Return the addresses of a core's tables. `kernels.augment` names the words of ``weights``."""
    if not isinstance(core, Sample):
        leveling = core.leveling if isinstance(core, Relevel) else 0
        return {"weights": tables.words([as_float(core.factor), 1.0 - core.factor, leveling])}
    center = [(length - 1) * 0.5 for length in core.size]
    numbers = *core.fill, core.has_fill, *center, *core.matrix
    fields = {
        "weights": tables.built(table_builders.sample_words, 4 * SAMPLE_WORDS, *numbers).address
    }
    if core.rule in affine.PICKING_RULES:
        for name, axis in ("column", 0), ("row", 1):
            pitch = (
                whole_vectors(core.size[1 - axis]) + COLUMN_MULTIPLE
            )  # a crop may start anywhere
            fields[f"{name}_table"] = _terms(core, axis, pitch, source[1 - axis], tables)
            fields[f"{name}_pitch"] = 4 * pitch
    return fields


def _terms(core: Sample, axis: int, pitch: int, length: int, tables: Tables) -> Number:
    """Build the fixed-point x and y terms of each column (axis 0) or row (axis 1) of the result."""
    scale, shift = core.matrix[4 * axis], core.matrix[3 * axis + 2]
    if core.rule == "fixed":
        a, b, c, d, e, f = affine.fixed_point_matrix(core.matrix)
        builder, numbers = table_builders.linear_terms, [b, c, e, f] if axis else [a, 0, d, 0]
    elif core.rule == "stepped":
        builder, numbers = table_builders.stepped_terms, [axis, shift + scale * 0.5, scale]
    else:
        builder, numbers = table_builders.border_terms(core.rule), [axis, math.trunc(shift), length]
    return tables.built(builder, 8 * pitch, pitch, *numbers).address

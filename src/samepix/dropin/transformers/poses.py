"""VitPose's crops: a row for each person's box, warped to the model's size."""

from typing import Any

import numpy as np

from samepix.core.geometry import Size
from samepix.dropin.transformers.call import ProcessorCall
from samepix.errors import InputError

BOXES = "boxes"
_MARGIN, _SCALE_UNIT = 1.25, 200.0


def _matrix(box: Any, size: Size, normalize_factor: float) -> Any:
    """Return the matrix from the image to a box's crop, with the original's float32 roundings."""
    left, top, width, height = box[:4]
    aspect = size[1] / size[0]
    centre = np.array([left + width * 0.5, top + height * 0.5], np.float32)
    if width > aspect * height:
        height = width / aspect
    elif width < aspect * height:
        width = height * aspect
    sides = np.array([width / normalize_factor, height / normalize_factor], np.float32)
    sides = sides * _MARGIN * _SCALE_UNIT
    if not (np.isfinite(centre).all() and np.isfinite(sides).all() and (sides > 0).all()):
        raise InputError(f"the box {list(box[:4])} is empty or not finite")
    scale = (np.array(size[::-1]) - 1.0) / sides
    matrix = np.identity(3)
    matrix[[0, 1], [0, 1]] = scale.astype(np.float32)
    matrix[:2, 2] = (scale * (0.5 * sides - centre)).astype(np.float32)
    return matrix


def _span_inside(inverse: Any, axis: int, length: int, source: int) -> tuple[int, int]:
    """Return the outputs along x (0) or y (1) that lie between the image's outer pixel centres."""
    positions = np.arange(length) * inverse[axis, axis] + inverse[axis, 2]
    return int(np.searchsorted(positions, 0)), int(np.searchsorted(positions, source - 1, "right"))


def person_crops(call: ProcessorCall, boxes: Any) -> Any:
    """Return the crops. SciPy does not blend with the border, so that is filled afterwards."""
    size = call.settings["size"]["height"], call.settings["size"]["width"]
    factor = call.settings["normalize_factor"]
    matrices = [np.reshape([_matrix(x, size, factor) for x in each], (-1, 3, 3)) for each in boxes]
    if not any(map(len, matrices)):
        raise InputError("there are no boxes")
    rows = call.regions([each[:, :2] for each in matrices])
    blank = call.with_arrays([np.zeros((1, 1, 3), np.uint8)], {"size": {"height": 1, "width": 1}})
    black = blank.regions([np.eye(2, 3)[None]])[0, : rows.shape[1]]
    sources = [x for x, each in zip(call.input_sizes, matrices, strict=True) for _ in each]
    inverses = np.linalg.inv(np.concatenate(matrices))
    for row, inverse, source in zip(rows, inverses, sources, strict=True):
        top, bottom = _span_inside(inverse, 1, size[0], source[0])
        left, right = _span_inside(inverse, 0, size[1], source[1])
        row[:, :top] = row[:, bottom:] = row[:, :, :left] = row[:, :, right:] = black
    return rows

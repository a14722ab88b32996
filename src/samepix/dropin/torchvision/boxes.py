"""The common moves of upright float32 boxes, in NumPy, which is far quicker for a few numbers.

Each rounds as torchvision does. All other boxes and moves are left to torchvision's own functions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from samepix.core.dtypes import Array
from samepix.dropin.torchvision.geometry import edges, resized_size

F = np.float32
_XYXY = tv_tensors.BoundingBoxFormat.XYXY
_MIRRORED = {0: np.array([2, 1, 0, 3]), 1: np.array([0, 3, 2, 1])}


class Boxes:
    """Boxes as rows of left, top, right and bottom. No method changes an array in place."""

    def __init__(self, original: Any, corners: Array) -> None:
        self._original, self.corners = original, corners
        self.height, self.width = original.canvas_size

    @staticmethod
    def of(boxes: Any) -> "Boxes | None":
        if type(boxes) is not tv_tensors.BoundingBoxes or boxes.format is not _XYXY:
            return None
        pure = boxes.as_subclass(torch.Tensor)
        is_plain = pure.dtype == torch.float32 and pure.is_cpu and not pure.requires_grad
        return Boxes(boxes, pure.numpy()) if is_plain else None

    def result(self) -> Any:
        corners = torch.from_numpy(self.corners)
        return tv_tensors.wrap(corners, like=self._original, canvas_size=(self.height, self.width))

    def valid(self, min_size: float, min_area: float) -> Array:
        """Return which boxes are large enough and within the canvas."""
        sides = self.corners[:, 2:] - self.corners[:, :2]
        limits = np.array([self.width, self.height] * 2, F)
        is_inside = ((self.corners >= 0) & (self.corners <= limits)).all(axis=1)
        is_large = (sides >= F(min_size)).all(axis=1) & (sides[:, 0] * sides[:, 1] >= F(min_area))
        found: Array = is_inside & is_large
        return found

    def _flip(self, axis: int, length: int) -> None:
        corners = self.corners.take(_MIRRORED[axis], axis=1)
        corners[:, axis::2] = -(corners[:, axis::2] - F(length))
        self.corners = corners

    def hflip(self) -> None:
        self._flip(0, self.width)

    def vflip(self) -> None:
        self._flip(1, self.height)

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        self.corners = self.corners - np.array([left, top, left, top], F)
        if getattr(self._original, "clamping_mode", "hard") is not None:  # new in torchvision 0.23
            limits = np.array([width, height, width, height], F)
            self.corners = np.minimum(np.maximum(self.corners, 0), limits)
        self.height, self.width = height, width

    def pad(self, padding: Any, **_: Any) -> None:
        left, top, right, bottom = edges(padding)
        self.crop(-top, -left, top + self.height + bottom, left + self.width + right)

    def resize(self, size: Any, max_size: int | None = None, **_: Any) -> None:
        height, width = resized_size((self.height, self.width), size, max_size)
        self.corners = self.corners * np.array([width / self.width, height / self.height] * 2, F)
        self.height, self.width = height, width

    def resized_crop(
        self, top: int, left: int, height: int, width: int, size: Any, **_: Any
    ) -> None:
        self.crop(top, left, height, width)
        self.resize(size)


MOVES: dict[str, Callable[..., None]] = {
    move.__name__: move
    for move in (Boxes.hflip, Boxes.vflip, Boxes.crop, Boxes.pad, Boxes.resize, Boxes.resized_crop)
}

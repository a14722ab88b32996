"""Single draws from torch's global generator, made by torch itself but without new tensors."""

import math
import struct
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch

_ATTEMPTS = 10  # to find a rectangle that fits
_EXP_ERROR = 2.0**-20  # relative: at least eight float32 steps


class _Cells(threading.local):
    """A tensor of one float32 and one of one int64, and views that read them quickly."""

    def __init__(self) -> None:
        real, whole = np.zeros(1, np.float32), np.zeros(1, np.int64)
        self.real, self.whole = real.data, whole.data
        with torch.inference_mode(False):  # or they could be written only in that mode
            real_tensor, whole_tensor = torch.from_numpy(real), torch.from_numpy(whole)
        self.uniform_, self.exp_ = real_tensor.uniform_, real_tensor.exp_
        self.random_ = whole_tensor.random_


_cells = _Cells()


def uniform(low: float = 0.0, high: float = 1.0) -> float:
    """Draw as ``torch.empty(1).uniform_(low, high)`` does, or by default as ``torch.rand(1)``."""
    _cells.uniform_(low, high)
    return _cells.real[0]


def integer(end: int, start: int = 0) -> int:
    """Draw as ``torch.randint(start, end, ())`` does."""
    _cells.random_(start, end)
    return _cells.whole[0]


def permutation(length: int) -> list[int]:
    order: list[int] = torch.randperm(length).tolist()
    return order


@lru_cache(maxsize=256)
def as_float32(probability: float) -> float:
    """Round a number as torch does before comparing a float32 tensor with it."""
    rounded: float = struct.unpack("f", struct.pack("f", probability))[0]
    return rounded


def happens(probability: float) -> bool:
    _cells.uniform_()
    return _cells.real[0] < as_float32(probability)


def log_ratio(step: Any) -> list[float]:
    """Return the logarithms of a step's range of ratios. v2 computes them when it is built."""
    kept = step.__dict__.get("_log_ratio")
    logs: list[float] = _logarithms(*step.ratio) if kept is None else kept.tolist()
    return logs


@lru_cache(maxsize=256)
def _logarithms(*ratios: float) -> list[float]:
    logs: list[float] = torch.tensor(ratios).log().tolist()
    return logs


def rectangle_sides(
    area: int, scale: Sequence[float], log_ratio: Sequence[float], firsts: range, seconds: range
) -> tuple[int, int] | None:
    """Draw a share of the area and a ratio until the two sides are in their ranges, or give up."""
    draw, drawn = _cells.uniform_, _cells.real
    for _ in range(_ATTEMPTS):
        draw(scale[0], scale[1])
        share = area * drawn[0]
        draw(log_ratio[0], log_ratio[1])
        ratio = math.exp(drawn[0])
        first, second = math.sqrt(share * ratio), math.sqrt(share / ratio)
        sides = round(first), round(second)
        # torch's float32 exponential is a little off, which matters only near a tie.
        margin = 0.5 - (first + second) * _EXP_ERROR
        if not (-margin < first - sides[0] < margin and -margin < second - sides[1] < margin):
            _cells.exp_()
            sides = round(math.sqrt(share * drawn[0])), round(math.sqrt(share / drawn[0]))
        if sides[0] in firsts and sides[1] in seconds:
            return sides
    return None

"""Single draws from torch's global generator, made by torch itself but without new tensors."""

import math
import struct
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch

_ATTEMPTS = 10  # to find a rectangle that fits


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
    return uniform() < as_float32(probability)


@lru_cache(maxsize=256)
def logarithms(*ratios: float) -> list[float]:
    logs: list[float] = torch.tensor(ratios).log().tolist()
    return logs


def rectangle_sides(
    area: int, scale: Sequence[float], log_ratio: Sequence[float]
) -> Iterator[tuple[int, int]]:
    """Yield the attempts at a rectangle with a random share of the area and ratio of sides."""
    for _ in range(_ATTEMPTS):
        share = area * uniform(scale[0], scale[1])
        _cells.uniform_(log_ratio[0], log_ratio[1])
        _cells.exp_()  # torch's float32 exponential is not always the nearest to the true one
        ratio = _cells.real[0]
        yield round(math.sqrt(share * ratio)), round(math.sqrt(share / ratio))

"""Tensors, waits, copies and device time on a CUDA card, all through torch."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

from samepix.bench.libraries import torch
from samepix.core.dtypes import Array

_FASTEST_CLOCK = 3e9  # cycles a second, above any card's
_HEAD_START = 2  # times the host's last call


def tensor(array: Array, device: str, memory: str) -> Any:
    """The array as a tensor on the ``card``, or in ``pinned`` or ``pageable`` host memory."""
    held = torch.from_numpy(array)
    if memory == "card":
        return held.to(device)
    return held.pin_memory() if memory == "pinned" else held


def uploaded(tensors: list[Any], device: str) -> list[Any]:
    return [each.to(device, non_blocking=True) for each in tensors]


def waiter(device: str) -> Callable[[], None]:
    return partial(torch.cuda.synchronize, torch.device(device))


def stopwatch(device: str) -> Callable[[Callable[[Any], Any], Any, float], float]:
    """Times a call's work between two events.

    The card is kept busy until the host has queued all of it, so that no Python is counted.
    """

    def seconds(run: Callable[[Any], Any], given: Any, host_seconds: float) -> float:
        with torch.cuda.device(device):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(int(_HEAD_START * host_seconds * _FASTEST_CLOCK))
            start.record()
            run(given)
            end.record()
            end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    return seconds


def copier(traffic: int, device: str) -> Callable[[Any], Any]:
    """A copy on the card that reads and writes so many bytes together."""
    half = traffic // 2
    sources = cycle([torch.ones(half, dtype=torch.uint8, device=device) for _ in range(2)])
    target = torch.empty(half, dtype=torch.uint8, device=device)
    return lambda _: target.copy_(next(sources))


def uploader(nbytes: int, device: str) -> Callable[[Any], Any]:
    """One copy of so many bytes from pinned memory."""
    source = torch.ones(nbytes, dtype=torch.uint8).pin_memory()
    target = torch.empty(nbytes, dtype=torch.uint8, device=device)
    return lambda _: target.copy_(source, non_blocking=True)

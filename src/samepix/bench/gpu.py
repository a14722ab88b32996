"""Allocates, copies, waits and measures time on a CUDA GPU, all through torch."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

from samepix.bench.libraries import torch
from samepix.core.dtypes import Array

_FASTEST_CLOCK = 3e9  # cycles per second, more than any GPU's
_HEAD_START = 2  # the GPU's delay, as a multiple of the host's time for the last call


def tensor(array: Array, device: str, memory: str) -> Any:
    """Return the array as a tensor on the ``gpu``, or in ``pinned`` or ``pageable`` host memory."""
    on_host = torch.from_numpy(array)
    if memory == "gpu":
        return on_host.to(device)
    return on_host.pin_memory() if memory == "pinned" else on_host


def uploaded(tensors: list[Any], device: str) -> list[Any]:
    return [each.to(device, non_blocking=True) for each in tensors]


def waiter(device: str) -> Callable[[], None]:
    return partial(torch.cuda.synchronize, torch.device(device))


def stopwatch(device: str) -> Callable[[Callable[[Any], Any], Any, float], float]:
    """Return a function that times a call's GPU work between two events.

    The GPU is kept busy until the host has queued all of it, so that no host time is counted.
    """

    def seconds(run: Callable[[Any], Any], given: Any, host_seconds: float) -> float:
        with torch.cuda.device(device):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(int(_HEAD_START * host_seconds * _FASTEST_CLOCK))  # noqa: SLF001
            start.record()
            run(given)
            end.record()
            end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    return seconds


def copier(traffic: int, device: str) -> Callable[[Any], Any]:
    """Return a copy on the GPU whose reads and writes add up to ``traffic`` bytes."""
    half = traffic // 2
    sources = cycle([torch.ones(half, dtype=torch.uint8, device=device) for _ in range(2)])
    target = torch.empty(half, dtype=torch.uint8, device=device)
    return lambda _: target.copy_(next(sources))


def uploader(nbytes: int, device: str) -> Callable[[Any], Any]:
    """Return a call that uploads ``nbytes`` from pinned memory."""
    source = torch.ones(nbytes, dtype=torch.uint8).pin_memory()
    target = torch.empty(nbytes, dtype=torch.uint8, device=device)
    return lambda _: target.copy_(source, non_blocking=True)

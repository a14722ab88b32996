"""Places a run's intermediate values in one block of memory, reusing slots by lifetime."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from samepix.core.geometry import round_up
from samepix.devices.gpu.launch import BINDING_ALIGNMENT


class Lifetime(NamedTuple):
    nbytes: int
    first_step: int
    last_step: int


class Arena(NamedTuple):
    offsets: list[int]
    nbytes: int


def aligned(nbytes: int) -> int:
    return round_up(max(nbytes, 1), BINDING_ALIGNMENT)


def largest_live_set(lifetimes: Sequence[Lifetime]) -> int:
    """Return the most bytes that are live at one step, which is a lower bound for the arena."""
    changes = [(life.first_step, aligned(life.nbytes)) for life in lifetimes]
    changes += [(life.last_step + 1, -aligned(life.nbytes)) for life in lifetimes]
    return max(accumulate(change for _, change in sorted(changes)), default=0)


def plan_arena(lifetimes: Sequence[Lifetime]) -> Arena:
    """Try first fit in a few orders and return the best, since no order suits every graph."""
    lower_bound, tried = largest_live_set(lifetimes), []
    for ranks in (
        [-life.nbytes for life in lifetimes],
        [-life.nbytes * (life.last_step - life.first_step + 1) for life in lifetimes],
        [life.first_step for life in lifetimes],
        [-life.last_step for life in lifetimes],
    ):
        tried.append(_first_fit(lifetimes, sorted(range(len(ranks)), key=ranks.__getitem__)))
        if tried[-1].nbytes == lower_bound:
            break
    return min(tried, key=lambda arena: arena.nbytes)


def _first_fit(lifetimes: Sequence[Lifetime], order: Sequence[int]) -> Arena:
    offsets, top = [0] * len(lifetimes), 0
    steps = max((life.last_step for life in lifetimes), default=0) + 1
    taken: list[list[tuple[int, int]]] = [[] for _ in range(steps)]
    for index in order:
        life = lifetimes[index]
        size, offset = aligned(life.nbytes), 0
        during = taken[life.first_step : life.last_step + 1]
        for start, end in sorted({slot for slots in during for slot in slots}):
            if offset + size <= start:
                break
            offset = max(offset, end)
        for slots in during:
            slots.append((offset, offset + size))
        offsets[index], top = offset, max(top, offset + size)
    return Arena(offsets, top)

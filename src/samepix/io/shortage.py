"""Distinguishes running out of memory from a corrupt file, which C libraries report alike."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from samepix.errors import SamepixError

T = TypeVar("T")

_OVERHEAD_BYTES = 32 << 20  # a decoder's tables, code and thread stacks


def require_memory(nbytes: int) -> None:
    """Raise `MemoryError` unless there is ample room for a decoder that needs about ``nbytes``."""
    np.empty(2 * nbytes + _OVERHEAD_BYTES, np.uint8)  # reserved, and never touched


def retried(decode: Callable[[], T], nbytes: int) -> T:
    """Call ``decode``, and raise its error only if it fails twice with memory to spare.

    Another thread may free memory between the first failure and the check.
    """
    try:
        return decode()
    except (SamepixError, MemoryError):
        raise
    except Exception:
        pass  # leaving this block frees the half-decoded image
    require_memory(nbytes)
    try:
        return decode()
    except Exception:
        require_memory(nbytes)
        raise

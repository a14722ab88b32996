"""What keeps a child from waiting for a thread that the fork left behind.

A fork copies locks as they are, and only the thread that forks. So each lock of ours is held
across the fork, renewed in the child, or behind a check of the process.
"""

import _imp
import ctypes
import logging  # noqa: F401  (its hook has to be registered before those below)
import os
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")
_LONGEST_IMPORT = 30  # seconds; longer means that the importing thread is waiting for this one

# No fork lands while this is held. It is for code, such as LLVM, with locks that we cannot reach.
no_fork = threading.RLock()


def in_each_child(renew: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=renew)


def never_free(inherited: object) -> None:
    """Not even at exit: a library's destructor would wait for threads that the child lacks."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


class lazy(Generic[Value]):
    """``functools.cached_property`` without the lock that it has in Python 3.11."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


def _imports_for_us(frame: FrameType | None) -> bool:
    importing = False
    while frame is not None:
        importing = importing or frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        if importing and str(frame.f_globals.get("__name__")).partition(".")[0] == "samepix":
            return True
        frame = frame.f_back
    return False


def _hold_back_imports() -> None:
    """Our modules and libraries load on first use, and one that is half loaded stays locked."""
    deadline = time.monotonic() + _LONGEST_IMPORT
    while True:
        _imp.acquire_lock()
        others = sys._current_frames()
        del others[threading.get_ident()]
        if not any(map(_imports_for_us, others.values())) or time.monotonic() > deadline:
            return
        _imp.release_lock()
        time.sleep(0.002)


if hasattr(os, "register_at_fork"):
    # The last to be registered is the first to run. Code under `no_fork` may import, and an import
    # may need logging's lock.
    for _hold, _release in (
        (_hold_back_imports, _imp.release_lock),
        (no_fork.acquire, no_fork.release),
    ):
        os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_release)

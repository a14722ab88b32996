"""Fork safety: prevent deadlocks on locks that a child process inherits.

A fork copies every lock in its current state, but only the forking thread. So each of our locks is
held across the fork, recreated in the child, or guarded by a check of the process id.
"""

import copy
import ctypes
import importlib
import logging  # noqa: F401  (its hook has to be registered before those below)
import os
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

# A fork waits while this is held. It protects code, such as LLVM, whose own locks we cannot reset.
no_fork = threading.RLock()


def in_each_child(renew: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=renew)


def never_free(inherited: object) -> None:
    """Leak an object. Its destructor would wait for threads that a forked child does not have."""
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


class _Restart(SourceFileLoader):
    """An import hook that runs a half-initialised module again, in the same namespace.

    A new module object would lack the submodules that had already been imported.
    """

    def __init__(self, module: ModuleType, spec: Any) -> None:
        super().__init__(spec.name, spec.loader.path)
        self._unfinished, self._spec = [module], copy.copy(spec)
        self._spec.loader = self

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return self._spec if name == self.name and self._unfinished else None

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._unfinished.pop() if self._unfinished else None


def _abandon_unfinished_imports() -> None:
    """Let a child restart the imports that other threads were running when it was forked.

    Modules load on first use. Python leaves such a module half initialised and locked by a thread
    that the child does not have, so importing it there would wait for ever.
    """
    locks = importlib._bootstrap._module_locks  # type: ignore[attr-defined]  # noqa: SLF001
    for name, reference in list(locks.items()):
        lock = reference()
        if lock is not None and lock.owner != threading.get_ident():
            del locks[name]
            spec: Any = getattr(sys.modules.get(name), "__spec__", None)
            if getattr(spec, "_initializing", False):
                module = sys.modules.pop(name)
                if isinstance(spec.loader, SourceFileLoader):
                    sys.meta_path.insert(0, _Restart(module, spec))


in_each_child(_abandon_unfinished_imports)
if hasattr(os, "register_at_fork"):
    # The last hook to be registered runs first, and code under `no_fork` may need logging's lock.
    os.register_at_fork(
        before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
    )

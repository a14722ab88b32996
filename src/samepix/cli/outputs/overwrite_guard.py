"""Prevents a command from overwriting its inputs, a model's files, or a file of another kind."""

import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from samepix.cli.terminal import UsageError
from samepix.errors import shown

_HINT = "give the output another name"


class OutputKind(NamedTuple):
    """One kind of output, and how to recognise an existing one."""

    description: str
    is_ours: Callable[[Path], bool]  # whether samepix wrote it
    # Another program's file of the same format is replaced too, except in a model's folder.
    is_same_format: Callable[[Path], bool] = lambda path: False
    is_folder: bool = False


class ModelFolder(NamedTuple):
    """A folder whose files all belong to a model, whether or not the command opens them."""

    path: Path
    with_subfolders: bool = True


Output = tuple[str | None, OutputKind]
ReadPath = str | Path | ModelFolder


def check_outputs(outputs: Iterable[Output], read_paths: Iterable[ReadPath] = ()) -> None:
    """Raise `UsageError` unless each output is new, or may be replaced.

    Args:
        outputs: Each output's name and kind. None and ``-`` are not files.
        read_paths: Everything that the command reads. It is iterated only if an output exists.
    """
    existing = _existing(outputs)
    if not existing:
        return
    folders = []
    for source in read_paths:
        if isinstance(source, ModelFolder):
            folders.append(source)
        elif clash := existing.get(_inode(source)):
            reason = f"the output {shown(clash[0])} is the input {shown(source)}"
            raise UsageError(reason, hint=_HINT)
    for name, kind in existing.values():
        _check_replaceable(Path(name), kind, folders)


def _existing(outputs: Iterable[Output]) -> dict[tuple[int, int] | None, tuple[str, OutputKind]]:
    """Return the outputs that would replace a file or a folder, by inode."""
    existing, paths = {}, set()
    for name, kind in outputs:
        if name is None or name == "-":
            continue
        if not name:
            raise UsageError("the name of an output is empty")
        with suppress(OSError):
            if stat.S_IFMT(os.stat(name).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                continue
        if (path := os.path.realpath(name)) in paths:
            raise UsageError(f"two outputs are both {shown(name)}", hint="give each its own file")
        paths.add(path)
        existing[_inode(path)] = name, kind
    existing.pop(None, None)
    return existing


def _inode(path: str | Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _check_replaceable(name: Path, kind: OutputKind, folders: Iterable[ModelFolder]) -> None:
    path = Path(os.path.realpath(name))  # as it will be written
    if path.is_dir() == kind.is_folder:
        if _passes(kind.is_ours, path):
            return
        for folder in folders:
            if _is_in(name, folder):
                place = shown(os.path.abspath(folder.path))
                reason = f"the output {shown(name)} is a file of the model's folder {place}"
                raise UsageError(reason, hint=_HINT)
        if path.is_file() and (path.stat().st_size == 0 or _passes(kind.is_same_format, path)):
            return
    raise UsageError(
        f"the output {shown(name)} exists and is not {kind.description}",
        hint=f"{_HINT}, or delete that file first",
    )


def _passes(test: Callable[[Path], bool], path: Path) -> bool:
    try:
        return test(path)
    except Exception:  # a parser can raise anything on another kind of file
        return False


def _is_in(path: Path, folder: ModelFolder) -> bool:
    """Return whether the folder holds the file, or a link to it."""
    is_below = Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder.path))
    if folder.with_subfolders and is_below:
        return True
    walk = islice(os.walk(folder.path), None if folder.with_subfolders else 1)
    return _inode(path) in (_inode(Path(top, name)) for top, _, names in walk for name in names)

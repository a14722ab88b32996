"""The guard that keeps every command from replacing a file that is not its to replace."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from samepix.cli.terminal import WrongCall
from samepix.errors import shown

_ADVICE = "give the output another name"


class Content(NamedTuple):
    """One kind of output, and how to recognise an existing one."""

    description: str
    is_ours: Callable[[Path], bool]  # whether samepix wrote it
    # Another program's file of the same kind is replaced too, except in a model's folder.
    is_alike: Callable[[Path], bool] = lambda path: False
    is_folder: bool = False


class ModelFolder(NamedTuple):
    """A folder whose files all belong to a model, whether or not the command opens them."""

    path: Path
    with_subfolders: bool = True


Output = tuple[str | None, Content]
Source = str | Path | ModelFolder


def check_outputs(outputs: Iterable[Output], sources: Iterable[Source] = ()) -> None:
    """Raise `WrongCall` unless each output is new, or may be replaced.

    Args:
        outputs: Each name, with what will be written there. None and ``-`` are not files.
        sources: All that the command reads. They are listed only if an output exists.
    """
    existing = _existing(outputs)
    if not existing:
        return
    folders = []
    for source in sources:
        if isinstance(source, ModelFolder):
            folders.append(source)
        elif clash := existing.get(_inode(source)):
            reason = f"the output {shown(clash[0])} is the input {shown(source)}"
            raise WrongCall(reason, hint=_ADVICE)
    for name, content in existing.values():
        _check_replaceable(Path(name), content, folders)


def _existing(outputs: Iterable[Output]) -> dict[tuple[int, int] | None, tuple[str, Content]]:
    """Return the outputs that would replace a file or a folder, by inode."""
    existing, places = {}, set()
    for name, content in outputs:
        if name is None or name == "-":
            continue
        if not name:
            raise WrongCall("the name of an output is empty")
        with suppress(OSError):
            if stat.S_IFMT(os.stat(name).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                continue
        if (place := os.path.realpath(name)) in places:
            raise WrongCall(f"two outputs are both {shown(name)}", hint="give each its own file")
        places.add(place)
        existing[_inode(place)] = name, content
    existing.pop(None, None)
    return existing


def _inode(path: str | Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _check_replaceable(name: Path, content: Content, folders: Iterable[ModelFolder]) -> None:
    path = Path(os.path.realpath(name))  # as it will be written
    if path.is_dir() == content.is_folder:
        if _passes(content.is_ours, path):
            return
        for folder in folders:
            if _is_in(name, folder):
                place = shown(os.path.abspath(folder.path))
                reason = f"the output {shown(name)} is a file of the model's folder {place}"
                raise WrongCall(reason, hint=_ADVICE)
        if path.is_file() and (path.stat().st_size == 0 or _passes(content.is_alike, path)):
            return
    raise WrongCall(
        f"the output {shown(name)} exists, and is not {content.description}",
        hint=f"{_ADVICE}, or delete that one first",
    )


def _passes(test: Callable[[Path], bool], path: Path) -> bool:
    try:
        return test(path)
    except Exception:  # parsers meet another kind of file with errors of every type
        return False


def _is_in(path: Path, folder: ModelFolder) -> bool:
    """Return whether the folder holds the file, or a link to it."""
    if folder.with_subfolders and Path(os.path.abspath(path)).is_relative_to(
        os.path.abspath(folder.path)
    ):
        return True
    return _inode(path) in map(_inode, _files(folder))


def _files(folder: ModelFolder) -> Iterator[Path]:
    for parent, _, names in os.walk(folder.path):
        yield from (Path(parent, name) for name in names)
        if not folder.with_subfolders:
            return

"""Append-only files that can be truncated to their lengths at a checkpoint."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


class ResumableFiles:
    """The files of one folder, which are opened on demand by their relative paths."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lengths: dict[str, int] = {}
        self._open: dict[str, BinaryIO] = {}
        self._moved: list[str] = []

    def __getitem__(self, name: str) -> BinaryIO:
        if name not in self._open:
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            self._open[name] = path.open("r+b" if name in self._lengths else "w+b")
            self._open[name].seek(0, os.SEEK_END)
        return self._open[name]

    def append_to(self, target: str, name: str) -> None:
        """Move one file's bytes to the end of another."""
        self[name].seek(0)
        shutil.copyfileobj(self[name], self[target])
        self._open.pop(name).close()
        self._lengths.pop(name, None)
        self._moved.append(name)

    def close(self, name: str) -> None:
        self._sync(name)
        self._open.pop(name).close()

    def _sync(self, name: str) -> None:
        file = self[name]
        file.flush()
        os.fsync(file.fileno())
        self._lengths[name] = file.seek(0, os.SEEK_END)

    def sync(self) -> dict[str, int]:
        """Flush the open files to disk, and return the length of every file."""
        for name in self._open:
            self._sync(name)
        return self._lengths

    def remove_moved(self) -> None:
        """Delete the sources of `append_to`. They are needed until the next checkpoint is saved."""
        while self._moved:
            (self.folder / self._moved.pop()).unlink()

    def restore(self, lengths: Mapping[str, int]) -> bool:
        """Truncate the files to these lengths. Return False if one is missing or too short."""
        paths = {self.folder / name: length for name, length in lengths.items()}
        if not all(path.is_file() and path.stat().st_size >= n for path, n in paths.items()):
            return False
        for path in [path for path in self.folder.rglob("*") if path.is_file()]:
            if path in paths:
                os.truncate(path, paths[path])
            else:
                path.unlink()
        self._lengths = dict(lengths)
        return True

    def abandon(self) -> None:
        while self._open:
            with suppress(OSError):  # on a full disk, flushing the buffer fails again
                self._open.popitem()[1].close()

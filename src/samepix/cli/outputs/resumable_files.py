"""Append-only files that can be truncated to their lengths at a checkpoint."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple


class Snapshot(NamedTuple):
    """The files at one moment. Any thread may use it while more is appended to them."""

    lengths: dict[str, int]
    unsynced: list[Path]
    obsolete: list[Path]  # the sources of `append_to`, which the last checkpoint still needs

    def sync(self) -> None:
        """Wait until these lengths are on the disk."""
        for path in self.unsynced:
            with path.open("r+b", buffering=0) as file:
                os.fsync(file.fileno())

    def remove_obsolete(self) -> None:
        for path in self.obsolete:
            path.unlink()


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
        self._flush(name)
        os.fsync(self[name].fileno())
        self._open.pop(name).close()

    def _flush(self, name: str) -> None:
        self[name].flush()
        self._lengths[name] = self[name].seek(0, os.SEEK_END)

    def snapshot(self) -> Snapshot:
        """Hand the buffered bytes to the system, without waiting for the disk."""
        for name in self._open:
            self._flush(name)
        moved, self._moved = self._moved, []
        unsynced, obsolete = ([self.folder / name for name in each] for each in (self._open, moved))
        return Snapshot(dict(self._lengths), unsynced, obsolete)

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

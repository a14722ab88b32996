"""Files that grow at their end, and can be cut back to what a checkpoint saw."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


class ResumableFiles:
    """The files of one folder, by their paths within it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lengths: dict[str, int] = {}
        self._open: dict[str, BinaryIO] = {}
        self._spent: list[str] = []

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
        self._spent.append(name)

    def close(self, name: str) -> None:
        self._sync(name)
        self._open.pop(name).close()

    def _sync(self, name: str) -> None:
        file = self[name]
        file.flush()
        os.fsync(file.fileno())
        self._lengths[name] = file.seek(0, os.SEEK_END)

    def lengths(self) -> dict[str, int]:
        """Of all the files, once so much is safely on the disk."""
        for name in self._open:
            self._sync(name)
        return self._lengths

    def remove_spent(self) -> None:
        """What was moved is needed until a later checkpoint has been saved."""
        while self._spent:
            (self.folder / self._spent.pop()).unlink()

    def restore(self, lengths: Mapping[str, int]) -> bool:
        """Go back to these lengths, or return False if some of that is gone."""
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
            with suppress(OSError):  # a full disk fails again for what is buffered
                self._open.popitem()[1].close()

"""Manages a run's work folder, which holds all that is needed to resume it."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import filelock

from samepix.cli.inputs.listing import ListedFile
from samepix.cli.outputs.overwrite_guard import OutputKind, check_outputs
from samepix.cli.run.destination import Destination
from samepix.cli.run.fingerprint import VIDEO_READING, Fingerprint
from samepix.cli.terminal import UsageError, log, writing
from samepix.errors import SamepixError, shown

_OWN_NAMES = frozenset(
    {"lock", "drafts", "checkpoint.json", "checkpoint.new", "listed.jsonl", "listed-at-first.jsonl"}
    | {".DS_Store"}
)
_UNFINISHED_WORK = OutputKind(
    "the unfinished work of a run", lambda path: set(os.listdir(path)) <= _OWN_NAMES, is_folder=True
)


class Journal:
    """The list of inputs, the drafts (unfinished outputs), and a checkpoint of their progress."""

    def __init__(self, folder: Path, fingerprint: Fingerprint) -> None:
        self.drafts = folder / "drafts"
        self.count = 0
        self._folder = folder
        self._fingerprint = fingerprint
        self._checkpoint = folder / "checkpoint.json"
        self._list = folder / "listed.jsonl"
        self._original_list = folder / "listed-at-first.jsonl"

    @property
    def can_resume(self) -> bool:
        return self._checkpoint.exists()

    def save_entries(self, entries: Iterable[ListedFile]) -> None:
        with self._list.open("w") as file:
            for entry in entries:
                file.write(f"{json.dumps(entry)}\n")
                self.count += 1
            file.flush()
            os.fsync(file.fileno())

    def entries(self) -> Iterator[ListedFile]:
        return _entries(self._list)

    def start(self) -> None:
        """Discard an earlier run's work."""
        self.delete_checkpoint()
        if self.drafts.exists():
            shutil.rmtree(self.drafts)
        self._list = self._list.replace(self._original_list)

    def load_state(self) -> dict[str, Any]:
        """Return the saved state, or raise an error if the job has changed."""
        try:
            saved = json.loads(self._checkpoint.read_text())
            stored, state = dict(saved["job"]), dict(saved["state"])
            name = self._fingerprint.changed(stored, self._original_list.stat())
            if VIDEO_READING not in stored and any(entry.is_video for entry in self.entries()):
                name = name or VIDEO_READING  # samepix 0.1 gave frames other colours
            change = f"{name} changed" if name else self._changed_input()
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise self.damaged_error() from error
        if change:
            raise _cannot_resume(f"{change} since the job began")
        return state

    def damaged_error(self) -> UsageError:
        return _cannot_resume(f"the unfinished work in {self._folder} is damaged")

    def _changed_input(self) -> str | None:
        for old, new in zip_longest(_entries(self._original_list), self.entries()):
            if new and new.is_url:
                return f"the input {shown(new.path)} is a URL, and may have changed"
            if old and new and old.version == new.version:
                continue
            if old and new and old.path == new.path:
                return f"the input {shown(new.path)} changed"
            if new and all(entry.path != new.path for entry in _entries(self._original_list)):
                return f"the input {shown(new.path)} was added"
            if old and all(entry.path != old.path for entry in self.entries()):
                return f"the input {shown(old.path)} was removed"
            return "the order of the inputs changed"
        return None

    def save(self, state: Mapping[str, Any]) -> None:
        draft = self._checkpoint.with_suffix(".new")
        with draft.open("w") as file:
            json.dump({"job": self._fingerprint.values, "state": state}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._checkpoint)

    def delete_checkpoint(self) -> None:
        self._checkpoint.unlink(missing_ok=True)


def _entries(path: Path) -> Iterator[ListedFile]:
    with path.open() as file:
        for line in file:
            yield ListedFile(*json.loads(line))


def _cannot_resume(cause: str) -> UsageError:
    return UsageError(f"cannot resume: {cause}", hint="leave out --resume to start again")


@contextmanager
def open_journal(destination: Destination, fingerprint: Fingerprint) -> Iterator[Journal]:
    """Open the journal next to the output, and keep it if the run can be resumed."""
    path = destination.path
    if path is None:  # a stream cannot be resumed
        place = f"a temporary file in {tempfile.gettempdir()}"
        with writing(place), tempfile.TemporaryDirectory(prefix="samepix-") as temporary:
            yield Journal(Path(temporary), fingerprint)
        return
    folder = path.with_name(f".{path.name}.part")
    check_outputs([(str(folder), _UNFINISHED_WORK)])
    journal = Journal(folder, fingerprint)
    with writing(str(destination.name)):
        folder.mkdir(exist_ok=True)
        try:
            lock = filelock.FileLock(folder / "lock").acquire(blocking=False)
        except filelock.Timeout:
            raise SamepixError(f"another run is writing {destination.name}") from None
        with lock:
            try:
                yield journal
            except BaseException as error:
                if journal.can_resume and not isinstance(error, UsageError):
                    log(f"the work so far is kept in {folder}; add --resume to continue")
                raise
            finally:
                if not journal.can_resume:
                    shutil.rmtree(folder, ignore_errors=True)

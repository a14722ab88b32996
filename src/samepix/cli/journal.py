"""The folder in which a run's output grows, with all that a later run needs to go on."""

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

from samepix.cli.identity import Identity
from samepix.cli.listing import ListedFile
from samepix.cli.overwriting import Content, check_outputs
from samepix.cli.target import Destination, writing
from samepix.cli.terminal import WrongCall, say
from samepix.errors import SamepixError, shown

_OWN_NAMES = frozenset(
    {"lock", "drafts", "checkpoint.json", "checkpoint.new", "listed.jsonl", "listed-at-first.jsonl"}
    | {".DS_Store"}
)
_UNFINISHED_WORK = Content(
    "the unfinished work of a run", lambda path: set(os.listdir(path)) <= _OWN_NAMES, is_folder=True
)


class Journal:
    """The listed inputs, the drafts, and a checkpoint that says how much of those is sound."""

    def __init__(self, folder: Path, job: Identity) -> None:
        self.drafts = folder / "drafts"
        self.count = 0
        self._folder = folder
        self._job = job
        self._checkpoint = folder / "checkpoint.json"
        self._listed = folder / "listed.jsonl"
        self._listed_at_first = folder / "listed-at-first.jsonl"

    @property
    def can_resume(self) -> bool:
        return self._checkpoint.exists()

    def list(self, entries: Iterable[ListedFile]) -> None:
        with self._listed.open("w") as file:
            for entry in entries:
                file.write(f"{json.dumps(entry)}\n")
                self.count += 1
            file.flush()
            os.fsync(file.fileno())

    def entries(self) -> Iterator[ListedFile]:
        return _entries(self._listed)

    def start(self) -> None:
        """Drop an earlier run's work."""
        self.forget()
        if self.drafts.exists():
            shutil.rmtree(self.drafts)
        self._listed = self._listed.replace(self._listed_at_first)

    def resumed(self) -> dict[str, Any]:
        """The saved state, if this is the same job."""
        try:
            saved = json.loads(self._checkpoint.read_text())
            job, state = dict(saved["job"]), dict(saved["state"])
            fact = self._job.changed(job, self._listed_at_first.stat())
            change = f"{fact} changed" if fact else self._changed_input()
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise self.damaged() from error
        if change:
            raise _refusal(f"{change} since the job began")
        return state

    def damaged(self) -> WrongCall:
        return _refusal(f"the unfinished work in {self._folder} is damaged")

    def _changed_input(self) -> str | None:
        for old, new in zip_longest(_entries(self._listed_at_first), self.entries()):
            if old and new and old.version == new.version:
                continue
            if old and new and old.path == new.path:
                return f"the input {shown(new.path)} changed"
            if new and all(entry.path != new.path for entry in _entries(self._listed_at_first)):
                return f"the input {shown(new.path)} was added"
            if old and all(entry.path != old.path for entry in self.entries()):
                return f"the input {shown(old.path)} was removed"
            return "the order of the inputs changed"
        return None

    def save(self, state: Mapping[str, Any]) -> None:
        draft = self._checkpoint.with_suffix(".new")
        with draft.open("w") as file:
            json.dump({"job": self._job.facts, "state": state}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._checkpoint)

    def forget(self) -> None:
        """There is nothing more to resume."""
        self._checkpoint.unlink(missing_ok=True)


def _entries(path: Path) -> Iterator[ListedFile]:
    with path.open() as file:
        for line in file:
            yield ListedFile(*json.loads(line))


def _refusal(cause: str) -> WrongCall:
    return WrongCall(f"cannot resume: {cause}", hint="leave out --resume to start again")


@contextmanager
def opened(target: Destination, job: Identity) -> Iterator[Journal]:
    """Beside the output, where it stays if it can be resumed; for a stream, a temporary one."""
    path = target.path
    if path is None:
        place = f"a temporary file in {tempfile.gettempdir()}"
        with writing(place), tempfile.TemporaryDirectory(prefix="samepix-") as temporary:
            yield Journal(Path(temporary), job)
        return
    folder = path.with_name(f".{path.name}.part")
    check_outputs([(str(folder), _UNFINISHED_WORK)])
    journal = Journal(folder, job)
    with writing(str(target.name)):
        folder.mkdir(exist_ok=True)
        try:
            lock = filelock.FileLock(folder / "lock").acquire(blocking=False)
        except filelock.Timeout:
            raise SamepixError(f"another run is writing {target.name}") from None
        with lock:
            try:
                yield journal
            except BaseException as error:
                if journal.can_resume and not isinstance(error, WrongCall):
                    say(f"the work so far is kept in {folder}; add --resume to go on from there")
                raise
            finally:
                if not journal.can_resume:
                    shutil.rmtree(folder, ignore_errors=True)

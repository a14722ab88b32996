"""A progress bar on standard error, if that is a terminal."""

import sys
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

import rich.progress
from rich.console import Console

Item = TypeVar("Item")


class Progress:
    """One line that shows the current stage of a job, and is erased at the end."""

    def __init__(self) -> None:
        self._bar = rich.progress.Progress(
            "{task.description}",
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            "files",
            rich.progress.TimeRemainingColumn(),
            "{task.fields[note]}",
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=not sys.stderr.isatty(),
        )

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def begin(self, stage: str, total: int | None, done: int = 0) -> None:
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        self._task = self._bar.add_task(stage, total=total, completed=done, note="")

    def show(self, done: int, note: str = "") -> None:
        self._bar.update(self._task, completed=done, note=note)

    def track(self, stage: str, items: Iterable[Item], total: int | None) -> Iterator[Item]:
        self.begin(stage, total)
        for done, item in enumerate(items):
            if done % 100 == 0:
                self.show(done)
            yield item

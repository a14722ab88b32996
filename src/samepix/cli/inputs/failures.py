"""Keeps track of skipped inputs, for commands that report a broken input and continue."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, TypeVar

import typer

from samepix.cli.terminal import log

Item = TypeVar("Item")


class Failures(list[dict[str, Any]]):
    """A record of each input that was skipped. `add` also reports it on standard error."""

    def add(self, path: str, error: object, **place: int | None) -> None:
        log(f"error: {error}")
        self.append({"input": path, **place, "error": str(error)})

    def require_any(self, valid: Iterator[Item]) -> Iterator[Item]:
        """Return the same items, or end the command with status 1 if there is none."""
        for first in valid:
            return chain([first], valid)
        if len(self) > 1:
            log(f"error: all {len(self):,} inputs failed")
        raise typer.Exit(1)

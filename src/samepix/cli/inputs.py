"""The sound images among the inputs, for commands that name a broken one and go on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

import typer

from samepix.cli import batching
from samepix.cli.batching import Input, Position
from samepix.cli.listing import ListedFile
from samepix.cli.terminal import say
from samepix.errors import InputError, PipelineError
from samepix.image import Image
from samepix.pipeline import Pipeline, with_ops
from samepix.pipeline.loading import Loader

Item = TypeVar("Item")


class Failures:
    """The inputs that were skipped. Each is named on standard error as it is added."""

    def __init__(self) -> None:
        self.records: list[dict[str, Any]] = []

    def __len__(self) -> int:
        return len(self.records)

    def add(self, path: str, error: object, **place: int | None) -> None:
        say(f"error: {error}")
        self.records.append({"input": path, **place, "error": str(error)})

    def unless_all(self, sound: Iterator[Item]) -> Iterator[Item]:
        """Return the same items, or end the command with status 1 if there is none."""
        for first in sound:
            return chain([first], sound)
        if len(self) > 1:
            say(f"error: all {len(self):,} inputs failed")
        raise typer.Exit(1)


def unread(pipe: Pipeline, entries: Iterable[ListedFile]) -> Iterator[Input]:
    """Yield the inputs. Only the frames of videos have their pixels yet."""
    return batching.unread(_for_one_image(pipe), entries, Position())


def screened(
    pipe: Pipeline, entries: Iterable[ListedFile], trials: Sequence[Callable[[Image], object]]
) -> Iterator[Input]:
    """Yield the inputs, with an error on each that does not decode or that a trial refuses."""
    loader = Loader(_for_one_image(pipe))
    for item in unread(pipe, entries):
        if item.error is not None:
            yield item
            continue
        loaded = loader.load(item.source)
        try:
            for trial in trials:
                for image in loaded.images:
                    trial(image)
        except (InputError, PipelineError) as error:
            yield item._replace(error=str(error._replace(file=str(item), image=None)))
        else:
            yield item._replace(error=None if loaded.error is None else str(loaded.error))


def _for_one_image(pipe: Pipeline) -> Pipeline:
    """Return the pipeline, or an empty one if it needs the images or regions of a whole call."""
    return with_ops(pipe, ()) if batching.needs_one_call(pipe) else pipe

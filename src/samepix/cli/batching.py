"""Expands listed files into inputs: one for each image, and one for each frame of a video."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from samepix.cli.listing import ListedFile
from samepix.core.geometry import UPRIGHT
from samepix.errors import DeviceError, InputError, PipelineError, SamepixError
from samepix.image import Image, make_image, planes_of, spec_of
from samepix.io.video import read_video
from samepix.pipeline import Pipeline
from samepix.pipeline.loading import Loader


class Position(NamedTuple):
    """How far a run has come: past so many entries, and so many frames of the next."""

    entries: int = 0
    frames: int = 0


class Input(NamedTuple):
    """A file, or a frame of one, or why there is none."""

    path: str
    after: Position
    frame: int | None = None
    time: float | None = None
    image: Image | None = None
    error: str | None = None
    reported: bool = False  # a fault that the listing found is said at once

    @property
    def source(self) -> str | Image:
        """What to give a pipeline: the pixels if they are decoded, and otherwise the path."""
        return self.path if self.image is None else self.image

    def __str__(self) -> str:
        return self.path if self.frame is None else f"{self.path}, frame {self.frame}"


def needs_one_call(pipe: Pipeline) -> bool:
    """Return whether a step needs the images or the regions of a whole call."""
    return any(op._rows() is not None or bool(op._regions) for op in pipe.ops)


def unread(pipe: Pipeline, entries: Iterable[ListedFile], start: Position) -> Iterator[Input]:
    """The inputs from a position on. Only the frames of videos have their pixels yet."""
    loader = Loader(pipe)
    for index, entry in islice(enumerate(entries), start.entries, None):
        if entry.is_video:
            done = start.frames if index == start.entries else 0
            yield from islice(_frames(loader, entry.path, index, pipe.orient), done, None)
        else:
            after = Position(index + 1)
            yield Input(entry.path, after, error=entry.error, reported=entry.error is not None)


def _frames(loader: Loader, path: str, index: int, orient: bool) -> Iterator[Input]:
    """A video ends at its first error, or at the first frame that the pipeline refuses."""
    count, message = 0, None
    try:
        for image in read_video(Path(path)):  # a Path is never taken for a URL
            if not orient:
                stored = spec_of(image)._replace(orientation=UPRIGHT)
                image = make_image(stored, planes_of(image), image.time)
            item = Input(path, Position(index, count + 1), count, image.time, image)
            if message := _refusal(loader, item):
                break
            yield item
            count += 1
    except DeviceError:  # the video is not at fault
        raise
    except InputError as error:
        message = str(error)
    except SamepixError as error:  # PyAV is missing
        message = str(error._replace(file=path))
    if message is not None:
        yield Input(path, Position(index + 1), count, error=message)


def _refusal(loader: Loader, frame: Input) -> str | None:
    try:
        loader.planned(*loader.sources(frame.image))
    except (InputError, PipelineError) as error:
        return str(error._replace(file=frame.path, frame=frame.frame))
    return None

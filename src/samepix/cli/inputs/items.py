"""Expands listed files into inputs: one for each image, and one for each frame of a video."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from samepix.cli.inputs.listing import ListedFile
from samepix.core.geometry import UPRIGHT
from samepix.errors import DeviceError, InputError, PipelineError, SamepixError
from samepix.image import Image, make_image, planes_of, spec_of
from samepix.io.video import read_video
from samepix.pipeline import Pipeline, with_ops
from samepix.pipeline.loading import Loader, unstreamable_step


class Position(NamedTuple):
    """A place in a run: the number of finished files, and of finished frames in the next file."""

    entries: int = 0
    frames: int = 0


class Input(NamedTuple):
    """An image file or a video frame, or the error that takes its place."""

    path: str
    after: Position  # where a run resumes once this input is written
    frame: int | None = None
    time: float | None = None
    image: Image | None = None
    error: str | None = None
    reported: bool = False  # an error from the listing has already been printed

    @property
    def source(self) -> str | Image:
        """What to give a pipeline: the pixels if they are decoded, and otherwise the path."""
        return self.path if self.image is None else self.image

    def __str__(self) -> str:
        return self.path if self.frame is None else f"{self.path}, frame {self.frame}"


def single_image_loader(pipe: Pipeline) -> Loader:
    """Return the pipeline's loader, without its ops if they cannot run on one image at a time."""
    return Loader(pipe if unstreamable_step(pipe) is None else with_ops(pipe, ()))


def iter_inputs(
    pipe: Pipeline, entries: Iterable[ListedFile], start: Position | None = None
) -> Iterator[Input]:
    """Yield the inputs from a position on. Video frames are decoded, and image files are not."""
    loader, start = single_image_loader(pipe), start or Position()
    for index, entry in islice(enumerate(entries), start.entries, None):
        if entry.is_video:
            done = start.frames if index == start.entries else 0
            yield from islice(_frames(loader, entry.path, index), done, None)
        else:
            after = Position(index + 1)
            yield Input(entry.path, after, error=entry.error, reported=entry.error is not None)


def _frames(loader: Loader, path: str, index: int) -> Iterator[Input]:
    """Yield a video's frames up to its first error, or the first that the pipeline rejects."""
    count, message = 0, None
    try:
        for image in read_video(Path(path)):  # a Path is never taken for a URL
            if not loader.pipe.orient:
                stored = spec_of(image)._replace(orientation=UPRIGHT)
                image = make_image(stored, planes_of(image), image.time)
            item = Input(path, Position(index, count + 1), count, image.time, image)
            if message := _pipeline_error(loader, item):
                break
            yield item
            count += 1
    except DeviceError:  # this is not the video's error, so it must stop the run
        raise
    except InputError as error:
        message = str(error)
    except SamepixError as error:  # PyAV is missing
        message = str(error._replace(file=path))
    if message is not None:
        yield Input(path, Position(index + 1), count, error=message)


def _pipeline_error(loader: Loader, frame: Input) -> str | None:
    try:
        loader.planned(*loader.sources(frame.image))
    except (InputError, PipelineError) as error:
        return str(error._replace(file=frame.path, frame=frame.frame))
    return None

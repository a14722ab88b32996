"""Expands listed files into inputs: one for each image, and one for each frame of a video."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, NamedTuple

from samepix.cli.inputs.listing import ListedFile
from samepix.errors import DeviceError, InputError, PipelineError, SamepixError
from samepix.image import Image
from samepix.io.video import read_video
from samepix.pipeline import Pipeline, with_ops
from samepix.pipeline.loading import Loader, unstreamable_step


class Position(NamedTuple):
    """A place in a run: the number of finished files, and of finished inputs in the next video."""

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
    pipe: Pipeline,
    entries: Iterable[ListedFile],
    start: Position | None = None,
    video_options: Mapping[str, Any] | None = None,
) -> Iterator[Input]:
    """Yield the inputs from a position on. Video frames are decoded, and image files are not.

    Args:
        video_options: Keyword arguments for `read_video`.
    """
    loader, start = single_image_loader(pipe), start or Position()
    for index, entry in islice(enumerate(entries), start.entries, None):
        if entry.is_video:
            done = start.frames if index == start.entries else 0
            yield from islice(_frames(loader, entry, index, video_options or {}), done, None)
        else:
            after = Position(index + 1)
            yield Input(entry.path, after, error=entry.error, reported=entry.error is not None)


def _frames(
    loader: Loader, entry: ListedFile, index: int, options: Mapping[str, Any]
) -> Iterator[Input]:
    """Yield a video's selected frames, and in their midst any damage that is skipped.

    It ends at an error that is raised, or at the first frame that the pipeline rejects.
    """
    path, message, frame = entry.path, None, 0
    positions = (Position(index, done) for done in count(1))
    try:
        with read_video(path if entry.is_url else Path(path), **options) as video:
            reported = 0
            for image in chain(video, [None]):
                for error in video.errors[reported:]:
                    yield Input(path, next(positions), error.frame, error=str(error))
                reported = len(video.errors)
                if image is None:
                    break
                frame = image.index or 0
                item = Input(path, next(positions), frame, image.time, image)
                if message := _pipeline_error(loader, item):
                    break
                yield item
    except DeviceError:  # this is not the video's error, so it must stop the run
        raise
    except InputError as error:
        message, frame = str(error), frame if error.frame is None else error.frame
    except SamepixError as error:  # PyAV is missing
        message = str(error._replace(file=path))
    if message is not None:
        yield Input(path, Position(index + 1), frame, error=message)


def _pipeline_error(loader: Loader, frame: Input) -> str | None:
    try:
        loader.planned(*loader.sources(frame.image))
    except (InputError, PipelineError) as error:
        return str(error._replace(file=frame.path, frame=frame.frame))
    return None

"""From the listed files to chunks of decoded images, which are read ahead."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from samepix.cli.listing import ListedFile
from samepix.core.geometry import UPRIGHT
from samepix.core.limits import LIMITS
from samepix.errors import DeviceError, InputError, PipelineError, SamepixError
from samepix.image import Image, make_image, planes_of, spec_of
from samepix.io.video import read_video
from samepix.pipeline import Pipeline
from samepix.pipeline.loading import Loader
from samepix.runtime.prefetch import Reserve, ahead

_MAX_IMAGES = 256
_MAX_FOR_A_MODEL = 16  # its inner values take far more memory than its input
# Not for each thread: a model's last bits may depend on the chunks, and a job may resume elsewhere.
_CHUNK_BYTES = 64 << 20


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
    nbytes: int = 0  # of its pixels and its result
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


def read(loader: Loader, item: Input, reserve: Reserve = lambda _: None) -> Input:
    if item.error is not None:
        return item
    loaded = loader.load(item.source, lambda *sizes: reserve(sum(sizes)))
    if loaded.error is not None:
        return item._replace(image=None, error=str(loaded.error))
    return item._replace(image=loaded.images[0], nbytes=loaded.pixel_bytes + loaded.result_bytes)


def chunks(
    pipe: Pipeline, items: Iterable[Input], for_model: bool
) -> Generator[list[Input], None, None]:
    """Runs of inputs whose pixels and results fit in a budget; a larger one is alone."""
    loader = Loader(pipe)
    budget = min(_CHUNK_BYTES, LIMITS.output_bytes)
    most = min(_MAX_FOR_A_MODEL if for_model else _MAX_IMAGES, LIMITS.batch)

    chunk: list[Input] = []
    held = 0
    with closing(ahead(partial(read, loader), items, most, _CHUNK_BYTES)) as stream:
        for item in stream:
            if chunk and (held + item.nbytes > budget or len(chunk) == most):
                yield chunk
                chunk, held = [], 0
            chunk.append(item)
            held += item.nbytes
    if chunk:
        yield chunk

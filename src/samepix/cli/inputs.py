"""The images of the files on the command line, for commands that stop at a broken one."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from samepix.cli.listing import listed
from samepix.errors import InputError
from samepix.form import Form
from samepix.geometry import UPRIGHT
from samepix.image import Image, make_image
from samepix.io.files import file_source
from samepix.io.source import Reading
from samepix.io.video import read_video


class File(NamedTuple):
    path: str
    form: Form | None  # None for a video, whose frames each have their own


class Item(NamedTuple):
    """One image: a file, or a frame of one."""

    path: str
    form: Form
    frame: int | None = None
    decoded: Image | None = None

    @property
    def image(self) -> str | Image:
        return self.path if self.decoded is None else self.decoded

    def __str__(self) -> str:
        return self.path if self.frame is None else f"{self.path}, frame {self.frame}"


def find(paths: Sequence[str], orient: bool) -> list[File]:
    """The images and videos that the paths stand for, in order. Only headers are read."""
    files = []
    for entry in listed(paths):
        if entry.error is not None:
            raise InputError(entry.error)
        try:
            form = None if entry.is_video else file_source(entry.path, Reading(orient)).form
        except InputError as error:
            raise InputError(without_python_advice(error)) from error
        files.append(File(entry.path, form))
    return files


def items(files: Sequence[File], orient: bool) -> Iterator[Item]:
    """Each image in turn. A video is decoded as far as it is read."""
    for path, form in files:
        if form is not None:
            yield Item(path, form)
        else:
            for index, frame in enumerate(frames(path, orient)):
                yield Item(path, frame._form, index, frame)


def frames(path: str, orient: bool) -> Iterator[Image]:
    for frame in read_video(Path(path)):  # a Path is never taken for a URL
        stored = frame._form._replace(orientation=UPRIGHT)
        yield frame if orient else make_image(stored, frame._planes, frame.time)


def without_python_advice(error: Exception) -> str:
    return str(error).removesuffix("; for a video, use samepix.read_video")

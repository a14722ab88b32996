"""Image files and encoded bytes, as sources that are decoded on demand."""

import errno
import io
import os
import re
from functools import partial
from typing import IO, Any, NamedTuple

from samepix.core.geometry import Rect
from samepix.core.yuv import Planes
from samepix.errors import Hint, InputError
from samepix.image import Image, make_image
from samepix.io import baseline_jpeg, decoding
from samepix.io.classify import InputType, classify
from samepix.io.depth import checked_bits, measured
from samepix.io.formats import identify, parser_for
from samepix.io.formats.base import Header, InMemory, StrictStream
from samepix.io.formats.jpeg import Jpeg
from samepix.io.naming import blamed_on
from samepix.io.shortage import retried
from samepix.io.source import HELD_BYTES, ReadOptions, Source
from samepix.runtime.threads import thread_count

Encoded = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]

_URL = re.compile(r"[a-z][a-z0-9+]+:/", re.IGNORECASE)  # `pathlib` leaves one of the two slashes
_CHANGED = "the file changed while it was being read; try again once it is written"


def read(source: Encoded, *, orient: bool = True, bits: int | None = None) -> Image:
    """Decode a file, or its bytes, to a ``gray``, ``rgb`` or ``rgba`` `Image`.

    The result has 8 bits per sample, but 16-bit, 32-bit and float gray images keep their values
    until a `Convert`.

    Args:
        source: A path, encoded bytes or a binary file. The format is detected from the content.
        orient: Whether to rotate the image upright by its EXIF tag. The pixels stay as they are
            stored, and a pipeline rotates them as it loads them.
        bits: As for `Pipeline`.

    Examples:
        >>> image = sp.read("cat.jpg")
        >>> image.format
        'rgb'
        >>> sp.load("imagenet")(image).shape
        (1, 3, 224, 224)
    """
    file = _File(source, ReadOptions(orient, checked_bits(bits)), HELD_BYTES)
    planes = file.decode()
    return make_image(measured(file.spec, planes), planes)


def in_memory(file: IO[bytes]) -> io.BytesIO:
    """Return a copy of an open file, under the same name."""
    copy = io.BytesIO(_contents_of(file))
    if hasattr(file, "name"):
        copy.name = file.name
    return copy


def _contents_of(file: IO[bytes]) -> bytes:
    """Return an open file's whole contents. Unless it is a pipe, its position is preserved."""
    with blamed_on(_name_of(file)):
        if isinstance(file, io.TextIOBase):
            raise InputError("the file is open as text", hint="open it with the mode 'rb'")
        if not (hasattr(file, "seekable") and file.seekable()):
            return bytes(file.read())
        position = file.tell()
        try:
            file.seek(0)
            return bytes(file.read())
        finally:
            file.seek(position)


def _name_of(file: object) -> str | None:
    name = getattr(file, "name", None)
    return name if isinstance(name, str) else None


def file_source(source: Encoded, reading: ReadOptions, room: int = 0) -> Source:
    """Return a source that does not keep the file open. Up to ``room`` bytes are read now."""
    file = _File(source, reading, room)
    window_decoder = file if file.parser is Jpeg else None
    return Source(file.spec, 1, (), file.decode, file.name, file.bytes_per_pixel, window_decoder)


def _not_a_path(text: str, error: Exception) -> InputError | None:
    """Return the error for a string that could not be opened, if it was never meant as a path."""
    if text[:5].lower() == "data:":
        advice = "pass its bytes: base64.b64decode(url.partition(',')[2])"
        return InputError("it is a data: URL, not a path", hint=Hint(advice, "save it as a file"))
    if _URL.match(text):
        hint = Hint("download it, and pass its bytes", "download it first")
        return InputError("it is a URL, and images are never fetched", hint=hint, file=text)
    if isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG:
        hint = Hint("if it is an image in base64, pass base64.b64decode(text)")
        return InputError(f"a string of {len(text):,} characters is too long for a path", hint=hint)
    return None


class _Version(NamedTuple):
    inode: int
    nbytes: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> "_Version":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


class _File(baseline_jpeg.JpegInput):
    """An encoded image. A file over ``room`` bytes is opened again when it is decoded."""

    def __init__(self, source: Any, reading: ReadOptions, room: int) -> None:
        self.content: str | bytes | bytearray | memoryview
        input_type = classify(source)
        if input_type is InputType.PATH:
            self.content = os.fsdecode(source)
            self.name: str | None = self.content
        elif input_type is InputType.BYTES:
            self.content, self.name = source, None
        elif input_type is InputType.OPEN_FILE:
            self.content, self.name = _contents_of(source), _name_of(source)
        else:
            raise InputError(
                f"read takes a path, encoded bytes or a binary file, not {type(source).__name__}"
            )
        self.reading = reading
        self.version: _Version | None = None
        self.header: InMemory | None = None
        if isinstance(self.content, str):
            with self._open_path(self.content) as file, blamed_on(self.name):
                status = os.fstat(file.fileno())
                # A pipe can be read only once.
                if status.st_size > room and file.seekable():
                    self.version = _Version.of(status)
                    with StrictStream(file) as stream:
                        self._describe(identify(stream))
                    return
                self.content = file.readall()
        with blamed_on(self.name):
            if isinstance(self.content, bytes) and (parser := parser_for(self.content)):
                # Keeping the header saves parsing the same bytes again.
                self.header = parser(io.BytesIO(self.content))
                self.header.data = self.content
            self._describe(self.header or identify(self._open()))

    @staticmethod
    def _open_path(path: str) -> io.FileIO:
        try:
            return io.FileIO(path)
        except Exception as error:
            if not_a_path := _not_a_path(path, error):
                raise not_a_path from None
            with blamed_on(path):
                raise

    def _describe(self, header: Header) -> None:
        self.spec = decoding.spec_of(header, self.reading)
        self.layout, self.bytes_per_pixel = header.layout, header.bytes_per_pixel
        self.parser = type(header) if isinstance(header, InMemory) else None

    def decode(self, window: Rect | None = None, threads: int | None = None) -> Planes:
        nbytes = self.spec.height * self.spec.width * self.bytes_per_pixel
        with blamed_on(self.name):
            return retried(partial(self._decode, window, threads or thread_count()), nbytes)

    def jpeg_header(self) -> Jpeg:
        header = self._header_with_data()
        assert isinstance(header, Jpeg)
        return header

    def _decode(self, window: Rect | None, threads: int) -> Planes:
        if self.parser is not None:
            header = self._header_with_data()
            return decoding.decode(header, self.reading, self.spec, window, threads)
        with self._open() as file:
            self._check_unchanged(file)
            reopened = identify(file)
            self._check_layout(reopened)
            planes = decoding.decode(reopened, self.reading, self.spec, window, threads)
            self._check_unchanged(file)
            return planes

    def _header_with_data(self) -> InMemory:
        if self.header is not None:
            return self.header
        assert self.parser is not None
        with self._open_raw() as raw:
            data = raw.read()
            self._check_unchanged(raw)
        header = self.parser(io.BytesIO(data))
        header.data = data
        self._check_layout(header)
        return header

    def _check_layout(self, header: Header) -> None:
        if header.layout != self.layout:
            raise InputError(_CHANGED)

    def _open(self) -> StrictStream:
        return StrictStream(self._open_raw())

    def _open_raw(self) -> Any:
        content = self.content
        # A mutable buffer is copied only while it is open, so a batch is never copied all at once.
        return io.FileIO(content) if isinstance(content, str) else io.BytesIO(bytes(content))

    def _check_unchanged(self, file: io.IOBase) -> None:
        if self.version is not None and _Version.of(os.fstat(file.fileno())) != self.version:
            raise InputError(_CHANGED)

"""Image files, encoded bytes and Pillow images, as sources that decode when asked."""

import io
import os
import threading
import weakref
from typing import Any, NamedTuple

import PIL.Image
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile, StubImageFile

from samepix.errors import InputError
from samepix.forking import in_each_child
from samepix.form import Form
from samepix.geometry import UPRIGHT
from samepix.image import Image, make_image
from samepix.io import jpeg
from samepix.io.exif import orientation_in, orientation_of, turn_of
from samepix.io.modes import form_of, planes_of
from samepix.io.naming import blamed_on, shown
from samepix.io.source import HELD_BYTES, Source
from samepix.limits import size_fault
from samepix.planes import Planes

Encoded = str | os.PathLike[str] | bytes | bytearray | memoryview

_REFUSED = {
    "EPS": "Pillow would run Ghostscript to draw it; convert it to PNG first",
    "IPTC": "it wraps a file of any other format, EPS included; extract that file first",
    "MPEG": "it is a video; use samepix.read_video",
}
# Pillow's decoders that ask for more bytes only while pixels are missing.
_STREAMING_CODECS = ("jpeg", "zip", "raw", "gif", "pcx", "tga_rle", "sun_rle", "packbits", "xbm")
_CHANGED = "the file changed while it was being read; try again once it is written"


def read(source: Encoded, *, orient: bool = True) -> Image:
    """Decode a file, or its bytes, to an 8-bit ``gray``, ``rgb`` or ``rgba`` `Image`.

    Args:
        source: A path or encoded bytes. The content tells the format, not the name.
        orient: Whether the image is turned upright by its EXIF tag. The pixels stay as they are
            stored, and pipelines turn them as they load.
    """
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        raise InputError(f"read takes a path or encoded bytes, not a {type(source).__name__}")
    file = _File(source, orient, HELD_BYTES)
    return make_image(file.form, file.decode())


def file_source(source: Encoded, orient: bool, room: int = 0) -> Source:
    """A file that is not yet decoded, and not held open. Up to ``room`` bytes are read at once."""
    file = _File(source, orient, room)
    return Source(file.form, 1, decode=file.decode, name=file.name)


def pillow_source(image: PIL.Image.Image) -> Source:
    """A Pillow image, which is loaded and converted only when its pixels are needed."""
    filename = getattr(image, "filename", None)
    name = shown(filename) if filename else None
    if 0 in image.size:
        raise InputError(f"a Pillow image of {image.height}x{image.width} has no pixels")
    with blamed_on(name), _lock_of(image):
        _check_format(image)
        form = form_of(image)

    def decode() -> Planes:
        with blamed_on(name), _lock_of(image):
            try:
                return planes_of(image, form)
            except (AssertionError, AttributeError) as error:  # how Pillow finds its file gone
                raise InputError(
                    "the Pillow image's file was closed before its pixels were read; "
                    "call load() while it is open"
                ) from error

    return Source(form, 1, decode=decode, name=name)


_locks: dict[int, threading.Lock] = {}
in_each_child(_locks.clear)  # the threads that held them are gone


def _lock_of(image: PIL.Image.Image) -> threading.Lock:
    """Loading changes a Pillow image, and a batch may hold the same one twice."""
    fresh = threading.Lock()
    lock = _locks.setdefault(id(image), fresh)
    if lock is fresh:
        weakref.finalize(image, _locks.pop, id(image), None)
    return lock


class _Reader(io.BufferedReader):
    """Raises at its end, because any module may have told Pillow to pad truncated files."""

    needs_more = False

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if self.needs_more and size and not data:
            raise InputError("the file is truncated")
        return data


class _Version(NamedTuple):
    inode: int
    nbytes: int
    modified: int


class _File:
    """An encoded image. One over ``room`` bytes is opened for its header, and again for pixels."""

    def __init__(self, source: Encoded, orient: bool, room: int) -> None:
        self.content: str | bytes | bytearray | memoryview
        if isinstance(source, str | os.PathLike):
            self.content = os.fsdecode(source)
            self.name: str | None = shown(source)
        else:
            self.content, self.name = source, None
        with blamed_on(self.name), self._open() as file:
            self.version = self._version(file)
            # A pipe gives its bytes only once.
            if file.seekable() and not (self.version and self.version.nbytes <= room):
                self._read_header(file, orient)
            else:
                self.content, self.version = file.read(), None
                self._read_header(self._open(), orient)

    def _read_header(self, file: _Reader, orient: bool) -> None:
        self.header: jpeg.Header | tuple[tuple[int, int], str]
        if file.read(len(jpeg.SIGNATURE)) == jpeg.SIGNATURE:
            self.header, exif = jpeg.read_header(file)
            _check_size(self.header.height, self.header.width)
            self.form = self.header.form(orientation_in(exif) if orient else UPRIGHT)
            return
        image = _identify(file)
        _check_size(image.height, image.width)
        self.header = image.size, image.mode
        if image.format == "TIFF":
            self.form = _tiff_form(image, orient)
        else:
            self.form = form_of(image, orientation_of(image, file) if orient else UPRIGHT)

    def decode(self) -> Planes:
        with blamed_on(self.name):
            if isinstance(self.header, jpeg.Header):
                return self._decode_jpeg(self.header)
            with self._open() as file:
                return self._decode_other(file)

    def _decode_jpeg(self, header: jpeg.Header) -> Planes:
        if isinstance(self.content, str):
            with io.FileIO(self.content) as file:
                data = file.readall()
                self._check_unchanged(file)
        else:
            data = bytes(self.content)
        if data is not self.content and jpeg.read_header(io.BytesIO(data))[0] != header:
            raise InputError(_CHANGED)
        return jpeg.decode(data, header, self.form)

    def _decode_other(self, file: _Reader) -> Planes:
        self._check_unchanged(file)
        image = _identify(file)
        if (image.size, image.mode) != self.header:
            raise InputError(_CHANGED)
        _prepare(image)
        file.needs_more = bool(image.tile) and image.tile[0][0] in _STREAMING_CODECS
        planes = planes_of(image, self.form)
        self._check_unchanged(file)
        return planes

    def _open(self) -> _Reader:
        content = self.content
        # Buffers other than bytes are copied only while open, so not a whole batch's at once.
        raw: Any = io.FileIO(content) if isinstance(content, str) else io.BytesIO(bytes(content))
        return _Reader(raw)

    def _version(self, file: io.IOBase) -> _Version | None:
        if not isinstance(self.content, str):
            return None
        status = os.fstat(file.fileno())
        return _Version(status.st_ino, status.st_size, status.st_mtime_ns)

    def _check_unchanged(self, file: io.IOBase) -> None:
        if self._version(file) != self.version:
            raise InputError(_CHANGED)


def _check_size(height: int, width: int) -> None:
    if fault := size_fault(height, width):
        raise fault


def _identify(file: _Reader) -> ImageFile:
    file.seek(0)
    start = file.read(8)
    if not start:
        raise InputError("the file is empty")
    file.seek(0)
    try:
        if start == b"\x89PNG\r\n\x1a\n":
            # Its own class spares it the pixel limit that the whole program shares.
            from PIL.PngImagePlugin import PngImageFile

            return PngImageFile(file)
        image = PIL.Image.open(file)
    except SyntaxError as error:
        raise InputError(f"the header is truncated or damaged ({error})") from error
    except PIL.UnidentifiedImageError:
        raise InputError(
            "not an image that Pillow can read, or one with a damaged header; "
            "for a video, use samepix.read_video"
        ) from None
    _check_format(image)
    return image


def _check_format(image: PIL.Image.Image) -> None:
    """Refuse what Pillow recognises but does not decode itself."""
    if isinstance(image, StubImageFile):
        raise InputError(f"{image.format} is not read: Pillow has no decoder of its own for it")
    if image.format in _REFUSED and getattr(image, "fp", None) is not None:
        raise InputError(f"{image.format} is not read: {_REFUSED[image.format]}")


def _tiff_form(image: Any, orient: bool) -> Form:
    """Pillow turns a TIFF as it loads, so the orientation is whatever is left to do or undo."""
    tags = image.tag_v2
    done = turn_of(image.getexif().get(Tag.Orientation))
    wanted = turn_of(tags.get(Tag.Orientation)) if orient else UPRIGHT
    size = done.size((tags[Tag.ImageLength], tags[Tag.ImageWidth]))
    return form_of(image, done.inverse().then(wanted)).sized(size)


def _prepare(image: ImageFile) -> None:
    """Steer Pillow round two faults, on an image that is ours to change."""
    if image.format == "TIFF":
        # It follows these pointers after decoding, and fails if they are damaged.
        exif = image.getexif()
        for pointer in (IFD.Exif, IFD.GPSInfo, IFD.Interop):
            if pointer in exif:
                del exif[pointer]
    elif image.format == "PNG" and image.tile and "transparency" in image.info:
        # It brings the pixels to 8 bits, but not the colour that stands for transparency.
        key, packing = image.info["transparency"], str(image.tile[0][3])
        if packing == "RGB;16B":
            image.info["transparency"] = tuple(value >> 8 for value in key)
        elif packing in ("1", "L;2", "L;4"):
            white = (1 << int(packing[-1])) - 1
            image.info["transparency"] = (key & white) * 255 // white

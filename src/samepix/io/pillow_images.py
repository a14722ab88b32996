"""A caller's Pillow images, as sources that are loaded and converted on demand."""

import io
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import PIL.Image
from PIL.ExifTags import Base as Tag
from PIL.JpegImagePlugin import JpegImageFile
from PIL.MpoImagePlugin import MpoImageFile
from PIL.TiffImagePlugin import TiffImageFile

from samepix.core.geometry import Rect
from samepix.core.spec import Depth, ImageSpec, Provenance
from samepix.core.yuv import Planes
from samepix.errors import InputError
from samepix.io import baseline_jpeg, deep, modes
from samepix.io.exif import orientation_for_tag
from samepix.io.formats import check_format, jpeg, jpeg_scans, netpbm, tiff
from samepix.io.formats.jpeg_tables import NeedsPillow
from samepix.io.naming import blamed_on
from samepix.io.shortage import require_memory
from samepix.io.source import ColorArray, ReadOptions, Source
from samepix.runtime.fork_safety import in_each_child
from samepix.runtime.threads import thread_count

_PEAK_BYTES_PER_PIXEL = 16  # of most decoders


def pillow_source(image: PIL.Image.Image, reading: ReadOptions) -> Source:
    """Return a source that loads and converts the image only when its pixels are needed."""
    filename = getattr(image, "filename", None)
    if type(image) is PIL.Image.Image and not filename and (source := _in_place(image, reading)):
        return source
    name = os.fsdecode(filename) if filename else None
    if 0 in image.size:
        raise InputError(f"a Pillow image of {image.height}x{image.width} has no pixels")
    with blamed_on(name), _lock_of(image):
        check_format(image)
        if reading.op is None and isinstance(image, TiffImageFile):
            tiff.check_contents(image)
            tiff.check_byte_order(image)
        if image.format == "TIFF" and "tiff:Orientation" in str(image.info.get("xmp")):
            _load(image)  # loading may rotate it, and so change its size
        spec = _spec_of(image, reading)
        # Pillow itself rotates a TIFF as it loads it.
        if reading.orient and reading.tool.orients_pillow and image.format != "TIFF":
            spec = spec._replace(
                orientation=orientation_for_tag(image.getexif().get(Tag.Orientation))
            )

    def decode() -> Planes:
        with blamed_on(name), _lock_of(image):
            _load(image)
            depth = spec.provenance.depth
            if depth is not None and depth.is_inverted:
                return modes.planes_of(deep.inverted(image, depth.bits), spec)
            return modes.planes_of(image, spec)

    unloaded = _UnloadedJpeg(image, spec, name, decode) if _is_plain_jpeg(image, spec) else None
    return Source(spec, 1, decode=decode, name=name, window_decoder=unloaded)


def _is_plain_jpeg(image: PIL.Image.Image, spec: ImageSpec) -> bool:
    """Return whether loading the image would only decode a whole JPEG, to the spec's format."""
    return (
        type(image) in (JpegImageFile, MpoImageFile)
        and (image.mode, spec.format) in (("RGB", "rgb"), ("L", "gray"))
        and [(tile.codec_name, tile.args) for tile in image.tile] == [("jpeg", (image.mode, ""))]  # type: ignore[attr-defined]
    )


@dataclass
class _UnloadedJpeg(baseline_jpeg.JpegInput):
    """Decodes from the file that Pillow has opened, and leaves the Pillow image unloaded."""

    image: Any
    spec: ImageSpec
    name: str | None
    decode_with_pillow: Callable[[], Planes]

    def decode(self, window: Rect | None = None, threads: int | None = None) -> Planes:
        with blamed_on(self.name), suppress(NeedsPillow):
            header = self.jpeg_header()
            return baseline_jpeg.decode(header, self.spec, window, threads or thread_count())
        return self.decode_with_pillow()

    def jpeg_header(self) -> jpeg.Jpeg:
        image = self.image
        with _lock_of(image):
            if not image.tile or image.fp is None or getattr(image.fp, "closed", False):
                raise NeedsPillow("already loaded or closed")
            data = _bytes_from(image.fp, image.tile[0].offset)
        try:
            header = jpeg.Jpeg(io.BytesIO(data))
        except InputError:
            raise NeedsPillow("an irregular header") from None
        if (header.size, header.mode) != (self.spec.size, image.mode):
            raise NeedsPillow("draft() has changed it")
        header.data = data
        return header


def _bytes_from(file: Any, offset: int) -> bytes:
    """Return the rest of a file. Forked processes share its position, so avoid using that."""
    is_on_disk = type(file) is io.BufferedReader and type(file.raw) is io.FileIO
    if is_on_disk and hasattr(os, "pread"):
        return os.pread(file.fileno(), max(os.fstat(file.fileno()).st_size - offset, 0), offset)
    file.seek(offset)
    return bytes(file.read())


def _in_place(image: PIL.Image.Image, reading: ReadOptions) -> Source | None:
    """Return a view of an in-memory image's pixels, if they need no conversion."""
    if image.mode not in ("RGB", "L", "RGBA") or 0 in image.size or reading.tool.orients_pillow:
        return None
    if image.mode == "RGB" and "transparency" not in image.info:
        traits, view = _rgb_traits(reading), modes.exported(image, 3)
        return ColorArray(view, traits) if traits and view else None
    spec = _spec_of(image, reading)
    planes = modes.in_place(image, spec)
    return None if planes is None else Source(spec, 1, planes)


@lru_cache(maxsize=64)
def _rgb_traits(reading: ReadOptions) -> tuple[object, ...] | None:
    """Return the traits of every opaque RGB image, or None if these options convert it."""
    spec = _spec_of(PIL.Image.new("RGB", (1, 1)), reading)
    return spec[2:] if spec.format == "rgb" else None


def _load(image: PIL.Image.Image) -> None:
    try:
        if isinstance(image, JpegImageFile) and image.tile:
            _check_scans(image)
        image.load()
    except (AssertionError, AttributeError) as error:  # what Pillow raises for a closed file
        raise InputError(
            "the Pillow image's file was closed before its pixels were read",
            hint="call load() while it is open",
        ) from error
    except (OSError, RuntimeError):
        require_memory(image.height * image.width * _PEAK_BYTES_PER_PIXEL)
        raise


def _check_scans(image: JpegImageFile) -> None:
    file, start = image.fp, image.tile[0].offset
    assert file is not None
    if jpeg.Jpeg(file, start).has_several_scans:
        file.seek(start)
        jpeg_scans.check_scans(file.read())


def _spec_of(image: PIL.Image.Image, reading: ReadOptions) -> ImageSpec:
    """Return the spec that the image's pixels will have, without loading it."""
    op, tool, size = reading.op, reading.tool, image.size[::-1]
    depth = _depth(image, reading)
    if op is None:
        format = modes.format_of(image.mode, modes.has_transparency(image))
        return modes.color_spec(size, format, Provenance("pillow", depth=depth))
    provenance = Provenance("pillow", image.mode)
    if tool.gray and depth is None:
        return modes.color_spec(size, "gray", provenance)
    # OpenCV takes no Pillow images, so its file rule applies. Ultralytics does, and clips them.
    reduces = tool.decoder == "opencv" and not tool.orients_pillow and image.mode != "I"
    if depth is not None and (reading.bits is not None or reduces):
        return modes.color_spec(size, "gray", Provenance("pillow", depth=depth))
    if op.stored or depth is not None:
        return modes.stored_spec(image)
    is_keyed = tool.pillow_alpha == "key" and image.info.get("transparency") is not None
    format = modes.format_of(image.mode, is_keyed or image.mode in modes.ALPHA_MODES)
    return modes.color_spec(size, format, provenance)


def _depth(image: PIL.Image.Image, reading: ReadOptions) -> Depth | None:
    """Return the depth of an image over 8 bits. The file's own depth overrides ``bits``."""
    dtype = modes.DEEP_TYPES.get(image.mode)
    if dtype is None:
        return None
    if image.format == "PPM" and image.mode == "I":  # which Pillow scales to 16 bits
        return Depth("uint16", 16 if netpbm.maxval_of(image) < 0xFFFF else reading.bits)
    if isinstance(image, TiffImageFile) and dtype == "uint16":
        is_inverted = tiff.is_inverted(image) and not (reading.op and reading.op.stored)
        return Depth(dtype, tiff.stated_bits(image.tag_v2) or reading.bits, None, is_inverted)
    return Depth(dtype, reading.bits)


_locks: dict[int, threading.Lock] = {}
in_each_child(_locks.clear)  # the threads that held them are gone


def _lock_of(image: PIL.Image.Image) -> threading.Lock:
    """Return an image's lock. Loading modifies the image, and a batch may contain it twice."""
    fresh = threading.Lock()
    lock = _locks.setdefault(id(image), fresh)
    if lock is fresh:
        weakref.finalize(image, _locks.pop, id(image), None)
    return lock

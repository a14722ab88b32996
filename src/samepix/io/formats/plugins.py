"""HEIF and JPEG XL, whose decoders are optional plugins that rotate images as they load them."""

import importlib
import struct
from collections.abc import Iterator
from typing import Any, cast

import PIL.Image

from samepix.core.geometry import UPRIGHT, Orientation, Size
from samepix.errors import InputError, install_hint
from samepix.io.exif import orientation_for_tag
from samepix.io.formats.base import Header, PillowHeader, StrictStream, checked_size, damaged_header
from samepix.io.formats.others import unscaled
from samepix.io.shortage import require_memory

HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
JXL_SIGNATURES = (b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n")
_ANTICLOCKWISE = [orientation_for_tag(tag) for tag in (1, 8, 3, 6)]  # by quarter turns
_JXL_RATIOS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


def _plugin(module: str, format: str, package: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise InputError(
            f"it is a {format} image, which needs {package}", hint=install_hint(extra)
        ) from None


class Heif(Header):
    """A HEIF file. Its container gives the rotation; EXIF only repeats it, and is ignored.

    The plugin is called directly, so nothing is registered with Pillow.
    """

    format = "HEIF"
    bytes_per_pixel = 16

    def __init__(self, file: StrictStream) -> None:
        plugin = _plugin("pillow_heif", "HEIF (HEIC)", "pillow-heif", "heif")
        data = file.read_at(0)
        self.applied, self._primary = _heif_rotation(memoryview(data)), plugin.open_heif(data)
        self.mode, self.has_alpha = self._primary.mode, self._primary.has_alpha
        self.size = checked_size(*self._primary.size[::-1])
        if self.mode == "I;16":
            self.stated_bits = self._primary.info["bit_depth"]

    def metadata(self, place: str) -> Orientation | None:
        return self.applied if place == "exif" else None

    def load(self) -> PIL.Image.Image:
        return unscaled(self._primary.to_pillow(), self.stated_bits)


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and contents of each box of an ISO base media file, or of another box."""
    while len(data) >= 8:
        (length, kind), start = struct.unpack_from(">I4s", data), 8
        if length == 1:
            length, start = int.from_bytes(data[8:16]), 16
        end = max(length, start) if length else len(data)
        yield kind, data[start:end]
        data = data[end:]


def _heif_rotation(data: memoryview) -> Orientation:
    """Return what the ``irot`` and ``imir`` properties of the primary image amount to."""
    rotation = UPRIGHT
    try:
        meta = dict(_boxes(dict(_boxes(data))[b"meta"][4:]))
        tables = dict(_boxes(meta[b"iprp"]))
        properties = list(_boxes(tables[b"ipco"]))
        for number in _associated(tables[b"ipma"], int.from_bytes(meta[b"pitm"][4:])):
            kind, body = properties[number - 1]
            if number and kind == b"irot":
                rotation = rotation.then(_ANTICLOCKWISE[body[0] & 3])
            elif number and kind == b"imir":
                rotation = rotation.then(orientation_for_tag(2 if body[0] & 1 else 4))
    except LookupError:
        pass  # a sequence has no such tables, and the decoder reports damage
    return rotation


def _associated(table: memoryview, item: int) -> list[int]:
    """Return the numbers of an item's properties, in the order in which they apply."""
    id_bytes, step = 4 if table[0] else 2, 2 if table[3] & 1 else 1
    entry = table[8:]
    while True:
        end = id_bytes + 1 + entry[id_bytes] * step
        if int.from_bytes(entry[:id_bytes]) == item:
            places = range(id_bytes + 1, end, step)
            # The top bit marks a property as essential.
            return [int.from_bytes(entry[at : at + step]) % (1 << 8 * step - 1) for at in places]
        entry = entry[end:]


class JpegXl(PillowHeader):
    """A JPEG XL file.

    EXIF is used only if the codestream has no rotation, since encoders copy one to the other.
    The plugin decodes a file as it opens it, so the size is checked here first.
    """

    bytes_per_pixel = 16

    def __init__(self, file: StrictStream) -> None:
        plugin = _plugin("pillow_jxl.JpegXLImagePlugin", "JPEG XL", "pillow-jxl-plugin", "jxl")
        bits = _Bits(_codestream(file.read_at(0)))
        height, width = checked_size(*_jxl_size(bits))
        self._rotation, depth = _jxl_rotation_and_depth(bits)
        require_memory(height * width * self.bytes_per_pixel)  # otherwise the plugin aborts
        file.seek(0)
        image = plugin.JXLImageFile(file)
        super().__init__(image, file)
        self.has_low_bytes = depth == 16 and self.mode in ("LA", "RGB", "RGBA")
        if not image.jpeg:  # a recompressed JPEG comes back as it was stored
            self.applied = self._rotation

    def metadata(self, place: str) -> bytes | Orientation | None:
        if place != "exif":
            return None
        return super().metadata(place) if self._rotation == UPRIGHT else self._rotation

    def load(self) -> PIL.Image.Image:
        """Return the pixels that the plugin holds. Its own `load` fails on Pillow 13.1."""
        pixels = cast(Any, self.image)._data  # noqa: SLF001
        return PIL.Image.frombytes(self.image.mode, self.image.size, pixels)


class _Bits:
    """Reads the fields at the start of a JPEG XL codestream, lowest bit first."""

    def __init__(self, codestream: memoryview) -> None:
        self._rest = int.from_bytes(codestream[2:32], "little")

    def take(self, count: int) -> int:
        self._rest, value = divmod(self._rest, 1 << count)
        return value


def _codestream(data: bytes) -> memoryview:
    if data.startswith(JXL_SIGNATURES[0]):
        return memoryview(data)
    parts = [
        body[4 if kind == b"jxlp" else 0 :][:32]
        for kind, body in _boxes(memoryview(data))
        if kind in (b"jxlc", b"jxlp")
    ]
    if not parts:
        raise damaged_header("it ends before the pixels")
    return memoryview(b"".join(parts))


def _jxl_size(bits: _Bits) -> Size:
    is_small = bits.take(1)

    def side() -> int:
        return 8 * (bits.take(5) + 1) if is_small else bits.take((9, 13, 18, 30)[bits.take(2)]) + 1

    height = side()
    ratio = _JXL_RATIOS[bits.take(3)]
    return height, height * ratio[0] // ratio[1] if ratio else side()


def _jxl_rotation_and_depth(bits: _Bits) -> tuple[Orientation, int | None]:
    """Return the rotation and bit depth. The depth is None for floats, previews and animations."""
    if bits.take(1):  # every field has its default
        return UPRIGHT, 8
    rotation = UPRIGHT
    if bits.take(1):
        rotation = orientation_for_tag(bits.take(3) + 1)
        if bits.take(3):
            return rotation, None
    if bits.take(1):
        return rotation, None
    return rotation, (8, 10, 12, 0)[bits.take(2)] or bits.take(6) + 1

"""TIFF files: workarounds for those that Pillow misreads, and errors for unsupported ones."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import PIL.Image
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

from samepix.core.geometry import Orientation
from samepix.errors import Hint, InputError
from samepix.io.depth import bits_up_to
from samepix.io.exif import orientation_for_tag
from samepix.io.formats.base import Feature, PillowHeader, StrictStream, damaged_header
from samepix.io.formats.signatures import CAMERA_RAW
from samepix.io.modes import DEEP_TYPES

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
Tags = Mapping[int, Any]

_MIN_IS_WHITE, _MIN_IS_BLACK, _YCBCR = 0, 1, 6
_RAW_PHOTOMETRICS = (32803, 34892)  # a colour filter array, and linear raw
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3
_SAMPLE_TYPES = {_UNSIGNED: "uint", _SIGNED: "int", _FLOAT: "float"}
_SEPARATE_PLANES = 2
_ASSOCIATED_ALPHA, _STRAIGHT_ALPHA = 1, 2
# libtiff gives samples in the machine's byte order, but Pillow takes these in the file's.
_NATIVE_PACKINGS = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}
_OTHER_ORDER = {"L": "B", "B": "L", "N": "B" if sys.byteorder == "little" else "L"}


class Tiff(PillowHeader):
    """A TIFF file. Pillow rotates it while loading, by its orientation tag or its XMP."""

    image: TiffImageFile

    def __init__(self, image: TiffImageFile, file: StrictStream) -> None:
        super().__init__(image, file)
        tags = self._tags = dict(image.tag_v2)
        check_contents(image, file.read_at(0, 10))
        self.applied = orientation_for_tag(image.getexif().get(Tag.Orientation))
        self.size = self.applied.size((tags[Tag.ImageLength], tags[Tag.ImageWidth]))
        self.stated_bits, self.is_inverted = stated_bits(tags), is_inverted(image)
        self.has_low_bytes = _first(tags, Tag.BitsPerSample) == 16 and self.mode not in DEEP_TYPES
        self.bytes_per_pixel = 32 if self.has_low_bytes else 8
        self._is_planar = tags.get(Tag.PlanarConfiguration) == _SEPARATE_PLANES
        self._has_deep_planes = (
            self._is_planar and self.has_low_bytes and not image.use_load_libtiff
        )
        self.has_straight_alpha = _first(tags, Tag.ExtraSamples) == _STRAIGHT_ALPHA
        # Entries should have 16 bits. Pillow reads 8-bit ones as black, and libtiff as intended.
        self._has_shallow_palette = self.mode in ("P", "PA") and 0 < max(tags[Tag.ColorMap]) < 256
        self._is_associated = _first(tags, Tag.ExtraSamples) == _ASSOCIATED_ALPHA

    def metadata(self, place: str) -> bytes | Orientation | None:
        if place == "exif" and Tag.Orientation in self._tags:
            return orientation_for_tag(self._tags[Tag.Orientation])
        return super().metadata(place)

    def features(self) -> dict[Feature, bool]:
        tags = self._tags
        is_ycbcr = tags.get(Tag.PhotometricInterpretation) == _YCBCR
        return {
            Feature.YCBCR: is_ycbcr and self.image.info["compression"] != "jpeg",
            Feature.LAB: self.mode == "LAB",
            Feature.ASSOCIATED_ALPHA: self._is_associated,
            Feature.SIGNED: _first(tags, Tag.SampleFormat) == _SIGNED,
            Feature.PLANAR_GRAY_ALPHA: self._is_planar and self.mode == "LA",
            Feature.SHALLOW_PALETTE: self._has_shallow_palette,
            Feature.MIRRORED_TILES: Tag.TileWidth in tags
            and tags.get(Tag.Orientation) in (2, 3, 6, 7),
            Feature.SWAPPED: _is_swapped(self.image),
            Feature.DEEP_PLANES: self._has_deep_planes,
        }

    def load(self) -> PIL.Image.Image:
        image = self._loaded(self._prepared(self.image))
        is_unsigned = _first(self._tags, Tag.SampleFormat, _UNSIGNED) == _UNSIGNED
        if self.mode == "I" and is_unsigned and np.asarray(image).min() < 0:
            raise InputError("it has uint32 values of 2**31 or more, which int32 cannot hold")
        if self._has_shallow_palette:
            image.putpalette(
                np.array(self._tags[Tag.ColorMap], np.uint8).reshape(3, -1).T.tobytes()
            )
        return image

    def load_low_bytes(self) -> PIL.Image.Image | None:
        self.file.seek(0)
        image = self._prepared(TiffImageFile(self.file))
        # For these, Pillow computes with the bytes, or chooses their order itself.
        if self._is_associated or (self._is_planar and image.use_load_libtiff):
            return None
        _repack(image, lambda packing: packing[:-1] + _OTHER_ORDER[packing[-1]])
        return self._loaded(image)

    def _prepared(self, image: TiffImageFile) -> TiffImageFile:
        """Work around Pillow's bugs. The image was opened here, so it may be modified."""
        # It follows these pointers after decoding, and fails if they are damaged.
        exif = image.getexif()
        for pointer in (IFD.Exif, IFD.GPSInfo, IFD.Interop):
            if pointer in exif:
                del exif[pointer]
        if image.use_load_libtiff:
            _repack(image, lambda packing: _NATIVE_PACKINGS.get(packing, packing))
        elif self._has_deep_planes:  # before 13.1, Pillow assumes 8 bits in each plane
            suffix = ";16B" if image.tag_v2.prefix == b"MM" else ";16L"
            _repack(image, lambda packing: packing[0] + suffix)
        elif self._is_planar and len(image.getbands()) == 1:  # Pillow truncates the raw mode
            image.tag_v2[Tag.PlanarConfiguration] = 1
            image._setup()  # noqa: SLF001
        return image


def _repack(image: Any, change: Callable[[str], str]) -> None:
    """Change the raw mode, which tells Pillow how to unpack the decoder's bytes."""
    image.tile = [tile._replace(args=(change(tile.args[0]), *tile.args[1:])) for tile in image.tile]


def _first(tags: Tags, tag: int, default: int | None = None) -> Any:
    """Return the value of a tag that may have one for each sample."""
    value = tags.get(tag, default)
    return next(iter(value), default) if isinstance(value, tuple) else value


def stated_bits(tags: Tags) -> int | None:
    """Return the depth of samples that do not fill the 16 bits in which Pillow holds them."""
    depth = _first(tags, Tag.BitsPerSample)
    stated = bits_up_to(_first(tags, Tag.MaxSampleValue)) if depth == 16 else depth
    # Many writers put the type's own maximum in every file.
    return stated if depth in (12, 16) and stated != 16 else None


def is_inverted(image: TiffImageFile) -> bool:
    """Return whether 0 is white. Pillow corrects that itself only for 8 bits or fewer."""
    is_deep = image.mode in DEEP_TYPES
    return is_deep and image.tag_v2.get(Tag.PhotometricInterpretation) == _MIN_IS_WHITE


def check_contents(image: TiffImageFile, start: bytes = b"") -> None:
    """Reject a file for which Pillow would return a thumbnail, a single band or wrong values."""
    tags = image.tag_v2
    if image.tell() == 0:
        _check_not_preview(tags, start)
    is_gray = tags.get(Tag.PhotometricInterpretation) in (_MIN_IS_WHITE, _MIN_IS_BLACK)
    if (
        (is_gray and tags.get(Tag.SamplesPerPixel, 1) > len(image.getbands()))
        or (image.mode == "L" and _first(tags, Tag.SampleFormat) == _SIGNED)
        or (image.mode == "F" and is_inverted(image))
    ):
        raise _unsupported(tags)


def _is_swapped(image: TiffImageFile) -> bool:
    is_foreign = image.tag_v2.prefix == b"MM" and sys.byteorder == "little"
    return image.mode in ("I", "F") and is_foreign and image.info.get("compression") != "raw"


def check_byte_order(image: TiffImageFile) -> None:
    """Reject a caller's image whose samples Pillow loads with their bytes swapped."""
    if _is_swapped(image):
        raise InputError(
            "Pillow swaps the bytes of signed and float samples in a compressed big-endian TIFF",
            hint="pass the file itself",
        )


def _check_not_preview(tags: ImageFileDirectory_v2, start: bytes) -> None:
    is_reduced = _first(tags, Tag.NewSubfileType, 0) & 1
    if (
        Tag.DNGVersion in tags
        or start[8:10] == b"CR"
        or tags.get(Tag.PhotometricInterpretation) in _RAW_PHOTOMETRICS
        or (is_reduced and Tag.SubIFDs in tags)
    ):
        raise CAMERA_RAW.error()
    if is_reduced and tags.next:
        raise InputError(
            "the first page of this TIFF is only a thumbnail",
            hint=Hint("open it with Pillow, seek() the page that you want, and pass that"),
        )


def open_error(file: StrictStream) -> InputError:
    """Return the error for a TIFF that Pillow cannot open, or raise it."""
    start = file.read_at(0, 16)
    try:
        tags = ImageFileDirectory_v2(start if b"+" in start[2:4] else start[:8])
        file.seek(tags.next)
        tags.load(file)
    except Exception as error:
        return damaged_header(error)
    _check_not_preview(tags, start)
    if not any(tag in tags for tag in (Tag.StripOffsets, Tag.TileOffsets)):
        return damaged_header("the TIFF does not say where its pixels are")
    return _unsupported(tags)


def _unsupported(tags: Tags) -> InputError:
    sample = _SAMPLE_TYPES.get(_first(tags, Tag.SampleFormat, _UNSIGNED), "complex")
    photometric = tags.get(Tag.PhotometricInterpretation)
    return InputError(
        f"it is a TIFF with {tags.get(Tag.SamplesPerPixel, 1)} band(s) of "
        f"{sample}{_first(tags, Tag.BitsPerSample, 1)} (photometric interpretation {photometric}, "
        f"compression {tags.get(Tag.Compression, 1)}), which Pillow does not decode",
        hint=Hint("read it with tifffile, and pass the array", "convert it to 8-bit RGB or gray"),
    )

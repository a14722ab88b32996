"""The differences between other tools' decoders and samepix's own rules for files.

Each difference is reproduced or rejected. A format that a tool cannot read follows samepix's rules.
"""

import numpy as np
import PIL.Image

from samepix.core.geometry import UPRIGHT, Orientation
from samepix.errors import Hint, InputError
from samepix.io.exif import orientation_in, orientation_in_xmp
from samepix.io.formats.base import Feature, Header
from samepix.io.formats.others import Gif
from samepix.io.formats.tiff import Tiff
from samepix.io.modes import DEEP_TYPES, GRAY_MODES, converted
from samepix.io.source import ReadOptions
from samepix.ops.read_as import Tool

_NAMES = {
    "pillow": "Pillow",
    "mmcv-pillow": "Pillow",
    "torchvision": "torchvision's decode_image",
    "opencv": "cv2.imread",
}
_OWN_RULES = "pass samepix.read(path), which has samepix's own rules"
_MMCV_CANVAS = (124, 117, 104)

# Where to look for an orientation; the first one found is used.
_OWN_PLACES = ("exif", "late exif", "exif text")
_PILLOW_PLACES = ("late exif", "exif", "exif text", "xmp")
_PLACES = {
    ("opencv", "AVIF"): ("stored exif",),
    ("opencv", "JPEG"): ("exif",),
    ("opencv", "PNG"): ("exif", "late exif"),
    ("opencv", "WEBP"): ("exif",),
    ("torchvision", "JPEG"): ("first exif",),
    ("torchvision", "PNG"): ("exif",),
    ("torchvision", "WEBP"): (),
}

_MISREAD_BY_PILLOW = (Feature.SWAPPED, Feature.DEEP_PLANES, Feature.SHALLOW_PALETTE)
# The features for which a decoder has a rule that samepix lacks, or that it misreads.
_REJECTED = {
    ("opencv", "AVIF"): (Feature.ALPHA, Feature.DEEP, Feature.LIMITED_GRAY),
    ("opencv", "BMP"): (Feature.PACKED_COLOR,),
    ("opencv", "GIF"): (Feature.PARTIAL_FRAME,),
    ("opencv", "JPEG2000"): (Feature.YCBCR, Feature.DEEP),
    ("opencv", "PNG"): (Feature.HIDDEN_IMAGE,),
    ("opencv", "PPM"): (Feature.MAXVAL, Feature.FLOAT),
    ("opencv", "TIFF"): (
        *(Feature.YCBCR, Feature.LAB, Feature.SIGNED, Feature.MIRRORED_TILES),
        *(Feature.ASSOCIATED_ALPHA, Feature.PLANAR_GRAY_ALPHA),
    ),
    ("torchvision", "GIF"): (Feature.PARTIAL_FRAME, Feature.FRAMES),
    ("pillow", "TIFF"): _MISREAD_BY_PILLOW,
    ("mmcv-pillow", "TIFF"): _MISREAD_BY_PILLOW,
}


def orientation_of(header: Header, decoder: str | None) -> Orientation:
    """Return the rotation that a decoder gives a file's stored pixels."""
    special = _PLACES.get((decoder or "", header.format))
    usual = _PILLOW_PLACES if decoder in ("pillow", "mmcv-pillow") else _OWN_PLACES
    for place in usual if special is None else special:
        found = header.metadata(place)
        if isinstance(found, bytes):
            is_xmp, naively = place == "xmp", special is not None
            found = orientation_in_xmp(found) if is_xmp else orientation_in(found, naively)
        if found is not None:
            return found
    return UPRIGHT


def check_reproducible(header: Header, reading: ReadOptions) -> None:
    """Reject a file whose header shows that the tool would decode different pixels."""
    decoder = reading.tool.decoder or ""
    if reading.bits is None and (misreading := _misread_depth(header, decoder)):
        raise InputError(
            f"it has more than 8 bits, and {_NAMES[decoder]} {misreading}",
            hint=Hint(
                "load(..., bits=16) reduces it to 8 bits first; give fewer if fewer are in use",
                command_line="--bits 16 reduces it to 8 bits first; give fewer if fewer are in use",
            ),
        )
    if rejected := _REJECTED.get((decoder, header.format)):
        for feature, is_present in header.features().items():
            if is_present and feature in rejected:
                raise _unreproducible_error(
                    decoder, f"decodes {header.format} files with {feature.value}"
                )


def _misread_depth(header: Header, decoder: str) -> str | None:
    is_deep_gray = header.mode in DEEP_TYPES
    if decoder == "torchvision":
        is_uint16 = header.format == "PNG" and (is_deep_gray or header.has_low_bytes)
        return "gives uint16, which would be divided by 255" if is_uint16 else None
    if decoder == "opencv":
        is_ignored = header.format == "TIFF" and header.stated_bits is not None
        return "ignores the depth that it states" if is_ignored else None
    if header.has_low_bytes and header.format == "TIFF" and header.stated_bits is not None:
        return "ignores the depth that it states"
    # `Convert` takes 32 bits as levels from 0 to 255 or refuses them, so those are never clipped.
    return "would clip its values at 255" if DEEP_TYPES.get(header.mode) == "uint16" else None


def _unreproducible_error(decoder: str, how: str) -> InputError:
    return InputError(
        f"{_NAMES[decoder]} {how} by a rule that samepix lacks",
        hint=Hint(f"convert it to PNG with that tool, or {_OWN_RULES}", "convert it to PNG first"),
    )


def rounds(header: Header, reading: ReadOptions) -> bool:
    """Return whether 16-bit colour is rounded to the nearest of 256 levels, and not truncated."""
    if reading.bits not in (None, 16) and header.stated_bits is None:
        return False
    return header.format == ("TIFF" if reading.tool.decoder == "opencv" else "PPM")


def keeps_key(header: Header, tool: Tool) -> bool:
    """Return whether the tool applies a transparent colour that survives conversion to RGB."""
    applies_key = tool.decoder == "pillow" and tool.pillow_alpha == "key"
    return applies_key and header.has_alpha and header.mode in ("1", "L", "P", "RGB")


def adjusted(image: PIL.Image.Image, header: Header, tool: Tool) -> PIL.Image.Image:
    """Return a decoded image with the colours that the tool gives it."""
    decoder = tool.decoder
    if keeps_key(header, tool):
        if isinstance(image.info.get("transparency"), bytes):  # a palette's alphas are dropped
            del image.info["transparency"]
        image = converted(image, "RGB")
    elif decoder == "mmcv-pillow" and image.mode == "LA":
        image = _composite(image, _MMCV_CANVAS)
    elif decoder in ("opencv", "torchvision") and isinstance(header, Gif) and header.has_alpha:
        image = _composite(image, header.background())
    elif decoder == "opencv" and isinstance(header, Tiff) and image.mode == "RGBA":
        image = _composite(image, (0, 0, 0)) if header.has_straight_alpha else image
    elif decoder == "opencv" and image.mode == "CMYK" and header.format in ("JPEG", "TIFF"):
        image = _opencv_cmyk(image, header.format)
    return _as_gray(image) if tool.gray and image.mode not in GRAY_MODES else image


def _composite(image: PIL.Image.Image, colour: tuple[int, ...]) -> PIL.Image.Image:
    canvas, image = PIL.Image.new("RGB", image.size, colour), converted(image, "RGBA")
    canvas.paste(image, mask=image)
    return canvas


def _opencv_cmyk(image: PIL.Image.Image, format: str) -> PIL.Image.Image:
    inks = np.asarray(image, np.uint16)
    inverted_inks, light = inks[..., :3], 255 - inks[..., 3:]
    rgb = (
        light - (inverted_inks * light >> 8)
        if format == "JPEG"
        else (255 - inverted_inks) * light // 255
    )
    return PIL.Image.fromarray(rgb.astype(np.uint8))


def _as_gray(image: PIL.Image.Image) -> PIL.Image.Image:
    """Return a colourless image as gray. OpenCV's decoders disagree on the gray of any other."""
    red, green, blue, _ = converted(image, "RGBA").split()
    if not red.tobytes() == green.tobytes() == blue.tobytes():
        raise _unreproducible_error("opencv", "makes colour files other than ordinary JPEG gray")
    return red

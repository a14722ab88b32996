"""An imported pipeline reads a file as its tool's decoder does, or refuses it."""

import struct
import zlib
from contextlib import suppress

import cv2
import mmcv
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import torch
from numpy.testing import assert_array_equal
from torchvision.io import ImageReadMode, decode_image

import samepix as sp
from samepix.ops.read_as import ReadAs
from tests.support.cases import run
from tests.support.encoding import (
    XMP_ROTATED,
    chunk,
    encode,
    exif,
    netpbm,
    opened,
    packed_tiff,
    photo,
    png,
    raw_profile,
    segment,
    tiff,
)
from tests.support.noise import noise

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore")]
SIZE = 34, 45
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF", "JPEG2000", "TGA")
XMP_SEGMENT = segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0" + XMP_ROTATED)


def deep(*channels, top=1 << 16):
    return noise(*SIZE, *channels, top=top, dtype=np.uint16)


def by_opencv(suffix, pixels, *options):
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def in_every_mode():
    rgba = PIL.Image.fromarray(noise(*SIZE, 4))
    images = {mode: rgba.convert("RGB").convert(mode) for mode in ("1", "L", "P", "RGB", "CMYK")}
    images |= {mode: images["RGB"].convert(mode) for mode in ("YCbCr", "LAB", "I", "F")}
    images |= {"LA": rgba.convert("LA"), "RGBA": rgba, "P+alpha": rgba.quantize()}
    images |= {"I;16": PIL.Image.fromarray(deep()), "colourless": images["L"].convert("RGB")}
    for format in FORMATS:
        for mode, image in images.items():
            with suppress(OSError, ValueError, KeyError):  # the format has no such mode
                yield f"{format} {mode}", encode(image, format)


def in_every_orientation():
    gray, pixels = photo(*SIZE).convert("L"), noise(*SIZE)
    for tag in (3, 5, 6):
        yield f"TIFF tiled-{tag}", tiff(pixels, {274: tag}, tile=(16, 16), compression="zlib")
        yield f"TIFF strips-{tag}", tiff(np.dstack([pixels] * 3), {274: tag}, rowsperstrip=5)
        yield f"TIFF deep-{tag}", tiff(deep(), {274: tag}, compression="zlib")
    # Pillow would move the orientation out of EXIF, so it is written under another number.
    disguised = exif(1)
    disguised[275] = 6
    avif = encode(gray, "AVIF", exif=disguised)
    yield "AVIF exif-only", avif.replace(struct.pack(">HH", 275, 3), struct.pack(">HH", 274, 3))
    for format in ("JPEG", "PNG", "TIFF", "WEBP", "AVIF"):
        for tag in range(1, 9):
            yield f"{format} exif-{tag}", encode(gray, format, exif=exif(tag), lossless=True)
    for format in ("JPEG", "WEBP", "AVIF"):
        yield f"{format} xmp", encode(gray, format, xmp=XMP_ROTATED)
        for tag in (1, 3):
            yield f"{format} xmp+exif-{tag}", encode(gray, format, xmp=XMP_ROTATED, exif=exif(tag))
    yield "TIFF xmp", encode(gray, "TIFF", tiffinfo={700: XMP_ROTATED})
    rotated = encode(gray, "JPEG", exif=exif(8))
    yield "JPEG exif-after-xmp", rotated[:2] + XMP_SEGMENT + rotated[2:]
    long_tag = b"Exif\0\0MM\0*" + struct.pack(">IHHHIII", 8, 1, 274, 4, 1, 6, 0)
    for format in ("JPEG", "PNG", "WEBP"):
        yield f"{format} exif-as-long", encode(gray, format, exif=long_tag)
    block = exif(6).tobytes()
    for suffix in (".avif", ".webp"):
        metadata = [cv2.IMAGE_METADATA_EXIF], [np.frombuffer(block[6:], np.uint8)]
        data = cv2.imencodeWithMetadata(suffix, pixels, *metadata)[1].tobytes()
        yield f"{suffix[1:].upper()} exif-by-opencv", data
    for format in ("JPEG", "PNG", "WEBP"):
        yield (
            f"{format} exif-prefixed",
            encode(gray, format, exif=b"Exif\0\0" + block, lossless=True),
        )
    chunks = {
        "eXIf": chunk(b"eXIf", exif(6).tobytes()[6:]),
        "tEXt": chunk(b"tEXt", b"Raw profile type exif\0" + raw_profile(6)),
        "zTXt": chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(raw_profile(6))),
        "xmp": chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + XMP_ROTATED),
    }
    for name, metadata in chunks.items():
        for place in ("before", "after"):
            yield f"PNG {name}-{place}", png(pixels, 8, 0, **{place: metadata})
    yield "PNG eXIf-twice", png(pixels, 8, 0, chunks["eXIf"], chunk(b"eXIf", exif(3).tobytes()[6:]))


def of_other_kinds():
    rgb, rgba = photo(*SIZE), PIL.Image.fromarray(noise(*SIZE, 4))
    for sampling in ("411", "420", "422", "440", "444"):
        factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
        options = cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor
        yield f"JPEG {sampling}", by_opencv(".jpg", np.asarray(rgb), *options)
    yield "JPEG progressive", encode(rgb, "JPEG", progressive=True)
    yield "JPEG untransformed", encode(rgb, "JPEG", keep_rgb=True)
    cmyk = encode(PIL.Image.frombytes("CMYK", rgba.size, rgba.tobytes()), "JPEG")
    transform = cmyk.index(b"Adobe") + 11
    yield "JPEG black-ink", cmyk
    yield "JPEG YCCK", cmyk[:transform] + b"\2" + cmyk[transform + 1 :]
    yield "JPEG MPO", encode(rgb, "MPO", save_all=True, append_images=[rgb.rotate(180)])
    yield "WEBP lossless", encode(rgba, "WEBP", lossless=True)
    for format in ("PNG", "GIF", "WEBP", "AVIF", "TIFF"):
        for name, image in (("frames", rgb), ("frames+alpha", rgba)):
            frames = {"save_all": True, "append_images": [image.rotate(180)]}
            yield f"{format} {name}", encode(image, format, **frames)
    frames = {"save_all": True, "append_images": [rgb.rotate(180), rgb.rotate(90)]}
    yield "PNG hidden-first", encode(rgb, "PNG", default_image=True, **frames)
    keyed = encode(rgb.convert("P"), "GIF", transparency=3, background=7, optimize=False)
    yield "GIF keyed", encode(rgb.quantize(8), "GIF", transparency=3, background=7)
    yield "GIF gray-keyed", encode(rgb.convert("L"), "GIF", transparency=99, optimize=False)
    yield "GIF key-is-background", encode(rgb.quantize(8), "GIF", transparency=3, background=3)
    yield "GIF interlaced", encode(rgb, "GIF", interlace=True)
    yield "GIF partial", keyed[:6] + struct.pack("<HH", 50, 40) + keyed[10:]
    gamma = chunk(b"gAMA", struct.pack(">I", 25000))
    yield "PNG gamma", png(np.asarray(rgb), 8, 2, gamma)
    yield "PNG colourless-gamma", png(np.dstack([noise(*SIZE)] * 3), 8, 2, gamma)
    yield "PNG keyed", png(noise(*SIZE, top=4), 2, 0, chunk(b"tRNS", b"\0\2"))
    for name, colour, channels in (("LA", 4, 2), ("RGB", 2, 3), ("RGBA", 6, 4)):
        yield f"PNG {name}-16", png(deep(channels), 16, colour)
    yield "TIFF jpeg", encode(rgb, "TIFF", compression="jpeg")
    yield "TIFF jpeg-YCbCr", encode(rgb.convert("YCbCr"), "TIFF", compression="jpeg")
    yield "TIFF black-ink", tiff(noise(*SIZE, 4), photometric="separated")
    yield "TIFF associated", tiff(noise(*SIZE, 4), extrasamples=[1])
    yield "TIFF unnamed-alpha", by_opencv(".tif", noise(*SIZE, 4))
    yield "TIFF unnamed-alpha-16", by_opencv(".tif", deep(4))
    yield "TIFF planar-alpha", tiff(noise(*SIZE, 4), extrasamples=[2], planarconfig="separate")
    gray_alpha = {"photometric": "minisblack", "extrasamples": [2], "compression": "zlib"}
    yield "TIFF planar-LA", tiff(noise(*SIZE, 2), planarconfig="separate", **gray_alpha)
    yield "TIFF PA", encode(rgba.convert("PA"), "TIFF")
    yield (
        "TIFF palette-8",
        tiff(noise(*SIZE), photometric="palette", colormap=noise(3, 256, top=256, dtype=np.uint16)),
    )
    yield "TIFF CMYK-16", tiff(deep(4), photometric="separated")
    yield "TIFF extra-band", tiff(noise(*SIZE, 4), extrasamples=[0])
    yield "TIFF planar", tiff(noise(*SIZE, 3), planarconfig="separate")
    yield (
        "TIFF palette-16",
        tiff(
            noise(*SIZE),
            photometric="palette",
            colormap=noise(3, 256, top=1 << 16, dtype=np.uint16),
        ),
    )
    yield "TIFF min-is-white", tiff(noise(*SIZE), photometric="miniswhite")
    yield "TIFF min-is-white-16", tiff(deep(), photometric="miniswhite")
    yield "TIFF RGB-16", tiff(deep(3))
    yield "TIFF RGBA-16", tiff(deep(4), extrasamples=[2])
    yield "TIFF planar-16", tiff(deep(3), planarconfig="separate")
    yield "TIFF planar-16-zip", tiff(deep(3), planarconfig="separate", compression="zlib")
    yield "TIFF packed-12", packed_tiff(deep(top=4096), 12)
    yield "TIFF stated-12", tiff(deep(top=4096), {281: 4095})
    yield "TIFF stated-RGB-12", tiff(deep(3, top=4096), {281: 4095})
    yield "TIFF signed", tiff(noise(*SIZE, top=256, dtype=np.int16))
    yield (
        "TIFF signed-big-endian",
        tiff(noise(*SIZE, top=256, dtype=np.int16), byteorder=">", compression="zlib"),
    )
    for maxval in (100, 1000, 4095, 65535):
        yield f"PPM gray-{maxval}", netpbm(deep(top=maxval + 1), maxval)
        yield f"PPM RGB-{maxval}", netpbm(deep(3, top=maxval + 1), maxval)
    yield "JPEG2000 RGB-16", by_opencv(".jp2", deep(3))
    for name, pixels in (("gray", deep(top=1024)), ("RGB", deep(3, top=1024))):
        yield f"AVIF {name}-10", by_opencv(".avif", pixels, cv2.IMWRITE_AVIF_DEPTH, 10)
    for name, options in (("limited", {"range": "limited"}), ("444", {"subsampling": "4:4:4"})):
        yield f"AVIF {name}", encode(rgb, "AVIF", **options)
        yield f"AVIF gray-{name}", encode(rgb.convert("L"), "AVIF", **options)
    yield "PPM plain", netpbm(noise(*SIZE, 3), 255, plain=True)
    yield "PPM plain-16", netpbm(deep(3), 65535, plain=True)
    yield "AVIF LA", encode(rgba.convert("LA").convert("RGBA"), "AVIF", subsampling="4:0:0")
    bmp = encode(rgb, "BMP")
    for bits in (16, 32):
        rows = noise(SIZE[0], (SIZE[1] * bits + 31) // 32 * 4).tobytes()
        yield f"BMP {bits}-bit", bmp[:28] + struct.pack("<H", bits) + bmp[30:54] + rows


FILES = dict([*in_every_mode(), *in_every_orientation(), *of_other_kinds()])


def opencv(data, orient, flags=cv2.IMREAD_COLOR_RGB):
    flags |= 0 if orient else cv2.IMREAD_IGNORE_ORIENTATION
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def torchvision(data, orient):
    encoded = torch.frombuffer(bytearray(data), dtype=torch.uint8)
    decoded = decode_image(encoded, ImageReadMode.RGB, apply_exif_orientation=orient)
    return decoded.movedim(-3, -1).numpy()


def pillow(data, orient):
    image = opened(data)
    return np.asarray((PIL.ImageOps.exif_transpose(image) if orient else image).convert("RGB"))


def mmcv_pillow(data, orient):
    flag = "color" if orient else "color_ignore_orientation"
    return mmcv.imfrombytes(data, flag, channel_order="rgb", backend="pillow")


DECODERS = {
    "opencv": opencv,
    "opencv-gray": lambda data, orient: opencv(data, orient, cv2.IMREAD_GRAYSCALE)[..., None],
    "transformers": torchvision,
    "transformers-pillow": pillow,
    "mmcv-pillow": mmcv_pillow,
}


def pipeline(tool, **options):
    return sp.Pipeline(ReadAs(tool), sp.Convert("gray" if "gray" in tool else "rgb"), **options)


def outcome(tool, data, orient=True):
    """Return "equal", "different" or "refused", or "unread" if the decoder cannot read the file."""
    try:
        expected = DECODERS[tool](data, orient)
    except (RuntimeError, OSError, ValueError, TypeError, cv2.error):
        expected = None
    if expected is None:
        return "unread"
    try:
        actual = run(pipeline(tool, orient=orient), data)
    except sp.InputError as error:
        assert error.hint
        return "refused"
    return "equal" if np.array_equal(actual, expected) else "different"


def cells(**names):
    return {f"{format} {name}" for format in names for name in names[format].split()}


_BY_OPENCV = cells(
    AVIF="RGBA P+alpha frames+alpha gray-10 gray-limited",
    BMP="16-bit",
    GIF="partial",
    JPEG2000="YCbCr RGB-16",
    PNG="hidden-first",
    PPM="I F gray-100 RGB-100 gray-1000 RGB-1000 gray-4095 RGB-4095",
    TIFF="YCbCr LAB associated planar-LA planar-16-zip stated-12 stated-RGB-12 signed "
    "signed-big-endian tiled-3 tiled-6",
)
_BY_PILLOW = cells(
    JPEG2000="I;16",
    PNG="I;16",
    PPM="I I;16 gray-1000 gray-4095 gray-65535",
    TIFF="I;16 deep-3 deep-5 deep-6 palette-8 min-is-white-16 planar-16 packed-12 stated-12 "
    "stated-RGB-12 signed-big-endian",
)
REFUSED = {
    "opencv": _BY_OPENCV,
    "transformers": cells(GIF="frames frames+alpha partial", PNG="I;16 LA-16 RGB-16 RGBA-16"),
    "transformers-pillow": _BY_PILLOW,
    "mmcv-pillow": _BY_PILLOW,
}


def outcomes(tool, names=FILES, orient=True):
    found = {name: outcome(tool, FILES[name], orient) for name in names}
    kinds = ("equal", "different", "refused", "unread")
    return {kind: {name for name in found if found[name] == kind} for kind in kinds}


@pytest.mark.parametrize("tool", REFUSED)
def test_every_file_equals_the_decoders_or_is_one_of_those_refused(tool):
    found = outcomes(tool)
    assert not found["different"]
    assert found["refused"] == REFUSED[tool]
    assert {name for name in FILES if name.startswith("JPEG ")} <= found["equal"]


def test_gray_is_refused_only_for_colour_that_is_not_an_ordinary_jpeg():
    found = outcomes("opencv-gray")
    assert not found["different"]
    assert {"JPEG RGB", "JPEG 411", "PNG colourless", "TIFF I;16", "PNG LA"} <= found["equal"]
    for name in found["refused"] - _BY_OPENCV:
        assert np.ptp(opencv(FILES[name], True), axis=-1).any(), name
        assert not name.startswith("JPEG ") or opened(FILES[name]).mode == "CMYK"


@pytest.mark.parametrize("tool", DECODERS)
def test_without_orient_files_are_as_stored(tool):
    # Pillow and OpenCV rotate a TIFF whatever they are asked.
    names = [name for name, _ in in_every_orientation() if not name.startswith("TIFF")]
    found = outcomes(tool, names, orient=False)
    assert not found["different"] and {"JPEG exif-6", "PNG eXIf-before"} <= found["equal"]
    stored = run(pipeline(tool), FILES["TIFF exif-1"])
    for name in ("TIFF exif-6", "TIFF xmp"):
        assert_array_equal(run(pipeline(tool, orient=False), FILES[name]), stored)


@pytest.mark.parametrize(
    ("tool", "name"),
    [("transformers", "TIFF exif-6"), ("transformers", "TIFF I;16"), ("opencv", "TGA RGBA")],
)
def test_what_the_decoder_cannot_read_has_our_own_rules(tool, name):
    assert outcome(tool, FILES[name]) == "unread"
    own = run(sp.Pipeline(sp.Convert("rgb")), FILES[name])
    assert_array_equal(run(pipeline(tool), FILES[name]), own)


@pytest.mark.parametrize("tool", REFUSED)
@pytest.mark.parametrize(("colour", "channels"), [(0, 1), (2, 3)])
def test_bits_settles_what_a_deep_file_means(tool, colour, channels):
    samples = deep(channels, top=4096)
    expected = np.broadcast_to(samples >> 4, (*SIZE, 3))
    assert_array_equal(run(pipeline(tool, bits=12), png(samples, 16, colour)), expected)


@pytest.mark.parametrize(("tool", "name"), [("opencv", "TIFF LAB"), ("transformers", "GIF frames")])
def test_the_advice_of_a_refusal_works(tool, name):
    with pytest.raises(sp.InputError, match=r"samepix\.read\(path\)"):
        run(pipeline(tool), FILES[name])
    assert_array_equal(run(pipeline(tool), sp.read(FILES[name])), pillow(FILES[name], True))


@pytest.mark.parametrize("tool", ["opencv-gray", "ultralytics-gray"])
@pytest.mark.parametrize("name", ["JPEG RGB", "JPEG CMYK", "PNG P", "PNG RGBA", "PNG LA", "PNG 1"])
def test_a_pillow_image_becomes_pillows_gray(tool, name):
    expected = np.asarray(opened(FILES[name]).convert("L"))
    assert_array_equal(run(pipeline(tool), opened(FILES[name]))[..., 0], expected)


@pytest.mark.parametrize(
    "name",
    ["JPEG exif-5", "JPEG xmp", "PNG eXIf-after", "TIFF exif-6", "TIFF xmp", "WEBP exif-8"],
)
def test_ultralytics_applies_the_orientation_of_pillow_images(name):
    data = FILES[name]
    assert_array_equal(run(pipeline("ultralytics"), opened(data)), pillow(data, True))
    for unturned in (pipeline("ultralytics", orient=False), pipeline("opencv")):
        assert_array_equal(run(unturned, opened(data)), pillow(data, False))


@pytest.mark.parametrize("tool", ["ultralytics", "ultralytics-gray"])
def test_a_deep_pillow_image_that_ultralytics_would_clip(tool):
    image = PIL.Image.fromarray(deep())
    with pytest.raises(sp.PipelineError, match="bits=16"):
        run(pipeline(tool), image)
    assert_array_equal(run(pipeline(tool, bits=16), image)[..., 0], deep() >> 8)

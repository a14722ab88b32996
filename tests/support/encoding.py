"""Writers of image files, including kinds that Pillow reads but does not write."""

import io
import struct
import zlib

import numpy as np
import PIL.Image
import PIL.ImageOps
import tifffile

from tests.support.noise import noise

ORIENTATION = 274
XMP_ROTATED = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def photo(height=11, width=18):
    return PIL.Image.fromarray(noise(height, width, 3))


def encode(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def opened(data):
    return PIL.Image.open(io.BytesIO(data))


def exif(orientation):
    tags = PIL.Image.Exif()
    tags[ORIENTATION] = orientation
    return tags


def segment(marker, body):
    return struct.pack(">BBH", 255, marker, len(body) + 2) + body


def chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_header(height, width, depth=8, color_type=2):
    fields = struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", fields)


def packed_rows(samples, depth):
    bits = (samples.reshape(len(samples), -1, 1).astype(int) >> np.arange(depth)[::-1]) & 1
    return np.packbits(bits.reshape(len(samples), -1).astype(np.uint8), axis=1)


def png(samples, depth, color_type, before=b"", after=b""):
    """Return a PNG of any depth and colour type, with other chunks around its pixels."""
    packed = zlib.compress(np.pad(packed_rows(samples, depth), ((0, 0), (1, 0))).tobytes())
    pixels = chunk(b"IDAT", packed[:9]) + chunk(b"IDAT", packed[9:])
    return (
        png_header(*samples.shape[:2], depth, color_type) + before + pixels + after + chunk(b"IEND")
    )


def raw_profile(orientation):
    """Return EXIF as the text that ImageMagick puts in a PNG."""
    block = exif(orientation).tobytes()
    return f"\nexif\n{len(block):8}\n{block.hex()}\n".encode()


def tiff(samples, tags=None, **options):
    """Return a TIFF. ``tags`` maps the numbers of further tags to one short each."""
    file = io.BytesIO()
    options.setdefault("photometric", "rgb" if samples.ndim == 3 else "minisblack")
    if options.get("planarconfig") == "separate":
        samples = np.moveaxis(samples, -1, 0)
    extra = [(number, "H", 1, value) for number, value in (tags or {}).items()]
    tifffile.imwrite(file, samples, extratags=extra, metadata=None, **options)
    return file.getvalue()


def packed_tiff(samples, depth):
    """Return a gray TIFF whose samples are not whole bytes."""
    height, width = samples.shape
    strip = packed_rows(samples, depth).tobytes()
    tags = {256: width, 257: height, 258: depth, 259: 1, 262: 1, 273: 8, 279: len(strip)}
    entries = b"".join(struct.pack("<HHIH2x", number, 3, 1, tags[number]) for number in tags)
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(strip)) + strip + directory


def netpbm(samples, maxval, plain=False):
    """Return a PGM, or for three channels a PPM."""
    kind = (2 if plain else 5) + (samples.ndim == 3)
    header = f"P{kind}\n{samples.shape[1]} {samples.shape[0]}\n{maxval}\n".encode()
    if plain:
        return header + " ".join(map(str, samples.ravel())).encode() + b"\n"
    return header + samples.astype(">u2" if maxval > 255 else "u1").tobytes()


def heic(image, orientation=1):
    """Return a lossless HEIC. As from an iPhone, both the container and EXIF have the rotation."""
    import pillow_heif

    file = io.BytesIO()
    lossless = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}
    frames = pillow_heif.from_pillow(image) if isinstance(image, PIL.Image.Image) else image
    frames.save(file, exif=exif(orientation).tobytes(), **lossless)
    return file.getvalue()


def jxl(image, **options):
    import pillow_jxl  # noqa: F401

    return encode(image, "JXL", lossless=True, **options)


def upright(pixels, orientation):
    image = PIL.Image.fromarray(pixels)
    image.getexif()[ORIENTATION] = orientation
    return np.asarray(PIL.ImageOps.exif_transpose(image))

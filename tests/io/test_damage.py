"""Files that are flawed but have every pixel, files that lack some, and files that are no image."""

import base64
import gzip
import io
import struct
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_array_equal

import samepix as sp
from tests.support.encoding import chunk, encode, opened, photo, png, png_header, segment, tiff
from tests.support.noise import noise

END = b"\xff\xd9"
PIXELS = noise(7, 13, 3)


def rgb(image):
    return sp.Pipeline(sp.Convert("rgb"))(image, device="reference").numpy()[0]


def by_pillow(data):
    return np.asarray(opened(data).convert("RGB"))


def refusal(given):
    with pytest.raises(sp.InputError) as caught:
        rgb(given)
    return caught.value


# JPEG

JPEGS = pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimize": True, "quality": 100},
        {"progressive": True},
        {"optimize": True, "restart_marker_rows": 1},
        {"restart_marker_blocks": 1},
        {"restart_marker_blocks": 2, "progressive": True},
    ],
    ids=str,
)


@JPEGS
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_jpeg_without_its_end_marker_has_all_its_pixels(mode, options):
    flat = [PIL.Image.new("RGB", (n, 20), colour) for n in (32, 64) for colour in ("white", "gray")]
    for image in (*(photo(17 + n, 40) for n in range(8)), *flat):
        data = encode(image.convert(mode), "JPEG", **options)
        for ending in (b"", b"\xff", segment(0xFE, b"comment")):
            assert_array_equal(rgb(data.removesuffix(END) + ending), by_pillow(data))


@JPEGS
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_jpeg_that_lacks_any_more_is_refused(mode, options):
    data = encode(photo(16, 32).convert(mode), "JPEG", **options).removesuffix(END)
    for length in range(data.index(b"\xff\xda"), len(data)):
        with pytest.raises(sp.InputError, match="truncated"):
            sp.read(data[:length])


@JPEGS
def test_a_truncated_jpeg_that_is_padded_with_zeros(options):
    data = encode(photo(64, 64), "JPEG", **options)
    assert_array_equal(rgb(data + bytes(9999)), by_pillow(data))
    for lost in (10, 500):
        assert "truncated" in refusal(data[:-lost] + bytes(9999)).reason


@pytest.mark.parametrize("quality", [5, 95, 100])
def test_lost_bits_are_noticed_even_if_they_hardly_show(quality):
    for side in range(17, 146, 16):  # one pixel of the last block is within the image
        data = encode(photo(3, 4).resize((side, side)), "JPEG", quality=quality)
        for lost in (3, 4, 5):
            assert "truncated" in refusal(data[:-lost]).reason


def test_zeros_that_encode_a_blank_margin_are_not_padding():
    endings = set()
    for rows in range(8, 200, 8):
        page = PIL.Image.new("L", (256, 400), "white")
        page.paste(photo(2, 2).resize((8, rows)))
        data = encode(page, "JPEG", optimize=True)
        endings.add(data[-66:-2])
        assert_array_equal(rgb(data.removesuffix(END)), by_pillow(data))
    assert bytes(64) in endings


def with_scans(count):
    data = encode(photo(), "JPEG", progressive=True)
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    return data[:-2] + last_scan * (count - data.count(b"\xff\xda")) + END


def test_too_many_scans_are_refused():
    assert rgb(with_scans(500)).shape == (11, 18, 3)
    data = with_scans(501)
    for given in (data, data.removesuffix(END), opened(data)):
        assert "more than 500 scans" in refusal(given).reason


def test_too_many_scans_in_a_later_picture_of_an_mpo():
    image = opened(encode(photo(), "MPO", save_all=True, append_images=[photo()]))
    image.seek(1)
    image = opened(image.fp.getvalue()[: image.offset] + with_scans(501))
    assert rgb(image).shape == (11, 18, 3)
    image.seek(1)
    assert "more than 500 scans" in refusal(image).reason


def test_only_the_images_own_scans_are_counted():
    data = encode(photo(), "JPEG", progressive=True)
    padded = data[:2] + segment(0xFE, with_scans(600)[:60000]) + data[2:] + with_scans(600)
    assert_array_equal(rgb(padded), by_pillow(data))


# PNG and others

BOMB = zlib.compress(bytes(80 << 20))
IGNORED_CHUNKS = {
    "profile": chunk(b"iCCP", b"name\0\0" + BOMB),
    "zTXt": chunk(b"zTXt", b"Comment\0\0" + BOMB),
    "iTXt": chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + BOMB),
    "exif text": chunk(b"zTXt", b"Raw profile type exif\0\0" + BOMB),
    "many texts": chunk(b"zTXt", b"Comment\0\0" + zlib.compress(bytes(1 << 19))) * 200,
    "checksum": chunk(b"tEXt", b"Comment\0text")[:-4] + bytes(4),
    "short": chunk(b"pHYs", b"\0") + chunk(b"gAMA") + chunk(b"eXIf") + chunk(b"zTXt", b"a\0\7"),
}


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("kind", IGNORED_CHUNKS)
def test_png_chunks_that_hold_no_pixels_are_neither_checked_nor_inflated(kind, place):
    data = png(PIXELS, 8, 2, **{place: IGNORED_CHUNKS[kind]})
    assert_array_equal(rgb(data), PIXELS)
    tracemalloc.start()
    try:
        sp.read(data)
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("format", "lost"), [("PNG", 1), ("PNG", 12), ("PNG", 16), ("GIF", 1), ("BMP", 2)]
)
def test_a_lost_trailer_costs_no_pixel(format, lost):
    data = encode(photo(), format)
    assert_array_equal(rgb(data[:-lost]), by_pillow(data))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM"])
def test_trailing_garbage_is_ignored(format):
    data = encode(photo(), format)
    assert_array_equal(rgb(data + noise(999).tobytes()), by_pillow(data))


@pytest.mark.parametrize("level", [0, 0xA5, 255])
def test_a_png_whose_stream_ends_between_rows(level):
    data = png(np.full((7, 13), level), 8, 0)
    assert (rgb(data) == level).all()
    taller = png_header(8, 13, 8, 0)
    assert "truncated" in refusal(taller + data[len(taller) :]).reason


@pytest.mark.parametrize("height", [1, 2, 3, 4, 9])
@pytest.mark.parametrize("width", [1, 2, 9])
def test_interlaced_png(height, width):
    pixels = noise(height, width)
    grids = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    passes = [pixels[y::down, x::across] for y, x, down, across in (*grids, (1, 0, 2, 1))]
    rows = [b"\0" + row.tobytes() for each in passes for row in each if row.size]
    fields = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 1)

    def file(rows):
        stream = chunk(b"IDAT", zlib.compress(b"".join(rows)))
        return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", fields) + stream + chunk(b"IEND")

    assert_array_equal(rgb(file(rows))[..., 0], pixels)
    refusal(file(rows[:-1]))


def test_damaged_png_pixels_are_refused_whatever_pillow_was_told(monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    data = bytearray(encode(photo(), "PNG"))
    data[-40] ^= 1
    assert "damaged" in refusal(data).reason
    palette = bytearray(encode(photo().quantize(4), "PNG"))
    palette[palette.index(b"PLTE") + 5] ^= 1
    assert "checksum of PLTE" in refusal(palette).reason


# What a file is


def zipped():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("photo.png", encode(photo(), "PNG"))
    return file.getvalue()


def with_thumbnail(**options):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(PIXELS, subfiletype=1, **options)
        writer.write(noise(70, 130, top=256, dtype=np.uint16))
    return file.getvalue()


def canon_raw():
    data = encode(photo(), "TIFF")
    entries = 2 + 12 * data[8] + 4
    moved = struct.pack("<I", len(data))
    return data[:4] + moved + b"CR\2\0" + data[12:] + data[8 : 8 + entries]


BANDS = {"photometric": "minisblack", "planarconfig": "separate"}
KINDS = [
    ("3 band(s) of float32", tiff(PIXELS.astype(np.float32))),
    ("1 band(s) of float64", tiff(PIXELS[..., 0].astype(float), bigtiff=True)),
    ("1 band(s) of int8", tiff(PIXELS[..., 0].astype(np.int8))),
    ("5 band(s) of uint8", tiff(noise(7, 13, 5), photometric="minisblack", planarconfig="contig")),
    ("5 band(s) of uint8", tiff(noise(7, 13, 5), compression="zlib", **BANDS)),
    ("13 band(s) of uint16", tiff(noise(7, 9, 13, top=256, dtype=np.uint16), **BANDS)),
    ("camera raw", tiff(PIXELS, {50706: 1})),
    ("camera raw", with_thumbnail(subifds=1)),
    ("camera raw", canon_raw()),
    ("camera raw", b"FUJIFILMCCD-RAW " + bytes(99)),
    ("camera raw", b"\0\0\0\x10ftypcrx \0\0\0\1" + bytes(99)),
    ("only a thumbnail", with_thumbnail()),
    ("PDF", encode(photo(), "PDF")),
    ("SVG", b'<?xml version="1.0"?>\n<!-- a note -->\n<svg xmlns="http://www.w3.org/2000/svg"/>'),
    ("SVG", b"<svg/>"),
    ("DICOM", bytes(128) + b"DICM" + bytes(99)),
    ("OpenEXR", b"v/1\x01\2\0\0\0channels\0"),
    ("archive", zipped()),
    ("archive", gzip.compress(b"photo")),
    ("HTML", b"\n<!DOCTYPE html><html><body><svg/></body></html>"),
    ("text", "légende\n".encode()),
    ("base64", base64.b64encode(encode(photo(), "JPEG"))),
    ("Git LFS", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"),
    ("not an image that Pillow can read", bytes(range(1, 256))),
]


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize(("name", "data"), KINDS, ids=[name for name, _ in KINDS])
def test_an_error_names_what_a_file_is(name, data):
    error = refusal(data)
    assert name in error.reason and "video" not in str(error)


def test_a_pillow_image_of_a_raw_files_thumbnail_is_refused():
    assert "camera raw" in refusal(opened(with_thumbnail(subifds=1))).reason
    pages = opened(with_thumbnail())
    pages.seek(1)
    assert sp.Pipeline().shapes(pages) == [(70, 130)]


@pytest.mark.parametrize("container", ["mp4", "mov", "matroska", "avi", "mpegts", "mpeg"])
def test_a_video_is_called_one_with_advice_for_python_only(container):
    av, file = pytest.importorskip("av"), io.BytesIO()
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream("mpeg2video", rate=25, width=32, height=32)
        output.mux(stream.encode(av.VideoFrame.from_image(photo(32, 32))) + stream.encode())
    error = refusal(file.getvalue())
    assert "it is a video" in error.reason
    assert (error.hint, error.hint.command_line) == ("use samepix.read_video", "")


def test_text_that_is_no_path_gets_a_short_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = base64.b64encode(encode(photo(200, 200), "JPEG")).decode()
    url = "https://example.invalid/cat.jpg"
    for given, cause in [
        (f"data:image/jpeg;base64,{text}", "data: URL.*b64decode"),
        ("data:,", "data: URL"),
        (text, "too long for a path.*b64decode"),
        (url, "never fetched.*bytes"),
        (Path(url), "never fetched"),
    ]:
        with pytest.raises(sp.InputError, match=cause) as caught:
            rgb(given)
        assert len(str(caught.value)) < 200
    Path("data:1.png").write_bytes(png(PIXELS, 8, 2))
    assert_array_equal(rgb("data:1.png"), PIXELS)

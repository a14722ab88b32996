"""Files, encoded bytes and Pillow images."""

import io
import os
import struct
import subprocess
import threading
import zlib

import cv2
import numpy as np
import PIL.Image
import PIL.ImageFile
import PIL.ImageOps
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.core.limits import LIMITS
from samepix.io import decoding
from samepix.io.files import file_source
from samepix.io.formats.base import StrictStream
from samepix.io.pillow_images import pillow_source
from samepix.io.source import ReadOptions
from tests.support.cases import run
from tests.support.encoding import (
    ORIENTATION,
    chunk,
    encode,
    exif,
    photo,
    png,
    png_header,
    raw_profile,
    segment,
    upright,
)
from tests.support.noise import noise

AS_IS = sp.Pipeline()
RGB = sp.Pipeline(sp.Convert("rgb"))
STORED = sp.Pipeline(sp.Convert("rgb"), orient=False)


def by_opencv(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)


def by_pillow(data, mode="RGB"):
    return np.asarray(PIL.Image.open(io.BytesIO(data)).convert(mode))


@pytest.fixture
def decodes(monkeypatch):
    """Record the files that are decoded."""
    seen, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda *given: (seen.append(given), decode(*given))[1])
    return seen


# Formats and modes


@pytest.mark.parametrize(
    ("colour", "channels", "format", "depth"),
    [
        *[(0, 1, "gray", depth) for depth in (1, 2, 4, 8, 16)],
        *[(2, 3, "rgb", depth) for depth in (8, 16)],
        *[(3, 1, "rgb", depth) for depth in (1, 2, 4, 8)],
        *[(4, 2, "rgba", depth) for depth in (8, 16)],
        *[(6, 4, "rgba", depth) for depth in (8, 16)],
    ],
)
def test_every_kind_of_png_equals_opencv(colour, channels, format, depth):
    palette = chunk(b"PLTE", noise(1 << depth, 3).tobytes()) if colour == 3 else b""
    data = png(noise(7, 13, channels, top=1 << depth, dtype=int), depth, colour, palette)
    assert sp.read(data).format == format
    assert_array_equal(run(RGB, data), by_opencv(data))


@pytest.mark.parametrize(
    ("colour", "channels", "depth"),
    [(0, 1, 1), (0, 1, 2), (0, 1, 4), (0, 1, 8), (0, 1, 16), (2, 3, 8), (2, 3, 16)],
)
def test_a_transparent_colour_becomes_alpha(colour, channels, depth):
    samples = noise(7, 13, channels, top=1 << depth, dtype=int)
    key = samples[0, 0] = samples[3, 4] = samples.max(axis=(0, 1))
    data = png(samples, depth, colour, chunk(b"tRNS", key.astype(">u2").tobytes()))
    pixels = run(sp.Pipeline(sp.Convert("rgba")), data)
    assert_array_equal(pixels[..., :3], by_opencv(data))
    assert_array_equal(pixels[..., 3], np.where((samples == key).all(axis=-1), 0, 255))


def test_a_palette_keeps_its_transparency():
    palette, indices = noise(16, 4), noise(7, 13, top=16, dtype=int)
    tables = chunk(b"PLTE", palette[:, :3].tobytes()) + chunk(b"tRNS", palette[:, 3].tobytes())
    assert_array_equal(run(AS_IS, png(indices, 4, 3, tables)), palette[indices])


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"subsampling": 0}),
        ("MPO", "RGB", {"save_all": True, "append_images": [photo(5, 5)]}),
        ("PNG", "RGB", {"save_all": True, "append_images": [photo().rotate(180)]}),
        ("GIF", "P", {"transparency": 3}),
        ("GIF", "P", {"save_all": True, "append_images": [photo().rotate(180)]}),
        ("TIFF", "CMYK", {"compression": "tiff_lzw"}),
        ("TIFF", "1", {"compression": "group4"}),
        ("TIFF", "RGB", {"compression": "jpeg"}),
        ("TIFF", "LA", {}),
        ("TIFF", "F", {}),
        ("BMP", "1", {}),
        ("BMP", "P", {}),
        ("TGA", "RGBA", {"compression": "tga_rle"}),
        ("WEBP", "RGBA", {"lossless": True}),
        ("ICO", "RGBA", {"sizes": [(16, 16)]}),
        ("XBM", "1", {}),
        *[(format, "RGB", {}) for format in ("AVIF", "BMP", "DDS", "JPEG2000", "PCX", "PPM")],
        *[(format, "RGB", {}) for format in ("QOI", "SGI", "TGA", "TIFF", "WEBP")],
    ],
)
def test_formats_equal_pillow_whatever_their_name(format, mode, options, tmp_path):
    data = encode(photo(19, 22).convert(mode), format, **options)
    path = tmp_path / "misnamed.jpg"
    path.write_bytes(data)
    for given in (path, data):
        assert_array_equal(run(sp.Pipeline(sp.Convert("rgba")), given), by_pillow(data, "RGBA"))


@pytest.mark.parametrize(
    ("mode", "target"),
    [
        *[(mode, "L") for mode in ("1", "L")],
        *[(mode, "RGB") for mode in ("P", "RGB", "RGBX", "CMYK", "YCbCr", "HSV", "LAB")],
        *[(mode, "RGBA") for mode in ("LA", "PA", "RGBA", "RGBa")],
    ],
)
def test_pillow_modes_convert_as_pillow_does(mode, target):
    source = PIL.Image.fromarray(noise(5, 7, 4))
    image = (source if target == "RGBA" else source.convert("RGB")).convert(mode)
    assert_array_equal(run(AS_IS, image), np.asarray(image.convert(target)))
    assert image.mode == mode


def test_premultiplied_gray_is_restored():
    image = PIL.Image.new("La", (1, 1), (51, 51))
    assert run(AS_IS, image).tolist() == [[[255, 255, 255, 51]]]


@pytest.mark.parametrize("shape", [(2100, 2050, 3), (4200, 4100)])
def test_images_in_several_of_pillows_blocks(shape):
    pixels = np.resize(noise(9973), shape)
    assert np.array_equal(run(AS_IS, PIL.Image.fromarray(pixels).copy()), pixels)


@pytest.mark.parametrize(("pitch", "direction"), [(7, 1), (12, 1), (7, -1)])
def test_pillow_images_over_borrowed_memory(pitch, direction):
    memory = noise(5, pitch)
    image = PIL.Image.frombuffer("L", (7, 5), memory, "raw", "L", pitch, direction)
    assert_array_equal(run(AS_IS, image), memory[::direction, :7])


def test_a_pillow_image_is_read_in_place_and_outlives_its_closing():
    image, expected = photo(), np.array(photo())
    (plane,) = pillow_source(image, ReadOptions()).pixels(False)
    image.putpixel((0, 0), (1, 2, 3))
    expected[0, 0] = 1, 2, 3
    image.close()
    reuse = [PIL.Image.new("RGB", (18, 11), "white") for _ in range(8)]
    assert_array_equal(plane.as_array()[0], expected, err_msg=f"beside {len(reuse)} new images")


def test_a_result_does_not_follow_its_pillow_image(device):
    image = photo()
    batch = AS_IS(image, device=device)
    image.paste((9, 9, 9), (0, 0, 18, 11))
    assert (AS_IS(image, device=device).numpy() == 9).all()
    assert_array_equal(batch.numpy()[0], np.asarray(photo()))


@pytest.mark.parametrize(
    "inserted",
    [
        b"stray",
        b"\xff\xff\xff",
        b"\xff\x00\x07",
        b"\xff\xd0",
        b"\xff\xfe\x00\x00",
        segment(0xE1, b"Exif\0\0" + encode(photo(4, 4), "JPEG")),  # as a thumbnail lies there
        segment(0xE2, bytes(65533)) * 3,
    ],
    ids=lambda inserted: inserted[:4].hex(),
)
def test_untidy_jpeg_headers_are_read_as_pillow_reads_them(inserted, tmp_path):
    clean, path = encode(photo(), "JPEG"), tmp_path / "photo.jpg"
    for marker in (b"\xff\xdb", b"\xff\xc4", b"\xff\xda"):
        path.write_bytes(clean.replace(marker, inserted + marker, 1) + b"trailer")
        assert_array_equal(run(RGB, path), by_pillow(clean))


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"keep_rgb": True}], ids=str)
def test_a_damaged_jpeg_is_refused_or_has_pillows_pixels(options):
    clean, dice = encode(photo(19, 22), "JPEG", **options), np.random.default_rng(0)
    decoded = 0
    for place in dice.integers(3, clean.index(b"\xff\xda") + 14, 150):
        data = clean[:place] + dice.bytes(1) + clean[place + 1 :]
        try:
            expected = by_pillow(data)
        except OSError:
            with pytest.raises(sp.InputError):
                run(RGB, data)
        else:
            assert_array_equal(run(RGB, data), expected)
            decoded += 1
    assert 0 < decoded < 150


def test_a_jpeg_larger_than_pillows_blocks():
    data = encode(photo().resize((2100, 2050)), "JPEG")
    assert np.array_equal(run(AS_IS, data), by_pillow(data))


def test_the_container_never_changes_the_result(device, tmp_path):
    image, path = photo(37, 53), tmp_path / "photo.png"
    image.save(path)
    data, array = path.read_bytes(), np.asarray(image)
    inputs = [array, image, path, str(path), data, bytearray(data), memoryview(data), sp.read(path)]
    resize = sp.Resize((20, 24), filter="bicubic", like="pillow")
    batch = sp.Pipeline(sp.Convert("rgb", source="rgb"), resize)(inputs, device=device).numpy()
    assert_array_equal(batch, [np.asarray(image.resize((24, 20)))] * len(inputs))


def test_gray_palette_and_alpha_files_share_a_batch(device):
    files = [encode(photo().convert(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGBA")]
    assert_array_equal(RGB(files, device=device).numpy(), [by_opencv(data) for data in files])


@pytest.mark.parametrize("name", ["no suffix", "猫 ü.eps", "-%d{0}[b].png", "a\nb", "\udcff.png"])
def test_any_file_name(name, tmp_path):
    path = tmp_path / name
    with pytest.raises(sp.InputError, match="No such file") as missing:
        sp.read(path)
    assert str(missing.value).isprintable()
    path.write_bytes(encode(photo(), "PNG"))
    assert_array_equal(run(RGB, str(path)), np.asarray(photo()))


def test_an_open_file_is_read_whole_and_keeps_its_position(tmp_path):
    path = tmp_path / "photo.png"
    photo().save(path)
    with path.open("rb") as on_disk:
        for file in (on_disk, io.BytesIO(path.read_bytes())):
            file.seek(5)
            assert_array_equal(run(RGB, file), np.asarray(photo()))
            assert_array_equal(run(RGB, sp.read(file)), np.asarray(photo()))
            assert file.tell() == 5
    with path.open() as text, pytest.raises(sp.InputError) as refusal:
        run(RGB, text)
    assert (refusal.value.file, refusal.value.hint) == (str(path), "open it with the mode 'rb'")


def test_a_pipe_is_read_once(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_bytes, args=[encode(photo(), "PNG")])
    writer.start()
    assert_array_equal(run(RGB, path), np.asarray(photo()))
    writer.join()


# Orientation


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("JPEG", {}),
        ("PNG", {}),
        ("WEBP", {}),
        ("AVIF", {}),
        ("TIFF", {}),
        ("TIFF", {"compression": "tiff_lzw"}),
    ],
)
def test_orientation_is_applied_or_ignored_as_asked(format, options, orientation):
    data = encode(photo(), format, exif=exif(orientation), **options)
    stored = by_pillow(encode(photo(), format, **options))
    expected = upright(stored, orientation)
    assert_array_equal(run(RGB, data), expected)
    assert_array_equal(run(STORED, data), stored)
    assert_array_equal(run(RGB, sp.read(data, orient=False)), stored)
    image = sp.read(data)
    assert RGB.shapes(data) == [(image.height, image.width, 3)] == [expected.shape]


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("start", [b"II*\0", b"MM\0*"])
@pytest.mark.parametrize(("kind", "values"), [(3, "H"), (4, "I"), (3, "HH"), (4, "II")])
def test_orientation_in_either_byte_order_and_any_integer(start, kind, values):
    order = "<" if start.startswith(b"II") else ">"
    numbers = struct.pack(order + values, *[6] * len(values))
    field = numbers if len(numbers) <= 4 else struct.pack(order + "I", 26)
    block = start + struct.pack(order + "IHHHI4sI", 8, 1, ORIENTATION, kind, len(values), field, 0)
    data = encode(photo(), "JPEG", exif=b"Exif\0\0" + block + numbers)
    assert PIL.Image.open(io.BytesIO(data)).getexif()[ORIENTATION] == 6
    assert_array_equal(run(RGB, data), np.rot90(by_pillow(data), -1))


def test_rotated_photos_resize_as_upright_ones(device):
    files = [encode(photo(40, 66), "JPEG", exif=exif(tag)) for tag in range(1, 9)]
    pipe = sp.Pipeline(sp.Resize((17, 23), filter="bilinear", like="opencv"))
    expected = [cv2.resize(by_opencv(data), (23, 17)) for data in files]
    assert_array_equal(pipe(files, device=device).numpy(), expected)


def test_points_map_back_to_the_upright_image(tmp_path):
    path = tmp_path / "sideways.jpg"
    photo(2, 6).save(path, exif=exif(6))
    pipe = sp.Pipeline(sp.Resize(shorter=4, filter="nearest", like="pillow"))
    for given in (path, path.read_bytes()):
        result = pipe(given, device="reference")[0]
        assert result.shape == (12, 4, 3)
        assert result.to_source([4, 12]).tolist() == [2, 6]


def test_pillow_images_are_not_rotated():
    data = encode(photo(), "JPEG", exif=exif(6))
    assert_array_equal(run(RGB, PIL.Image.open(io.BytesIO(data))), by_pillow(data))


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("kind", [b"eXIf", b"tEXt", b"zTXt", b"iTXt"])
def test_png_exif_is_found_on_either_side_of_the_pixels(kind, place):
    block, pixels = exif(6).tobytes(), noise(4, 9, 3)
    text = raw_profile(6)
    body = {
        b"eXIf": block.removeprefix(b"Exif\0\0"),
        b"tEXt": b"Raw profile type exif\0" + text,
        b"zTXt": b"Raw profile type exif\0\0" + zlib.compress(text),
        b"iTXt": b"Raw profile type exif\0\1\0en\0\0" + zlib.compress(text),
    }[kind]
    data = png(pixels, 8, 2, **{place: chunk(kind, body)})
    assert_array_equal(run(RGB, data), np.rot90(pixels, -1))


@pytest.mark.parametrize("orientation", [0, 9, 65535])
def test_an_invalid_orientation_is_ignored(orientation):
    data = encode(photo(), "JPEG", exif=exif(orientation))
    assert_array_equal(run(RGB, data), by_pillow(data))


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_damaged_exif_does_not_fail_a_good_photo(format):
    tags = exif(1)
    tags.update({271: "maker", 282: 72.0, 296: 2})
    whole, expected = tags.tobytes(), by_pillow(encode(photo(), format))
    orientation_at = whole.index(struct.pack(">H", ORIENTATION)) + 9
    cut = [whole[:length] for length in range(6, len(whole), 3)]
    changed = [
        whole[:at] + bytes([value]) + whole[at + 1 :]
        for at in range(6, len(whole))
        for value in (1, 2, 255)
        if not orientation_at - 7 <= at <= orientation_at
    ]
    for block in cut + changed:
        assert_array_equal(run(RGB, encode(photo(), format, exif=block)), expected)


# Decoding late, and on threads


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_shapes_decodes_nothing_and_a_call_decodes_once(format, decodes):
    data = encode(photo(), format)
    unloaded = PIL.Image.open(io.BytesIO(data))
    assert RGB.shapes([data, unloaded]) == [(11, 18, 3)] * 2
    assert unloaded.tile and not decodes
    run(RGB, data)
    assert len(decodes) == 1


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts Linux's descriptors")
def test_waiting_files_are_not_held_open(tmp_path):
    path = tmp_path / "photo.tiff"
    photo().save(path)
    before = len(os.listdir("/proc/self/fd"))
    sources = [file_source(path, ReadOptions()) for _ in range(20)]
    planes = [source.decode() for source in sources[:10]]
    assert len(planes) == 10 and len(os.listdir("/proc/self/fd")) <= before


def test_files_decode_at_the_same_time(threads, monkeypatch):
    threads(4)
    both, decode = threading.Barrier(2, timeout=20), decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda *given: (both.wait(), decode(*given))[1])
    files = [encode(PIL.Image.new("L", (3, 3), value), "PNG") for value in (7, 9)]
    assert AS_IS(files, device="reference").numpy()[:, 0, 0].tolist() == [7, 9]


def test_one_unloaded_pillow_image_many_times_in_a_batch(threads):
    threads(4)
    data = encode(photo(300, 400).convert("P"), "PNG")
    for _ in range(10):
        batch = RGB([PIL.Image.open(io.BytesIO(data))] * 8, device="reference")
        assert (batch.numpy() == by_pillow(data)).all()


@pytest.mark.parametrize("replacement", [photo(12, 18), photo().convert("L"), photo().rotate(180)])
@pytest.mark.parametrize("suffix", ["bmp", "jpg", "png"])
def test_a_file_that_changes_after_its_header_was_read(replacement, suffix, tmp_path):
    path = tmp_path / f"photo.{suffix}"
    photo().save(path)
    os.utime(path, (0, 0))
    source = file_source(path, ReadOptions())
    replacement.save(path)
    with pytest.raises(sp.InputError, match=rf"photo\.{suffix}: the file changed"):
        source.decode()


def test_a_buffer_that_changes_after_its_header_was_read():
    buffer = bytearray(encode(photo(), "JPEG"))
    source = file_source(buffer, ReadOptions())
    buffer[:] = encode(photo(11, 900), "JPEG")
    with pytest.raises(sp.InputError, match="the file changed"):
        source.decode()


# Bad input


def test_an_empty_read_at_the_end_counts_as_truncation():
    stream = StrictStream(io.BytesIO(b"ab"))
    stream.needs_more = True
    assert (stream.read(0), stream.read(2)) == (b"", b"ab")
    with pytest.raises(sp.InputError, match="truncated"):
        stream.read(0)  # as Pillow 13.1 does


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("tolerant", [False, True])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "TGA"])
def test_truncated_files_are_refused_by_name(format, tolerant, tmp_path, monkeypatch):
    monkeypatch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", tolerant)
    data, path = encode(photo(40, 50), format), tmp_path / "cut"
    for length in (1, 9, 30, len(data) // 2, len(data) - 60):
        path.write_bytes(data[:length])
        with pytest.raises(sp.InputError) as refusal:
            RGB([photo(), path], device="reference")
        assert str(refusal.value).startswith(f"image 1: {path}: ")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"<html>Not found</html>", "not an image"),
        (encode(photo(40, 50), "JPEG")[:-200], "the file is truncated"),
        (png_header(4, 4) + chunk(b"IDAT", b"not deflate") + chunk(b"IEND"), "cannot be decoded"),
        (png_header(0, 4) + chunk(b"IDAT") + chunk(b"IEND"), "the header is truncated or damaged"),
        (b"\x89HDF\r\n\x1a\n" + bytes(64), "HDF5 is not read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_bytes_name_their_index_and_cause(content, cause):
    with pytest.raises(sp.InputError, match=f"^image 3: {cause}"):
        AS_IS([noise(3, 4, 4, 3), content], device="reference")


def test_paths_that_are_not_files(tmp_path):
    for path, cause in [(tmp_path, "Is a directory"), ("", "No such file"), ("a\0b", "null")]:
        with pytest.raises(sp.InputError, match=cause):
            sp.read(path)
    with pytest.raises(sp.InputError, match="or a binary file, not int"):
        sp.read(3)


def test_eps_never_starts_a_program(monkeypatch):
    started = []
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **kwargs: started.append(args))
    data = encode(photo(), "EPS")
    fields = [
        (3, 60, b"\1\0"),
        (3, 20, b"\0\22"),
        (3, 30, b"\0\13"),
        (3, 120, b"\5"),
        (8, 10, data),
    ]
    wrapped = b"".join(struct.pack(">BBBH", 28, *tag, len(body)) + body for *tag, body in fields)
    for given in (data, PIL.Image.open(io.BytesIO(data)), wrapped):
        with pytest.raises(sp.InputError, match=r"(EPS|IPTC) is not read"):
            run(RGB, given)
    assert not started


def test_unusable_pillow_images(tmp_path):
    path = tmp_path / "photo.png"
    photo().save(path)
    with PIL.Image.open(path) as unloaded:
        pass
    closed = photo()
    closed.close()
    empty = PIL.Image.new("RGB", (0, 4))
    for image, cause in [(unloaded, "png: .*closed"), (closed, "closed"), (empty, "no pixels")]:
        with pytest.raises(sp.InputError, match=f"^image 0: .*{cause}"):
            run(RGB, image)


def test_a_huge_header_is_refused_before_any_allocation(decodes):
    late_exif = chunk(b"tEXt", b"Raw profile type exif\0")
    data = png_header(200_000, 200_000) + chunk(b"IDAT") + late_exif + chunk(b"IEND")
    for attempt in (sp.read, RGB.shapes, lambda data: run(RGB, data)):
        with pytest.raises(sp.InputError, match=r"200000x200000 is past the limit pixels="):
            attempt(data)
    assert not decodes


def test_a_phones_200_megapixels_are_within_the_limits():
    small = encode(photo(), "JPEG")
    data = small.replace(struct.pack(">BHH", 8, 11, 18), struct.pack(">BHH", 8, 12240, 16320))
    assert RGB.shapes(data) == [(12240, 16320, 3)]


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_our_limit_rules_and_pillows_is_left_alone(format, monkeypatch):
    data = encode(photo(), format)
    expected = by_pillow(data)
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 10)
    assert_array_equal(run(RGB, data), expected)
    assert PIL.Image.MAX_IMAGE_PIXELS == 10
    monkeypatch.setattr(LIMITS, "pixels", 11 * 18 - 1)
    with pytest.raises(sp.InputError, match=r"set_limits\(pixels="):
        sp.read(data)

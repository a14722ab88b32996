"""HEIF, JPEG XL and AVIF, whose decoders may be absent."""

import subprocess
import sys

import numpy as np
import PIL.Image
import pillow_heif
import pillow_jxl
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.core.limits import LIMITS
from tests.support.encoding import encode, exif, heic, jxl, opened, photo, upright
from tests.support.noise import noise

PIXELS = np.asarray(photo(64, 96))
ORIENTATIONS = pytest.mark.parametrize("orientation", range(1, 9))


def pixels_of(data, *ops, **options):
    return sp.Pipeline(*ops, **options)(data, device="reference").numpy()[0]


def assert_rotated_once(data, stored, orientation):
    assert_array_equal(pixels_of(data), upright(stored, orientation))
    assert_array_equal(pixels_of(data, orient=False), stored)


@ORIENTATIONS
def test_heic_is_rotated_once(orientation):
    assert_rotated_once(heic(photo(64, 96), orientation), PIXELS, orientation)


@pytest.mark.parametrize(("mode", "channels"), [("I;16", 1), ("RGB;16", 3), ("RGBA;16", 4)])
def test_ten_bit_heic(mode, channels):
    samples = noise(64, 96, channels, top=1024, dtype=np.uint16)
    data = heic(pillow_heif.from_bytes(mode, (96, 64), (samples << 6).tobytes()))
    to = {1: "gray", 3: "rgb", 4: "rgba"}[channels]
    assert_array_equal(pixels_of(data, sp.Convert(to)), samples >> 2)


@ORIENTATIONS
def test_avif_is_rotated_by_its_container(orientation):
    data = encode(photo(), "AVIF", exif=exif(orientation))
    assert (b"irot" in data or b"imir" in data) == (orientation != 1)
    assert_rotated_once(data, np.asarray(opened(data)), orientation)


def recompressed(jpeg):
    """Return a JPEG in JPEG XL. libjxl copies its orientation to the codestream."""
    settings = {"lossless": False, "quality": 90, "decoding_speed": 0, "effort": 3}
    encoder = pillow_jxl.Encoder(
        mode="RGB", use_container=True, use_original_profile=True, num_threads=1, **settings
    )
    return bytes(encoder(jpeg, *opened(jpeg).size, jpeg_encode=True))


@ORIENTATIONS
def test_jpeg_xl_is_rotated_once(orientation):
    assert_rotated_once(jxl(photo(64, 96), exif=exif(orientation).tobytes()), PIXELS, orientation)
    jpeg = encode(photo(), "JPEG", exif=exif(orientation))
    assert_rotated_once(recompressed(jpeg), np.asarray(opened(jpeg)), orientation)
    # Without the box from which the JPEG is rebuilt, libjxl decodes and rotates the pixels itself.
    native = recompressed(jpeg).replace(b"jbrd", b"skip")
    stored = np.asarray(opened(recompressed(encode(photo(), "JPEG")).replace(b"jbrd", b"skip")))
    assert np.abs(pixels_of(native) - upright(stored, orientation).astype(int)).max() <= 1  # dither
    assert np.abs(pixels_of(native, orient=False) - stored.astype(int)).max() <= 1


@pytest.mark.parametrize("size", [(8, 16), (30, 40), (11, 18), (600, 9)])
@pytest.mark.parametrize("container", [False, True])
def test_the_size_of_jpeg_xl_is_checked_before_it_is_decoded(size, container, monkeypatch):
    data = jxl(photo(*size), use_container=container)
    assert_array_equal(pixels_of(data), np.asarray(photo(*size)))
    monkeypatch.setattr(LIMITS, "pixels", size[0] * size[1] - 1)
    monkeypatch.delattr(pillow_jxl.JpegXLImagePlugin, "Decoder")
    with pytest.raises(sp.InputError, match="{}x{} is past the limit".format(*size)):
        sp.read(data)


@pytest.mark.parametrize("write", [heic, jxl, lambda image: encode(image, "AVIF")])
def test_truncation_is_refused(write):
    data = write(photo(64, 96))
    for length in (14, 40, len(data) // 2, len(data) - 100):
        with pytest.raises(sp.InputError):
            sp.read(data[:length])


@pytest.mark.parametrize(
    ("write", "module", "message"),
    [
        (heic, "pillow_heif", r"HEIC.*pillow-heif; run pip install '\.\[heif\]'"),
        (jxl, "pillow_jxl.JpegXLImagePlugin", r"JPEG XL.*pillow-jxl-plugin.*'\.\[jxl\]'"),
        (lambda image: encode(image, "AVIF"), "PIL._avif", "AVIF.*pip install"),
    ],
)
def test_a_missing_decoder_is_named(write, module, message, monkeypatch):
    data = write(photo(64, 96))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(sp.InputError, match=message):
        sp.read(data)


def test_reading_heic_registers_nothing_with_pillow():
    """In a new process, because imageio registers the plugin in this one."""
    script = """
import sys, PIL.Image, samepix
samepix.read(sys.stdin.buffer)
assert "HEIF" not in PIL.Image.OPEN
"""
    subprocess.run([sys.executable, "-c", script], input=heic(photo(64, 96)), check=True)


def test_the_command_line_reads_them_in_a_folder(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.heic").write_bytes(heic(photo(64, 96), 3))
    (tmp_path / "in" / "b.jxl").write_bytes(jxl(photo(64, 96)))
    command = ["run", "imagenet", "in", "-o", "out.npy", "--device", "reference"]
    main = "from samepix.cli import main; raise SystemExit(main())"
    subprocess.run([sys.executable, "-c", main, *command], cwd=tmp_path, check=True)
    images = [PIL.Image.fromarray(each) for each in (upright(PIXELS, 3), PIXELS)]
    expected = sp.load("imagenet")(images, device="reference").numpy()
    assert_array_equal(np.load(tmp_path / "out.npy"), expected)

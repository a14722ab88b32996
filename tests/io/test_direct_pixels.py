"""PNG and WebP files that bypass Pillow's readers still give Pillow's pixels."""

import random
import zlib

import numpy as np
import pytest

import samepix as sp
from samepix.io.formats import webp
from samepix.io.formats.png import Png
from tests.support.encoding import chunk, encode, exif, opened, png_header
from tests.support.jpeg import picture, pillow_pixels
from tests.support.noise import noise

COLOUR_TYPES = {1: 0, 3: 2, 4: 6}


def decoded(data):
    return np.atleast_3d(sp.Pipeline(orient=False)(data).numpy()[0])


def filtered_png(filters, width, channels, top=256):
    """Return a PNG of random bytes, with the given filter for each row."""
    rows = noise(len(filters), 1 + width * channels, top=top).copy()
    rows[:, 0] = filters
    head = png_header(len(filters), width, 8, COLOUR_TYPES[channels])
    return head + chunk(b"IDAT", zlib.compress(rows.tobytes())) + chunk(b"IEND")


@pytest.mark.parametrize("channels", COLOUR_TYPES)
def test_every_png_filter(channels, monkeypatch):
    monkeypatch.setattr(Png, "load", lambda _: pytest.fail("Pillow decoded it"))
    for first in range(5):
        for width, top in (1, 256), (2, 256), (67, 256), (67, 3):  # small values make ties
            data = filtered_png([first, 4, 3, 2, 1, 4, 4, 0, 4], width, channels, top)
            np.testing.assert_array_equal(decoded(data), pillow_pixels(data))


def test_an_unknown_png_filter_is_damage():
    with pytest.raises(sp.InputError, match="damaged"):
        sp.read(filtered_png([0, 5, 0], 4, 3))


def _with_alpha(image):
    image.putalpha(image.getchannel("G"))
    return image


WEBP_FILES = {
    "lossy": encode(picture(33, 47), "WEBP"),
    "lossless": encode(picture(33, 47), "WEBP", lossless=True),
    "alpha": encode(_with_alpha(picture(33, 47)), "WEBP"),
    "lossless alpha": encode(_with_alpha(picture(33, 47)), "WEBP", lossless=True),
    "EXIF": encode(picture(33, 47), "WEBP", exif=exif(6)),
    "animation": encode(picture(33, 47), "WEBP", save_all=True, append_images=[picture(33, 47, 1)]),
}


@pytest.mark.parametrize("name", WEBP_FILES)
@pytest.mark.parametrize("has_library", [True, False])
def test_webp(name, has_library, monkeypatch):
    if not has_library:
        monkeypatch.setattr(webp, "_libwebp", lambda: None)
    np.testing.assert_array_equal(decoded(WEBP_FILES[name]), pillow_pixels(WEBP_FILES[name]))


@pytest.mark.parametrize("name", ["lossy", "alpha"])
def test_a_mutated_webp_file_gives_pillows_pixels_or_an_error(name):
    rng, accepted = random.Random(0), 0
    for _ in range(300):
        data = bytearray(WEBP_FILES[name])
        data[rng.randrange(rng.choice([26, len(data)]))] ^= 1 << rng.randrange(8)
        data = bytes(data[: len(data) - rng.choice([0, 0, 0, 1, 40])])
        try:
            pixels = decoded(data)
        except sp.InputError:
            continue
        np.testing.assert_array_equal(pixels, np.asarray(opened(data)))
        accepted += 1
    assert accepted > 20

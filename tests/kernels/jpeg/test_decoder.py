"""The JPEG decoder gives Pillow's pixels, or gives up. Every case runs between guard pages.

`make test` repeats these in each instruction set. A stray access crashes the process.
"""

import re
import sys
from itertools import cycle, product

import numpy as np
import pytest

from samepix.core.geometry import Rect
from samepix.kernels.jpeg import decoder
from tests.support.encoding import encode, segment
from tests.support.jpeg import (
    AC_SYMBOLS,
    DC_SYMBOLS,
    SUBSAMPLINGS,
    cropped,
    guarded_pixels,
    header_of,
    photo_jpeg,
    picture,
    pillow_pixels,
    random_code_lengths,
    random_jpeg,
    random_window,
    write_jpeg,
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
KINDS = (*SUBSAMPLINGS, "gray")
EVEN_TABLES = dict.fromkeys(DC_SYMBOLS, 4), dict.fromkeys(AC_SYMBOLS, 8)


def assert_decodes(data, windows=(None,), **options):
    expected = pillow_pixels(data)
    for window, side in product(windows, ("start", "end")):
        pixels = guarded_pixels(data, window, side=side, **options)
        assert pixels is not None, "it was left to Pillow"
        np.testing.assert_array_equal(pixels, cropped(expected, window) if window else expected)


@pytest.mark.parametrize("kind", KINDS)
def test_every_edge_of_an_mcu_and_a_vector(kind):
    widths = [*range(5, 35), 63, 64, 65, 127, 129, 511, 513, 1543]
    for height, width in zip(cycle([1, 2, 3, 7, 8, 9, 15, 16, 17, 18, 33]), widths):
        assert_decodes(photo_jpeg(height, width, kind, seed=width))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("optimize", [False, True])
def test_every_quality(kind, optimize):
    for quality in (5, 30, 75, 90, 96, 100):
        assert_decodes(photo_jpeg(70, 150, kind, quality=quality, optimize=optimize))


@pytest.mark.parametrize("kind", KINDS)
def test_a_window_equals_that_part_of_the_whole(kind):
    rng, (height, width) = np.random.default_rng(0), (131, 601)
    windows = [random_window(rng, height, width) for _ in range(40)]
    corners = product((0, 15, 16, 17, height - 1), (0, 15, 16, 17, width - 1))
    windows += [Rect(top, left, 1, 1) for top, left in corners]
    assert_decodes(photo_jpeg(height, width, kind, quality=90), windows)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("interval", [1, 2, 7, 19, 1000])
def test_restart_markers(kind, interval):
    rng = np.random.default_rng(interval)
    data = photo_jpeg(120, 300, kind, quality=85, restart_marker_blocks=interval)
    assert_decodes(data, [None, *[random_window(rng, 120, 300) for _ in range(4)]])


def test_fill_bytes_may_precede_any_marker():
    data = photo_jpeg(40, 60, restart_marker_rows=1)
    assert_decodes(re.sub(rb"\xff[\xd0-\xd7\xd9\xda]", lambda found: b"\xff\xff" + found[0], data))


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}])
def test_threads_share_a_file(options):
    data = encode(picture(900, 1000, noise=30), "JPEG", quality=95, **options)
    assert len(data) > 3 * decoder._SCAN_BYTES_PER_THREAD
    assert_decodes(data, [None, Rect(101, 57, 700, 900)], threads=3)


def test_the_needed_rows_may_take_more_than_their_share_of_the_bytes():
    image = picture(640, 400, noise=40)
    image.paste((90, 90, 90), (0, 160, 400, 640))
    assert_decodes(encode(image, "JPEG", quality=95), [Rect(0, 0, rows, 400) for rows in (40, 150)])


@pytest.mark.parametrize("seed", range(12))
def test_any_tables_and_coefficients(seed):
    rng = np.random.default_rng(seed)
    assert_decodes(random_jpeg(rng, (37, 90), interval=seed % 3))


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:0"])
def test_luma_alone_is_what_libjpeg_gives_for_gray(subsampling):
    data = photo_jpeg(45, 83, subsampling)
    expected = header_of(data).pixels("L")
    np.testing.assert_array_equal(guarded_pixels(data, luma_only=True), expected)


def test_every_pair_of_chroma_values_is_converted_exactly():
    values = iter(np.indices((256, 256)).reshape(2, -1).T.ravel().tolist())

    def block_of(component):
        return next(values) - 128 if component else 0, []

    tables = [[dict.fromkeys(DC_SYMBOLS, 4), {0: 1}]] * 3
    data = write_jpeg((2048, 2048), [0x11] * 3, block_of, tables, [[8] * 64] * 3)
    assert np.array_equal(guarded_pixels(data), pillow_pixels(data))


JFIF = segment(0xE0, b"JFIF\0\1\1\0\0\1\0\1\0\0")


def adobe(transform):
    return segment(0xEE, b"Adobe\0\x64\0\0\0\0" + bytes([transform]))


@pytest.mark.parametrize("ids", [b"\1\2\3", b"RGB", b"\7\5\6"])
@pytest.mark.parametrize(
    "extra", [b"", JFIF, adobe(0), adobe(1), adobe(2), adobe(0) + JFIF, adobe(1) + adobe(0)]
)
def test_markers_and_ids_choose_between_rgb_and_ycbcr(ids, extra):
    def block_of(component):
        return 300 * component - 200, [(1, 40)]

    assert_decodes(
        write_jpeg((9, 20), [0x11] * 3, block_of, [EVEN_TABLES] * 3, None, 0, ids, extra)
    )


def test_a_stream_that_never_synchronises():
    """All blocks are alike and share their tables, so no guess learns which component it is in."""
    data = write_jpeg((400, 400), [0x22, 0x11, 0x11], lambda _: (0, [(2, 9)]), [EVEN_TABLES] * 3)
    assert_decodes(data)


def test_blocks_of_two_bits():
    assert_decodes(write_jpeg((800, 800), [0x11], lambda _: (0, []), [[{0: 1}, {0: 1}]]))


def test_overflowing_coefficients_are_left_to_pillow():
    """libjpeg-turbo's C code wraps where its SIMD code saturates."""
    rng, outcomes = np.random.default_rng(0), set()
    tables = [[random_code_lengths(symbols, rng) for symbols in (DC_SYMBOLS, AC_SYMBOLS)]]
    for value, quantizer, run in product((1, 400, -2100, 8191, -32767), (1, 9, 255, 65535), (0, 8)):
        block = 0, [(run, value), (0, value)]
        data = write_jpeg((8, 8), [0x11], lambda _, own=block: own, tables, [[quantizer] * 64])
        pixels = guarded_pixels(data)
        assert pixels is None or np.array_equal(pixels, pillow_pixels(data))
        assert pixels is None or abs(value) * quantizer < 4096
        outcomes.add(pixels is None)
    assert outcomes == {False, True}


def _scan_changed(data, change):
    start = header_of(data).scan_start
    return data[:start] + change(data[start:])


IRREGULAR = {
    "no end marker": lambda scan: scan[:-2],
    "cut": lambda scan: scan[: len(scan) * 3 // 4],
    "another marker": lambda scan: scan[:-2] + b"\xff\xc4\0\2" + scan[-2:],
    "a restart out of order": lambda scan: scan.replace(b"\xff\xd3", b"\xff\xd5"),
    "a missing restart": lambda scan: scan.replace(b"\xff\xd3", b""),
    "an extra restart": lambda scan: scan[:-2] + b"\xff\xd5" + scan[-2:],
    "a short interval": lambda scan: (
        scan[: scan.index(b"\xff\xd0") // 4] + scan[scan.index(b"\xff\xd0") :]
    ),
    "an invalid code": lambda scan: b"\xff\0" * 4 + scan,
    "a stuffed zero after fill bytes": lambda scan: scan[:9] + b"\xff\xff\0" + scan[9:],
}


@pytest.mark.parametrize("name", IRREGULAR)
def test_an_irregular_stream_is_left_to_pillow_however_few_rows_are_wanted(name):
    data = photo_jpeg(96, 64, restart_marker_rows=1)
    assert guarded_pixels(data, Rect(0, 0, 1, 64)) is not None
    assert guarded_pixels(_scan_changed(data, IRREGULAR[name]), Rect(0, 0, 1, 64)) is None


def test_a_last_block_that_lacks_any_byte_is_left_to_pillow():
    data = photo_jpeg(16, 32, quality=95)
    for missing in range(1, 30):
        assert guarded_pixels(data[: -2 - missing].rstrip(b"\xff") + data[-2:]) is None

"""Mutated JPEG files give Pillow's pixels or a `SamepixError`, and stay between guard pages."""

import random
import sys
from collections import Counter
from functools import cache

import numpy as np
import pytest

import samepix as sp
from samepix.kernels.lang.isa import ISAS, chosen_isa, supported_isas
from tests.support.jpeg import (
    SUBSAMPLINGS,
    cropped,
    guarded_pixels,
    header_of,
    photo_jpeg,
    random_jpeg,
    random_window,
)
from tests.support.soak import SOAK, scaled

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
CASES_PER_SEED = scaled(1500, 25_000)
SEEDS = range(scaled(2, 40))
_MAX_PIXELS = 1 << 18  # a larger size in a mutated header would only cost time
_MARKERS = [*range(0xC0, 0xC5), *range(0xD0, 0xDE), 0x00, 0x01, 0xE0, 0xEE, 0xFE, 0xFF]


@cache
def _originals():
    rng, files = np.random.default_rng(0), []
    for kind in (*SUBSAMPLINGS, "gray"):
        files += [
            photo_jpeg(19, 37, kind, quality=95),
            photo_jpeg(33, 21, kind, quality=40, optimize=True),
            photo_jpeg(35, 50, kind, restart_marker_blocks=2),
            photo_jpeg(72, 90, kind, quality=90, restart_marker_rows=kind == "gray"),
        ]
    files += [random_jpeg(rng, (20, 35), 60 << index % 3, index % 2) for index in range(10)]
    return [(data, header_of(data).scan_start) for data in files]


def _mutated(rng):
    original, scan_start = rng.choice(_originals())
    data = bytearray(original)
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        low, high = (2, scan_start) if rng.random() < 0.4 else (scan_start, len(data) - 2)
        place = min(rng.randint(low, max(low, high)), len(data) - 1)
        length = rng.choice([1, 1, 2, 3, 17, 200])
        match rng.randrange(10):
            case 0 | 1 | 2:
                data[place] ^= 1 << rng.randrange(8)
            case 3:
                data[place] = rng.choice([0, 1, 0x11, 0x7F, 0xFE, 0xFF, rng.randrange(256)])
            case 4:
                data[place : place + length] = rng.randbytes(length).replace(b"\xff", b"\xff\0")
            case 5:
                del data[place : place + length]
            case 6:
                data[place:place] = rng.choice([b"\0", b"\xff\0", rng.randbytes(1)]) * length
            case 7:
                data[place:place] = bytes([0xFF, rng.choice(_MARKERS)])
            case 8:
                other, _ = rng.choice(_originals())
                data[place:] = other[rng.randrange(len(other)) :]
            case 9:
                data[place + 1 :] = rng.choice([b"", b"\xff\xd9", b"\xff\xd9"])
    return bytes(data)


def _outcome(data, rng, isa):
    """Check one file, and return which decoder it was for."""
    try:
        header = header_of(data)
    except sp.SamepixError:
        return "refused"
    if header.size[0] * header.size[1] > _MAX_PIXELS:
        return "too large"
    window = random_window(rng, *header.size) if rng.random() < 0.5 else None
    side = "start" if rng.random() < 0.3 else "end"
    pixels = guarded_pixels(data, window, side=side, isa=isa)
    if pixels is None:
        return "Pillow"
    expected = header.pixels(header.mode)[..., :3]  # which must not raise
    assert np.array_equal(pixels, cropped(expected, window) if window else expected), window
    return "samepix"


def _check_through_a_pipeline(data):
    try:
        pixels = sp.Pipeline(orient=False)(data).numpy()[0]
    except sp.SamepixError:
        return
    header = header_of(data)
    if header.mode != "CMYK":
        assert np.array_equal(np.atleast_3d(pixels), header.pixels(header.mode)[..., :3])


@pytest.mark.parametrize("seed", SEEDS)
def test_mutated_files(seed):
    names = supported_isas()
    isa = ISAS[names[seed % len(names)]] if SOAK else chosen_isa()
    mutations, windows, outcomes = random.Random(seed), np.random.default_rng(seed), Counter()
    for case in range(CASES_PER_SEED):
        data = _mutated(mutations)
        try:
            outcome = _outcome(data, windows, isa)
            if case % 16 == 0 and outcome != "too large":
                _check_through_a_pipeline(data)
        except Exception as error:
            error.add_note(f"case {case}: {data.hex()}")
            raise
        outcomes[outcome] += 1
    print(isa.name, dict(outcomes))
    assert min(outcomes["samepix"], outcomes["Pillow"]) > CASES_PER_SEED // 10

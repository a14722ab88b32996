import numpy as np
import PIL
import pytest

import samepix as sp
from tests.support.contracts import (
    WIDE_TYPES,
    assert_matches_library,
    enforces,
    run,
    saturated,
    size_pairs,
)
from tests.support.libraries import (
    PILLOW,
    PILLOW_FILTERS,
    pillow_resize,
    pillow_resize_channels,
    release,
)
from tests.support.noise import noise


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("filter", PILLOW_FILTERS)
@enforces("resize-pillow")
def test_bytes(filter, channels):
    oracle = pillow_resize if channels == 3 else pillow_resize_channels
    for source, size in size_pairs():
        pixels = noise(*source, channels)
        assert_matches_library(
            sp.Resize(size, filter=filter, like=PILLOW), pixels, oracle(pixels, size, filter)
        )


@pytest.mark.parametrize("format", ["rgba", "bgra"])
@pytest.mark.parametrize("filter", PILLOW_FILTERS)
def test_alpha_is_premultiplied(filter, format):
    for source, size in size_pairs(5):
        pixels = noise(*source, 4)
        pixels[: source[0] // 3, :, 3] = 0
        pixels[:, : source[1] // 3, 3] = 255
        op = sp.Resize(size, filter=filter, like=PILLOW)
        assert_matches_library(op, sp.Image(pixels, format), pillow_resize(pixels, size, filter))


@pytest.mark.parametrize(
    ("source", "size", "rows_first"),
    [
        ((64, 48), (38, 38), ["13.0"]),
        ((60, 50), (40, 40), []),
        ((61, 50), (40, 40), ["13.0"]),
        ((300, 3), (40, 5), ["13.0"]),
        ((301, 3), (40, 5), ["12.2", "12.3", "13.0"]),
        ((602, 6), (601, 3), ["12.2", "12.3"]),
        ((301, 3), (400, 5), []),
    ],
)
def test_each_releases_pass_order(source, size, rows_first):
    """A single pass is the same in every release, so any Pillow can play either order."""
    pixels = noise(*source, 3)
    down, across = (
        pillow_resize(pillow_resize(pixels, between, "bicubic"), size, "bicubic")
        for between in [(size[0], source[1]), (source[0], size[1])]
    )
    assert (down != across).any()
    for version in ["9.5", "11.3", "12.1", "12.2", "12.3", "13.0"]:
        op = sp.Resize(size, filter="bicubic", like=f"pillow-{version}")
        assert_matches_library(op, pixels, down if version in rows_first else across)


def assert_wide_type_matches(pixels, size, filter):
    dtype = pixels.dtype.name
    taken = pixels.astype(np.float32) if dtype == "float16" else pixels
    expected = saturated(pillow_resize_channels(taken, size, filter), dtype)
    assert_matches_library(sp.Resize(size, filter=filter, like=PILLOW), pixels, expected)


@enforces(
    "resize-nearest",
    "resize-16-bit",
    "resize-clipped",
    "resize-int32",
    "resize-float16",
    "resize-float32",
)
def test_wide_types():
    for dtype in WIDE_TYPES:
        # Overshoot wraps in Pillow's int32, and before 12.3 in the low byte of its uint16.
        wraps = dtype == "int32" or (dtype == "uint16" and release(PIL) < (12, 3))
        for filter in PILLOW_FILTERS:
            for source, size in size_pairs(8):
                assert_wide_type_matches(
                    noise(*source, 2, dtype=dtype, share=0.4 if wraps else 1), size, filter
                )


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("filter", PILLOW_FILTERS)
def test_long_sums_of_one_value_stay_within_the_bound(filter, dtype):
    """Equal terms round the same way each time, which is the worst case for float32 sums."""
    for side, value in zip(range(509, 513), noise(4, dtype=dtype, share=0.99), strict=True):
        assert_wide_type_matches(np.full((side, side, 1), value), (2, 2), filter)


def test_small_int32_values_are_within_one():
    pixels = noise(40, 50, 1, dtype="int16").astype(np.int32) * 16
    actual = run([sp.Resize((23, 71), filter="lanczos", like=PILLOW)], pixels)
    assert np.abs(actual - pillow_resize_channels(pixels, (23, 71), "lanczos")).max() <= 1

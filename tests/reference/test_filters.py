"""Filters against OpenCV, and against SciPy's sums in float64."""

import itertools

import cv2
import numpy as np
import pytest
from scipy import ndimage

import samepix as sp
from tests.support.contracts import (
    assert_matches_library,
    assert_result_matches_library,
    enforces,
    run,
    saturated,
)
from tests.support.filters import (
    LAYOUTS,
    SMOOTHINGS,
    laplacian_settings,
    per_image,
    ragged,
    results,
    spatial,
)
from tests.support.noise import noise

SHAPES = [(1, 1, 1), (1, 9, 3), (8, 1, 4), (2, 3, 2), (23, 37, 1), (31, 70, 3), (12, 19, 7)]
DEPTHS = {"uint8": cv2.CV_8U, "int16": cv2.CV_16S, "float32": cv2.CV_32F}


def derivative(length, order):
    polynomial = np.polynomial.Polynomial
    return (polynomial([1, 1]) ** (length - 1 - order) * polynomial([-1, 1]) ** order).coef


def correlated(array, layout, taps):
    values = array.astype(np.float64)
    for axis, weights in zip(spatial(layout), taps, strict=True):
        values = ndimage.correlate1d(values, weights, axis, mode="mirror")
    return values


def assert_near(actual, exact, array):
    if array.dtype == np.uint8:
        # Rounding moves a value by a half at most, which is tighter than "within 1".
        assert np.abs(actual - exact.clip(0, 255)).max() <= 0.5 + 1e-5 * 255
    else:
        assert np.abs(actual - exact).max() <= 1e-5 * np.ptp(np.append(array, 0))
    assert (actual.shape, actual.dtype) == (array.shape, array.dtype)


@pytest.mark.parametrize("smoothing", SMOOTHINGS)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_laplacian_against_scipy(layout, dtype, smoothing):
    arrays = ragged(layout, dtype)
    each = laplacian_settings(layout, smoothing, len(arrays))
    op = sp.Laplacian(**per_image(each), normalized=True)
    for index, (_, actual) in enumerate(results(op, arrays, layout)):
        windows, exact = each["window"][index], 0
        for along, window in enumerate(windows):
            lengths = each["smoothing"][index] if "smoothing" in each else [window] * len(windows)
            taps = [derivative(length, 0) / 2 ** (length - 1) for length in lengths]
            taps[along] = derivative(window, 2) / 2 ** (window - 3)
            exact += correlated(arrays[index], layout, taps)
        assert_near(actual, exact, arrays[index])


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_gaussian_blur_against_scipy(layout, dtype):
    arrays, axes = ragged(layout, dtype), spatial(layout)
    sigmas = [0.6, 2.5, 1.3][: len(axes)]
    radii = [int(np.ceil(3 * sigma)) for sigma in sigmas]
    blurred = results(sp.GaussianBlur(sigmas, like="dali"), arrays, layout)
    for array, (_, actual) in zip(arrays, blurred, strict=True):
        wide = array.astype(np.float64)
        exact = ndimage.gaussian_filter(wide, sigmas, mode="mirror", radius=radii, axes=axes)
        assert_near(actual, exact, array)


@pytest.mark.parametrize("layout", ["WC", "HW", "FCHW", "DHWC"])
@enforces("sums-integer", "sums-float32", "sums-float16", "sums-bfloat16")
def test_separable_filter_against_scipy(layout):
    rng = np.random.default_rng(0)
    taps = [rng.uniform(-0.4, 0.6, length) for length in (5, 1, 9)[: len(spatial(layout))]]
    for source in ("uint8", "int16", "float32"):
        array = ragged(layout, source)[-1]
        image, exact = sp.Image(array, axes=layout), correlated(array, layout, taps)
        for dtype in ("uint8", "int32", "float32", "float16", "bfloat16"):
            if (source, dtype) != ("int16", "float16"):  # which would overflow
                op = sp.SeparableFilter(taps, dtype=dtype)
                expected = saturated(exact, dtype) if "int" in dtype else exact
                assert_result_matches_library(op, image, run([op], image), expected)


def test_the_longest_filter():
    taps, row = np.random.default_rng(0).uniform(-1, 1, 255), noise(300, dtype="float32")
    op, image = sp.SeparableFilter([taps]), sp.Image(row, axes="W")
    assert_result_matches_library(op, image, run([op], image), correlated(row, "W", [taps]))


def test_separable_filter_rounds_ties_to_even():
    halved = run([sp.SeparableFilter([[1], [0.5]])], np.uint8([[1, 3, 5, 7]]))
    assert halved.ravel().tolist() == [0, 2, 2, 4]


@pytest.mark.parametrize(("layout", "orders"), [("FW", (2,)), ("CDHW", (1, 0, 2))])
def test_sobel_beyond_images(layout, orders):
    op, arrays = sp.Sobel(orders, 5, dtype="float32"), ragged(layout, "uint8")
    for array, (_, actual) in zip(arrays, results(op, arrays, layout), strict=True):
        taps = [derivative(5, order) for order in orders]
        np.testing.assert_array_equal(actual, correlated(array, layout, taps))


@pytest.mark.parametrize("dtype", DEPTHS)
@pytest.mark.parametrize("window", [1, 3, 5, 7])
@enforces("filter-opencv")
def test_opencv_derivatives(window, dtype):
    orders = [pair for pair in itertools.product(range(max(window, 3)), repeat=2) if any(pair)]
    # Black and white make the largest sums.
    for pixels in [*itertools.starmap(noise, SHAPES), noise(40, 41, 1) // 128 * 255]:
        expected = cv2.Laplacian(pixels, DEPTHS[dtype], ksize=window)
        assert_matches_library(sp.Laplacian(window, dtype=dtype, like="opencv"), pixels, expected)
        for down, across in orders:
            expected = cv2.Sobel(pixels, DEPTHS[dtype], across, down, ksize=window)
            assert_matches_library(sp.Sobel((down, across), window, dtype=dtype), pixels, expected)


def gaussians():
    """Return sigmas and windows as (down, across). 0 or None derives one from the other."""
    rng = np.random.default_rng(0)
    for window in (*range(1, 33, 2), 101, 255):
        yield (0, 0), (window, window)
    for sigmas in ((10, 10), (31, 0.01), (0.25, 0.75), *rng.uniform(0.2, 6, (25, 2)).tolist()):
        yield sigmas, None
        yield sigmas, (rng.integers(0, 12, 2) * 2 + 1).tolist()


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_opencv_gaussian_blur(dtype):
    for (sigmas, window), shape in itertools.product(gaussians(), SHAPES[1::2]):
        pixels = noise(*shape, dtype=dtype)
        source = pixels if dtype == "uint8" else pixels.astype(np.float64)
        expected = cv2.GaussianBlur(source, (window or (0, 0))[::-1], sigmas[1], sigmaY=sigmas[0])
        op = sp.GaussianBlur(sigmas, window=window, like="opencv")
        assert_result_matches_library(op, sp.Image(pixels), run([op], pixels), expected)


@pytest.mark.parametrize("window", [1, 3, 5, 7])
def test_opencv_derivatives_of_floats(window):
    pixels = noise(23, 37, 3, dtype="float32")
    assert_matches_library(
        sp.Laplacian(window, like="opencv"), pixels, cv2.Laplacian(pixels, -1, ksize=window)
    )
    assert_matches_library(
        sp.Sobel((1, 0), window), pixels, cv2.Sobel(pixels, -1, 0, 1, ksize=window)
    )


@pytest.mark.parametrize("sigma", [0.3, 10, 42])
@pytest.mark.parametrize("like", ["dali", "opencv"])
def test_blur_does_not_darken(like, sigma):
    white = np.full((64, 64, 3), 255, np.uint8)
    np.testing.assert_array_equal(run([sp.GaussianBlur(sigma, like=like)], white), white)

"""Warps against OpenCV 5 and float64 interpolation. test_opencv_4.py covers OpenCV 4."""

import cv2
import numpy as np
import pytest
from scipy import ndimage

import samepix as sp
from samepix.arithmetic import matrices
from tests.support import warps as warping
from tests.support.contracts import assert_result_matches_library, enforces, run
from tests.support.libraries import release
from tests.support.noise import noise

SMOOTH = ("bilinear", "bicubic")
needs_opencv_5 = pytest.mark.skipif(release(cv2) < (5, 0), reason="OpenCV 4 is installed")


def positions(matrix, size):
    """Return the source's y and x for each output pixel."""
    y, x = np.indices(size)
    inverse = np.linalg.inv(np.vstack([matrix, (0, 0, 1)])[:3])
    across, down, scale = np.tensordot(inverse, [x, y, np.ones(size)], 1)
    return down / scale, across / scale


def sampled(pixels, y, x, order, border):
    mode = "grid-constant" if border == "constant" else "nearest"
    planes = np.moveaxis(pixels.astype(np.float64), 2, 0)
    return np.dstack([ndimage.map_coordinates(p, [y, x], order=order, mode=mode) for p in planes])


def cubic(pixels, y, x, border):
    def weight(distance):
        d = np.abs(distance)
        return np.where(d < 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)

    taps = [(np.floor(y) + i, np.floor(x) + j) for i in range(-1, 3) for j in range(-1, 3)]
    return sum(
        sampled(pixels, row, column, 0, border) * (weight(y - row) * weight(x - column))[..., None]
        for row, column in taps
    )


def assert_warp_matches(case, expected):
    pixels, matrix, size, filter, border = case
    op = sp.Warp(matrix, size, filter=filter, border=border, like="opencv")
    assert_result_matches_library(op, sp.Image(pixels), run([op], pixels), expected, pixels)


@needs_opencv_5
@enforces("warp-opencv-5")
def test_within_one_of_opencv_5():
    for case in warping.warps(12, filters=SMOOTH):
        assert_warp_matches(case, warping.warp(*case))


@needs_opencv_5
@enforces("warp-opencv-5")
def test_matrices_given_as_regions():
    for pixels, matrix, size, filter, border in warping.warps(4, filters=SMOOTH):
        op = sp.Warp(None, size, filter=filter, border=border, like="opencv")
        matrices = [matrix, matrix + np.eye(len(matrix), 3, 2) * 3.3]
        batch = sp.Pipeline(op)(sp.Image(pixels, axes="HWC"), regions=matrices, device="reference")
        for actual, each in zip(batch.numpy(), matrices, strict=True):
            expected = warping.warp(pixels, each, size, filter, border)
            assert_result_matches_library(
                op, sp.Image(pixels, axes="HWC"), actual, expected, pixels
            )


@needs_opencv_5
@pytest.mark.parametrize("filter", SMOOTH)
@pytest.mark.parametrize("rows", [2, 3])
def test_far_from_the_origin(rows, filter):
    matrix = np.array([[0.98, 0.01, 3.3], [0.001, 1.1, -2.7], [1e-6, 1e-5, 1]])[:rows]
    case = noise(16, 4000, 3), matrix, (16, 4000), filter, "constant"
    assert_warp_matches(case, warping.warp(*case))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@enforces("warp-nearest")
def test_nearest_takes_ties_to_the_even_pixel(dtype):
    for case in warping.warps(8, dtype, ["nearest"]):
        pixels, matrix, size, _, border = case
        y, x = np.rint(positions(matrix, size))
        assert_warp_matches(case, sampled(pixels, y, x, 0, border).astype(dtype))


@pytest.mark.parametrize("dtype", ["int32", "float16", "float32"])
def test_other_types_against_float64(dtype):
    for case in warping.warps(4, dtype, SMOOTH):
        pixels, matrix, size, filter, border = case
        y, x = positions(matrix, size)
        if filter == "bilinear":
            assert_warp_matches(case, sampled(pixels, y, x, 1, border))
        else:
            assert_warp_matches(case, cubic(pixels, y, x, border))


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("rows", [2, 3])
def test_a_side_past_32767(rows, rotated):
    pixels = noise(9, 70_000, 1)
    matrix = np.array([[1.3, 0.1, -90_900.2], [0, 1.7, 0.4], [1e-7, 0, 1]])[:rows]
    if rotated:
        pixels, matrix = pixels.swapaxes(0, 1), matrix[:, [1, 0, 2]]
    expected = sampled(pixels, *positions(matrix, (18, 120)), 1, "constant")
    assert 0.5 < np.mean(expected > 0) < 1
    assert_warp_matches((pixels, matrix, (18, 120), "bilinear", "constant"), expected)


@needs_opencv_5
@pytest.mark.parametrize("filter", SMOOTH)
def test_rectify(filter):
    page = noise(300, 400, 3)
    quads = warping.quads(30, page.shape[:2])
    op = sp.Rectify(filter=filter, border="replicate", like="opencv", rotate_above=1.5)
    batch = sp.Pipeline(op)(page, regions=quads, device="reference")
    for index, quad in enumerate(quads):
        expected = warping.rectify(page, quad, filter, "replicate")
        assert_result_matches_library(op, sp.Image(page), batch[index].numpy(), expected)


def test_matrices_have_opencvs_bits():
    corners = np.float32([(0, 0), (217, 0), (217, 31), (0, 31)])
    for quad in warping.quads(200, (2000, 2000)):
        matrix = cv2.getPerspectiveTransform(quad, corners)
        flat = tuple(matrix.ravel().tolist())
        assert matrices.homography(quad.tolist(), corners.tolist()) == flat
        assert matrices.inverse(flat) == tuple(cv2.invert(matrix)[1].ravel())


@pytest.mark.parametrize("rows", [2, 3])
def test_to_source_names_the_point_that_was_sampled(rows):
    """Each pixel holds its own centre, so a warped pixel holds where it came from."""
    centres = np.dstack(np.mgrid[:90, :120][::-1]).astype(np.float32) + 0.5
    matrix = np.array([[1.2, 0.3, -45], [-0.2, 0.9, -11], [1e-3, -2e-3, 1]])[:rows]
    warp = sp.Warp(matrix, (20, 30), filter="bilinear", border="constant", like="opencv")
    result = sp.Pipeline(warp, sp.Flip("vertical"))(centres, device="reference")[0]
    np.testing.assert_allclose(result.to_source(centres[:20, :30]), result.numpy(), atol=1e-3)


@pytest.mark.parametrize("rotate_above", [None, 1.5])
def test_to_source_finds_a_quads_corners(rotate_above):
    quad = np.float32([(20, 10), (41, 12), (38, 75), (17, 70)])
    op = sp.Rectify(filter="nearest", border="constant", like="opencv", rotate_above=rotate_above)
    result = sp.Pipeline(op)(noise(90, 60, 3), regions=quad[None], device="reference")[0]
    assert result.shape == ((21, 63, 3) if rotate_above else (63, 21, 3))
    # A quad is in pixel centres, so its far corners lie half a pixel outside the result.
    corners = np.array([(0, 0), (21, 0), (21, 63), (0, 63)]) + 0.5
    if rotate_above:
        corners = np.stack([corners[:, 1], 21 - corners[:, 0]], axis=1)
    np.testing.assert_allclose(result.to_source(corners), quad + 0.5, atol=1e-3)

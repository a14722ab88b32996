"""Warps against OpenCV 4, in a process of its own: the installed release is 5."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import samepix as sp
from tests.support import warps as warping
from tests.support.contracts import assert_result_matches_library, enforces, run
from tests.support.noise import noise

pytestmark = pytest.mark.peers

FOLDER = Path(sys.prefix, "opencv-4")
CHILD = """
import pickle, sys
import cv2
assert cv2.__version__.startswith("4."), cv2.__version__
function, cases, ipp = pickle.load(sys.stdin.buffer)
cv2.ipp.setUseIPP(ipp)
pickle.dump([function(*case) for case in cases], sys.stdout.buffer)
"""


def with_opencv_4(function, cases, ipp=True):
    assert FOLDER.is_dir(), f"`make test-peers` installs OpenCV 4 into {FOLDER}"
    path = os.pathsep.join([str(FOLDER), str(Path(__file__).parents[1])])
    done = subprocess.run(
        [sys.executable, "-c", CHILD],
        input=pickle.dumps((function, cases, ipp)),
        capture_output=True,
        env={**os.environ, "PYTHONPATH": path},
    )
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


def assert_warps_match(cases, ipp=True):
    for case, expected in zip(cases, with_opencv_4(warping.warp, cases, ipp), strict=True):
        pixels, matrix, size, filter, border = case
        op = sp.Warp(matrix, size, filter=filter, border=border, like="opencv-4")
        assert_result_matches_library(op, sp.Image(pixels), run([op], pixels), expected, pixels)


@enforces("warp-opencv-4")
def test_warps_of_bytes():
    assert_warps_match(list(warping.warps(25)))


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32"])
def test_warps_of_other_types(dtype):
    assert_warps_match(list(warping.warps(5, dtype)), ipp=False)


def test_matrices_given_as_regions():
    cases = list(warping.warps(4))
    for case, expected in zip(cases, with_opencv_4(warping.warp, cases), strict=True):
        pixels, matrix, size, filter, border = case
        pipe = sp.Pipeline(sp.Warp(None, size, filter=filter, border=border, like="opencv-4"))
        batch = pipe(sp.Image(pixels, axes="HWC"), regions=[matrix] * 2)
        np.testing.assert_array_equal(batch.numpy(), [expected] * 2, strict=True)


def test_the_horizon_inside_the_result():
    matrix = np.linalg.inv([[1, 0, 0], [0, 1, 0], [-1 / 32, 0, 1]])
    kinds = [(filter, border) for filter in warping.FILTERS for border in warping.BORDERS]
    assert_warps_match([(noise(40, 50, 3), matrix, (20, 70), *kind) for kind in kinds])


@pytest.mark.parametrize("filter", warping.FILTERS)
def test_a_side_past_32767(filter):
    """OpenCV 4 refuses such a source, so it gets the far end alone."""
    pixels, start = noise(12, 40_000, 3), 39_900
    near = np.array([[2, 0.25, -30.3125], [0, 2, 1.125]])  # its inverse is exact at any offset
    (expected,) = with_opencv_4(
        warping.warp, [(pixels[:, start:], near, (30, 200), filter, "constant")]
    )
    far = near - [[0, 0, 2 * start], [0, 0, 0]]
    op = sp.Warp(far, (30, 200), filter=filter, border="constant", like="opencv-4")
    np.testing.assert_array_equal(run([op], pixels), expected)


@pytest.mark.parametrize("border", warping.BORDERS)
@pytest.mark.parametrize("filter", warping.FILTERS)
def test_rectify(filter, border):
    page = noise(700, 1500, 1)
    quads = warping.quads(100, page.shape[:2])
    op = sp.Rectify(filter=filter, border=border, like="opencv-4", rotate_above=1.5)
    batch = sp.Pipeline(op)(page, regions=quads, device="reference")
    lines = with_opencv_4(warping.rectify, [(page, quad, filter, border) for quad in quads])
    for index, expected in enumerate(lines):
        assert_result_matches_library(op, sp.Image(page), batch[index].numpy(), expected)

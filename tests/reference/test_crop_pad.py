import itertools

import numpy as np
import pytest

import samepix as sp
from tests.support.contracts import WIDE_TYPES, assert_matches_library, enforces
from tests.support.noise import noise
from tests.support.recipes import mmcv_center_crop


@pytest.fixture(params=["uint8", *WIDE_TYPES])
def images(request):
    shapes = [(1, 1, 1), (1, 6, 2), (7, 1, 3), (5, 8, 4), (12, 9, 5)]
    return [noise(*shape, dtype=request.param) for shape in shapes]


def padded(pixels, top, bottom, left, right, fill):
    fills = np.broadcast_to(fill, pixels.shape[2])
    edges = (top, bottom), (left, right)
    planes = zip(pixels.transpose(2, 0, 1), fills, strict=True)
    return np.dstack([np.pad(plane, edges, constant_values=value) for plane, value in planes])


@enforces("move")
def test_flips_and_rotations(images):
    for pixels in images:
        assert_matches_library(sp.Flip("horizontal"), pixels, np.fliplr(pixels))
        assert_matches_library(sp.Flip("vertical"), pixels, np.flipud(pixels))
        for turns in range(-2, 6):
            assert_matches_library(sp.Rotate90(turns), pixels, np.rot90(pixels, turns))


@enforces("move")
def test_layouts(images):
    for pixels, order in itertools.product(images, itertools.permutations(range(3))):
        assert_matches_library(
            sp.Layout("".join("HWC"[axis] for axis in order)), pixels, pixels.transpose(order)
        )


@enforces("move")
def test_crops(images):
    for pixels in images:
        height, width, _ = pixels.shape
        for top, left, less in itertools.product({0, height // 2}, {0, width - 1}, (0, 1)):
            rows, columns = max(height - top - less, 1), max(width - left - less, 1)
            op = sp.Crop(top=top, left=left, height=rows, width=columns)
            assert_matches_library(op, pixels, pixels[top : top + rows, left : left + columns])


@enforces("move")
def test_pad_edges(images):
    for pixels, edges in itertools.product(images, [(0, 0, 0, 0), (1, 2, 3, 4), (0, 5, 2, 0)]):
        for fill in (0, 114, range(10, 10 + pixels.shape[2])):
            fill = np.array(fill).tolist()
            assert_matches_library(
                sp.Pad(edges=edges, fill=fill), pixels, padded(pixels, *edges, fill)
            )


@pytest.mark.parametrize(
    "align", ["top-left", "top-right", "center", "bottom-left", "bottom-right"]
)
@enforces("move")
def test_pad_to_a_size(images, align):
    for pixels, multiple in itertools.product(images, (1, 4)):
        size = np.ceil(np.maximum(pixels.shape[:2], (6, 7)) / multiple).astype(int) * multiple
        down, across = size - pixels.shape[:2]
        top = down // 2 if align == "center" else down * ("bottom" in align)
        left = across // 2 if align == "center" else across * ("right" in align)
        op = sp.Pad((6, 7), multiple_of=multiple, align=align, fill=9)
        assert_matches_library(op, pixels, padded(pixels, top, down - top, left, across - left, 9))


def test_pad_to_largest_looks_at_the_sizes_at_its_step():
    wide, tall = noise(2, 9, 3), noise(7, 3, 3)
    pipe = sp.Pipeline(sp.Rotate90(), sp.Pad((1, 8), to_largest=True, fill=5))
    expected = [padded(np.rot90(wide), 0, 0, 0, 6, 5), padded(np.rot90(tall), 0, 6, 0, 1, 5)]
    np.testing.assert_array_equal(pipe([wide, tall], device="reference").numpy(), expected)


@enforces("crop-mmcv")
def test_mmcv_center_crop(images):
    for pixels, size in itertools.product(images, [(1, 1), (4, 3), (2, 7), (9, 20)]):
        assert_matches_library(
            sp.CenterCrop(size, like="mmcv"), pixels, mmcv_center_crop(pixels, size)
        )

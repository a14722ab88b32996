"""What `regions=` takes and refuses, and the way back to the source."""

import numpy as np
import pytest

import samepix as sp
from tests.support.cases import CORES
from tests.support.noise import noise

IMAGE = noise(20, 30, 3)
SMALL = sp.Pipeline(sp.Resize((4, 8), **CORES["linear"]))


@pytest.mark.parametrize("pipe", [SMALL, sp.Pipeline(sp.Flip("vertical"))])
def test_a_whole_result_maps_back_to_its_box(pipe):
    boxes = np.array([[3, 4, 19, 9], [0, 0, 30, 20], [29, 19, 30, 20]])
    for tensor, box in zip(pipe(IMAGE, regions=boxes), boxes, strict=True):
        height, width, _ = tensor.shape
        np.testing.assert_allclose(tensor.to_source([0, 0, width, height]), box)


@pytest.mark.parametrize(
    "regions",
    [[[1, 2, 9, 8]], [[[1, 2, 9, 8]]], np.float32([[1, 2, 9, 8]]), np.uint8([[1, 2, 9, 8]])],
)
def test_boxes_as_people_pass_them(regions):
    for images in (IMAGE, [IMAGE]):
        np.testing.assert_array_equal(
            sp.Pipeline()(images, regions=regions).numpy()[0], IMAGE[2:8, 1:9]
        )


def test_boxes_are_read_during_the_call():
    boxes = np.array([[3, 4, 19, 9]])
    batch = SMALL(IMAGE, regions=boxes)
    boxes[:] = 0
    np.testing.assert_allclose(batch[0].to_source([0, 0]), [3, 4])


def test_without_regions_each_row_is_its_own_source():
    assert SMALL([IMAGE, noise(2, 5, 5, 3)]).source_index.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("box", "why"),
    [
        ([5, 5, 5, 9], "is empty"),
        ([9, 5, 5, 9], "is inverted"),
        ([0, np.nan, 5, 9], "is not finite"),
        ([0, 0, np.inf, 9], "is not finite"),
        ([0.5, 0, 5, 9], r"is not in whole pixels; put CropBoxes\(\) first, or use np\.rint"),
        ([-1, 0, 5, 9], "reaches outside the image"),
        ([0, 0, 20, 30], "reaches outside the image, which is 30 wide and 20 high"),
    ],
)
def test_a_bad_box_is_refused_by_name(box, why):
    with pytest.raises(sp.InputError, match=f"image 1, region 2: .* {why}"):
        SMALL([IMAGE, IMAGE], regions=[[], [[0, 0, 1, 1], [0, 0, 2, 2], box]])


@pytest.mark.parametrize(
    ("images", "regions", "why"),
    [
        (IMAGE, [0, 0, 5, 5], r"for one, pass \[box\]"),
        (IMAGE, np.zeros((3, 6)), r"not \(3, 6\)"),
        (IMAGE, "boxes", "arrays of numbers"),
        (IMAGE, [[0, 0, 5, 5], [1]], "arrays of numbers"),
        ([IMAGE] * 2, [[[0, 0, 5, 5]]], "a list of 2 arrays"),
        ([IMAGE] * 2, np.array([[0, 0, 5, 5]] * 2), "a list of 2 arrays"),
        (IMAGE, np.ones((1, 4, 2)), "needs a Rectify"),
    ],
)
def test_regions_of_the_wrong_shape_are_refused(images, regions, why):
    with pytest.raises(sp.InputError, match=why):
        SMALL(images, regions=regions)


def test_an_error_in_a_step_names_the_region():
    pipe = sp.Pipeline(sp.Crop(top=0, left=0, height=5, width=5))
    with pytest.raises(sp.PipelineError, match=r"image 0 .*, region 1, step 1, Crop"):
        pipe(IMAGE, regions=[[0, 0, 9, 9], [0, 0, 4, 9]])


def test_per_image_values_go_to_regions():
    boxes = [[0, 0, 9, 9], [3, 3, 20, 15]]
    pipe = sp.Pipeline(sp.Laplacian(sp.PerImage([3, 7])))
    for tensor, window, (x0, y0, x1, y1) in zip(
        pipe(IMAGE, regions=boxes), [3, 7], boxes, strict=True
    ):
        expected = sp.Pipeline(sp.Laplacian(window))(IMAGE[y0:y1, x0:x1])
        np.testing.assert_array_equal(tensor.numpy(), expected.numpy()[0])
    with pytest.raises(sp.PipelineError, match=r"PerImage has 2 values, but the call has 1 region"):
        pipe(IMAGE, regions=boxes[:1])
    with pytest.raises(sp.PipelineError, match=r"PerImage has 2 values, but the call has 3 image"):
        pipe(noise(3, 5, 5, 1))


def test_per_image_sizes_are_padded_to_the_largest():
    pipe = sp.Pipeline(sp.Pad(sp.PerImage([3, 25]), to_largest=True))
    assert pipe.shapes([IMAGE, noise(4, 4, 3)]) == [(20, 30, 3), (25, 30, 3)]

"""A long list of torch tensors is described all at once, and must give what each gives alone."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.io.source import ReadOptions
from samepix.io.tensor_lists import MIN_TENSORS, alike_tensors
from samepix.pipeline import read_options_of

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.peers

PIPELINES = {
    "one size": sp.Pipeline(
        sp.Resize((9, 7), filter="bicubic", like="pillow"), sp.Flip("horizontal")
    ),
    "their own sizes": sp.Pipeline(sp.Flip("horizontal")),
    "padded to the largest": sp.Pipeline(sp.Pad(to_largest=True)),
}


def tensors(axes="HWC", channels=3, dtype=torch.uint8):
    """Return tensors of different sizes: dense, cropped, strided and with permuted memory."""
    generator, made = torch.Generator().manual_seed(0), []
    for index in range(MIN_TENSORS + 1):
        shape = 20 + 3 * index, 44 - 2 * index, channels
        image = torch.randint(256, shape, generator=generator).to(dtype)
        planar = image.permute(2, 0, 1).contiguous().permute(1, 2, 0)
        image = (image, image[2:-3, 5:], image[::2, ::3], planar)[index % 4]
        made.append(image if axes == "HWC" else image.permute(2, 0, 1))
    return made


def assert_same_as_images(pipe, given):
    batch, wanted = pipe(given), pipe(tuple(given))  # a tuple is read one by one
    for row, expected in zip(batch, wanted, strict=True):
        assert_array_equal(row.numpy(), expected.numpy(), strict=True)
        assert_array_equal(row.to_source([[1, 2]]), expected.to_source([[1, 2]]))


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("axes", ["HWC", "CHW"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_list_gives_what_its_images_give(name, axes, channels):
    given, pipe = tensors(axes, channels), PIPELINES[name]
    if axes == "CHW":
        pipe = sp.Pipeline(sp.ReadAs("torchvision"), *pipe.ops)
    assert alike_tensors(given, read_options_of(pipe)) is not None
    assert_same_as_images(pipe, given)


def test_strides_are_in_bytes():
    assert_same_as_images(PIPELINES["their own sizes"], tensors(dtype=torch.float32))


@pytest.mark.parametrize(
    "other",
    [
        lambda: torch.ones(8, 8, 3),
        lambda: torch.ones(8, 8, 1, dtype=torch.uint8),
        lambda: torch.ones(3, 8, 8, dtype=torch.uint8),
        lambda: torch.ones(8, 8, dtype=torch.uint8),
        lambda: torch.ones(2, 8, 8, 3, dtype=torch.uint8),
        lambda: torch.ones(0, 8, 3, dtype=torch.uint8),
        lambda: np.ones((8, 8, 3), np.uint8),
    ],
)
def test_a_list_with_another_kind_of_image_is_read_one_by_one(other):
    assert alike_tensors([*tensors(), other()], ReadOptions()) is None


def test_an_error_names_the_image_that_caused_it():
    given, pipe = tensors(), sp.Pipeline(sp.Crop(top=0, left=0, height=10, width=10))
    given[5] = given[5][:6, :7]
    with pytest.raises(sp.SamepixError) as from_images:
        pipe(tuple(given))
    with pytest.raises(sp.SamepixError, match="image 5") as from_tensors:
        pipe(given)
    assert str(from_tensors.value) == str(from_images.value)

import random

import cv2
import mistakes
import numpy as np
import PIL.Image
import pytest
import recipes
import skimage.data
from recipes import Recipe

import samepix as sp
from samepix.testing import assert_close, gaussian, noise
from tests.support.marks import slow_if


@pytest.mark.parametrize("seed", [slow_if(seed >= 3, seed) for seed in range(12)])
def test_a_recipe_is_recovered_and_its_script_gives_the_bytes(seed, tmp_path):
    draw = random.Random(seed)
    recipe, path = recipes.drawn(draw, ("pillow", "opencv")), mistakes.photo_file(draw, tmp_path)
    found, script = sp.identify(path, recipe(path)), {}
    assert (found.exact, found.max_error) == (True, 0), recipe
    exec(str(found), script)
    assert script["pipe"] == found.pipeline
    assert found.pipeline(path).numpy().tobytes() == recipe(path).tobytes()


def test_the_conventional_recipe_comes_first(photo_file):
    found = sp.identify(photo_file, Recipe()(photo_file)[None])
    assert found.pipeline.ops[1:] == sp.load("imagenet").ops[1:]


@pytest.mark.slow
def test_the_test_image_decides_between_the_alternatives(photo, tmp_path):
    """A square photo cannot tell a stretch from a crop."""
    recipe, square, test = Recipe(shorter=96, side=96), tmp_path / "a.png", tmp_path / "b.png"
    PIL.Image.fromarray(photo[:200, :200]).save(square)
    found = sp.identify(square, recipe(square))
    assert found.exact
    assert "the result is the same with" in str(found)
    PIL.Image.fromarray(found.test_image).save(test)
    assert found.pipeline(test).numpy().tobytes() != recipe(test).tobytes()
    second = sp.identify(test, recipe(test)).pipeline
    assert second in found.alternatives
    assert_close(second(square)[0], recipe(square))


def test_one_wrong_bit_is_not_exact(photo_file):
    tensor = Recipe(side=96, shorter=110)(photo_file).copy()
    tensor[1, 40, 40] = np.nextafter(tensor[1, 40, 40], np.float32(9))
    found = sp.identify(photo_file, tensor)
    assert found.pipeline is not None
    assert not found.exact
    assert 0 < found.max_error < 1e-5


@pytest.mark.slow
def test_ignored_exif_and_float16(tmp_path):
    path = mistakes.photo_file(random.Random(0), tmp_path, rotated=True)
    found = sp.identify(path, Recipe(upright=False, dtype="float16")(path))
    assert found.exact
    assert "orient=False" in str(found)


@pytest.mark.parametrize(
    "tensor", [gaussian((3, 64, 64)), noise((48, 48, 3)), np.zeros((3, 64, 64), np.float32)]
)
def test_an_unrelated_tensor_gives_no_pipeline(tensor, photo_file):
    found = sp.identify(photo_file, tensor)
    assert (found.pipeline, found.exact, found.max_error) == (None, False, None)


def test_another_photo_gives_no_pipeline(photo_file):
    assert sp.identify(skimage.data.coffee(), Recipe()(photo_file)).pipeline is None


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        (np.zeros((2, 3, 8, 8)), "a batch of 2"),
        (np.zeros(1000), "is not an image"),
        (np.full((3, 8, 8), np.nan), "NaN"),
        ("tensor.npy", "numpy.load"),
    ],
)
def test_a_wrong_tensor_is_named(tensor, words, photo_file):
    with pytest.raises(sp.InputError, match=words):
        sp.identify(photo_file, tensor)


def stretched(pixels, size, how):
    if isinstance(how, PIL.Image.Resampling):
        return np.asarray(PIL.Image.fromarray(pixels).resize(size[::-1], how))
    return cv2.resize(pixels, size[::-1], interpolation=how)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(299, 299), (301, 450), (300, 200), (299, 450)])
@pytest.mark.parametrize(
    "how",
    [cv2.INTER_NEAREST, cv2.INTER_NEAREST_EXACT, cv2.INTER_AREA, PIL.Image.Resampling.NEAREST],
    ids=["opencv", "opencv-exact", "area", "pillow"],
)
def test_a_stretch_to_nearly_the_same_size_is_a_stretch(how, size):
    cat, other = skimage.data.chelsea(), skimage.data.coffee()
    found = sp.identify(cat, stretched(cat, size, how))
    assert found.exact
    assert [type(op) for op in found.pipeline.ops[1:-1]] == [sp.Resize]
    results = (each(other).numpy()[0] for each in (found.pipeline, *found.alternatives))
    assert any(np.array_equal(result, stretched(other, size, how)) for result in results)


def test_a_crop_that_gives_the_same_pixels_is_an_alternative():
    cat = skimage.data.chelsea()
    found = sp.identify(cat, stretched(cat, (299, 299), cv2.INTER_NEAREST))
    sizes = [op.size for each in found.alternatives for op in each.ops if isinstance(op, sp.Resize)]
    assert (300, 299) in sizes


def test_another_library_s_nearest_rule_is_an_alternative():
    cat = skimage.data.chelsea()
    found = sp.identify(cat, stretched(cat, (301, 224), cv2.INTER_NEAREST))
    assert any("torchvision" in each.ops[1].like for each in found.alternatives)


def test_a_shorter_side_that_is_one_less():
    cat = skimage.data.chelsea()
    found = sp.identify(cat, stretched(cat, (299, 449), cv2.INTER_NEAREST)[:, 75:374])
    assert found.pipeline.ops[1:3] == (
        sp.Resize(shorter=299, filter="nearest", like="opencv"),
        sp.CenterCrop(299),
    )


def test_the_conventional_constants_come_first(photo):
    found = sp.identify(photo, np.float32(photo) / 127.5 - 1)
    assert sp.Normalize(0.5, 0.5) in found.pipeline.ops


def test_float32_constants_in_float64_arithmetic(photo):
    mean, std = np.float32(recipes.IMAGENET)
    found, script = sp.identify(photo, np.float32((photo / 255 - mean) / std)), {}
    assert found.exact
    assert "mean=np.float32((0.485, 0.456, 0.406))" in str(found)
    exec(str(found), script)
    assert script["pipe"] == found.pipeline


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "bits"),
    [(lambda x: np.float32(x >> 4) / 255, 12), (lambda x: np.float32(x) / 4095, None)],
)
def test_a_deep_file(values, bits, photo, tmp_path):
    stored = photo.astype(np.uint16).sum(axis=2, dtype=np.uint16) * 5
    PIL.Image.fromarray(stored).save(tmp_path / "deep.png")
    with open(tmp_path / "deep.png", "rb") as file:
        found, script = sp.identify(file, values(stored)), {}
    assert (found.exact, found.pipeline.bits) == (True, bits)
    exec(str(found), script)
    assert_close(script["pipe"](tmp_path / "deep.png")[0], values(stored))


@pytest.mark.slow
@pytest.mark.parametrize(("in_use", "bits"), [(12, 12), (12, 16), (14, 14), (16, None)])
def test_a_file_of_deep_colour(in_use, bits, photo, tmp_path):
    stored = photo.astype(np.uint16) << in_use - 8
    stored |= np.random.default_rng(0).integers(0, 1 << in_use - 8, stored.shape, np.uint16)
    cv2.imwrite(tmp_path / "deep.png", stored[..., ::-1])
    found = sp.identify(tmp_path / "deep.png", np.uint8(stored >> (bits or 16) - 8))
    assert (found.exact, found.pipeline.bits) == (True, bits)


def test_floats_that_are_only_scaled_get_no_geometry():
    gray = skimage.data.camera()[::4, ::4]
    found = sp.identify(np.float32(gray / 255), gray)
    assert found.exact
    assert not any(isinstance(op, sp.Resize | sp.Pad | sp.Crop) for op in found.pipeline.ops)

import itertools

import numpy as np
import PIL.Image
import pytest
import skimage.data
import torch
from torchvision import transforms
from torchvision.transforms import v2

import samepix as sp
from tests.support.cases import awkward_colors
from tests.support.contracts import (
    CLIP,
    EVERY_BYTE,
    IMAGENET,
    WIDE_TYPES,
    assert_matches_library,
    enforces,
    means_and_stds,
    run,
)
from tests.support.libraries import PILLOW
from tests.support.noise import noise
from tests.support.tensors import TORCHVISION, as_array, as_tensor

pytestmark = pytest.mark.peers

BICUBIC = transforms.InterpolationMode.BICUBIC
TYPES = ("uint8", *WIDE_TYPES, "bfloat16")


@enforces("crop-torchvision")
def test_center_crop():
    for source, size in itertools.product(
        itertools.product((1, 4, 7, 10), (2, 5, 8, 11)), [(1, 1), (4, 5), (7, 6), (13, 14)]
    ):
        pixels, op = noise(*source, 3), sp.CenterCrop(size, like=TORCHVISION)
        assert_matches_library(
            op, pixels, np.asarray(transforms.CenterCrop(size)(PIL.Image.fromarray(pixels)))
        )
        assert_matches_library(op, pixels, as_array(v2.CenterCrop(size)(as_tensor(pixels))))


@enforces("gray-torchvision", "gray-torchvision-v1")
def test_gray_of_every_color_and_of_floats():
    colors = np.indices((4, 256, 256), np.uint8).reshape(3, 512, 512).transpose(1, 2, 0)
    every_color = (colors + np.uint8([first, 0, 0]) for first in range(0, 256, 4))
    floats = noise(301, 303, 3) / np.float32(255), awkward_colors()
    for rgb in itertools.chain(every_color, floats):
        for like, library in (TORCHVISION, v2), ("torchvision-v1", transforms):
            expected = as_array(library.Grayscale()(as_tensor(rgb)))
            assert_matches_library(sp.Convert("gray", source="rgb", like=like), rgb, expected)


@enforces("normalize-totensor", "normalize-torchvision")
def test_normalize_bytes():
    for mean, std in means_and_stds():
        old = transforms.Compose([transforms.ToTensor(), transforms.Normalize(mean, std)])
        assert_matches_library(sp.Normalize(mean, std), EVERY_BYTE, as_array(old(EVERY_BYTE)))
        new = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, std)])
        op = sp.Normalize(mean, std, like=TORCHVISION)
        assert_matches_library(op, EVERY_BYTE, as_array(new(as_tensor(EVERY_BYTE))))


@pytest.mark.parametrize("dtype", WIDE_TYPES)
def test_normalize_wide_types(dtype):
    pixels = noise(9, 11, 3, dtype=dtype)
    tensor, peak = as_tensor(pixels), 1 if "float" in dtype else np.iinfo(dtype).max
    for mean, std in means_and_stds():
        expected = transforms.Normalize(mean, std)(tensor.float().div(255))
        assert_matches_library(sp.Normalize(mean, std, divisor=255), pixels, as_array(expected))
        new = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, std)])
        assert_matches_library(
            sp.Normalize(mean, std, divisor=peak, like=TORCHVISION), pixels, as_array(new(tensor))
        )


def hard_values(dtype):
    """Return every value of a narrow type, or a wide type's values at and around float ties."""
    if dtype == "uint8":
        return torch.arange(256, dtype=torch.uint8)
    every = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16)
    if dtype not in ("int32", "float32"):
        return every.view(getattr(torch, dtype))
    ties = [every.view(torch.float16).float().view(torch.int32) + (1 << 12)]
    ties += [(every.int() << 16) + (1 << 15), every.int() << 16, every.int()]
    ties += [(every / 2).view(torch.int32), (every * 2.0**-25).view(torch.int32)]
    bits = torch.cat([tie + nudge for tie in ties for nudge in (-1, 0, 1)])
    return bits.view(getattr(torch, dtype))


@pytest.mark.parametrize("to", TYPES)
@pytest.mark.parametrize("dtype", TYPES)
@enforces("cast")
def test_cast(dtype, to):
    values, target = hard_values(dtype).reshape(1, -1, 256), getattr(torch, to)
    if target.is_floating_point:
        expected = values.to(target)
    else:  # torch truncates and wraps, so it is told to round and saturate
        limits = torch.iinfo(target)
        expected = values.double().nan_to_num().round().clamp(limits.min, limits.max).to(target)
    assert_matches_library(sp.Cast(target), values.permute(1, 2, 0), as_array(expected))


def photos():
    cat, coffee = skimage.data.chelsea(), skimage.data.coffee()
    return [cat, coffee, np.ascontiguousarray(np.rot90(coffee)), noise(31, 17, 3), noise(1, 1, 3)]


@pytest.mark.parametrize(
    ("name", "shorter", "constants"), [("imagenet", 256, IMAGENET), ("clip", 224, CLIP)]
)
def test_presets_equal_the_training_code(name, shorter, constants):
    training = transforms.Compose(
        [
            transforms.Resize(shorter, interpolation=BICUBIC),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize(*constants),
        ]
    )
    ops = sp.load(name, like=PILLOW).ops
    for pixels in [*photos(), skimage.data.camera(), noise(700, 230, 4)]:
        expected = training(PIL.Image.fromarray(pixels).convert("RGB")).numpy()
        np.testing.assert_array_equal(run(ops, pixels), expected, strict=True)


def test_imagenet_preset_for_a_model_trained_on_tensors():
    ops = sp.load("imagenet", like=TORCHVISION).ops
    geometry = v2.Compose([v2.Resize(256, interpolation=BICUBIC), v2.CenterCrop(224)])
    for pixels in photos():
        expected = v2.Normalize(*IMAGENET)(geometry(as_tensor(pixels)) / 255).numpy()
        np.testing.assert_array_equal(run(ops, pixels), expected, strict=True)

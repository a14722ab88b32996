import itertools

import numpy as np
import PIL.Image
import pytest
import skimage.data
import transformers

import samepix as sp
from tests.support.contracts import (
    CLIP,
    EVERY_BYTE,
    WIDE_TYPES,
    assert_matches_library,
    enforces,
    means_and_stds,
    run,
    shape_after,
)
from tests.support.libraries import PILLOW
from tests.support.noise import noise
from tests.support.tensors import TORCHVISION

pytestmark = pytest.mark.peers

TRANSFORMERS = f"transformers-{transformers.__version__}"
ON_TORCHVISION, ON_PILLOW = transformers.CLIPImageProcessor, transformers.CLIPImageProcessorPil


def processed(processor, image):
    result = processor(image, input_data_format="channels_last", return_tensors="pt")
    return result["pixel_values"][0].permute(1, 2, 0).numpy()


def only(kind, **settings):
    steps = ("resize", "center_crop", "rescale", "normalize", "convert_rgb")
    return kind(**{f"do_{step}": False for step in steps} | settings)


@enforces("crop-transformers", "crop-transformers-pillow")
def test_center_crop():
    for like, kind in [(TRANSFORMERS, ON_TORCHVISION), ("transformers-pillow", ON_PILLOW)]:
        for height, width in [(1, 1), (4, 5), (7, 6), (13, 14)]:
            crop = only(kind, do_center_crop=True, crop_size={"height": height, "width": width})
            for source in itertools.product((1, 4, 7, 10), (2, 5, 8, 11)):
                pixels = noise(*source, 3)
                assert_matches_library(
                    sp.CenterCrop((height, width), like=like), pixels, processed(crop, pixels)
                )


@enforces("normalize-transformers", "normalize-totensor")
def test_normalize():
    wide = [noise(9, 11, 3, dtype=dtype) for dtype in WIDE_TYPES]
    for mean, std in means_and_stds():
        settings = {"do_rescale": True, "do_normalize": True, "image_mean": mean, "image_std": std}
        assert_matches_library(
            sp.Normalize(mean, std), EVERY_BYTE, processed(only(ON_PILLOW, **settings), EVERY_BYTE)
        )
        for pixels in [EVERY_BYTE, *wide]:
            expected = processed(only(ON_TORCHVISION, **settings), pixels)
            assert_matches_library(
                sp.Normalize(mean, std, divisor=255, like=TRANSFORMERS), pixels, expected
            )


@pytest.mark.parametrize(
    ("kind", "resize", "crop", "normalize"),
    [
        (ON_TORCHVISION, TORCHVISION, TRANSFORMERS, TRANSFORMERS),
        (ON_PILLOW, PILLOW, "transformers-pillow", "totensor"),
    ],
)
def test_whole_clip_processor(kind, resize, crop, normalize):
    ops = [
        sp.Resize(shorter=224, filter="bicubic", like=resize),
        sp.CenterCrop(224, like=crop),
        sp.Normalize(*CLIP, like=normalize),
    ]
    for pixels in (skimage.data.chelsea(), noise(613, 230, 3), noise(19, 31, 3)):
        expected = kind()(PIL.Image.fromarray(pixels), return_tensors="pt")["pixel_values"][0]
        np.testing.assert_array_equal(run(ops, pixels), expected.permute(1, 2, 0).numpy())


def test_detr_size_is_not_rounded_twice():
    detr = transformers.DetrImageProcessor(size={"shortest_edge": 640, "longest_edge": 640})
    op = sp.Resize(shorter=640, longer=640, filter="bilinear", like=TORCHVISION)
    assert shape_after(op, (653, 958)) == processed(detr, noise(653, 958, 3)).shape[:2]

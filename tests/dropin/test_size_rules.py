"""The classes with size rules of their own, scaled down, against the original on many sizes."""

import numpy as np
import PIL.Image
import pytest
import transformers

import samepix as sp
from samepix.dropin.transformers.probes import difference
from tests.support.noise import noise
from tests.support.vlms import SURVEY

pytestmark = pytest.mark.peers


def box(height, width=None):
    return {"size": {"height": height, "width": width or height}}


SETTINGS = {
    "Aria": {"max_image_size": 490, "min_image_size": 100},
    "DeepseekOcr2": box(40) | {"tile_size": 32},
    "Donut": box(64, 48) | {"do_align_long_axis": True},
    "Glm5Next": {"patch_size": 4, "min_image_tokens": 9, "max_image_tokens": 70},
    "GraniteDocling": box(8),
    "Lfm2Vl": {"tile_size": 32, "encoder_patch_size": 4, "min_image_tokens": 4}
    | {"max_image_tokens": 16, "return_row_col_info": True},
    "Llama4": box(24),
    "Molmo2": box(36) | {"patch_size": 4, "overlap_margins": [2, 1]},
    "MuseGlimmer": {"patch_size": 4, "max_image_tokens": 60},
    "NemotronH_Omni_Reasoning_V3": {"patch_size": 4, "min_num_patches": 40, "max_num_patches": 300},
    "NeoMME": {"patch_size": 8, "max_side": 61},
    "Nougat": box(64, 48),
    "Ovis2": box(32) | {"crop_to_patches": True},
    "Owlv2": box(48),
    "PerceptionLM": {"tile_size": 24, "max_num_tiles": 12},
    "Phi4Multimodal": box(28) | {"patch_size": 4, "dynamic_hd": 12},
    "PPOCRV5ServerDet": {"limit_side_len": 96},
    "PPOCRV6SmallRec": {},
    "Step3p7": box(56) | {"patch_size": 40, "max_image_size": 150},
    "Swin2SR": {},
    "Tvp": {"size": {"longest_edge": 61}, "do_center_crop": False},
    "UnlimitedOcr": box(40) | {"tile_size": 32},
}
SIZES = [(48, 48), (96, 96), (72, 144), (120, 24), (9, 130), (33, 32)]
SIZES += np.random.default_rng(0).integers(8, 200, (24, 2)).tolist()


def framed(size):
    """Return noise inside a white margin, which Nougat crops."""
    pixels = noise(*size, 3).copy()
    pixels[:2], pixels[:, -3:] = 255, 255
    return PIL.Image.fromarray(pixels)


@pytest.mark.parametrize("prefix", SETTINGS)
def test_many_sizes(prefix):
    assert_many_sizes(getattr(transformers, f"{prefix}ImageProcessor")(**SETTINGS[prefix]))


def test_owlv2_on_pillow():
    assert_many_sizes(transformers.Owlv2ImageProcessorPil(**box(96)))


@pytest.mark.parametrize("backend", ["", "Pil"])
def test_vitpose_inside_and_outside_the_image(backend):
    theirs = getattr(transformers, f"VitPoseImageProcessor{backend}")(**box(33, 25))
    ours, images = sp.accelerate(theirs, strict=True), list(map(framed, SIZES[:3]))
    drawn = np.random.default_rng(0).integers((-30, -30, 1, 1), 90, (40, 4)).tolist()
    # The first box puts samples exactly on the image's edge, and the second misses the image.
    for boxes in (
        [[[3, 4, 24, 32], [500, 0, 9, 9]], [], drawn],
        [drawn, drawn, np.float32(drawn) / 3],
    ):
        results = [each(images, boxes, return_tensors="pt") for each in (ours, theirs)]
        assert difference(*results, bound=SURVEY["bound_of"](ours)) is None
    with pytest.raises(sp.InputError, match="is empty"):
        ours(images[0], [[[5, 5, 0, 0]]])


def assert_many_sizes(theirs):
    ours, compared = sp.accelerate(theirs, strict=True), 0
    images = list(map(framed, SIZES))
    for given in *images, images[6:9]:
        try:
            expected = theirs(given, return_tensors="pt")
        except (ValueError, RuntimeError):
            continue
        actual = ours(given, return_tensors="pt")
        assert difference(actual, expected, bound=SURVEY["bound_of"](ours)) is None, given
        compared += 1
    assert compared >= 20

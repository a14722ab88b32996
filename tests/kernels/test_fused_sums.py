"""torchvision's float resizes, whose sums have fused multiply-adds, against `reference`."""

import numpy as np
import pytest

import samepix as sp
from samepix.core.device_traits import traits_of
from tests.support.cases import RESIZES, assert_matches_reference, resize_id
from tests.support.noise import noise

pytestmark = pytest.mark.parametrize(
    "settings",
    [x for x in RESIZES if x["like"] == "torchvision" and "nearest" not in x["filter"]],
    ids=resize_id,
)
# For 19x37: from 1 to over 40 taps, unchanged axes, and taps that lie outside the source.
SOURCES = [(1, 1), (2, 3), (19, 50), (30, 37), (25, 61), (47, 90), (66, 140), (150, 800)]


def test_bytes_through_floats_are_exact_on_every_device(fused_device, settings):
    pipe = sp.Pipeline(sp.Cast("float32"), sp.Resize((19, 37), **settings))
    assert_matches_reference(pipe, [noise(*size, 3) for size in SOURCES], fused_device)


def test_floats_of_any_magnitude(fused_device, settings):
    scales = (
        [1e-9, 1, 1e9] if not traits_of(fused_device).has_ieee_floats else [1e-42, 1e-39, 1, 1e35]
    )
    images = [noise(*size, 2, dtype="float32") * scale for size in SOURCES for scale in scales]
    assert_matches_reference(sp.Pipeline(sp.Resize((19, 37), **settings)), images, fused_device)


def test_a_rotation_and_a_crop_keep_the_order_of_the_sums(fused_device, settings):
    resize, crop = sp.Resize((19, 37), **settings), sp.Crop(top=3, left=17, height=9, width=18)
    pipe = sp.Pipeline(sp.Rotate90(), sp.Cast("float32"), resize, crop, sp.Flip("horizontal"))
    assert_matches_reference(pipe, [noise(*size, 3) for size in SOURCES], fused_device)


def test_a_tap_outside_an_outputs_window_is_not_added(fused_device, settings):
    if not traits_of(fused_device).has_ieee_floats:
        pytest.skip("WGSL need not keep infinities")
    image = noise(47, 90, 1, dtype="float32")
    image[20, 40] = np.inf
    assert_matches_reference(sp.Pipeline(sp.Resize((19, 37), **settings)), image, fused_device)

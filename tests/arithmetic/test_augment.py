"""The rules of training augmentations that can be checked for every input."""

import numpy as np
import PIL.Image
import pytest

from samepix.arithmetic.augment.adjustments import pillow_rgb_of_hsv


@pytest.mark.slow
def test_every_hsv_colour_converts_as_in_pillow():
    saturation, value = np.indices((256, 256), np.float32)
    for hue in range(256):
        hsv = np.full_like(value, hue), saturation, value
        image = PIL.Image.frombytes("HSV", (256, 256), np.uint8(np.dstack(hsv)).tobytes())
        np.testing.assert_array_equal(np.dstack(pillow_rgb_of_hsv(np, *hsv)), image.convert("RGB"))

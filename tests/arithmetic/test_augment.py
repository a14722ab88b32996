"""The rules of training augmentations that can be checked for every input."""

import numpy as np
import PIL.Image
import pytest

from samepix.arithmetic.augment.adjustments import pillow_hsv_of_rgb, pillow_rgb_of_hsv


@pytest.mark.slow
def test_every_colour_converts_to_and_from_hsv_as_in_pillow():
    others = np.indices((256, 256), np.float32)
    for first in range(256):
        channels = np.full_like(others[0], first), *others
        data = np.uint8(np.dstack(channels)).tobytes()
        for ours, mode, other_mode in (
            (pillow_rgb_of_hsv(np, *channels), "HSV", "RGB"),
            (pillow_hsv_of_rgb(np, channels), "RGB", "HSV"),
        ):
            theirs = PIL.Image.frombytes(mode, (256, 256), data).convert(other_mode)
            np.testing.assert_array_equal(np.dstack(ours), theirs)

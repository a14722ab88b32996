"""Photos and images of awkward sizes, and assertions for imported pipelines."""

import functools

import numpy as np
import skimage.data

import samepix as sp
from tests.support.noise import noise

ODD_SIZES = [(1, 1), (9, 50), (31, 32), (32, 32), (97, 13), (64, 128), (75, 75), (141, 203)]
# How editors on other systems save a file.
ENCODINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@functools.cache
def photos():
    """Return a wide photo and a tall one."""
    return [skimage.data.chelsea(), np.ascontiguousarray(skimage.data.astronaut()[:, 100:433])]


def pictures(sizes=ODD_SIZES):
    return [*photos(), *[noise(*size, 3) for size in sizes]]


def assert_gives(pipe, image, expected, device="reference"):
    actual = pipe(image, device=device).numpy()[0]
    np.testing.assert_array_equal(actual, expected, strict=True, err_msg=str(np.shape(image)))


def assert_same_as_preset(pipe, name):
    for picture in pictures():
        assert_gives(pipe, picture, sp.load(name)(picture).numpy()[0], "cpu")

"""Model folders, test images and assertions for the tests of importers."""

import json

import numpy as np
import PIL.Image
import skimage.data

from tests.support.noise import noise

PHOTOS = [PIL.Image.fromarray(photo) for photo in (skimage.data.chelsea(), skimage.data.coffee())]
ODD_SHAPES = [
    PIL.Image.fromarray(noise(*size, 3))
    for size in [(7, 9), (97, 31), (33, 128), (64, 64), (51, 50), (230, 147)]
]


def model_folder(folder, **files):
    """Write each keyword as a JSON file of that name."""
    for name, document in files.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    return str(folder)


def assert_same_bytes(actual, expected):
    expected = np.asarray(expected)
    np.testing.assert_array_equal(actual.numpy(), expected, strict=True)
    assert actual.numpy().tobytes() == expected.tobytes()  # zeros have the same signs too


def assert_same_rows(batch, expected):
    """Assert that a batch equals ``expected``, which may be reshaped and end in zero padding."""
    actual, expected = batch.numpy().ravel(), np.asarray(expected).ravel()
    assert actual.dtype == expected.dtype
    assert actual.tobytes() == expected[: actual.size].tobytes()
    assert not expected[actual.size :].any()

"""Views at any address. As on a GPU, a misaligned access or one past an allocation is fatal."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.core.views import address_of
from tests.support.cases import CORES, IMAGENET
from tests.support.cuda_simulator.other_library import DeviceArray
from tests.support.noise import noise

LINEAR, FIXED = (sp.Resize((5, 13), **CORES[core]) for core in ("linear", "fixed"))
PIPELINES = {
    "copy": [sp.Flip("horizontal")],
    "linear": [LINEAR, IMAGENET, sp.Layout("CHW")],
    "tiled": [FIXED, sp.Normalize(0.5, 0.01), sp.Cast("int16"), sp.Pad(edges=1)],
    "sliding": [sp.Sobel((0, 1), dtype="int16")],
}
# Each ends at the last byte of its allocation, or nearly.
SOURCES = [
    np.s_[:, :, :3],
    np.s_[1:, 1:, -3:],
    np.s_[::-1, 2:, :-4:-1],
    np.s_[:, ::-1, -3:],
    np.s_[::2, ::2, -3:],
]


def view_on_gpu(array, view):
    """Return the same view of a `DeviceArray` as ``view`` is of its host values."""
    address = array.address + address_of(view) - address_of(array.values)
    place = {"data": (address, False), "shape": view.shape, "strides": view.strides, "stream": 1}
    return SimpleNamespace(__cuda_array_interface__=array.described() | place, owner=array)


@pytest.mark.parametrize("name", PIPELINES)
def test_an_input_may_start_at_any_byte(name):
    pipe = sp.Pipeline(*PIPELINES[name])
    for width, channels, index in product(range(21, 25), (3, 4), SOURCES):
        array = DeviceArray(noise(7, width, channels))
        view = array.values[index]
        result = pipe(view_on_gpu(array, view))
        assert_array_equal(result.numpy(), pipe(view, device="reference").numpy())


@pytest.mark.parametrize("name", PIPELINES)
def test_out_may_start_at_any_value_and_its_gaps_are_left_alone(name):
    pipe, image = sp.Pipeline(*PIPELINES[name]), noise(6, 22, 3)
    result = pipe(image, device="reference").numpy()
    _, outer, middle, inner = result.shape
    for gaps, step in product(product(range(4), repeat=2), (1, -1)):
        shape = 1, outer, middle + gaps[0], inner + gaps[1]
        array, index = DeviceArray(np.ones(shape, result.dtype)), np.s_[..., -middle:, -inner:]
        out = array.values[index][:, :, ::step]
        pipe(image, device="cuda", out=view_on_gpu(array, out))
        written = array.read()
        out[...] = result
        assert_array_equal(written, array.values)

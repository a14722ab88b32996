"""Pipelines that divide, which WGSL need not round correctly. `make test-division` repeats them."""

import numpy as np
import pytest

import samepix as sp
from samepix.core.device_traits import traits_of
from tests.support.cases import assert_matches_reference
from tests.support.noise import noise

EVERY_INT16 = np.arange(-(1 << 15), 1 << 15, dtype=np.int16).reshape(256, 256, 1)


def largest_error(pipe, image, device):
    ours, expected = (pipe(image, device=name).numpy() for name in (device, "reference"))
    return float(np.abs(ours.astype(np.float64) - expected).max())


@pytest.mark.parametrize("preset", ["imagenet", "clip", "yolo", "ppocr-det"])
def test_a_pipeline_of_bytes_is_exact(gpu, preset):
    assert_matches_reference(sp.load(preset), noise(130, 170, 3), gpu)


def test_one_inexact_op_keeps_its_own_bound(gpu, request):
    pipe = sp.Pipeline(sp.Normalize(0.3, 0.7, divisor=255))
    error = largest_error(pipe, EVERY_INT16, gpu)
    assert error <= 1e-5 * np.ptp(pipe(EVERY_INT16).numpy())
    if request.config.pluginmanager.has_plugin("tests.support.reciprocal_division"):
        assert error or traits_of(gpu).has_ieee_floats, "the plugin changed nothing"


def test_later_ops_enlarge_an_error_as_the_contract_says(gpu):
    """A last bit becomes a whole level at the cast, and four times that in the result."""
    to_bytes = sp.Normalize(divisor=14), sp.Cast("uint8")
    pipe = sp.Pipeline(*to_bytes, sp.Normalize(0, 0.25, divisor=1))
    assert largest_error(pipe, EVERY_INT16, gpu) in (
        (0,) if traits_of(gpu).has_ieee_floats else (0, 4)
    )
    assert sp.check(pipe, EVERY_INT16, devices=[gpu])

"""The limits on sizes, and `set_limits`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.core.limits import LIMITS
from tests.support.cases import run
from tests.support.noise import noise

AS_IS = sp.Pipeline()
SHRINK = sp.Pipeline(sp.Resize((5, 7), filter="bilinear", like="opencv"))


def vast(*shape):
    return np.broadcast_to(np.uint8(0), shape)


@pytest.mark.parametrize(
    ("pipe", "image", "limit"),
    [
        (SHRINK, vast(1, 1_100_000), "side"),
        (SHRINK, vast(200_000, 200_000), "pixels"),
        (SHRINK, vast(2_000_000, 1, 1, 1), "batch"),
        (AS_IS, vast(1000, 10_000, 10_000, 3), "output_bytes"),
        (sp.Pipeline(sp.Resize(10**6, filter="bicubic", like="pillow")), noise(4, 4), "pixels"),
    ],
)
def test_vast_requests_are_refused_before_allocation(pipe, image, limit, device):
    with pytest.raises(sp.SamepixError, match=rf"set_limits\({limit}="):
        pipe(image, device=device)


@pytest.mark.parametrize(
    ("limit", "needed"), [("side", 6), ("pixels", 24), ("batch", 2), ("output_bytes", 144)]
)
def test_each_limit_is_inclusive_and_adjustable(limit, needed, limits):
    batch = noise(2, 4, 6, 3)
    limits(**{limit: needed - 1})
    with pytest.raises(sp.SamepixError, match=f"limit {limit}={needed - 1};"):
        AS_IS(batch, device="reference")
    limits(**{limit: needed})
    assert_array_equal(AS_IS(batch, device="reference").numpy(), batch)


def test_a_lower_limit_applies_to_a_pipeline_that_has_run(limits):
    assert run(SHRINK, noise(2, 2)).shape == (5, 7)
    limits(side=6)
    with pytest.raises(sp.SamepixError, match="step 1, Resize: a size of 5x7"):
        run(SHRINK, noise(2, 2))


@pytest.mark.parametrize("side", [0, -1, 2.5, "9", 1 << 24])
def test_a_bad_limit_changes_nothing(side, limits):
    before = dict(vars(LIMITS))
    with pytest.raises(sp.InputError, match="set_limits: side"):
        limits(batch=1, side=side)
    assert vars(LIMITS) == before


def test_vast_channel_counts_are_refused():
    with pytest.raises(sp.InputError, match="channels are past the limit"):
        sp.Pipeline().shapes(np.broadcast_to(np.uint8(0), (2, 1, 1 << 33)))

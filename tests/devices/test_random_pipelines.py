"""Fusing never changes a byte: random pipelines on ragged batches, against `reference`."""

import os
import re

import numpy as np
import pytest

import samepix as sp
from tests.support.cases import (
    FEATURES,
    STRIDES,
    assert_matches_reference,
    assert_same_bytes,
    assert_same_rows,
    inexact_ops,
    random_calls,
    random_case,
    restrided,
    values,
)
from tests.support.marks import slow_if

# Nearly every case compiles new kernels. Raise this for a longer search.
CASES = int(os.environ.get("SAMEPIX_TEST_CASES", 120))
QUICK_CASES = 10
CASES_OF_A_FEATURE = max(CASES // 40, 1)
AXES = {1: "W", 2: "HW", 3: "HWC", 4: "DHWC", 5: "FDHWC"}

pytestmark = pytest.mark.filterwarnings("ignore:the float image")


@pytest.mark.parametrize("seed", [slow_if(seed >= QUICK_CASES, seed) for seed in range(CASES)])
def test_random_pipeline(fused_device, seed):
    assert_matches_reference(*random_case(seed, fused_device), fused_device)


def filled(shape, dtype, device, strides):
    """Return an array for ``out``. Only NumPy's arrays can be given strides."""
    if device == "cpu" and dtype != "bfloat16":
        return restrided(np.full(shape, 77, dtype), strides)
    image = sp.Image(np.full(shape, 77, np.uint8), axes=AXES[len(shape)])
    return sp.Pipeline(sp.Cast(str(dtype)))(image, device="reference").to(device)[0]


def random_out(rng, pipe, expected, regions, device):
    """Return a random ``out`` for this result: one array, or a list of them."""
    shapes, dtype = [row.shape for row in expected], expected[0].dtype
    is_cut = any(isinstance(op, sp.Tile | sp.Patchify) for op in pipe.ops)
    strides = rng.choice(STRIDES[1:])
    if len(set(shapes)) == 1 and (rng.random() < 0.5 or (is_cut and regions is not None)):
        return filled((len(shapes), *shapes[0]), dtype, device, strides)
    if is_cut:
        if regions is not None:
            return None  # a result does not say which region a row is from
        _, firsts, counts = np.unique(expected.source_index, return_index=True, return_counts=True)
        shapes = [(count, *shapes[first]) for first, count in zip(firsts, counts, strict=True)]
    return [filled(shape, dtype, device, strides) for shape in shapes]


def flat_values(arrays):
    return np.concatenate([np.ravel(a if isinstance(a, np.ndarray) else values(a)) for a in arrays])


@pytest.mark.slow_on_gpus
@pytest.mark.parametrize("seed", [slow_if(seed > 0, seed) for seed in range(CASES_OF_A_FEATURE)])
@pytest.mark.parametrize("feature", FEATURES)
def test_one_pipeline_over_several_calls(fused_device, feature, seed):
    """Four calls with new sizes and regions, then two repeats. One of each goes to ``out``."""
    if fused_device != "cpu" and seed % 3 == 2:
        pytest.skip("a GPU's kernels are slower to compile, so it takes two seeds of three")
    pipe, calls = random_calls(feature, seed, fused_device)
    rng = np.random.default_rng(seed)
    images, regions = calls[0]
    # Without float64, a perspective is not exact. It must still not depend on earlier calls.
    oracle = fused_device if inexact_ops(pipe.ops, images, fused_device, regions) else "reference"
    for number, (images, regions) in enumerate([*calls, calls[1], calls[0]]):
        context = f"call {number} of {pipe!r}"
        try:
            expected = sp.Pipeline(*pipe.ops)(images, regions=regions, device=oracle)
        except sp.SamepixError as error:
            with pytest.raises(type(error), match=f"^{re.escape(str(error))}$"):
                pipe(images, regions=regions, device=fused_device)
            continue
        out = random_out(rng, pipe, expected, regions, fused_device) if number in (3, 5) else None
        actual = pipe(images, regions=regions, device=fused_device, out=out)
        assert_same_rows(actual, expected, context)
        assert actual.source_index.tolist() == expected.source_index.tolist(), context
        assert actual.grid.tolist() == expected.grid.tolist(), context
        points = rng.uniform(0, 9, (3, 2))
        for row in (0, -1):
            ours, theirs = (batch[row].to_source(points) for batch in (actual, expected))
            np.testing.assert_array_equal(ours, theirs, context)
        if out is not None:
            written = out if isinstance(out, list) else [out]
            np.testing.assert_array_equal(flat_values(written), flat_values(expected), context)


def test_the_comparison_sees_the_sign_of_a_zero():
    positive, negative = sp.Pipeline()([np.float32([[zero, np.nan]]) for zero in (0.0, -0.0)])
    assert_same_bytes(positive, positive)
    with pytest.raises(AssertionError, match="signs of zeros"):
        assert_same_bytes(negative, positive)

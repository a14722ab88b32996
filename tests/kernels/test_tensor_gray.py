"""torchvision's gray, the one colour rule in floats, on each side of each core."""

import numpy as np
import pytest

import samepix as sp
from samepix.core.spec import ImageSpec
from samepix.plan import Plan
from tests.support.cases import (
    CORES,
    IMAGENET,
    TENSOR_GRAYS,
    assert_matches_reference,
    awkward_colors,
)
from tests.support.noise import noise

GRAY = sp.Convert("gray", source="bgr", like="torchvision")
AROUND = {
    **{name: sp.Resize((23, 31), **settings) for name, settings in CORES.items()},
    "stencil": sp.Laplacian(),
    "warp": sp.Warp(
        [[1, 0.1, 2], [0.2, 1, -3]], 29, filter="bilinear", border="constant", like="opencv"
    ),
    "pad": sp.Pad(50, fill=77),
}


@pytest.mark.parametrize("like", TENSOR_GRAYS)
def test_awkward_floats(fused_device, like):
    pipe = sp.Pipeline(sp.Convert("gray", source="rgb", like=like))
    assert_matches_reference(pipe, awkward_colors(), fused_device)


@pytest.mark.parametrize("like", TENSOR_GRAYS)
def test_bytes_that_rounding_decides(fused_device, like):
    """Those whose weighted sum, in decimals, is a whole number."""
    red, green, blue = np.ogrid[:256, :256, :256]
    whole = np.uint16((2989 * red + 5870 * green) % 10000) == np.uint16(-1140 * blue % 10000)
    pipe = sp.Pipeline(sp.Convert("gray", source="rgb", like=like))
    assert_matches_reference(pipe, np.argwhere(whole).astype(np.uint8)[None], fused_device)


@pytest.mark.slow_on_gpus
@pytest.mark.filterwarnings("ignore:the float image")
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("name", AROUND)
def test_before_and_after_a_core(fused_device, name, dtype):
    for ops in (GRAY, AROUND[name]), (AROUND[name], sp.Cast(dtype), GRAY):
        assert_matches_reference(sp.Pipeline(*ops), noise(37, 45, 3, dtype=dtype), fused_device)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_it_needs_no_stage_of_its_own(dtype):
    for first in (GRAY, AROUND["fixed"]), (AROUND["fixed"], GRAY):
        assert (
            len(Plan((*first, sp.Convert("rgb"), IMAGENET), ImageSpec(37, 45, 3, dtype)).stages)
            == 1
        )


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        (GRAY, "float16"),
        (GRAY, "int32"),
        (sp.Convert("gray", source="bgr"), "float32"),
        (sp.Convert("gray", source="bgr", like="torchvision", background=0), "float32"),
    ],
)
def test_other_types_are_refused(op, dtype):
    with pytest.raises(sp.PipelineError, match=f"the image is {dtype} here"):
        sp.Pipeline(op).shapes(noise(2, 2, 4, dtype=dtype))

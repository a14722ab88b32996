"""The size rules that imported pipelines use, on sizes worked out by hand."""

import pytest

import samepix as sp
from tests.support.contracts import shape_after


def resize(size=None, **sizing):
    return sp.Resize(size, filter="bilinear", like="pillow", **sizing)


@pytest.mark.parametrize(
    ("op", "source", "expected"),
    [
        (resize((40, 60), fit="inside", rounding="timm"), (100, 99), (40, 40)),
        (resize((40, 60), fit="inside", rounding="transformers"), (100, 99), (40, 39)),
        (resize((40, 60), fit="outside", rounding="timm"), (100, 99), (61, 60)),
        (resize(56, fit="nearest", multiple_of=14, rounding="dpt"), (100, 200), (56, 112)),
        (resize(56, fit="nearest", multiple_of=14, rounding="dpt"), (10, 20), (28, 56)),
        (resize(shorter=40, longer=67, rounding="transformers"), (30, 100), (20, 67)),
        (resize(shorter=40, longer=67, rounding="transformers"), (20, 68), (20, 68)),
    ],
)
def test_sizes(op, source, expected):
    assert shape_after(op, source) == expected


@pytest.mark.parametrize("sizing", [{"shorter": 8}, {"size": (8, None)}])
def test_fit_needs_a_frame(sizing):
    with pytest.raises(sp.PipelineError, match="needs a box"):
        resize(fit="inside", **sizing)

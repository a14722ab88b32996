"""The size rules of single processor classes replay for new sizes, as the public ones do."""

import numpy as np
import pytest

import samepix as sp
from samepix.core.spec import ImageSpec
from samepix.importers.transformers import rules, tilings
from samepix.io.source import Source
from samepix.plan import Plan
from samepix.plan.tiling import CutPlan

RESIZE = sp.Resize(32, filter="bicubic", like="pillow")
AREAS = 28, 56 * 56, 400 * 400
SETTINGS = {
    rules.square: (),
    rules.capped_then_up: (200, 333, 32),
    rules.within_then_up: ((300, 400), 32),
    rules.shorter_then_up: (200, 32),
    rules.yolos: (200, 333),
    rules.vilt: (384, 32),
    rules.janus: (384, 14),
    rules.perceiver: ((224, 224), (256, 256)),
    rules.idefics2: (100, 490),
    rules.qwen: AREAS,
    rules.glm4v: (*AREAS, 2),
    rules.paddleocr_vl: AREAS,
    rules.ovis: AREAS,
    rules.glm_image: AREAS,
    rules.kimi: (14, 900, 40),
    rules.gemma4: (48, 70),
    rules.ultravbert: (512, 128, 6),
}
OPS = {
    **{rule.__name__: rules.Sized(RESIZE, rule, given) for rule, given in SETTINGS.items()},
    "pad": rules.Sized(sp.Pad(1, align="center"), rules.square),
    "crop": rules.Sized(sp.CenterCrop(1), rules.perceiver, SETTINGS[rules.perceiver]),
    "cohere2": tilings.Tiled((32, 32), tilings.cohere2, RESIZE, 6),
    "llava": tilings.Tiled((32, 32), tilings.llava, RESIZE, ((50, 90), (90, 50)), 40, (RESIZE,)),
}


@pytest.mark.parametrize("name", OPS)
def test_new_sizes_share_a_tape_and_get_their_own_plans(name):
    op, kinds = OPS[name], set()
    planner = sp.Pipeline(op)._planner
    for size in np.exp(np.random.default_rng(0).uniform(2.5, 7, (500, 2))).astype(int).tolist():
        spec = ImageSpec(*size, 3, format="rgb")
        try:
            expected = (CutPlan if planner.cuts else Plan)([op], spec, None)
        except sp.PipelineError:
            with pytest.raises(sp.PipelineError):
                planner.planned([Source(spec, 1)])
            continue
        rows = planner.planned([Source(spec, 1)]).rows
        assert (rows.totals.rows, rows.shape(0)) == (expected.rows, expected.shape)
        kinds.add(rows.signature(0))
    (kind,) = kinds
    assert 0 < kind.tape.leaves < 30

"""Every size formula and grid rule in the table is saved, and replays for new sizes."""

import json
import pickle

import numpy as np
import pytest

import samepix as sp
from samepix.arithmetic.sizes.rules import SIZE_RULES, rules_with
from samepix.core.spec import ImageSpec
from samepix.io.source import Source
from samepix.ops import WithSizeRule
from samepix.ops.checks import settings_of
from samepix.plan import Plan
from samepix.plan.tiling import CutPlan

PILLOW = {"filter": "bicubic", "like": "pillow"}
RESIZE = sp.Resize(32, **PILLOW)
# A value for each name that a formula's setting has.
SETTINGS = {
    "size": (224, 224),
    "crop_size": (256, 256),
    "shorter": 200,
    "longer": 333,
    "pixels": (56 * 56, 400 * 400),
    "multiple_of": 28,
    "patch_size": 14,
    "max_patches": 900,
    "max_side": 40,
    "tile_size": 128,
    "max_tiles": 6,
    "patches": (64, 900),
    "merge_size": 2,
}
UNEVEN = sp.Tile(
    40, rule="llava-uneven", image_grid_pinpoints=[(50, 90), (90, 50)], thumbnail=32, **PILLOW
)


def settings(rule):
    return {key: SETTINGS[key] for key in settings_of(SIZE_RULES[rule].formula) if key in SETTINGS}


def by_formula(rule, inner=RESIZE):
    return WithSizeRule(inner, rule, settings(rule))


OPS = {
    **{rule: [by_formula(rule)] for rule in rules_with("formula")},
    **{
        f"{rule} in Resize": [sp.Resize(rounding=rule, **settings(rule), **PILLOW)]
        for rule in ("yolos", "vilt", "janus", "idefics2")  # their settings are run-time data
    },
    "pad": [by_formula("square", sp.Pad(1, align="center"))],
    "crop": [by_formula("perceiver", sp.CenterCrop(1))],
    "cohere2": [sp.Tile(32, rule="cohere2", max_patches=6, **PILLOW)],
    "llava-uneven": [UNEVEN, RESIZE],
}


@pytest.mark.parametrize("name", OPS)
def test_new_sizes_share_a_tape_and_get_their_own_plans(name):
    ops, kinds = OPS[name], set()
    planner = sp.Pipeline(*ops)._planner
    for size in np.exp(np.random.default_rng(0).uniform(2.5, 7, (500, 2))).astype(int).tolist():
        spec = ImageSpec(*size, 3, format="rgb")
        if "video" in name:
            spec = spec._replace(frames=2, axes="FHWC")
        try:
            expected = (CutPlan if planner.cuts else Plan)(ops, spec, None)
        except sp.PipelineError:
            with pytest.raises(sp.PipelineError):
                planner.planned([Source(spec, 1)])
            continue
        rows = planner.planned([Source(spec, 1)]).rows
        assert (rows.totals.rows, rows.shape(0)) == (expected.rows, expected.shape)
        kinds.add(rows.signature(0))
    (kind,) = kinds
    assert 0 < kind.tape.leaves < 30


@pytest.mark.parametrize("name", OPS)
def test_saving_and_pickling_keep_the_rule(name, tmp_path):
    pipe = sp.Pipeline(*OPS[name])
    pipe.save(tmp_path / "pipe.json")
    assert sp.load(tmp_path / "pipe.json") == pipe == pickle.loads(pickle.dumps(pipe))
    assert eval(repr(pipe), {**vars(sp), "WithSizeRule": WithSizeRule}) == pipe


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((sp.Flip("vertical"), "square"), "inner must be"),
        ((sp.Pad(edges=1), "square"), "inner must be"),
        ((sp.CenterCrop(sp.PerImage([1, 2])), "square"), "inner must be"),
        ((RESIZE, "llava"), "rule must be"),
        ((RESIZE, "square", 3), "settings must be a dict"),
        ((RESIZE, "square", (1, 2)), "settings must be a dict"),
        ((RESIZE, "square", {"side": 3}), "square has no setting 'side'"),
        ((RESIZE, "vilt"), "vilt needs shorter"),
        ((RESIZE, "vilt", {"shorter": 0}), "shorter must be from 1"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(sp.PipelineError, match=message):
        WithSizeRule(*arguments)


def test_a_saved_rule_inside_another_is_refused(tmp_path):
    entry = {"op": "CenterCrop", "size": 1}
    for _ in range(400):
        entry = {"op": "WithSizeRule", "inner": entry, "rule": "square"}
    (tmp_path / "nested.json").write_text(json.dumps({"samepix": 2, "ops": [entry]}))
    with pytest.raises(sp.PipelineError, match="inner must be"):
        sp.load(tmp_path / "nested.json")


def test_ultravbert_rejects_a_side_that_it_would_shorten_almost_for_ever():
    op = WithSizeRule(RESIZE, "ultravbert", {"longer": 2**30, "tile_size": 1, "max_tiles": 1})
    with pytest.raises(sp.PipelineError, match="past the limit of 1,024 tiles"):
        sp.Pipeline(op)(np.zeros((31, 44, 3), np.uint8))


def test_uneven_tiles_need_an_op_that_evens_them():
    with pytest.raises(sp.PipelineError, match="its tiles would differ in size"):
        sp.Pipeline(UNEVEN)(np.zeros((60, 100, 3), np.uint8))

"""A shared tape plans a row as Python does, and a few branches serve all sizes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.arithmetic.sizes.rules import rules_with
from samepix.importers.presets import PRESETS
from samepix.replay import rows as rows_module
from samepix.replay.layout import Row
from tests.support.cases import CORES, assert_matches_reference, random_boxes
from tests.support.noise import noise
from tests.support.replaying import (
    OPENCV,
    PILLOW,
    PURPOSES,
    TILE_SETTINGS,
    image,
    leaves,
    listed,
    measured,
    new_store,
    random_images,
    with_new_tapes,
    without_cpu_kernels,
)

ROWS = 32
LINE_WIDTHS = ("paddleocr-line", "paddlex-line")
# Formulas of each kind, and the argument that they need. tests/ops replays every formula.
FORMULAS = dict.fromkeys(("qwen2-vl", "qwen3-vl-video", "siglip2"), "pixels")
FORMULAS |= dict.fromkeys(("pixtral", "idefics3"), "longer")


def tiles(rule):
    first = [sp.Resize(longer=200, rounding=rule, **PILLOW)] if rule == "idefics3" else []
    return sp.Pipeline(*first, sp.Tile(64, rule=rule, **PILLOW, **TILE_SETTINGS[rule]))


def formula(name):
    wanted = {"pixels": (32 * 32, 256 * 256), "longer": 256}
    needs = FORMULAS[name]
    multiple = {} if name == "idefics3" else {"multiple_of": 16}
    return sp.Pipeline(sp.Resize(**{needs: wanted[needs]}, **multiple, rounding=name, **OPENCV))


def size_rule(name):
    sizes = {"size": (48, 320)} if name in LINE_WIDTHS else {"shorter": 128, "longer": 300}
    multiple = {} if name in LINE_WIDTHS else {"multiple_of": 32}
    return sp.Pipeline(sp.Resize(**sizes, **multiple, rounding=name, **OPENCV))


WHOLE_IMAGES = {
    **{name: sp.load(name) for name in PRESETS},
    **{f"{rule} tiles": tiles(rule) for rule in TILE_SETTINGS},
    **{f"{name} formula": formula(name) for name in FORMULAS},
    **{f"{name} rule": size_rule(name) for name in (*rules_with("rounding"), *LINE_WIDTHS)},
}


def inputs(name, *sizes):
    images = random_images(*sizes)
    if "video" not in name:
        return images
    clips = [np.broadcast_to(x, (2 + index % 7, *x.shape)) for index, x in enumerate(images)]
    return [sp.Image(clip, axes="FHWC") for clip in clips]


def float_boxes(rng):
    starts = rng.uniform(-20, 200, (ROWS, 2))
    return np.hstack([starts, starts + rng.uniform(25, 150, (ROWS, 2))])


def quads(rng):
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) + rng.uniform(-0.1, 0.1, (ROWS, 4, 2))
    return corners * rng.uniform(10, 90, (ROWS, 1, 2)) + rng.uniform(0, 150, (ROWS, 1, 2))


def matrices(height):
    spread = np.array([[0.4, 0.4, 50], [0.4, 0.4, 50], [1e-3, 1e-3, 0]])[:height]
    return lambda rng: np.eye(height, 3) + rng.uniform(-1, 1, (ROWS, height, 3)) * spread


def whole_boxes(rng):
    return random_boxes(ROWS, 250, 280, rng) + np.array([0, 0, 20, 20])


REGIONS = {
    "boxes": ([sp.Resize(24, **PILLOW), sp.Normalize()], whole_boxes),
    "letterboxed boxes": ([sp.Letterbox(32), sp.Layout("CHW")], whole_boxes),
    "blurred boxes": ([sp.GaussianBlur(1.0, like="opencv"), sp.Resize(9, **OPENCV)], whole_boxes),
    "float boxes": ([sp.CropBoxes(scale=1.2, aspect=0.75), sp.Resize(24, **OPENCV)], float_boxes),
    "quads": ([sp.Rectify(**OPENCV, border="replicate"), sp.Resize((16, None), **OPENCV)], quads),
    "affine": (
        [sp.Warp(None, 28, border="constant", filter="bilinear", like="opencv-4")],
        matrices(2),
    ),
    "perspective": ([sp.Warp(None, 28, border="constant", **OPENCV)], matrices(3)),
}


@pytest.fixture
def assert_same_words(monkeypatch):
    """Both tapes use one store, so equal tables have equal addresses."""
    without_cpu_kernels(monkeypatch)

    def singly(function, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(rows_module, "MAX_LEAVES", 0)
            return function(*arguments)

    def check(pipe, images, regions=None):
        shared = measured(with_new_tapes(pipe), images, regions)
        single = singly(measured, with_new_tapes(pipe), images, regions)
        assert_array_equal(shared.table[:, Row.SIZE :], single.table[:, Row.SIZE :])
        for name in PURPOSES:
            store, before = new_store(), leaves(shared)
            for index in range(shared.count):
                words = listed(shared, index, name, store)
                assert len(words)
                expected = singly(listed, single, index, name, store)
                assert_array_equal(words, expected, f"row {index} on {name}")
            assert_array_equal(shared.table[:, Row.SIZE :], single.table[:, Row.SIZE :])
            assert 0 < leaves(shared) - before < shared.count - 4, "few rows were replayed"
        assert leaves(single) == 0

    return check


@pytest.mark.parametrize("name", [x for x in WHOLE_IMAGES if not x.endswith("rule")])
def test_a_shared_tape_gives_the_words_of_a_single_one(assert_same_words, name):
    count = ROWS // 2 if name.endswith("tiles") else ROWS
    assert_same_words(WHOLE_IMAGES[name], inputs(name, count, 300, 500))


@pytest.mark.parametrize("name", REGIONS)
def test_a_shared_tape_gives_the_words_of_a_single_one_for_regions(assert_same_words, name):
    ops, regions = REGIONS[name]
    assert_same_words(sp.Pipeline(*ops), image(270, 300), regions(np.random.default_rng(0)))


@pytest.mark.slow
@pytest.mark.parametrize("name", WHOLE_IMAGES)
def test_a_few_leaves_serve_thousands_of_sizes(monkeypatch, name):
    without_cpu_kernels(monkeypatch)
    rows = measured(with_new_tapes(WHOLE_IMAGES[name]), inputs(name, 2000, 150, 1500))
    counts, store = {"measuring": leaves(rows)}, new_store()
    for purpose in ("cpu", "cuda"):
        before = leaves(rows)
        for index in range(rows.count):
            while listed(rows, index, purpose, store) is None:
                store = new_store()
        counts[purpose] = leaves(rows) - before
    assert max(counts.values()) <= (16 if name in PRESETS else 40), counts
    assert len(rows._single_tapes) <= len(counts) * rows_module.PLANNED_SINGLY


@pytest.mark.parametrize("limit", ["MAX_LEAVES", "_MAX_TAPE_BYTES"])
def test_a_full_tape_stops_growing_and_rows_are_planned_singly(fused_device, monkeypatch, limit):
    monkeypatch.setattr(rows_module, limit, 1)
    pipe = with_new_tapes(sp.Pipeline(sp.Resize(12, **CORES["linear"])))
    images = [noise(*size, 3) for size in [(12, 12), (24, 24), (5, 30), (12, 7), (9, 9)]]
    for _ in range(2):
        assert_matches_reference(pipe, images, fused_device)
    assert leaves(measured(pipe, images)) == 1

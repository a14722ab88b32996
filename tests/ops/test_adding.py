"""Adds an op and a size rule as "Adding something" in docs/architecture.md says, and uses them."""

import math
import pickle
import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

import samepix as sp
from samepix import ops
from samepix.arithmetic.sizes.grids import Canvas, TileCount, Tiling
from samepix.arithmetic.sizes.rules import SIZE_RULES, SizeRule
from samepix.core.symbolic import maximum, sqrt
from samepix.ops import checks
from samepix.ops.base import Category
from samepix.ops.contracts import Promise
from samepix.ops.steps import Lookup
from tests.support.noise import noise

PILLOW = {"filter": "bicubic", "like": "pillow"}
IMAGE = noise(30, 44, 3)


@dataclass(frozen=True)
class Solarize(ops.Op):
    threshold: int

    _category = Category.ELEMENTWISE
    _promises: ClassVar = {"solarize": Promise("uint8", "Pillow's solarize")}

    def _checked(self):
        return {"threshold": checks.integer("threshold", self.threshold, low=0)}

    def _steps(self, spec):
        table = bytes(x if x < self.threshold else 255 - x for x in range(256))
        return [Lookup(table * spec.channels)]


def by_area(image, *, longer: int):
    """Return the square of the image's area, with a side of at most ``longer``."""
    side = min(maximum(math.trunc(sqrt(image.height * image.width)), 1), longer)
    return side, side


def one_row(size, tile, *, columns: TileCount = 2):
    return Tiling((1, columns), [Canvas((tile[0], tile[1] * columns), (1, columns))])


@pytest.fixture(autouse=True)
def exported(monkeypatch):
    """Make the only edits that the table asks for outside the new class and functions."""
    monkeypatch.setattr(ops, "Solarize", Solarize, raising=False)
    monkeypatch.setitem(SIZE_RULES, "by-area", SizeRule(formula=by_area, grid=one_row))


def solarized(threshold):
    return np.asarray(PIL.ImageOps.solarize(PIL.Image.fromarray(IMAGE), threshold))


def resized(width, height):
    return np.asarray(PIL.Image.fromarray(IMAGE).resize((width, height), PIL.Image.BICUBIC))


def test_the_op_runs_with_a_value_for_each_image(device):
    batch = sp.Pipeline(Solarize(sp.PerImage([100, 200])))([IMAGE, IMAGE], device=device)
    np.testing.assert_array_equal(batch.numpy(), [solarized(100), solarized(200)])


def test_its_category_lets_it_follow_patches(device):
    after = sp.Pipeline(sp.Patchify(2), Solarize(100))(IMAGE, device=device)
    expected = sp.Pipeline(sp.Patchify(2))(solarized(100), device="reference")
    np.testing.assert_array_equal(after.numpy(), expected.numpy())


def test_its_contract_is_explained_and_documented():
    assert "exact against Pillow's solarize" in str(sp.Pipeline(Solarize(100)).explain())
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "contracts.py"))
    assert "| Solarize | uint8 | exact | Pillow's solarize |" in tool["page"]()


def test_it_is_exported(tmp_path):
    from tests.support.exporting import assert_exports

    assert_exports(sp.Pipeline(Solarize(100), sp.Normalize()), [(5, 7)], tmp_path)


def test_the_size_rule_runs(device):
    pipe = sp.Pipeline(sp.Resize(longer=40, rounding="by-area", **PILLOW))
    np.testing.assert_array_equal(pipe(IMAGE, device=device).numpy()[0], resized(36, 36))


def test_the_grid_rule_runs(device):
    tiles = sp.Pipeline(sp.Tile(8, rule="by-area", columns=3, **PILLOW))(IMAGE, device=device)
    np.testing.assert_array_equal(np.hstack(tiles.numpy()), resized(24, 8))


def test_all_are_saved_and_pickled(tmp_path):
    resize = sp.Resize(longer=40, rounding="by-area", **PILLOW)
    pipe = sp.Pipeline(resize, sp.Tile(8, rule="by-area", **PILLOW), Solarize(100))
    pipe.save(tmp_path / "pipe.json")
    assert sp.load(tmp_path / "pipe.json") == pipe == pickle.loads(pickle.dumps(pipe))

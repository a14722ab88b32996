"""examples/train.py reaches the same losses with the original and the accelerated transform."""

import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.peers

EXAMPLE = Path(__file__).parents[2] / "examples" / "train.py"


def test_the_losses_are_equal(capsys):
    pytest.importorskip("torchvision")
    assert runpy.run_path(str(EXAMPLE))["main"]([]) == 0
    _, original, accelerated = zip(
        *map(str.split, capsys.readouterr().out.splitlines()), strict=True
    )
    assert original == accelerated
    assert len(set(original)) == 8

"""Pickles that releases wrote load whole. tools/pin_pickles.py adds those of a new format."""

import json
import pickle
import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
PINS = runpy.run_path(str(FOLDER.parents[1] / "tools" / "pin_pickles.py"))
RELEASED = sorted(FOLDER.glob("pickles-*/*.pickle"))


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_pickle_loads_whole_and_pickles_again(path):
    if path.stem == "processor":
        pytest.importorskip("transformers")
    expected = json.loads(path.with_name("facts.json").read_text())[path.stem]
    loaded = pickle.loads(path.read_bytes())
    assert PINS["facts"](loaded) == expected
    assert PINS["facts"](pickle.loads(pickle.dumps(loaded))) == expected

"""Pickles that releases wrote load whole. tools/pin_pickles.py adds those of a new format."""

import io
import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import samepix as sp
from samepix import pickles

FOLDER = Path(__file__).parent
PINS = runpy.run_path(str(FOLDER.parents[1] / "tools" / "pin_pickles.py"))
RELEASED = sorted(FOLDER.glob("pickles-*/*.pickle"))


def case(path):
    marks = [pytest.mark.peers] if path.stem in ("processor", "transform") else []
    return pytest.param(path, id=f"{path.parent.name}/{path.stem}", marks=marks)


@pytest.mark.parametrize("path", [case(path) for path in RELEASED])
def test_a_released_pickle_loads_whole_and_pickles_again(path):
    if path.stem == "processor":
        pytest.importorskip("transformers")
    if path.stem == "transform":
        pytest.importorskip("torchvision")
    expected = json.loads(path.with_name("facts.json").read_text())[path.stem]
    loaded = pickle.loads(path.read_bytes())
    assert PINS["facts"](loaded) == expected
    assert PINS["facts"](pickle.loads(pickle.dumps(loaded))) == expected


class Recording(pickle.Unpickler):
    def find_class(self, module, name):
        self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


def test_a_new_pickle_is_plain_data_behind_stable_functions():
    for name, value in PINS["objects"]():
        reader = Recording(io.BytesIO(pickle.dumps(value)))
        reader.names = set()
        assert PINS["facts"](reader.load()) == PINS["facts"](value), name
        ours = {each for each in reader.names if each.startswith("samepix")}
        assert ours and all(each.startswith("samepix.pickles.load_") for each in ours), name


def test_the_current_format_is_on_file():
    assert (FOLDER / f"pickles-{pickles.FORMAT_VERSION}" / "facts.json").exists()


def test_a_newer_format_is_refused():
    load, (version, *arguments) = sp.Image(np.zeros((2, 2), np.uint8)).__reduce__()
    with pytest.raises(sp.InputError, match="upgrade"):
        load(version + 1, *arguments)


def test_a_released_report_loads_with_its_diagnosis_and_its_pictures(tmp_path):
    report = pickle.loads((FOLDER / "format-1-report.pickle").read_bytes())
    assert not report and [cause.kind for cause in report.diagnosis.causes] == ["channel-order"]
    assert report.stages[0].worst.index and "FAIL" in str(report)
    report.save(tmp_path / "report.html")
    assert "data:image/png" in (tmp_path / "report.html").read_text(encoding="utf-8")

import json
import os
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import skimage.data

import samepix as sp
from tests.support.commands import photo
from tests.support.graphs import CHW, negation

TRAINING = """
import numpy, PIL.Image

def preprocess(path):
    print("chatter")
    return numpy.asarray(PIL.Image.open(path))

def swapped(path):
    return preprocess(path)[..., ::-1]
"""


@pytest.fixture(autouse=True)
def files(working_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    PIL.Image.fromarray(skimage.data.chelsea()[::2, ::2]).save("cat.png")
    Path("training.py").write_text(TRAINING)
    np.save("cat.npy", sp.load("rgb.json")("cat.png").numpy())
    yield
    sys.modules.pop("training", None)


@pytest.mark.parametrize(
    "against", ["training:preprocess", "training.py:preprocess", "cat.npy", "rgb.json"]
)
def test_a_match_is_status_0(cli, against):
    done = cli("check", "rgb.json", "cat.png", "--device", "cpu", "--against", against, "--json")
    assert (done.status, json.loads(done.out)["agrees"]) == (0, True)


def test_a_mismatch_is_status_1_with_its_cause(cli):
    flags = "--device", "cpu", "--against", "training:swapped", "-o", "report.html"
    done = cli("check", "rgb.json", "cat.png", *flags)
    assert done.status == 1
    assert b"Cause: red and blue are swapped" in done.out
    assert "red and blue are swapped" in Path("report.html").read_text()


def test_a_model_has_four_stages(cli):
    Path("model.onnx").write_bytes(negation().SerializeToString())
    done = cli("check", "imagenet", "cat.png", "--model", "model.onnx", "--json")
    assert (done.status, len(json.loads(done.out)["stages"])) == (0, 4)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--against", "training:absent"), "training has no 'absent'"),
        (("--against", "absent:preprocess"), "cannot import absent"),
        (("--against", "other.onnx"), "needs a --model"),
        (("--outliers", "1"), "below 1"),
        (("-o", "report.txt"), ".html or .json"),
    ],
)
def test_a_usage_error_is_status_2(cli, flags, words):
    assert words in cli("check", "rgb.json", "cat.png", *flags).error(2)


def test_identify_prints_python_and_saves_a_pipeline(cli):
    tensor = sp.load("clip")("cat.png").numpy()
    np.save("tensor.npy", tensor)
    done = cli("identify", "cat.png", "tensor.npy", "-o", "found.json")
    assert (done.status, done.out.startswith(b"# Exact")) == (0, True)
    assert sp.load("found.json")("cat.png").numpy().tobytes() == tensor.tobytes()


@pytest.mark.slow
def test_identify_fails_on_an_unrelated_or_broken_tensor(cli):
    np.save("tensor.npy", np.random.default_rng(0).random((3, 32, 32)))
    done = cli("identify", "cat.png", "tensor.npy", "--json")
    assert (done.status, json.loads(done.out)["pipeline"]) == (1, None)
    assert "numpy.save" in cli("identify", "cat.png", "training.py").error(1)


@pytest.fixture
def mixed():
    """A folder with two valid images among broken ones, and one too small for ``crop.json``."""
    valid = [photo("in/b.png"), photo("in/f.png")]
    for name, keep in ("a", 20), ("c", 300):
        photo(f"in/{name}.png")
        os.truncate(f"in/{name}.png", keep)
    photo("in/d.png", 4, 4)
    Path("in/e.mp4").write_bytes(b"\0" * 99)
    sp.Pipeline(sp.Crop(top=0, left=0, height=12, width=16)).save("crop.json")
    return valid


def test_check_reports_on_the_rest_and_names_what_it_skipped(cli, mixed):
    skipped = ["a.png", "c.png", "d.png", "e.mp4", "lost.png"]
    arguments = "check", "crop.json", "in/*", "lost.png", "--device", "cpu"
    done = cli(*arguments, "-o", "report.html")
    assert (done.status, b"Match, on 2 images" in done.out) == (1, True)
    for text in (done.out.decode(), done.err, Path("report.html").read_text()):
        assert [name for name in skipped if name in text] == skipped
    found = json.loads(cli(*arguments, "--json", "-o", "report.json").out)
    assert [Path(error["input"]).name for error in found["errors"]] == skipped
    assert json.loads(Path("report.json").read_text()) == found


@pytest.mark.parametrize("for_all", [False, True])
def test_expected_arrays_stay_with_their_images(cli, mixed, for_all):
    blank = np.zeros_like(mixed[0])
    np.save("rows.npy", [blank, mixed[0], blank, blank, mixed[1]] if for_all else mixed)
    done = cli("check", "crop.json", "in", "--device", "cpu", "--against", "rows.npy", "--json")
    assert (done.status, json.loads(done.out)["agrees"]) == (1, True)


def test_check_skips_what_the_other_pipeline_or_the_model_refuses(cli, mixed):
    Path("model.onnx").write_bytes(negation("N, 3, 12, 16").SerializeToString())
    CHW.save("chw.json")
    for flags in ["rgb.json", "--against", "crop.json"], ["chw.json", "--model", "model.onnx"]:
        done = cli("check", *flags, "in", "--device", "cpu", "--json")
        assert (done.status, json.loads(done.out)["images"], "d.png" in done.err) == (1, 2, True)


def test_explain_takes_the_first_valid_image(cli, mixed):
    done = cli("explain", "crop.json", "in")
    assert (done.status, "a.png" in done.err) == (1, True)
    assert done.out == cli("explain", "crop.json", "in/b.png").out
    assert "d.png" in cli("explain", "crop.json", "in/d.png").error(1)

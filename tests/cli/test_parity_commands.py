import json
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import skimage.data
from graphs import negation

import samepix as sp

TRAINING = """
import numpy, PIL.Image

def preprocess(path):
    print("chatter")
    return numpy.asarray(PIL.Image.open(path))

def swapped(path):
    return preprocess(path)[..., ::-1]
"""


@pytest.fixture(autouse=True)
def files(workplace, monkeypatch):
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
def test_a_wrong_call_is_status_2(cli, flags, words):
    assert words in cli("check", "rgb.json", "cat.png", *flags).error(2)


def test_identify_prints_python_and_saves_a_pipeline(cli):
    tensor = sp.load("clip")("cat.png").numpy()
    np.save("tensor.npy", tensor)
    done = cli("identify", "cat.png", "tensor.npy", "-o", "found.json")
    assert (done.status, done.out.startswith(b"# Exact")) == (0, True)
    assert sp.load("found.json")("cat.png").numpy().tobytes() == tensor.tobytes()


def test_identify_fails_on_an_unrelated_or_broken_tensor(cli):
    np.save("tensor.npy", np.random.default_rng(0).random((3, 32, 32)))
    done = cli("identify", "cat.png", "tensor.npy", "--json")
    assert (done.status, json.loads(done.out)["pipeline"]) == (1, None)
    assert "numpy.save" in cli("identify", "cat.png", "training.py").error(1)

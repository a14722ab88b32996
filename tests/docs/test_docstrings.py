"""Every public name has an example in its docstring, and the example runs."""

import doctest
import importlib

import numpy as np
import PIL.Image
import pytest
import skimage.data

import samepix as sp
from tests.support.videos import noisy_frames, write

pytestmark = pytest.mark.peers

# Ray may start only without a network, so tests/support/ray_cluster.py runs samepix.ray's example.
MODULES = ("samepix", "samepix.testing", "samepix.ocr")
PUBLIC = [(module, name) for module in MODULES for name in importlib.import_module(module).__all__]


@pytest.fixture(autouse=True)
def example_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PIL.Image.fromarray(skimage.data.chelsea()).save("cat.jpg")
    write(tmp_path / "clip.mp4", noisy_frames(12))


@pytest.mark.parametrize(("module", "name"), PUBLIC)
def test_the_examples_run(module, name):
    value = getattr(importlib.import_module(module), name)
    tests = doctest.DocTestFinder().find(value, name, globs={"sp": sp, "np": np})
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    for test in tests:
        # Under any other heading, the site shows the example as prose.
        assert not test.examples or "Examples:" in test.docstring, test.name
        runner.run(test, out=report.append)
    assert not runner.failures, "".join(report)
    assert runner.tries, f"{name} has no example"

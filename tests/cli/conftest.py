import os

import pytest

import samepix as sp
from samepix.cli import execute
from samepix.core.limits import LIMITS
from tests.support.commands import ROOT, Completed


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"), prepend=os.pathsep)
    sp.Pipeline(sp.Convert("rgb")).save("rgb.json")
    limits = dict(vars(LIMITS))
    yield
    sp.set_limits(**limits)
    sp.set_threads(None)


@pytest.fixture
def cli(capsysbinary):
    def call(*arguments):
        status = execute(arguments)
        out, err = capsysbinary.readouterr()
        return Completed(status, out, err.decode())

    return call

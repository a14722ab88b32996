import os

import pytest

import samepix as sp
from samepix.cli import execute
from tests.support.commands import ROOT, Completed


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch, limits, threads):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"), prepend=os.pathsep)
    sp.Pipeline(sp.Convert("rgb")).save("rgb.json")


@pytest.fixture
def cli(capsysbinary):
    def call(*arguments):
        status = execute(arguments)
        out, err = capsysbinary.readouterr()
        return Completed(status, out, err.decode())

    return call

"""Advice names a flag on the command line, and a call in Python."""

import pytest

import samepix as sp
from tests.support.commands import photo


def test_python_has_its_own_wording_again_after_a_command(cli):
    photo("a.png")
    assert "--limit side=" in cli("check", "rgb.json", "a.png", "--limit", "side=9").error(1)
    with pytest.raises(sp.InputError, match=r"samepix\.set_limits\(side="):
        sp.read("a.png")


def test_export_takes_the_limit_that_it_advises(cli):
    sp.Pipeline(sp.Resize(30_000, filter="nearest", like="pillow")).save("huge.json")
    command = "export", "huge.json", "-o", "huge.onnx"
    assert "--limit pixels=" in cli(*command).error(2)
    assert cli(*command, "--limit", "pixels=900000000").status == 0

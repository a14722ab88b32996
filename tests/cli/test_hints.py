"""Advice names a flag on the command line, and a call in Python."""

import pickle

import pytest
from commands import photo

import samepix as sp
from samepix.errors import Hint


def test_python_has_its_own_wording_again_after_a_command(cli):
    photo("a.png")
    assert "--limit side=" in cli("check", "rgb.json", "a.png", "--limit", "side=9").error(1)
    with pytest.raises(sp.InputError, match=r"samepix\.set_limits\(side="):
        sp.read("a.png")


def test_a_pickled_hint_keeps_both_wordings():
    pickled = pickle.dumps(sp.InputError("too dark", hint=Hint("pass bits=12", "add --bits 12")))
    assert str(pickle.loads(pickled)) == "too dark; pass bits=12"
    with Hint.for_command_line():
        assert str(pickle.loads(pickled)) == "too dark; add --bits 12"

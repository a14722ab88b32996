"""What a release promised. After adding to the interface, run tools/pins.py."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import samepix as sp
from samepix.arithmetic.sizes.rules import SIZE_RULES
from samepix.ops.interface import op_types
from samepix.pipeline.saved import FORMAT_VERSION

FOLDER = Path(__file__).parent
PINS = runpy.run_path(str(FOLDER.parents[1] / "tools" / "pins.py"))
CHECKSUMS = json.loads((FOLDER / "checksums.json").read_text())


def test_names_signatures_and_flags():
    """Signatures need no Ray, so a mock stands in for it, in a process of its own."""
    script = (
        "import runpy, sys, unittest.mock\n"
        "sys.modules['ray'] = sys.modules['ray.data'] = unittest.mock.MagicMock()\n"
        "print(runpy.run_path(sys.argv[1])['interface'](), end='')"
    )
    found = subprocess.check_output([sys.executable, "-c", script, PINS["__file__"]], text=True)
    assert found.splitlines() == (FOLDER / "interface.txt").read_text().splitlines()


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_every_like_and_saved_pipeline_keeps_its_bytes(device):
    cases = PINS["cases"]()
    assert {name: PINS["checksum"](*case, device) for name, *case in cases} == CHECKSUMS


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_format_has_every_op_on_file(version):
    paths = [*FOLDER.glob(f"format-{version}/*.json"), *FOLDER.glob(f"format-{version}-*.json")]
    assert {json.loads(path.read_text())["samepix"] for path in paths} == {version}
    saved = {type(op).__name__ for path in paths for op in sp.load(path).ops}
    assert version < FORMAT_VERSION or saved == set(op_types())


def test_every_size_rule_has_a_checksum():
    ops = [op for _, pipe, _ in PINS["cases"]() for op in pipe.ops]
    used = {getattr(op, argument, None) for op in ops for argument in ("rule", "rounding")}
    assert used >= set(SIZE_RULES)


def test_settings_that_no_checksum_shows_are_kept():
    rectify = sp.Rectify(filter="bicubic", border="replicate", like="opencv-4", rotate_above=1.5)
    assert sp.load(FOLDER / "format-1-rectify.json") == sp.Pipeline(rectify)
    assert sp.load(FOLDER / "format-1" / "framing.json").orient is False
    assert sp.load(FOLDER / "format-2" / "imported.json").bits == 12


def test_format_1_divided_by_255_where_it_gave_no_divisor(tmp_path):
    step = {"op": "Normalize", "mean": 2}
    (tmp_path / "old.json").write_text(json.dumps({"samepix": 1, "ops": [step]}))
    assert sp.load(tmp_path / "old.json") == sp.Pipeline(sp.Normalize(2, divisor=255))


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "new.json").write_text(json.dumps({"samepix": FORMAT_VERSION + 1, "steps": []}))
    with pytest.raises(sp.PipelineError, match=f"reads up to {FORMAT_VERSION}; upgrade"):
        sp.load(tmp_path / "new.json")

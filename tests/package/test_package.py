"""Install samepix as users do, outside the checkout. `make test-package` names the Pythons."""

import os
import subprocess
import sys
import tomllib
import zipfile

import pytest

from tests.support.commands import ROOT, clip, photo

PYTHONS = os.environ.get("SAMEPIX_TEST_PYTHONS", "").split()
pytestmark = pytest.mark.skipif(not PYTHONS, reason="run make test-package")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
MAIN_JOB = """
import numpy, samepix as sp
pipe = sp.load("imagenet")
assert numpy.array_equal(numpy.load("batch.npy"), pipe("photo.png", device="reference").numpy())
report = sp.check(pipe, "photo.png", devices=["cpu"], against=sp.load("imagenet", like="opencv"))
report.save("report.html")
assert report.diagnosis.causes[0].kind == "filter"
"""
_NVRTC = "from cuda.bindings import nvrtc; assert nvrtc.nvrtcVersion()[1] == "
# What each extra makes possible.
USES = {
    "cuda12": _NVRTC + "12",
    "cuda13": _NVRTC + "13",
    "heif": "assert sp.read('photo.heic').width == 18",
    "hub": "sp.load('hf:timm/resnet18.a1_in1k')",
    "jxl": "assert sp.read('photo.jxl').width == 18",
    "ocr": "import samepix.ocr; assert samepix.ocr.Reader(detector_side=32)('photo.png') == []",
    "onnx": "sp.export_onnx(pipe, 'a.onnx'); sp.Model('model.onnx', preprocess=pipe)('photo.png')",
    "openvino": "sp.Model('model.onnx', preprocess=pipe, engine='openvino')('photo.png')",
    "ray": "import samepix.ray",
    "video": "assert len(list(sp.read_video('clip.mp4'))) == 2",
}


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder, ROOT)  # by way of the source distribution
    return next(folder.glob("*.whl"))


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Return a function that runs the environment's programs, with no others on the path."""
    from tests.support import encoding
    from tests.support.graphs import negation

    monkeypatch.chdir(tmp_path)
    photo("photo.png", 300, 400)
    clip("clip.mp4", 2)
    (tmp_path / "photo.heic").write_bytes(encoding.heic(encoding.photo()))
    (tmp_path / "photo.jxl").write_bytes(encoding.jxl(encoding.photo()))
    (tmp_path / "model.onnx").write_bytes(negation().SerializeToString())

    def install(*requirements, python=None):
        uv("venv", "--python", python or PYTHONS[0], "env")
        uv("pip", "install", "--python", "env", *requirements)
        variables = os.environ | {"PATH": str(tmp_path / "env" / "bin"), "PYTHONPATH": ""}
        return lambda *command: subprocess.run(
            command, env=variables, capture_output=True, text=True
        )

    return install


def assert_main_job_runs(run):
    for command in (
        ("samepix", "run", "imagenet", "photo.png", "-o", "batch.npy"),
        ("python", "-c", MAIN_JOB),
    ):
        done = run(*command)
        assert done.returncode == 0, done.stderr


def use(run, extra):
    return run("python", "-c", f"import samepix as sp; pipe = sp.load('clip'); {USES[extra]}")


def test_the_wheel_is_pure_and_has_its_licence_and_types(wheel):
    names = {name.rpartition("/")[2] for name in zipfile.ZipFile(wheel).namelist()}
    assert wheel.name.endswith("py3-none-any.whl")
    assert {"py.typed", "LICENSE"} <= names


def test_the_oldest_python_and_dependencies(wheel, installed):
    floors = [name.replace(">=", "~=").partition(",")[0] + ".0" for name in PROJECT["dependencies"]]
    run = installed(wheel, *floors, "--resolution", "lowest-direct", "--only-binary", ":all:")
    assert_main_job_runs(run)
    versions = run(
        "python", "-c", "import sys, numpy; print(sys.version, numpy.__version__)"
    ).stdout
    assert (versions[:5], versions.split()[-1]) == ("3.11.", "2.1.0")


def test_the_newest_python_and_dependencies_from_a_git_url(installed):
    run = installed(f"git+{ROOT.as_uri()}", python=PYTHONS[-1])
    assert_main_job_runs(run)
    newest = [line for line in PROJECT["classifiers"] if "Python ::" in line][-1].split()[-1]
    assert run("python", "--version").stdout.startswith(f"Python {newest}.")


def test_a_missing_extra_is_named_with_its_install_command(wheel, installed):
    run = installed(wheel, "--only-binary", ":all:")
    for extra in USES.keys() - {"cuda12", "cuda13"}:
        assert f"pip install '.[{extra}]'" in use(run, extra).stderr
    assert "pip install '.[cuda13]'" in run("samepix", "devices").stdout


@pytest.mark.parametrize("extra", PROJECT["optional-dependencies"])
def test_each_extra_works_alone(wheel, installed, extra):
    done = use(installed(f"{wheel}[{extra}]"), extra)
    assert done.returncode == 0, done.stderr

"""The Ray stage: one actor in this process, and a real cluster in a network of its own."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from ray import cloudpickle

import samepix as sp
import samepix.ray
from samepix.runtime.threads import thread_count
from tests.support.commands import ROOT, blocks, photo
from tests.support.graphs import CHW, negation

pytestmark = pytest.mark.peers

RESIZE = {"filter": "bicubic", "like": "pillow"}
PIPELINES = {
    "small": sp.Pipeline(sp.Resize(8, **RESIZE), sp.Normalize(), sp.Layout("CHW")),
    "patches": sp.Pipeline(sp.Resize(multiple_of=4, **RESIZE), sp.Patchify(4)),
}
# Ray asks cloud metadata services who it is, unless all of this is so. It gets no network anyway.
OFFLINE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
ISOLATED = ["unshare", "--map-root-user", "--net"]


@pytest.fixture
def stage(threads):
    return lambda subject, column="bytes": samepix.ray._Stage(
        cloudpickle.dumps(subject), column, "cpu", {}
    )


def column(*items):
    return np.fromiter(items, object)


def test_an_image_that_the_model_refuses_costs_only_its_row(stage):
    model = sp.Model(negation("N, 3, 4, 5"), preprocess=CHW)
    images = column(*[np.ones((height, 5, 3), np.uint8) for height in (4, 6, 4)], None)
    valid, failed = stage(model, "image")({"image": images, "id": np.arange(4)})
    assert (valid["id"].tolist(), valid["error"].tolist()) == ([0, 2], ["", ""])
    np.testing.assert_array_equal(valid["y"], np.full((2, 3, 4, 5), -1))
    assert (list(failed), sorted(failed["id"])) == (["id", "error"], [1, 3])
    assert all(failed["error"])


def test_an_engines_own_failure_skips_no_row(stage, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("Failed to allocate memory for requested buffer")

    actor = stage(sp.Model(negation(), preprocess=CHW), "image")
    monkeypatch.setattr("onnxruntime.InferenceSession.run", fail)
    with pytest.raises(sp.DeviceError, match="Failed to allocate"):
        list(actor({"image": np.ones((2, 4, 5, 3), np.uint8)}))


@pytest.mark.parametrize("variable", ["", "4,2", "7"])
@pytest.mark.parametrize(("resources", "count"), [({"CPU": 3.0}, 3), ({"CPU": 0.5}, 1), ({}, 1)])
def test_threads_follow_the_actors_cpus(stage, monkeypatch, variable, resources, count):
    context = SimpleNamespace(get_assigned_resources=lambda: resources)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(samepix.ray, "is_initialized", lambda: True)
    monkeypatch.setattr(samepix.ray, "get_runtime_context", lambda: context)
    stage(CHW)
    assert thread_count() == count


@pytest.mark.parametrize(
    ("block", "words"),
    [({"image": column()}, "no column 'bytes'"), ({"bytes": [b""], "error": [0]}, "already has")],
)
def test_wrong_columns_are_named(stage, block, words):
    with pytest.raises(sp.InputError, match=words):
        list(stage(CHW)(block))


@pytest.mark.parametrize(
    ("subject", "settings", "words"),
    [
        (sp.Pipeline(sp.Rotate90(sp.PerImage([1, 2]))), {}, "PerImage"),
        (sp.Pipeline(sp.Cast("bfloat16")), {}, "bfloat16"),
        ("imagenet", {}, "not a str"),
        (CHW, {"batch_size": 0}, "batch_size"),
        (CHW, {"device": "tpu"}, "tpu"),
    ],
)
def test_a_bad_argument_is_refused_before_the_cluster_is_asked(subject, settings, words):
    with pytest.raises(sp.SamepixError, match=words):
        samepix.ray.apply(None, subject, **settings)


def run_cluster(folder):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("Ray is only started where it can be kept off the network")
    with tempfile.TemporaryDirectory() as home:  # a short path, as sockets need
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        places = {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": str(ROOT / "src")}
        script = Path(__file__).parent / "support" / "ray_cluster.py"
        command, environment = [*ISOLATED, sys.executable, script, folder], os.environ | OFFLINE
        environment["OMP_NUM_THREADS"] = "5"  # which Ray passes on to its actors
        done = subprocess.run(command, env=environment | places, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()[-4000:]
    return json.loads((folder / "found.json").read_text())


def test_two_nodes_and_a_killed_worker_give_every_row_once(tmp_path):
    images = {
        f"{n}.png": photo(tmp_path / "images" / f"{n}.png", 8 + n % 3 * 4) for n in range(117)
    }
    for name in "0.png", "58.png", "59.png":
        (tmp_path / "images" / name).write_bytes(b"\x89PNG\r\n\x1a\n and no more")
        images[name] = None
    for name, pipe in PIPELINES.items():
        pipe.save(tmp_path / f"{name}.json")
    (tmp_path / "model.onnx").write_bytes(negation().SerializeToString())
    (tmp_path / "manual.py").write_text(blocks(ROOT / "docs" / "training.md", "python")[-1])
    found = run_cluster(tmp_path)
    failed = "".join(file.read_text() for file in (tmp_path / "failed").iterdir())
    assert [name for name in images if f'/{name}"' in failed] == ["0.png", "58.png", "59.png"]

    def expected(function):
        return sorted(
            [name, hashlib.sha256(function(image).tobytes()).hexdigest(), False]
            if image is not None
            else [name, None, True]
            for name, image in images.items()
        )

    def rows(key):
        return sorted([name, digest, bool(error)] for name, digest, error in found[key])

    assert rows("model") == expected(lambda image: -PIPELINES["small"](image).numpy())
    for name, pipe in PIPELINES.items():
        assert rows(name) == expected(lambda image, pipe=pipe: pipe(image).numpy())
        assert rows(f"{name}, stored") == [row for row in rows(name) if row[1]]
    calls = {tuple(line.split()) for line in (tmp_path / "calls").read_text().splitlines()}
    nodes, processes, _ = map(set, zip(*calls, strict=True))
    assert (tmp_path / "killed").exists()
    assert len(nodes) == 2
    assert found["doctest"] == [0, 4]  # the docstring's failed and attempted statements
    assert (tmp_path / "threads").read_text() == "2"
    assert len(calls) == len(processes)  # one model for each actor

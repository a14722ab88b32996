"""Which changes make ``--resume`` reject a job, and which errors stop a job."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import samepix as sp
from samepix.cli.inputs import items
from samepix.cli.run import job, recorder
from tests.support.commands import clip, manifest, photo
from tests.support.graphs import CHW, graph

onnx = pytest.importorskip("onnx")
RUN = ["run", "chw.json", "in", "-o", "out.npy", "--resume"]
MODEL = ["--model", "m/model.onnx"]
CHECKPOINT = Path(".out.npy.part/checkpoint.json")
WEIGHTS = Path("m/inner", "w" * 150)  # its length takes two bytes in protobuf


@pytest.fixture(autouse=True)
def files(working_folder, monkeypatch):
    monkeypatch.setattr(job, "_MAX_IMAGES_FOR_MODEL", 2)
    monkeypatch.setattr(job, "_MAX_IMAGES", 2)
    monkeypatch.setattr(recorder, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    CHW.save("chw.json")
    for index in range(6):
        photo(f"in/{index}.png")


def write_model(place="initializer"):
    """Write a model that multiplies by 2, with that number in a file of its own."""
    bodies = {
        "initializer": "<float[1] w = {0}> { y = Mul(x, w) }",
        "attribute": "{ w = Constant<value = float[1] {0}>() y = Mul(x, w) }",
        "subgraph": """{ s = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(s) y = If(c)
            <then_branch = a () => (float[N,3,H,W] p) <float[1] w = {0}> { p = Mul(x, w) },
            else_branch = b () => (float[N,3,H,W] q) { q = Neg(x) }> }""",
    }
    model = graph(f"(float[N,3,H,W] x) => (float[N,3,H,W] y) {bodies[place]}")
    if place == "attribute":
        tensor = model.graph.node[0].attribute[0].t
    else:
        holder = model.graph if place == "initializer" else model.graph.node[2].attribute[0].g
        (tensor,) = holder.initializer
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=WEIGHTS.relative_to("m").as_posix())
    WEIGHTS.parent.mkdir(parents=True)
    WEIGHTS.write_bytes(np.float32(2).tobytes())
    Path("m/model.onnx").write_bytes(model.SerializeToString())


def change(path):
    """Make the 2 a 3, and keep the file's size and date."""
    status = path.stat()
    path.write_bytes(path.read_bytes().replace(np.float32(2).tobytes(), np.float32(3).tobytes()))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture
def stop(cli, monkeypatch):
    """Run until the device fails on the second chunk."""

    def call(*flags, error=sp.DeviceError("out of memory")):  # noqa: B008
        results, calls = job.RunJob._results, []

        def failing(*arguments):
            calls.append(None)
            if len(calls) > 1:
                raise error
            return results(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(job.RunJob, "_results", failing)
            done = cli(*RUN, *flags)
        assert (done.status, "add --resume" in done.err) == (1, True), done.err
        assert done.err.endswith("error: out of memory\n")

    return call


@pytest.mark.parametrize("place", ["initializer", "attribute", "subgraph"])
def test_changed_external_weights_are_refused(cli, stop, place):
    write_model(place)
    stop(*MODEL)
    change(WEIGHTS)
    assert "the model changed" in cli(*RUN, *MODEL).error(2)
    WEIGHTS.write_bytes(np.float32(2).tobytes())
    assert "resuming after 2 rows" in cli(*RUN, *MODEL).err


@pytest.mark.peers
def test_changed_openvino_weights_are_refused(cli, stop):
    openvino = pytest.importorskip("openvino")
    write_model()
    openvino.save_model(openvino.Core().read_model("m/model.onnx"), "m/v1.2.xml", False)
    stop("--model", "m/v1.2.xml")
    change(Path("m/v1.2.bin"))
    assert "the model changed" in cli(*RUN, "--model", "m/v1.2.xml").error(2)


def test_another_version_of_the_engine_is_refused(cli, stop, monkeypatch):
    write_model()
    stop(*MODEL)
    monkeypatch.setattr("onnxruntime.__version__", "1.0")
    assert "engine changed" in cli(*RUN, *MODEL).error(2)


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_journal_of_the_first_release_resumes_unless_its_weights_are_newer(cli, stop, is_changed):
    write_model()
    stop(*MODEL)
    saved, status = json.loads(CHECKPOINT.read_text()), os.stat("m/model.onnx")
    kept = "the version of samepix", "the version of Pillow", "the device", "the kind of shard"
    ops = [{"op": "Cast", "dtype": "float32"}, {"op": "Layout", "axes": "CHW"}]
    saved["job"] = {name: saved["job"][name] for name in kept} | {
        "the pipeline": {"samepix": 1, "orient": True, "ops": ops},
        "the model": [[status.st_size, status.st_mtime_ns]],
        "a --limit": {"side": 2**20, "pixels": 2**29, "batch": 2**20, "output_bytes": 2**34},
    }
    CHECKPOINT.write_text(json.dumps(saved))
    if is_changed:
        os.utime(WEIGHTS, (status.st_mtime + 3600,) * 2)
    expected = "the model changed" if is_changed else "resuming after 2 rows"
    assert expected in cli(*RUN, *MODEL).err


@pytest.mark.parametrize("error", [sp.DeviceError("out of memory"), MemoryError()], ids=repr)
def test_a_failed_device_skips_no_row(cli, stop, error):
    stop(error=error)
    assert cli(*RUN).status == 0
    assert (len(np.load("out.npy")), manifest("out.npy")["errors"]) == (6, [])


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_device_error_in_a_video_is_not_the_videos(cli, monkeypatch, command):
    def read_video(path, **options):
        raise sp.DeviceError("out of memory")

    clip("clip.mp4", frames=2)
    monkeypatch.setattr(items, "read_video", read_video)
    done = cli(command, "chw.json", "in", "clip.mp4", "--json")
    assert (done.status, done.out, done.err) == (1, b"", "samepix: error: out of memory\n")


def test_a_run_stopped_between_its_file_and_its_manifest_resumes(cli, monkeypatch):
    write_model()
    replace, arguments = Path.replace, [*RUN, *MODEL, "-o", "m/out.npy"]

    def failing(self, target):
        if str(target).endswith("manifest.json"):
            raise KeyboardInterrupt
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", failing)
        assert cli(*arguments).status == 130
    assert (cli(*arguments).status, len(manifest("m/out.npy")["rows"])) == (0, 6)

"""No command replaces what it reads, a model's file, or a file of another kind."""

import os
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import skimage.data

import samepix as sp
from tests.support.commands import on_linux, photo
from tests.support.graphs import CHW, negation

onnx = pytest.importorskip("onnx")
save_file = pytest.importorskip("safetensors.numpy").save_file
CONFIG = '{"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}'


@pytest.fixture(autouse=True)
def files(working_folder):
    photo("a.png"), photo("b.png")
    CHW.save("chw.json")
    weights = {"arr": np.zeros((2, 3), np.float32)}
    for folder in map(Path, ("model", "other")):
        (folder / "inner").mkdir(parents=True)
        (folder / "preprocessor_config.json").write_text(CONFIG)
        save_file(weights, folder / "model.safetensors")
        np.savez(folder / "weights.npz", weights["arr"])
        np.save(folder / "mean.npy", weights["arr"])
        np.save(folder / "inner" / "mean.npy", weights["arr"])
        onnx.save(negation(), folder / "model.onnx")
    np.save("tensor.npy", sp.load("rgb.json")("a.png").numpy())
    os.link("model/mean.npy", "hard.npy")
    Path("soft.npy").symlink_to("model/mean.npy")
    Path("list.npy").write_text("a.png\n")
    Path("train.py").write_text("import samepix as sp\npipe = sp.Pipeline()\nprint(pipe)\n")
    Path("rows.npy.manifest.json").write_text('{"mine": 1}')
    Path(".work.npy.part").mkdir()
    Path(".work.npy.part/notes.txt").write_text("mine")


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run model a.png -o model/model.safetensors", "model's folder"),
        ("run model a.png -o model/inner/mean.npy", "model's folder"),
        ("run model a.png -o other/../model/mean.npy", "model's folder"),
        ("run model a.png -o hard.npy", "model's folder"),
        ("run model a.png -o soft.npy", "model's folder"),
        ("run model/preprocessor_config.json a.png -o model/mean.npy", "model's folder"),
        ("run chw.json a.png --model model/model.onnx -o model/mean.npy", "model's folder"),
        ("run rgb.json a.png -o other/model.safetensors", "that samepix wrote"),
        ("run rgb.json a.png -o other/weights.npz", "that samepix wrote"),
        ("run rgb.json a.png -o list.npy", "not a NumPy array"),
        ("run rgb.json @list.npy -o list.npy", "is the input"),
        ("run rgb.json a.png -o rows.npy", "not a manifest"),
        ("run rgb.json a.png -o work.npy", "not the unfinished work"),
        ("check model a.png -o model/preprocessor_config.json", "model's folder"),
        ("check rgb.json a.png -o chw.json", "not a report"),
        ("check rgb.json a.png --against chw.json -o ./chw.json", "is the input"),
        ("identify a.png tensor.npy -o other/preprocessor_config.json", "not a saved pipeline"),
        ("identify a.png tensor.npy -o train.py", "not a script"),
        ("identify a.png tensor.npy --test-image b.png", "not a picture"),
        ("identify a.png tensor.npy -o new --test-image ./new", "two outputs"),
        ("export imagenet -o other/model.onnx", "that samepix exported"),
        ("export imagenet -o other", "that samepix exported"),
        ("export model -o model/model.safetensors", "model's folder"),
    ],
)
def test_a_file_that_is_not_an_earlier_output_stays(cli, command, cause):
    before = everything()
    assert cause in cli(*command.split()).error(2)
    assert everything() == before


def test_deleting_a_models_file_is_not_advised(cli):
    assert "delete" not in cli("run", "model", "a.png", "-o", "model/model.safetensors").error(2)


@pytest.mark.parametrize(
    "command",
    [
        "run model a.png -o model/out.npy",
        "run model a.png -o model/out.npz",
        "run model a.png -o model/out.safetensors",
        "run model a.png -o model/shards/",
        "run model a.png -o model/shards/ --shard-format safetensors",
        "run rgb.json a.png -o other/mean.npy",
        "check model a.png --device cpu -o model/report.json",
        "check model a.png --device cpu -o model/report.html",
        "identify a.png tensor.npy -o found.json --test-image test.png",
        "identify a.png tensor.npy -o found.py",
        "export model -o model/pixels.onnx",
        "export imagenet --model model/model.onnx -o model/deployed.onnx",
    ],
)
def test_a_command_replaces_its_own_output(cli, command):
    assert [cli(*command.split()).status for _ in range(2)] == [0, 0]


def test_a_test_image_is_replaced(cli):
    gray = np.dstack([skimage.data.camera()[:200:4, :280:4]] * 3)  # it hides the order of channels
    PIL.Image.fromarray(gray).save("gray.png")
    np.save("tensor.npy", gray)
    for _ in range(2):
        assert (
            "wrote t.png" in cli("identify", "gray.png", "tensor.npy", "--test-image", "t.png").err
        )


def test_a_stale_manifest_does_not_make_weights_an_earlier_output(cli):
    arguments = "run", "imagenet", "a.png", "-o", "out.safetensors"
    cli(*arguments)
    os.replace("other/model.safetensors", "out.safetensors")
    assert "that samepix wrote" in cli(*arguments).error(2)


def test_weights_under_a_shards_name_stay(cli):
    cli("run", "rgb.json", "a.png", "-o", "out/")
    os.replace("other/model.safetensors", "out/shard-000001.safetensors")
    assert "shard-000001" in cli("run", "rgb.json", "a.png", "-o", "out/").error(2)


@on_linux
def test_a_file_in_the_hubs_cache_stays(cli, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", os.path.abspath("model"))
    monkeypatch.setattr(hub, "hf_hub_download", lambda *_, **__: "model/preprocessor_config.json")
    done = cli("run", "hf:owner/name", "a.png", "-o", "soft.npy")
    assert "model's folder" in done.error(2)

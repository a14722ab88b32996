"""What ``samepix run`` writes."""

import gc
import json
import os
import subprocess
import sys
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.cli.run import job, recorder
from samepix.pipeline.loading import Loader
from tests.support.commands import PROGRAM, drafts, manifest, on_linux, photo


@pytest.fixture
def photos(monkeypatch):
    monkeypatch.setattr(job, "_MAX_IMAGES", 2)
    return np.stack([photo(f"in/{index}.png") for index in range(7)])


def rows_of(path):
    if str(path).endswith(".safetensors"):
        return pytest.importorskip("safetensors.numpy").load_file(path)["arr"]
    if str(path).endswith(".npy"):
        return np.load(path, mmap_mode="r")
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
    with np.load(path) as arrays:
        return np.stack([arrays[f"arr_{index}"] for index in range(len(arrays))])


@pytest.mark.parametrize("output", ["out.npy", "out.npz", "out.safetensors"])
def test_a_file_comes_with_a_manifest(cli, photos, output):
    done = cli("run", "rgb.json", "in", "-o", output, "--json")
    assert_array_equal(rows_of(output), photos, strict=True)
    found = manifest(output)
    assert [Path(row["input"]).stem for row in found["rows"]] == list("0123456")
    assert (found["shape"], found["errors"], drafts()) == ([7, 12, 16, 3], [], [])
    assert found["pipeline"] == json.loads(Path("rgb.json").read_text())
    assert json.loads(done.out) == {"output": output, "manifest": f"{output}.manifest.json"} | found


@pytest.mark.parametrize("format", ["npy", "npz", "safetensors"])
def test_the_manifest_finds_each_row_in_its_shard(cli, photos, format):
    cli("run", "rgb.json", "in", "-o", "out/", "--shard-format", format, "--shard-rows", "3")
    found = manifest("out")
    files = [shard["file"] for shard in found["shards"]]
    assert [shard["rows"] for shard in found["shards"]] == [3, 3, 1]
    assert sorted(os.listdir("out")) == ["manifest.json", *files]
    rows = [rows_of(f"out/{files[row['shard']]}")[row["index"]] for row in found["rows"]]
    assert_array_equal(rows, photos)


def test_shards_have_a_size_and_a_new_run_leaves_no_old_ones(cli, photos, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(recorder, "_SHARD_BYTES", 3 * photos[0].nbytes - 1)
        cli("run", "rgb.json", "in", "-o", "out")
    assert [shard["rows"] for shard in manifest("out")["shards"]] == [2, 2, 2, 1]
    assert cli("run", "rgb.json", "in", "-o", "out").status == 0
    assert (sorted(os.listdir("out")), drafts()) == (["manifest.json", "shard-000000.npy"], [])


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "shard-000000.npy"])
def test_a_folder_of_other_files_is_never_replaced(cli, photos, name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    assert f"holds {name}" in cli("run", "rgb.json", "in", "-o", "out").error(2)
    assert Path("out", name).read_text() == "mine"


def test_safetensors_holds_bfloat16_and_one_shape(cli, photos):
    deserialize = pytest.importorskip("safetensors").deserialize
    sp.Pipeline(sp.Cast("bfloat16")).save("bfloat.json")
    cli("run", "bfloat.json", "in", "-o", "out.safetensors")
    ((_, tensor),) = deserialize(Path("out.safetensors").read_bytes())
    assert (tensor["dtype"], tensor["shape"]) == ("BF16", [7, 12, 16, 3])
    assert tensor["data"] == (photos.astype("f4").view("u4") >> 16).astype("u2").tobytes()
    photo("in/other.png", 3, 3)
    assert "NAME.npz" in cli("run", "rgb.json", "in", "-o", "out.safetensors").error(2)
    assert "--shard-format npz" in cli("run", "rgb.json", "in", "-o", "out/").error(2)


def test_an_output_among_the_inputs_can_be_made_again(cli, photos):
    for _ in range(2):
        assert cli("run", "rgb.json", "in", "-o", "in/out.npy").status == 0
        assert_array_equal(np.load("in/out.npy"), photos)


def test_decoding_and_computing_go_on_while_a_chunk_is_written(cli, photos, monkeypatch):
    computed, decoded = threading.Semaphore(0), threading.Semaphore(0)
    add, compute, read = recorder.Recorder.add, job.RunJob._compute, Loader.load

    def counted(function, semaphore):
        return lambda *arguments: (function(*arguments), semaphore.release())[0]

    def late(self, chunk):
        if chunk.inputs[0].path.endswith("0.png"):
            for semaphore in [computed] * 2 + [decoded] * 7:
                assert semaphore.acquire(timeout=60)
        add(self, chunk)

    monkeypatch.setattr(job.RunJob, "_compute", counted(compute, computed))
    monkeypatch.setattr(Loader, "load", counted(read, decoded))
    monkeypatch.setattr(recorder.Recorder, "add", late)
    assert cli("run", "rgb.json", "in", "-o", "out.npz").status == 0


def test_nothing_is_kept_in_memory_for_each_file(cli, monkeypatch):
    monkeypatch.setattr(job, "_MAX_IMAGES", 16)
    photo("a.png", 2, 2)
    blocks = []
    finish = recorder.Recorder.finish

    def measuring(*arguments):
        gc.collect()
        sys._clear_type_cache()  # it keeps the names of attributes that Pillow looks up
        blocks.append(sys.getallocatedblocks())
        finish(*arguments)

    monkeypatch.setattr(recorder.Recorder, "finish", measuring)
    for count in (32, 32, 1056):
        Path("list.txt").write_text("a.png\n" * count)
        assert cli("run", "rgb.json", "@list.txt", "-o", "out.npz").status == 0
    assert blocks[2] - blocks[1] < 1024 // 2


@on_linux
def test_only_a_terminal_gets_a_progress_bar(cli, photos, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    arguments = ["run", "rgb.json", "in", "-o", "out.npy"]
    assert len(cli(*arguments).err.splitlines()) == 1
    Path("in/[bold]:smile:.png").touch()
    screen, terminal = os.openpty()
    shown = b""
    with subprocess.Popen([*PROGRAM, *arguments], stderr=terminal), suppress(OSError):
        os.close(terminal)
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    assert all(text in shown for text in (b"running", b"/8", b"in/[bold]:smile:.png: the file is"))

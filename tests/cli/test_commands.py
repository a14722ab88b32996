"""The command line, run in this process where possible and as a subprocess otherwise."""

import io
import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.cli.run import job
from samepix.core.device_traits import DEVICES
from tests.support.commands import PROGRAM, ROOT, Completed, clip, on_linux, photo


def test_the_main_job_gives_pillows_bytes(cli, device):
    pixels = photo("photos/a.png", 300, 400)
    small = PIL.Image.fromarray(pixels).resize((341, 256), PIL.Image.Resampling.BICUBIC)
    values = np.asarray(small)[16:240, 58:282].astype(np.float32) / 255
    values = (values - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])
    done = cli("run", "imagenet", "photos/", "--device", device, "-o", "batch.npy")
    assert (done.status, done.out) == (0, b"")
    assert "(1, 3, 224, 224) float32" in done.err
    assert_array_equal(np.load("batch.npy"), values.transpose(2, 0, 1)[None], strict=True)


def test_rows_follow_the_arguments_and_then_the_names(cli, monkeypatch):
    monkeypatch.setattr(job, "_MAX_IMAGES", 2)
    names = ["z.png", "in/10.png", "in/2.png", "in/B.txt", "in/a/deep", "in/b.jpg"]
    pixels = {name: photo(name) for name in reversed(names)}
    photo("in/.hidden.png")
    photo("in/.cache/thumbnail.png")
    Path("in/notes.txt").write_text("not an image")
    Path("in/empty").touch()
    Path("in/a/up").symlink_to("..")
    done = cli("run", "rgb.json", "z.png", "in", "-o", "out.npy", "--json")
    report = json.loads(done.out)
    assert [(row["row"], Path(row["input"])) for row in report["rows"]] == [
        (index, Path(name)) for index, name in enumerate(names)
    ]
    assert (report["shape"], report["dtype"]) == ([6, 12, 16, 3], "uint8")
    assert_array_equal(np.load("out.npy"), [pixels[name] for name in names])
    assert "skipped 5" in done.err


def test_without_a_file_the_array_goes_to_standard_output(cli):
    pixels = photo("a.png")
    done = cli("run", "rgb.json", "a.png")
    assert (done.status, done.err) == (0, "")
    assert_array_equal(np.load(io.BytesIO(done.out)), [pixels])


def test_a_terminal_gets_no_binary(cli, monkeypatch):
    photo("a.png")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    done = cli("run", "rgb.json", "a.png")
    assert (done.status, done.out) == (0, b"")
    assert "-o FILE" in done.err


def test_different_sizes_need_npz_and_that_is_reported_before_any_work(cli, monkeypatch):
    pixels = [photo("a.png"), photo("b.png", 5, 7)]
    with monkeypatch.context() as patch:
        patch.setattr(job, "_MAX_IMAGES", 1)
        patch.setattr(job, "read_chunks", None)
        line = cli("run", "rgb.json", "a.png", "a.png", "b.png", "-o", "out.npy").error(2)
    assert all(word in line for word in ("a.png", "(12, 16, 3)", "b.png", "(5, 7, 3)", ".npz"))
    assert cli("run", "rgb.json", "a.png", "b.png", "-o", "out.npz").status == 0
    with np.load("out.npz") as arrays:
        assert arrays.files == ["arr_0", "arr_1"]
        for name, expected in zip(arrays.files, pixels, strict=True):
            assert_array_equal(arrays[name], expected, strict=True)


def test_padding_to_the_largest_spans_chunks(cli, monkeypatch):
    monkeypatch.setattr(job, "_MAX_IMAGES", 1)
    names = ["a.png", "b.png", "c.png"]
    for name, size in zip(names, [(4, 9), (3, 3), (8, 2)], strict=True):
        photo(name, *size)
    pipe = sp.Pipeline(sp.Pad(to_largest=True, align="center", fill=9), sp.Layout("CHW"))
    pipe.save("pad.json")
    assert cli("run", "pad.json", *names, "-o", "out.npy").status == 0
    assert_array_equal(np.load("out.npy"), pipe(names).numpy(), strict=True)


def test_memory_does_not_grow_with_the_number_of_files(cli):
    photo("a.png")
    tracemalloc.start()
    try:
        done = cli("run", "yolo", *["a.png"] * 80, "--threads", "1", "-o", os.devnull)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert done.status == 0
    assert peak < 80 * 3 * 640 * 640 * 4 / 2


def test_like_and_no_orient_reach_the_pipeline(cli):
    exif = PIL.Image.Exif()
    exif[274] = 6
    pixels = photo("a.png", exif=exif)
    assert_array_equal(
        np.load(io.BytesIO(cli("run", "rgb.json", "a.png").out))[0], np.rot90(pixels, -1)
    )
    done = cli("run", "imagenet", "a.png", "--like", "opencv", "--no-orient")
    expected = sp.load("imagenet", like="opencv")(pixels).numpy()
    assert_array_equal(np.load(io.BytesIO(done.out)), expected)


def test_each_frame_of_a_video_is_a_row(cli, monkeypatch):
    monkeypatch.setattr(job, "_MAX_IMAGES", 2)
    clip("clip.bin", frames=5)
    pixels = photo("a.png", 32, 48)
    rows = json.loads(cli("run", "rgb.json", "clip.bin", "a.png", "-o", "o.npy", "--json").out)[
        "rows"
    ]
    assert [row["frame"] for row in rows] == [0, 1, 2, 3, 4, None]
    assert [row["time"] for row in rows[:5]] == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])
    frames = sp.load("rgb.json")(list(sp.read_video("clip.bin"))).numpy()
    assert_array_equal(np.load("o.npy"), [*frames, pixels])


def test_a_video_is_rotated_unless_asked_not_to_be(cli):
    clip("clip.mp4", frames=1, rotation=90)
    for flags, shape in ([], [1, 48, 32, 3]), (["--no-orient"], [1, 32, 48, 3]):
        assert (
            json.loads(cli("run", "rgb.json", "clip.mp4", "--json", *flags).out)["shape"] == shape
        )


@pytest.mark.parametrize(
    ("path", "cause"),
    [("missing.png", "No such file"), ("folder", "no images"), ("notes.md", "notes.md")],
)
def test_a_failed_input_is_status_1(cli, path, cause):
    Path("folder").mkdir()
    Path("notes.md").write_text("not an image")
    line = cli("run", "rgb.json", path, "-o", "out.npy").error(1)
    assert path in line
    assert cause in line


def test_an_image_that_the_pipeline_refuses_is_named(cli):
    photo("a.png")
    photo("small (1), b.png", 4, 4)
    sp.Pipeline(sp.Crop(top=0, left=0, height=8, width=8)).save("crop.json")
    done = cli("run", "crop.json", "a.png", "small (1), b.png")
    assert (done.status, np.load(io.BytesIO(done.out)).shape) == (1, (1, 8, 8, 3))
    assert "error: small (1), b.png: step 1, Crop" in done.err


def test_limits_are_changed_by_the_flag_that_their_error_names(cli):
    photo("a.png")
    assert "--limit pixels=" in cli("run", "rgb.json", "a.png", "--limit", "pixels=191").error(1)
    twice = cli("run", "rgb.json", "a.png", "a.png", "--limit", "pixels=192", "--limit", "batch=1")
    assert twice.status == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("rum", "No such command"),
        ("run imagenet", "INPUTS"),
        ("run imagenet a.png --fast", "--fast"),
        ("run imagnet a.png", "'imagenet'"),
        ("run a.png imagenet", "a.png"),
        ("run imagenet a.png --device tpu", "'cpu'"),
        ("run imagenet a.png --like gimp", "gimp"),
        ("run imagenet a.png --threads 0", "from 1"),
        ("run imagenet a.png --limit pixels", "NAME=VALUE"),
        ("run imagenet a.png --limit speed=3", "'pixels'"),
        ("run imagenet a.png -o out.csv", ".npz"),
        ("run imagenet a.png -o .", "folder"),
        ("run imagenet a.png -o - --json", "JSON"),
        ("run imagenet a.png -o a.png/", "is a file"),
        ("run imagenet a.png -o out.npy --shard-rows 2", "-o shards/"),
        ("run imagenet a.png -o out/ --shard-rows 0", "positive"),
        ("run imagenet a.png -o out/ --shard-format tar", "'safetensors'"),
        ("run imagenet a.png --resume", "needs -o"),
        ("run bfloat.json a.png", "bfloat16"),
        ("explain imagenet --device tpu", "'cpu'"),
        ("bench W9", "'W1'"),
        ("bench W2:tiny", "'photos'"),
        ("bench W2:ragged", "none of these rows"),
        ("bench --seconds nan", "--seconds"),
    ],
)
def test_a_usage_error_is_status_2(cli, arguments, cause):
    photo("a.png")
    sp.Pipeline(sp.Cast("bfloat16")).save("bfloat.json")
    assert cause in cli(*arguments.split()).error(2)


@pytest.mark.parametrize(
    ("given", "output"),
    [("in/a.npy", "in/a.npy"), ("in", "in/a.npy"), ("in", "link.npy"), ("in", "pipeline.npy")],
)
def test_the_output_never_replaces_an_input(cli, given, output):
    photo("in/a.npy")
    Path("link.npy").symlink_to("in/a.npy")
    Path("pipeline.npy").symlink_to("rgb.json")
    before = Path(output).read_bytes()
    assert "is the input" in cli("run", "rgb.json", given, "-o", output).error(2)
    assert Path(output).read_bytes() == before


@on_linux
def test_odd_names_stay_text(cli):
    name = os.fsdecode(b"[bold]a[\\] :smile: \x1b[2J\n\xff.png")
    photo(name)
    done = cli("run", "rgb.json", name, "-o", f"{name}.npy", "--json")
    assert json.loads(done.out)["rows"][0]["input"] == name
    assert r"wrote [bold]a[\] :smile: \x1b[2J\n\udcff.png.npy" in done.err
    os.truncate(name, 20)
    line = cli("run", "rgb.json", name).error(1)
    assert line.isprintable()
    assert "[bold]a" in line


@on_linux
def test_an_output_that_cannot_be_written_is_one_line(cli):
    photo("a.png")
    assert "No space left" in cli("run", "rgb.json", "a.png", "-o", "/dev/full").error(1)
    assert "no/out.npy: No such" in cli("run", "rgb.json", "a.png", "-o", "no/out.npy").error(1)


@on_linux
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_full_standard_output_is_one_line(flags):
    photo("a.png")
    with open("/dev/full", "wb") as full:
        command = [*PROGRAM, "run", "rgb.json", "a.png", *flags]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert "No space left" in Completed(done.returncode, b"", done.stderr).error(1)


@on_linux
def test_a_closed_pipe_ends_quietly():
    photo("a.png")
    reader, writer = os.pipe()
    os.close(reader)
    command = [*PROGRAM, "run", "rgb.json", "a.png"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_explain_prints_the_pipelines_explanation(cli):
    photo("a.png")
    done = cli("explain", "yolo", "a.png", "--device", "cuda")
    assert done.out.decode().strip() == sp.load("yolo").explain("a.png", "cuda").strip()
    assert "Letterbox" in json.dumps(json.loads(cli("explain", "yolo", "--json").out))


def test_devices_says_what_is_here_and_why_the_rest_is_not(cli):
    found = json.loads(cli("devices", "--json").out)["devices"]
    assert [device["name"] for device in found if device["available"]] == sp.available_devices()
    assert all(device["description"] or device["reason"] for device in found)
    lines = cli("devices").out.decode().splitlines()
    assert tuple(line.split()[0] for line in lines) == tuple(DEVICES)


@pytest.mark.parametrize(
    "command", ["run", "check", "identify", "explain", "export", "ocr", "devices", "bench"]
)
def test_every_flag_is_in_the_manual(cli, command):
    done = cli(command, "--help")
    flags = {word.strip(",") for word in done.out.decode().split() if word.startswith("--")}
    manual = (ROOT / "docs" / "cli.md").read_text()
    assert "--json" in flags
    assert [flag for flag in flags if flag not in manual] == []


def test_help_loads_nothing_heavy():
    code = "import sys; from samepix.cli import execute; execute([]); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "Commands:" in words
    assert not {"llvmlite", "wgpu", "PIL", "av", "torch", "cv2", "rich.console"} & set(words)


@pytest.mark.parametrize(
    "op",
    [
        sp.Laplacian(sp.PerImage([3, 5])),
        sp.Rectify(filter="nearest", border="constant", like="opencv"),
    ],
)
def test_a_pipeline_that_needs_one_call_is_a_usage_error(cli, op):
    photo("a.png"), photo("b.png")
    sp.Pipeline(op).save("pipe.json")
    assert "run it from Python" in cli("run", "pipe.json", "a.png", "b.png", "-o", "o.npy").error(2)

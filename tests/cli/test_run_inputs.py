"""What ``samepix run`` reads, and what it does about inputs that fail."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.cli.inputs import listing
from samepix.cli.run import job
from tests.support.commands import PROGRAM, clip, drafts, manifest, on_linux, photo


@pytest.fixture
def taken(cli):
    """Run a job that must succeed, and return the input of each row."""

    def call(*arguments):
        done = cli("run", "rgb.json", *arguments, "-o", "out.npz")
        assert done.status == 0, done.err
        return [Path(row["input"]).as_posix() for row in manifest("out.npz")["rows"]]

    return call


def test_a_glob_has_the_order_of_a_folder_and_each_file_once(taken):
    names = ["in/a/z.png", "in/a-b/y.png", "in/a.png", "in/b.jpg"]
    for name in [*names, "in/.hidden.png"]:
        photo(name)
    Path("in/notes.txt").write_text("in/a.png")
    assert taken("in") == taken("in/*") == taken("in/**") == taken("in/**/**/*.*") == names
    assert taken("in/**/*.png") == names[:3]


def test_a_name_that_exists_is_neither_a_glob_nor_a_list(taken):
    for name in ("[a].png", "a.png", "@a.png"):
        photo(name)
    assert taken("[a].png", "@a.png") == ["[a].png", "@a.png"]


def test_globs_and_lists_take_videos(taken):
    photo("in/a.png")
    clip("in/b.mp4", frames=2)
    Path("list.txt").write_text("in/a.png\nin/b.mp4\n")
    assert taken("in/*") == taken("@list.txt") == ["in/a.png", "in/b.mp4", "in/b.mp4"]
    assert taken("in") == ["in/a.png"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("z é.png\n#1.png\nz é.png", "utf-8"),
        ("z é.png\r\n#1.png\r\nz é.png\r\n", "utf-8-sig"),
        ("z é.png\r\n#1.png\r\nz é.png\r\n", "utf-16"),
        ("z é.png\r#1.png\rz é.png\r", "utf-8"),
        ("# photos\n\n  z é.png\t\n\"#1.png\"\n \n'z é.png' \n\n", "utf-8"),
    ],
)
def test_a_list_is_read_as_people_save_it(taken, text, encoding):
    photo("z é.png"), photo("#1.png")
    Path("list.txt").write_bytes(text.encode(encoding))
    assert taken("@list.txt") == ["z é.png", "#1.png", "z é.png"]


def test_a_list_may_be_relative_to_its_own_folder_unless_that_is_ambiguous(cli, taken):
    photo("in/a.png"), photo("b.png")
    Path("in/list.txt").write_text("a.png\nb.png\n")
    assert taken("@in/list.txt") == ["in/a.png", "b.png"]
    photo("a.png")
    done = cli("run", "rgb.json", "@in/list.txt", "-o", "out.npy")
    assert (done.status, "line 1: it could be a.png or in" in done.err) == (1, True)


@on_linux
def test_a_list_from_find_gives_each_image_once():
    pixels = photo("in/a/b.png")
    Path("in/notes.md").write_text("not an image")
    lines = b"in\nin/notes.md\nin/a\nin/a/b.png\n"
    subprocess.run([*PROGRAM, "run", "rgb.json", "@-", "-o", "out.npy"], input=lines, check=True)
    assert_array_equal(np.load("out.npy"), [pixels])


@pytest.mark.parametrize(
    ("argument", "content", "cause"),
    [
        ("@list.txt", b"\nb.png 7\n", "@list.txt, line 2: b.png 7: there is no such file"),
        ("@list.txt", "é.png".encode("cp1252"), "save the list as UTF-8"),
        ("@list.txt", "é.png".encode("utf-16-le"), "not a list of files"),
        ("@list.txt", b"x" * 100_000, "line 1: xxx"),
        ("@list.txt", b"# nothing\n", "it lists no image"),
        ("@lost.txt", b"", "@lost.txt: No such file"),
        ("list.txt", b"b.png", "write @list.txt"),
        ("*.jpg", b"", "*.jpg: no image or video matches"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_list_or_glob_that_gives_nothing_says_why(cli, argument, content, cause):
    photo("é.png"), photo("b.png")
    Path("list.txt").write_bytes(content)
    assert cause in cli("run", "rgb.json", argument, "-o", "out.npy").error(1)


@pytest.mark.parametrize("keep", [0, 3, 20, 300], ids=["empty", "start", "header", "pixels"])
def test_a_broken_file_is_named_and_the_others_are_written(cli, keep):
    first, _, last = photo("in/a.png"), photo("in/b.png", 30, 30), photo("in/c.png")
    os.truncate("in/b.png", keep)
    done = cli("run", "rgb.json", "in", "missing.png", "-o", "out.npy")
    assert done.status == 1
    assert f"samepix: error: {Path('in/b.png')}: " in done.err
    assert (done.err.count("missing.png"), "skipped 2" in done.err) == (1, True)
    assert "read_video" not in done.err
    assert_array_equal(np.load("out.npy"), [first, last])
    found = manifest("out.npy")
    assert [Path(row["input"]).name for row in found["rows"]] == ["a.png", "c.png"]
    assert [Path(error["input"]).name for error in found["errors"]] == ["b.png", "missing.png"]


def test_a_broken_file_does_not_set_the_padding(cli):
    photo("in/a.png"), photo("in/b.png", 30, 30), photo("in/c.png", 13, 2)
    os.truncate("in/b.png", 300)
    sp.Pipeline(sp.Pad(to_largest=True)).save("pad.json")
    assert cli("run", "pad.json", "in", "-o", "out.npy").status == 1
    assert np.load("out.npy").shape == (2, 13, 16, 3)


def test_if_all_inputs_fail_the_old_output_stays(cli, monkeypatch):
    monkeypatch.setattr(job, "_MAX_IMAGES", 1)
    for name in ("a.png", "b.png"):
        Path(name).write_text("old")
    np.save("out.npy", 7)
    done = cli("run", "rgb.json", "a.png", "b.png", "-o", "out.npy")
    assert (done.status, "all 2 inputs failed" in done.err) == (1, True)
    assert (np.load("out.npy"), drafts()) == (7, [])


def test_a_video_ends_at_its_first_error_with_one_error(cli):
    clip("whole.avi", frames=30, format="avi")
    data = Path("whole.avi").read_bytes()
    Path("cut.avi").write_bytes(data[: data.index(b"idx1") - 200])
    done = cli("run", "rgb.json", "cut.avi", "whole.avi", "-o", "out.npy")
    (error,) = manifest("out.npy")["errors"]
    rows, kept = np.load("out.npy"), error["frame"]
    assert (done.status, 0 < kept < 30, len(rows)) == (1, True, kept + 30)
    assert_array_equal(rows[:kept], rows[kept : 2 * kept])

    sp.Pipeline(sp.Convert("rgb"), sp.Crop(top=0, left=0, height=99, width=9)).save("crop.json")
    assert "whole.avi, frame 0: step 2" in cli("run", "crop.json", "whole.avi").error(1)


@on_linux
def test_a_glob_takes_videos_at_any_depth_and_follows_no_cycle(cli):
    photo("tree/x/a.png")
    for name in "tree/b.mp4", "tree/x/c.mp4":
        clip(name, 1)
    for name in "up", "again":
        os.symlink("..", f"tree/x/{name}")
    everything = ["tree/b.mp4", "tree/x/a.png", "tree/x/c.mp4"]
    for pattern, paths in (
        ("tree/**/*", everything),
        ("tree/**", everything),
        ("**/*.png", everything[1:2]),
    ):
        assert cli("run", "rgb.json", pattern, "-o", "out.npz").status == 0
        assert [row["input"] for row in manifest("out.npz")["rows"]] == paths


def test_text_that_starts_like_an_image_is_skipped(cli):
    photo("data/a.png")
    Path("data/labels.csv").write_text("BMI,age\n21,40\n")
    Path("data/ids.txt").write_text("P1\nP2\nP3\n")
    assert cli("run", "rgb.json", "data", "-o", "out.npy").status == 0


def test_a_result_past_the_limit_costs_only_its_input(cli):
    for name, side in ("a.png", 4), ("b.png", 50), ("c.png", 4):
        photo(f"data/{name}", side, side)
    done = cli("run", "rgb.json", "data", "-o", "out.npz", "--limit", "output_bytes=999")
    assert (done.status, len(np.load("out.npz"))) == (1, 2)
    assert "b.png: a result of 7,500 bytes" in done.err


def test_an_image_that_the_model_refuses_costs_only_its_row(cli):
    from tests.support.graphs import CHW, graph

    pairs = graph("""(float[N, 3, H, W] x) => (float[N, 3] y) {
        shape = Constant<value = int64[4] {0, 3, -1, 2}>() a = Reshape(x, shape)
        b = GlobalAveragePool(a) y = Flatten(b) }""")
    Path("model.onnx").write_bytes(pairs.SerializeToString())
    CHW.save("chw.json")
    for name, side in ("a.png", 4), ("b.png", 5), ("c.png", 6):
        photo(f"data/{name}", side, side)
    done = cli("run", "chw.json", "data", "--model", "model.onnx", "-o", "out.npy")
    assert (done.status, np.load("out.npy").shape) == (1, (2, 3))
    assert [error["input"] for error in manifest("out.npy")["errors"]] == ["data/b.png"]


def test_every_image_in_a_folder_is_a_row_or_an_error(cli):
    photo("in/a.JPG"), photo("in/no-suffix"), photo("in/png.dng")
    PIL.Image.new("RGB", (16, 12)).save("in/preview.NEF", "TIFF")
    PIL.Image.new("RGB", (16, 12)).save("in/scan.pdf")
    unread = {f"b.{suffix}": b"\1" * 99 for suffix in ("HEIC", "jxl", "avif", "cr3", "psd", "svg")}
    unread |= {"heif": b"\0\0\0\x18ftypheic", "jxl.bak": b"\xff\x0a\0", "pdf": b"%PDF-1.4"}
    ignored = dict.fromkeys(["a.xmp", "a.AAE", "a.txt", "._a.JPG", "Thumbs.db"], b"\0\5\26\7")
    for name, content in (unread | ignored).items():
        Path("in", name).write_bytes(content)
    Path("list.txt").write_text(
        "".join(f"{p}\n" for p in Path("in").iterdir() if p.name != "a.txt")
    )
    for argument in ("in", "in/*", "@list.txt"):
        assert cli("run", "rgb.json", argument, "-o", "out.npy").status == 1
        found = manifest("out.npy")
        rows, errors = ({Path(x["input"]).name for x in found[key]} for key in ("rows", "errors"))
        assert rows == {"a.JPG", "no-suffix", "png.dng"}
        assert errors == {*unread, "preview.NEF", "scan.pdf"}


def test_what_is_left_unread_is_reported(cli):
    first, second = PIL.Image.new("L", (4, 4)), PIL.Image.new("L", (4, 4), 9)
    Path("in").mkdir()
    first.save("in/a.tif", save_all=True, append_images=[second])
    Path("in/b.MOV").touch()
    done = cli("run", "rgb.json", "in", "-o", "out.npy")
    assert "a.tif: only the first of 2 pages" in done.err
    assert "skipped 1 video(s)" in done.err


def test_a_list_loses_no_folder_and_no_video(cli):
    photo("a.png"), photo("more/b.png")
    clip("clip.dat", frames=2)
    Path("list.txt").write_text("a.png\nmore\nclip.dat\n")
    done = cli("run", "rgb.json", "@list.txt", "-o", "out.npz")
    assert (done.status, len(np.load("out.npz"))) == (1, 3)
    assert "line 2: more is a folder of images" in done.err


@on_linux
@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize(
    ("name", "cause"),
    [("in\\A.JPG", "backslashes"), ("data:image/png;base64," + "A/b+" * 12_000, "a URL")],
    ids=["backslashes", "url"],
)
def test_a_path_that_cannot_be_one_is_explained_briefly(cli, name, cause, is_listed):
    photo("in/A.JPG")
    Path("list.txt").write_text(f"{name}\nin/A.JPG\n")
    arguments = ["@list.txt"] if is_listed else [name, "in/A.JPG"]
    done = cli("run", "rgb.json", *arguments, "-o", "out.npy")
    assert (done.status, len(np.load("out.npy")), cause in done.err) == (1, 1, True)
    assert len(done.err) < 600


@pytest.mark.parametrize(
    "command",
    [
        "{}",
        "run {} a.png",
        "run rgb.json @{}",
        "run rgb.json {}*",
        "run rgb.json a.png --{}",
        "run rgb.json a.png -o {}",
        "run rgb.json a.png -o {}.npy",
        "run rgb.json a.png --model {}",
        "run rgb.json a.png --threads {}",
        "check rgb.json {}",
        "check rgb.json a.png --against {}:f",
        "identify {} {}",
        "explain rgb.json {}",
        "export rgb.json -o {}",
    ],
)
def test_a_long_argument_gives_a_short_message(cli, command):
    photo("a.png")
    done = cli(*command.replace("{}", "x" * 50_000).split())
    assert (done.status in (1, 2), 0 < len(done.err) < 1200) == (True, True)


def test_a_file_with_12_bits_in_16_is_an_error_until_bits_says_so(cli):
    values = np.arange(0, 4096, 16, dtype=np.uint16).reshape(16, 16)
    photo("in/a.png", 16, 16)
    PIL.Image.fromarray(values).save("in/b.png")
    done = cli("run", "rgb.json", "in", "-o", "out.npy")
    assert (done.status, len(np.load("out.npy"))) == (1, 1)
    assert "b.png" in done.err and "--bits 12" in done.err
    assert cli("run", "rgb.json", "in", "-o", "out.npy", "--bits", "12").status == 0
    assert_array_equal(np.load("out.npy")[1, ..., 0], values >> 4)


def test_an_unfinished_listing_may_be_closed_on_another_thread():
    names = listing._sorted(["b", "a"])
    assert next(names) == "a"
    with ThreadPoolExecutor(1) as pool:
        pool.submit(names.close).result()

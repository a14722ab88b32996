"""The video flags of ``samepix run``."""

import socket
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from tests.support.commands import manifest, photo
from tests.support.videos import RGB, encoded, packets, serving

RUN = ("run", "rgb.json", "-o", "out.npy")


@pytest.fixture(autouse=True)
def clip(working_folder, monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)
    Path("clip.mp4").write_bytes(encoded("h264", "mp4"))


def listed(kind):
    return manifest("out.npy")[kind]


@pytest.mark.parametrize(
    ("flags", "indices"),
    [
        ("--start 1 --end 1.5 --step 5", [25, 30, 35]),
        ("--fps 1", [0, 25, 50]),
        ("--indices -1,7,7", [59, 7, 7]),
    ],
)
def test_flags_select_frames_of_each_video_and_leave_images(cli, flags, indices):
    photo("a.png", 64, 96)
    assert cli(*RUN, "clip.mp4", "a.png", "clip.mp4", *flags.split()).status == 0
    rows = [(index, index / 25) for index in indices]
    assert [(row["frame"], row["time"]) for row in listed("rows")] == [*rows, (None, None), *rows]
    frames = list(sp.read_video("clip.mp4", indices=indices))
    assert_array_equal(np.load("out.npy")[:3], RGB(frames).numpy())


@pytest.mark.parametrize(("on_error", "resumed"), [("raise", []), ("skip", range(24, 60))])
def test_damage_is_reported_and_may_be_skipped(cli, on_error, resumed):
    data = Path("clip.mp4").read_bytes()
    position = packets(data)[13][0]
    Path("clip.mp4").write_bytes(data[:position] + b"\xff" * 8 + data[position + 8 :])
    done = cli(*RUN, "clip.mp4", "--on-error", on_error)
    assert (done.status, done.err.count("clip.mp4, frame 13: the video is damaged")) == (1, 1)
    assert [row["frame"] for row in listed("rows")] == [*range(13), *resumed]
    assert [error["frame"] for error in listed("errors")] == [13]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--step 2 --fps 1", 2, "step and fps cannot be combined"),
        ("--indices 1:5", 2, "--indices takes whole numbers"),
        ("--on-error ignore", 2, "must be 'raise' or 'skip'"),
        ("--indices 60", 1, "index 60 is outside the video"),
        ("--start 99", 1, "no frame is selected"),
    ],
)
def test_wrong_flags_write_nothing(cli, flags, status, message):
    done = cli(*RUN, "clip.mp4", *flags.split())
    assert (done.status, message in done.err, Path("out.npy").exists()) == (status, True, False)


def test_a_videos_url_and_its_timeout(cli):
    with serving(encoded("h264", "matroska")) as url:
        assert cli(*RUN, f"{url}?key=1", "--step", "30").status == 0
    assert [row["frame"] for row in listed("rows")] == [0, 30]
    with socket.create_server(("127.0.0.1", 0)) as server:
        done = cli(*RUN, f"http://127.0.0.1:{server.getsockname()[1]}/a.mp4", "--timeout", "0.1")
    assert (done.status, "timed out" in done.err, "--timeout" in done.err) == (1, True, True)

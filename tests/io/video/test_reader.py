"""`read_video`: its sources, its attributes, its times and its argument checks."""

import gc
import io
import itertools
import os
import socket
import sys

import av
import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_allclose

import samepix as sp
from samepix.core.limits import LIMITS
from tests.support.videos import (
    Pipe,
    encoded,
    luma,
    luma_by_pyav,
    noisy_frames,
    serving,
    summary,
    write,
)


def lumas(source, **arguments):
    return list(map(luma, sp.read_video(source, **arguments)))


@pytest.mark.parametrize(("name", "start"), [("a.mp4", 0), ("a.mkv", 50), ("a.ts", 50)])
def test_time_counts_from_the_start_of_the_video(name, start, tmp_path):
    path = write(tmp_path / name, noisy_frames(), start=start)
    assert_allclose([image.time for image in sp.read_video(path)], np.arange(12) / 25, atol=1e-9)


@pytest.mark.parametrize("kind", ["h264", "h264 open GOP", "mpeg4", "mpeg2"])
def test_times_rise_with_b_frames_in_avi(kind):
    assert [image.time for image in sp.read_video(encoded(kind, "avi"))] == [
        index / 25 for index in range(60)
    ]


def test_a_stream_without_timestamps():
    data = encoded("h264", "h264")
    video = sp.read_video(data, step=25)
    assert [(image.index, image.time) for image in video] == [(0, None), (25, None), (50, None)]
    assert (video.frame_count, video.duration) == (60, None)
    with pytest.raises(sp.InputError, match=r"no timestamps.*use step or indices"):
        next(sp.read_video(data, fps=1))


@pytest.mark.parametrize("format", ["mp4", "matroska", "mpegts", "avi", "flv"])
def test_attributes_describe_the_whole_clip_at_any_time(format):
    def attributes(video):
        return video.frame_count, video.duration, video.fps, video.height, video.width, video.errors

    data = encoded("h264", format)
    expected = summary(sp.read_video(data, start=1, step=7))
    for count in (0, 2, 99):
        video = sp.read_video(io.BytesIO(data), start=1, step=7)
        first = summary(itertools.islice(video, count))
        assert attributes(video) == (60, 2.4, 25, 64, 96, [])
        assert first + summary(video) == expected


def test_a_pipe_is_read_once():
    data = encoded("h264", "mpegts")
    video = sp.read_video(Pipe(data), indices=[30, 2, 30])
    assert (video.height, video.width, video.frame_count) == (64, 96, None)
    assert list(map(luma, video)) == [luma_by_pyav(data)[index] for index in (30, 2, 30)]
    with pytest.raises(sp.InputError, match="a negative index needs the frame count"):
        next(sp.read_video(Pipe(data), indices=[-1]))


def test_bytes_and_file_objects():
    data = encoded("h264", "mp4")
    after_header = io.BytesIO(b"header" + data)
    after_header.seek(6)
    for source in (data, bytearray(data), memoryview(data), after_header):
        assert lumas(source, step=9) == luma_by_pyav(data)[::9]
    assert not after_header.closed


@pytest.mark.parametrize("name", ["12:30.mp4", "猫 %d.avi", "no suffix", "\udcff.mp4"])
def test_any_file_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(encoded("h264", "mp4"))
    video = sp.read_video(name)
    monkeypatch.chdir("/")
    assert len(list(video)) == video.frame_count == 60


def test_a_pattern_of_images_unless_a_file_has_that_name(tmp_path):
    for name, level in [("1", 10), ("2", 20), ("3", 30)]:
        PIL.Image.new("L", (8, 6), level).save(tmp_path / f"{name}.png")
    gray = sp.Pipeline(sp.Convert("gray"))

    def levels(**arguments):
        frames = list(sp.read_video(tmp_path / "%d.png", **arguments))
        return gray(frames).numpy()[:, 0, 0, 0].tolist()

    assert (levels(), levels(indices=[-1, 0])) == ([10, 20, 30], [30, 10])
    PIL.Image.new("L", (8, 6), 99).save(tmp_path / "%d.png")
    assert levels() == [99]


PLAYLISTS = {
    "ffconcat": "ffconcat version 1.0\nfile neighbour.ts\n",
    "m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2.4,\nneighbour.ts\n#EXT-X-ENDLIST\n",
}


@pytest.mark.parametrize("suffix", PLAYLISTS)
def test_a_playlist_is_followed_only_under_its_own_suffix(suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "neighbour.ts").write_bytes(encoded("h264", "mpegts"))
    for name in ("a.mp4", f"a.{suffix}"):
        (tmp_path / name).write_text(PLAYLISTS[suffix])
    with open(f"a.{suffix}", "rb") as file:
        for source in ("a.mp4", PLAYLISTS[suffix].encode(), file):
            with pytest.raises(sp.InputError, match="not a video"):
                sp.read_video(source)
    assert len(list(sp.read_video(f"a.{suffix}"))) == 60


def test_a_url_whose_server_sends_no_ranges(no_proxy):
    data = encoded("h264", "mp4", 240, movflags="frag_keyframe+empty_moov")
    with serving(data) as url:
        assert lumas(url, indices=[200, 3]) == [luma_by_pyav(data)[index] for index in (200, 3)]


def test_a_server_that_never_answers(no_proxy):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/clip.mp4"
        with pytest.raises(sp.InputError, match=r"clip\.mp4: timed out.* 0\.2 s"):
            sp.read_video(url, timeout=0.2)


@pytest.mark.parametrize("format", ["mpegts", "matroska"])
def test_a_server_that_stalls_is_an_error_even_when_damage_is_skipped(format, no_proxy):
    data = encoded("h264", format, 240)
    with serving(data, len(data) * 3 // 4) as url, pytest.raises(sp.InputError, match="timed out"):
        list(sp.read_video(url, timeout=0.3, on_error="skip"))


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_files_are_released_without_the_collector(tmp_path):
    (path := tmp_path / "clip.mp4").write_bytes(encoded("h264", "mp4"))
    gc.collect()
    gc.disable()
    try:
        before = len(os.listdir("/proc/self/fd"))
        sp.read_video(path)
        next(sp.read_video(path, step=5))
        with sp.read_video(path) as closed:
            next(closed)
        ended = sp.read_video(path, indices=[9, 3])
        assert (list(closed), len(list(ended)), ended.frame_count, ended.width) == ([], 2, 60, 96)
        assert len(os.listdir("/proc/self/fd")) == before
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": 0}, "step must be 1 or more"),
        ({"step": 1.5}, "step must be a whole number"),
        ({"start": -1}, "start must be a number, 0 or more"),
        ({"end": "1:30"}, "end must be a number"),
        ({"start": 2, "end": 1}, "end=1 is before start=2"),
        ({"fps": 0}, "fps must be a positive number"),
        ({"fps": float("nan")}, "fps must be a positive number"),
        ({"indices": 3}, "indices must be a list"),
        ({"indices": [0.5]}, "each index must be a whole number"),
        ({"indices": np.ones(3, bool)}, "each index must be a whole number"),
        ({"step": 2, "fps": 1}, "step and fps cannot be combined"),
        ({"fps": 1, "indices": []}, "fps and indices cannot be combined"),
        ({"on_error": "ignore"}, "on_error must be 'raise' or 'skip'"),
        ({"timeout": 0}, "timeout must be a positive number"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(sp.InputError, match=message):
        sp.read_video(b"", **arguments)


@pytest.mark.parametrize(
    ("name", "content"), [("a.mp4", b""), ("a.mp4", b"<html>"), ("a.txt", b"Some notes.\n" * 200)]
)
def test_what_is_not_a_video(name, content, tmp_path):
    path = tmp_path / name
    with pytest.raises(sp.InputError, match=f"{name}: cannot be read: No such file"):
        sp.read_video(path)
    path.write_bytes(content)
    with pytest.raises(sp.InputError, match=f"{name}: (not a video|it has no video stream)"):
        sp.read_video(path)


def test_sound_alone_and_wrong_types(tmp_path):
    with av.open(tmp_path / "a.wav", "w") as container:
        stream = container.add_stream("pcm_s16le", rate=8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        silence.rate = 8000
        container.mux(stream.encode(silence))
    for source, message in [
        (tmp_path / "a.wav", "no video stream"),
        (0, "not a value of type int"),
        (io.StringIO(), "text mode"),
        ("a\0.mp4", "null character"),
    ]:
        with pytest.raises(sp.InputError, match=message):
            sp.read_video(source)


def test_limits_refuse_when_the_video_is_opened(tmp_path, monkeypatch):
    path = write(tmp_path / "a.mp4", noisy_frames(1))
    monkeypatch.setattr(LIMITS, "side", 33)
    with pytest.raises(sp.InputError, match=r"a\.mp4: a size of 18x34 .* the limit side=33"):
        sp.read_video(path)


def test_a_pyav_with_other_bytes_is_refused(monkeypatch):
    monkeypatch.setattr(av, "__version__", "19.2.0")
    with pytest.raises(sp.SamepixError, match=r"needs PyAV 18, not 19\.2"):
        sp.read_video("clip.mp4")


def test_missing_pyav_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(sp.SamepixError, match=r"\[video\]"):
        sp.read_video("clip.mp4")

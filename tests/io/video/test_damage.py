"""Damaged, truncated and joined videos."""

import io
from itertools import combinations

import av
import numpy as np
import pytest

import samepix as sp
from samepix.io.video import decoder, sampling
from samepix.io.video.demuxer import Demuxer
from samepix.io.video.source import VideoSource
from tests.support.videos import (
    GOP,
    Pipe,
    encoded,
    in_container,
    luma,
    luma_by_pyav,
    noisy_frames,
    packets,
    summary,
    write,
)

TS_PACKET = 188


def read(data, threads=2, **arguments):
    """Return the frames, and the frame index of each error that is raised or recorded."""
    frames = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "thread_count", lambda: threads)
        video = sp.read_video(data, **arguments)
        try:
            for image in video:
                frames += summary([image])
        except sp.InputError as error:
            assert "truncated" in error.reason or "damaged" in error.reason
            return frames, [error.frame]
    assert arguments.get("on_error") == "skip" or not video.errors
    return frames, [error.frame for error in video.errors]


def zeroed(data, start, end=None):
    return data[:start] + bytes(len(data[start:end])) + data[end or len(data) :]


def middle_of(data, number):
    position, size, _ = packets(data)[number]
    return position + size // 2


def truncated_ts(kind, number):
    data = encoded(kind, "mpegts")
    return data, data[: middle_of(data, number) // TS_PACKET * TS_PACKET]


def lost_ts_packets(kind, first, last):
    data = encoded(kind, "mpegts")
    start, end = (middle_of(data, number) // TS_PACKET * TS_PACKET for number in (first, last))
    return data, data[:start] + data[end + TS_PACKET :]


def hole(kind, format, first, last=None, **muxing):
    data = encoded(kind, format, **muxing)
    return data, zeroed(data, middle_of(data, first), last and middle_of(data, last))


def invalid_packet(kind, number):
    data = encoded(kind, "mp4")
    position = packets(data)[number][0]
    return data, data[:position] + b"\xff" * 8 + data[position + 8 :]


def cut(kind, format, number, **muxing):
    data = encoded(kind, format, **muxing)
    return data, data[: middle_of(data, number) | 1]


def zeroed_ts_counter_cycle():
    """Lose whole frames and a multiple of 16 packets, so that the counter does not jump."""
    data = encoded("h264 without B-frames", "mpegts")
    starts = [position for position, _, _ in packets(data)[GOP + 1 : 3 * GOP]]
    cycles = (
        ends for ends in combinations(starts, 2) if len({data[x + 3] & 15 for x in ends}) == 1
    )
    return data, zeroed(data, *next(cycles))


def zeroed_av1_packets():
    data = encoded("av1", "mp4")
    return data, zeroed(data, packets(data)[14][0], packets(data)[2 * GOP][0])


def zeroed_av1_unit():
    """Keep a packet's hidden frame, and lose the header of the one that it shows."""
    data = encoded("av1", "mp4")
    position, size, _ = packets(data)[GOP + 1]
    return data, zeroed(data, position + size - 800, position + size)


def unindexed_avi():
    data = encoded("mjpeg", "avi")
    data = data[:4] + b"\xff" * 4 + data[8 : data.rindex(b"idx1")]
    return data, zeroed(data, packets(data)[20][0] - 8, packets(data)[23][0] - 8)


FRAGMENTS = {"movflags": "frag_keyframe+empty_moov"}
ENDS_DAMAGED = {
    "TS cut in a key frame": lambda: truncated_ts("h264", 2 * GOP),
    "TS cut in a P-frame": lambda: truncated_ts("h264", 2 * GOP + 1),
    "MPEG-2 TS cut": lambda: truncated_ts("mpeg2", 25),
    "HEVC TS cut inside a TS packet": lambda: cut("hevc", "mpegts", 25),
    "HEVC TS with a zeroed tail": lambda: hole("hevc", "mpegts", 25),
    "MP4 cut among B-frames": lambda: cut("h264", "mp4", 26, **FRAGMENTS),
    "Matroska cut among B-frames": lambda: cut("h264", "matroska", 26),
    "live WebM cut": lambda: cut("vp9", "webm", 30, live="1"),
    "WebM with a zeroed tail": lambda: hole("vp9", "webm", 30),
    "AVI with a zeroed tail": lambda: hole("mpeg4", "avi", 30),
    "raw H.264 cut": lambda: (data := encoded("h264", "h264"), data[: middle_of(data, 24)]),
    **{f"invalid last {k} packet": lambda k=k: invalid_packet(k, -1) for k in ("hevc", "vp9")},
}
RECOVERS = {
    "lost TS packets": lambda: lost_ts_packets("h264", 16, 19),
    "lost TS packets in one frame": lambda: lost_ts_packets("hevc", 13, 13),
    "lost TS packets, open GOP": lambda: lost_ts_packets("h264 open GOP", 13, 13),
    "a hole that the TS counter misses": zeroed_ts_counter_cycle,
    "zeroed AV1 packets": zeroed_av1_packets,
    "a zeroed unit in an AV1 packet": zeroed_av1_unit,
    "MJPEG with a hole": lambda: hole("mjpeg", "avi", 20, 22),
    "Matroska with a hole": lambda: hole("h264", "matroska", 14, 17, cluster_time_limit="400"),
    **{f"invalid {k} packet": lambda k=k: invalid_packet(k, 13) for k in ("h264", "hevc", "vp9")},
}


@pytest.mark.parametrize("name", ENDS_DAMAGED | RECOVERS)
def test_damage_raises_after_the_intact_frames_on_any_number_of_threads(name):
    intact, damaged = (ENDS_DAMAGED | RECOVERS)[name]()
    frames, errors = read(damaged, 1)
    assert frames == read(intact)[0][: len(frames)]
    assert errors == [len(frames)]
    assert len(frames) >= 9
    for threads in (2, 5):
        assert read(damaged, threads) == (frames, errors)


@pytest.mark.parametrize("name", ENDS_DAMAGED | RECOVERS)
def test_skipping_gives_only_intact_frames_and_records_the_damage(name):
    intact, damaged = (ENDS_DAMAGED | RECOVERS)[name]()
    frames, errors = read(damaged, 1, on_error="skip")
    assert errors == read(damaged)[1]
    assert read(damaged, 4, on_error="skip") == (frames, errors)
    expected = read(intact)[0]
    if name in RECOVERS:
        assert [each[2] for each in frames[-2 * GOP :]] == [x[2] for x in expected[-2 * GOP :]]
    assert {each[1:] for each in frames} <= {each[1:] for each in expected}
    sample, _ = read(damaged, on_error="skip", step=3)
    assert {each for each in frames if each[0] % 3 == 0} <= set(sample)
    assert {each[2] for each in sample} <= {each[2] for each in expected}


CONTAINERS = {
    "asf": "wmv2",
    "flv": "libx264",
    "gif": "gif",
    "mp4": "mjpeg",
    "mpeg": "libx264",
    "mxf": "mpeg2video",
    "nut": "mjpeg",
    "ogg": "libvpx",
    "rm": "rv20",
    "swf": "flv",
    "wtv": "mpeg2video",
}


@pytest.mark.parametrize("filler", [b"\0", b"\x55\xc3\x17"], ids=["zeros", "junk"])
@pytest.mark.parametrize("format", CONTAINERS)
def test_frames_are_not_lost_in_silence(format, filler):
    data = in_container(format, CONTAINERS[format], **(FRAGMENTS if format == "mp4" else {}))
    assert (len(read(data)[0]), read(data)[1]) == (40, [])
    for first, last in [(GOP, 2 * GOP), (15, 30)]:
        start, end = (packets(data)[number][0] for number in (first, last))
        if start is None or end is None:  # the frame begins inside another's packet
            start, end = len(data) * first // 40, len(data) * last // 40
        damaged = data[:start] + (filler * end)[: end - start] + data[end:]
        frames, errors = read(damaged, on_error="skip")
        assert len(frames) < 40
        assert errors


def test_a_nut_file_that_ends_early_after_damage_raises():
    data = in_container("nut", "mjpeg")
    start = middle_of(data, 36)
    assert read(data[:start] + data[start + 512 :]) == (read(data)[0][:36], [36])


def test_hidden_av1_frames_in_packets_of_their_own_are_not_damage():
    intact, split = encoded("av1", "mp4"), io.BytesIO()
    with av.open(io.BytesIO(intact)) as source, av.open(split, "w", "ivf") as target:
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        splitter = av.BitStreamFilterContext("av1_frame_split", source.streams.video[0])
        parts = [part for each in source.demux() if each.size for part in splitter.filter(each)]
        for number, part in enumerate(parts):
            part.stream, part.pts, part.dts = stream, 512 * number, 512 * number
            target.mux(part)
    assert len(parts) > 60
    frames, errors = read(split.getvalue())
    assert ([each[2] for each in frames], errors) == (luma_by_pyav(intact), [])
    assert read(split.getvalue(), step=7) == (frames[::7], [])


def test_frames_that_an_avi_without_an_index_loses_are_reported():
    intact, damaged = unindexed_avi()
    assert read(intact) == read(encoded("mjpeg", "avi"))
    assert read(damaged) == (read(intact)[0][:19], [19])


@pytest.mark.parametrize("format", ["asf", "flv", "nut"])
def test_frames_that_a_pipe_loses_are_reported(format):
    data = in_container(format, CONTAINERS[format])
    assert read(Pipe(zeroed(data, middle_of(data, 3), middle_of(data, 25))))[1]


@pytest.mark.parametrize("format", ["asf", "gif", "mxf", "ogg", "rm", "swf", "yuv4mpegpipe"])
def test_a_truncated_container_raises(format):
    data = in_container(format, CONTAINERS.get(format, "wrapped_avframe"))
    frames, errors = read(data[: len(data) * 5 // 7])
    assert errors == [len(frames)]
    assert [each[2] for each in frames] == [each[2] for each in read(data)[0][: len(frames)]]


@pytest.mark.parametrize("format", [*CONTAINERS, "vcd"])
def test_a_variable_frame_rate_is_not_damage(format):
    muxing = {"packetsize": "2324"} if format == "vcd" else {}
    data = in_container(format, CONTAINERS.get(format, "mpeg1video"), is_irregular=True, **muxing)
    expected = len(packets(data))
    for source in [data] + [Pipe(data)] * (format not in ("mp4", "wtv")):
        frames, errors = read(source)
        assert (len(frames), errors) == (expected, [])


@pytest.mark.parametrize("kind", ["h264", "h264 CAVLC", "mpeg2"])
def test_what_ffmpeg_notices_is_reported(kind):
    def is_noticed(data):
        """Return whether FFmpeg flags a frame, or loses one."""
        with av.open(io.BytesIO(data)) as container:
            container.streams.video[0].codec_context.options = {"err_detect": checks}
            container.streams.video[0].codec_context.thread_count = 1
            try:
                flags = [frame.is_corrupt for frame in container.decode(video=0)]
            except av.FFmpegError:
                return True
        return any(flags) or len(flags) < 24

    checks = "careful+compliant+aggressive" if kind != "mpeg2" else "careful"
    intact, rng, noticed = encoded(kind, "mp4", 24), np.random.default_rng(0), 0
    for position, size, _ in packets(intact):
        for offset in (6, rng.integers(size)):  # in the slice header, and anywhere
            data = bytearray(intact)
            data[position + offset] = 0x60
            if is_noticed(data):
                noticed += 1
                assert read(bytes(data), threads=1)[1]
                frames, errors = read(bytes(data), threads=3)
                assert errors or len(frames) == 24
    assert noticed > 10


@pytest.mark.parametrize("kind", ["mpeg4", "h264 open GOP"])
def test_frames_keep_their_times_after_damage_to_an_avi_with_b_frames(kind):
    intact, damaged = hole(kind, "avi", 14, 17)
    frames, errors = read(damaged, on_error="skip")
    assert (len(errors), frames[-1][1]) == (1, 59 / 25)
    assert {each[1:] for each in frames} <= {each[1:] for each in read(intact)[0]}


def test_frames_keep_their_indices_after_damage():
    intact, damaged = invalid_packet("h264", 13)
    expected = read(intact)[0]
    assert read(damaged, on_error="skip") == (expected[:13] + expected[24:], [13])
    chosen = read(damaged, on_error="skip", indices=[30, 16, 2])
    assert chosen == ([expected[30], expected[2]], [16])


def test_damage_after_the_selection_is_no_error():
    _, damaged = cut("h264", "matroska", 40)
    for selection in [{"end": 1.2}, {"end": 1.2, "step": 2}, {"indices": [29, 3]}]:
        assert read(damaged, **selection)[1] == []
    assert read(damaged, indices=[3, 59])[1] == read(damaged, step=7)[1] != []
    assert [each[0] for each in read(damaged, indices=[59, 3], on_error="skip")[0]] == [3]


def test_damage_in_a_gop_too_long_to_decode_again(monkeypatch):
    monkeypatch.setattr(decoder, "_MAX_REPLAY_BYTES", 1)
    for number in (13, -1):
        intact, damaged = invalid_packet("hevc", number)
        frames, errors = read(damaged, 3)
        assert errors == [len(frames)]
        assert frames == read(intact, 3)[0][: len(frames)]


@pytest.mark.parametrize("first", [0, 10, 25, 500], ids=["restart", "overlap", "next", "jump"])
@pytest.mark.parametrize("kind", ["h264", "hevc", "mpeg2"])
def test_joined_segments_are_intact(kind, first):
    segments = encoded(kind, "mpegts", 25), encoded(kind, "mpegts", 20, first=first)
    frames, errors = read(b"".join(segments))
    expected = luma_by_pyav(segments[0]) + luma_by_pyav(segments[1])
    assert ([each[2] for each in frames], errors) == (expected, [])
    assert (np.diff([each[1] for each in frames]) > 0.039).all()


def test_joined_segments_of_different_sizes_from_a_pipe():
    data = encoded("h264", "mpegts", 25) + encoded("h264", "mpegts", 20, size=(32, 48))
    assert [image.height for image in sp.read_video(Pipe(data))] == [64] * 25 + [32] * 20


@pytest.mark.parametrize("into_packet", [0, 100])
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", FRAGMENTS),
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.mkv", "libx264", {}),
        ("a.avi", "ffv1", {}),
    ],
)
def test_a_truncated_clip_gives_its_whole_frames_and_then_raises(
    name, codec, options, into_packet, tmp_path
):
    path = write(tmp_path / name, noisy_frames(), codec, options=options)
    data = path.read_bytes()
    path.write_bytes(data[: packets(data)[7][0] + into_packet])
    for source in (path, path.read_bytes()):
        images = []
        with pytest.raises(sp.InputError, match="frame 7: the video is truncated") as caught:
            images.extend(sp.read_video(source))
        assert caught.value.file == (str(path) if source is path else None)
        assert list(map(luma, images)) == luma_by_pyav(data)[:7]


def test_an_mp4_that_lost_its_index():
    with pytest.raises(sp.InputError, match="truncated"):
        sp.read_video(encoded("h264", "mp4")[:4000])


@pytest.mark.parametrize("format", ["matroska", "avi", "mpegts", "mp4"])
def test_sound_and_trailing_bytes_are_not_damage(format, tmp_path):
    with av.open(path := tmp_path / "clip", "w", format) as container:
        video = container.add_stream("mpeg4", rate=25, width=34, height=18)
        sound = container.add_stream("mp2", rate=32000, layout="mono")
        for frame in noisy_frames(30):
            samples = av.AudioFrame.from_ndarray(np.ones((1, 2560), np.int16), layout="mono")
            samples.rate = 32000
            container.mux(video.encode(frame) + sound.encode(samples))
        container.mux(video.encode() + sound.encode())
    data = path.read_bytes() + b"signature" * (format != "mpegts")
    assert [each[2] for each in read(data)[0]] == luma_by_pyav(data)
    assert (read(data)[1], sp.read_video(data).duration) == ([], pytest.approx(1.2))


def test_a_stream_that_appears_late_does_not_fail_the_end_of_the_video():
    """PyAV's error depends on memory past the end of its list of streams, so it is simulated."""

    def failing_at_end(packets):
        yield from packets
        raise IndexError("list index out of range")

    with Demuxer(VideoSource(encoded("h264", "flv"), None)) as demuxer:
        demuxer._reader = failing_at_end(demuxer._reader)
        assert [packet.damage for packet in demuxer] == [None] * 60

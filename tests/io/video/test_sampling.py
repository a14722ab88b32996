"""A sample has exactly the frames that decoding everything gives, and decodes few others."""

import gc
import io
import zlib
from functools import cache

import av
import numpy as np
import pytest

import samepix as sp
from samepix.io.video import decoder, sampling
from tests.support.videos import (
    GOP,
    RGB,
    STREAMS,
    Pipe,
    encoded,
    luma_by_pyav,
    packets,
    serving,
    summary,
)

COUNT = 96


def remuxed(data, format, edit):
    """Return the packets that ``edit`` makes of a clip's packets, in another container."""
    file = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(file, "w", format) as target:
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        for packet in edit([packet for packet in source.demux() if packet.size]):
            packet.stream = stream
            target.mux(packet)
    return file.getvalue()


def in_decoding_order(packets):
    first = packets[0].dts
    for packet in packets:
        packet.pts = packet.dts = packet.dts - first
    return packets


def clip(kind, format, **arguments):
    return encoded(kind, format, COUNT, **arguments)


def from_packet(data, number):
    return data[packets(data)[number][0] :]


def from_key_frame(kind, format):
    def edit(packets):
        return packets[[i for i, packet in enumerate(packets) if packet.is_keyframe][1] :]

    return remuxed(clip(kind, "mp4"), format, edit)


UNSEEKABLE = ("h264 intra refresh", "h264 interlaced", "ffv1")
SEEKABLE_CLIPS = {
    **{kind: lambda k=kind: clip(k, "matroska") for kind in STREAMS if kind not in UNSEEKABLE},
    **{f"{kind} mp4": lambda k=kind: clip(k, "mp4") for kind in ("h264", "h264 open GOP", "hevc")},
    **{f"{kind} ts": lambda k=kind: clip(k, "mpegts") for kind in ("h264", "hevc", "mpeg2")},
    "flv": lambda: clip("h264", "flv"),
    "avi": lambda: clip("h264 without B-frames", "avi"),
    "edit list": lambda: clip("h264", "mp4", first=-17),
    "edit list, open GOP": lambda: clip("h264 open GOP", "mp4", first=-17),
    "late start": lambda: clip("h264", "mp4", first=50),
    "variable rate": lambda: clip("h264", "mp4", variable_rate=True),
    "fragments": lambda: clip("h264", "mp4", movflags="frag_keyframe+empty_moov"),
    "joined": lambda: encoded("h264", "mpegts", 40) + encoded("h264", "mpegts", 60),
    "starts inside a GOP": lambda: from_packet(clip("h264", "mpegts"), 5),
    "starts inside an HEVC GOP": lambda: from_packet(clip("hevc", "mpegts"), 5),
    "starts at an open GOP": lambda: from_key_frame("h264 open GOP", "matroska"),
}
CLIPS = SEEKABLE_CLIPS | {
    **{kind: lambda k=kind: clip(k, "mp4") for kind in UNSEEKABLE},
    "starts inside a refresh": lambda: from_key_frame("h264 intra refresh", "matroska"),
    **{f"{kind} ps": lambda k=kind: clip(k, "mpeg") for kind in ("h264", "mpeg2")},
    "B-frames in avi": lambda: clip("mpeg4", "avi"),
    "times in decoding order": lambda: remuxed(clip("h264", "mp4"), "mp4", in_decoding_order),
}


@cache
def whole(name):
    """Return a clip's bytes, and the index, time and checksum of each frame."""
    data = CLIPS[name]()
    return data, summary(sp.read_video(data))


@pytest.fixture
def sent(monkeypatch):
    """A list that grows by one for each packet that is decoded."""
    numbers, send = [], decoder._Decoder.send

    def counting(self, data, number):
        numbers.append(number)
        return send(self, data, number)

    monkeypatch.setattr(decoder._Decoder, "send", counting)
    return numbers


def by_definition(frames, start=0, end=np.inf, step=1, fps=None, indices=None):
    inside = [frame for frame in frames if start - 1e-9 <= frame[1] < end - 1e-9]
    if indices is not None:
        return [frames[index] for index in indices if frames[index] in inside]
    if fps is None:
        return inside[::step]
    ticks = (start + k / fps - 1e-9 for k in range(1000))
    firsts = (next((frame for frame in inside if frame[1] >= tick), None) for tick in ticks)
    return list(filter(None, firsts))


@pytest.mark.parametrize("name", CLIPS)
def test_samples_equal_decoding_everything(name):
    data, frames = whole(name)
    indices, times, lumas = zip(*frames, strict=True)
    assert list(lumas) == luma_by_pyav(data)
    assert indices == tuple(range(sp.read_video(data).frame_count))
    assert (np.diff(times) > 0).all()
    rng = np.random.default_rng(len(data))
    start = times[rng.integers(len(times) // 2, len(times) - 20)]
    for selection in [
        {"step": 5},
        {"start": start, "end": start + 0.6, "step": 2},
        {"start": 0.1, "fps": 0.7},
        {"start": start + 0.01, "end": start + 0.3, "fps": 40},
        {"indices": [-1, *rng.integers(0, len(frames), 5).tolist(), 0, -1]},
        {"indices": range(4 * GOP - 3, 4 * GOP + 1)},
    ]:
        assert summary(sp.read_video(data, **selection)) == by_definition(frames, **selection)


@pytest.mark.parametrize("name", SEEKABLE_CLIPS)
def test_a_late_frame_costs_no_more_than_its_gop(name, sent):
    data, frames = whole(name)
    sent.clear()
    assert summary(sp.read_video(data, indices=[70])) == [frames[70]]
    assert len(sent) < 2 * GOP + 4


@pytest.mark.parametrize("name", ["h264", "h264 ts", "hevc", "hevc ts", "mpeg2", "mpeg4"])
def test_frames_that_nothing_refers_to_are_not_decoded(name, sent):
    data, _ = whole(name)
    sent.clear()
    list(sp.read_video(data, step=5))
    assert len(sent) < 0.65 * COUNT


@pytest.mark.parametrize("selection", [{"indices": [580]}, {"start": 23.2, "end": 23.21}])
def test_an_mp4_is_not_read_up_to_the_frame(selection):
    class Counting(io.BytesIO):
        total = 0

        def read(self, size):
            self.total += len(data := super().read(size))
            return data

    data = encoded("h264 without B-frames", "mp4", 600)
    file = Counting(data)
    assert [frame.index for frame in sp.read_video(file, **selection)] == [580]
    assert file.total < len(data) / 2


def test_a_pipe_gives_the_same_sample():
    data, frames = whole("h264 ts")
    for selection in [{"start": 1, "step": 7}, {"fps": 3, "end": 2}, {"indices": [50, 7, 50]}]:
        assert summary(sp.read_video(Pipe(data), **selection)) == by_definition(frames, **selection)


def test_times_that_floats_cannot_hold():
    data, _ = whole("h264 mp4")
    video = sp.read_video(data, start=0.04, end=0.04 + 0.2 + 0.2 + 0.2, fps=5)
    assert [frame.index for frame in video] == [1, 6, 11]


def test_kinds_of_indices():
    data, frames = whole("h264 mp4")
    spread = np.linspace(0, COUNT - 1, 4).round()
    assert summary(sp.read_video(data, indices=spread)) == [frames[int(i)] for i in spread]
    assert [x.index for x in sp.read_video(data, indices=iter([60, 3, 30]), start=1)] == [60, 30]
    for empty in [{"indices": []}, {"start": 99}, {"end": 0}]:
        assert list(sp.read_video(data, **empty)) == []
    for index in (COUNT, -COUNT - 1):
        with pytest.raises(sp.InputError, match=f"index {index} is outside .* has {COUNT} frames"):
            list(sp.read_video(data, indices=[0, index]))


def test_descending_indices_hold_a_bounded_number_of_frames(monkeypatch):
    data, frames = whole("h264 mp4")
    monkeypatch.setattr(sampling, "_MAX_HELD_BYTES", 10 * 64 * 96 * 3)
    expected, before, most = frames[::-1], live(av.VideoFrame), 0
    for number, frame in enumerate(sp.read_video(data, indices=range(COUNT)[::-1])):
        assert summary([frame]) == [expected[number]]
        most = most if number % 40 else max(most, live(av.VideoFrame) - before)
    assert most < 20


def live(kind):
    return sum(type(thing) is kind for thing in gc.get_objects())


@pytest.mark.parametrize("selection", [{}, {"step": 3}])
def test_packets_are_not_kept(selection):
    data, before = encoded("h264 without B-frames", "mp4", 600), live(av.Packet)
    video = sp.read_video(data, **selection)
    assert any(frame.index > 500 for frame in video)
    assert live(av.Packet) - before < 100


def without_repeated_parameter_sets(packets):
    seen = set()
    for packet in packets:
        units = bytes(packet).split(b"\0\0\1")
        sets = tuple(unit for unit in units if unit and unit[0] & 0x1F in (7, 8))
        copy = av.Packet(b"\0\0\1".join(u for u in units if sets not in seen or u not in sets))
        seen.add(sets)
        for name in ("pts", "dts", "time_base", "is_keyframe"):
            setattr(copy, name, getattr(packet, name))
        yield copy


@pytest.mark.parametrize("kind", ["h264", "hevc", "mpeg2", "h264 with each header once"])
def test_frames_keep_their_own_size_and_tags_where_these_change(kind):
    def colors(images):
        return [zlib.crc32(RGB(image).numpy()) for image in images]

    codec = kind.split()[0]
    parts = (
        encoded(codec, "mpegts", 30, first=5),
        encoded(codec, "mpegts", 30, first=35, size=(80, 64), colorspace=1),
    )
    data = b"".join(parts)
    if kind != codec:
        data = remuxed(data, "matroska", without_repeated_parameter_sets)
    expected = [color for part in parts for color in colors(sp.read_video(part))]
    assert colors(sp.read_video(data)) == expected
    assert sp.read_video(data).frame_count == len(expected) == 60
    for index in (29, 30, 58):
        assert colors(sp.read_video(data, indices=[index])) == [expected[index]]


def test_seeking_does_not_skip_parameter_sets_that_are_sent_once(no_proxy):
    parts = (
        encoded("h264", "mpegts", 36, first=5),
        encoded("h264", "mpegts", 96, first=41, colorspace=1),
    )
    data = remuxed(b"".join(parts), "mp4", without_repeated_parameter_sets)
    *_, expected = sp.read_video(parts[1])
    with serving(data, ranges=True) as url:
        for source in (data, url):
            (frame,) = sp.read_video(source, indices=[131])
            assert np.array_equal(RGB(frame), RGB(expected))


def test_a_download_is_sampled_by_seeking(sent, no_proxy):
    data, frames = whole("h264 mp4")
    sent.clear()
    with serving(data, ranges=True) as url:
        assert summary(sp.read_video(url, indices=[90])) == [frames[90]]
    assert len(sent) < 2 * GOP


@pytest.mark.parametrize("size", [(24, 64), (64, 96)])
@pytest.mark.parametrize("kind", ["h264", "hevc", "mpeg2", "mpeg4"])
def test_a_program_stream_has_the_time_of_every_frame(kind, size):
    video = sp.read_video(encoded(kind, "mpeg", 40, size=size))
    assert [frame.time for frame in video] == pytest.approx(np.arange(40) / 25)
    assert video.duration == pytest.approx(1.6)


def test_a_repeated_timestamp_does_not_delay_later_frames():
    def repeat_one(packets):
        packets[3].pts = packets[3].dts = packets[2].pts
        return packets

    data = remuxed(encoded("mjpeg", "matroska", 6), "matroska", repeat_one)
    assert [frame.time for frame in sp.read_video(data)] == [0, 0.04, 0.08, 0.08, 0.16, 0.2]
    assert [frame.index for frame in sp.read_video(data, start=0.1)] == [4, 5]


def test_a_rate_that_is_not_stated_is_measured():
    def jittered(packets):
        for number, packet in enumerate(packets):
            packet.pts = packet.dts = packet.pts + number**2 % 7 * 450
        return packets

    data = remuxed(encoded("h264 without B-frames", "mpegts"), "mpegts", jittered)
    assert sp.read_video(data).fps == pytest.approx(25, rel=0.02)

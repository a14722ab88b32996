"""Videos and PyAV frames."""

import gc
import io
import sys
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import samepix as sp
from samepix.core.limits import LIMITS
from samepix.image import planes_of
from samepix.io.video import frame_image

RGB = sp.Pipeline(sp.Convert("rgb"))
RGBA = sp.Pipeline(sp.Convert("rgba"))
LOSSLESS = {"libx264": {"qp": "0", "preset": "ultrafast"}}


def run(pipe, image):
    return pipe(image, device="reference").numpy()[0]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def noisy_frame(format="yuv420p", height=18, width=34, seed=0):
    """A frame with noise in every byte, the padding of its rows too."""
    frame = av.VideoFrame(width, height, format)
    for index, plane in enumerate(frame.planes):
        junk = noise(plane.buffer_size, seed=(seed, index))
        if format.endswith("p10le"):
            junk[1::2] &= 3
        plane.update(junk)
    return frame


def flat_frame(format="yuv420p", yuv=(120, 100, 170)):
    frame = av.VideoFrame(32, 16, format)
    for plane, value in zip(frame.planes, yuv, strict=True):
        plane.update(bytes([value]) * plane.buffer_size)
    return frame


def samples(frame, index):
    plane = frame.planes[index]
    dtype = np.uint16 if "10" in frame.format.name[6:] else np.uint8
    return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]


def write(path, frames, codec="libx264", *, turn=None, start=0, options=None, **tags):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, rate=25, options=LOSSLESS.get(codec))
        stream.height, stream.width = frames[0].height, frames[0].width
        stream.pix_fmt = frames[0].format.name
        if turn:
            stream.set_display_rotation(*turn)
        for index, frame in enumerate(frames):
            frame.pts = start + index
            for name, value in tags.items():
                setattr(frame, name, value)
                if not index:
                    setattr(stream.codec_context, name, value)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def clip(count=12):
    return [noisy_frame(seed=seed) for seed in range(count)]


def by_opencv(frame):
    return cv2.cvtColor(frame.to_ndarray(), cv2.COLOR_YUV2RGB_I420)


def test_an_untagged_clip_has_opencvs_arithmetic(device, tmp_path):
    frames = clip()
    images = list(sp.read_video(write(tmp_path / "clip.mp4", frames)))
    assert {(image.format, image.matrix, image.range) for image in images} == {("i420", None, None)}
    assert_array_equal(RGB(images, device=device).numpy(), [by_opencv(frame) for frame in frames])


def test_pyav_frames_are_inputs_and_may_mix_formats(device):
    planar = noisy_frame()
    packed = av.VideoFrame.from_ndarray(by_opencv(planar), format="rgb24")
    frames = [planar, planar.reformat(format="nv12"), packed, packed.reformat(format="argb")]
    assert_array_equal(RGB(frames, device=device).numpy(), [by_opencv(planar)] * 4)


@pytest.mark.parametrize(("name", "start"), [("a.mp4", 0), ("a.mkv", 50), ("a.ts", 50)])
def test_time_counts_from_the_start_of_the_video(name, start, tmp_path):
    times = [image.time for image in sp.read_video(write(tmp_path / name, clip(), start=start))]
    assert_allclose(times, np.arange(12) / 25, atol=1e-9)


@pytest.mark.parametrize(
    ("colorspace", "color_range", "tags", "rgb"),
    [
        (5, 1, ("bt601", "limited"), (188, 98, 65)),
        (6, 2, ("bt601", "full"), (179, 100, 70)),
        (2, 2, ("bt601", "full"), (179, 100, 70)),
        (1, 0, ("bt709", "limited"), (196, 105, 62)),
        (1, 2, ("bt709", "full"), (186, 106, 68)),
        (9, 1, ("bt2020", "limited"), (192, 99, 61)),
    ],
)
def test_colour_tags_are_honoured(colorspace, color_range, tags, rgb, tmp_path):
    path = tmp_path / "clip.mp4"
    write(path, [flat_frame()], colorspace=colorspace, color_range=color_range)
    (image,) = sp.read_video(path)
    assert (image.matrix, image.range) == tags
    assert (run(RGB, image) == rgb).all()


@pytest.mark.parametrize("format", ["yuvj420p", "yuvj422p", "yuvj444p", "yuvj440p", "yuvj411p"])
def test_jpeg_formats_are_full_range_without_a_tag(format):
    assert (run(RGB, flat_frame(format)) == (179, 100, 70)).all()


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("yuv420p", "i420"),
        ("yuv422p", "i422"),
        ("yuv444p", "i444"),
        ("yuv420p10le", "i010"),
        ("yuv422p10le", "i210"),
        ("yuv444p10le", "i410"),
    ],
)
def test_planar_clips_of_odd_size_keep_their_samples(name, format, tmp_path):
    frame = noisy_frame(name, 17, 35)
    (image,) = sp.read_video(write(tmp_path / "clip.mkv", [frame], "ffv1"))
    expected = sp.Image.from_planes([samples(frame, index) for index in range(3)], format)
    assert (image.format, image.height, image.width) == (format, 17, 35)
    assert_array_equal(run(RGB, image), run(RGB, expected))


def interleaved(planar, name):
    """The same samples in a semi-planar or packed format."""
    y, u, v = [samples(planar, index) for index in range(3)]
    if name in ("yuyv422", "uyvy422", "yvyu422"):
        y = np.pad(y, ((0, 0), (0, y.shape[1] % 2)))
        parts = {"y": [y[:, ::2], y[:, 1::2]], "u": [u], "v": [v]}
        planes = [np.dstack([parts[letter].pop(0) for letter in name[:4]])]
    else:
        planes = [y, np.dstack([v, u] if name in ("nv21", "nv42") else [u, v])]
    frame = noisy_frame(name, planar.height, planar.width)
    for plane, values in zip(frame.planes, planes, strict=True):
        rows = (values << 6 if name == "p010le" else values).reshape(plane.height, -1)
        np.frombuffer(plane, rows.dtype).reshape(plane.height, -1)[:, : rows.shape[1]] = rows
    return frame


@pytest.mark.parametrize("size", [(6, 10), (5, 7)])
@pytest.mark.parametrize(
    ("name", "planar"),
    [
        *[(name, "yuv420p") for name in ("nv12", "nv21")],
        *[(name, "yuv422p") for name in ("nv16", "yuyv422", "uyvy422", "yvyu422")],
        *[(name, "yuv444p") for name in ("nv24", "nv42")],
        ("p010le", "yuv420p10le"),
    ],
)
def test_interleaved_formats_equal_their_planar_form(name, planar, size):
    frame = noisy_frame(planar, *size)
    assert_array_equal(run(RGB, interleaved(frame, name)), run(RGB, frame))


@pytest.mark.parametrize(
    ("name", "down", "across"), [("yuv440p", 2, 1), ("yuv411p", 1, 4), ("yuv410p", 4, 4)]
)
def test_sparse_chroma_is_replicated(name, down, across):
    frame = noisy_frame(name, 7, 13)
    chroma = [samples(frame, index).repeat(down, 0).repeat(across, 1) for index in (1, 2)]
    expected = sp.Image.from_planes([samples(frame, 0), *chroma], "i444")
    assert_array_equal(run(RGB, frame), run(RGB, expected))


@pytest.mark.parametrize(
    "name",
    [
        *("gray", "rgb24", "bgr24", "rgba", "bgra", "argb", "abgr", "rgb0", "bgr0", "0rgb", "0bgr"),
        *("pal8", "gbrp", "gbrap", "ya8", "monob", "monow"),
    ],
)
def test_rgb_formats_equal_ffmpegs_conversion(name):
    frame = noisy_frame(name, 5, 14)
    assert_array_equal(run(RGBA, frame), frame.to_ndarray(format="rgba"))


def test_rows_stored_from_the_bottom():
    pixels = noise(6, 10, 3)
    graph = av.filter.Graph()
    source = graph.add_buffer(width=10, height=6, format="rgb24", time_base=Fraction(1))
    graph.link_nodes(source, graph.add("vflip"), graph.add("buffersink")).configure()
    graph.vpush(av.VideoFrame.from_ndarray(pixels, format="rgb24"))
    flipped = graph.vpull()
    assert flipped.planes[0].line_size < 0
    assert_array_equal(run(RGB, flipped), pixels[::-1])


@pytest.mark.parametrize("name", ["yuv420p", "nv12", "yuv420p10le", "gray", "bgr0"])
def test_planes_are_the_decoders_own_and_read_only(name):
    frame = noisy_frame(name)
    planes = planes_of(frame_image(frame, True))
    for view, plane in zip(planes, frame.planes, strict=False):
        assert (view.address, view.strides[1]) == (plane.buffer_ptr, plane.line_size)
    assert not any(view.writable for view in planes)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_and_mirroring(degrees, mirrored, device, tmp_path):
    frames = clip(2)
    path = write(tmp_path / "clip.mp4", frames, turn=(degrees, mirrored))
    stored = np.array([by_opencv(frame) for frame in frames])
    expected = np.rot90(stored, degrees // 90, (1, 2))[:, :, :: -1 if mirrored else 1]
    images = list(sp.read_video(path))
    assert (images[0].height, images[0].width) == expected.shape[1:3]
    assert_array_equal(RGB(images, device=device).numpy(), expected)
    with av.open(path) as container:
        frame = next(container.decode(video=0))
    assert_array_equal(run(RGB, frame), expected[0])
    assert_array_equal(run(sp.Pipeline(*RGB.ops, orient=False), frame), stored[0])


def test_frames_are_freed_without_the_collector(tmp_path):
    path = write(tmp_path / "clip.mp4", clip(40), turn=(90,))

    def alive():
        return sum(type(thing) is av.VideoFrame for thing in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = alive()
        for image in sp.read_video(path):
            run(RGB, image)
        assert alive() - before == 1
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["12:30.mp4", "猫 %d.avi", "no suffix", "\udcff.mp4"])
def test_any_file_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("clip.mp4", clip(3))
    (tmp_path / "clip.mp4").rename(tmp_path / name)
    assert len(list(sp.read_video(name))) == 3


def test_a_file_object(tmp_path):
    data = write(tmp_path / "clip.mp4", clip(3)).read_bytes()
    assert len(list(sp.read_video(io.BytesIO(data)))) == 3


# Bad input


@pytest.mark.parametrize("name", ["yuva420p", "yuv420p12le", "gray16le", "rgb48le", "bayer_rggb8"])
def test_formats_that_would_lose_something_are_refused(name):
    with pytest.raises(sp.InputError, match=f"image 0: the pixel format {name} .*reformat"):
        run(RGB, av.VideoFrame(8, 8, name))


def test_other_matrices_angles_and_empty_frames_are_refused(tmp_path):
    frame = flat_frame()
    frame.colorspace = 8
    with pytest.raises(sp.InputError, match="matrix is YCgCo"):
        run(RGB, frame)
    with pytest.raises(sp.InputError, match="no pixels"):
        run(RGB, av.VideoFrame())
    with pytest.raises(sp.InputError, match=r"clip\.mp4, frame 0: .*only quarter turns"):
        next(sp.read_video(write(tmp_path / "clip.mp4", clip(1), turn=(30,))))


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
    with pytest.raises(sp.InputError, match="no video stream"):
        sp.read_video(tmp_path / "a.wav")
    with pytest.raises(sp.InputError, match="not a int"):
        sp.read_video(0)


@pytest.mark.parametrize("into_packet", [0, 100])
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.mkv", "libx264", {}),
        ("a.avi", "ffv1", {}),
    ],
)
def test_a_truncated_clip_gives_its_whole_frames_and_then_raises(
    name, codec, options, into_packet, tmp_path
):
    frames = clip()
    path = write(tmp_path / name, frames, codec, options=options)
    assert len(list(sp.read_video(path))) == 12
    with av.open(path) as container:
        positions = [packet.pos for packet in container.demux()]
    path.write_bytes(path.read_bytes()[: positions[7] + into_packet])
    images = []
    with pytest.raises(sp.InputError, match=f"{name}, frame 7: the video is truncated"):
        images.extend(sp.read_video(path))
    assert_array_equal(RGB(images, device="reference").numpy(), list(map(by_opencv, frames[:7])))


def test_an_mp4_that_lost_its_index(tmp_path):
    path = write(tmp_path / "a.mp4", clip())
    path.write_bytes(path.read_bytes()[:4000])
    with pytest.raises(sp.InputError, match=r"a\.mp4: .*truncated"):
        sp.read_video(path)


def test_a_stream_without_a_length_that_stops_inside_a_frame(tmp_path):
    path = write(tmp_path / "a.h264", [noisy_frame(height=64, width=64, seed=n) for n in range(4)])
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(sp.InputError, match=r"a\.h264, frame \d: "):
        list(sp.read_video(path))


def test_limits_refuse_when_the_video_is_opened(tmp_path, monkeypatch):
    path = write(tmp_path / "a.mp4", clip(1))
    monkeypatch.setattr(LIMITS, "side", 33)
    with pytest.raises(sp.InputError, match=r"a\.mp4: a size of 18x34 is past the limit side=33"):
        sp.read_video(path)


def test_missing_pyav_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(sp.SamepixError, match=r"\.\[video\]"):
        sp.read_video("clip.mp4")

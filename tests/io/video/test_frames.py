"""Decoded frames as inputs: their colours, their memory, their rotation, and lists of them."""

import gc
import pickle
import re
import tracemalloc
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samepix as sp
from samepix.image import planes_of
from samepix.io.video.frames import frame_image
from samepix.pipeline import outputs
from tests.support.cases import run
from tests.support.contracts import assert_matches_library, enforces
from tests.support.noise import noise
from tests.support.videos import RGB, encoded, noisy_frame, noisy_frames, write

RGBA = sp.Pipeline(sp.Convert("rgba"))
BY_OPENCV = sp.Pipeline(sp.Convert("rgb", yuv="opencv"))
BY_FFMPEG = sp.Pipeline(sp.Convert("rgb", yuv="ffmpeg"))
YOLO = sp.load("yolo")


def by_pyav(frame):
    return frame.to_ndarray(format="rgb24", threads=1)


def by_cvt_color(frame):
    return cv2.cvtColor(frame.to_ndarray(), cv2.COLOR_YUV2RGB_I420)


def samples(frame, index):
    plane = frame.planes[index]
    dtype = np.uint16 if "10" in frame.format.name[6:] else np.uint8
    return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]


def as_buffer(frame, format, **tags):
    return sp.Image.from_planes([samples(frame, index) for index in range(3)], format, **tags)


def decoded(path):
    with av.open(path) as container:
        return list(container.decode(video=0))


@pytest.mark.parametrize("color_range", [1, 2])
@pytest.mark.parametrize("colorspace", [1, 5, 9])
@enforces("yuv-ffmpeg")
def test_every_chroma_pair_equals_pyav(colorspace, color_range):
    frame = noisy_frame("yuv420p", 512, 512, colorspace=colorspace, color_range=color_range)
    samples(frame, 1)[:], samples(frame, 2)[:] = np.indices((256, 256))
    assert_matches_library(sp.Convert("rgb"), frame_image(frame), by_pyav(frame))


def test_kernels_convert_planar_420_and_422_as_pyav(device):
    frames = [
        noisy_frame(format, 18, width, colorspace=colorspace, color_range=color_range)
        for format in ("yuv420p", "yuv422p", "yuvj420p", "yuvj422p")
        for width in (1, 35, 130)
        for colorspace, color_range in [(0, 0), (2, 0), (2, 2), (1, 0), (6, 1), (9, 2)]
    ]
    assert {frame_image(frame).format for frame in frames} == {"i420", "i422"}
    for result, frame in zip(RGB(frames, device=device), frames, strict=True):
        assert_array_equal(result.numpy(), by_pyav(frame))


@pytest.mark.parametrize("to", ["rgb", "bgr", "gray"])
def test_a_shrunk_frame_gives_what_its_rgb_array_gives(to, device):
    pipe = sp.Pipeline(sp.Convert(to), sp.Resize((9, 70), filter="bilinear", like="opencv"))
    frames = [noisy_frame(height=32, width=222, colorspace=9, color_range=each) for each in (1, 2)]
    expected = [run(pipe, sp.Image(by_pyav(frame), "rgb")) for frame in frames]
    assert_array_equal(pipe(frames, device=device).numpy(), expected)


def test_every_pixel_format_that_pyav_converts_equals_it():
    converted = 0
    for name in sorted(av.video.format.names - {"yaf32le", "yaf32be"}):
        for height in (6, 5) if "bayer" not in name else (6,):
            try:
                expected = by_pyav(frame := noisy_frame(name, height, 16))
            except (av.FFmpegError, ValueError):
                continue
            assert_array_equal(run(RGB, frame), expected, err_msg=name)
            converted += 1
    assert converted > 400


@pytest.mark.parametrize("colorspace", [4, 7], ids=["FCC", "SMPTE 240M"])
def test_ffmpeg_converts_other_matrices(colorspace):
    frame = noisy_frame(colorspace=colorspace)
    assert_array_equal(run(RGB, frame), by_pyav(frame))


@pytest.mark.parametrize("height", [18, 17])
def test_a_reserved_matrix_counts_as_untagged(height):
    frame = noisy_frame(height=height, colorspace=3)
    assert_array_equal(run(RGB, frame), by_pyav(noisy_frame(height=height)))


@pytest.mark.parametrize(
    ("format", "size", "codec", "tags"),
    [
        ("yuv420p", (18, 34), "libx264", {"colorspace": 1, "color_range": 1}),
        ("yuv420p", (17, 35), "ffv1", {}),
        ("yuv420p10le", (18, 34), "libx264", {"colorspace": 9, "color_trc": 18}),
        ("yuv444p12le", (18, 34), "ffv1", {}),
        ("gray16le", (18, 34), "ffv1", {}),
    ],
)
def test_clips_equal_pyav(format, size, codec, tags, device, tmp_path):
    frames = noisy_frames(2, format=format, height=size[0], width=size[1])
    path = write(tmp_path / "clip.mkv", frames, codec, **tags)
    result = RGB(list(sp.read_video(path)), device=device)
    assert_array_equal(result.numpy(), list(map(by_pyav, decoded(path))))


def test_interlaced_frames_equal_pyav(tmp_path):
    (path := tmp_path / "clip.mp4").write_bytes(encoded("h264 interlaced", "mp4", 3))
    assert decoded(path)[0].interlaced_frame
    assert_array_equal(RGB(list(sp.read_video(path))).numpy(), list(map(by_pyav, decoded(path))))


@pytest.mark.parametrize(
    "name", ["rgba", "bgra", "argb", "abgr", "0bgr", "pal8", "gbrap", "ya8", "yuva420p"]
)
def test_alpha_is_kept(name):
    frame = noisy_frame(name, 6, 14)
    assert_array_equal(run(RGBA, frame), frame.to_ndarray(format="rgba"))


def test_what_ffmpeg_cannot_convert_is_refused():
    with pytest.raises(sp.InputError, match=r"image 0: .*yuv420p with the colour matrix YCgCo"):
        run(RGB, noisy_frame(colorspace=8))
    for name in ("yaf32le", "rgb4"):
        with pytest.raises(sp.InputError, match=f"cannot convert the pixel format {name} to RGB"):
            run(RGB, noisy_frame(name))
    with pytest.raises(sp.InputError, match="no pixels"):
        run(RGB, av.VideoFrame())


# Convert(yuv=)


def test_opencv_means_cvt_color_whatever_the_tags(device):
    frames = [noisy_frame(), noisy_frame(colorspace=1), noisy_frame().reformat(format="nv12")]
    assert_array_equal(BY_OPENCV(frames, device=device).numpy(), [by_cvt_color(frames[0])] * 3)
    gray = sp.Pipeline(sp.Convert("gray", yuv="opencv"))
    assert_array_equal(run(gray, frames[0])[..., 0], samples(frames[0], 0))


@pytest.mark.parametrize(
    ("name", "format"), [("yuv420p", "i420"), ("yuv444p", "i444"), ("yuv422p10le", "i210")]
)
def test_either_rule_treats_frames_and_buffers_alike(name, format, tmp_path):
    frame = noisy_frame(name, 17, 35)
    (image,) = sp.read_video(write(tmp_path / "clip.mkv", [frame], "ffv1"))
    assert_array_equal(run(BY_OPENCV, image), run(RGB, as_buffer(frame, format)))
    frame.colorspace, frame.color_range = 1, 2
    buffer = as_buffer(frame, format, matrix="bt709", range="full")
    assert_array_equal(run(BY_FFMPEG, buffer), by_pyav(frame))


def test_raw_buffers_keep_opencv_unless_ffmpeg_is_chosen(device):
    frame = noisy_frame()
    nv12 = sp.Image(frame.reformat(format="nv12").to_ndarray(), "nv12").to(device)
    assert_array_equal(RGB(nv12, device=device).numpy()[0], by_cvt_color(frame))
    assert_array_equal(BY_FFMPEG(nv12, device=device).numpy()[0], by_pyav(frame))


def interleaved(planar, name):
    """Return the same samples in a semi-planar or packed format."""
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
def test_by_opencv_interleaved_formats_equal_their_planar_form(name, planar, size):
    frame = noisy_frame(planar, *size)
    assert_array_equal(run(BY_OPENCV, interleaved(frame, name)), run(BY_OPENCV, frame))


@pytest.mark.parametrize(
    ("name", "down", "across"), [("yuv440p", 2, 1), ("yuv411p", 1, 4), ("yuv410p", 4, 4)]
)
def test_by_opencv_sparse_chroma_is_repeated(name, down, across):
    frame = noisy_frame(name, 7, 13)
    chroma = [samples(frame, index).repeat(down, 0).repeat(across, 1) for index in (1, 2)]
    expected = sp.Image.from_planes([samples(frame, 0), *chroma], "i444")
    assert_array_equal(run(BY_OPENCV, frame), run(RGB, expected))


def test_a_rule_that_cannot_be_applied_is_an_error():
    pickled = pickle.loads(pickle.dumps(frame_image(noisy_frame("yuv444p"))))
    for frame in (noisy_frame("yuv420p12le"), pickled):
        with pytest.raises(sp.InputError, match="yuv='opencv' cannot be applied"):
            run(BY_OPENCV, frame)
    with pytest.raises(sp.PipelineError, match="yuv must be"):
        sp.Convert("rgb", yuv="swscale")


def test_the_rule_is_saved_and_format_1_gets_ffmpegs(tmp_path):
    frame, path = noisy_frame(), tmp_path / "pipe.json"
    BY_OPENCV.save(path)
    assert_array_equal(run(sp.load(path), frame), by_cvt_color(frame))
    path.write_text('{"samepix": 1, "ops": [{"op": "Convert", "to": "rgb"}]}')
    assert_array_equal(run(sp.load(path), frame), by_pyav(frame))


@pytest.mark.parametrize(
    ("pipe", "image", "words"),
    [
        (RGB, noisy_frame(), "FFmpeg's .* kernel; matrix bt601 .assumed., limited range .assumed."),
        (RGB, noisy_frame(colorspace=1, color_range=2), "bt709 .tagged., full range .tagged."),
        (RGB, noisy_frame("yuv420p10le", colorspace=9), "FFmpeg converts yuv420p10le .* bt2020"),
        (BY_OPENCV, noisy_frame(colorspace=1), "OpenCV's arithmetic in the kernel; matrix bt601"),
        (RGB, sp.Image(noise(6, 4), "nv12", matrix="bt709"), "standard's formula .* bt709"),
    ],
)
def test_explain_says_who_converts_and_what_is_assumed(pipe, image, words):
    assert re.search(f"\ncolor: .*{words}", pipe.explain(image))


# Memory and orientation


def test_rows_stored_from_the_bottom():
    pixels = noise(6, 10, 3)
    graph = av.filter.Graph()
    source = graph.add_buffer(width=10, height=6, format="rgb24", time_base=Fraction(1))
    graph.link_nodes(source, graph.add("vflip"), graph.add("buffersink")).configure()
    graph.vpush(av.VideoFrame.from_ndarray(pixels, format="rgb24"))
    flipped = graph.vpull()
    assert flipped.planes[0].line_size < 0
    assert_array_equal(run(RGB, flipped), pixels[::-1])


@pytest.mark.parametrize("name", ["yuv420p", "yuvj422p", "gray", "bgr0"])
def test_planes_are_the_decoders_own_and_read_only(name):
    frame = noisy_frame(name)
    planes = planes_of(frame_image(frame))
    for view, plane in zip(planes, frame.planes, strict=True):
        assert (view.address, view.strides[1]) == (plane.buffer_ptr, plane.line_size)
    assert not any(view.writable for view in planes)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_and_mirroring(degrees, mirrored, device, tmp_path):
    frames = noisy_frames(2)
    path = write(tmp_path / "clip.mp4", frames, rotation=(degrees, mirrored))
    stored = np.array(list(map(by_pyav, frames)))
    expected = np.rot90(stored, degrees // 90, (1, 2))[:, :, :: -1 if mirrored else 1]
    video = sp.read_video(path)
    assert (video.height, video.width) == expected.shape[1:3]
    images = list(video)
    assert (images[0].height, images[0].width) == expected.shape[1:3]
    for inputs in (images, decoded(path)):
        assert_array_equal(RGB(inputs, device=device).numpy(), expected)
        assert_array_equal(run(sp.Pipeline(*RGB.ops, orient=False), inputs[0]), stored[0])


def test_an_oblique_rotation_is_left_out_as_by_pyav(tmp_path):
    frames = noisy_frames(1)
    (image,) = sp.read_video(write(tmp_path / "clip.mp4", frames, rotation=(30,)))
    assert_array_equal(run(RGB, image), by_pyav(frames[0]))
    assert "oblique rotation is not applied" in RGB.explain(image)


def test_frames_are_freed_without_the_collector(tmp_path):
    path = write(tmp_path / "clip.mp4", noisy_frames(40), rotation=(90,))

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


# Times, and clips


def test_frames_and_batches_keep_their_times(device):
    frames = list(sp.read_video(encoded("h264", "mp4"), indices=[5, 50]))
    for frame in (frames[1].to(device), pickle.loads(pickle.dumps(frames[1]))):
        assert (frame.index, frame.time) == (50, 2.0)
    batch = RGB([*frames, sp.Image(noise(2, 64, 96, 3), "rgb")], device=device).to("cpu")
    for each in (batch, pickle.loads(pickle.dumps(batch))):
        assert_array_equal(each.times, [0.2, 2.0, np.nan, np.nan])
    boxes = [[[0, 0, 8, 8]], [[0, 0, 8, 8], [2, 2, 10, 10]]]
    assert RGB(frames, regions=boxes).times.tolist() == [0.2, 2.0, 2.0]
    assert RGB(sp.Image(noise(4, 4, 3), "rgb")).times is None


@pytest.mark.parametrize("max_bytes", [1 << 28, 30_000], ids=["whole", "in chunks"])
def test_streamed_batches_have_times(max_bytes, monkeypatch):
    monkeypatch.setattr("samepix.pipeline.batches._MAX_PIXEL_BYTES", max_bytes)
    batches = RGB.batches(sp.read_video(encoded("h264", "mp4"), step=10), 4)
    assert [batch.times.tolist() for batch in batches] == [[0, 0.4, 0.8, 1.2], [1.6, 2.0]]


QWEN = sp.Resize(
    pixels=(1000, 16000), multiple_of=16, rounding="qwen3-vl-video", filter="bicubic", like="pillow"
)
CLIP_OPS = {
    "patches": (QWEN, sp.Normalize(0.5, 0.5), sp.Patchify(8, merge=2, frames=2)),
    "channels first": (sp.CenterCrop(40), sp.Normalize(), sp.Layout("CFHW")),
    "layout first": (sp.Layout("FCHW"), sp.Cast("float32"), sp.Flip("horizontal"), sp.Normalize()),
    "nothing else": (),
}


def as_array_clip(frames):
    return sp.Image(RGB(frames, device="reference").numpy(), "rgb", axes="FHWC")


@pytest.mark.parametrize("name", CLIP_OPS)
def test_a_list_of_frames_is_a_clip(name, device):
    pipe = sp.Pipeline(sp.Convert("rgb"), *CLIP_OPS[name])
    clips = [list(sp.read_video(encoded("h264", "mp4"), step=step)) for step in (12, 30)]
    result = pipe(clips, device=device)
    expected = pipe(list(map(as_array_clip, clips)), device="reference")
    assert len(result) == len(expected) == len(pipe.shapes(clips))
    for row in (0, len(result) // 2, -1):
        assert_array_equal(result[row].numpy(), expected[row].numpy())
    assert_array_equal(result.grid, expected.grid)
    assert_array_equal(result.source_index, expected.source_index)


def test_clips_take_rotation_regions_and_streams(tmp_path):
    frames = decoded(write(tmp_path / "clip.mp4", noisy_frames(3), rotation=(90,)))
    array = as_array_clip(frames)
    for boxes in ([[1, 3, 9, 20], [0, 0, 8, 17]], np.zeros((0, 4), int)):
        result = RGB([frames], regions=[boxes])
        assert_array_equal(result.numpy(), RGB(array, regions=boxes).numpy())
    (batch,) = RGB.batches(iter([frames, frames]), 2)
    assert_array_equal(batch.numpy(), RGB([array, array]).numpy())


def test_a_clips_frames_are_not_copied(monkeypatch):
    frames = noisy_frames(4, height=480, width=640)
    pipe = sp.Pipeline(sp.Convert("rgb"), *CLIP_OPS["patches"])
    for _ in range(6):  # its first calls record tapes
        pipe([frames])
    sizes, allocate = [], outputs.allocate

    def recording(device, planned, stream):
        sizes.append(planned.rows.totals.nbytes)
        return allocate(device, planned, stream)

    monkeypatch.setattr(outputs, "allocate", recording)
    tracemalloc.start()
    pipe([frames])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < sum(sizes) + peak < 480 * 640 * 3 // 2


def test_lists_that_are_not_clips():
    frames = noisy_frames(2)
    with pytest.raises(sp.InputError, match="image 0: the frames of a clip must be alike"):
        RGB([[*frames, noisy_frame(height=20)]])
    with pytest.raises(sp.InputError, match=r"image 1: .* cannot have other inputs"):
        RGB([frames, frames[0]])
    with pytest.raises(sp.InputError, match="must hold only video frames"):
        RGB([[noise(4, 4, 3)]])


# check


def to_tensors(pixels):
    return YOLO([sp.Image(each, "rgb") for each in pixels]).numpy()


@pytest.mark.slow
@pytest.mark.parametrize("format", ["yuv420p", "nv12"])
def test_check_names_the_yuv_arithmetic(format):
    frame = av.VideoFrame.from_ndarray(cv2.resize(noise(6, 8, 3), (64, 48)), "rgb24")
    planar = frame.reformat(format="yuv420p")
    frame, buffer = planar.reformat(format=format), as_buffer(planar, "i420")
    assert sp.check(YOLO, [frame], against=to_tensors([by_pyav(frame)]))
    for image, theirs, rule in [(frame, by_cvt_color, "opencv"), (buffer, by_pyav, "ffmpeg")]:
        report = sp.check(YOLO, [image], against=to_tensors([theirs(planar)]))
        (cause,) = report.diagnosis.causes
        assert (cause.kind, f"yuv={rule!r}" in cause.fix.replace('"', "'")) == (
            "yuv-arithmetic",
            True,
        )

"""Every way to give a JPEG uses samepix's decoder, on no more than the pipeline reads."""

import io
import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest

import samepix as sp
from samepix.core.geometry import Rect
from samepix.io import baseline_jpeg
from samepix.io.formats.jpeg import Jpeg
from samepix.io.formats.jpeg_scans import scans_in
from samepix.kernels.jpeg.decoder import Coefficients
from samepix.pipeline import strips
from samepix.pipeline.loading import Loader
from tests.support.cases import CORES, values
from tests.support.encoding import encode, exif, opened, upright
from tests.support.jpeg import (
    AC_SYMBOLS,
    DC_SYMBOLS,
    header_of,
    photo_jpeg,
    picture,
    pillow_pixels,
    write_jpeg,
)

SIZE = 150, 230
CROP = sp.Crop(top=35, left=49, height=40, width=61)
PIPELINES = {
    "crop": [CROP],
    **{
        name: [sp.Resize((67, 90), **core), sp.Crop(top=21, left=30, height=19, width=23)]
        for name, core in CORES.items()
    },
    "flipped": [
        sp.Rotate90(1),
        sp.Resize((300, 200), **CORES["fixed"]),
        sp.Flip("horizontal"),
        CROP,
    ],
    "two resizes": [sp.Resize((99, 120), **CORES["fixed"]), CROP, sp.Resize(20, **CORES["linear"])],
    "filter": [sp.GaussianBlur(2.0, like="dali"), CROP],
    "warp": [
        CROP,
        sp.Warp(
            [[0.9, 0.3, 1], [-0.2, 1.1, 4]],
            (30, 30),
            filter="bilinear",
            border="constant",
            like="opencv",
        ),
    ],
    "tiles": [
        CROP,
        sp.Tile(16, rule="internvl", **CORES["fixed"], max_patches=4, use_thumbnail=True),
    ],
}


@pytest.fixture
def windows(monkeypatch):
    """Record the decoded windows, fill all else with junk, and forbid Pillow's decoder."""
    written, write = [], Coefficients.write

    def record(self, window, *arguments):
        written.append(window)
        write(self, window, *arguments)

    def allocate(nbytes):
        junk = np.full(nbytes, 0xA5, np.uint8)
        return junk.ctypes.data, junk

    monkeypatch.setattr(Coefficients, "write", record)
    monkeypatch.setattr(baseline_jpeg, "host", SimpleNamespace(allocate=allocate))
    monkeypatch.setattr(Jpeg, "pixels", lambda *_: pytest.fail("Pillow decoded it"))
    return written


def assert_same(batch, expected):
    assert len(batch) == len(expected)
    for ours, theirs in zip(batch, expected, strict=True):
        np.testing.assert_array_equal(values(ours), values(theirs))


@pytest.mark.parametrize("name", PIPELINES)
def test_a_window_is_all_that_the_result_depends_on(name, windows):
    pipe = sp.Pipeline(*PIPELINES[name])
    for orientation in (1, 3, 6, 7):
        data = photo_jpeg(*SIZE, exif=exif(orientation))
        pixels = sp.Image(upright(pillow_pixels(data), orientation).copy(), "rgb")
        assert_same(pipe(data), pipe(pixels))
        assert windows[-1].height * windows[-1].width < SIZE[0] * SIZE[1] / 2


@pytest.fixture
def small_strips(monkeypatch):
    """Make small files run in strips, each of which ends at a guard page."""
    from tests.support.guard_pages import fenced_bytes

    def allocate(nbytes):
        block = fenced_bytes(nbytes, "end")
        return block.ctypes.data, block

    monkeypatch.setattr(strips, "_STRIP_PIXELS", 6000)
    monkeypatch.setattr(strips, "_MAX_OVERLAP", 2.5)
    monkeypatch.setattr(baseline_jpeg, "_MAX_ROUNDED_BYTES", 0)
    monkeypatch.setattr(baseline_jpeg, "host", SimpleNamespace(allocate=allocate))


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("core", CORES)
def test_a_large_file_runs_in_strips(core, windows, small_strips, threads):
    pipe = sp.Pipeline(sp.Resize((67, 90), **CORES[core]))
    for orientation, count in (1, 1), (3, 2), (6, 2):
        threads(count)
        data = photo_jpeg(*SIZE, exif=exif(orientation))
        pixels = upright(pillow_pixels(data), orientation).copy()
        windows.clear()
        assert_same(pipe(data), pipe(pixels))
        assert len(windows) == 6
        assert max(strip.height * strip.width for strip in windows) < SIZE[0] * SIZE[1] / 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_strips_mix_with_other_inputs_and_write_to_out(windows, small_strips):
    pipe, large, small = sp.load("imagenet"), photo_jpeg(200, 230), photo_jpeg(80, 90)
    images = [small, large, pillow_pixels(small), opened(large)]
    out = np.zeros((4, 224, 224, 3), np.float32).transpose(0, 3, 1, 2)
    pipe(images, out=out)
    assert len(windows) > 3
    np.testing.assert_array_equal(out, pipe([*map(pillow_pixels, [small, large] * 2)]).numpy())


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize(
    "ops",
    [
        (),
        (sp.Letterbox(48),),
        (sp.CropBoxes(scale=1.2, outside="pad"), sp.Letterbox(30), sp.Layout("CHW")),
        (replace(PIPELINES["warp"][1], size=(1, 40)),),
    ],
    ids=["crop", "letterbox", "float boxes", "warp"],
)
def test_regions_run_in_strips(ops, windows, small_strips, threads):
    pipe, boxes = sp.Pipeline(*ops), [[0, 0, 40, 50], [150, 120, 200, 200], [3, 90, 70, 150]]
    for orientation, count in (1, 1), (6, 2):
        threads(count)
        data = photo_jpeg(200, 230, exif=exif(orientation))
        pixels = upright(pillow_pixels(data), orientation).copy()
        windows.clear()
        result = pipe([pixels, data, data], regions=[boxes[:1], [], boxes])
        for row, expected in zip(list(result)[1:], pipe(pixels, regions=boxes), strict=True):
            np.testing.assert_array_equal(row.numpy(), expected.numpy())
        assert 0 < max(strip.height * strip.width for strip in windows) < 8000


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_batches_runs_large_files_in_strips(windows, small_strips):
    pipe, large = sp.Pipeline(sp.Letterbox(40), sp.Layout("CHW")), photo_jpeg(200, 230)
    files = [large, b"broken", photo_jpeg(80, 90), large]
    (batch,) = pipe.batches(files, 4, on_error="skip")
    assert max(strip.height * strip.width for strip in windows) < 200 * 230 / 3
    expected = pipe([pillow_pixels(files[index]) for index in (0, 2, 3)])
    np.testing.assert_array_equal(batch.numpy(), expected.numpy())
    np.testing.assert_array_equal(batch[0].to_source([[9, 9]]), expected[0].to_source([[9, 9]]))
    assert list(batch.errors) == [1]


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_a_finished_file_is_decoded_again_for_other_ops(small_strips):
    data, other = photo_jpeg(200, 230), sp.Pipeline(sp.Letterbox(41))
    (finished,) = Loader(sp.Pipeline(sp.Letterbox(40)), "cpu").load(data).images
    assert isinstance(finished, strips.FinishedFile)
    assert_same(other(finished), other(pillow_pixels(data)))


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_pillow_redoes_a_file_whose_last_strip_overflows(small_strips):
    blocks = iter([(dc, []) for dc in range(399)] + [(0, [(0, 3000)])])
    tables = [[dict.fromkeys(DC_SYMBOLS, 4), dict.fromkeys(AC_SYMBOLS, 8)]]
    data = write_jpeg((160, 160), [0x11], lambda _: next(blocks), tables, [[2] * 64])
    assert "Pillow" in sp.Pipeline().explain(data)
    np.testing.assert_array_equal(sp.Pipeline()(data).numpy()[0], pillow_pixels(data)[..., 0])


def test_each_device_gets_its_window(fused_device, windows):
    pipe, files = sp.load("imagenet"), [photo_jpeg(*SIZE), photo_jpeg(200, 90, "gray")]
    expected = pipe([opened(data).copy() for data in files], device=fused_device)
    assert_same(pipe(files, device=fused_device).to("cpu"), expected.to("cpu"))
    assert max(window.width for window in windows) < 140


def test_all_regions_of_a_file_share_one_decode(windows):
    data, pipe = photo_jpeg(*SIZE), sp.Pipeline()
    regions = [np.array([[10, 20, 30, 45], [100, 5, 120, 30]]), np.zeros((0, 4), int)]
    expected = pipe([pillow_pixels(data)] * 2, regions=regions)
    assert_same(pipe([data, data], regions=regions), expected)
    assert sorted(windows) == [Rect(0, 0, 0, 0), Rect(5, 10, 40, 110)]


def test_paths_bytes_files_and_streams(windows, tmp_path):
    data, pipe, path = photo_jpeg(*SIZE), sp.Pipeline(CROP), tmp_path / "a.jpg"
    path.write_bytes(data)
    items = [path, data, bytearray(data), io.BytesIO(data), opened(data)]
    expected = pipe([pillow_pixels(data)] * len(items))
    assert_same(pipe(items), expected)
    assert_same(next(pipe.batches(items, len(items))), expected)
    assert windows == [Rect(35, 49, 40, 61)] * 2 * len(items)


def test_read_decodes_the_whole_image(windows):
    data = photo_jpeg(*SIZE, "4:2:2")
    np.testing.assert_array_equal(sp.Pipeline()(sp.read(data)).numpy()[0], pillow_pixels(data))


def test_padding_to_the_largest_keeps_each_window(windows):
    pipe = sp.Pipeline(sp.CenterCrop(50), sp.Resize(30, **CORES["fixed"]), sp.Pad(to_largest=True))
    files = [photo_jpeg(*SIZE), photo_jpeg(90, 100)]
    assert_same(next(pipe.batches(files, 2)), pipe([*map(pillow_pixels, files)]))


def test_an_unloaded_pillow_image_stays_usable(windows):
    data = photo_jpeg(*SIZE)
    image = opened(data)
    sp.Pipeline(CROP)(image)
    assert len(windows) == 1
    np.testing.assert_array_equal(np.asarray(image), pillow_pixels(data))


@pytest.mark.skipif(sys.platform == "win32", reason="needs pread")
def test_a_pillow_image_is_read_without_the_position_that_forks_share(windows, tmp_path):
    data, path = photo_jpeg(*SIZE, quality=95), tmp_path / "a.jpg"
    path.write_bytes(data)
    with PIL.Image.open(path) as image:
        os.lseek(image.fp.fileno(), 123, os.SEEK_SET)  # as another process would
        assert_same(sp.Pipeline(CROP)(image), sp.Pipeline(CROP)(pillow_pixels(data)))
        assert os.lseek(image.fp.fileno(), 0, os.SEEK_CUR) == 123
    assert len(windows) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image.draft("RGB", (60, 40)),
        lambda image: image.draft("L", None),
        lambda image: image.draft("YCbCr", None),
        lambda image: image.paste((1, 2, 3), (0, 0, 9, 9)),
    ],
)
def test_a_changed_pillow_image_is_not_read_from_its_file(change):
    data, pipe = photo_jpeg(*SIZE), sp.Pipeline()
    image, twin = opened(data), opened(data)
    change(image)
    change(twin)
    assert_same(pipe(image), pipe(twin.copy()))


def test_each_frame_of_an_mpo_image_is_its_own(windows):
    data = encode(picture(80, 90), "MPO", save_all=True, append_images=[picture(80, 90, seed=1)])
    image, twin = opened(data), opened(data)
    for frame in (1, 0):
        image.seek(frame)
        twin.seek(frame)
        np.testing.assert_array_equal(sp.Pipeline()(image).numpy()[0], np.asarray(twin))


@pytest.mark.parametrize("given", [bytes, opened])
def test_a_truncated_file_is_refused_although_the_crop_ends_before_the_cut(given):
    data = photo_jpeg(*SIZE)
    with pytest.raises(sp.InputError, match="truncated"):
        sp.Pipeline(sp.Crop(top=0, left=0, height=8, width=8))(given(data[: len(data) * 9 // 10]))


@pytest.mark.parametrize("sampling", ["4:2:0", "4:4:4", "gray"])
@pytest.mark.parametrize("restarts", [0, 1])
def test_a_progressive_file_is_decoded_only_down_to_the_window(sampling, restarts, monkeypatch):
    heights, decoded = [], Jpeg._decoded

    def record(self, data, mode, height=None):
        heights.append(height)
        return decoded(self, data, mode, height)

    monkeypatch.setattr(Jpeg, "_decoded", record)
    whole = photo_jpeg(*SIZE, sampling, progressive=True, restart_marker_rows=restarts)
    # Without its last scans, libjpeg smooths each block with those below it.
    coarse = whole[: list(scans_in(whole))[1].end] + b"\xff\xd9"
    for bottom in (15, 16, 17, 31, 32, 33):
        pipe = sp.Pipeline(sp.Crop(top=3, left=0, height=bottom - 3, width=99))
        for data in (coarse, whole):
            assert_same(pipe(data), pipe(opened(data).copy()))
        assert bottom <= heights[-1] <= bottom + 2
    with pytest.raises(sp.InputError, match="truncated"):
        pipe(whole[:-200])


def _with_invalid_code(data):
    start = header_of(data).scan_start + 40
    return data[:start] + b"\xff\0" * 5 + data[start:]


@pytest.mark.parametrize(
    ("data", "decoder"),
    [
        (photo_jpeg(80, 90), "samepix's JPEG decoder"),
        (photo_jpeg(80, 90, progressive=True), "Pillow (progressive)"),
        (encode(picture(80, 90).convert("CMYK"), "JPEG"), "Pillow (four components)"),
        (photo_jpeg(79, 80), "Pillow (faster for a tiny image)"),
        (photo_jpeg(80, 90, "gray", restart_marker_blocks=2), "Pillow (faster for so many"),
        (photo_jpeg(80, 80, "gray"), "samepix's JPEG decoder"),
        (encode(picture(80, 90), "JPEG", keep_rgb=True), "Pillow (faster where all components"),
        (encode(picture(80, 90), "JPEG", keep_rgb=True, restart_marker_rows=1), "samepix's"),
        (photo_jpeg(600, 4), "Pillow (subsampled and under 5 pixels wide)"),
        (photo_jpeg(64, 64).replace(b"\1\x22\0", b"\1\x12\0"), "Pillow (sampling other than"),
        (photo_jpeg(80, 90).replace(b"\xff\xdb", b"junk\xff\xdb"), "Pillow (an irregular header)"),
        (_with_invalid_code(photo_jpeg(80, 90)), "Pillow (damaged or irregular data)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_explain_names_the_decoder_and_the_pixels_are_the_same(data, decoder):
    for given in (data, opened(data)):
        if "four" not in decoder or given is data:
            assert f"\ndecoder: {decoder}" in sp.Pipeline().explain(given)
        expected = np.asarray(PIL.Image.open(io.BytesIO(data)).convert("RGB"))
        np.testing.assert_array_equal(sp.Pipeline(sp.Convert("rgb"))(given).numpy()[0], expected)


def test_a_pillow_without_libjpeg_turbo_decodes_every_file(monkeypatch):
    monkeypatch.setattr(baseline_jpeg, "_pillow_has_libjpeg_turbo", lambda: False)
    monkeypatch.setattr(baseline_jpeg, "Coefficients", None)
    data = photo_jpeg(80, 90)
    assert "Pillow (it is not built with libjpeg-turbo)" in sp.Pipeline().explain(data)
    np.testing.assert_array_equal(sp.Pipeline()(data).numpy()[0], pillow_pixels(data))


def test_pillow_decodes_a_file_whose_scratch_memory_does_not_fit(monkeypatch):
    def allocate(nbytes):
        raise sp.DeviceError("the host is out of memory")

    monkeypatch.setattr(baseline_jpeg, "host", SimpleNamespace(allocate=allocate))
    data = photo_jpeg(80, 90)
    np.testing.assert_array_equal(sp.Pipeline()(data).numpy()[0], pillow_pixels(data))

"""Each core, loader and store against `reference`, at every edge of their vectors and tiles."""

import numpy as np
import pytest

import samepix as sp
from samepix import devices
from samepix.arithmetic.normalization import NORMALIZATIONS
from samepix.core.geometry import Orientation
from samepix.core.spec import RGB_FORMATS, YUV_FORMATS, ImageSpec
from samepix.devices.cpu import CpuDevice
from samepix.image import make_image, planes_of
from samepix.kernels.cpu import copying
from samepix.kernels.lang.isa import ISAS, supported_isas
from samepix.ops.interface import contract
from samepix.replay.signatures import signatures_of
from tests.support.cases import (
    CORES,
    IMAGENET,
    RESIZES,
    STRIDES,
    WIDE_TYPES,
    assert_matches_reference,
    resize_id,
    restrided,
    values,
    yuv_planes,
)
from tests.support.noise import noise

# Vectors have 4, 8 or 16 lanes, and GPU tiles are 32 wide and 32 or 64 high.
EDGES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129]
ORIENTATIONS = [Orientation(bool(n & 4), bool(n & 2), bool(n & 1)) for n in range(8)]


def oriented(image, orientation):
    return make_image(image._spec._replace(orientation=orientation), planes_of(image))


@pytest.mark.slow_on_gpus
@pytest.mark.parametrize("settings", RESIZES, ids=resize_id)
def test_every_filter_at_every_edge(fused_device, settings):
    sources = [noise(*size, 3) for size in [(1, 1), (2, 130), (47, 3), (66, 34), (150, 193)]]
    for height, width in zip(EDGES, EDGES[7:] + EDGES[:7], strict=True):
        assert_matches_reference(
            sp.Pipeline(sp.Resize((height, width), **settings)), sources, fused_device
        )


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 9])
@pytest.mark.parametrize("core", CORES)
def test_every_channel_count(fused_device, core, channels):
    sizes = [(34, 66), (51, 99), (13, 20), (40, 700), (200, 21)]  # halves and thirds among them
    pipe = sp.Pipeline(sp.Resize((17, 33), **CORES[core]))
    assert_matches_reference(pipe, [noise(*size, channels) for size in sizes], fused_device)


@pytest.mark.parametrize("core", CORES)
def test_every_source_width_and_scale(fused_device, core):
    """Reads near the end of a row, and scales on both sides of what one window of bytes covers."""
    images = [noise(3, width, 3) for width in (*range(1, 70), *range(190, 260, 3))]
    assert_matches_reference(sp.Pipeline(sp.Resize((2, 40), **CORES[core])), images, fused_device)


@pytest.mark.slow_on_gpus
@pytest.mark.parametrize("core", CORES)
def test_extreme_reductions_and_enlargements(fused_device, core):
    for source, size in [
        ((1500, 1201), (1, 1)),
        ((3, 7001), (2, 2)),
        ((5000, 3), (3, 7)),
        ((2, 1), (300, 2100)),
    ]:
        pipe = sp.Pipeline(sp.Resize(size, **CORES[core]))
        assert_matches_reference(pipe, noise(*source, 3), fused_device)


@pytest.mark.parametrize("core", CORES)
def test_black_and_white_do_not_overflow(fused_device, core):
    harsh = (noise(61, 83, 3) > 127).astype(np.uint8) * 255
    for size in [(200, 170), (9, 70), (20, 20)]:
        assert_matches_reference(sp.Pipeline(sp.Resize(size, **CORES[core])), harsh, fused_device)


@pytest.mark.parametrize("layout", ["CHW", "HWC", "CWH"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16", "float32", "int32"])
def test_every_store_with_padding(fused_device, dtype, layout):
    scale = [] if dtype == "uint8" else [IMAGENET]
    pad = sp.Pad(edges=(2, 33, 17, 3), fill=(1, 2, 250))
    pipe = sp.Pipeline(pad, *scale, sp.Cast(dtype), sp.Layout(layout))
    assert_matches_reference(pipe, [noise(3, width, 3) for width in EDGES], fused_device)


@pytest.mark.parametrize("like", NORMALIZATIONS)
def test_every_normalization_of_every_byte(fused_device, like):
    every_byte = np.arange(256 * 3).reshape(3, 16, 16).transpose(1, 2, 0).astype(np.uint8)
    rng = np.random.default_rng(1)
    for dtype in ["float32"] * 12 + ["float16"] * 4:
        normalize = sp.Normalize(rng.uniform(0, 1, 3), rng.uniform(0.05, 2, 3), like=like)
        pipe = sp.Pipeline(normalize, sp.Cast(dtype))
        ours, expected = (
            pipe(every_byte, device=name).numpy() for name in (fused_device, "reference")
        )
        assert ours.tobytes() == expected.tobytes()


@pytest.mark.slow_on_gpus
@pytest.mark.parametrize("to", RGB_FORMATS)
@pytest.mark.parametrize("format", [*RGB_FORMATS, *YUV_FORMATS])
def test_every_conversion(fused_device, format, to):
    def image(height, width, **colour):
        if format in YUV_FORMATS:
            return sp.Image.from_planes(yuv_planes(format, height, width), format, **colour)
        return sp.Image(noise(height, width, len(RGB_FORMATS[format])), format)

    images = [image(5, 67), image(1, 1), image(6, 32, matrix="bt2020", range="full")]
    assert_matches_reference(sp.Pipeline(sp.Convert(to)), images, fused_device)


@pytest.mark.parametrize("format", ["nv12", "yuyv"])
def test_luma_spread_over_three_channels(fused_device, format):
    frame = sp.Image.from_planes(yuv_planes(format, 18, 40), format)
    for resize in [], [sp.Resize(7, **CORES["linear"])]:
        pipe = sp.Pipeline(sp.Convert("gray"), sp.Convert("rgb"), *resize)
        actual, expected = (pipe(frame, device=each) for each in (fused_device, "reference"))
        np.testing.assert_array_equal(actual.numpy(), expected.numpy())


@pytest.mark.slow
@pytest.mark.parametrize("format", ["nv12", "nv21", "i420", "i444", "yuyv"])
def test_yuv_that_shrinks_at_every_scale(fused_device, format):
    frames = [sp.Image.from_planes(yuv_planes(format, 12, n), format) for n in range(66, 330, 22)]
    for left in 0, 1:
        crop = sp.Crop(
            top=left, left=left, height=10, width=sp.PerImage([f.width - 1 for f in frames])
        )
        pipe = sp.Pipeline(sp.Convert("bgr"), crop, sp.Resize((5, 33), **CORES["linear"]))
        actual, expected = (pipe(frames, device=each) for each in (fused_device, "reference"))
        np.testing.assert_array_equal(actual.numpy(), expected.numpy())


def test_premultiplied_alpha_of_every_pair(fused_device):
    colour, alpha = np.meshgrid(np.arange(256), np.arange(256))
    image = sp.Image(np.dstack([colour, 255 - colour, colour // 2, alpha]).astype(np.uint8), "rgba")
    for op in (
        sp.Resize((256, 512), like="pillow", filter="box"),
        sp.Convert("bgr", background=(0, 99, 255)),
    ):
        assert_matches_reference(sp.Pipeline(op), image, fused_device)


@pytest.mark.parametrize("format", ["rgb", "nv12", "yuyv"])
@pytest.mark.parametrize("core", [None, "linear", "fixed"])
def test_every_orientation_with_crops_at_odd_offsets(fused_device, format, core):
    if format == "rgb":
        image = sp.Image(noise(37, 46, 3), format)
    else:
        image = sp.Image.from_planes(yuv_planes(format, 37, 46), format)
    images = [oriented(image, orientation) for orientation in ORIENTATIONS]
    resize = [sp.Resize((19, 24), **CORES[core])] if core else []
    for top, left in [(0, 0), (1, 2), (2, 1), (3, 3)]:
        crop = sp.Crop(top=top, left=left, height=31, width=34)
        assert_matches_reference(
            sp.Pipeline(sp.Convert("rgb"), crop, *resize), images, fused_device
        )


@pytest.mark.parametrize("core", CORES)
def test_any_strides(fused_device, core):
    images = [restrided(noise(23, 41, 3), kind) for kind in STRIDES]
    images.append(np.broadcast_to(noise(1, 41, 1), (23, 41, 3)))
    images.append(noise(23, 41, 4)[..., :3])
    images.append(noise(23, 41, 3)[..., ::-1])
    assert_matches_reference(sp.Pipeline(sp.Resize((30, 18), **CORES[core])), images, fused_device)


def layouts(height, width, dtype):
    """Return images with every size of pixel, in packed and in planar memory."""
    packed = [noise(height, width, channels, dtype=dtype) for channels in (1, 2, 3, 4)]
    planar = noise(3, height, width, dtype=dtype).transpose(1, 2, 0)
    return [*packed, packed[3][..., :3], packed[2][..., ::-1], planar]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize(
    "ops",
    [[sp.Flip("horizontal")], [sp.Rotate90()], [sp.Rotate90(3), sp.Layout("CHW")]],
    ids=["flipped", "rotated", "rotated to planes"],
)
def test_reordering_at_the_edges_of_steps_tiles_and_blocks(ops, dtype):
    for size in [(64, 64), (65, 129), (131, 67)]:
        for image in layouts(*size, dtype):
            assert_matches_reference(sp.Pipeline(*ops), image, "cpu")


@pytest.mark.parametrize("turn", [sp.Flip("horizontal"), sp.Rotate90(), sp.Rotate90(3)], ids=repr)
def test_steps_after_a_reordered_load(turn):
    sizes = [(1, 1), (3, 15), (16, 17), (17, 16), (70, 131), (1030, 35)]
    blur = sp.GaussianBlur(1.5, like="opencv")
    for step in (IMAGENET, blur, sp.Resize((9, 40), **CORES["fixed"])):
        assert_matches_reference(sp.Pipeline(turn, step), [noise(*s, 3) for s in sizes], "cpu")


@pytest.mark.parametrize("steps", [[], [IMAGENET], [IMAGENET, sp.Layout("CHW")]], ids=len)
def test_a_mirrored_store(steps):
    for width in (1, 7, 16, 21, 33):
        resize, pad = sp.Resize((3, width), **CORES["linear"]), sp.Pad(edges=(0, 1, 2, 19))
        pipe = sp.Pipeline(resize, pad, sp.Flip("horizontal"), *steps)
        assert_matches_reference(pipe, noise(9, 50, 3), "cpu")


@pytest.mark.parametrize(("dtype", "result"), [("uint8", "float32"), ("float32", "float16")])
def test_each_channel_keeps_its_constants_in_interleaved_pixels(dtype, result):
    normalize = sp.Normalize((0.1, 0.5, 0.8), (0.2, 0.3, 0.7), divisor=255)
    ops = sp.Convert("rgb"), sp.Pad(edges=(1, 2, 9, 3), fill=(7, 80, 200)), normalize
    images = [sp.Image(noise(3, width, 4, dtype=dtype), "bgra") for width in (1, 15, 16, 133)]
    assert_matches_reference(sp.Pipeline(*ops, sp.Cast(result)), images, "cpu")


@pytest.mark.run_once
def test_results_that_are_larger_than_the_cache(monkeypatch):
    """Their stores differ where they are aligned, so the widths vary the alignment."""
    monkeypatch.setattr(copying, "cache_bytes", lambda: 1)
    monkeypatch.setitem(devices._opened, "cpu", CpuDevice())
    images = [noise(9, width, 3) for width in (64, 67, 200)]
    for ops in [
        [sp.Flip("horizontal"), sp.Pad(edges=(0, 1, 0, 5), fill=9)],
        [sp.Cast("float32")],
        [IMAGENET, sp.Layout("CHW")],
    ]:
        signatures_of.cache_clear()
        assert_matches_reference(sp.Pipeline(*ops), images, "cpu")
    signatures_of.cache_clear()


def test_a_rotation_after_a_core_is_a_load_of_its_own():
    pipe = sp.Pipeline(sp.Resize((70, 33), **CORES["linear"]), sp.Pad(edges=(1, 2, 3, 4)))
    pipe, image = sp.Pipeline(*pipe.ops, sp.Rotate90(), IMAGENET), noise(9, 50, 3)
    assert "2 passes" in pipe.explain(image, "cpu")
    assert_matches_reference(pipe, image, "cpu")


def assert_within_contract(op, array, device):
    bound = contract(op, ImageSpec(*array.shape, array.dtype.name), device).device
    ours, expected = (
        values(sp.Pipeline(op)(array, device=name)[0]) for name in (device, "reference")
    )
    np.testing.assert_allclose(ours, expected, rtol=0, atol=bound.tolerance(expected))


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.parametrize("filter", ["bilinear", "bicubic", "area"])
def test_wide_taps_from_every_size_of_pixel(filter, dtype):
    """Enlarging copies the rows to repeat their edges, and reducing reads them in place."""
    pipe = sp.Pipeline(sp.Resize((4, 19), filter=filter, like="opencv"))
    for images in zip(layouts(3, 5, dtype), layouts(9, 101, dtype), strict=True):
        assert_matches_reference(pipe, list(images), "cpu")


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_wide_taps_at_the_limits_of_windows(dtype):
    pipe = sp.Pipeline(sp.Resize((9, 84), filter="bilinear", like="opencv"))
    for channels in (1, 3):
        images = [noise(2, width, channels, dtype=dtype) for width in range(10, 400, 3)]
        assert_matches_reference(pipe, images, "cpu")


@pytest.mark.run_once
@pytest.mark.skipif("avx2" not in supported_isas(), reason="needs AVX2")
@pytest.mark.parametrize("filter", ["box", "bicubic", "lanczos"])
def test_long_sums_with_avx2(monkeypatch, filter):
    """A box's equal weights leave equal low bytes, whose sum over white overflows an int16."""
    monkeypatch.setitem(devices._opened, "cpu", CpuDevice(ISAS["avx2"]))
    images = [noise(9, width, 3) for width in range(50, 900, 13)]
    images += [np.full_like(image, 255) - (image > 250) for image in images]
    pipe = sp.Pipeline(sp.Resize((9, 11), filter=filter, like="pillow"))
    assert_matches_reference(pipe, images, "cpu")


@pytest.mark.run_once
@pytest.mark.skipif("avx2" not in supported_isas(), reason="needs AVX2")
def test_estimated_sums_near_the_next_level(monkeypatch):
    """Stripes average to a tie, which only the last bits of the weights decide."""
    monkeypatch.setitem(devices._opened, "cpu", CpuDevice(ISAS["avx2"]))
    images = [noise(24, width, 3) for width in (42, 82, 123, 164, 173, 500, 1800, 5200)]
    for image in images[:]:
        for period in (2, 6):
            is_white = np.arange(image.shape[1]) % period < period // 2
            images.append(np.where(is_white[:, None], 255 - image[:, :1] // 2, image[:, 1:2] // 2))
    pipe = sp.Pipeline(sp.Resize((24, 41), filter="bicubic", like="pillow"))
    assert_matches_reference(pipe, images, "cpu")


@pytest.mark.slow_on_gpus
@pytest.mark.parametrize("dtype", WIDE_TYPES)
def test_resizing_wide_types(fused_device, dtype):
    for settings in RESIZES:
        for size in [(9, 50), (40, 11)]:
            assert_within_contract(
                sp.Resize(size, **settings), noise(27, 33, 3, dtype=dtype), fused_device
            )


@pytest.mark.slow_on_gpus
@pytest.mark.parametrize("dtype", WIDE_TYPES)
def test_normalizing_wide_types(fused_device, dtype):
    for like in NORMALIZATIONS:
        normalize = sp.Normalize((0.4, 0.5, 0.6), (0.21, 0.22, 0.23), divisor=255, like=like)
        assert_within_contract(normalize, noise(9, 33, 3, dtype=dtype), fused_device)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_channels_that_are_normalized_alike_are_one_flat_row(dtype):
    images = [noise(3, width, 3, dtype=dtype) for width in EDGES]
    for mean, std in (0.5, 0.3), ((0.5, 0.5, 0.4), 0.3), (0.5, (0.3, 0.3, 0.2)):
        assert_matches_reference(sp.Pipeline(sp.Normalize(mean, std, divisor=255)), images, "cpu")


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "float16", "bfloat16"])
def test_casting_awkward_floats(fused_device, dtype):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves.view(np.uint32) + 0x1000).view(np.float32)
    special = np.array(
        [2.0**31, -(2.0**31), 2.0**31 - 128, 65519.9, 65520, 2.0**-25, 3e38, 1e-40], np.float32
    )
    halfway = np.arange(-127.5, 128, dtype=np.float32)
    image = np.concatenate([halves, ties, np.resize(special, 256), halfway]).reshape(-1, 256)
    assert_matches_reference(sp.Pipeline(sp.Cast(dtype)), image, fused_device)


def test_widening_every_float16(fused_device):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    assert_matches_reference(sp.Pipeline(sp.Cast("float32")), halves, fused_device)


def test_a_nan_spreads_only_as_far_as_its_taps(fused_device):
    image = np.ones((40, 40, 1), np.float32)
    image[20, 20] = np.nan
    pipe = sp.Pipeline(sp.Resize(13, like="pillow", filter="bilinear"))
    ours, expected = (
        np.isnan(pipe(image, device=name).numpy()) for name in (fused_device, "reference")
    )
    assert 0 < expected.sum() <= 9
    np.testing.assert_array_equal(ours, expected)


@pytest.mark.opengl_smoke
@pytest.mark.parametrize("preset", ["imagenet", "clip", "yolo", "ppocr-det"])
def test_presets_on_a_ragged_batch(fused_device, preset):
    sizes = [(375, 500), (500, 333), (900, 300), (1, 1), (720, 1280), (20, 700)]
    images = [noise(*size, 3) for size in sizes] + [noise(240, 320)]
    assert_matches_reference(sp.load(preset), images, fused_device)

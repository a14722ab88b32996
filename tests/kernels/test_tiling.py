"""Tiles and patches on every device, against the whole image cut up by NumPy."""

import numpy as np
import pytest

import samepix as sp
from samepix import devices
from samepix.devices.cpu import CpuDevice
from samepix.kernels.cpu import store
from samepix.replay.signatures import signatures_of
from tests.support.cases import CORES, IMAGENET, restrided, values, yuv_planes
from tests.support.noise import noise

BICUBIC = {"filter": "bicubic", "like": "pillow"}
PINPOINTS = [(20, 40), (40, 20), (40, 40), (60, 20), (20, 60)]


def on_reference(images, *ops):
    return pipe_values(sp.Pipeline(*ops)(images, device="reference"))


def pipe_values(batch):
    return np.stack([values(row) for row in batch])


def patches_of(clip, size, order, merge, frames):
    """Return the patches of an FHWC clip, cut out one at a time."""
    (height, width), rows = size, []
    clip = np.concatenate([clip, clip[-1:].repeat(-len(clip) % frames, axis=0)])
    squares = clip.shape[1] // (merge * height), clip.shape[2] // (merge * width)
    for group, *corner in np.ndindex(len(clip) // frames, *squares):
        for offset in np.ndindex(merge, merge):
            y, x = (np.multiply(corner, merge) + offset) * size
            patch = clip[group * frames : (group + 1) * frames, y : y + height, x : x + width]
            rows.append(np.einsum(f"FHWC->{order}", patch).ravel())
    return np.stack(rows)


def tiles_of(image, side):
    grid = np.ndindex(image.shape[0] // side, image.shape[1] // side)
    return [image[y * side : (y + 1) * side, x * side : (x + 1) * side] for y, x in grid]


def resized(image, size, *more):
    return sp.Pipeline(sp.Resize(size, **BICUBIC), *more)(image, device="reference").numpy()[0]


PATCHES = {
    "qwen": ((14, 14), "CFHW", 2, 2),
    "siglip": ((4, 28), "HWC", 1, 1),
    "odd": ((7, 2), "WFCH", 2, 3),
}


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("qwen", "float32"),
        ("qwen", "bfloat16"),
        ("siglip", "float32"),
        ("siglip", "float16"),
        ("odd", "float32"),
    ],
)
def test_patches_of_a_ragged_batch(device, kind, dtype):
    size, order, merge, frames = PATCHES[kind]
    images = [noise(61, 90, 3), noise(120, 33, 3), noise(28, 28, 3), noise(2, 40, 70, 3)]
    before = [sp.Resize(pixels=(1, 5000), multiple_of=28, **BICUBIC), IMAGENET]
    patchify = sp.Patchify(size, order=order, merge=merge, frames=frames)
    batch = sp.Pipeline(*before, patchify, sp.Cast(dtype))(images, device=device)
    wholes = [values(each) for each in sp.Pipeline(*before, sp.Cast(dtype))(images)]
    expected = [patches_of(whole[None], *PATCHES[kind]) for whole in wholes]
    np.testing.assert_array_equal(values(batch), np.concatenate(expected))
    assert batch.grid.tolist() == [[1, *np.floor_divide(w.shape[:2], size)] for w in wholes]
    assert np.bincount(batch.source_index).tolist() == list(map(len, expected))


@pytest.mark.parametrize("length", [1, 2, 3, 7])
def test_a_clip_repeats_its_last_frame(device, length):
    clips = noise(2, length, 31, 50, 3)
    resize = sp.Resize((28, 56), **BICUBIC)
    for kind in ("qwen", "odd"):
        size, order, merge, frames = PATCHES[kind]
        pipe = sp.Pipeline(
            resize, IMAGENET, sp.Patchify(size, order=order, merge=merge, frames=frames)
        )
        batch = pipe([sp.Image(clip, axes="FHWC") for clip in clips], device=device)
        expected = [patches_of(on_reference(c, resize, IMAGENET), *PATCHES[kind]) for c in clips]
        np.testing.assert_array_equal(batch.numpy(), np.concatenate(expected))
        assert batch.grid[:, 0].tolist() == [-(-length // frames)] * 2


BEFORE_PATCHES = {
    "copy": [],
    "padding": [sp.Pad((36, 60), align="center", fill=(1, 2, 3))],
    "linear, mirrored": [sp.Resize((12, 36), **CORES["linear"]), sp.Flip("horizontal")],
    "rotated": [sp.Resize((12, 36), **BICUBIC), sp.Pad(edges=(0, 12, 5, 7)), sp.Rotate90()],
    "stencil": [sp.GaussianBlur(1.0, like="opencv")],
    "warp": [
        sp.Warp(
            [[1, 0, 2], [0, 2, 0]], (12, 24), filter="nearest", border="constant", like="opencv"
        )
    ],
    "two stages": [sp.Resize(9, **CORES["area"]), sp.Resize(24, **CORES["cubic"])],
}


@pytest.mark.parametrize("name", BEFORE_PATCHES)
def test_every_core_writes_patches(device, name):
    image, ops = noise(24, 48, 3), BEFORE_PATCHES[name]
    batch = sp.Pipeline(*ops, sp.Patchify((2, 3), order="CHW", merge=2))(image, device=device)
    expected = patches_of(on_reference(image, *ops), (2, 3), "CHW", 2, 1)
    np.testing.assert_array_equal(batch.numpy(), expected)


def tiled(rule, image):
    """Return the op, and the tiles that it must give for a 47x95 image."""
    thumbnail = resized(image, 20)
    if rule == "llava":
        canvas = resized(image, (20, 41), sp.Pad((20, 60), align="center"))
        return {"image_grid_pinpoints": PINPOINTS}, [thumbnail, *tiles_of(canvas, 20)]
    if rule == "internvl":
        return {}, [*tiles_of(resized(image, (40, 80)), 20), thumbnail]
    if rule == "idefics3":
        canvas = resized(image, (60, 100))
        return {}, [*tiles_of(canvas, 20), resized(canvas, 20)]
    if rule == "mllama":
        return {"max_image_tiles": 6}, tiles_of(resized(image, (29, 60), sp.Pad((40, 60))), 20)
    strips = [resized(image[:, start : start + 48], 20) for start in (0, 48)]
    return {"pan_and_scan_min_crop_size": 10}, [thumbnail, *strips]


@pytest.mark.parametrize("rule", ["llava", "internvl", "idefics3", "mllama", "gemma3"])
@pytest.mark.parametrize(
    "after",
    [[IMAGENET, sp.Layout("CHW")], [sp.CenterCrop(12), sp.Flip("vertical")]],
    ids=["values", "geometry"],
)
def test_tiles_are_slices_of_one_canvas(device, rule, after):
    images = noise(2, 47, 95, 3)
    settings = tiled(rule, images[0])[0]
    pipe = sp.Pipeline(sp.Tile(20, rule=rule, **BICUBIC, **settings), *after)
    tiles = [tile for image in images for tile in tiled(rule, image)[1]]
    np.testing.assert_array_equal(pipe(images, device=device).numpy(), on_reference(tiles, *after))


def test_tiles_after_other_steps_and_into_patches(device):
    frame = sp.Image.from_planes(yuv_planes("nv12", 64, 130), "nv12")
    before = [sp.Convert("rgb"), sp.Resize((47, 95), **BICUBIC)]
    image = sp.Pipeline(*before)(frame).numpy()[0]
    ops = [*before, sp.Tile(20, rule="internvl", **BICUBIC), sp.Patchify(5, order="CHW")]
    batch = sp.Pipeline(*ops)(frame, device=device)
    tiles = np.stack(tiled("internvl", image)[1])
    np.testing.assert_array_equal(batch.numpy(), patches_of(tiles, (5, 5), "CHW", 1, 1))
    assert batch.grid.tolist() == [[9, 4, 4]]


@pytest.mark.parametrize("strides", ["reversed", "fortran", "inset"])
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_out_takes_any_strides_and_an_array_for_each_image(device, strides):
    images = [noise(47, 95, 3), noise(30, 30, 3)]
    tile = sp.Tile(20, rule="internvl", **BICUBIC)
    for pipe in (sp.Pipeline(tile), sp.Pipeline(tile, sp.Patchify(10, frames=2))):
        expected = pipe(images)
        whole = restrided(np.zeros(expected.shape, np.uint8), strides)
        pipe(images, device=device, out=whole)
        np.testing.assert_array_equal(whole, expected.numpy())
        parts = np.split(np.zeros_like(whole), np.bincount(expected.source_index)[:1])
        batch = pipe(images, device=device, out=parts)
        np.testing.assert_array_equal(np.concatenate(parts), whole)
        np.testing.assert_array_equal(batch.source_index, expected.source_index)


def test_regions_are_cut_too(device):
    image, boxes = noise(50, 60, 3), np.array([[0, 0, 30, 20], [7, 9, 60, 50]])
    pipe = sp.Pipeline(sp.Resize(8, **BICUBIC), sp.Patchify(4, order="CHW"))
    batch = pipe([image, image], regions=[boxes[:0], boxes], device=device)
    crops = [image[top:bottom, left:right] for left, top, right, bottom in boxes]
    np.testing.assert_array_equal(batch.numpy(), pipe(crops).numpy())
    assert batch.source_index.tolist() == [1] * 8
    assert pipe(image, regions=boxes[:0], device=device).shape == (0, 48)


@pytest.mark.parametrize(("channels", "resizes"), [(1, True), (3, True), (4, True), (3, False)])
@pytest.mark.parametrize("side", [3, 14, 20])
def test_rows_may_start_and_end_inside_a_patch(device, side, channels, resizes):
    image = sp.Image(noise(50, 70, channels), axes="HWC")
    padding = sp.Pad((side * 4, side * 40), align="center")
    resize = sp.Resize((9, 101), filter="bicubic", like="torchvision")
    ops = [resize if resizes else sp.CenterCrop((9, 69)), padding]
    batch = sp.Pipeline(*ops, sp.Patchify(side, order="CHW"))(image, device=device)
    expected = patches_of(on_reference(image, *ops), (side, side), "CHW", 1, 1)
    np.testing.assert_array_equal(batch.numpy(), expected)


@pytest.mark.parametrize("before", [[], [sp.Resize((21, 150), **BICUBIC)]], ids=["copy", "resize"])
def test_cpu_patches_that_are_larger_than_the_cache(monkeypatch, before):
    """Whole cache lines are stored differently, so the sides and `out` vary the alignment."""
    monkeypatch.setattr(store, "cache_bytes", lambda: 1)
    monkeypatch.setitem(devices._opened, "cpu", CpuDevice())
    image = noise(19, 141, 3)
    signatures_of.cache_clear()
    for side in 16, 20, 44:
        ops = [*before, sp.Pad((side * 2, side * 12), align="center"), IMAGENET]
        pipe = sp.Pipeline(*ops, sp.Patchify(side, frames=2))
        expected = pipe(image, device="reference").numpy()
        memory = np.empty(expected.nbytes + 64, np.uint8)
        for offset in 0, 4, 16, 32, 48:
            memory[:] = 0
            out = memory[offset : offset + expected.nbytes].view(np.float32).reshape(expected.shape)
            pipe(image, out=out, device="cpu")
            np.testing.assert_array_equal(out, expected)
    signatures_of.cache_clear()

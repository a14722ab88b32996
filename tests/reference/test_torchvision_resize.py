import itertools

import numpy as np
import pytest
import torch
from torchvision import transforms
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

import samepix as sp
from tests.support.contracts import (
    WIDE_TYPES,
    assert_matches_library,
    enforces,
    run,
    shape_after,
    size_pairs,
    source_sizes,
)
from tests.support.libraries import OPENCV, PILLOW, opencv_resize, pillow_resize_channels
from tests.support.noise import noise
from tests.support.tensors import TORCHVISION, as_array, as_tensor

pytestmark = pytest.mark.peers

METHODS = [
    ("nearest", True), ("nearest-exact", True), ("bilinear", True), ("bilinear", False),
    ("bicubic", True), ("bicubic", False), ("lanczos", True),
]  # fmt: skip


def resized(tensor, size, filter, antialias):
    mode = InterpolationMode(filter)
    return as_array(functional.resize(tensor, list(size), mode, antialias=antialias))


def resize(size, filter, antialias):
    return sp.Resize(size, filter=filter, like=TORCHVISION, antialias=antialias)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
@pytest.mark.parametrize(("filter", "antialias"), METHODS)
@enforces("resize-torchvision")
def test_bytes(filter, antialias, channels):
    if filter == "bilinear" and torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("without AVX2, torchvision resizes bytes through float32")
    for source, size in size_pairs():
        pixels = noise(*source, channels)
        # For a result 1 wide, torch's planar path can fail, or repeat one value down the column.
        planar = [as_tensor(pixels).contiguous()] if size[1] > 1 else []
        for tensor in (as_tensor(pixels), *planar):
            assert_matches_library(
                resize(size, filter, antialias), pixels, resized(tensor, size, filter, antialias)
            )


def float_size_pairs():
    """torch's antialiased float resize can repeat one value down a result that is 1 wide."""
    return [(source, size) for source, size in size_pairs(8) if size[1] > 1]


@enforces(
    "resize-nearest",
    "resize-torchvision-wide",
    "resize-16-bit",
    "resize-int32",
    "resize-float16",
    "resize-float32",
)
def test_wide_types():
    for dtype in WIDE_TYPES:
        for filter, antialias in METHODS:
            for source, size in float_size_pairs():
                # torchvision wraps where a filter overshoots an integer type.
                pixels = noise(*source, 3, dtype=dtype, share=0.4)
                if dtype == "int32":  # which it takes through float32 even to pick pixels
                    pixels = pixels.astype(np.float32).astype(np.int32)
                expected = resized(as_tensor(pixels), size, filter, antialias)
                assert_matches_library(resize(size, filter, antialias), pixels, expected)


@pytest.fixture
def torch_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def assert_same_bits(op, tensor, device):
    actual = sp.Pipeline(op)(sp.Image(tensor, axes="CHW"), device=device).numpy()[0]
    expected = functional.resize(tensor, op.size, InterpolationMode(op.filter), None, op.antialias)
    np.testing.assert_array_equal(actual.view(np.int32), expected.numpy().view(np.int32), str(op))


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("filter", "antialias"),
    [("bilinear", True), ("bicubic", True), ("lanczos", True), ("bicubic", False)],
)
def test_floats_have_the_same_bits_in_any_layout(filter, antialias, device, torch_threads):
    for case, (source, size) in enumerate(float_size_pairs()):
        torch_threads(1 + case % 2)
        pixels = noise(*source, 1 + case % 5, dtype="float32") / 255
        for tensor in (as_tensor(pixels), as_tensor(pixels).contiguous()):
            assert_same_bits(resize(size, filter, antialias), tensor, device)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_plain_bilinear_of_floats_has_the_bits_of_the_generic_kernel(device, torch_threads):
    torch_threads(2)
    for channels, source in enumerate([(3, 2), (40, 300), (211, 97), (64, 64)], 1):
        tensor = as_tensor(noise(*source, channels, dtype="float32")).contiguous()
        for size in [(64, 65), (3, 250), (131, 7)]:
            assert_same_bits(resize(size, "bilinear", False), tensor, device)


# Source and result lengths at which torch's two kernels for nearest-exact pick different pixels.
DISPUTED = [(2, 41), (2, 47), (4, 82), (4, 110), (6, 123)]


@pytest.mark.parametrize("dtype", ["uint8", *WIDE_TYPES])
@pytest.mark.parametrize("channels", [1, 3, 4, 5])
def test_nearest_exact_on_both_sides_of_the_change_of_kernel(channels, dtype):
    for (n, length), sides in itertools.product(DISPUTED, (127, 128, 129, 300)):
        rows = np.arange(n * 3 * channels).reshape(n, 3, channels).astype(dtype)
        size = length, sides - length
        for pixels, target in [(rows, size), (rows.swapaxes(0, 1).copy(), size[::-1])]:
            op = resize(target, "nearest-exact", True)
            assert_matches_library(
                op, pixels, resized(as_tensor(pixels), target, "nearest-exact", True)
            )
            planar = as_tensor(pixels).contiguous()
            actual = run([op, sp.Layout("HWC")], sp.Image(planar, axes="CHW"))
            np.testing.assert_array_equal(actual, resized(planar, target, "nearest-exact", True))


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("filter", ["nearest", "nearest-exact"])
def test_nearest_of_many_lengths(filter, device):
    columns = [
        np.arange(2 * n, dtype=np.uint8).reshape(n, 2, 1) for n in (1, 2, 3, 4, 6, 10, 14, 39)
    ]
    for length in range(1, 400):
        batch = sp.Pipeline(resize((length, 2), filter, True))(columns, device=device).numpy()
        expected = [resized(as_tensor(column), (length, 2), filter, True) for column in columns]
        np.testing.assert_array_equal(batch, expected, str(length))


@pytest.mark.parametrize("size", [(41, 87), (41, 88), (141, 2)])
def test_nearest_exact_of_regions(size, device):
    pixels, boxes = noise(9, 8, 3), [(0, 0, 2, 2), (1, 3, 8, 5), (2, 1, 5, 7), (0, 0, 8, 9)]
    batch = sp.Pipeline(resize(size, "nearest-exact", True))(pixels, regions=[boxes], device=device)
    crops = [as_tensor(pixels[top:bottom, left:right]) for left, top, right, bottom in boxes]
    expected = [resized(crop, size, "nearest-exact", True) for crop in crops]
    np.testing.assert_array_equal(batch.numpy(), expected)


@pytest.mark.parametrize("side", [47, 94])
def test_nearest_exact_of_tiles(side, device):
    pixels = noise(side * 2 // 47, side * 2 // 47, 3)
    tile = sp.Tile(side, rule="internvl", max_patches=1, filter="nearest-exact", like=TORCHVISION)
    expected = resized(as_tensor(pixels), (side, side), "nearest-exact", True)
    np.testing.assert_array_equal(sp.Pipeline(tile)(pixels, device=device).numpy(), [expected])


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("filter", ["bilinear", "bicubic", "lanczos"])
def test_long_sums_of_one_value(filter, dtype):
    for side, value in zip(range(509, 513), noise(4, dtype=dtype, share=0.99), strict=True):
        pixels = np.full((side, side, 1), value)
        assert_matches_library(
            resize(2, filter, True), pixels, resized(as_tensor(pixels), (2, 2), filter, True)
        )


@pytest.mark.parametrize("filter", ["bicubic", "lanczos"])
@pytest.mark.parametrize("dtype", ["uint16", "int16", "int32"])
def test_overshoot_saturates(dtype, filter):
    limits = np.iinfo(dtype)
    edge = np.array([[limits.min] * 4 + [limits.max] * 4], dtype)
    row = run([resize((1, 31), filter, True)], edge)[0].astype(np.int64)
    middle = (limits.min + limits.max) / 2
    assert (row[:14] < middle).all() and (row[17:] > middle).all()


@enforces("resize-bfloat16", "resize-nearest")
def test_bfloat16():
    for source, size in float_size_pairs():
        tensor = as_tensor(noise(*source, 3, dtype="float32")).bfloat16()
        image, copy = sp.Image(tensor.permute(1, 2, 0)), as_array(tensor)
        for filter, antialias in METHODS:
            assert_matches_library(
                resize(size, filter, antialias), image, resized(tensor, size, filter, antialias)
            )
        for like, oracle in [(PILLOW, pillow_resize_channels), (OPENCV, opencv_resize)]:
            for filter in ("nearest", "bilinear", "bicubic"):
                expected = as_array(as_tensor(oracle(copy, size, filter)).bfloat16())
                assert_matches_library(sp.Resize(size, filter=filter, like=like), image, expected)


@pytest.mark.parametrize(("shorter", "longer"), [(256, None), (800, 1333), (37, 38), (None, 640)])
def test_sizes(shorter, longer):
    op = sp.Resize(shorter=shorter, longer=longer, filter="nearest", like=TORCHVISION)
    for source in source_sizes(300, 3000):
        empty = torch.empty(0, 1, *source)
        expected = functional.resize(empty, shorter, max_size=longer).shape[2:]
        if max(expected) <= 1 << 20 and expected[0] * expected[1] <= 1 << 29:
            assert shape_after(op, source) == tuple(max(side, 1) for side in expected), source


@pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
def test_far_positions_are_floored_in_float32(filter):
    for width, new_width in [(4540, 3041), (6114, 2693), (100_003, 99_991)]:
        image = np.random.default_rng(width).integers(0, 256, (4, width, 3), np.uint8)
        resize = sp.Resize((4, new_width), filter=filter, like="torchvision", antialias=False)
        tensor = torch.from_numpy(image).permute(2, 0, 1)[None]
        expected = torch.nn.functional.interpolate(tensor, (4, new_width), mode=filter)
        for device in ("reference", "cpu"):
            ours = sp.Pipeline(resize, sp.Layout("CHW"))(image, device=device)
            np.testing.assert_array_equal(ours.numpy(), expected.numpy())


@enforces("resize-torchvision", "resize-torchvision-v1")
def test_v1_filters_bytes_as_floats():
    pixels = noise(37, 53, 3)
    cases = itertools.product(("bilinear", "bicubic"), ((20, 31), (90, 77)), (False, True))
    for filter, size, antialias in cases:
        resize = transforms.Resize(size, InterpolationMode(filter), antialias=antialias)
        op = sp.Resize(size, filter=filter, like="torchvision-v1", antialias=antialias)
        assert_matches_library(op, pixels, as_array(resize(as_tensor(pixels))))

"""The stencil core against `reference`."""

import itertools

import numpy as np
import pytest

import samepix as sp
from samepix.bench.machine import is_software
from samepix.devices import get_device
from tests.support.cases import IMAGENET, STRIDES, assert_matches_reference, restrided, yuv_planes
from tests.support.noise import noise

SPATIAL = {"W": [(1,), (2,), (7,), (333,)], "HW": [(1, 1), (2, 70), (37, 3), (67, 41)]}
SPATIAL["DHW"] = [(1, 1, 1), (2, 35, 3), (19, 2, 34), (5, 51, 9)]


def batch(spatial, channels, frames, dtype):
    """Return a ragged batch whose channel counts differ too."""
    images = []
    for index, shape in enumerate(SPATIAL[spatial]):
        count = (1, 3, 5, 7)[index]
        axes = {None: spatial, "first": "C" + spatial, "last": spatial + "C"}[channels]
        shape = {None: shape, "first": (count, *shape), "last": (*shape, count)}[channels]
        if frames:
            axes, shape = "F" + axes, (index + 1, *shape)
        images.append(sp.Image(noise(*shape, dtype=dtype), axes=axes))
    return images


@pytest.mark.slow_on_gpus
@pytest.mark.parametrize(
    ("spatial", "channels", "frames", "dtype"),
    [*itertools.product(SPATIAL, [None, "first", "last"], [False, True], ["uint8", "float32"])],
)
def test_the_whole_laplacian(fused_device, spatial, channels, frames, dtype):
    images = batch(spatial, channels, frames, dtype)
    for op in [
        sp.Laplacian(5, dtype="float32"),
        sp.Laplacian(3, smoothing=1),
        sp.Laplacian(
            sp.PerImage([23, 3, 9, 5]), smoothing=sp.PerImage([7, 1, 23, 1]), normalized=True
        ),
        sp.Laplacian((3, 7, 5)[: len(spatial)], smoothing=(5, 1, 3)[: len(spatial)], scale=0.013),
    ]:
        assert_matches_reference(sp.Pipeline(op), images, fused_device)


FILTERS = [
    sp.Laplacian(5, like="opencv", dtype="int16"),
    sp.Sobel((0, 1), 7),
    sp.GaussianBlur(1.7, like="opencv"),
    sp.GaussianBlur((10, 0.6), like="dali"),
    sp.SeparableFilter([[0.25, -1.5, 3], [1e-3, 2, 0, 7, -0.1]], dtype="float32"),
    sp.SeparableFilter([[2], [1]]),
]


@pytest.mark.parametrize("op", FILTERS, ids=repr)
def test_every_filter_at_every_edge(fused_device, op):
    sizes = [(31, 63), (32, 64), (33, 65), (65, 15), (3, 683), (2, 2049), (130, 17)]
    assert_matches_reference(sp.Pipeline(op), [noise(*size, 3) for size in sizes], fused_device)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_windows_on_both_sides_of_unrolling(dtype):
    sizes = [(1, 1), (9, 127), (2, 128), (8, 70), (11, 2200), (8, 8195), (8, 2731, 3), (7, 9, 70)]
    images = [noise(*size, dtype=dtype) for size in sizes]
    images.append(np.repeat([0, 255], 40 * 99).reshape(80, 99).astype(dtype))  # the extreme sums
    for op in [
        sp.Sobel((1, 0), 1, dtype="int16"),
        sp.GaussianBlur(window=(7, 3), like="opencv"),
        sp.GaussianBlur(window=5, like="opencv"),
        sp.GaussianBlur(window=(3, 9), like="opencv"),
        sp.Laplacian((3, 7), smoothing=(5, 1), dtype="float32"),
    ]:
        assert_matches_reference(sp.Pipeline(op), images, "cpu")


def test_a_volume_of_several_tiles_and_runs(fused_device):
    images = [sp.Image(noise(37, 50, 290), axes="DHW"), sp.Image(noise(2, 18, 99, 5), axes="CDHW")]
    for op in (sp.Laplacian(5, dtype="float32"), sp.GaussianBlur((3, 1, 2), like="dali")):
        assert_matches_reference(sp.Pipeline(op), images, fused_device)


@pytest.mark.slow_on_gpus
@pytest.mark.parametrize("op", FILTERS[:3], ids=repr)
def test_a_filter_fuses_with_the_steps_around_it(fused_device, op):
    pipe = sp.Pipeline(
        *(sp.Convert("rgb"), sp.Rotate90(), sp.Crop(top=1, left=3, height=44, width=35), op),
        *(sp.Crop(top=2, left=5, height=41, width=20), sp.Pad(edges=(1, 40, 2, 3)), IMAGENET),
        sp.Layout("CHW"),
    )
    images = [sp.Image(restrided(noise(40, 46, 3), kind), "bgr") for kind in STRIDES]
    images.append(sp.Image.from_planes(yuv_planes("nv12", 41, 47), "nv12"))
    assert "kernel 1 of 1" in pipe.explain(images, fused_device)
    assert_matches_reference(pipe, images, fused_device)


def test_a_crop_after_a_filter_of_wide_yuv_rows(fused_device):
    image = sp.Image.from_planes(yuv_planes("nv12", 9, 1500), "nv12")
    crop = sp.Crop(top=3, left=7, height=4, width=1490)
    assert_matches_reference(sp.Pipeline(sp.Convert("bgr"), FILTERS[2], crop), image, fused_device)


@pytest.mark.parametrize("axes", ["FHWC", "DHWC", "FDHWC", "FCDHW"])
def test_other_ops_work_on_each_slice(fused_device, axes):
    lengths = {"F": 2, "D": 3, "H": 9, "W": 21, "C": 3}
    image = sp.Image(noise(2, *[lengths[axis] for axis in axes]), "bgr", axes=axes)
    pipe = sp.Pipeline(
        *(sp.Convert("gray"), sp.Laplacian(3), sp.Pad(edges=2, fill=9), sp.Convert("rgb")),
        *(sp.Resize((7, 30), like="pillow", filter="bicubic"), IMAGENET, sp.Layout(axes[::-1])),
    )
    assert_matches_reference(pipe, image, fused_device)


def test_a_clip_is_its_frames():
    clip, pipe = noise(4, 9, 11, 3), sp.Pipeline(FILTERS[2], sp.Flip("vertical"))
    np.testing.assert_array_equal(pipe(sp.Image(clip, axes="FHWC"))[0].numpy(), pipe(clip).numpy())


@pytest.mark.slow_on_gpus
def test_a_row_of_more_values_than_a_grid_is_wide(fused_device):
    signal = sp.Image(noise(1 << 18, 8), axes="WC")
    assert_matches_reference(sp.Pipeline(sp.Laplacian(3)), signal, fused_device)


def test_large_volumes_on_a_real_gpu(gpu):
    description = get_device(gpu).description
    if is_software(description):
        pytest.skip("too slow on a software driver")
    shapes = [(4, 164, 164, 164), (1, 97, 164, 131)]
    volumes = [sp.Image(noise(*shape), axes="CDHW") for shape in shapes]
    for op in (sp.Laplacian(3, smoothing=1), sp.Laplacian(23, normalized=True, dtype="float32")):
        results = (sp.Pipeline(op)(volumes, device=name) for name in (gpu, "cpu"))
        for ours, expected in zip(*results, strict=True):
            np.testing.assert_array_equal(ours.numpy(), expected.numpy())

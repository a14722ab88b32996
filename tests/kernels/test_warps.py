"""The warp core against `reference`."""

import numpy as np
import pytest

import samepix as sp
from samepix.core.spec import ImageSpec
from samepix.ops.interface import contract
from tests.support.cases import IMAGENET, STRIDES, restrided, values, yuv_planes
from tests.support.noise import noise

MATRICES = {
    "rotation": [[0.87, 0.41, -7.3], [-0.38, 0.93, 21.6]],
    "double": [[2, 0, 0], [0, 2, 0]],
    "far": [[1, 0, 1e7], [0, 1, 0]],
    "tilt": [[0.91, 0.13, 3.7], [-0.08, 1.12, -5.2], [0.0011, -0.0007, 1]],
    "horizon": [[1, 0.1, 0.3], [0.2, 1, 0.1], [0.0213, 0.0041, 1]],
    "stretch": [[1.5, 0, 0], [0, 64 / 63, 1], [0, 0, 1]],
}
SETTINGS = [
    {"like": like, "filter": filter, "border": border}
    for like in ("opencv-4", "opencv")
    for filter in ("nearest", "bilinear", "bicubic")
    for border in ("constant", "replicate")
]


def assert_within_contract(op, images, device, dtype="uint8", before=(), after=(), **call):
    bound = contract(op, ImageSpec(9, 9, 3, dtype), device).device
    pipe = sp.Pipeline(*before, op, *after)
    results = (pipe(images, device=name, **call) for name in (device, "reference"))
    ours, expected = (np.concatenate([values(row).ravel() for row in batch]) for batch in results)
    off = ~(np.abs(ours - expected) <= bound.tolerance(expected))
    assert off.mean() <= bound.outliers, f"{off.sum()} of {off.size} values, {op}"


@pytest.mark.slow_on_gpus
@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: "-".join(settings.values()))
def test_every_warp(fused_device, settings):
    images = [noise(*size, 3) for size in [(1, 1), (2, 90), (120, 150)]]
    for matrix in MATRICES.values():
        for size in [(70, 131), (3, 300)]:
            assert_within_contract(sp.Warp(matrix, size, **settings), images, fused_device)


@pytest.mark.slow_on_gpus
@pytest.mark.parametrize("filter", ["nearest", "bilinear", "bicubic"])
def test_any_source(fused_device, filter):
    warp = sp.Warp(
        MATRICES["rotation"], (40, 67), filter=filter, border="constant", like="opencv-4"
    )
    images = [restrided(noise(60, 70, 3), kind) for kind in STRIDES]
    images += [noise(60, 70, channels) for channels in (1, 2, 4, 6)] + [noise(60, 70, 3)[::-1]]
    assert_within_contract(warp, images, fused_device)
    for dtype in ("int16", "float32"):
        assert_within_contract(warp, noise(60, 70, 3, dtype=dtype), fused_device, dtype)


@pytest.mark.parametrize("matrix", ["rotation", "tilt"])
def test_a_warp_fuses_with_the_steps_around_it(fused_device, matrix):
    warp = sp.Warp(
        MATRICES[matrix], (90, 140), filter="bilinear", border="replicate", like="opencv-4"
    )
    before = sp.Convert("rgb"), sp.Flip("vertical"), sp.Crop(top=1, left=3, height=90, width=99)
    after = (
        sp.Crop(top=5, left=41, height=70, width=99),
        sp.Pad(edges=3),
        IMAGENET,
        sp.Layout("CHW"),
    )
    images = [
        sp.Image.from_planes(yuv_planes("nv12", 93, 111), "nv12"),
        sp.Image(noise(99, 120, 4), "bgra"),
    ]
    assert "kernel 1 of 1" in sp.Pipeline(*before, warp, *after).explain(images, fused_device)
    assert_within_contract(warp, images, fused_device, before=before, after=after)


@pytest.mark.parametrize("turn", [sp.Flip("horizontal"), sp.Rotate90()], ids=["flip", "rotate"])
def test_a_cpu_turns_a_source_first_unless_the_warp_reads_little_of_it(fused_device, turn):
    warp = sp.Warp(
        MATRICES["rotation"], (30, 40), filter="bilinear", border="replicate", like="opencv-4"
    )
    for side, cpu_kernels in (50, 2), (120, 1):
        image, kernels = noise(side, side + 1, 3), cpu_kernels if fused_device == "cpu" else 1
        assert f"kernel 1 of {kernels}" in sp.Pipeline(turn, warp).explain(image, fused_device)
        assert_within_contract(warp, image, fused_device, before=(turn,))


@pytest.mark.parametrize("like", ["opencv-4", "opencv"])
def test_a_source_with_a_side_past_32767(fused_device, like):
    for matrix in (
        [[1, 0.01, -39_000.3], [0, 1, 0]],
        [[1, 0.01, -39_000.3], [0, 1, 0], [1e-7, 0, 1]],
    ):
        warp = sp.Warp(matrix, (6, 1200), filter="bilinear", border="constant", like=like)
        image = noise(6, 40_000, 3)
        assert sp.Pipeline(warp)(image, device=fused_device).numpy()[0, :5, :900].std() > 30
        assert_within_contract(warp, image, fused_device)


def test_quads_are_rectified(fused_device):
    rng = np.random.default_rng(0)
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    quads = rng.uniform(0, 90, (24, 1, 2)) + corners * rng.uniform(20, 70, (24, 1, 2))
    quads += rng.uniform(-4, 4, quads.shape)
    rectify = sp.Rectify(filter="bicubic", border="replicate", like="opencv-4", rotate_above=1.5)
    assert_within_contract(rectify, noise(140, 150, 3), fused_device, regions=quads)


@pytest.mark.parametrize("scale", [2.0**-116, 2.0**120])
def test_the_scale_of_a_homography_changes_nothing(device, scale):
    def warped(matrix):
        warp = sp.Warp(matrix, (40, 50), filter="bilinear", border="constant", like="opencv-4")
        return sp.Pipeline(warp)(noise(60, 70, 3), device=device).numpy()

    np.testing.assert_array_equal(
        warped(np.multiply(MATRICES["tilt"], scale)), warped(MATRICES["tilt"])
    )

"""The kernels of training augmentations give the reference's bytes, without needing torch."""

import numpy as np
import pytest

from samepix.arithmetic.augment import PILLOW, V1, V2, affine
from samepix.arithmetic.augment.adjustments import MAX_ADJUSTMENTS, Adjustment
from samepix.arithmetic.augment.levels import Leveling
from samepix.arithmetic.resize.taps import Method
from samepix.core.device_traits import traits_of
from samepix.core.geometry import Orientation
from samepix.core.views import on_host
from samepix.io.inputs import gather
from samepix.io.source import ReadOptions
from samepix.kernels.lang import jit
from samepix.ops import Normalize, drawn
from samepix.pipeline.drawn import Pass, run_passes
from tests.support.noise import noise

SIZES = (1, 1), (3, 2), (5, 17), (33, 70), (70, 31)
HWC, CHW = drawn.layout("HWC"), drawn.layout("CHW")
ARGUMENTS = {
    Adjustment.BRIGHTNESS: (1.3, 0),
    Adjustment.SOLARIZE: (200, 0),
    Adjustment.SOLARIZE_ADD: (128, 30),
    Adjustment.POSTERIZE: (0.25, 4),
    Adjustment.SATURATION: (1.7, 1 - 1.7),
    Adjustment.HUE: (0.3, 0),
    Adjustment.GRAY: (0, 0),
    Adjustment.PERMUTE: (2, 0),
}


@pytest.fixture
def ieee_device(fused_device):
    if not traits_of(fused_device).has_ieee_floats:
        pytest.skip("an accelerated transform runs only on the CPU and on CUDA")
    return fused_device


def run(images, passes, device):
    return on_host(run_passes(gather(images, ReadOptions()), passes, device)).as_array()


def check(images, passes, device):
    np.testing.assert_array_equal(run(images, passes, device), run(images, passes, "reference"))


def check_each(action, numbers, device):
    """Check a step on images of many sizes and strides, with a crop and a pad after it."""
    for size in SIZES:
        whole = noise(size[0], size[1], 4, seed=size[1]) // 2 + 20
        for image in whole[..., :3].copy(), whole[::-1, :, 1:]:
            check([image], [[Pass((action, HWC), numbers)]], device)
    framed = Pass((action, drawn.reframe((1.0, 2.0, 3.0)), HWC), (*numbers, 2, 5, 80, 19))
    check([image], [[framed]], device)


def adjusting(*kinds):
    numbers = [number for kind in kinds for number in (kind, *ARGUMENTS[kind])]
    return len(kinds), *numbers, *[0] * 3 * (MAX_ADJUSTMENTS - len(kinds))


@pytest.mark.parametrize("library", [PILLOW, V1, V2])
def test_adjustments(ieee_device, library):
    image, orders = noise(40, 50, 3), np.random.default_rng(0)
    chosen = [[kind] for kind in Adjustment] + [
        orders.permutation(8)[:6].tolist() for _ in range(4)
    ]
    passes = [[Pass((drawn.adjust(library), HWC), adjusting(*kinds))] for kinds in chosen]
    check([image] * len(passes), passes, ieee_device)


def test_adjustments_after_a_core_on_rows_of_several_chunks(ieee_device):
    image = noise(6, 531, 3)  # it has every level
    resize = drawn.resize(Method("pillow-13.0", "bilinear", True))
    kinds = Adjustment.SATURATION, Adjustment.HUE, Adjustment.BRIGHTNESS
    for core, numbers in (resize, (5, 523)), (drawn.relevel(PILLOW), (Leveling.EQUALIZE, 0)):
        actions = core, drawn.adjust(PILLOW), HWC
        check([image], [[Pass(actions, (*numbers, *adjusting(*kinds)))]], ieee_device)


@pytest.mark.parametrize("library", [PILLOW, V1, V2])
def test_new_levels_and_sharpening(ieee_device, library):
    for leveling in Leveling:
        check_each(drawn.relevel(library), (leveling, 1.4), ieee_device)
    check_each(drawn.sharpen(library), (1.9,), ieee_device)


@pytest.mark.parametrize("rule", affine.PICKING_RULES + affine.PILLOW_FILTERS + affine.GRID_FILTERS)
def test_sampling(ieee_device, rule):
    matrices = [(0.9, 0.3, -2.2, -0.4, 1.1, 3.3), (1, 0.3, 0.4, 0, 1, 0), (1, 0, 0, 0.2, 1, -1.5)]
    if rule in ("stepped", *affine.BORDERS):
        matrices = [(0.7, 0, -3.1, 0, 1.3, -2) if rule == "stepped" else (1, 0, -9, 0, 1, -4)]
    for matrix in matrices:
        check_each(drawn.sample(rule), (37, 41, 1, 9, 8, 7, *matrix), ieee_device)


def test_cubic_values_that_are_almost_whole(ieee_device):
    """On a ramp or a step, fifths of a pixel give values that float32 may truncate wrongly."""
    rows, columns = np.mgrid[:40, :300]
    planes = 125 * (rows % 3), 5 * (rows + columns), 250 * (columns // 3 % 2)
    image = np.stack(planes, axis=-1).astype(np.uint8)
    for matrix in (1, 0.2, 0.1, 0, 1, 0), (1, 0, 0, 0.2, 1, -29.9), (0.8, 0.6, 0, -0.2, 1, 30):
        numbers = 40, 300, 1, 9, 8, 7, *matrix
        check([image], [[Pass((drawn.sample("bicubic"), HWC), numbers)]], ieee_device)


def test_drawn_blur(ieee_device):
    check_each(drawn.blur(1, 2), (0.5, 0.25, 0.4, 0.2, 0.1), ieee_device)


def recipe(generator, count):
    """Return the passes of a crop, a resize, a flip, a colour jitter and a normalisation."""
    resize = drawn.resize(Method("pillow-13.0", "bilinear", True))
    first = drawn.reframe(), resize, drawn.reorient(Orientation(flip_x=True)), drawn.adjust(PILLOW)
    last = drawn.adjust(PILLOW), drawn.constant(Normalize(0.5, 0.25)), CHW
    for _ in range(count):
        before, after = (adjusting(*generator.permutation(8)[:2].tolist()) for _ in range(2))
        crop = *generator.integers(0, 9, 2).tolist(), 30, int(generator.integers(31, 40))
        if generator.random() < 0.3:
            yield [Pass((*first, *last[1:]), (*crop, 24, 20, *before))]
        else:
            contrast = Pass((drawn.relevel(PILLOW), *last), (0, generator.random(), *after))
            yield [Pass((*first, HWC), (*crop, 24, 20, *before)), contrast]


def test_a_batch_whose_images_have_different_passes(ieee_device):
    images = [noise(40 + index, 50, 3, seed=index) for index in range(12)]
    check(images, list(recipe(np.random.default_rng(0), 12)), ieee_device)


@pytest.mark.run_once
def test_new_draws_neither_plan_nor_compile(monkeypatch):
    generator, images = np.random.default_rng(1), [noise(40, 50, 3)] * 40
    run(images, list(recipe(generator, 40)), "cpu")
    monkeypatch.setattr(jit, "compiled", None)
    monkeypatch.setattr("samepix.replay.rows.Rows.record", None)
    passes = list(recipe(generator, 40))
    fused = run(images, passes, "cpu")
    monkeypatch.undo()
    np.testing.assert_array_equal(fused, run(images, passes, "reference"))


@pytest.mark.run_once
def test_bands_of_a_large_image(threads):
    threads(4)
    image = noise(900, 700, 3) // 2
    for action, numbers in (drawn.relevel(PILLOW), (2, 0)), (drawn.sharpen(V2), (0.2,)):
        check([image], [[Pass((action, HWC), numbers)]], "cpu")
        check([image.swapaxes(0, 1)[:200, :90]], [[Pass((action, HWC), numbers)]], "cpu")

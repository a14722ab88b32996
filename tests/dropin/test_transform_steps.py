"""Each step that `accelerate` fuses gives the original's bytes from the original's draws."""

import pytest

pytest.importorskip("torchvision")

import numpy as np
import PIL.Image
import torch
import torchvision.transforms as v1
from torchvision import models, tv_tensors
from torchvision.transforms import v2

import samepix as sp
from samepix.dropin.torchvision import color
from tests.support.transforms import (
    INPUTS,
    MEAN,
    STD,
    as_tensor,
    assert_agree,
    pixels,
    unverified,
)

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore::UserWarning")]

FILTERS = v1.InterpolationMode
APIS = pytest.mark.parametrize("api", [v1, v2], ids=["v1", "v2"])


def check(transform, kind, seeds=range(8), exact=True, atol=0):
    fast = unverified(transform, strict=True, exact=exact)
    assert_agree(fast, transform, lambda seed: INPUTS[kind](pixels(seed)), seeds, atol)


@pytest.mark.parametrize("step", [v2.ColorJitter(0.4), v2.RandomAutocontrast(1)])
def test_a_pillow_that_rounds_runs_its_own_blends(step, monkeypatch):
    monkeypatch.setattr(color, "_pillow_rounds_blends", lambda: True)
    with pytest.raises(sp.PipelineError, match="Pillow rounds"):
        check(step, "pillow")
    check(step, "tensor")


def moves(t):
    return [
        t.RandomResizedCrop((24, 33)),
        t.RandomResizedCrop(24, (0.9, 1), (3, 4), interpolation=FILTERS.NEAREST),
        t.Compose([t.Resize(30, max_size=40), t.CenterCrop((35, 20))]),
        t.Compose([t.RandomHorizontalFlip(), t.RandomVerticalFlip(0.3)]),
        t.RandomCrop(30),
        t.RandomCrop((70, 64), padding=(1, 2, 3, 4), pad_if_needed=True, fill=7),
        t.Pad((3, -2), fill=200),
        *[t.RandomCrop(44, 5, padding_mode=mode) for mode in ("edge", "reflect", "symmetric")],
    ]


def colors(t):
    return [
        t.ColorJitter(0.9, 0, 1.5, 0.5),
        t.RandomGrayscale(0.5),
        t.Grayscale(),
        t.Grayscale(3),
        t.RandomOrder([t.RandomInvert(), t.RandomSolarize(0.7, 0.7), t.RandomHorizontalFlip()]),
        t.Compose([t.ColorJitter(0.5)] * 8),
    ]


def byte_colors(t):
    return [
        t.ColorJitter(0.4, 0.9, 0.4, 0.1),
        t.RandomChoice([t.RandomPosterize(3), t.RandomSolarize(99.5), t.RandomEqualize()]),
        t.Compose([t.RandomEqualize(1), t.RandomCrop(30)]),
        t.RandomApply([t.ColorJitter((0.3, 0.6)), t.RandomAutocontrast(1)], 0.8),
        t.RandomAdjustSharpness(0.3, 1),
        t.Compose([t.RandomAdjustSharpness(2.7, 1), t.RandomCrop(30)]),
    ]


def warps(t, filter):
    return [
        t.RandomRotation(180, filter, fill=9),
        t.RandomRotation(60, filter, expand=True, center=(5, 20)),
        t.RandomRotation((90, 90), filter, expand=True),
        t.Compose(
            [t.RandomAffine(30, (0.2, 0.3), (0.5, 2), (-9, 9, 0, 5), filter), t.CenterCrop(30)]
        ),
        t.RandomAffine(0, (0.2, 0.3), (0.7, 1.3), interpolation=filter, fill=100),
    ]


@APIS
@pytest.mark.parametrize("kind", ["pillow", "gray", "tensor", "planar", "float"])
def test_crops_resizes_flips_and_pads(api, kind):
    for transform in moves(api):
        check(transform, kind)


@APIS
@pytest.mark.parametrize("kind", ["pillow", "gray", "tensor", "gray tensor", "float"])
def test_colors(api, kind):
    for transform in colors(api) + ([] if kind == "float" else byte_colors(api)):
        check(transform, kind)


@APIS
@pytest.mark.parametrize("kind", ["pillow", "tensor"])
@pytest.mark.parametrize("step", [pytest.param(1, marks=pytest.mark.slow), 7])
def test_hue_and_saturation_of_all_colors(api, kind, step):
    levels = np.arange(0, 256, step, dtype=np.uint8)
    cube = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(-1, len(levels) ** 2, 3)
    for transform in api.ColorJitter(hue=0.5), api.ColorJitter(saturation=1):
        fast = unverified(transform, strict=True)
        assert_agree(fast, transform, lambda _: INPUTS[kind](cube), range(1 if step == 1 else 4))


@APIS
@pytest.mark.parametrize("filter", [FILTERS.NEAREST, FILTERS.BILINEAR, FILTERS.BICUBIC])
def test_pillow_warps(api, filter):
    for transform in warps(api, filter):
        check(transform, "pillow")
    check(api.RandomRotation(40, filter, fill=9), "gray")


@APIS
@pytest.mark.parametrize("filter", [FILTERS.NEAREST, FILTERS.BILINEAR])
def test_tensor_warps_are_within_a_level(api, filter):
    for transform in warps(api, filter):
        check(transform, "tensor", exact=False, atol=1)
    check(api.RandomRotation(40, filter, fill=1), "float", exact=False, atol=1e-4)


@APIS
@pytest.mark.parametrize("kind", ["pillow", "tensor", "float"])
def test_blur_is_within_a_level(api, kind):
    for size, sigma in (23, (0.1, 2)), ((3, 9), (1, 5)):
        atol = 1e-4 if kind == "float" else 1
        check(api.GaussianBlur(size, sigma), kind, range(4), exact=False, atol=atol)


@APIS
@pytest.mark.parametrize("name", ["TrivialAugmentWide", "RandAugment", "AutoAugment"])
def test_policies(api, name):
    policy = getattr(api, name)
    check(policy(), "pillow", range(40))
    check(policy(interpolation=FILTERS.BILINEAR, fill=[1, 2, 3]), "pillow", range(40, 70))
    fast = unverified(policy())
    assert_agree(fast, policy(), lambda seed: as_tensor(pixels(seed)), range(40))
    assert sp.usage(fast).accelerated > 20
    assert all("exact=False" in reason for reason in sp.usage(fast).reasons)


@APIS
def test_conversions_normalizing_and_erasing(api):
    for value in 0, "random", (0.1, 0.2, 0.3):
        erase = api.RandomErasing(0.8, value=value)
        check(api.Compose([api.ToTensor(), api.Normalize(MEAN, STD), erase]), "pillow")
    for dtype in torch.float32, torch.float16:
        floats = [api.ConvertImageDtype(dtype), api.Normalize(MEAN, STD)]
        check(api.Compose([api.PILToTensor(), api.RandomErasing(value=3.7), *floats]), "pillow")
    check(api.Compose([api.ToPILImage(), api.Resize(20), api.ToTensor()]), "tensor")
    transform = api.Compose([api.ToTensor(), api.RandomHorizontalFlip()])
    assert_agree(unverified(transform, strict=True), transform, pixels)


def test_steps_of_v2_alone():
    floats = v2.ToDtype(torch.float32, scale=True)
    for transform in (
        v2.Compose([v2.RGB(), v2.ToImage(), floats, v2.Normalize(MEAN, STD), v2.ToPureTensor()]),
        v2.RandomPhotometricDistort(),
        v2.RandomChannelPermutation(),
        v2.RandomZoomOut(fill={PIL.Image.Image: 5, tv_tensors.Mask: 1, "others": 9}),
        v2.ScaleJitter((60, 50), (0.3, 2)),
        v2.RandomShortestSize([20, 30, 99], 120),
        v2.RandomResize(20, 50),
        v2.RandomErasing(1, value=77),
    ):
        for kind in "pillow", "tensor":
            check(transform, kind)


def test_the_presets_of_weights():
    for weights in models.ResNet50_Weights, models.detection.SSD300_VGG16_Weights:
        for kind in "pillow", "tensor":
            check(weights.DEFAULT.transforms(), kind, range(2))


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (2, 2), (3, 1), (17, 3)])
def test_tiny_images(size):
    image = PIL.Image.fromarray(pixels(3)[: size[0], : size[1]])
    for transform in (
        v2.RandAugment(3, 20, interpolation=FILTERS.BICUBIC),
        v2.Pad(7, padding_mode="reflect"),
        v2.Pad(7, padding_mode="symmetric"),
    ):
        assert_agree(unverified(transform, strict=True), transform, lambda _: image, range(12))


@pytest.mark.parametrize(
    "settings",
    [
        {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.5, "re_mode": "pixel"},
        {"auto_augment": "rand-m7-n3-mstd101-p0.9-tweights", "interpolation": "random"},
        {"auto_augment": "original", "re_prob": 0.5, "re_mode": "rand", "re_count": 3},
        {"train_crop_mode": "rkrr", "vflip": 0.5, "grayscale_prob": 0.2, "re_prob": 0.5},
        {"train_crop_mode": "rkrc", "use_prefetcher": True},
        {"is_training": False, "crop_mode": "border"},
    ],
)
def test_timm(settings):
    create_transform = pytest.importorskip("timm.data").create_transform
    settings = {"is_training": True, "interpolation": "bicubic"} | settings
    check(
        create_transform(32, **settings), "pillow", range(60 if "auto_augment" in settings else 12)
    )


def test_open_clip():
    image_transform = pytest.importorskip("open_clip").image_transform
    jitter = {
        "color_jitter": (0.3, 0.3, 0.3, 0.1),
        "color_jitter_prob": 0.8,
        "gray_scale_prob": 0.3,
    }
    for transform in (
        image_transform(32, is_train=True, aug_cfg=jitter),
        image_transform(32, is_train=False),
        image_transform(32, is_train=False, resize_mode="longest", fill_color=8),
    ):
        for kind in "pillow", "gray":
            check(transform, kind)

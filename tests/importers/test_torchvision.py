"""Live transforms against their own results."""

import numpy as np
import PIL.Image
import pytest
import torch
from torchvision import models, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

import samepix as sp
from samepix.ops.contracts import FLOAT_SUMS
from tests.support.contracts import IMAGENET
from tests.support.libraries import PILLOW
from tests.support.pictures import assert_gives, pictures
from tests.support.tensors import TORCHVISION, as_tensor

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore:The transform `ToTensor")]
both = pytest.mark.parametrize("t", [v1, v2], ids=["v1", "v2"])

EITHER = {
    "classifier": lambda t: [t.Resize(48), t.CenterCrop(41), t.ToTensor(), t.Normalize(*IMAGENET)],
    "capped": lambda t: [t.Resize(40, Mode.BICUBIC, max_size=61), t.PILToTensor()],
    "numbered-filter": lambda t: [t.Resize((20, 33), PIL.Image.LANCZOS), t.ToTensor()],
    "nearest-exact": lambda t: [t.Resize([29], Mode.NEAREST_EXACT), t.ToTensor()],
    "crop-pads": lambda t: [
        t.ToTensor(),
        t.Normalize(0.5 * torch.ones(3), [0.2]),
        t.CenterCrop(40),
    ],
    "pad-2": lambda t: [t.Pad([1, 2], fill=7.9), t.ToTensor()],
    "pad-4": lambda t: [t.Pad((1, 2, 3, 4), fill=(9, 8, 7)), t.PILToTensor(), t.Pad(2, 3)],
    "pad-floats": lambda t: [t.ToTensor(), t.Pad([3], 0.25), t.Normalize(*IMAGENET)],
    "gray": lambda t: [t.Grayscale(), t.Resize(24), t.ToTensor(), t.Normalize([0.1], [0.3])],
    "gray-3": lambda t: [t.Grayscale(3), t.ToTensor(), t.Normalize(*IMAGENET)],
    "gray-bytes": lambda t: [t.PILToTensor(), t.Grayscale(), t.Pad(1, 9)],
    "gray-floats": lambda t: [t.ToTensor(), t.Grayscale(3), t.Normalize(*IMAGENET)],
    "gray-last": lambda t: [t.ToTensor(), t.Normalize([0.4], [0.3]), t.Grayscale()],
    "gray-twice": lambda t: [t.PILToTensor(), t.Grayscale(3), t.Grayscale(), t.Grayscale(3)],
    "converted": lambda t: [
        t.PILToTensor(),
        t.ConvertImageDtype(torch.float),
        t.Normalize(*IMAGENET),
    ],
    "halves": lambda t: [t.PILToTensor(), t.ConvertImageDtype(torch.half), t.Normalize(*IMAGENET)],
    "twice": lambda t: [t.ToTensor(), t.Normalize(*IMAGENET), t.Normalize([0.3], [0.7])],
    "nearest-tensor": lambda t: [t.PILToTensor(), t.Resize(21, Mode.NEAREST)],
    "back-to-pillow": lambda t: [t.PILToTensor(), t.ToPILImage(), t.Resize(21), t.ToTensor()],
    "nested": lambda t: [t.Compose([t.Resize(30)]), torch.nn.Sequential(t.CenterCrop(9))],
}
FLOATS = v2.ToDtype(torch.float32, scale=True)
V2 = {
    "recommended": [
        v2.ToImage(),
        v2.ToDtype(torch.uint8, scale=True),
        v2.Resize(48),
        v2.CenterCrop(41),
        FLOATS,
        v2.Normalize(*IMAGENET),
        v2.ToPureTensor(),
    ],
    "no-antialias": [v2.ToImage(), v2.Resize((30, 17), Mode.BICUBIC, antialias=False)],
    "longer": [v2.Resize(None, max_size=50), v2.RGB(), v2.Identity(), v2.ToImage()],
    "gray-to-rgb": [v2.Grayscale(), v2.ToImage(), v2.RGB(), FLOATS],
    "unscaled": [v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([120.5] * 3, [57] * 3)],
    "integers": [v2.ToImage(), v2.ToDtype(torch.int32)],
    "tensor-passes": [v2.PILToTensor(), v2.ToTensor()],
    "by-class": [
        v2.Pad(1, {PIL.Image.Image: 5, tv_tensors.Image: 6}),
        v2.ToImage(),
        v2.Pad(1, {tv_tensors.Mask: 255, torch.Tensor: 4, "others": 8}),
        v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True),
    ],
}


def assert_imports(transform, feed=PIL.Image.fromarray, **options):
    pipe = sp.load(transform, **options)
    for rgb in pictures():
        assert_gives(pipe, rgb, np.asarray(transform(feed(rgb))))


def assert_near(transform, bound, feed=PIL.Image.fromarray, **options):
    pipe = sp.load(transform, **options)
    for rgb in pictures():
        actual, expected = pipe(rgb, device="reference").numpy()[0], transform(feed(rgb)).numpy()
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert np.abs(actual.astype(float) - expected).max() <= bound.tolerance(expected)


@both
@pytest.mark.parametrize("case", EITHER)
def test_same_bytes(t, case):
    assert_imports(t.Compose(EITHER[case](t)))


@pytest.mark.parametrize("case", V2)
def test_same_bytes_in_v2(case):
    assert_imports(v2.Compose(V2[case]))


@pytest.mark.parametrize(
    "weights",
    [
        models.ResNet50_Weights.IMAGENET1K_V2,
        models.EfficientNet_B0_Weights.IMAGENET1K_V1,
        models.segmentation.LRASPP_MobileNet_V3_Large_Weights.DEFAULT,
        models.detection.SSD300_VGG16_Weights.DEFAULT,
    ],
    ids=str,
)
def test_weights(weights):
    transform = weights.transforms()
    for rgb in pictures([(75, 75), (40, 71)]):
        image = PIL.Image.fromarray(rgb)
        assert_gives(sp.load(transform), image, transform(image).numpy(), "cpu")


@both
@pytest.mark.parametrize(
    ("mode", "antialias"), [(Mode.BILINEAR, True), (Mode.BICUBIC, True), (Mode.BICUBIC, False)]
)
def test_floats_are_resized_exactly(t, mode, antialias):
    assert_imports(t.Compose([t.ToTensor(), t.Resize(37, mode, antialias=antialias)]))


@both
def test_plain_bilinear_of_floats_is_within_the_bound(t):
    assert_near(t.Compose([t.ToTensor(), t.Resize(37, antialias=False)]), FLOAT_SUMS)


def test_weights_on_a_tensor_of_bytes(device):
    transform = models.ResNet50_Weights.IMAGENET1K_V2.transforms()
    pipe = sp.load(transform, like=TORCHVISION)
    for rgb in pictures([(300, 411)]):
        tensor = as_tensor(rgb).contiguous()
        assert_gives(pipe, sp.Image(tensor, "rgb", axes="CHW"), transform(tensor).numpy(), device)


def test_v1_resizes_a_tensor_of_bytes_as_floats():
    resize = v1.Resize(37, Mode.BICUBIC)
    assert_imports(resize, as_tensor, like=TORCHVISION)


def test_fed_tensors():
    assert_imports(v2.Compose([v2.Resize(37), v2.CenterCrop(30)]), as_tensor, like=TORCHVISION)
    only_for_tensors = torch.nn.Sequential(v2.Resize(37), FLOATS, v2.Normalize(*IMAGENET))
    assert_imports(only_for_tensors, as_tensor)
    assert "fed tensors" in sp.load(only_for_tensors).explain()


def test_fed_arrays():
    assert_imports(v1.Compose([v1.ToPILImage(), v1.Resize(30), v1.ToTensor()]), np.asarray)


def test_one_mean_keeps_a_gray_image_gray():
    digits = v1.Compose([v1.Resize(28), v1.ToTensor(), v1.Normalize((0.1307,), (0.3081,))])
    image = PIL.Image.fromarray(pictures()[0]).convert("L")
    assert_gives(sp.load(digits), image, digits(image).numpy())


def test_like_names_the_resize_before_the_conversion():
    transform = v2.Compose([v2.Resize(9), v2.ToImage(), v2.Resize(5)])
    for like, resolved in (None, PILLOW), ("pillow-11.3", "pillow-11.3"):
        on_tensors = None if like else ("torchvision", "bilinear", True)
        assert sp.load(transform, like=like).ops[1:3] == (
            sp.Resize(shorter=9, filter="bilinear", like=resolved, on_tensors=on_tensors),
            sp.Resize(shorter=5, filter="bilinear", like="torchvision"),
        )
    assert f"installed Pillow, {PIL.__version__}" in sp.load(transform).explain()


class Resize(v1.Resize):
    def forward(self, image):
        raise AssertionError("loading called a transform")


def to_rgb(image):
    raise AssertionError("loading called a function")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([v1.RandomResizedCrop(9)], "'RandomResizedCrop' is random"),
        ([v2.RandomApply([v2.Resize(9)])], "'RandomApply' is random"),
        ([v2.ColorJitter(0.1)], "'ColorJitter' is random"),
        ([v1.TrivialAugmentWide()], "'TrivialAugmentWide' is random"),
        ([v1.FiveCrop(9)], "'FiveCrop' is not understood.*custom="),
        ([v1.Lambda(to_rgb)], "'Lambda' is not understood"),
        ([to_rgb], "'to_rgb' is not understood"),
        ([Resize(9)], "'Resize' is not understood"),
        ([v1.Pad(1, padding_mode="reflect")], "padding_mode='reflect'.*custom="),
        ([v2.Pad([-1, 2])], "crops"),
        ([v2.ToImage(), v2.ToDtype(torch.half), v2.Grayscale()], "Grayscale: a float16 tensor"),
        ([v1.ToTensor(), v1.ConvertImageDtype(torch.uint8)], "float32 to uint8"),
        ([v2.ToImage(), v2.ToDtype(torch.float64)], "uint8 to float64"),
        ([v1.PILToTensor(), v1.Normalize(*IMAGENET)], "Normalize takes floats"),
        ([models.video.R3D_18_Weights.DEFAULT.transforms()], "'VideoClassification' is not"),
    ],
)
def test_refusals(steps, message):
    with pytest.raises(sp.PipelineError, match=message):
        sp.load(v1.Compose(steps))


def test_weights_are_not_their_transform():
    with pytest.raises(sp.PipelineError, match=r"load weights\.transforms\(\)"):
        sp.load(models.ResNet18_Weights.DEFAULT)


def test_custom_gets_a_step_s_attributes():
    custom = {"RandomHorizontalFlip": lambda step: [sp.Flip("horizontal")] * int(step["p"])}
    assert_imports(v1.Compose([v1.RandomHorizontalFlip(1), v1.ToTensor()]), custom=custom)


def test_timm_s_transform():
    from timm.data import create_transform

    assert_imports(create_transform(48, interpolation="bicubic"))

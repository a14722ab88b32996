"""An accelerated transform as a whole: files, targets, batches, passing on, pickles and workers."""

import copy
import logging
import os
import pickle
import sys
from functools import partial

import pytest

pytest.importorskip("torchvision")

import PIL.Image
import PIL.ImageFile
import PIL.ImageOps
import torch
import torchvision.transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import pil_loader
from torchvision.transforms import v2

import samepix as sp
from tests.support.transforms import (
    INPUTS,
    MEAN,
    STD,
    as_tensor,
    assert_agree,
    assert_same,
    generator_states,
    pixels,
    seed_all,
    unverified,
)

pytestmark = pytest.mark.peers

TO_FLOATS = v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)
RECIPE = v2.Compose(
    [
        v2.RandomResizedCrop(32),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
        *TO_FLOATS,
        v2.RandomErasing(value="random"),
    ]
)


def photo(seed):
    return PIL.Image.fromarray(pixels(seed))


def seeded(function, *arguments):
    seed_all(5)
    return function(*arguments), generator_states()


@pytest.fixture(scope="module")
def fast():
    return sp.accelerate(RECIPE, strict=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    (root / "class").mkdir()
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    kinds = "RGB.jpg", "L.jpg", "CMYK.jpg", "RGBA.png", "P.png", "I;16.png", "RGB.webp", "RGB.bmp"
    for seed, kind in enumerate(kinds):
        image = photo(seed).convert("L" if kind[0] == "I" else "RGB").convert(kind.split(".")[0])
        image.save(root / "class" / kind, exif=exif)
    return root


def test_building_leaves_the_generators_alone_and_calls_no_step_of_the_user():
    calls = []
    transform = v1.Compose([v1.RandomCrop(9), v1.Lambda(calls.append), v1.RandomOrder([v1.Pad(1)])])
    before = generator_states()
    sp.accelerate(transform)
    assert (generator_states(), calls) == (before, [])


def test_files_are_read_as_image_folder_reads_them(fast, folder):
    upright = unverified(RECIPE, orient=True, strict=True)
    for path in sorted((folder / "class").iterdir()):
        expected, _ = seeded(RECIPE, pil_loader(path))
        for file in path, str(path), path.read_bytes():
            assert_same(seeded(fast, file)[0], expected)
        with PIL.Image.open(path) as image:
            if image.mode == "RGB":
                assert_same(seeded(fast, image)[0], expected)
            expected, _ = seeded(RECIPE, PIL.ImageOps.exif_transpose(image).convert("RGB"))
        assert_same(seeded(upright, path)[0], expected)
    with pytest.raises(FileNotFoundError):
        fast(folder / "missing.jpg")


def test_a_truncated_file_is_up_to_pillow(folder, tmp_path, monkeypatch):
    data, fast = (folder / "class" / "RGB.jpg").read_bytes(), unverified(RECIPE)
    (path := tmp_path / "cut.jpg").write_bytes(data[:-500])
    with pytest.raises(OSError, match="truncated"):
        fast(path)
    monkeypatch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert_same(seeded(fast, path)[0], seeded(RECIPE, pil_loader(path))[0])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_data_loader_gives_the_same_batches(fast, folder, workers):
    def batches(dataset):
        return list(torch.utils.data.DataLoader(dataset, 3, shuffle=True, num_workers=workers))

    ours, theirs = ImageFolder(folder, fast, loader=str), ImageFolder(folder, RECIPE)
    assert_same(seeded(batches, ours)[0], seeded(batches, theirs)[0])


def collate_files(fast, samples):
    return [fast.batch([path for path, _ in samples])]


@pytest.mark.skipif(sys.platform != "linux", reason="only there is shared memory reused")
@pytest.mark.parametrize("in_collate", [False, True])
def test_a_worker_reuses_only_the_batches_that_were_dropped(folder, in_collate):
    transform = v2.Compose([v2.RandomResizedCrop(224), *TO_FLOATS])
    fast, files = unverified(transform), set()

    def some_images(dataset, collate_fn=None):
        """Keep a view of every fifth batch. The files of shared memory are told apart by inode."""
        batches, kept = [[0, 3], [1, 0]] * 10, []
        settings = {"batch_sampler": batches, "collate_fn": collate_fn, "num_workers": 1}
        files.clear()
        for index, (batch, *_) in enumerate(torch.utils.data.DataLoader(dataset, **settings)):
            assert type(batch) is torch.Tensor
            files.add(os.fstat(batch.untyped_storage()._get_shared_fd()).st_ino)
            kept.append(batch[1] if index % 5 == 0 else batch[1].clone())
        return kept

    expected, _ = seeded(some_images, ImageFolder(folder, transform))
    collate = partial(collate_files, fast) if in_collate else None
    dataset = ImageFolder(folder, None if in_collate else fast, loader=str)
    assert_same(seeded(some_images, dataset, collate)[0], expected)
    assert 4 < len(files) < 14


def test_a_batch_is_the_stack_of_single_calls(fast, folder, threads, monkeypatch):
    threads(3)
    monkeypatch.setattr("samepix.dropin.torchvision.transform._CHUNK_PIXELS", 2000)
    paths = sorted((folder / "class").iterdir())
    images = [photo(seed) for seed in range(6)] + [as_tensor(pixels(seed)) for seed in range(6)]
    stacked = seeded(lambda: torch.stack([RECIPE(x) for x in [*images, *map(pil_loader, paths)]]))
    found = seeded(fast.batch, [*images, *paths])
    assert_same(found[0], stacked[0])
    assert found[1] == stacked[1]


def test_a_step_of_the_user_may_reuse_its_memory_within_a_batch():
    reusing = v2.Lambda(torch.empty(3, 20, 20, dtype=torch.uint8).copy_)
    transform = v2.Compose([v2.RandomCrop(20), v2.PILToTensor(), reusing, *TO_FLOATS])
    expected, _ = seeded(lambda: torch.stack([transform(photo(seed)) for seed in range(3)]))
    assert_same(seeded(unverified(transform).batch, list(map(photo, range(3))))[0], expected)


@pytest.mark.parametrize("return_type", ["Tensor", "TVTensor"])
def test_batches_have_the_class_that_torch_would_give(folder, return_type):
    transform = v2.Compose([v2.Resize((224, 224)), *TO_FLOATS])
    fast = unverified(transform)
    with tv_tensors.set_return_type(return_type):
        assert_same(fast.batch([photo(0)]), torch.stack([transform(photo(0))]))
        loaders = [
            torch.utils.data.DataLoader(ImageFolder(folder, each), 2, sampler=[0, 1], num_workers=1)
            for each in (fast, transform)
        ]
        assert_same(*map(list, loaders))


def test_batches_that_cannot_be_stacked(fast):
    with pytest.raises(sp.InputError, match=r"image 1: .* cannot be stacked"):
        unverified(v1.ToTensor()).batch([photo(0), photo(1)])
    with pytest.raises(sp.PipelineError, match="ToTensor"):
        unverified(v1.CenterCrop(4)).batch([photo(0)])
    for images in [], "cat.jpg", iter([photo(0)]):
        with pytest.raises(sp.InputError, match="list of images"):
            fast.batch(images)
    with pytest.raises(PIL.UnidentifiedImageError, match="image 1 of the batch"):
        fast.batch([photo(0), b"not an image"])


def test_dtype_is_that_of_a_cast_at_the_end():
    for transform in RECIPE, v2.Compose([RECIPE, v2.Lambda(lambda x: x * 2)]):
        fast = unverified(transform, dtype="bfloat16", device="cpu")
        assert_agree(fast, lambda image: transform(image).to(torch.bfloat16), photo)  # noqa: B023
        assert fast.batch([photo(0)]).dtype == torch.bfloat16
    with pytest.raises(sp.PipelineError, match="returns a Pillow image"):
        unverified(v1.CenterCrop(4), dtype="float16")(photo(0))


def test_steps_of_the_user_run_between_fused_parts(caplog):
    class Noise(v2.RandomInvert):
        def forward(self, image):
            return image + torch.rand(1)

    transform = v2.Compose([RECIPE, Noise(), v2.RandomVerticalFlip()])
    fast = sp.accelerate(transform)
    with caplog.at_level(logging.WARNING, "samepix"):
        assert_agree(fast, transform, photo, range(3))
    usage = sp.usage(fast)
    assert (usage.accelerated, usage.passed_on, len(caplog.records)) == (0, 3, 1)
    assert usage.reasons == {"Noise: it is not one of the steps that samepix knows": 3}
    assert "Noise: original" in repr(fast)
    assert "RandomVerticalFlip: fused" in repr(fast)
    assert_same(
        seeded(fast.batch, [photo(0)] * 3)[0],
        seeded(lambda: torch.stack([transform(photo(0)) for _ in range(3)]))[0],
    )
    with pytest.raises(sp.PipelineError, match="Noise: samepix cannot run it"):
        sp.accelerate(transform, strict=True)


@pytest.mark.parametrize("api", [v1, v2])
def test_float_sums_stay_the_originals(api):
    steps = [api.RandomResizedCrop(32), api.GaussianBlur(9), api.RandomRotation(30), api.Pad(1)]
    transform = api.Compose(steps)
    fast = unverified(transform)
    for kind in "pillow", "tensor", "planar":
        assert_agree(fast, transform, lambda seed: INPUTS[kind](pixels(seed)))  # noqa: B023
    assert [reason.split(":")[0] for reason in sp.usage(fast).reasons] == [
        "GaussianBlur",
        "RandomRotation",
    ]
    with pytest.raises(sp.PipelineError, match="exact=False"):
        unverified(transform, strict=True)


def test_other_inputs_are_passed_on():
    transform = v2.Compose([v2.RandomResizedCrop(20), v2.RandomHorizontalFlip()])
    fast = unverified(transform)
    for convert in (
        lambda seed: photo(seed).convert("RGBA"),
        lambda seed: photo(seed).convert("P"),
        lambda seed: as_tensor(pixels(seed))[None],
        lambda seed: as_tensor(pixels(seed)).double(),
        lambda seed: tv_tensors.Video(as_tensor(pixels(seed))[None]),
    ):
        assert_agree(fast, transform, convert, range(2))
    assert sp.usage(fast).accelerated == 0
    with pytest.raises(sp.PipelineError, match="mode RGBA"):
        unverified(transform, strict=True)(photo(0).convert("RGBA"))


@pytest.mark.parametrize("api", [v1, v2])
def test_the_original_gets_tensors_in_its_own_memory_order(api):
    def standardize(image):
        return (image - image.mean()) / image.std()

    for move in (
        api.RandomCrop(30),
        api.Resize(30),
        api.RandomResizedCrop(30),
        api.Pad(2),
        api.ColorJitter(0.3, 0, 0.3, 0.1),
    ):
        steps = [api.PILToTensor(), move, api.ConvertImageDtype(torch.float32)]
        transform = api.Compose([*steps, api.Lambda(standardize)])
        assert_agree(unverified(transform), transform, photo, range(4))


def test_a_step_of_the_user_sees_the_metadata(folder):
    transform = v1.Compose([v1.Resize(30), v1.Lambda(PIL.ImageOps.exif_transpose)])
    for name in "RGB.jpg", "RGBA.png":
        image = pil_loader(path := folder / "class" / name)
        assert transform(image).size != transform.transforms[0](image).size
        for given in path, image:
            assert_same(unverified(transform)(given), transform(image))
        upright = PIL.ImageOps.exif_transpose(image)
        assert_same(unverified(transform, orient=True)(path), transform(upright))


def test_what_cannot_be_accelerated_is_refused():
    for device, cause in ("vulkan", "cannot be on vulkan"), ("reference", "cannot run on"):
        with pytest.raises(sp.DeviceError, match=cause):
            sp.accelerate(RECIPE, device=device)
    with pytest.raises(sp.PipelineError, match=r"not a list; .* Compose"):
        sp.accelerate(RECIPE.transforms)
    blurring = pytest.importorskip("timm.data").auto_augment_transform("3a", {})
    assert "GaussianBlurRand: original" in repr(unverified(blurring))
    with pytest.raises(sp.PipelineError, match="timm's GaussianBlurRand"):
        unverified(blurring, strict=True)


def test_errors_are_the_originals():
    for transform in v1.RandomCrop(500), v2.RandomCrop(500), v2.Normalize(MEAN, STD):
        with pytest.raises((ValueError, TypeError)) as theirs:
            transform(photo(0))
        with pytest.raises(theirs.type) as ours:
            unverified(transform)(photo(0))
        assert str(ours.value) == str(theirs.value)


def test_a_step_that_differs_is_left_to_the_original(monkeypatch):
    monkeypatch.setattr(v1.functional, "invert", lambda image: image)
    transform = v1.Compose([v1.RandomCrop(9), v1.RandomInvert(1)])
    fast = sp.accelerate(transform)
    assert_agree(fast, transform, photo)
    assert list(sp.usage(fast).reasons) == ["RandomInvert: samepix differs from this version of it"]
    assert_agree(pickle.loads(pickle.dumps(fast)), transform, photo, range(1))


def test_a_step_that_differs_only_for_masks_is_found(monkeypatch):
    kernels = v2.functional._utils._KERNEL_REGISTRY[v2.functional.crop]
    monkeypatch.setitem(kernels, tv_tensors.Mask, lambda mask, **_: mask[..., :9, :9])
    assert "RandomCrop: original" in repr(sp.accelerate(v2.RandomCrop(9)))


def test_hooks_and_other_defaults_are_honoured():
    flip = v2.RandomHorizontalFlip()
    earlier = unverified(flip)
    flip.register_forward_hook(lambda module, given, result: result.rotate(90))
    for fast in earlier, unverified(flip):
        assert_agree(fast, flip, photo)
    fast = unverified(RECIPE)
    torch.set_default_dtype(torch.float64)
    try:
        assert_agree(fast, RECIPE, photo, range(2))
    finally:
        torch.set_default_dtype(torch.float32)


def test_steps_that_are_overridden_or_added_later_are_honoured():
    hooked, overridden = v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()
    hooked.register_forward_hook(lambda module, given, result: result.rotate(90))
    transform = v2.Compose([overridden])
    fast = unverified(transform)
    overridden.forward = lambda image: image.rotate(180)
    assert_agree(fast, transform, photo)
    transform.transforms.append(hooked)
    assert_agree(fast, transform, photo)


def test_pickles_copies_and_changed_settings(fast):
    for twin in pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast), sp.accelerate(fast):
        assert_agree(twin, RECIPE, photo, range(2))
        assert sp.usage(twin).accelerated == 2
    assert b"samepix.dropin" not in pickle.dumps(fast)
    twin = copy.deepcopy(fast)
    twin.transforms[0].size = (8, 9)
    assert twin(photo(0)).shape == (3, 8, 9)
    twin.transforms = [v2.CenterCrop(5)]
    assert twin(photo(0)).size == twin.original(photo(0)).size == (5, 5)


def test_the_methods_of_a_module_keep_it_accelerated():
    fast = unverified(v2.CenterCrop(5))
    assert fast.to("cpu").eval() is fast
    assert not fast.original.training
    fast.forward(photo(0))
    assert sp.usage(fast).accelerated == 1


def detection(seed, kind="pillow", format="XYXY", dtype=torch.float32, mask_dtype=torch.uint8):
    array = pixels(seed)
    size, generator = array.shape[:2], torch.Generator().manual_seed(seed)
    corners = torch.rand(3, 4, generator=generator) * 19 + torch.tensor([0, 0, 20, 20])
    image = INPUTS[kind](array)
    return tv_tensors.Image(image) if kind == "tensor" else image, {
        "boxes": tv_tensors.BoundingBoxes(corners.to(dtype), format=format, canvas_size=size),
        "masks": tv_tensors.Mask((as_tensor(array).contiguous() // 100).to(mask_dtype)),
        "map": tv_tensors.Mask(torch.from_numpy(array[..., 0] // 9).long()),
        "points": tv_tensors.KeyPoints(corners[:, :2], canvas_size=size),
        "labels": torch.arange(3),
        "file": "cat.jpg",
    }


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"kind": "tensor", "mask_dtype": torch.bool},
        {"kind": "planar", "format": "XYWH", "dtype": torch.int64},
    ],
)
def test_targets(settings):
    fills = {tv_tensors.Mask: 2, "others": (1, 2, 3)}
    types = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    for steps in (
        [v2.RandomPhotometricDistort(), v2.RandomZoomOut(fills, (1, 2)), v2.RandomIoUCrop()],
        [v2.ScaleJitter((50, 50), (0.5, 2)), v2.RandomCrop(40, pad_if_needed=True, fill=fills)],
        [v2.RandomResizedCrop(30), v2.RandomVerticalFlip(), v2.CenterCrop(25)],
        [v2.RandomShortestSize([30, 40], interpolation="nearest-exact"), v2.Pad(2)],
    ):
        finishing = [v2.SanitizeBoundingBoxes(), v2.ToImage(), v2.ToDtype(types, scale=True)]
        transform = v2.Compose([*steps, v2.RandomHorizontalFlip(), *finishing])
        fast = unverified(transform, strict=True)
        assert_agree(fast, transform, lambda seed: detection(seed, **settings), range(5))


def test_targets_that_the_original_warps_and_plain_tensors_beside_the_image():
    transform = v2.Compose([v2.RandomAffine(20), v2.PILToTensor(), v2.RandomCrop(30)])
    assert_agree(unverified(transform), transform, detection, range(3))
    transform = v2.Compose([v2.Resize(20), v2.PILToTensor(), v2.RandomHorizontalFlip(1)])
    fast = unverified(transform)
    assert_agree(fast, transform, lambda seed: (photo(seed), photo(seed), torch.eye(3)), range(2))
    assert_agree(fast, transform, lambda seed: {"a": torch.eye(3), "b": photo(seed)}, range(2))

"""Imported pipelines, checked against their own tools."""

import json

import numpy as np
import PIL.Image
import pytest
from recipes import IMAGENET

import samepix as sp

pytestmark = pytest.mark.peers

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
v1, v2 = torchvision.transforms, pytest.importorskip("torchvision.transforms.v2")

CORRECT = {"shorter": 56, "filter": 2, "constants": IMAGENET}
MISTAKES = {
    "size": {"shorter": 64},
    "filter": {"filter": 3},
    "mean-std": {"constants": ((0.5,) * 3,) * 2},
}


def on_v2(shorter, filter, constants):
    scaling = v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
    steps = v2.Resize(shorter, filter), v2.CenterCrop(48), *scaling, v2.Normalize(*constants)
    return (transform := v2.Compose(steps)), transform


def on_v1_tensors(shorter, filter, constants):
    steps = v1.Resize(shorter, filter), v1.CenterCrop(48), v1.ConvertImageDtype(torch.float32)
    transform = v1.Compose([*steps, v1.Normalize(*constants)])
    return transform, lambda x: transform(x if torch.is_tensor(x) else v1.PILToTensor()(x))


def on_transformers(shorter, filter, constants):
    processor = pytest.importorskip("transformers").CLIPImageProcessor(
        size={"shortest_edge": shorter},
        crop_size=48,
        resample=filter,
        image_mean=constants[0],
        image_std=constants[1],
    )
    return processor, lambda image: processor(image, return_tensors="pt")["pixel_values"]


def on_timm(shorter, filter, constants):
    config = {"input_size": (3, 48, 48), "crop_pct": 48 / (shorter + 0.5)}
    config |= {"interpolation": {2: "bilinear", 3: "bicubic"}[filter]}
    config |= dict(zip(("mean", "std"), constants, strict=True))
    return (transform := pytest.importorskip("timm.data").create_transform(**config)), transform


@pytest.fixture(params=["pillow", "path", "tensor"])
def image(request, photo, photo_file):
    tensor = torch.from_numpy(photo).permute(2, 0, 1).contiguous()
    return {"pillow": PIL.Image.fromarray(photo), "path": photo_file, "tensor": tensor}[
        request.param
    ]


def opening(function):
    def run(image):
        if not isinstance(image, str):
            return function(image)
        with PIL.Image.open(image) as opened:
            return function(opened)

    return run


TOOLS = pytest.mark.parametrize("tool", [on_v2, on_v1_tensors, on_transformers, on_timm])


@TOOLS
def test_a_pipeline_agrees_with_its_tool_and_its_mistakes_are_named(tool, image, tmp_path):
    source, function = tool(**CORRECT)
    if tool is on_timm and torch.is_tensor(image):
        image = image / 255  # timm's transform does not scale a tensor
    if tool is on_transformers:
        source.save_pretrained(tmp_path)
    pipe = sp.load(tmp_path if tool is on_transformers else source)
    assert sp.check(pipe, image, devices=["cpu"], against=opening(function))
    mistaken = {kind: opening(tool(**CORRECT | changes)[1]) for kind, changes in MISTAKES.items()}
    for kind, against in mistaken.items():
        report = sp.check(pipe, image, devices=["cpu"], against=against)
        assert report.diagnosis, report
        assert [cause.kind for cause in report.diagnosis.causes] == [kind], report
        assert report.diagnosis.pipeline.ops[0] == pipe.ops[0]
        assert sp.check(report.diagnosis.pipeline, image, devices=["cpu"], against=against)


def test_float_filtering_may_round_differently_but_hides_no_mistake(photo):
    tensor = torch.from_numpy(photo).permute(2, 0, 1).contiguous()
    transform, _ = on_v1_tensors(56, 3, IMAGENET)
    pipe = sp.load(transform)
    assert sp.check(pipe, tensor, devices=["cpu"], against=transform)

    def divided_by_256(tensor):
        return v1.Normalize(*IMAGENET)(v1.Compose(transform.transforms[:2])(tensor) / 256)

    assert "divides by 256" in str(sp.check(pipe, tensor, devices=["cpu"], against=divided_by_256))


def test_a_fix_holds_for_pillow_images_and_tensors_together(photo):
    images = [PIL.Image.fromarray(photo), torch.from_numpy(photo).permute(2, 0, 1)]
    (ours, _), (theirs, _) = on_v2(**CORRECT), on_v2(**CORRECT | MISTAKES["filter"])
    report = sp.check(sp.load(ours), images, devices=["cpu"], against=theirs)
    assert report.diagnosis.pipeline == sp.load(theirs)


def test_a_batch_of_tensors_is_read_as_the_tool_reads_it(photo):
    batch = torch.from_numpy(np.stack([photo, photo[::-1]])).permute(0, 3, 1, 2)
    transform, _ = on_v2(**CORRECT)
    report = sp.check(sp.load(transform), batch, devices=["cpu"], against=transform)
    assert (bool(report), report.images) == (True, 2)


def test_swapped_channels_where_the_pipeline_has_no_convert(image):
    transform = v2.Compose([v2.Resize((40, 56)), v2.ToImage()])
    swapped = opening(lambda image: transform(image).flip(0))
    report = sp.check(sp.load(transform), image, devices=["cpu"], against=swapped)
    assert [cause.kind for cause in report.diagnosis.causes] == ["channel-order"]
    assert isinstance(report.diagnosis.pipeline.ops[0], sp.ReadAs)


def test_a_convert_after_the_resize(photo, tmp_path):
    open_clip = pytest.importorskip("open_clip")
    transform, image = open_clip.image_transform(48, is_train=False), PIL.Image.fromarray(photo)
    config = {"model_cfg": {"vision_cfg": {"image_size": 48}}, "preprocess_cfg": {}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    pipe = sp.load(tmp_path)
    assert sp.check(pipe, image, devices=["cpu"], against=transform)
    for kind, against in {
        "channel-order": lambda image: transform(PIL.Image.fromarray(photo[..., ::-1])),
        "fit": open_clip.image_transform(48, is_train=False, resize_mode="squash"),
        "mean-std": open_clip.image_transform(48, is_train=False, mean=0.5, std=0.5),
    }.items():
        report = sp.check(pipe, image, devices=["cpu"], against=against)
        assert [cause.kind for cause in report.diagnosis.causes] == [kind], report

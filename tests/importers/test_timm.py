"""`load` on timm's and open_clip's folders, against the transforms that they build from them."""

import runpy
from pathlib import Path

import numpy as np
import open_clip
import pytest
import timm
from PIL import Image
from timm.data.transforms import ResizeKeepRatio

import samepix as sp
from tests.support.contracts import shape_after, source_sizes
from tests.support.importers import ODD_SHAPES, PHOTOS, assert_same_bytes, model_folder
from tests.support.libraries import PILLOW

pytestmark = pytest.mark.peers

IMAGES = [*PHOTOS, *ODD_SHAPES]
EXAMPLE = Path(__file__).parents[2] / "examples" / "classify.py"


def assert_matches_transform(folder, transform, images=IMAGES):
    pipe = sp.load(folder, like=PILLOW)
    for image in images:
        assert_same_bytes(pipe(image), transform(image)[None])


def assert_matches_timm(folder, config, images=IMAGES):
    folder = model_folder(folder, config=config)
    model = timm.create_model(f"local-dir:{folder}", pretrained=False)
    assert_matches_transform(
        folder, timm.data.create_transform(**timm.data.resolve_model_data_config(model)), images
    )


def resnet(**data):
    return {"architecture": "test_resnet", "pretrained_cfg": data}


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(48, 48), (37, 58), (61, 32)])
@pytest.mark.parametrize("share", [0.875, 1.0, 1.15])
def test_timm_crop_modes(mode, size, share, tmp_path):
    assert_matches_timm(tmp_path, resnet(input_size=[3, *size], crop_mode=mode, crop_pct=share))


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"])
def test_timm_filters(name, tmp_path):
    constants = {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 1]}
    assert_matches_timm(tmp_path, resnet(input_size=[3, 40, 40], interpolation=name, **constants))


@pytest.mark.parametrize(
    "config",
    [
        resnet(tag="defaults"),
        resnet(crop_pct=None, test_input_size=[3, 288, 288], test_crop_pct=1.0),
        {"architecture": "test_resnet", "input_size": [3, 40, 40], "crop_pct": 0.9, "labels": []},
        *[
            {
                "architecture": "test_vit",
                "model_args": {"img_size": 64, "dynamic_img_size": is_dynamic},
                "pretrained_cfg": {"input_size": [3, 160, 160], "fixed_input_size": True},
            }
            for is_dynamic in (False, True)
        ],
    ],
    ids=str,
)
def test_timm_defaults_and_layouts(config, tmp_path):
    assert_matches_timm(tmp_path, config)


def test_timm_with_one_channel(tmp_path):
    config = resnet(input_size=[1, 40, 40], mean=[0.45], std=[0.22], crop_mode="border")
    config["model_args"] = {"in_chans": 1}
    assert_matches_timm(tmp_path, config, [image.convert("L") for image in IMAGES])
    pipe = sp.load(tmp_path)
    assert_same_bytes(pipe(np.asarray(PHOTOS[0])), pipe(PHOTOS[0].convert("L")).numpy())
    with pytest.raises(sp.PipelineError, match=r"convert\('L'\)"):
        pipe(PHOTOS[0])  # timm would give three channels


def test_every_pretrained_cfg_of_timm_loads(tmp_path):
    distinct = {}
    for name in timm.list_pretrained():
        data = timm.get_pretrained_cfg(name).to_dict()
        distinct[frozenset(data), data["crop_mode"], data["interpolation"]] = data
    for data in distinct.values():
        pipe = sp.load(model_folder(tmp_path, config={"pretrained_cfg": data}))
        assert pipe.shapes(PHOTOS[0]) == [tuple(data["input_size"])]


def test_timm_size_rule_on_many_sizes():
    for size in source_sizes(200, 1500):
        if max(size) > 20 * min(size):
            continue
        for fit, longest in [("inside", 1), ("outside", 0)]:
            expected = ResizeKeepRatio.get_params(Image.new("1", size[::-1]), (256, 438), longest)
            op = sp.Resize((256, 438), fit=fit, rounding="timm", filter="bicubic", like="pillow")
            assert shape_after(op, size) == tuple(expected)


def assert_matches_open_clip(folder, size, data):
    tower = {"layers": 1, "width": 64}
    model = {
        "embed_dim": 8,
        "vision_cfg": {**tower, "patch_size": 16, **({"image_size": size} if size else {})},
        "text_cfg": {**tower, "heads": 1, "vocab_size": 8, "context_length": 4},
    }
    folder = model_folder(folder, open_clip_config={"model_cfg": model, "preprocess_cfg": data})
    _, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    assert_matches_transform(folder, transform)


@pytest.mark.parametrize("mode", ["shortest", "longest", "squash"])
@pytest.mark.parametrize("size", [48, [37, 58]], ids=str)
@pytest.mark.parametrize("name", ["bicubic", "bilinear", "random"])
def test_open_clip_resize_modes(mode, size, name, tmp_path):
    assert_matches_open_clip(tmp_path, size, {"resize_mode": mode, "interpolation": name})


@pytest.mark.parametrize(
    ("size", "data"),
    [
        (None, {}),
        (48, {"size": 64, "mode": "RGB", "mean": [0.5, 0.5, 0.5], "std": 0.25}),
        (48, {"resize_mode": "longest", "fill_color": 127, "mean": None}),
    ],
    ids=str,
)
def test_open_clip_defaults_and_settings(size, data, tmp_path):
    assert_matches_open_clip(tmp_path, size, data)


def test_the_example_has_timms_logits(capsys):
    assert runpy.run_path(str(EXAMPLE))["main"]([]) == 0
    printed = capsys.readouterr().out
    assert "espresso" in printed
    assert "logits equal timm's own: True" in printed

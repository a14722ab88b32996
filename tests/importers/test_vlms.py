"""`load` on the configs of vision-language models, against transformers."""

import json

import numpy as np
import PIL.Image
import pytest
import torch
import transformers

import samepix as sp
from tests.support.contracts import source_sizes
from tests.support.importers import assert_same_bytes, assert_same_rows
from tests.support.libraries import PILLOW
from tests.support.noise import noise
from tests.support.tensors import TORCHVISION
from tests.support.vlms import AREAS, each_backend, each_model, original

pytestmark = pytest.mark.peers

SIZES = [*source_sizes(25, 260)[1:], (1, 1), (2, 300), (28, 28), (56, 84), (57, 83), (112, 112)]


@each_model
@each_backend
def test_many_sizes(model, backend, tmp_path):
    processor = original(model, backend)
    processor.save_pretrained(tmp_path)
    pipe, compared = sp.load(tmp_path, like=PILLOW if backend else TORCHVISION), 0
    for size in SIZES:
        image = PIL.Image.fromarray(noise(*size, 3))
        try:
            expected = processor(image, return_tensors="pt")["pixel_values"]
        except (ValueError, RuntimeError):
            continue
        assert_same_rows(pipe(image), expected)
        compared += 1
    assert compared >= len(SIZES) - 3


@each_model
def test_every_device_has_the_originals_bytes(model, fused_device, tmp_path):
    processor, image = original(model), PIL.Image.fromarray(noise(75, 181, 3))
    processor.save_pretrained(tmp_path)
    batch = sp.load(tmp_path, like=TORCHVISION)(image, device=fused_device)
    assert_same_rows(batch, processor(image, return_tensors="pt")["pixel_values"])


def test_the_grid_is_qwens(tmp_path):
    images = [PIL.Image.fromarray(noise(*size, 3)) for size in [(60, 200), (300, 90)]]
    original("Qwen2-VL").save_pretrained(tmp_path)
    batch, expected = sp.load(tmp_path, like=TORCHVISION)(images), original("Qwen2-VL")(images)
    assert_same_bytes(batch, expected["pixel_values"])
    assert batch.grid.tolist() == expected["image_grid_thw"].tolist()


@pytest.mark.parametrize("frames", [2, 3, 8])
@pytest.mark.parametrize("prefix", ["Qwen2VL", "Qwen3VL"])
def test_clips(prefix, frames, tmp_path):
    kind = getattr(transformers, f"{prefix}VideoProcessor")
    processor = kind(size=AREAS, do_sample_frames=False)
    processor.save_pretrained(tmp_path)
    pipe = sp.load(tmp_path / "video_preprocessor_config.json", like=TORCHVISION)
    for size in (70, 130), (333, 190):
        clip = noise(frames, *size, 3)
        expected = processor([torch.from_numpy(np.moveaxis(clip, 3, 1))], return_tensors="pt")
        batch = pipe(sp.Image(clip, "rgb", axes="FHWC"))
        assert_same_bytes(batch, expected["pixel_values_videos"])
        assert batch.grid.tolist() == expected["video_grid_thw"].tolist()


def test_a_live_timm_model_and_its_config():
    import timm

    model, image = timm.create_model("test_resnet"), PIL.Image.fromarray(noise(90, 171, 3))
    expected = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(image)
    for source in model, model.pretrained_cfg, timm.get_pretrained_cfg("test_resnet"):
        assert_same_rows(sp.load(source)(image), expected)


@pytest.mark.parametrize("size", [32, (24, 40)])
@pytest.mark.parametrize("mode", ["shortest", "longest", "squash"])
def test_a_live_open_clip_transform(mode, size):
    import open_clip

    transform = open_clip.image_transform(size, is_train=False, resize_mode=mode, fill_color=9)
    image = PIL.Image.fromarray(noise(90, 171, 4))
    assert_same_rows(sp.load(transform)(image), transform(image))


def test_a_crop_without_a_size_is_named(tmp_path):
    config = {"image_processor_type": "LlavaOnevisionImageProcessor", "do_center_crop": True}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    with pytest.raises(sp.PipelineError, match="crop_size is needed"):
        sp.load(tmp_path)

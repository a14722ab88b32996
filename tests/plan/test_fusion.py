"""What pipelines fuse to: the core of each stage, as `explain` reports it."""

import re

import numpy as np
import pytest

import samepix as sp
from tests.support.cases import CORES, IMAGENET, yuv_planes
from tests.support.noise import noise

PHOTO = noise(375, 500, 3)
FRAME = sp.Image.from_planes(yuv_planes("nv12", 360, 480), "nv12")
CLIP, VOLUME = (sp.Image(noise(3, 60, 90, 3), axes=axes) for axes in ("FHWC", "DHWC"))
BOXES = np.array([[10, 20, 110, 90], [200, 100, 260, 300]])
QUADS = np.array([[(10, 20), (250, 24), (250, 56), (10, 52)]], np.float32)

COPY, FIXED, LINEAR, FILTER = "copy", "fixed-point", "linear", "separable filter"
PILLOW, OPENCV = CORES["fixed"], CORES["linear"]
TORCHVISION = {"like": "torchvision", "filter": "bilinear"}
SAMPLING = {"filter": "bilinear", "border": "constant", "like": "opencv-4"}
PLANAR = [IMAGENET, sp.Layout("CHW")]
RGB, GRAY = sp.Convert("rgb"), sp.Convert("gray", source="rgb")
BLUR, SOBEL = sp.GaussianBlur(1.0, like="opencv"), sp.Sobel((0, 1), dtype="int16")
AFFINE = sp.Warp([[0.5, 0.1, 3], [-0.1, 0.5, 7]], 112, **SAMPLING)
PERSPECTIVE = sp.Warp([[1, 0.1, 3], [0, 1, 7], [1e-4, 0, 1]], 112, **SAMPLING)
RECTIFY = sp.Rectify(filter="bicubic", border="replicate", like="opencv-4", rotate_above=1.5)
SHRINK = sp.Resize((120, 160), **OPENCV)
QWEN = sp.Resize(pixels=(56 * 56, 1003520), multiple_of=28, **PILLOW)


def case(ops, *cores, image=PHOTO, regions=None, on_gpus=None):
    """A GPU keeps a resize that changes nothing, so that one kernel serves a whole batch."""
    pipe = sp.load(ops) if isinstance(ops, str) else sp.Pipeline(*ops)
    return pipe, image, regions, {"cpu": list(cores), "cuda": on_gpus or list(cores)}


def tile(rule, **settings):
    return sp.Tile(112, rule=rule, **PILLOW, **settings)


CASES = {
    "imagenet": case("imagenet", FIXED),
    "clip": case("clip", FIXED),
    "yolo": case("yolo", LINEAR),
    "yolo at its own size": case("yolo", COPY, image=noise(480, 640, 3), on_gpus=[LINEAR]),
    "yolo on nv12": case("yolo", LINEAR, image=FRAME),
    "ppocr-det": case("ppocr-det", LINEAR),
    "ppocr-det-lite": case("ppocr-det-lite", "float"),
    "clip on boxes": case("clip", FIXED, regions=BOXES),
    "letterboxed boxes": case([sp.Letterbox(128), *PLANAR], LINEAR, regions=BOXES),
    "boxes of nv12": case([RGB, SHRINK, *PLANAR], LINEAR, image=FRAME, regions=BOXES),
    "torchvision": case(
        [sp.Resize(shorter=232, **TORCHVISION), sp.CenterCrop(224), *PLANAR], FIXED
    ),
    "to half precision": case([sp.Resize(224, **PILLOW), *PLANAR, sp.Cast("float16")], FIXED),
    "normalised, then resized": case([IMAGENET, sp.Resize(224, **TORCHVISION)], COPY, "float"),
    "resized, then padded": case(
        [SHRINK, IMAGENET, sp.Pad(multiple_of=32), sp.Layout("CHW")], LINEAR
    ),
    "padded, then resized": case(
        [sp.Pad(500, align="center"), sp.Resize(224, **PILLOW), *PLANAR], COPY, FIXED
    ),
    "padded twice": case([sp.Pad(500, fill=1), sp.Pad(512, fill=2)], COPY, COPY),
    "padded, then cropped": case([sp.Pad(512), sp.CenterCrop(400), *PLANAR], COPY),
    "cropped, resized, flipped": case(
        [sp.CenterCrop(300), SHRINK, sp.Flip("horizontal"), *PLANAR], LINEAR
    ),
    "rotated twice": case([sp.Rotate90(), SHRINK, sp.Rotate90(3)], LINEAR, COPY, on_gpus=[LINEAR]),
    "gray, then resized": case([GRAY, SHRINK, sp.Normalize()], LINEAR),
    "resized, then gray": case([SHRINK, GRAY, sp.Normalize()], LINEAR),
    "nearest": case([sp.Resize(224, **CORES["pick"]), *PLANAR], "nearest"),
    "area": case([sp.Resize(224, **CORES["area"]), *PLANAR], "float"),
    "cubic": case([sp.Resize(224, **CORES["cubic"]), *PLANAR], "cubic"),
    "two resizes": case([SHRINK, sp.Resize(64, **PILLOW), *PLANAR], LINEAR, FIXED),
    "values only": case([sp.Convert("bgr", source="rgb"), *PLANAR], COPY),
    "blur": case([BLUR, *PLANAR], FILTER),
    "gray, then Sobel": case([GRAY, SOBEL], FILTER),
    "blur, then Sobel": case([BLUR, SOBEL], FILTER, FILTER),
    "resized, then blurred": case([SHRINK, BLUR, *PLANAR], LINEAR, FILTER),
    "Laplacian of a volume": case([sp.Laplacian(5, dtype="float32")], FILTER, image=VOLUME),
    "affine": case([AFFINE, *PLANAR], "bilinear affine"),
    "affine of nv12": case([RGB, AFFINE, *PLANAR], "bilinear affine", image=FRAME),
    "perspective, then padded": case([PERSPECTIVE, sp.Pad(128), *PLANAR], "bilinear perspective"),
    "resized, then warped": case([SHRINK, AFFINE], LINEAR, "bilinear affine"),
    "text lines": case(
        [RECTIFY, sp.Resize((48, None), **OPENCV), IMAGENET, sp.Pad(to_largest=True)],
        "bicubic perspective",
        LINEAR,
        regions=QUADS,
    ),
    "patches": case([QWEN, IMAGENET, sp.Patchify(14, merge=2, frames=2)], FIXED),
    "patches of a clip": case(
        [QWEN, IMAGENET, sp.Patchify(14, merge=2, frames=2)], FIXED, image=CLIP
    ),
    "llava": case(
        [tile("llava", image_grid_pinpoints=[(224, 224), (112, 336)]), *PLANAR], FIXED, FIXED
    ),
    "internvl": case([tile("internvl"), *PLANAR], FIXED, FIXED),
    "idefics3": case(
        [tile("idefics3"), *PLANAR], FIXED, COPY, FIXED, on_gpus=[FIXED, FIXED, FIXED]
    ),
    "mllama": case([tile("mllama"), *PLANAR], FIXED),
    "gemma3": case([tile("gemma3", pan_and_scan_min_crop_size=100), *PLANAR], FIXED, FIXED, FIXED),
    "tiles into patches": case(
        [tile("mllama"), IMAGENET, sp.Patchify(14, order="CHW")], FIXED, FIXED, FIXED, FIXED
    ),
}


def cores(text):
    """Return the kind of each stage's core, without its sizes."""
    lines = re.findall(r"^  core +(.*)$", text, re.MULTILINE)
    return [re.sub(r" (resample|warp)? ?(to|of) \d.*", "", line) for line in lines]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", CASES)
def test_a_pipeline_fuses_to_its_stages(name, device):
    pipe, image, regions, expected = CASES[name]
    assert cores(pipe.explain(image, device, regions=regions)) == expected[device]

"""`load` on a model's folder, against transformers' own processor from the same folder."""

import contextlib
import random

import numpy as np
import PIL.Image
import pytest
import torch
import transformers
from transformers import image_transforms, image_utils
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES
from transformers.models.dpt.image_processing_dpt import get_resize_output_image_size

import samepix as sp
from samepix.importers.transformers.classes import MODEL_TYPES, PROCESSORS
from tests.support.contracts import shape_after, source_sizes
from tests.support.importers import (
    ODD_SHAPES,
    PHOTOS,
    assert_same_bytes,
    assert_same_rows,
    model_folder,
)
from tests.support.libraries import PILLOW
from tests.support.noise import noise
from tests.support.tensors import TORCHVISION
from tests.support.vlms import SURVEY

pytestmark = pytest.mark.peers

LIKES = {"torchvision": TORCHVISION, "pil": PILLOW}
on_both_backends = pytest.mark.parametrize("backend", LIKES)


def square(side):
    return {"height": side, "width": side}


def both(folder, backend):
    theirs = transformers.AutoImageProcessor.from_pretrained(folder, backend=backend)
    assert theirs.backend == backend
    return sp.load(folder, like=LIKES[backend]), theirs


def assert_matches_processor(folder, backend, images):
    pipe, processor = both(folder, backend)
    for image in images:
        assert_same_bytes(pipe(image), processor(image, return_tensors="pt")["pixel_values"])


def assert_config_matches(folder, backend, prefix, settings, images):
    config = {"image_processor_type": f"{prefix}ImageProcessor", **settings}
    assert_matches_processor(model_folder(folder, preprocessor_config=config), backend, images)


def names(prefixes):
    return [f"{prefix}ImageProcessor" for prefix in prefixes.split()]


# With their default settings, no single pipeline gives the result of these.
NEED_ACCELERATE = names(
    "DeepseekOcr2 DeepseekVLHybrid EfficientLoFTR Inkling2 Lfm2Vl LightGlue Nougat Owlv2 "
    "Phi4Multimodal PPFormulaNet PPOCRV5ServerRec PPOCRV6SmallRec Step3p7 SuperGlue Swin2SR "
    "UnlimitedOcr VitPose"
)
WITHOUT_BACKENDS = names("Emu3 VideoLlava Vivit")


def assert_gives_its_pixels(pipe, processor):
    expected, batch = processor(PHOTOS[0], return_tensors="pt"), pipe(PHOTOS[0])
    if not torch.is_tensor(expected):  # Idefics returns the bare tensor
        expected = next(expected[key] for key in expected if key.startswith("pixel_values"))
    if expected.dtype == torch.bfloat16:
        assert batch.dtype == "bfloat16"
        batch, expected = torch.from_dlpack(batch).float(), expected.float()
    assert_same_rows(batch, expected)


@pytest.mark.parametrize("name", NEED_ACCELERATE)
def test_a_class_that_is_not_one_pipeline_is_refused(name, tmp_path):
    folder = model_folder(tmp_path, preprocessor_config={"image_processor_type": name})
    with pytest.raises(sp.PipelineError, match=r"no single pipeline .* use accelerate"):
        sp.load(folder)


@pytest.mark.parametrize("name", WITHOUT_BACKENDS)
def test_a_class_without_backends_needs_no_like(name, tmp_path):
    folder = model_folder(tmp_path, preprocessor_config={"image_processor_type": name})
    assert_gives_its_pixels(sp.load(folder), getattr(transformers, name).from_pretrained(folder))


def test_a_timm_wrapper():
    config = {"input_size": (3, 64, 64), "interpolation": "bicubic", "crop_pct": 0.9}
    processor = transformers.TimmWrapperImageProcessor(config, architecture="resnet18")
    assert_gives_its_pixels(sp.load(processor), processor)


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        (name, backend)
        for name in PROCESSORS
        if name not in (*NEED_ACCELERATE, *WITHOUT_BACKENDS, "TimmWrapperImageProcessor")
        for backend, suffix in [("torchvision", ""), ("pil", "Pil")]
        if hasattr(transformers, name + suffix)
    ],
)
def test_each_class_with_its_defaults_and_as_it_saves_itself(name, backend, tmp_path):
    config = {"image_processor_type": name, **({"apply_ocr": False} if "LayoutLM" in name else {})}
    folder = model_folder(tmp_path, preprocessor_config=config)
    pipe, processor = both(folder, backend)
    assert_gives_its_pixels(pipe, processor)
    processor.save_pretrained(folder)
    assert sp.load(folder, like=LIKES[backend]) == pipe
    pipe.save(tmp_path / "pipe.json")
    assert sp.load(tmp_path / "pipe.json") == pipe


@on_both_backends
@pytest.mark.parametrize(
    "prefix",
    [
        *("BridgeTower", "Cohere2Vision", "Cosmos3Edge", "DeepseekVL", "Gemma4", "Glm46V"),
        *("Glm4v", "Glmga", "GlmImage", "Idefics2", "Janus", "Kimi_K25", "Llava", "LlavaNext"),
        *("Mask2Former", "MaskFormer", "Ovis2_5", "PaddleOCRVL", "Perceiver", "TextNet"),
        *("UltraVBert", "Vilt", "Yolos"),
    ],
)
def test_classes_with_their_own_size_rule_and_random_settings(prefix, backend, tmp_path):
    """A config or an image that either side refuses is skipped."""
    name = f"{prefix}ImageProcessor"
    kind = getattr(transformers, name + ("Pil" if backend == "pil" else ""), None)
    if kind is None:
        pytest.skip("transformers has no such backend for this class")
    draw, compared = random.Random(name), 0
    for _ in range(6):
        _, settings = SURVEY["drawn_call"](kind(), draw)
        del settings["return_tensors"]
        config = {"image_processor_type": name, "background_color": [9, 9, 9], **settings}
        if prefix not in ("Janus", "DeepseekVL"):
            del config["background_color"]
        folder = model_folder(tmp_path, preprocessor_config=config)
        for image in [SURVEY["drawn_image"](draw) for _ in range(3)]:
            try:
                expected = kind.from_pretrained(folder)(image, return_tensors="pt")
            except Exception:
                continue
            with contextlib.suppress(sp.PipelineError):
                batch = sp.load(folder, like=LIKES[backend])(image, device="reference")
                assert_same_rows(batch, expected["pixel_values"])
                compared += 1
    assert compared


@on_both_backends
@pytest.mark.parametrize(
    "prefix",
    [
        *("Beit", "Bit", "Blip", "CLIP", "ConvNext", "DPT", "DeiT", "Detr", "MobileNetV1"),
        *("MobileNetV2", "OwlViT", "Pvt", "RTDetr", "Sam", "Segformer", "Siglip", "ViT"),
    ],
)
def test_classes_with_every_shared_step_switched_on(prefix, backend, tmp_path):
    """Classes differ in which switches they heed."""
    size = {"Sam": {"longest_edge": 45}, "ConvNext": {"shortest_edge": 45}}
    settings = {
        **dict.fromkeys(["do_center_crop", "do_pad", "do_normalize", "do_convert_rgb"], True),
        "size": size.get(prefix, {"height": 45, "width": 38}),
        "crop_size": {"height": 32, "width": 41},
        "pad_size": square(50),
        **({"size_divisor": 7} if prefix == "DPT" else {}),
    }
    assert_config_matches(tmp_path, backend, prefix, settings, ODD_SHAPES[:3])


SETTINGS = [
    *[("ViT", {"size": 40, "resample": number}) for number in range(4)],
    ("ViT", {"size": [30, 41]}),
    ("ViT", {"size": 40, "default_to_square": False}),
    ("ViT", {"size": {"max_height": 49, "max_width": 75}}),
    ("ViT", {"size": {"shortest_edge": 40, "longest_edge": 55}}),
    ("ViT", {"size": {"shortest_edge": 55, "longest_edge": 40}}),
    ("ViT", {"do_resize": False}),
    ("ViT", {"do_resize": None, "do_normalize": None}),
    ("ViT", {"size": 40, "do_rescale": False, "image_mean": [120, 110, 100], "image_std": 57.3}),
    ("ViT", {"size": 40, "do_rescale": False, "do_normalize": False}),
    *[
        ("ViT", {"do_resize": False, "rescale_factor": factor, "do_normalize": normalizes})
        for factor in (0.0078, 1 / 127.5, 0.00392156862, 1)
        for normalizes in (True, False)
    ],
    ("DeiT", {"size": 48, "crop_size": 41}),
    ("DeiT", {"size": 30, "crop_size": [35, 21]}),
    ("Beit", {"size": 48, "crop_size": 41, "do_center_crop": True, "reduce_labels": True}),
    ("CLIP", {"size": 41, "crop_size": 41}),
    ("CLIP", {"size": 30, "crop_size": 45}),
    ("CLIP", {"size": 41, "use_square_size": True, "do_center_crop": False}),
    ("CLIP", {"size": 41, "use_square_size": False, "do_center_crop": False}),
    ("Siglip", {"size": 40}),
    ("Bit", {"size": {"shortest_edge": 48}, "crop_size": square(42)}),
    ("ConvNext", {"size": 42}),
    ("ConvNext", {"size": 42, "crop_pct": 0.95}),
    ("ConvNext", {"size": 42, "crop_pct": 1.2}),
    ("Detr", {"size": 40, "max_size": 67}),
    ("Detr", {"size": 40}),
    ("Detr", {"size": {"max_height": 60, "max_width": 49}, "pad_size": square(64)}),
    ("Sam", {"size": {"longest_edge": 61}, "pad_size": square(64)}),
    ("Sam", {"size": {"longest_edge": 61}, "do_pad": False}),
    ("Segformer", {"size": 40, "reduce_labels": True}),
    ("DPT", {"size": 40, "ensure_multiple_of": 16}),
    ("DPT", {"size": square(70), "keep_aspect_ratio": True, "ensure_multiple_of": 14}),
    ("DPT", {"size": {"height": 40, "width": 90}, "keep_aspect_ratio": True}),
    ("DPT", {"do_resize": False, "do_pad": True, "size_divisor": 14, "do_rescale": False}),
]


@on_both_backends
@pytest.mark.parametrize(("prefix", "settings"), SETTINGS, ids=str)
def test_settings_and_old_spellings(prefix, settings, backend, tmp_path):
    assert_config_matches(tmp_path, backend, prefix, settings, [PHOTOS[0], *ODD_SHAPES])


@pytest.mark.parametrize("number", [4, 5])
def test_filters_that_only_pillow_has(number, tmp_path):
    assert_config_matches(tmp_path, "pil", "ViT", {"size": 40, "resample": number}, ODD_SHAPES)
    with pytest.raises(sp.PipelineError, match="torchvision has no filter"):
        sp.load(tmp_path)


@on_both_backends
def test_gray_palette_and_alpha_images(backend, tmp_path):
    rgba = PIL.Image.fromarray(noise(50, 61, 4))
    rgba.convert("P").save(tmp_path / "clear.png")
    with PIL.Image.open(tmp_path / "clear.png") as file:
        palettes = [file.copy(), rgba.convert("RGB").convert("P")]
    images = [rgba, *palettes, *[rgba.convert(mode) for mode in ("L", "LA", "CMYK", "1")]]
    assert_config_matches(tmp_path, backend, "CLIP", {"size": 32, "crop_size": 32}, images)


@on_both_backends
def test_a_model_for_gray_images(backend, tmp_path):
    settings = {"size": 32, "image_mean": [0.13], "image_std": [0.31]}
    assert_config_matches(tmp_path, backend, "ViT", settings, [PHOTOS[0].convert("L")])


@on_both_backends
def test_files_are_oriented_as_transformers_orients_them(backend, tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    ODD_SHAPES[1].save(tmp_path / "rotated.png", exif=exif)
    assert_config_matches(tmp_path, backend, "CLIP", {"size": 32}, [str(tmp_path / "rotated.png")])


@on_both_backends
@pytest.mark.parametrize("settings", [{}, {"pad_size": square(70)}], ids=str)
def test_detr_pads_a_ragged_batch_and_masks_it(backend, settings, tmp_path):
    config = {"feature_extractor_type": "DetrFeatureExtractor", "size": 40, "max_size": 67}
    pipe, processor = both(model_folder(tmp_path, preprocessor_config=config | settings), backend)
    batch, expected = pipe(ODD_SHAPES), processor(ODD_SHAPES, return_tensors="pt")
    assert_same_bytes(batch, expected["pixel_values"])
    np.testing.assert_array_equal(np.from_dlpack(batch.mask()), expected["pixel_mask"])


def test_detr_without_padding_by_its_old_name(tmp_path):
    config = {"image_processor_type": "DetrImageProcessor", "pad_and_return_pixel_mask": False}
    pipe, processor = both(model_folder(tmp_path, preprocessor_config=config), "pil")
    expected = [image.shape for image in processor(ODD_SHAPES[:2])["pixel_values"]]
    assert pipe.shapes(ODD_SHAPES[:2]) == expected
    assert expected[0] != expected[1]


@on_both_backends
@pytest.mark.parametrize(
    "files",
    [
        {"preprocessor_config": {"size": 40}, "config": {"model_type": "resnet"}},
        {"preprocessor_config": {"size": 40}, "config": {"model_type": "clip"}},
        {"preprocessor_config": {"size": 40, "image_processor_type": "BitImageProcessorFast"}},
        {"preprocessor_config": {"size": 40, "feature_extractor_type": "DPTFeatureExtractor"}},
        {
            "processor_config": {"image_processor": {"image_processor_type": "DeiTImageProcessor"}},
            "preprocessor_config": {"image_processor_type": "CLIPImageProcessor"},
        },
        {
            "processor_config": {"processor_class": "CLIPProcessor"},
            "preprocessor_config": {"image_processor_type": "CLIPImageProcessor"},
        },
    ],
    ids=str,
)
def test_the_class_is_found_as_transformers_finds_it(files, backend, tmp_path):
    assert_matches_processor(model_folder(tmp_path, **files), backend, ODD_SHAPES[:2])


def test_model_types_have_their_classes():
    backends = {kind: IMAGE_PROCESSOR_MAPPING_NAMES[kind] for kind in MODEL_TYPES}
    theirs = {kind: each.get("torchvision") or each["pil"] for kind, each in backends.items()}
    assert theirs == MODEL_TYPES


def test_size_rules_on_many_sizes():
    def ours(source, size=None, **sizing):
        return shape_after(sp.Resize(size, filter="bilinear", like="pillow", **sizing), source)

    sam = transformers.SamImageProcessor()
    for size in [*source_sizes(250, 2500)[1:], (800, 1334), (799, 1333), (750, 1334)]:
        if max(size) > 20 * min(size):
            continue
        capped = image_transforms.get_size_with_aspect_ratio(size, 800, 1333)
        assert ours(size, shorter=800, longer=1333, rounding="transformers") == capped
        within = image_utils.get_image_size_for_max_height_width(size, 640, 480)
        assert ours(size, (640, 480), fit="inside", rounding="transformers") == within
        assert ours(size, longer=1024, rounding="mmcv") == sam._get_preprocess_shape(size, 1024)
        for frame, step, fit in [(518, 14, "nearest"), (400, 32, None), (384, 1, "nearest")]:
            image = np.broadcast_to(0, size)
            dpt = get_resize_output_image_size(image, (frame, frame), bool(fit), step)
            sizing = {"fit": fit, "multiple_of": step, "rounding": "dpt"}
            assert ours(size, frame, **sizing) == (dpt.height, dpt.width)


@pytest.mark.parametrize(
    "name", ["google/vit-base-patch16-224", "microsoft/resnet-50", "facebook/detr-resnet-50"]
)
def test_models_on_the_hub(name):
    pipe, processor = sp.load(f"hf:{name}"), transformers.AutoImageProcessor.from_pretrained(name)
    assert_same_bytes(pipe(PHOTOS), processor(PHOTOS, return_tensors="pt")["pixel_values"])

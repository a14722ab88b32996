"""The supported vision-language processors, with settings that keep their outputs small."""

import runpy
from pathlib import Path

import pytest
import transformers

SURVEY = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "processors.py"))
PINPOINTS = [[28, 56], [56, 28], [56, 56], [84, 28], [28, 84], [84, 112]]
SQUARE = {"height": 28, "width": 28}
AREAS = {"shortest_edge": 56 * 56, "longest_edge": 30 * 28 * 28}
MODELS = {
    "Qwen2-VL": ("Qwen2VL", {"min_pixels": 56 * 56, "max_pixels": 30 * 28 * 28}),
    "Qwen3-VL": ("Qwen2VL", {"size": AREAS, "patch_size": 16, "image_mean": [0.5] * 3}),
    "SigLIP2": ("Siglip2", {"max_num_patches": 40, "do_convert_rgb": True}),
    "Pixtral": ("Pixtral", {"size": {"longest_edge": 112}, "patch_size": 14}),
    "Gemma 3": (
        "Gemma3",
        {
            "size": SQUARE,
            "do_pan_and_scan": True,
            "pan_and_scan_min_crop_size": 20,
            "pan_and_scan_max_num_crops": 4,
            "pan_and_scan_min_ratio_to_activate": 1.2,
        },
    ),
    "LLaVA-NeXT": (
        "LlavaNext",
        {"size": {"shortest_edge": 28}, "crop_size": SQUARE, "image_grid_pinpoints": PINPOINTS},
    ),
    "LLaVA-OneVision": ("LlavaOnevision", {"size": SQUARE, "image_grid_pinpoints": PINPOINTS}),
    "InternVL": ("GotOcr2", {"size": SQUARE, "crop_to_patches": True}),
    "Idefics3": (
        "Idefics3",
        {"size": {"longest_edge": 112}, "max_image_size": {"longest_edge": 28}},
    ),
    "SmolVLM": ("SmolVLM", {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}}),
    "Mllama": ("Mllama", {"size": SQUARE}),
}
each_model = pytest.mark.parametrize("model", MODELS)
each_backend = pytest.mark.parametrize("backend", ["", "Pil"])


def original(model, backend=""):
    prefix, settings = MODELS[model]
    return getattr(transformers, f"{prefix}ImageProcessor{backend}")(**settings)

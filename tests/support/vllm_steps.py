"""vLLM's multimodal processors, which need neither a GPU nor an engine.

Given SmolVLM's folder, this module prints a digest of each model's results as JSON.
"""

import hashlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image
import tokenizers
import torch
import transformers
from vllm.config import ModelConfig
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.plugins import load_general_plugins

import samepix as sp

_QWEN_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}


def _save_qwen(folder, prefix, images, videos):
    """Write the configs of a Qwen model, with a tokenizer of single bytes."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = transformers.Qwen2Tokenizer({x: n for n, x in enumerate(alphabet)}, merges=[])
    tokenizer.add_special_tokens({"additional_special_tokens": list(_QWEN_TOKENS.values())})
    getattr(transformers, f"{prefix}Processor")(images, tokenizer, videos).save_pretrained(folder)
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    getattr(transformers, f"{prefix}Config")(
        architectures=[f"{prefix}ForConditionalGeneration"],
        dtype="bfloat16",
        text_config={"rope_parameters": rope},
        **{key: tokenizer.convert_tokens_to_ids(token) for key, token in _QWEN_TOKENS.items()},
    ).save_pretrained(folder)
    return folder


def processors(smolvlm):
    """Yield each model's name and its multimodal processor."""
    areas = {"shortest_edge": 65536, "longest_edge": 16777216}
    images, halves = transformers.Qwen2VLImageProcessor, [0.5] * 3
    with tempfile.TemporaryDirectory() as root:
        folders = {
            "SmolVLM": smolvlm,
            "Qwen2.5-VL": _save_qwen(
                Path(root, "2.5"),
                "Qwen2_5_VL",
                images(size=dict(areas)),
                transformers.Qwen2VLVideoProcessor(),
            ),
            "Qwen3-VL": _save_qwen(
                Path(root, "3"),
                "Qwen3VL",
                images(size=dict(areas), patch_size=16, image_mean=halves, image_std=halves),
                transformers.Qwen3VLVideoProcessor(),
            ),
        }
        for name, folder in folders.items():
            yield name, MULTIMODAL_REGISTRY.create_processor(ModelConfig(str(folder)))


def step(name, processor, modality, item):
    """Run the whole multimodal step for a prompt with one image or video."""
    qwen = f"<|vision_start|><|{modality}_pad|><|vision_end|>"
    prompt = ("<image>" if name == "SmolVLM" else qwen) + "What is this?"
    return processor(prompt, processor.info.parse_mm_data({modality: [item]}))


def _items(name):
    random = np.random.default_rng(0)
    for size in (1080, 1920), (333, 210), (40, 40):
        yield "image", PIL.Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8))
    if name != "SmolVLM":
        metadata = {"fps": 2.0, "duration": 3.5, "total_num_frames": 7, "do_sample_frames": False}
        metadata["frames_indices"] = list(range(7))
        yield "video", (random.integers(0, 256, (7, 180, 320, 3), np.uint8), metadata)


def _digest(result):
    digest = {"tokens": result["prompt_token_ids"]}
    for key, value in result["mm_kwargs"].get_data().items():
        if torch.is_tensor(value):
            hashed = hashlib.sha256(value.contiguous().view(torch.uint8).numpy()).hexdigest()
            value = value.dtype, value.shape, hashed
        digest[key] = repr(value)
    return digest


def main():
    load_general_plugins()
    digests, counts = {}, {}
    for name, processor in processors(sys.argv[1]):
        digests[name] = [_digest(step(name, processor, *item)) for item in _items(name)]
        try:
            usage = sp.usage(processor.info.get_hf_processor())
        except sp.PipelineError:  # it is not accelerated
            continue
        counts[name] = usage.accelerated, usage.passed_on
    print(json.dumps([digests, counts]))


if __name__ == "__main__":
    main()

"""Renders pages of text for the OCR benchmark, and loads RapidOCR as its peer."""

import importlib
import random
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from samepix.core.dtypes import Array

_WORDS = (
    "the quick brown fox jumps over a lazy dog while seven bright kernels turn every pixel of "
    "this page into numbers that some model reads back as plain text in 2048 steps"
)


def rendered_page(
    height: int = 1754, width: int = 1240, lines: int = 30, seed: int = 0
) -> tuple[Array, list[str]]:
    """Return a white page with black lines of text of many lengths, and their text."""
    rng, font, margin = random.Random(seed), ImageFont.load_default(28), width // 16
    page, texts = Image.new("RGB", (width, height), "white"), []
    for row in range(lines):
        words, room = rng.choices(_WORDS.split(), k=40), rng.uniform(0.4, 1) * (width - 2 * margin)
        while len(words) > 1 and font.getlength(" ".join(words)) > room:
            words.pop()
        texts.append(" ".join(words))
        top = (row + 1) * height // (lines + 2)
        ImageDraw.Draw(page).text((margin, top), texts[-1], "black", font)
    return np.array(page), texts


def rapidocr(threads: int) -> Any:
    """Return RapidOCR with its wheel's models. Given their paths, it downloads nothing."""
    from samepix.models.onnx_runtime import runtime
    from samepix.ocr.model_files import find

    runtime()  # without telemetry
    files = find(None)
    settings = {
        "Global.log_level": "error",
        "Det.model_path": str(files.detector),
        "Cls.model_path": str(files.classifier),
        "Rec.model_path": str(files.recogniser),
        "EngineConfig.onnxruntime.intra_op_num_threads": threads,
    }
    return importlib.import_module("rapidocr").RapidOCR(params=settings)

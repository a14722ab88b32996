"""Renders pages of text for the OCR benchmark."""

import random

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

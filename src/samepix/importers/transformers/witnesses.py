"""Calls that reveal the quirks which ordinary probes can miss.

A rounding rule changes the result only for some sizes and settings. So whenever a class's ops
depend on such a quirk, they are also compared with the original on a call for which it matters.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from samepix.importers.transformers.processor import shorter, square
from samepix.importers.transformers.quirks import Quirk

_CAPPED = {"size": {"shortest_edge": 48, "longest_edge": 80}, "size_divisor": 1}
_CLIP_AREAS = {"size": {"shortest_edge": 131072, "longest_edge": 262144}, "patch_size": 16}
# Each quirk's input shape, which for a clip starts with its frames, and the settings of its call.
_WITNESSES: dict[Quirk, tuple[tuple[int, ...], dict[str, Any]]] = {
    Quirk.TRUNCATES_SIDES: ((56, 65), {"size": square(256), "high_res_size": square(256)}),
    Quirk.CAPS_AFTER_ROUNDING: ((150, 61), _CAPPED),
    Quirk.ROUNDS_LONGER_SIDE: ((71, 61), _CAPPED),
    Quirk.CROPS_AS_TORCHVISION: ((36, 39), {"size": shorter(32), "crop_pct": 0.875}),
    Quirk.ANTIALIASES: ((150, 61), {"size": square(32)}),
    Quirk.FILLS_AS_BUILT: ((45, 59), {"do_pad": True, "image_mean": [0.1, 0.9, 0.3]}),
    Quirk.TRANSPOSES_GRID: (
        (45, 150),
        {"size": square(32), "crop_to_patches": True, "max_patches": 6},
    ),
    Quirk.UNPADDED_FRAME_COUNT: ((5, 181, 67), _CLIP_AREAS | {"merge_size": 2}),
    Quirk.TESTS_PADDED_FRAME_COUNT: ((5, 224, 288), _CLIP_AREAS | {"merge_size": 2}),
}


class Witness(NamedTuple):
    name: str
    given: Any  # an image or a clip
    keywords: Mapping[str, Any]


def witnesses_of(quirks: Collection[Quirk], known: Collection[str]) -> Iterator[Witness]:
    """Yield the calls that decide these quirks, for a class that takes the ``known`` keywords."""
    for quirk, (shape, settings) in _WITNESSES.items():
        if quirk in quirks:
            pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
            given = PIL.Image.fromarray(pixels) if len(shape) == 2 else pixels
            keywords = {k: x for k, x in (settings | {"do_resize": True}).items() if k in known}
            yield Witness(f"the probe for {quirk.name}", given, keywords)

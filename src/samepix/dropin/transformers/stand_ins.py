"""Builds small calls of random pixels that take the same path through a processor as a real one."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from samepix.core.geometry import Size
from samepix.dropin.allocation import torch
from samepix.dropin.transformers.inputs import InputKind, Inputs
from samepix.dropin.transformers.labels import ANNOTATIONS, CLASS_IDS, MAPS
from samepix.dropin.transformers.poses import BOXES
from samepix.importers.transformers.probing import with_alpha_palette, with_key

# The wide ones are multiples of every common patch size, for a processor that does not resize.
# The largest is shrunk or tiled by most models.
_LARGE, _WIDE, _TALL, _SMALL = (896, 1344), (224, 448), (181, 67), (45, 59)
_LABEL_IDS = np.array([0, 1, 2, 3, 7, 100, 254, 255], np.uint8)
_BOX_COUNT = 24
# The inputs of the most common calls.
IMAGES = Inputs([], [], "flat", (InputKind("pillow", "RGB", (None, None)),))
CLIPS = Inputs([], [], "arrays", (InputKind("array", "uint8", (None, None, 3)),))


class Probe(NamedTuple):
    name: str
    given: Any
    labels: Mapping[str, Any] = {}
    keywords: Mapping[str, Any] | None = None  # if not the real call's


def _shape(kind: InputKind, size: Size) -> tuple[int, ...]:
    sides = cycle(size)
    return tuple([next(sides) if length is None else length for length in kind.shape])


def _in_container(kind: InputKind, values: Any) -> Any:
    if kind.container == "pillow":
        return PIL.Image.fromarray(values).convert(kind.dtype)
    values = values.astype(kind.dtype)
    return torch().from_numpy(values) if kind.container == "tensor" else values


def _image(kind: InputKind, size: Size, seed: int, is_gray: bool = False) -> Any:
    shape = _shape(kind, size)
    if kind.container == "pillow":
        shape += (4 if "A" in kind.dtype.replace("LAB", "") else 3,)
    drawn = tuple([1 if is_gray and length not in size else length for length in shape])
    values = np.random.default_rng(seed).integers(0, 256, drawn, np.uint8)
    image = _in_container(kind, np.ascontiguousarray(np.broadcast_to(values, shape)))
    if kind.has_alpha_palette:
        image = with_alpha_palette(image)
    if kind.key is bytes:
        image.info["transparency"] = np.random.default_rng(seed).bytes(256)
    elif kind.key is not None:
        image = with_key(image)
    return image


def _stacked(arrays: Sequence[Any]) -> Any:
    return np.stack(arrays) if isinstance(arrays[0], np.ndarray) else torch().stack(arrays)


def _nested(items: list[Any], nesting: str) -> Any:
    if nesting in ("flat", "stacked"):
        return items if nesting == "flat" else _stacked(items)
    lists = [each for each in (items[:2], items[2:]) if each]
    return lists if nesting == "nested" else [lists[0], [], *lists[1:]]


def image_probes(
    inputs: Inputs, labels: Mapping[str, Any], returns: str, settings: Mapping[str, Any]
) -> Iterator[Probe]:
    """Yield a batch of one size, a ragged one, and another of one size in case that fails.

    Args:
        returns: The class's kind of outputs.
    """
    group, large = 2 if returns == "pairs" else 1, _LARGE
    if returns == "blurred":  # the original's time grows with the square of the reduction
        large = settings["size"]["height"], settings["size"]["height"] * 3 // 2
    count = max(len(inputs.kinds), 2 if inputs.nesting == "flat" else 3)
    batches = [
        ("large images", [large], len(inputs.kinds) + inputs.repeats_size),
        ("a ragged batch", [_TALL, _SMALL], count),
        ("a batch of one size", [_TALL], count),
    ]
    for name, pattern, length in batches:
        if inputs.nesting != "stacked" or len(pattern) == 1:
            sizes = list(islice(cycle(pattern), length + -length % group))
            pairs = enumerate(zip(cycle(inputs.kinds), sizes))
            images = [_image(kind, size, seed) for seed, (kind, size) in pairs]
            if settings.get("do_grayscale") and pattern == [large] and len(images) > 1:
                images[-1] = _image(inputs.kinds[-1], large, seed=0, is_gray=True)
            yield Probe(name, _nested(images, inputs.nesting), _labels(labels, sizes))


def _labels(labels: Mapping[str, Any], sizes: list[Size]) -> dict[str, Any]:
    random = np.random.default_rng(0)
    made: dict[str, Any] = {}
    if MAPS in labels:
        pairs = zip(cycle(labels[MAPS].kinds), sizes)
        made[MAPS] = [_in_container(x, random.choice(_LABEL_IDS, _shape(x, n))) for x, n in pairs]
    if CLASS_IDS in labels:
        made[CLASS_IDS] = {int(each): int(each) % 5 + 1 for each in _LABEL_IDS}
    if ANNOTATIONS in labels:
        made[ANNOTATIONS] = [_annotation(random, size) for size in sizes]
    if BOXES in labels:  # one is inside the image, and one reaches outside
        made[BOXES] = [[[w / 3, h / 3, w / 5, h / 4], [-3, h / 2, w / 2, h]] for h, w in sizes]
    return made


def _annotation(random: np.random.Generator, size: Size) -> dict[str, Any]:
    """Return COCO objects, some of which are crowds, empty or partly outside the image."""
    boxes = random.uniform(-0.1, 0.8, (_BOX_COUNT, 4)) * (size[::-1] * 2)
    objects = [
        {"bbox": box, "area": box[2] * box[3], "category_id": n, "iscrowd": int(n % 7 == 0)}
        for n, box in enumerate(boxes.tolist())
    ]
    return {"image_id": 5, "annotations": objects}


def clip_probes(inputs: Inputs) -> Iterator[Probe]:
    """Yield clips with even and odd frame counts."""

    def clips(*shapes: tuple[int, Size]) -> list[Any]:
        count = max(len(shapes), len(inputs.kinds))
        pairs = islice(zip(cycle(inputs.kinds), cycle(shapes)), count)
        made = [[_image(kind, size, n) for n in range(frames)] for kind, (frames, size) in pairs]
        return made if inputs.nesting == "frames" else list(map(_stacked, made))

    yield Probe("one clip", clips((2, _WIDE)))
    yield Probe("clips of two lengths", clips((3, _TALL), (2, _SMALL)))

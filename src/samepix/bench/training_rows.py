"""Runs the rows of the workload `training`.

A transform's time depends on its draws. So each round times a burst of new photos, from one seed
for all candidates, and a row reports the median of the rounds' means.
"""

import random
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision import datasets, io, tv_tensors

from samepix.bench.libraries import import_error, pillow
from samepix.bench.measurements import Times, result_of, rounds
from samepix.bench.photos import photo_file, scratch_folder, synthetic_photo
from samepix.bench.results import Result
from samepix.bench.training_recipes import RECIPES, STD
from samepix.bench.workload import BenchCase
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.dropin import accelerate

_BURST, _WARM_UP_BURSTS, _BOXES = 64, 24, 6
_FILES, _BATCH, _WORKERS, _WARM_UP_EPOCHS = 384, 32, 2, 3
_ONE_LEVEL = 1.01 / 255 / min(STD)  # once normalised
_ORIGINAL, _ALBUMENTATIONS = "the original", "Albumentations"


class _Candidate(Times):
    def __init__(self, name: str, run: Callable[[Any], Any]) -> None:
        super().__init__(name)
        self.run = run

    def time_mean(self, inputs: Iterable[Any], images: int, seed: int) -> None:
        _seed(seed)
        self.time(_exhaust, map(self.run, inputs))
        self.seconds[-1] /= images

    def images(self, inputs: Iterable[Any]) -> list[Array]:
        """Return the images for these inputs, always from the same seed."""
        _seed(0)
        return [np.asarray(x[0] if isinstance(x, tuple) else x) for x in map(self.run, inputs)]


def _exhaust(items: Iterable[Any]) -> None:
    deque(items, maxlen=0)


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def _photos(sizes: Iterator[Size], count: int) -> list[Array]:
    whole = np.asarray(synthetic_photo((640, 640)).convert("RGB"))
    return [whole[:height, :width].copy() for height, width in islice(sizes, count)]


def _targets(photo: Array) -> tuple[Array, Array]:
    """Return a map of classes, and boxes."""
    corners = np.sort(np.random.default_rng(photo.shape).random((_BOXES, 2, 2)), axis=1)
    boxes = (corners + [[0], [0.1]]) / 1.2 * photo.shape[1::-1]
    return photo[..., 0] // 32, boxes.reshape(-1, 4).astype(np.float32)


def _arguments(photo: Array, kind: str, has_targets: bool) -> tuple[Any, ...]:
    """Return a transform's arguments. A tensor is channels-last, as torchvision decodes it."""
    image = (
        pillow.fromarray(photo) if kind == "pillow" else torch.from_numpy(photo).permute(2, 0, 1)
    )
    if not has_targets:
        return (image,)
    mask, boxes = _targets(photo)
    return image, {
        "mask": tv_tensors.Mask(mask),
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=photo.shape[:2]),
        "labels": torch.arange(_BOXES),
    }


def _keywords(photo: Array, has_targets: bool) -> dict[str, Any]:
    if not has_targets:
        return {"image": photo}
    mask, boxes = _targets(photo)
    return {"image": photo, "mask": mask, "bboxes": boxes, "labels": np.arange(_BOXES)}


def _recipe(case: BenchCase, seconds: float) -> Result:
    name, kind = case.row.name.split("-")
    recipe, sizes, has_targets = RECIPES[name], case.row.sizes(), name == "masks"
    transform = recipe.original()
    fast = accelerate(transform, exact=recipe.exact, strict=True)
    ours = _Candidate("samepix", lambda x: fast(*x))
    peers, skipped = [_Candidate(_ORIGINAL, lambda x: transform(*x))], {}
    if reason := import_error(("albumentations",)):
        skipped[_ALBUMENTATIONS] = reason
    else:
        nearest = recipe.nearest()
        peers.append(_Candidate(_ALBUMENTATIONS, lambda x: nearest(**x)))

    def inputs(candidate: _Candidate, photos: list[Array]) -> list[Any]:
        if candidate.name == _ALBUMENTATIONS:
            return [_keywords(photo, has_targets) for photo in photos]
        return [_arguments(photo, kind, has_targets) for photo in photos]

    checked = inputs(ours, _photos(sizes, _BURST // 2))
    expected = peers[0].images(checked)
    for candidate in ours, peers[0]:
        candidate.compare(candidate.images(checked), expected)
    for _ in range(_WARM_UP_BURSTS if seconds else 0):  # each kind of pass is compiled once
        _exhaust(map(ours.run, inputs(ours, _photos(sizes, _BURST))))
    for seed in rounds(seconds):
        photos = _photos(sizes, _BURST if seconds else 2)
        for candidate in random.Random(seed).sample([ours, *peers], 1 + len(peers)):
            candidate.time_mean(inputs(candidate, photos), len(photos), seed)
    result = result_of(case, _ORIGINAL, [ours, *peers], ours.speeds_over(peers), skipped=skipped)
    is_near = None if recipe.exact else ours.max_error is not None and ours.max_error < _ONE_LEVEL
    return replace(result, samepix=replace(result.samepix, within_bound=is_near))


def _loader(case: BenchCase, seconds: float) -> Result:
    """Time epochs of an ``ImageFolder`` of JPEG files, through workers that stay alive."""
    root = Path(scratch_folder(), "image folder")
    if not root.exists():
        (root / "class").mkdir(parents=True)
        for size in islice(case.row.sizes(), _FILES if seconds else _BATCH):
            shutil.copy(photo_file(size), root / "class")
    transform = RECIPES["crop"].original()
    fast = accelerate(transform, strict=True)
    folders = {
        "samepix": datasets.ImageFolder(root, fast, loader=str),
        _ORIGINAL: datasets.ImageFolder(root, transform),
        "decode_image": datasets.ImageFolder(
            root, transform, loader=partial(io.decode_image, mode="RGB")
        ),
    }
    ours, *peers = candidates = [_Candidate(name, _exhaust) for name in folders]
    readers = [_Candidate(name, folder.__getitem__) for name, folder in folders.items()]
    for candidate, reader in zip(candidates, readers, strict=True):
        candidate.compare(reader.images(range(_BATCH)), readers[1].images(range(_BATCH)))
    settings = {"shuffle": True, "num_workers": _WORKERS, "persistent_workers": True}
    loaders = [
        torch.utils.data.DataLoader(folder, _BATCH, **settings) for folder in folders.values()
    ]
    for loader in loaders * (_WARM_UP_EPOCHS if seconds else 1):
        _exhaust(loader)
    for seed in rounds(seconds):
        for candidate, loader in zip(candidates, loaders, strict=True):
            candidate.time_mean([loader], len(loader.dataset), seed)
    return result_of(case, _ORIGINAL, candidates, ours.speeds_over(peers))


def run(case: BenchCase, seconds: float) -> Result:
    return (_loader if case.row.name == "loader" else _recipe)(case, seconds)

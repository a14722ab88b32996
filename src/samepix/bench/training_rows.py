"""Runs the rows of the workload `training`.

A transform's time depends on its draws. So each round times a burst of new photos, from one seed
for all candidates, and a row reports the median of the rounds' means.
"""

import random
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision import datasets, io, tv_tensors

from samepix.bench.libraries import import_error, pillow
from samepix.bench.measurements import rounds
from samepix.bench.photos import photo_file, scratch_folder, synthetic_photo
from samepix.bench.results import Result, Timing
from samepix.bench.training_recipes import RECIPES, STD
from samepix.bench.workload import Scenario
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.dropin import accelerate

_BURST, _WARM_UP_BURSTS, _BOXES = 64, 24, 6
_FILES, _BATCH, _WORKERS, _WARM_UP_EPOCHS = 384, 32, 2, 3
_ONE_LEVEL = 1.01 / 255 / min(STD)  # once normalised
_ORIGINAL, _ALBUMENTATIONS = "the original", "Albumentations"


@dataclass
class _Candidate:
    name: str
    run: Callable[[Any], Any]
    means: list[float] = field(default_factory=list)  # seconds an image, for each round

    def time(self, inputs: list[Any], images: int, seed: int) -> None:
        _seed(seed)
        start = time.perf_counter()
        for each in inputs:
            self.run(each)
        self.means.append((time.perf_counter() - start) / images)

    @property
    def microseconds(self) -> float:
        return 1e6 * statistics.median(self.means)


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


def _errors(ours: _Candidate, original: _Candidate, inputs: list[Any]) -> Array:
    """Return the differences between the two candidates' images, from the same seed."""
    results = []
    for candidate in ours, original:
        _seed(0)
        outputs = map(candidate.run, inputs)
        results.append(np.stack([x[0] if isinstance(x, tuple) else x for x in outputs]))
    errors: Array = np.abs(results[0] - results[1])
    return errors


def run_recipe(row: Scenario, seconds: float) -> Result:
    name, kind = row.name.split("-")
    recipe, sizes, has_targets = RECIPES[name], row.sizes(), name == "masks"
    transform = recipe.original()
    fast = accelerate(transform, exact=recipe.exact, strict=True)
    ours, original = (
        _Candidate("samepix", lambda x: fast(*x)),
        _Candidate(_ORIGINAL, lambda x: transform(*x)),
    )
    peers, skipped = [original], {}
    if reason := import_error(("albumentations",)):
        skipped[_ALBUMENTATIONS] = reason
    else:
        nearest = recipe.nearest()
        peers.append(_Candidate(_ALBUMENTATIONS, lambda x: nearest(**x)))

    def inputs(candidate: _Candidate, photos: list[Array]) -> list[Any]:
        if candidate.name == _ALBUMENTATIONS:
            return [_keywords(photo, has_targets) for photo in photos]
        return [_arguments(photo, kind, has_targets) for photo in photos]

    errors = _errors(ours, original, inputs(ours, _photos(sizes, _BURST // 2)))
    for _ in range(_WARM_UP_BURSTS if seconds else 0):  # each kind of pass is compiled once
        list(map(ours.run, inputs(ours, _photos(sizes, _BURST))))
    for seed in rounds(seconds):
        photos = _photos(sizes, _BURST if seconds else 2)
        for candidate in random.Random(seed).sample([ours, *peers], 1 + len(peers)):
            candidate.time(inputs(candidate, photos), len(photos), seed)
    result = _result(row, ours, peers, errors, skipped)
    if recipe.exact:
        return result
    return replace(
        result, samepix=replace(result.samepix, within_bound=bool(errors.max() < _ONE_LEVEL))
    )


def run_loader(row: Scenario, seconds: float) -> Result:
    """Time epochs of an ``ImageFolder`` of JPEG files, through workers that stay alive."""
    root = Path(scratch_folder(), "image folder")
    if not root.exists():
        (root / "class").mkdir(parents=True)
        for size in islice(row.sizes(), _FILES if seconds else _BATCH):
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
    readers = [_Candidate(name, folder.__getitem__) for name, folder in folders.items()]
    errors = _errors(readers[0], readers[1], list(range(_BATCH)))
    ours, *peers = candidates = [_Candidate(name, _epoch) for name in folders]
    settings = {"shuffle": True, "num_workers": _WORKERS, "persistent_workers": True}
    loaders = [
        torch.utils.data.DataLoader(folder, _BATCH, **settings) for folder in folders.values()
    ]
    for loader in loaders * (_WARM_UP_EPOCHS if seconds else 1):
        _epoch(loader)
    for seed in rounds(seconds):
        for candidate, loader in zip(candidates, loaders, strict=True):
            candidate.time([loader], len(loader.dataset), seed)
    return _result(row, ours, peers, errors, {})


def _epoch(loader: Any) -> None:
    for _ in loader:
        pass


def _result(
    row: Scenario, ours: _Candidate, peers: list[_Candidate], errors: Array, skipped: dict[str, str]
) -> Result:
    peers = sorted(peers, key=lambda peer: peer.microseconds)

    def timing(candidate: _Candidate, **found: Any) -> Timing:
        speed = round(peers[0].microseconds / candidate.microseconds, 4)
        return Timing(
            candidate.name, round(candidate.microseconds, 1), len(candidate.means), speed, **found
        )

    differing, max_error = float(np.mean(errors > 0)), float(errors.max())
    return Result(
        workload="training",
        row=row.name,
        device="cpu",
        batch=1,
        checked_against=_ORIGINAL,
        samepix=timing(ours, exact=not differing, differing=differing, max_error=max_error),
        peers=[timing(peer, exact=True if peer.name == _ORIGINAL else None) for peer in peers],
        floor=None,
        skipped=skipped,
        figures={
            f"speed over {peer.name}": round(peer.microseconds / ours.microseconds, 2)
            for peer in peers
        },
    )

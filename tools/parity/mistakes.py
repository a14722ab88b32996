"""Pairs of a samepix pipeline and library code that differ by known mistakes."""

import random
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image
import recipes
import skimage.data
from recipes import Recipe

import samepix as sp

PHOTOS = ("astronaut", "chelsea", "coffee", "immunohistochemistry", "rocket", "hubble_deep_field")
_ORIENTATION = 0x0112


def _other(draw, choices, own):
    return draw.choice([choice for choice in choices if choice != own])


# How the library's side is changed, by the kind of cause that a diagnosis should name.
MISTAKES = {
    "channel-order": lambda r, draw: replace(r, order=_other(draw, ("rgb", "bgr"), r.order)),
    "layout": lambda r, draw: replace(r, layout=_other(draw, ("CHW", "HWC"), r.layout)),
    "filter": None,  # depends on the libraries that are here
    "size-rounding": lambda r, draw: replace(r, rounds_size=not r.rounds_size),
    "crop-offset": lambda r, draw: draw.choice(
        (replace(r, floors_margin=not r.floors_margin), replace(r, shift=draw.randint(1, 3)))
    ),
    "fit": lambda r, draw: replace(r, fit=_other(draw, recipes.FITS, r.fit)),
    "pad-value": lambda r, draw: replace(r, fill=_other(draw, (0, 114, 127, 255), r.fill)),
    "mean-std": lambda r, draw: replace(r, constants=recipes.any_constants(draw)),
    "scale": lambda r, draw: replace(r, divisor=draw.choice((1, 255 * 255))),
    "precision": lambda r, draw: replace(r, dtype="float16"),
    "exif": lambda r, draw: replace(r, upright=False),
    "chroma-order": lambda r, draw: replace(r, yuv="NV21"),
}
# OpenCV reads YUV in one way only, so these are planted in how our side describes the frame.
MISREADINGS = {
    "color-matrix": {"matrix": "bt709", "range": "limited"},
    "color-range": {"matrix": "bt601", "range": "full"},
}
KINDS = (*MISTAKES, *MISREADINGS)
_ON_FRAMES = {"chroma-order", *MISREADINGS}
# Pairs in which one mistake hides the other, or that no single input can have.
_EXCLUSIVE = ({"fit", "size-rounding", "crop-offset", "pad-value"}, {"exif", *_ON_FRAMES})


class Planted(NamedTuple):
    pipeline: sp.Pipeline
    images: list  # for our side
    expected: list


def pipeline_of(recipe: Recipe) -> sp.Pipeline:
    method = {"filter": recipe.filter, "like": recipe.library, "antialias": recipe.antialias}
    if recipe.fit == "stretch":
        geometry = [sp.Resize(recipe.side, **method)]
    elif recipe.fit == "crop":
        rounding = "ultralytics" if recipe.rounds_size else "torchvision"
        geometry = [
            sp.Resize(shorter=recipe.shorter, rounding=rounding, **method),
            sp.CenterCrop(
                recipe.side, like="transformers" if recipe.floors_margin else "torchvision"
            ),
        ]
    else:
        geometry = [
            sp.Resize(recipe.side, fit="inside", rounding="ultralytics", **method),
            sp.Pad(recipe.side, align="center", fill=recipe.fill),
        ]
    values = sp.Normalize(*recipe.constants, like=recipe.formula)
    return sp.Pipeline(sp.Convert(recipe.order), *geometry, values, sp.Layout(recipe.layout))


def photo(draw: random.Random) -> np.ndarray:
    """Return most of a photo, with even sides that differ in length."""
    pixels = getattr(skimage.data, draw.choice(PHOTOS))()
    while True:
        height, width = (draw.randrange(n * 3 // 10 * 2, n, 2) for n in pixels.shape[:2])
        if abs(height - width) > min(height, width) / 10:
            return np.ascontiguousarray(pixels[-height:, :width])


def photo_file(draw: random.Random, folder, rotated: bool = False) -> str:
    path, exif = f"{folder}/{draw.getrandbits(48):x}.jpg", PIL.Image.Exif()
    exif[_ORIENTATION] = draw.choice((3, 6, 8)) if rotated else 1
    PIL.Image.fromarray(photo(draw)).save(path, quality=92, exif=exif)
    return path


def _frame(draw: random.Random) -> np.ndarray:
    planar = cv2.cvtColor(photo(draw), cv2.COLOR_RGB2YUV_I420)
    luma = len(planar) * 2 // 3
    return np.vstack([planar[:luma], planar[luma:].reshape(2, -1).T.reshape(luma // 2, -1)])


def go_together(kinds) -> bool:
    return all(len(group.intersection(kinds)) < 2 for group in _EXCLUSIVE)


def planted(kinds, draw: random.Random, folder, libraries=tuple(recipes.FILTERS)) -> Planted:
    """Return two photos, and a recipe in which each of these mistakes changes the result."""
    if on_frames := _ON_FRAMES.intersection(kinds):
        sources = [_frame(draw) for _ in range(2)]
        reading = MISREADINGS.get(on_frames.pop(), {})
        images = [sp.Image(frame, "nv12", **reading) for frame in sources]
    else:
        images = sources = [photo_file(draw, folder, "exif" in kinds) for _ in range(2)]
    mistakes = MISTAKES | {"filter": lambda r, draw: recipes.with_any_filter(r, draw, libraries)}
    for _ in range(200):
        correct = mistaken = recipes.drawn(draw, libraries)
        results = [[correct(source) for source in sources]]
        for kind in filter(mistakes.__contains__, kinds):
            mistaken = mistakes[kind](mistaken, draw)
            results.append([mistaken(source) for source in sources])
            is_whole = all(max(each.shape) == sorted(each.shape)[1] for each in results[-1])
            if not is_whole or all(map(np.array_equal, *results[-2:])):
                break
        else:
            return Planted(pipeline_of(correct), images, results[-1])
    return planted(kinds, draw, folder, libraries)  # as when neither photo's size needs rounding

"""W5 variants: new crops of a colour frame at each call, each with its own scale or angle."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from samepix.bench import libraries
from samepix.bench.libraries import cv2, kornia
from samepix.bench.workload import Feed, Peer, Workload, first_array
from samepix.bench.workloads import imagenet, letterbox, regions
from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.importers import load
from samepix.importers.common import CLIP
from samepix.ops import Convert, CropBoxes, Layout, Letterbox, Normalize, Rectify, Resize, Warp
from samepix.pipeline import Pipeline
from samepix.runtime.threads import parallel_map

_BOXES, _LETTERBOX = 64, 128
_FACES, _FACE, _HALVES = 32, 112, (0.5, 0.5, 0.5)
_LINE = 48, 192  # a recogniser's input
_CLIP = imagenet.Preset(224, *CLIP)


def _loop(
    name: str, crop: Callable[[Any, Any], Any], needs: tuple[str, ...], feed: Feed = first_array
) -> Peer:
    """Return a peer that calls ``crop(frame, region)`` for each region, and does not stack them."""
    return Peer(
        name,
        lambda given: parallel_map(partial(crop, given[0]), given[1]),
        needs,
        lambda job, place: (feed(job, place), job[1].tolist() if job[1].ndim == 2 else [*job[1]]),
        batches=True,
    )


def _sliced(run: Callable[..., Any], **settings: Any) -> Callable[[Any, imagenet.Box], Any]:
    return lambda frame, box: run(frame[box[1] : box[3], box[0] : box[2]], **settings)


def _letterbox_by_kornia(crop: Array) -> Array:
    return letterbox.with_kornia(np.ascontiguousarray(crop), side=_LETTERBOX)


def _clip_by_pillow(frame: Any, box: imagenet.Box) -> Array:
    return imagenet.with_numpy(frame.crop(box), _CLIP)


def _clip_by_torchvision(crop: Any) -> Any:
    small = imagenet.crop_then_resize(crop.permute(2, 0, 1)[None], _CLIP.shorter)
    return imagenet.normalized_tensor(small, _CLIP)


def _face_matrices(random: np.random.Generator, size: Size, count: int) -> Array:
    """Return matrices that map a random square, rotated by up to 30 degrees, to the output."""
    boxes = regions.random_boxes(random, size, count)
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).min(axis=1)
    # Points are complex numbers, so one factor both scales and rotates.
    factors = _FACE / sides * np.exp(1j * np.radians(random.uniform(-30, 30, count)))
    shifts = (1 + 1j) * _FACE / 2 - factors * (centres @ [1, 1j])
    columns = np.stack([factors, 1j * factors, shifts], axis=1)
    return np.stack([columns.real, columns.imag], axis=1)


def _face_by_opencv(frame: Array, matrix: Array) -> Array:
    return imagenet.normalized(cv2.warpAffine(frame, matrix, (_FACE, _FACE)), _HALVES, _HALVES)


def _face_by_blob(frame: Array, matrix: Array) -> Any:
    face = cv2.warpAffine(frame, matrix, (_FACE, _FACE))
    return cv2.dnn.blobFromImage(face, 1 / 127.5, mean=(127.5,) * 3)


def _face_by_kornia(frame: Array, matrix: Array) -> Array:
    face = kornia.imgproc.warp_affine(frame, matrix.ravel().tolist(), (_FACE, _FACE), "bilinear")
    return imagenet.normalized(face, _HALVES, _HALVES)


def _float_boxes(random: np.random.Generator, size: Size, count: int) -> Array:
    return regions.random_boxes(random, size, count) + random.uniform(-0.4, 0.4, (count, 4))


def _letterbox_of_floats(frame: Array, box: list[float]) -> Array:
    left, top, right, bottom = map(round, box)
    return letterbox.with_opencv(frame[top:bottom, left:right], side=_LETTERBOX)


def _quads(random: np.random.Generator, size: Size, count: int) -> Array:
    """Return slightly skewed boxes, an eighth as high as usual, like lines of text."""
    boxes = regions.random_boxes(random, size, count)
    boxes[:, 3] = boxes[:, 1] + 12 + (boxes[:, 3] - boxes[:, 1]) // 8
    corners = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    return (corners + random.uniform(-3, 3, corners.shape)).astype(np.float32)


def _line_by_opencv(frame: Array, quad: Array) -> Array:
    edges = np.linalg.norm(quad - quad[[1, 2, 3, 0]], axis=1)
    width, height = int(max(edges[::2])), int(max(edges[1::2]))
    corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    matrix, flags = cv2.getPerspectiveTransform(quad, corners), cv2.INTER_CUBIC
    line = cv2.warpPerspective(frame, matrix, (width, height), None, flags, cv2.BORDER_REPLICATE)
    return imagenet.normalized(cv2.resize(line, _LINE[::-1]), _HALVES, _HALVES)


_LETTERBOXED = Workload(
    name="W5-letterbox",
    pipeline=Pipeline(
        Convert("rgb", source="bgr"), Letterbox(_LETTERBOX), Normalize(), Layout("CHW")
    ),
    format="bgr",
    regions=regions.random_boxes,
    rows=(regions.of_a_frame(_BOXES),),
    exact=_loop("OpenCV, NumPy", _sliced(letterbox.with_numpy, side=_LETTERBOX), ("cv2",)),
    peers=(
        _loop("OpenCV addWeighted", _sliced(letterbox.with_opencv, side=_LETTERBOX), ("cv2",)),
        _loop("OpenCV blobFromImage", _sliced(letterbox.with_blob, side=_LETTERBOX), ("cv2",)),
        _loop("kornia-rs", _sliced(_letterbox_by_kornia), ("kornia_rs",)),
    ),
    needed_bytes=None,
)
_with_box = partial(imagenet.with_box, settings=_CLIP)
_with_cykooz = partial(imagenet.with_cykooz, settings=_CLIP)
_with_torchvision, _VISION = _sliced(_clip_by_torchvision), ("torch", "torchvision")
WORKLOADS = (
    _LETTERBOXED,
    replace(
        _LETTERBOXED,
        name="W5-clip",
        pipeline=load("clip"),
        format="rgb",
        exact=_loop("Pillow, NumPy", _clip_by_pillow, ("PIL",), libraries.pillow_image),
        peers=(
            _loop("Pillow box=", _with_box, ("PIL", "cv2"), libraries.pillow_image),
            _loop("Pillow-SIMD box=", _with_box, imagenet.NEEDS_SIMD, libraries.pillow_simd_image),
            _loop("cykooz.resizer", _with_cykooz, imagenet.NEEDS_CYKOOZ, libraries.cykooz_image),
            _loop("torchvision, crop first", _with_torchvision, _VISION, libraries.torch_tensor),
            _loop("kornia-rs", _sliced(imagenet.with_kornia, settings=_CLIP), ("kornia_rs", "cv2")),
        ),
    ),
    replace(
        _LETTERBOXED,
        name="W5-floats",
        pipeline=Pipeline(CropBoxes(), *_LETTERBOXED.pipeline.ops),
        regions=_float_boxes,
        exact=None,
        peers=(_loop("OpenCV addWeighted", _letterbox_of_floats, ("cv2",)),),
    ),
    replace(
        _LETTERBOXED,
        name="W5-quads",
        pipeline=Pipeline(
            Rectify(filter="bicubic", border="replicate", like="opencv"),
            Resize(_LINE, filter="bilinear", like="opencv"),
            Normalize(_HALVES, _HALVES),
            Layout("CHW"),
        ),
        format="rgb",
        regions=_quads,
        exact=None,
        peers=(_loop("OpenCV addWeighted", _line_by_opencv, ("cv2",)),),
    ),
    Workload(
        name="W5-affine",
        pipeline=Pipeline(
            Warp(None, _FACE, filter="bilinear", border="constant", like="opencv"),
            Normalize(_HALVES, _HALVES),
            Layout("CHW"),
        ),
        format="rgb",
        regions=_face_matrices,
        rows=(regions.of_a_frame(_FACES),),
        exact=None,  # OpenCV 5 may differ by 1
        peers=(
            _loop("OpenCV addWeighted", _face_by_opencv, ("cv2",)),
            _loop("OpenCV blobFromImage", _face_by_blob, ("cv2",)),
            _loop("kornia-rs", _face_by_kornia, ("kornia_rs", "cv2")),
        ),
        needed_bytes=None,
    ),
)

"""From the detector's map of probabilities to quads in reading order."""

from collections.abc import Iterator

import cv2
import numpy as np
import pyclipper

from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.ocr.settings import ReaderSettings

_THINNEST_CORE, _THINNEST_GROWN, _THINNEST_QUAD = 3, 5, 4
_ROW_GAP = 10


def find_quads(chances: Array, page: Size, settings: ReaderSettings) -> Array:
    """``(K, 4, 2)`` whole pixels of a page of this size, clockwise from the top left."""
    map_size, page_size = np.array([chances.shape[::-1], page[::-1]], np.float32)
    quads = []
    for grown in _text_areas(chances, settings):
        whole = _clockwise(np.rint(grown / map_size * page_size))
        clipped = np.clip(whole, 0, page_size - 1)
        if np.linalg.norm(clipped[[1, 3]] - clipped[0], axis=1).min() >= _THINNEST_QUAD:
            # The page's corner can fold a slanted quad, which is then cut as it was.
            quads += [quad for quad in (clipped, whole) if _is_convex(quad)][:1]
    return _in_reading_order(np.array(quads, np.float32).reshape(-1, 4, 2))


def _text_areas(chances: Array, settings: ReaderSettings) -> Iterator[Array]:
    mask = cv2.dilate((chances > settings.threshold).view(np.uint8), np.ones((2, 2), np.uint8))
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    for contour in contours:
        rectangle = cv2.minAreaRect(contour)
        core, (width, height) = cv2.boxPoints(rectangle), rectangle[1]
        if min(width, height) < _THINNEST_CORE:
            continue
        if _mean_inside(chances, core) < settings.box_threshold:
            continue
        offset = pyclipper.PyclipperOffset()
        offset.AddPath(core, pyclipper.JT_ROUND, pyclipper.ET_CLOSEDPOLYGON)
        for outline in offset.Execute(settings.grow * width * height / (2 * (width + height))):
            grown = cv2.minAreaRect(np.array(outline, np.int32))
            if min(grown[1]) >= _THINNEST_GROWN:
                yield cv2.boxPoints(grown)


def _mean_inside(chances: Array, corners: Array) -> float:
    last = np.array(chances.shape[::-1]) - 1
    low = np.clip(np.floor(corners.min(axis=0)), 0, last).astype(int)
    high = np.clip(np.ceil(corners.max(axis=0)), 0, last).astype(int)
    window = chances[low[1] : high[1] + 1, low[0] : high[0] + 1]
    inside = np.zeros(window.shape, np.uint8)
    cv2.fillPoly(inside, [(corners - low).astype(np.int32)], 1)
    return float(cv2.mean(window, inside)[0])


def _clockwise(corners: Array) -> Array:
    by_x = sorted(corners.tolist())
    left, right = (sorted(pair, key=lambda point: point[1]) for pair in (by_x[:2], by_x[2:]))
    return np.array([left[0], *right, left[1]], np.float32)


def _is_convex(quad: Array) -> bool:
    """Whether every corner turns clockwise, as `Rectify` requires."""
    edges = np.roll(quad, -1, axis=0) - quad
    following = np.roll(edges, -1, axis=0)
    return bool((edges[:, 0] * following[:, 1] > edges[:, 1] * following[:, 0]).all())


def _in_reading_order(quads: Array) -> Array:
    quads = quads[np.argsort(quads[:, 0, 1], kind="stable")]
    lefts, tops = quads[:, 0].T
    rows = np.cumsum(np.diff(tops, prepend=tops[:1]) >= _ROW_GAP)
    ordered: Array = quads[np.lexsort((lefts, rows))]
    return ordered

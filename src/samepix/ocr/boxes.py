"""Finds the quads of text in the detector's probability map, in reading order."""

from collections.abc import Iterator

import cv2
import numpy as np
import pyclipper

from samepix.core.dtypes import Array
from samepix.core.geometry import Size
from samepix.ocr.settings import ReaderSettings

# The minimum shorter side of a box: as detected, after it is expanded, and on the page.
_MIN_DETECTED, _MIN_EXPANDED, _MIN_ON_PAGE = 3, 5, 4
_ROW_GAP = 10  # boxes whose tops are closer than this are in one row


def find_quads(probabilities: Array, page: Size, settings: ReaderSettings) -> Array:
    """Return ``(K, 4, 2)`` corners in whole pixels of the page, clockwise from the top left."""
    map_size, page_size = np.array([probabilities.shape[::-1], page[::-1]], np.float32)
    quads = []
    for expanded in _text_areas(probabilities, settings):
        rounded = _clockwise(np.rint(expanded / map_size * page_size))
        clipped = np.clip(rounded, 0, page_size - 1)
        if np.linalg.norm(clipped[[1, 3]] - clipped[0], axis=1).min() >= _MIN_ON_PAGE:
            # Clipping at the page's corner can make a quad concave; it is then left unclipped.
            quads += [quad for quad in (clipped, rounded) if _is_convex(quad)][:1]
    return _in_reading_order(np.array(quads, np.float32).reshape(-1, 4, 2))


def _text_areas(probabilities: Array, settings: ReaderSettings) -> Iterator[Array]:
    mask = cv2.dilate(
        (probabilities > settings.threshold).view(np.uint8), np.ones((2, 2), np.uint8)
    )
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    for contour in contours:
        rectangle = cv2.minAreaRect(contour)
        box, (width, height) = cv2.boxPoints(rectangle), rectangle[1]
        if min(width, height) < _MIN_DETECTED:
            continue
        if _mean_inside(probabilities, box) < settings.box_threshold:
            continue
        offset = pyclipper.PyclipperOffset()
        offset.AddPath(box, pyclipper.JT_ROUND, pyclipper.ET_CLOSEDPOLYGON)
        for outline in offset.Execute(settings.grow * width * height / (2 * (width + height))):
            expanded = cv2.minAreaRect(np.array(outline, np.int32))
            if min(expanded[1]) >= _MIN_EXPANDED:
                yield cv2.boxPoints(expanded)


def _mean_inside(probabilities: Array, corners: Array) -> float:
    last = np.array(probabilities.shape[::-1]) - 1
    low = np.clip(np.floor(corners.min(axis=0)), 0, last).astype(int)
    high = np.clip(np.ceil(corners.max(axis=0)), 0, last).astype(int)
    window = probabilities[low[1] : high[1] + 1, low[0] : high[0] + 1]
    inside = np.zeros(window.shape, np.uint8)
    cv2.fillPoly(inside, [(corners - low).astype(np.int32)], 1)
    return float(cv2.mean(window, inside)[0])


def _clockwise(corners: Array) -> Array:
    by_x = sorted(corners.tolist())
    left, right = (sorted(pair, key=lambda point: point[1]) for pair in (by_x[:2], by_x[2:]))
    return np.array([left[0], *right, left[1]], np.float32)


def _is_convex(quad: Array) -> bool:
    """Return whether the quad is convex and clockwise, as `Rectify` requires."""
    edges = np.roll(quad, -1, axis=0) - quad
    following = np.roll(edges, -1, axis=0)
    return bool((edges[:, 0] * following[:, 1] > edges[:, 1] * following[:, 0]).all())


def _in_reading_order(quads: Array) -> Array:
    quads = quads[np.argsort(quads[:, 0, 1], kind="stable")]
    lefts, tops = quads[:, 0].T
    rows = np.cumsum(np.diff(tops, prepend=tops[:1]) >= _ROW_GAP)
    ordered: Array = quads[np.lexsort((lefts, rows))]
    return ordered

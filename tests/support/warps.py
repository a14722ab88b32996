"""Seeded warps, and the OpenCV calls for them, which run under both OpenCV 4 and 5."""

import itertools

import cv2
import numpy as np

FILTERS = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
BORDERS = {"constant": cv2.BORDER_CONSTANT, "replicate": cv2.BORDER_REPLICATE}


def warp(pixels, matrix, size, filter, border):
    call = cv2.warpAffine if len(matrix) == 2 else cv2.warpPerspective
    result = call(pixels, matrix, size[::-1], flags=FILTERS[filter], borderMode=BORDERS[border])
    return result.reshape(*size, -1)


def rectify(pixels, quad, filter, border):
    """Cut out a line of text as PP-OCR does."""
    top, right, bottom, left = (np.linalg.norm(quad[i] - quad[(i + 1) % 4]) for i in range(4))
    width, height = int(max(top, bottom)), int(max(left, right))
    corners = np.float32([(0, 0), (width, 0), (width, height), (0, height)])
    line = warp(pixels, cv2.getPerspectiveTransform(quad, corners), (height, width), filter, border)
    return np.rot90(line) if height / width >= 1.5 else line


def warps(count, dtype="uint8", filters=FILTERS):
    """Yield arguments for `warp`: ``count`` random ones of each kind, and some on ties."""
    rng = np.random.default_rng(count)
    on_ties = [np.eye(3), np.diag([2.0, 64, 1]), np.array([[1, 0, 0.5], [0, -1, 7.5], [0, 0, 1]])]
    for rows, filter, border in itertools.product((2, 3), filters, BORDERS):
        for index, matrix in enumerate([*[None] * count, *on_ties]):
            source, size = rng.integers(1, 150, (2, 2)).tolist()
            source = [(1, 1), (1, source[1]), (source[0], 2)][index] if index < 3 else source
            high = 256 if dtype == "uint8" else 30_000
            pixels = rng.integers(0, high, (*source, rng.choice([1, 3, 4]))).astype(dtype)
            matrix = _matrix(rng, source, size, rows) if matrix is None else matrix
            yield pixels, matrix[:rows], tuple(size), filter, border


def _matrix(rng, source, size, rows):
    """Return a rotation, scale and shear about the centres, which shows both image and border."""
    angle, scale = rng.uniform(0, 2 * np.pi), rng.uniform(0.4, 3)
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    matrix = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    matrix[:2] += rng.uniform(-0.1, 0.1, (2, 3))
    matrix[2, :2] = rng.uniform(-1e-3, 1e-3, 2) * (rows == 3)
    to_centre, from_centre = np.eye(3), np.eye(3)
    to_centre[:2, 2], from_centre[:2, 2] = np.divide(source[::-1], -2), np.divide(size[::-1], 2)
    return from_centre @ matrix @ to_centre


def quads(count, size):
    """Return wide and tall float32 quads, some past the edge, half with whole coordinates."""
    rng = np.random.default_rng(count)
    square = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    corners = (square + rng.uniform(-0.2, 0.2, (count, 4, 2))) * rng.uniform(5, 45, (count, 1, 2))
    corners += rng.uniform(0, size[::-1], (count, 1, 2))
    corners[::2] = corners[::2].round()
    return corners.astype(np.float32)

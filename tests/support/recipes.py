"""The OpenCV and NumPy calls made by tools that are too heavy to install for the tests."""

import cv2
import numpy as np


def letterbox(pixels, frame, stride=None):
    """Apply ultralytics 8.4's ``LetterBox``, with ``auto`` on if there is a stride."""
    ratio = min(frame[0] / pixels.shape[0], frame[1] / pixels.shape[1])
    fitted = [max(round(side * ratio), 1) for side in pixels.shape[:2]]
    spare = np.subtract(frame, fitted) % (stride or max(frame))
    edges = [round(total / 2 + nudge) for total in spare.tolist() for nudge in (-0.1, 0.1)]
    resized = cv2.resize(pixels, fitted[::-1])
    return cv2.copyMakeBorder(resized, *edges, cv2.BORDER_CONSTANT, value=(114, 114, 114))


def mmcv_size(source, longer, shorter):
    """Return the size that mmcv 2.2's ``rescale_size`` gives."""
    ratio = min(longer / max(source), shorter / min(source))
    return tuple(int(side * ratio + 0.5) for side in source)


def mmcv_normalize(pixels, mean, std):
    """Apply mmcv 2.2's ``imnormalize`` with float32 constants, as its transform stores them."""
    mean, std = (np.float32([values]).astype(np.float64) for values in (mean, std))
    return cv2.multiply(cv2.subtract(pixels.astype(np.float32), mean), 1 / std)


def detector_size(source, limit_type, limit, min_side):
    """Return the detector's size in PaddleOCR 2.10 (``min_side`` 32) or RapidOCR 3.10 (0)."""
    ratio = min(limit / max(source), 1) if limit_type == "max" else max(limit / min(source), 1)
    return tuple(max(32 * round(int(side * ratio) / 32), min_side) for side in source)


def paddleocr_normalize(pixels, mean, std):
    return (pixels.astype(np.float32) * np.float32(1 / 255) - np.float32(mean)) / np.float32(std)


def rapidocr_normalize(pixels, mean, std):
    scaled = pixels.astype(np.float32) * (1 / 255)
    return ((scaled - np.array(mean)) / np.array(std)).astype(np.float32)


def paddlex_normalize(pixels, mean, std):
    """Normalise as PaddleX 3.7 does, with one gain and one offset for each channel."""
    gain, offset = np.divide(1 / 255, std), -np.divide(mean, std)
    return pixels.astype(np.float32) * np.float32(gain) + np.float32(offset)


def mmcv_center_crop(pixels, size):
    """Apply mmcv 2.2's ``CenterCrop`` without ``auto_pad``."""
    top, left = (max(round((pixels.shape[axis] - size[axis]) / 2), 0) for axis in (0, 1))
    return pixels[top : top + size[0], left : left + size[1]]

"""Wrappers that call the installed Pillow and OpenCV on HWC arrays."""

import contextlib

import cv2
import numpy as np
import PIL.Image

PILLOW = f"pillow-{PIL.__version__}"
OPENCV = f"opencv-{cv2.__version__}"
PILLOW_FILTERS = ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos")
OPENCV_FILTERS = {
    "nearest": cv2.INTER_NEAREST,
    "nearest-exact": cv2.INTER_NEAREST_EXACT,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
}


def release(module):
    return tuple(int(part) for part in module.__version__.split(".")[:2])


def pillow_resize(pixels, size, filter):
    """Resize as one Pillow image, whose mode follows from the array."""
    resampling = PIL.Image.Resampling[filter.upper()]
    return np.asarray(PIL.Image.fromarray(pixels).resize(size[::-1], resampling))


def pillow_resize_channels(pixels, size, filter):
    """Resize each channel alone, which Pillow can do for any number of them."""
    return np.dstack([pillow_resize(plane, size, filter) for plane in pixels.transpose(2, 0, 1)])


@contextlib.contextmanager
def ipp(enabled):
    before = cv2.ipp.useIPP()
    cv2.ipp.setUseIPP(enabled)
    try:
        yield
    finally:
        cv2.ipp.setUseIPP(before)


def opencv_resize(pixels, size, filter, with_ipp=False):
    if filter == "area" and pixels.shape[2] > 4:  # more than INTER_AREA takes; so, in pairs
        parts = np.array_split(pixels, range(2, pixels.shape[2], 2), axis=2)
        parts[-1] = parts[-1][..., [0, -1]]
        resized = [opencv_resize(part, size, filter) for part in parts]
        return np.dstack(resized)[..., : pixels.shape[2]]
    with ipp(with_ipp):
        resized = cv2.resize(pixels, size[::-1], interpolation=OPENCV_FILTERS[filter])
    return resized.reshape(*size, -1)

"""PaddleOCR's configs, each with the calls that PaddleX 3.7 or PaddleOCR 2.10 makes for it."""

import math

import cv2
import numpy as np
import PIL.Image

from tests.support.contracts import IMAGENET
from tests.support.recipes import paddleocr_normalize, paddlex_normalize

DECODE = {"DecodeImage": {"channel_first": False, "img_mode": "BGR"}}
NORMALIZE = {"mean": list(IMAGENET[0]), "std": list(IMAGENET[1])}


def config(name, *steps):
    named = {"Global": {"model_name": name}} if name else {}
    return {**named, "PreProcess": {"transform_ops": list(steps)}}


def detector(name, resize):
    return config(
        name,
        DECODE,
        {"DetLabelEncode": None},
        {"DetResizeForTest": resize},
        {"NormalizeImage": {**NORMALIZE, "order": "hwc", "scale": "1./255."}},
        {"ToCHWImage": None},
        {"KeepKeys": {"keep_keys": ["image", "shape", "polys", "ignore_tags"]}},
    )


def recognizer(name="PP-OCRv5_mobile_rec", step="RecResizeImg", **resize):
    labels = {"MultiLabelEncode": {"gtc_encode": "NRTRLabelEncode"}}
    return config(name, DECODE, labels, {step: resize}, {"KeepKeys": {"keep_keys": ["image"]}})


def classifier(*framing):
    normalize = {**NORMALIZE, "channel_num": 3, "order": "", "scale": 1 / 255}
    steps = [*framing, {"NormalizeImage": normalize}, {"ToCHWImage": None}]
    return config("PP-LCNet_x0_25_textline_ori", *steps)


def detector_size(size, limit_type, limit):
    ratio = {
        "max": min(limit / max(size), 1),
        "min": max(limit / min(size), 1),
        "resize_long": limit / max(size),
    }[limit_type]
    sides = [int(side * ratio) for side in size]
    if max(sides) > 4000:
        sides = [int(side * (4000 / max(sides))) for side in sides]
    return tuple(max(32 * round(side / 32), 32) for side in sides)


def detect(bgr, limit_type=None, limit=None, size=None, normalize=paddlex_normalize):
    if sum(bgr.shape[:2]) < 64:
        bgr = np.pad(bgr, [*[(0, max(32 - side, 0)) for side in bgr.shape[:2]], (0, 0)])
    size = size or detector_size(bgr.shape[:2], limit_type, limit)
    return normalize(cv2.resize(bgr, size[::-1]), *IMAGENET).transpose(2, 0, 1)


def line(bgr, height, width, widens=True, pads=True):
    aspect = bgr.shape[1] / bgr.shape[0]
    if widens and pads:
        width = min(int(height * max(width / height, aspect)), 3200)
    used = min(math.ceil(height * aspect), width) if pads else width
    planes = cv2.resize(bgr, (used, height)).astype(np.float32).transpose(2, 0, 1)
    return np.pad((planes / 255 - 0.5) / 0.5, [(0, 0), (0, 0), (0, width - used)])


def classify(bgr, size=None, shorter=None, crop=None, pillow=False):
    rgb = bgr[..., ::-1]
    size = size or [round(side * (shorter / min(rgb.shape[:2]))) for side in rgb.shape[:2]]
    if pillow:
        rgb = np.asarray(PIL.Image.fromarray(rgb).resize(size[::-1], PIL.Image.BICUBIC))
    else:
        rgb = cv2.resize(rgb, size[::-1])
    if crop:
        top, left = ((side - crop) // 2 for side in size)
        rgb = rgb[top : top + crop, left : left + crop]
    return paddlex_normalize(rgb, *IMAGENET).transpose(2, 0, 1)


V5 = "PP-OCRv5_mobile_det"
SHORT, CROP = {"resize_short": 64}, {"CropImage": {"size": 57}}
CASES = {
    "det": (detector(V5, {"resize_long": 192}), lambda x: detect(x, "max", 192)),
    "det-default": (detector("PP-OCRv4_server_det", None), lambda x: detect(x, "max", 960)),
    "det-seal": (
        detector("PP-OCRv4_server_seal_det", {"resize_long": 96}),
        lambda x: detect(x, "min", 96),
    ),
    "det-fixed": (detector(V5, {"image_shape": [64, 96]}), lambda x: detect(x, size=(64, 96))),
    "det-2-min": (
        detector(None, {"limit_side_len": 96}),
        lambda x: detect(x, "min", 96, normalize=paddleocr_normalize),
    ),
    "det-2-long": (
        detector(None, {"limit_side_len": 160, "limit_type": "resize_long"}),
        lambda x: detect(x, "resize_long", 160, normalize=paddleocr_normalize),
    ),
    "rec": (recognizer(image_shape=[3, 48, 320]), lambda x: line(x, 48, 320)),
    "rec-narrow": (recognizer(image_shape=[3, 49, 64]), lambda x: line(x, 49, 64)),
    "rec-2-stretched": (
        recognizer(None, image_shape=[3, 32, 100], padding=False),
        lambda x: line(x, 32, 100, pads=False),
    ),
    "cls-2": (
        recognizer(None, "ClsResizeImg", image_shape=[3, 48, 192]),
        lambda x: line(x, 48, 192, widens=False),
    ),
    "cls-line": (
        classifier({"ResizeImage": {"size": [160, 80]}}),
        lambda x: classify(x, size=(80, 160)),
    ),
    "cls-page": (
        classifier({"ResizeImage": SHORT}, CROP),
        lambda x: classify(x, shorter=64, crop=57),
    ),
    "cls-pillow": (
        classifier({"ResizeImage": {**SHORT, "backend": "pil", "interpolation": "bicubic"}}, CROP),
        lambda x: classify(x, shorter=64, crop=57, pillow=True),
    ),
}

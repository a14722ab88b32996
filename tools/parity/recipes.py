"""Preprocessing as people write it, with Pillow, OpenCV, torchvision and NumPy, and no samepix."""

import random
from dataclasses import dataclass, replace

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps

FILTERS = {
    "pillow": ("bilinear", "bicubic", "lanczos", "nearest"),
    "opencv": ("bilinear", "bicubic", "area", "nearest"),
    "torchvision": ("bilinear", "bicubic"),
}
FITS = ("stretch", "crop", "letterbox")
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
HALVES, PLAIN = ((0.5,) * 3, (0.5,) * 3), ((0.0,) * 3, (1.0,) * 3)
_OPENCV_FILTERS = {"bilinear": "LINEAR", "bicubic": "CUBIC", "area": "AREA", "nearest": "NEAREST"}

# Each way to normalise has the name of the samepix `like` that gives the same bytes.
FORMULAS = {
    "totensor": lambda x, mean, std, by: (np.float32(x) / by - np.float32(mean)) / np.float32(std),
    "numpy": lambda x, mean, std, by: (np.float32(x) / by - np.array(mean)) / np.array(std),
    "numpy-float64": lambda x, mean, std, by: (x / by - np.array(mean)) / np.array(std),
    "torchvision": lambda x, mean, std, by: (
        (np.float32(x) * np.float32(1 / by) - np.float32(mean)) / np.float32(std)
    ),
}


@dataclass(frozen=True)
class Recipe:
    library: str = "pillow"
    filter: str = "bicubic"
    antialias: bool | None = None
    fit: str = "crop"
    side: int = 224
    shorter: int = 256
    rounds_size: bool = False  # or truncates it
    floors_margin: bool = False  # or rounds it to even
    shift: int = 0  # of the crop, to the right
    fill: int = 114
    order: str = "rgb"
    constants: tuple = IMAGENET
    divisor: int = 255
    formula: str = "totensor"
    dtype: str = "float32"
    layout: str = "CHW"
    upright: bool = True  # whether the EXIF orientation is applied
    yuv: str = "NV12"  # how a frame is read

    def __call__(self, source):
        """Process an image file's path, or a YUV frame in OpenCV's shape."""
        pixels = self._placed(self._decoded(source))
        pixels = pixels[..., ::-1] if self.order == "bgr" else pixels
        values = FORMULAS[self.formula](pixels, *self.constants, self.divisor)
        values = values.astype(np.float32).astype(self.dtype)
        return values.transpose(2, 0, 1) if self.layout == "CHW" else values

    def _decoded(self, source):
        if isinstance(source, np.ndarray):
            return cv2.cvtColor(source, getattr(cv2, f"COLOR_YUV2RGB_{self.yuv}"))
        with PIL.Image.open(source) as image:
            return np.asarray(PIL.ImageOps.exif_transpose(image) if self.upright else image)

    def _placed(self, pixels):
        size, side = pixels.shape[:2], self.side
        if self.fit == "stretch":
            return self._resized(pixels, side, side)
        if self.fit == "crop":
            whole = round if self.rounds_size else int
            pixels = self._resized(pixels, *(whole(self.shorter * n / min(size)) for n in size))
            half = int if self.floors_margin else round
            top, left = (half((length - side) / 2) for length in pixels.shape[:2])
            return pixels[top : top + side, left + self.shift : left + self.shift + side]
        height, width = (round(length * (side / max(size))) for length in size)
        top, left = (side - height) // 2, (side - width) // 2
        canvas = np.full((side, side, 3), self.fill, np.uint8)
        canvas[top : top + height, left : left + width] = self._resized(pixels, height, width)
        return canvas

    def _resized(self, pixels, height, width):
        if self.library == "pillow":
            method = PIL.Image.Resampling[self.filter.upper()]
            return np.asarray(PIL.Image.fromarray(pixels).resize((width, height), method))
        if self.library == "opencv":
            cv2.ipp.setUseIPP(False)  # Intel's closed bicubic is within 1 of OpenCV's own
            method = getattr(cv2, f"INTER_{_OPENCV_FILTERS[self.filter]}")
            return cv2.resize(pixels, (width, height), interpolation=method)
        from torchvision.transforms.v2 import InterpolationMode, functional

        image, method = functional.to_image(pixels.copy()), InterpolationMode(self.filter)
        antialias = self.antialias is not False
        resized = functional.resize(image, [height, width], method, antialias=antialias)
        return resized.permute(1, 2, 0).numpy()


def with_any_filter(recipe: Recipe, draw: random.Random, libraries) -> Recipe:
    library = draw.choice(libraries)
    antialias = draw.choice((True, False)) if library == "torchvision" else None
    filter = draw.choice(FILTERS[library])
    return replace(recipe, library=library, filter=filter, antialias=antialias)


def any_constants(draw: random.Random) -> tuple:
    """Return well-known constants, or those of somebody's own data set."""
    ranges = (0.3, 0.6), (0.15, 0.35)
    own = tuple(tuple(round(draw.uniform(*ends), 4) for _ in "rgb") for ends in ranges)
    return draw.choice((IMAGENET, CLIP, HALVES, PLAIN, own, own))


def drawn(draw: random.Random, libraries=tuple(FILTERS)) -> Recipe:
    side = draw.choice((128, 192, 224, 224, 256, 299, 320, 384, 416, 640))
    recipe = Recipe(
        fit=draw.choice(FITS),
        side=side,
        shorter=draw.choice((side, int(side / 0.875), int(side / 0.95))),
        rounds_size=draw.random() < 0.3,
        floors_margin=draw.random() < 0.4,
        fill=draw.choice((114, 114, 0, 128, 255)),
        order=draw.choice(("rgb", "rgb", "bgr")),
        constants=any_constants(draw),
        formula=draw.choice(list(FORMULAS)),
        layout=draw.choice(("CHW", "CHW", "HWC")),
    )
    return with_any_filter(recipe, draw, libraries)

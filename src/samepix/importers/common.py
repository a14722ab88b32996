"""Constants and steps that several tools have in common."""

from typing import TYPE_CHECKING, Any

from samepix.arithmetic import versions
from samepix.arithmetic.resize.libraries import RESIZE_VERSIONS
from samepix.core.geometry import Size
from samepix.ops import CenterCrop, Op, Pad, Resize
from samepix.ops.base import PerChannel
from samepix.ops.read_as import DEEP_MODES, PILLOW_MODES

if TYPE_CHECKING:
    from samepix.importers.config import Config

# Mean and standard deviation.
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
HALVES = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)

FILES_ARE_UPRIGHT = "files are rotated upright by EXIF; orient=False reads them as ImageFolder does"
PILLOW_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by their number
LANCZOS, BILINEAR, BICUBIC = 1, 2, 3
FORMATS = {1: "gray", 3: "rgb"}  # by the number of channels that a model takes
# Pillow moves and resamples the pixels of these modes as it would their colours.
COLOR_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")


def modes_except(*refused: str) -> tuple[str, ...]:
    """Return Pillow's modes of 8 bits or fewer, without these."""
    return tuple(mode for mode in PILLOW_MODES if mode not in (*refused, *DEEP_MODES))


def resizer(like: str | None, default: str, config: "Config") -> str:
    """Return the resize arithmetic that the caller named, or else the tool's own."""
    if like is None:
        config.assume(f"like = {default!r}")
    return versions.resolve(default if like is None else like, RESIZE_VERSIONS)


def cover_and_crop(box: Size, crop: Size, **method: Any) -> list[Op]:
    """Resize to cover ``box`` and keep the middle, as timm and open_clip do."""
    if box[0] == box[1]:
        return [Resize(shorter=box[0], **method), CenterCrop(crop)]
    return [Resize(box, fit="outside", rounding="timm", **method), CenterCrop(crop)]


def fit_and_pad(box: Size, crop: Size, fill: PerChannel, **method: Any) -> list[Op]:
    """Fit inside ``box``, then pad or crop each side to ``crop``, as timm and open_clip do."""
    resize = Resize(box, fit="inside", rounding="timm", **method)
    return [resize, Pad(crop, align="center", fill=fill), CenterCrop(crop)]

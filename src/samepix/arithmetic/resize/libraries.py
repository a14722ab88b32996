"""The libraries whose resize is known. A new one is a module and a row here."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from samepix.arithmetic.flavours import Flavours, Version
from samepix.arithmetic.resize import opencv, pillow, rapidocr_lite, torchvision
from samepix.arithmetic.resize.taps import Method, Pass
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec


class Resizer(NamedTuple):
    eras: Mapping[Version, str]
    filters: tuple[str, ...]
    antialias: tuple[bool, ...]  # what it can do, the default first
    passes: Callable[[Method, ImageSpec, Size], list[Pass]]
    bytes_only: bool = False


RESIZERS = {
    "pillow": Resizer(pillow.ERAS, pillow.FILTERS, (True,), pillow.passes),
    "opencv": Resizer(opencv.ERAS, opencv.FILTERS, (False,), opencv.passes),
    "torchvision": Resizer(
        torchvision.ERAS, torchvision.FILTERS, (True, False), torchvision.passes
    ),
    rapidocr_lite.NAME: Resizer(
        rapidocr_lite.ERAS, rapidocr_lite.FILTERS, (False,), rapidocr_lite.passes, bytes_only=True
    ),
}
RESIZE_FLAVOURS: Flavours = {library: resizer.eras for library, resizer in RESIZERS.items()}

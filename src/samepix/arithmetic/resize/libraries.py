"""The table of libraries whose resize is reproduced. A new one is a module and a row here."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from samepix.arithmetic.resize import opencv, pillow, rapidocr_lite, torchvision
from samepix.arithmetic.resize.taps import Method, Pass
from samepix.arithmetic.versions import Version, VersionTable
from samepix.core.geometry import Size
from samepix.core.spec import ImageSpec


class Resizer(NamedTuple):
    versions: Mapping[Version, str]
    filters: tuple[str, ...]
    antialias: tuple[bool, ...]  # the supported values, with the default first
    passes: Callable[[Method, ImageSpec, Size], list[Pass]]
    bytes_only: bool = False


RESIZERS = {
    "pillow": Resizer(pillow.VERSIONS, pillow.FILTERS, (True,), pillow.passes),
    "opencv": Resizer(opencv.VERSIONS, opencv.FILTERS, (False,), opencv.passes),
    "torchvision": Resizer(
        torchvision.VERSIONS, torchvision.FILTERS, (True, False), torchvision.passes
    ),
    rapidocr_lite.NAME: Resizer(
        rapidocr_lite.VERSIONS,
        rapidocr_lite.FILTERS,
        (False,),
        rapidocr_lite.passes,
        bytes_only=True,
    ),
}
RESIZE_VERSIONS: VersionTable = {library: resizer.versions for library, resizer in RESIZERS.items()}

"""Every way to resample that is worth trying, the most usual first."""

from dataclasses import replace
from typing import Any, NamedTuple

from samepix.arithmetic.flavours import library_of
from samepix.arithmetic.resizing import RESIZERS
from samepix.ops import Cast, Op, Resize

_USUAL_FILTERS = ("bilinear", "bicubic", "area", "nearest", "lanczos")
_LIBRARIES = {"pillow": "Pillow", "opencv": "OpenCV"}


class Resampler(NamedTuple):
    filter: str
    like: str
    antialias: bool
    # The types that the pixels are cast to before the resize and after it, if any.
    casts: tuple[str, ...] = ()

    def ops(self, **size: Any) -> tuple[Op, ...]:
        return self.applied_to(Resize(**size, filter=self.filter, like=self.like))

    def applied_to(self, resize: Resize) -> tuple[Op, ...]:
        resize = replace(resize, filter=self.filter, like=self.like, antialias=self.antialias)
        casts = [Cast(dtype) for dtype in self.casts]
        return *casts[:1], resize, *casts[1:]

    @property
    def letterboxes(self) -> bool:
        """Whether `Letterbox` can resize in this way."""
        default = RESIZERS[library_of(self.like)].antialias[0]
        return self.filter == "bilinear" and self.antialias == default and not self.casts

    @property
    def from_corner(self) -> bool:
        """Whether it samples at each output pixel's corner, and not at its centre."""
        return self.filter == "nearest" and library_of(self.like) != "pillow"

    def __str__(self) -> str:
        library = library_of(self.like)
        eras = list(RESIZERS[library].eras.values())
        name = _LIBRARIES.get(library, library)
        if self.like != eras[-1]:
            name += f" {self.like.partition('-')[2]}"
        words = f"{name}'s {self.filter}"
        if not self.filter.startswith("nearest") and self.filter != "area":
            words += " with antialiasing" if self.antialias else " without antialiasing"
        return words + (", on floats" if self.casts else "")


def _on_bytes(latest: bool) -> list[Resampler]:
    found = []
    for resizer in RESIZERS.values():
        *older, newest = resizer.eras.values()
        filters = sorted(resizer.filters, key=lambda name: (*_USUAL_FILTERS, name).index(name))
        found += [
            Resampler(filter, like, antialias)
            for like in ([newest] if latest else older)
            for antialias in resizer.antialias
            for filter in filters
            if antialias == resizer.antialias[0] or filter in ("bilinear", "bicubic")
        ]
    return found


LATEST = _on_bytes(latest=True)
_SUMMING = [
    resampler
    for resampler in LATEST
    if library_of(resampler.like) in ("opencv", "torchvision") and "nearest" not in resampler.filter
]
# Older releases; torchvision v1 on byte tensors; and resizing after the conversion to floats.
RARER = [
    *_on_bytes(latest=False),
    *[r._replace(casts=("float32", "uint8")) for r in _SUMMING if "torchvision" in r.like],
    *[r._replace(casts=("float32",)) for r in _SUMMING],
]

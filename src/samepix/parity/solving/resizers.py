"""Every way to resample that is worth trying, the most common first."""

from dataclasses import replace
from typing import Any, NamedTuple

from samepix.arithmetic.resize.libraries import RESIZERS
from samepix.arithmetic.versions import library_of
from samepix.ops import Cast, Op, Resize
from samepix.ops.resampling import FLOAT_FILTERED

_USUAL_FILTERS = ("bilinear", "bicubic", "area", "nearest", "lanczos")
_LIBRARIES = {"pillow": "Pillow", "opencv": "OpenCV"}


class Resampler(NamedTuple):
    filter: str
    like: str
    antialias: bool
    on_floats: bool = False  # whether the pixels are cast to float32 first

    def ops(self, **size: Any) -> tuple[Op, ...]:
        return self.applied_to(Resize(**size, filter=self.filter, like=self.like))

    def applied_to(self, resize: Resize) -> tuple[Op, ...]:
        method = {"filter": self.filter, "like": self.like, "antialias": self.antialias}
        resize = replace(resize, **method, on_tensors=None)  # type: ignore[arg-type]
        return (Cast("float32"), resize) if self.on_floats else (resize,)

    @property
    def library(self) -> str:
        return "torchvision" if self.like == FLOAT_FILTERED else library_of(self.like)

    @property
    def is_nearest(self) -> bool:
        return self.filter.startswith("nearest")

    @property
    def letterboxes(self) -> bool:
        """Whether `Letterbox` can resize in this way."""
        is_direct = not self.on_floats and self.like != FLOAT_FILTERED
        default = RESIZERS[self.library].antialias[0]
        return self.filter == "bilinear" and self.antialias == default and is_direct

    @property
    def from_corner(self) -> bool:
        """Whether it samples at each output pixel's corner, and not at its centre."""
        return self.filter == "nearest" and self.library != "pillow"

    def __str__(self) -> str:
        library = self.library
        eras = list(RESIZERS[library].versions.values())
        name = _LIBRARIES.get(library, library)
        if self.like != eras[-1]:
            name += f" {self.like.partition('-')[2]}"
        words = f"{name}'s {self.filter}"
        if not self.is_nearest and self.filter != "area":
            words += " with antialiasing" if self.antialias else " without antialiasing"
        return words + (", on floats" if self.on_floats else "")


def _on_bytes(latest: bool) -> list[Resampler]:
    found = []
    for resizer in RESIZERS.values():
        *older, newest = resizer.versions.values()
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
_SUMMING = [r for r in LATEST if r.library in ("opencv", "torchvision") and not r.is_nearest]
# Older releases; torchvision v1 on byte tensors; and resizing after the conversion to floats.
RARER = [
    *_on_bytes(latest=False),
    *[r._replace(like=FLOAT_FILTERED) for r in _SUMMING if r.library == "torchvision"],
    *[r._replace(on_floats=True) for r in _SUMMING],
]

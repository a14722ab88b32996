"""Builds the ops of the steps that transformers' processors share, for one backend."""

from collections.abc import Collection, Mapping
from typing import Any

from samepix.core.geometry import Size
from samepix.errors import PipelineError, one_of
from samepix.importers.common import PILLOW_FILTERS, resizer
from samepix.importers.config import Config
from samepix.importers.transformers.quirks import Quirk, Quirks
from samepix.ops import Cast, CenterCrop, Convert, Normalize, Op, Pad, Resize, WithSizeRule
from samepix.ops.checks import integer
from samepix.ops.resize import SIZE_ARGUMENTS

# The keys that a ``size`` may have together.
EXACT = ("height", "width")
SHORTER = ("shortest_edge",)
CAPPED = ("shortest_edge", "longest_edge")
LONGER = ("longest_edge",)
WITHIN = ("max_height", "max_width")
AREAS = ("min_pixels", "max_pixels")

# A setting that samepix adds, for a class whose call needs several pipelines.
PART = "_part"

# The keys that each switch makes irrelevant when it is off.
_SWITCHED = {
    "do_resize": ("size", "default_to_square", "resample"),
    "do_center_crop": ("crop_size",),
    "do_rescale": ("rescale_factor",),
    "do_normalize": ("image_mean", "image_std"),
    "do_pad": ("pad_size",),
}


class OpBuilder:
    """Builds ops from a config and its class's defaults. A step that is off gives no ops.

    Args:
        built: If ``config`` is a call's keywords, the attributes that the processor was built
            with. A few steps read those, whatever the call says.
        quirks: How the release differs from the newest.

    Attributes:
        ignored_switches: The switches that have no effect on images, whatever their value.
        bound: How far the pixels may be from the original's, as a share of their range.
    """

    ONE_LEVEL = 0.005  # a little over 1/255, since the pixels of an image may span less than all

    def __init__(
        self,
        config: Config,
        defaults: Mapping[str, Any],
        like: str | None,
        built: Mapping[str, Any] | None = None,
        quirks: Quirks | None = None,
    ) -> None:
        self.config = config
        self.built = built
        self.quirks = quirks or Quirks()
        self.bound = 0.0
        self.ignored_switches: set[str] = set()
        self._defaults = defaults
        self.like = resizer(like, "torchvision", config)
        self.on_pillow = self.like.startswith("pillow")

    def value(self, key: str, *kinds: type | None) -> Any:
        if key in self._defaults:
            return self.config.get(key, self._defaults[key], *kinds)
        return self.config.require(key, *kinds)

    def has(self, key: str) -> bool:
        """Return whether the class has this setting."""
        return key in self._defaults

    def count(self, key: str, low: int = 1) -> int:
        return integer(self.config.path(key), self.value(key), low)

    def is_on(self, key: str) -> bool:
        """Return whether a switch is on. A null in the file is off, whatever the default."""
        if key in self.ignored_switches:
            return False
        return (key in self.config or key in self._defaults) and bool(self.value(key, bool, None))

    def refuse(self, *keys: str) -> list[Op]:
        """Raise if one of these settings is in use. It gives no ops."""
        for key in keys:
            if self.config.optional(key):
                raise PipelineError(f"{key} is not supported for this class", hint="turn it off")
        return []

    def needs_accelerate(self, reason: str) -> None:
        """Raise in `load`, where one pipeline must give the whole result."""
        if self.built is None:
            raise PipelineError(
                f"no single pipeline reproduces it, since {reason}", hint="use accelerate"
            )

    def sides(self, key: str, *key_sets: Collection[str]) -> dict[str, int]:
        """Return a size in any of its spellings, as a mapping with one of these sets of keys."""
        size = self.value(key, int, list, dict)
        if size is None:
            raise PipelineError(f"{self.config.path(key)} is needed, but is not set")
        if isinstance(size, int):
            is_square = key != "size" or self.is_on("default_to_square")
            size = dict.fromkeys(EXACT if is_square else SHORTER, size)
        elif not isinstance(size, dict):
            size = dict(zip(EXACT, size, strict=True)) if len(size) == 2 else {}
        given = {name: side for name, side in size.items() if side is not None}
        path = self.config.path(key)
        if not any(given.keys() == set(keys) for keys in key_sets):
            wanted = one_of(" and ".join(keys) for keys in key_sets)
            raise PipelineError(f"for this class, {path} must give {wanted}, not {given!r}")
        return {name: integer(f"{path}.{name}", side) for name, side in given.items()}

    def box(self, key: str) -> Size:
        sides = self.sides(key, EXACT)
        return sides["height"], sides["width"]

    def side(self, key: str) -> int:
        height, width = self.box(key)
        if height != width:
            raise PipelineError(f"for this class, {key} must be a square, not {height}x{width}")
        return height

    def convert(self, to: str = "rgb") -> list[Op]:
        if self.is_on("do_convert_rgb"):
            background = None if Quirk.DROPS_ALPHA in self.quirks else 255
            return [Convert(to, source="rgb", background=background)]
        mean = self.config.values.get("image_mean")
        if isinstance(mean, list) and len(mean) != 3 and to == "rgb":
            self.config.assume(f"channels stay as they come, since image_mean has {len(mean)}")
            return []
        return [Convert(to, source="rgb")]

    def method(self, key: str = "resample") -> dict[str, Any]:
        """Return the keyword arguments that tell an op how to resample."""
        number = self.value(key, int)
        if not 0 <= number < len(PILLOW_FILTERS):
            raise PipelineError(f"{key} must be a filter's number, from 0 to 5, not {number}")
        filter = PILLOW_FILTERS[number]
        if self.like.startswith("torchvision"):
            if filter == "nearest" and Quirk.LEGACY_NEAREST not in self.quirks:
                filter = "nearest-exact"
            elif filter == "lanczos" and Quirk.BICUBIC_FOR_LANCZOS in self.quirks:
                filter = "bicubic"
            if Quirk.RESIZES_AS_V1 in self.quirks:
                return {"filter": filter, "like": "torchvision-v1"}
        return {"filter": filter, "like": self.like}

    def resampled(self, size: int | Size | None = None, **sizing: Any) -> Resize:
        return Resize(size, **self.method() | sizing)

    def resampled_by(self, rule: str, method: Mapping[str, Any] = {}, **settings: Any) -> Op:
        """Return a resize by this size rule: a plain `Resize` if that accepts the settings."""
        low, high = settings.get("pixels", (0, 0))
        # Lowering only max_pixels can put it under the minimum, which `Resize` refuses.
        if low <= high and settings.keys() <= set(SIZE_ARGUMENTS):
            return self.resampled(rounding=rule, **method, **settings)
        return WithSizeRule(self.resampled(1, **method), rule, settings)

    def resize(self, *key_sets: Collection[str]) -> list[Op]:
        if not self.is_on("do_resize"):
            return []
        sides = self.sides("size", *(key_sets or (EXACT, SHORTER, CAPPED, WITHIN)))
        return [self.resized_to(sides)]

    def resized_to(self, sides: Mapping[str, int], **rule: Any) -> Resize:
        rule = rule or {"rounding": "transformers"}
        if "height" in sides:
            return self.resampled((sides["height"], sides["width"]))
        if "max_height" in sides:
            box = sides["max_height"], sides["max_width"]
            return self.resampled(box, fit="inside", **rule)
        shorter, longer = sides["shortest_edge"], sides.get("longest_edge")
        if longer is None:
            return self.resampled(shorter=shorter)
        if Quirk.CAPS_AFTER_ROUNDING in self.quirks:
            rule["rounding"] = "textnet"  # which rounds twice, and then up to any multiple
        return self.resampled(shorter=min(shorter, longer), longer=longer, **rule)

    def cropped(self, size: int | Size) -> CenterCrop:
        return CenterCrop(size, like="transformers-pillow" if self.on_pillow else "transformers")

    def crop(self) -> list[Op]:
        return [self.cropped(self.box("crop_size"))] if self.is_on("do_center_crop") else []

    def rescale(self) -> list[Op]:
        """Return ``do_rescale`` as a separate step."""
        if not self.is_on("do_rescale"):
            return []
        divisor = 1 / self.positive("rescale_factor")
        if self.on_pillow:
            # This backend multiplies in float64, as opencv-4.10 does. With 1/255 alone, the
            # product is known to equal a float32 division for every byte.
            like = "totensor" if divisor == 255 else "opencv-4.10"
            return [Normalize(divisor=divisor, like=like)]
        if type(self.value("rescale_factor")) is not int:
            return [Normalize(divisor=divisor, like="torchvision")]
        if divisor != 1:
            raise PipelineError("an integer rescale_factor overflows uint8", hint="add '.0' to it")
        return []

    def standardize(
        self, bgr: bool = False, divisor: float = 1, like: str = "totensor"
    ) -> list[Op]:
        """Return ``do_normalize`` as a separate step. With ``bgr``, the channels are reversed."""
        if not self.is_on("do_normalize"):
            return []
        constants = [self.value(key, float, list) for key in ("image_mean", "image_std")]
        if bgr:
            constants = [c[::-1] if isinstance(c, list | tuple) else c for c in constants]
        return [Normalize(*constants, divisor=divisor, like=like)]

    def normalize(self, bgr: bool = False) -> list[Op]:
        """Return ``do_rescale`` and ``do_normalize``, which the torchvision backend merges."""
        if self.is_on("do_rescale") and self.is_on("do_normalize"):
            divisor = 1 / self.positive("rescale_factor")
            if not self.on_pillow:
                return self.standardize(bgr, divisor=divisor, like="transformers")
            if divisor == 255:
                return self.standardize(bgr, divisor=divisor)
        return [*self.rescale(), *self.standardize(bgr)]

    def floats(self) -> list[Op]:
        """Return `normalize`, for a class whose pixels are float32 even if both steps are off."""
        return self.normalize() or ([] if Quirk.KEEPS_BYTES in self.quirks else [Cast("float32")])

    def pad_to_square(self, as_built: bool = False, fill: Any = None) -> Op:
        """Centre the image on a square of ``fill``, or else of the mean's colour."""
        if not fill:
            built = (self.built or {}).get("image_mean") if as_built else None
            mean = built or self.value("image_mean", list)
            if not isinstance(mean, list | tuple):
                raise PipelineError(f"to be a colour, image_mean must be a list, not {mean!r}")
            fill = [int(255 * value) for value in mean]
        return WithSizeRule(Pad(1, align="center", fill=fill), "square")

    def pad(self, switch: str = "do_pad") -> list[Op]:
        return [self.padding()] if self.is_on(switch) else []

    def padding(self) -> Pad:
        if self.config.values.get("pad_size", self._defaults.get("pad_size")) is None:
            return Pad(to_largest=True)
        return Pad(self.box("pad_size"))

    def pad_to_largest(self) -> list[Op]:
        """Return ``do_pad``, for a class that ignores ``pad_size``."""
        return [Pad(to_largest=True)] if self.is_on("do_pad") else []

    def positive(self, key: str) -> float:
        value: float = self.value(key, float)
        if not 1e-30 < value < 1e30:
            raise PipelineError(f"{self.config.path(key)} must be above 0, not {value!r}")
        return value

    def ignore_unused(self, name: str) -> None:
        """Accept the keys of steps that are off, or that the class lacks, as transformers does."""
        for switch, keys in _SWITCHED.items():
            if self.config.values.get(switch) and not self.config.has_read(switch):
                self.config.assume(f"{switch} has no effect, as in transformers' {name}")
            self.config.ignore(switch, *keys)
        self.config.ignore(*self.ignored_switches)

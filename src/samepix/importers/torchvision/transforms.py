"""The steps of a torchvision transform, as ops for one kind of input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from samepix.arithmetic.normalization import cast
from samepix.errors import PipelineError
from samepix.importers.common import PILLOW_FILTERS
from samepix.importers.stepwise import Unsupported, format_after, known_step_ops
from samepix.ops import Cast, CenterCrop, Convert, Layout, Normalize, Op, Pad, Resize, checks
from samepix.ops.resampling import FLOAT_FILTERED

_FLOATS = ("float16", "bfloat16", "float32")
# The class that each conversion gives, as its package and its name.
_PIL_IMAGE, _TENSOR, _TV_IMAGE = ("PIL", "Image"), ("torch", "Tensor"), ("torchvision", "Image")
CONVERSIONS = {
    "ToTensor": _TENSOR,
    "PILToTensor": _TENSOR,
    "ToPureTensor": _TENSOR,
    "ToImage": _TV_IMAGE,
    "ToPILImage": _PIL_IMAGE,
}
ON_TENSORS = ("ConvertImageDtype", "ToDtype", "Normalize")


class TransformFails(PipelineError):
    """The transform itself raises an error for this kind of input."""


class Transform(NamedTuple):
    name: str
    settings: Mapping[str, Any] = {}
    v2: bool = False
    stock: bool = True  # whether it is torchvision's own class; a subclass may do anything
    custom: Sequence[Op] | None = None  # the caller's ops for it


@dataclass
class Chain:
    """The ops of the steps that have been read so far, and the image's state after them."""

    resizer: str  # of the image while it is not a tensor
    is_tensor: bool
    adapts: bool  # whether an input that is a tensor is resized as one
    is_strict: bool = False  # whether the input is such a tensor, and not an image in its place
    dtype: str = "uint8"
    has_input_type: bool = True
    converted_to: tuple[str, str] | None = None
    filters_images: bool = False  # whether Pillow resamples, other than by nearest neighbour
    channels: frozenset[int] = frozenset({1, 2, 3, 4})  # the input's counts that are supported
    ops: list[Op] = field(default_factory=list)

    def follow(self, step: Transform) -> None:
        ops = step.custom
        if ops is None:
            ops = known_step_ops(step.name, partial(TRANSFORMS[step.name], step, self))
        for op in ops:
            if isinstance(op, Cast | Normalize):
                keeps_type = op == _TO_TENSOR and self.dtype != "uint8"
                self.dtype = self.dtype if keeps_type else getattr(op, "dtype", "float32")
                self.has_input_type = False
        self.ops = _joined(self.ops, list(ops))
        if step.name in ON_TENSORS:
            self.is_tensor = True
        elif step.name in CONVERSIONS and (self.is_tensor or step.name != "ToPureTensor"):
            self.converted_to = CONVERSIONS[step.name]
            self.is_tensor = self.converted_to != _PIL_IMAGE


_TO_TENSOR = Normalize(divisor="bytes")


def _joined(before: list[Op], after: list[Op]) -> list[Op]:
    """Concatenate ops, merging a scaling and the normalisation after it with the same roundings."""
    match before[-1:], after:
        case (
            [Normalize(mean=0, std=1, like="totensor" | "torchvision") as scaling],
            [Normalize(divisor=1, like="totensor") as normalize],
        ):
            return [*before[:-1], replace(scaling, mean=normalize.mean, std=normalize.std)]
    return before + after


def _resize(step: Transform, chain: Chain) -> list[Op]:
    filter = filter_name(step.settings["interpolation"])
    size = checks.items(step.settings["size"]) or [step.settings["size"]]
    sizing = {"size": size} if len(size) == 2 else {"shorter": size[0]}
    resize = partial(Resize, **sizing, longer=step.settings.get("max_size"))
    is_nearest, antialias = filter.startswith("nearest"), bool(step.settings["antialias"])
    like = chain.resizer if chain.resizer.startswith("torchvision") else "torchvision"
    like = like if step.v2 and not is_nearest else FLOAT_FILTERED  # v2's nearest takes floats too
    _check_exact(chain, like, filter, antialias)
    if chain.is_tensor and (chain.converted_to or not chain.adapts):
        layout = _memory_order(chain, filter)
        return [*layout, resize(filter=filter, like=like, antialias=antialias)]
    takes_tensors = filter not in ("box", "hamming") and (filter != "lanczos" or antialias)
    if chain.is_tensor and not takes_tensors:
        raise TransformFails(f"a tensor cannot be resized with {filter}")
    if chain.is_tensor:
        _memory_order(chain, filter)
    adapts = takes_tensors and chain.adapts and not chain.converted_to
    on_tensors = (like, filter, antialias) if adapts else None
    chain.filters_images |= not is_nearest
    filter = "nearest" if is_nearest and chain.resizer.startswith("pillow") else filter
    return [resize(filter=filter, like=chain.resizer, on_tensors=on_tensors)]


def _check_exact(chain: Chain, like: str, filter: str, antialias: bool) -> None:
    """Refuse a kind of input whose resize is only within a bound."""
    if not chain.has_input_type or filter.startswith("nearest"):
        return
    if chain.dtype not in ("uint8", "float32"):
        raise Unsupported(f"filtering {chain.dtype} is not exact")
    in_floats = like == FLOAT_FILTERED or chain.dtype == "float32"
    if chain.is_strict and in_floats and filter == "bilinear" and not antialias:
        raise Unsupported("torch's result depends on its number of threads")


def _memory_order(chain: Chain, filter: str) -> list[Op]:
    """Handle nearest-exact, which past three channels depends on a layout known after ToTensor."""
    if filter != "nearest-exact":
        return []
    if any(getattr(op, "divisor", None) == _TO_TENSOR.divisor for op in chain.ops):
        return [Layout("CHW")]
    chain.channels -= {4}
    return []


def filter_name(interpolation: Any) -> str:
    """Return the name of a filter that is given as a string, an enum or Pillow's number."""
    if isinstance(interpolation, int) and interpolation in range(len(PILLOW_FILTERS)):
        return PILLOW_FILTERS[interpolation]
    return str(getattr(interpolation, "value", interpolation))


def _center_crop(step: Transform, chain: Chain) -> list[Op]:
    size = step.settings["size"]
    return [CenterCrop(size[0] if len(size) == 1 else size)]


def _pad(step: Transform, chain: Chain) -> list[Op]:
    mode, padding = step.settings["padding_mode"], step.settings["padding"]
    if mode != "constant":
        raise Unsupported(f"padding_mode={mode!r} is not supported", hint="use 'constant'")
    # One value is for all four edges, and two are for the left and right, and the top and bottom.
    left, top, right, bottom = islice(cycle(checks.items(padding) or [padding]), 4)
    if min(left, top, right, bottom) < 0:
        raise Unsupported(
            f"padding={padding!r} crops, which is not supported", hint="use CenterCrop"
        )
    fill = _for_image(step, "fill", chain) or 0
    if chain.dtype not in _FLOATS:
        fill = np.trunc(fill).tolist()
    return [Pad(edges=(top, bottom, left, right), fill=fill)]


def _for_image(step: Transform, key: str, chain: Chain) -> Any:
    """Return a setting's value for images, as v2 lets it differ for masks and other types."""
    value = step.settings[key]
    if not isinstance(value, dict):
        return value
    by_class = {
        (kind.__module__.partition(".")[0], kind.__name__): entry
        for kind, entry in value.items()
        if isinstance(kind, type)
    }
    unconverted = [_TV_IMAGE, _TENSOR] if chain.is_tensor else [_PIL_IMAGE]
    for kind in [chain.converted_to] if chain.converted_to else unconverted:
        if kind in by_class:
            return by_class[kind]
    if "others" not in value:
        raise PipelineError(
            f"{step.name}.{key} has no entry for images", hint="add one for 'others'"
        )
    return value["others"]


def _grayscale(step: Transform, chain: Chain) -> list[Op]:
    gray = Convert("gray", like="pillow")
    is_gray, repeats = format_after(chain.ops) == "gray", step.settings["num_output_channels"] == 3
    if chain.is_tensor and not step.v2:  # v1 leaves a gray tensor its one channel
        if is_gray:
            return []
        chain.channels -= {1} if repeats and format_after(chain.ops) is None else set()
    if chain.is_tensor and not is_gray:
        if chain.dtype not in ("uint8", "float32"):
            raise Unsupported(
                f"a {chain.dtype} tensor is not supported", hint="put it before the type changes"
            )
        gray = Convert("gray", source="rgb", like="torchvision" if step.v2 else "torchvision-v1")
    elif chain.dtype != "uint8" and not is_gray:
        raise Unsupported(f"a {chain.dtype} image is not supported")
    return [gray, Convert("rgb")] if repeats else [gray]


def _rgb(step: Transform, chain: Chain) -> list[Op]:
    if chain.is_tensor and format_after(chain.ops) is None:
        chain.channels &= {1, 3}  # a tensor keeps a fourth
    return [] if format_after(chain.ops) == "rgb" else [Convert("rgb", source="rgb")]


def _from_pillow(step: Transform, chain: Chain) -> list[Op]:
    if chain.is_strict and chain.is_tensor and not step.v2:
        raise TransformFails(f"{step.name} takes no tensor")
    return []


def _to_tensor(step: Transform, chain: Chain) -> list[Op]:
    _from_pillow(step, chain)
    is_converted = chain.converted_to or not chain.has_input_type
    passes = chain.is_tensor and (is_converted or (chain.is_strict and chain.dtype == "uint8"))
    return [] if passes else [_TO_TENSOR]


def _to_pillow(step: Transform, chain: Chain) -> list[Op]:
    if chain.dtype != "uint8" or step.settings["mode"] not in (None, "RGB"):
        raise Unsupported(
            "only bytes in their own mode are supported", hint="resize before ToTensor"
        )
    chain.channels -= {2}  # Pillow would read the second as alpha
    return []


def _to_dtype(step: Transform, chain: Chain) -> list[Op]:
    wanted, have = _for_image(step, "dtype", chain), chain.dtype
    dtype = have if wanted is None else str(wanted).removeprefix("torch.")
    scales = step.settings.get("scale", True)
    # While the type is the input's, the ops must be the same for every input type.
    if wanted is None or (dtype == have and not (chain.has_input_type and dtype in _FLOATS)):
        return []
    if dtype in _FLOATS and scales and (chain.has_input_type or have not in _FLOATS):
        if dtype != "float32" and have not in ("uint8", *_FLOATS):
            raise Unsupported(f"{have} to {dtype} is not supported", hint="convert to float32")
        scaling = Normalize(divisor="max", like="torchvision" if step.v2 else "totensor")
        return [scaling] if dtype == "float32" else [scaling, Cast(dtype)]
    widens = have == "uint8" and dtype in ("uint16", "int16", "int32")
    if (dtype in _FLOATS and have in _FLOATS) or (not scales and (widens or dtype in _FLOATS)):
        return [Cast(dtype)]
    raise Unsupported(f"{have} to {dtype} is not supported", hint="convert to float32 or float16")


def _normalize(step: Transform, chain: Chain) -> list[Op]:
    dtype, mean, std = chain.dtype, step.settings["mean"], step.settings["std"]
    if dtype not in _FLOATS:
        raise TransformFails(
            f"Normalize takes floats, and gets {dtype}", hint="put ToTensor before it"
        )
    mean, std = (np.ravel(checks.items(values) or values).tolist() for values in (mean, std))
    if dtype == "float32":
        return [Normalize(mean, std, divisor=1)]
    # torch rounds both constants, the difference and the quotient to the tensor's type.
    mean, std = (cast(np.array(values), dtype).tolist() for values in (mean, std))
    return [Normalize(mean, divisor=1), Cast(dtype), Normalize(std=std, divisor=1), Cast(dtype)]


TRANSFORMS: dict[str, Callable[[Transform, Chain], list[Op]]] = {
    "Resize": _resize,
    "CenterCrop": _center_crop,
    "Pad": _pad,
    "Grayscale": _grayscale,
    "RGB": _rgb,
    "ToTensor": _to_tensor,
    "ToPILImage": _to_pillow,
    "ConvertImageDtype": _to_dtype,
    "ToDtype": _to_dtype,
    "Normalize": _normalize,
    "PILToTensor": _from_pillow,
    **dict.fromkeys(("ToImage", "ToPureTensor", "Identity"), lambda step, chain: []),
}

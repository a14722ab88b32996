"""Live torchvision transforms. They are inspected and never called, and torch is not imported.

A transform treats Pillow images, tensors and each element type differently. The ops reproduce the
common differences. To find the inputs for which that is enough, the steps are translated once for
each kind of input, and a kind is accepted only if it gives the same ops.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import PIL

from samepix.core.dtypes import STORAGE
from samepix.errors import PipelineError
from samepix.importers import open_clip
from samepix.importers.common import COLOR_MODES, FILES_ARE_UPRIGHT, modes_except
from samepix.importers.config import Imported, Request
from samepix.importers.stepwise import custom_step_ops, resizer_named
from samepix.importers.torchvision.transforms import (
    CONVERSIONS,
    ON_TENSORS,
    TRANSFORMS,
    Chain,
    Transform,
    TransformFails,
)
from samepix.ops import Convert, Layout, Op, ReadAs, Resize, checks

_TIMM_STEPS = {"MaybeToTensor": "ToTensor", "MaybePILToTensor": "PILToTensor"}
_RANDOM = ("GaussianBlur", "GaussianNoise", "ElasticTransform", "AugMix", "TrivialAugmentWide")
_CHANNEL_STEPS = ("Grayscale", "RGB", "Normalize")  # the first of these decides how to read


def translate(source: Any, request: Request) -> Imported:
    if (config := open_clip.config_of(source)) is not None and not request.custom:
        like = request.like or f"pillow-{PIL.__version__}"
        return open_clip.translate(config, request._replace(like=like), request.like is None)
    steps = [_with_custom_ops(step, request) for step in _flattened(source, request)]
    is_fed_tensors = _is_fed_tensors(steps, request)
    start = Chain(
        resizer_named(request) or f"pillow-{PIL.__version__}",
        is_tensor=is_fed_tensors,
        adapts=request.like is None and not is_fed_tensors,
    )
    main = _main_chain(start, steps)
    chains = {dtype: _chain(replace(start, dtype=dtype), steps) for dtype in STORAGE}
    is_known = all(step.custom is None for step in steps)
    types = [dtype for dtype, chain in chains.items() if _agrees(chain, main)]
    types = types if is_known else types[:1]
    tensors: Any = []
    if start.adapts and is_known:
        as_tensor = replace(start, is_tensor=True, is_strict=True)
        for dtype in STORAGE:
            chain = _chain(replace(as_tensor, dtype=dtype), steps)
            if isinstance(chain, Chain) and _agrees(chain, main):
                tensors.append(dtype)
                main.channels &= chain.channels
            elif not isinstance(chain, TransformFails) and dtype == "uint8":
                tensors = False
                break
            elif not isinstance(chain, TransformFails) and dtype in types:
                types.remove(dtype)
    reading, *conversion = _reading(steps, main, is_known)
    reading = replace(reading, types=types, tensors=tensors if tensors != [] else None)
    ops: list[Op] = [reading, *conversion]
    for op in main.ops:
        ops.append(replace(op, on_tensors=None) if isinstance(op, Resize) and not tensors else op)
    if main.converted_to or main.is_tensor:
        has_layout = any(isinstance(op, Layout) for op in ops)
        ops += [] if has_layout else [Layout("CHW" if main.is_tensor else "HWC")]
    return Imported(ops, [*_assumed(start), FILES_ARE_UPRIGHT])


def _assumed(start: Chain) -> list[str]:
    if start.is_tensor:
        return ["the transform was fed tensors, so every input is resized as one"]
    pillow = f"all but tensors are resized as by the installed Pillow, {PIL.__version__}"
    return [pillow] if start.adapts else []


def _chain(start: Chain, steps: Sequence[Transform]) -> Chain | PipelineError:
    """Return the steps' ops for one kind of input, or the reason why there are none."""
    chain = replace(start, ops=[])
    try:
        for step in steps:
            chain.follow(step)
    except PipelineError as error:
        return error
    return chain


def _main_chain(start: Chain, steps: Sequence[Transform]) -> Chain:
    """Return the chain for uint8 input, or for float32 if the transform takes only floats."""
    chain = _chain(start, steps)
    if isinstance(chain, TransformFails) and all(step.name != "PILToTensor" for step in steps):
        floats = _chain(replace(start, dtype="float32"), steps)
        chain = floats if isinstance(floats, Chain) else chain
    if isinstance(chain, PipelineError):
        raise PipelineError(**chain._fields())
    return chain


def _agrees(chain: Chain | PipelineError, main: Chain) -> bool:
    return isinstance(chain, Chain) and chain.ops == main.ops


def _reading(
    steps: Sequence[Transform], main: Chain, is_known: bool
) -> tuple[ReadAs, *tuple[Op, ...]]:
    """Return the first ops. torchvision leaves the mode of an image to its caller.

    Where the transform would fail on an image's own channels, they are converted, as a data set
    would have done. Files are always converted, except with a single mean, which is usual for gray.
    """
    names = [step.name if step.custom is None else "" for step in steps]
    position = next((i for i, name in enumerate(names) if name in _CHANNEL_STEPS), None)
    deciding = None if position is None else steps[position]
    means = None
    if deciding is not None and deciding.name == "Normalize":
        means = len(checks.items(deciding.settings["mean"]) or [0])
    if not is_known:  # a custom step may be the one that converts
        to = {1: None, 4: "rgba"}.get(means or 3, "rgb")
        return ReadAs("torchvision"), *([] if to is None else [Convert(to, source="rgb")])
    if deciding is not None and means in (3, 4):
        return _converting(means, spreads_gray=deciding.v2)
    channels = None if main.channels == Chain.channels else sorted(main.channels)
    is_converted = any(name in CONVERSIONS for name in names[:position])
    if deciding is not None and means is None and not is_converted:
        modes = modes_except("YCbCr", "La", "RGBa") if position == 0 else COLOR_MODES
        if "Normalize" in names and deciding.name == "RGB":
            channels = None
        return (ReadAs("torchvision", files="rgb", modes=modes, channels=channels),)
    files = None if means == 1 else "rgb"
    modes = _stored_modes(names, main)
    return (ReadAs("torchvision", stored=True, files=files, modes=modes, channels=channels),)


def _converting(means: int, spreads_gray: bool) -> tuple[ReadAs, Op]:
    """Return ops that convert, and refuse the modes whose raw channels would be read as colours."""
    if means == 3:
        modes = modes_except("YCbCr", "LAB", "HSV", *(("1", "P") if spreads_gray else ()))
        return ReadAs("torchvision", modes=modes), Convert("rgb", source="rgb")
    modes = modes_except("CMYK", "RGBX", "RGBa", *(("1", "L", "P") if spreads_gray else ()))
    channels = (3, 4) if spreads_gray else None
    return ReadAs("torchvision", modes=modes, channels=channels), Convert("rgba", source="rgb")


def _stored_modes(names: Sequence[str], main: Chain) -> tuple[str, ...]:
    modes = ["L", "RGB", "RGBA"]
    if "ToPILImage" not in names:  # which would give their channels another meaning
        modes += ["CMYK", "P"] if main.resizer.startswith("pillow") else ["CMYK"]
    if not main.filters_images:
        # ToTensor reads 16-bit values as signed.
        modes += ["I", "F"] if "ToTensor" in names else ["I", "F", "I;16", "I;16L"]
    return tuple(modes)


def _with_custom_ops(step: Transform, request: Request) -> Transform:
    if step.stock and step.name in TRANSFORMS:
        return step
    ops = custom_step_ops(step.name, step.settings, request, is_random=step.name in _RANDOM)
    return step._replace(custom=ops)


def _flattened(transform: Any, request: Request) -> Iterator[Transform]:
    kind = type(transform)
    name = getattr(transform, "__name__", kind.__name__)  # a function has a name of its own
    stock = kind.__module__.startswith(("torchvision.", "torch.nn."))
    public = getattr(transform, "__dict__", {}).items()
    settings = {key: value for key, value in public if key[0] != "_" and key != "training"}
    if kind.__module__.startswith("timm.") and name in _TIMM_STEPS.keys() - request.custom.keys():
        yield Transform(_TIMM_STEPS[name], v2=True)  # like v2, they accept tensors
    elif name in request.custom or not stock:
        yield Transform(name, settings, stock=False)
    elif name in ("Compose", "Sequential"):
        for inner in settings.get("transforms", transform):
            yield from _flattened(inner, request)
    elif name in ("ImageClassification", "SemanticSegmentation", "ObjectDetection"):
        yield from _preset(settings)
    elif kind.__module__.startswith("torchvision.models"):
        raise PipelineError("this is not a transform", hint="load weights.transforms()")
    else:
        yield Transform(name, settings, v2=".v2." in kind.__module__)


def _preset(settings: Mapping[str, Any]) -> Iterator[Transform]:
    """Yield the steps of ``weights.transforms()``. Each class has only its own steps' settings."""
    if settings.get("resize_size") is not None:
        yield Transform("Resize", {**settings, "size": settings["resize_size"]})
    if "crop_size" in settings:
        yield Transform("CenterCrop", {"size": settings["crop_size"]})
    yield Transform("PILToTensor", v2=True)  # it accepts tensors
    yield Transform("ConvertImageDtype", {"dtype": "float32"})
    if "mean" in settings:
        yield Transform("Normalize", settings)


def _is_fed_tensors(steps: list[Transform], request: Request) -> bool:
    if request.like is not None:
        return request.like.startswith("torchvision")
    revealing = [step.name for step in steps if step.name in (*CONVERSIONS, *ON_TENSORS)]
    return bool(revealing) and revealing[0] in (*ON_TENSORS, "ToPILImage")

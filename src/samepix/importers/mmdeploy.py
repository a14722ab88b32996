"""mmdeploy's ``pipeline.json``, with the arithmetic of the mmcv transforms that it names."""

from dataclasses import dataclass, field
from typing import Any

from samepix.arithmetic import versions
from samepix.errors import PipelineError
from samepix.importers import stepwise
from samepix.importers.config import Config, Imported, Request
from samepix.importers.stepwise import Unsupported, format_after, height_and_width
from samepix.ops import Cast, CenterCrop, Convert, Layout, Letterbox, Normalize, Pad, ReadAs, Resize
from samepix.ops.base import Op
from samepix.ops.checks import integer, items, optional_integer
from samepix.ops.interface import is_pointwise

_COLOR_TYPES = ("color", "color_ignore_orientation", "grayscale", "grayscale_ignore_orientation")
_BACKENDS = {"cv2": "opencv", "pillow": "pillow"}
_FILTERS = ("nearest", "bilinear", "bicubic", "area", "lanczos", "box", "hamming")
_MINI_PAD_STRIDE = 32


@dataclass
class _Chain:
    """The transforms that have been read so far."""

    resizer: str | None
    normalization: str
    version: str | None  # of the mmdeploy that wrote them
    ops: list[Op] = field(default_factory=list)
    orient: bool = True
    tool: str = "opencv"  # the `ReadAs` tool that reads files


def translate(source: Config, request: Request) -> Imported:
    chain = _Chain(stepwise.resizer_named(request), _normalization(request.like), _version(request))
    for index, entry in enumerate(_transforms(source)):
        name = Config(entry, f"transforms[{index}]").require("type", str)
        values = {key: value for key, value in entry.items() if key != "type"}
        step = Config(values, name, source.assumed)
        # A registry's scope, as in mmdet.Resize, adds only the handling of labels.
        known = _TRANSFORMS.get(name.rpartition(".")[2] if name.startswith("mm") else name)
        chain.ops += stepwise.config_step_ops(step, request, known, chain)
    if format_after(chain.ops[:1]) is None:
        source.assume("images are loaded in colour, as bgr")
        chain.ops.insert(0, Convert("bgr", source="bgr"))
    return Imported([ReadAs(chain.tool), *chain.ops], source.assumed, chain.orient)


def _version(request: Request) -> str | None:
    deployment = request.read_sibling("deploy.json")
    version = deployment.get("version") if isinstance(deployment, dict) else None
    return version if isinstance(version, str) else None


def _transforms(source: Config) -> list[Any]:
    tasks = source.section("pipeline").require("tasks", list)
    found = [task for task in tasks if isinstance(task, dict) and task.get("module") == "Transform"]
    if len(found) != 1:
        raise PipelineError(
            f"pipeline.tasks must have one task whose module is 'Transform', not {len(found)}",
            hint="load the pipeline.json of a single model",
        )
    task = Config(found[0], "the Transform task")
    transforms: list[Any] = task.require("transforms", list)
    if not transforms:
        raise PipelineError("the Transform task lists no transforms")
    return transforms


def _load(step: Config, chain: _Chain) -> list[Op]:
    step.ignore("file_client_args", "backend_args", "ignore_empty")
    color_type = step.choice("color_type", "color", _COLOR_TYPES)
    order = step.choice("channel_order", "bgr", ("bgr", "rgb"))
    chain.orient = not color_type.endswith("ignore_orientation")
    gray = color_type.startswith("grayscale")
    on_pillow = step.choice("imdecode_backend", "cv2", ("cv2", "pillow", None)) == "pillow"
    chain.tool = "mmcv-pillow" if on_pillow else "opencv-gray" if gray else "opencv"
    like = "pillow" if on_pillow else "mmdeploy"
    convert = Convert("gray" if gray else order, source="bgr", like=like)
    return [convert, Cast("float32")] if step.get("to_float32", False, bool) else [convert]


def _resize(step: Config, chain: _Chain) -> list[Op]:
    step.ignore("clip_object_border", "bbox_clip_border")
    method = _method(step, chain)
    key = "scale" if "scale" in step and "size" not in step else "size"
    keep_ratio = step.get("keep_ratio", False, bool)
    match step.require(key, int, list):
        case [shorter, -1]:  # an exported ResizeEdge, which truncates
            return [Resize(shorter=integer(step.path(key), shorter), **method)]
    if keep_ratio:
        shorter, longer = sorted(height_and_width(step, key))
        return [Resize(shorter=shorter, longer=longer, rounding="mmcv", **method)]
    return [Resize(_size(step, key, chain), **method)]


def _letter_resize(step: Config, chain: _Chain) -> list[Op]:
    step.ignore("clip_object_border", "half_pad_param", "keep_ratio")
    size, method = _size(step, "scale", chain), _method(step, chain)
    fill, enlarges = _fill(step), step.get("allow_scale_up", True, bool)
    mini_pad = step.get("use_mini_pad", False, bool)
    if step.get("stretch_only", False, bool) and not mini_pad:
        return [Resize(size, **method)]
    if (filter := method["filter"]) != "bilinear":
        raise Unsupported(f"interpolation={filter!r} is not supported", hint="use 'bilinear'")
    stride = _MINI_PAD_STRIDE if mini_pad else None
    only = None if enlarges else "shrink"
    return [Letterbox(size, fill=fill, stride=stride, only=only, like=method["like"])]


def _center_crop(step: Config, chain: _Chain) -> list[Op]:
    step.ignore("clip_object_border")
    size = _size(step, "crop_size", chain)
    crop = CenterCrop(size, like="mmcv")
    if not step.get("auto_pad", False, bool):
        step.ignore("pad_cfg")
        return [crop]
    padding = Config(step.get("pad_cfg", {"type": "Pad"}), step.path("pad_cfg"), step.assumed)
    padding.choice("type", "Pad", ("Pad",))
    padding.choice("padding_mode", "constant", ("constant",))
    padding.ignore("size")
    pad = Pad(size, fill=_fill(padding))
    padding.finish()
    return [pad, crop]


def _pad(step: Config, chain: _Chain) -> list[Op]:
    fill, mode = _fill(step), step.get("padding_mode", "constant", str)
    if mode != "constant":
        raise Unsupported(f"padding_mode={mode!r} is not supported", hint="use 'constant'")
    if step.optional("orientation_agnostic", bool):
        raise Unsupported(
            "orientation_agnostic is not supported", hint="give the size of one orientation"
        )
    size = None if step.optional("size") is None else _size(step, "size", chain)
    divisor = optional_integer(step.path("size_divisor"), step.optional("size_divisor"))
    multiple = None if divisor == 1 else divisor
    if step.get("pad_to_square", False, bool):
        size = (_longer_side(chain.ops),) * 2
    elif size is not None and multiple is not None:
        raise PipelineError(f"{step.name} has both size and size_divisor", hint="keep one")
    return [Pad(size, multiple_of=multiple, fill=fill)] if size or multiple else []


def _longer_side(ops: list[Op]) -> int:
    """Return the longer side of every image that these ops produce."""
    sized = [op for op in ops if not is_pointwise(op)]
    match sized[-1:]:
        case [Resize(size=(int(height), int(width)), fit=None, multiple_of=None, only=None)]:
            return max(height, width)
        case [Letterbox(size=(int(height), int(width)), stride=None)]:
            return max(height, width)
        case [Resize(shorter=shorter, longer=int(longer), multiple_of=None, only=None)] if (
            shorter in (None, longer)
        ):
            return longer
    raise Unsupported(
        "pad_to_square needs the step before it to fix the longer side",
        hint="resize to a square size",
    )


def _normalize(step: Config, chain: _Chain) -> list[Op]:
    mean, std = (step.require(key, list, float) for key in ("mean", "std"))
    format = format_after(chain.ops) or "bgr"
    like = "mmcv-opencv-4" if format == "gray" else chain.normalization
    normalize = Normalize(mean, std, divisor=1, like=like)
    # to_rgb swaps the channels, whichever order they are in.
    swapped = {"bgr": "rgb", "rgb": "bgr"}.get(format)
    swap: list[Op] = [Convert(swapped)] if step.get("to_rgb", True, bool) and swapped else []
    if step.get("to_float", True, bool):
        return [*swap, normalize]
    if any(items(mean) or [mean]) or any(value != 1 for value in items(std) or [std]):
        raise PipelineError(f"{step.path('to_float')} is false, which needs mean 0 and std 1")
    return swap


def _normalization(like: str | None) -> str:
    """Return mmcv's arithmetic. OpenCV multiplies in float64, except for colour from 5.1 on."""
    if like is None or not like.startswith("opencv"):
        return "mmcv"
    table = {"opencv": {versions.ALWAYS: "mmcv-opencv-4", (5, 1): "mmcv"}}
    return versions.resolve(like, table)


def _to_tensor(step: Config, chain: _Chain) -> list[Op]:
    step.ignore("keys")
    return [Layout("CHW")]


def _format_bundle(step: Config, chain: _Chain) -> list[Op]:
    step.ignore("pad_val")  # it affects only labels
    dtypes = [getattr(op, "dtype", "float32") for op in chain.ops if type(op) in (Cast, Normalize)]
    if step.get("img_to_float", True, bool) and dtypes[-1:] != ["float32"]:
        return [Cast("float32"), Layout("CHW")]
    return [Layout("CHW")]


def _collect(step: Config, chain: _Chain) -> list[Op]:
    step.ignore("keys", "meta_keys")
    return []


def _size(step: Config, key: str, chain: _Chain) -> tuple[int, int]:
    height, width = height_and_width(step, key)
    if chain.version is not None and chain.version.startswith("0."):
        return width, height  # these releases wrote the height first
    if chain.version is None and height != width:
        step.assume(
            f"{step.path(key)} is [width, height], as since mmdeploy 1.0; "
            "no deploy.json beside the file gives its version"
        )
    return height, width


def _method(step: Config, chain: _Chain) -> dict[str, Any]:
    """Return a step's ``filter`` and ``like``. The caller's ``like`` replaces its backend."""
    step.ignore("backend")
    filter = step.choice("interpolation", "bilinear", _FILTERS)
    like = chain.resizer or _BACKENDS[step.choice("backend", "cv2", _BACKENDS)]
    return {"filter": filter, "like": like}


def _fill(step: Config) -> Any:
    fill = step.get("pad_val", 0, float, list, dict)
    return fill.get("img", 0) if isinstance(fill, dict) else fill


_TRANSFORMS = {
    "LoadImageFromFile": _load,
    "Resize": _resize,
    "LetterResize": _letter_resize,
    "CenterCrop": _center_crop,
    "Pad": _pad,
    "Normalize": _normalize,
    "ImageToTensor": _to_tensor,
    "DefaultFormatBundle": _format_bundle,
    "Collect": _collect,
}

"""Checks that an array, or every result of a pipeline, matches a model's input."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product

from samepix.core.dtypes import STORAGE
from samepix.core.spec import ImageSpec
from samepix.errors import InputError, PipelineError
from samepix.io.source import Source
from samepix.models.engine import Length, Port, format_shape
from samepix.ops.interface import region_kinds
from samepix.pipeline import Pipeline, planner_of
from samepix.tensor import Batch, parts_of, traced

# Whatever is the same for inputs as different as these is fixed by the pipeline.
_SIZES = ((37, 53), (480, 640), (2003, 1201), (9001, 16001))
_COLORS = ((3, "rgb"), (4, "rgba"), (1, "gray"), (2, None))
_KINDS = {"HWC": _COLORS, "HW": ((1, "gray"),)}
_STACKS = {5: ("FHWC", "DHWC"), 6: ("FDHWC",)}  # by the rank of the model's input
_TYPES = ("uint8", "float32")
_FORMATS: dict[Length, str] = {1: "gray", 3: "rgb", 4: "rgba"}


def _agree(shape: Sequence[Length], wanted: Sequence[Length] | None) -> bool:
    if wanted is None:
        return True
    return len(shape) == len(wanted) and all(
        have == want or not (isinstance(have, int) and isinstance(want, int))
        for have, want in zip(shape, wanted, strict=True)
    )


def check_array(port: Port, shape: tuple[int, ...], dtype: str, has_rows: bool) -> None:
    """Reject a mismatched array. If it ``has_rows``, its first axis may have any length."""
    dynamic = (None, *shape[1:]) if has_rows and shape else shape
    shape_matches = _agree(dynamic, port.shape) and not (has_rows and not shape)
    if port.dtype not in (None, dtype) or not shape_matches:
        raise InputError(
            f"the model's input {port.name!r} is {port}, but the array is "
            f"{format_shape(shape)} {dtype}",
            hint="convert it, or give the input a pipeline with preprocess=",
        )


def check_result(port: Port, result: ImageSpec) -> None:
    _check(port, result.axes, result.shape, result.dtype)


def check_batch(port: Port, batch: Batch) -> None:
    for result in dict.fromkeys(traced(part.trace).result for part in parts_of(batch)):
        check_result(port, result)


def check_pipeline(port: Port, pipe: Pipeline) -> None:
    """Reject a pipeline that cannot match the input for any channels-last image."""
    errors = []
    stacks = dict.fromkeys(_STACKS.get(len(port.shape or ()), ()), _COLORS)
    for axes, kinds in (stacks | _KINDS).items():
        results, sizes = [], set()
        for size, (channels, format), dtype in product(_SIZES, kinds, _TYPES):
            planes = 2 + _SIZES.index(size)
            depth, frames = (planes if axis in axes else 1 for axis in "DF")
            spec = ImageSpec(*size, channels, dtype, format, axes, depth=depth, frames=frames)
            with suppress(PipelineError):
                results.append(_result(pipe, spec))
                sizes.add(size)
        if len(sizes) < 2:
            continue
        lengths = zip(*(result.shape for result in results), strict=True)
        shape = [axis[0] if len(set(axis)) == 1 else None for axis in lengths]
        dtypes = {result.dtype for result in results}
        try:
            _check(port, results[0].axes, shape, dtypes.pop() if len(dtypes) == 1 else None)
        except PipelineError as error:
            errors.append(error)
        else:
            return
    if errors:
        raise errors[0]


def usual_result(pipe: Pipeline) -> tuple[ImageSpec, bool] | None:
    """Return the pipeline's result for a colour photo, and whether it is the same for all sizes."""
    results = []
    for size in _SIZES:
        with suppress(PipelineError):
            results.append(_result(pipe, ImageSpec(*size, 3, "uint8", "rgb")))
    return (results[0], len(results) > 1 and len(set(results)) == 1) if results else None


def _result(pipe: Pipeline, spec: ImageSpec) -> ImageSpec:
    """Plan a result. If regions are needed, the whole image is one, as in an empty batch."""
    regions: list[object] | None = [] if any(region_kinds(op) for op in pipe.ops) else None
    return planner_of(pipe).planned([Source(spec, 1)], regions).rows.result(0)


def _check(port: Port, axes: str, shape: Sequence[Length], dtype: str | None) -> None:
    fits = _agree((None, *shape), port.shape)
    if fits and None in shape and port.shape and _misreads(axes, port.shape[1:]):
        fits = False
    fixes = [] if fits else _shape_hints(port, axes, shape)
    if port.dtype and dtype not in (None, port.dtype):
        fixes.append(_dtype_hint(dtype, port.dtype))
    if fixes:
        gives = " ".join(filter(None, [format_shape(("N", *shape)), dtype]))
        raise PipelineError(
            f"the model's input {port.name!r} is {port}, but the pipeline gives {gives}",
            hint=", and ".join(fixes),
        )


def _misreads(layout: str, wanted: Sequence[Length]) -> bool:
    """Return whether the model would take the channels for a side, as with HWC for (3, H, W)."""
    if layout not in ("CHW", "HWC") or len(wanted) != len(layout):
        return False
    channels, side = (wanted[0], wanted[2]) if layout == "CHW" else (wanted[2], wanted[0])
    return side in _FORMATS and not isinstance(channels, int)


def _dtype_hint(have: str | None, want: str) -> str:
    if want not in STORAGE:
        return f"no pipeline gives {want}, so change the model's input type"
    if have == "uint8" and "float" in want:
        return f"add Normalize(...) as in training, or Cast({want!r}) to keep 0..255"
    return f"add Cast({want!r})"


def _shape_hints(port: Port, axes: str, shape: Sequence[Length]) -> list[str]:
    """Return hints that name the ops that would give the input's shape."""
    wanted = (port.shape or ())[1:]
    if "F" in axes or "D" in axes:
        return [f"its axes are {axes}: fix their order with Layout, or their lengths"]
    is_unbatched = "C" in axes and _agree(shape, port.shape)
    if is_unbatched and port.shape and port.shape[axes.index("C")] == 3:
        return ["the model takes one image without a batch axis, so save it with one"]
    if len(wanted) not in (2, 3):
        return ["a pipeline gives a batch axis and the two or three axes of an image"]
    have = {"C": 1, **dict(zip(axes, shape, strict=True))}
    layouts = ["HW"] if len(wanted) == 2 else [x for x in (axes, "CHW", "HWC") if "C" in x]

    def needs(layout: str) -> dict[str, Length]:
        want = {"C": 1, **dict(zip(layout, wanted, strict=True))}
        return {axis: want[axis] for axis in "HWC" if not _agree([have[axis]], [want[axis]])}

    def cost(layout: str) -> tuple[bool, bool, int]:
        wrong = needs(layout)
        return _misreads(layout, wanted), wrong.get("C", 1) not in _FORMATS, len(wrong)

    layout = min(layouts, key=cost)
    wrong = needs(layout)
    fixes = []
    if "C" in wrong:
        format = _FORMATS.get(wrong["C"])
        fixes.append(f"use Convert({format!r})" if format else f"give it {wrong['C']} channels")
    if wrong.keys() & {"H", "W"}:
        size = format_shape([wrong.get(axis, have[axis]) for axis in "HW"])
        fixes.append(f"bring it to {size} with Resize, CenterCrop or Letterbox")
    if layout != axes:
        fixes.append(f"end it with Layout({layout!r})")
    return fixes

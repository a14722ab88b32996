"""Where a call's results go: fresh memory, or the caller's ``out``."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from samepix.arrays import view_of
from samepix.devices.base import Device
from samepix.dtypes import ITEMSIZE
from samepix.errors import InputError
from samepix.io.source import Source
from samepix.limits import LIMITS, past_limit
from samepix.memory import View
from samepix.pipeline.planning import RowsPlan
from samepix.plan.cuts import CutPlan
from samepix.tensor import Batch, Tensor

# The whole batch if it is one array, and each plan's rows.
Outputs = tuple[View | None, list[View]]
_ALIGNMENT = 64


def _alike(plans: Sequence[RowsPlan]) -> bool:
    first = plans[0]
    return all(
        plan is first or (plan.shape == first.shape and plan.dtype == first.dtype) for plan in plans
    )


def allocate(
    device: Device, counts: Sequence[int], plans: Sequence[RowsPlan], stream: object
) -> Outputs:
    alike = len(plans) == 1 or _alike(plans)
    offsets, nbytes = [], 0
    for index, plan in enumerate(plans):
        offsets.append(nbytes)
        nbytes += counts[index] * plan.strides[0]
        nbytes += 0 if alike else -nbytes % _ALIGNMENT
    if nbytes > LIMITS.output_bytes:
        raise past_limit("output_bytes", f"a result of {nbytes:,} bytes")
    address, owner = device.allocate(nbytes or 1, stream)
    place, views = device.place, []
    for index, plan in enumerate(plans):
        shape = (counts[index], *plan.shape)
        views.append(View(address + offsets[index], shape, plan.strides, plan.dtype, place, owner))
    if len(views) == 1 or not alike:
        return views[0] if alike else None, views
    return views[0].rows(0, nbytes // plans[0].strides[0]), views


def adopt(
    out: Any,
    device: Device,
    sources: Sequence[Source],
    counts: Sequence[int],
    plans: Sequence[RowsPlan],
) -> Outputs:
    """Check ``out``. If it is a list, it has an array for each plan."""
    whole = None
    if isinstance(out, list | tuple):
        if len(out) != len(plans):
            raise InputError(f"out has {len(out)} arrays, but there are {len(plans)} images")
        targets = [
            _rows_of_one_image(f"out[{index}]", array, plan, device)
            for index, (array, plan) in enumerate(zip(out, plans, strict=True))
        ]
    elif _alike(plans):
        starts = [0, *accumulate(counts)]
        whole = _checked("out", out, (starts[-1], *plans[0].shape), plans[0], device)
        targets = list(map(whole.rows, starts, counts))
    else:
        raise InputError(
            "the results differ in shape, so out must be a list with one array for each image; "
            "pipe.shapes(images) gives their shapes"
        )
    if any(counts):
        _check_apart(targets if whole is None else [whole], sources)
    return whole, targets


def _rows_of_one_image(name: str, array: Any, plan: RowsPlan, device: Device) -> View:
    if isinstance(plan, CutPlan):
        return _checked(name, array, (plan.rows, *plan.shape), plan, device)
    return _checked(name, array, plan.shape, plan, device).batched()


def _checked(name: str, array: Any, shape: tuple[int, ...], plan: RowsPlan, device: Device) -> View:
    try:
        view = array._array() if isinstance(array, Batch | Tensor) else view_of(array)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if (view.shape, view.dtype) != (shape, plan.dtype):
        raise InputError(
            f"{name} is {view.shape} {view.dtype}, but the result is {shape} {plan.dtype}"
        )
    if view.device != device.place:
        raise InputError(
            f"{name} is on {view.device}, but the pipeline runs on {device.name}; "
            f"pass device={view.device!r}, or an array on {device.place}"
        )
    if not view.writable:
        raise InputError(f"{name} is read-only")
    if _folds_onto_itself(view):
        raise InputError(f"elements of {name} share memory, as in a broadcast; pass a real array")
    return view


def _folds_onto_itself(view: View) -> bool:
    reach = ITEMSIZE[view.dtype]
    for stride, length in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if length > 1 and stride < reach:
            return True
        reach += (length - 1) * stride
    return False


def _check_apart(targets: Sequence[View], sources: Sequence[Source]) -> None:
    """Refuse outputs that overlap an input, which a fused kernel would read after writing.

    Outputs are also held against their neighbour in memory, which finds ``[array] * count``.
    """
    spans = sorted(((*target.extent(), target) for target in targets), key=lambda span: span[0])
    for (_, end, first), (start, _, second) in pairwise(spans):
        if start < end and _share_memory(first, second):
            raise InputError("two arrays of out share memory; give each image an array of its own")
    starts = [low for low, _, _ in spans]
    reaches = list(accumulate((high for _, high, _ in spans), max))
    for source in sources:
        for plane in source.planes:
            low, high = plane.extent()
            for _, _, target in spans[bisect_left(reaches, low + 1) : bisect_left(starts, high)]:
                if _share_memory(plane, target):
                    raise InputError("out shares memory with an input; pass a separate array")


def _share_memory(first: View, second: View) -> bool:
    if first.device != second.device:
        return False
    if first.device.partition(":")[0] not in ("cpu", "cuda"):  # addresses count within a buffer
        return first.owner is second.owner
    try:
        arrays = first.as_array(), second.as_array()  # only their addresses are compared
        return np.shares_memory(*arrays, max_work=10_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True

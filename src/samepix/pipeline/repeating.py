"""The commonest call, in a third of the time: host arrays to one array, by one stage on the CPU.

All that `call` works out about an array depends only on its shape, strides and type. Here that is
done once, by the same code, and each later array like it costs one look-up. Any other call, and
any that is to be refused, is left to `call`.
"""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from samepix.devices import get_device
from samepix.devices.recent import Recent
from samepix.errors import SamepixError
from samepix.image import Image
from samepix.io.inputs import gather
from samepix.io.source import Reading
from samepix.limits import LIMITS
from samepix.memory import HOST, View, address_of, nhwc_strides
from samepix.pipeline.planning import Planner
from samepix.plan import Plan
from samepix.planes import addresses_of
from samepix.tensor import Batch, Part

if TYPE_CHECKING:
    from samepix.devices.cpu import CpuDevice
    from samepix.kernels.cpu.build import Launch

_MOST_IMAGES = 512  # all their tap tables are held at once
_PLAN_BYTES = 8 << 10  # roughly, in Python's objects


class Prepared(NamedTuple):
    plan: Plan
    result: Hashable  # its shape and type
    launches: Sequence["Launch"]


class _Rows(Sequence[Part]):
    """A part for each row, made if it is asked for."""

    def __init__(self, whole: View, plans: list[Plan]) -> None:
        self._whole, self._plans = whole, plans

    def __len__(self) -> int:
        return len(self._plans)

    def __getitem__(self, row: Any) -> Any:
        return Part(self._whole.rows(range(len(self))[row], 1), self._plans[row])


_prepared: Recent[Prepared] = Recent(24 << 20)


def repeated(planner: Planner, reading: Reading, images: Any) -> Batch | None:
    """The result of such a call, or None if this is not one."""
    items = images if isinstance(images, list | tuple) else (images,)
    count = len(items)
    if not (planner.plans_each_alone and 0 < count <= _MOST_IMAGES and count <= LIMITS.batch):
        return None
    found: list[tuple[Prepared, Sequence[int]]] = []
    for item in items:
        if (known := _known(planner, reading, item)) is None:
            return None
        if found and known[0].result != found[0][0].result:
            return None
        found.append(known)
    plan = found[0][0].plan
    row_bytes = plan.strides[0]
    if count * row_bytes > LIMITS.output_bytes:
        return None
    device = _cpu()
    address, owner = device.allocate(count * row_bytes, None)
    work, plans = [], []
    for row, ((own_plan, _, launches), planes) in enumerate(found):
        plans.append(own_plan)
        for launch in launches:
            work.append((launch, planes, address + row * row_bytes))
    device.execute(work)
    whole = View(address, (count, *plan.shape), plan.strides, plan.dtype, HOST, owner)
    return Batch(_Rows(whole, plans), whole, HOST)


def _cpu() -> "CpuDevice":
    return cast("CpuDevice", get_device(HOST))


def _known(planner: Planner, reading: Reading, item: Any) -> tuple[Prepared, Sequence[int]] | None:
    """How to run an image, and the addresses of its planes."""
    key: Hashable
    if type(item) is np.ndarray and item.ndim <= 3:
        key = planner, LIMITS.side, LIMITS.pixels, item.shape, item.strides, item.dtype
        addresses = [address_of(item)] * 3
    elif type(item) is Image and item._is_one_in_host_memory:
        planes = item._split
        key = planner, LIMITS.side, LIMITS.pixels, item._form, *[each.strides for each in planes]
        addresses = addresses_of(planes, 0)
    else:
        return None
    prepared = _prepared.get(key) or _prepare(planner, reading, item, key)
    return prepared and (prepared, addresses)


def _prepare(planner: Planner, reading: Reading, item: Any, key: Hashable) -> Prepared | None:
    try:
        (source,) = gather(item, reading)
        plan = cast(Plan, planner.plans([source])[0])
    except SamepixError:
        return None
    if plan.stacked or plan.reduces_depth or len(plan.stages) > 1:
        return None
    target = nhwc_strides(plan.strides, plan.dtype, plan.result.axes)
    launches = _cpu().launches(plan.stages[0], source.planes, target)
    prepared = Prepared(plan, (plan.shape, plan.dtype), launches)
    _prepared.put(key, prepared, _PLAN_BYTES + sum([launch.nbytes for launch in launches]))
    return prepared

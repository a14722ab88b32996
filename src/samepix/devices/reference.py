"""The `reference` device, which runs each step in NumPy."""

from itertools import chain

import numpy as np

from samepix.core.device_traits import traits_of
from samepix.core.dtypes import Array
from samepix.core.spec import ImageSpec
from samepix.core.views import HOST, View
from samepix.core.yuv import Planes
from samepix.devices.base import Work
from samepix.devices.host import HostDevice, allocate
from samepix.errors import DeviceError
from samepix.plan import Plan
from samepix.plan.tasks import dense_view, tasks_of


class ReferenceDevice(HostDevice):
    name = "reference"
    traits = traits_of(name)
    description = f"NumPy {np.__version__}, one step at a time"

    def run(self, work: Work, stream: None) -> None:
        for index in range(work.bounds[0], work.bounds[-1]):
            row = work.rows.values(index, work.target_base)
            for task in chain(*tasks_of(row.plan, row.planes(), row.target(), _memory_for)):
                try:
                    _run_task(*task)
                except MemoryError as error:
                    raise DeviceError(f"the host is out of memory: {error}") from None


def _memory_for(spec: ImageSpec) -> View:
    view = dense_view(spec, 1, HOST)
    address, owner = allocate(view.nbytes)
    return view._replace(address=address, owner=owner)


def _run_task(plan: Plan, planes: Planes, target: View) -> None:
    from samepix import reference

    arrays = [_by_slice(plane) for plane in planes]
    for index in range(target.shape[0]):
        result = reference.run(plan, [array[index] for array in arrays])
        if plan.blocks is None:
            _by_slice(target)[index] = result
        else:
            blocks = reference.split_blocks(result[0], plan.blocks.size, plan.blocks.merge)
            target.as_array()[index] = np.moveaxis(blocks, 0, -1)[..., None]


def _by_slice(view: View) -> Array:
    """Return a task's array with the axes NDHWC."""
    array = view.as_array()
    return array[:, None] if array.ndim == 4 else np.moveaxis(array, 4, 1)

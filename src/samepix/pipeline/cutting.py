"""The tasks of a plan that cuts each image into several rows."""

from collections.abc import Iterator
from typing import Any

from samepix.devices.base import Device, Task
from samepix.dtypes import ITEMSIZE
from samepix.memory import View, dense_strides
from samepix.plan import Plan
from samepix.plan.cuts import CutPlan
from samepix.planes import Planes


def cut_tasks(
    device: Device, plan: CutPlan, planes: Planes, target: View, stream: Any
) -> list[Task]:
    """Work that needs a shared step is done at once, so that one image's scratch is enough."""
    images = planes[0].shape[0]
    tasks: list[Task] = []
    for index in range(images):
        image = planes if images == 1 else tuple([plane.rows(index, 1) for plane in planes])
        rows = target.rows(index * plan.rows, plan.rows)
        if plan.shared is None:
            tasks += _of_pieces(plan, image, rows)
        else:
            between = _scratch(device, plan.shared, stream)
            device.run([Task(plan.shared, image, between)], stream)
            device.run(list(_of_pieces(plan, (between,), rows)), stream)
    return tasks


def _scratch(device: Device, plan: Plan, stream: Any) -> View:
    address, owner = device.allocate(plan.strides[0], stream)
    view = View(address, (1, *plan.shape), plan.strides, plan.dtype, device.place, owner)
    return view.as_nhwc(plan.result.axes)


def _of_pieces(plan: CutPlan, image: Planes, target: View) -> Iterator[Task]:
    for piece, start, end in zip(plan.pieces, plan.starts, plan.starts[1:], strict=False):
        rows = target.rows(start, end - start)
        if piece.plan.blocks is None:
            yield Task(piece.plan, image, rows.as_nhwc(plan.block.axes))
        elif piece.plan.stacked:
            yield from _of_frames(piece.plan, image[0], _as_blocks(plan, rows))
        else:
            yield Task(piece.plan, image, _as_blocks(plan, rows))


def _as_blocks(plan: CutPlan, rows: View) -> View:
    """Groups of frames, then a block's H, W and C, then the blocks, then a block's frames."""
    count, strides = rows.shape[0] // plan.groups, rows.strides[1:]
    if plan.patches is not None:
        step = strides[0] // ITEMSIZE[plan.dtype]
        strides = tuple([step * each for each in dense_strides(plan.block.shape, plan.dtype)])
    view = rows.restrided(
        0,
        (plan.groups, count, *plan.block.shape),
        (count * rows.strides[0], rows.strides[0], *strides),
    )
    return view.as_nhwc("D" + plan.block.axes)


def _of_frames(plan: Plan, clip: View, blocks: View) -> Iterator[Task]:
    """For each place in a patch, the frames that go there; the last one fills what is left."""
    frames, together = clip.shape[5], blocks.shape[5]

    def task(first: int, count: int, group: int, place: int) -> Task:
        source = clip.restrided(
            first * clip.strides[5],
            (count, *clip.shape[1:5]),
            (together * clip.strides[5], *clip.strides[1:5]),
        )
        offset = group * blocks.strides[0] + place * blocks.strides[5]
        shape = count, *blocks.shape[1:5], together if frames == 1 else 1
        return Task(plan, (source,), blocks.restrided(offset, shape, blocks.strides))

    for place in range(1 if frames == 1 else together):
        count = len(range(place, frames, together))
        if count:
            yield task(place, count, 0, place)
        if count < blocks.shape[0]:
            yield task(frames - 1, 1, count, place)

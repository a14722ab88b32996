"""One call, from planned sources to a `Batch`."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from samepix.devices import get_device
from samepix.devices.base import Device, Task
from samepix.errors import InputError, SamepixError
from samepix.io.source import Source, decoding_budget
from samepix.memory import HOST, View
from samepix.pipeline import outputs
from samepix.pipeline.cutting import cut_tasks
from samepix.pipeline.planning import Origin, Planned
from samepix.plan.cuts import CutPlan
from samepix.planes import Planes
from samepix.tensor import Batch, Part
from samepix.threads import parallel_map, thread_count


def call(
    sources: Sequence[Source], planned: Planned, name: str | None, out: Any, stream: Any
) -> Batch:
    device = _device_for(sources, name)
    stream = device.stream(stream)
    if out is None:
        whole, targets = outputs.allocate(device, planned.counts, planned.plans, stream)
    else:
        if isinstance(out, Batch) and out._whole is None:
            out = list(out)
        if isinstance(out, list | tuple) and any(planned.counts):
            planned = planned.one_by_one()
        elif isinstance(out, list | tuple) and not out:
            return call(sources, planned, name, None, stream)
        whole, targets = outputs.adopt(out, device, sources, planned.counts, planned.plans)
    plans, _, origins, _ = planned
    held = [source.planes for source in sources]
    reduced = {
        origins[i][0] if origins else i for i, plan in enumerate(plans) if plan.reduces_depth
    }
    is_ready = all(held) and not reduced
    chunks = [(0, held)] if is_ready else _decoded_chunks(sources, reduced, device.chunk_bytes)
    for start, planes in chunks:
        if tasks := _tasks(device, planned, targets, start, planes, stream):
            device.run(tasks, stream)
        del planes, tasks  # before the next chunk is decoded
    return Batch(list(map(Part, targets, plans)), whole, device.name, planned.index_of_rows())


def _tasks(
    device: Device,
    planned: Planned,
    targets: Sequence[View],
    start: int,
    planes: list[Planes],
    stream: Any,
) -> list[Task]:
    """The work on the sources from ``start`` on, whose pixels are given."""
    plans, counts, origins, _ = planned
    tasks: list[Task] = []
    shares = enumerate(planes, start) if origins is None else _shares(origins, start, planes)
    for index, own_planes in shares:
        plan = plans[index]
        if not counts[index]:
            continue
        if isinstance(plan, CutPlan):
            tasks += cut_tasks(device, plan, own_planes, targets[index], stream)
        else:
            task = Task(plan, own_planes, targets[index].as_nhwc(plan.result.axes))
            tasks += _by_frame(task) if plan.stacked else (task,)
    return tasks


def _shares(
    origins: list[Origin], start: int, planes: list[Planes]
) -> Iterator[tuple[int, Planes]]:
    """The plans that read these sources, and the one image that each reads."""
    last: Origin | None = None
    for index in range(
        bisect_left(origins, (start, 0)), bisect_left(origins, (start + len(planes), 0))
    ):
        if origins[index] != last:
            source, row = last = origins[index]
            image = tuple([plane.rows(row, 1) for plane in planes[source - start]])
        yield index, image


def _by_frame(task: Task) -> list[Task]:
    """Frames are independent, so a clip is a batch. Devices see NHWCD."""
    plan, (plane,), target = task
    if plan.source.frames == 1:
        views = [v.restrided(0, v.shape[:5], v.strides[:5]) for v in (plane, target)]
        return [Task(plan, (views[0],), views[1])]

    def clip(view: View, row: int) -> View:
        shape, strides = ((values[5], *values[1:5]) for values in (view.shape, view.strides))
        return view.restrided(row * view.strides[0], shape, strides)

    return [Task(plan, (clip(plane, row),), clip(target, row)) for row in range(plane.shape[0])]


def _device_for(sources: Sequence[Source], name: str | None) -> Device:
    """The device asked for, or else the one that holds the inputs. Only host inputs travel."""
    device = None if name is None else get_device(name)
    index = 0
    for source in sources:
        place = source.planes[0].device if source.planes else HOST
        if place != HOST:
            device = device or get_device(place)
            if place != device.place:
                raise InputError(
                    f"it is on {place}, but the pipeline runs on {device.name}",
                    hint=f"run it there, or move the image with Image(...).to({device.name!r})",
                    image=index,
                )
        index += source.images
    return device or get_device(HOST)


def _decoded_chunks(
    sources: Sequence[Source], reduced: Collection[int], budget: int
) -> Iterator[tuple[int, list[Planes]]]:
    """Runs of sources with their pixels. Only so much is decoded at once.

    A run outgrows ``budget`` to give each thread a file, but never `decoding_budget`, unless one
    file does.
    """
    start = decoded_bytes = undecoded = 0
    ceiling = decoding_budget()
    for end, source in enumerate(sources, 1):
        decoded_bytes += source.decoded_bytes
        undecoded += source.decode is not None
        if (
            end == len(sources)
            or (decoded_bytes >= budget and undecoded >= thread_count())
            or decoded_bytes + sources[end].decoded_bytes > ceiling
        ):
            yield (
                start,
                parallel_map(lambda i: _pixels(sources, i, i in reduced), range(start, end)),
            )
            start, decoded_bytes, undecoded = end, 0, 0


def _pixels(sources: Sequence[Source], index: int, is_reduced: bool) -> Planes:
    source = sources[index]
    try:
        return source.pixels(is_reduced)
    except SamepixError as error:
        row = sum(earlier.images for earlier in sources[:index])
        raise error._replace(image=row) from error.__cause__

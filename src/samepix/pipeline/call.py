"""One call, from planned sources to a `Batch`."""

import warnings
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from samepix.devices import get_device
from samepix.devices.base import Device, Task
from samepix.errors import InputError
from samepix.io.source import Source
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
    plans, counts, origins, _ = planned
    held = [source.planes for source in sources]
    for start, planes in [(0, held)] if all(held) else _decoded_chunks(sources, device.chunk_bytes):
        tasks: list[Task] = []
        shares = enumerate(planes, start) if origins is None else _shares(origins, start, planes)
        for index, own_planes in shares:
            plan = plans[index]
            if counts[index]:
                if plan.divides_floats:
                    _warn_if_already_scaled(own_planes[0])
                if isinstance(plan, CutPlan):
                    tasks += cut_tasks(device, plan, own_planes, targets[index], stream)
                    continue
                task = Task(plan, own_planes, targets[index].as_nhwc(plan.result.axes))
                tasks += _by_frame(task) if plan.stacked else (task,)
        if tasks:
            device.run(tasks, stream)
    return Batch(list(map(Part, targets, plans)), whole, device.name, planned.index_of_rows())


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
                    f"image {index} is on {place}, but the pipeline runs on {device.name}; "
                    f"run it there, or move the image with Image(...).to({device.name!r})"
                )
        index += source.images
    return device or get_device(HOST)


def _decoded_chunks(sources: Sequence[Source], budget: int) -> Iterator[tuple[int, list[Planes]]]:
    """Runs of sources with their pixels. Only so much is decoded at once."""
    start = decoded_bytes = undecoded = 0
    for end, source in enumerate(sources, 1):
        if source.decode is not None:
            decoded_bytes += source.decoded_bytes
            undecoded += 1
        if end == len(sources) or (decoded_bytes >= budget and undecoded >= thread_count()):
            chunk = sources[start:end]
            planes = [source.planes for source in chunk]
            if undecoded:
                planes = parallel_map(lambda index: _pixels(sources, index), range(start, end))
            yield start, planes
            start, decoded_bytes, undecoded = end, 0, 0


def _pixels(sources: Sequence[Source], index: int) -> Planes:
    source = sources[index]
    try:
        return source.planes if source.decode is None else source.decode()
    except InputError as error:
        row = sum(earlier.images for earlier in sources[:index])
        raise InputError(f"image {row}: {error}") from error.__cause__


def _warn_if_already_scaled(plane: View) -> None:
    if plane.device != HOST or plane.dtype == "bfloat16":
        return
    height, width = plane.shape[1:3]
    sample = plane.as_array()[0, :: -(-height // 32), :: -(-width // 32)]
    if sample.min() >= 0 and 0 < sample.max() <= 1:
        warnings.warn(
            "the float image's values seem to lie in 0..1 already, and Normalize divides them by "
            "255 again; pass divisor=1 if they are scaled",
            stacklevel=4,
        )

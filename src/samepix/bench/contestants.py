"""Samepix, its peers and the floor, each as a call with the inputs that it takes."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from samepix.bench import gpu, traffic
from samepix.bench.libraries import stacked, torch_batches, torch_reaches, whole_job
from samepix.bench.workload import Feed, Job, Peer, Scenario, Workload, first_array
from samepix.core.device_traits import traits_of
from samepix.core.spec import YUV_FORMATS
from samepix.core.views import HOST, on_host
from samepix.image import Image
from samepix.runtime.threads import parallel_map, thread_count
from samepix.tensor import Batch, result_view


class Contestant(NamedTuple):
    name: str
    run: Callable[[Any], Any]
    feed: Feed
    place: str  # what `feed` is told
    wait: Callable[[], None] | None = None  # for the work that `run` has queued
    # The seconds that a card spends on a call, given its input and how long it takes the host.
    on_device: Callable[[Callable[[Any], Any], Any, float], float] | None = None


def _on_torch_cuda(device: str) -> bool:
    return traits_of(device).is_cuda and torch_reaches(device)


def _described(workload: Workload, item: Any) -> Any:
    """An input as a user passes it: bare, unless it has to be said what it is."""
    if (workload.axes or workload.format in YUV_FORMATS) and not isinstance(item, Image):
        return Image(item, workload.format, axes=workload.axes)
    return item


def call_on(workload: Workload, job: Job, device: str) -> Batch:
    """The pipeline's result for a whole job."""
    if workload.regions:
        return workload.pipeline(_described(workload, job[0]), regions=job[1], device=device)
    return workload.pipeline([_described(workload, item) for item in job], device=device)


def rank_of(workload: Workload, job: Job) -> int:
    """The number of axes in each row of the result."""
    regions = job[1][:1] if workload.regions else None
    return len(workload.pipeline.shapes(_described(workload, job[0]), regions=regions)[0])


def subject(workload: Workload, row: Scenario, device: str) -> Contestant:
    """The public call, as a user makes it."""
    if workload.own:
        return rival(workload.own, row, device, several=False)
    run = partial(call_on, workload, device=device)
    if not traits_of(device).is_gpu:
        if row.host_batch > 1 or workload.regions:
            return Contestant("samepix", run, whole_job, HOST)
        return Contestant("samepix", _on_one_image(workload, device), first_array, HOST)
    if _on_torch_cuda(device):
        feed = _placing(workload, partial(gpu.tensor, memory=row.memory))
        if row.hot:
            return Contestant("samepix", run, feed, device)
        on_device = gpu.stopwatch(device) if row.memory == "card" else None
        return Contestant("samepix", run, feed, device, gpu.waiter(device), on_device)

    def upload(array: Any, place: str) -> Any:
        image = Image(array, workload.format, axes=workload.axes)
        return image.to(place) if row.memory == "card" else image

    waiting = run if row.hot else lambda job: _finished(run(job))
    return Contestant("samepix", waiting, _placing(workload, upload), device)


def _on_one_image(workload: Workload, device: str) -> Callable[[Any], Any]:
    if workload.host_call:
        return workload.host_call(device)
    if workload.axes or workload.format in YUV_FORMATS:
        return lambda array: workload.pipeline(_described(workload, array), device=device)
    return partial(workload.pipeline, device=device)


def _placing(workload: Workload, move: Callable[[Any, str], Any]) -> Feed:
    """A feed that moves a job's arrays, as one batch if it can. Regions stay on the host."""

    def feed(job: Job, place: str) -> Job:
        if workload.regions:
            return [move(job[0], place), job[1]]
        return [move(array, place) for array in (job if workload.axes else stacked(job))]

    return whole_job if workload.make else feed


def _finished(batch: Batch) -> Batch:
    view = result_view(batch[-1])
    on_host(view.restrided(0, (4,), view.strides[-1:]))  # a download waits for the kernels
    return batch


def rival(peer: Peer, row: Scenario, device: str, several: bool) -> Contestant:
    if not traits_of(device).is_gpu:
        if several and not peer.batches:
            return Contestant(peer.name, _for_each(peer.run), _feeding_each(peer.feed), HOST)
        return Contestant(peer.name, peer.run, peer.feed, HOST)
    if row.memory == "card" or peer.feed is not torch_batches:
        return Contestant(peer.name, peer.run, peer.feed, device, gpu.waiter(device))

    def upload_and_run(batches: list[Any]) -> Any:
        return peer.run(gpu.uploaded(batches, device))

    return Contestant(peer.name, upload_and_run, _held(row.memory), device, gpu.waiter(device))


def _for_each(run: Callable[[Any], Any]) -> Callable[[list[Any]], list[Any]]:
    """Images go to all the threads. A peer is not charged for joining their results."""
    if thread_count() > 1:
        return partial(parallel_map, run)
    return lambda images: [run(image) for image in images]


# Feeds are cached so that the contestants who ask for the same one share its inputs.
@cache
def _feeding_each(feed: Feed) -> Feed:
    return lambda job, place: [feed([image], place) for image in job]


@cache
def _held(memory: str) -> Feed:
    return lambda job, place: [gpu.tensor(batch, place, memory) for batch in stacked(job)]


def floors(read: int, written: int, row: Scenario, device: str, threads: int) -> list[Contestant]:
    """Ways to move so many bytes and compute nothing; none where there is no plain copy to time."""
    if row.hot:
        return []
    if not traits_of(device).is_gpu:
        output = traffic.aligned_bytes(written)
        return [
            Contestant(f"floor: {name}", traffic.mover(way, read, output, threads), _bytes, HOST)
            for name, way in traffic.WAYS.items()
        ]
    if not _on_torch_cuda(device):
        return []
    wait = gpu.waiter(device)
    if row.memory != "card":
        return [Contestant("floor: upload", gpu.uploader(read, device), first_array, HOST, wait)]
    copy = gpu.copier(read + written, device)
    return [Contestant("floor: copy", copy, first_array, HOST, wait, gpu.stopwatch(device))]


def _bytes(job: Job, device: str) -> Any:
    flat = [array.reshape(-1).view(np.uint8) for array in job]
    return flat[0] if len(flat) == 1 else np.concatenate(flat)


def plain_upload(row: Scenario, device: str) -> list[Contestant]:
    """What torch takes just to send the whole images, where a row starts on the host."""
    if row.memory == "card" or not traits_of(device).is_gpu or not _on_torch_cuda(device):
        return []
    upload = partial(gpu.uploaded, device=device)
    return [Contestant("torch's upload", upload, _held(row.memory), device, gpu.waiter(device))]

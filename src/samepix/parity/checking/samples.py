"""The images of a check, a few at a time, and a result cut into each image's share."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from samepix.devices import get_device
from samepix.dtypes import Array
from samepix.errors import InputError, PipelineError, shown
from samepix.image import Image, make_image
from samepix.io.inputs import gather
from samepix.io.source import Reading, Source
from samepix.memory import HOST, host_view
from samepix.ops import Pad
from samepix.ops.base import QuadOp
from samepix.pipeline import Pipeline
from samepix.pipeline.regions import checked_regions
from samepix.tensor import Batch, Tensor
from samepix.testing.values import Held, downloaded, rows_of

AT_ONCE = 32


class Case(NamedTuple):
    """One image, as it was passed."""

    image: Any
    name: str | None = None
    regions: Any = None


class Sample(NamedTuple):
    """Consecutive images, which are run in one call."""

    cases: Sequence[Case]
    start: int = 0
    given: Any = None  # the caller's own argument, if this is all of it

    @property
    def images(self) -> list[Any]:
        return [case.image for case in self.cases]

    @property
    def regions(self) -> list[Any] | None:
        return None if self.cases[0].regions is None else [case.regions for case in self.cases]

    def images_for(self, device: str, orient: bool) -> Any:
        """What to pass on that device. Images on another one go through the host."""
        images = self.images if self.given is None else self.given
        sources = gather(images, Reading(orient))
        places = HOST, get_device(device).place
        if all(source.planes[0].device in places for source in sources if source.planes):
            return images
        return [on_the_host(image) for image in self.images]

    def batch(self, pipe: Pipeline, device: str) -> Batch:
        regions = self.regions
        has_quads = regions is not None and any(each.ndim == 3 for each in regions)
        if has_quads and not any(isinstance(op, QuadOp) for op in pipe.ops):
            regions = None  # these are the steps before a Rectify
        try:
            return pipe(self.images_for(device, pipe.orient), device=device, regions=regions)
        except (InputError, PipelineError) as error:
            if not self.start:
                raise
            raise type(error)(f"counting from image {self.start}, {error}") from error

    def results(self, pipe: Pipeline, device: str) -> list[Held]:
        batch = self.batch(pipe, device)
        return by_image(batch, batch.source_index, len(self.cases))


def on_the_host(image: Any) -> Any:
    (source,) = gather(image, Reading())
    if source.planes and source.planes[0].device != HOST:
        return make_image(source.form, source.planes).to(HOST)
    return image


def detached(image: Any) -> Any:
    """A copy, for code that works in place or fills one buffer again and again."""
    if isinstance(image, PIL.Image.Image):
        # A file that is still undecoded stays so, since `draft` and `thumbnail` depend on that.
        if getattr(image, "tile", None) and getattr(image, "filename", None):
            again = PIL.Image.open(image.filename)  # type: ignore[attr-defined]
            if (again.size, again.mode, again.tell()) == (image.size, image.mode, image.tell()):
                return again
            again.close()
        return image.copy()
    if isinstance(image, Image) and image.device == HOST:
        planes = tuple(host_view(each.as_array().copy(), each.dtype) for each in image._planes)
        return make_image(image._form, planes, image.time)
    if isinstance(image, np.ndarray):
        return image.copy()
    return image.clone() if hasattr(image, "data_ptr") else image


def by_image(batch: Batch, source_index: Array, images: int) -> list[Held]:
    """Each image's row, or with regions, tiles or patches, its rows."""
    batch = batch.to(HOST)
    if not has_several_rows(source_index, images):
        return [downloaded(tensor, "the result") for tensor in batch]
    counts = np.bincount(source_index, minlength=images).tolist()
    starts = np.cumsum([0, *counts]).tolist()
    return [rows_of(batch, at, count, "row") for at, count in zip(starts, counts, strict=False)]


def has_several_rows(source_index: Array, images: int) -> bool:
    """Whether the images have any other number of rows than one each."""
    return not np.array_equal(source_index, np.arange(images))


def cases_of(images: Any, regions: Any, orient: bool) -> Iterable[Case]:
    """An iterator is read only as far as it is used."""
    if isinstance(images, Iterator):
        if regions is not None:
            raise InputError("regions go with a list of images, not with an iterator")
        return (
            item if isinstance(item, Case) else _case(detached(item)) for item in _singles(images)
        )
    items = images if isinstance(images, list | tuple) else [images]
    if not items:
        raise InputError("the list of images is empty, so nothing would be compared")
    cases = [_case(image) for image in _singles(items)]
    if regions is None:
        return cases
    forms = [source.form for source in gather([case.image for case in cases], Reading(orient))]
    arrays = checked_regions(regions, [form.orientation.size(form.size) for form in forms])
    return [case._replace(regions=array) for case, array in zip(cases, arrays, strict=True)]


def samples_of(cases: Iterable[Case], given: Any, whole: bool) -> Iterator[Sample]:
    """``whole`` is for a pipeline whose result depends on the rest of the batch."""
    if isinstance(cases, list) and (whole or len(cases) <= AT_ONCE):
        yield Sample(cases, 0, None if isinstance(given, Iterator) else given)
        return
    remaining, start = iter(cases), 0
    while some := list(islice(remaining, None if whole else AT_ONCE)):
        yield Sample(some, start)
        start += len(some)
    if not start:
        raise InputError("there are no images, so nothing would be compared")


def needs_whole_batch(pipe: Pipeline) -> bool:
    return any(op._rows() is not None or (isinstance(op, Pad) and op.to_largest) for op in pipe.ops)


def _case(image: Any) -> Case:
    return Case(image, shown(image) if isinstance(image, str | os.PathLike) else None)


def _singles(items: Iterable[Any]) -> Iterator[Any]:
    """The items, with each batch of images taken apart."""
    for item in items:
        if isinstance(item, Batch):
            yield from item
        elif isinstance(item, Image) and item._planes[0].shape[0] > 1:
            yield from _rows(gather(item, Reading())[0])
        elif len(getattr(item, "shape", ())) == 4 and not isinstance(item, Tensor):
            (source,) = gather(item, Reading())
            indexable = hasattr(item, "__getitem__")
            yield from (item[row] for row in range(source.images)) if indexable else _rows(source)
        else:
            yield item


def _rows(source: Source) -> Iterator[Image]:
    for row in range(source.images):
        yield make_image(source.form, tuple(plane.rows(row, 1) for plane in source.planes))

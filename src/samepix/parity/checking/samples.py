"""Splits the images of a check into samples, and a result into each image's rows."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import Array
from samepix.core.views import HOST
from samepix.devices import get_device
from samepix.errors import InputError, SamepixError, shown
from samepix.image import Image, make_image, planes_of
from samepix.io.classify import InputType, classify
from samepix.io.inputs import gather
from samepix.io.source import ReadOptions, Source
from samepix.ops.interface import depends_on_batch
from samepix.parity.checking.input_copies import detached, is_open_file
from samepix.pipeline import Pipeline, read_options_of
from samepix.pipeline.regions import checked_regions, kinds_taken
from samepix.tensor import Batch
from samepix.testing.host_arrays import Arrays, downloaded, rows_of

SAMPLE_SIZE = 32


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
    def indices(self) -> range:
        """Its images' indices in the whole check."""
        return range(self.start, self.start + len(self.cases))

    @property
    def images(self) -> list[Any]:
        return [case.image for case in self.cases]

    @property
    def regions(self) -> list[Any] | None:
        return None if self.cases[0].regions is None else [case.regions for case in self.cases]

    def images_for(self, device: str, reading: ReadOptions) -> Any:
        """Return the images to pass on this device. Those on another device go through the host."""
        images = self.images if self.given is None else self.given
        sources = gather(images, reading)
        usable = HOST, get_device(device).place
        if all(source.planes[0].device in usable for source in sources if source.planes):
            return images
        return [on_the_host(image, reading) for image in self.images]

    def batch(self, pipe: Pipeline, device: str) -> Batch:
        with self.numbering_errors():
            images = self.images_for(device, read_options_of(pipe))
            return pipe(images, device=device, regions=self.regions)

    @contextmanager
    def numbering_errors(self) -> Iterator[None]:
        """Make an error about one of these images give its index in the whole check."""
        try:
            yield
        except SamepixError as error:
            if not self.start or error.image is None:
                raise
            raise error._replace(image=self.start + error.image) from error.__cause__

    def results(self, pipe: Pipeline, device: str) -> list[Arrays]:
        batch = self.batch(pipe, device)
        return by_image(batch, batch.source_index, len(self.cases))


def on_the_host(image: Any, reading: ReadOptions) -> Any:
    (source,) = gather(image, reading)
    if source.planes and source.planes[0].device != HOST:
        return make_image(source.spec, source.planes).to(HOST)
    return image


def by_image(batch: Batch, source_index: Array, images: int) -> list[Arrays]:
    """Return each image's row, or its rows if there are regions, tiles or patches."""
    batch = batch.to(HOST)
    if not has_several_rows(source_index, images):
        return [downloaded(tensor, "the result") for tensor in batch]
    counts = np.bincount(source_index, minlength=images).tolist()
    starts = np.cumsum([0, *counts]).tolist()
    return [rows_of(batch, at, count, "row") for at, count in zip(starts, counts, strict=False)]


def has_several_rows(source_index: Array, images: int) -> bool:
    """Return whether any image does not have exactly one row."""
    return not np.array_equal(source_index, np.arange(images))


def cases_of(images: Any, regions: Any, pipe: Pipeline) -> Iterable[Case]:
    """Return a case for each image. An iterator is read lazily."""
    reading = read_options_of(pipe)
    if isinstance(images, Iterator) and not is_open_file(images):
        if regions is not None:
            raise InputError("regions need a list of images, not an iterator")
        return _cases(images, reading, copies=True)
    items = images if isinstance(images, list | tuple) else [images]
    if not items:
        raise InputError("the list of images is empty, so nothing would be compared")
    cases = list(_cases(items, reading, copies=False))
    if regions is None:
        return cases
    specs = [source.spec for source in gather([case.image for case in cases], reading)]
    sizes = [spec.orientation.size(spec.size) for spec in specs]
    arrays = checked_regions(regions, sizes, kinds_taken(pipe.ops))
    return [case._replace(regions=array) for case, array in zip(cases, arrays, strict=True)]


def samples_of(cases: Iterable[Case], given: Any, whole: bool) -> Iterator[Sample]:
    """Group cases into samples. Use ``whole`` if a result depends on the rest of the batch."""
    if isinstance(cases, list) and (whole or len(cases) <= SAMPLE_SIZE):
        is_consumed = isinstance(given, Iterator) or any(is_open_file(x.image) for x in cases)
        yield Sample(cases, 0, None if is_consumed else given)
        return
    remaining, start = iter(cases), 0
    while group := list(islice(remaining, None if whole else SAMPLE_SIZE)):
        yield Sample(group, start)
        start += len(group)
    if not start:
        raise InputError("there are no images, so nothing would be compared")


def needs_whole_batch(pipe: Pipeline) -> bool:
    return any(map(depends_on_batch, pipe.ops))


def _cases(items: Iterable[Any], reading: ReadOptions, copies: bool) -> Iterator[Case]:
    """Yield a case for each image. An open file is always copied, since it is read many times."""
    count = 0
    for item in items:
        try:
            for image in _singles(item, reading):
                yield image if isinstance(image, Case) else _case(image, copies)
                count += 1
        except InputError as error:
            raise error._replace(image=count) from error.__cause__


def _case(image: Any, copies: bool) -> Case:
    path = getattr(image, "name", None) if is_open_file(image) else image
    name = shown(path) if isinstance(path, str | os.PathLike) else None
    return Case(detached(image) if copies or is_open_file(image) else image, name)


def _singles(item: Any, reading: ReadOptions) -> Iterator[Any]:
    """Yield the item, or if it is a batch, its images."""
    input_type = classify(item)
    if input_type is InputType.BATCH:
        yield from item
    elif input_type is InputType.IMAGE and planes_of(item)[0].shape[0] > 1:
        yield from _rows(gather(item, reading)[0])
    elif input_type is InputType.ARRAY and len(getattr(item, "shape", ())) == 4:
        (source,) = gather(item, reading)
        indexable = hasattr(item, "__getitem__")
        yield from (item[row] for row in range(source.images)) if indexable else _rows(source)
    else:
        yield item


def _rows(source: Source) -> Iterator[Image]:
    for row in range(source.images):
        yield make_image(source.spec, tuple(plane.rows(row, 1) for plane in source.planes))

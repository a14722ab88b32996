"""Reads the inputs' headers before a run starts, to size the padding and to find errors early."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from samepix.cli.inputs.items import Input, iter_inputs
from samepix.cli.inputs.listing import ListedFile
from samepix.core.spec import ImageSpec
from samepix.errors import InputError, PipelineError
from samepix.io.source import Source
from samepix.pipeline import Pipeline, planner_of, with_ops
from samepix.pipeline.loading import TYPICAL_PHOTO, Loader

_VARIED_IMAGES = (
    TYPICAL_PHOTO,
    ImageSpec(4000, 3000, 3, "uint8", "rgb"),
    ImageSpec(700, 2100, 1, "uint8", "gray", "HW"),
    ImageSpec(50, 30, 4, "uint8", "rgba"),
)


def with_fixed_padding(
    pipe: Pipeline, entries: Iterable[ListedFile], video_options: Mapping[str, Any]
) -> Pipeline:
    """Return the pipeline with ``Pad(to_largest=True)`` sized for the whole run."""
    planner = planner_of(pipe)
    if planner.whole_batch_step is None:
        return pipe
    items = iter_inputs(pipe, entries, None, video_options)
    distinct = _distinct(Loader(pipe), items, lambda source: source.spec)
    sources = [source for _, source in distinct]
    while sources and planner.whole_batch_step is not None:
        planner = planner.sized_for(sources)
    return with_ops(pipe, planner.ops)


def result_specs(
    pipe: Pipeline, entries: Iterable[ListedFile], video_options: Mapping[str, Any]
) -> Iterator[tuple[str, ImageSpec]]:
    """Yield each distinct result's first input and spec. Only a video's first frame is tried."""
    loader = Loader(pipe)

    def result(source: Source) -> ImageSpec:
        return loader.planned(source).rows.result(0)

    def shape_and_dtype(source: Source) -> Hashable:
        spec = result(source)
        return spec.shape, spec.dtype

    samples = []
    for spec in _VARIED_IMAGES:
        with suppress(PipelineError):
            samples.append(shape_and_dtype(Source(spec, 1)))
    # If very different images give one result shape, reading every header is not worth the time.
    is_constant = len(samples) > 1 and len(set(samples)) == 1
    firsts = (
        item
        for entry in entries
        for item in islice(iter_inputs(pipe, [entry], None, video_options), 1)
    )
    distinct = _distinct(loader, firsts, shape_and_dtype)
    for name, source in islice(distinct, 1 if is_constant else None):
        yield name, result(source)


def _distinct(
    loader: Loader, items: Iterable[Input], key_of: Callable[[Source], Hashable]
) -> Iterator[tuple[str, Source]]:
    """Yield the first input for each key. It must decode, so that broken files have no effect."""
    seen = set()
    for item in items:
        if item.error is not None:
            continue
        try:
            (source,) = loader.sources(item.source)
            key = key_of(source)
        except (InputError, PipelineError):  # reported when the run reaches it
            continue
        if key not in seen and loader.load(item.source).error is None:
            seen.add(key)
            yield str(item), Source(source.spec, 1, name=str(item))

"""What a pass over the headers can tell before a long run starts."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from samepix.cli import batching
from samepix.cli.batching import Input, Position
from samepix.cli.listing import ListedFile
from samepix.core.spec import ImageSpec
from samepix.errors import InputError, PipelineError
from samepix.io.source import Source
from samepix.pipeline import Pipeline, planner_of, with_ops
from samepix.pipeline.loading import TYPICAL_PHOTO, Loader

_UNLIKE_IMAGES = (
    TYPICAL_PHOTO,
    ImageSpec(4000, 3000, 3, "uint8", "rgb"),
    ImageSpec(700, 2100, 1, "uint8", "gray", "HW"),
    ImageSpec(50, 30, 4, "uint8", "rgba"),
)


def padded_for_all(pipe: Pipeline, entries: Iterable[ListedFile]) -> Pipeline:
    """The pipeline with ``Pad(to_largest=True)`` sized for the whole run, not for each chunk."""
    planner = planner_of(pipe)
    if planner.whole_batch_step is None:
        return pipe
    items = batching.unread(pipe, entries, Position())
    sources = [source for _, source in _distinct(Loader(pipe), items, lambda source: source.spec)]
    while sources and planner.whole_batch_step is not None:
        planner = planner.sized_for(sources)
    return with_ops(pipe, planner.ops)


def kinds_of_result(
    pipe: Pipeline, entries: Iterable[ListedFile]
) -> Iterator[tuple[str, ImageSpec]]:
    """Each shape and type that the files and first frames give, and the first that gives it."""
    loader = Loader(pipe)

    def result(source: Source) -> ImageSpec:
        return loader.planned(source).rows.result(0)

    def kind(source: Source) -> Hashable:
        spec = result(source)
        return spec.shape, spec.dtype

    usual = []
    for spec in _UNLIKE_IMAGES:
        with suppress(PipelineError):
            usual.append(kind(Source(spec, 1)))
    is_steady = len(usual) > 1 and len(set(usual)) == 1  # a whole pass would hardly find more
    firsts = (i for entry in entries for i in islice(batching.unread(pipe, [entry], Position()), 1))
    for name, source in islice(_distinct(loader, firsts, kind), 1 if is_steady else None):
        yield name, result(source)


def _distinct(
    loader: Loader, items: Iterable[Input], key_of: Callable[[Source], Hashable]
) -> Iterator[tuple[str, Source]]:
    """The first input for each key that also decodes: a broken one must decide nothing."""
    seen = set()
    for item in items:
        if item.error is not None:
            continue
        try:
            (source,) = loader.sources(item.source)
            key = key_of(source)
        except (InputError, PipelineError):  # reported when the run comes to it
            continue
        if key not in seen and loader.load(item.source).error is None:
            seen.add(key)
            yield str(item), Source(source.spec, 1, name=str(item))

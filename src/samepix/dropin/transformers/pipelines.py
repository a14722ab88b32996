"""Builds and caches the pipeline for a processor's settings, which each call may override."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from samepix.errors import PipelineError
from samepix.importers.config import Config
from samepix.importers.transformers import channels_first, ops_of
from samepix.importers.transformers.builder import OpBuilder
from samepix.importers.transformers.inputs import without_conversion
from samepix.importers.transformers.live import (
    ProcessorClass,
    built_attributes,
    class_of,
    merged_keywords,
    settings_of,
)
from samepix.importers.transformers.quirks import Quirk, Quirks
from samepix.ops import Cast, Pad
from samepix.pipeline import Pipeline

_MAX_CACHED = 512
_NO_CHANGES: Mapping[str, Any] = {}
# The numbers of these settings choose an arithmetic, whereas other numbers are only its data.
_CHOICES = ("resample", "rescale_factor")


class ProcessorPipeline(NamedTuple):
    pipeline: Pipeline
    unconverted: tuple[int, ...]  # the channel counts that work without do_convert_rgb
    bound: float
    padding: Pad | None  # the op that brings the images to one size
    consulted: frozenset[Quirk]


class CallSettings:
    """The settings of all calls with the same keywords, while the processor's attributes last.

    Attributes:
        merged: Each keyword's value in transformers' own types.
        values: The settings as plain data.
        outline: The settings without their sizes and constants. Calls with the same outline take
            the same path through the original, so one set of probes covers them.
    """

    def __init__(self, original: Any, keywords: Mapping[str, Any]) -> None:
        self.kind = class_of(original.__class__)
        for key, value in keywords.items():
            if key not in self.kind.keywords and value is not None:
                raise PipelineError(
                    f"the keyword {key!r} is not understood, and may change the outputs"
                )
        self.keywords = dict(keywords)
        self.merged = merged_keywords(original, keywords)
        self.values = settings_of(original, keywords)
        self.outline = repr([sorted(keywords), _outline(self.values)])
        self.built = built_attributes(original)
        self._pipelines: dict[object, ProcessorPipeline] = {}

    def pipeline(
        self, quirks: Quirks, dtype: str | None, changes: Mapping[str, Any] = _NO_CHANGES
    ) -> ProcessorPipeline:
        key = quirks.active, dtype, repr(changes)
        if (found := self._pipelines.get(key)) is None:
            encoded = json.dumps([{**self.values, **changes}, self.built])
            found = remember(self._pipelines, key, _build(self.kind, quirks.active, dtype, encoded))
        quirks.consulted |= found.consulted
        return found


def remember(cache: dict[Any, Any], key: object, value: Any) -> Any:
    """Store and return a value, in a cache whose keys a server's callers can vary without end."""
    if len(cache) >= _MAX_CACHED:
        cache.clear()
    cache[key] = value
    return value


def _outline(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in _CHOICES else _outline(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_outline(item) for item in value[:4]]
    return type(value) if type(value) in (int, float) and value not in (0, 1) else value


@lru_cache(maxsize=256)
def _build(
    kind: ProcessorClass, active: frozenset[Quirk], dtype: str | None, encoded: str
) -> ProcessorPipeline:
    given, built = json.loads(encoded)
    config, quirks = Config(given), Quirks(active)
    build = OpBuilder(config, kind.row.defaults, kind.resizer, built, quirks)
    ops = ops_of(kind.name, kind.row, build)
    for key, value in given.items():
        if not config.has_read(key) and value is not False:
            raise PipelineError(f"the setting {key!r} is not understood, and may change pixels")
    unconverted: tuple[int, ...] = ()
    if not build.is_on("do_convert_rgb"):
        ops, unconverted = without_conversion(ops, kind.on_pillow)
    if dtype is not None:
        ops.append(Cast(dtype))
    pipeline = Pipeline(*channels_first(ops))
    padding = next((op for op in ops if isinstance(op, Pad) and (op.size or op.to_largest)), None)
    return ProcessorPipeline(
        pipeline, unconverted, build.bound, padding, frozenset(quirks.consulted)
    )

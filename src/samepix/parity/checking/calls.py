"""The calls that a check makes of a model: as it is deployed, and on inputs from the host."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import STORAGE, Array, to_storage
from samepix.core.interop import is_array
from samepix.core.views import HOST, host_view
from samepix.errors import InputError
from samepix.io.source import ReadOptions
from samepix.models import Model, Outputs
from samepix.parity.checking.expecting import fitted
from samepix.parity.checking.samples import (
    Case,
    Sample,
    by_image,
    cases_of,
    has_several_rows,
    samples_of,
)
from samepix.pipeline import read_options_of
from samepix.tensor import Batch, Tensor
from samepix.testing.host_arrays import Held, HostArray, axes_of, downloaded, unstacked


class ModelCall(NamedTuple):
    """One call's inputs, by name."""

    piped: Mapping[str, Sample]
    plain: Mapping[str, Any]  # those without a pipeline

    @property
    def sample(self) -> Sample:
        """The one by which images are counted and named."""
        return next(iter(self.piped.values()), Sample([Case(None)]))

    def live(self, model: Model) -> Outputs:
        """The call as users make it."""
        with self.sample.numbering_errors():
            return self._live(model)

    def _live(self, model: Model) -> Outputs:
        # Another model may have other names for its inputs.
        first = next((read_options_of(pipe) for pipe in model._pipelines.values()), ReadOptions())
        readings = {name: read_options_of(pipe) for name, pipe in model._pipelines.items()}
        images = {
            name: sample.images_for(model._device, readings.get(name, first))
            for name, sample in self.piped.items()
        }
        regions = {name: each.regions for name, each in self.piped.items() if each.regions}
        images |= {name: _for(model, value) for name, value in self.plain.items()}
        if len(images) == 1:  # then another model may have another name for its input
            return model(*images.values(), *regions.values())
        return model(images, regions or None)

    def fed(self, model: Model, rows: Mapping[str, Sequence[HostArray]]) -> Outputs:
        """The model alone, on host arrays in place of its pipelines' results."""
        bare = alias(model)
        bare._pipelines = {}
        given = {name: list(map(_tensor, each)) for name, each in rows.items()}
        return bare(given | {name: _for(model, value) for name, value in self.plain.items()})


class Inputs:
    """What was given to `check` for a model."""

    def __init__(self, model: Model, images: Any, regions: Any, listed: bool) -> None:
        """With ``listed``, an iterator is read at once, so that `whole` can be called."""
        self._given = model._by_input(images, "images")
        cuts = {} if regions is None else model._by_input(regions, "regions")
        for name in model._pipelines.keys() - self._given.keys():
            raise InputError(f"images lacks the model's input {name!r}")
        for name in cuts.keys() - model._pipelines.keys():
            raise InputError(f"regions are cut by a pipeline, and the input {name!r} has none")
        self._cases = {
            name: cases_of(self._given[name], cuts.get(name), pipe)
            for name, pipe in model._pipelines.items()
        }
        if listed:
            self._cases = {name: list(cases) for name, cases in self._cases.items()}

    def whole(self, name: str) -> Sample:
        return next(samples_of(self._cases[name], self._given[name], whole=True))

    def calls(self, whole: bool) -> Iterator[ModelCall]:
        if len(self._given) == len(self._cases) == 1:
            ((name, cases),) = self._cases.items()
            yield from (
                ModelCall({name: s}, {}) for s in samples_of(cases, self._given[name], whole)
            )
        else:
            plain = {name: value for name, value in self._given.items() if name not in self._cases}
            yield ModelCall({name: self.whole(name) for name in self._cases}, plain)


def alias(model: Model) -> Model:
    """Another `Model` with the same engine; ``copy.copy`` would load it again."""
    other = object.__new__(type(model))
    vars(other).update(vars(model))
    return other


def rows_like(results: Sequence[Held], ours: Sequence[Held], several: bool) -> list[HostArray]:
    """Each image's result as rows for the model, in the type that our pipeline gives it."""
    rows = []
    for held, own in zip(results, ours, strict=True):
        held = fitted(held, own)
        first = own[0] if isinstance(own, list) else own
        has_rows = several or isinstance(held, list) or held.array.ndim > first.array.ndim
        for row in unstacked(held) if has_rows else [held]:
            assert isinstance(row, HostArray)
            narrowed = row.dtype == "float64" and "float" in first.dtype
            rows.append(row._replace(dtype=first.dtype) if narrowed else row)
    return rows


def outputs_by_image(outputs: Outputs, live: Outputs, images: int) -> list[list[Held]]:
    """Each output's values for each image. A map is taken to have the axes of the input."""
    lead = next(iter(live.inputs.values()), None)
    results = []
    for batch in outputs.values():
        if lead is None or len(lead) != len(batch):
            results.append(by_image(batch, np.arange(len(batch)), len(batch)))
            continue
        axes = axes_of(lead[0]) if len(lead) else None
        several = has_several_rows(lead.source_index, images)
        each = by_image(batch, lead.source_index, images)
        results.append([_named(held, axes or (), several) for held in each])
    return results


def _named(held: Held, axes: tuple[str, ...], several: bool) -> Held:
    if isinstance(held, list):
        return [row._replace(axes=axes if row.array.ndim == len(axes) else None) for row in held]
    rows = ("row",) * several
    return held._replace(axes=rows + axes if held.array.ndim == len(rows + axes) else rows)


def _tensor(row: HostArray) -> Tensor:
    """A copy, since a model may write to its input."""
    stored: Array = to_storage(row.array, row.dtype) if row.dtype in STORAGE else row.array
    return Tensor(host_view(np.array(stored, order="C"), row.dtype), None, HOST)


def _for(model: Model, value: Any) -> Any:
    """An input without a pipeline: itself if it is on the model's GPU, or else a host copy."""
    if isinstance(value, list | tuple) and value and all(map(is_array, value)):
        return [_for(model, item) for item in value]
    if isinstance(value, Batch | Tensor) and value.device == model._place.name != HOST:
        return value
    if not is_array(value):
        return value
    held = downloaded(value, "an input without a pipeline")
    return list(map(_tensor, held)) if isinstance(held, list) else _tensor(held)

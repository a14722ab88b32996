"""The calls that a check makes to a model: as it is deployed, and with inputs from the host."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import STORAGE, Array, to_storage
from samepix.core.interop import is_array
from samepix.core.views import HOST, host_view
from samepix.errors import InputError
from samepix.io.source import ReadOptions
from samepix.models.loaded import LoadedModel, Outputs
from samepix.parity.checking.expectations import reshaped_like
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
from samepix.testing.host_arrays import Arrays, HostArray, axes_of, downloaded, unstacked


class ModelCall(NamedTuple):
    """One call's inputs, by name."""

    piped: Mapping[str, Sample]
    plain: Mapping[str, Any]  # those without a pipeline

    @property
    def sample(self) -> Sample:
        """The sample by which images are counted and named."""
        return next(iter(self.piped.values()), Sample([Case(None)]))

    def live(self, model: LoadedModel) -> Outputs:
        """Call the model as users do."""
        readings = {name: read_options_of(pipe) for name, pipe in model.pipelines.items()}
        # Another model may have different names for its inputs.
        first = next(iter(readings.values()), ReadOptions())
        regions = {name: each.regions for name, each in self.piped.items() if each.regions}
        with self.sample.numbering_errors():
            images = {
                name: sample.images_for(model.device, readings.get(name, first))
                for name, sample in self.piped.items()
            }
            images |= {name: _plain_input(model, value) for name, value in self.plain.items()}
            if len(images) == 1:  # then the input's name does not matter
                return model(*images.values(), *regions.values())
            return model(images, regions or None)

    def fed(self, model: LoadedModel, rows: Mapping[str, Sequence[HostArray]]) -> Outputs:
        """Call only the network, with host arrays in place of its pipelines' results."""
        bare = copy.copy(model)
        bare.pipelines = {}
        given = {name: list(map(_tensor, each)) for name, each in rows.items()}
        return bare(given | {name: _plain_input(model, x) for name, x in self.plain.items()})


class Inputs:
    """The inputs that `check` was given for a model."""

    def __init__(self, model: LoadedModel, images: Any, regions: Any, listed: bool) -> None:
        """With ``listed``, read an iterator at once, so that `whole` can be called."""
        self._given = model.by_input(images, "images")
        boxes = {} if regions is None else model.by_input(regions, "regions")
        for name in model.pipelines.keys() - self._given.keys():
            raise InputError(f"images lacks the model's input {name!r}")
        for name in boxes.keys() - model.pipelines.keys():
            raise InputError(f"regions need a pipeline, and the input {name!r} has none")
        self._cases = {
            name: cases_of(self._given[name], boxes.get(name), pipe)
            for name, pipe in model.pipelines.items()
        }
        if listed:
            self._cases = {name: list(cases) for name, cases in self._cases.items()}

    def whole(self, name: str) -> Sample:
        return next(samples_of(self._cases[name], self._given[name], whole=True))

    def calls(self, whole: bool) -> Iterator[ModelCall]:
        if len(self._given) == len(self._cases) == 1:
            ((name, cases),) = self._cases.items()
            samples = samples_of(cases, self._given[name], whole)
            yield from (ModelCall({name: sample}, {}) for sample in samples)
        else:
            plain = {name: value for name, value in self._given.items() if name not in self._cases}
            yield ModelCall({name: self.whole(name) for name in self._cases}, plain)


def rows_like(results: Sequence[Arrays], ours: Sequence[Arrays], several: bool) -> list[HostArray]:
    """Return each image's result as rows for the model, in the type that our pipeline gives."""
    rows = []
    for arrays, own in zip(results, ours, strict=True):
        arrays = reshaped_like(arrays, own)
        first = own[0] if isinstance(own, list) else own
        has_rows = several or isinstance(arrays, list) or arrays.array.ndim > first.array.ndim
        for row in unstacked(arrays) if has_rows else [arrays]:
            assert isinstance(row, HostArray)
            narrowed = row.dtype == "float64" and "float" in first.dtype
            rows.append(row._replace(dtype=first.dtype) if narrowed else row)
    return rows


def outputs_by_image(outputs: Outputs, live: Outputs, images: int) -> list[list[Arrays]]:
    """Return each output's values for each image. A map is assumed to have the input's axes."""
    lead = next(iter(live.inputs.values()), None)
    results = []
    for batch in outputs.values():
        if lead is None or len(lead) != len(batch):
            results.append(by_image(batch, np.arange(len(batch)), len(batch)))
            continue
        axes = axes_of(lead[0]) if len(lead) else None
        several = has_several_rows(lead.source_index, images)
        each = by_image(batch, lead.source_index, images)
        results.append([_named(arrays, axes or (), several) for arrays in each])
    return results


def _named(arrays: Arrays, axes: tuple[str, ...], several: bool) -> Arrays:
    if isinstance(arrays, list):
        return [row._replace(axes=axes if row.array.ndim == len(axes) else None) for row in arrays]
    rows = ("row",) if several else ()
    return arrays._replace(axes=rows + axes if arrays.array.ndim == len(rows + axes) else rows)


def _tensor(row: HostArray) -> Tensor:
    """Return a copy, since a model may write to its input."""
    stored: Array = to_storage(row.array, row.dtype) if row.dtype in STORAGE else row.array
    return Tensor(host_view(np.array(stored, order="C"), row.dtype), None, HOST)


def _plain_input(model: LoadedModel, value: Any) -> Any:
    """Return an input without a pipeline as it is on the model's GPU, or else as a host copy."""
    if isinstance(value, list | tuple) and value and all(map(is_array, value)):
        return [_plain_input(model, item) for item in value]
    if isinstance(value, Batch | Tensor) and value.device == model.memory.name != HOST:
        return value
    if not is_array(value):
        return value
    arrays = downloaded(value, "an input without a pipeline")
    return list(map(_tensor, arrays)) if isinstance(arrays, list) else _tensor(arrays)

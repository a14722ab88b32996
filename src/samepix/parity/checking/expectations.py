"""The expected results in a check of preprocessing, which ``against`` specifies."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samepix.core.interop import is_array
from samepix.errors import DeviceError, InputError, SamepixError
from samepix.parity.checking.input_copies import detached
from samepix.parity.checking.samples import Case, Sample
from samepix.pipeline import Pipeline
from samepix.tensor import Batch
from samepix.testing.host_arrays import Arrays, HostArray, downloaded, stacked, unstacked


class Expectation(NamedTuple):
    name: str
    results: Callable[[Sample], list[Arrays]]
    pipe: Pipeline | None = None  # None for results from outside samepix


def on_reference(pipe: Pipeline, name: str) -> Expectation:
    return Expectation(name, lambda sample: sample.results(pipe, "reference"), pipe)


def _from_function(function: Callable[..., Any]) -> Expectation:
    name = getattr(function, "__name__", type(function).__name__)
    name = "your function" if name == "<lambda>" else name

    def called(case: Case) -> Any:
        given = detached(case.image)
        try:
            return function(given) if case.regions is None else function(given, case.regions)
        except DeviceError:
            raise
        except (Exception, SystemExit) as error:  # the user's code may raise anything
            kind = DeviceError if isinstance(error, MemoryError) else InputError
            raise kind(f"{name} failed with {type(error).__name__}: {error}") from error

    def result(case: Case, index: int) -> Arrays:
        try:
            arrays = downloaded(called(case), f"the result of {name}")
        except SamepixError as error:
            raise error._replace(image=index, file=case.name) from error.__cause__
        if isinstance(arrays, list):
            return [values._replace(array=values.array.copy()) for values in arrays]
        return HostArray(arrays.array.copy(), arrays.dtype)

    return Expectation(name, lambda sample: list(map(result, sample.cases, sample.indices)))


def _from_arrays(arrays: Any, counts: Sequence[int]) -> Expectation:
    if isinstance(arrays, list | tuple) and len(arrays) == len(counts):
        each = [downloaded(item, f"against[{at}]") for at, item in enumerate(arrays)]
    else:
        each = _split_by_image(downloaded(arrays, "against"), counts)
    return Expectation("the expected arrays", lambda sample: [each[i] for i in sample.indices])


def is_arrays(against: Any) -> bool:
    return is_array(against) or isinstance(against, list | tuple | Batch)


def expectation(against: Any, pipe: Pipeline, whole: Callable[[], Sample]) -> Expectation:
    """Interpret ``against``. ``whole`` returns all the images, which only arrays need."""
    if against is None:
        return on_reference(pipe, "reference")
    if isinstance(against, Pipeline):
        return on_reference(against, "the other pipeline")
    if is_arrays(against):
        return _from_arrays(against, _row_counts(pipe, whole()))
    if callable(against):
        return _from_function(against)
    raise InputError(
        "against must be a Pipeline, arrays, a function of one image, or for a Model another "
        f"Model, not a {type(against).__name__}"
    )


def reshaped_like(expected: Arrays, actual: Arrays) -> Arrays:
    """Return ``expected`` in the shape of ``actual``, if they differ only in axes of length 1."""
    if isinstance(expected, list) or isinstance(actual, list):
        return expected
    shape = actual.array.shape
    if not (actual.array.size or expected.array.size):  # no regions
        return actual
    if np.squeeze(expected.array).shape != np.squeeze(actual.array).shape:
        return expected
    return HostArray(expected.array.reshape(shape), expected.dtype, actual.axes, expected.trace)


def _row_counts(pipe: Pipeline, sample: Sample) -> list[int]:
    shapes = pipe.shapes(sample.images, regions=sample.regions)
    if sample.regions is None and len(shapes) == len(sample.cases):
        return [1] * len(sample.cases)
    rows = sample.batch(pipe, "cpu").source_index
    return list(np.bincount(rows, minlength=len(sample.cases)).tolist())


def _split_by_image(result: Arrays, counts: Sequence[int]) -> list[Arrays]:
    """Split arrays that have an entry for each image, or for each row, by image."""
    if len(counts) == 1:
        return [result]
    rows = unstacked(result)
    if len(rows) == len(counts) and (len(rows) != sum(counts) or set(counts) == {1}):
        return list(rows)
    if len(rows) != sum(counts):
        wanted = f"{len(counts)} images"
        wanted += "" if len(counts) == sum(counts) else f", which give {sum(counts)} rows"
        raise InputError(f"against has {len(rows)} entries, but there are {wanted}")
    ends = np.cumsum(counts).tolist()
    return [stacked(rows[end - n : end], "row") for end, n in zip(ends, counts, strict=True)]

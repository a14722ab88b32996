"""The expected results in a check of preprocessing, which ``against`` specifies."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samepix.core.interop import is_array
from samepix.errors import DeviceError, InputError, SamepixError
from samepix.parity.checking.input_copies import detached
from samepix.parity.checking.samples import Case, Sample
from samepix.pipeline import Pipeline
from samepix.tensor import Batch
from samepix.testing.host_arrays import Arrays, HostArray, downloaded, stacked, unstacked


class Expectation:
    """The results of a pipeline on `reference`."""

    def __init__(self, pipe: Pipeline | None, name: str) -> None:
        self.pipe = pipe  # None for results from outside samepix
        self.name = name

    def results(self, sample: Sample) -> list[Arrays]:
        assert self.pipe is not None
        return sample.results(self.pipe, "reference")


class _Function(Expectation):
    def __init__(self, function: Callable[..., Any]) -> None:
        name = getattr(function, "__name__", type(function).__name__)
        super().__init__(None, "your function" if name == "<lambda>" else name)
        self._function = function

    def results(self, sample: Sample) -> list[Arrays]:
        return [self._result(case, at) for at, case in enumerate(sample.cases, sample.start)]

    def _result(self, case: Case, index: int) -> Arrays:
        try:
            result = downloaded(self._called(case), f"the result of {self.name}")
        except SamepixError as error:
            raise error._replace(image=index, file=case.name) from error.__cause__
        if isinstance(result, list):
            return [values._replace(array=values.array.copy()) for values in result]
        return HostArray(result.array.copy(), result.dtype)

    def _called(self, case: Case) -> Any:
        given = detached(case.image)
        try:
            if case.regions is None:
                return self._function(given)
            return self._function(given, case.regions)
        except DeviceError:
            raise
        except (Exception, SystemExit) as error:  # the user's code may raise anything
            kind = DeviceError if isinstance(error, MemoryError) else InputError
            raise kind(f"{self.name} failed with {type(error).__name__}: {error}") from error


class _Arrays(Expectation):
    def __init__(self, arrays: Any, counts: Sequence[int]) -> None:
        super().__init__(None, "the expected arrays")
        items = arrays if isinstance(arrays, list | tuple) else None
        if items is not None and len(items) == len(counts):
            self._each = [downloaded(item, f"against[{at}]") for at, item in enumerate(items)]
        else:
            self._each = _split_by_image(downloaded(arrays, "against"), counts)

    def results(self, sample: Sample) -> list[Arrays]:
        return self._each[sample.start : sample.start + len(sample.cases)]


def is_arrays(against: Any) -> bool:
    return is_array(against) or isinstance(against, list | tuple | Batch)


def expectation(against: Any, pipe: Pipeline, whole: Callable[[], Sample]) -> Expectation:
    """Interpret ``against``. ``whole`` returns all the images, which only arrays need."""
    if against is None:
        return Expectation(pipe, "reference")
    if isinstance(against, Pipeline):
        return Expectation(against, "the other pipeline")
    if is_arrays(against):
        return _Arrays(against, _row_counts(pipe, whole()))
    if callable(against):
        return _Function(against)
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

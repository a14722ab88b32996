"""Results: a `Batch`, and the `Tensor` of each of its images."""

import operator
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from samepix.core import dlpack
from samepix.core.dtypes import STORAGE, Array
from samepix.core.interop import view_of
from samepix.core.trace import Trace, Traces
from samepix.core.views import HOST, View, move, on_host
from samepix.errors import DeviceError, InputError
from samepix.runtime.fork_safety import lazy

Traced = TypeVar("Traced", bound=Trace | Traces)


class Part(NamedTuple):
    """Consecutive rows of a batch with the same spec. A model's outputs have no trace."""

    view: View
    trace: Traces | None


def traced(trace: Traced | None) -> Traced:
    """Return the trace, or raise `InputError` for a model's output, which has none."""
    if trace is None:
        raise InputError("this is a model's output, not an image", hint="use its .inputs instead")
    return trace


class _Result:
    """The array interface that `Batch` and `Tensor` share."""

    _device: str

    def _array(self) -> View:
        raise NotImplementedError

    def _dtype(self) -> str:
        return self._array().dtype

    @property
    def device(self) -> str:
        """The name of the device that holds the values."""
        return self._device

    @property
    def dtype(self) -> np.dtype[Any] | str:
        """A NumPy type, or the string ``"bfloat16"``, which NumPy lacks."""
        name = self._dtype()
        return name if name == "bfloat16" else STORAGE[name]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array().shape

    def numpy(self) -> Array:
        """Return the values as a NumPy array: the same memory on the CPU, a download from a GPU."""
        view = self._array()
        if view.dtype == "bfloat16":
            raise InputError(
                "NumPy has no bfloat16",
                hint="take the result through DLPack, as with torch.from_dlpack(result), or Cast "
                "to float16 or float32",
            )
        return on_host(view).as_array()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self._array().device != HOST:
            raise DeviceError(f"the result is on {self.device}", hint="download it with .numpy()")
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        return dlpack.export(self._array(), stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self._array())


class Tensor(_Result):
    """One image's result. Get one by indexing a `Batch`.

    Examples:
        >>> image = np.zeros((100, 200, 3), np.uint8)
        >>> tensor = sp.Pipeline(sp.Resize((50, 100), filter="bilinear", like="opencv"))(image)[0]
        >>> tensor.to_source([[10, 20]]).tolist()
        [[20.0, 40.0]]
    """

    def __init__(self, view: View, trace: Trace | None, device: str) -> None:
        self._view = view
        self._trace = trace
        self._device = device

    def _array(self) -> View:
        return self._view

    def __reduce__(self) -> tuple[Any, ...]:
        from samepix import pickles

        return pickles.of_tensor(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from samepix.pickles import format_1

        vars(self).update(format_1.tensor_attributes(state))

    def __len__(self) -> int:
        return self._view.shape[0]

    def mask(self) -> Array:
        """Return a uint8 NumPy array ``(height, width)`` that is 0 on padding and 1 elsewhere.

        A warp's constant border counts as padding.
        """
        return traced(self._trace).geometry.mask()

    def to_source(self, xy: ArrayLike) -> Array:
        """Map points ``(..., 2)`` or boxes ``(..., 4)`` of this result to the upright input.

        Coordinates are ``x, y`` at pixel edges, and come back as float64, unclipped. A box stays
        ``x0, y0, x1, y1`` with its low corner first, after any flip or rotation. Keypoints
        ``(..., 3)`` and boxes with more than four columns keep their extra columns.
        """
        geometry = traced(self._trace).geometry
        try:
            coordinates = np.asarray(xy).astype(np.float64)
        except (TypeError, ValueError, RuntimeError) as error:  # torch's, if it requires grad
            raise InputError(f"to_source takes an array of numbers on the host: {error}") from error
        if coordinates.shape == (0,):
            return coordinates
        if coordinates.ndim == 0 or coordinates.shape[-1] < 2:
            raise InputError(
                f"to_source takes points (..., 2) or boxes (..., 4), not shape {coordinates.shape}"
            )
        first = geometry.to_source(coordinates[..., :2])
        if coordinates.shape[-1] < 4:
            coordinates[..., :2] = first
        else:
            second = geometry.to_source(coordinates[..., 2:4])
            coordinates[..., :2] = np.minimum(first, second)
            coordinates[..., 2:4] = np.maximum(first, second)
        return coordinates

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"


class Batch(_Result):
    """The results of one call, with a leading batch axis.

    If the results differ in shape, the batch is ragged, and only each ``batch[i]`` is an array.

    Examples:
        >>> images = [np.zeros((48, 64, 3), np.uint8), np.zeros((40, 40, 3), np.uint8)]
        >>> batch = sp.Pipeline(sp.CenterCrop(32), sp.Layout("CHW"))(images)
        >>> batch.numpy().shape
        (2, 3, 32, 32)
    """

    _times: Array | Sequence[float | None] | None = None  # older pickles have none

    def __init__(
        self,
        parts: Sequence[Part],
        whole: View | None,
        device: str,
        source_index: Array | None = None,
        times: Array | Sequence[float | None] | None = None,
    ) -> None:
        self._times = times
        self._parts = parts
        self._whole = whole
        self._device = device
        self._source_index = source_index

    def __reduce__(self) -> tuple[Any, ...]:
        from samepix import pickles

        return pickles.of_batch(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from samepix.pickles import format_1

        vars(self).update(format_1.batch_attributes(state))

    @property
    def source_index(self) -> Array:
        """For each row, the index of the image that it came from; regions and tiles repeat it."""
        return np.arange(len(self)) if self._source_index is None else self._source_index.copy()

    @property
    def times(self) -> Array | None:
        """For each row, the time of its video frame in seconds, or None if no input has one.

        A clip has the time of its first frame. Any other row is NaN.
        """
        times = np.array(() if self._times is None else self._times, float)
        return None if np.isnan(times).all() else times

    @property
    def grid(self) -> Array:
        """For each image or region, the frames, rows and columns of its patches or tiles.

        A thumbnail is not counted, and the grid of an image that was not split is (1, 1, 1).
        """
        traces = [traced(part.trace) for part in self._parts]
        images = [part.view.shape[0] // traced(part.trace).rows for part in self._parts]
        return np.repeat(np.array([trace.grid for trace in traces], np.int64), images, axis=0)

    @lazy
    def _starts(self) -> list[int]:
        return [0, *accumulate(part.view.shape[0] for part in self._parts)]

    def _array(self) -> View:
        if self._whole is not None:
            return self._whole
        first = self[0]
        for start in self._starts[1:-1]:
            other = self[start]
            if (other.shape, other._dtype()) != (first.shape, first._dtype()):
                raise InputError(
                    f"the results differ, so they are not one array: image 0 is {first.shape} "
                    f"{first.dtype} and image {start} is {other.shape} {other.dtype}",
                    hint="take each as batch[i], or make them alike, as with CenterCrop or "
                    "Pad(to_largest=True)",
                )
        raise InputError("the results went to a list of `out` arrays", hint="take each as batch[i]")

    def _dtype(self) -> str:
        if self._whole is not None:
            return self._whole.dtype
        names = {part.view.dtype for part in self._parts}
        return names.pop() if len(names) == 1 else self._array().dtype

    def __len__(self) -> int:
        return self._starts[-1] if self._whole is None else self._whole.shape[0]

    def __getitem__(self, index: int) -> Tensor:
        count = len(self)
        if not -count <= operator.index(index) < count:
            raise IndexError(f"index {index} is outside a batch of {count}")
        row = int(index) % count
        place = bisect_right(self._starts, row) - 1
        view, trace = self._parts[place]
        own = row - self._starts[place]
        return Tensor(view.row(own), None if trace is None else trace.row(own), self._device)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def mask(self) -> Array:
        """Return a uint8 NumPy array ``(images, height, width)`` that is 0 on padding, else 1."""
        self._array()
        size = traced(self._parts[0].trace).size
        masks = [tensor.mask() for tensor in self]
        return np.stack(masks) if masks else np.zeros((0, *size), np.uint8)

    def to(self, device: str, stream: object = None) -> "Batch":
        """Return this batch on another device. If it is already there, the memory is shared."""
        if self._whole is None:
            views = move([part.view for part in self._parts], device, stream)
            whole = None
        else:
            (whole,) = move([self._whole], device, stream)
            views = [
                whole.rows(start, part.view.shape[0])
                for start, part in zip(self._starts, self._parts, strict=False)
            ]
        parts = [Part(view, part.trace) for view, part in zip(views, self._parts, strict=True)]
        return Batch(parts, whole, views[0].device, self._source_index, self._times)

    def __repr__(self) -> str:
        if self._whole is None:
            return f"Batch({len(self)} separate results, device={self.device!r})"
        return f"Batch(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"


def result_view(result: Batch | Tensor) -> View:
    """Return a result's memory as one array, or raise `InputError` if it is ragged."""
    return result._array()


def array_view(array: Any) -> View:
    """Return a view of a result on any device, or of another library's array."""
    return array._array() if isinstance(array, _Result) else view_of(array)


def whole_view(batch: Batch) -> View | None:
    """Return a batch's memory as one array, or None if it is ragged."""
    return batch._whole


def parts_of(batch: Batch) -> Sequence[Part]:
    return batch._parts


def explicit_source_index(batch: Batch) -> Array | None:
    """Return `Batch.source_index`, or None if each row came from the image with its own index."""
    return batch._source_index


@overload
def trace_of(result: Tensor) -> Trace | None: ...
@overload
def trace_of(result: Batch) -> Traces | None: ...
def trace_of(result: Batch | Tensor) -> Trace | Traces | None:
    """Return how a result, or a batch's first part, was made. A model's output has no trace."""
    return result._trace if isinstance(result, Tensor) else result._parts[0].trace

"""The values that operators exchange while a run is planned. None of them is on a device."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from samepix.core.dtypes import ITEMSIZE, Array, fits_32_bits

Shape = tuple[int, ...]
Fields = Mapping[str, Sequence[int]]
FLOATS = ("float32", "float16")
TYPES = (*FLOATS, "int64", "int32", "uint8", "bool")


class ShapeError(ValueError):
    """A node rejects the shape of its input. An input of another shape may still run."""


@dataclass(eq=False)
class Storage:
    """Memory that has no address yet."""

    dtype: str
    count: int
    constant: Array | None = None

    @property
    def nbytes(self) -> int:
        return self.count * ITEMSIZE[self.dtype]


@dataclass(frozen=True, eq=False)
class TensorView:
    """A strided view, counted in elements. A float32 tensor's storage may hold float16."""

    storage: Storage
    dtype: str
    shape: Shape
    strides: Shape
    offset: int = 0
    # Set by how the view was made, not by its lengths, so that all sizes need the same kernels.
    dense: bool = False

    def restrided(
        self, shape: Sequence[int], strides: Sequence[int], skip: int = 0
    ) -> "TensorView":
        return TensorView(
            self.storage, self.dtype, tuple(shape), tuple(strides), self.offset + skip
        )

    def reshaped(self, shape: Sequence[int]) -> "TensorView":
        assert self.dense
        if math.prod(shape) != math.prod(self.shape) or min(shape, default=0) < 0:
            raise ShapeError(f"{self.shape} cannot be reshaped to {tuple(shape)}")
        return replace(self, shape=tuple(shape), strides=packed_strides(shape))

    def permuted(self, axes: Sequence[int]) -> "TensorView":
        return self.restrided([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def broadcast(self, shape: Shape) -> "TensorView":
        if common_shape(self.shape, shape) != shape:
            raise ShapeError(f"{self.shape} cannot be broadcast to {shape}")
        own = [0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True)]
        return self.restrided(shape, [0] * (len(shape) - len(own)) + own)

    def sliced(self, axis: int, taken: range) -> "TensorView":
        stride = self.strides[axis]
        step = taken.step if len(taken) > 1 else 1
        return self.restrided(
            with_item(self.shape, axis, len(taken)),
            with_item(self.strides, axis, stride * step),
            stride * taken.start if taken else 0,
        )


class Computation(NamedTuple):
    """The part of a kernel that is not elementwise. Its code depends on the first two fields."""

    kind: str
    options: tuple[Any, ...]
    operands: Mapping[str, TensorView]
    fields: Fields
    blocks: int
    iterations: int = 0  # an upper bound, for all loops in one thread
    table: Array | None = None  # of int32


@dataclass(eq=False)
class Deferred:
    """A value that has not been stored: a core's result, or a function of other values."""

    function: str
    arguments: "tuple[Value, ...]"
    shape: Shape
    dtype: str
    core: Computation | None = None  # its own, or the one among its arguments
    reads: frozenset[int] = field(default_factory=frozenset)  # the ids of the tensors under it
    depth: int = 0
    stored: TensorView | None = None


# An array is known on the host: a weight, or the result of shape arithmetic.
Value = TensorView | Deferred | Array


def dense_tensor(storage: Storage, dtype: str, shape: Sequence[int]) -> TensorView:
    return TensorView(storage, dtype, tuple(shape), packed_strides(shape), dense=True)


def packed_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def common_shape(*shapes: Shape) -> Shape:
    """Return the shape to which these broadcast."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(f"{' and '.join(map(str, shapes))} cannot be broadcast together") from None


def with_item(items: Sequence[int], index: int, item: int) -> Shape:
    return (*items[:index], item, *items[index + 1 :])


def type_of(value: Value) -> str:
    return value.dtype.name if isinstance(value, np.ndarray) else value.dtype


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"a tensor of {rank} axes has no axis {axis}")
    return int(axis) % rank


def bits_of(number: Any, dtype: str) -> int:
    """Return the int32 word that passes a number to a kernel."""
    if dtype in FLOATS:
        return int(np.float32(number).view(np.int32))
    check_fits(np.asarray(number))
    return int(number)


def check_fits(integers: Array) -> None:
    if not fits_32_bits(integers):
        raise ValueError("a constant needs more than the 32 bits in which integers are computed")
